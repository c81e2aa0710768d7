"""A bounding-box hierarchy, split along the Morton curve."""

from typing import Any, NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.vectors import Vector, dot, row
from dolfinx_nntransfer.jit import helper, kernel

# Boxes per leaf: larger leaves build faster, smaller ones search faster.
_LEAF = 8
# A search holds at most one node per level: 63 bits of key, then 32 halvings.
STACK = 128


class Tree(NamedTuple):
    """Boxes are rows (low, high) of six numbers. Node 0 is the root."""

    boxes: np.ndarray  # The given boxes.
    order: np.ndarray  # Their indices along the curve.
    hulls: np.ndarray  # The box of each node.
    links: np.ndarray  # (nodes, 2): a leaf's range in `order`, or (first of two children, -1).
    parents: np.ndarray


def create_tree(boxes: np.ndarray) -> Tree:
    """The hierarchy over boxes, (n, 6)."""
    keys = np.empty(len(boxes), np.uint64)
    _morton_keys(boxes, keys)
    order = keys.argsort().astype(np.int32)
    # Room for the worst case; pages that are not written cost nothing.
    hulls, links = np.empty((2 * len(boxes) + 1, 6)), np.empty((2 * len(boxes) + 1, 2), np.int32)
    parents = np.zeros(len(links), np.int32)
    size = _build(Tree(boxes, order, hulls, links, parents), keys)
    return Tree(boxes, order, hulls[:size], links[:size], parents[:size])


def outline(tree: Tree, count: int) -> np.ndarray:
    """Exactly ``count`` boxes that cover the tree; spare ones are empty."""
    nodes = [0]
    while len(nodes) < count and (inner := [n for n in nodes if tree.links[n, 1] < 0]):
        widest = max(inner, key=lambda n: (tree.hulls[n, 3:] - tree.hulls[n, :3]).sum())
        nodes.remove(widest)
        nodes += [tree.links[widest, 0], tree.links[widest, 0] + 1]
    empty = np.tile(np.repeat([np.inf, -np.inf], 3), (count - len(nodes), 1))
    return np.vstack([tree.hulls[nodes], empty])


@helper
def distance2(boxes: np.ndarray, i: int, point: Vector) -> float:
    """Squared distance from a point to a box."""
    d0 = max(boxes[i, 0] - point[0], point[0] - boxes[i, 3], 0.0)
    d1 = max(boxes[i, 1] - point[1], point[1] - boxes[i, 4], 0.0)
    d2 = max(boxes[i, 2] - point[2], point[2] - boxes[i, 5], 0.0)
    return d0 * d0 + d1 * d1 + d2 * d2


@helper
def _gap2(tree: Tree, slabs: Any, node: int, point: Vector) -> float:
    """A lower bound of the squared distance from a point to what a node holds."""
    gap2 = distance2(tree.hulls, node, point)
    if slabs is not None and len(slabs):
        height = dot(row(slabs, node), point)
        gap2 = max(gap2, max(slabs[node, 3] - height, height - slabs[node, 4], 0.0) ** 2)
    return gap2


@helper
def start_near(tree: Tree, node: int, point: Vector, stack: np.ndarray) -> int:
    """Start a search at a node's lowest ancestor that holds the point; return the depth.

    On the stack, ``~node`` stands for all of the tree that is not below that node.
    """
    while node and distance2(tree.hulls, node, point) > 0:
        node = tree.parents[node]
    stack[0], stack[1] = ~node, node
    return 2


@helper
def next_leaf(
    tree: Tree, point: Vector, radius: float, stack: np.ndarray, depth: int, slabs: Any = None
) -> tuple[Any, int]:
    """Go on to the next leaf within ``radius`` of a point, nearer ones first.

    A search begins with `start_near`. ``slabs``, (nodes, 5), may bound each node further: by a unit
    vector, and the range of its product with the points within.

    Returns:
        The leaf, or -1 at the end, and the new depth.
    """
    while depth:
        depth -= 1
        node = np.int64(stack[depth])
        if node == ~0:
            break
        if node < 0:  # That is its sibling, and all that is not below its parent.
            stack[depth] = ~tree.parents[~node]
            node, depth = ((~node - 1) ^ 1) + 1, depth + 1
        gap = _gap2(tree, slabs, node, point)
        while gap <= radius * radius:
            first = np.int64(tree.links[node, 0])
            if tree.links[node, 1] >= 0:
                return node, depth
            left, right = _gap2(tree, slabs, first, point), _gap2(tree, slabs, first + 1, point)
            node, gap = first + (right < left), min(left, right)
            stack[depth] = first + (right >= left)
            depth += max(left, right) <= radius * radius
    return -1, 0


@helper
def members(tree: Tree, leaf: int) -> range:
    """The places of a leaf's boxes in ``tree.order``; none for -1."""
    return range(tree.links[leaf, 0], tree.links[leaf, 1] if leaf >= 0 else 0)


@helper
def _spread(value: float) -> np.uint64:
    """Put two zero bits between the 21 bits of an integer."""
    bits = np.int64(value)
    bits = (bits | bits << 32) & 0x1F00000000FFFF
    bits = (bits | bits << 16) & 0x1F0000FF0000FF
    bits = (bits | bits << 8) & 0x100F00F00F00F00F
    bits = (bits | bits << 4) & 0x10C30C30C30C30C3
    return np.uint64((bits | bits << 2) & 0x1249249249249249)


@kernel
def _morton_keys(boxes: np.ndarray, keys: np.ndarray) -> None:
    """Interleave 21 bits of each coordinate of the boxes' centres; boxes are (n, 6)."""
    l0 = l1 = l2 = np.inf
    h0 = h1 = h2 = -np.inf
    for box in boxes:
        l0, l1, l2 = min(l0, box[0]), min(l1, box[1]), min(l2, box[2])
        h0, h1, h2 = max(h0, box[3]), max(h1, box[4]), max(h2, box[5])
    factor = (2**21 - 1) / (2 * max(h0 - l0, h1 - l1, h2 - l2, 1e-300))
    for i in range(len(boxes)):
        keys[i] = (
            _spread(factor * (boxes[i, 0] + boxes[i, 3] - 2 * l0))
            | _spread(factor * (boxes[i, 1] + boxes[i, 4] - 2 * l1)) << np.uint64(1)
            | _spread(factor * (boxes[i, 2] + boxes[i, 5] - 2 * l2)) << np.uint64(2)
        )


@kernel
def _build(tree: Tree, keys: np.ndarray) -> int:
    """Split each range where its keys first differ, then collect boxes; return the node count."""
    boxes, order, hulls, links, parents = tree
    links[0, 0], links[0, 1] = 0, len(order)
    node, size = 0, 1
    while node < size:
        start, stop = links[node, 0], links[node, 1]
        if stop - start > _LEAF:
            first, last = keys[order[start]], keys[order[stop - 1]]
            low, high = start, stop - 1 if first != last else (start + stop) // 2
            while first != last and high - low > 1:
                middle = (low + high) // 2
                if keys[order[middle]] ^ first < keys[order[middle]] ^ last:
                    low = middle
                else:
                    high = middle
            links[node, 0], links[node, 1] = size, -1
            links[size, 0], links[size, 1] = start, high
            links[size + 1, 0], links[size + 1, 1] = high, stop
            parents[size] = parents[size + 1] = node
            size += 2
        node += 1
    for node in range(size - 1, -1, -1):
        start, stop = links[node, 0], links[node, 1]
        for a in range(3):
            low, high = np.inf, -np.inf
            if stop < 0:
                low = min(hulls[start, a], hulls[start + 1, a])
                high = max(hulls[start, a + 3], hulls[start + 1, a + 3])
            for i in range(start, stop):
                low, high = min(low, boxes[order[i], a]), max(high, boxes[order[i], a + 3])
            hulls[node, a], hulls[node, a + 3] = low, high
    return size
