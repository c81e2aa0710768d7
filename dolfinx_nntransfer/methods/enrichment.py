"""The field that is projected: the source, sharpened by the network without moving any mass."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.blocks import multiply
from dolfinx_nntransfer.methods.operator import Setup
from dolfinx_nntransfer.spaces.lattices import Lattice
from dolfinx_nntransfer.spaces.mass import MassSolver, largest_magnitudes
from dolfinx_nntransfer.spaces.pieces import Pieces
from dolfinx_nntransfer.spaces.piecewise import PiecewiseBasis, piece_degree
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.subspaces import SubSpace


class Field(NamedTuple):
    """A source sub-space's values in one call, in real columns."""

    table: np.ndarray  # (local nodes, columns)
    values: np.ndarray  # (lattice points, basis values, columns): w; for moments, u.
    coefficients: np.ndarray  # Likewise, of the monomials of the field that is projected.


class Enrichment:
    """w - P(w - u), where w is the network's field in one degree more and P projects back.

    What this adds to u has no moment against any basis function of the source. Without a model it
    is u. Every call is collective.
    """

    def __init__(self, setup: Setup, pieces: Pieces, subspace: SubSpace) -> None:
        self.subspace, basis = subspace, subspace.basis
        self._scatterer = subspace.index_map.scatterer()
        degree = piece_degree(pieces, basis)
        learns = setup.settings.model is not None and not basis.constant
        if learns:
            degree = max(
                degree, 1 + basis.degree if basis.nodal else 1 + basis.element.embedded_subdegree
            )
        self.lattice = lattice = Lattice(pieces, degree, basis)
        self._convert, placed = lattice.conversion(), lattice.place()
        self._evaluator = setup.create_evaluator(subspace, placed, damped=True) if learns else None
        if self._evaluator is None:
            self._probes = Probes(pieces.mesh, subspace, placed.cells, placed.X)
        else:
            self._probes = self._evaluator.probes
            own = PiecewiseBasis(pieces, subspace)
            self._moments = own.against(degree, lattice.numbers, lattice.size)
            self._solve = MassSolver(own)

    def __call__(self, owned: np.ndarray, totals: np.ndarray) -> Field:
        """From real rows of the owned nodes; ``totals`` are an `Evaluator`'s."""
        table = np.zeros((self.subspace.index_map.size, owned.shape[1]))
        table[: len(owned)] = owned
        self._scatterer.update(table)
        plain = self._probes(table)
        if self._evaluator is None:
            return Field(table, plain, self._convert(plain))
        values = self._evaluator.at(owned, totals)
        self.lattice.scatterer.update(values)
        added = self._convert(values - plain).reshape(-1, table.shape[1])
        sizes = largest_magnitudes(self.subspace.index_map.comm, owned)
        held = self._solve(multiply(self._moments, added, len(table)), sizes)
        bounding = values if self.subspace.basis.nodal else plain  # Moments do not show u's range.
        return Field(table, bounding, self._convert(values - self._probes(held)))

    def transpose(self, coefficients: np.ndarray) -> np.ndarray:
        """The transpose of the linear map to `Field.coefficients`, as a load."""
        size, columns = self.subspace.index_map.size, coefficients.shape[2]
        values, reading = self._convert(coefficients, transposed=True), self._probes.matrix(size).T
        load = reading @ values.reshape(-1, columns)
        if self._evaluator is None:
            return load
        held = multiply(self._moments, self._solve(-load), values.size // columns, transposed=True)
        held = self._convert(held.reshape(values.shape), transposed=True)
        values = values + held
        self.lattice.scatterer.accumulate(values)
        values[self.lattice.scatterer.items] = 0
        load = -(reading @ held.reshape(-1, columns))
        load[: self.subspace.index_map.owned] += self._evaluator.transpose(values)
        return load
