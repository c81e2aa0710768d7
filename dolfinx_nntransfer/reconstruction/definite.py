"""Keeping a symmetric tensor definite, as a mean of definite tensors is."""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, span
from dolfinx_nntransfer.jit import helper, kernel

# A correction is halved at most this often, and then dropped.
_HALVINGS = 8


@helper
def _sign(values: np.ndarray, tensor: np.ndarray) -> int:
    """1 or -1 if the symmetric part of ``values[tensor]`` is definite with that sign, else 0."""
    a = values[tensor[0, 0]]
    if not a:
        return 0
    ab, b = (values[tensor[0, 1]] + values[tensor[1, 0]]) / (2 * a), values[tensor[1, 1]] / a
    pivot = b - ab * ab
    if len(tensor) == 3 and pivot > 0:
        ac = (values[tensor[0, 2]] + values[tensor[2, 0]]) / (2 * a)
        bc = (values[tensor[1, 2]] + values[tensor[2, 1]]) / (2 * a)
        pivot = values[tensor[2, 2]] / a - ac * ac - (bc - ab * ac) ** 2 / pivot
    return int(np.sign(a)) if pivot > 0 else 0


@kernel
def keep_definite(
    samples: AdjacencyList,
    members: AdjacencyList,
    table: np.ndarray,
    tensor: np.ndarray,
    groups: np.ndarray,
    plain: np.ndarray,
    values: np.ndarray,
) -> None:
    """Where all samples of a patch and a point's plain value are definite, keep its value so.

    The value moves halfway to the plain one until it is definite, and once more for a margin.

    Args:
        samples: The nodes of each patch.
        members: Its points.
        table: (nodes, columns) of the source.
        tensor: (d, d) columns, with d 2 or 3.
        groups: (patches, columns): related columns move together.
        plain: (points, columns) of the finite element function.
        values: (points, columns), changed in place.
    """
    for p in range(len(groups)):
        sign, tested = 0, False
        for at in span(members, p):
            value, start = values[members.items[at]], plain[members.items[at]]
            own = _sign(start, tensor)
            if not own or _sign(value, tensor) == own:
                continue
            if not tested:
                sign, tested = own, True
                for place in span(samples, p):
                    sign *= _sign(table[samples.items[place]], tensor) == sign
            for step in range(_HALVINGS + 1 if sign == own else 0):
                last = _sign(value, tensor) == sign
                for c in range(len(value)):
                    moves = False
                    for entry in tensor.flat:
                        moves |= groups[p, entry] == groups[p, c]
                    if moves:
                        value[c] = start[c] + (step < _HALVINGS) * (value[c] - start[c]) / 2
                if last:
                    break
