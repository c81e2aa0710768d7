"""The totals that a projection keeps: on the true cells, whatever the solver gave."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.methods.coverage import Coverage
from dolfinx_nntransfer.methods.supermesh import Supermesh
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.mass import MassSolver
from dolfinx_nntransfer.spaces.piecewise import PiecewiseBasis
from dolfinx_nntransfer.spaces.stars import Incidence
from dolfinx_nntransfer.spaces.subspaces import SubSpace
from dolfinx_nntransfer.spaces.totals import Totals, cell_integrals, restrict


class SourceTotals(NamedTuple):
    """A source sub-space's integrals within the target, and beyond it."""

    kept: Totals
    dropped: Totals | None

    @classmethod
    def create(cls, supermesh: Supermesh, coverage: Coverage, source: SubSpace) -> SourceTotals:
        """Collective."""
        pieces, cut = supermesh.source, coverage.cut
        whole = cell_integrals(pieces, source)
        if not reduce(pieces.mesh.comm, len(cut)):
            return cls(Totals(pieces, source, whole), None)
        basis = PiecewiseBasis(pieces, source)
        kept = restrict(whole, basis, cut, supermesh.source_moments(cut, basis.degree))
        return cls(Totals(pieces, source, kept), Totals(pieces, source, whole - kept))


class Balance:
    """Gives a target's table its totals, by adding a constant in each region. All is collective.

    Attributes:
        totals: The target's integrals: over the overlap, and over what is filled with a number.
        active: A mask of the local nodes that get a value.
        regions: For each local node; -1 if it is in none or in several, and then it stays.
    """

    def __init__(
        self, supermesh: Supermesh, coverage: Coverage, basis: PiecewiseBasis, solve: MassSolver
    ) -> None:
        pieces, target, self._comm = basis.pieces, basis.subspace, basis.pieces.mesh.comm
        integrals, cut = (
            cell_integrals(pieces, target),
            np.setdiff1d(coverage.outside, coverage.filled),
        )
        if len(cut):
            integrals = restrict(integrals, basis, cut, supermesh.target_moments(cut, basis.degree))
        integrals[~coverage.active] = 0
        self.totals = Totals(pieces, target, integrals)
        cells = np.flatnonzero(coverage.active)
        regions = pieces.mesh.regions.take(cells) * np.array([[-1.0], [1.0]])
        low, high = Incidence(target.cell_nodes.take(cells, 0), target.index_map).to_items(
            regions, True
        )
        self.active = high >= 0
        self.regions = np.where(-low == high, high, -1).astype(np.int32)
        self._constants = np.ones((len(self.regions), 1))
        if not target.basis.nodal:
            units = np.tile(np.eye(basis.values), (pieces.mesh.num_regions, 1, 1))
            self._constants = solve(self.totals.transpose(units))
        self._constants[self.regions < 0] = 0
        responses = self.totals(self._constants)
        self._inverses = np.linalg.pinv(responses, rtol=1e-9)
        # A region without a node of its own leaves its defect to the others, by their volume.
        sizes = np.abs(np.trace(responses, axis1=1, axis2=2))[:, None, None]
        self._orphans, self._shares = sizes == 0, sizes / (sizes.sum() or 1.0)

    def defects(self, table: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """What each region has to gain, (regions, values, columns)."""
        defects = goals - self.totals(table)
        return ~self._orphans * defects + self._shares * (self._orphans * defects).sum(0)

    def __call__(self, table: np.ndarray, goals: np.ndarray) -> np.ndarray:
        """The table with the totals ``goals``."""
        amounts = self._inverses @ self.defects(table, goals)
        return table + np.einsum("nv,nvc->nc", self._constants, amounts.take(self.regions, 0))

    def transpose(self, load: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The transpose of the call: from a load to one for its table, and to its goals."""
        amounts = np.zeros((*self._inverses.shape[:2], load.shape[1]))
        np.add.at(amounts, self.regions, self._constants[:, :, None] * load[:, None])
        defects = self._inverses.mT @ reduce(self._comm, amounts)
        goals = np.where(self._orphans, (self._shares * defects).sum(0), defects)
        return load - self.totals.transpose(goals), goals
