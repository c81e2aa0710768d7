"""Limiting the network where dofs are moments.

There u_h is no refuge, as repeated transfers amplify it. The polynomial p at a point is the mean of
those of its cell's vertices (`moment_stars`), without any whose misfit r or b is CONTRAST times the
least: beside an interface that leaves one side. The refuge is the value nearest to u_h within
MARGIN b of p. From there the value goes towards the network's by at most TRUST b^3 / e^2, where e
is the network's error indicator (`checks`), and farther where even the quietest vertex has noise. A
continuous element is its own refuge.

A correction above CLEAR e is *clear*, and needs no star.
"""

import numpy as np

from dolfinx_nntransfer.geometry.vectors import dot
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.rbf.frame import in_frame
from dolfinx_nntransfer.reconstruction.fits import Fitted, Problem
from dolfinx_nntransfer.reconstruction.moment_stars import MISFIT, NOISE, ROUGH, StarFits, Stars
from dolfinx_nntransfer.reconstruction.polynomial_fields import evaluate, monomials

# More keeps more of the network, which is steadier, and more of its ringing.
TRUST = 6.0
# Below this b / e, the trust falls only in proportion: less lets noise grow on slivers.
_LEAST_LEAD = 0.5
# Less keeps weaker jumps sharp, and lets false ones grow.
CONTRAST = 4.0
# A star that misses some fields, as at a wall, errs by at least this share of r, whatever its b.
_BLIND = 0.5
# More keeps more of u_h, which is closer where no star resolves the field, and gains less.
MARGIN = 1.25
# The error of a continuous u_h, over b: such an element holds most polynomials of the next degree.
CONTINUOUS = 0.08
# No network errs by this many e: more is safer, and needs more stars.
CLEAR = 100.0
# Where b exceeds this many e, the network is within reach, and the polynomials are not evaluated.
_WITHIN_REACH = 2.0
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
    size, totals = stars.fields.polynomials.directions.shape[1], np.zeros((count, columns, 2))
    doubtful = np.zeros(len(fitted.corrections), bool)
    needed = np.zeros(len(stars.fields.places), bool)
    _find_doubtful(problem, size, fitted, doubtful, needed, totals)
    if not needed.any():
        return totals
    fits = star_fits(table, np.flatnonzero(needed))

    def run(first: int, end: int) -> None:
        corners = problem.graph.cell_vertices.shape[1]
        work = np.empty((3, max(size, len(stars.fields.polynomials.axes), corners)))
        _limit(problem, stars, fits, values, doubtful, first, end, work, fitted, totals)

    in_threads(run, count, 1e-7 * columns * np.count_nonzero(doubtful) / count)
    return totals


@helper
def _length(values: np.ndarray, unit: float) -> float:
    """The Euclidean norm of values of the order ``unit``."""
    squares, inverse = 0.0, 1 / unit
    for a in range(len(values)):
        squares += (inverse * values[a]) ** 2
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
        sites, clear = range(members.starts[p], members.starts[p + 1], size), 0
        for c in range(fitted.errors.shape[1]):
            inverse = 1 / (fitted.ranges[p, c, 1] + 1e-300)
            least = (CLEAR * fitted.errors[p, c] * inverse) ** 2
            for at in sites:
                squares = 0.0
                for a in range(size):
                    squares += (inverse * fitted.corrections[np.uint64(at + a), c]) ** 2
                doubtful[np.uint64(at)] |= not squares >= least
        for at in sites:
            clear += not doubtful[at]
            for j in range(vertices.shape[1] if doubtful[at] else 0):
                needed[vertices[problem.points.cells[members.items[at]], j]] = True
        for c in range(fitted.errors.shape[1] if clear else 0):
            share = fitted.errors[p, c] / (2 * fitted.ranges[p, c, 1] + 1e-300)
            totals[p, c, 1] += clear * share**2


@helper
def _weigh(
    places: np.ndarray, fits: np.ndarray, vertices: np.ndarray, weights: np.ndarray, noisy: float
) -> None:
    """Weigh a cell's stars: fade out those with CONTRAST times the least r, then the least b.

    Where all are ``noisy``, an interface is less credible, and needs more contrast.
    """
    for j in range(len(vertices)):
        weights[j] = fits[places[vertices[j]], MISFIT] < np.inf
    for k in ROUGH, MISFIT:
        least = np.inf
        for j in range(len(vertices)):
            least = min(least, fits[places[vertices[j]], k]) if weights[j] > 0.5 else least
        for j in range(len(vertices)):
            ratio = fits[places[vertices[j]], k] / (CONTRAST * least * (1 + noisy))
            weights[j] *= max(1 - ratio**4, 0.0) if weights[j] else 0.0


@helper
def _refuge(
    stars: Stars,
    fits: np.ndarray,
    vertices: np.ndarray,
    x: np.ndarray,
    plain: np.ndarray,
    unit: float,
    noisy: float,
    work: np.ndarray,
) -> float:
    """Put the refuge less u_h at x in ``work[0]``, and return the b that bounds its error.

    ``fits`` are one column's, and ``plain``, (values,), is its u_h, of the order ``unit``.
    """
    refuge, terms, weights, size = work[0], work[1], work[2], len(plain)
    _weigh(stars.fields.places, fits, vertices, weights, noisy)
    misfit = bound = total = 0.0
    for a in range(size):
        refuge[a] = 0.0
    for j, vertex in enumerate(vertices):
        if weights[j]:
            fit = fits[stars.fields.places[vertex]]
            z = in_frame(stars.fields.frames[stars.fields.places[vertex]], x[0], x[1], x[2])
            weight = weights[j] / (0.1 + dot(z, z))
            misfit, total = misfit + weight * fit[MISFIT], total + weight
            blind = stars.fields.ranks[vertex, 1] < stars.complete
            bound += weight * max(fit[MISFIT], _BLIND * blind * fit[ROUGH])
            monomials(stars.fields.polynomials, z, terms)
            for a in range(0 if stars.continuous else size):
                refuge[a] += weight * (evaluate(stars.fields.polynomials, fit, terms, a) - plain[a])
    if not total:  # Without any star, u_h stands for the polynomial.
        return 0.0
    kept = max(1 - MARGIN * misfit / (_length(refuge[:size], unit) + 1e-300), 0.0) / total
    for a in range(size):
        refuge[a] *= kept
    return bound / total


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
    members, points = problem.members, problem.points
    size = stars.fields.polynomials.directions.shape[1]
    factor, gaps = CONTINUOUS if stars.continuous else 1.0, work[0, :size]
    for p in range(first, end):
        for at in range(members.starts[p], members.starts[p + 1], size):
            point = np.int64(members.items[at])
            for c in range(values.shape[1] if doubtful[at] else 0):
                vertices = problem.graph.cell_vertices[points.cells[point]]
                error, unit = fitted.errors[p, c] + 1e-300, fitted.ranges[p, c, 1] + 1e-300
                least = noise = np.inf
                for vertex in vertices:
                    least = min(least, fits[stars.fields.places[vertex], c, MISFIT])
                    noise = min(noise, fits[stars.fields.places[vertex], c, NOISE])
                if _WITHIN_REACH * error < factor * least < np.inf:
                    totals[p, c, 1] += (error / (2 * unit)) ** 2
                    continue
                plain = values[point : point + size, c]
                correction = fitted.corrections[at : at + size, c]
                unit = max(unit, least) if least < np.inf else unit
                noisy = min(noise / (stars.loud * unit), 1e9) ** 2
                misfit = factor * _refuge(
                    stars, fits[:, c], vertices, points.x[point], plain, unit, noisy, work
                )
                for a in range(size):
                    gaps[a] = correction[a] - gaps[a]
                gap, wanted = _length(gaps, unit) + 1e-300, _length(correction, unit)
                lead = min(misfit / error, 1e9)
                reach = TRUST * lead * max(lead, _LEAST_LEAD) + factor**2 * noisy
                share = min(reach * (misfit / gap), 1.0)
                for a in range(size):
                    correction[a] -= (1 - share) * gaps[a]
                totals[p, c, 0] += (1 - share) * gap > _NOTICEABLE * wanted + _NEGLIGIBLE * unit
                totals[p, c, 1] += (min(error, 4 * misfit) / (2 * unit)) ** 2
