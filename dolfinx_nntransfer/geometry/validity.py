"""Finding cells that have no volume, or are tangled."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.pullback import (
    Cells,
    cell_kind,
    create_work,
    linearise,
    node_count,
    of_kind,
    push_forward,
)
from dolfinx_nntransfer.geometry.vectors import (
    Matrix,
    Vector,
    absolute,
    add,
    cross,
    dot,
    dual,
    row,
    subtract,
)
from dolfinx_nntransfer.jit import helper, kernel

# A cell is tangled if its Jacobian at a node is below this multiple of that at its midpoint. Zero
# would refuse corners that are collapsed on purpose, or flat.
_INVERTED = -0.1


class Defects(NamedTuple):
    """A cell of each kind, or -1."""

    degenerate: int
    tangled: int


def find_defects(cells: Cells, tangles: bool) -> Defects:
    """Cells that have no volume and, if asked, cells whose Jacobian changes sign."""
    kind, work = cell_kind(cells.reference), create_work(cells.reference)
    return Defects(*_find_defects(cells, kind, tangles, work))


def link_sums(cells: Cells, keys: np.ndarray) -> np.ndarray:
    """Two checksums, (nodes, 2), of the simplices round each vertex. They add up over ranks.

    Each simplex gives each vertex a hash of every ridge of the opposite facet. In the first sum the
    hash has the sign of the ridge's orientation; the second combines hashes by exclusive or. So
    round an inner vertex the second is zero, and the first too unless the mesh folds over there.
    """
    sums = np.zeros((len(keys), 2), np.uint64)
    _link_sums(cells, keys, sums)
    return sums


@helper
def _volume(m: Matrix, dim: int) -> float:
    """The determinant of the leading (dim, dim) block."""
    normal = cross(m[0], m[1])
    return m[0][0] if dim == 1 else normal[2] if dim == 2 else dot(normal, m[2])


@helper
def _spanned(m: Matrix, dim: int) -> Vector:
    """The exterior product of the first ``dim`` vectors: as long as their volume."""
    return m[0] if dim == 1 else cross(m[0], m[1]) if dim == 2 else (_volume(m, 3), 0.0, 0.0)


@kernel
def _find_defects(cells: Cells, kind: tuple, tangles: bool, work: np.ndarray) -> tuple[int, int]:
    """With K the inverse Jacobian at the midpoint: |K| |x| eps >= 1, or det(K J(node)) < 0."""
    cells = of_kind(cells, kind)
    reference, degenerate, tangled = cells.reference, -1, -1
    for cell in range(len(cells.nodes)):
        origin, centre, tangents = linearise(cells, cell, work)
        a, b, c = tangents
        edges2 = dot(a, a) + dot(b, b) + dot(c, c)
        spanned = _spanned(tangents, reference.dim)
        volume2 = dot(spanned, spanned)
        reach2 = edges2 + dot(origin, origin)
        if not volume2 > 1e-29 * edges2 ** (reference.dim - 1) * reach2:  # Else it is far from it.
            a, b, c = dual(tangents, reference.dim)
            reach = add(absolute(origin), 2.0, absolute(centre))
            rates = add(add(absolute(a), 1.0, absolute(b)), 1.0, absolute(c))
            degenerate = degenerate if 4e-16 * dot(rates, reach) < 1 else cell
        for j in range(node_count(cells) if tangles and not reference.affine else 0):
            local = push_forward(reference, work, row(reference.points, j))[1]
            if dot(_spanned(local, reference.dim), spanned) < _INVERTED * volume2:
                tangled = cell
    return degenerate, tangled


@helper
def _wedge(a: np.uint64, b: np.uint64) -> np.uint64:
    """A hash of an edge that changes sign with its direction."""
    return a * (b >> np.uint64(29)) - b * (a >> np.uint64(29))


@helper
def _add_to(sums: np.ndarray, vertex: int, signed: np.uint64, unsigned: np.uint64) -> None:
    sums[np.uint32(vertex), 0] += signed
    sums[np.uint32(vertex), 1] ^= unsigned


@kernel
def _link_sums(cells: Cells, keys: np.ndarray, sums: np.ndarray) -> None:
    """See `link_sums`. A facet's orientation is that of its simplex, times the volume's sign."""
    x, nodes, dim, one = cells.x, cells.nodes, cells.reference.dim, np.uint64(1)
    for cell in range(len(nodes)):
        i, j = np.uint32(nodes[cell, 0]), np.uint32(nodes[cell, 1])
        k, l = np.uint32(nodes[cell, min(2, dim)]), np.uint32(nodes[cell, dim])
        first = row(x, i)
        edges = subtract(row(x, j), first), subtract(row(x, k), first), subtract(row(x, l), first)
        sign = one if _volume(edges, dim) > 0 else np.uint64(0) - one
        a, b, c, d = keys[i], keys[j], keys[k], keys[l]
        if dim == 1:
            _add_to(sums, i, sign, one)
            _add_to(sums, j, np.uint64(0) - sign, one)
        elif dim == 2:
            _add_to(sums, i, sign * (b - c), b ^ c)
            _add_to(sums, j, sign * (c - a), c ^ a)
            _add_to(sums, k, sign * (a - b), a ^ b)
        else:
            ab, ac, ad = _wedge(a, b), _wedge(a, c), _wedge(a, d)
            bc, bd, cd = _wedge(b, c), _wedge(b, d), _wedge(c, d)
            _add_to(sums, i, sign * (bc + cd - bd), b * c ^ c * d ^ b * d)
            _add_to(sums, j, sign * (ad - cd - ac), a * c ^ c * d ^ a * d)
            _add_to(sums, k, sign * (ab + bd - ad), a * b ^ b * d ^ a * d)
            _add_to(sums, l, sign * (ac - bc - ab), a * b ^ b * c ^ a * c)
