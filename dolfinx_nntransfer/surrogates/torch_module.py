"""A surrogate as a torch module."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dolfinx_nntransfer.models.layers import blocks, forward
from dolfinx_nntransfer.models.tensors import array, torch
from dolfinx_nntransfer.surrogates.blend import Blend
from dolfinx_nntransfer.surrogates.bounded import Bounded

# Points evaluated at once: bounds the temporaries, unless autograd keeps them.
_CHUNK = 1024


class SurrogateModule(torch.nn.Module):
    """From points (n, dim) to values (n, value_size), in double precision.

    The arrays are parameters that start frozen. Far from the samples it does as the surrogate does.
    """

    def __init__(
        self,
        surrogate: Callable[[np.ndarray], np.ndarray],
        field: Blend | Bounded,
        is_complex: bool,
    ) -> None:
        """From a gathered surrogate and its attributes."""
        super().__init__()
        self._surrogate, self._field, self._is_complex = surrogate, field, is_complex
        arrays = field.patches._asdict() if isinstance(field, Blend) else field.network.arrays
        self.arrays = torch.nn.ParameterDict()
        for name, values in arrays.items():
            if name != "counts":
                self.arrays[name] = torch.nn.Parameter(torch.tensor(values), requires_grad=False)

    def forward(self, x: Any) -> Any:
        """The values at the rows of ``x``."""
        surrogate, field = self._surrogate, self._field
        if not torch.is_tensor(x) or x.ndim != 2 or x.shape[1] != field.dim:
            given = tuple(x.shape) if torch.is_tensor(x) else type(x).__name__
            raise ValueError(f"x must be a tensor of shape (n, {field.dim}), not {given}")
        points = array(x)
        result = torch.tensor(surrogate(points.T).T, device=x.device)  # Raises or fills outside.
        inside = np.flatnonzero(field(points, False)[1])
        p = {name: a.double() for name, a in self.arrays.items()}
        for part in blocks(len(inside), _CHUNK):
            rows = inside[part]
            if isinstance(field, Blend):
                values = _blend(field, p, x[rows].double())
            else:
                values = forward(field.network.kind, p, x[rows].double(), torch)
            if self._is_complex:
                values = torch.complex(values[:, ::2], values[:, 1::2])
            result[rows] = values
        return result


def _blend(field: Blend, p: dict[str, Any], x: Any) -> Any:
    """The formula of `blend`, on the pairs of points and patches that its search finds."""
    hits = field.hits(field.unit(array(x)))
    counts = field.patches.counts[hits.patches]
    hit = np.arange(len(counts)).repeat(counts)
    samples = np.arange(len(hit)) + (field.starts[hits.patches + 1] - counts.cumsum())[hit]
    points, patches, pairs, supports = (
        torch.tensor(indices, device=x.device) for indices in (*hits[:2], hit, samples)
    )
    narrow, rate, cubic, power, decay = p["constants"].detach()
    y = (x[points] - p["origin"][:-1]) / p["origin"][-1]
    y = torch.nn.functional.pad(y, (0, 3 - field.dim))

    offsets = p["metrics"][supports] @ (y[pairs] - p["points"][supports])[..., None]
    bumps = p["strengths"][supports] * (1 - offsets.square().sum((1, 2))).relu() ** power
    weights = y.new_zeros(len(y)).index_add(0, pairs, bumps)[:, None]

    frames, centers, affine = p["frames"][patches], p["centers"][patches], p["affine"][patches]
    z = frames[:, :3] @ (y - frames[:, 3])[..., None]
    scale, roughness = p["kernels"][patches].split(1, 2)
    r2 = scale**2 * (z - centers).square().sum(1, True)
    t = decay * (r2 + 1e-24).sqrt()  # The root has no derivative at zero.
    units = (-r2).exp() + narrow * (-rate * r2).exp() + roughness * (1 + t) * (-t).exp()
    units = units + cubic * (1 + scale**2 * (z * centers).sum(1, True)) ** 3
    values = (p["weights"][patches] * units).sum(2) + (affine[..., :3] @ z)[..., 0] + affine[..., 3]
    terms = torch.hstack([weights * values, weights])
    sums = terms.new_zeros(len(x), terms.shape[1]).index_add(0, points, terms)
    return sums[:, :-1] / sums[:, -1:]
