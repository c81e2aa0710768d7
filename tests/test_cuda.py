"""The global networks and torch modules on a GPU, against the CPU. Skipped without one."""

from dataclasses import replace

from mpi4py import MPI

import numpy as np
import pytest

import dolfinx_nntransfer as nnt

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

WORLD = MPI.COMM_WORLD
X, Y = np.random.default_rng(0).uniform(-1, 1, (2, 3000, 2))
Y = 0.9 * Y
SMALL = [nnt.RBFELM(40, 3, train_steps=3), nnt.ELM((9, 30), 0.4), nnt.MLP((9,), 9, 5)]


def field(x):
    return np.c_[np.sin(2 * x[:, 0] + 0.3) * np.cos(1.5 * x[:, 1]), np.exp(1j * x[:, 0])]


def fit(model, device):
    """With three ranks, the last has no samples."""
    x = X[np.arange(len(X)) % min(2, WORLD.size) == WORLD.rank]
    return nnt.fit_points(x, field(x), replace(model, device=device), comm=WORLD, check=False)


@pytest.mark.parametrize("model", SMALL)
def test_the_gpu_trains_the_network_that_the_cpu_does(model):
    torch.cuda.reset_peak_memory_stats()
    idle = torch.cuda.memory_allocated()
    values = fit(model, "cuda")(Y.T)
    assert WORLD.bcast(torch.cuda.max_memory_allocated()) > idle + X.nbytes
    assert np.allclose(values, fit(model, "cpu")(Y.T), 0, 1e-8)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    "model", [nnt.RBFELM(200), nnt.ELM((30, 200)), nnt.MLP((12, 12), 60, 150, progress=False)]
)
def test_the_gpu_is_as_accurate_as_the_cpu(model, dtype):
    gpu, cpu = (
        np.linalg.norm(fit(replace(model, dtype=dtype), device)(Y.T) - field(Y).T)
        for device in ("cuda", "cpu")
    )
    assert gpu < 3 * cpu


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("model", SMALL)
def test_training_inside_a_model_that_runs_on_the_gpu(model, device):
    model = replace(model, dtype="float32")
    expected = fit(model, device)(Y.T)
    with torch.device("cuda"), torch.inference_mode(), torch.autocast("cuda"):
        assert np.array_equal(fit(model, device)(Y.T), expected)


@pytest.mark.parametrize("model", [nnt.LocalRBFELM(), *SMALL])
def test_a_torch_module_moves_to_the_gpu(model):
    surrogate = nnt.fit_points(X, field(X).real, model, outside=-1, check=False)
    points = np.r_[Y[:500], [[9.0, 9.0]]]
    y = torch.tensor(points, device="cuda", requires_grad=True)
    values = surrogate.to_torch().cuda()(y)
    values[:, 0].sum().backward()
    assert values.is_cuda
    assert np.allclose(values.detach().cpu().T, surrogate(points.T), 0, 1e-6)
    assert np.allclose(y.grad.cpu().T, surrogate.gradient(points.T)[0], 0, 1e-5)


def test_a_gpu_that_is_not_there_is_named():
    device = f"cuda:{torch.cuda.device_count()}"
    with pytest.raises(ValueError, match=device):
        fit(SMALL[1], device)
