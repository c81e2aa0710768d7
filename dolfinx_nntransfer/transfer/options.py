"""The options of a transfer, checked."""

import dataclasses
import difflib
import math
import numbers
from typing import Any

import numpy as np
from dolfinx.mesh import Mesh

from dolfinx_nntransfer.models.settings import LocalRBFELM, Model


@dataclasses.dataclass(frozen=True)
class Options:
    """See `create_interpolation_data`."""

    model: Model | None = dataclasses.field(default_factory=LocalRBFELM)
    outside: str | complex = "raise"
    bounds: tuple[float | None, float | None] | None = None
    conserve: bool = False
    regions: tuple[Any, Any] | None = None
    padding: float | None = None

    def __post_init__(self) -> None:
        if self.model is not None and not isinstance(self.model, Model):
            raise TypeError(
                f"model must be None, LocalRBFELM(), RBFELM(), ELM() or MLP(), not {self.model!r}"
            )
        if not self.fills and self.outside not in ("raise", "keep", "nearest"):
            raise ValueError(
                f'outside must be "raise", "keep", "nearest" or a number, not {self.outside!r}'
            )
        if not isinstance(self.conserve, bool | np.bool_):
            raise TypeError(f"conserve must be True or False, not {self.conserve!r}")
        for name, form in ("bounds", "(low, high)"), ("regions", "(tags_to, tags_from)"):
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, tuple | list | np.ndarray) and len(value) == 2
            ):
                raise TypeError(f"{name} must be a pair {form}, not {value!r}")
        if not self.limits[0] <= self.limits[1]:
            raise ValueError(f"bounds must have low <= high, not {self.bounds!r}")
        if not 0 <= _real("padding", self.padding, 0.0) < math.inf:
            raise ValueError(f"padding must be finite and not negative, not {self.padding!r}")

    @property
    def fills(self) -> bool:
        """Whether ``outside`` is a number."""
        return isinstance(self.outside, numbers.Number) and not isinstance(self.outside, bool)

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds, infinite where there are none."""
        low, high = (None, None) if self.bounds is None else self.bounds
        return _real("bounds", low, -math.inf), _real("bounds", high, math.inf)


def _real(name: str, value: Any, default: float) -> float:
    if value is not None and not isinstance(value, numbers.Real):
        raise TypeError(f"{name} takes real numbers or None, not {value!r}")
    return default if value is None else float(value)


def parse_options(options: dict[str, Any]) -> Options:
    """Check keyword arguments."""
    known = [field.name for field in dataclasses.fields(Options)]
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, 1)
        advice = f"did you mean {close[0]!r}?" if close else f"the options are {', '.join(known)}"
        raise TypeError(f"unknown option {name!r}: {advice}")
    return Options(**options)


def parse_cells(cells: np.typing.ArrayLike | None, mesh: Mesh) -> np.ndarray:
    """Local cell indices as an int32 array of our own; all, ghosts too, for None."""
    index_map = mesh.topology.index_map(mesh.topology.dim)
    count = index_map.size_local + index_map.num_ghosts
    if cells is None:
        return np.arange(count, dtype=np.int32)
    array = np.asarray(cells)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(
            f"cells must be a one-dimensional array of cell indices, not {array.dtype} "
            f"of shape {array.shape}"
        )
    if array.size and not 0 <= array.min() <= array.max() < count:
        raise ValueError(
            f"cells range from {array.min()} to {array.max()}, but rank {mesh.comm.rank} has "
            f"{count} target cells"
        )
    return array.astype(np.int32)
