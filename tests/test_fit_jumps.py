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


@pytest.mark.parametrize("seed", [None, 3])
@pytest.mark.parametrize(
    ("cell", "n", "element"), [("triangle", 21, P1), ("triangle", 18, DG0), ("tetrahedron", 14, P1)]
)
def test_a_jump_on_a_slope_rings_by_less_than_5_percent(cell, n, element, seed):
    def sides(x):
        hill, ramp = np.sin(x[0] + 0.5 * x[2]) + 0.7 * x[1], 3 * x[0] - 2 * x[1] + x[2]
        return np.array([hill, ramp, -0.4 * x[0]]), 1 + np.array([hill, ramp, 0.5 * x[1]])

    def jumps(x):
        return np.where([jump(x) for jump in JUMPS], *sides(x)[::-1])

    x = points(dimension(cell), 5000, 8)
    values, (below, above) = (
        nnt.fit(field(box(cell, n, seed), (*element, (3,)), jumps))(x),
        sides(x),
    )
    assert np.maximum(below - values, values - above).max() < 0.05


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


def test_torch_and_a_file_without_slopes_follow_the_limited_values(tmp_path):
    torch = pytest.importorskip("torch")
    x, path = points(2, 300, 4)[:2], tmp_path / "level.npz"
    tilted, level = (nnt.fit_points(x.T, cliff(points(2, 300, 4)) + s * x[0]) for s in (1, 0))
    y = 0.1 + 0.8 * points(2, 200, 5)[:2]
    assert np.allclose(tilted.to_torch()(torch.tensor(y.T)).T, tilted(y), 0, 1e-6)
    level.save(path)
    arrays = dict(np.load(path), version=2)
    del arrays["slopes"]
    np.savez(path, **arrays)
    assert np.array_equal(nnt.load(path)(y), level(y))
