"""A sub-space's basis as polynomials on the pieces of its cells.

On simplices these are the basis functions themselves. Elsewhere they interpolate them in physical
coordinates, so they still add up to constants and linear fields.
"""

import basix
import numpy as np

from dolfinx_nntransfer.geometry import monomials
from dolfinx_nntransfer.geometry.blocks import Band, Blocks, BlockSum
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.pieces import Pieces, chunks
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.subspaces import SubSpace


def is_macro(basis: Basis) -> bool:
    """Whether the basis is polynomial only on the parts of a halved cell."""
    return basis.element is not None and basis.element.polyset_type != basix.PolysetType.standard


def piece_degree(pieces: Pieces, basis: Basis) -> int:
    """The degree of the polynomials that stand for a basis.

    A tensor product's total degree is cut off at two more than its degree along an axis, as the
    cost rises steeply. Where nothing is exact, one more keeps the error below the element's own.
    """
    degree, reference = basis.superdegree, pieces.mesh.cells.reference
    if not pieces.affine:
        return degree + (degree > 0)
    factors = 1 if reference.corners == reference.dim + 1 else 3 if reference.corners == 8 else 2
    return min(factors * degree, degree + 2)


class PiecewiseBasis:
    """The monomials' coefficients in each basis function, piece by piece.

    Attributes:
        values: How many values a basis function has at a point.
        nodes: (pieces, nodes per cell).
        tables: (tables, monomials, values, nodes per cell),
        which: and each piece's table.
    """

    def __init__(self, pieces: Pieces, subspace: SubSpace) -> None:
        """Collective."""
        self.pieces, self.subspace = pieces, subspace
        self.degree = piece_degree(pieces, subspace.basis)
        self.values = len(subspace.stored) // subspace.width
        self.nodes = subspace.cell_nodes.take(pieces.cells, 0)
        examples = self.which = np.arange(len(pieces.cells), dtype=np.int32)
        if subspace.basis.nodal and (pieces.affine or self.degree == 0):
            examples, self.which = np.zeros(len(pieces.X), np.int32), pieces.kinds
            examples[pieces.kinds] = np.arange(len(pieces.cells))
            examples = examples[: len(examples) if len(pieces.cells) else 0]
        lattice = monomials.lattice(pieces.dim, self.degree)
        self.tables = np.empty((len(examples), len(lattice), self.values, self.nodes.shape[1]))
        convert = monomials.from_values(pieces.dim, self.degree)
        # The first is for a rank without pieces: it may have to join in orienting the cells.
        for part in [slice(0), *chunks(len(examples))]:
            placed, tables = pieces.place_all(examples[part], lattice), self.tables[part]
            weights = Probes(pieces.mesh, subspace, placed.cells, placed.X).weights
            flat = weights.reshape(*tables.shape[:2], self.values * self.nodes.shape[1])
            tables[:] = (convert @ flat).reshape(tables.shape)

    def local(self, pieces: np.ndarray | slice, blocks: Blocks) -> Blocks:
        """From integrals against some pieces' monomials to those against their basis functions.

        Column c becomes one for each value v of the basis: c * values + v.
        """
        size = self.nodes.shape[1]
        tables = self.tables.reshape(*self.tables.shape[:2], self.values * size)
        if len(tables) == 1:
            same = np.array_equal(tables[0], np.eye(size))
            result = blocks.values if same else blocks.values @ tables[0]
        else:
            result = np.zeros((len(blocks.values), tables.shape[2]))
            _transform(blocks, tables, self.which[pieces], result)
        columns = blocks.columns
        if self.values > 1:
            columns = (self.values * columns[:, None] + np.arange(self.values, dtype="i4")).ravel()
        return Blocks(self.values * blocks.starts, columns, result.reshape(-1, size))

    def create_sum(self, columns: int) -> BlockSum:
        """For `local` blocks that had so many columns, with a row for each local node."""
        return BlockSum(max(columns * self.values, self.subspace.index_map.size))

    def against(self, degree: int, numbers: np.ndarray, count: int) -> list[Band]:
        """The integrals of the basis times the monomials of a degree, which have ``numbers``."""
        gram, matrix = monomials.gram(self.pieces.dim, degree, self.degree), self.create_sum(count)
        for part in chunks(len(numbers)):
            blocks = regular(numbers[part], self.pieces.volumes[part, None, None] * gram)
            matrix.add(self.local(part, blocks), self.nodes[part])
        return matrix.finish()

    def masses(self, pieces: slice) -> tuple[np.ndarray, np.ndarray]:
        """The mean products of basis functions, (tables, nodes, nodes), and some pieces' tables."""
        tables, which = self.tables, self.which[pieces]
        if len(tables) > len(which):
            tables, which = tables.take(which, 0), np.arange(len(which), dtype=np.int32)
        count, size, values, nodes = tables.shape
        gram = monomials.gram(self.pieces.dim, self.degree, self.degree)
        weighted, shape = (
            gram @ tables.reshape(count, size, values * nodes),
            (count, size * values, nodes),
        )
        return tables.reshape(shape).mT @ weighted.reshape(shape), which

    def integrals(self, pieces: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """From the monomials' integrals in some pieces to the basis's, (pieces, values, nodes)."""
        return np.einsum("pm,pmvn->pvn", moments, self.tables[self.which[pieces]])


def regular(columns: np.ndarray, values: np.ndarray) -> Blocks:
    """Blocks of one size, from (blocks, columns) and (blocks, columns, rows)."""
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    values = np.ascontiguousarray(values).reshape(columns.size, values.shape[2])
    return Blocks(starts, np.ascontiguousarray(columns, np.int32).ravel(), values)


@kernel
def _transform(blocks: Blocks, tables: np.ndarray, which: np.ndarray, result: np.ndarray) -> None:
    """For each place p of block i, result[p] += values[p] @ tables[which[i]]."""
    for i in range(len(which)):
        table = tables[which[i]]
        for at in range(np.uint64(blocks.starts[i]), np.uint64(blocks.starts[i + 1])):
            for j in range(table.shape[1]):
                total = 0.0
                for m in range(len(table)):
                    total += blocks.values[at, m] * table[m, j]
                result[at, j] = total
