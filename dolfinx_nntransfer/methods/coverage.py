"""What the parts of either mesh that the other does not cover mean for a projection.

A *sliver* is such a part whose points all count as inside the other mesh, as between two polygons
for one curve. The source is extended into the target's slivers. The source's slivers count towards
the total, unless their region truly reaches beyond the target.
"""

import functools

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry import monomials
from dolfinx_nntransfer.geometry.locator import Locator
from dolfinx_nntransfer.geometry.overlaps import longest_edges
from dolfinx_nntransfer.geometry.placement import MARGIN
from dolfinx_nntransfer.geometry.search import Queries
from dolfinx_nntransfer.methods.operator import Setup
from dolfinx_nntransfer.methods.outside import ADVICE, blame_regions, count_distinct, refuse
from dolfinx_nntransfer.methods.supermesh import TOUCHING, Supermesh
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.pieces import Pieces
from dolfinx_nntransfer.spaces.quadrature import quadrature
from dolfinx_nntransfer.spaces.targets import create_queries

# A piece is covered if less than this share is missing: that much of a constant is wrong then.
_COVERED = 1e-11


class Coverage:
    """Sorts the pieces that are not covered exactly once. Creating it is collective.

    Attributes:
        active: A mask of the owned target cells that get values.
        outside: The target pieces that reach beyond the source,
        beyond: and points of theirs that do, (n, 3).
        filled: Those of them where the rest is filled with a number,
        filled_volumes: and that rest's volume in each region.
        extended: The target pieces into whose rest the source is extended.
        cut: The source pieces of which only the covered part counts.
    """

    def __init__(self, setup: Setup, supermesh: Supermesh) -> None:
        self._setup, self._supermesh = setup, supermesh
        settings, target, cover = setup.settings, supermesh.target, supermesh.target_cover
        partly = np.flatnonzero(np.abs(cover - 1) > _COVERED)
        self.outside, self.beyond = partly, np.empty((0, 3))
        if reduce(setup.comm, len(partly)):
            self.outside, beyond = self._probe(self.locator, target, partly)
            self.beyond = beyond.x
            if settings.outside == "raise":
                if count := count_distinct(setup.comm, target.mesh, beyond.x):
                    refuse(
                        setup.comm,
                        self.locator,
                        beyond,
                        count,
                        blame_regions(setup, beyond) + ADVICE,
                    )
        self.active = np.bincount(target.cells, minlength=target.mesh.num_owned) > 0
        fills = settings.fills and np.isfinite(settings.outside)
        if not fills and settings.outside != "nearest":
            self.active[target.cells[self.outside]] = False
            self.active[target.cells[cover > TOUCHING]] = True
        self.filled = self.outside if fills else partly[:0]
        self.extended = np.setdiff1d(partly[self.active[target.cells[partly]]], self.filled)
        self.filled_volumes = self._uncovered_volumes(self.filled)
        self.cut = self._cut()

    @functools.cached_property
    def locator(self) -> Locator:
        """Point location in the source. Collective on first use."""
        return self._setup.source.create_locator()

    def _probe(
        self, locator: Locator, pieces: Pieces, which: np.ndarray
    ) -> tuple[np.ndarray, Queries]:
        """Those of some pieces that have a point outside the other mesh, and such points.

        Vertices are on the true body, so the usual rule holds for them. Between them a coarse piece
        may cut a curve that the other mesh follows, so there it has a margin of its own.
        """
        settings, mesh = self._setup.settings, pieces.mesh
        partial = settings.outside == "keep" or settings.fills

        def missed(asked: np.ndarray, degree: int) -> tuple[np.ndarray, Queries]:
            points = monomials.lattice(pieces.dim, degree)
            slots = len(points) * pieces.kinds[asked, None] + np.arange(len(points))
            asked, X = asked.repeat(len(points)), (points @ pieces.X).reshape(-1, 3)
            queries = create_queries(mesh, X, pieces.cells[asked], slots.ravel())
            found = locator.locate(queries, settings.padding, False, partial, mesh.rounding)
            return asked[found.outside], queries.take(np.flatnonzero(found.outside))

        outside, vertices = missed(which, 1)
        doubtful, between = missed(np.setdiff1d(which, outside), pieces.dim + 1)
        if reduce(mesh.comm, len(doubtful)):
            margins = MARGIN * longest_edges(pieces.simplices.corners[doubtful])
            if partial:
                sags = mesh.parts().faces(whole=mesh.dim < mesh.gdim, curvature=True).sags
                margins = margins.clip(max=reduce(mesh.comm, sags.max(initial=0), MPI.MAX))
            far = np.flatnonzero(locator.distances(between) > margins)
            doubtful, between = doubtful[far], between.take(far)
        return np.union1d(outside, doubtful), Queries(*map(np.concatenate, zip(vertices, between)))

    def _uncovered_volumes(self, which: np.ndarray) -> np.ndarray:
        """In each region, the true volume of some target pieces' cells, less their covered part."""
        target, mesh = self._supermesh.target, self._setup.target
        cells, covered = np.unique(target.cells[which]), target.volumes.copy()
        covered[which] *= self._supermesh.target_cover[which]
        rule = quadrature(mesh, cells, 0)
        volumes = np.bincount(rule.cells, rule.weights, mesh.num_owned)[cells]
        volumes = volumes - np.bincount(target.cells, covered, mesh.num_owned)[cells]
        sums = np.bincount(mesh.regions[cells], volumes, mesh.num_regions)
        return reduce(mesh.comm, sums.astype(float))

    def _cut(self) -> np.ndarray:
        source, cover, to = self._supermesh.source, self._supermesh.source_cover, self._setup.target
        partly = np.flatnonzero(np.abs(cover - 1) > _COVERED)
        if not reduce(self._setup.comm, len(partly)):
            return partly
        regions, chosen = np.full_like(to.regions, -1), self._supermesh.target.cells
        regions[chosen] = to.regions[chosen]
        outside = self._probe(to.create_locator(regions), source, partly)[0]
        regions = source.simplices.regions
        counts = np.bincount(regions[outside], minlength=source.mesh.num_regions)
        cut = partly[reduce(self._setup.comm, counts)[regions[partly]] > 0]
        if self._supermesh.bent:  # There hardly any piece is covered exactly.
            cut = cut[np.isin(cut, outside) | (cover[cut] < 0.5)]
        return cut
