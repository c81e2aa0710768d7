"""The limiter's rules in NumPy, and its kernels against them."""

import numpy as np
import pytest
from problems import DG0, P1, P2, WORLD, boxes, cliff, field, ripple

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.reconstruction import limiter
from dolfinx_nntransfer.reconstruction.limiter import CLEAR, PEAK, ROOM, SLOPE, TRUST


def limited(plain, c, e, b, nearby, samples, trust, recovered, range_e, fades):
    """One value, away from the boundary, from u_h, c, e, b and the samples of its patch."""
    low, high, goal = samples.min(), samples.max(), plain + c

    # Range
    extreme = np.clip(goal, low, high)
    equal = np.count_nonzero(abs(samples - extreme) <= 1e-8 * (high - low))
    ringing = (
        min(PEAK * max(range_e / max(b, nearby - range_e, 1e-300), 1), CLEAR)
        if equal < 3
        else CLEAR
    )
    if fades and equal < 0.2 * len(samples):
        ringing *= np.clip(TRUST / 4 * range_e / max(nearby, 1e-300) - 1, 0, 1)
    room = max(2 * (abs(goal - extreme) - ringing * range_e), 0)
    rise = ROOM * nearby
    floor = max(low - room, min(low, plain) - rise, 0 if low >= 0 else -np.inf)
    ceiling = min(high + room, max(high, plain) + rise, 0 if high <= 0 else np.inf)
    turned = plain < 0 <= low or plain > 0 >= high
    inside, pull = np.clip(plain, floor, ceiling), trust * b
    if not turned:
        pull = TRUST * b * min(TRUST * b / max(e, 1e-300), 1)
        pull = min(pull, e * (trust * CLEAR * e / max(high - low, 1e-300)) ** 2)
    start = np.clip(inside, plain - pull, plain + pull)

    # Size
    opposed = recovered * (goal - start) < 0 and e > b
    least, b, change = b, max(b, nearby - e), goal - start
    reach = max(
        SLOPE * b * (np.sqrt(trust * b / max(e, 1e-300)) - 1), 2 * (abs(change) - CLEAR * e), 0
    )
    reach = min(reach, PEAK * least**2 / e) if opposed else reach
    value = start + np.clip(change, -reach, reach)
    return np.clip(value, min(floor, start), max(ceiling, start))


def recovered(problem, point, u):
    """The error of P1 at a point, by the least-squares gradients at its cell's vertices."""
    graph, (cells, x, basis), total = problem.graph, problem.points[:3], 0
    for node, vertex, weight in zip(
        graph.cell_nodes[cells[point]], graph.cell_vertices[cells[point]], basis[point]
    ):
        star = graph.stars.items[slice(*graph.stars.starts[vertex : vertex + 2])]
        gradient = np.linalg.lstsq(graph.x[star] - graph.x[node], u[star] - u[node])[0]
        total += weight * gradient @ (x[point] - graph.x[node]) / 2
    return total


FIELDS = {
    "smooth": lambda x: ripple(2 * x),
    "jump": lambda x: 0.3 * ripple(x) + cliff(x),
    "front": lambda x: 1 + np.tanh(25 * (x[0] + 0.3 * x[1] - 0.6)),
    "noise": lambda x: ripple(x) + 0.05 * np.sin(777 * x[0] + 555 * x[1] ** 2),
}


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize(
    ("cell", "element"), [("triangle", P1), ("quadrilateral", P2), ("triangle", DG0)], ids=str
)
def test_the_kernels_follow_the_rules(cell, element, name, monkeypatch):
    calls, kernel = [], limiter.limit_doubtful

    def recording(*arguments):
        plain = arguments[3].values.copy()
        kernel(*arguments)
        calls.append((plain, *arguments))

    monkeypatch.setattr(limiter, "limit_doubtful", recording)
    a, b = boxes(cell, 12)
    nnt.interpolate_nonmatching(field(b, element), field(a, element, FIELDS[name]))

    found, expected = [], []
    for plain, problem, sites, kind, state, (smoothness,), _, first, end, _ in calls:
        graph, samples = problem.graph, problem.patches.samples
        known = np.where(smoothness < 0, np.inf, smoothness)
        for p in range(first, end):
            values = state.table[samples.items[slice(*samples.starts[p : p + 2])], 0]
            for at in range(*sites.members.starts[p : p + 2]):
                vertices, point = graph.cell_vertices[sites.cells[at]], sites.members.items[at]
                if not state.doubtful[at] or graph.on_boundary[vertices].any():
                    continue
                touching = graph.cell_vertices[graph.cells.expand(vertices)[1]]
                nearby = smoothness[touching].max(1)
                nearby, c = nearby[nearby >= 0].min(), state.fitted.corrections[at, 0]
                e, b, start = state.errors[at, 0], known[vertices].min(), plain[point, 0]
                second = recovered(problem, point, state.table[:, 0]) if element == P1 else 0
                value = limited(
                    start,
                    c,
                    e,
                    b,
                    nearby,
                    values,
                    kind.trust,
                    second,
                    e if element == P2 else state.fitted.errors[p, 0],
                    kind.fades,
                )
                equal = np.count_nonzero(abs(values - start) <= 1e-8 * np.ptp(values))
                whole = not (np.array([start, values.min(), values.max()]) % 1).any()
                keeps = element == DG0 and (whole or (equal >= 3 and PEAK * e > b))
                expected.append(start if keeps else value)
                found.append(state.values[point, 0])
    assert WORLD.allreduce(len(found)) > 0
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13)
