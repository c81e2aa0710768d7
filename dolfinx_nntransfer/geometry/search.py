"""Finding the cell that holds, or is closest to, each point, among one rank's cells."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.keys import cell_key, fraction
from dolfinx_nntransfer.geometry.pullback import Cells, create_work, load, pull_back, push_forward
from dolfinx_nntransfer.geometry.reference import Reference
from dolfinx_nntransfer.geometry.tree import STACK, Tree, distance2, members, next_leaf, start_near
from dolfinx_nntransfer.geometry.vectors import (
    Matrix,
    Vector,
    combine,
    dot,
    dual,
    row,
    subtract,
)
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads

# The cost of a cell for a point; the least wins. It is INTERIOR if no other cell can hold the
# point, between that and zero if the point is on the cell's boundary, else about the distance.
INTERIOR = -3.0


class Queries(NamedTuple):
    """Points to locate."""

    x: np.ndarray  # (n, 3)
    sides: np.ndarray  # (n, 3) directions: between two cells, a point takes the one on this side.
    regions: np.ndarray  # (n,) int32: only cells of this region count.

    def take(self, indices: np.ndarray) -> "Queries":
        """Some of the points."""
        return Queries(*(array.take(indices, 0) for array in self))


class Searchable(NamedTuple):
    """Cells with what a search needs."""

    cells: Cells
    tree: Tree
    keys: np.ndarray  # For each node.
    regions: np.ndarray  # For each cell.
    tolerance: float  # Distances up to this are rounding.


def cell_boxes(cells: Cells) -> tuple[np.ndarray, int, np.ndarray]:
    """A box round each cell; the first cell that has no volume, or -1; a box round all vertices."""
    boxes, hull = np.empty((len(cells.nodes), 6)), np.repeat([np.inf, -np.inf], 3)
    return boxes, _cell_boxes(cells, create_work(cells.reference), boxes, hull), hull


def search(space: Searchable, queries: Queries, radius: float) -> tuple[np.ndarray, np.ndarray]:
    """The best cell within ``radius`` of each point, or -1, and its cost, or infinity."""
    found, costs = np.empty(len(queries.x), np.int32), np.empty(len(queries.x))

    def run(start: int, stop: int) -> None:
        work, stack = create_work(space.cells.reference), np.empty(STACK, np.int32)
        _search(space, queries, radius, start, stop, work, stack, found, costs)

    in_threads(run, len(found), 4e-7)
    return found, costs


@kernel
def _cell_boxes(cells: Cells, work: np.ndarray, boxes: np.ndarray, hull: np.ndarray) -> int:
    x, nodes, reference = cells
    degenerate = -1
    for cell in range(len(nodes) - 1, -1, -1):
        magnitude = 0.0
        for a in range(3):
            low, high, bulge = np.inf, -np.inf, 0.0
            for j in range(reference.corners):
                low, high = min(low, x[nodes[cell, j], a]), max(high, x[nodes[cell, j], a])
            for m in range(len(reference.bulge)):
                total = 0.0
                for j in range(nodes.shape[1]):
                    total += reference.bulge[m, j] * (x[nodes[cell, j], a] - low)
                bulge = max(bulge, abs(total))
            boxes[cell, a], boxes[cell, a + 3] = low - bulge, high + bulge
            hull[a], hull[a + 3] = min(hull[a], low), max(hull[a + 3], high)
            magnitude = max(magnitude, -low, high)
        load(cells, cell, work)
        a, b, c = dual(push_forward(reference, work, reference.midpoint)[1], reference.dim)
        # The dual vectors' lengths are the reciprocals of the cell's heights.
        if not (dot(a, a) + dot(b, b) + dot(c, c)) * (4e-16 * magnitude) ** 2 < 1:
            degenerate = cell
    return degenerate


@kernel
def _search(
    space: Searchable,
    queries: Queries,
    radius: float,
    first: int,
    last: int,
    work: np.ndarray,
    stack: np.ndarray,
    found: np.ndarray,
    costs: np.ndarray,
) -> None:
    cells, tree, tolerance = space.cells, space.tree, space.tolerance
    reference, confined, leaf = cells.reference, radius > tolerance, 0
    for p in range(first, last):
        point, best, least, reach = row(queries.x, p), np.int64(-1), np.inf, radius
        depth = start_near(tree, max(leaf, 0), point, stack)  # Points tend to come in runs.
        while depth and least > INTERIOR:
            leaf, depth = next_leaf(tree, point, reach, stack, depth)
            for i in members(tree, leaf):
                cell = np.int64(tree.order[i])
                if distance2(tree.boxes, cell, point) > reach * reach:
                    continue
                if space.regions[cell] != queries.regions[p]:
                    continue
                relative = subtract(point, load(cells, cell, work))
                X, residual, inverse = pull_back(reference, work, relative, confined)
                gap2 = dot(residual, residual)
                if not gap2 <= reach * reach:
                    continue
                against = _against(reference, X, inverse, row(queries.sides, p), tolerance)
                if against > 1:
                    continue
                if against < 0 and gap2 <= tolerance * tolerance:
                    best, least = cell, INTERIOR
                    break
                key = cell_key(space.keys, cells.nodes, cell, reference.corners)
                tie = max(against, 0.0) + 1e-3 * fraction(key)
                cost = (
                    tie - 2 if gap2 <= tolerance * tolerance else np.sqrt(gap2) * (1 + 1e-5 * tie)
                )
                if cost < least:
                    best, least, reach = cell, cost, min(reach, max(cost, tolerance))
        found[p], costs[p] = best, least


@helper
def _against(
    reference: Reference, X: Vector, inverse: Matrix, side: Vector, tolerance: float
) -> float:
    """-1 if X is well inside the cell and 2 if it is outside.

    On the boundary: the largest cosine between ``side`` and an outward normal there, or 0.
    """
    against = -1.0
    for f in range(len(reference.facets)):
        beyond = dot(row(reference.facets, f), X) - reference.facets[f, 3]
        normal = combine(inverse, row(reference.facets, f))
        if not beyond * beyond <= tolerance * tolerance * dot(normal, normal):
            if not beyond < 0:
                return 2.0
            continue
        lengths = np.sqrt(dot(normal, normal) * dot(side, side))
        against = max(against, min(dot(normal, side) / lengths, 1.0) if lengths else 0.0, 0.0)
    return against
