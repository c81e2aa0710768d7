"""A surrogate does not ring at a jump."""

import numpy as np
import pytest
from problems import DG0, P1, P2, WORLD, box, cliff, dimension, field

import dolfinx_nntransfer as nnt

JUMPS = [cliff, lambda x: x[0] > 0.51, lambda x: np.hypot(x[0] - 0.5, x[1] - 0.4) < 0.25]


def materials(x):
    return np.array([np.where(jump(x), 1000.0, 1.0) for jump in JUMPS])


def points(dim, count, seed):
    return np.pad(np.random.default_rng(seed).random((dim, count)), ((0, 3 - dim), (0, 0)))


def check_range(surrogate, dim):
    values = surrogate(points(dim, 3000, 9))
    assert 0.99 < values.min() and values.max() < 1000.01


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize(
    ("cell", "n", "element"),
    [
        ("interval", 40, P1),
        ("triangle", 24, P1),
        ("triangle", 16, DG0),
        ("quadrilateral", 12, P2),
        ("tetrahedron", 10, P1),
    ],
)
def test_materials_on_a_mesh_keep_their_range(cell, n, element, seed):
    u = field(box(cell, n, seed), (*element, (3,)), materials)
    check_range(nnt.fit(u), dimension(cell))


@pytest.mark.parametrize(("dim", "count"), [(1, 200), (2, 1500), (3, 2000)])
def test_materials_at_scattered_points_keep_their_range(dim, count):
    x = points(dim, count, dim)[:, WORLD.rank :: WORLD.size]
    check_range(nnt.fit_points(x[:dim].T, materials(x).T, comm=WORLD), dim)


def test_the_gradient_and_a_file_follow_the_limited_values(tmp_path):
    surrogate = nnt.fit(field(box("triangle", 20, 2), P1, lambda x: cliff(x) + 0.1 * x[1] ** 2))
    x, step, path = points(2, 500, 3)[:2], 1e-4, WORLD.bcast(tmp_path) / "jump"
    slopes = [
        surrogate(x + shift[:, None]) - surrogate(x - shift[:, None]) for shift in step * np.eye(2)
    ]
    misses = np.abs(surrogate.gradient(x)[0] - np.vstack(slopes) / (2 * step))
    assert np.quantile(misses, 0.99) < 2e-2  # A difference may straddle the start of a limit.
    assert np.abs(surrogate(x) - 0.1 * x[1] ** 2 - 0.5).max() < 0.55
    surrogate.save(path)
    assert np.allclose(nnt.load(path, WORLD)(x), surrogate(x), 0, 1e-12)
