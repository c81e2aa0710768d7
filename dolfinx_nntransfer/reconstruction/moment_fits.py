"""The local network on dofs that are moments.

The network s is a trend, of the element's degree and at least linear, plus `moment_units` fitted to
what is left. The unlimited correction is s(x) - u_h(x), as the element's own interpolation
amplifies errors. Each value at a point counts as one of the problem's points, and dofs are divided
by their scales.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import length
from dolfinx_nntransfer.geometry.vectors import dot, row, subtract
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.rbf.cholesky import cholesky, substitute
from dolfinx_nntransfer.rbf.frame import enclose, in_frame
from dolfinx_nntransfer.reconstruction.checks import (
    CHECKS,
    order_samples,
    probes_to_checks,
    solve_and_check,
)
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
    shape_frame,
)
from dolfinx_nntransfer.reconstruction.moment_units import (
    Kernel,
    Units,
    assemble,
    create_units,
    gather,
    own_unit,
    unit_rows,
)
from dolfinx_nntransfer.reconstruction.polynomial_fields import (
    Polynomials,
    evaluate,
    monomials,
    orthonormal_fields,
    take_out,
)
from dolfinx_nntransfer.reconstruction.weights import Blocks, row_start
from dolfinx_nntransfer.spaces.functionals import Functionals


class Moments(NamedTuple):
    """What a `Problem` needs besides, if its dofs are moments."""

    functionals: Functionals
    trend: Polynomials
    kernel: Kernel


class _Space(NamedTuple):
    """What one thread needs beside its `Work`."""

    units: Units
    trend: np.ndarray  # See `orthonormal_fields`.
    terms: np.ndarray


def _create_space(moments: Moments, work: Work) -> _Space:
    n, trend = len(work.nodes), moments.trend
    fields = np.empty((trend.size, n + trend.coefficients))
    return _Space(create_units(moments.functionals, n), fields, np.empty(len(trend.axes)))


@helper
def _prepare(problem: Problem, moments: Moments, p: int, work: Work, space: _Space) -> bool:
    """Fill ``work`` and ``space`` for patch p; False if it has no network."""
    n = length(problem.patches.samples, p)
    if n <= moments.trend.size:
        return False
    order_samples(problem.patches, p, work.nodes)
    for i in range(n):
        work.slots[work.nodes[i]] = i
    nodes, units = work.nodes[:n], space.units
    gather(moments.functionals, nodes, units)
    shape_frame(problem, p, work.frame)
    enclose(units.x, units.lowest[n], units.z, work.frame)
    vertices = problem.patches.vertices
    x = row(problem.graph.vertex_x, np.int64(vertices.items[vertices.starts[p]]))
    seed = in_frame(work.frame, x[0], x[1], x[2])
    for i in range(n):
        x = row(problem.graph.x, nodes[i])
        offset = subtract(in_frame(work.frame, x[0], x[1], x[2]), seed)
        work.row[i] = dot(offset, offset)
    units.cone[0] = moments.kernel.cone * problem.patches.unevenness[p] ** 2
    assemble(moments.kernel, moments.functionals.counts, nodes, work.row, units, work.factor)
    if not cholesky(work.factor, n):
        return False
    orthonormal_fields(
        moments.trend, moments.functionals, work.nodes[:n], work.frame, space.terms, space.trend
    )
    for k in range(CHECKS):
        x = row(problem.patches.probes[p], k)
        z = in_frame(work.frame, x[0], x[1], x[2])
        unit_rows(moments.kernel, z, 0, n, units)
        direction = moments.trend.directions[k % len(moments.trend.directions)]
        work.priors[k] = 0.0
        for i in range(n):
            work.rows[k, i] = 0.0
        for a in range(len(direction)):
            work.priors[k] += direction[a] ** 2 * own_unit(moments.kernel, z)
            for i in range(n):
                work.rows[k, i] += direction[a] * units.rows[a, i]
    return True


@helper
def _features(
    problem: Problem, moments: Moments, point: int, n: int, work: Work, space: _Space
) -> bool:
    """Whether the patch reaches a point. Fills the units' rows, the terms and ``work.own``."""
    x, cell = problem.points.x, problem.points.cells[point]
    z = in_frame(work.frame, x[point, 0], x[point, 1], x[point, 2])
    unit_rows(moments.kernel, z, 0, n, space.units)
    monomials(moments.trend, z, space.terms)
    for j in range(len(work.own)):
        work.own[j] = work.slots[problem.graph.cell_nodes[cell, j]]
    return dot(z, z) <= REACH2


def fit_moments(problem: Problem, moments: Moments, table: np.ndarray) -> Fitted:
    """Fit every patch to real dofs, (nodes, columns), and keep no factor."""
    columns = table.shape[1]
    fitted = create_fitted(problem, columns)

    def run(first: int, end: int) -> None:
        work = create_work(problem, 0)
        space = _create_space(moments, work)
        work = work._replace(rows=np.empty((CHECKS + columns, space.trend.shape[1])))
        _fit_once(problem, moments, table, first, end, work, space, fitted)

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
    space: _Space,
    fitted: Fitted,
) -> None:
    """For patches ``first`` to ``end``: w = K^-1 rest, the checks, and units . w + trend - u_h.

    After the probes', each of ``work.rows`` holds one column's w, then its trend's coefficients.
    """
    samples, members, points = problem.patches.samples, problem.members, problem.points
    columns, weights, trend = table.shape[1], work.rows[CHECKS:], moments.trend
    for p in range(first, end):
        n, ready = length(samples, p), _prepare(problem, moments, p, work, space)
        nodes = work.nodes[:n] if ready else samples.items[samples.starts[p] :][:n]
        for c in range(columns):
            load(table, c, nodes, weights[c], fitted.ranges[p, c])
            fitted.errors[p, c] = np.inf
        if not ready:
            continue
        for c in range(columns):
            take_out(space.trend, trend.size, n, trend.coefficients, weights[c])
        solve_and_check(work.factor, n, work.priors, work.rows, fitted.errors[p])

        for at in range(members.starts[p], members.starts[p + 1], len(space.units.rows)):
            point = np.int64(members.items[at])
            reached = _features(problem, moments, point, n, work, space)
            for c in range(columns if reached else 0):
                for a in range(len(space.units.rows)):
                    total = evaluate(trend, weights[c, n:], space.terms, a)
                    for i in range(n):
                        total += space.units.rows[a, i] * weights[c, i]
                    for j in range(len(work.own)):
                        total -= points.basis[point + a, j] * table[nodes[work.own[j]], c]
                    fitted.corrections[at + a, c] = total


def store_moments(problem: Problem, moments: Moments, first: int, end: int, blocks: Blocks) -> None:
    """Write the rows of patches ``first`` to ``end``."""
    work = create_work(problem, 2 * BATCH)
    reached = np.empty(len(work.rows), bool)
    _store(problem, moments, first, end, work, _create_space(moments, work), reached, blocks)


@kernel
def _store(
    problem: Problem,
    moments: Moments,
    first: int,
    end: int,
    work: Work,
    space: _Space,
    reached: np.ndarray,
    blocks: Blocks,
) -> None:
    """A point's row is K^-1 units - basis, and its answers are the trend fields' corrections.

    ``reached`` is work space for a batch of rows.
    """
    members, points, rows, trend = problem.members, problem.points, work.rows, space.trend
    values, linear = len(space.units.rows), blocks.linear
    for p in range(first, end):
        if not _prepare(problem, moments, p, work, space):
            blocks.widths[p] = 0
            continue
        n = length(blocks.samples, p)
        for i in range(n):
            blocks.samples.items[blocks.samples.starts[p] + i] = work.nodes[i]
        for m in range(linear):
            out = blocks.data[row_start(blocks, p, m) :]
            for i in range(n):
                out[i] = trend[m, i]
        substitute(work.factor, n, rows, CHECKS, False)
        probes_to_checks(work.priors, rows, n)
        substitute(work.factor, n, rows, CHECKS, True)
        for k in range(CHECKS):
            _write(rows[k], n, trend, blocks, p, linear + k)

        step = len(rows) // values * values
        for batch in range(members.starts[p], members.starts[p + 1], step):
            count = min(step, members.starts[p + 1] - batch)
            for r in range(0, count, values):
                point = np.int64(members.items[batch + r])
                inside = _features(problem, moments, point, n, work, space)
                for a in range(values):
                    reached[r + a] = inside
                    for i in range(n):
                        rows[r + a, i] = space.units.rows[a, i]
                    for m in range(linear if inside else 0):
                        total = evaluate(moments.trend, trend[m, n:], space.terms, a)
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
                    k = linear + CHECKS + batch + r - members.starts[p]
                    _write(rows[r], n, trend, blocks, p, k)


@helper
def _write(line: np.ndarray, n: int, trend: np.ndarray, blocks: Blocks, p: int, k: int) -> None:
    """Store row k of patch p, with its answers to the rounding of the trend's storage."""
    out = blocks.data[row_start(blocks, p, k) :]
    for i in range(n):
        out[i] = line[i]
    for m in range(len(trend)):
        rounded, product = blocks.data[row_start(blocks, p, m) :], 0.0
        for i in range(n):
            product += line[i] * (rounded[i] - trend[m, i])
        out[n + m] = product
