"""What every surrogate does: gradients, points outside, torch and files."""

import functools
import pickle
from dataclasses import replace
from pathlib import Path

from mpi4py import MPI

import numpy as np
import pytest

import dolfinx_nntransfer as nnt

WORLD = MPI.COMM_WORLD
DATA = Path(__file__).parent / "data"
X, Y = np.random.default_rng(0).uniform(0, 2, (2, 2, 500))
FAR = np.array([[1.0, 9.0], [1.0, 1.0]])  # The second point is far out.
MODELS = {
    "local": nnt.LocalRBFELM(),
    "rbf": nnt.RBFELM(60, 0.3),
    "elm": nnt.ELM((20, 60), 0.2),
    "mlp": nnt.MLP((16,), 50, 400),
}
each_model = pytest.mark.parametrize("name", MODELS)


def f(x):
    return np.array([np.sin(x[0]) * x[1] + 1j * x[0], x[0] ** 2 - 2j * x[1]])


def slopes(x):
    return np.array([[np.cos(x[0]) * x[1] + 1j, np.sin(x[0])], [2 * x[0], -2j + 0 * x[0]]])


@functools.cache
def fitted(name):
    if name != "local":
        pytest.importorskip("torch")
    mine = X[:, WORLD.rank :: WORLD.size]
    return nnt.fit_points(mine.T, f(mine).T, MODELS[name], comm=WORLD)


@pytest.fixture
def path(tmp_path):
    return WORLD.bcast(tmp_path) / "field"


@each_model
def test_values_and_gradients(name):
    surrogate, limit = fitted(name), 0.1 if name == "mlp" else 1e-3
    assert (surrogate.dim, surrogate.value_size, surrogate.held_out_error.shape) == (2, 2, (2,))
    assert np.allclose(surrogate(np.vstack([Y, 0 * Y[0]])), f(Y), 0, limit)
    assert np.allclose(surrogate.gradient(Y), slopes(Y), 0, 10 * limit)
    assert surrogate(np.empty((3, 0))).shape == (2, 0)
    assert surrogate.gradient(np.empty((3, 0))).shape == (2, 2, 0)


@pytest.mark.parametrize("name", ["local", "rbf"])
def test_far_points_raise_or_are_filled(name):
    surrogate = fitted(name)
    with pytest.raises(nnt.OutsideSourceError, match=r"1 point.*\[9.0, 1.0\] is about 7 from"):
        surrogate.gathered()(FAR)
    if name == "local":
        with pytest.raises(nnt.OutsideSourceError):
            surrogate.gradient(FAR[:, : 2 * (WORLD.rank == 0)])
    assert np.allclose(surrogate(FAR, outside=5), np.c_[f(FAR[:, 0]), [5, 5]], 0, 1e-3)
    assert np.isnan(surrogate.gradient(1e300 * FAR, outside=np.nan)).all()
    nearest = X[:, np.hypot(X[0] - 9, X[1] - 1).argmin()]
    assert np.allclose(surrogate(FAR, outside="nearest")[:, 1], f(nearest), 0, 1e-3)


@pytest.mark.parametrize(
    ("x", "message"),
    [(Y.T, "a column for each point"), (Y * np.nan, "NaN"), (np.ones((3, 1)), r"pass x\[:2\]")],
)
def test_bad_points(x, message):
    with pytest.raises(ValueError, match=message):
        fitted("local")(x if WORLD.rank == 0 else Y)


def test_a_gathered_copy_works_alone():
    values, alone = fitted("local")(Y), fitted("local").gathered()
    if WORLD.rank == 0:
        assert np.allclose(pickle.loads(pickle.dumps(alone))(Y), values, 0, 1e-13)


@each_model
def test_torch_module_has_the_same_values_and_gradients(name):
    torch = pytest.importorskip("torch")
    x = torch.tensor(Y.T, requires_grad=True)
    values = fitted(name).to_torch()(x)
    assert np.allclose(values.detach().numpy().T, fitted(name)(Y), 0, 1e-6)
    (slope,) = torch.autograd.grad(values[:, 1].real.sum(), x, create_graph=True)
    assert np.allclose(slope.detach().numpy().T, fitted(name).gradient(Y)[1].real, 0, 1e-5)
    (curvature,) = torch.autograd.grad(slope[:, 0].sum(), x)
    assert abs(curvature[:, 0].median() - 2) < (0.3 if name == "mlp" else 1e-3)
    with pytest.raises(nnt.OutsideSourceError):
        fitted(name).to_torch()(torch.tensor(FAR.T))


@each_model
def test_torch_module_in_a_single_precision_model(name):
    torch = pytest.importorskip("torch")
    values = torch.nn.Sequential(fitted(name).to_torch()).float()(torch.tensor(Y.T).float())
    assert values.dtype == torch.complex64
    assert np.allclose(values.numpy().T, fitted(name)(Y), 0, 1e-5)


@pytest.mark.parametrize("name", ["local", "rbf"])
def test_torch_module_under_function_transforms(name):
    torch = pytest.importorskip("torch")
    module, x = fitted(name).to_torch(), torch.tensor(Y.T[:40])

    def value(point):
        return module(point[None])[0, 1].real

    for derivative in torch.func.grad, torch.func.jacfwd:
        slope = torch.func.vmap(derivative(value))(x).numpy().T
        assert np.allclose(slope, fitted(name).gradient(Y[:, :40])[1].real, 0, 1e-5)
    assert abs(torch.func.vmap(torch.func.hessian(value))(x)[:, 0, 0].median() - 2) < 1e-3
    assert module(x[:0]).shape == (0, 2)


@pytest.mark.parametrize("setting", ["inference_mode", "default_device", "autocast"])
@pytest.mark.parametrize(
    "model", [nnt.RBFELM(30, 0.5, train_steps=2), nnt.ELM(), nnt.MLP((8,), 5, 5)]
)
def test_training_does_not_depend_on_the_settings_of_torch(model, setting):
    torch = pytest.importorskip("torch")
    model = replace(model, dtype="float32")  # Autocast leaves doubles alone.
    expected = nnt.fit_points(X.T, f(X).T, model, check=False)(Y)
    autocast = torch.autocast("cpu", enabled=setting == "autocast")
    torch.set_default_device("meta" if setting == "default_device" else None)
    try:
        with torch.inference_mode(setting == "inference_mode"), autocast:
            assert np.array_equal(nnt.fit_points(X.T, f(X).T, model, check=False)(Y), expected)
    finally:
        torch.set_default_device(None)


@pytest.mark.parametrize("jump", [0, 1])
def test_torch_module_on_a_rough_field(jump):
    torch = pytest.importorskip("torch")
    surrogate = nnt.fit_points(X.T, np.hypot(*(X - 1)) + jump * (X[0] > X[1]), outside=-1)
    x = torch.tensor(np.c_[X, Y, FAR].T, requires_grad=True)
    values = surrogate.to_torch()(x)
    values.sum().backward()
    assert np.allclose(values.detach().numpy().T, surrogate(np.c_[X, Y, FAR]), 0, 1e-6)
    assert np.allclose(x.grad.numpy().T, surrogate.gradient(np.c_[X, Y, FAR])[0], 0, 1e-5)


@each_model
def test_files_open_on_any_ranks(name, path):
    surrogate = fitted(name)
    surrogate.save(str(path))
    for loaded in nnt.load(path), nnt.load(path, WORLD):
        assert np.allclose(loaded(Y), surrogate(Y), 0, 1e-13)
        assert np.array_equal(loaded.held_out_error, surrogate.held_out_error)
        assert loaded.history.keys() == surrogate.history.keys()
    assert nnt.load(path, outside=3)(FAR)[0, 1] == 3
    WORLD.Barrier()
    assert list(path.parent.iterdir()) == [path]


@each_model
def test_files_of_version_1_keep_their_values(name):
    """Each was fitted to (sin(x) y, |x - y|) on [0, 1]^2. Never write these files anew."""
    table = np.loadtxt(DATA / "values_v1.txt")
    x, values = table[:2], table[2:].reshape(len(MODELS), 2, -1)[list(MODELS).index(name)]
    assert np.allclose(nnt.load(DATA / f"{name}_v1.npz", WORLD)(x), values, 0, 1e-8)
    assert np.allclose(values, [np.sin(x[0]) * x[1], abs(x[0] - x[1])], 0, 0.15)


def test_a_file_of_version_2_keeps_its_values():
    """It was fitted to a step on a slope, so its bounds are in use. Never write it anew."""
    table = np.loadtxt(DATA / "values_v2.txt")
    assert np.allclose(nnt.load(DATA / "local_v2.npz", WORLD)(table[:2]), table[2], 0, 1e-8)


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    surrogate = fitted("local")
    surrogate.save(path)
    before = path.read_bytes()

    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError("No space left")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        surrogate.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]
    with pytest.raises(FileNotFoundError, match="no directory"):
        surrogate.save(path / "field.npz")
    with pytest.raises(TypeError, match="path must be"):
        surrogate.save(3)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("local", {"version": 3}, "version 3.*upgrade"),
        ("local", {"format": "other"}, "not a saved surrogate"),
        ("local", {"counts": [10**6]}, "damaged"),
        ("local", {"constants": np.full(5, np.nan)}, "damaged.*constants"),
        ("local", {"outside": np.array([print])}, "damaged"),
        ("rbf", {"network/output": np.zeros((3, 2))}, "damaged"),
        ("elm", {"kind": "other"}, "damaged"),
    ],
)
def test_altered_files_are_refused(name, change, message, tmp_path):
    with np.load(DATA / f"{name}_v1.npz") as archive:
        np.savez(tmp_path / "field.npz", **dict(archive) | change)
    with pytest.raises(ValueError, match=message):
        nnt.load(tmp_path / "field.npz", WORLD)


def test_damaged_files_are_refused(tmp_path):
    whole = (DATA / "local_v1.npz").read_bytes()
    for content in b"", whole[:-99], whole[:4000] + b"damage" + whole[4006:]:
        (tmp_path / "field.npz").write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            nnt.load(tmp_path / "field.npz")
    with pytest.raises(FileNotFoundError):
        nnt.load(tmp_path / "absent.npz", WORLD)
