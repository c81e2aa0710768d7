"""The load on the part of the target that the source does not cover."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry import monomials
from dolfinx_nntransfer.geometry.blocks import Band, multiply
from dolfinx_nntransfer.geometry.search import Queries
from dolfinx_nntransfer.methods.coverage import Coverage
from dolfinx_nntransfer.methods.evaluator import Evaluator
from dolfinx_nntransfer.methods.operator import Setup
from dolfinx_nntransfer.methods.supermesh import Supermesh
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.piecewise import PiecewiseBasis, regular
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# A field of such a degree is read at the closest point. Extrapolating across thin cells amplifies,
# and repeated projections would feed on it.
_NO_EXTRAPOLATION = 10**6


class Uncovered(NamedTuple):
    """The integrals of a basis times a polynomial, over the uncovered parts of some pieces."""

    basis: PiecewiseBasis
    pieces: np.ndarray
    lattice: np.ndarray  # The polynomial is given by its values at these points of each.
    bands: list[Band]

    @classmethod
    def create(
        cls, supermesh: Supermesh, basis: PiecewiseBasis, pieces: np.ndarray, degree: int
    ) -> Uncovered:
        """For polynomials of a degree."""
        dim, lattice = basis.pieces.dim, monomials.lattice(basis.pieces.dim, degree)
        means = monomials.means(monomials.exponents(dim, degree + basis.degree))
        moments = basis.pieces.volumes[pieces, None] * means
        moments -= supermesh.target_moments(pieces, degree + basis.degree)
        products = moments[:, monomials.products(dim, degree, basis.degree)]
        points = np.arange(len(pieces) * len(lattice)).reshape(len(pieces), len(lattice))
        blocks = regular(points, monomials.from_values(dim, degree).T @ products)
        matrix = basis.create_sum(points.size)
        matrix.add(basis.local(pieces, blocks), basis.nodes[pieces])
        return cls(basis, pieces, lattice, matrix.finish())

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """From (points, basis values, columns) to a load."""
        size = self.basis.subspace.index_map.size
        return multiply(self.bands, values.reshape(-1, values.shape[2]), size)

    def transpose(self, table: np.ndarray) -> np.ndarray:
        """From a table of all local nodes."""
        shape = len(self.pieces) * len(self.lattice), self.basis.values, table.shape[1]
        return multiply(self.bands, table, shape[0] * shape[1], transposed=True).reshape(shape)


class Extension:
    """Reads source sub-spaces at the points of `Uncovered`, or nearest to them. All collective."""

    def __init__(
        self, setup: Setup, coverage: Coverage, uncovered: Uncovered, sources: list[SubSpace]
    ) -> None:
        pieces, which = uncovered.basis.pieces, uncovered.pieces
        x = pieces.place_all(which, uncovered.lattice).x
        count, (corners, regions) = len(uncovered.lattice), pieces.simplices
        sides = corners[which].mean(1).repeat(count, 0) - x
        queries = Queries(x, sides, regions[which].repeat(count))
        location = coverage.locator.locate(
            queries, setup.settings.padding, True, degree=_NO_EXTRAPOLATION
        )
        self._evaluators = {
            source: Evaluator(setup.source, source, location.placed, limit=setup.settings.limit)
            for source in sources
        }
        self._location = location.without_points()

    @classmethod
    def create(
        cls, setup: Setup, coverage: Coverage, uncovered: Uncovered, sources: list[SubSpace]
    ) -> Extension | None:
        """None if no rank has such points."""
        needed = reduce(setup.comm, len(uncovered.pieces))
        return cls(setup, coverage, uncovered, sources) if needed else None

    def __call__(self, source: SubSpace, owned: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """See `Evaluator.at`."""
        return self._location.gather(self._evaluators[source].at(owned, totals))

    def transpose(self, source: SubSpace, values: np.ndarray) -> np.ndarray:
        """To rows of the owned nodes."""
        placed = self._location.exchange.forward(values[self._location.found])
        return self._evaluators[source].transpose(placed)
