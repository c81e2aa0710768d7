"""The least-squares polynomial of each vertex's star, where dofs are moments.

It has one degree more than the element holds, as far as the star can tell. Its misfit is b, and
that of the element's own degree is r. Noise can fit one star by chance, and repeated transfers seek
out such noise. So r and b are at least the lower quartile of the neighbours', and that of their b
is the vertex's *noise*.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import length, span
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.rbf.frame import covariance, enclose, stretch
from dolfinx_nntransfer.reconstruction.fits import Problem, load
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.moment_polynomials import (
    Polynomials,
    create_polynomials,
    orthonormal_fields,
    take_out,
)
from dolfinx_nntransfer.reconstruction.polynomials import gather, polynomial_count
from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.functionals import Functionals, value_directions

# Dofs per unknown that a star needs for the higher degree: more is steadier, and coarser.
_SURPLUS = 2.0
# b over r for a star without the higher degree: more prefers the others, and trusts the network.
_HANDICAP = 1.2
# The share of r that is added to b, since a jump between few rows of dofs passes for a slope.
_LOWER = 0.05
# A misfit that falls by the square of this with one degree more is rounding.
_EXACT = 3e4
# The share of a patch's largest dof from which noise counts: at lowest order, and for the others.
# Only the network damps it: less bounds it sooner, and lets more ringing pass on coarse meshes.
_LOUD = 0.02, 0.003
# From this many neighbours on, the second least stands for their lower quartile; else the least.
_QUARTILE_FROM = 5
# The last three numbers of a fit.
NOISE, ROUGH, MISFIT = -3, -2, -1
# To the power of the degree: see `Polynomials`.
_FAINT = 0.1


class Stars(NamedTuple):
    """For each vertex, once it is asked for."""

    polynomials: Polynomials
    complete: int  # The dimension of the polynomials on the cells.
    continuous: bool  # Whether the element's whole value is, so that u_h does not grow.
    loud: float  # See _LOUD.
    places: np.ndarray  # Its row of `frames`; -1 until it is found.
    starts: np.ndarray  # Where its `orthonormal_fields` begin in `data`.
    ranks: np.ndarray  # (vertices, 2): how many of them are below the highest degree, and in all.
    frames: np.ndarray
    data: np.ndarray


class StarFits:
    """Fits the polynomials. A star's fields are found when it is first asked for."""

    def __init__(self, problem: Problem, functionals: Functionals, basis: Basis) -> None:
        self._problem, self._functionals = problem, functionals
        degree, directions = max(basis.element.embedded_subdegree, 0) + 1, value_directions(basis)
        network, self._dofs = problem.network, np.diff(problem.graph.stars.starts)
        polynomials = create_polynomials(degree, network.gdim, directions, _FAINT**degree)
        self._sizes = (self._dofs + polynomials.coefficients) * polynomials.size
        self._found, self._used, count = 0, 0, len(self._dofs)
        self.stars = Stars(
            polynomials,
            complete=polynomial_count(degree, network.dim) * len(directions),
            continuous=bool((basis.masks == 1).any()),
            loud=_LOUD[basis.element.embedded_subdegree != 0],
            places=np.full(count, -1),
            starts=np.empty(count, np.int64),
            ranks=np.empty((count, 2), np.int64),
            frames=np.empty((0, 7, 3)),
            data=np.empty(0),
        )

    def __call__(self, table: np.ndarray, vertices: np.ndarray) -> np.ndarray:
        """From real dofs, (nodes, columns), to the fits, which are set for some vertices.

        Returns:
            (stars, columns, coefficients + 3): the polynomial, then NOISE, ROUGH (r), MISFIT (b).
        """
        stars, polynomials, graph = self.stars, self.stars.polynomials, self._problem.graph
        near = graph.neighbours.union(vertices, len(graph.keys))
        self._find_stars(near[stars.places[near] < 0])
        widest = self._dofs.max() + polynomials.coefficients
        fits = np.empty((self._found, table.shape[1], polynomials.coefficients + 3))
        own = np.empty((self._found, table.shape[1], 2))

        def run(start: int, stop: int) -> None:
            _fit_stars(graph, stars, table, near[start:stop], np.empty(widest), fits, own)

        in_threads(run, len(near), 1e-9 * widest * polynomials.size * table.shape[1])
        _consult_neighbours(graph, stars.places, vertices, own, fits)
        return fits

    def _find_stars(self, vertices: np.ndarray) -> None:
        if not len(vertices):
            return
        stars, sizes, problem = self.stars, self._sizes[vertices], self._problem
        stars.places[vertices] = self._found + np.arange(len(vertices))
        stars.starts[vertices] = self._used + sizes.cumsum() - sizes
        self._found, self._used = self._found + len(vertices), self._used + int(sizes.sum())
        stars.frames.resize((self._found, 7, 3), refcheck=False)
        stars.data.resize(self._used, refcheck=False)
        widest = max(np.diff(problem.graph.neighbours.starts).max(), len(stars.polynomials.axes))

        def run(start: int, stop: int) -> None:
            work = np.empty((2, 3, widest))
            _prepare_stars(problem, self._functionals, vertices[start:stop], work, stars)

        in_threads(run, len(vertices), 1e-9 * sizes.mean() * stars.polynomials.size)


@kernel
def _prepare_stars(
    problem: Problem,
    functionals: Functionals,
    vertices: np.ndarray,
    work: np.ndarray,
    stars: Stars,
) -> None:
    """Find the frame and the fields of some vertices. ``work`` is (2, 3, most neighbours)."""
    graph, polynomials = problem.graph, stars.polynomials
    for vertex in vertices:
        frame, count = stars.frames[stars.places[vertex]], length(graph.neighbours, vertex)
        gather(
            graph.vertex_x, graph.neighbours.items, graph.neighbours.starts[vertex], count, work[0]
        )
        covariance(work[0], count, frame)
        stretch(problem.network.dim, 1.0, frame)
        enclose(work[0], count, work[1], frame)
        nodes = graph.stars.items[graph.stars.starts[vertex] : graph.stars.starts[vertex + 1]]
        shape = polynomials.size, len(nodes) + polynomials.coefficients
        fields = stars.data[stars.starts[vertex] :][: shape[0] * shape[1]].reshape(shape)
        lower, kept = orthonormal_fields(polynomials, functionals, nodes, frame, work[0, 0], fields)
        stars.ranks[vertex, 0], stars.ranks[vertex, 1] = lower, kept


@kernel
def _fit_stars(
    graph: Graph,
    stars: Stars,
    table: np.ndarray,
    vertices: np.ndarray,
    rest: np.ndarray,
    fits: np.ndarray,
    own: np.ndarray,
) -> None:
    """Set the polynomials in ``fits``, and each star's ``own`` r and b, (stars, columns, 2).

    A misfit is the root of the sum of squares over the spare dofs, and infinite without any.
    ``rest`` is work space.
    """
    size, lower = stars.polynomials.coefficients, stars.polynomials.lower
    for vertex in vertices:
        nodes = graph.stars.items[graph.stars.starts[vertex] : graph.stars.starts[vertex + 1]]
        n, shape = len(nodes), (stars.polynomials.size, len(nodes) + size)
        fields = stars.data[stars.starts[vertex] :][: shape[0] * shape[1]].reshape(shape)
        for c in range(table.shape[1]):
            fit = fits[stars.places[vertex], c]
            load(table, c, nodes, rest, fit)
            unit = fit[1] + 1e-300
            take_out(fields, lower, n, size, rest)
            rough = _misfit(rest, n, stars.ranks[vertex, 0], unit)
            misfit = _HANDICAP * rough
            for i in range(size):
                fit[i] = rest[n + i]
            take_out(fields[lower:], shape[0] - lower, n, size, rest)
            rank = stars.ranks[vertex, 1]
            # A star that misses some fields, as at a wall, can fit its dofs with the wrong one.
            higher, complete = _misfit(rest, n, rank, unit), rank >= stars.complete
            if n >= _SURPLUS * rank or (complete and _EXACT**2 * higher < rough):
                misfit = higher
                for i in range(size):
                    fit[i] += rest[n + i]
            rough = min(max(rough, misfit), _EXACT * misfit if complete else np.inf)
            own[stars.places[vertex], c, ROUGH] = rough
            own[stars.places[vertex], c, MISFIT] = misfit + _LOWER * rough


@kernel
def _consult_neighbours(
    graph: Graph, places: np.ndarray, vertices: np.ndarray, own: np.ndarray, fits: np.ndarray
) -> None:
    """Set the last three numbers of some vertices' ``fits``, from the stars' ``own`` r and b."""
    for vertex in vertices:
        for c in range(own.shape[1]):
            fit, mine = fits[places[vertex], c], own[places[vertex], c]
            rough = _lower_quartile(graph, places, vertex, own, c, ROUGH)
            noise = _lower_quartile(graph, places, vertex, own, c, MISFIT)
            fit[NOISE] = noise if noise < np.inf else mine[MISFIT]
            fit[ROUGH] = max(mine[ROUGH], rough if rough < np.inf else 0.0)
            fit[MISFIT] = max(mine[MISFIT], fit[NOISE])


@helper
def _lower_quartile(
    graph: Graph, places: np.ndarray, vertex: int, own: np.ndarray, c: int, k: int
) -> float:
    """Of the finite ``own[:, c, k]`` of a vertex's neighbours; infinite without any."""
    least, second, count = np.inf, np.inf, 0
    for at in span(graph.neighbours, vertex):
        other = graph.neighbours.items[at]
        value = np.inf if other == vertex else own[places[other], c, k]
        least, second = min(least, value), min(second, max(least, value))
        count += value < np.inf
    return second if count >= _QUARTILE_FROM else least


@helper
def _misfit(rest: np.ndarray, n: int, rank: int, unit: float) -> float:
    squares, inverse = 0.0, 1 / unit
    for i in range(n):
        squares += (inverse * rest[i]) ** 2
    return unit * np.sqrt(squares / (n - rank)) + 1e-300 if n > rank else np.inf
