"""Where in its owning cell a point is evaluated, and whether it counts as inside the mesh."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.boundary import Faces
from dolfinx_nntransfer.geometry.pullback import (
    Cells,
    create_work,
    excess,
    load,
    pull_back,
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
    subtract,
)
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads

# Where meshes cover one body, a point is inside within this share of the nearest face's width.
MARGIN = 0.25
# Any point is inside within this share of its cell's longest edge, as meshes from text files need.
_LEAST_MARGIN = 1e-5
# A facet's sag admits points whose direction from it has at least this cosine with its normal.
_IN_FRONT = 0.5
_NEWTON_STEPS = 8
IN_CELL, NEAR, OUTSIDE = 0, 1, 2


class Placement(NamedTuple):
    """Points in their owning cells."""

    cells: np.ndarray  # (n,) int32
    X: np.ndarray  # (n, 3) reference coordinates; beyond the cell for points that are NEAR.
    x: np.ndarray  # (n, 3) where to evaluate: for points OUTSIDE, the closest point of the mesh.
    state: np.ndarray  # (n,) int8: IN_CELL, NEAR or OUTSIDE.


class Rule(NamedTuple):
    """What counts as inside."""

    partial: bool  # Whether the meshes may cover different bodies: then only sags give a margin.
    padding: float  # A distance within which every point does.
    rounding: float  # The relative error of a coordinate.
    embedded: bool  # Whether the mesh is a curve or a surface.
    # A cell's basis is extended fully up to this many cell heights, and not at all from twice as
    # many: beside thin wall cells, the closest point is safer than a long extrapolation.
    extension: float = 1.0


def place(cells: Cells, faces: Faces, nearest: np.ndarray, x: np.ndarray, rule: Rule) -> Placement:
    """Place points (n, 3) beside their nearest faces. Those with face -1 get cell -1."""
    count = len(x)
    states = np.full(count, OUTSIDE, np.int8)
    result = Placement(np.full(count, -1, np.int32), np.zeros((count, 3)), x.copy(), states)

    def run(start: int, stop: int) -> None:
        _place(cells, faces, nearest, rule, start, stop, create_work(cells.reference), result)

    in_threads(run, count, 2e-7)
    return result


@kernel
def _place(
    cells: Cells,
    faces: Faces,
    nearest: np.ndarray,
    rule: Rule,
    start: int,
    stop: int,
    work: np.ndarray,
    result: Placement,
) -> None:
    """Fill rows ``start:stop`` of the result, whose ``x`` holds the points."""
    reference = cells.reference
    for p in range(start, stop):
        face, x = nearest[p], row(result.x, p)
        if face < 0:
            continue
        cell = np.int64(faces.cells[face])
        origin = load(cells, cell, work)
        X, residual, inverse = pull_back(reference, work, subtract(x, origin), True)
        gap, least = norm(residual), _LEAST_MARGIN * _longest_edge(cells, cell, -1)
        state = IN_CELL
        if gap * (gap - 1e-8 * least) > rule.rounding * dot(absolute(residual), absolute(x)):
            mask = -1 if rule.embedded else np.int64(faces.masks[face])
            margin = max(MARGIN * _longest_edge(cells, cell, mask), least)
            inside, step = gap <= margin, project(inverse, residual)
            if rule.partial:
                along = combine(push_forward(reference, work, X)[1], step)
                in_front = facing(reference, faces.facets[face], inverse, along) >= _IN_FRONT
                allowed = least + faces.sags[face, 1]
                inside &= norm(subtract(residual, along)) <= allowed
                inside &= norm(along) <= allowed + in_front * faces.sags[face, 0]
            state = NEAR if inside or gap <= rule.padding else OUTSIDE
            share = min(max(2 - excess(reference, add(X, 1.0, step)) / rule.extension, 0.0), 1.0)
            # Padding may admit points from far off a surface, where nothing can be known.
            if state == OUTSIDE or (rule.embedded and gap > margin):
                share = 0.0
            closest, x = subtract(x, residual), add(x, share - 1, residual)
            X, reached = _extend(reference, work, X, subtract(x, origin)) if share else (X, False)
            x = x if reached else closest
        result.cells[p], result.state[p] = cell, state
        result.X[p, 0], result.X[p, 1], result.X[p, 2] = X
        result.x[p, 0], result.x[p, 1], result.x[p, 2] = x


@helper
def _extend(
    reference: Reference, work: np.ndarray, X: Vector, point: Vector
) -> tuple[Vector, bool]:
    """Newton's method from X to a point beyond the cell; X and False if the map folds before it."""
    extended, previous = X, np.inf
    for _ in range(_NEWTON_STEPS):
        image, tangents = push_forward(reference, work, extended)
        step = project(dual(tangents, reference.dim), subtract(point, image))
        extended = add(extended, 1.0, step)
        if norm(step) < 1e-8:
            if excess(reference, extended) <= 2:
                return extended, True
            break
        if not norm(step) < previous / 2:
            break
        previous = norm(step)
    return X, False


@helper
def facing(reference: Reference, facet: int, inverse: Matrix, direction: Vector) -> float:
    """The cosine between a direction and a facet's outward normal; 0 for facet -1."""
    normal = combine(inverse, row(reference.facets, facet))
    lengths = norm(normal) * norm(direction)
    return dot(normal, direction) / lengths if facet >= 0 and 0 < lengths < np.inf else 0.0


@helper
def _longest_edge(cells: Cells, cell: int, mask: int) -> float:
    """Among the edges of a cell between the vertices whose bits are set."""
    longest = 0.0
    for e in range(len(cells.reference.edges)):
        start, end = cells.reference.edges[e, 0], cells.reference.edges[e, 1]
        if mask >> start & mask >> end & 1:
            first = row(cells.x, cells.nodes[cell, start])
            longest = max(longest, norm(subtract(row(cells.x, cells.nodes[cell, end]), first)))
    return longest
