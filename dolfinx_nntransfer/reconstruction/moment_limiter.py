"""Limiting the network where dofs are moments.

There u_h is no refuge, as repeated transfers amplify it. The refuge at a point is the mean of the
polynomials of its cell's vertices (`moment_stars`), without those whose misfit r or b is CONTRAST
times the least: beside an interface that leaves one side. It gives way to u_h where they differ by
less than b. From there the value goes towards the network's by at most TRUST b^2 / e, where e
is the network's error indicator (`checks`).

A correction above CLEAR e is *clear*, and needs no star.
"""

import numpy as np

from dolfinx_nntransfer.geometry.vectors import dot
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.rbf.frame import in_frame
from dolfinx_nntransfer.reconstruction.fits import Fitted, Problem
from dolfinx_nntransfer.reconstruction.moment_polynomials import (
    evaluate,
    monomials,
)
from dolfinx_nntransfer.reconstruction.moment_stars import StarFits, Stars

# By dimension: more keeps more of the network, which is steadier, and more of its ringing.
TRUST = (0.0, 6.0, 6.0, 3.0)
# Less keeps weaker jumps sharp, and lets false ones grow.
CONTRAST = 5.0
# No network errs by this many e: more is safer, and needs more stars.
CLEAR = 100.0
# For the report, a value is limited if it moves by these shares of the correction and of the field.
_NOTICEABLE, _NEGLIGIBLE = 1e-2, 1e-6


def limit_moments(
    problem: Problem, star_fits: StarFits, table: np.ndarray, fitted: Fitted, values: np.ndarray
) -> np.ndarray:
    """Limit the corrections in place, from the dofs and u_h, (points * values, columns).

    Returns:
        For each patch and column, the values limited and the squares of the error estimates over
        the range: (patches, columns, 2).
    """
    stars, (count, columns) = star_fits.stars, fitted.errors.shape
    size, totals = stars.polynomials.directions.shape[1], np.zeros((count, columns, 2))
    doubtful, needed = np.zeros(len(fitted.corrections), bool), np.zeros(len(stars.places), bool)
    _find_doubtful(problem, size, fitted, doubtful, needed, totals)
    if not needed.any():
        return totals
    fits = star_fits(table, np.flatnonzero(needed))

    def run(first: int, end: int) -> None:
        corners = problem.graph.cell_vertices.shape[1]
        work = np.empty((3, max(size, len(stars.polynomials.axes), corners)))
        _limit(problem, stars, fits, values, doubtful, first, end, work, fitted, totals)

    in_threads(run, count, 1e-7 * columns * np.count_nonzero(doubtful) / count)
    return totals


@helper
def _length(values: np.ndarray, start: int, size: int, c: int, unit: float) -> float:
    """The Euclidean norm of ``values[start:start + size, c]``, which is of the order ``unit``."""
    squares, inverse = 0.0, 1 / unit
    for a in range(size):
        squares += (inverse * values[np.uint64(start + a), c]) ** 2
    return unit * np.sqrt(squares)


@kernel
def _find_doubtful(
    problem: Problem,
    size: int,
    fitted: Fitted,
    doubtful: np.ndarray,
    needed: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Mark the sites, of ``size`` values each, that are not clear, and their cells' vertices."""
    members, vertices = problem.members, problem.graph.cell_vertices
    for p in range(len(fitted.errors)):
        for at in range(members.starts[p], members.starts[p + 1], size):
            clear = True
            for c in range(fitted.errors.shape[1]):
                change = _length(fitted.corrections, at, size, c, fitted.ranges[p, c, 1] + 1e-300)
                clear &= change >= CLEAR * fitted.errors[p, c]
            doubtful[at] = not clear
            for c in range(fitted.errors.shape[1] if clear else 0):
                totals[p, c, 1] += (
                    fitted.errors[p, c] / (2 * fitted.ranges[p, c, 1] + 1e-300)
                ) ** 2
            for j in range(0 if clear else vertices.shape[1]):
                needed[vertices[problem.points.cells[members.items[at]], j]] = True


@helper
def _weigh(
    places: np.ndarray,
    fits: np.ndarray,
    vertices: np.ndarray,
    c: int,
    weights: np.ndarray,
) -> None:
    """Weigh a cell's stars: fade out those with CONTRAST times the least r, then the least b."""
    for j in range(len(vertices)):
        weights[j] = fits[places[vertices[j]], c, -1] < np.inf
    for k in range(fits.shape[2] - 2, fits.shape[2]):
        least = np.inf
        for j in range(len(vertices)):
            least = min(least, fits[places[vertices[j]], c, k]) if weights[j] > 0.5 else least
        for j in range(len(vertices)):
            ratio = fits[places[vertices[j]], c, k] / (CONTRAST * least)
            weights[j] *= max(1 - ratio**4, 0.0) if weights[j] else 0.0


@kernel
def _limit(
    problem: Problem,
    stars: Stars,
    fits: np.ndarray,
    values: np.ndarray,
    doubtful: np.ndarray,
    first: int,
    end: int,
    work: np.ndarray,
    fitted: Fitted,
    totals: np.ndarray,
) -> None:
    """Limit the doubtful corrections of patches ``first`` to ``end``. ``work`` has three rows."""
    members, points, polynomials = problem.members, problem.points, stars.polynomials
    size, corrections = polynomials.directions.shape[1], fitted.corrections
    terms, gaps, weights = work[0], work[1], work[2]
    for p in range(first, end):
        for at in range(members.starts[p], members.starts[p + 1], size):
            point = np.int64(members.items[at])
            vertices = problem.graph.cell_vertices[points.cells[point]]
            for c in range(values.shape[1] if doubtful[at] else 0):
                _weigh(stars.places, fits, vertices, c, weights)
                misfit = total = 0.0
                for a in range(size):
                    gaps[a] = 0.0
                for j, vertex in enumerate(vertices):
                    fit, x = fits[stars.places[vertex], c], points.x[point]
                    if weights[j]:
                        z = in_frame(stars.frames[stars.places[vertex]], x[0], x[1], x[2])
                        weight = weights[j] / (0.1 + dot(z, z))
                        misfit, total = misfit + weight * fit[-1], total + weight
                        monomials(polynomials, z, terms)
                        for a in range(size):
                            value = evaluate(polynomials, fit, terms, a)
                            gaps[a] += weight * (value - values[point + a, c])
                # Without any star, u_h stands for the polynomial.
                inverse, squares = 1 / total if total else 0.0, 0.0
                misfit, unit = (
                    misfit * inverse,
                    max(fitted.ranges[p, c, 1], misfit * inverse, 1e-300),
                )
                apart = 1e-300
                for a in range(size):
                    apart += (inverse * gaps[a] / unit) ** 2
                inverse *= 1 / (1 + (misfit / unit) ** 2 / apart)
                for a in range(size):
                    gaps[a] = corrections[at + a, c] - inverse * gaps[a]
                    squares += (gaps[a] / unit) ** 2
                gap, error = unit * np.sqrt(squares) + 1e-300, fitted.errors[p, c] + 1e-300
                share = min(TRUST[problem.network.dim] * (misfit / error) * (misfit / gap), 1.0)
                wanted = _length(corrections, at, size, c, unit)
                for a in range(size):
                    corrections[at + a, c] -= (1 - share) * gaps[a]
                totals[p, c, 0] += (1 - share) * gap > _NOTICEABLE * wanted + _NEGLIGIBLE * unit
                totals[p, c, 1] += (min(error, 4 * misfit) / (2 * unit)) ** 2
