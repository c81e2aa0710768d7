"""The integral of a sub-space's function over each region, on the true cells."""

import basix
import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry import monomials
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.pieces import Pieces
from dolfinx_nntransfer.spaces.piecewise import PiecewiseBasis
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.quadrature import mapped_rule
from dolfinx_nntransfer.spaces.subspaces import SubSpace


def cell_integrals(pieces: Pieces, subspace: SubSpace) -> np.ndarray:
    """Of each basis function over each owned cell, (cells, values, nodes per cell). Collective.

    They are zero for a cell without pieces. A quadrature element has its own rule's.
    """
    mesh, basis = pieces.mesh, subspace.basis
    X, weights = basis.points, basis.weights
    if weights is None:
        degree = basis.superdegree + (0 if pieces.affine else mesh.dim * mesh.degree - 1)
        rule = basix.make_quadrature(
            mesh.cell_type, degree, polyset_type=basis.element.polyset_type
        )
        X, weights = map(np.array, rule)
    volumes = np.bincount(pieces.cells, pieces.volumes, mesh.num_owned)
    if basis.nodal and pieces.affine:
        return volumes[:, None, None] * (weights @ basis.tabulate(X)[..., 0] / weights.sum())
    cells, size = np.flatnonzero(volumes), len(subspace.stored) // subspace.width
    integrals = np.zeros((mesh.num_owned, size, subspace.cell_nodes.shape[1]))
    mapped = mapped_rule(mesh, cells, X, weights)
    weights = mapped.weights.reshape(len(cells), len(X))
    if basis.nodal:
        integrals[cells, 0] = weights @ basis.tabulate(X)[..., 0]
    else:
        values = Probes(mesh, subspace, mapped.cells, X[mapped.slots]).weights
        values = values.reshape(*weights.shape, *integrals.shape[1:])
        integrals[cells] = np.einsum("cq,cqvn->cvn", weights, values)
    return integrals


def restrict(
    integrals: np.ndarray, basis: PiecewiseBasis, cut: np.ndarray, moments: np.ndarray
) -> np.ndarray:
    """`cell_integrals` where the pieces ``cut`` count only in part: with these monomials' ones."""
    pieces, integrals = basis.pieces, integrals.copy()
    integrals[pieces.cells[cut]] = 0
    whole = np.setdiff1d(np.flatnonzero(np.isin(pieces.cells, pieces.cells[cut])), cut)
    means = monomials.means(monomials.exponents(pieces.dim, basis.degree))
    for some, their in (whole, pieces.volumes[whole, None] * means), (cut, moments):
        np.add.at(integrals, pieces.cells[some], basis.integrals(some, their))
    return integrals


class Totals:
    """The map from a table of all local nodes to (regions, values, columns)."""

    def __init__(self, pieces: Pieces, subspace: SubSpace, integrals: np.ndarray) -> None:
        """From `cell_integrals`."""
        mesh, self._size = pieces.mesh, subspace.index_map.size
        self._comm, self._shape = mesh.comm, (mesh.num_regions, integrals.shape[1])
        nodes = np.broadcast_to(subspace.cell_nodes[: mesh.num_owned, None], integrals.shape)
        if self._shape == (1, 1):
            sums = np.bincount(nodes.ravel(), integrals.ravel(), self._size)
            self._matrix = scipy.sparse.csr_array(sums[None].astype(float))
            return
        regions = mesh.regions[: mesh.num_owned, None, None].clip(0)
        rows = regions * self._shape[1] + np.arange(self._shape[1])[:, None] + 0 * nodes
        entries = integrals.ravel(), (nodes.ravel(), rows.ravel())
        shape = self._size, mesh.num_regions * self._shape[1]
        self._matrix = scipy.sparse.csr_array(entries, shape).T.tocsr()

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """Collective. The sums are pairwise, so that rounding does not grow with the mesh."""
        matrix = self._matrix
        filled = np.flatnonzero(np.diff(matrix.indptr))
        sums = np.zeros((matrix.shape[0], table.shape[1]))
        for c, column in enumerate(table.T):
            terms = matrix.data * column.take(matrix.indices)
            sums[filled, c] = np.add.reduceat(terms, matrix.indptr[filled])
        return reduce(self._comm, sums).reshape(*self._shape, table.shape[1])

    def transpose(self, totals: np.ndarray) -> np.ndarray:
        """This rank's part of the transposed map: a load on the local nodes."""
        return self._matrix.T @ totals.reshape(-1, totals.shape[2])
