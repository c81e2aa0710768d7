"""Locating points in a distributed mesh."""

from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry.placement import MARGIN, OUTSIDE, Placement, place
from dolfinx_nntransfer.geometry.pullback import Cells
from dolfinx_nntransfer.geometry.routing import Router
from dolfinx_nntransfer.geometry.search import INTERIOR, Queries, Searchable, search
from dolfinx_nntransfer.geometry.tree import create_tree
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.parallel.exchange import Exchange

# A search for the nearest cell widens by this factor per round: more means fewer rounds, and
# more ranks asked in vain.
_WIDENING = 4.0


class Location(NamedTuple):
    """Points that this rank asked for, and points that it hosts for any rank."""

    found: np.ndarray | slice  # The points asked for that have a host,
    exchange: Exchange  # and their way to it.
    hosted: Placement
    outside: np.ndarray  # For each point asked for.

    def without_points(self) -> "Location":
        """The routing alone, to keep."""
        return self._replace(hosted=Placement(*(array[:0].copy() for array in self.hosted)))

    def gather(self, values: np.ndarray) -> np.ndarray:
        """From a row per hosted point to a row per point asked for, zero where it has no host."""
        answers = self.exchange.backward(values)
        if isinstance(self.found, slice):
            return answers
        result = np.zeros((len(self.outside), *values.shape[1:]), values.dtype)
        result[self.found] = answers
        return result


class Locator:
    """Point location among the cells that the ranks own. Every call is collective."""

    def __init__(
        self,
        comm: MPI.Comm,
        cells: Cells,
        boxes: np.ndarray,
        keys: np.ndarray,
        regions: np.ndarray,
        tolerance: float,
        embedded: bool,
    ) -> None:
        """Search the first cells, one for each of ``boxes``; see `Searchable` and `place`."""
        self._comm, self._embedded = comm, embedded
        self._space = Searchable(cells, create_tree(boxes), keys, regions, tolerance)
        self._router = Router(comm, self._space.tree) if comm.size > 1 else None

    def locate(self, queries: Queries, padding: float = 0.0, nearest: bool = False) -> Location:
        """Find a host for each point that counts as inside, or for every point if ``nearest``."""
        ranks, cells, _ = self._find(queries, padding, nearest)
        found = slice(None) if (cells >= 0).all() else np.flatnonzero(cells >= 0)
        exchange = Exchange(self._comm, ranks[found])
        hosts, x = exchange.forward(cells[found]), exchange.forward(queries.x[found])
        hosted = place(self._space.cells, hosts, x, self._space.tolerance, padding, self._embedded)
        outside = np.ones(len(cells), bool)
        outside[found] = exchange.backward(hosted.state) == OUTSIDE
        return Location(found, exchange, hosted, outside)

    def distances(self, queries: Queries) -> np.ndarray:
        """How far each point is from the mesh."""
        return np.maximum(self._find(queries, 0.0, True)[2], 0)

    def _find(
        self, queries: Queries, padding: float, nearest: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rank, cell and cost for each point: first among cells that hold it, then farther out."""
        radius = self._space.tolerance
        ranks, cells, costs = self._search(queries, radius)
        while reduce(self._comm, len(missing := np.flatnonzero(cells < 0))):
            if radius == self._space.tolerance:
                radius = max(padding, MARGIN * self._widest_cell(), 2 * radius)
            elif nearest and radius < np.inf:
                radius *= _WIDENING
            else:
                break
            answer = self._search(queries.take(missing), radius)
            ranks[missing], cells[missing], costs[missing] = answer
        return ranks, cells, costs

    def _widest_cell(self) -> float:
        extents = self._space.tree.boxes[:, 3:] - self._space.tree.boxes[:, :3]
        longest2 = np.einsum("ij,ij->i", extents, extents).max(initial=0)
        return float(np.sqrt(reduce(self._comm, longest2, MPI.MAX)))

    def _search(self, queries: Queries, radius: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Search here, then ask other ranks about the points that a cell here does not enclose."""
        cells, costs = search(self._space, queries, radius)
        ranks = np.full(len(cells), self._comm.rank, np.int32)
        if self._router is not None:
            unsure = np.flatnonzero(costs > INTERIOR)
            points, asked = self._router.pairs(queries.x.take(unsure, 0), radius)
            points, asked = (
                unsure[points[asked != self._comm.rank]],
                asked[asked != self._comm.rank],
            )
            exchange = Exchange(self._comm, asked)
            guests = Queries(*map(exchange.forward, queries.take(points)))
            their_cells, their_costs = map(exchange.backward, search(self._space, guests, radius))
            np.minimum.at(costs, points, their_costs)
            best = np.flatnonzero((their_costs == costs[points]) & (their_cells >= 0))
            # An index picks one of several equal answers, for rank and cell alike.
            choice = np.full(len(cells), -1)
            choice[points[best]] = best
            best = choice[choice >= 0]
            ranks[points[best]], cells[points[best]] = asked[best], their_cells[best]
        return ranks, cells, costs
