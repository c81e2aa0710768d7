"""A second opinion on the error of an element of degree k > 1, from polynomials on the stars.

With p the least-squares polynomial of degree k + 2 on a vertex's star, the vertex estimates

    u(x) = p(x) + sum_j w_j (u_j - p(x_j)),

where w is the positive part of the cell's basis at x, scaled to sum to one. That keeps the nodal
values, and cannot amplify what p misses, as the element's own basis does. Of a cell's inner
vertices, only those with about the least smoothness indicator have a say, and so none on a kink.
"""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import length
from dolfinx_nntransfer.geometry.vectors import row
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.rbf.frame import in_frame
from dolfinx_nntransfer.reconstruction.fits import Problem, centre
from dolfinx_nntransfer.reconstruction.limiter import Limiting, allowed_size, most_confirmed
from dolfinx_nntransfer.reconstruction.polynomial_fields import evaluate, monomials, take_out
from dolfinx_nntransfer.reconstruction.sites import Sites
from dolfinx_nntransfer.reconstruction.star_fields import Fields, StarFields, star_of
from dolfinx_nntransfer.spaces.functionals import point_values

# The estimate fades where the best star is this many times as rough as the cell, as when all its
# inner vertices lie on a kink. Less lets noise grow at walls.
_ROUGHER = 6.0


class Confirmation:
    """Finds the estimates that the limiter can use."""

    def __init__(self, problem: Problem, sites: Sites, degree: int, trust: float) -> None:
        self._problem, self._sites, self._trust = problem, sites, trust
        self._stars = StarFields(problem, point_values(problem.graph.x), degree + 2, np.eye(1))

    def __call__(self, state: Limiting, smoothness: np.ndarray) -> None:
        """Set ``state.confirmed`` wherever it may help. ``smoothness`` is (columns, vertices)."""
        problem, sites, stars = self._problem, self._sites, self._stars
        graph, fields, columns = problem.graph, stars.fields, len(smoothness)
        cut, needed = np.empty(len(sites.cells), np.uint32), np.zeros(len(graph.keys), bool)
        shape = columns, graph.cell_vertices.shape[1]
        given = problem, sites, fields, state, smoothness
        cut = cut[: _find_cut(*given, self._trust, np.empty(shape), cut, needed)]
        if not len(vertices := np.flatnonzero(needed)):
            return
        stars.find(vertices)
        fits = np.empty((len(fields.frames), columns, fields.polynomials.size))

        def fit(start: int, stop: int) -> None:
            _fit(problem, fields, state.table, vertices[start:stop], np.empty(stars.widest), fits)

        def confirm(start: int, stop: int) -> None:
            work = np.empty(shape), np.empty((2, fields.polynomials.size))
            _confirm(*given, fits, cut[start:stop], *work)

        in_threads(fit, len(vertices), 1e-9 * stars.widest * fits[0].size)
        in_threads(confirm, len(cut), 2e-8 * fields.polynomials.size)


@helper
def _weigh(
    problem: Problem,
    fields: Fields,
    cell: int,
    smoothness: np.ndarray,
    b: float,
    weights: np.ndarray,
) -> None:
    """Weigh a cell's vertices by (2 - indicator / least)^6, scaled to sum to one at most.

    A star on the boundary has none, nor has one with too few nodes for degree k + 1.
    """
    graph, least, total = problem.graph, np.inf, 0.0
    for j in range(len(weights)):
        vertex = np.int64(graph.cell_vertices[cell, j])
        enough = length(graph.stars, vertex) >= fields.polynomials.lower + problem.network.dim
        usable = enough and not graph.on_boundary[vertex]
        weights[j] = smoothness[vertex] + 1e-300 if usable else np.inf
        least = min(least, weights[j])
    for j in range(len(weights)):
        weights[j] = (2 - weights[j] / least) ** 6 if weights[j] < 2 * least else 0.0
        total += weights[j]
    share = min(_ROUGHER * b / least, 1.0) ** 4 / max(total, 1.0)
    for j in range(len(weights)):
        weights[j] *= share


@kernel
def _find_cut(
    problem: Problem,
    sites: Sites,
    fields: Fields,
    state: Limiting,
    smoothness: np.ndarray,
    trust: float,
    weights: np.ndarray,
    cut: np.ndarray,
    needed: np.ndarray,
) -> int:
    """List the doubtful sites where an estimate may allow more than b does; mark their stars.

    ``weights``, (columns, vertices of a cell), is work space.
    """
    count = 0
    for p in range(len(state.stops)):
        for at in state.doubtful[sites.members.starts[p] : state.stops[p]]:
            cell, helps = np.int64(sites.cells[at]), False
            for c in range(len(weights)):
                b, size = state.least[at, c], abs(state.fitted.corrections[at, c])
                allowed = max(allowed_size(trust, b, state.errors[at, c] + 1e-300), 0.0)
                most = 2 * most_confirmed(trust, size, b, state.fitted.errors[p, c])
                helps |= allowed < min(size, most)
            for c in range(len(weights) if helps else 0):
                _weigh(problem, fields, cell, smoothness[c], state.least[at, c], weights[c])
                for j in range(weights.shape[1]):
                    needed[problem.graph.cell_vertices[cell, j]] |= weights[c, j] > 0
            if helps:
                cut[count] = at
                count += 1
    return count


@kernel
def _fit(
    problem: Problem,
    fields: Fields,
    table: np.ndarray,
    vertices: np.ndarray,
    rest: np.ndarray,
    fits: np.ndarray,
) -> None:
    """Set the coefficients of p, but for a constant, in ``fits``: (stars, columns, coefficients).

    p has one degree less where the star has too few nodes. ``rest`` is work space.
    """
    size = fields.polynomials.size
    for vertex in vertices:
        nodes, q = star_of(problem.graph, fields, vertex)
        n = len(nodes)
        enough = n >= fields.ranks[vertex, 1] + problem.network.dim
        for c in range(table.shape[1]):
            fit = fits[fields.places[vertex], c]
            centre(table, c, nodes, rest, fit)
            take_out(q, size if enough else fields.polynomials.lower, n, size, rest)
            for t in range(size):
                fit[t] = rest[n + t]


@kernel
def _confirm(
    problem: Problem,
    sites: Sites,
    fields: Fields,
    state: Limiting,
    smoothness: np.ndarray,
    fits: np.ndarray,
    cut: np.ndarray,
    weights: np.ndarray,
    terms: np.ndarray,
) -> None:
    """confirmed = sign(c) times the weighted sum of (estimate - u_h), at the sites ``cut``.

    ``weights``, (columns, vertices of a cell), and ``terms``, (2, coefficients), are work space.
    """
    graph, points = problem.graph, problem.points
    for at in cut:
        point, cell = np.int64(sites.members.items[at]), np.int64(sites.cells[at])
        nodes, basis, positive = graph.cell_nodes[cell], points.basis[point], 0.0
        for i in range(len(nodes)):
            positive += max(basis[i], 0.0)
        for c in range(len(weights)):
            _weigh(problem, fields, cell, smoothness[c], state.least[at, c], weights[c])
        for j in range(weights.shape[1]):
            place, ready = fields.places[graph.cell_vertices[cell, j]], False
            for c in range(len(weights)):
                if not weights[c, j] > 0:
                    continue
                if not ready:
                    _monomials_at(fields, place, points.x, point, terms[0])
                change = 0.0
                for i in range(len(nodes)):
                    share = max(basis[i], 0.0) / positive
                    change += share * (state.table[nodes[i], c] - state.values[point, c])
                    if share and not ready:
                        _monomials_at(fields, place, graph.x, np.int64(nodes[i]), terms[1])
                        for t in range(terms.shape[1]):
                            terms[0, t] -= share * terms[1, t]
                change += evaluate(fields.polynomials, fits[place, c], terms[0], 0)
                sign, ready = np.sign(state.fitted.corrections[at, c]), True
                state.confirmed[at, c] += sign * weights[c, j] * change


@helper
def _monomials_at(fields: Fields, place: int, x: np.ndarray, i: int, terms: np.ndarray) -> None:
    """Those of a star, at ``x[i]``."""
    x0, x1, x2 = row(x, i)
    monomials(fields.polynomials, in_frame(fields.frames[place], x0, x1, x2), terms)
