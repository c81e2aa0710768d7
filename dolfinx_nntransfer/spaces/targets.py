"""The points at which a target sub-space needs values, and how those become its dofs.

Each node is computed once, from the cell with the least key among the chosen cells of all ranks.
"""

import functools

import numpy as np
import scipy.sparse
from dolfinx import fem, la

from dolfinx_nntransfer.geometry.keys import NO_KEY, cell_key
from dolfinx_nntransfer.geometry.search import Queries
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.communicators import reduce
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
    """A sub-space whose dofs are integrals, which dolfinx's ``interpolate`` forms."""

    def _choose(self, mesh: MeshArrays, cells: np.ndarray) -> tuple[np.ndarray, Queries]:
        basis = self.subspace.basis
        nodes, winners, slots, keys = elect(mesh, self.subspace, cells)
        # The last cell to write a dof decides it, so the cells go by falling key.
        self._cells, first, rows = np.unique(winners, return_index=True, return_inverse=True)
        order = np.argsort(keys[first])[::-1]
        self._cells, self._rows, self._slots = self._cells[order], np.argsort(order)[rows], slots
        # A dof uses the points of its entity; the others of a cell are not evaluated.
        uses = basis.element.interpolation_matrix.reshape(len(basis.masks), -1, len(basis.points))
        self._pattern = (basis.masks[:, None] == basis.masks) @ (uses != 0).any(1)
        won = np.zeros((len(self._cells), len(basis.masks)), np.float32)
        won[self._rows, slots] = 1
        self._needed = np.flatnonzero(won @ self._pattern.astype(np.float32))
        rows, points = np.divmod(self._needed, len(basis.points))
        return nodes, create_queries(mesh, basis.points, self._cells[rows], points)

    @functools.cached_property
    def _scratch(self) -> fem.Function:
        dofmap, dtype = self.subspace.root.dofmap, self.subspace.root.mesh.geometry.x.dtype
        vector = la.vector(dofmap.index_map, dofmap.index_map_bs, dtype)
        return fem.Function(self.subspace.space, vector, dtype=dtype)

    def _combine(self, values: np.ndarray) -> np.ndarray:
        if np.iscomplexobj(values):
            return self._combine(values.real) + 1j * self._combine(values.imag)
        subspace, scratch = self.subspace, self._scratch
        everywhere = np.zeros((values.shape[1], len(self._cells) * len(subspace.basis.points)))
        for row, column in zip(everywhere, values.T):
            row[self._needed] = column
        scratch.interpolate(lambda x: everywhere, self._cells)
        return subspace.read(scratch.x.array, self.nodes).astype(np.float64, copy=False)

    def _point_numbers(self) -> np.ndarray:
        """For each node, the number of each point of its cell; -1 for those it does not use."""
        numbers = np.zeros((len(self._cells), len(self.subspace.basis.points)), int)
        numbers.flat[self._needed] = np.arange(len(self._needed))
        return np.where(self._pattern[self._slots], numbers[self._rows], -1)

    def _uses(self, points: np.ndarray) -> np.ndarray:
        return np.append(points, False)[self._point_numbers()].any(1)

    def operator(self) -> scipy.sparse.csr_array:
        """Found by interpolating one value at one point of every cell at a time."""
        size, width, numbers = len(self.subspace.stored), self.subspace.width, self._point_numbers()
        entries = []
        for point, value in np.ndindex(numbers.shape[1], size):
            unit = np.zeros((len(self._needed), size))
            unit[self._needed % numbers.shape[1] == point, value] = 1
            response = self._combine(unit) * (numbers[:, point, None] >= 0)
            node, column = np.nonzero(response)
            where = node * width + column, numbers[node, point] * size + value
            entries.append((response[node, column], *where))
        data, rows, columns = map(np.concatenate, zip(*entries))
        shape = len(self.nodes) * width, len(self._needed) * size
        return scipy.sparse.csr_array((data, (rows, columns)), shape=shape)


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
    mesh.mesh.topology.create_entity_permutations()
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
