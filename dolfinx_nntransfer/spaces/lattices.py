"""A field that is polynomial on each piece of a mesh, held by its values on their lattices."""

import functools
import math
from typing import NamedTuple

import basix
import numpy as np

from dolfinx_nntransfer.geometry import monomials
from dolfinx_nntransfer.geometry.keys import NO_KEY, scramble
from dolfinx_nntransfer.geometry.placement import Placement
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.groups import Groups
from dolfinx_nntransfer.parallel.index_map import Scatterer
from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.pieces import Pieces


class Lattice:
    """The lattice points of all pieces, each with a monomial. Creating it is collective.

    For a continuous field, the pieces of one region share their common points. Such a point is
    read in the piece with the least key, whichever rank has it.

    Attributes:
        numbers: (pieces, monomials) int32: the points of each piece.
        size: The number of points.
        owners: For each point, the piece that it is read in,
        slots: and its place in that piece's lattice.
        scatterer: From the points that another rank reads to that rank.
    """

    def __init__(self, pieces: Pieces, degree: int, basis: Basis) -> None:
        """For a field that is as continuous as the basis."""
        self.pieces, self.degree, comm = pieces, degree, pieces.mesh.comm
        self._points = monomials.lattice(pieces.dim, degree)
        shape, none = (len(pieces.cells), len(self._points)), np.empty(0, np.int64)
        continuous = basis.element is not None and not basis.broken and degree > 0
        if not (continuous and basis.element.sobolev_space == basix.SobolevSpace.H1) or (
            not pieces.tiling
        ):
            self.size = shape[0] * shape[1]
            self.numbers = np.arange(self.size, dtype=np.int32).reshape(shape)
            self.owners, self.slots = np.divmod(self.numbers.ravel(), shape[1])
            self.scatterer = Scatterer(none, Exchange(comm, none), none)
            return
        corners = pieces.keys() + scramble(pieces.simplices.regions.astype(np.uint64), 1)[:, None]
        keys = corners @ monomials.exponents(pieces.dim, degree).T.astype(np.uint64)
        self.numbers, table = np.empty(shape, np.int32), np.full(keys.size + 1, -1, np.int32)
        seen = np.empty(keys.size, np.uint64)
        self.size = _number_keys(keys.ravel(), table, seen, self.numbers.ravel())
        ranking = functools.reduce(np.add, pieces.mesh.keys.take(pieces.nodes).T)
        self.owners, self.slots = np.full((2, self.size), -1, np.int32)
        _elect(self.numbers, ranking, self.owners, self.slots)
        self.scatterer = self._settle(keys, ranking)

    def _settle(self, keys: np.ndarray, ranking: np.ndarray) -> Scatterer:
        """Repeat the election among the ranks, for pieces at a vertex that they share."""
        mesh = self.pieces.mesh
        shared, nodes = np.zeros(mesh.node_index_map.size, bool), mesh.node_index_map.scatterer()
        shared[nodes.items] = shared[nodes.owned] = True
        near = functools.reduce(np.logical_or, shared.take(self.pieces.nodes).T)
        points = np.unique(self.numbers[near])
        keys, ranking = keys[self.owners[points], self.slots[points]], ranking[self.owners[points]]
        groups = Groups(mesh.comm, keys, (keys % np.uint64(mesh.comm.size)).astype(np.int64))
        names = (mesh.comm.rank << 32 | points.astype(np.int64)).astype(np.uint64)
        bids = np.where(ranking == groups.reduce(np.minimum, ranking), names, NO_KEY)
        ranks, theirs = np.divmod(groups.reduce(np.minimum, bids).astype(np.int64), 1 << 32)
        lost = ranks != mesh.comm.rank
        exchange = Exchange(mesh.comm, ranks[lost])
        return Scatterer(points[lost], exchange, exchange.forward(theirs[lost]))

    def place(self) -> Placement:
        """The points in their cells."""
        return self.pieces.place(self.owners, self._points, self.slots)

    def conversion(self) -> Conversion:
        """The map from values at the points to the coefficients of their monomials."""
        matrix = monomials.from_values(self.pieces.dim, self.degree) if self.degree > 1 else None
        return Conversion(self.numbers, self.owners, self.slots, matrix)


class Conversion(NamedTuple):
    """See `Lattice.conversion`."""

    numbers: np.ndarray
    owners: np.ndarray
    slots: np.ndarray
    matrix: np.ndarray | None  # For one piece; None if values are coefficients.

    def __call__(self, values: np.ndarray, transposed: bool = False) -> np.ndarray:
        """For a row at each point."""
        if self.matrix is None:
            return values
        flat = np.ascontiguousarray(values).reshape(len(values), math.prod(values.shape[1:]))
        result = np.zeros_like(flat)
        _convert(*self, flat, transposed, result)
        return result.reshape(values.shape)


@kernel
def _convert(
    numbers: np.ndarray,
    owners: np.ndarray,
    slots: np.ndarray,
    matrix: np.ndarray,
    values: np.ndarray,
    transposed: bool,
    result: np.ndarray,
) -> None:
    """result[p] += matrix[slots[p]] @ values[numbers[owners[p]]], or the transpose of that."""
    for c in range(values.shape[1]):
        for p in range(len(values)):
            points, weights = numbers[np.uint32(owners[p])], matrix[np.uint32(slots[p])]
            total = 0.0
            for j in range(len(points)):
                if transposed:
                    result[np.uint32(points[j]), c] += weights[j] * values[p, c]
                else:
                    total += weights[j] * values[np.uint32(points[j]), c]
            result[p, c] += total


@kernel
def _number_keys(keys: np.ndarray, table: np.ndarray, seen: np.ndarray, numbers: np.ndarray) -> int:
    """Number the distinct keys as they first appear, and count them.

    ``table`` is a hash table of numbers, all -1 at first; ``seen`` gets each number's key.
    """
    count = 0
    for i in range(len(keys)):
        slot = np.int64((keys[i] >> np.uint64(32)) * np.uint64(len(table)) >> np.uint64(32))
        while table[slot] >= 0 and seen[table[slot]] != keys[i]:
            slot = (slot + 1) * (slot + 1 < len(table))
        if table[slot] < 0:
            table[slot], seen[count] = count, keys[i]
            count += 1
        numbers[i] = table[slot]
    return count


@kernel
def _elect(numbers: np.ndarray, keys: np.ndarray, owners: np.ndarray, slots: np.ndarray) -> None:
    """For each number, the row with the least key that holds it, and its place there."""
    for i in range(len(numbers)):
        for j in range(numbers.shape[1]):
            number = numbers[i, j]
            if owners[number] < 0 or keys[i] < keys[owners[number]]:
                owners[number], slots[number] = i, j
