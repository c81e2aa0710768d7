"""How far the source's values are from one polynomial, round each vertex.

A vertex's *bend* is the largest misfit, in its star, of the best polynomial of the source's
degree. Its *calm* is the least bend of any cell nearby, where a cell has the largest bend of its
vertices: so calm is zero beside a region that the source holds exactly, but not at a mere
inflection. A star with too few nodes has a bend of UNKNOWN; calm is then infinite.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, length, span
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.polynomials import gather, orthonormalise, polynomial_count

UNKNOWN = -1.0
# Polynomials that a star sees more weakly than this count as absent from it.
_RANK_TOLERANCE = 1e-7


class Roughness(NamedTuple):
    """(columns, vertices) each; set only where it was asked for."""

    bend: np.ndarray
    calm: np.ndarray


class _Fits(NamedTuple):
    vertices: np.ndarray
    starts: np.ndarray  # Where each vertex's polynomials begin in `pairs`.
    counts: np.ndarray  # How many pairs, without the constant; -1 if they fit anything.
    pairs: np.ndarray  # Two values for each node of the star: short loops cost more than sums.


class Bends:
    """Measures roughness at chosen vertices.

    Attributes:
        nodes: The nodes whose values that takes.
    """

    def __init__(
        self, graph: Graph, vertices: np.ndarray, degree: int, dim: int, gdim: int
    ) -> None:
        size = len(graph.keys)
        self._graph, self._vertices = graph, vertices
        self._cells = graph.cells.union(
            graph.neighbours.union(vertices, size), len(graph.cell_nodes)
        )
        fitted = graph.neighbours.union(graph.neighbours.union(vertices, size), size)
        self.nodes = graph.stars.union(fitted, len(graph.x))

        counts, terms = np.diff(graph.stars.starts)[fitted], polynomial_count(degree, gdim)
        starts = np.concatenate([[0], counts.cumsum() * (terms // 2)])
        fits = self._fits = _Fits(
            fitted, starts, np.empty(len(fitted), np.int16), np.empty((starts[-1], 2))
        )
        self._widest = widest = int(counts.max(initial=0))

        def run(start: int, stop: int) -> None:
            work = np.empty((3, widest)), np.empty((terms + 1, widest)), np.empty(terms + 1, int)
            _fit_stars(graph.stars, graph.x, degree, dim, gdim, start, stop, *work, fits)

        in_threads(run, len(fitted), 2e-9 * widest * terms**2)

    def __call__(self, table: np.ndarray) -> Roughness:
        """From real values, (nodes, columns)."""
        graph, fits = self._graph, self._fits
        bend, calm, closed = np.empty((3, table.shape[1], len(graph.keys)))

        def run(start: int, stop: int) -> None:
            _bend(graph.stars, fits, table, start, stop, np.empty(self._widest), bend)

        in_threads(run, len(fits.vertices), 4e-9 * self._widest * table.shape[1])
        closed.fill(np.inf)
        calm.fill(np.inf)
        _calm(
            graph.cell_vertices, graph.neighbours, self._cells, self._vertices, bend, closed, calm
        )
        return Roughness(bend, calm)


@kernel
def _fit_stars(
    stars: AdjacencyList,
    x: np.ndarray,
    degree: int,
    dim: int,
    gdim: int,
    first: int,
    end: int,
    z: np.ndarray,
    q: np.ndarray,
    last: np.ndarray,
    fits: _Fits,
) -> None:
    for k in range(first, end):
        start, n = stars.starts[fits.vertices[k]], length(stars, fits.vertices[k])
        gather(x, stars.items, start, n, z)
        rank = orthonormalise(z, n, gdim, degree, _RANK_TOLERANCE, q, last)
        fits.counts[k] = rank // 2 if n >= rank + dim else -1
        for m in range(rank // 2):
            for i in range(n):
                at = np.uint64(fits.starts[k] + m * n + i)
                fits.pairs[at, 0] = q[2 * m + 1, i]
                fits.pairs[at, 1] = q[2 * m + 2, i] if 2 * m + 2 < rank else 0.0


@kernel
def _bend(
    stars: AdjacencyList,
    fits: _Fits,
    table: np.ndarray,
    first: int,
    end: int,
    misfit: np.ndarray,
    bend: np.ndarray,
) -> None:
    pairs = fits.pairs
    for k in range(first, end):
        vertex = np.uint32(fits.vertices[k])
        start, n = np.uint64(stars.starts[vertex]), np.uint64(length(stars, vertex))
        for c in range(table.shape[1]):
            level, total = table[np.uint32(stars.items[start]), c], 0.0
            at = np.uint64(fits.starts[k])
            for i in range(n):
                misfit[i] = table[np.uint32(stars.items[start + i]), c] - level
                total += misfit[i]
            mean, largest = total / n, 0.0
            for _ in range(fits.counts[k]):
                a = b = 0.0
                for i in range(n):
                    a, b = a + pairs[at + i, 0] * misfit[i], b + pairs[at + i, 1] * misfit[i]
                for i in range(n):
                    misfit[i] -= a * pairs[at + i, 0] + b * pairs[at + i, 1]
                at += n
            for i in range(n):
                largest = max(largest, abs(misfit[i] - mean))
            bend[c, vertex] = largest if fits.counts[k] >= 0 else UNKNOWN


@kernel
def _calm(
    cell_vertices: np.ndarray,
    neighbours: AdjacencyList,
    cells: np.ndarray,
    vertices: np.ndarray,
    bend: np.ndarray,
    closed: np.ndarray,
    calm: np.ndarray,
) -> None:
    for c in range(len(bend)):
        for cell in cells:
            largest = UNKNOWN
            for j in range(cell_vertices.shape[1]):
                largest = max(largest, bend[c, np.uint32(cell_vertices[cell, j])])
            largest = np.inf if largest == UNKNOWN else largest
            for j in range(cell_vertices.shape[1]):
                vertex = np.uint32(cell_vertices[cell, j])
                closed[c, vertex] = min(closed[c, vertex], largest)
        for vertex in vertices:
            least = np.inf
            for at in span(neighbours, vertex):
                least = min(least, closed[c, np.uint32(neighbours.items[at])])
            calm[c, vertex] = least
