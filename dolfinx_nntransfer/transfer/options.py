"""The options of a transfer, checked."""

import dataclasses
import difflib
import math
import numbers
from typing import Any

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.methods.operator import Settings
from dolfinx_nntransfer.models.settings import LocalRBFELM, Model
from dolfinx_nntransfer.parallel.communicators import agreed

_DEFAULTS: dict[str, Any] = {
    "model": LocalRBFELM(),
    "outside": "raise",
    "bounds": None,
    "conserve": False,
    "limit": True,
    "regions": None,
    "padding": None,
    "transform": None,
}


def agree_on_options(comm: MPI.Comm, given: dict[str, Any], store: bool, shapes: list) -> Settings:
    """Check the options, and that they and the fields' shapes are rank 0's. Collective."""
    with agreed(comm):
        settings = _parse(given, store)
    own = {
        name: repr(getattr(settings, name)) for name in ("bounds", "conserve", "limit", "padding")
    }
    own["outside"] = repr(settings.outside)
    own["model"] = repr(settings.model)
    if hasattr(settings.model, "device"):  # Each rank may have one of its own.
        own["model"] = repr(dataclasses.replace(settings.model, device="cpu"))  # type: ignore
    own |= {
        name: "None" if given.get(name) is None else "given" for name in ("regions", "transform")
    }
    own["the value shapes of targets and sources"] = repr(shapes)
    first = comm.bcast(own) if comm.size > 1 else own
    with agreed(comm):
        for name in own:
            if own[name] != first[name]:
                raise ValueError(
                    f"{name} must be the same on all ranks, but is {first[name]} on rank 0 and "
                    f"{own[name]} on rank {comm.rank}"
                )
    return settings


def refuse_options(given: dict[str, Any]) -> None:
    """Raise if there are options in a call that reuses a set-up."""
    if given:
        _parse(given, True)
        raise TypeError(
            f"{', '.join(given)}: options belong to create_interpolation_data when "
            "interpolation_data is given"
        )


def _parse(given: dict[str, Any], store: bool) -> Settings:
    for name in given.keys() - _DEFAULTS:
        close = difflib.get_close_matches(name, _DEFAULTS, 1)
        known = f"the options are {', '.join(_DEFAULTS)}"
        advice = f"did you mean {close[0]!r}?" if close else known
        raise TypeError(f"unknown option {name!r}: {advice}")
    options = _DEFAULTS | given
    model, outside, bounds = options["model"], options["outside"], options["bounds"]
    if model is not None and not isinstance(model, Model):
        raise TypeError(
            f"model must be None, LocalRBFELM(), RBFELM(), ELM() or MLP(), not {model!r}"
        )
    fills = isinstance(outside, numbers.Number) and not isinstance(outside, bool)
    if not fills and outside not in ("raise", "keep", "nearest"):
        raise ValueError(f'outside must be "raise", "keep", "nearest" or a number, not {outside!r}')
    for name in "conserve", "limit":
        if not isinstance(options[name], bool | np.bool_):
            raise TypeError(f"{name} must be True or False, not {options[name]!r}")
    for name, form in ("bounds", "(low, high)"), ("regions", "(tags_to, tags_from)"):
        value = options[name]
        if value is not None and not (
            isinstance(value, tuple | list | np.ndarray) and len(value) == 2
        ):
            raise TypeError(f"{name} must be a pair {form}, not {value!r}")
    if bounds is not None:
        bounds = _real("bounds", bounds[0], -math.inf), _real("bounds", bounds[1], math.inf)
        if not bounds[0] <= bounds[1]:
            raise ValueError(f"bounds must have low <= high, not {options['bounds']!r}")
    padding = _real("padding", options["padding"], 0.0)
    if not 0 <= padding < math.inf:
        raise ValueError(f"padding must be finite and not negative, not {options['padding']!r}")
    transform = options["transform"]
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be a function of points (3, n), not {transform!r}")
    if transform is not None and options["conserve"]:
        raise ValueError(
            "conserve=True intersects the cells, so it takes no transform: move a mesh"
        )
    if fills:
        outside = complex(outside) if np.iscomplexobj(outside) else float(outside)
    return Settings(
        model=model,
        outside=outside if fills else str(outside),
        bounds=bounds,
        conserve=bool(options["conserve"]),
        limit=bool(options["limit"]),
        padding=padding,
        transform=transform,
        store=store,
    )


def _real(name: str, value: Any, default: float) -> float:
    if value is not None and not isinstance(value, numbers.Real):
        raise TypeError(f"{name} takes real numbers or None, not {value!r}")
    return default if value is None else float(value)


def parse_cells(cells: np.typing.ArrayLike | None, count: int, rank: int) -> np.ndarray:
    """Indices of some of ``count`` local cells, as an int32 array of our own; all for None."""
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
            f"cells range from {array.min()} to {array.max()}, but rank {rank} has "
            f"{count} target cells"
        )
    return array.astype(np.int32)
