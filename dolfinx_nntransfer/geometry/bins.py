"""Points sorted into a regular grid of bins. A crowded bin holds a finer grid of its own."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.vectors import (
    Matrix,
    Vector,
    add,
    combine,
    dot,
    greater,
    lesser,
    project,
    row,
)
from dolfinx_nntransfer.jit import helper, kernel

# Bins per point: more leave fewer points to test, and more rows to visit.
_BINS = 2
# Bins are this much narrower along x, where a row of them is scanned in one go.
_NARROWER = 4.0
# More points than this make a bin crowded.
_CROWD = 32
# Grids are refined until they have sorted each point this many times, on average.
_PASSES = 6
# If a box meets more bins than this, it pays to clip each row to the window.
_MANY = 96
# A bundle has this many rows of bins along y and z: its points should fit into the cache.
_BUNDLE = 16
# So do this many points, which need no bundles.
_CACHED = 2**17


class Bins(NamedTuple):
    """Grid 0 covers all points. The bins of a grid follow each other, with x running fastest."""

    x: np.ndarray  # (n, 3): the points, bin after bin.
    order: np.ndarray  # (n,) their indices.
    frames: np.ndarray  # (grids, 4, 3): low corner, high corner, a bin's widths, their reciprocals.
    sizes: np.ndarray  # (grids, 6): bins along each axis, first bin, first point, end of points.
    starts: np.ndarray  # For each bin, its first place in `x`.
    finer: np.ndarray  # For each bin, its own grid, or 0.


class Window(NamedTuple):
    """The x in a box for which Y = matrix (x - origin) + shift has 0 <= Y <= ends, d . Y <= top."""

    dim: int  # Only so many entries of Y count.
    low: Vector
    high: Vector
    matrix: Matrix
    origin: Vector
    shift: Vector
    ends: Vector
    diagonal: Vector  # d
    top: float


def create_bins(points: np.ndarray, chosen: np.ndarray, shape: np.ndarray) -> Bins:
    """Sort some of the points, (n, 3), for windows whose boxes have about this ``shape``, (3,)."""
    count = len(chosen)
    grids = _PASSES * count // _CROWD + 1  # Pages that are not written cost nothing.
    bins = Bins(
        np.empty((count, 3)),
        chosen.astype(np.int32),
        np.empty((grids, 4, 3)),
        np.empty((grids, 6), np.int64),
        *np.empty((2, _PASSES * _BINS * count + grids + 1), np.int32),
    )
    used = _sort(points, shape / [_NARROWER, 1, 1], np.empty((2, count), np.int32), bins)
    return bins._replace(frames=bins.frames[:used], sizes=bins.sizes[:used])


def visiting_order(bins: Bins, x: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    """An order of the cells ``x[nodes]`` in which those that follow each other share bins."""
    order = np.arange(len(nodes), dtype=np.int32)
    if len(bins.x) > _CACHED:
        starts = np.zeros(np.prod(bins.sizes[0, 1:3] // _BUNDLE + 1) + 1, np.int32)
        _sort_by_bundle(bins, x, nodes, np.empty_like(order), starts, order)
    return order


@kernel
def _sort_by_bundle(
    bins: Bins,
    x: np.ndarray,
    nodes: np.ndarray,
    bundles: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
) -> None:
    """A stable counting sort of the cells, by the bundle of their first node, to ``order``."""
    for cell in range(len(nodes)):
        _, y, z = row(x, np.uint32(nodes[cell, 0]))
        j, k = _bin(bins, 0, 1, y) // _BUNDLE, _bin(bins, 0, 2, z) // _BUNDLE
        bundles[cell] = k * (bins.sizes[0, 1] // _BUNDLE + 1) + j
        starts[bundles[cell] + 1] += 1
    for bundle in range(1, len(starts)):
        starts[bundle] += starts[bundle - 1]
    for cell in range(len(nodes)):
        order[starts[bundles[cell]]] = cell
        starts[bundles[cell]] += 1


@helper
def _bin(bins: Bins, grid: int, axis: int, x: float) -> int:
    """The bin along one axis that is nearest to a coordinate."""
    if bins.sizes[grid, axis] == 1:
        return 0
    place = (x - bins.frames[grid, 0, axis]) * bins.frames[grid, 3, axis]
    return int(min(max(place, 0.0), bins.sizes[grid, axis] - 1.0))


@helper
def _lay_out(points: np.ndarray, shape: np.ndarray, bins: Bins, grid: int) -> None:
    """Fit at most `_BINS` bins per point, of the given shape, into the box of a grid's points."""
    frame, first, end = bins.frames[grid], bins.sizes[grid, 4], bins.sizes[grid, 5]
    low, high = (np.inf, np.inf, np.inf), (-np.inf, -np.inf, -np.inf)
    for i in range(first, end):
        point = row(points, bins.order[i])
        low, high = lesser(low, point), greater(high, point)
    for a in range(3):
        frame[0, a], frame[1, a] = low[a], high[a]
        frame[2, a] = max(high[a] - low[a], 0.0) / shape[a]
    longest, most = max(frame[2, 0], frame[2, 1], frame[2, 2], 1e-290), _BINS * max(end - first, 1)
    x, y, z = frame[2, 0] / longest, frame[2, 1] / longest, frame[2, 2] / longest
    width = max((x * y * z / most) ** (1 / 3), np.sqrt(max(x * y, x * z, y * z) / most), 1 / most)
    for a in range(3):
        count = bins.sizes[grid, a] = max(int(frame[2, a] / longest / width), 1)
        frame[2, a] = (high[a] - low[a]) / count
        frame[3, a] = 1 / frame[2, a]


@kernel
def _sort(points: np.ndarray, shape: np.ndarray, work: np.ndarray, bins: Bins) -> int:
    """A counting sort for each grid, coarse ones first; returns their number. work is (2, n)."""
    order, sizes, starts = bins.order, bins.sizes, bins.starts
    sizes[0, 4], sizes[0, 5] = 0, len(order)
    grid, grids, offset, room = 0, 1, 0, (_PASSES - 1) * len(order)
    while grid < grids:
        _lay_out(points, shape, bins, grid)
        nx, ny, nz = row(sizes, grid)
        sizes[grid, 3], first, end = offset, sizes[grid, 4], sizes[grid, 5]
        last = offset + nx * ny * nz
        for b in range(offset, last + 1):
            starts[b] = bins.finer[b] = 0
        for i in range(first, end):
            x, y, z = row(points, order[i])
            line = _bin(bins, grid, 2, z) * ny + _bin(bins, grid, 1, y)
            b = offset + line * nx + _bin(bins, grid, 0, x)
            work[0, i], work[1, i] = b, order[i]
            starts[b] += 1
        total = first
        for b in range(offset, last + 1):
            count = starts[b]
            if _CROWD < count <= min(room, end - first - 1):
                sizes[grids, 4], sizes[grids, 5], bins.finer[b] = total, total + count, grids
                grids, room = grids + 1, room - count
            total += count
            starts[b] = total
        for i in range(end - 1, first - 1, -1):
            starts[work[0, i]] -= 1
            order[starts[work[0, i]]] = work[1, i]
        grid, offset = grid + 1, last + 1
    for i in range(len(order)):
        bins.x[i, 0], bins.x[i, 1], bins.x[i, 2] = row(points, order[i])
    return grids


@helper
def meets(bins: Bins, grid: int, low: Vector, high: Vector) -> bool:
    """Whether a box meets that of a grid."""
    met = True
    for a in range(3):
        met &= (low[a] <= bins.frames[grid, 1, a]) & (high[a] >= bins.frames[grid, 0, a])
    return met


@helper
def points_in(bins: Bins, window: Window, stack: np.ndarray, places: np.ndarray) -> int:
    """Write the places of a window's points to ``places``, (n,), and return their number.

    A few points beyond the window's box may be among them. ``stack`` has room for all grids.
    """
    low, high, starts = window.low, window.high, bins.starts
    grid, depth, count = np.uint64(0), 0, np.uint64(0)
    while True:
        i0, i1 = _bin(bins, grid, 0, low[0]), _bin(bins, grid, 0, high[0]) + 1
        j0, j1 = _bin(bins, grid, 1, low[1]), _bin(bins, grid, 1, high[1]) + 1
        k0, k1 = _bin(bins, grid, 2, low[2]), _bin(bins, grid, 2, high[2]) + 1
        many = (i1 - i0) * (j1 - j0) * (k1 - k0) > _MANY
        for k in range(k0, k1):
            for j in range(j0, j1):
                line = bins.sizes[grid, 3] + (k * bins.sizes[grid, 1] + j) * bins.sizes[grid, 0]
                first, end = _clip_row(bins, grid, j, k, window) if many else (i0, i1)
                first, end = line + max(first, i0), line + min(end, i1)
                while first < end:
                    start, stop = starts[np.uint64(first)], starts[np.uint64(end)]
                    if stop - start <= _CROWD:
                        first = end
                    else:  # Go bin by bin.
                        finer, first = bins.finer[first], first + 1
                        stop = start if finer else starts[first]
                        if finer and meets(bins, finer, low, high):
                            stack[depth], depth = finer, depth + 1
                    for place in range(np.uint64(start), np.uint64(stop)):
                        if _holds(window, row(bins.x, place)):
                            places[count] = place
                            count += np.uint64(1)
        if not depth:
            return int(np.int64(count))
        depth -= 1
        grid = np.uint64(stack[depth])


@helper
def _coordinates(window: Window, x: Vector) -> Vector:
    return add(project(window.matrix, add(x, -1.0, window.origin)), 1.0, window.shift)


@helper
def _holds(window: Window, x: Vector) -> bool:
    Y, least, left = _coordinates(window, x), np.inf, window.top
    for a in range(window.dim):
        least, left = min(least, Y[a], window.ends[a] - Y[a]), left - window.diagonal[a] * Y[a]
    return min(least, left) >= 0


@helper
def _clip_row(bins: Bins, grid: int, j: int, k: int, window: Window) -> tuple[int, int]:
    """The range of the bins of a row that can meet the window."""
    frame, (a, b, c), d = bins.frames[grid], window.matrix, window.diagonal
    y, z = frame[0, 1] + (j + 0.5) * frame[2, 1], frame[0, 2] + (k + 0.5) * frame[2, 2]
    Y, low, high = _coordinates(window, (window.origin[0], y, z)), -np.inf, np.inf
    slopes, values = (a, b, c, combine(window.matrix, d)), (Y[0], Y[1], Y[2], dot(d, Y))
    ends = window.ends[0], window.ends[1], window.ends[2], window.top
    for side in range(4):
        slope = slopes[side]
        spread = (abs(slope[1]) * frame[2, 1] + abs(slope[2]) * frame[2, 2]) / 2
        least, most = -spread - values[side], ends[side] + spread - values[side]
        if slope[0]:
            least, most = least / slope[0], most / slope[0]
            low, high = max(low, min(least, most)), min(high, max(least, most))
        elif least > 0 or most < 0:
            return 0, 0
    low, high = window.origin[0] + low, window.origin[0] + high
    return _bin(bins, grid, 0, low), _bin(bins, grid, 0, high) + 1 if low <= high else 0
