"""The divergence of an H(div) function in the pieces of its cells, and its flux through a skin's.

The Piola map keeps fluxes, so both are polynomials on the reference cell. They are carried to a
piece by the piece's own affine map: exactly on simplices, and with the exact total on any cell.
"""

import math

from mpi4py import MPI

import basix
import numpy as np

from dolfinx_nntransfer.geometry import monomials
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.pieces import Pieces
from dolfinx_nntransfer.spaces.probes import measures
from dolfinx_nntransfer.spaces.subspaces import SubSpace


def conforms_in_hdiv(subspace: SubSpace) -> bool:
    """Whether the dofs are fluxes that cells share. basix calls some such spaces H(curl)."""
    basis = subspace.basis
    fluxes = basis.piola and basis.element.map_type == basix.MapType.contravariantPiola
    return fluxes and not basis.broken


class Outflow:
    """What flows out of each piece, as a polynomial whose mean is the piece's flux.

    Attributes:
        nodes: (pieces, nodes per cell).
        tables: (pieces, monomials, nodes per cell): the polynomial of each basis function.
        shares: The volume of each piece on the reference cell.
    """

    def __init__(self, pieces: Pieces, subspace: SubSpace) -> None:
        """For pieces of cells or of a skin. Collective."""
        mesh, dim = pieces.mesh, pieces.dim
        self.pieces, self._size = pieces, subspace.index_map.size
        self.nodes = subspace.cell_nodes.take(pieces.cells, 0)
        self.degree, tables = _fit(pieces, subspace.basis.element)
        edges = (pieces.X[:, 1:] - pieces.X[:, :1]).mT
        self.shares = (np.abs(measures(edges)) / math.factorial(dim))[pieces.kinds]
        self._reference, tables = tables, tables[pieces.kinds]
        element = (subspace.space.sub(0) if subspace.width > 1 else subspace.space).element
        if element.needs_dof_transformations:
            mesh.mesh.topology.create_entity_permutations()
            orientations = mesh.mesh.topology.get_cell_permutation_info()[pieces.cells]
            tables = np.ascontiguousarray(tables.mT, subspace.basis.element.dtype)
            if len(orientations):  # dolfinx divides by their number.
                element.T_apply(tables.reshape(-1), orientations, tables.shape[2])
            tables = tables.mT
        midpoint = np.array([mesh.cells.reference.midpoint])
        signs = np.sign(measures(mesh.jacobians(midpoint, pieces.cells)))
        self.tables = tables * (signs * self.shares)[:, None, None]

    def test_functions(self) -> np.ndarray:
        """An orthonormal basis of the divergences on the reference cell: (pieces, monomials, n)."""
        pieces, gram = self.pieces, monomials.gram(self.pieces.dim, self.degree, self.degree)
        one = pieces.cells == pieces.cells[:1]
        tables = self._reference[pieces.kinds[one]]
        sizes, modes = np.linalg.eigh(
            np.einsum("p,pmi,mn,pnj->ij", self.shares[one], tables, gram, tables)
        )
        held = sizes > 1e-9 * sizes.max()
        return (self._reference @ (modes[:, held] / np.sqrt(sizes[held])))[pieces.kinds]

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """From a table of all local nodes to coefficients, (pieces, monomials, columns)."""
        return self.tables @ table.take(self.nodes, 0)

    def transpose(self, coefficients: np.ndarray) -> np.ndarray:
        """To a load."""
        load = np.zeros((self._size, coefficients.shape[2]))
        np.add.at(load, self.nodes, self.tables.mT @ coefficients)
        return load


def _fit(pieces: Pieces, element: basix.finite_element.FiniteElement) -> tuple[int, np.ndarray]:
    """The least degree that holds the outflow on the reference cell, and each kind's table."""
    dim, checks = pieces.dim, monomials.rule(pieces.dim, 7)[:, : pieces.dim + 1]
    exact, tolerance = _tabulate(pieces, element, checks), 1e4 * np.finfo(element.dtype).eps
    for degree in range(3 * element.embedded_superdegree + 1):
        values = _tabulate(pieces, element, monomials.lattice(dim, degree))
        tables = monomials.from_values(dim, degree) @ values
        powers = np.prod(checks[:, None] ** monomials.exponents(dim, degree), axis=2)
        misfit = np.abs(powers @ tables - exact).max(initial=0)
        fits = misfit <= tolerance * np.abs(exact).max(initial=0)
        if reduce(pieces.mesh.comm, fits, MPI.LAND):
            break
    return degree, tables


def _tabulate(
    pieces: Pieces, element: basix.finite_element.FiniteElement, points: np.ndarray
) -> np.ndarray:
    """The basis's divergence or outward component at barycentric points: (kinds, points, nodes)."""
    dim, shape = pieces.mesh.dim, (len(pieces.X), len(points), element.dim)
    X = np.ascontiguousarray((points @ pieces.X)[..., :dim].reshape(-1, dim), element.dtype)
    values = element.tabulate(1, X).astype(np.float64)
    if pieces.dim == dim:
        return np.einsum("apna->pn", values[1:]).reshape(shape)
    edges = (pieces.X[:, 1:] - pieces.X[:, :1])[..., :dim]
    outward = (pieces.X[:, 0] - pieces.mesh.cells.reference.midpoint)[:, :dim, None]
    normals = (outward - np.linalg.pinv(edges) @ edges @ outward)[..., 0]
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    return np.einsum("kpna,ka->kpn", values[0].reshape(*shape, dim), normals)
