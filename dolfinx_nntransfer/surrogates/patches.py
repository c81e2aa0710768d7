"""Covering samples with overlapping patches, in a way that does not depend on the ranks."""

from typing import NamedTuple

from mpi4py import MPI

import numpy as np
from scipy.spatial import KDTree

from dolfinx_nntransfer.geometry.tree import create_tree
from dolfinx_nntransfer.models.samples import Samples, in_3d
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.surrogates.neighbors import Neighbors, Sites
from dolfinx_nntransfer.surrogates.ranges import sample_bounds

# By dimension, the most samples of a patch, and the share of them that it may answer for. Larger
# patches and smaller shares are more accurate and slower.
_SIZES = {1: 24, 2: 96, 3: 200}
_CORES = {1: 0.4, 2: 0.36, 3: 0.24}
# Along a curve, a surface or a thin strip that many samples would reach too far. So a patch ends
# at a multiple of the distance to a near neighbour, but holds those whose ellipsoids meet.
_NEAR, _FAR, _LEAST = 8, 4.0, 2.0
# A scattered sample stands for a ball: this multiple of the distance to this neighbour. Larger
# balls bridge wider gaps between samples, but let a patch answer further from its own.
REACH, NEIGHBOR = 1.5, 16
# A ball is at most this many times its neighbours', so that a stray sample claims no empty space.
_STRAY = 8.0
# Neighbours are round if their least spread is this share of the largest. Less lets tracks pass.
_ROUND = 0.3
# Seeds are drawn in rounds, from these shares of the samples. More rounds waste fewer patches.
_ROUNDS = np.geomspace(0.01, 1, 12)
# Samples drawn for each rank to divide space among the ranks: more balance the work better.
_LANDMARKS = 64


class Cover(NamedTuple):
    """This rank's patches. Members are ordered by falling distance from the seed, the last."""

    sites: Sites  # The members; the first are this rank's own.
    values: np.ndarray  # (members, k)
    members: np.ndarray  # (patches, most members), padded at the front with -1.
    inner: np.ndarray  # How many of each patch's last members are near enough to judge it by.
    supports: Sites  # The samples that the patches answer for, patch after patch.
    counts: np.ndarray  # How many each patch answers for.
    bounds: np.ndarray  # (supports, k, 2): see `sample_bounds`.
    levels: np.ndarray  # (patches, k): the least range of the values round any member.


def create_cover(
    samples: Samples, shapes: np.ndarray | None, stretch: np.ndarray | None = None
) -> Cover:
    """Patches in the coordinates of ``samples.unit``. Collective.

    Args:
        samples: Distinct samples.
        shapes: For each, S of the ellipsoid y^T S^-1 y < 1 that it stands for. If None, balls are
            sized by the neighbours.
        stretch: Without ``shapes``, a factor for each axis: the balls are round after it.
    """
    comm, d = samples.comm, samples.x.shape[1]
    metrics = np.tile(np.eye(3), (len(samples.x), 1, 1))
    if stretch is not None:
        metrics[:, :d, :d] *= stretch
    if shapes is not None:
        variances, axes = np.linalg.eigh(shapes / samples.size**2)
        metrics /= np.sqrt(variances[:, -1, None, None])
        metrics[:, :d, :d] = axes.mT / np.sqrt(variances[..., None])
    exchange = Exchange(comm, _homes(samples))
    sites = Sites(*map(exchange.forward, (in_3d(samples.unit(samples.x)), metrics, samples.keys)))
    order = create_tree(np.hstack([sites.x, sites.x])).order  # Neighbours stay close in memory.
    sites, values = sites.take(order), exchange.forward(samples.values)[order]
    neighbors = Neighbors(comm, sites)
    if shapes is None:
        sites.metrics[:] /= _radii(neighbors, samples.count())[:, None, None]

    members, inner, seed_of = _draw_patches(comm, neighbors, d)
    exchange = Exchange(comm, neighbors.index_map.owners(seed_of))
    seeds, order = exchange.forward(seed_of), members[:, -1].argsort()
    by_patch = seeds.argsort(kind="stable")
    supports = Sites(*map(exchange.forward, sites)).take(by_patch)
    bounds, ranges = sample_bounds(neighbors, values, d)
    bounds = exchange.forward(bounds)[by_patch]
    members, inner = members[order], inner[order]

    used = members >= 0
    (*local, values, ranges), members[used] = neighbors.fetch(members[used], *sites, values, ranges)
    counts = np.unique(seeds, return_counts=True)[1]
    levels = ranges[members].min(1, initial=np.inf, where=used[..., None])
    return Cover(Sites(*local), values, members, inner, supports, counts, bounds, levels)


def fills_space(comm: MPI.Comm, cover: Cover, dim: int) -> bool:
    """Whether most seeds have neighbours in ``dim`` directions, by their metric. Collective."""
    near, seeds = cover.members[:, -2 * NEIGHBOR :], cover.members[:, -1]
    offsets = (cover.sites.x[near] - cover.sites.x[seeds, None]) * (near >= 0)[..., None]
    spreads = np.linalg.svd(offsets @ cover.sites.metrics[seeds].mT, compute_uv=False)
    return bool(reduce(comm, np.sign(spreads[:, dim - 1] - _ROUND * spreads[:, 0]).sum()) > 0)


def _radii(neighbors: Neighbors, count: int) -> np.ndarray:
    """The ball of each local sample, of ``count`` in all."""
    everyone = np.arange(len(neighbors.sites.x))
    if count == 1:
        return np.full(len(everyone), 1e-9)
    distances, others = neighbors.find(everyone, min(NEIGHBOR + 1, count))
    radii = REACH * distances[:, -1]
    (known,), others = neighbors.fetch(others[:, 1:], radii)
    return np.minimum(radii, _STRAY * known[others].max(1))


def _homes(samples: Samples) -> np.ndarray:
    """A rank for each sample, such that ranks get compact regions of like numbers."""
    ranks = samples.comm.size
    if ranks == 1:
        return np.zeros(len(samples.x), int)
    tree = KDTree(samples.draw(_LANDMARKS * ranks)[1], leafsize=1)
    return (np.argsort(tree.indices) * ranks // tree.n)[tree.query(samples.x)[1]]


def _draw_patches(
    comm: MPI.Comm, neighbors: Neighbors, d: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Make seeds of samples that no patch has claimed, until each is claimed.

    Returns:
        The global members and the inner count of each patch, and for each local sample the global
        index of the seed in whose patch it lies deepest.
    """
    index_map, lots = neighbors.index_map, neighbors.sites.keys / 2.0**64
    depth, seed_of = np.full(len(lots), np.inf), np.full(len(lots), -1)
    patches, inners = [], []
    for share in _ROUNDS:
        distances, members = neighbors.find(
            np.flatnonzero((seed_of < 0) & (lots <= share)), _SIZES[d]
        )
        members[distances > np.maximum(_FAR * distances[:, _NEAR, None], _LEAST)] = -1
        sizes = np.count_nonzero(members >= 0, axis=1)
        inner = np.ceil(_CORES[d] * sizes).astype(int)
        patches.append(members[:, ::-1])
        inners.append(inner)

        patch, place = np.nonzero(np.arange(_SIZES[d]) < inner[:, None])
        depths = distances[patch, place] / distances[patch, sizes[patch] - 1].clip(1e-300)
        exchange = Exchange(comm, index_map.owners(members[patch, place]))
        claimed, depths, seeds = map(
            exchange.forward, (members[patch, place], depths, members[patch, 0])
        )
        claimed = claimed - index_map.start
        np.minimum.at(depth, claimed, depths)
        won = depths == depth[claimed]
        seed_of[claimed[won]] = seeds[won]
    return np.concatenate(patches), np.concatenate(inners), seed_of
