"""Finding the closest face for points that no cell holds, among one rank's faces."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.boundary import Faces
from dolfinx_nntransfer.geometry.boxes import bulge, cell_boxes
from dolfinx_nntransfer.geometry.keys import cell_key, fraction
from dolfinx_nntransfer.geometry.placement import facing
from dolfinx_nntransfer.geometry.pullback import Cells, create_work, load, pull_back, push_forward
from dolfinx_nntransfer.geometry.search import RESOLUTION, Queries, Searchable, side_cost
from dolfinx_nntransfer.geometry.tree import (
    STACK,
    Tree,
    create_tree,
    distance2,
    members,
    next_leaf,
    start_near,
)
from dolfinx_nntransfer.geometry.vectors import (
    Vector,
    absolute,
    add,
    combine,
    cross,
    dot,
    dual,
    norm,
    row,
    scale,
    subtract,
)
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads

# Distances that differ by less than this share of themselves, and of the face, are a tie.
_TIE = 1e-5
# In a sided search, the wrong side costs this share of a cell: more than a curved fold's sag.
_LEAN = 0.5


class FaceTree(NamedTuple):
    """Faces in a tree of boxes."""

    faces: Faces
    tree: Tree
    slabs: np.ndarray  # See `next_leaf`; may have no rows.

    @classmethod
    def create(cls, cells: Cells, faces: Faces) -> FaceTree:
        """Without slabs, which only points far from the mesh need."""
        tree = create_tree(cell_boxes(cells, faces.cells, faces.masks))
        return cls(faces, tree, np.empty((0, 5)))

    def with_slabs(self, cells: Cells) -> FaceTree:
        """Also bound each node along its mean normal: in a round hole, all boxes are as near."""
        slabs = np.tile([0, 0, 0, np.inf, -np.inf], (len(self.tree.links), 1))
        _fit_slabs(cells, self.faces, self.tree, create_work(cells.reference), slabs)
        return self._replace(slabs=slabs)


def nearest_faces(
    space: Searchable, faces: FaceTree, queries: Queries, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """The closest face within ``radius`` of each point, or -1; about its distance, or infinity."""
    found, costs = np.empty(len(queries.x), np.int32), np.empty(len(queries.x))

    def run(start: int, stop: int) -> None:
        work, stack = create_work(space.cells.reference), np.empty(STACK, np.int32)
        _nearest(space, faces, queries, radius, start, stop, work, stack, found, costs)

    in_threads(run, len(found), 1e-6)
    return found, costs


@kernel
def _nearest(
    space: Searchable,
    boundary: FaceTree,
    queries: Queries,
    radius: float,
    first: int,
    last: int,
    work: np.ndarray,
    stack: np.ndarray,
    found: np.ndarray,
    costs: np.ndarray,
) -> None:
    """For points ``first:last``, the face with the least distance, (n,), and that distance.

    A tie goes to the cell on the point's side, then to the facet that faces the point.
    """
    cells, (faces, tree, slabs) = space.cells, boundary
    reference, leaf = cells.reference, 0
    for p in range(first, last):
        point, best, least, reach = row(queries.x, p), np.int64(-1), np.inf, radius
        depth = start_near(tree, max(leaf, 0), point, stack)  # Points tend to come in runs.
        while depth:
            leaf, depth = next_leaf(tree, point, reach, stack, depth, slabs)
            for i in members(tree, leaf):
                face = np.int64(tree.order[i])
                cell = np.int64(faces.cells[face])
                if distance2(tree.boxes, face, point) > reach * reach:
                    continue
                if space.regions[cell] != queries.regions[p]:
                    continue
                relative = subtract(point, load(cells, cell, work))
                X, residual, inverse = pull_back(reference, work, relative, True)
                if not norm(residual) <= reach:
                    continue
                tangents, side = push_forward(reference, work, X)[1], row(queries.sides, p)
                size = norm(subtract(row(tree.boxes[:, 3:], face), row(tree.boxes, face)))
                tie, gap = (
                    side_cost(reference, X, tangents, inverse, side, RESOLUTION),
                    norm(residual),
                )
                gap += space.sided * _LEAN * tie * min(norm(side), size)
                tie += 1e-2 * (1 - facing(reference, faces.facets[face], inverse, residual))
                key = cell_key(space.keys, cells.nodes, cell, reference.corners)
                tie += 1e-4 * fraction(key * np.uint64(2 * faces.masks[face] + 1))
                cost = gap + _TIE * tie * min(gap, size + 1e-3 * gap)
                if cost < least:
                    best, least, reach = face, cost, min(reach, cost)
        found[p], costs[p] = best, least


@helper
def _aligned_sum(total: Vector, normal: Vector) -> Vector:
    return add(total, 1.0 if dot(total, normal) >= 0 else -1.0, normal)


@kernel
def _fit_slabs(cells: Cells, faces: Faces, tree: Tree, work: np.ndarray, slabs: np.ndarray) -> None:
    """Set each node's unit vector n to the mean normal of its faces, then the range of n . x."""
    reference = cells.reference
    for node in range(len(slabs) - 1, -1, -1):
        total, child = (0.0, 0.0, 0.0), tree.links[node, 0]
        if tree.links[node, 1] < 0:
            total = _aligned_sum(row(slabs, child), row(slabs, child + 1))
        for i in members(tree, node):
            load(cells, np.int64(faces.cells[tree.order[i]]), work)
            tangents = push_forward(reference, work, reference.midpoint)[1]
            normal = cross(tangents[0], tangents[1] if reference.dim > 1 else (0.0, 0.0, 1.0))
            if faces.facets[tree.order[i]] >= 0:
                facet = row(reference.facets, faces.facets[tree.order[i]])
                normal = combine(dual(tangents, reference.dim), facet)
            total = _aligned_sum(total, scale(1 / max(norm(normal), 1e-300), normal))
        slabs[node, 0], slabs[node, 1], slabs[node, 2] = scale(1 / max(norm(total), 1e-300), total)
    for leaf in range(len(slabs)):
        for i in members(tree, leaf):
            cell, mask = np.int64(faces.cells[tree.order[i]]), faces.masks[tree.order[i]]
            node, curved = leaf, bulge(cells, cell)
            while node >= 0:
                axis = row(slabs, node)
                for j in range(reference.corners):
                    if mask >> j & 1:
                        height = dot(axis, row(cells.x, cells.nodes[cell, j]))
                        margin = dot(absolute(axis), curved)
                        slabs[node, 3] = min(slabs[node, 3], height - margin)
                        slabs[node, 4] = max(slabs[node, 4], height + margin)
                node = tree.parents[node] if node else -1
