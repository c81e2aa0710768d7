"""The map of one cell, its inverse, and the closest point of the cell.

Physical points are relative to the cell's first node, so that the origin does not matter.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.reference import Reference
from dolfinx_nntransfer.geometry.vectors import (
    Matrix,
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
from dolfinx_nntransfer.jit import helper

# Newton converges quadratically: after a step this small the error is rounding.
_SMALL_STEP = 5e-8
_MAX_STEPS = 40


class Cells(NamedTuple):
    """Cells of one type."""

    x: np.ndarray  # (nodes, 3) float64
    nodes: np.ndarray  # (cells, nodes per cell) int32
    reference: Reference


def create_work(reference: Reference) -> np.ndarray:
    """Space for the map of one cell: its coefficients, and then its nodes."""
    return np.zeros((sum(reference.to_powers.shape), 3))


def cell_kind(reference: Reference) -> tuple:
    """An argument whose type makes numba compile a kernel for one kind of cell; see `of_kind`."""
    straight = reference.affine or reference.multilinear
    return (0,) * reference.dim, (0,) * (reference.corners if straight else 1)


@helper
def of_kind(cells: Cells, kind: tuple) -> Cells:
    """The same cells, with constants for which the compiler unrolls loops and drops branches."""
    dim, straight, r = len(kind[0]), len(kind[1]) > 1, cells.reference
    corners, affine = len(kind[1]) if straight else r.corners, len(kind[1]) == dim + 1
    diagonal = (1.0, 1.0 * (dim > 1), 1.0 * (dim > 2)) if affine else r.diagonal
    diagonal = (0.0, 0.0, 0.0) if corners == 2**dim and straight and not affine else diagonal
    return Cells(
        cells.x,
        cells.nodes,
        Reference(dim, affine, straight and not affine, corners, r.midpoint, diagonal, *r[6:]),
    )


@helper
def node_count(cells: Cells) -> int:
    """The number of nodes of a cell."""
    reference = cells.reference
    return reference.corners if reference.affine or reference.multilinear else cells.nodes.shape[1]


@helper
def _bilinear_terms(cells: Cells, cell: int, j: int, first: Vector) -> tuple[Vector, ...]:
    """The coefficients of `_bilinear` for a cell's four vertices from j on, about their centre."""
    a = subtract(row(cells.x, np.uint32(cells.nodes[cell, j])), first)
    b = subtract(row(cells.x, np.uint32(cells.nodes[cell, j + 1])), first)
    c = subtract(row(cells.x, np.uint32(cells.nodes[cell, j + 2])), first)
    d = subtract(row(cells.x, np.uint32(cells.nodes[cell, j + 3])), first)
    near, far, along, back = add(a, 1.0, b), add(c, 1.0, d), subtract(b, a), subtract(d, c)
    return (
        scale(0.25, add(near, 1.0, far)),
        scale(0.5, add(along, 1.0, back)),
        scale(0.5, subtract(far, near)),
        subtract(back, along),
    )


@helper
def load(cells: Cells, cell: int, work: np.ndarray) -> Vector:
    """Put the coefficients of a cell's map into ``work``, and return its first node."""
    reference, first = cells.reference, row(cells.x, np.uint32(cells.nodes[cell, 0]))
    if reference.affine:
        for m in range(reference.dim):
            work[m, 0], work[m, 1], work[m, 2] = subtract(
                row(cells.x, np.uint32(cells.nodes[cell, m + 1])), first
            )
        return first
    if reference.multilinear and reference.corners != 6:
        lower = _bilinear_terms(cells, cell, 0, first)
        upper = _bilinear_terms(cells, cell, 4, first) if reference.dim == 3 else lower
        for m in range(4):
            work[m, 0], work[m, 1], work[m, 2] = scale(0.5, add(lower[m], 1.0, upper[m]))
            if reference.dim == 3:
                work[m + 4, 0], work[m + 4, 1], work[m + 4, 2] = subtract(upper[m], lower[m])
        return first
    terms = 8 if reference.multilinear else len(reference.powers)
    for j in range(1, node_count(cells)):
        node = subtract(row(cells.x, np.uint32(cells.nodes[cell, j])), first)
        work[terms + j, 0], work[terms + j, 1], work[terms + j, 2] = node
    for m in range(terms):
        total = (0.0, 0.0, 0.0)
        for j in range(np.uint64(1), np.uint64(node_count(cells))):
            total = add(total, reference.to_powers[m, j], row(work, np.uint64(terms) + j))
        work[m, 0], work[m, 1], work[m, 2] = total
    return first


@helper
def _power(base: float, exponent: int) -> tuple[float, float]:
    """base^exponent and its derivative."""
    if exponent < 2:
        return (base, 1.0) if exponent else (1.0, 0.0)
    value = base
    for _ in range(exponent - 2):
        value *= base
    return value * base, value * exponent


@helper
def _bilinear(work: np.ndarray, m: int, X: Vector) -> Matrix:
    """c0 + c1 X0 + c2 X1 + c3 X0 X1 and its two derivatives, with c from row m of ``work`` on."""
    mixed = row(work, m + 3)
    d0, d1 = add(row(work, m + 1), X[1], mixed), add(row(work, m + 2), X[0], mixed)
    return add(add(row(work, m), X[0], d0), X[1], row(work, m + 2)), d0, d1


@helper
def push_forward(reference: Reference, work: np.ndarray, X: Vector) -> tuple[Vector, Matrix]:
    """The image of X under the loaded map, and the derivative along each reference axis."""
    if reference.affine:
        tangents = row(work, 0), row(work, 1), row(work, 2)
        return combine(tangents, X), tangents
    x = d0 = d1 = d2 = (0.0, 0.0, 0.0)
    offset, powers = subtract(X, reference.midpoint), reference.powers
    if reference.multilinear:
        x, d0, d1 = _bilinear(work, 0, offset)
        if reference.dim == 3:
            d2, e0, e1 = _bilinear(work, 4, offset)
            x, d0, d1 = add(x, offset[2], d2), add(d0, offset[2], e0), add(d1, offset[2], e1)
        return x, (d0, d1, d2)
    for m in range(len(powers)):
        a, da = _power(offset[0], powers[m, 0])
        b, db = _power(offset[1], powers[m, 1])
        c, dc = _power(offset[2], powers[m, 2])
        if powers[m, 3]:
            inverse = 1 / max(1 - X[2], 1e-9)
            q, dq = _power(inverse, powers[m, 3])
            c, dc = c * q, dc * q + c * dq * inverse * inverse
        term = row(work, m)
        x, d0 = add(x, a * b * c, term), add(d0, da * b * c, term)
        d1, d2 = add(d1, a * db * c, term), add(d2, a * b * dc, term)
    return x, (d0, d1, d2)


@helper
def linearise(cells: Cells, cell: int, work: np.ndarray) -> tuple[Vector, Vector, Matrix]:
    """A cell's first node, and `push_forward` at its midpoint. Loads it unless it is affine."""
    reference, x, nodes, zero = cells.reference, cells.x, cells.nodes, (0.0, 0.0, 0.0)
    if not reference.affine:
        first = load(cells, cell, work)
        return (first, *push_forward(reference, work, reference.midpoint))
    first = row(x, np.uint32(nodes[cell, 0]))
    tangents = (
        subtract(row(x, np.uint32(nodes[cell, 1])), first),
        subtract(row(x, np.uint32(nodes[cell, 2])), first) if reference.dim > 1 else zero,
        subtract(row(x, np.uint32(nodes[cell, 3])), first) if reference.dim > 2 else zero,
    )
    return first, combine(tangents, reference.midpoint), tangents


@helper
def excess(reference: Reference, X: Vector) -> float:
    """How far X is beyond the reference cell; negative inside."""
    worst = -np.inf
    if reference.affine:
        for a in range(reference.dim):
            worst = max(worst, -X[a])
        return max(worst, X[0] + X[1] + X[2] - 1)
    if reference.multilinear:
        for a in range(reference.dim):
            worst = max(worst, abs(X[a] - 0.5) - 0.5)
        return max(worst, X[0] + X[1] - 1) if reference.corners == 6 else worst
    for f in range(len(reference.facets)):
        worst = max(worst, dot(row(reference.facets, f), X) - reference.facets[f, 3])
    return worst


@helper
def pull_back(
    reference: Reference, work: np.ndarray, point: Vector, confined: bool
) -> tuple[Vector, Vector, Matrix]:
    """`pull_back_from` the cell's midpoint."""
    return pull_back_from(reference, work, point, confined, reference.midpoint)


@helper
def pull_back_from(
    reference: Reference, work: np.ndarray, point: Vector, confined: bool, X: Vector
) -> tuple[Vector, Vector, Matrix]:
    """Gauss-Newton for the X whose image is closest to a point.

    The search is free until it ends or X is clearly outside the cell. If ``confined``, it then
    goes on within the cell. It cannot start so: a warped cell has false minima at its corners.

    Returns:
        X, the point minus the image of X, and the pseudo-inverse of the derivative there.
    """
    within = confined and reference.affine
    for count in range(2 * _MAX_STEPS):
        x, tangents = push_forward(reference, work, X)
        residual, inverse = subtract(point, x), dual(tangents, reference.dim)
        step = project(inverse, residual)
        beyond = excess(reference, add(X, 1.0, step))
        if within and not beyond <= 0:
            step = _step_to_boundary(reference, X, tangents, residual)
        X, length2 = add(X, 1.0, step), dot(step, step)
        done = reference.affine or not length2 > _SMALL_STEP**2
        if within and done:
            break
        lost = beyond > 1e-3 and beyond * beyond > length2 * (1 if count else 0.25)
        if not within and (done or lost or count == _MAX_STEPS):
            if not confined or (done and beyond <= 0):
                return (
                    X if done else (2.0, 2.0, 2.0),
                    subtract(residual, combine(tangents, step)),
                    inverse,
                )
            X, within = X if beyond < 1e-3 else reference.midpoint, True
    return X, subtract(residual, combine(tangents, step)), inverse


@helper
def _step_to_boundary(
    reference: Reference, X: Vector, tangents: Matrix, residual: Vector
) -> Vector:
    """The step to the best point on any vertex, edge or facet, under the linearised map."""
    best, least, zero = (0.0, 0.0, 0.0), np.inf, (0.0, 0.0, 0.0)
    for entity in reference.entities:
        step, axes = subtract(row(entity, 0), X), (row(entity, 1), row(entity, 2), zero)
        spanning = combine(tangents, axes[0]), combine(tangents, axes[1]), zero
        left = subtract(residual, combine(tangents, step))
        along = project(dual(spanning, int(entity[3, 0])), left)
        step, left = add(step, 1.0, combine(axes, along)), subtract(left, combine(spanning, along))
        # Entities come by rising dimension, so among equally close ones the widest wins.
        if dot(left, left) <= least and excess(reference, add(X, 1.0, step)) <= 1e-13:
            best, least = step, dot(left, left)
    return best
