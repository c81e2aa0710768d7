"""Keeping values that are extrapolated beyond their cell to what the field does nearby.

A value may leave the range of its cell by the distance from the cell, times the least slope of the
cells that touch it. That is enough for any linear field, and nothing beside a step. A field with
one sign keeps it. Columns that are linearly related fall back together, and so stay related.
"""

import functools

from mpi4py import MPI

import numpy as np
from scipy.sparse.csgraph import connected_components

from dolfinx_nntransfer.geometry.placement import NEAR, Placement
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import Probes, cell_maps
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# A positive field keeps this share of its cell's least value. More would clip more linear fields.
_KEPT = 0.1
# Shares below this are rounding: of a field's size, and of the squares of related columns.
_ROUNDING = 1e-10


def create_guard(mesh: MeshArrays, subspace: SubSpace, placement: Placement) -> Guard | None:
    """None if no rank extrapolates, or the dofs are not values. Collective."""
    facets, points = mesh.cells.reference.facets, np.flatnonzero(placement.state == NEAR)
    points = points[
        (placement.X[points, : mesh.dim] @ facets[:, : mesh.dim].T > facets[:, 3]).any(1)
    ]
    needed = subspace.basis.degree > 0 and reduce(mesh.comm, len(points))
    return Guard(mesh, subspace, placement, points) if needed else None


class Guard:
    """Limits the finite element's values at points beyond their cells. Every call is collective.

    Attributes:
        points: The indices of those points in the placement.
    """

    def __init__(
        self, mesh: MeshArrays, subspace: SubSpace, placement: Placement, points: np.ndarray
    ) -> None:
        self.points, self._comm, self._subspace = points, mesh.comm, subspace
        reference, cells = mesh.cells.reference, placement.cells[points]
        # A value falls back towards that at its anchor, where the way from the midpoint leaves.
        facets, ways = reference.facets, placement.X[points] - reference.midpoint
        lengths = ways @ facets[:, :3].T / (facets[:, 3] - facets[:, :3] @ reference.midpoint)
        anchors = reference.midpoint + ways / lengths.max(1, keepdims=True)
        self._at_anchors = Probes(mesh, subspace, cells, anchors)
        beyond = (placement.X[points] - anchors)[:, : mesh.dim, None]
        self._distances = np.linalg.norm(mesh.jacobians(anchors, cells) @ beyond, axis=1)

        vertices = mesh.owned_cells.nodes[:, : reference.corners]
        marked, scatterer = np.zeros(len(mesh.keys), bool), mesh.node_index_map.scatterer()
        marked[vertices[cells]] = True
        scatterer.accumulate(marked)
        scatterer.update(marked)
        self._ring = np.flatnonzero(functools.reduce(np.logical_or, map(marked.take, vertices.T)))
        # A star is the cells of one region round a vertex.
        names = vertices[self._ring] + len(marked) * mesh.regions[self._ring, None].astype(np.int64)
        _, first, stars = np.unique(names.ravel(), return_index=True, return_inverse=True)
        self._stars = stars.reshape(names.shape)
        self._own_stars = self._stars[np.searchsorted(self._ring, cells)]
        cell, corner = np.divmod(first, reference.corners)
        self._groups, self._count = mesh.parts().groups(self._ring[cell], 1 << corner), len(first)
        # A linear field's range on the nodes is at least 2 std(X) |gradient| / |K|.
        midpoints = np.tile(reference.midpoint, (len(self._ring), 1))
        inverses = cell_maps(mesh, midpoints, self._ring, np.dtype(float))[2]
        nodes = subspace.basis.points - subspace.basis.points.mean(0)
        deviation = np.linalg.svd(nodes, compute_uv=False)[-1] / np.sqrt(len(nodes))
        self._scales = np.linalg.norm(inverses, axis=(1, 2)) / (2 * deviation)

    def __call__(self, table: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Limit ``values``, (all points, 1, columns), in place; return the change at `points`.

        ``table`` has real rows for the sub-space's local nodes, (nodes, columns).
        """
        plain, anchors = values[self.points, 0], self._at_anchors(table)[:, 0]
        low, high = self._bounds(table, anchors)
        steps, allowed = plain - anchors, plain.clip(low, high) - anchors
        shares = np.divide(allowed, steps, out=np.ones_like(steps), where=allowed != steps)
        for columns in self._related(steps):
            shares[:, columns] = shares[:, columns].min(1, keepdims=True)
        limited = np.where(shares < 1, (anchors + shares * steps).clip(low, high), plain)
        values[self.points, 0] = limited
        return limited - plain

    def _bounds(self, table: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cell_nodes, width = self._subspace.cell_nodes, table.shape[1]
        slopes, sizes = np.full((self._count, width), np.inf), np.zeros((2, width))
        _least_slopes(table, cell_nodes, self._ring, self._scales, self._stars, slopes)
        room = self._groups.reduce(np.minimum, slopes)[self._own_stars].min(1) * self._distances
        _signed_sizes(table[: self._subspace.index_map.owned], sizes)
        negative, positive = reduce(self._comm, sizes, MPI.MAX)
        own = table[cell_nodes[self._at_anchors.cells]]
        low, high = np.minimum(own.min(1), anchors), np.maximum(own.max(1), anchors)
        floor = np.where(negative <= _ROUNDING * positive, np.minimum(low, _KEPT * low), -np.inf)
        ceiling = np.where(positive <= _ROUNDING * negative, np.maximum(high, _KEPT * high), np.inf)
        return np.maximum(low - room, floor), np.minimum(high + room, ceiling)

    def _related(self, steps: np.ndarray) -> list[np.ndarray]:
        """Masks of the columns that share a linear relation, over the steps of all ranks."""
        if steps.shape[1] == 1:
            return []
        sizes = reduce(self._comm, np.abs(steps).max(0, initial=0), MPI.MAX)
        steps = np.nan_to_num(steps / np.where(sizes > 0, sizes, 1))
        squares, vectors = np.linalg.eigh(reduce(self._comm, steps.T @ steps))
        relations = vectors[:, squares <= _ROUNDING * squares[-1]]
        if not relations.size:
            return []
        count, labels = connected_components((relations @ relations.T) ** 2 > _ROUNDING)
        return [labels == label for label in range(count)]


@kernel
def _least_slopes(
    table: np.ndarray,
    cell_nodes: np.ndarray,
    cells: np.ndarray,
    scales: np.ndarray,
    stars: np.ndarray,
    slopes: np.ndarray,
) -> None:
    """Lower ``slopes[stars[i]]``, (stars, columns), to scales[i] times the range in cells[i]."""
    for i in range(len(cells)):
        for c in range(table.shape[1]):
            low, high = np.inf, -np.inf
            for j in range(cell_nodes.shape[1]):
                value = table[np.uint32(cell_nodes[cells[i], j]), c]
                low, high = min(low, value), max(high, value)
            for j in range(stars.shape[1]):
                star = np.uint64(stars[i, j])
                slopes[star, c] = min(slopes[star, c], scales[i] * (high - low))


@kernel
def _signed_sizes(table: np.ndarray, sizes: np.ndarray) -> None:
    """max(-u, 0) and max(u, 0) over each column of the table, to ``sizes``, (2, columns)."""
    for c in range(table.shape[1]):
        low = high = 0.0
        for i in range(len(table)):
            low, high = min(low, table[i, c]), max(high, table[i, c])
        sizes[0, c], sizes[1, c] = -low, high
