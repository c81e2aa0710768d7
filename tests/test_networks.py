"""The three global networks. Each rank passes its own share of the samples."""

import tracemalloc

from mpi4py import MPI

import numpy as np
import pytest

import dolfinx_nntransfer as nnt

pytest.importorskip("torch")

WORLD = MPI.COMM_WORLD
X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 400, 2))
Y = 0.9 * Y
SHORT_MLP = nnt.MLP((12, 12), adam_steps=60, lbfgs_steps=150)
UNSET = [nnt.RBFELM(), nnt.ELM(), nnt.MLP(adam_steps=20, lbfgs_steps=60)]


def smooth(x):
    return np.sin(2 * x[:, 0] + 0.3) * np.cos(1.5 * x[:, 1])


def fit(x, values, model, **options):
    """With three ranks, the last has no samples."""
    mine = np.arange(len(x)) % min(2, WORLD.size) == WORLD.rank
    return nnt.fit_points(x[mine], values[mine], model, comm=WORLD, **options)


def error(surrogate, scale=1):
    return abs(surrogate((scale * Y).T)[0] - smooth(Y)).max()


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        (nnt.RBFELM(120, 1.5), 1e-5),
        (nnt.RBFELM(120, 1.5, placement="uniform"), 1e-5),
        (nnt.RBFELM(120, 1.5, placement="kmeans"), 1e-5),
        (nnt.RBFELM(120, "neighbors"), 1e-5),
        (nnt.RBFELM(120, 1.5, dtype="float32"), 3e-3),
        (nnt.ELM((30, 200), 0.15), 1e-5),
        (SHORT_MLP, 3e-2),
    ],
)
def test_accuracy_and_the_same_network_on_every_rank(model, limit):
    surrogate = fit(X, smooth(X), model)
    assert error(surrogate) < limit
    assert error(surrogate) / 100 < surrogate.held_out_error[0] < 100 * limit
    assert all(np.array_equal(v, surrogate(Y.T)) for v in WORLD.allgather(surrogate(Y.T)))


@pytest.mark.parametrize(
    "model",
    [
        nnt.RBFELM(40, 3),
        nnt.RBFELM(40, 3, train_steps=3),
        nnt.ELM((9, 30), 0.4),
        nnt.MLP((9,), 9, 5),
    ],
)
def test_the_seed_decides_and_the_ranks_do_not(model):
    shared = fit(X, smooth(X), model, check=False)(Y.T)
    assert np.allclose(nnt.fit_points(X, smooth(X), model, check=False)(Y.T), shared, 0, 1e-8)
    other = type(model)(**vars(model) | {"seed": 1})
    assert not np.allclose(fit(X, smooth(X), other, check=False)(Y.T), shared, 0, 1e-6)


def test_gamma_is_in_the_units_of_the_points():
    x = 50 + 20 * X[:30]
    unit = lambda y: np.exp(-0.01 * ((y - x[7]) ** 2).sum(1))  # noqa: E731
    surrogate = fit(x, unit(x), nnt.RBFELM(centers=30, gamma=0.01))
    assert np.allclose(surrogate((50 + 15 * Y).T)[0], unit(50 + 15 * Y), 0, 1e-2)
    assert np.allclose(surrogate.field.network.arrays["gamma"] / np.ptp(x, 0).max() ** 2, 0.0025)


@pytest.mark.parametrize(("model", "limit"), list(zip(UNSET, [1e-5, 1e-6, 0.1])))
@pytest.mark.parametrize("scale", [1e-4, 1e3, np.array([1e5, 1e-3])])
def test_unset_settings_suit_any_units(model, limit, scale):
    assert error(fit(scale * X, smooth(X), model), scale) < limit


@pytest.mark.parametrize("model", [*UNSET, nnt.RBFELM(20, 60), nnt.ELM((5, 9), 0.4)])
def test_constants_are_exact(model):
    assert np.all(fit(X[:99], np.full(99, 293.15), model)(Y.T) == 293.15)


@pytest.mark.parametrize("model", UNSET[:2])
def test_few_points_are_not_taken_for_noise(model):
    for start in range(0, 30, 5):
        x = X[start : start + 5]
        assert np.allclose(fit(x, smooth(x), model)(x.T), smooth(x), 0, 1e-2)


def test_training_centres_and_widths_helps():
    fixed, trained = (fit(X, smooth(X), nnt.RBFELM(15, 4, train_steps=n)) for n in (0, 40))
    assert error(trained) < 0.7 * error(fixed)
    assert len(trained.history["adam"]) == 41


def test_mlp_keeps_its_losses_and_stops_when_they_stagnate():
    noisy = smooth(X) + 0.1 * np.random.default_rng(1).normal(size=len(X))
    history = fit(X, noisy, nnt.MLP((3,), adam_steps=30, lbfgs_steps=10**6)).history
    assert len(history["adam"]) == 30
    assert len(history["lbfgs"]) < 5000
    assert history["lbfgs"].min() < 0.3 * history["adam"][0]


def test_mlp_shows_progress_on_rank_0(capsys, monkeypatch):
    monkeypatch.setattr("dolfinx_nntransfer.models.mlp._QUIET", 0)
    fit(X, smooth(X), nnt.MLP((3,), 5, 0), check=False)
    assert ("MLP" in capsys.readouterr().err) == (WORLD.rank == 0)


@pytest.mark.parametrize("model", [nnt.RBFELM(50, 1e5), nnt.ELM((9, 30), 50), nnt.MLP((2,), 1, 0)])
def test_a_failed_fit_raises(model):
    with pytest.raises(nnt.FitError, match="held-out"):
        fit(X, smooth(X), model)
    assert fit(X, smooth(X), model, check=False).held_out_error[0] > 0.3


def test_blocks_of_rows_give_the_same_answer(monkeypatch):
    whole = fit(X, smooth(X), nnt.RBFELM(30, 3))(Y.T)
    monkeypatch.setattr("dolfinx_nntransfer.models.least_squares._BLOCK", 1)
    assert np.allclose(fit(X, smooth(X), nnt.RBFELM(30, 3))(Y.T), whole, 0, 1e-10)


def test_evaluation_is_chunked():
    surrogate = fit(X, smooth(X), nnt.RBFELM(300, 9))
    y = np.random.default_rng(0).uniform(-0.9, 0.9, (2, 50_000))
    tracemalloc.start()
    surrogate(y)
    most = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert most < 8 * 300 * 50_000 / 5


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (nnt.RBFELM(50_000), "too large.*default model"),
        (nnt.ELM((10, 10**5)), "too large.*default model"),
        (nnt.MLP((9000, 9000)), "too large.*default model"),
        (nnt.MLP((999, 999), 10**7), "too large.*default model"),
        (nnt.RBFELM(401), "more than the 400 distinct"),
        (nnt.ELM(device="nowhere"), "device='nowhere'"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        fit(X, smooth(X), model)


@pytest.mark.parametrize(
    ("kind", "field", "value"),
    [
        (nnt.RBFELM, "centers", 0),
        (nnt.RBFELM, "gamma", np.nan),
        (nnt.RBFELM, "placement", "grid"),
        (nnt.ELM, "hidden", (9,)),
        (nnt.ELM, "dtype", "float16"),
        (nnt.MLP, "hidden", 64),
        (nnt.MLP, "seed", -1),
    ],
)
def test_bad_settings_are_named(kind, field, value):
    with pytest.raises(ValueError, match=field):
        kind(**{field: value})
