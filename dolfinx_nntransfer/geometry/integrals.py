"""Integrals of products of monomials over the fragments of pairs of simplices."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.blocks import Blocks
from dolfinx_nntransfer.geometry.clipping import Cuts, Point, barycentric, edges_of
from dolfinx_nntransfer.geometry.monomials import Recursion, recursion, rule
from dolfinx_nntransfer.geometry.vectors import add, combine, subtract
from dolfinx_nntransfer.jit import helper, kernel

# Monomials are formed at about this many points at once, in vector registers: more spill out of the
# cache, fewer leave the loops short.
_POINTS = 256


class _Work(NamedTuple):
    """Work space. The last axis runs over points."""

    coordinates: np.ndarray  # (8, points): barycentric in the source, then in the target.
    source: np.ndarray  # (monomials of all degrees, points),
    target: np.ndarray  # and the target's, times the weights.


class Integrator:
    """Integrates a target's monomials against a source's. Each thread needs its own."""

    def __init__(self, dim: int, degree: int, source_degree: int, columns: np.ndarray) -> None:
        """``columns``, (sources, monomials) int32, numbers the monomials; they may share one."""
        self._tables = recursion(dim, degree), recursion(dim, source_degree)
        self._rule, self._columns = rule(dim, degree + source_degree), columns
        self._places = np.full(columns.max(initial=0) + 1, -1, np.int32)
        target, source = self._tables
        points = max(_POINTS, len(self._rule)) + 4  # Rows a power of two apart share cache lines.
        self._work = _Work(
            *(np.zeros((n, points)) for n in (8, len(source.axes), len(target.axes)))
        )
        self._work.source[0] = 1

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
        _integrate(cuts, slots, target, source, self._rule, self._work, values)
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
    target: Recursion,
    source: Recursion,
    points: np.ndarray,
    work: _Work,
    values: np.ndarray,
) -> None:
    """values[slots[pair, a], b] += source monomial a times target monomial b over the overlap.

    The integrals are in units of the target's volume. ``points`` is the `rule`.
    """
    count, step, pair = cuts.fragments[len(slots)], work.source.shape[1] // len(points), 0
    for first in range(0, count, step):
        last, at = min(first + step, count), pair
        for fragment in range(first, last):
            at += fragment >= cuts.fragments[at + 1]
            _place(cuts, np.uint64(fragment), np.uint64(at), points, fragment - first, work)
        _monomials(source, work.coordinates[:4], work.source, (last - first) * len(points))
        _monomials(target, work.coordinates[4:], work.target, (last - first) * len(points))
        sources, targets = work.source[-source.size :], work.target[-target.size :]
        for each in range(pair, at + 1):
            start = (max(cuts.fragments[each], first) - first) * len(points)
            stop = (min(cuts.fragments[each + 1], last) - first) * len(points)
            _add_products(sources, targets, start, stop, slots[each], values)
        pair = at


@helper
def _place(cuts: Cuts, fragment: int, pair: int, points: np.ndarray, at: int, work: _Work) -> None:
    """Write a fragment's points in the coordinates of both simplices, and their weights."""
    vertices, frame = cuts.vertices[fragment], cuts.frames[pair]
    start = vertices[0, 1], vertices[0, 2], vertices[0, 3]
    edges = (
        subtract((vertices[1, 1], vertices[1, 2], vertices[1, 3]), start),
        subtract((vertices[2, 1], vertices[2, 2], vertices[2, 3]), start),
        subtract((vertices[3, 1], vertices[3, 2], vertices[3, 3]), start),
    )
    origin, axes = edges_of(frame, 3)
    out, weight = work.coordinates, cuts.weights[fragment]
    for g in range(len(points)):
        p = np.uint64(at * len(points) + g)
        X = add(start, 1.0, combine(edges, (points[g, 1], points[g, 2], points[g, 3])))
        out[0, p], out[1, p], out[2, p], out[3, p] = barycentric(X)
        out[4, p], out[5, p], out[6, p], out[7, p] = barycentric(add(origin, 1.0, combine(axes, X)))
        work.target[0, p] = weight * points[g, 4]


@helper
def _monomials(table: Recursion, coordinates: np.ndarray, values: np.ndarray, count: int) -> None:
    """Fill the rows of ``values`` from the first, at so many points."""
    for j in range(1, len(values)):
        value, parent, factor = values[j], values[table.parents[j]], coordinates[table.axes[j]]
        for p in range(count):
            value[p] = parent[p] * factor[p]


@helper
def _add_products(
    first: np.ndarray, second: np.ndarray, start: int, stop: int, rows: np.ndarray, sums: np.ndarray
) -> None:
    """sums[rows[a], b] += first[a, start:stop] . second[b, start:stop], two by four at a time."""
    height, width = len(first), len(second)
    for a in range(0, height, 2):
        f, g = first[np.uint64(a)], first[np.uint64(min(a + 1, height - 1))]
        for b in range(0, width, 4):
            h, i = second[np.uint64(b)], second[np.uint64(min(b + 1, width - 1))]
            j = second[np.uint64(min(b + 2, width - 1))]
            k = second[np.uint64(min(b + 3, width - 1))]
            fh = fi = fj = fk = gh = gi = gj = gk = 0.0
            for p in range(np.uint64(start), np.uint64(stop)):
                fh, fi, fj, fk = (
                    fh + f[p] * h[p],
                    fi + f[p] * i[p],
                    fj + f[p] * j[p],
                    fk + f[p] * k[p],
                )
                gh, gi, gj, gk = (
                    gh + g[p] * h[p],
                    gi + g[p] * i[p],
                    gj + g[p] * j[p],
                    gk + g[p] * k[p],
                )
            _add_four(sums[np.uint32(rows[a])], b, (fh, fi, fj, fk))
            if a + 1 < height:
                _add_four(sums[np.uint32(rows[a + 1])], b, (gh, gi, gj, gk))


@helper
def _add_four(sums: np.ndarray, start: int, terms: Point) -> None:
    for i in range(4):
        if start + i < len(sums):
            sums[np.uint64(start + i)] += terms[i]
