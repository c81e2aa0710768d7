"""Data that is not smooth: the network must not make it worse."""

import numpy as np
import pytest
from problems import (
    CELLS,
    DG0,
    P1,
    P2,
    P3,
    box,
    boxes,
    cliff,
    dimension,
    error,
    field,
    mapped,
    peak,
    ripple,
    wall_layers,
)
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
    assert 0.001 < nnt.interpolate_nonmatching(v, u).limited < 0.1
    result, x = round_trips(u, v, 50), u.function_space.tabulate_dof_coordinates().T
    far = np.abs(x[0] + 0.4 * x[1] - 0.617) > 0.15
    assert peak(np.abs(result.x.array - u.x.array)[far]) < 0.02
    assert peak(np.abs(result.x.array - 0.5)) <= 0.5 + 1e-6


@pytest.mark.parametrize(("outside", "inside"), [(0, 1), (7, 2)])
def test_a_smeared_droplet_stays_within_the_level_of_a_far_plateau(outside, inside):
    def phase(x):
        droplet = np.hypot(x[0] - 0.68, x[1] - 0.55) < 0.2
        return np.where(droplet | (x[0] < 0.2), float(inside), outside)

    a, b = boxes("triangle", 20, 0)
    result = round_trips(field(a, P1, phase), field(b, P1), 150).x.array
    assert peak(np.abs((result - outside) / (inside - outside) - 0.5)) < 0.5 + 1e-12


def test_a_crest_between_two_equal_rows_is_no_plateau():
    u = field(box("triangle", 31), P1, lambda x: np.sin(np.pi * x[0]))
    v = field(box("triangle", 20), P1)
    nnt.interpolate_nonmatching(v, u)
    assert peak(u.x.array) < 0.999
    assert peak(v.x.array) == pytest.approx(1, abs=1e-6)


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
@pytest.mark.parametrize("contrast", [1.01, 1.1, 1.3, 3, 50])
def test_a_material_interface_rings_little(element, contrast):
    def f(x):
        return np.cos(2 * x[1]) * np.sin(2 * np.minimum(x[0], 0.5 + (x[0] - 0.5) / contrast))

    ours, plain = errors(box("triangle", 24), box("triangle", 31, 1), element, f)
    assert ours < 1.5 * plain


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


@pytest.mark.parametrize("element", [P1, P2], ids=str)
def test_each_side_of_a_kink_keeps_the_gain(element):
    def f(x):
        return ripple(x / 2) + 5 * np.abs(x[0] - 0.5) * (1 + x[1])

    ours, plain = errors(box("triangle", 24), box("triangle", 31, 1), element, f)
    assert ours < plain / 20


@pytest.mark.parametrize("element", [P1, P2], ids=str)
@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_a_layer_of_two_cells_is_no_worse_than_without_the_network(cell, element):
    def f(x):
        return np.sin(3 * x[0] / 80 + 3 * np.clip(x[0], 0.4, 0.5)) * (2 + np.sin(2 * x[1]))

    ours, plain = errors(box(cell, 20), box(cell, 27, 2), element, f)
    assert ours < 1.5 * plain


@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_a_steep_layer_of_two_cells_is_a_side_of_its_own(cell):
    def f(x):
        return np.sin(x[0] / 70 + 2 * np.clip(x[0], 0.5, 0.55)) * (2 + np.cos(2 * x[1]))

    ours, plain = errors(box(cell, 40), box(cell, 51, 2), P1, f)
    assert ours < plain / 2


@pytest.mark.parametrize("ratio", [1.15, 1.4, 1.7])
@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_a_log_law_on_wall_layers(cell, ratio):
    meshes = wall_layers(cell, 14, 2e-5, ratio), wall_layers(cell, 17, 3e-5, 0.96 * ratio)
    ours, plain = errors(*meshes, P1, lambda x: np.log1p(x[1] / 1e-4))
    assert ours < 1.5 * plain


@pytest.mark.parametrize("tallest", [0.05, 0.08, 0.12])
@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_a_kink_between_few_rows_is_found(cell, tallest):
    """A polynomial fits the rows of such a patch exactly, so the network sees no error."""
    rows = 2 * round(0.5 / tallest)

    def f(x):
        return ripple(x / 3) + 4 * np.abs(x[1] - 0.5)

    ours, plain = errors(box(cell, (40, rows)), box(cell, (43, rows + 5)), P1, f)
    assert ours < plain


@pytest.mark.parametrize("slope", [0.3, 1, 30])
@pytest.mark.parametrize("cell", ["tetrahedron", "hexahedron"])
def test_a_kink_in_a_coarse_solid_is_found(cell, slope):
    def f(x):
        return np.cos(x[0] - 2 * x[2]) * np.exp(x[1]) + slope * np.abs(x[2] - 0.5)

    ours, plain = errors(box(cell, 6), box(cell, 5, 3), P2, f)
    assert ours < 1.1 * plain


@pytest.mark.parametrize("top", [0.53, 0.55, 0.57])
def test_a_crest_beside_a_kink_is_not_cut(top):
    def f(x):
        return np.cos(3 * (x[1] - top)) + 2 * np.minimum(x[1] - 0.5, 0)

    ours, plain = errors(box("triangle", 10), box("triangle", 17), P3, f)
    assert ours < plain


@pytest.mark.parametrize(("degree", "n"), [(5, 12), (6, 7), (7, 4)])
@pytest.mark.parametrize("seed", [None, 5], ids=["regular", "shaken"])
def test_high_degrees_lose_nothing_to_the_network_s_own_error(degree, n, seed):
    meshes = box("quadrilateral", n, seed), box("quadrilateral", n + 1, 6)
    ours, plain = errors(*meshes, ("Lagrange", degree), lambda x: ripple(x / 2))
    assert ours < 1.1 * plain


@pytest.mark.parametrize("wavenumber", [15, 25, 35])
def test_short_waves_on_long_cells_of_degree_five(wavenumber):
    meshes = box("quadrilateral", (10, 5)), box("quadrilateral", (12, 6))
    ours, plain = errors(
        *meshes, ("Lagrange", 5), lambda x: np.sin(wavenumber * (0.8 * x[0] + 0.6 * x[1]))
    )
    assert ours < 1.5 * plain


def test_positive_cell_data_stays_positive_at_walls():
    def f(x):
        return np.prod(np.minimum(x[:2], 1 - x[:2]) ** 3, 0)

    v = field(box("triangle", 31), P1)
    nnt.interpolate_nonmatching(v, field(box("quadrilateral", 11), DG0, f))
    assert peak(-v.x.array) <= 0


@pytest.mark.parametrize("materials", [[1, 2, 3, 5, 8], [0.3, 7.5]], ids=["labels", "constants"])
def test_constant_cells_keep_their_materials(materials):
    centres = np.random.default_rng(1).random((2, len(materials), 1))

    def f(x):
        return 1.0 * np.take(materials, ((x[:2, None] - centres) ** 2).sum(0).argmin(0))

    a, b = boxes("triangle", 16)
    v = field(b, DG0)
    nnt.interpolate_nonmatching(v, field(a, DG0, f))
    assert np.isin(v.x.array, materials).all()
