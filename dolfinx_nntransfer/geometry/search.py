"""Finding the cell that holds each point, among one rank's cells.

The points are sorted into bins, and each cell collects its own. So every cell that holds a point
is seen, and the choice among them does not depend on their order or their ranks.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.bins import (
    Bins,
    Window,
    create_bins,
    meets,
    points_in,
    visiting_order,
)
from dolfinx_nntransfer.geometry.boxes import WHOLE, cell_box
from dolfinx_nntransfer.geometry.keys import cell_key, fraction
from dolfinx_nntransfer.geometry.pullback import (
    Cells,
    cell_kind,
    create_work,
    excess,
    linearise,
    load,
    of_kind,
    pull_back_from,
    push_forward,
)
from dolfinx_nntransfer.geometry.reference import Reference
from dolfinx_nntransfer.geometry.vectors import (
    Matrix,
    Vector,
    absolute,
    add,
    combine,
    dot,
    dual,
    norm,
    project,
    row,
    scale,
    subtract,
)
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads, useful_threads

# A point is on a facet within this share of the cell's height, plus the rounding of its own
# coordinates, but at most within the second share.
RESOLUTION, _COARSEST = 1e-8, 1e-2
# A sided search leaves a point to the search by distance if its `side_cost` is above this.
_ASKEW = 0.1
# A nudged search sorts points into bins as if they had moved this share of their side.
_NUDGE = 1e-3
# The weight in `side_cost` of how soon a point leaves its cell.
_LEAVING = 1e-6
# Seconds for each cell and each point.
_COST = 4e-8


class Queries(NamedTuple):
    """Points to locate."""

    x: np.ndarray  # (n, 3)
    sides: np.ndarray  # (n, 3) directions: between two cells, a point takes the one on this side.
    regions: np.ndarray  # (n,) int32: only cells of this region count.

    def take(self, indices: np.ndarray) -> Queries:
        """Some of the points."""
        return Queries(*(array.take(indices, 0) for array in self))


class Searchable(NamedTuple):
    """The cells that a rank owns, with what a search needs."""

    cells: Cells
    keys: np.ndarray  # For each node.
    regions: np.ndarray  # For each cell.
    rounding: float  # The relative error of a coordinate.
    magnitude: float  # No coordinate is larger.
    sided: bool = False  # Whether a point's side counts for more than a small distance.
    nudged: bool = False  # Whether to leave out the points that may have a better cell elsewhere.


class Found(NamedTuple):
    """The best cell for each point."""

    cells: np.ndarray  # (n,) int32, or -1.
    X: np.ndarray  # (n, 3) reference coordinates, in the cell.
    costs: np.ndarray  # (n,) from `side_cost`; NaN where it was not needed.


class _Work(NamedTuple):
    map: np.ndarray  # See `create_work`, also for the next.
    rival: np.ndarray
    stack: np.ndarray  # See `points_in`, also for the next.
    places: np.ndarray


def search(
    space: Searchable, queries: Queries, shape: np.ndarray, rated: bool, confined: bool
) -> Found:
    """Find the cells that hold points.

    Round a vertex of high valence, every cell would look at every point on it. In a nudged search
    it sees only those that lean its way. One that then stays in its cell for the length of the
    nudge has no cheaper cell, as that would have seen it too; the others are not found.

    Args:
        space: The cells.
        queries: The points.
        shape: The proportions of a typical cell's box, (3,).
        rated: Whether each point needs its cost, to compare with other ranks'.
        confined: Whether to use the slower Newton method that cannot get lost; see `pull_back`.
    """
    count = len(queries.x)
    found = Found(np.full(count, -1, np.int32), np.empty((count, 3)), np.full(count, np.nan))
    threads = useful_threads(_COST * min(count + len(space.cells.nodes), 20 * count))
    order: np.ndarray = np.arange(count, dtype=np.int32)
    if threads > 1 and count:  # Each thread takes a slab of space, and so passes over most cells.
        axis = (np.ptp(queries.x[:: count // 256 + 1], axis=0) / shape).argmax()
        order = queries.x[:, axis].argpartition(count * np.arange(threads) // threads)

    sorted_by = queries.x + _NUDGE * queries.sides if space.nudged else queries.x

    def run(first: int, end: int) -> None:
        chosen = order[count * first // threads : count * end // threads]
        bins, (x, nodes, reference) = create_bins(sorted_by, chosen, shape), space.cells
        maps = create_work(reference), create_work(reference)
        work = _Work(*maps, np.empty(len(bins.sizes), np.int32), np.empty(len(chosen), np.int32))
        visits = visiting_order(bins, x, nodes)
        _sweep(space, cell_kind(reference), visits, queries, bins, rated, confined, work, found)

    if count:
        in_threads(run, threads, 1.0)
    if space.nudged:
        found.cells[found.costs > _LEAVING / (1 + _NUDGE)] = -1
    return found


@kernel
def _sweep(
    space: Searchable,
    kind: tuple,
    visits: np.ndarray,
    queries: Queries,
    bins: Bins,
    rated: bool,
    confined: bool,
    arrays: _Work,
    found: Found,
) -> None:
    """Let each cell claim the points of ``bins`` that it holds; of two, the cheaper one wins.

    A cell holds x if X = F^-1(x) is within a tolerance of the reference cell, and x is within
    rounding of F(X). The cells take their turns in the order of ``visits``.
    """
    space = Searchable(of_kind(space.cells, kind), *space[1:])
    cells, reference, one = space.cells, space.cells.reference, (1.0, 1.0, 1.0)
    work, spare, stack, places = arrays
    for turn in range(len(visits)):
        cell = np.int64(np.uint32(visits[turn]))
        low, high = cell_box(cells, cell, WHOLE)
        extent = subtract(high, low)
        gap = RESOLUTION * (extent[0] + extent[1] + extent[2])
        padding = add(scale(gap + space.rounding * space.magnitude, one), _COARSEST, extent)
        padded = subtract(low, padding), add(high, 1.0, padding)
        if not meets(bins, 0, *padded):
            continue
        origin, centre, tangents = linearise(cells, cell, work)
        inverse = dual(tangents, reference.dim)
        window = _window(reference, work, padded, origin, centre, inverse)
        for at in range(points_in(bins, window, stack, places)):
            place = np.uint32(places[at])
            p = np.uint32(bins.order[place])
            point = subtract(row(queries.x, p) if space.nudged else row(bins.x, place), origin)
            if space.regions[cell] != queries.regions[p]:
                continue
            if reference.affine:
                X, missed = project(inverse, point), 0.0
                residual = subtract(point, combine(tangents, X))
            else:
                guess = add(reference.midpoint, 1.0, project(inverse, subtract(point, centre)))
                start = guess if reference.multilinear and not confined else reference.midpoint
                X, residual, _ = pull_back_from(reference, work, point, confined, start)
                missed = norm(project(inverse, residual))
            beyond = max(excess(reference, X), missed)
            if not (beyond <= RESOLUTION and dot(residual, residual) <= gap * gap):
                noise, distance = _noise(low, high, space.rounding), norm(residual)
                if not beyond <= _tolerance(inverse, noise):
                    continue
                if not distance * (distance - gap) <= dot(absolute(residual), noise):
                    continue
            X = _clamp(reference, X) if beyond > 0 else X
            if rated or space.sided or space.nudged or found.cells[p] >= 0:
                side = row(queries.sides, p)
                local = tangents if reference.affine else push_forward(reference, work, X)[1]
                cost = _cost(space, cell, X, local, side, _noise(low, high, space.rounding))
                if space.sided and cost > _ASKEW:
                    continue
                if found.cells[p] >= 0 and not cost < _cost_so_far(space, found, p, side, spare):
                    continue
                found.costs[p] = cost
            found.cells[p] = cell
            found.X[p, 0], found.X[p, 1], found.X[p, 2] = X


@helper
def _window(
    reference: Reference,
    work: np.ndarray,
    box: tuple[Vector, Vector],
    origin: Vector,
    centre: Vector,
    inverse: Matrix,
) -> Window:
    """A region round a cell, from the linear part of its map, with inverse K.

    The further terms c_m of the loaded map move X by at most sum_m |K c_m| extent_m.
    """
    shift = slack = (_COARSEST, _COARSEST, _COARSEST)
    if not reference.affine:
        terms = 2**reference.dim if reference.multilinear else len(reference.extents)
        for m in range(3 if reference.multilinear else 0, terms):
            slack = add(slack, reference.extents[m], absolute(project(inverse, row(work, m))))
        shift = add(subtract(reference.midpoint, project(inverse, centre)), 1.0, slack)
    ends, top = add((1.0, 1.0, 1.0), 2.0, slack), 1 + 2 * dot(reference.diagonal, slack)
    return Window(reference.dim, *box, inverse, origin, shift, ends, reference.diagonal, top)


@helper
def _noise(low: Vector, high: Vector, rounding: float) -> Vector:
    """The rounding error of each coordinate in a box."""
    return scale(rounding, (max(-low[0], high[0]), max(-low[1], high[1]), max(-low[2], high[2])))


@helper
def _tolerance(inverse: Matrix, noise: Vector) -> float:
    """How far rounding may move a point, in the reference cell."""
    total = add(add(absolute(inverse[0]), 1.0, absolute(inverse[1])), 1.0, absolute(inverse[2]))
    return min(RESOLUTION + dot(total, noise), _COARSEST)


@helper
def _clamp(reference: Reference, X: Vector) -> Vector:
    """Move a point that rounding has put beyond the reference cell onto it."""
    X = min(max(X[0], 0.0), 1.0), min(max(X[1], 0.0), 1.0), min(max(X[2], 0.0), 1.0)
    total, d = dot(reference.diagonal, X), reference.diagonal
    if total <= 1:
        return X
    return add(X, 1 / total - 1, (d[0] * X[0], d[1] * X[1], d[2] * X[2]))


@helper
def _cost(
    space: Searchable, cell: int, X: Vector, tangents: Matrix, side: Vector, noise: Vector
) -> float:
    """`side_cost`, with ties settled by the cell's key."""
    reference = space.cells.reference
    inverse = dual(tangents, reference.dim)
    key = cell_key(space.keys, space.cells.nodes, cell, reference.corners)
    cost = side_cost(reference, X, tangents, inverse, side, _tolerance(inverse, noise))
    return cost + 1e-10 * fraction(key)


@helper
def _cost_so_far(space: Searchable, found: Found, p: int, side: Vector, work: np.ndarray) -> float:
    """The cost of the cell found for point p, which is computed when it first has a rival."""
    if np.isnan(found.costs[p]):
        cell, X = np.int64(found.cells[p]), row(found.X, p)
        low, high = cell_box(space.cells, cell, WHOLE)
        load(space.cells, cell, work)
        tangents = push_forward(space.cells.reference, work, X)[1]
        found.costs[p] = _cost(space, cell, X, tangents, side, _noise(low, high, space.rounding))
    return found.costs[p]


@helper
def side_cost(
    reference: Reference,
    X: Vector,
    tangents: Matrix,
    inverse: Matrix,
    side: Vector,
    tolerance: float,
) -> float:
    """How badly a cell suits a point X that leans along ``side``; at most 3.

    The sum of: the largest cosine between ``side`` and the outward normal of a facet that X is on;
    the sine of its angle with a cell of a curve or surface; and far less, 1 / (1 + t), where
    X + t side leaves the cell. The last tells apart bodies that overlap slightly.
    """
    step, against, leaving = project(inverse, side), 0.0, 0.0
    if not dot(side, side) > 0:
        return 0.0
    for f in range(len(reference.facets)):
        normal = row(reference.facets, f)
        depth, rate = reference.facets[f, 3] - dot(normal, X), dot(normal, step)
        if rate > 0 and depth <= tolerance:
            against = max(against, rate / (norm(normal) * norm(step)))
        elif rate > 0:
            leaving = max(leaving, rate / (rate + depth))
    sine = norm(subtract(side, combine(tangents, step))) / norm(side)
    cost = against + max(sine - 10 * RESOLUTION, 0.0) + _LEAVING * leaving
    return cost if sine < 2 else 3.0  # The map may be singular at a corner.
