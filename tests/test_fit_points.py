"""The default model on scattered data. Each rank passes its own share of the samples."""

import subprocess
import sys

from mpi4py import MPI

import numpy as np
import pytest

import dolfinx_nntransfer as nnt

WORLD = MPI.COMM_WORLD
AXES = np.linalg.qr(np.random.default_rng(1).normal(size=(3, 3)))[0]


def uniform(n, d, seed=0):
    return np.random.default_rng(seed).uniform(0, 1, (n, d))


def lattice(*axes):
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, len(axes))


def sphere(n, seed=0):
    x = np.random.default_rng(seed).normal(size=(n, 3))
    return x / np.linalg.norm(x, axis=1)[:, None]


def smooth(x):
    return np.sin(4 * x[:, 0] + 1) * np.cos(3 * x[:, -1])


def fit(x, values, **options):
    """With three ranks, the last has no samples."""
    mine = np.arange(len(x)) % min(2, WORLD.size) == WORLD.rank
    return nnt.fit_points(x[mine], values[mine], comm=WORLD, **options)


CLOUDS = {
    "1d": (uniform(200, 1), uniform(500, 1, 1), 1e-6),
    "2d": (uniform(2000, 2), lattice(*[np.linspace(0, 1, 30)] * 2), 1e-5),
    "3d": (uniform(3000, 3), uniform(500, 3, 1), 1e-3),
    "line": (uniform(200, 1) @ AXES[:1], uniform(500, 1, 1) @ AXES[:1], 1e-6),
    "plane": (uniform(2000, 2) @ AXES[:2], uniform(500, 2, 1) @ AXES[:2], 1e-5),
    "sphere": (sphere(3000), sphere(500, 1), 1e-4),
    "cluster": (np.r_[uniform(900, 2), 0.5 + 1e-4 * uniform(900, 2)], uniform(500, 2, 1), 1e-4),
    "tracks": (np.c_[uniform(4500, 1), np.arange(4500) % 15 / 14], uniform(500, 2, 1), 1e-4),
    "rounded": (np.c_[uniform(3000, 1).round(2), uniform(3000, 1, 2)], uniform(500, 2, 1), 1e-4),
    "rectilinear": (lattice(np.linspace(0, 1, 400), np.linspace(0, 1, 16)), uniform(500, 2), 1e-4),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_accuracy_whatever_the_ranks(name):
    x, y, limit = CLOUDS[name]
    values = fit(x, smooth(x))(y.T)[0]
    assert abs(values - smooth(y)).max() < limit
    assert np.allclose(nnt.fit_points(x[::-1], smooth(x[::-1]))(y.T)[0], values, 0, 1e-9)


@pytest.mark.parametrize("count", [1, 2, 4, 20])
def test_few_points_keep_a_linear_field(count):
    x = uniform(count, 2)
    y = np.vstack([x, x.mean(0)])
    assert np.allclose(fit(x, 3 + x @ [1, 2])(y.T), 3 + y @ [1, 2], 0, 1e-9)


def test_repeated_points_get_their_mean():
    x = uniform(500, 2)
    surrogate = fit(np.r_[x, x + 1e-16, x], np.r_[smooth(x) - 1, smooth(x) + 3, smooth(x) - 2])
    assert np.allclose(surrogate(x.T), smooth(x), 0, 1e-5)


@pytest.mark.parametrize(
    ("shift", "size", "unit"), [(1e6, 1, 1), (0, 1e-20, 1e-200), (0, 1e9, 1e200)]
)
def test_units_do_not_matter(shift, size, unit):
    x, y = uniform(900, 2), uniform(99, 2, 1)
    values = fit(shift + size * x, unit * smooth(x))((shift + size * y).T)
    assert np.allclose(values / unit, smooth(y), 0, 1e-5)


@pytest.mark.parametrize("units", [[1e5, 1], [1e-3, 1e5], [30, 1]])
def test_each_axis_may_have_its_own_unit(units):
    x, y = uniform(900, 2), uniform(99, 2, 1)
    assert np.allclose(fit(x * units, smooth(x))((y * units).T), smooth(y), 0, 1e-4)


def test_a_long_strip_in_one_unit_is_not_stretched():
    x, y = uniform(6000, 2) * [20, 0.3], uniform(99, 2, 1) * [20, 0.3]
    assert np.allclose(fit(x, smooth(x))(y.T), smooth(y), 0, 1e-4)


def test_few_points_are_not_taken_for_noise():
    x = np.arange(3.0)[:, None]
    assert np.allclose(fit(x, np.array([1, 0, 1]))(x.T), [1, 0, 1], 0, 1e-5)


def test_samples_that_cannot_be_told_apart_are_refused():
    x = np.r_[uniform(500, 2), [[1e9, 1e9]]]
    with pytest.raises(ValueError, match="cannot be told apart"):
        fit(x, smooth(x))


def test_a_jump_rings_only_nearby():
    x, y = uniform(4000, 2), uniform(2000, 2, 1)
    errors = abs(fit(x, x[:, 0] > 0.6)(y.T)[0] - (y[:, 0] > 0.6))
    assert errors[abs(y[:, 0] - 0.6) > 0.05].max() < 0.1
    assert errors[abs(y[:, 0] - 0.6) > 0.25].max() < 1e-8


def test_points_that_are_asked_for_stay_apart_however_close():
    x = uniform(300, 2)
    y = 0.4 + 1e-12 * np.arange(4.0) * [[1], [0]]
    assert np.allclose(np.diff(fit(x, 1e12 * (x[:, 0] - 0.4))(y)), 1, 0, 0.01)


def test_noise_is_smoothed_and_reported():
    x, y = uniform(2000, 2), uniform(500, 2, 1)
    noise = 0.01 * np.random.default_rng(2).normal(size=len(x))
    surrogate = fit(x, np.c_[smooth(x) + noise, smooth(x)])
    noisy, clean = surrogate(y.T) - smooth(y)
    assert noisy.std() < 0.006
    assert abs(clean).max() < 1e-5
    assert surrogate.held_out_error[1] < 1e-4 < 0.02 < surrogate.held_out_error[0] < 0.1


def test_it_is_continuous_across_patches():
    x = uniform(600, 2)
    surrogate = fit(x, np.random.default_rng(2).normal(size=len(x)))  # Patches disagree widely.
    t = np.linspace(0.1, 0.9, 20_001)
    path = np.array([t, 0.2 + 0.6 * t])
    slope = [1, 0.6] @ surrogate.gradient(path)[0]
    rise = (slope[1:] + slope[:-1]) / 2 * np.diff(t)
    assert np.allclose(np.diff(surrogate(path)[0]), rise, 0, 1e-5)


def test_a_stray_sample_claims_no_empty_space():
    x = np.r_[uniform(500, 2), [[100, 100]]]
    values = fit(x, smooth(x), outside=np.nan)([[50, 0.5]] * 2)[0]
    assert np.allclose(values, [np.nan, np.sin(3) * np.cos(1.5)], 0, 1e-4, True)


def test_any_layout_and_precision():
    x = np.asfortranarray(lattice(np.arange(9), np.arange(7)))
    surrogate = nnt.fit_points(x, (x @ [2, 1]).astype(np.float32).tolist())
    assert np.allclose(surrogate(np.float32([[1.5], [2.5], [0]])), 5.5)


X = uniform(30, 2)


@pytest.mark.parametrize(
    ("x", "values", "message"),
    [
        (X.T, X[:, 0], "a row for each point"),
        (X[:, 0], X[:, 0], "a row for each point"),
        (X, X[1:], r"values must have shape \(30,\)"),
        (X + 0j, X, "real numbers"),
        (X, X.astype(str), "must hold numbers"),
        (X, np.ma.masked_less(X, 0.5), "masked"),
        (X * [1, np.inf], X, "coordinates of 30 of"),
        (X, X * [1, np.nan], "values of 30 of"),
    ],
)
def test_bad_input_on_one_rank_raises_on_all(x, values, message):
    x, values = (x, values) if WORLD.rank == WORLD.size - 1 else (X, X)
    with pytest.raises((TypeError, ValueError), match=message):
        nnt.fit_points(x, values, comm=WORLD)


def test_bad_options():
    with pytest.raises(ValueError, match="no samples"):
        fit(X[:0], X[:0])
    with pytest.raises(TypeError, match="model must be"):
        fit(X, X, model=nnt.RBFELM)
    with pytest.raises(ValueError, match="outside='keep'"):
        fit(X, X, outside="keep")


@pytest.mark.skipif(WORLD.size > 1, reason="starts a process")
def test_it_needs_neither_dolfinx_nor_torch():
    script = """
import sys
sys.modules.update(dolfinx=None, basix=None, torch=None)
import dolfinx_nntransfer as nnt
print(nnt.fit_points([[0], [1]], [2, 4])([[0.5]]).round(6).item())
print(nnt.load(sys.argv[1]).value_size)
nnt.fit_points([[0], [1]], [2, 4], nnt.ELM())
"""
    folder = __file__.removesuffix("test_fit_points.py")
    command = [sys.executable, "-c", script, f"{folder}data/mlp_v1.npz"]
    run = subprocess.run(command, capture_output=True, text=True, cwd=f"{folder}..")
    assert run.stdout.split() == ["3.0", "2"]
    assert "pip install torch" in run.stderr
