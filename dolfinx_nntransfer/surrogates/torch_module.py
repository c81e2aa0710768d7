"""A surrogate as a torch module."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dolfinx_nntransfer.models.layers import blocks, forward
from dolfinx_nntransfer.models.tensors import array, torch
from dolfinx_nntransfer.surrogates.blend import Blend
from dolfinx_nntransfer.surrogates.bounded import Bounded

# Points evaluated at once: bounds the temporaries, unless autograd keeps them.
_CHUNK = 256


class SurrogateModule(torch.nn.Module):
    """From points (n, dim) to values (n, value_size).

    The arrays are parameters that start frozen. They stay in double precision, as large weights
    cancel: a cast of the module casts only its results. Far from the samples it does as the
    surrogate does.
    """

    precision: Any

    def __init__(self, surrogate: Callable, field: Blend | Bounded, is_complex: bool) -> None:
        """``surrogate`` is the function of ``field`` that raises or fills outside."""
        super().__init__()
        self._surrogate, self._field, self._is_complex = surrogate, field, is_complex
        arrays = field.patches._asdict() if isinstance(field, Blend) else field.network.arrays
        self.arrays = torch.nn.ParameterDict()
        for name, values in arrays.items():
            if values.dtype.kind == "f":
                self.arrays[name] = torch.nn.Parameter(torch.tensor(values), requires_grad=False)
        self.register_buffer("precision", torch.zeros(0, dtype=torch.float64), persistent=False)

    def _apply(self, fn: Callable, recurse: bool = True) -> Any:
        """torch moves and casts a module through this."""

        def move(tensor: Any) -> Any:
            result = fn(tensor)
            if tensor is self.precision or result.dtype == tensor.dtype:
                return result
            return tensor.to(result.device)

        return super()._apply(move, recurse)

    def forward(self, x: Any) -> Any:
        """The values at the rows of ``x``."""
        field = self._field
        if not torch.is_tensor(x) or x.ndim != 2 or x.shape[1] != field.dim:
            given = tuple(x.shape) if torch.is_tensor(x) else type(x).__name__
            raise ValueError(f"x must be a tensor of shape (n, {field.dim}), not {given}")
        inside, fills, patches = _Search.apply(x.detach(), self._surrogate, field)
        p = {name: a.double() for name, a in self.arrays.items()}
        # Far points could overflow, and their NaN would reach the gradient.
        x = torch.where(inside, x.double(), p["origin"][:-1] if "origin" in p else p["shift"])
        values = torch.cat(
            [
                _blend(field, p, x[rows], patches[rows])
                if isinstance(field, Blend)
                else forward(field.network.kind, p, x[rows], torch)
                for rows in blocks(max(len(x), 1), _CHUNK)
            ]
        )
        values = torch.where(inside, values, fills).to(self.precision.dtype)
        return torch.complex(values[:, ::2], values[:, 1::2]) if self._is_complex else values


class _Search(torch.autograd.Function):
    """All that needs the points as numbers, which the transforms of ``torch.func`` hide."""

    @staticmethod
    def forward(x: Any, surrogate: Callable, field: Blend | Bounded) -> tuple[Any, ...]:
        """A row for each point: whether it is inside, its real values if not, and its patches."""
        points = array(x)
        finite = np.nan_to_num(points)
        if isinstance(field, Blend):
            hits = field.hits(field.unit(finite))
            slots = np.arange(len(hits.points)) - np.searchsorted(hits.points, hits.points)
            patches = np.full((len(points), slots.max(initial=0) + 1), -1)
            patches[hits.points, slots] = hits.patches
            inside = patches[:, 0] >= 0
        else:
            patches, inside = np.empty((len(points), 0), int), field(finite, False)[1]
        inside &= np.isfinite(points).all(1)
        fills = np.zeros((len(points), len(field.held_out_error)))
        fills[~inside] = np.ascontiguousarray(surrogate(points[~inside].T).T).view(float)
        return tuple(torch.tensor(a, device=x.device) for a in (inside[:, None], fills, patches))

    @staticmethod
    def setup_context(context: Any, inputs: tuple, outputs: tuple) -> None:
        context.mark_non_differentiable(*outputs)

    @staticmethod
    def vmap(info: Any, axes: tuple, x: Any, *others: Any) -> tuple[tuple, tuple]:
        x = x.movedim(axes[0], 0)
        results = _Search.apply(x.flatten(0, 1), *others)
        return tuple(result.unflatten(0, x.shape[:2]) for result in results), (0, 0, 0)


def _blend(field: Blend, p: dict[str, Any], x: Any, patches: Any) -> Any:
    """The function of `formula` at points (n, dim), in their patches (n, slots), padded with -1."""
    starts, counts, limited = (
        torch.as_tensor(a, device=x.device)[patches]
        for a in (field.starts[:-1], field.patches.counts, field.patches.limited)
    )
    slots = torch.arange(field.patches.counts.max(), device=x.device)
    used = (slots < counts[..., None]) & (patches[..., None] >= 0)
    samples = starts[..., None] + slots * used
    narrow, rate, cubic, power, decay = p["constants"].detach()
    y = (x - p["origin"][:-1]) / p["origin"][-1]
    y = torch.nn.functional.pad(y, (0, 3 - field.dim))[:, None]

    offsets = (p["metrics"][samples] * (y[:, None] - p["points"][samples])[..., None, :]).sum(4)
    bumps = used * p["strengths"][samples] * (1 - offsets.square().sum(3)).relu() ** power
    weights = bumps.sum(2, True)

    frames, centers, affine = p["frames"][patches], p["centers"][patches], p["affine"][patches]
    z = frames[:, :, :3] @ (y - frames[:, :, 3])[..., None]
    scale, roughness = p["kernels"][patches].split(1, 3)
    r2 = scale**2 * (z - centers).square().sum(2, True)
    t = decay * (r2 + 1e-24).sqrt()  # The root has no derivative at zero.
    units = (-r2).exp() + narrow * (-rate * r2).exp() + roughness * (1 + t) * (-t).exp()
    units = units + cubic * (1 + scale**2 * (z * centers).sum(2, True)) ** 3
    values = (p["weights"][patches] * units).sum(3) + (affine[..., :3] @ z)[..., 0] + affine[..., 3]

    terms = weights * values
    low, high = (bumps[..., None, None] * p["bounds"][samples]).sum(2).unbind(3)
    terms = torch.where(limited & (terms < low), low, terms)
    terms = torch.where(limited & (terms > high), high, terms)
    total = weights.sum(1)
    return terms.sum(1) / torch.where(total > 0, total, 1.0)
