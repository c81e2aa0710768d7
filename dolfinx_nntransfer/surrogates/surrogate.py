"""A fitted field that can be evaluated anywhere near its samples, without a mesh."""

import os
from typing import Any

from mpi4py import MPI

import numpy as np
from numpy.typing import ArrayLike

from dolfinx_nntransfer.errors import OutsideSourceError
from dolfinx_nntransfer.models.samples import joined, row_keys
from dolfinx_nntransfer.parallel.communicators import agreed, private, reduce
from dolfinx_nntransfer.surrogates import files
from dolfinx_nntransfer.surrogates.blend import Blend
from dolfinx_nntransfer.surrogates.bounded import Bounded
from dolfinx_nntransfer.surrogates.outside import CHOICES, Outside, check_outside

# Points that differ only in so many bits are one.
_LAST_BITS = 5


def numeric(array: ArrayLike, name: str, kinds: str = "biuf") -> np.ndarray:
    """An argument as a float64 or, if ``kinds`` allows, a complex128 array."""
    if np.ma.is_masked(array):
        raise ValueError(f"{name} has masked entries: leave those points out")
    array = np.asarray(array)
    if array.dtype.kind not in kinds:
        raise TypeError(
            f"{name} must hold {'' if 'c' in kinds else 'real '}numbers, not {array.dtype}"
        )
    return array.astype(complex if array.dtype.kind == "c" else float, copy=False)


def _repeats(points: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """The distinct points, and which each point is, in a region of this size.

    dolfinx asks for a node once for each cell, with other last bits each time.
    """
    bits = (points + size / np.pi**2).view(np.uint64) >> np.uint64(_LAST_BITS)
    return np.unique(row_keys(bits), return_index=True, return_inverse=True)[1:]


class Surrogate:
    """A fitted field, from `fit`, `fit_points` or `load`. Pass it to ``Function.interpolate``.

    The default model is spread over the ranks that fitted or loaded it, and its methods are then
    collective. `gathered` gives a copy that any rank can use alone, as the global networks are.

    Attributes:
        field: The network itself, with a real column for each real or imaginary part.
        is_complex: Whether the values are complex.
        outside: What points far from the samples get, unless a call says otherwise.
    """

    def __init__(self, field: Blend | Bounded, is_complex: bool, outside: Outside) -> None:
        self.field, self.is_complex, self.outside = field, is_complex, outside

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self.field.dim

    @property
    def value_size(self) -> int:
        """The number of components."""
        return len(self.held_out_error)

    @property
    def held_out_error(self) -> np.ndarray:
        """Per component, the largest absolute error at samples that were left out of a fit."""
        return np.hypot.reduce(self.field.held_out_error.reshape(-1, 1 + self.is_complex), axis=1)

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The losses of gradient training under ``"adam"`` and ``"lbfgs"``; else empty."""
        return self.field.history

    def __call__(self, x: ArrayLike, outside: Outside | None = None) -> np.ndarray:
        """Values, (value_size, n), at points (3, n) or (dim, n).

        Raises:
            OutsideSourceError: If points are far from the samples, and ``outside`` is "raise".
        """
        return self._evaluate(x, outside, False)

    def gradient(self, x: ArrayLike, outside: Outside | None = None) -> np.ndarray:
        """Gradients, (value_size, dim, n). Where ``outside`` gives a finite value they are zero."""
        return self._evaluate(x, outside, True)

    def gathered(self) -> Surrogate:
        """A copy that each rank holds whole and can call alone. Collective."""
        return Surrogate(self.field.gathered(), self.is_complex, self.outside)

    def save(self, path: str | os.PathLike) -> None:
        """Write one ``.npz`` file, under exactly this name, that `load` reads on any ranks."""
        files.write(path, self.field, self.is_complex, self.outside)

    def to_torch(self) -> Any:
        """A ``torch.nn.Module`` from points (n, dim) to values (n, value_size). Collective.

        It is differentiable to any order in the points, and each rank can use it alone.
        """
        from dolfinx_nntransfer.surrogates.torch_module import SurrogateModule

        whole = self.gathered()
        return SurrogateModule(whole, whole.field, whole.is_complex)

    def __repr__(self) -> str:
        kind = "local" if isinstance(self.field, Blend) else self.field.network.kind
        return (
            f"Surrogate({kind} network, dim={self.dim}, value_size={self.value_size}, "
            f"held_out_error={self.held_out_error.max():.1e})"
        )

    def _evaluate(self, x: ArrayLike, outside: Outside | None, gradient: bool) -> np.ndarray:
        comm = self.field.comm
        with agreed(comm):
            points = self._points(x)
            outside = check_outside(self.outside if outside is None else outside, self.is_complex)
        first, copies = _repeats(points, self.field.size)
        result, inside = (array[copies] for array in self.field(points[first], gradient))
        result = np.moveaxis(result, 0, -1)
        result = result[::2] + 1j * result[1::2] if self.is_complex else result
        if count := int(reduce(comm, np.count_nonzero(~inside))):
            far = points[~inside]
            if outside == "raise":
                raise self._error(count, joined(comm, far[:1])[0])
            if gradient:
                result[..., ~inside] = 0 if isinstance(outside, str) else 0 * outside
            elif outside == "nearest":
                result[..., ~inside] = self(self.field.nearest(far).T)
            else:
                result[..., ~inside] = outside
        return np.ascontiguousarray(result)

    def _points(self, x: ArrayLike) -> np.ndarray:
        """Checked points, (n, dim)."""
        x = numeric(x, "x")
        if x.ndim != 2 or len(x) not in (3, self.dim):
            shapes = " or ".join(f"({d}, n)" for d in sorted({3, self.dim}))
            raise ValueError(f"x must have a column for each point, shape {shapes}, not {x.shape}")
        if not np.isfinite(x).all():
            raise ValueError("x has coordinates that are NaN or infinite")
        if x[self.dim :].any():
            raise ValueError(
                f"The surrogate takes {self.dim} coordinate(s), but x has more that are not zero. "
                f"To ignore them, pass x[:{self.dim}]"
            )
        return x[: self.dim].T

    def _error(self, count: int, point: np.ndarray) -> OutsideSourceError:
        distance = np.hypot.reduce(point - self.field.nearest(point[None].clip(-1e100, 1e100))[0])
        return OutsideSourceError(
            f"{count} point(s) lie far from the surrogate's samples; {point.tolist()} is about "
            f"{abs(distance):.2g} from the nearest. Pass {CHOICES} to fill in."
        )


def load(
    path: str | os.PathLike, comm: MPI.Comm = MPI.COMM_SELF, outside: Outside | None = None
) -> Surrogate:
    """Read a surrogate that `Surrogate.save` wrote, on any number of ranks. Collective on ``comm``.

    Args:
        path: The file.
        comm: The ranks that share the default model's patches, and then evaluate it together.
        outside: Replaces the choice that was saved.

    Raises:
        ValueError: If the file is damaged, no surrogate, or from a newer version.
    """
    if not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an MPI communicator, not {type(comm).__name__}")
    comm = private(comm)
    with agreed(comm):
        surrogate = Surrogate(*files.read(path))
        if outside is not None:
            surrogate.outside = check_outside(outside, surrogate.is_complex)
    if isinstance(field := surrogate.field, Blend) and comm.size > 1:
        surrogate.field = Blend(
            comm, field.patches.part(comm.rank, comm.size), field.held_out_error
        )
    return surrogate
