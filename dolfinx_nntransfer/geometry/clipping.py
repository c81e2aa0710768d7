"""The intersection of two simplices, as a list of smaller simplices: the *fragments*.

The target simplex is cut by each face of the source in turn. All work is in barycentric
coordinates, so units and origin do not matter. Each cut depends on signs alone and splits a volume
into shares, so faces and vertices that coincide need no special case. On a curve or surface, the
source is first projected along the target's normal.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList
from dolfinx_nntransfer.geometry.vectors import (
    Matrix,
    Vector,
    add,
    combine,
    cross,
    dot,
    dual,
    project,
    row,
    subtract,
)
from dolfinx_nntransfer.jit import helper, kernel

Point = tuple[float, float, float, float]  # Barycentric coordinates, padded with zeros.

# Barycentric coordinates up to this are zero. It saves cutting off slivers that are only rounding.
_ROUNDING = 1e-14
# Each of four cuts leaves at most three fragments of one.
_MOST_FRAGMENTS = 3**4
# For each set of vertices, as bits: its size, then the vertices with those of the set first.
_SORTED = np.array(
    [[mask.bit_count(), *sorted(range(4), key=lambda v: ~mask >> v & 1)] for mask in range(16)],
    np.uint8,
)


class Simplices(NamedTuple):
    """Simplices of one dimension."""

    corners: np.ndarray  # (n, dim + 1, 3)
    regions: np.ndarray  # (n,) int32: only simplices of one region meet.


class Cuts(NamedTuple):
    """The pairs that some target simplices form, and their fragments. Shares are the target's."""

    pairs: np.ndarray  # Target i has the pairs from pairs[i] to pairs[i + 1].
    sources: np.ndarray  # (pairs,) int32
    shares: np.ndarray  # (pairs, 2): the overlap's share of the target, and of the source.
    frames: np.ndarray  # (pairs, 4, 3): the source's vertices in the target's reference cell.
    fragments: np.ndarray  # Pair j has the fragments from fragments[j] to fragments[j + 1].
    vertices: np.ndarray  # (fragments, 4, 4): barycentric in the source.
    weights: np.ndarray  # (fragments,): the share of the target.


def create_cuts(room: int) -> Cuts:
    """For so many fragments, and no target yet."""
    return Cuts(
        np.zeros(1, np.int64),
        np.empty(room, np.int32),
        np.empty((room, 2)),
        np.empty((room, 4, 3)),
        np.zeros(room + 1, np.int64),
        np.empty((room, 4, 4)),
        np.empty(room),
    )


@kernel
def intersect(
    target: Simplices,
    source: Simplices,
    vertices: tuple[int, ...],
    embedded: bool,
    chosen: np.ndarray,
    near: AdjacencyList,
    cuts: Cuts,
) -> bool:
    """Clip target ``chosen[i]`` by each source in list i; False if ``cuts`` has no room.

    ``vertices`` has an item for each vertex of a simplex, so that the dimension is compiled in.
    """
    dim, pair, end = len(vertices) - 1, 0, 0
    for i in range(len(chosen)):
        origin, edges = edges_of(target.corners[chosen[i]], dim)
        inverse, size, region = dual(edges, dim), spanned(edges, dim), target.regions[chosen[i]]
        for at in range(near.starts[i], near.starts[i + 1]):
            other = np.uint32(near.items[at])
            start, sides = edges_of(source.corners[other], dim)
            start = subtract(start, origin)
            a = project(inverse, start)
            b = project(inverse, add(start, 1.0, sides[0]))
            c = project(inverse, add(start, 1.0, sides[1]))
            d = project(inverse, add(start, 1.0, sides[2]))
            seen = _positive(a) | _positive(b) | _positive(c) | _positive(d)
            if seen != (2 << dim) - 1 or source.regions[other] != region:
                continue
            if end + _MOST_FRAGMENTS > len(cuts.weights):
                return False
            if embedded:
                start, along = combine(edges, a), combine(edges, subtract(b, a))
                sides = along, combine(edges, subtract(c, a)), along
            if not _begin(edges, start, dual(sides, dim), dim, cuts.vertices[end]):
                continue
            first, cuts.weights[end] = end, 1.0
            end = _clip(cuts.vertices, cuts.weights, first, dim)
            if end > first:
                share = 0.0
                for fragment in range(first, end):
                    share += cuts.weights[fragment]
                cuts.sources[pair], cuts.fragments[pair + 1] = other, end
                cuts.shares[pair, 0], cuts.shares[pair, 1] = (
                    share,
                    share * size / spanned(sides, dim),
                )
                for vertex, X in enumerate((a, b, c, d)):
                    place = cuts.frames[pair, vertex]
                    place[0], place[1], place[2] = X
                pair += 1
        cuts.pairs[i + 1] = pair
    return True


@helper
def edges_of(corners: np.ndarray, dim: int) -> tuple[Vector, Matrix]:
    """The first vertex of a simplex and the edges from it; spare ones repeat the last."""
    origin = row(corners, 0)
    return origin, (
        subtract(row(corners, min(1, dim)), origin),
        subtract(row(corners, min(2, dim)), origin),
        subtract(row(corners, min(3, dim)), origin),
    )


@helper
def spanned(edges: Matrix, dim: int) -> float:
    """The volume of the parallelepiped of the first ``dim`` edges."""
    normal = cross(edges[0], edges[1]) if dim > 1 else edges[0]
    if dim == 3:
        return abs(dot(normal, edges[2]))
    return np.sqrt(dot(normal, normal)) if dim else 1.0


@helper
def barycentric(X: Vector) -> Point:
    """From reference coordinates."""
    return 1 - X[0] - X[1] - X[2], X[0], X[1], X[2]


@helper
def _positive(X: Vector) -> int:
    """A bit for each barycentric coordinate that is positive."""
    a, b, c, d = barycentric(X)
    return (a > _ROUNDING) | (b > _ROUNDING) << 1 | (c > _ROUNDING) << 2 | (d > _ROUNDING) << 3


@helper
def _begin(edges: Matrix, start: Vector, inverse: Matrix, dim: int, vertices: np.ndarray) -> bool:
    """Write the target's vertices in a source's coordinates; False if a face parts the two.

    The source has its first vertex at ``start`` from the target's, and the gradients ``inverse``.
    """
    a = project(inverse, subtract((0.0, 0.0, 0.0), start))
    b = project(inverse, subtract(edges[0], start))
    c = project(inverse, subtract(edges[1], start))
    d = project(inverse, subtract(edges[2], start))
    _store(vertices, barycentric(a), barycentric(b), barycentric(c), barycentric(d))
    seen = _positive(a) | _positive(b) | _positive(c) | _positive(d)
    return seen == (2 << dim) - 1 and abs(a[0] + a[1] + a[2]) < np.inf


@helper
def _clip(vertices: np.ndarray, weights: np.ndarray, first: int, dim: int) -> int:
    """Cut fragment ``first`` down to where no coordinate is negative; return the new end."""
    end, used = first + 1, (2 << dim) - 1
    for face in range(dim + 1):
        for fragment in range(end - 1, first - 1, -1):
            simplex, above, below = vertices[np.uint64(fragment)], 0, 0
            for vertex in range(4):
                above |= (simplex[vertex, np.uint64(face)] > _ROUNDING) << vertex
                below |= (simplex[vertex, np.uint64(face)] < -_ROUNDING) << vertex
            if not below & used:
                continue
            if above & used:
                end = _cut(vertices, weights, fragment, end, face, above & used, dim)
            else:
                end -= 1
                last = vertices[np.uint64(end)]
                _store(simplex, _get(last, 0), _get(last, 1), _get(last, 2), _get(last, 3))
                weights[fragment] = weights[end]
    return end


@helper
def _cut(
    vertices: np.ndarray,
    weights: np.ndarray,
    fragment: int,
    end: int,
    face: int,
    above: int,
    dim: int,
) -> int:
    """Replace a fragment by its part above a face: a simplex, or a prism of two or three.

    ``above`` has a bit for each vertex there. Further simplices go to ``end``, which is returned.
    Moving a vertex along an edge scales the volume by the share of the edge that is left.
    """
    simplex, weight = vertices[np.uint64(fragment)], weights[np.uint64(fragment)]
    order = _SORTED[np.uint64(above)]
    count, a, b, c, d = order[0], order[1], order[2], order[3], order[4]
    A, B, C, D = _get(simplex, a), _get(simplex, b), _get(simplex, c), _get(simplex, d)
    heights = simplex[:, np.uint64(face)]
    ha, hb, hc, hd = heights[a], heights[b], heights[c], heights[d]
    if count == 1:
        r, s, t = _share(ha, hb), _share(ha, hc), _share(ha, hd)
        s, t = s if dim > 1 else 1.0, t if dim > 2 else 1.0
        _store(simplex, A, _between(A, r, B), _between(A, s, C), _between(A, t, D))
        weights[fragment] = weight * r * s * t
    elif count == 2:
        ac, bc = _share(ha, hc), _share(hb, hc)
        ad, bd = (_share(ha, hd), _share(hb, hd)) if dim > 2 else (1.0, 1.0)
        AC, BC, BD = _between(A, ac, C), _between(B, bc, C), _between(B, bd, D)
        _store(simplex, A, B, BC, BD)
        weights[fragment] = weight * bc * bd
        end = _append(vertices, weights, end, weight * ac * (1 - bc) * bd, A, AC, BC, BD)
        AD = _between(A, ad, D)
        end = _append(vertices, weights, end, weight * ac * ad * (1 - bd), A, AC, AD, BD)
    else:
        ad, bd, cd = _share(ha, hd), _share(hb, hd), _share(hc, hd)
        AD, BD, CD = _between(A, ad, D), _between(B, bd, D), _between(C, cd, D)
        _store(simplex, A, B, C, CD)
        weights[fragment] = weight * cd
        end = _append(vertices, weights, end, weight * bd * (1 - cd), A, B, BD, CD)
        end = _append(vertices, weights, end, weight * ad * (1 - bd) * (1 - cd), A, AD, BD, CD)
    return end


@helper
def _share(above: float, below: float) -> float:
    """How much of an edge is above a face, from the heights of its ends."""
    return above / (above - (below if below < -_ROUNDING else 0.0))


@helper
def _between(p: Point, share: float, q: Point) -> Point:
    rest = 1 - share
    return (
        rest * p[0] + share * q[0],
        rest * p[1] + share * q[1],
        rest * p[2] + share * q[2],
        rest * p[3] + share * q[3],
    )


@helper
def _get(simplex: np.ndarray, vertex: int) -> Point:
    return simplex[vertex, 0], simplex[vertex, 1], simplex[vertex, 2], simplex[vertex, 3]


@helper
def _put(simplex: np.ndarray, vertex: int, point: Point) -> None:
    simplex[vertex, 0], simplex[vertex, 1], simplex[vertex, 2], simplex[vertex, 3] = point


@helper
def _store(simplex: np.ndarray, a: Point, b: Point, c: Point, d: Point) -> None:
    _put(simplex, 0, a)
    _put(simplex, 1, b)
    _put(simplex, 2, c)
    _put(simplex, 3, d)


@helper
def _append(
    vertices: np.ndarray,
    weights: np.ndarray,
    end: int,
    weight: float,
    a: Point,
    b: Point,
    c: Point,
    d: Point,
) -> int:
    """Add a fragment unless it has no volume; return the new end."""
    _store(vertices[np.uint64(end)], a, b, c, d)
    weights[np.uint64(end)] = weight
    return end + (weight > 0)
