"""torch, imported only when a network is trained in it or handed over to it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from dolfinx_nntransfer.models.settings import ELM, MLP, RBFELM

try:
    import torch
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "RBFELM, ELM, MLP and Surrogate.to_torch need torch: pip install torch. "
        "The default model works without it.",
        name="torch",
    ) from error

__all__ = ["array", "check_device", "plain_modes", "tensor", "tensors", "torch"]


def tensor(values: np.ndarray, model: RBFELM | ELM | MLP) -> Any:
    """A copy on the model's device, in its precision."""
    return torch.tensor(values, dtype=getattr(torch, model.dtype), device=model.device)


def tensors(arrays: Mapping[str, np.ndarray], model: RBFELM | ELM | MLP) -> dict[str, Any]:
    """Parameters on the model's device, for points that are already shifted and scaled.

    Shifting first, in double precision, keeps single precision usable far from the origin.
    """
    return {name: tensor(a, model) for name, a in arrays.items()} | {"shift": 0.0, "scale": 1.0}


def array(values: Any) -> np.ndarray:
    """A tensor in double precision on the CPU."""
    return values.detach().cpu().double().numpy()


@contextmanager
def plain_modes(model: RBFELM | ELM | MLP) -> Iterator[None]:
    """Suspend the modes that the caller has set for its own models.

    Autocast would round to half precision, inference mode forbids gradients, and a tensor that
    names no device here belongs on the CPU.
    """
    no_autocast = torch.autocast(torch.device(model.device).type, enabled=False)
    with no_autocast, torch.inference_mode(False), torch.device("cpu"):
        yield


def check_device(model: RBFELM | ELM | MLP) -> None:
    """Raise unless torch can compute on the model's device."""
    try:
        array(tensor(np.zeros(1), model))
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        raise ValueError(f"torch cannot use device={model.device!r}: {error}") from error
