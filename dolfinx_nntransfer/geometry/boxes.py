"""Boxes round cells and their facets."""

import numpy as np

from dolfinx_nntransfer.geometry.pullback import Cells, node_count
from dolfinx_nntransfer.geometry.vectors import (
    Vector,
    absolute,
    add,
    greater,
    lesser,
    row,
    subtract,
)
from dolfinx_nntransfer.jit import helper, kernel

# A part of a cell is named by a bit for each of its vertices. This names the whole cell.
WHOLE = 255
# The cells that are looked at to find a typical shape.
_SAMPLES = 256


def cell_boxes(
    cells: Cells, chosen: np.ndarray | None = None, masks: np.ndarray | None = None
) -> np.ndarray:
    """Rows (low, high), (n, 6), for the chosen cells or the parts that ``masks`` name."""
    chosen = np.arange(len(cells.nodes)) if chosen is None else chosen
    masks = np.full(len(chosen), WHOLE) if masks is None else masks
    boxes = np.empty((len(chosen), 6))
    _cell_boxes(cells, chosen.astype(np.int32), masks.astype(np.int32), boxes)
    return boxes


def typical_shape(cells: Cells) -> np.ndarray:
    """The mean proportions of the cells' boxes, (3,); 1 along an axis in which they are flat."""
    sample = cells.nodes[:: len(cells.nodes) // _SAMPLES + 1, : cells.reference.corners]
    x = cells.x.take(sample.T, 0)  # NumPy reduces the first axis far faster than a short last one.
    extents = (x.max(0) - x.min(0)).T.copy()
    shape = (extents / extents.max(0)).sum(1) / max(len(sample), 1)
    return np.where(shape > 1e-12, shape, 1.0)


def covering_boxes(cells: Cells, divisions: int) -> np.ndarray:
    """At most ``divisions`` cubed boxes, (n, 6), such that each cell lies in one."""
    boxes = np.tile(np.repeat([np.inf, -np.inf], 3), (divisions**3, 1))
    if len(cells.nodes):
        sample = cells.x[cells.nodes[:: len(cells.nodes) // _SAMPLES + 1, 0]]
        cuts = np.sort(sample, 0)[len(sample) * np.arange(1, divisions) // divisions]
        _cover(cells, cuts, boxes)
    return boxes[boxes[:, 0] <= boxes[:, 3]]


@helper
def bulge(cells: Cells, cell: int) -> Vector:
    """A bound on how far a curved cell is from the straight one, along each axis."""
    x, nodes, reference = cells
    largest = (0.0, 0.0, 0.0)
    for m in range(node_count(cells) - reference.corners):
        total = (0.0, 0.0, 0.0)
        for j in range(1, nodes.shape[1]):
            offset = subtract(row(x, nodes[cell, j]), row(x, nodes[cell, 0]))
            total = add(total, reference.bulge[m, j], offset)
        largest = greater(largest, absolute(total))
    return largest


@helper
def cell_box(cells: Cells, cell: int, mask: int) -> tuple[Vector, Vector]:
    """The low and high corner of a box round the part of a cell that has these vertices."""
    low, high = (np.inf, np.inf, np.inf), (-np.inf, -np.inf, -np.inf)
    for j in range(cells.reference.corners):
        if mask == WHOLE or mask >> j & 1:
            vertex = row(cells.x, np.uint32(cells.nodes[cell, j]))
            low, high = lesser(low, vertex), greater(high, vertex)
    margin = bulge(cells, cell)
    return subtract(low, margin), add(high, 1.0, margin)


@kernel
def _cell_boxes(cells: Cells, chosen: np.ndarray, masks: np.ndarray, boxes: np.ndarray) -> None:
    """``boxes[i] = cell_box(chosen[i], masks[i])``."""
    for i in range(len(chosen)):
        low, high = cell_box(cells, np.int64(chosen[i]), np.int64(masks[i]))
        for a in range(3):
            boxes[i, a], boxes[i, a + 3] = low[a], high[a]


@kernel
def _cover(cells: Cells, cuts: np.ndarray, boxes: np.ndarray) -> None:
    """Add each cell's box to that of its block; ``cuts``, (divisions - 1, 3), part the blocks."""
    for cell in range(len(cells.nodes)):
        (low, high), block = cell_box(cells, cell, WHOLE), 0
        for a in range(3):
            block *= len(cuts) + 1
            for i in range(len(cuts)):
                block += low[a] > cuts[i, a]
        for a in range(3):
            boxes[block, a] = min(boxes[block, a], low[a])
            boxes[block, a + 3] = max(boxes[block, a + 3], high[a])
