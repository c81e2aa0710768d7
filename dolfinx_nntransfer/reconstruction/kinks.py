"""Refitting each side of a kink alone.

A kink that the mesh follows spoils only the stars of the vertices on it. Such a vertex is *rough*:
its smoothness indicator, scaled for the size of its star, stands out in its patch. The other
vertices fall into connected *sides*, and the stars of a side sample one smooth field, up to and
including the kink. A side's network replaces the patch's only if its checks come out better.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, create_lists, length, span
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.reconstruction.fits import Problem, fit_once
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.limiter import Limiting
from dolfinx_nntransfer.reconstruction.patches import Patches
from dolfinx_nntransfer.reconstruction.sites import Sites
from dolfinx_nntransfer.reconstruction.smoothness import Smoothness, least_and_largest

# Kinks are sought where the network's error indicator is this share of the element's.
_SUSPECT = 0.5
# A patch is split if its roughest vertex is this many times the median. Less finds weaker kinks.
_STANDS_OUT = 2.5
# Vertices are rough from this far between the two, in logarithms: less leaks less through a kink's
# weak spots, and leaves smaller sides.
_ROUGH_FROM = 0.4
# A side's network is taken if its error indicator is below this share of the patch's.
_BETTER = 0.5
# Shares below this are rounding in an ill-conditioned fit.
_EXACT = 1e-9
# Marks for vertices that belong to no side.
_ELSEWHERE, _FREE, _ROUGH = -1, -2, -3


class _Work(NamedTuple):
    roughness: np.ndarray  # (2, vertices of a patch)
    labels: np.ndarray  # For each vertex: the side that has it, or a mark.
    queue: np.ndarray
    marks: np.ndarray  # For each coincident dof: the last side that had one of its nodes,
    nodes: np.ndarray  # and that node.


class _Sides(NamedTuple):
    """A patch for each side."""

    patches: Patches
    sites: AdjacencyList


def refit_sides(
    problem: Problem,
    sites: Sites,
    degree: int,
    state: Limiting,
    smoothness: np.ndarray,
    roughness: Smoothness,
) -> bool:
    """Replace the corrections and errors of doubtful sites beside kinks; say if there were any.

    Only sites are looked at where the network's error indicator nears the element's, from
    ``smoothness``, (columns, vertices). ``roughness`` measures the stars of their patches.
    """
    graph, patches = problem.graph, problem.patches
    wanted = np.zeros(state.errors.shape[::-1], bool)
    suspects = np.zeros(state.fitted.errors.shape[::-1], bool)
    if not _suspect(graph, sites, state, smoothness, wanted, suspects):
        return False
    vertices = patches.vertices.union(np.flatnonzero(suspects.any(0)), len(graph.keys))
    misfits, found = roughness(state.table, vertices), False
    misfits[:, vertices] /= roughness.radii.take(vertices) ** (degree + 1)
    for c in np.flatnonzero(suspects.any(1)):
        sides = _find_sides(problem, np.flatnonzero(suspects[c]), wanted[c], misfits[c])
        if not len(places := sides.sites.items):
            continue
        members = sides.sites._replace(items=sites.members.items.take(places))
        split = problem._replace(patches=sides.patches, members=members)
        fitted = fit_once(split, np.ascontiguousarray(state.table[:, c : c + 1]))
        errors = fitted.errors[:, 0].repeat(np.diff(members.starts))
        better = errors < _BETTER * state.errors[places, c]
        state.errors[places[better], c] = errors[better]
        state.fitted.corrections[places[better], c] = fitted.corrections[better, 0]
        found = True
    return found


@kernel
def _suspect(
    graph: Graph,
    sites: Sites,
    state: Limiting,
    smoothness: np.ndarray,
    wanted: np.ndarray,
    suspects: np.ndarray,
) -> bool:
    """Mark where e nears b: in (columns, sites) and (columns, patches). Say if there is any."""
    found = False
    for p in range(suspects.shape[1]):
        for at in span(sites.members, p):
            if not state.doubtful[at] or state.errors[at, 0] == np.inf:
                continue
            for c in range(len(wanted)):
                least, largest = least_and_largest(graph, np.int64(sites.cells[at]), smoothness[c])
                extent = state.fitted.ranges[p, c, 1] - state.fitted.ranges[p, c, 0]
                if max(_SUSPECT * (least + largest) / 2, _EXACT * extent) < state.errors[at, c]:
                    wanted[c, at] = suspects[c, p] = found = True
    return found


def _find_sides(
    problem: Problem, chosen: np.ndarray, wanted: np.ndarray, misfits: np.ndarray
) -> _Sides:
    """The sides of the chosen patches that hold a wanted site."""
    graph, patches = problem.graph, problem.patches
    count, sizes = int(np.count_nonzero(wanted)), np.diff(patches.vertices.starts)[chosen]
    # There is room for the worst case; pages that are not written cost nothing.
    most = np.minimum(sizes, np.diff(problem.members.starts)[chosen])
    samples = create_lists(count, most @ np.diff(patches.samples.starts)[chosen])
    sides = _Sides(
        Patches(samples, np.empty(count, np.int32), create_lists(count, sizes.sum())),
        create_lists(count, count),
    )
    work = _Work(
        roughness=np.empty((2, sizes.max())),
        labels=np.full(len(graph.keys), _ELSEWHERE, np.int32),
        queue=np.empty(sizes.max(), np.int32),
        marks=np.full(len(graph.x), -1, np.int32),
        nodes=np.empty(len(graph.x), np.int32),
    )
    count = _split(problem, chosen, wanted, misfits, work, sides)
    samples, vertices, sites = (
        AdjacencyList(starts[: count + 1], items[: starts[count]])
        for starts, items in (sides.patches.samples, sides.patches.vertices, sides.sites)
    )
    return _Sides(Patches(samples, sides.patches.inner[:count], vertices), sites)


@kernel
def _split(
    problem: Problem,
    chosen: np.ndarray,
    wanted: np.ndarray,
    misfits: np.ndarray,
    work: _Work,
    sides: _Sides,
) -> int:
    """Append the sides of the chosen patches to ``sides``; return how many there are."""
    graph, lists, count, label = problem.graph, problem.patches.vertices, 0, 0
    for p in chosen:
        vertices, top = lists.items[lists.starts[p] : lists.starts[p + 1]], 0.0
        for k in range(len(vertices)):
            value = misfits[vertices[k]]
            work.roughness[0, k] = work.roughness[1, k] = value
            top = max(top, value)
        median = max(_median(work.roughness[1], len(vertices)), _EXACT * top)
        if not top > _STANDS_OUT * median:
            continue
        threshold = median * (top / median) ** _ROUGH_FROM
        for k in range(len(vertices)):
            work.labels[vertices[k]] = _ROUGH if work.roughness[0, k] > threshold else _FREE
        for vertex in vertices:  # A star that is too small to tell may lie on the same kink.
            if misfits[vertex] < 0:
                for at in span(graph.neighbours, np.int64(vertex)):
                    if work.labels[graph.neighbours.items[at]] == _ROUGH:
                        work.labels[vertex] = _ELSEWHERE
        for vertex in vertices:
            if work.labels[vertex] == _FREE:
                size = _flood(graph, np.int64(vertex), label, work)
                count += _append(problem, p, wanted, label, size, count, work, sides)
                label += 1
        for vertex in vertices:
            work.labels[vertex] = _ELSEWHERE
    return count


@helper
def _median(values: np.ndarray, n: int) -> float:
    """The median of ``values[:n]``, which Hoare's selection reorders."""
    low, high, middle = 0, n - 1, n // 2
    while low < high:
        pivot, i, j = values[middle], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = i if j < middle else low, j if middle < i else high
    return values[middle]


@helper
def _flood(graph: Graph, vertex: int, label: int, work: _Work) -> int:
    """Label the free vertices that connect to one, and list them in the queue; say how many."""
    work.queue[0], work.labels[vertex], done, size = vertex, label, 0, 1
    while done < size:
        for at in span(graph.neighbours, np.int64(work.queue[done])):
            other = graph.neighbours.items[at]
            if work.labels[other] == _FREE:
                work.queue[size], work.labels[other] = other, label
                size += 1
        done += 1
    return size


@helper
def _append(
    problem: Problem,
    p: int,
    wanted: np.ndarray,
    label: int,
    size: int,
    s: int,
    work: _Work,
    sides: _Sides,
) -> bool:
    """Make side s of the queued vertices, unless their cells hold no wanted site of patch p."""
    graph, whole, side = problem.graph, problem.patches, sides.patches
    end = sides.sites.starts[s]
    for at in span(problem.members, p):
        corners = graph.cell_vertices[problem.points.cells[problem.members.items[at]]]
        inside = False
        for vertex in corners:  # The vertices of a cell are neighbours, so it has one side at most.
            inside |= work.labels[vertex] == label
        if inside and wanted[at]:
            sides.sites.items[end] = at
            end += 1
    start = side.samples.starts[s]
    if end == sides.sites.starts[s]:
        return False
    sides.sites.starts[s + 1] = end
    side.vertices.starts[s + 1] = side.vertices.starts[s] + size
    for k in range(size):
        side.vertices.items[side.vertices.starts[s] + k] = work.queue[k]
        for at in span(graph.stars, np.int64(work.queue[k])):
            node = graph.stars.items[at]
            work.marks[graph.coincident[node]], work.nodes[graph.coincident[node]] = label, node
    end, side.inner[s] = start, 0
    for i in range(length(whole.samples, p)):
        sample = whole.samples.items[whole.samples.starts[p] + i]
        if work.marks[sample] == label:
            side.samples.items[end] = work.nodes[sample]
            side.inner[s] += i < whole.inner[p]
            end += 1
    side.samples.starts[s + 1] = end
    return True
