"""Surrogates of finite element functions, through dolfinx's interpolate."""

import gc

from mpi4py import MPI

import basix.ufl
import numpy as np
import pytest
from dolfinx import mesh
from problems import (
    CELLS,
    DG0,
    DG1,
    P1,
    P2,
    P3,
    WORLD,
    ball,
    bowl,
    box,
    boxes,
    error,
    field,
    mapped,
    plane,
    ripple,
    surface,
)  # fmt: skip

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.sampling import sample

POINTS = np.random.default_rng(0).uniform(0, 1, (3, 300)) * [[1], [1], [0]]


def transfer_error(source, target, element, f, **options):
    surrogate = nnt.fit(field(source, element, f), **options)
    return error(field(target, P1, surrogate), field(target, P1, f))


@pytest.mark.parametrize("cell", CELLS)
def test_every_cell(cell):
    n, limit = (12, 2e-3) if cell.endswith("hedron") else (30, 2e-5)
    assert transfer_error(*boxes(cell, n), P1, ripple) < limit


@pytest.mark.parametrize(
    "element",
    [P2, P3, DG0, DG1, ("CR", 1), basix.ufl.quadrature_element("triangle", degree=3)],
    ids=str,
)
def test_values_at_points_are_fitted_to_high_order(element):
    assert transfer_error(*boxes("triangle", 20), element, ripple) < 2e-4


def linear_rows(count):
    return lambda x: np.array([i + plane(x) * (-1) ** i for i in range(count)])


@pytest.mark.parametrize(
    ("element", "f"),
    [
        (("Lagrange", 1, (2,)), linear_rows(2)),
        (("Lagrange", 1, (2, 2)), linear_rows(4)),
        (("Lagrange", 1, (2, 2), True), lambda x: linear_rows(3)(x)[[0, 1, 1, 2]]),
        (("N1curl", 2), linear_rows(2)),
        (("BDM", 1), linear_rows(2)),
        (("Bubble", 3), lambda x: 0 * x[:1]),
    ],
)
@pytest.mark.parametrize("samples", ["dofs", "quadrature", "both"])
def test_components_of_any_space(element, f, samples):
    surrogate = nnt.fit(field(box("triangle", 4, 0), element, f), samples=samples)
    assert np.allclose(surrogate(POINTS), f(POINTS), 0, 1e-9)


def test_mixed_spaces_and_their_parts():
    parts = [("Lagrange", 2, (2,)), ("Lagrange", 1, None), ("RT", 2, None)]
    parts = [basix.ufl.element(name, "triangle", degree, shape=s) for name, degree, s in parts]
    fields = [linear_rows(2), plane, linear_rows(2)]
    u = field(box("triangle", 4, 0), basix.ufl.mixed_element(parts), fields)
    assert np.allclose(nnt.fit(u)(POINTS), np.vstack([f(POINTS) for f in fields]), 0, 1e-9)
    assert np.allclose(nnt.fit(u.sub(1))(POINTS), plane(POINTS), 0, 1e-9)
    assert np.allclose(nnt.fit(u.sub(0).sub(1))(POINTS), 1 - plane(POINTS), 0, 1e-9)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.complex128])
def test_other_precisions(dtype):
    f = (lambda x: (1 + 2j) * bowl(x)) if np.dtype(dtype).kind == "c" else bowl
    source, target = boxes("triangle", 9, dtype=dtype(0).real.dtype)
    surrogate = nnt.fit(field(source, P1, f, dtype))
    assert error(field(target, P1, surrogate, dtype), field(target, P1, f, dtype)) < 1e-5


def layered(x):
    return np.array([x[0], np.expm1(8 * x[1]) / np.expm1(8), x[2]])


def turned(x):
    return np.array([[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]]) @ layered(x)


def bent(x):
    return (1 + layered(x)[1]) * np.array([np.cos(2 * x[0]), np.sin(2 * x[0]), x[2]])


def cornered(x):
    return x * np.maximum(x[0], x[1]) ** 3


@pytest.mark.parametrize(
    ("shape", "f", "limit"),
    [
        (layered, lambda x: np.exp(-300 * x[1]) * np.cos(4 * x[0]) + bowl(x), 1e-4),
        (turned, lambda x: np.exp(-300 * (0.8 * x[1] - 0.6 * x[0])) + bowl(x), 1e-4),
        (bent, lambda x: np.sin(2 * x[0] + x[1]), 1e-3),
        (cornered, lambda x: np.exp(-2000 * (x[0] ** 2 + x[1] ** 2)) + bowl(x), 2e-4),
    ],
)
def test_graded_and_stretched_meshes(shape, f, limit):
    assert transfer_error(*(mapped(m, shape) for m in boxes("triangle", 40)), P1, f) < limit


def test_a_fine_region_beside_a_coarse_one():
    def bump(x):
        return np.exp(-1e4 * ((x[0] - 0.5) ** 2 + (x[1] - 0.5) ** 2))

    source = box("triangle", 10)
    for _ in range(6):
        edges = mesh.locate_entities(source, 1, lambda x: abs(x[:2] - 0.5).max(0) < 0.1001)
        source = mesh.refine(source, edges)[0]
    x = np.c_[POINTS, 0.5 + 0.05 * (POINTS - 0.5)][:2]
    assert np.allclose(nnt.fit(field(source, P1, bump))(x), bump(x), 0, 1e-4)


def across(x):
    return np.sin(5 * x[0]) + x[1]


@pytest.mark.parametrize(("cell", "n"), [("triangle", (40, 1)), ("tetrahedron", (20, 20, 1))])
def test_a_wall_one_cell_thick_is_as_good_as_its_elements(cell, n):
    limit = (5 / n[0]) ** 2 / 16  # The error of linear interpolation, as a share of the peak.
    assert transfer_error(box(cell, n), box(cell, 7), P1, across) < limit


@pytest.mark.parametrize(("model", "layers"), [(nnt.ELM(), 1), (nnt.RBFELM(150), 4)])
def test_a_global_network_does_not_swing_inside_stretched_cells(model, layers):
    pytest.importorskip("torch")
    meshes = box("triangle", (40, layers)), box("triangle", 7)
    assert transfer_error(*meshes, P1, across, model=model) < 0.01


def test_curved_boundaries_and_surfaces():
    assert transfer_error(ball("triangle", 14), ball("triangle", 17), P1, bowl) < 1e-6
    spheres = [surface(ball("tetrahedron", n)) for n in (7, 9)]
    assert transfer_error(*spheres, P1, bowl) < 1e-5


@pytest.mark.parametrize("element", [P1, DG0, ("N1curl", 1)])
@pytest.mark.parametrize("ghosts", [mesh.GhostMode.none, mesh.GhostMode.shared_facet])
def test_the_ranks_do_not_matter(element, ghosts):
    f = ripple if element[0] != "N1curl" else lambda x: np.array([ripple(x), bowl(x)])
    meshes = box("triangle", 20, ghost_mode=ghosts), box("triangle", 20, comm=MPI.COMM_SELF)
    shared, alone = (nnt.fit(field(m, element, f))(POINTS) for m in meshes)
    assert np.allclose(shared, alone, 0, 2e-6 if element[0] != "N1curl" else 1e-5)  # Two fits.


def test_it_outlives_its_mesh_and_ignores_stale_ghosts():
    u = field(box("triangle", 6), P1, plane)
    u.x.array[u.function_space.dofmap.index_map.size_local :] = np.nan
    surrogate = nnt.fit(u)
    del u
    gc.collect()
    assert np.allclose(surrogate(POINTS), plane(POINTS))
    with pytest.raises(nnt.OutsideSourceError):
        surrogate([[1.5], [0.5]])


@pytest.mark.parametrize(
    ("samples", "enrich", "degree", "count"),
    [
        ("dofs", None, None, 36),
        ("quadrature", None, None, 50 * 3),
        ("both", None, 1, 36 + 50),
        ("dofs", 0.01, None, 36 + 10 * 16),
        ("dofs", "auto", None, 36 + 10 * 16),
        ("dofs", 0.1, None, 36),
    ],
)
def test_sample_counts(samples, enrich, degree, count):
    """The last row of cells is 0.96 high, so each of its ten has 4.8 times the mean area."""
    m = mapped(box("triangle", 5), lambda x: [x[0], np.where(x[1] < 0.9, x[1] / 20, 1), x[2]])
    cloud = sample(field(m, P1, plane), MeshArrays(m), samples, enrich, degree, None)
    assert np.allclose(cloud.values[:, 0], plane(np.pad(cloud.x.T, ((0, 1), (0, 0)))))
    assert len(np.unique(np.vstack(WORLD.allgather(cloud.x)).round(9), axis=0)) == count


@pytest.mark.parametrize(
    "options",
    [
        {"samples": "nodes"},
        {"enrich": True},
        {"enrich": -1},
        {"quadrature_degree": 2},
        {"model": None},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        nnt.fit(field(box("triangle", 3), P1, plane), **options)


def test_bad_functions():
    u = field(box("triangle", 3), P1, lambda x: np.where(x[0] > 0.9, np.nan, 1))
    with pytest.raises(ValueError, match="NaN"):
        nnt.fit(u)
    with pytest.raises(TypeError, match="fit_points"):
        nnt.fit(u.x.array)
