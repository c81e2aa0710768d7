"""Passing the corrections that need no limiter, and gauging the others.

A patch is *resolved* if e is below b / TRUST at both ends of its cluster. There a correction is
*clear* if it stays in the patch's range and changes no constant.
"""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import span
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.limiter import ROUNDING, TRUST, Element, Limiting
from dolfinx_nntransfer.reconstruction.patches import Patches
from dolfinx_nntransfer.reconstruction.plateaus import boundary_level, is_label
from dolfinx_nntransfer.reconstruction.relations import is_related
from dolfinx_nntransfer.reconstruction.sites import Sites
from dolfinx_nntransfer.reconstruction.smoothness import largest_jump, least_and_largest

# Shares of a range below this are rounding in an ill-conditioned fit.
EXACT = 1e-9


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
    columns, table, values = corrections.shape[1], state.table, state.values
    for p in range(first, end):
        place = sites.members.starts[p]
        for at in span(sites.members, p):
            state.clear[at] = not sites.beyond[at]
        for c in range(columns):
            low, high, error = ranges[p, c, 0], ranges[p, c, 1], errors[p, c]
            least = min(smoothness[c, ends[p, 0]], smoothness[c, ends[p, 1]])
            for at in span(sites.members, p):
                plain, change = values[np.uint32(sites.members.items[at]), c], corrections[at, c]
                cell, doubt = np.int64(sites.cells[at]), error
                if element.coincides:
                    doubt = max(doubt, element.distrust * largest_jump(graph, cell, state.jumps, c))
                clear = TRUST * doubt <= least or abs(change) <= ROUNDING * (high - low)
                clear &= (low <= plain + change) & (plain + change <= high) | (low == high) & (
                    not change
                )
                if clear and change and (sites.faces[at] or element.degree == 0):
                    clear = not is_label(element.degree, plain, low, high)
                    if sites.faces[at] and not sites.beyond[at]:
                        level = boundary_level(
                            graph,
                            element.masks,
                            element.degree,
                            cell,
                            sites.faces[at],
                            table,
                            c,
                            high - low,
                        )
                        clear = level != level or not is_related(state.groups[p], c)
                        corrections[at, c] = 0.0 if level == level and clear else change
                state.clear[at] &= clear
        for at in span(sites.members, p):
            if state.clear[at]:
                for c in range(columns):
                    values[np.uint32(sites.members.items[at]), c] += corrections[at, c]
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


@kernel
def gauge(
    graph: Graph,
    sites: Sites,
    state: Limiting,
    smoothness: np.ndarray,
    wanted: np.ndarray,
    suspects: np.ndarray,
) -> bool:
    """Set e and b of the doubtful sites, and say if any is unresolved, as beside a kink.

    There e is above b / TRUST. Such sites are marked in ``wanted``,
    (columns, sites), and their patches in ``suspects``, (columns, patches).
    """
    found = False
    for p in range(suspects.shape[1]):
        for at in state.doubtful[sites.members.starts[p] : state.stops[p]]:
            for c in range(len(wanted)):
                least, largest = least_and_largest(graph, np.int64(sites.cells[at]), smoothness[c])
                error = state.fitted.errors[p, c]
                state.errors[at, c], state.least[at, c] = error, least
                state.largest[at, c] = largest
                extent = state.fitted.ranges[p, c, 1] - state.fitted.ranges[p, c, 0]
                if max(least / TRUST, EXACT * extent) < error:
                    wanted[c, at] = suspects[c, p] = found = True
    return found
