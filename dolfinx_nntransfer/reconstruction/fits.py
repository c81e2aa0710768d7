"""Fitting the local network on each patch, and what it adds at the patch's points.

The network s is the samples' linear trend plus units fitted to what is left. For a point x in a
cell with basis b, the raw correction is

    s(x) - sum_j b_j (u_j - residual * (u_j - s(x_j))).

With ``residual`` 1 this is s - I_h s, which vanishes at the nodes. With 0 the result is s(x)
itself, which is steadier for elements whose own interpolation amplifies errors: those of high
degree, and those that extrapolate towards their vertices.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, length, span
from dolfinx_nntransfer.geometry.vectors import Vector, dot, row
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads, serial_blas
from dolfinx_nntransfer.rbf.lapack import inverse_column, solve_rows
from dolfinx_nntransfer.rbf.network import (
    factorise,
    fit_frame,
    in_frame,
    padded,
    to_frame,
    unit_row,
)
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.patches import Patches
from dolfinx_nntransfer.reconstruction.polynomials import gather, orthonormalise, polynomial_count

# Samples whose leave-one-out error is taken: more are slower to reuse, fewer see less.
CHECKS = 24
# Right-hand sides solved at once.
BATCH = 64
# A patch determines a polynomial if this share of it is left after taking out the lower ones.
_DETERMINED = 0.02
# Beyond this squared radius in its frame, a patch knows nothing of a point.
REACH2 = 2.5
# The trend fades out across a surface or line: where a patch's squared spread is below this share.
_THIN = 0.1


class Problem(NamedTuple):
    """The patches, the points in each, and the network's settings."""

    graph: Graph
    patches: Patches
    points: AdjacencyList  # For each patch.
    cells: np.ndarray  # For each point, its host,
    x: np.ndarray  # its position,
    basis: np.ndarray  # and the host's basis there.
    dim: int
    gdim: int
    narrow: float
    ridge: float
    residual: float
    needed_degree: int  # A patch must determine the polynomials of this degree,
    needed_terms: int  # which are this many.


class Raw(NamedTuple):
    """What the limiter starts from."""

    corrections: np.ndarray  # (points in the order of the patches, columns)
    patches: np.ndarray  # (patches, columns, 3): least and largest sample, leave-one-out error.


class Work(NamedTuple):
    """One thread's space for one patch. Samples are in reverse, with the checked ones last."""

    nodes: np.ndarray
    slots: np.ndarray  # The inverse of `nodes`.
    z: np.ndarray
    frame: np.ndarray
    factor: np.ndarray
    rows: np.ndarray
    row: np.ndarray
    q: np.ndarray
    last: np.ndarray


def create_work(problem: Problem, columns: int) -> Work:
    """Space for the largest patch."""
    width = padded(int(np.diff(problem.patches.samples.starts).max(initial=0)))
    terms = polynomial_count(problem.needed_degree, problem.gdim) + 1
    return Work(
        np.empty(width, np.int32),
        np.empty(len(problem.graph.x), np.int32),
        np.zeros((3, width)),
        np.empty((7, 3)),
        np.empty((width, width)),
        np.empty((max(BATCH, columns), width)),
        np.empty(width),
        np.empty((terms, width)),
        np.empty(terms, int),
    )


@helper
def check_count(patches: Patches, p: int) -> int:
    """How many of a patch's inner samples are checked."""
    return min(CHECKS, patches.inner[p], length(patches.samples, p))


@helper
def prepare(problem: Problem, p: int, work: Work) -> bool:
    """Factorise a patch; False if it is too thin to tell more than the mesh does."""
    graph, patches, z = problem.graph, problem.patches, work.z
    start, n = patches.samples.starts[p], length(patches.samples, p)
    if n < max(problem.needed_terms, 1):
        return False
    nodes, checks = work.nodes, check_count(patches, p)
    for i in range(n):
        nodes[n - 1 - i] = patches.samples.items[start + i]
    for k in range(checks):
        i, j = n - 1 - k, n - 1 - k * patches.inner[p] // checks
        nodes[i], nodes[j] = nodes[j], nodes[i]
    for i in range(n):
        work.slots[nodes[i]] = i
    gather(graph.x, work.nodes, 0, n, z)
    outer, thick = False, False
    for at in span(patches.vertices, p):
        vertex = np.int64(patches.vertices.items[at])
        outer |= graph.on_boundary[vertex]
        for place in span(graph.neighbours, vertex):
            if thick:
                break
            thick = not graph.on_boundary[graph.neighbours.items[place]]
    if not thick:
        return False
    if outer:
        degree = problem.needed_degree
        rank = orthonormalise(z, n, problem.gdim, degree, _DETERMINED, work.q, work.last)
        if rank < problem.needed_terms:
            return False
    fit_frame(z, n, problem.dim, work.frame)
    to_frame(work.frame, z, n)
    return factorise(z, n, problem.narrow, problem.ridge, work.factor)


@helper
def trend_weights(z: np.ndarray, n: int) -> Vector:
    """A frame's axes are orthogonal on its samples, so the slope of u is ``weight[a] z[a] . u``."""
    s0 = s1 = s2 = 0.0
    for i in range(n):
        s0, s1, s2 = s0 + z[0, i] ** 2, s1 + z[1, i] ** 2, s2 + z[2, i] ** 2
    least = _THIN * max(s0, s1, s2)
    return 1 / max(s0, least), 1 / max(s1, least), 1 / max(s2, least)


@helper
def features(problem: Problem, point: int, n: int, work: Work, units: np.ndarray) -> Vector:
    """Set the row f with raw correction trend + f . w - b . u; return the point in the frame."""
    graph, x = problem.graph, problem.x
    z = in_frame(work.frame, x[point, 0], x[point, 1], x[point, 2])
    unit_row(z, work.z, 0, n, problem.narrow, units)
    for j in range(problem.basis.shape[1]):  # u_j - s(x_j) is the ridge times w_j.
        slot = work.slots[graph.coincident[graph.cell_nodes[problem.cells[point], j]]]
        units[slot] += problem.residual * problem.ridge * problem.basis[point, j]
    return z


@helper
def centre(
    table: np.ndarray,
    c: int,
    nodes: np.ndarray,
    start: int,
    n: int,
    rest: np.ndarray,
    raw: Raw,
    p: int,
) -> float:
    """Put column c of ``nodes[start:start + n]``, less its mean, in ``rest``; return the mean.

    Also notes the range of patch p, and an infinite error.
    """
    low, high, total = np.inf, -np.inf, 0.0
    level = table[nodes[start], c] if n else 0.0
    for i in range(n):
        value = table[np.uint32(nodes[np.uint64(start + i)]), c]
        low, high, rest[i] = min(low, value), max(high, value), value - level
        total += value - level
    mean = total / max(n, 1)
    for i in range(n):
        rest[i] -= mean
    raw.patches[p, c, 0], raw.patches[p, c, 1], raw.patches[p, c, 2] = low, high, np.inf
    return level + mean


def fit_once(problem: Problem, table: np.ndarray, raw: Raw, solve: bool = True) -> None:
    """Fit every patch to real values, (nodes, columns), and keep no factor.

    Without ``solve``, only the patches' ranges are found.
    """

    def run(start: int, stop: int) -> None:
        work = create_work(problem, table.shape[1])
        _fit_once(problem, table, solve, start, stop, work, np.empty((table.shape[1], 4)), raw)

    with serial_blas():
        in_threads(run, len(problem.patches.inner), seconds_per_patch(problem))


def seconds_per_patch(problem: Problem) -> float:
    """Roughly what a factorisation costs."""
    return 7e-9 * (len(problem.patches.samples.items) / max(len(problem.patches.inner), 1)) ** 2


@kernel
def _fit_once(
    problem: Problem,
    table: np.ndarray,
    solve: bool,
    first: int,
    end: int,
    work: Work,
    trends: np.ndarray,
    raw: Raw,
) -> None:
    graph, samples, columns = problem.graph, problem.patches.samples, table.shape[1]
    weights, factor, line, z = work.rows, work.factor, work.row, work.z
    for p in range(first, end):
        n, fitted = length(samples, p), solve and prepare(problem, p, work)
        nodes, start = (work.nodes, 0) if fitted else (samples.items, samples.starts[p])
        for c in range(columns):
            trends[c, 3] = centre(table, c, nodes, start, n, weights[c], raw, p)
        if not fitted:
            continue
        scales = trend_weights(z, n)
        for c in range(columns):
            for a in range(3):
                product = 0.0
                for i in range(n):
                    product += z[a, i] * weights[c, i]
                trends[c, a] = slope = scales[a] * product
                for i in range(n):
                    weights[c, i] -= slope * z[a, i]
        solve_rows(factor, n, weights, columns)

        # Leaving out sample i errs by w_i / (K^-1)_ii.
        checked = n - check_count(problem.patches, p)
        for i in range(checked, n):
            diagonal = inverse_column(factor, i, n, line)
            for c in range(columns):
                so_far = raw.patches[p, c, 2] if i > checked else 0.0
                raw.patches[p, c, 2] = max(so_far, abs(weights[c, i]) / diagonal)

        for at in span(problem.points, p):
            point = np.int64(problem.points.items[at])
            place = features(problem, point, n, work, line)
            for c in range(columns if dot(place, place) <= REACH2 else 0):
                total = dot(row(trends, c), place)
                for i in range(n):
                    total += line[i] * weights[c, i]
                for j in range(problem.basis.shape[1]):
                    node = graph.coincident[graph.cell_nodes[problem.cells[point], j]]
                    total -= problem.basis[point, j] * (table[node, c] - trends[c, 3])
                raw.corrections[at, c] = total
