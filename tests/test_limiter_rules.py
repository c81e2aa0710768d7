"""The limiter's rules in NumPy, and its kernels against them."""

import itertools

import numpy as np
import pytest
from problems import DG0, P1, P2, P3, WORLD, boxes, cliff, field, mapped, ripple

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.reconstruction import limiter
from dolfinx_nntransfer.reconstruction.limiter import CLEAR, MARGIN, ROOM, SLOPE, TRUST


def limited(
    plain, c, e, b, nearby, samples, trust, recovered, confirmed, patch_e, overstated, fades, levels
):
    """One value, away from the boundary, from u_h, c, e, b and the samples of its patch."""
    low, high, goal = samples.min(), samples.max(), plain + c

    # Range
    doubt, range_e = max(e, patch_e), max(e, overstated * patch_e)
    extreme = np.clip(goal, low, high)
    equal = np.count_nonzero(abs(samples - extreme) <= 1e-8 * (high - low))
    ringing = (
        min(MARGIN * max(range_e / max(b, nearby - range_e, 1e-300), 1), CLEAR)
        if equal < 3
        else CLEAR
    )
    if fades and equal < 3:
        ringing *= np.clip(TRUST / 4 * range_e / max(nearby, 1e-300) - 1, 0, 1)
    room = max(2 * (abs(goal - extreme) - ringing * range_e), 0)
    level = levels[int(goal > high)]
    beyond = abs(goal - np.clip(goal, *levels))
    room = min(room, abs(level - extreme) + max(2 * (beyond - CLEAR * range_e), 0))
    rise = ROOM * nearby
    floor = max(low - room, min(low, plain) - rise, 0 if low >= 0 else -np.inf)
    ceiling = min(high + room, max(high, plain) + rise, 0 if high <= 0 else np.inf)
    pull = TRUST * b * min(TRUST * b / max(range_e, 1e-300), 1)
    pull_e = min(range_e, MARGIN * max(e, abs(c)))
    pull = min(pull, pull_e * (trust * CLEAR * pull_e / max(high - low, 1e-300)) ** 2)
    start = np.clip(np.clip(plain, floor, ceiling), plain - pull, plain + pull)

    # Size
    least, b, change, e = b, max(b, nearby - doubt), goal - start, max(e, 1e-300)
    reach = SLOPE * b * (np.sqrt(trust * b / e) - 1)
    if recovered is not None:
        reach = min(
            reach,
            SLOPE * b * (b / e) * max(b / e, 1) + 2 * max(recovered * np.sign(change), -least),
        )
    reach = max(reach, 2 * (abs(change) - CLEAR * doubt), 0)
    ringing = patch_e * min(patch_e / (MARGIN * trust * least + 1e-300), 1)
    reach = max(reach, 2 * min(confirmed, abs(change) - ringing))
    reach = min(reach, (MARGIN * change) ** 2 / e)
    value = start + np.clip(change, -reach, reach)
    return np.clip(value, min(floor, start), max(ceiling, start))


def recovered(problem, point, u):
    """The error of P1 at a point, by the lesser curvature seen from the ends of each edge."""
    graph, (cells, _, basis), total = problem.graph, problem.points, 0
    nodes, gradients = graph.cell_nodes[cells[point]], []
    for node, vertex in zip(nodes, graph.cell_vertices[cells[point]]):
        star = np.setdiff1d(
            graph.stars.items[slice(*graph.stars.starts[vertex : vertex + 2])], node
        )
        edges = graph.x[star] - graph.x[node]
        lengths = np.linalg.norm(edges, axis=1)
        gradients.append(
            np.linalg.lstsq(edges / lengths[:, None], (u[star] - u[node]) / lengths)[0]
        )
    for i, j in itertools.combinations(range(len(nodes)), 2):
        edge, rise = graph.x[nodes[j]] - graph.x[nodes[i]], u[nodes[j]] - u[nodes[i]]
        curvature = np.median([rise - gradients[i] @ edge, gradients[j] @ edge - rise, 0])
        total -= basis[point, i] * basis[point, j] * curvature
    return total


def confirmed(problem, point, u, smoothness, degree):
    """The error of a higher degree at a point in 2D, by the polynomials of the vertices' stars."""
    graph, (cells, x, basis), estimates = problem.graph, problem.points, []
    nodes, vertices = graph.cell_nodes[cells[point]], graph.cell_vertices[cells[point]]
    positive = basis[point].clip(0) / basis[point].clip(0).sum()
    powers = np.array([(i, j) for i in range(degree + 3) for j in range(degree + 3 - i)])

    def monomials(y):
        return ((10 * (y - x[point]))[:, None, :2] ** powers).prod(-1)

    for vertex in vertices:
        star = graph.stars.items[slice(*graph.stars.starts[vertex : vertex + 2])]
        p = np.linalg.lstsq(monomials(graph.x[star]), u[star])[0]
        estimates.append(p[0] + positive @ (u[nodes] - monomials(graph.x[nodes]) @ p))
    weights = (2 - smoothness[vertices] / smoothness[vertices].min()).clip(0) ** 6
    return np.average(estimates, weights=weights) - basis[point] @ u[nodes]


FIELDS = {
    "smooth": lambda x: ripple(3 * x),
    "jump": lambda x: 0.3 * ripple(x) + cliff(x),
    "front": lambda x: 1 + np.tanh(25 * (x[0] + 0.3 * x[1] - 0.6)),
    "saturated": lambda x: np.minimum(1.1 * ripple(2 * x), 0.9),
    "noise": lambda x: ripple(x) + 0.05 * np.sin(777 * x[0] + 555 * x[1] ** 2),
}


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize(
    ("cell", "element", "graded"),
    [
        ("triangle", P1, False),
        ("triangle", P1, True),
        ("quadrilateral", P2, False),
        ("triangle", P3, False),
        ("triangle", DG0, False),
    ],
    ids=str,
)
def test_the_kernels_follow_the_rules(cell, element, graded, name, monkeypatch):
    calls, kernel = [], limiter.limit_doubtful

    def recording(*arguments):
        plain = arguments[3].values.copy()
        kernel(*arguments)
        calls.append((plain, *arguments))

    monkeypatch.setattr(limiter, "limit_doubtful", recording)
    a, b = boxes(cell, 12)
    for m in (a, b) if graded else ():
        mapped(m, lambda x: np.expm1(2 * x) / np.expm1(2))
    nnt.interpolate_nonmatching(field(b, element), field(a, element, FIELDS[name]))

    found, expected = [], []
    for plain, problem, sites, kind, state, (smoothness,), first, end, *_ in calls:
        graph, samples = problem.graph, problem.patches.samples
        known = np.where(smoothness < 0, np.inf, smoothness)
        for p in range(first, end):
            values = state.table[samples.items[slice(*samples.starts[p : p + 2])], 0]
            for at in state.doubtful[sites.members.starts[p] : state.stops[p]]:
                vertices, point = graph.cell_vertices[sites.cells[at]], sites.members.items[at]
                if graph.on_boundary[vertices].any():
                    continue
                touching = graph.cell_vertices[graph.cells.expand(vertices)[1]]
                nearby = smoothness[touching].max(1)
                nearby, c = nearby[nearby >= 0].min(), state.fitted.corrections[at, 0]
                e, b, start = state.errors[at, 0], known[vertices].min(), plain[point, 0]
                second = recovered(problem, point, state.table[:, 0]) if element == P1 else None
                third = 0
                if kind.degree > 1:
                    third = confirmed(problem, point, state.table[:, 0], smoothness, kind.degree)
                    third *= np.sign(c) / (kind.degree - 1)
                value = limited(
                    start,
                    c,
                    e,
                    b,
                    nearby,
                    values,
                    kind.trust,
                    second,
                    third,
                    state.fitted.errors[p, 0],
                    state.overstated[p],
                    kind.fades,
                    state.ceilings[0] * [-1, 1],
                )
                equal = np.count_nonzero(abs(values - start) <= 1e-8 * np.ptp(values))
                whole = not (np.array([start, values.min(), values.max()]) % 1).any()
                keeps = element == DG0 and (whole or (equal >= 3 and MARGIN * e > b))
                expected.append(start if keeps else value)
                found.append(state.values[point, 0])
    assert WORLD.allreduce(len(found)) > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13)
