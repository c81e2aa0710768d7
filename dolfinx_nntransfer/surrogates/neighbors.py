"""Nearest samples over all ranks, with distances counted in the local spacing.

Sample i has a matrix A_i that maps the region it stands for to the unit ball. The distance of two
samples is max(|A_i (x_j - x_i)|, |A_j (x_j - x_i)|), which counts cells much as a walk through a
mesh does: a fine region is far from a coarse sample, however close it lies.
"""

from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry.keys import fraction, mix
from dolfinx_nntransfer.geometry.routing import Router
from dolfinx_nntransfer.geometry.tree import STACK, Tree, create_tree, distance2
from dolfinx_nntransfer.geometry.vectors import Vector, dot, row, subtract
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.parallel.threads import in_threads

# Squared distances grow at random by up to this share: far more than rounding, so that the ties of
# a regular grid fall the same way on any number of ranks.
_JITTER = 1e-3
# Seconds to find one neighbour.
_COST = 1e-7


class Sites(NamedTuple):
    """Samples without their values."""

    x: np.ndarray  # (n, 3)
    metrics: np.ndarray  # (n, 3, 3): the matrices A, with orthogonal rows.
    keys: np.ndarray

    def take(self, indices: np.ndarray | slice) -> Sites:
        """Some of the sites."""
        return Sites(*(array[indices] for array in self))


class Neighbors:
    """A search structure for the sites of all ranks. Creating one is collective."""

    def __init__(self, comm: MPI.Comm, sites: Sites) -> None:
        self.sites, self.index_map = sites, IndexMap.create(comm, len(sites.x), np.empty(0))
        self._tree = create_tree(np.hstack([sites.x, sites.x]))
        self._router = Router(comm, self._tree) if comm.size > 1 else None

    def find(self, chosen: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Distances and global indices of the nearest sites to some local ones. Collective.

        Both are (chosen, count), nearest first, and padded with infinity and -1.
        """
        queries, comm = self.sites.take(chosen), self.index_map.comm
        distances, indices = self._search(queries, count)
        if self._router is None:
            return distances, indices
        reach = distances[:, -1] / np.linalg.norm(queries.metrics, axis=2).min(1)
        radii, pairs = 2 ** np.ceil(np.log2(reach)), [np.empty((2, 0), int)]
        for radius in np.unique(radii):
            rows = np.flatnonzero(radii == radius)
            near, ranks = self._router.pairs(queries.x[rows], float(radius))
            pairs.append(np.array([rows[near], ranks])[:, ranks != comm.rank])
        rows, ranks = np.hstack(pairs)
        exchange = Exchange(comm, ranks)
        answers = self._search(Sites(*map(exchange.forward, queries.take(rows))), count)
        far_distances, far_indices = map(exchange.backward, answers)
        for rank in np.unique(ranks):
            part, mine = ranks == rank, rows[ranks == rank]
            both = np.hstack([distances[mine], far_distances[part]])
            order = both.argsort(1)[:, :count]
            distances[mine] = np.take_along_axis(both, order, 1)
            both = np.hstack([indices[mine], far_indices[part]])
            indices[mine] = np.take_along_axis(both, order, 1)
        return distances, indices

    def fetch(self, indices: np.ndarray, *arrays: np.ndarray) -> tuple[list, np.ndarray]:
        """Arrays of one row a site, extended by other ranks' rows; and the rows of ``indices``."""
        index_map, rows = self.index_map.including(indices)
        scatterer = index_map.scatterer()
        return [
            np.concatenate([a, scatterer.exchange.backward(a[scatterer.owned])]) for a in arrays
        ], rows

    def _search(self, queries: Sites, count: int) -> tuple[np.ndarray, np.ndarray]:
        squares = np.full((len(queries.x), count), np.inf)
        indices = np.full(squares.shape, -1)

        def work(start: int, stop: int) -> None:
            part, stack = slice(start, stop), np.empty(STACK, np.int32)
            _nearest(
                self._tree, self.sites, queries.take(part), stack, squares[part], indices[part]
            )

        if len(self.sites.x):
            in_threads(work, len(squares), _COST * count)
        return np.sqrt(squares), np.where(indices < 0, -1, indices + self.index_map.start)


@helper
def norm2(metrics: np.ndarray, i: int, offset: Vector) -> float:
    """|A_i offset|^2."""
    total = 0.0
    for a in range(3):
        total += dot((metrics[i, a, 0], metrics[i, a, 1], metrics[i, a, 2]), offset) ** 2
    return total


@helper
def _gap2(hulls: np.ndarray, node: int, point: Vector, metric: np.ndarray, least2: float) -> float:
    """A lower bound of |A (y - point)|^2 for y in a box; ``least2`` is A's least gain squared."""
    total = 0.0
    for a in range(3):
        low = high = 0.0
        for b in range(3):
            first = metric[a, b] * (hulls[node, b] - point[b])
            second = metric[a, b] * (hulls[node, b + 3] - point[b])
            low, high = low + min(first, second), high + max(first, second)
        total += max(low, -high, 0.0) ** 2
    return max(total, least2 * distance2(hulls, node, point))


@kernel
def _nearest(
    tree: Tree,
    sites: Sites,
    queries: Sites,
    stack: np.ndarray,
    squares: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Fill each row of ``squares`` and ``indices``, by insertion, visiting nearer boxes first."""
    last = squares.shape[1] - 1
    for q in range(len(squares)):
        point, metric, least2 = row(queries.x, q), queries.metrics[q], np.inf
        for a in range(3):
            least2 = min(least2, dot(row(metric, a), row(metric, a)))
        stack[0], depth, found = 0, 1, 0
        while depth:
            depth -= 1
            node = np.int64(stack[depth])
            gap = _gap2(tree.hulls, node, point, metric, least2)
            while gap < squares[q, last] and tree.links[node, 1] < 0:
                first = np.int64(tree.links[node, 0])
                left = _gap2(tree.hulls, first, point, metric, least2)
                right = _gap2(tree.hulls, first + 1, point, metric, least2)
                node, gap = first + (right < left), min(left, right)
                stack[depth] = first + (right >= left)
                depth += max(left, right) < squares[q, last]
            if gap >= squares[q, last]:
                continue
            for j in tree.order[tree.links[node, 0] : tree.links[node, 1]]:
                offset = subtract(row(sites.x, j), point)
                square = max(norm2(queries.metrics, q, offset), norm2(sites.metrics, j, offset))
                square *= 1 + _JITTER * fraction(mix(queries.keys[q] + mix(sites.keys[j])))
                if square < squares[q, last]:
                    at, found = min(found, last), found + 1
                    while at and squares[q, at - 1] > square:
                        squares[q, at], indices[q, at] = squares[q, at - 1], indices[q, at - 1]
                        at -= 1
                    squares[q, at], indices[q, at] = square, j
