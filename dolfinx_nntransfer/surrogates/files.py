"""A surrogate as one ``.npz`` file of plain arrays. docs/surrogates.md states the format."""

import os
import secrets
from pathlib import Path
from typing import Any

from mpi4py import MPI
from mpi4py.util import pkl5

import numpy as np

from dolfinx_nntransfer.models.layers import Network
from dolfinx_nntransfer.parallel.communicators import agreed
from dolfinx_nntransfer.surrogates.blend import Blend
from dolfinx_nntransfer.surrogates.bounded import Bounded
from dolfinx_nntransfer.surrogates.formula import Patches
from dolfinx_nntransfer.surrogates.outside import Outside, check_outside

_FORMAT = "dolfinx_nntransfer surrogate"
# Raise this when older code would misread a file, and go on reading every earlier version.
_VERSION = 2


def write(
    path: str | os.PathLike, field: Blend | Bounded, is_complex: bool, outside: Outside
) -> None:
    """Write the file whole or not at all. Collective if the surrogate is spread over ranks."""
    comm = field.comm
    arrays: dict[str, Any] = dict(format=_FORMAT, version=_VERSION, is_complex=is_complex)
    arrays |= dict(outside=outside, held_out_error=field.held_out_error)
    if isinstance(field, Blend):
        arrays |= field.patches._asdict() | {"kind": "local"}
        for name in Patches._fields[:-2]:
            arrays[name] = np.concatenate(pkl5.Intracomm(comm).gather(arrays[name]) or [[]])
    else:
        arrays |= {f"network/{name}": array for name, array in field.network.arrays.items()}
        arrays |= {f"history/{name}": array for name, array in field.history.items()}
        arrays |= dict(kind=field.network.kind, balls=field.balls)
    with agreed(comm):
        if comm.rank == 0:
            _write(_path(path).resolve(), arrays)


def _write(path: Path, arrays: dict[str, Any]) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot save {path}: there is no directory {path.parent}")
    temporary = path.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            np.savez(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def _path(path: str | os.PathLike) -> Path:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"path must be a string or a path, not {type(path).__name__}")
    return Path(os.fsdecode(path))


def read(path: str | os.PathLike) -> tuple[Blend | Bounded, bool, Outside]:
    """The field, whether it is complex, and what it does outside."""
    path = _path(path)
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                if archive["format"] != _FORMAT:
                    raise ValueError(f"its format is {archive['format']}")
                if (version := int(archive["version"])) <= _VERSION:
                    return _build(dict(archive))
        except MemoryError:
            raise
        except Exception as error:  # A damaged archive fails in many ways, in zipfile and NumPy.
            reason = f"{type(error).__name__}: {error}"
            raise ValueError(f"{path} is damaged or not a saved surrogate ({reason})") from error
    raise ValueError(
        f"{path} has format version {version}, and this dolfinx_nntransfer reads up to "
        f"{_VERSION}: upgrade it"
    )


def _build(arrays: dict[str, np.ndarray]) -> tuple[Blend | Bounded, bool, Outside]:
    kind, is_complex = str(arrays["kind"]), bool(arrays["is_complex"])
    errors, field = arrays["held_out_error"].astype(float), None
    if kind == "local":
        field = Blend(MPI.COMM_SELF, _patches(arrays, len(errors)), errors)
    parameters, history = (
        {name.removeprefix(group): a for name, a in arrays.items() if name.startswith(group)}
        for group in ("network/", "history/")
    )
    whole = field or _bounded(Network(kind, parameters, errors, history), _finite(arrays, "balls"))
    if errors.ndim != 1 or len(errors) % (1 + is_complex) or not 1 <= whole.dim <= 3:
        raise ValueError("its sizes do not match")
    return whole, is_complex, check_outside(arrays["outside"].item(), is_complex)


def _finite(arrays: dict[str, np.ndarray], name: str) -> np.ndarray:
    if not np.isfinite(arrays[name]).all():
        raise ValueError(f"{name} is not finite")
    return np.ascontiguousarray(arrays[name], {"counts": int, "limited": bool}.get(name, float))


def _patches(arrays: dict[str, np.ndarray], k: int) -> Patches:
    """Checked in full, as kernels do not check their indices."""
    if arrays["version"] == 1:  # It has no limits.
        limited = np.zeros((len(arrays["counts"]), k))
        arrays = arrays | dict(limited=limited, bounds=np.zeros((len(arrays["points"]), k, 2)))
    patches = Patches(*(_finite(arrays, name) for name in Patches._fields))
    p, n, m = len(patches.counts), patches.counts.sum(), patches.centers.shape[-1]
    shapes = [(p, 4, 3), (p, 3, m), (p, k, m), (p, k, 4), (p, k, 2), (p, k), (p,)]
    shapes += [(n, 3), (n, 3, 3), (n,), (n, k, 2), (5,)]
    for name, array, shape in zip(Patches._fields, patches, shapes):
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}, not {shape}")
    if patches.counts.min() < 1 or patches.origin[-1] <= 0 or not patches.metrics.any(2).all():
        raise ValueError("a patch is empty")
    return patches


def _bounded(network: Network, balls: np.ndarray) -> Bounded:
    for name in network.arrays:
        _finite(network.arrays, name)
    if network.evaluate(balls[:1, :-1]).shape != (1, len(network.held_out_error)):
        raise ValueError("its sizes do not match")
    return Bounded(network, balls)
