"""Reading a discontinuous field for the moments of an edge or face element.

An element forms its moments from as few points as its own polynomials need. A source on another
mesh jumps within those edges and faces, and what the few points make of the jumps grows from one
transfer to the next. So the field is read at more points and projected onto polynomials, on each
*entity*: an edge, a face or a cell. The element's points get the values of these. Where much of the
field's variation is jumps, the polynomial is flattened towards its mean.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import basix
import numpy as np
import scipy.sparse

from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.spaces.basis import Basis, polynomials
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import cell_maps
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# The least degree of a rule, by dimension of the cell and of the entity. Less is faster, and lets
# repeated transfers grow.
_DEGREES = {(1, 1): 11, (2, 1): 11, (2, 2): 13, (3, 1): 11, (3, 2): 7, (3, 3): 11}
# A polynomial is flattened fully where it misses this many times its own variance: less is steadier
# over repeated transfers, and less accurate in one.
_FLAT = 2.0


class _Rule(NamedTuple):
    """For one cell. The *terms* are the orthonormal polynomials of each entity in turn."""

    X: np.ndarray  # The points that are read.
    analysis: scipy.sparse.csr_array  # (terms, points read)
    synthesis: scipy.sparse.csr_array  # (the element's points, terms)
    constant: np.ndarray  # Whether a term is the first of its entity, which is the mean.


class Projection:
    """From values at ``X[slots]`` of ``cells`` to those at some of the element's points."""

    def __init__(
        self,
        mesh: MeshArrays,
        subspace: SubSpace,
        degree: int,
        cells: np.ndarray,
        slots: np.ndarray,
    ) -> None:
        """For ``basis.points[slots]`` of ``cells``. Polynomials of ``degree`` stay exact."""
        rule = _create_rule(subspace.basis, max(degree, subspace.basis.superdegree))
        self._synthesis, term_cells, terms = _repeat(rule.synthesis, cells, slots)
        self._analysis, self.cells, self.slots = _repeat(rule.analysis, term_cells, terms)
        self.X, self._size = rule.X, len(subspace.stored)
        means = np.flatnonzero(rule.constant[terms])
        average = self._analysis[means]  # The points of an entity follow each other.
        self._term_starts, self._weights = np.append(means, len(terms)), average.data
        self._point_starts = average.indptr.astype(np.int64)
        self._maps = []
        if not mesh.cells.reference.affine:  # The element is polynomial on the reference cell only.
            element = subspace.basis.element
            self._maps = [
                _piola(mesh, subspace, element.pull_back, rule.X[self.slots], self.cells),
                _piola(mesh, subspace, element.push_forward, subspace.basis.points[slots], cells),
            ]

    def __call__(self, values: np.ndarray, limit: bool) -> np.ndarray:
        """From a real row for each point that is read to a row for each of the element's points."""
        values = self._mapped(0, np.ascontiguousarray(values))
        terms = self._analysis @ values
        if limit:
            _flatten(self._term_starts, self._point_starts, self._weights, values, terms)
        return self._mapped(1, self._synthesis @ terms)

    def _mapped(self, step: int, values: np.ndarray) -> np.ndarray:
        return (self._maps[step] @ values.ravel()).reshape(values.shape) if self._maps else values

    def depends_on(self, points: np.ndarray) -> np.ndarray:
        """From a mask of the points that are read to a mask of the sub-space's points."""
        return abs(self._synthesis) @ (abs(self._analysis) @ points) > 0

    def matrix(self) -> scipy.sparse.csr_array:
        """The map on flattened values, without the flattening of polynomials."""
        identity = scipy.sparse.eye_array(self._size)
        matrix = scipy.sparse.kron(self._synthesis @ self._analysis, identity, "csr")
        return (self._maps[1] @ matrix @ self._maps[0]).tocsr() if self._maps else matrix


@functools.cache
def _create_rule(basis: Basis, degree: int) -> _Rule:
    cell = basis.element.cell_type
    entities = zip(basix.cell.subentity_types(cell), basix.topology(cell), basis.element.x)
    points, analysis, synthesis = [], [], []
    for dim, of_dimension in enumerate(entities):
        for kind, vertices, own in zip(*of_dimension):
            if not len(own):
                continue
            least = _DEGREES[own.shape[1], dim]
            Y, weights = basix.make_quadrature(kind, max(2 * degree + 3, least))
            corners, scale = basix.geometry(cell)[vertices], np.sqrt(weights.sum())
            axes = np.linalg.lstsq(basix.geometry(kind), corners - corners[0])[0]
            points.append(corners[0] + Y @ axes)
            analysis.append(polynomials(kind, degree, Y).T * weights / scale)
            own = (own - corners[0]) @ np.linalg.pinv(axes)
            synthesis.append(polynomials(kind, degree, own) * scale)
    constant = np.concatenate([np.arange(len(block)) == 0 for block in analysis])
    return _Rule(np.vstack(points), _block_diagonal(analysis), _block_diagonal(synthesis), constant)


def _block_diagonal(blocks: list[np.ndarray]) -> scipy.sparse.csr_array:
    """Zeros within a block are stored, so that an entity keeps all its terms and points."""
    matrix = scipy.sparse.block_diag([scipy.sparse.coo_array(np.ones(b.shape)) for b in blocks])
    matrix = matrix.tocsr()
    matrix.data[:] = np.concatenate([block.ravel() for block in blocks])
    return matrix


def _repeat(
    matrix: scipy.sparse.csr_array, cells: np.ndarray, rows: np.ndarray
) -> tuple[scipy.sparse.csr_array, np.ndarray, np.ndarray]:
    """Row ``rows[i]`` of a cell's matrix for each ``cells[i]``, and each column's cell and slot."""
    taken, width = matrix[rows], matrix.shape[1]
    places = taken.indices + (cells.astype(np.int64) * width).repeat(np.diff(taken.indptr))
    used = np.zeros(width * (cells.max(initial=0) + 1), bool)
    used[places] = True
    columns, kept = (used.cumsum(dtype=taken.indptr.dtype) - 1).take(places), np.flatnonzero(used)
    repeated = scipy.sparse.csr_array((taken.data, columns, taken.indptr), (len(rows), len(kept)))
    return repeated, *np.divmod(kept, width)


def _piola(
    mesh: MeshArrays, subspace: SubSpace, mapping: Callable, X: np.ndarray, cells: np.ndarray
) -> scipy.sparse.bsr_array:
    """The block-diagonal matrix of basix's pull-back or push-forward at points."""
    size, dtype = subspace.basis.element.value_size, subspace.basis.element.dtype
    units = np.tile(np.eye(size, dtype=dtype), (len(cells), 1, 1))
    blocks = np.kron(mapping(units, *cell_maps(mesh, X, cells, dtype)).mT, np.eye(subspace.width))
    shape = 2 * [len(cells) * len(subspace.stored)]
    return scipy.sparse.bsr_array((blocks, np.arange(len(cells)), np.arange(len(cells) + 1)), shape)


@kernel
def _flatten(
    term_starts: np.ndarray,
    point_starts: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    terms: np.ndarray,
) -> None:
    """Shrink each entity's terms after the mean, by the variance that they miss over their own."""
    for e in range(len(term_starts) - 1):
        mean, end, largest = term_starts[e], term_starts[e + 1], 1e-300
        for t in range(mean + 1, end):
            for c in range(terms.shape[1]):
                largest = max(largest, abs(terms[t, c]))
        unit, held, whole = 1 / largest, 0.0, 0.0
        for c in range(terms.shape[1]):
            for t in range(mean + 1, end):
                held += (unit * terms[t, c]) ** 2
            for p in range(np.uint64(point_starts[e]), np.uint64(point_starts[e + 1])):
                whole += weights[p] * (unit * (values[p, c] - terms[mean, c])) ** 2
        kept = max(1 - (whole - held) / (_FLAT * held), 0.0) if held else 0.0
        for t in range(mean + 1, end):
            for c in range(terms.shape[1]):
                terms[t, c] *= kept
