"""The finite element function itself, at points in given cells."""

import copy
import math

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.vectors import dual, row
from dolfinx_nntransfer.jit import kernel, prefetch
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# Points tabulated at once: bounds the temporaries, at one Python round each.
_CHUNK = 16384
# Points evaluated at once, so that their weights stay in the cache from one column to the next.
_BLOCK = 128
# A cell's nodes are fetched this many points early: more hides more latency, and crowds the cache.
_AHEAD = 48
# Basis values within this many roundings of 0 or 1 are that number, so that -1e-16 makes no
# positive field negative and a shared node keeps its value.
_ROUNDINGS = 16


class Probes:
    """Evaluates a sub-space at ``X[i]`` in ``cells[i]``.

    Attributes:
        weights: (points, values, nodes per cell): the basis, mapped to the physical cell.
    """

    def __init__(
        self, mesh: MeshArrays, subspace: SubSpace, cells: np.ndarray, X: np.ndarray
    ) -> None:
        """Collective, as an element may need its cells' orientations."""
        self.cells, self._cell_nodes = cells, subspace.cell_nodes
        size = len(subspace.stored) // subspace.width
        self.weights = np.empty((len(cells), size, subspace.cell_nodes.shape[1]))
        if not subspace.basis.nodal and subspace.space.element.needs_dof_transformations:
            mesh.mesh.topology.create_entity_permutations()
        for start in range(0, len(cells), _CHUNK):
            part = slice(start, start + _CHUNK)
            values = subspace.basis.tabulate(X[part])
            if subspace.basis.nodal:
                tolerance = _ROUNDINGS * float(np.finfo(values.dtype).eps)
                values = values.astype(np.float64, "C", copy=False)
                _snap(values.reshape(-1), tolerance)
            else:
                transform_dofs(mesh, subspace, cells[part], values)
            if subspace.basis.piola:
                maps = cell_maps(mesh, X[part], cells[part], values.dtype)
                values = subspace.basis.element.push_forward(values, *maps)
            self.weights[part] = values.mT

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """From real rows for all nodes, (nodes, columns), to (points, values, columns)."""
        result = np.empty((*self.weights.shape[:2], table.shape[1]))

        def run(start: int, stop: int) -> None:
            part = slice(start, stop)
            _evaluate(self.weights[part], self.cells[part], self._cell_nodes, table, result[part])

        in_threads(run, len(result), 2e-9 * math.prod(self.weights.shape[1:]) * table.shape[1])
        return result

    def moved(self, exchange: Exchange, cells: np.ndarray, cell_nodes: np.ndarray) -> Probes:
        """Those of the points that arrive, which lie in ``cells`` of ``cell_nodes``."""
        arrived = copy.copy(self)
        vars(arrived).update(
            cells=cells, _cell_nodes=cell_nodes, weights=exchange.forward(self.weights)
        )
        return arrived

    def matrix(self, nodes: int) -> scipy.sparse.csr_array:
        """The same map for one column, (points * values, nodes)."""
        points, size, count = self.weights.shape
        indices = np.repeat(self._cell_nodes[self.cells], size, 0).ravel()
        starts = np.arange(points * size + 1) * count
        data = self.weights.ravel()
        return scipy.sparse.csr_array((data, indices, starts), shape=(points * size, nodes))


def transform_dofs(
    mesh: MeshArrays, subspace: SubSpace, cells: np.ndarray, data: np.ndarray, dual: bool = False
) -> None:
    """Orient a basis, or its ``dual`` functionals, (cells, dofs, ...), as the mesh does; in place.

    The mesh's entity permutations must exist.
    """
    if subspace.space.element.needs_dof_transformations:
        element = subspace.space.sub(0).element if subspace.width > 1 else subspace.space.element
        apply = element.Tt_inv_apply if dual else element.T_apply
        orientations = mesh.mesh.topology.get_cell_permutation_info()[cells]
        apply(data.reshape(-1), orientations, data[0, 0].size)


def measures(J: np.ndarray) -> np.ndarray:
    """The volume scale of each Jacobian, (n, gdim, dim); signed where they are square."""
    if J.shape[1:] == (2, 2):
        return J[:, 0, 0] * J[:, 1, 1] - J[:, 0, 1] * J[:, 1, 0]
    columns = np.pad(J, ((0, 0), (0, 3 - J.shape[1]), (0, 0))).transpose(2, 0, 1)
    spanned = columns[0] if len(columns) == 1 else np.cross(columns[0], columns[1])
    if J.shape[1] != J.shape[2]:
        return np.sqrt(np.einsum("ij,ij->i", spanned, spanned))
    if len(columns) == 3:
        return np.einsum("ij,ij->i", spanned, columns[2])
    return spanned[:, 0]


def cell_maps(
    mesh: MeshArrays, X: np.ndarray, cells: np.ndarray, dtype: np.dtype
) -> list[np.ndarray]:
    """The Jacobian at ``X[i]`` in ``cells[i]``, its measure and its pseudo-inverse, for basix."""
    J = mesh.jacobians(X, cells)
    tangents, K = np.zeros((len(J), 3, 3)), np.empty((len(J), mesh.dim, mesh.gdim))
    tangents[:, : mesh.dim, : mesh.gdim] = J.mT
    _invert(tangents, K)
    return [np.ascontiguousarray(array, dtype) for array in (J, measures(J), K)]


@kernel
def _invert(tangents: np.ndarray, inverses: np.ndarray) -> None:
    for p in range(len(tangents)):
        matrix = row(tangents[p], 0), row(tangents[p], 1), row(tangents[p], 2)
        rows = dual(matrix, inverses.shape[1])
        for a in range(inverses.shape[1]):
            for b in range(inverses.shape[2]):
                inverses[p, a, b] = rows[a][b]


@kernel
def _snap(values: np.ndarray, tolerance: float) -> None:
    for i in range(len(values)):
        whole = np.rint(values[i])
        values[i] = whole if abs(values[i] - whole) < tolerance else values[i]


@kernel
def _evaluate(
    weights: np.ndarray,
    cells: np.ndarray,
    cell_nodes: np.ndarray,
    table: np.ndarray,
    result: np.ndarray,
) -> None:
    """``result[p, m, c] = sum_j weights[p, m, j] table[cell_nodes[cells[p], j], c]``."""
    for first in range(0, len(cells), _BLOCK):
        for m in range(weights.shape[1]):
            for c in range(table.shape[1]):
                for p in range(np.uint64(first), np.uint64(min(first + _BLOCK, len(cells)))):
                    if np.int64(p) + _AHEAD < len(cells):
                        prefetch(cell_nodes, cells[p + np.uint64(_AHEAD)])
                    cell, total = np.uint32(cells[p]), 0.0
                    for j in range(weights.shape[2]):
                        total += weights[p, m, j] * table[np.uint32(cell_nodes[cell, j]), c]
                    result[p, m, c] = total
