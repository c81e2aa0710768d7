"""Quadrature points and weights on the cells of a mesh."""

from typing import NamedTuple

import basix
import numpy as np

from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import measures


class Quadrature(NamedTuple):
    """Point i is ``X[slots[i]]`` in ``cells[i]``. The points of a cell follow each other."""

    X: np.ndarray
    cells: np.ndarray
    slots: np.ndarray
    weights: np.ndarray  # In physical units.


def quadrature(mesh: MeshArrays, cells: np.ndarray, degree: int) -> Quadrature:
    """A rule that is exact for reference polynomials of a degree, on curved cells too."""
    simplex = mesh.cells.reference.corners == mesh.dim + 1
    scale_degree = mesh.dim * (mesh.degree - 1) if simplex else mesh.dim * mesh.degree - 1
    return mapped_rule(mesh, cells, *basix.make_quadrature(mesh.cell_type, degree + scale_degree))


def element_rule(mesh: MeshArrays, basis: Basis, cells: np.ndarray, degree: int) -> Quadrature:
    """A quadrature element's own rule; for any other element, one of the given degree."""
    if basis.weights is None:
        return quadrature(mesh, cells, degree)
    return mapped_rule(mesh, cells, basis.points, basis.weights)


def mapped_rule(mesh: MeshArrays, cells: np.ndarray, X: np.ndarray, w: np.ndarray) -> Quadrature:
    """A reference rule on each of the cells."""
    cells = cells.astype(np.int32)
    scales = np.empty((len(cells), len(X)))
    for slot in range(1 if mesh.cells.reference.affine else len(X)):
        scales[:, slot:] = np.abs(measures(mesh.jacobians(X[slot, None], cells)))[:, None]
    slots = np.tile(np.arange(len(X), dtype=np.int32), len(cells))
    return Quadrature(X, cells.repeat(len(X)), slots, (scales * w).ravel())
