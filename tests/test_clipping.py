"""The intersections of simplices, on meshes that are made to be awkward."""

from mpi4py import MPI

import numpy as np
import pytest
from scipy.spatial import ConvexHull, Delaunay, HalfspaceIntersection

from dolfinx_nntransfer.geometry.clipping import Simplices
from dolfinx_nntransfer.geometry.overlaps import Overlaps


def volumes(corners):
    return abs(np.linalg.det((corners[:, 1:] - corners[:, :1])[..., : corners.shape[1] - 1]))


def triangulated(points):
    """The corners of the Delaunay simplices, without the flat ones of points on a grid."""
    if points.shape[1] == 1:
        points = np.unique(points)
        return np.c_[points[:-1], points[1:]][..., None]
    corners = points[Delaunay(points).simplices]
    return corners[volumes(corners) > 1e-13]


def covers(target, source, padding=None):
    """The covered share of each simplex."""
    both = [np.pad(c, ((0, 0), (0, 0), (0, 3 - c.shape[2]))) for c in (target, source)]
    both = [Simplices(np.ascontiguousarray(c), np.zeros(len(c), np.int32)) for c in both]
    shares = np.zeros(len(target)), np.zeros(len(source))
    overlaps = Overlaps(MPI.COMM_SELF, *both, padding)
    overlaps.map(lambda batches: [batch.add_covers(*shares, 0.0) for batch in batches])
    return shares


def awkward_pair(rng, dim):
    """Two triangulations of the unit cube that nearly or fully share vertices, edges and faces."""
    corners = np.indices([2] * dim).reshape(dim, -1).T.astype(float)
    common = rng.uniform(0.01, 0.99, (rng.integers(1, 15), dim))
    pair = []
    for _ in range(2):
        nudged = common + rng.choice([0, 1e-16, 1e-14, 1e-11, 1e-6]) * rng.normal(size=common.shape)
        own = rng.uniform(0, 1, (rng.integers(15), dim))
        between = (common + np.roll(common, 1, axis=0))[: rng.integers(4) * (len(common) > 3)] / 2
        sides = np.where(rng.random(own.shape) < 0.3, own.round(), own)
        pair.append(triangulated(np.vstack([corners, nudged, sides, between])))
    return pair


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_overlaps_add_up_to_each_simplex_of_both_meshes(dim):
    checked = 0
    for seed in range(150):
        rng = np.random.default_rng([dim, seed])
        pair = awkward_pair(rng, dim)
        # Qhull's simplices overlap where it merges faces that are coplanar up to rounding.
        if any(abs(volumes(c).sum() / [1, 2, 6][dim - 1] - 1) > 1e-13 for c in pair):
            continue
        stretch = 10 ** rng.uniform(-2, 0, dim) * 10 ** rng.uniform(-30, 30)
        turn = np.linalg.qr(rng.normal(size=(dim, dim)))[0] if seed % 2 else np.eye(dim)
        for corners, cover in zip(pair, covers(*(c * stretch @ turn for c in pair))):
            assert abs(volumes(corners) * (cover - 1)).max() < 1e-12, seed
        checked += 1
    assert checked > 100


@pytest.mark.parametrize("dim", [2, 3])
def test_one_overlap_has_the_volume_that_qhull_finds(dim):
    rng = np.random.default_rng(dim)
    for _ in range(100):
        pair = rng.normal(size=(2, dim + 1, dim))
        pair -= pair.mean(1, keepdims=True)
        faces = np.vstack([ConvexHull(corners).equations for corners in pair])
        overlap = ConvexHull(HalfspaceIntersection(faces, np.zeros(dim)).intersections).volume
        expected = overlap * [2, 6][dim - 2] / volumes(pair)
        assert np.concatenate(covers(pair[:1], pair[1:])) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("dim", [1, 2])
def test_a_plane_in_space_is_clipped_like_a_flat_mesh(dim):
    for seed in range(20):
        rng = np.random.default_rng([dim, seed])
        cube = np.indices([2] * dim).reshape(dim, -1).T
        pair = [triangulated(np.vstack([cube, rng.random((12, dim))])) for _ in range(2)]
        axes = np.linalg.qr(rng.normal(size=(3, 3)))[0][:dim]
        for cover in covers(*(c @ axes for c in pair), padding=1e-12):
            assert cover == pytest.approx(1, abs=1e-9)
