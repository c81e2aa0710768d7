"""Accurate, fast transfer of FEniCSx fields between non-nested meshes."""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from dolfinx_nntransfer.errors import FitError, OutsideSourceError
from dolfinx_nntransfer.models.settings import ELM, MLP, RBFELM, LocalRBFELM

if TYPE_CHECKING:
    from dolfinx_nntransfer.surrogates.scattered import fit_points
    from dolfinx_nntransfer.surrogates.surrogate import Surrogate, load
    from dolfinx_nntransfer.transfer.api import (
        create_interpolation_data,
        evaluate,
        interpolate_nonmatching,
    )
    from dolfinx_nntransfer.transfer.fitting import fit
    from dolfinx_nntransfer.transfer.mixed_mass import mixed_mass_matrix
    from dolfinx_nntransfer.transfer.report import Report
    from dolfinx_nntransfer.transfer.transfer import Transfer

__version__ = "0.2.0"
__all__ = [
    "ELM",
    "MLP",
    "RBFELM",
    "FitError",
    "LocalRBFELM",
    "OutsideSourceError",
    "Report",
    "Surrogate",
    "Transfer",
    "create_interpolation_data",
    "evaluate",
    "fit",
    "fit_points",
    "interpolate_nonmatching",
    "load",
    "mixed_mass_matrix",
]

# Imported on first use, so that the networks work without dolfinx.
_MODULES = {
    "Report": "transfer.report",
    "Surrogate": "surrogates.surrogate",
    "Transfer": "transfer.transfer",
    "create_interpolation_data": "transfer.api",
    "evaluate": "transfer.api",
    "fit": "transfer.fitting",
    "fit_points": "surrogates.scattered",
    "interpolate_nonmatching": "transfer.api",
    "load": "surrogates.surrogate",
    "mixed_mass_matrix": "transfer.mixed_mass",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not _MODULES[name].startswith("surrogates") and importlib.util.find_spec("dolfinx") is None:
        raise ModuleNotFoundError(
            f"{name} needs dolfinx 0.10 or 0.11, which PyPI does not have. Install it with "
            "`conda install -c conda-forge fenics-dolfinx mpich`. "
            "fit_points and load work without it.",
            name="dolfinx",
        )
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
