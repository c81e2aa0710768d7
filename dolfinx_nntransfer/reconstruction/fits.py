"""Fitting the local network on each patch, and what it adds at the patch's points.

The network s is the samples' linear trend plus units fitted to what is left. For a point x in a
cell with basis b, the unlimited correction is

    s(x) - sum_j b_j (u_j - residual * (u_j - s(x_j))).

With ``residual`` 1 this is s - I_h s, which vanishes at the nodes. With 0 the result is s(x)
itself, which is steadier for elements whose own interpolation amplifies errors: those of high
degree, and those that extrapolate towards their vertices. Beyond its cell every element does, so
there the residual falls with the square of the Lebesgue function, sum_j |b_j|. On uneven cells, one
below 1 falls too.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, length, span
from dolfinx_nntransfer.geometry.vectors import Vector, add, dot, row
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.rbf.cholesky import create_matrix, padded
from dolfinx_nntransfer.rbf.frame import detrend, enclose, flatten, in_frame, stretch, trend_weights
from dolfinx_nntransfer.rbf.network import CONE, factorise, normalise, own_unit, unit_row
from dolfinx_nntransfer.reconstruction.checks import CHECKS, order_samples, solve_and_check
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.patches import Patches
from dolfinx_nntransfer.reconstruction.polynomials import gather
from dolfinx_nntransfer.reconstruction.unevenness import edge_moments, valence_variance

# Right-hand sides solved at once.
BATCH = 64
# Beyond this squared radius in its frame, a patch knows nothing of a point.
REACH2 = 2.5
# Within their cells, the Lebesgue function of linear and quadratic elements is at most this.
_LEBESGUE = 2.0
# On wholly uneven cells an element amplifies more, so 1 - residual grows by this many times itself.
_UNEVEN_LOSS = 3.0
# The edges round this many vertices of a patch give the shape of its cells.
_SHAPING = 16


class Network(NamedTuple):
    """The settings of the local network."""

    dim: int
    gdim: int
    narrow: float
    ridge: float
    residual: float
    thin: float  # See `trend_weights`.
    aspect: float  # See `stretch`.
    irregular: float  # The share that the ridge rises by for each unit of `valence_variance`.


class Points(NamedTuple):
    """Where the network is evaluated."""

    cells: np.ndarray  # (points,) owning cells
    x: np.ndarray  # (points, 3)
    basis: np.ndarray  # (points, nodes per cell)


class Problem(NamedTuple):
    """Patches, the points in each, and the network."""

    graph: Graph
    patches: Patches
    members: AdjacencyList  # The points of each patch.
    points: Points
    network: Network


class Fitted(NamedTuple):
    """What the limiter starts from."""

    corrections: np.ndarray  # (points in the order of the patches, columns), unlimited.
    errors: np.ndarray  # (patches, columns): the error indicator, infinite if there is no fit.
    ranges: np.ndarray  # (patches, columns, 2): the least and the largest sample.


def create_fitted(problem: Problem, columns: int) -> Fitted:
    """Room for the results, with no correction yet."""
    count, points = len(problem.patches.inner), len(problem.members.items)
    return Fitted(
        np.zeros((points, columns)), np.empty((count, columns)), np.empty((count, columns, 2))
    )


class Work(NamedTuple):
    """One thread's space for one patch of n samples. `prepare` fills it, up to the probes' rows."""

    nodes: np.ndarray  # (n,) the samples, in the order of the factor.
    slots: np.ndarray  # The inverse of `nodes`, by coincident dof.
    x: np.ndarray  # (3, n)
    z: np.ndarray  # (4, n): the samples in the frame; see `normalise`.
    frame: np.ndarray
    settings: np.ndarray  # The patch's own ridge times the residual, and its cone.
    factor: np.ndarray  # (n, n)
    priors: np.ndarray  # (CHECKS,): k(x, x) of the probes.
    rows: np.ndarray  # (CHECKS + right-hand sides, n), first k(x) of the probes.
    own: np.ndarray  # The slots of the nodes of one point's cell.
    row: np.ndarray  # (n,)


def create_work(problem: Problem, rows: int) -> Work:
    """Space for the largest patch."""
    width = padded(int(np.diff(problem.patches.samples.starts).max(initial=0)))
    return Work(
        nodes=np.empty(width, np.int32),
        slots=np.empty(len(problem.graph.x), np.int32),
        x=np.empty((3, width)),
        z=np.zeros((4, width)),
        frame=np.empty((7, 3)),
        settings=np.empty(2),
        factor=create_matrix(width),
        priors=np.empty(CHECKS),
        rows=np.empty((CHECKS + rows, width)),
        own=np.empty(problem.graph.cell_nodes.shape[1], np.int32),
        row=np.empty(width),
    )


def on_patches(
    problem: Problem, run: Callable[[int, int], None], factorisations: float = 1
) -> None:
    """Call ``run(first, end)`` on ranges of patches, in threads if that pays."""
    count = len(problem.patches.inner)
    seconds = 5e-9 * (len(problem.patches.samples.items) / max(count, 1)) ** 2
    in_threads(run, count, factorisations * seconds)


@helper
def prepare(problem: Problem, p: int, work: Work) -> bool:
    """Fill ``work`` for patch p; False if it has no network."""
    graph, patches, network = problem.graph, problem.patches, problem.network
    n = length(patches.samples, p)
    if n <= network.dim + 1:
        return False
    order_samples(patches, p, work.nodes)
    for i in range(n):
        work.slots[graph.coincident[work.nodes[i]]] = i
    gather(graph.x, work.nodes, 0, n, work.x)
    shape_frame(problem, p, work.frame)
    enclose(work.x, n, work.z, work.frame)
    vertices = patches.vertices.items[patches.vertices.starts[p] : patches.vertices.starts[p + 1]]
    one_layer = patches.thin[p] and network.dim == network.gdim
    if one_layer:
        flatten(work.z, n, work.frame)
    ridge = network.ridge * (1 + network.irregular * valence_variance(graph, vertices))
    uneven = patches.unevenness[p] ** 2
    # A flattened network cannot stand in for the element across the wall.
    lost = 0.0 if one_layer else min((1 - network.residual) * (1 + _UNEVEN_LOSS * uneven), 1.0)
    work.settings[0] = ridge * (1 - lost)
    work.settings[1] = cone = CONE * uneven
    normalise(work.z, n)
    if not factorise(work.z, n, network.narrow, cone, ridge, work.factor):
        return False
    for k in range(CHECKS):
        x = row(patches.probes[p], k)
        z = in_frame(work.frame, x[0], x[1], x[2])
        unit_row(z, work.z, 0, n, network.narrow, cone, work.rows[k])
        work.priors[k] = own_unit(z, network.narrow)
        if network.dim < network.gdim:
            # A probe lies off a curved surface. The last samples stand in, each by its pivot.
            last = max(n - 1 - k, 0)
            work.priors[k] = work.factor[last, last] ** 2
            for i in range(n):
                work.rows[k, i] = 0.0
    return True


@helper
def shape_frame(problem: Problem, p: int, frame: np.ndarray) -> None:
    """Stretch a frame by the sum of d d^T over the edges d round the first vertices of patch p.

    The cells shape the frame, and not the patch: a thin wall that is blown up to a ball would sag
    between its faces.
    """
    graph, vertices, moments = problem.graph, problem.patches.vertices, frame[4:]
    m0 = m1 = m2 = (0.0, 0.0, 0.0)
    for at in range(vertices.starts[p], min(vertices.starts[p + 1], vertices.starts[p] + _SHAPING)):
        own = edge_moments(graph, np.int64(vertices.items[at]))
        m0, m1, m2 = add(m0, 1.0, own[0]), add(m1, 1.0, own[1]), add(m2, 1.0, own[2])
    for a in range(3):
        moments[0, a], moments[1, a], moments[2, a] = m0[a], m1[a], m2[a]
    stretch(problem.network.dim, problem.network.aspect, frame)


@helper
def features(
    problem: Problem, point: int, n: int, work: Work, units: np.ndarray
) -> tuple[bool, Vector]:
    """The parts of a point's correction, ``units . w + offset . slope - basis . rest[work.own]``.

    Here ``rest`` is the samples less their trend, and w = K^-1 rest.

    Returns:
        Whether the patch reaches the point, and the offset. Fills ``units[:n]`` and ``work.own``.
    """
    graph, points, network = problem.graph, problem.points, problem.network
    offset = z = in_frame(work.frame, points.x[point, 0], points.x[point, 1], points.x[point, 2])
    unit_row(z, work.z, 0, n, network.narrow, work.settings[1], units)
    lebesgue = 0.0
    for j in range(len(work.own)):
        lebesgue += abs(points.basis[point, j])
    kept = work.settings[0] / max(lebesgue / _LEBESGUE, 1.0) ** 2
    for j in range(len(work.own)):
        slot = work.own[j] = work.slots[graph.coincident[graph.cell_nodes[points.cells[point], j]]]
        weight = points.basis[point, j]
        units[slot] += kept * weight  # u_j - s(x_j) = ridge w_j.
        offset = add(offset, -weight, (work.z[0, slot], work.z[1, slot], work.z[2, slot]))
    return dot(z, z) <= REACH2, offset


@helper
def centre(
    table: np.ndarray, c: int, nodes: np.ndarray, rest: np.ndarray, extremes: np.ndarray
) -> None:
    """Put column c of ``nodes``, less its mean, in ``rest``, and its range in ``extremes[:2]``."""
    low, high, total, n = np.inf, -np.inf, 0.0, len(nodes)
    level = table[nodes[0], c] if n else 0.0
    for i in range(n):
        value = table[np.uint32(nodes[i]), c]
        low, high, rest[i] = min(low, value), max(high, value), value - level
        total += value - level
    mean = total / max(n, 1)
    for i in range(n):
        rest[i] -= mean
    extremes[0], extremes[1] = low, high


@helper
def load(
    table: np.ndarray, c: int, nodes: np.ndarray, rest: np.ndarray, extremes: np.ndarray
) -> None:
    """`centre` for moments, whose signs say nothing: no mean, and a range symmetric about zero."""
    largest = 0.0
    for i in range(len(nodes)):
        rest[i] = table[np.uint32(nodes[i]), c]
        largest = max(largest, abs(rest[i]))
    extremes[0], extremes[1] = -largest, largest


def fit_once(problem: Problem, table: np.ndarray) -> Fitted:
    """Fit every patch to real values, (nodes, columns), and keep no factor."""
    columns = table.shape[1]
    fitted = create_fitted(problem, columns)

    def run(first: int, end: int) -> None:
        work = create_work(problem, columns)
        rests, slopes = np.empty_like(work.rows[CHECKS:]), np.empty((columns, 3))
        _fit_once(problem, table, first, end, work, rests, slopes, fitted)

    on_patches(problem, run)
    return fitted


@kernel
def _fit_once(
    problem: Problem,
    table: np.ndarray,
    first: int,
    end: int,
    work: Work,
    rests: np.ndarray,
    slopes: np.ndarray,
    fitted: Fitted,
) -> None:
    """For patches ``first`` to ``end``: w = K^-1 rest, the checks of rest, and `features` of w.

    ``rests``, (columns, n), and ``slopes``, (columns, 3), are work space.
    """
    samples, columns, weights = problem.patches.samples, table.shape[1], work.rows[CHECKS:]
    for p in range(first, end):
        n, ready = length(samples, p), prepare(problem, p, work)
        nodes = work.nodes[:n] if ready else samples.items[samples.starts[p] :][:n]
        for c in range(columns):
            centre(table, c, nodes, rests[c], fitted.ranges[p, c])
            fitted.errors[p, c] = np.inf
        if not ready:
            continue
        scales = trend_weights(work.z, n, problem.network.thin)
        for c in range(columns):
            detrend(work.z, n, scales, rests[c], slopes[c])
            for i in range(n):
                weights[c, i] = rests[c, i]
        solve_and_check(work.factor, n, work.priors, work.rows, fitted.errors[p])

        for at in span(problem.members, p):
            point = np.int64(problem.members.items[at])
            reached, offset = features(problem, point, n, work, work.row)
            for c in range(columns if reached else 0):
                total = 0.0
                for i in range(n):
                    total += work.row[i] * weights[c, i]
                for j in range(len(work.own)):
                    total -= problem.points.basis[point, j] * rests[c, work.own[j]]
                fitted.corrections[at, c] = total + dot(row(slopes, c), offset)
