"""The integrals of a target's basis functions times a source's, as entries of a matrix."""

from mpi4py import MPI

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.blocks import entries
from dolfinx_nntransfer.methods.operator import Entries, Pairing
from dolfinx_nntransfer.methods.overlay import create_both_pieces
from dolfinx_nntransfer.methods.supermesh import MixedMass, Supermesh
from dolfinx_nntransfer.spaces.lattices import Lattice
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.piecewise import PiecewiseBasis
from dolfinx_nntransfer.spaces.subspaces import SubSpace


def mixed_mass_entries(
    comm: MPI.Comm, target: MeshArrays, source: MeshArrays, pairings: list[Pairing]
) -> list[Entries]:
    """Blocks that add up to the matrix. Collective."""
    pieces = create_both_pieces(target, source, np.arange(target.num_owned), pairings)
    products, sources = [], []
    for subspace, parts in pairings:
        basis = PiecewiseBasis(pieces[0], subspace)
        for part in parts:
            sources.append(other := PiecewiseBasis(pieces[1], part.source))
            products.append((basis, Lattice(pieces[1], other.degree, part.source.basis)))
    matrices = Supermesh(comm, *pieces, 0.0, products).matrices
    return [
        block
        for (basis, lattice), other, matrix in zip(products, sources, matrices)
        for block in _entries(basis.subspace, other, lattice, matrix)
    ]


def _entries(
    target: SubSpace, source: PiecewiseBasis, lattice: Lattice, matrix: MixedMass
) -> list[Entries]:
    """For each common component: the matrix, times the monomials' shares in the source's basis."""
    shares = matrix.points.forward(source.tables[source.which[lattice.owners], lattice.slots])
    dofs = matrix.points.forward(_dofs(source.subspace)[source.nodes[lattice.owners]])
    rows, columns, values = entries(matrix.bands)
    shape = matrix.nodes, len(shares) * matrix.values
    integrals = scipy.sparse.csr_array((values, (rows, columns)), shape)
    starts, own, blocks = np.arange(len(dofs) + 1) * dofs.shape[1], _dofs(target), []
    for i, j in zip(*np.nonzero(target.components[:, None] == source.subspace.components)):
        value, column = divmod(target.columns[i], target.width)
        their_value, their_column = divmod(source.subspace.columns[j], source.subspace.width)
        order = own[:, column].argsort()
        distinct, places = np.unique(dofs[:, :, their_column].ravel(), return_inverse=True)
        data = shares[:, their_value].flatten(), places, starts.copy()
        expansion = scipy.sparse.csr_array(data, (len(dofs), len(distinct)))
        expansion.eliminate_zeros()
        weights = integrals[order][:, value :: matrix.values]
        blocks.append(Entries(own[order, column], distinct, weights, expansion))
    return blocks


def _dofs(subspace: SubSpace) -> np.ndarray:
    """The global index of each dof of the local nodes. Collective."""
    dofs = np.zeros((subspace.index_map.size, subspace.width), np.int64)
    dofs[: subspace.index_map.owned] = subspace.global_dofs()
    subspace.index_map.scatterer().update(dofs)
    return dofs
