"""The mean squared error of a global network and its gradient, summed over the ranks."""

from collections.abc import Mapping, Sequence

import numpy as np

from dolfinx_nntransfer.models.layers import blocks, forward, widest
from dolfinx_nntransfer.models.samples import Samples
from dolfinx_nntransfer.models.settings import MLP, RBFELM
from dolfinx_nntransfer.models.tensors import array, tensor, tensors, torch
from dolfinx_nntransfer.parallel.communicators import reduce

# Entries of a hidden layer held at once: larger blocks make fewer calls but leave the cache.
_BLOCK = {True: 2**17, False: 2**25}  # On the CPU, and on an accelerator.


class Loss:
    """The loss on fixed samples, as a function of a network's arrays."""

    def __init__(
        self,
        kind: str,
        model: RBFELM | MLP,
        samples: Samples,
        arrays: Mapping[str, np.ndarray],
        trained: Sequence[str],
    ) -> None:
        """``arrays`` gives the shift, scale and widths; ``trained`` names those that vary."""
        self._kind, self._model, self._comm, self._trained = kind, model, samples.comm, trained
        z = tensor((samples.x - arrays["shift"]) / arrays["scale"], model)
        values = tensor(samples.values, model)
        rows = max(64, _BLOCK[model.device == "cpu"] // widest(arrays))
        self._blocks = [(z[part], values[part]) for part in blocks(max(1, len(z)), rows)]
        self._count = samples.count() * values.shape[1]

    def __call__(self, arrays: Mapping[str, np.ndarray]) -> tuple[float, dict[str, np.ndarray]]:
        """The loss and its derivative by each trained array. Collective."""
        with torch.enable_grad():
            p = tensors(arrays, self._model)
            trained = [p[name].requires_grad_() for name in self._trained]
            total = p["offset"].new_zeros(())
            for z, values in self._blocks:
                squares = (forward(self._kind, p, z, torch) - values).square().sum()
                squares.backward()
                total += squares.detach()
        flat = torch.cat([part.reshape(-1) for part in [total, *(t.grad for t in trained)]])
        sums = reduce(self._comm, array(flat)) / self._count
        return float(sums[0]), unflatten(sums[1:], {name: arrays[name] for name in self._trained})


def unflatten(flat: np.ndarray, like: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Views of one vector with the names and shapes of ``like``."""
    parts = np.split(flat, np.cumsum([a.size for a in like.values()])[:-1])
    return {name: part.reshape(a.shape) for (name, a), part in zip(like.items(), parts)}


def flatten(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """All arrays as one vector."""
    return np.concatenate([a.ravel() for a in arrays.values()])
