"""The least-squares polynomial of each vertex's star, where dofs are moments.

It has one degree more than the element holds, as far as the star can tell. Its misfit is b, and
that of the element's own degree is r. Noise can fit one star by chance, and repeated transfers seek
out such noise. So r and b are at least the lower quartile of the neighbours', and that of their b
is the vertex's *noise*.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import span
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.reconstruction.fits import Problem, load
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.polynomial_fields import take_out
from dolfinx_nntransfer.reconstruction.polynomials import polynomial_count
from dolfinx_nntransfer.reconstruction.star_fields import Fields, StarFields, star_of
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


class Stars(NamedTuple):
    """The stars' fields, and what the limiter must know of the element."""

    fields: Fields
    complete: int  # The dimension of the polynomials on the cells.
    continuous: bool  # Whether the element's whole value is, so that u_h does not grow.
    loud: float  # See _LOUD.


class StarFits:
    """Fits the polynomials."""

    def __init__(self, problem: Problem, functionals: Functionals, basis: Basis) -> None:
        degree, directions = max(basis.element.embedded_subdegree, 0) + 1, value_directions(basis)
        self._graph = problem.graph
        self._star_fields = StarFields(problem, functionals, degree, directions)
        self.stars = Stars(
            self._star_fields.fields,
            complete=polynomial_count(degree, problem.network.dim) * len(directions),
            continuous=bool((basis.masks == 1).any()),
            loud=_LOUD[basis.element.embedded_subdegree != 0],
        )

    def __call__(self, table: np.ndarray, vertices: np.ndarray) -> np.ndarray:
        """From real dofs, (nodes, columns), to the fits, which are set for some vertices.

        Returns:
            (stars, columns, coefficients + 3): the polynomial, then NOISE, ROUGH (r), MISFIT (b).
        """
        stars, graph, widest = self.stars, self._graph, self._star_fields.widest
        near = graph.neighbours.union(vertices, len(graph.keys))
        polynomials = stars.fields.polynomials
        self._star_fields.find(near)
        shape = len(stars.fields.frames), table.shape[1]
        fits, own = np.empty((*shape, polynomials.coefficients + 3)), np.empty((*shape, 2))

        def run(start: int, stop: int) -> None:
            _fit_stars(graph, stars, table, near[start:stop], np.empty(widest), fits, own)

        in_threads(run, len(near), 1e-9 * widest * polynomials.size * table.shape[1])
        _consult_neighbours(graph, stars.fields.places, vertices, own, fits)
        return fits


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
    size, lower = stars.fields.polynomials.coefficients, stars.fields.polynomials.lower
    for vertex in vertices:
        nodes, fields = star_of(graph, stars.fields, vertex)
        n, place, ranks = len(nodes), stars.fields.places[vertex], stars.fields.ranks[vertex]
        for c in range(table.shape[1]):
            fit = fits[place, c]
            load(table, c, nodes, rest, fit)
            unit = fit[1] + 1e-300
            take_out(fields, lower, n, size, rest)
            rough = _misfit(rest, n, ranks[0], unit)
            misfit = _HANDICAP * rough
            for i in range(size):
                fit[i] = rest[n + i]
            take_out(fields[lower:], len(fields) - lower, n, size, rest)
            rank = ranks[1]
            # A star that misses some fields, as at a wall, can fit its dofs with the wrong one.
            higher, complete = _misfit(rest, n, rank, unit), rank >= stars.complete
            if n >= _SURPLUS * rank or (complete and _EXACT**2 * higher < rough):
                misfit = higher
                for i in range(size):
                    fit[i] += rest[n + i]
            rough = min(max(rough, misfit), _EXACT * misfit if complete else np.inf)
            own[place, c, ROUGH] = rough
            own[place, c, MISFIT] = misfit + _LOWER * rough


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
