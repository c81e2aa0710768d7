"""Limiting the network's correction c, so that smooth peaks get through and ringing does not.

At a point, e is the network's error indicator (`checks`), and b the element's (`smoothness`): the
least at the cell's vertices, which a kink along its faces does not reach. docs/method.md gives the
reason for each rule, and tests/test_limiter_rules.py states them in NumPy.

1. Size: with r = b / e, |c| <= SLOPE b (sqrt(trust r) - 1). For linear elements, c also goes at
   most SLOPE b r max(r, 1) beyond twice the estimate of `recovery`. At an inflection, the least
   indicator nearby, less the patch's e, stands in for b. Twice what c exceeds CLEAR times
   the patch's e by passes anyway. For degrees k = 2 to 4, so does 2 / (k - 1) times the estimate
   of `confirmation`, up to twice `most_confirmed`. Below e / MARGIN^2, c fades out.
2. Range: a value leaves its patch's range by at most twice its excess over what may be ringing, and
   goes at most ROOM nearby indicators further than u_h. It keeps a sign that all samples have.
   It passes a level of `saturation` only by twice its excess over CLEAR e.
   Where u_h itself leaves that range, beside a jump or beyond its cell, it is pulled back.
3. Constants: a constant boundary value stays, as do labels and plateaus in discontinuous cells.
4. Related columns take the least of their factors (`relations`).

Most corrections plainly obey these, and `screening` passes them beforehand.
"""

import math
from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import length
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.reconstruction.estimates import NEGLIGIBLE, NOTICEABLE
from dolfinx_nntransfer.reconstruction.fits import Fitted, Problem
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.plateaus import (
    SHARED,
    boundary_level,
    cell_range,
    count_equal,
    is_label,
)
from dolfinx_nntransfer.reconstruction.recovery import Gradients, recovered_error
from dolfinx_nntransfer.reconstruction.relations import is_related
from dolfinx_nntransfer.reconstruction.sites import Sites
from dolfinx_nntransfer.reconstruction.smoothness import (
    largest_jump,
    least_nearby,
)
from dolfinx_nntransfer.spaces.basis import Basis

# The tuned constants. For the first four, more keeps fronts sharper and lets more ringing in.
TRUST = 32.0  # No correction is made where e is this many b,
PER_DEGREE = 0.4  # times powers of this for higher degrees, where less of b is the error.
SLOPE = 1.7  # How fast the allowed correction grows below that.
ROOM = 12.0  # How far a peak may rise, in least indicators nearby.
MARGIN = 3.0  # An estimate may be low by this factor: more clips coarse peaks.
CLEAR = 50.0  # A network seldom errs by this many e: more is safer, and clips more crests.
OVERSTATED = 1.7  # See `Element`. More smears less on slivers, and rings more on wall layers.

# Beside a wall, plain Q2 on quadrilaterals is steadier than a network that errs more than it does.
# It needs less trust still where `confirmation` lets the sure corrections through.
_Q2_TRUST, _CONFIRMED_Q2_TRUST, _Q2_OVERSTATED = 1.1, 0.3, 0.8
# Values that differ by less than this share are equal.
ROUNDING = 1e-14


class Element(NamedTuple):
    """What the limiter must know of the source's element."""

    degree: int
    masks: np.ndarray  # See `Basis`.
    linear: bool
    fades: bool  # Whether it has nodes at the vertices; else resolved peaks creep up.
    coincides: bool
    distrust: float  # The error indicator for each unit of a jump between coincident dofs.
    trust: float
    # On uneven cells a patch's e speaks for the largest, and b for the smallest. So, except for the
    # range, e is divided by 1 + overstated * unevenness.
    overstated: float

    @classmethod
    def create(cls, basis: Basis, pointwise: bool, confirms: bool) -> Element:
        """From a nodal basis, and whether `confirmation` is asked.

        Coincident dofs that differ are no samples: a solver biases them so as to err least in the
        mean. A like target inherits that, but ``pointwise`` values are better taken from u_h.
        """
        degree, dim = basis.degree, basis.points.shape[1]
        tensor = len(basis.points) > math.comb(degree + dim, dim)
        return cls(
            degree=degree,
            masks=basis.masks,
            linear=basis.linear,
            fades=basis.reaches_vertices,
            coincides=basis.coincides,
            distrust=CLEAR if pointwise else 1.0,
            trust=_trust(degree, dim, tensor, confirms),
            overstated=_Q2_OVERSTATED if tensor and degree == dim == 2 else OVERSTATED,
        )


def _trust(degree: int, dim: int, tensor: bool, confirms: bool) -> float:
    """The e / b at which corrections end. It is lower where b overstates the element's error.

    That is so in more dimensions, and for the mixed terms that a ``tensor`` cell has exactly.
    """
    if degree < 2:
        return TRUST
    if tensor and degree == dim == 2:
        return _CONFIRMED_Q2_TRUST if confirms else _Q2_TRUST
    steps = max(dim - 1, 1) + 3 * max(degree - 4, 0) + tensor * math.comb(degree - 1, 2)
    return TRUST * PER_DEGREE**steps


class Limiting(NamedTuple):
    """The state of one call."""

    table: np.ndarray  # (nodes, columns) of the source.
    fitted: Fitted
    values: np.ndarray  # (points, columns): the finite element's at first, in the end the result.
    bounds: np.ndarray  # (patches, columns): up to this e, a patch is resolved; see `screening`.
    doubtful: np.ndarray  # The sites that are not clear. Those of patch p are listed from the place
    stops: np.ndarray  # of its first site up to stops[p].
    overstated: np.ndarray  # (patches,): what e has been divided by; see `Element`.
    errors: np.ndarray  # (sites, columns), at the doubtful ones: e,
    least: np.ndarray  # b,
    largest: np.ndarray  # and the largest smoothness indicator at the cell's vertices.
    confirmed: np.ndarray  # (sites, columns): the estimate of `confirmation` towards c, or zero.
    ceilings: np.ndarray  # From `find_ceilings`.
    groups: np.ndarray  # See `Relations`.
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
def limit_doubtful(
    problem: Problem,
    sites: Sites,
    element: Element,
    state: Limiting,
    smoothness: np.ndarray,
    first: int,
    end: int,
    work: np.ndarray,
    gathered: np.ndarray,
    known: Gradients,
) -> None:
    """In patches ``first`` to ``end``, add the limited corrections at the doubtful sites.

    First u_h is pulled from its cell's mean into the allowed range, and then moved towards the
    network's value. ``smoothness`` is (columns, vertices). ``work``, (6, columns), and
    ``gathered``, (columns, samples of a patch), are work space.
    """
    graph, samples, network = problem.graph, problem.patches.samples, problem.network
    table, values, ranges = state.table, state.values, state.fitted.ranges
    linear, columns = element.linear and network.dim == network.gdim, table.shape[1]
    goals, starts, ends = work[0], work[1], work[2]
    shares, floors, ceilings = work[3], work[4], work[5]
    for p in range(first, end):
        n = length(samples, p) if state.stops[p] > sites.members.starts[p] else 0
        for c in range(columns):
            for i in range(n):
                gathered[c, i] = table[np.uint32(samples.items[samples.starts[p] + i]), c]
        for at in state.doubtful[sites.members.starts[p] : state.stops[p]]:
            point, cell = np.uint32(sites.members.items[at]), np.int64(sites.cells[at])
            simple = not (sites.faces[at] or sites.beyond[at] or element.coincides)
            if simple and element.degree and _pass_whole(element, state, p, at, point, linear):
                continue
            for c in range(columns):
                plain, error, least = values[point, c], state.errors[at, c], state.least[at, c]
                goals[c] = plain + state.fitted.corrections[at, c]
                low, high, starts[c] = cell_range(graph, cell, table, c)
                low, high = min(low, ranges[p, c, 0]), max(high, ranges[p, c, 1])
                # A side may be the flank of a jump.
                doubt = max(error, state.overstated[p] * state.fitted.errors[p, c])
                here = _Point(plain, goals[c], doubt, least, low, high)
                room = rise = 0.0
                if not low <= goals[c] <= high:
                    nearby = least_nearby(graph, cell, smoothness[c], 0.0)
                    room = _room(here, nearby, element.fades, sites.beyond[at], gathered[c, :n])
                    room, rise = min(room, _headroom(here, state.ceilings[c])), ROOM * nearby
                floors[c], ceilings[c] = _allowed(here, room, rise)
                if sites.beyond[at]:
                    ends[c] = _overruled(here, state.fitted.errors[p, c], floors[c], ceilings[c])
                else:
                    ends[c] = _pulled(here, error, floors[c], ceilings[c], element.trust)
                estimate = min(error, 4 * state.largest[at, c])
                state.totals[p, c, 1] += (estimate / max(high - low, 1e-300)) ** 2
            _move_together(state.groups[p], starts, values[point], ends, shares)

            for c in range(columns):
                start, change, least = ends[c], goals[c] - ends[c], state.least[at, c]
                jump = largest_jump(graph, cell, state.jumps, c)
                error = max(state.errors[at, c], element.distrust * jump, 1e-300)
                checked = linear and not sites.beyond[at]
                most = abs(change) * min(MARGIN**2 * abs(change) / error, 1.0)
                doubt = max(error, state.fitted.errors[p, c])  # A side may swing more than it says.
                proven = 2 * (abs(change) - CLEAR * doubt)
                if state.confirmed[at, c] > 0:
                    whole = state.fitted.errors[p, c]
                    bound = most_confirmed(element.trust, abs(change), least, whole)
                    confirmed = state.confirmed[at, c] / (element.degree - 1)
                    proven = max(proven, 2 * min(confirmed, bound))
                reach, spare = _reach(element.trust, least, error, checked)
                if max(min(reach, spare - 2 * least), proven) < most:
                    if not 0 < state.largest[at, c] <= least + doubt:  # It bounds those nearby.
                        b = least_nearby(graph, cell, smoothness[c], least + doubt) - doubt
                        if least < b < np.inf:
                            reach, spare = _reach(element.trust, b, error, checked)
                    if spare - 2 * least < min(most, reach):
                        second = recovered_error(problem, element.masks, point, table, c, known)
                        reach = min(reach, spare + 2 * max(second * np.sign(change), -least))
                reach = _clip(max(reach, proven), 0.0, most)
                value = start + _clip(change, -reach, reach)
                value = _clip(value, min(floors[c], start), max(ceilings[c], start))
                here = _Point(start, goals[c], error, least, ranges[p, c, 0], ranges[p, c, 1])
                if element.degree == 0:
                    value = start if _is_material(here, gathered[c, :n]) else value
                elif sites.faces[at] or jump:
                    value = _held(graph, sites, element, at, table, c, here, jump, value)
                starts[c], ends[c] = start, value
            _move_together(state.groups[p], starts, goals, ends, shares)

            for c in range(columns):
                lost, extent = abs(goals[c] - ends[c]), ranges[p, c, 1] - ranges[p, c, 0]
                wanted = abs(goals[c] - values[point, c])
                state.totals[p, c, 0] += lost > NOTICEABLE * wanted + NEGLIGIBLE * extent
                values[point, c] = ends[c]


@helper
def _pass_whole(
    element: Element, state: Limiting, p: int, at: int, point: int, checked: bool
) -> bool:
    """Where plainly no rule bites, add the corrections of an inner site, and say so."""
    corrections, _, ranges = state.fitted
    for c in range(corrections.shape[1]):
        plain, size, error = state.values[point, c], abs(corrections[at, c]), state.errors[at, c]
        reach, spare = _reach(element.trust, state.least[at, c], error + 1e-300, checked)
        in_range = ranges[p, c, 0] + size <= plain <= ranges[p, c, 1] - size
        reach = min(reach, spare - 2 * state.least[at, c])
        if not (in_range and error / MARGIN**2 <= size <= reach):
            return False
    for c in range(corrections.shape[1]):
        state.values[point, c] += corrections[at, c]
        estimate = min(state.errors[at, c], 4 * state.largest[at, c])
        state.totals[p, c, 1] += (estimate / (ranges[p, c, 1] - ranges[p, c, 0] + 1e-300)) ** 2
    return True


@helper
def _room(point: _Point, nearby: float, fades: bool, beyond: bool, samples: np.ndarray) -> float:
    """Rule 2: twice the excess of the goal over the range, less what may be ringing.

    That is CLEAR e if three samples share the extreme. Else it is MARGIN e, more where e is above
    b, and fades to nothing where e is far below the least indicator ``nearby``. A network can
    fit a step in a wall's last row exactly, so ``beyond`` that row the excess is at most u_h's.
    """
    extreme, error = point.low if point.goal < point.low else point.high, point.error
    equal = count_equal(samples, extreme, point.high - point.low)
    ringing = MARGIN * max(error / max(point.least, nearby - error, 1e-300), 1.0)
    ringing = min(ringing, CLEAR) if equal < SHARED else CLEAR
    if fades and equal < SHARED:
        ringing *= _clip(TRUST / 4 * error / max(nearby, 1e-300) - 1, 0.0, 1.0)
    excess = abs(point.goal - extreme) - ringing * error
    if beyond and fades and equal >= SHARED:
        excess = min(excess, abs(point.plain - _clip(point.plain, point.low, point.high)))
    return max(2 * excess, 0.0)


@helper
def _headroom(point: _Point, ceilings: np.ndarray) -> float:
    """Rule 2: the room that a saturated field leaves. A grid may straddle a crest by symmetry."""
    goal, extreme, ceiling = point.goal, point.high, ceilings[1]
    if goal < point.low:
        goal, extreme, ceiling = -goal, -point.low, ceilings[0]
    return ceiling - extreme + max(2 * (goal - ceiling - CLEAR * point.error), 0.0)


@helper
def _allowed(point: _Point, room: float, rise: float) -> tuple[float, float]:
    """Rule 2: the least and the largest value."""
    floor = max(point.low - room, min(point.low, point.plain) - rise)
    ceiling = min(point.high + room, max(point.high, point.plain) + rise)
    floor = floor if point.low < 0 else max(floor, 0.0)
    return floor, ceiling if point.high > 0 else min(ceiling, 0.0)


@helper
def _pulled(point: _Point, own: float, floor: float, ceiling: float, trust: float) -> float:
    """Rule 2: u_h in its cell, pulled towards the allowed range.

    It rings only beside a jump, where neither is e lost in the range nor b in e, and not where a
    side's network, whose e is ``own``, agrees with it.
    """
    plain, goal, error, least, low, high = point
    pull = TRUST * least * min(TRUST * least / max(error, 1e-300), 1.0)
    error = min(error, MARGIN * max(own, abs(goal - plain)))
    pull = min(pull, error * (trust * CLEAR * error / max(high - low, 1e-300)) ** 2)
    return _clip(_clip(plain, floor, ceiling), plain - pull, plain + pull)


@helper
def _overruled(point: _Point, error: float, floor: float, ceiling: float) -> float:
    """Rule 2: beyond its cell u_h amplifies noise, so it yields where the network disagrees."""
    slack = max(error - abs(point.plain - point.goal), 0.0)
    return _clip(_clip(point.plain, point.goal - slack, point.goal + slack), floor, ceiling)


@helper
def allowed_size(trust: float, b: float, error: float) -> float:
    """Rule 1: the largest correction, which may be below zero."""
    return SLOPE * b * (np.sqrt(trust * min(b / error, 1 / ROUNDING)) - 1)


@helper
def most_confirmed(trust: float, size: float, b: float, error: float) -> float:
    """Rule 1: a correction's size, less the patch's e as far as b cannot explain that by noise."""
    return size - error * min(error / (MARGIN * trust * b + 1e-300), 1.0)


@helper
def _reach(trust: float, b: float, error: float, checked: bool) -> tuple[float, float]:
    """Rule 1: `allowed_size`, and how far a correction may go beyond the recovered estimate."""
    ratio = min(b / error, 1 / ROUNDING)
    spare = SLOPE * b * ratio * max(ratio, 1.0) if checked else np.inf
    return allowed_size(trust, b, error), spare


@helper
def _is_material(point: _Point, samples: np.ndarray) -> bool:
    """Rule 3: whether the value of a constant cell is a label, or a plateau beside a jump."""
    if is_label(0, point.plain, point.low, point.high):
        return True
    rough = MARGIN * point.error > point.least
    return rough and count_equal(samples, point.plain, point.high - point.low) >= SHARED


@helper
def _held(
    graph: Graph,
    sites: Sites,
    element: Element,
    at: int,
    table: np.ndarray,
    c: int,
    point: _Point,
    jump: float,
    value: float,
) -> float:
    """Rule 3: the constant that site ``at`` keeps, if there is one; else ``value``."""
    cell, extent = np.int64(sites.cells[at]), point.high - point.low
    low, high, _ = cell_range(graph, cell, table, c)
    if jump and high - low <= ROUNDING * jump:
        return point.plain
    if not sites.faces[at]:
        return value
    level = boundary_level(
        graph, element.masks, element.degree, cell, sites.faces[at], table, c, extent
    )
    if level == level and not sites.beyond[at]:
        return point.plain
    return level if abs(point.goal - level) <= MARGIN * point.error else value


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
        if abs(goals[c] - ends[c]) > ROUNDING * abs(goals[c]) and way:
            shares[groups[c]] = min(shares[groups[c]], max((ends[c] - starts[c]) / way, 0.0))
    for c in range(len(groups)):
        if shares[groups[c]] < 1 and is_related(groups, c):
            end = starts[c] + shares[groups[c]] * (goals[c] - starts[c])
            ends[c] = _clip(end, min(starts[c], ends[c]), max(starts[c], ends[c]))
