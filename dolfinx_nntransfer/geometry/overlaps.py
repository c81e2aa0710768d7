"""The overlaps of two distributed sets of simplices, found where the target is, batch by batch."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, create_lists
from dolfinx_nntransfer.geometry.clipping import Cuts, Simplices, create_cuts, intersect
from dolfinx_nntransfer.geometry.layers import keep_nearest_layer
from dolfinx_nntransfer.geometry.neighbours import find_neighbours, leaves_of, simplex_boxes
from dolfinx_nntransfer.geometry.placement import MARGIN
from dolfinx_nntransfer.geometry.tree import Tree, create_tree, outline
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.threads import in_threads

# Every rank knows this many boxes of every other: more boxes send fewer simplices in vain.
_BOXES_PER_RANK = 64
# A batch has about this many fragments: more leave the cache, fewer cost more Python rounds.
_BATCH = 2**15


class Batch(NamedTuple):
    """Some target simplices and their pairs."""

    targets: np.ndarray
    cuts: Cuts
    gap: float  # The largest between the two of a pair.

    def add_covers(self, targets: np.ndarray, sources: np.ndarray, least: float) -> AdjacencyList:
        """Add to the covered share of each simplex; list each target's overlaps above a share."""
        lists = create_lists(len(self.targets), self.cuts.pairs[-1] + 1)
        _add_covers(self.targets, self.cuts, least, targets, sources, lists)
        return lists


class Delivery(NamedTuple):
    """Rows of a source rank's table, on their way to the target ranks that need them."""

    rows: np.ndarray | slice  # With repeats.
    exchange: Exchange
    size: int  # Of the table.

    def forward(self, table: np.ndarray) -> np.ndarray:
        """The rows that arrive here."""
        return self.exchange.forward(table[self.rows])

    def backward(self, arrived: np.ndarray) -> np.ndarray:
        """The transpose: a table with the sums of the rows that come back."""
        answers = self.exchange.backward(arrived)
        if isinstance(self.rows, slice):
            return answers
        table = np.zeros((self.size, *arrived.shape[1:]), arrived.dtype)
        np.add.at(table, self.rows, answers)
        return table


class Overlaps:
    """Pairs this rank's target simplices with the sources of all ranks. Creating it is collective.

    Attributes:
        sources: The way of the source simplices. A pair's source is one of those that arrive.
    """

    def __init__(
        self, comm: MPI.Comm, target: Simplices, source: Simplices, padding: float | None
    ) -> None:
        """``padding`` is None unless they are curves or surfaces: then that far apart is near."""
        self._target, self._padding = target, padding
        boxes, self._target_reach = _boxes(target, padding)
        self._tree = create_tree(boxes)
        sent: np.ndarray | slice = slice(None)
        self._comm, self._ranks = comm, np.zeros(len(source.regions), np.int32)
        if comm.size > 1:
            sent, self._ranks = _route(comm, self._tree, _boxes(source, padding)[0])
        self.sources = Delivery(sent, Exchange(comm, self._ranks), len(source.regions))
        self._source = Simplices(*map(self.sources.forward, source))
        boxes, self._source_reach = _boxes(self._source, padding)
        self._source_tree = create_tree(boxes)

    def deliver(self, numbers: np.ndarray, size: int) -> tuple[Delivery, np.ndarray]:
        """The way of the rows of a table that the source simplices refer to. Collective.

        Args:
            numbers: For each of this rank's source simplices, some rows.
            size: The table's.

        Returns:
            The way, and for each simplex that arrives, its rows among those that arrive.
        """
        if self._comm.size == 1:
            return Delivery(slice(None), Exchange(self._comm, np.empty(size)), size), numbers
        wanted = self._ranks[:, None] * size + numbers[self.sources.rows]
        distinct, places = np.unique(wanted, return_inverse=True)
        ranks, rows = np.divmod(distinct, max(size, 1))
        exchange = Exchange(self._comm, ranks)
        there = exchange.backward(np.arange(exchange.size, dtype=np.int32))
        return Delivery(rows, exchange, size), self.sources.exchange.forward(there[places])

    def map(self, use: Callable[[Iterator[Batch]], Any], among: np.ndarray | None = None) -> list:
        """What a function makes of each thread's batches of targets, of all or ``among`` some."""
        tree = self._tree if among is None else create_tree(self._tree.boxes[among])
        leaves, results = leaves_of(tree), {}

        def run(start: int, stop: int) -> None:
            results[start] = use(self._batches(tree, leaves[start:stop], among))

        in_threads(run, len(leaves), 1e-6)
        return [results[start] for start in sorted(results)]

    def _batches(self, tree: Tree, leaves: np.ndarray, among: np.ndarray | None) -> Iterator[Batch]:
        """Each batch overwrites the one before, as fresh memory costs as much as the clipping."""
        count, room, embedded = 8, 4 * _BATCH, self._padding is not None
        vertices, cuts = tuple(range(self._target.corners.shape[1])), create_cuts(room)
        while len(leaves):
            targets, near = find_neighbours(tree, leaves[:count], self._source_tree, room)
            if len(near.items) > room and count > 1:  # The source is suddenly much finer.
                count = max(1, count * _BATCH // len(near.items))
                continue
            targets = targets if among is None else among[targets].astype(np.int32)
            pairs = np.zeros(len(targets) + 1, np.int64)
            while not intersect(
                self._target,
                self._source,
                vertices,
                embedded,
                targets,
                near,
                cuts._replace(pairs=pairs),
            ):
                cuts = create_cuts(2 * len(cuts.weights))
            cuts = cuts._replace(pairs=pairs)
            load = max(cuts.fragments[pairs[-1]], len(near.items), 1)
            leaves, count = leaves[count:], max(1, min(count * _BATCH // load, 8 * count))
            yield Batch(targets, cuts, self._face(targets, cuts) if embedded else 0.0)

    def _face(self, targets: np.ndarray, cuts: Cuts) -> float:
        places, reaches = np.empty((cuts.pairs[-1], 4)), (self._target_reach, self._source_reach)
        keep_nearest_layer(self._target, self._source, reaches, targets, cuts, places)
        return float(places[:, 3].max(initial=0, where=places[:, 3] < np.inf))


def longest_edges(corners: np.ndarray) -> np.ndarray:
    """Of each simplex, from (n, vertices, 3)."""
    first, second = np.triu_indices(corners.shape[1], 1)
    edges = corners[:, first] - corners[:, second]
    return np.sqrt(np.einsum("nea,nea->ne", edges, edges).max(1, initial=0))


def _boxes(simplices: Simplices, padding: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Boxes that are widened by how far each simplex reaches off its plane, and that distance."""
    boxes = simplex_boxes(simplices.corners)
    if padding is None:
        return boxes, np.empty(0)
    reaches = np.maximum(MARGIN * longest_edges(simplices.corners), padding)
    return boxes + reaches[:, None] * np.repeat([-1, 1], 3), reaches


def _route(comm: MPI.Comm, target: Tree, boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each (index of a box, rank) for which the box meets that rank's target. Collective."""
    outlines = np.empty((comm.size * _BOXES_PER_RANK, 6))
    comm.Allgather(outline(target, _BOXES_PER_RANK), outlines)
    filled, tree = np.flatnonzero(outlines[:, 0] <= outlines[:, 3]), create_tree(boxes)
    mine, near = find_neighbours(
        tree, leaves_of(tree), create_tree(outlines[filled]), 4 * len(boxes)
    )
    ranks = filled[near.items] // _BOXES_PER_RANK
    ranks, sent = np.divmod(
        np.unique(ranks * len(boxes) + mine.repeat(np.diff(near.starts))), max(len(boxes), 1)
    )
    return sent, ranks


@kernel
def _add_covers(
    chosen: np.ndarray,
    cuts: Cuts,
    least: float,
    targets: np.ndarray,
    sources: np.ndarray,
    lists: AdjacencyList,
) -> None:
    end = 0
    for i in range(len(chosen)):
        for pair in range(cuts.pairs[i], cuts.pairs[i + 1]):
            targets[chosen[i]] += cuts.shares[pair, 0]
            sources[cuts.sources[pair]] += cuts.shares[pair, 1]
            lists.items[end] = cuts.sources[pair]
            end += max(cuts.shares[pair, 0], cuts.shares[pair, 1]) > least
        lists.starts[i + 1] = end
