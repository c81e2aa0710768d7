"""A patch's error indicator: the largest spike or step that its network finds in the samples.

For a shape g, the amplitude that explains the samples u best, beside a smooth network, is

    g . K^-1 u / g . K^-1 g.

For a spike at one sample that is the leave-one-out error. On a structured mesh it is too hopeful,
as a row of samples predicts itself. So some shapes are steps between two such rows.
"""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import length, span
from dolfinx_nntransfer.geometry.keys import NO_KEY, cell_key, mix
from dolfinx_nntransfer.geometry.vectors import (
    Vector,
    add,
    combine,
    dot,
    dual,
    project,
    row,
    subtract,
)
from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.rbf.cholesky import inverse_column, substitute
from dolfinx_nntransfer.rbf.frame import in_frame
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.patches import Patches

# By dimension: the checks of a patch, and how many may be steps, which is the number of directions
# that the facets of a structured mesh take. More checks see more, and are slower to reuse.
CHECKS, _STEPS = (0, 8, 14, 22), (0, 1, 4, 6)
# Two facets are parallel from this squared cosine on.
_PARALLEL = 0.97
# A step lies this share of the way from a facet to its cell's midpoint, where no element has nodes.
_OFFSET = 0.618
# By dimension, the share of a step in point values that counts: more rows ring less.
_STEP_SHARE = (0.0, 0.35, 0.35, 1.0)
# A patch that is no thicker than this many cells is one layer of them.
_ONE_LAYER = 1.2
# A facet lies in a row if this share of a full row of vertices is within this many cells of it.
_ROW, _IN_ROW = 0.55, 0.07


@helper
def put_spikes_last(patches: Patches, p: int, dim: int, nodes: np.ndarray) -> int:
    """List the samples of patch p so that the last are spread over its cluster; say how many."""
    start, n = patches.samples.starts[p], length(patches.samples, p)
    spikes = min(CHECKS[dim] - _STEPS[dim], patches.inner[p])
    for i in range(n):
        nodes[n - 1 - i] = patches.samples.items[start + i]
    for k in range(spikes):
        i, j = n - 1 - k, n - 1 - k * patches.inner[p] // spikes
        nodes[i], nodes[j] = nodes[j], nodes[i]
    return spikes


@helper
def create_checks(
    graph: Graph,
    seed: int,
    vertices: np.ndarray,
    dim: int,
    frame: np.ndarray,
    z: np.ndarray,
    n: int,
    factor: np.ndarray,
    spikes: int,
    normals: np.ndarray,
    checks: np.ndarray,
    levels: np.ndarray | None = None,
) -> None:
    """Fill ``checks``, (checks, n), with y / |y|^2 for y = R^-T g; spare rows are zero.

    With K = R^T R in ``factor``, a row times R^-T u is the amplitude of its shape g. Dofs that
    are moments give ``levels``, (n,): their values for a constant field.
    """
    corners = graph.cell_vertices.shape[1]
    ways = corners if corners == dim + 1 else 2
    inner = 0
    for vertex in vertices:
        inner += not graph.on_boundary[vertex]
    origin, found, steps = _vertex(graph, seed, frame), 0, 0
    while found < min(len(checks) - spikes, _STEPS[3]):
        normal = _next_normal(graph, seed, frame, normals, found)
        if not dot(normal, normal) > 0:
            break
        normals[found, 0], normals[found, 1], normals[found, 2] = normal
        found += 1
        on_facet = opposite = 0  # The boundary is a row on any mesh, so it does not count.
        for vertex in vertices:
            offset = subtract(_vertex(graph, np.int64(vertex), frame), origin)
            cells = dot(normal, offset) / (ways * dot(normal, normal))
            on_facet += abs(cells) < _IN_ROW and not graph.on_boundary[vertex]
            opposite += abs(cells - 1) < _IN_ROW and not graph.on_boundary[vertex]
        if max(on_facet, opposite) < _ROW * inner ** (1 - 1 / dim):
            continue
        low, high = np.inf, -np.inf
        for i in range(n):
            height = dot(normal, subtract((z[0, i], z[1, i], z[2, i]), origin)) / dot(
                normal, normal
            )
            low, high, checks[steps, i] = min(low, height), max(high, height), height > _OFFSET
            if levels is not None:
                checks[steps, i] *= levels[i]
        # One layer of cells has no room for a kink, and there a step is only a slope.
        steps += low < _OFFSET < high and high - low > _ONE_LAYER * ways
    substitute(factor, n, checks, steps, False)
    for k in range(steps, len(checks)):
        for i in range(n):
            checks[k, i] = 0.0
    typical = 0.0
    for k in range(spikes):
        typical += inverse_column(factor, n - 1 - k, n, checks[steps + k]) / spikes
    for k in range(steps + spikes):
        check, squares = checks[k], 0.0
        for i in range(n):
            squares += check[i] ** 2
        # A sample in a corner is far from the others, and its error says little of the patch.
        squares = squares if k < steps else np.sqrt(squares * max(squares, typical))
        scale = (
            (_STEP_SHARE[dim] if k < steps and levels is None else 1.0) / squares
            if squares
            else 0.0
        )
        for i in range(n):
            check[i] *= scale


@helper
def _vertex(graph: Graph, vertex: int, frame: np.ndarray) -> Vector:
    x = graph.vertex_x
    return in_frame(frame, x[vertex, 0], x[vertex, 1], x[vertex, 2])


@helper
def _next_normal(
    graph: Graph, seed: int, frame: np.ndarray, normals: np.ndarray, count: int
) -> Vector:
    """In the frame, the perpendicular from a facet at the seed to its cell's midpoint.

    It is that of least key among the facets that are not parallel to ``normals[:count]``, or zero.
    """
    zero, origin = (0.0, 0.0, 0.0), _vertex(graph, seed, frame)
    best, least, corners = zero, NO_KEY, graph.cell_vertices.shape[1]
    for at in span(graph.cells, seed):
        cell = np.int64(graph.cells.items[at])
        base = cell_key(graph.keys, graph.cell_vertices, cell, corners)
        for facet in graph.facets:
            key, touches = base, False
            for j in range(corners):
                if facet >> j & 1:
                    key += graph.keys[graph.cell_vertices[cell, j]]
                    touches |= graph.cell_vertices[cell, j] == seed
            if not touches or mix(key) >= least:
                continue
            first = second = midpoint = zero
            edges = 0
            for j in range(corners):
                vertex = np.int64(graph.cell_vertices[cell, j])
                edge = subtract(_vertex(graph, vertex, frame), origin)
                midpoint = add(midpoint, 1 / corners, edge)
                if facet >> j & 1 and vertex != seed:
                    first, second, edges = edge, first, edges + 1
            along = first, second, zero
            normal = subtract(
                midpoint, combine(along, project(dual(along, min(edges, 2)), midpoint))
            )
            fresh = True
            for k in range(count):
                other = row(normals, k)
                fresh &= dot(normal, other) ** 2 < _PARALLEL * dot(normal, normal) * dot(
                    other, other
                )
            if fresh:
                best, least = normal, mix(key)
    return best
