"""The smoothness indicator: about the size of the element's own error round a vertex.

It is the largest misfit, in the vertex's star, of the best polynomial of the source's degree k,
over 2^(k + 1), as a star is two cells wide. It is UNKNOWN where a polynomial fits any values.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, length, span
from dolfinx_nntransfer.geometry.keys import NO_KEY, cell_key
from dolfinx_nntransfer.geometry.vectors import dot, dual, norm, row, subtract
from dolfinx_nntransfer.jit import helper, kernel, prefetch
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.rbf.rows import LANES, product, take_away
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.polynomials import (
    append,
    gather,
    orthonormalise,
    polynomial_count,
)

UNKNOWN = -1.0
# Polynomials that a star sees more weakly than this count as absent from it.
_RANK_TOLERANCE = 1e-7
# Each lookup is started this many vertices before the next: more hides more latency.
_AHEAD = 4


class _Bases(NamedTuple):
    """For each vertex, orthonormal polynomials on its star, without the constant."""

    starts: np.ndarray  # Where they begin in `rows`; -1 until they are found.
    counts: np.ndarray  # How many there are; -1 if they fit anything.
    radii: np.ndarray  # The root mean square of its edges.
    rows: np.ndarray  # Their values at the nodes of the star, and zeros up to a multiple of LANES.


class Smoothness:
    """Measures the indicator. A star's polynomials are found when it is first asked for.

    Attributes:
        radii: For the vertices asked for so far, the root mean square of their edges.
    """

    def __init__(self, graph: Graph, degree: int, dim: int, gdim: int) -> None:
        self._graph, self._polynomials = graph, (degree, dim, gdim)
        self._twists = degree == 1 and graph.cell_vertices.shape[1] == 2**dim
        self._terms = polynomial_count(degree, gdim) + self._twists * dim * (dim - 1) // 2
        self._sizes = (np.diff(graph.stars.starts) + LANES - 1) & -LANES
        self._widest, self._used, size = int(self._sizes.max(initial=0)), 0, len(graph.keys)
        rows = np.empty(int(self._sizes.sum()) * (self._terms - 1))  # Unused pages are free.
        self._bases = _Bases(np.full(size, -1), np.empty(size, np.int16), np.empty(size), rows)
        self.radii = self._bases.radii

    def __call__(self, table: np.ndarray, vertices: np.ndarray) -> np.ndarray:
        """From real values, (nodes, columns), to (columns, all vertices); set at ``vertices``."""
        self._find_bases(vertices[self._bases.starts.take(vertices) < 0])
        stars, scale = self._graph.stars, 0.5 ** (self._polynomials[0] + 1)
        result = np.empty((table.shape[1], len(self._sizes)))

        def run(start: int, stop: int) -> None:
            work = np.empty(self._widest), np.empty(self._terms)
            _measure(stars, self._bases, table, vertices[start:stop], scale, *work, result)

        in_threads(run, len(vertices), 4e-9 * self._widest * table.shape[1])
        return result

    def _find_bases(self, vertices: np.ndarray) -> None:
        if not len(vertices):
            return
        graph, widest, terms = self._graph, self._widest, self._terms
        sizes = self._sizes[vertices] * (terms - 1)
        self._bases.starts[vertices] = self._used + sizes.cumsum() - sizes
        self._used += sizes.sum()

        def run(start: int, stop: int) -> None:
            work = np.empty((3, widest)), np.empty((terms + 1, widest)), np.empty(terms + 1, int)
            chosen = vertices[start:stop]
            _fit_stars(graph, *self._polynomials, self._twists, chosen, *work, self._bases)

        in_threads(run, len(vertices), 2e-9 * widest * terms**2)


def measure_jumps(graph: Graph, table: np.ndarray, coincide: bool) -> np.ndarray:
    """At the sample among coincident dofs, how far the others are from it: (nodes, columns).

    It has no rows unless dofs ``coincide``.
    """
    jumps = np.zeros((len(table) * coincide, table.shape[1]))
    if coincide:
        np.maximum.at(jumps, graph.coincident, abs(table - table.take(graph.coincident, 0)))
    return jumps


@helper
def largest_jump(graph: Graph, cell: int, jumps: np.ndarray, c: int) -> float:
    """In column c, at a cell's nodes."""
    largest = 0.0
    for j in range(graph.cell_nodes.shape[1] if len(jumps) else 0):
        largest = max(largest, jumps[graph.coincident[graph.cell_nodes[cell, j]], c])
    return largest


@helper
def least_and_largest(graph: Graph, cell: int, smoothness: np.ndarray) -> tuple[float, float]:
    """Of the known indicators, (vertices,), at a cell's vertices; zero if none is known.

    A star on the boundary is blind across it, so the least inner one near the cell speaks for it.
    """
    inner = outer = np.inf
    largest = 0.0
    for j in range(graph.cell_vertices.shape[1]):
        vertex = np.uint32(graph.cell_vertices[cell, j])
        value = smoothness[vertex]
        if value != UNKNOWN and graph.on_boundary[vertex]:
            outer, largest = min(outer, value), max(largest, value)
        elif value != UNKNOWN:
            inner, largest = min(inner, value), max(largest, value)
    if outer < inner:
        near = np.inf
        for vertex in graph.cell_vertices[cell]:
            for at in span(graph.neighbours, np.int64(vertex)):
                other = np.uint32(graph.neighbours.items[at])
                blind = (smoothness[other] == UNKNOWN) | graph.on_boundary[other]
                near = min(near, np.inf if blind else smoothness[other])
        outer = max(outer, near) if near < np.inf else outer
    return min(inner, outer, largest), largest


@helper
def least_nearby(graph: Graph, cell: int, smoothness: np.ndarray, enough: float) -> float:
    """The least indicator of any cell that touches one, where a cell has its vertices' largest.

    So it is zero beside a region that the source holds exactly, but not at a mere inflection. It is
    infinite if none is known. The search ends at any that is low ``enough``.
    """
    least = np.inf
    for vertex in graph.cell_vertices[cell]:
        for at in span(graph.cells, np.int64(vertex)):
            other, largest = np.uint32(graph.cells.items[at]), UNKNOWN
            for j in range(graph.cell_vertices.shape[1]):
                largest = max(largest, smoothness[np.uint32(graph.cell_vertices[other, j])])
            least = least if largest == UNKNOWN else min(least, largest)
            if least <= enough:
                return least
    return least


@kernel
def _fit_stars(
    graph: Graph,
    degree: int,
    dim: int,
    gdim: int,
    twists: bool,
    vertices: np.ndarray,
    z: np.ndarray,
    q: np.ndarray,
    last: np.ndarray,
    bases: _Bases,
) -> None:
    """Fill in ``bases`` for some vertices. ``z``, ``q`` and ``last`` serve `orthonormalise`."""
    stars = graph.stars
    for vertex in vertices:
        n = length(stars, vertex)
        gather(graph.x, stars.items, stars.starts[vertex], n, z)
        squares = 0.0
        for at in span(graph.neighbours, vertex):
            other = np.int64(graph.neighbours.items[at])
            edge = subtract(row(graph.vertex_x, other), row(graph.vertex_x, vertex))
            squares += dot(edge, edge)
        bases.radii[vertex] = np.sqrt(squares / (length(graph.neighbours, vertex) - 1))
        if dim == 1:  # In the plane, a linear function fits the three nodes of a bend.
            _along_chord(z, n)
        rank = orthonormalise(z, n, 1 if dim == 1 else gdim, degree, _RANK_TOLERANCE, q, last)
        if twists:
            rank = _add_twists(graph, vertex, dim, z, n, q, rank)
        bases.counts[vertex] = rank - 1 if n >= rank + dim else -1
        width = (n + LANES - 1) & -LANES
        for m in range(rank - 1):
            for i in range(width):
                bases.rows[bases.starts[vertex] + m * width + i] = q[m + 1, i] if i < n else 0.0


@helper
def _along_chord(z: np.ndarray, n: int) -> None:
    """Set ``z[0, :n]`` to the coordinate along the longest chord from the first of the points."""
    first, chord = (z[0, 0], z[1, 0], z[2, 0]), (0.0, 0.0, 0.0)
    for i in range(n):
        offset = subtract((z[0, i], z[1, i], z[2, i]), first)
        chord = offset if dot(offset, offset) > 1.01 * dot(chord, chord) else chord
    for i in range(n):
        z[0, i] = dot(subtract((z[0, i], z[1, i], z[2, i]), first), chord) / norm(chord)


@helper
def _add_twists(
    graph: Graph, vertex: int, dim: int, z: np.ndarray, n: int, q: np.ndarray, rank: int
) -> int:
    """Append the products of two coordinates of one cell of the star, which Q1 holds exactly."""
    cell, least, x = 0, NO_KEY, graph.vertex_x
    for at in span(graph.cells, vertex):
        key = cell_key(graph.keys, graph.cell_vertices, np.int64(graph.cells.items[at]), 1 << dim)
        if key <= least:
            cell, least = graph.cells.items[at], key
    corners = graph.cell_vertices[cell]
    origin = row(x, corners[0])
    first, second = (
        subtract(row(x, corners[1]), origin),
        subtract(row(x, corners[2 % len(corners)]), origin),
    )
    axes = dual((first, second, subtract(row(x, corners[4 % len(corners)]), origin)), dim)
    for a in range(dim):
        for b in range(a):
            squares = 0.0
            for i in range(n):
                offset = subtract((z[0, i], z[1, i], z[2, i]), origin)
                q[rank, i] = dot(axes[a], offset) * dot(axes[b], offset)
                squares += q[rank, i] ** 2
            rank += append(q, rank, n, squares, _RANK_TOLERANCE**2 * squares)
    return rank


@helper
def _prefetch_stars(
    stars: AdjacencyList, bases: _Bases, table: np.ndarray, vertices: np.ndarray, k: int
) -> None:
    """Start the three dependent lookups of `_measure`, each for a later vertex than the k-th."""
    if k + 3 * _AHEAD >= len(vertices):
        return
    near, mid, far = vertices[k + _AHEAD], vertices[k + 2 * _AHEAD], vertices[k + 3 * _AHEAD]
    prefetch(stars.starts, far)
    prefetch(bases.starts, far)
    prefetch(bases.counts, far)
    prefetch(stars.items, stars.starts[mid])
    prefetch(stars.items, stars.starts[mid + 1] - 1)
    for i in range(0, bases.counts[mid] * length(stars, mid), 8):  # A cache line holds eight.
        prefetch(bases.rows, bases.starts[mid] + i)
    for at in span(stars, near):
        prefetch(table, stars.items[at])


@kernel
def _measure(
    stars: AdjacencyList,
    bases: _Bases,
    table: np.ndarray,
    vertices: np.ndarray,
    scale: float,
    misfit: np.ndarray,
    products: np.ndarray,
    result: np.ndarray,
) -> None:
    """result[c, v] = scale max |u - Q Q^T u| over the star of v, for column c of ``table``.

    ``misfit``, (nodes of a star,), and ``products``, (polynomials,), are work space.
    """
    for k in range(len(vertices)):
        _prefetch_stars(stars, bases, table, vertices, k)
        vertex = np.uint32(vertices[k])
        start, n = np.uint64(stars.starts[vertex]), np.uint64(length(stars, vertex))
        first, width = bases.starts[vertex], (length(stars, vertex) + LANES - 1) & -LANES
        for c in range(table.shape[1]):
            level, total = table[np.uint32(stars.items[start]), c], 0.0
            for i in range(LANES):
                misfit[np.uint64(width - 1 - i)] = 0.0
            for i in range(n):
                misfit[i] = table[np.uint32(stars.items[start + i]), c] - level
                total += misfit[i]
            mean, largest = total / n, 0.0
            for m in range(bases.counts[vertex]):
                products[m] = product(bases.rows, first + m * width, misfit, width)
            for m in range(bases.counts[vertex]):
                take_away(bases.rows, first + m * width, misfit, width, products[m])
            for i in range(n):
                largest = max(largest, abs(misfit[i] - mean))
            result[c, vertex] = scale * largest if bases.counts[vertex] >= 0 else UNKNOWN
