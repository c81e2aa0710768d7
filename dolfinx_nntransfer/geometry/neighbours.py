"""Which boxes of one tree meet which of another."""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, create_lists
from dolfinx_nntransfer.geometry.tree import STACK, Tree, members
from dolfinx_nntransfer.jit import helper, kernel

Box = tuple[float, float, float, float, float, float]


def simplex_boxes(corners: np.ndarray) -> np.ndarray:
    """The box round each simplex, from (n, vertices, 3) to (n, 6)."""
    boxes = np.empty((len(corners), 6))
    _simplex_boxes(corners, boxes)
    return boxes


def leaves_of(tree: Tree) -> np.ndarray:
    """The leaves that hold something, along the curve."""
    leaves = np.flatnonzero(tree.links[:, 1] > tree.links[:, 0])
    return leaves[tree.links[leaves, 0].argsort()]


def find_neighbours(
    tree: Tree, leaves: np.ndarray, other: Tree, guess: int
) -> tuple[np.ndarray, AdjacencyList]:
    """The boxes in a run of `leaves_of` a tree, and for each the other tree's boxes that it meets.

    ``guess`` is about how many such pairs there are.
    """
    first, last = (tree.links[leaves[0], 0], tree.links[leaves[-1], 1]) if len(leaves) else (0, 0)
    while True:
        found, stack = create_lists(last - first, guess + 1), np.empty(STACK, np.int32)
        near, boxes = np.empty(guess + 1, np.int32), np.empty((guess + 1, 6))
        if _find(tree, leaves, other, stack, near, boxes, found):
            return tree.order[first:last], found._replace(items=found.items[: found.starts[-1]])
        guess = 2 * guess + 1


@kernel
def _simplex_boxes(corners: np.ndarray, boxes: np.ndarray) -> None:
    for i in range(len(corners)):
        for a in range(3):
            low = high = corners[i, 0, a]
            for vertex in range(1, corners.shape[1]):
                low, high = min(low, corners[i, vertex, a]), max(high, corners[i, vertex, a])
            boxes[i, a], boxes[i, a + 3] = low, high


@helper
def _box(boxes: np.ndarray, i: int) -> Box:
    box = boxes[np.uint64(i)]
    return box[0], box[1], box[2], box[3], box[4], box[5]


@helper
def _meet(a: Box, b: Box) -> bool:
    below = (a[0] <= b[3]) & (a[1] <= b[4]) & (a[2] <= b[5])
    return below & (b[0] <= a[3]) & (b[1] <= a[4]) & (b[2] <= a[5])


@kernel
def _find(
    tree: Tree,
    leaves: np.ndarray,
    other: Tree,
    stack: np.ndarray,
    near: np.ndarray,
    boxes: np.ndarray,
    found: AdjacencyList,
) -> bool:
    """Search once for each leaf, into ``near`` and ``boxes``; False if there is no room."""
    done = end = 0
    for leaf in leaves:
        hull, count = _box(tree.hulls, leaf), 0
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = np.int64(stack[depth])
            child = other.links[node, 0]
            if other.links[node, 1] < 0:
                for either in range(child, child + 2):
                    stack[depth] = either
                    depth += _meet(hull, _box(other.hulls, either))
                continue
            for at in members(other, node):
                if end + count + 1 >= len(near):
                    return False
                near[count], box = other.order[at], _box(other.boxes, other.order[at])
                copy = boxes[np.uint64(count)]
                copy[0], copy[1], copy[2], copy[3], copy[4], copy[5] = box
                count += _meet(hull, box)
        for at in members(tree, leaf):
            if end + count >= len(found.items):
                return False
            box = _box(tree.boxes, tree.order[at])
            for j in range(count):
                found.items[np.uint64(end)] = near[j]
                end += _meet(box, _box(boxes, j))
            done += 1
            found.starts[done] = end
    return True
