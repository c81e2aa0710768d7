"""Limiting the raw correction, per column, so that peaks get through and ringing does not.

A patch's *doubt* is how far its network may be off: its leave-one-out error, or a bend that stands
far above the calm (a kink or a jump). All steps are continuous in the values.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, span
from dolfinx_nntransfer.geometry.vectors import Vector, row
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.reconstruction.bends import UNKNOWN, Roughness
from dolfinx_nntransfer.reconstruction.fits import Raw
from dolfinx_nntransfer.reconstruction.graph import Graph

# For each factor, more lets more correction through, and more ringing.
_GATE = 5.0  # A patch is trusted if its doubt is below this many least bends of a cell,
_CAP = 1.5  # for a correction of this many; twice that at the boundary, where stars see less.
_HIGHER = 0.4  # A factor on both from degree 2 on, where less of the bend is the element's error.
_SURE = 0.35  # This many least bends pass whatever the doubt, which keeps fronts sharp.
_CREASE = 12.0  # A bend beyond this many calms is a kink or a jump.
_LULL = 30.0  # No doubt beyond this many calms is trusted.
_EXACT = 300.0  # No correction exceeds this many calms: what the source holds arrives exactly.
_PEAK = 3.0  # A value leaves its patch's range by at most this many calms.
_RESOLVED = 0.42  # A least bend beyond this share of the patch's range is a wave too short to see.
# For this one, less: a correction beyond this many doubts needs no cap.
_CLEAR = 5.0
# Boundary values that differ by less than this share of the patch's range are one constant.
_LEVEL = 1e-8
# A point counts as limited if it loses this share of its correction, and of the patch's range.
_NOTICEABLE, _NEGLIGIBLE = 1e-2, 1e-6


class Sites(NamedTuple):
    """The points to correct, in the order of the patches."""

    points: AdjacencyList  # For each patch.
    cells: np.ndarray  # For each site, its host;
    vertices: np.ndarray  # the host's vertices;
    outer: np.ndarray  # whether one of them is on the boundary;
    faces: np.ndarray  # a bit for each vertex of the boundary it is on;
    beyond: np.ndarray  # and whether it lies beyond the host.
    masks: np.ndarray  # See `Basis`.
    degree: int
    sharpens: bool  # Whether all bend is error, as for P1; quadrilaterals hold a twist exactly.
    extrapolates: bool  # Whether the element has no values of its own between its nodes.


def limit(
    graph: Graph, vertices: AdjacencyList, sites: Sites, table: np.ndarray, rough: Roughness, raw: Raw,
    values: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Add limited corrections to finite element values, (points, columns).

    Returns:
        The number of values that were limited, and the sum of their squared error estimates.
    """
    totals = np.zeros((len(raw.patches), 2))

    def run(start: int, stop: int) -> None:
        _limit(graph, vertices, sites, table, rough, raw, start, stop, values, totals)

    in_threads(run, len(totals), 3e-8 * raw.corrections.size / max(len(totals), 1))
    return totals.sum(0)


@helper
def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@helper
def _towards(anchor: float, value: float, doubt: float) -> float:
    """``anchor`` if ``value`` is within two doubts of it, ``value`` from 2.5 doubts on."""
    room = 5 * max(abs(value - anchor) - 2 * doubt, 0.0)
    return _clip(value, anchor - room, anchor + room)


@kernel
def _limit(
    graph: Graph,
    vertices: AdjacencyList,
    sites: Sites,
    table: np.ndarray,
    rough: Roughness,
    raw: Raw,
    first: int,
    end: int,
    values: np.ndarray,
    totals: np.ndarray,
) -> None:
    gate_factor = (1.0, _GATE, _GATE * _HIGHER)[min(sites.degree, 2)]
    for p in range(first, end):
        for c in range(table.shape[1]):
            bends, calms = rough.bend[c], rough.calm[c]
            floor, ceiling, patch_doubt = row(raw.patches[p], c)
            for at in span(vertices, p):
                vertex = np.uint32(vertices.items[at])
                patch_doubt = max(patch_doubt, bends[vertex] - _CREASE * calms[vertex])
            extent, limited, squares = max(ceiling - floor, 0.0), 0, 0.0
            for at in span(sites.points, p):
                point, wish = np.uint32(sites.points.items[at]), raw.corrections[at, c]
                least, most, calm = _roughness(sites.vertices, at, bends, calms)
                doubt = max(patch_doubt, 50 * (least - _RESOLVED * extent))
                gate = gate_factor * least
                plain = base = values[point, c]
                if sites.beyond[at] or sites.extrapolates:
                    low, high = _cell_range(graph, sites.cells[at], table, c)
                    base = _towards(_clip(plain, low, high), plain, min(doubt, gate))

                # How large a correction may be.
                sure = min(_SURE * least, _PEAK * calm) if sites.sharpens else 0.0
                cap = gate * (_CAP / _GATE * (1 + sites.outer[at]) if sites.degree else 1.0)
                trusted = _clip(10 * (min(gate, _LULL * calm) - doubt), sure, cap)
                reach = trusted + 2 * max(abs(wish) - _CLEAR * doubt, 0.0)
                if not sites.beyond[at]:
                    reach = min(reach, _EXACT * calm)
                correction = _clip(plain + wish - base, -reach, reach)

                # How far the result may leave the range of its cell, and that of its patch.
                # A constant cell's range is one value, so there the cap stands in for it.
                value = base + correction
                slack = max(2 * (abs(correction) - doubt), 0.0 if sites.degree else trusted)
                if slack < abs(correction):
                    low, high = _cell_range(graph, sites.cells[at], table, c)
                    value = _clip(value, min(low, base) - slack, max(high, base) + slack)
                if not floor <= value <= ceiling:
                    inside = _clip(value, min(floor, base), max(ceiling, base))
                    if not sites.beyond[at]:
                        value = _clip(value, inside - _PEAK * calm, inside + _PEAK * calm)
                    value = _towards(inside, value, doubt * (2 if sites.degree < 2 else 1))
                if sites.faces[at]:
                    level = _level(graph, sites, at, table, c, _LEVEL * extent)
                    if level == level:
                        value = _towards(level, value, 2 * doubt) if sites.beyond[at] else plain

                values[point, c], lost = value, abs(plain + wish - value)
                limited += lost > _NOTICEABLE * abs(wish) + _NEGLIGIBLE * extent
                squares += min(doubt, most) ** 2
            totals[p, 0] += limited
            totals[p, 1] += squares


@helper
def _roughness(vertices: np.ndarray, at: int, bends: np.ndarray, calms: np.ndarray) -> Vector:
    """The least and the largest known bend, and the least calm, of a site's vertices."""
    least, most, calm = np.inf, 0.0, np.inf
    for j in range(vertices.shape[1]):
        vertex = np.uint32(vertices[at, j])
        if bends[vertex] != UNKNOWN:
            least, most = min(least, bends[vertex]), max(most, bends[vertex])
        calm = min(calm, calms[vertex])
    return min(least, most), most, calm


@helper
def _cell_range(graph: Graph, cell: int, table: np.ndarray, c: int) -> tuple[float, float]:
    """The range of a cell's samples."""
    low, high = np.inf, -np.inf
    for j in range(graph.cell_nodes.shape[1]):
        value = table[np.uint32(graph.cell_nodes[cell, j]), c]
        low, high = min(low, value), max(high, value)
    return low, high


@helper
def _level(
    graph: Graph, sites: Sites, at: int, table: np.ndarray, c: int, tolerance: float
) -> float:
    """The constant that a site's piece of boundary holds, or NaN.

    A few equal values may be chance; a constant has more round one vertex than a polynomial could.
    """
    cell, face, level = sites.cells[at], sites.faces[at], np.nan
    for j in range(graph.cell_nodes.shape[1]):
        if sites.masks[j] | face == face:
            value = table[graph.cell_nodes[cell, j], c]
            if abs(value - level) > tolerance:
                return np.nan
            level = value
    for j in range(graph.cell_vertices.shape[1]):
        if face >> j & 1:
            equal = 0
            for place in span(graph.stars, np.int64(graph.cell_vertices[cell, j])):
                node = graph.stars.items[place]
                equal += graph.coincident[node] == node and abs(table[node, c] - level) <= tolerance
            if equal >= sites.degree + 2:
                return level
    return np.nan
