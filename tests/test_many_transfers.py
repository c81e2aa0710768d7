"""Thousands of transfers between two meshes, on which the element itself amplifies errors."""

import numpy as np
import pytest
from basix.ufl import quadrature_element
from problems import (
    DG1,
    P1,
    P2,
    P3,
    WORLD,
    annulus,
    bisected,
    boxes,
    cliff,
    delaunay,
    error,
    field,
    peak,
    ripple,
    wall_layers,
)
from test_accuracy import round_trips

pytestmark = pytest.mark.skipif(WORLD.size > 1, reason="slow; the ranks do not change the result")


def drift(a, b, element, f, transfers, **options):
    u = field(a, element, f)
    return error(round_trips(u, field(b, element), transfers // 2, **options), u)


def walls(cell):
    return wall_layers(cell, 9, 1e-4, 1.25), wall_layers(cell, 11, 1.4e-4, 1.22)


def log_law(x):
    return np.log1p(x[1] / 4e-4)


def wave(x):
    return ripple(x / 1.5)


@pytest.mark.parametrize(
    "element", [P1, P2, P3, DG1, ("CR", 1), quadrature_element("triangle", degree=2)], ids=str
)
def test_a_step_does_not_grow(element):
    a, b = boxes("triangle", 9, 3)
    result = round_trips(field(a, element, cliff), field(b, element), 1000)
    assert peak(np.abs(result.x.array - 0.5)) < (0.5 + 1e-12 if element == P1 else 0.75)


@pytest.mark.parametrize("seed", [*range(4, 12), 15, 28, 31])
def test_a_linear_step_keeps_its_range(seed):
    """On so few cells it is smeared into a smooth crest, which must not pass for a peak."""
    a, b = boxes("triangle", 9 + seed % 4, seed)
    result = round_trips(field(a, P1, cliff), field(b, P1), 1000)
    assert peak(np.abs(result.x.array - 0.5)) < 0.5 + 1e-12


@pytest.mark.parametrize(
    ("create", "n", "element"),
    [(delaunay, 24, P1), (bisected, 12, P1), (delaunay, 16, P2), (bisected, 8, P2)],
    ids=["slivers-P1", "bisected-P1", "slivers-P2", "bisected-P2"],
)
def test_noise_does_not_grow_on_uneven_cells(create, n, element):
    assert drift(create(n, 8), create(n + 2, 31), element, wave, 2000) < 0.01


def test_the_network_damps_the_noise_of_p2_on_slivers():
    assert drift(delaunay(16, 1), delaunay(18, 20), P2, wave, 2000) < 0.01


def test_a_wall_profile_lasts_in_p3():
    assert drift(*walls("triangle"), P3, log_law, 2000) < 0.002


@pytest.mark.parametrize(("f", "count"), [(log_law, 1000), (wave, 2000)])
def test_q2_on_wall_layers_drifts_little_more_than_without_the_network(f, count):
    meshes = walls("quadrilateral")
    ours, plain = (drift(*meshes, P2, f, count, **o) for o in ({}, {"model": None}))
    assert ours < 2 * plain


@pytest.mark.parametrize(
    ("element", "limit", "count", "bound"),
    [
        (P1, True, 2000, 0.05),
        (P2, True, 100, 0.01),
        (P2, True, 1000, 0.06),
        (P2, False, 1000, 0.03),
    ],
    ids=str,
)
def test_nothing_grows_beside_a_curved_wall_of_thin_cells(element, limit, count, bound):
    """Each mesh's wall lies up to two cells beyond the other's, and each transfer errs there."""
    meshes = annulus(15, 50, 1e-3), annulus(18, 61, 1e-3)
    assert drift(*meshes, element, lambda x: ripple(x / 3.5), count, limit=limit) < bound
