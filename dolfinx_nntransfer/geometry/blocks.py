"""Sparse matrices that are summed from small dense blocks, a batch at a time."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, invert, span
from dolfinx_nntransfer.jit import kernel

# Batches are merged up to this many entries: more repeat fewer rows, and need more work space.
_MERGED = 2**19
# That is worth its time only if they hold each row this often.
_REPEATED = 1.3


class Blocks(NamedTuple):
    """Block i is ``values[starts[i]:starts[i + 1]].T``, in the columns listed at those places."""

    starts: np.ndarray  # int64
    columns: np.ndarray  # int32
    values: np.ndarray  # (places, rows of a block)

    def sums(self) -> np.ndarray:
        """The sum of each block's columns, (blocks, rows of a block)."""
        sums = np.zeros((len(self.starts) - 1, self.values.shape[1]))
        np.add.at(sums, np.arange(len(sums)).repeat(np.diff(self.starts)), self.values)
        return sums


class Band(NamedTuple):
    """Some rows of a sparse matrix: ``rows[i]`` has the entries from ``starts[i]`` on."""

    rows: np.ndarray  # int32
    starts: np.ndarray  # int64
    columns: np.ndarray  # int32
    values: np.ndarray


class BlockSum:
    """Adds up blocks, and merges the rows of neighbouring batches as it goes."""

    def __init__(self, size: int) -> None:
        """For rows and columns below ``size``."""
        self._places = np.full(size, -1, np.int32)
        self._bands: list[Band] = []
        self._recent: list[Band] = []

    def add(self, blocks: Blocks, rows: np.ndarray) -> None:
        """For blocks that lie in ``rows``, (blocks, rows of a block), int32."""
        if rows.shape[1] == 1:
            self._bands.append(
                Band(rows.ravel(), blocks.starts, blocks.columns, blocks.values.ravel())
            )
            return
        self._recent.append(self._sum(blocks, rows))
        if sum(len(band.values) for band in self._recent) > _MERGED:
            self.finish()

    def finish(self) -> list[Band]:
        """The sum so far."""
        recent, self._recent = self._recent, []
        listed = np.concatenate([np.empty(0, np.int32), *(band.rows for band in recent)])
        if len(listed) > _REPEATED * len(np.unique(listed)):
            _, starts, columns, values = zip(*recent)
            starts = np.concatenate([[0], *map(np.diff, starts)]).cumsum()
            blocks = Blocks(starts, np.concatenate(columns), np.concatenate(values)[:, None])
            recent = [self._sum(blocks, listed[:, None])]
        self._bands += recent
        return self._bands

    def _sum(self, blocks: Blocks, rows: np.ndarray) -> Band:
        distinct, numbers = np.empty(rows.size, np.int32), np.empty((rows.size, 1), np.int32)
        count = _number(rows.ravel(), self._places, numbers.ravel(), distinct)
        size, starts = blocks.values.size + 1, np.zeros(count + 1, np.int64)
        band = Band(distinct[:count].copy(), starts, np.empty(size, np.int32), np.empty(size))
        _sum_blocks(blocks, invert(numbers, count), self._places, band)
        used = slice(starts[-1])
        return band._replace(columns=band.columns[used].copy(), values=band.values[used].copy())


def multiply(bands: list[Band], x: np.ndarray, size: int, transposed: bool = False) -> np.ndarray:
    """The sum of the bands, or its transpose, times real columns x: (size, columns)."""
    x, result = np.ascontiguousarray(x.T), np.zeros((x.shape[1], size))
    for band in bands:
        _multiply(band, x, transposed, result)
    return np.ascontiguousarray(result.T)


def entries(bands: list[Band]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, columns and values; those at one place add up."""
    parts = [(b.rows.repeat(np.diff(b.starts)), b.columns, b.values) for b in bands]
    none = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0)
    rows, columns, values = map(np.concatenate, zip(none, *parts))
    return rows, columns, values


@kernel
def _number(items: np.ndarray, places: np.ndarray, numbers: np.ndarray, found: np.ndarray) -> int:
    """List the distinct items in ``found`` and give each item its place there; count them."""
    count = 0
    for i in range(len(items)):
        if places[items[i]] < 0:
            places[items[i]], found[count] = count, items[i]
            count += 1
        numbers[i] = places[items[i]]
    for i in range(count):
        places[found[i]] = -1
    return count


@kernel
def _sum_blocks(blocks: Blocks, parts: AdjacencyList, places: np.ndarray, band: Band) -> None:
    """Row i of the band is the sum of the blocks' rows in list i, numbered block by block.

    ``places`` is work space, -1 for each column before and after.
    """
    height, end = np.uint32(blocks.values.shape[1]), 0
    for i in range(len(band.rows)):
        start = end
        for part in span(parts, i):
            block, row = divmod(np.uint32(parts.items[part]), height)
            for at in range(np.uint64(blocks.starts[block]), np.uint64(blocks.starts[block + 1])):
                column = np.uint32(blocks.columns[at])
                new = places[column] < start
                places[column] = place = end if new else places[column]
                band.columns[np.uint64(end)], band.values[np.uint64(end)] = column, 0.0
                band.values[np.uint64(place)] += blocks.values[at, row]
                end += new
        band.starts[i + 1] = end
    for at in range(end):
        places[np.uint32(band.columns[at])] = -1


@kernel
def _multiply(band: Band, x: np.ndarray, transposed: bool, result: np.ndarray) -> None:
    """Add the band, or its transpose, times each row of x to that row of the result."""
    for c in range(len(x)):
        for i in range(len(band.rows)):
            row, total = np.uint32(band.rows[i]), 0.0
            places = range(np.uint64(band.starts[i]), np.uint64(band.starts[i + 1]))
            if transposed:
                for at in places:
                    result[c, np.uint32(band.columns[at])] += band.values[at] * x[c, row]
            else:
                for at in places:
                    total += band.values[at] * x[c, np.uint32(band.columns[at])]
                result[c, row] += total
