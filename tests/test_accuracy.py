"""The default transfer on smooth data: its gain, its order, and stability when it is repeated."""

import numpy as np
import pytest
from basix.ufl import quadrature_element
from problems import (
    DG0,
    DG1,
    P1,
    P2,
    P3,
    WORLD,
    box,
    boxes,
    delaunay,
    error,
    field,
    mapped,
    peak,
    ripple,
)

import dolfinx_nntransfer as nnt


def rms(u, exact):
    squares = np.abs(u.x.array - exact.x.array)[: u.function_space.dofmap.index_map.size_local] ** 2
    return np.sqrt(WORLD.allreduce(squares.sum()) / WORLD.allreduce(len(squares)))


def errors(a, b, element, f, measure=error):
    """With the network and without."""
    u, v, exact = field(a, element, f), field(b, element), field(b, element, f)
    results = []
    for options in {}, {"model": None}:
        nnt.interpolate_nonmatching(v, u, **options)
        results.append(measure(v, exact))
    return results


def round_trips(u, v, count, **options):
    spaces = v.function_space, u.function_space
    there, back = (nnt.create_interpolation_data(*spaces[::step], **options) for step in (1, -1))
    u = u.copy()
    for _ in range(count):
        nnt.interpolate_nonmatching(v, u, interpolation_data=there)
        nnt.interpolate_nonmatching(u, v, interpolation_data=back)
    return u


@pytest.mark.parametrize(
    ("cell", "n", "element", "gain"),
    [
        ("interval", 60, P1, 1000),
        ("triangle", 30, P1, 500),
        ("triangle", 15, P2, 30),
        ("triangle", 10, P3, 5),
        ("triangle", 30, DG0, 100),
        ("triangle", 20, DG1, 100),
        ("triangle", 20, ("CR", 1), 100),
        ("triangle", 20, quadrature_element("triangle", degree=2), 100),
        ("quadrilateral", 30, P1, 500),
        ("quadrilateral", 15, P2, 10),
        ("tetrahedron", 12, P1, 20),
        ("hexahedron", 12, P1, 10),
        ("prism", 10, P1, 5),
    ],
    ids=str,
)
def test_gain_over_the_finite_element_function(cell, n, element, gain):
    ours, plain = errors(*boxes(cell, n), element, ripple)
    assert ours < plain / gain


@pytest.mark.parametrize(
    ("cell", "element", "sizes"),
    [
        ("triangle", P1, (8, 16, 64)),
        ("triangle", P2, (8, 16, 32)),
        ("tetrahedron", P1, (6, 12, 24)),
        ("tetrahedron", P2, (3, 6, 12)),
    ],
    ids=str,
)
def test_rates_of_convergence(cell, element, sizes):
    """The element has order k + 1, and the default a higher one, of at least 3."""
    ours, plain = np.array([errors(*boxes(cell, n), element, ripple, rms) for n in sizes]).T
    halvings = np.diff(np.log2(sizes))
    assert np.log2(plain[-2] / plain[-1]) / halvings[-1] == pytest.approx(element[1] + 1, abs=0.3)
    assert np.log2(ours[-2] / ours[-1]) / halvings[-1] > max(3, element[1] + 1.4)
    assert ours[-1] < plain[-1] / 30


def test_gain_on_slivers():
    ours, plain = errors(delaunay(40, 1), delaunay(43, 2), P1, ripple)
    assert ours < plain / 300


@pytest.mark.parametrize("layers", [1, 2, 3])
def test_gain_along_a_thin_plate(layers):
    counts = (20, 20, layers), (23, 23, layers + 1)
    a, b = (mapped(box("tetrahedron", n), lambda x: [x[0], x[1], x[2] / 40]) for n in counts)
    ours, plain = errors(
        a, b, P1, lambda x: np.sin(5 * x[0]) * np.cos(4 * x[1]) * (1 + 3 * x[2]), rms
    )
    assert ours < plain / 30


@pytest.mark.parametrize(
    "warp",
    [lambda x: [x[0], np.expm1(7 * x[1]) / np.expm1(7)], lambda x: np.sinh(3 * x) / np.sinh(3)],
    ids=["stretched", "graded"],
)
def test_gain_on_uneven_meshes(warp):
    ours, plain = errors(*(mapped(m, warp) for m in boxes("triangle", 50)), P1, ripple)
    assert ours < plain / 5


@pytest.mark.skipif(WORLD.size > 1, reason="slow, and the ranks do not change the result")
def test_a_wave_on_stretched_cells_lasts_2000_transfers():
    meshes = boxes("triangle", 44, 5)
    a, b = (mapped(m, lambda x: [x[0], np.expm1(7 * x[1]) / np.expm1(7)]) for m in meshes)
    u = field(a, P1, lambda x: ripple(x / 2))
    assert error(round_trips(u, field(b, P1), 1000), u) < 0.01


@pytest.mark.parametrize(("source", "target"), [(24, 120), (120, 12)])
def test_gain_between_coarse_and_fine(source, target):
    ours, plain = errors(box("triangle", source, 1), box("triangle", target, 2), P1, ripple)
    assert ours < plain / 100


@pytest.mark.parametrize(
    ("cell", "n", "element", "limit"),
    [
        ("interval", 60, P1, 1e-4),
        ("triangle", 30, P1, 2e-3),
        ("triangle", 15, P2, 2e-3),
        ("triangle", 10, P3, 2e-3),
        ("triangle", 24, DG0, 2e-2),
        ("triangle", 14, quadrature_element("triangle", degree=2), 2e-2),
        ("quadrilateral", 30, P1, 2e-3),
        ("tetrahedron", 12, P1, 0.2),
    ],
    ids=str,
)
def test_a_hundred_transfers_do_not_smear(cell, n, element, limit):
    a, b = boxes(cell, n)
    u = field(a, element, ripple)
    assert error(round_trips(u, field(b, element), 50), u) < limit


@pytest.mark.parametrize("cell", ["interval", "triangle", "quadrilateral"])
def test_noise_does_not_grow_over_a_hundred_transfers(cell):
    a, b = boxes(cell, 25)
    u = field(a, P1, lambda x: np.cos(7e3 * x[0] ** 2 + 9e3 * x[1]))
    assert peak(np.abs(round_trips(u, field(b, P1), 50).x.array)) <= 1


def test_the_error_estimate_is_cautious_but_telling():
    a, b = boxes("triangle", 30)
    u, v, exact = field(a, P1, ripple), field(b, P1), field(b, P1, ripple)
    report = nnt.interpolate_nonmatching(v, u)
    actual = peak(np.sqrt(np.mean((v.x.array - exact.x.array) ** 2)))
    assert actual < report.error_estimate < 300 * actual
    assert report.limited < 0.02
    assert nnt.interpolate_nonmatching(v, u, model=None).error_estimate is None


@pytest.mark.skipif(WORLD.size > 1, reason="slow, and the ranks do not change the result")
def test_600_transfers_between_unstructured_tetrahedra():
    gmsh, tools = pytest.importorskip("gmsh"), pytest.importorskip("demo_tools")
    a, b = (
        tools.generate(
            3, lambda: gmsh.model.occ.addBox(0, 0, 0, 1, 1, 1), MeshSizeMin=h, MeshSizeMax=h
        )
        for h in (0.08, 0.05)
    )
    u = field(a, P1, lambda x: ripple(x))
    assert error(round_trips(u, field(b, P1), 300), u) < 0.02


@pytest.mark.parametrize("element", [P1, P2], ids=str)
@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
@pytest.mark.parametrize("waves", [0, 3], ids=["ridges", "peaks"])
def test_a_hundred_transfers_between_regular_grids_keep_their_crests(waves, cell, element):
    u = field(box(cell, 22), element, lambda x: np.sin(6 * x[0] + 1) * np.cos(waves * x[1]))
    v = field(box(cell, 25), element)
    ours, plain = (error(round_trips(u, v, 50, **o), u) for o in ({}, {"model": None}))
    assert ours < plain / (1000 if element == P1 else 10)


@pytest.mark.skipif(WORLD.size > 1, reason="slow, and the ranks do not change the result")
@pytest.mark.parametrize(("cell", "n"), [("quadrilateral", 14), ("tetrahedron", 5)])
def test_quadratics_do_not_grow_in_2000_transfers(cell, n):
    a, b = boxes(cell, n, 7)
    u = field(a, P2, lambda x: ripple(x / 2))
    assert error(round_trips(u, field(b, P2), 1000), u) < 0.02
