"""On a curve or surface, which of the pairs that overlap in projection truly face each other."""

import numpy as np

from dolfinx_nntransfer.geometry.clipping import Cuts, Simplices, barycentric, edges_of, spanned
from dolfinx_nntransfer.geometry.vectors import (
    Vector,
    add,
    combine,
    dot,
    dual,
    project,
    row,
    scale,
    subtract,
)
from dolfinx_nntransfer.jit import helper, kernel

# The least cosine between the two. Less admits the next face round a sharp edge; more leaves gaps
# where a coarse mesh bends.
_ALIGNED = 0.5


@kernel
def keep_nearest_layer(
    target: Simplices,
    source: Simplices,
    reaches: tuple[np.ndarray, np.ndarray],
    chosen: np.ndarray,
    cuts: Cuts,
    places: np.ndarray,
) -> None:
    """Empty the pairs that are askew, further apart than either reaches, or behind another.

    ``places``, (pairs, 4), gets each overlap's centroid in the target's reference cell, and the
    gap there; the gap is infinite for a pair that is emptied.
    """
    dim = target.corners.shape[1] - 1
    for i in range(len(chosen)):
        (origin, edges), covered = edges_of(target.corners[chosen[i]], dim), 0.0
        for pair in range(cuts.pairs[i], cuts.pairs[i + 1]):
            start, sides = edges_of(source.corners[cuts.sources[pair]], dim)
            point = add(subtract(start, origin), 1.0, combine(sides, _centroid(cuts, pair, dim)))
            X = project(dual(edges, dim), point)
            gap = subtract(point, combine(edges, X))
            distance = np.sqrt(dot(gap, gap))
            reach = max(reaches[0][chosen[i]], reaches[1][cuts.sources[pair]])
            projected = spanned(edges, dim) * cuts.shares[pair, 0] / cuts.shares[pair, 1]
            facing = distance <= reach and projected >= _ALIGNED * spanned(sides, dim)
            places[pair, 0], places[pair, 1], places[pair, 2] = X
            places[pair, 3] = distance if facing else np.inf
            covered += cuts.shares[pair, 0] if facing else 0.0
        for pair in range(cuts.pairs[i], cuts.pairs[i + 1]):
            if abs(covered - 1) > 1e-9 and _is_hidden(cuts, i, pair, places, dim):
                places[pair, 3] = np.inf
            if places[pair, 3] == np.inf:
                cuts.shares[pair, 0] = cuts.shares[pair, 1] = 0.0
                for fragment in range(cuts.fragments[pair], cuts.fragments[pair + 1]):
                    cuts.weights[fragment] = 0.0


@helper
def _centroid(cuts: Cuts, pair: int, dim: int) -> Vector:
    """The centroid of a pair's overlap, in the source's reference cell."""
    total = (0.0, 0.0, 0.0)
    for fragment in range(cuts.fragments[pair], cuts.fragments[pair + 1]):
        for vertex in range(dim + 1):
            point = cuts.vertices[fragment, vertex]
            total = add(total, cuts.weights[fragment], (point[1], point[2], point[3]))
    return scale(1 / ((dim + 1) * cuts.shares[pair, 0]), total)


@helper
def _is_hidden(cuts: Cuts, i: int, pair: int, places: np.ndarray, dim: int) -> bool:
    """Whether a nearer source of target i covers the centroid of a pair."""
    for other in range(cuts.pairs[i], cuts.pairs[i + 1]):
        if (places[other, 3], other) < (places[pair, 3], pair):
            origin, edges = edges_of(cuts.frames[other], dim)
            X = project(dual(edges, dim), subtract(row(places, pair), origin))
            if min(barycentric(X)) > -1e-15:
                return True
    return False
