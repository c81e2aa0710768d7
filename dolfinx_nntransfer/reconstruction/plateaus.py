"""Values that are constant on purpose: on a boundary, in a material, or at a bound."""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import span
from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.reconstruction.graph import Graph

# Values that differ by less than this share of the patch's range are one constant.
LEVEL = 1e-8
# Two samples may be equal by symmetry; this many are so on purpose, or lie in one row of a grid.
SHARED = 3
# From here on, every number in single precision is whole.
_LARGEST_LABEL = 2.0**23


@helper
def count_equal(samples: np.ndarray, value: float, extent: float) -> int:
    """How many of a patch's samples have a value."""
    equal = 0
    for i in range(len(samples)):
        equal += abs(samples[i] - value) <= LEVEL * extent
    return equal


@helper
def is_label(degree: int, value: float, low: float, high: float) -> bool:
    """Whether a constant cell's value and the extremes of its patch are whole numbers."""
    whole = np.rint(value) == value and np.rint(low) == low and np.rint(high) == high
    return degree == 0 and whole and max(-low, high) < _LARGEST_LABEL


@helper
def cell_range(graph: Graph, cell: int, table: np.ndarray, c: int) -> tuple[float, float, float]:
    """The least, the largest and the mean of a cell's values."""
    low, high, total = np.inf, -np.inf, 0.0
    for j in range(graph.cell_nodes.shape[1]):
        value = table[np.uint32(graph.cell_nodes[cell, j]), c]
        low, high, total = min(low, value), max(high, value), total + value
    return low, high, total / graph.cell_nodes.shape[1]


@helper
def boundary_level(
    graph: Graph,
    masks: np.ndarray,
    degree: int,
    cell: int,
    face: int,
    table: np.ndarray,
    c: int,
    extent: float,
) -> float:
    """The constant that an entity of the boundary holds, or NaN.

    A few equal values may be chance; a constant has more round one vertex than a polynomial could.
    """
    level, tolerance = np.nan, LEVEL * extent
    for j in range(graph.cell_nodes.shape[1]):
        if masks[j] | face == face:
            value = table[graph.cell_nodes[cell, j], c]
            if abs(value - level) > tolerance:
                return np.nan
            level = value
    for j in range(graph.cell_vertices.shape[1]):
        if face >> j & 1:
            equal = 0
            for place in span(graph.stars, np.int64(graph.cell_vertices[cell, j])):
                node = graph.stars.items[place]
                equal += abs(table[node, c] - level) <= tolerance and graph.coincident[node] == node
                if equal == degree + 2:
                    return level
    return np.nan
