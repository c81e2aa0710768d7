"""What differs between dolfinx 0.10 and 0.11."""

from typing import Any

import numpy as np
from dolfinx.mesh import Mesh


def coordinate_elements(mesh: Mesh) -> list[Any]:
    """The coordinate element of each cell type."""
    geometry = mesh.geometry
    return geometry.cmaps if hasattr(type(geometry), "cmaps") else [geometry.cmap]


def geometry_dofmap(mesh: Mesh) -> np.ndarray:
    """The geometry nodes of each cell."""
    geometry = mesh.geometry
    return geometry.dofmaps[0] if hasattr(type(geometry), "dofmaps") else geometry.dofmap


def is_real(element: Any) -> bool:
    """Whether an element has one value for the whole mesh. 0.10 builds no such space."""
    return getattr(element, "is_real", False)
