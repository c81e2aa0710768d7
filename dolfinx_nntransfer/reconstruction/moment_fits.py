"""The local network on dofs that are moments: the unit of dof l_j is l_j applied to the kernel.

So K_ij = l_i l_j k. The network s is a trend, of the element's degree and at least
linear, plus units fitted to what is left. The unlimited correction is s(x) - u_h(x), as the
element's own interpolation amplifies errors.
Each value at a point counts as one of the problem's points, and dofs are divided by their scales.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import length
from dolfinx_nntransfer.geometry.vectors import Vector, dot, row
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.rbf.cholesky import cholesky, padded, substitute
from dolfinx_nntransfer.rbf.frame import enclose, in_frame
from dolfinx_nntransfer.rbf.network import unit_row
from dolfinx_nntransfer.reconstruction.checks import put_spikes_last
from dolfinx_nntransfer.reconstruction.fits import (
    BATCH,
    REACH2,
    Fitted,
    Problem,
    Work,
    create_fitted,
    create_work,
    load,
    on_patches,
    prepare_checks,
    shape_frame,
)
from dolfinx_nntransfer.reconstruction.moment_polynomials import (
    Polynomials,
    evaluate,
    monomials,
    orthonormal_fields,
    take_out,
)
from dolfinx_nntransfer.reconstruction.weights import Blocks
from dolfinx_nntransfer.spaces.functionals import Functionals


class Moments(NamedTuple):
    """What a `Problem` needs besides, if its dofs are moments."""

    functionals: Functionals
    trend: Polynomials


class _Units(NamedTuple):
    """One thread's space for the units of a patch with n samples, of up to q points each."""

    x: np.ndarray  # (3, distinct points)
    z: np.ndarray  # The same in the frame.
    points: np.ndarray  # (q, n): which of those each sample uses,
    weights: np.ndarray  # (q, values, n): and how.
    lowest: np.ndarray  # (n + 1,): the first point of any sample from i on; last, their number.
    following: np.ndarray  # (n,): the next sample on the same entity, or -1.
    latest: np.ndarray  # For each entity its last sample so far; -1 between patches.
    kernel: np.ndarray  # (2, distinct points)
    rows: np.ndarray  # (values, n): the units at one point.
    trend: np.ndarray  # See `orthonormal_fields`.
    terms: np.ndarray


def _create_units(moments: Moments, work: Work) -> _Units:
    nodes, most, values = moments.functionals.weights.shape
    n, trend = len(work.nodes), moments.trend
    width = padded(n * most)
    return _Units(
        x=np.empty((3, width)),
        z=np.zeros((3, width)),
        points=np.empty((most, n), np.uint32),
        weights=np.empty((most, values, n)),
        lowest=np.empty(n + 1, np.int64),
        following=np.empty(n, np.int64),
        latest=np.full(nodes, -1, np.int32),
        kernel=np.empty((2, width)),
        rows=np.empty((values, n)),
        trend=np.empty((trend.size, n + trend.coefficients)),
        terms=np.empty(len(trend.axes)),
    )


@helper
def _gather(functionals: Functionals, nodes: np.ndarray, units: _Units) -> None:
    """List the distinct points of some samples, and how each sample uses them."""
    n, count = len(nodes), 0
    for i in range(n):
        node = np.uint32(nodes[i])
        before, own = units.latest[functionals.entities[node]], functionals.counts[node]
        units.latest[functionals.entities[node]], units.following[i] = i, -1
        first = count if before < 0 else np.int64(units.points[0, before])
        if before < 0:
            for k in range(own):
                for a in range(3):
                    units.x[a, count + k] = functionals.x[node, k, a]
            count += own
        else:
            units.following[before] = i
        for k in range(len(units.points)):
            units.points[k, i] = first + min(k, own - 1)
            for a in range(len(units.rows)):
                units.weights[k, a, i] = functionals.weights[node, k, a]
    units.lowest[n] = count
    for i in range(n - 1, -1, -1):
        units.lowest[i] = min(units.lowest[i + 1], np.int64(units.points[0, i]))
        units.latest[functionals.entities[nodes[i]]] = -1


@helper
def _unit_rows(z: Vector, start: int, n: int, narrow: float, units: _Units) -> None:
    """rows[a, j] = sum over k of weights[k, a, j] kernel(z, points[k, j]), for start <= j < n."""
    distinct, own, rows = units.kernel[0], units.kernel[1], units.rows
    unit_row(z, units.z, units.lowest[start], units.lowest[n], narrow, distinct)
    for a in range(len(rows)):
        for j in range(np.uint64(start), np.uint64(n)):
            rows[a, j] = 0.0
    for k in range(len(units.points)):
        for j in range(np.uint64(start), np.uint64(n)):
            own[j] = distinct[units.points[k, j]]
        for a in range(len(rows)):
            for j in range(np.uint64(start), np.uint64(n)):
                rows[a, j] += units.weights[k, a, j] * own[j]


@helper
def _assemble(
    problem: Problem, functionals: Functionals, n: int, work: Work, units: _Units
) -> None:
    """The upper triangle of K + ridge I in ``work.factor``, from each distinct point once."""
    matrix, z, done = work.factor, units.z, 0
    for i in range(n):
        for j in range(np.uint64(i), np.uint64(n)):
            matrix[i, j] = 0.0
        matrix[i, i] = problem.network.ridge
    for head in range(n):
        for k in range(functionals.counts[work.nodes[head]] * (units.points[0, head] == done)):
            _unit_rows((z[0, done], z[1, done], z[2, done]), head, n, problem.network.narrow, units)
            i, done = head, done + 1
            while i >= 0:
                for a in range(len(units.rows)):
                    weight = units.weights[k, a, i]
                    for j in range(np.uint64(i), np.uint64(n if weight else 0)):
                        matrix[np.uint64(i), j] += weight * units.rows[a, j]
                i = units.following[i]


@helper
def _prepare(problem: Problem, moments: Moments, p: int, work: Work, units: _Units) -> bool:
    """Fill ``work`` and ``units`` for patch p; False if it has no network."""
    n = length(problem.patches.samples, p)
    if n <= moments.trend.size:
        return False
    spikes = put_spikes_last(problem.patches, p, problem.network.dim, work.nodes)
    for i in range(n):
        work.slots[work.nodes[i]] = i
    _gather(moments.functionals, work.nodes[:n], units)
    shape_frame(problem, p, work.frame)
    enclose(units.x, units.lowest[n], units.z, work.frame)
    _assemble(problem, moments.functionals, n, work, units)
    if not cholesky(work.factor, n):
        return False
    orthonormal_fields(
        moments.trend, moments.functionals, work.nodes[:n], work.frame, units.terms, units.trend
    )
    constants = len(moments.trend.directions)
    for i in range(n):  # The checks' steps are in a direction that no mesh favours.
        x = row(problem.graph.x, work.nodes[i])
        work.z[0, i], work.z[1, i], work.z[2, i] = in_frame(work.frame, x[0], x[1], x[2])
        work.row[i] = 0.0
        for d in range(constants):
            work.row[i] += np.sqrt(n) * np.cos(0.6 * d) * units.trend[d, i] / constants
    prepare_checks(problem, p, spikes, work, work.row)
    return True


@helper
def _features(
    problem: Problem, moments: Moments, point: int, n: int, work: Work, units: _Units
) -> bool:
    """Whether the patch reaches a point. Fills ``units.rows``, ``units.terms`` and ``work.own``."""
    x, cell = problem.points.x, problem.points.cells[point]
    z = in_frame(work.frame, x[point, 0], x[point, 1], x[point, 2])
    _unit_rows(z, 0, n, problem.network.narrow, units)
    monomials(moments.trend, z, units.terms)
    for j in range(len(work.own)):
        work.own[j] = work.slots[problem.graph.cell_nodes[cell, j]]
    return dot(z, z) <= REACH2


def fit_moments(problem: Problem, moments: Moments, table: np.ndarray) -> Fitted:
    """Fit every patch to real dofs, (nodes, columns), and keep no factor."""
    columns = table.shape[1]
    fitted = create_fitted(problem, columns)

    def run(first: int, end: int) -> None:
        work = create_work(problem, 0)
        units = _create_units(moments, work)
        work = work._replace(rows=np.empty((columns, units.trend.shape[1])))
        _fit_once(problem, moments, table, first, end, work, units, fitted)

    on_patches(problem, run)
    return fitted


@kernel
def _fit_once(
    problem: Problem,
    moments: Moments,
    table: np.ndarray,
    first: int,
    end: int,
    work: Work,
    units: _Units,
    fitted: Fitted,
) -> None:
    """For patches ``first`` to ``end``: w = K^-1 rest, the checks, and units . w + trend - u_h.

    Each of ``work.rows`` holds one column's w, and then the coefficients of its trend.
    """
    samples, members, points = problem.patches.samples, problem.members, problem.points
    columns, weights, trend = table.shape[1], work.rows, moments.trend
    for p in range(first, end):
        n, ready = length(samples, p), _prepare(problem, moments, p, work, units)
        nodes = work.nodes[:n] if ready else samples.items[samples.starts[p] :][:n]
        for c in range(columns):
            load(table, c, nodes, weights[c], fitted.ranges[p, c])
            fitted.errors[p, c] = 0.0 if ready else np.inf
        if not ready:
            continue
        for c in range(columns):
            take_out(units.trend, trend.size, n, trend.coefficients, weights[c])
        substitute(work.factor, n, weights, columns, False)
        for c in range(columns):
            for check in work.checks:
                total = 0.0
                for i in range(n):
                    total += check[i] * weights[c, i]
                fitted.errors[p, c] = max(fitted.errors[p, c], abs(total))
        substitute(work.factor, n, weights, columns, True)

        for at in range(members.starts[p], members.starts[p + 1], len(units.rows)):
            point = np.int64(members.items[at])
            reached = _features(problem, moments, point, n, work, units)
            for c in range(columns if reached else 0):
                for a in range(len(units.rows)):
                    total = evaluate(trend, weights[c, n:], units.terms, a)
                    for i in range(n):
                        total += units.rows[a, i] * weights[c, i]
                    for j in range(len(work.own)):
                        total -= points.basis[point + a, j] * table[nodes[work.own[j]], c]
                    fitted.corrections[at + a, c] = total


def store_moments(problem: Problem, moments: Moments, first: int, end: int, blocks: Blocks) -> None:
    """Write the rows of patches ``first`` to ``end``."""
    work = create_work(problem, 2 * BATCH)
    reached = np.empty(len(work.rows), bool)
    _store(problem, moments, first, end, work, _create_units(moments, work), reached, blocks)


@kernel
def _store(
    problem: Problem,
    moments: Moments,
    first: int,
    end: int,
    work: Work,
    units: _Units,
    reached: np.ndarray,
    blocks: Blocks,
) -> None:
    """A point's row is K^-1 units - basis, and its answers are the trend fields' corrections.

    ``reached`` is work space for a batch of rows.
    """
    members, points, rows, trend = problem.members, problem.points, work.rows, units.trend
    values, linear = len(units.rows), blocks.linear
    for p in range(first, end):
        if not _prepare(problem, moments, p, work, units):
            blocks.widths[p] = 0
            continue
        n, width = length(blocks.samples, p), blocks.widths[p]
        block = blocks.data[blocks.starts[p] : blocks.starts[p + 1]]
        for i in range(n):
            blocks.samples.items[blocks.samples.starts[p] + i] = work.nodes[i]
        for m in range(linear):
            for i in range(n):
                block[m * width + i] = trend[m, i]
        substitute(work.factor, n, work.checks, blocks.checks, True)
        for k in range(blocks.checks):
            _write(work.checks[k], n, trend, block, width, linear + k)

        step = len(rows) // values * values
        for batch in range(members.starts[p], members.starts[p + 1], step):
            count = min(step, members.starts[p + 1] - batch)
            for r in range(0, count, values):
                point = np.int64(members.items[batch + r])
                inside = _features(problem, moments, point, n, work, units)
                for a in range(values):
                    reached[r + a] = inside
                    for i in range(n):
                        rows[r + a, i] = units.rows[a, i]
                    for m in range(linear if inside else 0):
                        total = evaluate(moments.trend, trend[m, n:], units.terms, a)
                        for j in range(len(work.own)):
                            total -= points.basis[point + a, j] * trend[m, work.own[j]]
                        blocks.answers[batch + r + a, m] = total
            substitute(work.factor, n, rows, count, False)
            substitute(work.factor, n, rows, count, True)
            for r in range(count):
                point = np.int64(members.items[batch + r])
                for j in range(len(work.own)):
                    node = problem.graph.cell_nodes[points.cells[point], j]
                    rows[r, work.slots[node]] -= points.basis[point, j]
                if reached[r]:
                    k = linear + blocks.checks + batch + r - members.starts[p]
                    _write(rows[r], n, trend, block, width, k)


@helper
def _write(
    line: np.ndarray,
    n: int,
    trend: np.ndarray,
    block: np.ndarray,
    width: int,
    k: int,
) -> None:
    """Store row k of a block, with its answers to the rounding of the trend's storage."""
    out = block[k * width :]
    for i in range(n):
        out[i] = line[i]
    for m in range(len(trend)):
        rounded, product = block[m * width :], 0.0
        for i in range(n):
            product += line[i] * (rounded[i] - trend[m, i])
        out[n + m] = product
