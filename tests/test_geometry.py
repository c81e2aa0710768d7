"""Locating points: curved and warped cells, other dimensions, and points beyond the source."""

import basix
import numpy as np
import pytest
from problems import (
    P1,
    P2,
    UNSET,
    WORLD,
    ball,
    bowl,
    box,
    boxes,
    error,
    field,
    from_arrays,
    mapped,
    peak,
    plane,
    polyline,
    ripple,
    surface,
)
from test_accuracy import errors

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, merge
from dolfinx_nntransfer.geometry.keys import scramble


def arch(cell, n, degree):
    """Cells of a geometric degree on a quarter of a ring."""
    lattice = np.arange((degree * n + 1) ** 2).reshape(degree * n + 1, -1)
    r, t = np.array(np.divmod(lattice.ravel(), len(lattice))) / (degree * n)
    points = basix.ufl.element("Lagrange", cell, degree).basix_element.points
    nodes = np.rint(degree * points).astype(int)
    shapes = [nodes] if cell == "quadrilateral" else [nodes, degree - nodes]
    cells = [lattice[*(degree * np.array(at) + s).T] for at in np.ndindex(n, n) for s in shapes]
    x = (1 + r) * np.array([np.cos(t * np.pi / 2), np.sin(t * np.pi / 2)])
    return from_arrays(cell, x.T, cells, degree)


@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_curved_cells_are_pulled_back_exactly(cell):
    assert errors(arch(cell, 3, 2), arch(cell, 7, 2), P2, plane)[1] < 1e-10


@pytest.mark.parametrize("cell", ["quadrilateral", "hexahedron", "prism"])
def test_warped_cells_are_pulled_back_exactly(cell):
    assert max(errors(*boxes(cell, 6), P1, plane)) < 1e-11


@pytest.mark.parametrize(
    ("meshes", "gain"),
    [
        (lambda: (ball("triangle", 30), ball("triangle", 37)), 50),
        (lambda: (arch("quadrilateral", 24, 1), arch("triangle", 29, 1)), 50),
        (lambda: (surface(ball("tetrahedron", 12)), surface(ball("tetrahedron", 15))), 300),
        (lambda: (surface(ball("triangle", 30)), surface(ball("triangle", 37))), 20),
    ],
    ids=["disc", "arch", "sphere", "circle"],
)
def test_the_gain_holds_where_boundaries_differ(meshes, gain):
    ours, plain = errors(*meshes(), P1, lambda x: ripple(x / 3))
    assert ours < plain / gain


def test_from_a_volume_to_a_surface_and_a_line():
    u = field(box("tetrahedron", 3, 1), P2, bowl)
    t = np.linspace(0, 6, 40)
    helix = polyline(np.c_[0.5 + 0.4 * np.cos(t), 0.5 + 0.4 * np.sin(t), t / 6])
    for m in surface(box("hexahedron", 4, 2)), helix:
        v = field(m, P2)
        nnt.interpolate_nonmatching(v, u)
        assert error(v, field(m, P2, bowl)) < 1e-11


def test_the_lips_of_a_crack_keep_their_own_values():
    def cracked(n):
        angle = field(box("triangle", n), P1, lambda x: x[1])
        turn = 2 * np.pi
        mapped(
            angle.function_space.mesh,
            lambda x: (1 + x[0]) * [np.cos(turn * x[1]), np.sin(turn * x[1])],
        )
        return angle

    u, exact = cracked(30), cracked(36)
    v = exact.copy()
    v.x.array[:] = UNSET
    nnt.interpolate_nonmatching(v, u)
    assert error(v, exact) < 1e-3


class TestOutside:
    @pytest.fixture
    def functions(self):
        b = mapped(box("triangle", 4), lambda x: [x[0] + 0.5])
        return field(b, P1), field(box("triangle", 10), P1, plane)

    def test_the_error_says_how_many_how_far_and_what_to_do(self, functions):
        with pytest.raises(nnt.OutsideSourceError, match=r"10 target points.*0\.5 away.*outside="):
            nnt.interpolate_nonmatching(*functions)
        assert (functions[0].x.array == UNSET).all()

    @pytest.mark.parametrize("outside", ["keep", "nearest", 0, np.float32(2.5), np.nan])
    def test_choices(self, functions, outside):
        v, u = functions
        report = nnt.interpolate_nonmatching(v, u, outside=outside)
        x = v.function_space.tabulate_dof_coordinates().T
        beyond = {"keep": UNSET, "nearest": plane(np.minimum(x, 1))}.get(outside, outside)
        np.testing.assert_allclose(v.x.array, np.where(x[0] > 1.01, beyond, plane(x)), atol=1e-12)
        np.testing.assert_array_equal(report.outside, x[0] > 1.01)
        assert repr(report).startswith("Report(num_outside=10, ")

    def test_padding_widens_what_counts_as_inside(self, functions):
        spaces = [u.function_space for u in functions]
        data = nnt.create_interpolation_data(*spaces, padding=0.3, outside="keep")
        assert nnt.interpolate_nonmatching(*functions, interpolation_data=data).num_outside == 5

    def test_meshes_far_apart(self):
        v = field(mapped(box("triangle", 3), lambda x: x[:2] + 1e6), P1)
        nnt.interpolate_nonmatching(v, field(box("triangle", 5), P1, plane), outside="nearest")
        assert peak(np.abs(v.x.array - 1.7)) < 1e-12

    def test_a_hole_is_outside(self):
        b = mapped(box("triangle", 2), lambda x: x[:2] / 2)
        report = nnt.interpolate_nonmatching(
            field(b, P1), field(arch("triangle", 8, 1), P1, plane), outside=0.0
        )
        assert report.num_outside == 9
        assert WORLD.allreduce(int((~report.outside).sum())) == 0


def test_merged_lists_rise_by_key_whatever_their_length():
    random = np.random.default_rng(0)
    table, keys = random.integers(0, 900, (600, 2), np.int32), scramble(np.arange(900, dtype="u8"))
    starts = np.cumsum([0, 0, 1, 9, 140, 400, 50])
    merged = merge(AdjacencyList(starts, np.arange(600, dtype=np.int32)), table, keys)
    for rows, items in zip(np.split(table, starts), np.split(merged.items, merged.starts)):
        assert items.tolist() == sorted(set(rows.ravel()), key=keys.__getitem__)
