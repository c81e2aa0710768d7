"""Finding the ranks that hold something near a point."""

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry.tree import (
    STACK,
    Tree,
    create_tree,
    distance2,
    members,
    next_leaf,
    outline,
    start_near,
)
from dolfinx_nntransfer.geometry.vectors import row
from dolfinx_nntransfer.jit import kernel

# Every rank knows this many boxes of every other: more boxes send fewer points in vain.
_BOXES_PER_RANK = 32


class Router:
    """The outlines of all ranks' trees. Creating one is collective."""

    def __init__(self, comm: MPI.Comm, tree: Tree) -> None:
        boxes = np.empty((comm.size * _BOXES_PER_RANK, 6))
        comm.Allgather(outline(tree, _BOXES_PER_RANK), boxes)
        filled = np.flatnonzero(boxes[:, 0] <= boxes[:, 3])
        self._tree, self._ranks = create_tree(boxes[filled]), filled // _BOXES_PER_RANK
        self._size = comm.size

    def pairs(self, points: np.ndarray, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Each (point index, rank) for which the rank has a box within ``radius``, by point."""
        pairs, count = np.empty((0, 2), np.int64), 2 * len(points) + 1
        while count > len(pairs):
            pairs, seen = np.empty((count, 2), np.int64), np.full(self._size, -1)
            stack = np.empty(STACK, np.int32)
            count = _find_pairs(self._tree, self._ranks, points, radius, seen, stack, pairs)
        return pairs[:count, 0], pairs[:count, 1]


@kernel
def _find_pairs(
    tree: Tree,
    ranks: np.ndarray,
    points: np.ndarray,
    radius: float,
    seen: np.ndarray,
    stack: np.ndarray,
    pairs: np.ndarray,
) -> int:
    """Write as many pairs as fit; return how many there are."""
    count = 0
    for p in range(len(points)):
        point = row(points, p)
        depth = start_near(tree, np.int64(0), point, stack)
        while depth:
            leaf, depth = next_leaf(tree, point, radius, stack, depth)
            for i in members(tree, leaf):
                box = tree.order[i]
                if seen[ranks[box]] != p and distance2(tree.boxes, box, point) <= radius * radius:
                    seen[ranks[box]] = p
                    if count < len(pairs):
                        pairs[count, 0], pairs[count, 1] = p, ranks[box]
                    count += 1
    return count
