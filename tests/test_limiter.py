"""Data that is not smooth: the network must not make it worse."""

import numpy as np
import pytest
from problems import CELLS, P1, P2, box, boxes, cliff, dimension, error, field, mapped, peak, ripple
from test_accuracy import errors, round_trips

import dolfinx_nntransfer as nnt


def size(cell):
    return 8 if dimension(cell) == 3 else 24


@pytest.mark.parametrize("seed", [None, 3], ids=["regular", "shaken"])
@pytest.mark.parametrize("cell", CELLS)
def test_steps_and_decays_stay_in_range(cell, seed):
    a, b = box(cell, size(cell), seed), box(cell, size(cell) + 3, 4)
    v = field(b, P1)
    for f in cliff, lambda x: 1.0 * (x[0] > 0.43), lambda x: np.exp(-80 * x[0]):
        nnt.interpolate_nonmatching(v, field(a, P1, f))
        assert peak(-v.x.array) <= 1e-14
        assert peak(v.x.array) <= 1 + 1e-14


def test_a_step_is_reported_as_limited_and_stays_sharp():
    a, b = boxes("triangle", 40)
    u, v = field(a, P1, cliff), field(b, P1)
    assert 0.02 < nnt.interpolate_nonmatching(v, u).limited < 0.6
    result, x = round_trips(u, v, 50), u.function_space.tabulate_dof_coordinates().T
    far = np.abs(x[0] + 0.4 * x[1] - 0.617) > 0.15
    assert peak(np.abs(result.x.array - u.x.array)[far]) < 0.02
    assert peak(np.abs(result.x.array - 0.5)) <= 0.5 + 1e-6


def test_a_smooth_peak_between_nodes_gets_through():
    def hill(x):
        return np.exp(-30 * ((x[0] - 0.5) ** 2 + (x[1] - 0.5) ** 2))

    u, v = field(box("triangle", 31), P1, hill), field(box("triangle", 20), P1)
    nnt.interpolate_nonmatching(v, u)
    assert peak(u.x.array) < 0.99
    assert peak(v.x.array) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("cell", CELLS)
def test_a_kink_between_cells_arrives_exactly(cell):
    def roof(x):
        return 1 - 3 * np.abs(x[0] - 0.5) + x[1]

    ours, _ = errors(box(cell, size(cell)), box(cell, size(cell) + 3, 1), P1, roof)
    assert ours < 1e-12


@pytest.mark.parametrize("element", [P1, P2], ids=str)
@pytest.mark.parametrize("contrast", [1.3, 3, 50])
def test_a_material_interface_rings_little(element, contrast):
    def f(x):
        return np.cos(2 * x[1]) * np.sin(2 * np.minimum(x[0], 0.5 + (x[0] - 0.5) / contrast))

    ours, plain = errors(box("triangle", 24), box("triangle", 31, 1), element, f)
    assert ours < (6 if contrast < 2 else 3) * plain


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_thin_strips_are_no_worse_than_without_the_network(cell, layers):
    a, b = (mapped(box(cell, n), lambda x: [x[0], x[1] / 15]) for n in ((30, layers), (37, 5)))
    ours, plain = errors(a, b, P1, lambda x: np.cos(4 * x[0]) * np.exp(9 * x[1]))
    assert ours < 1.1 * plain


def test_shared_nodes_keep_any_value():
    def noise(x):
        return np.sin(777 * x[0] + 555 * x[1] ** 2)

    u, coarse = field(box("triangle", 24), P1, noise), box("triangle", 12)
    v = field(coarse, P1)
    nnt.interpolate_nonmatching(v, u)
    assert error(v, field(coarse, P1, noise)) < 1e-12


@pytest.mark.parametrize("cell", ["triangle", "tetrahedron"])
def test_a_constant_boundary_value_stays(cell):
    a, b = boxes(cell, size(cell))
    v = field(b, P1)
    nnt.interpolate_nonmatching(v, field(a, P1, lambda x: 293 + np.sin(3 * x[0]) * ripple(x)))
    wall = np.abs(v.function_space.tabulate_dof_coordinates()[:, 0]) < 1e-12
    assert peak(np.abs(v.x.array[wall] - 293)) < 1e-12


def test_components_are_limited_apart():
    a, b = boxes("triangle", 24)
    pair, alone = field(b, (*P1, (2,))), field(b, P1)
    nnt.interpolate_nonmatching(pair, field(a, (*P1, (2,)), lambda x: [1e12 * cliff(x), ripple(x)]))
    nnt.interpolate_nonmatching(alone, field(a, P1, ripple))
    assert peak(np.abs(pair.x.array[1::2] - alone.x.array)) < 1e-8
