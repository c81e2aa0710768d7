"""Refitting each side of a kink alone.

A kink that the mesh follows spoils only the stars of the vertices on it. Such a vertex is *rough*:
its smoothness indicator, scaled for the size of its star, stands out in its patch. The other
vertices fall into connected *sides*, and the stars of a side sample one smooth field, up to and
including the kink. A side's network replaces the patch's only if its checks come out better.

Roughness that lies on no line is a *spot*: a crack tip, a point load, noise. A side holds it at its
rim, and may amplify it. The patch's network errs there far more than its indicator says.
"""

from typing import Any, NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, create_lists, length, span
from dolfinx_nntransfer.geometry.keys import mix
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.reconstruction.fits import Fitted, Problem, fit_once
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.limiter import CLEAR, Limiting
from dolfinx_nntransfer.reconstruction.patches import Patches, create_patches, place_probes
from dolfinx_nntransfer.reconstruction.polynomials import polynomial_count
from dolfinx_nntransfer.reconstruction.screening import EXACT
from dolfinx_nntransfer.reconstruction.smoothness import Smoothness
from dolfinx_nntransfer.reconstruction.weight_cache import WeightCache
from dolfinx_nntransfer.reconstruction.weights import Weights

# By dimension, a vertex stands out if it is this many times as rough as the patch's median. Less
# finds weaker kinks, and more that are none.
_STANDS_OUT = (0.0, 2.2, 2.2, 1.6)
# A patch is split if that holds for this share of a surface across it,
_ACROSS = 0.5
# or if one vertex is this many times as rough, as noise seldom is.
_SHARP = 5.0
# The median is that of the inner vertices, if it is larger and they are this share of all.
_INNER = 0.25
# Vertices are rough from this far between the median and the roughest, in logarithms: less leaks
# less through a kink's weak places, and leaves smaller sides.
_ROUGH_FROM = 1 / 3
# A side's network is taken if its error indicator is below this share of the patch's. It need only
# be below the patch's if the two networks differ by the second figure times as much.
_BETTER, _APART = 0.5, 4.0
# The roughness is a spot if it is spread over less than this share of a line across the patch.
_SPOT = 0.8
# From degree 3 on, noise passes for kinks, so a side must be this many times better still. More
# leaves weak kinks to ring.
_HIGH_DEGREE = 3.0
# At a spot, a side of degree 2 or more must be this many times better still. At a sharp one, e
# counts as many times: more rings less there, and rounds a cone's tip more.
_AT_A_SPOT = 8.0
# By dimension, how many coefficients a cubic has.
_CUBICS = tuple(polynomial_count(3, dim) for dim in range(4))
# Marks for vertices that belong to no side.
_ELSEWHERE, _FREE, _ROUGH = -1, -2, -3


class _Work(NamedTuple):
    roughness: np.ndarray  # (2, n): of a patch's vertices, and of its inner ones.
    labels: np.ndarray  # For each vertex: the side that has it, or a mark.
    queue: np.ndarray
    marks: np.ndarray  # For each coincident dof: the last side that had one of its nodes,
    nodes: np.ndarray  # and that node.


class _Sides(NamedTuple):
    """A patch for each side."""

    patches: Patches
    sites: AdjacencyList  # All of its patch's that lie in its cells, wanted or not.
    keys: np.ndarray  # From its patch and its vertices, which settle all else.


def refit_sides(
    problem: Problem,
    degree: int,
    state: Limiting,
    wanted: np.ndarray,
    suspects: np.ndarray,
    roughness: Smoothness,
    cache: WeightCache | None,
) -> bool:
    """Replace the corrections and errors of sites beside kinks; say if there were any.

    ``wanted`` and ``suspects`` are those of `gauge`. ``roughness`` measures the stars. For
    reuse, a ``cache`` keeps the weights of the sides.
    """
    graph, patches = problem.graph, problem.patches
    vertices = patches.vertices.union(np.flatnonzero(suspects.any(0)), len(graph.keys))
    misfits, found = roughness(state.table, vertices), False
    misfits[:, vertices] /= roughness.radii.take(vertices) ** (degree + 1)
    for c in np.flatnonzero(suspects.any(1)).tolist():
        spots = np.zeros(wanted.shape[1])
        sides = _find_sides(problem, np.flatnonzero(suspects[c]), wanted[c], misfits[c], spots)
        if degree < 3:  # Higher degrees amplify a spike unless the network damps it.
            state.errors[wanted[c] & (spots > _SHARP), c] *= _AT_A_SPOT
        if len(sides.sites.items):
            fitted = _fit_sides(problem, sides, state.table[:, c], cache)
            lead = _HIGH_DEGREE if degree > 2 else 1.0
            leads = np.where((spots[sides.sites.items] > 0) & (degree > 1), _AT_A_SPOT, lead)
            _take_better(problem, sides, fitted, leads, wanted[c], state, c)
            found = True
    return found


def _fit_sides(
    problem: Problem, sides: _Sides, values: np.ndarray, cache: WeightCache | None
) -> Fitted:
    """Weights serve a new side too, so that no result depends on the calls before."""
    members = sides.sites._replace(items=problem.members.items.take(sides.sites.items))
    split = problem._replace(patches=sides.patches, members=members)
    table = np.ascontiguousarray(values)[:, None]
    return (
        Weights(split, cache=(cache, sides.keys)).apply(table) if cache else fit_once(split, table)
    )


def _take_better(
    problem: Problem,
    sides: _Sides,
    fitted: Fitted,
    leads: np.ndarray,
    wanted: np.ndarray,
    state: Limiting,
    c: int,
) -> None:
    """Take the sides' corrections of column c at wanted sites, if better by their ``leads``."""
    places, whole = sides.sites.items, state.fitted
    patches = problem.members.starts.searchsorted(places, "right") - 1
    errors = fitted.errors[:, 0].repeat(np.diff(sides.sites.starts)) / state.overstated[patches]
    before = whole.errors[patches, c]
    apart = abs(fitted.corrections[:, 0] - whole.corrections[places, c])
    needed = np.clip(apart / _APART, _BETTER * before, before)
    better = wanted[places] & (errors < needed / leads)
    # A small side may swing far more than it says.
    better &= abs(fitted.corrections[:, 0]) < abs(whole.corrections[places, c]) + CLEAR * before
    state.errors[places[better], c] = errors[better]
    whole.corrections[places[better], c] = fitted.corrections[better, 0]


def _find_sides(
    problem: Problem, chosen: np.ndarray, wanted: np.ndarray, misfits: np.ndarray, spots: np.ndarray
) -> _Sides:
    """The sides of the chosen patches that hold a wanted site."""
    graph, patches = problem.graph, problem.patches
    sites, sizes = np.diff(problem.members.starts)[chosen], np.diff(patches.vertices.starts)[chosen]
    # There is room for the worst case; pages that are not written cost nothing.
    most = np.minimum(sizes, sites)
    count, samples = most.sum() + 1, most @ np.diff(patches.samples.starts)[chosen]
    sides = _Sides(
        create_patches(count, samples, sizes.sum()),
        create_lists(count, sites.sum()),
        np.empty(count, np.uint64),
    )
    work = _Work(
        roughness=np.empty((2, sizes.max())),
        labels=np.full(len(graph.keys), _ELSEWHERE, np.int32),
        queue=np.empty(sizes.max() + 1, np.int32),
        marks=np.full(len(graph.x), -1, np.int32),
        nodes=np.empty(len(graph.x), np.int32),
    )
    count = _split(problem, chosen, wanted, misfits, work, sides, spots)
    found = Patches(*(_head(part, count) for part in sides.patches))
    return _Sides(found, _head(sides.sites, count), sides.keys[:count])


def _head(part: Any, count: int) -> Any:
    """The first rows of an array, or the first of some lists."""
    if isinstance(part, AdjacencyList):
        return AdjacencyList(part.starts[: count + 1], part.items[: part.starts[count]])
    return part[:count]


@kernel
def _split(
    problem: Problem,
    chosen: np.ndarray,
    wanted: np.ndarray,
    misfits: np.ndarray,
    work: _Work,
    sides: _Sides,
    spots: np.ndarray,
) -> int:
    """Append the sides of the chosen patches to ``sides``; return how many there are.

    For the sites at a spot, ``spots`` gets its roughness over the median.
    """
    graph, lists, count, label = problem.graph, problem.patches.vertices, 0, 0
    for p in chosen:
        vertices, top = lists.items[lists.starts[p] : lists.starts[p + 1]], 0.0
        inner = 0
        for k in range(len(vertices)):
            vertex = np.uint32(vertices[k])
            work.roughness[0, k] = work.roughness[1, inner] = misfits[vertex]
            top, inner = max(top, misfits[vertex]), inner + (not graph.on_boundary[vertex])
        median = _median(work.roughness[0], len(vertices), top)
        typical = median  # Stars at a wall see less noise, and the others would stand out.
        if len(vertices) > inner > _INNER * len(vertices):
            typical = max(median, _median(work.roughness[1], inner, top))
        dim, standing = problem.network.dim, 0
        for k in range(len(vertices)):
            standing += work.roughness[0, k] > _STANDS_OUT[dim] * typical
        if not (standing >= _ACROSS * len(vertices) ** (1 - 1 / dim) or top > _SHARP * median):
            continue
        threshold = median * (top / median) ** _ROUGH_FROM
        for k in range(len(vertices)):
            work.labels[vertices[k]] = _ROUGH if work.roughness[0, k] > threshold else _FREE
        for vertex in vertices:
            if work.labels[vertex] == _ROUGH and _is_between(
                graph, np.int64(vertex), misfits, work
            ):
                work.labels[vertex] = _FREE
        if _is_spot(work.roughness[0], len(vertices), median, top, dim):
            for at in span(problem.members, p):
                for vertex in graph.cell_vertices[problem.points.cells[problem.members.items[at]]]:
                    spots[at] = top / median if work.labels[vertex] == _ROUGH else spots[at]
        for vertex in vertices:  # A star that is too small to tell may lie on the same kink.
            if misfits[vertex] < 0:
                for at in span(graph.neighbours, np.int64(vertex)):
                    if work.labels[graph.neighbours.items[at]] == _ROUGH:
                        work.labels[vertex] = _ELSEWHERE
        for vertex in vertices:
            if work.labels[vertex] == _FREE:
                _flood(graph, np.int64(vertex), label, work)
                count += _append(problem, p, wanted, label, count, work, sides)
                label += 1
        for vertex in vertices:
            work.labels[vertex] = _ELSEWHERE
    return count


@helper
def _is_between(graph: Graph, vertex: int, misfits: np.ndarray, work: _Work) -> bool:
    """Whether most neighbours of a vertex are far rougher, as in a thin layer between two kinks."""
    rougher = 0
    for at in span(graph.neighbours, vertex):
        other = np.uint32(graph.neighbours.items[at])
        rougher += (work.labels[other] != _ELSEWHERE) & (misfits[other] > _SHARP * misfits[vertex])
    return 2 * rougher > length(graph.neighbours, vertex)


@helper
def _is_spot(roughness: np.ndarray, n: int, median: float, top: float, dim: int) -> bool:
    """From (sum r^2)^2 / sum r^4, about the number of vertices with an excess r over the median."""
    squares = fourths = 0.0
    for k in range(n):
        square = (max(roughness[k] - median, 0.0) / top) ** 2
        squares, fourths = squares + square, fourths + square**2
    return dim > 1 and squares**2 < _SPOT * n ** (1 / dim) * fourths


@helper
def _median(values: np.ndarray, n: int, top: float) -> float:
    """The median of ``values[:n]`` to 0.2%, and at least EXACT ``top``: counting beats sorting."""
    median, step = top, EXACT
    for _ in range(14):
        step, above = np.sqrt(step), 0
        for k in range(n):
            above += values[k] > median * step
        median *= step if 2 * above < n else 1.0
    return median


@helper
def _flood(graph: Graph, vertex: int, label: int, work: _Work) -> None:
    """Label the free vertices that connect to one."""
    work.queue[0], work.labels[vertex], done, size = vertex, label, 0, 1
    while done < size:
        for at in span(graph.neighbours, np.int64(work.queue[done])):
            other = np.uint32(graph.neighbours.items[at])
            free = work.labels[other] == _FREE  # Without a branch, which would be hard to guess.
            work.labels[other] += free * (label - _FREE)
            work.queue[np.uint64(size)] = other
            size += free
        done += 1


@helper
def _append(
    problem: Problem,
    p: int,
    wanted: np.ndarray,
    label: int,
    s: int,
    work: _Work,
    sides: _Sides,
) -> bool:
    """Make side s of the labelled vertices, if it is of use to a wanted site of patch p."""
    graph, whole, side = problem.graph, problem.patches, sides.patches
    end, useful = sides.sites.starts[s], False
    for at in span(problem.members, p):
        corners = graph.cell_vertices[problem.points.cells[problem.members.items[at]]]
        inside = False
        for j in range(len(corners)):  # They are neighbours, so a cell has one side at most.
            inside |= work.labels[np.uint32(corners[j])] == label
        if inside:
            sides.sites.items[end] = at
            end, useful = end + 1, useful or wanted[at]
    start = side.samples.starts[s]
    if not useful:
        return False
    sides.sites.starts[s + 1] = end
    end, side.clustered[s], sides.keys[s] = side.vertices.starts[s], 0, 0
    for k in range(length(whole.vertices, p)):
        vertex = np.int64(whole.vertices.items[whole.vertices.starts[p] + k])
        if work.labels[vertex] == label:
            side.vertices.items[end] = vertex
            sides.keys[s] += mix(np.uint64(((p + 1) << 32) + k))
            side.clustered[s] += k < whole.clustered[p]
            end += 1
            for at in span(graph.stars, vertex):
                node = graph.stars.items[at]
                sample = np.uint32(graph.coincident[np.uint32(node)])
                work.marks[sample], work.nodes[sample] = label, node
    side.vertices.starts[s + 1] = end
    side.thin[s], side.unevenness[s] = whole.thin[p], whole.unevenness[p]
    cluster = whole.vertices.items[whole.vertices.starts[p] :][: whole.clustered[p]]
    place_probes(graph, cluster, work.labels, label, side.probes[s])
    end, side.inner[s] = start, 0
    for i in range(length(whole.samples, p)):
        sample = np.uint32(whole.samples.items[whole.samples.starts[p] + i])
        if work.marks[sample] == label:
            side.samples.items[end] = work.nodes[sample]
            side.inner[s] += i < whole.inner[p]
            end += 1
    side.samples.starts[s + 1] = end
    # Samples that the kernel's cubic fits whole may pass the checks by chance.
    return _CUBICS[problem.network.dim] < end - start < length(whole.samples, p)
