"""The unlimited correction and the checks as stored weights, for reuse.

Reuse is bound by memory, so weights are single precision. The linear part of a patch's values is
taken out first, in double precision, and comes back through extra columns: rounding is then
relative to the little that is left.

A patch with n samples holds rows of at least n + 3 numbers: first its linear polynomials, then a
row for each check, then one for each point. The last two kinds end in their answers to the first.
The rows are dealt out to STREAMS arrays, which are read side by side.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, length, span
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.rbf.cholesky import substitute
from dolfinx_nntransfer.rbf.frame import trend_weights
from dolfinx_nntransfer.reconstruction.checks import CHECKS, order_samples, probes_to_checks
from dolfinx_nntransfer.reconstruction.fits import (
    BATCH,
    Fitted,
    Problem,
    Work,
    centre,
    create_fitted,
    create_work,
    features,
    load,
    on_patches,
    prepare,
)
from dolfinx_nntransfer.reconstruction.weight_cache import STREAMS, WeightCache


class Blocks(NamedTuple):
    """The rows of patch p begin at ``starts[p]`` in each stream, and each is ``widths[p]`` long."""

    samples: AdjacencyList  # In the order of the weights.
    members: AdjacencyList
    centred: bool  # Whether the samples' mean is taken out, as no row holds the constant.
    linear: int
    starts: np.ndarray
    widths: np.ndarray  # 0 for a patch without a network.
    data: np.ndarray  # The streams, one after the other.
    cached: np.ndarray  # Whether a patch's rows are there from an earlier call.
    # (points, linear or 0), added to the rows' answers. An element of moments holds only some of
    # the trend, so these are large and must cancel in double precision.
    answers: np.ndarray


class Weights:
    """The weights of all patches.

    Attributes:
        size: How many there are in each stream.
    """

    def __init__(
        self,
        problem: Problem,
        moments: tuple[int, Callable[[int, int, Blocks], None]] | None = None,
        cache: tuple[WeightCache, np.ndarray] | None = None,
    ) -> None:
        """For ``moments``: the size of the trend, and what writes a range of patches.

        For values, there may be a ``cache``, with the key of each patch.
        """
        samples, network = problem.patches.samples, problem.network
        linear, write = moments or (network.gdim, functools.partial(_store_values, problem))
        widths = (np.diff(samples.starts) + max(linear, 3) + 7) & -8
        heights = (linear + CHECKS + np.diff(problem.members.starts) + STREAMS - 1) // STREAMS
        sizes, self._highest = heights * widths, int(heights.max(initial=0))
        self.size = int(sizes.sum())
        if cache:
            data, starts, cached = cache[0].place(cache[1], sizes)
        else:
            data, starts = np.zeros(STREAMS * self.size, np.float32), sizes.cumsum() - sizes
            cached = np.zeros(len(sizes), bool)
        self._problem, self._widest = problem, int(widths.max(initial=0))
        self._blocks = Blocks(
            samples=samples._replace(items=samples.items.copy()),
            members=problem.members,
            centred=moments is None,
            linear=linear,
            starts=starts,
            widths=widths,
            data=data,
            cached=cached,
            answers=np.zeros((len(problem.members.items), linear if moments else 0)),
        )
        on_patches(problem, lambda first, end: write(first, end, self._blocks), 2)
        if cache:
            new = ~cached & (widths > 0)
            cache[0].keep(cache[1][new], starts[new])

    def apply(self, table: np.ndarray) -> Fitted:
        """The same as `fit_once`."""
        fitted, count = create_fitted(self._problem, table.shape[1]), len(self._blocks.widths)

        def run(first: int, end: int) -> None:
            singles = (np.empty(n, np.float32) for n in (self._widest, STREAMS * self._highest))
            _apply(self._blocks, table, first, end, np.empty(self._widest), *singles, fitted)

        in_threads(run, count, 5e-10 * table.shape[1] * self.size / max(count, 1))
        return fitted

    def transpose(self, values: np.ndarray, table: np.ndarray) -> None:
        """Add the transposed correction of (points, columns) to (nodes, columns)."""
        _transpose(self._blocks, values, np.empty(self._widest), table)

    def matrix(self, plain: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """The finite element's matrix, (points, nodes), plus the correction of one column."""
        blocks, graph = self._blocks, self._problem.graph
        sizes = (np.diff(blocks.samples.starts) * (blocks.widths > 0)).repeat(
            np.diff(blocks.members.starts)
        )
        counts, corrected = np.diff(plain.indptr).astype(np.int64), blocks.members.items[sizes > 0]
        counts[corrected] = sizes[sizes > 0]
        starts = np.append(0, counts.cumsum())
        patch = np.arange(len(blocks.widths)).repeat(np.diff(blocks.samples.starts))
        order = np.argsort(patch * len(graph.x) + blocks.samples.items)
        result = np.empty(starts[-1], np.int32), np.empty(starts[-1])
        nodes, weights = (
            a.reshape(len(counts), graph.cell_nodes.shape[1]) for a in (plain.indices, plain.data)
        )
        others = np.setdiff1d(np.arange(len(counts)), corrected, assume_unique=True)
        places = starts[others, None] + np.arange(nodes.shape[1])
        result[0][places], result[1][places] = nodes[others], weights[others]
        slots, line = np.empty(len(graph.x), np.int32), np.empty(self._widest)
        _entries(blocks, self._problem, order, slots, line, starts, *result)
        starts = starts.astype(np.int32) if starts[-1] < 2**31 else starts
        matrix = scipy.sparse.csr_array((*result[::-1], starts), shape=plain.shape)
        # Of coincident dofs, only one is a sample.
        unsampled = graph.coincident[nodes] != nodes
        unsampled[others] = False
        if not unsampled.any():
            return matrix
        where = np.nonzero(unsampled)[0], nodes[unsampled]
        return matrix + scipy.sparse.csr_array((weights[unsampled], where), plain.shape)


@helper
def row_start(blocks: Blocks, p: int, k: int) -> int:
    """Where row k of patch p begins in ``blocks.data``."""
    stream = len(blocks.data) // STREAMS * (k % STREAMS)
    return stream + blocks.starts[p] + k // STREAMS * blocks.widths[p]


def _store_values(problem: Problem, first: int, end: int, blocks: Blocks) -> None:
    offsets = np.empty((BATCH, 4))
    own = np.empty((BATCH, problem.graph.cell_nodes.shape[1]), np.int32)
    _store(problem, first, end, create_work(problem, BATCH - CHECKS), offsets, own, blocks)


@kernel
def _store(
    problem: Problem,
    first: int,
    end: int,
    work: Work,
    offsets: np.ndarray,
    own: np.ndarray,
    blocks: Blocks,
) -> None:
    """Write the rows of patches ``first`` to ``end``: K^-1 units - basis for a point.

    For a batch of points, ``offsets``, (batch, 4), and ``own`` keep what `features` gives.
    """
    members, rows, z = problem.members, work.rows, work.z
    for p in range(first, end):
        if not (blocks.cached[p] or prepare(problem, p, work)):
            blocks.widths[p] = 0
            continue
        order_samples(problem.patches, p, blocks.samples.items[blocks.samples.starts[p] :])
        if blocks.cached[p]:
            continue
        n = length(blocks.samples, p)
        scales = trend_weights(z, n, problem.network.thin)
        for m in range(blocks.linear):
            out = blocks.data[row_start(blocks, p, m) :]
            for i in range(n):
                out[i] = np.sqrt(scales[m]) * z[m, i]

        total, base = CHECKS + length(members, p), members.starts[p] - CHECKS
        for batch in range(0, total, len(rows)):
            count, checks = min(len(rows), total - batch), max(CHECKS - batch, 0)
            for r in range(count):
                reached, offset = True, (0.0, 0.0, 0.0)
                if r >= checks:
                    point = np.int64(members.items[base + batch + r])
                    reached, offset = features(problem, point, n, work, rows[r])
                    for j in range(len(work.own)):
                        own[r, j] = work.own[j]
                offsets[r, 0], offsets[r, 1], offsets[r, 2] = offset
                offsets[r, 3] = reached
            substitute(work.factor, n, rows, count, False)
            if checks:
                probes_to_checks(work.priors, rows, n)
            substitute(work.factor, n, rows, count, True)
            for r in range(count):
                if not offsets[r, 3]:
                    continue
                line, out = rows[r], blocks.data[row_start(blocks, p, blocks.linear + batch + r) :]
                for j in range(len(work.own) if r >= checks else 0):
                    line[own[r, j]] -= problem.points.basis[members.items[base + batch + r], j]
                for i in range(n):
                    out[i] = line[i]
                # The trend's own correction, and the row's answer to the rounding of its storage.
                for m in range(blocks.linear):
                    norm, rounded, product = (
                        np.sqrt(scales[m]),
                        blocks.data[row_start(blocks, p, m) :],
                        0.0,
                    )
                    for i in range(n):
                        product += line[i] * (rounded[i] - norm * z[m, i])
                    out[n + m] = product + norm * offsets[r, m]


@kernel
def _apply(
    blocks: Blocks,
    table: np.ndarray,
    first: int,
    end: int,
    values: np.ndarray,
    single: np.ndarray,
    totals: np.ndarray,
    fitted: Fitted,
) -> None:
    """Multiply the rows of patches ``first`` to ``end`` by their samples of (nodes, columns).

    ``values`` and ``single``, (n,), are work space for samples less their trend, and ``totals`` for
    a product with each row.
    """
    samples, columns = blocks.samples, table.shape[1]
    for p in range(first, end):
        n, width = length(samples, p), blocks.widths[p]
        points = blocks.linear + CHECKS
        for c in range(columns):
            extremes = fitted.ranges[p, c]
            if blocks.centred:
                centre(table, c, samples.items[samples.starts[p] :][:n], values, extremes)
            else:
                load(table, c, samples.items[samples.starts[p] :][:n], values, extremes)
            fitted.errors[p, c] = np.inf
            if not width:
                continue
            for i in range(n, width):
                values[i] = 0.0
            for m in range(blocks.linear):
                product, polynomial = 0.0, blocks.data[row_start(blocks, p, m) :]
                for i in range(width):
                    product += polynomial[i] * values[i]
                for i in range(width):
                    values[i] -= product * polynomial[i]
                values[n + m] = product
            scale, error = max(extremes[1] - extremes[0], 1e-300), 0.0
            inverse = 1 / scale
            for i in range(width):
                single[i] = values[i] * inverse
            _multiply(blocks, p, points + length(blocks.members, p), single, totals)
            for k in range(blocks.linear, points):
                error = max(error, scale * np.abs(totals[np.uint64(k)]))
            fitted.errors[p, c] = error
            for k in range(length(blocks.members, p)):
                at = np.uint64(blocks.members.starts[p] + k)
                correction = scale * totals[np.uint64(points + k)]
                for m in range(blocks.answers.shape[1]):
                    correction += blocks.answers[at, m] * values[np.uint64(n + m)]
                fitted.corrections[at, c] = correction


@helper
def _multiply(blocks: Blocks, p: int, count: int, x: np.ndarray, totals: np.ndarray) -> None:
    """totals[k] = row k . x, for the ``count`` rows of patch p: one of each stream at a time."""
    data, stream = blocks.data, np.uint64(len(blocks.data) // STREAMS)
    start, width = np.uint64(blocks.starts[p]), np.uint64(blocks.widths[p])
    for k in range(0, count, STREAMS):
        a = b = c = d = np.float32(0)
        for i in range(width):
            first, third = start + i, start + i + stream + stream
            a, b = a + data[first] * x[i], b + data[first + stream] * x[i]
            c, d = c + data[third] * x[i], d + data[third + stream] * x[i]
        totals[k], totals[k + 1], totals[k + 2], totals[k + 3] = a, b, c, d
        start += width


@helper
def _add_row(blocks: Blocks, p: int, at: int, factor: float, line: np.ndarray) -> None:
    """Add ``factor`` times the stored row of member ``at`` of patch p to ``line``."""
    k = blocks.linear + CHECKS + np.int64(at) - blocks.members.starts[p]
    stored = blocks.data[row_start(blocks, p, k) :]
    for i in range(blocks.widths[p]):
        line[i] += factor * stored[i]
    for m in range(blocks.answers.shape[1]):
        line[length(blocks.samples, p) + m] += factor * blocks.answers[at, m]


@helper
def _fold(blocks: Blocks, p: int, line: np.ndarray) -> None:
    """From a row on what `_apply` leaves of the samples to a row on the samples, ``line[:n]``."""
    n, mean = length(blocks.samples, p), 0.0
    for m in range(blocks.linear - 1, -1, -1):
        factor, polynomial = line[n + m], blocks.data[row_start(blocks, p, m) :]
        for i in range(n):
            factor -= line[i] * polynomial[i]
        for i in range(n):
            line[i] += factor * polynomial[i]
    for i in range(n if blocks.centred else 0):
        mean += line[i]
    for i in range(n):
        line[i] -= mean / n


@kernel
def _transpose(blocks: Blocks, values: np.ndarray, line: np.ndarray, table: np.ndarray) -> None:
    """table += W^T values, for (nodes, columns) and (points, columns). ``line`` is work space."""
    for p in range(len(blocks.widths)):
        nodes = blocks.samples.items[blocks.samples.starts[p] : blocks.samples.starts[p + 1]]
        for c in range(table.shape[1] if blocks.widths[p] else 0):
            for i in range(len(line)):
                line[i] = 0.0
            for at in span(blocks.members, p):
                _add_row(blocks, p, at, values[blocks.members.items[at], c], line)
            _fold(blocks, p, line)
            for i in range(len(nodes)):
                table[nodes[i], c] += line[i]


@kernel
def _entries(
    blocks: Blocks,
    problem: Problem,
    order: np.ndarray,
    slots: np.ndarray,
    line: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    values: np.ndarray,
) -> None:
    """The rows of basis + W for the points that have a network, compressed, from ``starts`` on.

    ``order`` sorts the samples of each patch. ``slots``, (nodes,), and ``line`` are work space.
    """
    graph, points = problem.graph, problem.points
    for p in range(len(blocks.widths)):
        first, n = blocks.samples.starts[p], length(blocks.samples, p)
        if not blocks.widths[p]:
            continue
        for i in range(n):
            slots[blocks.samples.items[first + i]] = i
        for at in span(blocks.members, p):
            point = blocks.members.items[at]
            for i in range(blocks.widths[p]):
                line[i] = 0.0
            _add_row(blocks, p, at, 1.0, line)
            _fold(blocks, p, line)
            for j in range(points.basis.shape[1]):
                node = graph.cell_nodes[points.cells[point], j]
                if graph.coincident[node] == node:
                    line[slots[node]] += points.basis[point, j]
            row_columns, row_values = columns[starts[point] :], values[starts[point] :]
            for i in range(n):
                place = np.uint64(order[np.uint64(first + i)])
                row_columns[i] = blocks.samples.items[place]
                row_values[i] = line[place - np.uint64(first)]
