"""Lists of indices of varying length, in compressed rows."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.jit import helper, kernel


class AdjacencyList(NamedTuple):
    """List i is ``items[starts[i]:starts[i + 1]]``."""

    starts: np.ndarray  # int64
    items: np.ndarray  # int32

    def expand(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items of the chosen lists, each with its list's place in ``chosen``."""
        first = self.starts[chosen]
        counts = self.starts[chosen + 1] - first
        rows = np.arange(len(chosen)).repeat(counts)
        return rows, self.items[np.arange(len(rows)) + (first - counts.cumsum() + counts)[rows]]

    def union(self, chosen: np.ndarray, size: int) -> np.ndarray:
        """The items, all below ``size``, that any of the chosen lists holds, in order."""
        used = np.zeros(size, bool)
        _mark(self, chosen, used)
        return np.flatnonzero(used)


def create_lists(count: int, capacity: int) -> AdjacencyList:
    """Room for ``count`` lists."""
    return AdjacencyList(np.zeros(count + 1, np.int64), np.empty(capacity, np.int32))


def invert(table: np.ndarray, size: int) -> AdjacencyList:
    """For each index below ``size``, the rows of a table that hold it; negatives are skipped."""
    starts, items = create_lists(size + 1, table.size)
    _invert(table, starts, items)
    return AdjacencyList(starts[:-1], items[: starts[-1]])


def merge(rows: AdjacencyList, table: np.ndarray, keys: np.ndarray) -> AdjacencyList:
    """For each list of rows, the distinct entries of those rows of a table, by rising key."""
    merged = create_lists(len(rows.starts) - 1, len(rows.items) * table.shape[1] + 1)
    _merge(rows, table, keys, np.full(len(keys), -1, np.int32), merged)
    merged.items.resize(merged.starts[-1], refcheck=False)
    return merged


@helper
def length(lists: AdjacencyList, i: int) -> int:
    """The length of list i."""
    return lists.starts[i + 1] - lists.starts[i]


@helper
def span(lists: AdjacencyList, i: int) -> range:
    """The places of list i in ``items``. Unsigned, so that indexing tests for no negative."""
    return range(np.uint64(lists.starts[i]), np.uint64(lists.starts[i + 1]))


@kernel
def _mark(lists: AdjacencyList, chosen: np.ndarray, used: np.ndarray) -> None:
    for i in chosen:
        for at in span(lists, i):
            used[np.uint32(lists.items[at])] = True


@kernel
def _invert(table: np.ndarray, starts: np.ndarray, items: np.ndarray) -> None:
    for i in range(len(table)):
        for j in range(table.shape[1]):
            if table[i, j] >= 0:
                starts[table[i, j] + 2] += 1
    for i in range(1, len(starts)):
        starts[i] += starts[i - 1]
    for i in range(len(table)):
        for j in range(table.shape[1]):
            if table[i, j] >= 0:
                items[np.uint64(starts[table[i, j] + 1])] = i
                starts[table[i, j] + 1] += 1


@kernel
def _merge(
    rows: AdjacencyList,
    table: np.ndarray,
    keys: np.ndarray,
    seen: np.ndarray,
    merged: AdjacencyList,
) -> None:
    items, end = merged.items, 0
    for i in range(len(rows.starts) - 1):
        start = end
        for at in span(rows, i):
            for j in range(table.shape[1]):
                item = np.uint32(table[np.uint32(rows.items[at]), j])
                items[np.uint64(end)] = item
                end += seen[item] != i
                seen[item] = i
        for place in range(start + 1, end):
            item = np.uint32(items[place])
            while place > start and keys[np.uint32(items[np.uint64(place - 1)])] > keys[item]:
                items[np.uint64(place)] = items[np.uint64(place - 1)]
                place -= 1
            items[np.uint64(place)] = item
        merged.starts[i + 1] = end
