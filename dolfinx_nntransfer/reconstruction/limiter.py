"""Limiting the network's correction c, so that smooth peaks get through and ringing does not.

At a point, e is the network's error indicator (`checks`), and b the element's (`smoothness`): the
least at the cell's vertices, which a kink along its faces does not reach. docs/method.md gives the
reason for each rule, and tests/test_limiter_rules.py states them in NumPy.

1. Size: |c| <= max(SLOPE b (sqrt(trust b / e) - 1), 2 (|c| - CLEAR e)). At an inflection, the least
   indicator nearby, less e, stands in for b. Where e > b and c opposes the estimate of
   `recovery`, |c| <= PEAK b^2 / e.
2. Range: a value leaves its patch's range by at most twice its excess over what may be ringing, and
   goes at most ROOM nearby indicators further than u_h. It keeps a sign that all samples have.
   Where u_h itself breaks this, beside a jump or beyond its cell, it is pulled back.
3. Constants: a constant boundary value stays, as do labels and plateaus in discontinuous cells.
4. Related columns take the least of their factors (`relations`).

A correction above 2 CLEAR e that stays in range is *clear*, and needs no smoothness indicator.
"""

import math
from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import span
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.reconstruction.fits import Fitted, Problem
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.plateaus import (
    PLATEAU,
    SHARED,
    boundary_level,
    cell_range,
    count_equal,
    is_label,
)
from dolfinx_nntransfer.reconstruction.recovery import recovered_error
from dolfinx_nntransfer.reconstruction.sites import Sites
from dolfinx_nntransfer.reconstruction.smoothness import (
    largest_jump,
    least_and_largest,
    least_nearby,
)
from dolfinx_nntransfer.spaces.basis import Basis

# The six tuned constants. For the first four, more keeps fronts sharper and lets more ringing in.
TRUST = 32.0  # No correction is made where e is this many b,
PER_DEGREE = 0.4  # times powers of this for higher degrees, where less of b is the error.
SLOPE = 1.7  # How fast the allowed correction grows below that.
ROOM = 12.0  # How far a peak may rise, in least indicators nearby.
PEAK = 2.0  # An excess below this many e may be ringing: more clips coarse peaks.
CLEAR = 50.0  # No network errs by this many e: more is safer, and needs more indicators.

# Values that differ by less than this share are equal.
_ROUNDING = 1e-14
# For the report, a value is limited if it loses these shares of c and of the patch's range.
_NOTICEABLE, _NEGLIGIBLE = 1e-2, 1e-6


class Element(NamedTuple):
    """What the limiter must know of the source's element."""

    degree: int
    masks: np.ndarray  # See `Basis`.
    linear: bool  # Whether its nodes are the vertices.
    fades: bool  # Whether it has nodes at the vertices; else resolved peaks creep up.
    coincides: bool
    distrust: float  # The error indicator for each unit of a jump between coincident dofs.
    trust: float

    @classmethod
    def create(cls, basis: Basis, pointwise: bool) -> "Element":
        """From a nodal basis.

        Coincident dofs that differ are no samples: a solver biases them so as to err least in the
        mean. A like target inherits that, but ``pointwise`` values are better taken from u_h.
        """
        # The indicator also holds the mixed terms that a cell such as a quadrilateral has exactly.
        degree, dim = basis.degree, basis.points.shape[1]
        tensor = len(basis.points) > math.comb(degree + dim, dim)
        steps = (degree > 1) + 3 * max(degree - 4, 0) + tensor * math.comb(max(degree - 1, 0), 2)
        linear = bool((np.bitwise_count(basis.masks) == 1).all())
        trust = TRUST * PER_DEGREE**steps
        return cls(
            degree,
            basis.masks,
            linear,
            basis.reaches_vertices,
            basis.coincides,
            CLEAR if pointwise else 1.0,
            trust,
        )


class Limiting(NamedTuple):
    """The state of one call."""

    table: np.ndarray  # (nodes, columns) of the source.
    fitted: Fitted
    values: np.ndarray  # (points, columns): the finite element's at first, in the end the result.
    doubtful: np.ndarray  # (sites,): those that are not clear.
    errors: np.ndarray  # (sites, columns): e, at the doubtful sites.
    jumps: np.ndarray  # From `measure_jumps`.
    totals: np.ndarray  # (patches, columns, 2): values limited; squares of estimate over range.


class _Point(NamedTuple):
    """One column at one site."""

    plain: float  # u_h
    goal: float  # u_h + c
    error: float  # e
    least: float  # b
    low: float  # The range of the patch.
    high: float


@helper
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@kernel
def pass_clear(
    graph: Graph,
    sites: Sites,
    element: Element,
    state: Limiting,
    first: int,
    end: int,
    needed: np.ndarray,
) -> None:
    """In patches ``first`` to ``end``, add the clear corrections and mark the other sites.

    For those, set the errors, and their cells' vertices in the mask ``needed``.
    """
    corrections, errors, ranges = state.fitted
    columns = corrections.shape[1]
    for p in range(first, end):
        passed = 0
        for at in span(sites.members, p):
            point, clear = np.uint32(sites.members.items[at]), sites.faces[at] == 0
            for c in range(columns):
                low, high, plain = ranges[p, c, 0], ranges[p, c, 1], state.values[point, c]
                size = abs(corrections[at, c])
                jump = largest_jump(graph, np.int64(sites.cells[at]), state.jumps, c)
                clear &= size >= 2 * CLEAR * max(
                    errors[p, c], element.distrust * jump
                ) or size <= _ROUNDING * (high - low)
                clear &= low <= plain + corrections[at, c] <= high or (low == high and not size)
                clear &= not (size and is_label(element.degree, plain, low, high))
            state.doubtful[at] = not clear
            if clear:
                passed += 1
                for c in range(columns):
                    state.values[point, c] += corrections[at, c]
            else:
                for c in range(columns):
                    state.errors[at, c] = errors[p, c]
                for j in range(graph.cell_vertices.shape[1] if errors[p, 0] < np.inf else 0):
                    needed[np.uint32(graph.cell_vertices[sites.cells[at], j])] = True
        for c in range(columns):
            extent = ranges[p, c, 1] - ranges[p, c, 0]
            state.totals[p, c, 0] = 0.0
            state.totals[p, c, 1] = (
                passed * min(errors[p, c] / extent, 1.0) ** 2 if extent > 0 else 0.0
            )


@kernel
def limit_doubtful(
    problem: Problem,
    sites: Sites,
    element: Element,
    state: Limiting,
    smoothness: np.ndarray,
    groups: np.ndarray,
    first: int,
    end: int,
    work: np.ndarray,
) -> None:
    """In patches ``first`` to ``end``, add the limited corrections at the doubtful sites.

    First u_h is pulled from its cell's mean into the allowed range, and then moved towards the
    network's value. ``smoothness`` is (columns, vertices), ``groups`` is (patches, columns), and
    ``work`` is (7, columns).
    """
    graph, samples, network = problem.graph, problem.patches.samples, problem.network
    table, values, ranges = state.table, state.values, state.fitted.ranges
    linear = element.linear and network.dim == network.gdim
    goals, starts, ends, shares = work[0], work[1], work[2], work[3]
    floors, ceilings, least = work[4], work[5], work[6]
    for p in range(first, end):
        nodes = samples.items[samples.starts[p] : samples.starts[p + 1]]
        for at in span(sites.members, p):
            if not state.doubtful[at] or state.fitted.errors[p, 0] == np.inf:
                continue
            point, cell = np.uint32(sites.members.items[at]), np.int64(sites.cells[at])
            simple = not (sites.faces[at] or sites.beyond[at] or element.coincides)
            if simple and _pass_whole(graph, element, state, smoothness, p, at, point, cell, least):
                continue
            for c in range(len(goals)):
                plain, error = values[point, c], state.errors[at, c]
                goals[c] = plain + state.fitted.corrections[at, c]
                least[c], largest = least_and_largest(graph, cell, smoothness[c])
                low, high, starts[c] = cell_range(graph, cell, table, c)
                low, high = min(low, ranges[p, c, 0]), max(high, ranges[p, c, 1])
                at_point = _Point(plain, goals[c], error, least[c], low, high)
                room = rise = 0.0
                if not low <= goals[c] <= high:
                    nearby = least_nearby(graph, cell, smoothness[c])
                    # A side may be the flank of a smeared jump. Higher degrees peak by themselves.
                    doubt = state.fitted.errors[p, c] if element.degree < 2 else error
                    judged = _Point(plain, goals[c], doubt, least[c], low, high)
                    room = _room(judged, nearby, element.fades, table, c, nodes)
                    rise = ROOM * nearby
                floors[c], ceilings[c] = _allowed(at_point, room, rise)
                ends[c] = _pulled(at_point, floors[c], ceilings[c], element.trust, sites.beyond[at])
                state.totals[p, c, 1] += (min(error, 4 * largest) / max(high - low, 1e-300)) ** 2
            _move_together(groups[p], starts, values[point], ends, shares)

            for c in range(len(goals)):
                start, change = ends[c], goals[c] - ends[c]
                jump = largest_jump(graph, cell, state.jumps, c)
                error = max(state.errors[at, c], element.distrust * jump, 1e-300)
                at_point = _Point(
                    start, goals[c], error, least[c], ranges[p, c, 0], ranges[p, c, 1]
                )
                reach = _reach(element.trust, least[c], error, change)
                if reach < abs(change):
                    nearby = least_nearby(graph, cell, smoothness[c])
                    if least[c] < nearby - error < np.inf:
                        reach = _reach(element.trust, nearby - error, error, change)
                opposed = PEAK * least[c] * min(least[c] / error, 1.0)  # No square to overflow.
                if (
                    linear
                    and least[c] < error
                    and opposed < min(abs(change), reach)
                    and not sites.beyond[at]
                ):
                    if (
                        change * np.sign(recovered_error(problem, element.masks, point, table, c))
                        < 0
                    ):
                        reach = opposed
                value = start + _clip(change, -reach, reach)
                value = _clip(value, min(floors[c], start), max(ceilings[c], start))
                if sites.faces[at] or jump or element.degree == 0:
                    value = _held(graph, sites, element, at, table, c, nodes, at_point, jump, value)
                starts[c], ends[c] = start, value
            _move_together(groups[p], starts, goals, ends, shares)

            for c in range(len(goals)):
                lost, extent = abs(goals[c] - ends[c]), ranges[p, c, 1] - ranges[p, c, 0]
                wanted = abs(goals[c] - values[point, c])
                state.totals[p, c, 0] += lost > _NOTICEABLE * wanted + _NEGLIGIBLE * extent
                values[point, c] = ends[c]


@helper
def _room(
    point: _Point, nearby: float, fades: bool, table: np.ndarray, c: int, nodes: np.ndarray
) -> float:
    """Rule 2: twice the excess of the goal over the range, less what may be ringing.

    That is PEAK e, more where e is above b, and CLEAR e if three samples share the extreme. It
    fades to nothing where e is far below the least indicator ``nearby``, unless many samples do.
    """
    extreme, error = point.low if point.goal < point.low else point.high, point.error
    equal = count_equal(table, c, nodes, extreme, point.high - point.low)
    ringing = PEAK * max(error / max(point.least, nearby - error, 1e-300), 1.0)
    ringing = min(ringing, CLEAR) if equal < SHARED else CLEAR
    if fades and equal < PLATEAU * len(nodes):
        ringing *= _clip(TRUST / 4 * error / max(nearby, 1e-300) - 1, 0.0, 1.0)
    return max(2 * (abs(point.goal - extreme) - ringing * error), 0.0)


@helper
def _allowed(point: _Point, room: float, rise: float) -> tuple[float, float]:
    """Rule 2: the least and the largest value."""
    floor = max(point.low - room, min(point.low, point.plain) - rise)
    ceiling = min(point.high + room, max(point.high, point.plain) + rise)
    return floor if point.low < 0 else max(floor, 0.0), ceiling if point.high > 0 else min(
        ceiling, 0.0
    )


@helper
def _pulled(point: _Point, floor: float, ceiling: float, trust: float, beyond: bool) -> float:
    """Rule 2: u_h, pulled towards the allowed range."""
    plain, goal, error, least, low, high = point
    if beyond:  # There u_h amplifies noise, so the network overrules it where they disagree.
        slack = max(2 * error - abs(plain - goal), 0.0)
        return _clip(_clip(plain, goal - slack, goal + slack), floor, ceiling)
    pull = trust * least
    if not (plain < 0 <= low or plain > 0 >= high):
        # It rings only beside a jump, where neither is e lost in the range nor b in e.
        pull = TRUST * least * min(TRUST * least / max(error, 1e-300), 1.0)
        pull = min(pull, error * (trust * CLEAR * error / max(high - low, 1e-300)) ** 2)
    return _clip(_clip(plain, floor, ceiling), plain - pull, plain + pull)


@helper
def _pass_whole(
    graph: Graph,
    element: Element,
    state: Limiting,
    smoothness: np.ndarray,
    p: int,
    at: int,
    point: int,
    cell: int,
    estimates: np.ndarray,
) -> bool:
    """A short cut where plainly no rule bites: add the corrections of a site, and say so."""
    corrections, _, ranges = state.fitted
    for c in range(len(estimates)):
        plain, change, error = state.values[point, c], corrections[at, c], state.errors[at, c]
        low, high = ranges[p, c, 0], ranges[p, c, 1]
        least, largest = least_and_largest(graph, cell, smoothness[c])
        in_range = low <= min(plain, plain + change) and max(plain, plain + change) <= high
        if not (in_range and abs(change) <= _reach(element.trust, least, error + 1e-300, change)):
            return False
        if element.degree == 0 or (least < error and abs(change) > least * (PEAK * least / error)):
            return False
        estimates[c] = min(error, 4 * largest) / max(high - low, 1e-300)
    for c in range(len(estimates)):
        state.values[point, c] += corrections[at, c]
        state.totals[p, c, 1] += estimates[c] ** 2
    return True


@helper
def _reach(trust: float, least: float, error: float, change: float) -> float:
    """Rule 1: the largest correction, from b, e and c."""
    reach = SLOPE * least * (np.sqrt(trust * least / error) - 1)
    return max(reach, 2 * (abs(change) - CLEAR * error), 0.0)


@helper
def _held(
    graph: Graph,
    sites: Sites,
    element: Element,
    at: int,
    table: np.ndarray,
    c: int,
    nodes: np.ndarray,
    point: _Point,
    jump: float,
    value: float,
) -> float:
    """Rule 3: the constant that site ``at`` keeps, if there is one; else ``value``."""
    cell, extent = np.int64(sites.cells[at]), point.high - point.low
    if element.degree == 0:
        shared = count_equal(table, c, nodes, point.plain, extent) >= SHARED
        material = shared and PEAK * point.error > point.least
        return point.plain if material or is_label(0, point.plain, point.low, point.high) else value
    low, high, _ = cell_range(graph, cell, table, c)
    if jump and high - low <= _ROUNDING * jump:
        return point.plain
    if not sites.faces[at]:
        return value
    level = boundary_level(
        graph, element.masks, element.degree, cell, sites.faces[at], table, c, extent
    )
    if level == level and not sites.beyond[at]:
        return point.plain
    return level if abs(point.goal - level) <= PEAK * point.error else value


@helper
def _move_together(
    groups: np.ndarray, starts: np.ndarray, goals: np.ndarray, ends: np.ndarray, shares: np.ndarray
) -> None:
    """Cut back ``ends`` so that related columns go one share of the way from start to goal."""
    if len(groups) == 1:
        return
    for c in range(len(groups)):
        shares[c] = 1.0
    for c in range(len(groups)):
        way = goals[c] - starts[c]
        if abs(goals[c] - ends[c]) > _ROUNDING * abs(goals[c]) and way:
            shares[groups[c]] = min(shares[groups[c]], max((ends[c] - starts[c]) / way, 0.0))
    for c in range(len(groups)):
        together = 0
        for other in groups:
            together += other == groups[c]
        if together > 1 and shares[groups[c]] < 1:
            end = starts[c] + shares[groups[c]] * (goals[c] - starts[c])
            ends[c] = _clip(end, min(starts[c], ends[c]), max(starts[c], ends[c]))


@kernel
def sum_up(totals: np.ndarray, ranges: np.ndarray, sums: np.ndarray) -> None:
    """From the patches' totals to (2, columns): values limited, and the norm of the estimates."""
    for c in range(totals.shape[1]):
        limited = squares = 0.0
        largest = 1e-300
        for p in range(len(totals)):
            largest = max(largest, ranges[p, c, 1] - ranges[p, c, 0])
        for p in range(len(totals)):
            limited += totals[p, c, 0]
            squares += (
                totals[p, c, 1] * (max(ranges[p, c, 1] - ranges[p, c, 0], 0.0) / largest) ** 2
            )
        sums[0, c], sums[1, c] = limited, largest * np.sqrt(squares)
