"""Where in its host cell a point is evaluated, and whether it counts as inside the mesh."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.pullback import (
    Cells,
    create_work,
    excess,
    load,
    pull_back,
    push_forward,
)
from dolfinx_nntransfer.geometry.vectors import (
    Matrix,
    Vector,
    add,
    combine,
    dot,
    dual,
    project,
    row,
    subtract,
)
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads

# A point counts as inside within this share of the longest edge of the nearest boundary facet.
MARGIN = 0.25
# A cell's basis is extended fully up to one cell height, and not at all from this many on:
# beside thin wall cells, the closest point is safer than a long extrapolation.
_EXTENSION = 2.0
IN_CELL, NEAR, OUTSIDE = 0, 1, 2


class Placement(NamedTuple):
    """Points in their host cells."""

    cells: np.ndarray  # (n,) int32
    X: np.ndarray  # (n, 3) reference coordinates; beyond the cell for points that are NEAR.
    x: np.ndarray  # (n, 3) where to evaluate: for points OUTSIDE, the closest point of the mesh.
    state: np.ndarray  # (n,) int8: IN_CELL, NEAR or OUTSIDE.


def place(
    cells: Cells, hosts: np.ndarray, x: np.ndarray, tolerance: float, padding: float, embedded: bool
) -> Placement:
    """Place points in their hosts. ``embedded`` says that the mesh is a curve or a surface."""
    result = Placement(hosts, np.empty_like(x), np.empty_like(x), np.empty(len(x), np.int8))

    def run(start: int, stop: int) -> None:
        work = create_work(cells.reference)
        _place(cells, x, tolerance, padding, embedded, start, stop, work, result)

    in_threads(run, len(x), 5e-8)
    return result


@kernel
def _place(
    cells: Cells,
    points: np.ndarray,
    tolerance: float,
    padding: float,
    embedded: bool,
    start: int,
    stop: int,
    work: np.ndarray,
    result: Placement,
) -> None:
    reference = cells.reference
    for p in range(start, stop):
        cell, x, state = np.int64(result.cells[p]), row(points, p), IN_CELL
        origin = load(cells, cell, work)
        X, residual, inverse = pull_back(reference, work, subtract(x, origin), True)
        gap = np.sqrt(dot(residual, residual))
        if gap > tolerance:
            extended = add(X, 1.0, project(inverse, residual))
            margin = MARGIN * _longest_edge(cells, cell, extended, inverse, embedded)
            state = NEAR if gap <= max(margin, padding) else OUTSIDE
            share = min(max(_EXTENSION - excess(reference, extended), 0.0), 1.0)
            # Padding may admit points from far off a surface, where nothing can be known.
            if state == OUTSIDE or (embedded and gap > margin):
                share = 0.0
            closest, x = subtract(x, residual), add(x, share - 1, residual)
            extended = X
            for _ in range(4 if share else 0):
                image, tangents = push_forward(reference, work, extended)
                left = subtract(subtract(x, origin), image)
                extended = add(extended, 1.0, project(dual(tangents, reference.dim), left))
            X, x = (extended, x) if excess(reference, extended) <= _EXTENSION else (X, closest)
        result.X[p, 0], result.X[p, 1], result.X[p, 2] = X
        result.x[p, 0], result.x[p, 1], result.x[p, 2] = x
        result.state[p] = state


@helper
def _longest_edge(cells: Cells, cell: int, X: Vector, inverse: Matrix, embedded: bool) -> float:
    """The longest edge of the facet that X is farthest beyond; of the cell if ``embedded``."""
    reference, facet, farthest = cells.reference, 0, -np.inf
    for f in range(len(reference.facets)):
        normal = combine(inverse, row(reference.facets, f))
        beyond = dot(row(reference.facets, f), X) - reference.facets[f, 3]
        if beyond / np.sqrt(dot(normal, normal)) > farthest:
            facet, farthest = f, beyond / np.sqrt(dot(normal, normal))
    longest = 0.0
    for e in range(len(reference.edges)):
        start, end, members = reference.edges[e, 0], reference.edges[e, 1], reference.members[facet]
        edge = subtract(
            row(cells.x, cells.nodes[cell, start]), row(cells.x, cells.nodes[cell, end])
        )
        # The end of an interval has no edge; it keeps a little room for rounded input.
        weight = 1.0 if embedded or members >> start & members >> end & 1 else 1e-5
        longest = max(longest, weight * np.sqrt(dot(edge, edge)))
    return longest
