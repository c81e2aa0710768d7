"""A trained global network as plain arrays. One formula serves NumPy and torch."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dolfinx_nntransfer.parallel.threads import within_share

# Entries of a hidden layer held at once: larger blocks make fewer calls but leave the cache.
_BLOCK = 2**17
# The step of complex differentiation, relative to the samples' extent. It has no cancellation.
_STEP = 1e-30


def features(kind: str, p: Mapping[str, Any], x: Any, xp: Any) -> Any:
    """The last hidden layer, (n, units), at points (n, d); ``xp`` is numpy or torch.

    With z = (x - shift) / scale, an ``"rbf"`` unit is exp(-gamma |z - center|^2). The others
    repeat z <- f(z weight_i + bias_i), with f = sin for ``"elm"`` and tanh for ``"mlp"``.
    """
    z = (x - p["shift"]) / p["scale"]
    if kind == "rbf":
        squares = sum((z[:, a, None] - p["centers"][:, a]) ** 2 for a in range(z.shape[1]))
        return xp.exp(-p["gamma"] * squares)
    activation = {"elm": xp.sin, "mlp": xp.tanh}[kind]
    for i in range(sum(name.startswith("weight_") for name in p)):
        z = activation(z @ p[f"weight_{i}"] + p[f"bias_{i}"])
    return z


def forward(kind: str, p: Mapping[str, Any], x: Any, xp: Any) -> Any:
    """The network's values, (n, k)."""
    return features(kind, p, x, xp) @ p["output"] + p["offset"]


def widest(p: Mapping[str, Any]) -> int:
    """The number of units in the widest layer."""
    return max(len(array) for name, array in p.items() if name.startswith(("bias_", "centers")))


def blocks(count: int, rows: int) -> Iterator[slice]:
    """Slices of at most ``rows`` rows that cover ``count``."""
    return (slice(start, start + rows) for start in range(0, count, rows))


@dataclass(frozen=True)
class Network:
    """A global network. It needs neither torch nor other ranks.

    Attributes:
        kind: ``"rbf"``, ``"elm"`` or ``"mlp"``.
        arrays: The parameters that `forward` reads.
        held_out_error: The largest absolute error on held-out samples, per component.
        history: The loss at each step of each stage of gradient training.
    """

    kind: str
    arrays: dict[str, np.ndarray]
    held_out_error: np.ndarray = field(default_factory=lambda: np.zeros(0))
    history: dict[str, np.ndarray] = field(default_factory=dict)

    @within_share()
    def evaluate(self, x: np.ndarray) -> np.ndarray:
        """Values (m, k) at points (m, d), however far they are from the samples."""
        result = np.empty((len(x), len(self.arrays["offset"])), np.result_type(x, float))
        for rows in blocks(len(x), max(64, _BLOCK // widest(self.arrays))):
            result[rows] = forward(self.kind, self.arrays, x[rows], np)
        return result

    def gradient(self, x: np.ndarray) -> np.ndarray:
        """Gradients (m, k, d) at points (m, d), as Im f(x + ih) / h."""
        step = _STEP * self.arrays["scale"].min()
        slopes = [self.evaluate(x + 1j * step * axis).imag / step for axis in np.eye(x.shape[1])]
        return np.stack(slopes, axis=2)
