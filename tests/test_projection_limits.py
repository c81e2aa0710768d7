"""conserve=True: ranges, signs, constants, bounds and regions."""

import numpy as np
import pytest
from dolfinx import fem, mesh
from problems import (
    DG0,
    DG1,
    P1,
    P2,
    UNSET,
    ball,
    box,
    boxes,
    cliff,
    error,
    field,
    integral,
    peak,
    plane,
    ripple,
)
from projections import LEGENDRE, go_there_and_back, halves, phases, projected, spike, total

import dolfinx_nntransfer as nnt


@pytest.mark.parametrize("space", [P1, P2, DG0, DG1], ids=str)
@pytest.mark.parametrize(("source", "target"), [(40, 11), (17, 30)])
def test_mass_stays_where_it_is_and_keeps_its_sign(space, source, target):
    u = field(box("triangle", source, 1), space, spike)
    v = projected(u, box("triangle", target, 2))
    far = v.function_space.tabulate_dof_coordinates()[:, :2].max(1) > 0.9
    assert total(v) == pytest.approx(total(u), rel=1e-12)
    assert peak(-v.x.array) <= 0
    assert peak(v.x.array[far]) < 1e-8


@pytest.mark.parametrize("space", [P1, P2, DG1], ids=str)
def test_no_level_of_a_staircase_rings(space):
    a, b = boxes("triangle", 24)
    v = projected(field(a, space, lambda x: np.floor(3 * x[0] - 0.01).clip(0)), b)
    x = v.function_space.tabulate_dof_coordinates()[:, 0]
    for low, where in (0, x < 0.5), (1, x > 0.5):
        assert peak(abs(v.x.array[where] - low - 0.5)) < 0.5 + 1e-12


@pytest.mark.parametrize(("space", "n"), [(P1, 24), (P2, 10)], ids=str)
def test_a_smeared_front_does_not_creep_out_of_its_range(space, n):
    a, b = boxes("triangle", n)
    u = field(a, space, lambda x: 2.0 + (np.hypot(x[0] - 0.5, x[1] - 0.5) < 0.25))
    before = total(u)
    go_there_and_back(u, field(b, space), 30)
    assert peak(abs(u.x.array - 2.5)) < 0.5 + 1e-12
    assert total(u) == pytest.approx(before, rel=1e-12)


def test_values_between_the_nodes_do_not_widen_the_range():
    a, b = boxes("triangle", 16)
    v = projected(field(a, ("CR", 1), cliff), b)
    assert peak(abs(v.x.array - 0.5)) < 0.5 + 1e-12
    assert error(projected(field(a, ("CR", 1), plane), b, P1), field(b, P1, plane)) < 1e-11


@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_fractions_keep_their_sum_and_each_its_mass(cell):
    a, b = boxes(cell, 16)
    u = field(a, (*P1, (3,)), phases)
    v = projected(u, b, model=None)
    assert peak(abs(v.x.array.reshape(-1, 3).sum(1) - 1)) < 1e-11
    assert peak(-v.x.array) <= 0
    assert total(v) == pytest.approx(total(u), rel=1e-12)


@pytest.mark.parametrize("space", [P1, P2], ids=str)
@pytest.mark.parametrize(("cell", "n"), [("triangle", 12), ("tetrahedron", 4)])
def test_a_constant_on_a_curved_wall_stays(cell, n, space):
    a, b = ball(cell, n), ball(cell, n + 1)
    u, v = field(a, space, lambda x: 4 - (x**2).sum(0)), field(b, space)
    walls = []
    for w, m in (u, a), (v, b):
        m.topology.create_connectivity(m.topology.dim - 1, m.topology.dim)
        facets = mesh.exterior_facet_indices(m.topology)
        walls.append(fem.locate_dofs_topological(w.function_space, m.topology.dim - 1, facets))
    u.x.array[walls[0]] = 3
    nnt.interpolate_nonmatching(v, u, conserve=True)
    assert peak(abs(v.x.array[walls[1]] - 3)) < 1e-14
    assert total(v) == pytest.approx(total(u), rel=1e-12)


@pytest.mark.parametrize("limit", [True, False])
def test_what_bounds_cut_off_stays_near(limit):
    a, b = boxes("triangle", 24)
    u = field(a, P1, spike)
    v = projected(u, b, bounds=(0, 0.5), limit=limit)
    assert 0.499 < peak(v.x.array) <= 0.5
    assert peak(v.x.array[v.function_space.tabulate_dof_coordinates()[:, 0] > 0.8]) < 1e-6
    assert total(v) == pytest.approx(total(u), rel=1e-12)


def test_a_modal_basis_is_bounded_at_the_vertices():
    a, b = boxes("triangle", 8)
    u, values = field(a, LEGENDRE, cliff), field(b, DG1)
    v = projected(u, b, bounds=(0, 1))
    values.interpolate(v)
    assert peak(abs(values.x.array - 0.5)) < 0.5 + 1e-13
    assert total(v) == pytest.approx(total(u), rel=1e-12)


def test_bounds_on_fluxes_are_refused():
    a, b = boxes("triangle", 3)
    with pytest.raises(NotImplementedError, match="point values"):
        projected(field(a, ("RT", 1), lambda x: x[:2]), b, bounds=(0, 1))


def test_bounds_without_room_are_refused():
    a, b = boxes("triangle", 6)
    v = field(b, P1)
    with pytest.raises(ValueError, match="no room"):
        nnt.interpolate_nonmatching(v, field(a, P1, plane), conserve=True, bounds=(0, 1))
    assert (v.x.array == UNSET).all()


@pytest.mark.parametrize("space", [DG0, P1], ids=str)
def test_each_region_keeps_its_integral(space):
    a, b = box("triangle", 20), box("triangle", 6)
    u = field(a, space, ripple)
    v = projected(u, b, regions=(halves(b), halves(a)))
    left_a, left_b = (field(m, DG0, lambda x: 1.0 * (x[0] < 0.5)) for m in (a, b))
    assert integral(v * left_b, b) == pytest.approx(integral(u * left_a, a), rel=1e-12)
