"""Lists of indices of varying length, in compressed rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_parts

# Lists up to this length are sorted by counting, which is quadratic but has no branch to guess.
_SHORT = 256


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


def concatenate(parts: Sequence[Any]) -> Any:
    """Adjacency lists, or arrays, end to end."""
    if len(parts) == 1:
        return parts[0]
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    starts, items = zip(*parts)
    sizes = np.concatenate([[0], *map(np.diff, starts)])
    return AdjacencyList(sizes.cumsum(), np.concatenate(items))


def invert(table: np.ndarray, size: int) -> AdjacencyList:
    """For each index below ``size``, the rows of a table that hold it; negatives are skipped."""
    starts, items = create_lists(size + 1, table.size)
    _invert(table, starts, items)
    return AdjacencyList(starts[:-1], items[: starts[-1]])


def last_places(table: np.ndarray, size: int) -> np.ndarray:
    """For each index below ``size``, its last place in a flattened table, or 0."""
    places = np.zeros(size, np.int32)
    _last_places(table.ravel(), places)
    return places


def merge(rows: AdjacencyList, table: np.ndarray, keys: np.ndarray) -> AdjacencyList:
    """For each list of rows, the distinct entries of those rows of a table, by rising key."""

    def part(start: int, stop: int) -> AdjacencyList:
        some = rows._replace(starts=rows.starts[start : stop + 1])
        merged = create_lists(stop - start, (some.starts[-1] - some.starts[0]) * table.shape[1] + 1)
        seen, ranked = np.full(len(keys), -1, np.int32), np.empty((2, _SHORT + 8), np.uint64)
        longest = _merge(some, table, keys, seen, ranked, merged)
        merged.items.resize(merged.starts[-1], refcheck=False)
        if longest > _SHORT:
            sizes = np.diff(merged.starts)
            lists, items = merged.expand(np.flatnonzero(sizes > _SHORT))
            merged.items[(sizes > _SHORT).repeat(sizes)] = items[np.lexsort((keys[items], lists))]
        return merged

    return concatenate(in_parts(part, len(rows.starts) - 1, 1e-7))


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
def _last_places(items: np.ndarray, places: np.ndarray) -> None:
    """``places[items[i]] = i``."""
    for i in range(len(items)):
        places[np.uint32(items[i])] = i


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
    ranked: np.ndarray,
    merged: AdjacencyList,
) -> int:
    """See `merge`. Only short lists are sorted, in ``ranked``; returns the greatest length."""
    items, end, longest, low = merged.items, np.uint64(0), np.uint64(0), np.uint64(_SHORT - 1)
    for i in range(len(rows.starts) - 1):
        start = end
        for at in span(rows, i):
            for j in range(table.shape[1]):
                item = np.uint32(table[np.uint32(rows.items[at]), j])
                items[end] = item
                end += np.uint64(seen[item] != i)
                seen[item] = i
        merged.starts[i + 1], n = end, end - start
        longest = max(longest, n)
        if n > _SHORT:
            continue
        for k in range(n):  # The low bits keep equal keys in their order.
            item = np.uint32(items[start + k])
            ranked[0, k], ranked[1, k] = keys[item] & ~low | np.uint64(k), item
        for q in range(8):
            ranked[0, n + np.uint64(q)] = ~np.uint64(0)
        for k in range(n):
            place, block = start, np.uint64(0)
            while block < n:
                for q in range(8):
                    place += np.uint64(ranked[0, block + np.uint64(q)] < ranked[0, k])
                block += np.uint64(8)
            items[place] = ranked[1, k]
    return int(longest)
