"""The points at which a target sub-space needs values, and how those become its dofs.

Each node is computed once, from the cell with the least key among the chosen cells of all ranks.
"""

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.keys import NO_KEY, cell_key
from dolfinx_nntransfer.geometry.search import Queries
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.dof_weights import create_dof_weights
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.quadrature import quadrature
from dolfinx_nntransfer.spaces.subspaces import SubSpace


class Target:
    """A sub-space whose dofs are values at points. Creating one is collective.

    Attributes:
        queries: The points that this rank asks for.
        nodes: The nodes that this rank computes from them.
        written: The owned nodes that some rank computes.
    """

    def __init__(self, mesh: MeshArrays, subspace: SubSpace, cells: np.ndarray) -> None:
        self.subspace = subspace
        self.nodes, self.queries = self._choose(mesh, cells)
        index_map = subspace.index_map
        self._scatterer = index_map.scatterer(
            self.nodes[np.searchsorted(self.nodes, index_map.owned) :]
        )
        written = self._deliver(np.ones((len(self.nodes), 1), bool))[: index_map.owned, 0]
        self.written = slice(len(written)) if written.all() else np.flatnonzero(written)

    def dofs(self, values: np.ndarray) -> np.ndarray:
        """From the sub-space's values at the points to a row per written node. Collective.

        ``values`` may be overwritten.
        """
        return self._deliver(self._combine(values))[self.written]

    def depends_on(self, points: np.ndarray) -> np.ndarray:
        """From a mask of points to a mask of all local nodes that use one. Collective."""
        mask = self._deliver(self._uses(points)[:, None].copy())[:, 0]
        self.subspace.index_map.scatterer().update(mask)
        return mask

    def operator(self) -> scipy.sparse.csr_array:
        """The map from flattened values to the flattened rows of ``nodes``."""
        return scipy.sparse.eye_array(len(self.nodes) * self.subspace.width, format="csr")

    def _choose(self, mesh: MeshArrays, cells: np.ndarray) -> tuple[np.ndarray, Queries]:
        nodes, cells, slots, _ = elect(mesh, self.subspace, cells)
        return nodes, create_queries(mesh, self.subspace.basis.points, cells, slots)

    def _combine(self, values: np.ndarray) -> np.ndarray:
        return values

    def _uses(self, points: np.ndarray) -> np.ndarray:
        return points

    def _deliver(self, rows: np.ndarray) -> np.ndarray:
        """A row for every local node, in place if it fits; an owned one has the ranks' sum."""
        table, size = rows, self.subspace.index_map.size
        if len(rows) != size:
            table = np.zeros((size, rows.shape[1]), rows.dtype)
            table[self.nodes] = rows
        self._scatterer.accumulate(table)
        return table


class MomentTarget(Target):
    """A sub-space whose dofs are integrals: weighted sums of values at their entities' points."""

    def _choose(self, mesh: MeshArrays, cells: np.ndarray) -> tuple[np.ndarray, Queries]:
        X = self.subspace.basis.points
        nodes, cells, slots, _ = elect(mesh, self.subspace, cells)
        used, points, weights = create_dof_weights(mesh, self.subspace, cells, slots)
        places, size = (cells[:, None].astype(np.int64) * len(X) + points)[used], weights.shape[2]
        places, numbers = np.unique(places, return_inverse=True)
        columns = (size * numbers[:, None] + np.arange(size)).ravel()
        entries = weights[used].ravel(), columns, np.append(0, size * used.sum(1).cumsum())
        self._matrix = scipy.sparse.csr_array(entries, (len(nodes), size * len(places)))
        cells, points = np.divmod(places, len(X))
        return nodes, create_queries(mesh, X, cells.astype(np.int32), points)

    def _combine(self, values: np.ndarray) -> np.ndarray:
        return self._matrix @ values.reshape(-1, self.subspace.width)

    def _uses(self, points: np.ndarray) -> np.ndarray:
        matrix, size = self._matrix, len(self.subspace.stored) // self.subspace.width
        return np.logical_or.reduceat(points[matrix.indices // size], matrix.indptr[:-1])

    def operator(self) -> scipy.sparse.csr_array:
        return scipy.sparse.kron(self._matrix, scipy.sparse.eye_array(self.subspace.width), "csr")


class MeanTarget(Target):
    """A sub-space with one value for the whole mesh, which takes the mean over the chosen cells."""

    def _choose(self, mesh: MeshArrays, cells: np.ndarray) -> tuple[np.ndarray, Queries]:
        rule = quadrature(mesh, mesh.owned_among(cells), _MEAN_DEGREE)
        self._weights = rule.weights[None] / reduce(mesh.comm, rule.weights.sum())
        nodes = np.arange(min(1, len(rule.cells)))
        self._weights = self._weights[nodes]
        return nodes, create_queries(mesh, rule.X, rule.cells, rule.slots)

    def _combine(self, values: np.ndarray) -> np.ndarray:
        return self._weights @ values

    def _uses(self, points: np.ndarray) -> np.ndarray:
        return np.full(len(self.nodes), points.any())

    def operator(self) -> scipy.sparse.csr_array:
        return scipy.sparse.kron(self._weights, scipy.sparse.eye_array(self.subspace.width), "csr")


# Degree of the rule for a mean. The source is not smooth within a cell, so more gains little.
_MEAN_DEGREE = 2


def create_target(mesh: MeshArrays, subspace: SubSpace, cells: np.ndarray) -> Target:
    """The target for a sub-space on the chosen cells. Collective."""
    basis = subspace.basis
    if basis.nodal:
        return (MeanTarget if basis.constant else Target)(mesh, subspace, cells)
    name = subspace.space.ufl_element().family_name
    if mesh.dim < mesh.gdim and basis.piola:
        raise NotImplementedError(f"dolfinx cannot interpolate into {name} on a curve or surface")
    if len(subspace.stored) < len(subspace.components) or not len(basis.points):
        raise NotImplementedError(f"dolfinx cannot interpolate into {subspace.space.ufl_element()}")
    return MomentTarget(mesh, subspace, cells)


def create_queries(
    mesh: MeshArrays, X: np.ndarray, cells: np.ndarray, slots: np.ndarray
) -> Queries:
    """The points ``X[slots]`` of ``cells``, each leaning towards its cell's midpoint."""
    x, midpoint = mesh.points(X, cells, slots), np.array([mesh.cells.reference.midpoint])
    sides = mesh.points(midpoint, cells, np.zeros(len(cells), np.int32))
    sides -= x
    return Queries(x, sides, mesh.regions.take(cells))


def elect(
    mesh: MeshArrays, subspace: SubSpace, cells: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The nodes that this rank computes, with the cell, the place in it and its key. Collective."""
    index_map = subspace.index_map
    keys, winners = np.full(index_map.size, NO_KEY), np.zeros((2, index_map.size), np.int32)
    corners = mesh.cells.reference.corners
    _least_cells(mesh.keys, mesh.cells.nodes, corners, subspace.cell_nodes, cells, keys, winners)
    won = keys != NO_KEY
    scatterer = index_map.scatterer(index_map.owned + np.flatnonzero(won[index_map.owned :]))
    if len(scatterer.items) or len(scatterer.owned):
        bids = scatterer.exchange.forward(keys[scatterer.items])
        order = np.lexsort((bids, scatterer.owned))
        best = order[np.unique(scatterer.owned[order], return_index=True)[1]]
        best = best[bids[best] < keys[scatterer.owned[best]]]
        accepted = np.zeros(len(bids), bool)
        accepted[best], won[scatterer.owned[best]] = True, False
        won[scatterer.items] = scatterer.exchange.backward(accepted)
    nodes = np.flatnonzero(won)
    return nodes, winners[0].take(nodes), winners[1].take(nodes), keys.take(nodes)


@kernel
def _least_cells(
    vertex_keys: np.ndarray,
    vertices: np.ndarray,
    corners: int,
    cell_nodes: np.ndarray,
    cells: np.ndarray,
    keys: np.ndarray,
    winners: np.ndarray,
) -> None:
    for cell in cells:
        key = cell_key(vertex_keys, vertices, np.int64(cell), corners)
        for slot in range(cell_nodes.shape[1]):
            node = np.uint32(cell_nodes[np.uint32(cell), slot])
            wins = np.int32(key < keys[node])  # A branch here would be guessed wrong half the time.
            keys[node] = min(key, keys[node])
            winners[0, node] += wins * (cell - winners[0, node])
            winners[1, node] += wins * (slot - winners[1, node])
