"""The raw correction and the leave-one-out errors as stored weights, for reuse.

Reuse is bound by memory, so weights are single precision. The linear part of a patch's values is
taken out first, in double precision, and comes back through extra columns: rounding is then
relative to the little that is left.

A patch with n samples holds rows of ``_width(n)`` numbers: first its linear polynomials, then a
row for each check, then one for each point. The last two kinds end in their answers to the first.
"""

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, length
from dolfinx_nntransfer.geometry.vectors import dot, row
from dolfinx_nntransfer.jit import helper, kernel, prefetch
from dolfinx_nntransfer.parallel.threads import in_threads, serial_blas
from dolfinx_nntransfer.rbf.lapack import inverse_column, substitute
from dolfinx_nntransfer.reconstruction.fits import (
    CHECKS,
    REACH2,
    Problem,
    Raw,
    Work,
    centre,
    check_count,
    create_work,
    features,
    prepare,
    seconds_per_patch,
    trend_weights,
)
from dolfinx_nntransfer.reconstruction.patches import Patches

# Weights are fetched this many numbers early: more hides more latency, and crowds the cache.
_AHEAD = 4096


class Weights:
    """The weights of all patches. Puts the patches' samples in the order of the weights."""

    def __init__(self, problem: Problem) -> None:
        patches, points, self._linear = problem.patches, problem.points, problem.gdim
        self._patches, self._points = patches, points
        counts = np.diff(patches.samples.starts)
        widths = (counts + 10) & -8
        self._widest = int(widths.max(initial=0))
        rows = self._linear + CHECKS + np.diff(points.starts)
        self._starts = np.concatenate([[0], (rows * widths).cumsum()])
        self._data = np.zeros(self._starts[-1], np.float32)
        self._fitted = np.zeros(len(counts), bool)

        def run(start: int, stop: int) -> None:
            work = create_work(problem, 1)
            places = np.empty((len(work.rows), 3))
            _store(problem, start, stop, work, places, self._starts, self._data, self._fitted)

        with serial_blas():
            in_threads(run, len(counts), 3 * seconds_per_patch(problem))

    def _layout(self) -> tuple:
        return self._patches, self._points, self._linear, self._starts, self._data, self._fitted

    def apply(self, table: np.ndarray, raw: Raw) -> None:
        """The same as `fit_once`."""

        def run(start: int, stop: int) -> None:
            work = np.empty(self._widest), np.empty(self._widest, np.float32)
            _apply(*self._layout(), table, start, stop, *work, raw)

        count = len(self._fitted)
        in_threads(run, count, 3e-10 * table.shape[1] * len(self._data) / max(count, 1))

    def matrix(self, points: int, nodes: int) -> scipy.sparse.coo_array:
        """The raw correction of one column, (points, nodes)."""
        sizes = np.diff(self._patches.samples.starts) * np.diff(self._points.starts) * self._fitted
        values, (rows, columns) = np.empty(sizes.sum()), np.empty((2, sizes.sum()), np.int32)
        _entries(*self._layout(), values, rows, columns)
        return scipy.sparse.coo_array((values, (rows, columns)), shape=(points, nodes))


@helper
def _width(n: int) -> int:
    return (n + 3 + 7) & -8


@kernel
def _store(
    problem: Problem,
    first: int,
    end: int,
    work: Work,
    places: np.ndarray,
    starts: np.ndarray,
    data: np.ndarray,
    fitted: np.ndarray,
) -> None:
    graph, samples, linear, rows = problem.graph, problem.patches.samples, problem.gdim, work.rows
    z = work.z
    for p in range(first, end):
        fitted[p] = prepare(problem, p, work)
        if not fitted[p]:
            continue
        n, checks = length(samples, p), check_count(problem.patches, p)
        block, width = data[starts[p] : starts[p + 1]], _width(n)
        for i in range(n):
            samples.items[samples.starts[p] + i] = work.nodes[i]
        scales = trend_weights(z, n)
        for m in range(linear):
            for i in range(n):
                block[m * width + i] = np.sqrt(scales[m]) * z[m, i]

        total, base = checks + length(problem.points, p), problem.points.starts[p] - checks
        for batch in range(0, total, len(rows)):
            count = min(len(rows), total - batch)
            for r in range(count):
                k, place = batch + r, (0.0, 0.0, 0.0)
                if k < checks:
                    for i in range(n):
                        rows[r, i] = 0.0
                    inverse_column(work.factor, n - 1 - k, n, rows[r])
                else:
                    point = np.int64(problem.points.items[base + k])
                    place = features(problem, point, n, work, rows[r])
                places[r, 0], places[r, 1], places[r, 2] = place
            halfway = max(checks - batch, 0)  # The checks have had their forward solve.
            substitute(work.factor, n, rows[halfway:], count - halfway, False)
            substitute(work.factor, n, rows, count, True)
            for r in range(count):
                k, line = batch + r, rows[r]
                if dot(row(places, r), row(places, r)) > REACH2:
                    continue
                scale = 1 / line[n - 1 - k] if k < checks else 1.0
                for j in range(0 if k < checks else problem.basis.shape[1]):
                    point = np.int64(problem.points.items[base + k])
                    slot = work.slots[graph.coincident[graph.cell_nodes[problem.cells[point], j]]]
                    line[slot] -= problem.basis[point, j]
                    for m in range(linear):
                        places[r, m] -= problem.basis[point, j] * z[m, slot]
                out = block[(linear + k) * width :]
                for i in range(n):
                    out[i] = scale * line[i]
                # The trend's own correction, and the row's answer to the rounding of its storage.
                for m in range(linear):
                    norm, rounded, product = np.sqrt(scales[m]), block[m * width :], 0.0
                    for i in range(n):
                        product += line[i] * (rounded[i] - norm * z[m, i])
                    out[n + m] = scale * (product + norm * places[r, m])


@kernel
def _apply(
    patches: Patches,
    points: AdjacencyList,
    linear: int,
    starts: np.ndarray,
    data: np.ndarray,
    fitted: np.ndarray,
    table: np.ndarray,
    first: int,
    end: int,
    values: np.ndarray,
    singles: np.ndarray,
    raw: Raw,
) -> None:
    samples = patches.samples
    for p in range(first, end):
        n, checks = length(samples, p), check_count(patches, p)
        block, width = data[starts[p] : starts[p + 1]], _width(n)
        for c in range(table.shape[1]):
            centre(table, c, samples.items, samples.starts[p], n, values, raw, p)
            if not fitted[p]:
                continue
            for i in range(n, width):
                values[i] = 0.0
            for m in range(linear):
                product, polynomial = 0.0, block[m * width :]
                for i in range(width):
                    product += polynomial[i] * values[i]
                for i in range(width):
                    values[i] -= product * polynomial[i]
                values[n + m] = product
            scale, error = max(raw.patches[p, c, 1] - raw.patches[p, c, 0], 1e-300), 0.0
            inverse = 1 / scale
            for i in range(width):
                singles[i] = values[i] * inverse
            for k in range(checks + length(points, p)):
                total, line = np.float32(0), block[(linear + k) * width :]
                for i in range(0, width, 16):
                    prefetch(line, _AHEAD + i)
                for i in range(width):
                    total += line[i] * singles[i]
                if k < checks:
                    error = max(error, scale * abs(total))
                else:
                    raw.corrections[points.starts[p] + k - checks, c] = scale * total
            raw.patches[p, c, 2] = error


@kernel
def _entries(
    patches: Patches,
    points: AdjacencyList,
    linear: int,
    starts: np.ndarray,
    data: np.ndarray,
    fitted: np.ndarray,
    values: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
) -> None:
    """The weights that `_apply` amounts to, with the linear part and the mean folded in."""
    at = 0
    for p in range(len(fitted)):
        n, checks = length(patches.samples, p), check_count(patches, p)
        block, width = data[starts[p] : starts[p + 1]], _width(n)
        nodes = patches.samples.items[patches.samples.starts[p] :]
        for k in range(length(points, p) if fitted[p] else 0):
            line, out = block[(linear + checks + k) * width :], values[at:]
            for i in range(n):
                out[i] = line[i]
                rows[at + i], columns[at + i] = points.items[points.starts[p] + k], nodes[i]
            for m in range(linear - 1, -1, -1):
                factor, polynomial = np.float64(line[n + m]), block[m * width :]
                for i in range(n):
                    factor -= out[i] * polynomial[i]
                for i in range(n):
                    out[i] += factor * polynomial[i]
            mean = 0.0
            for i in range(n):
                mean += out[i] / n
            for i in range(n):
                out[i] -= mean
            at += n
