"""What the dofs fix of a field at a point, where they are moments: a normal or tangential part."""

from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.spatial import cKDTree

from dolfinx_nntransfer.geometry.placement import Placement
from dolfinx_nntransfer.reconstruction.fits import Problem
from dolfinx_nntransfer.reconstruction.sites import Sites
from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.dof_weights import pull_backs, reference_weights
from dolfinx_nntransfer.spaces.functionals import Functionals
from dolfinx_nntransfer.spaces.meshes import MeshArrays

# Dofs below this share of their patch's largest are zero.
_LEVEL = 1e-10
# A point within this share of a cell from one of the element's lies on it.
_ON_POINT = 1e-4


class _Free(NamedTuple):
    """Some sites, each with the projector, (values, values), onto what no dof fixes there."""

    sites: np.ndarray
    projectors: np.ndarray


class Traces:
    """Takes out of corrections what would change a dof of the source, or the trace on a wall.

    So the same mesh gets the same field, and a closed or conducting wall stays so.
    """

    def __init__(
        self,
        mesh: MeshArrays,
        basis: Basis,
        problem: Problem,
        functionals: Functionals,
        sites: Sites,
        placed: Placement,
    ) -> None:
        weights, graph = reference_weights(basis), problem.graph
        self._size, self._count = weights.shape[2], len(sites.cells)

        def free(chosen: np.ndarray, fixed: np.ndarray) -> _Free:
            X = placed.X[sites.members.items[chosen]]
            return _Free(
                chosen, _complement(fixed @ pull_backs(mesh, basis, sites.cells[chosen], X))
            )

        X = placed.X[sites.members.items, : mesh.dim]
        gaps, points = cKDTree(basis.points).query(X, distance_upper_bound=_ON_POINT)
        chosen = np.flatnonzero(gaps < np.inf)
        fixed = np.array([_span(weights[:, q]) for q in range(weights.shape[1])])
        self._at_points = free(chosen, fixed[points[chosen]])

        self._walls, on_walls = [], np.flatnonzero(sites.faces)
        corners = graph.on_boundary[graph.cell_vertices[sites.cells[on_walls]]]
        walls = np.packbits(corners, axis=1, bitorder="little")[:, 0]
        for facet in graph.facets:
            chosen = on_walls[(sites.faces[on_walls] | facet == facet) & (walls | facet == walls)]
            dofs = basis.masks | facet == facet
            if len(chosen) and dofs.any():
                fixed = _span(weights[dofs].reshape(-1, self._size))
                nodes = graph.cell_nodes[sites.cells[chosen]][:, dofs]
                # The dofs of a scalar's level, of length one. Other fields keep only a zero.
                level = functionals.weights[nodes].sum((2, 3)) * (self._size == 1)
                level /= np.linalg.norm(level, axis=1, keepdims=True).clip(1e-300)
                patches = np.searchsorted(sites.members.starts, chosen, "right") - 1
                wall = free(chosen, np.tile(fixed, (len(chosen), 1, 1)))
                self._walls.append((wall, nodes, level[..., None], patches))

    def keep_dofs(self, corrections: np.ndarray) -> None:
        """In place, on (sites * values, columns). The map is linear and symmetric."""
        sites, projectors = self._at_points
        corrections = corrections.reshape(self._count, self._size, corrections.shape[1])
        corrections[sites] = projectors @ corrections[sites]

    def keep_walls(self, table: np.ndarray, sizes: np.ndarray, corrections: np.ndarray) -> None:
        """Likewise, from the dofs and the largest of each patch, (patches, columns)."""
        corrections = corrections.reshape(self._count, self._size, corrections.shape[1])
        for (sites, projectors), nodes, level, patches in self._walls:
            dofs, own = table[nodes], corrections[sites]
            dofs -= level * (level * dofs).sum(1, keepdims=True)
            kept = np.abs(dofs).max(1) <= _LEVEL * sizes[patches]
            corrections[sites] = np.where(kept[:, None], projectors @ own, own)

    def removed(self, rows: np.ndarray, size: int) -> scipy.sparse.csr_array:
        """The matrix, (size, size), of what `keep_dofs` takes from these rows of each site."""
        sites, projectors = self._at_points
        rows = rows.reshape(-1, self._size)[sites]
        places = np.broadcast_arrays(rows[:, :, None], rows[:, None])
        data = (np.eye(self._size) - projectors).ravel()
        return scipy.sparse.csr_array((data, [a.ravel() for a in places]), (size, size))


def _span(weights: np.ndarray) -> np.ndarray:
    """From rows, (any, values), to (values, values): a basis of their span, then zeros."""
    squares, vectors = np.linalg.eigh(weights.T @ weights.astype(np.float64))
    return (vectors * (squares > 1e-9 * squares[-1])).T[::-1]


def _complement(rows: np.ndarray) -> np.ndarray:
    """Projectors onto what is orthogonal to some independent or zero rows, (n, any, values)."""
    projectors = np.tile(np.eye(rows.shape[2]), (len(rows), 1, 1))
    for row in rows.transpose(1, 0, 2):
        row = np.einsum("iab,ib->ia", projectors, row)
        row /= np.linalg.norm(row, axis=1, keepdims=True).clip(1e-300)
        projectors -= row[:, :, None] * row[:, None]
    return projectors
