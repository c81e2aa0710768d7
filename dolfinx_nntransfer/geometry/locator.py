"""Locating points in a distributed mesh."""

from collections.abc import Callable
from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry.boundary import Parts
from dolfinx_nntransfer.geometry.boxes import cell_boxes, covering_boxes, typical_shape
from dolfinx_nntransfer.geometry.nearest import FaceTree, nearest_faces
from dolfinx_nntransfer.geometry.placement import IN_CELL, MARGIN, OUTSIDE, Placement, Rule, place
from dolfinx_nntransfer.geometry.routing import Router
from dolfinx_nntransfer.geometry.search import RESOLUTION, Queries, Searchable, search
from dolfinx_nntransfer.geometry.tree import create_tree
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.index_map import IndexMap

# A search for the nearest cell widens by this factor per round: more means fewer rounds, and
# more ranks asked in vain.
_WIDENING = 4.0
# Blocks along each axis from which a rank's outline is made.
_DIVISIONS = 6
# More cells than this round a vertex make a nudged search worth its extra round.
_HIGH_VALENCE = 200


class Location(NamedTuple):
    """Points that this rank asked for, and points that lie in its cells, from any rank."""

    found: np.ndarray | slice  # The points asked for that have an owning cell,
    exchange: Exchange  # and their way to it.
    placed: Placement
    outside: np.ndarray  # For each point asked for.

    def without_points(self) -> Location:
        """The routing alone, to keep."""
        return self._replace(placed=Placement(*(array[:0].copy() for array in self.placed)))

    def gather(self, values: np.ndarray) -> np.ndarray:
        """From a row per placed point to a row per point asked for, zero where it has no cell."""
        answers = self.exchange.backward(values)
        if isinstance(self.found, slice):
            return answers
        result = np.zeros((len(self.outside), *values.shape[1:]), values.dtype)
        result[self.found] = answers
        return result


class _Offers:
    """The best offer for each point of this rank, and all that this rank has offered to others."""

    def __init__(self, comm: MPI.Comm, queries: Queries) -> None:
        self._comm, self.queries, count = comm, queries, len(queries.x)
        self.ranks, self.rows = np.zeros(count, np.int32), np.full(count, -1, np.int32)
        self.costs = np.empty(count)
        self.missing = np.arange(count)  # The points that have no offer.
        self.made: list[Placement] = []  # Rows run on from one to the next.

    def open(self) -> bool:
        """Whether any rank has a point without an offer. Collective."""
        return bool(reduce(self._comm, len(self.missing)))

    def ask(
        self,
        router: Router | None,
        radius: float,
        answer: Callable[[Queries], tuple[Placement, np.ndarray]],
    ) -> None:
        """Let ranks within ``radius`` offer a cell or -1, and a cost, for each. Collective."""
        points = self.missing
        queries = self.queries.take(points) if self.made else self.queries
        ranks = np.zeros(len(points), np.int32)
        if router is not None:
            asked, ranks = router.pairs(queries.x, radius)
            points, queries = points[asked], queries.take(asked)
        exchange = Exchange(self._comm, ranks)
        placement, costs = answer(Queries(*map(exchange.forward, queries)))
        first = sum(len(earlier.cells) for earlier in self.made)
        rows = np.arange(first, first + exchange.size, dtype=np.int32)
        rows[placement.cells < 0] = -1
        self.made.append(placement)
        rows, costs = exchange.backward(rows), exchange.backward(costs)
        if router is not None:
            costs[rows < 0] = self.costs[self.missing] = np.inf
            np.minimum.at(self.costs, points, costs)
            best = np.flatnonzero((costs == self.costs[points]) & (rows >= 0))
            best = best[np.diff(points[best], prepend=-1) > 0]  # The first of equal offers.
            points, rows, costs = points[best], rows[best], costs[best]
            self.ranks[points] = ranks[best]
        chosen = slice(None) if len(points) == len(self.rows) else points
        self.rows[chosen], self.costs[chosen] = rows, costs
        self.missing = np.flatnonzero(self.rows < 0)

    def accept(self) -> Location:
        """Tell each rank which of its offers are taken. Collective."""
        found = np.flatnonzero(self.rows >= 0) if len(self.missing) else slice(None)
        exchange, placed = Exchange(self._comm, self.ranks[found]), self.made[0]
        if len(self.made) > 1:
            placed = Placement(*map(np.concatenate, zip(*self.made)))
        if self._comm.size > 1 or len(self.made) > 1:
            rows = exchange.forward(self.rows[found])
            placed = Placement(*(array.take(rows, 0) for array in placed))
        outside = np.ones(len(self.rows), bool)
        outside[found] = exchange.backward(placed.state) == OUTSIDE
        return Location(found, exchange, placed, outside)


def _noise(space: Searchable) -> float:
    """A distance beyond which no cell holds a point."""
    return 4 * (space.rounding + RESOLUTION) * space.magnitude


class Locator:
    """Point location among the cells that the ranks own. Every call is collective."""

    def __init__(self, space: Searchable, nodes: IndexMap, gdim: int) -> None:
        """``nodes`` numbers the geometry nodes."""
        self._space, self._nodes, self._comm = space, nodes, nodes.comm
        self._gdim, self._shape = gdim, typical_shape(space.cells)
        self._router = None
        if self._comm.size > 1:
            outline = create_tree(covering_boxes(space.cells, _DIVISIONS))
            self._router = Router(self._comm, outline)

    def locate(
        self,
        queries: Queries,
        padding: float = 0.0,
        nearest: bool = False,
        partial: bool = False,
        rounding: float = 0.0,
        degree: int = 1,
        sided: bool = False,
        coincide: bool = False,
    ) -> Location:
        """Find an owning cell for each point that counts as inside.

        Args:
            queries: This rank's points.
            padding: A distance within which every point counts as inside.
            nearest: Whether points outside get the closest cell.
            partial: Whether the points may stand for another body than the mesh; see `Rule`.
            rounding: The relative error of the points' coordinates, if above the mesh's.
            degree: That of the field. Beyond its cell a polynomial grows as exp(degree sqrt(gap)).
            sided: Whether the sides lie in the mesh's curve or surface, and the field may jump.
                Then a point at a fold takes its own face, even if another is a little closer.
            coincide: Whether many points may lie at one place, and differ only in their sides.
        """
        embedded = self._space.cells.reference.dim < self._gdim
        rounding, extension = max(rounding, self._space.rounding), min(2 / max(degree, 1) ** 2, 1.0)
        rule = Rule(bool(partial), float(padding), rounding, embedded, extension)
        offers = _Offers(self._comm, queries)
        valence = np.bincount(self._space.cells.nodes.ravel()).max(initial=0) if coincide else 0
        if coincide and reduce(self._comm, valence, MPI.MAX) > _HIGH_VALENCE:
            self._find_holding(offers, self._space._replace(rounding=rounding, nudged=True))
        if sided and embedded:
            self._find(offers, rule, False, True)
        self._find(offers, rule, nearest, False)
        return offers.accept()

    def distances(self, queries: Queries) -> np.ndarray:
        """How far each point is from the mesh."""
        offers = _Offers(self._comm, queries)
        self._find(offers, Rule(False, 0.0, self._space.rounding, False), True, False)
        return offers.costs

    def _find(self, offers: _Offers, rule: Rule, nearest: bool, sided: bool) -> None:
        """Ask first for cells that hold the open points, then for faces near the others."""
        space = self._space._replace(rounding=rule.rounding, sided=sided)
        self._find_holding(offers, space)
        offers.costs[:] = 0
        if offers.open():
            self._find_near(offers, space, rule, nearest)

    def _find_holding(self, offers: _Offers, space: Searchable) -> None:
        def holding(guests: Queries) -> tuple[Placement, np.ndarray]:
            found = search(space, guests, self._shape, self._comm.size > 1, confined)
            states = np.full(len(guests.x), IN_CELL, np.int8)
            return Placement(found.cells, found.X, guests.x, states), found.costs

        for confined in [False] if space.cells.reference.affine else [False, True]:  # noqa: B007
            if not offers.made or offers.open():
                offers.ask(self._router, _noise(space), holding)

    def _find_near(self, offers: _Offers, space: Searchable, rule: Rule, nearest: bool) -> None:
        cells, off_plane = space.cells, offers.queries.x[offers.missing, self._gdim :].any()
        whole = cells.reference.dim < self._gdim or bool(reduce(self._comm, off_plane, MPI.LOR))
        faces = Parts(cells, space.regions, self._nodes).faces(whole, rule.partial)
        tree, boxes = FaceTree.create(cells, faces), cell_boxes(cells, faces.cells)
        router = Router(self._comm, tree.tree) if self._comm.size > 1 else None
        widest = np.linalg.norm(boxes[:, 3:] - boxes[:, :3], axis=1).max(initial=0)
        radius = max(rule.padding, MARGIN * float(reduce(self._comm, widest, MPI.MAX)))
        radius += _noise(space)

        def closest(guests: Queries) -> tuple[Placement, np.ndarray]:
            found, costs = nearest_faces(space, tree, guests, radius)
            placed = place(cells, faces, found, guests.x, rule)
            placed.cells[space.sided & (placed.state == OUTSIDE)] = -1  # A closer face may do.
            return placed, costs

        offers.ask(router, radius, closest)
        while nearest and radius < np.inf and offers.open():
            tree = tree if len(tree.slabs) else tree.with_slabs(cells)
            radius = np.inf if router is None else _WIDENING * radius
            offers.ask(router, radius, closest)
