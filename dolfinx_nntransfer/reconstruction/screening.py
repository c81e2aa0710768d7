"""Passing the corrections that need no limiter, and gauging the others.

A patch is *resolved* if e is below b / LEAD at both ends of its cluster. There a correction is
*clear* if it stays in the patch's range and changes no constant.
"""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import span
from dolfinx_nntransfer.jit import helper, kernel, prefetch
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.limiter import ROUNDING, TRUST, Element, Limiting
from dolfinx_nntransfer.reconstruction.patches import Patches
from dolfinx_nntransfer.reconstruction.plateaus import boundary_level, is_label
from dolfinx_nntransfer.reconstruction.relations import is_related
from dolfinx_nntransfer.reconstruction.sites import Sites
from dolfinx_nntransfer.reconstruction.smoothness import largest_jump, least_and_largest

# Less passes more patches unseen, which is faster. From 4 down, steep layers gain less.
LEAD = 8.0
# Kinks are sought where e is this share of a cell's largest indicator. Between few rows e can miss
# one, so b / TRUST is enough where that is so many times b. Less of either finds more, at a cost.
_SUSPECT, _UNEVEN = 0.1, 5.0
# Shares of a range below this are rounding in an ill-conditioned fit.
EXACT = 1e-9
# A site's value is fetched this many sites early: more hides more latency.
_AHEAD = 64


def cluster_ends(patches: Patches) -> np.ndarray:
    """The seed of each patch and the farthest vertex of its cluster: (patches, 2)."""
    starts = patches.vertices.starts[:-1]
    return patches.vertices.items[np.stack([starts, starts + patches.clustered - 1], 1)]


@kernel
def pass_clear(
    graph: Graph,
    sites: Sites,
    element: Element,
    state: Limiting,
    ends: np.ndarray,
    smoothness: np.ndarray,
    first: int,
    end: int,
    needed: np.ndarray,
) -> None:
    """In patches ``first`` to ``end``, add the clear corrections, and list the other sites.

    Their cells' vertices are marked in ``needed``. ``smoothness``, (columns, vertices), must be
    known at the `cluster_ends`.
    """
    corrections, errors, ranges = state.fitted
    columns, values = corrections.shape[1], state.values
    continuous, last = not element.coincides and element.degree > 0, np.int64(len(sites.cells) - 1)
    for p in range(first, end):
        place, resolved = sites.members.starts[p], True
        for c in range(columns):
            state.bounds[p, c] = min(smoothness[c, ends[p, 0]], smoothness[c, ends[p, 1]]) / LEAD
            extent = ranges[p, c, 1] - ranges[p, c, 0]
            resolved &= errors[p, c] <= max(state.bounds[p, c], ROUNDING * extent)
        for at in span(sites.members, p):
            prefetch(values, sites.members.items[min(np.int64(at) + _AHEAD, last)])
            point, clear = np.uint32(sites.members.items[at]), resolved and not sites.beyond[at]
            for c in range(columns if clear else 0):
                low, high, change = ranges[p, c, 0], ranges[p, c, 1], corrections[at, c]
                goal = values[point, c] + change
                clear &= (low <= goal) & (goal <= high) | (low == high) & (change == 0)
            if clear and (sites.faces[at] or not continuous):
                clear = _keeps_constants(graph, sites, element, state, p, at)
            if clear:
                for c in range(columns):
                    values[point, c] += corrections[at, c]
            elif errors[p, 0] < np.inf:
                state.doubtful[place] = at
                place += 1
                for j in range(graph.cell_vertices.shape[1]):
                    needed[np.uint32(graph.cell_vertices[sites.cells[at], j])] = True
        state.stops[p], passed = place, sites.members.starts[p + 1] - place
        for c in range(columns):
            extent = ranges[p, c, 1] - ranges[p, c, 0]
            share = errors[p, c] / extent if errors[p, c] < extent else 0.0
            state.totals[p, c, 0], state.totals[p, c, 1] = 0.0, passed * share**2


@helper
def _keeps_constants(
    graph: Graph, sites: Sites, element: Element, state: Limiting, p: int, at: int
) -> bool:
    """Whether a site of patch p is clear of jumps, labels and constant boundary values.

    If a column is constant on the boundary and related to no other, its correction becomes zero.
    """
    corrections, _, ranges = state.fitted
    cell, face, clear = np.int64(sites.cells[at]), sites.faces[at], True
    for c in range(corrections.shape[1]):
        if not corrections[at, c]:
            continue
        low, high = ranges[p, c, 0], ranges[p, c, 1]
        plain = state.values[sites.members.items[at], c]
        doubt = element.distrust * largest_jump(graph, cell, state.jumps, c)
        clear &= doubt <= state.bounds[p, c] or abs(corrections[at, c]) <= ROUNDING * (high - low)
        clear &= not is_label(element.degree, plain, low, high)
        if clear and face:
            masks, degree, table = element.masks, element.degree, state.table
            if not np.isnan(boundary_level(graph, masks, degree, cell, face, table, c, high - low)):
                clear = not is_related(state.groups[p], c)
                corrections[at, c] *= not clear
    return clear


@kernel
def gauge(
    graph: Graph,
    sites: Sites,
    state: Limiting,
    smoothness: np.ndarray,
    wanted: np.ndarray,
    suspects: np.ndarray,
) -> bool:
    """Set e and b of the doubtful sites, and say if any may lie beside a kink.

    Those are marked in ``wanted``, (columns, sites), and in ``suspects``, (columns, patches).
    """
    found = False
    for p in range(suspects.shape[1]):
        for at in state.doubtful[sites.members.starts[p] : state.stops[p]]:
            for c in range(len(wanted)):
                least, largest = least_and_largest(graph, np.int64(sites.cells[at]), smoothness[c])
                error = state.fitted.errors[p, c]
                state.errors[at, c], state.least[at, c] = error, least
                state.largest[at, c], state.confirmed[at, c] = largest, 0.0
                extent = state.fitted.ranges[p, c, 1] - state.fitted.ranges[p, c, 0]
                bound = least / TRUST if largest > _UNEVEN * least else _SUSPECT * largest
                if error > max(bound, EXACT * extent):
                    wanted[c, at] = suspects[c, p] = found = True
    return found
