"""Integrals of products of monomials over the fragments of pairs of simplices."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.blocks import Blocks
from dolfinx_nntransfer.geometry.clipping import Cuts
from dolfinx_nntransfer.geometry.monomials import Recursion, recursion, rule
from dolfinx_nntransfer.jit import helper, kernel

# Fragments are integrated side by side, in vector registers: more spill out of the cache.
_LANES = 64


class _Lanes(NamedTuple):
    """Work space. The last axis runs over fragments."""

    vertices: np.ndarray  # (8, 4, lanes): the source's barycentric coordinates, then the target's.
    point: np.ndarray  # (8, lanes): the same at one point of the rule.
    source: np.ndarray  # (monomials of all degrees, lanes) there,
    target: np.ndarray  # and the target's, times the weight.
    sums: np.ndarray  # (source monomials, target monomials, lanes)


class Integrator:
    """Integrates a target's monomials against a source's. Each thread needs its own."""

    def __init__(self, dim: int, degree: int, source_degree: int, columns: np.ndarray) -> None:
        """``columns``, (sources, monomials) int32, numbers the monomials; they may share one."""
        self._tables = recursion(dim, degree), recursion(dim, source_degree)
        self._rule, self._columns = rule(dim, degree + source_degree), columns
        self._places = np.full(columns.max(initial=0) + 1, -1, np.int32)
        target, source = self._tables
        shapes = (8, 4), (8,), source.axes.shape, target.axes.shape, (source.size, target.size)
        self._dim, self._lanes = dim, _Lanes(*(np.zeros((*s, _LANES)) for s in shapes))

    def __call__(self, cuts: Cuts, volumes: np.ndarray) -> Blocks:
        """For each target of the given volume, a block with an entry for each of its monomials."""
        (target, source), pairs = self._tables, cuts.pairs[-1]
        if target.size == source.size == 1:
            values = cuts.shares[:pairs, :1] * volumes.repeat(np.diff(cuts.pairs))[:, None]
            return Blocks(cuts.pairs, self._columns[:, 0].take(cuts.sources[:pairs]), values)
        slots = np.empty((pairs, source.size), np.int32)
        starts, columns = np.zeros_like(cuts.pairs), np.empty(slots.size + 1, np.int32)
        _merge_columns(cuts, self._columns, self._places, slots, starts, columns)
        values = np.zeros((starts[-1], target.size))
        _integrate(cuts, slots, self._dim, target, source, self._rule, self._lanes, values)
        values *= volumes.repeat(np.diff(starts))[:, None]
        return Blocks(starts, columns[: starts[-1]], values)


@kernel
def _merge_columns(
    cuts: Cuts,
    numbers: np.ndarray,
    places: np.ndarray,
    slots: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
) -> None:
    """List each target's distinct ``columns``, and the place there of each pair's monomials.

    ``places`` is work space, -1 for each column before and after.
    """
    end = 0
    for i in range(len(starts) - 1):
        for pair in range(cuts.pairs[i], cuts.pairs[i + 1]):
            own = numbers[np.uint32(cuts.sources[pair])]
            for j in range(len(own)):
                column = np.uint32(own[j])
                new = places[column] < starts[i]
                slots[pair, j] = places[column] = end if new else places[column]
                columns[np.uint64(end)] = column
                end += new
        starts[i + 1] = end
    for at in range(end):
        places[np.uint32(columns[at])] = -1


@kernel
def _integrate(
    cuts: Cuts,
    slots: np.ndarray,
    dim: int,
    target: Recursion,
    source: Recursion,
    points: np.ndarray,
    lanes: _Lanes,
    values: np.ndarray,
) -> None:
    """values[slots[pair, a], b] += the integral of source monomial a times target monomial b."""
    count = cuts.fragments[len(slots)]
    pair = 0
    for first in range(0, count, _LANES):
        last, at = min(first + _LANES, count), pair
        for fragment in range(first, last):
            at += fragment >= cuts.fragments[at + 1]
            _load(cuts.vertices[fragment], cuts.frames[at], lanes.vertices, fragment - first)
        _sum_rule(cuts.weights[first:last], dim, target, source, points, lanes)
        for fragment in range(first, last):
            pair += fragment >= cuts.fragments[pair + 1]
            for a in range(source.size):
                entry = values[np.uint32(slots[pair, a])]
                for b in range(target.size):
                    entry[b] += lanes.sums[a, b, np.uint64(fragment - first)]


@helper
def _load(vertices: np.ndarray, frame: np.ndarray, lanes: np.ndarray, at: int) -> None:
    """Put a fragment's vertices into a lane, in the coordinates of both simplices."""
    lane = np.uint64(at)
    for v in range(4):
        a, b, c, d = vertices[v, 0], vertices[v, 1], vertices[v, 2], vertices[v, 3]
        lanes[0, v, lane], lanes[1, v, lane], lanes[2, v, lane], lanes[3, v, lane] = a, b, c, d
        rest = 1.0
        for k in range(3):
            X = (1 - b - c - d) * frame[0, k] + b * frame[1, k] + c * frame[2, k] + d * frame[3, k]
            lanes[5 + k, v, lane] = X
            rest -= X
        lanes[4, v, lane] = rest


@helper
def _sum_rule(
    weights: np.ndarray,
    dim: int,
    target: Recursion,
    source: Recursion,
    points: np.ndarray,
    lanes: _Lanes,
) -> None:
    """Fill ``lanes.sums`` from ``lanes.vertices``, for fragments of the given volumes."""
    sums = lanes.sums.flat
    for at in range(lanes.sums.size):
        sums[at] = 0.0
    for g in range(len(points)):
        a, b, c, d = points[g, 0], points[g, 1], points[g, 2], points[g, 3]
        for k in range(8):
            if k % 4 <= dim:
                x, point = lanes.vertices[k], lanes.point[k]
                for lane in range(_LANES):
                    point[lane] = a * x[0, lane] + b * x[1, lane] + c * x[2, lane] + d * x[3, lane]
        for lane in range(len(weights)):
            lanes.source[0, lane], lanes.target[0, lane] = 1.0, points[g, 4] * weights[lane]
        _monomials(source, lanes.point[:4], lanes.source)
        _monomials(target, lanes.point[4:], lanes.target)
        for i in range(source.size):
            first = lanes.source[len(lanes.source) - source.size + i]
            for j in range(target.size):
                second, total = lanes.target[len(lanes.target) - target.size + j], lanes.sums[i, j]
                for lane in range(_LANES):
                    total[lane] += first[lane] * second[lane]


@helper
def _monomials(table: Recursion, point: np.ndarray, values: np.ndarray) -> None:
    for j in range(1, len(values)):
        value, parent, factor = values[j], values[table.parents[j]], point[table.axes[j]]
        for lane in range(_LANES):
            value[lane] = parent[lane] * factor[lane]
