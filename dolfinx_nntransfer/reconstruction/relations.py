"""Linear relations between columns, such as fractions that sum to one or a strain without trace.

Plain interpolation keeps them. So on each patch, a column that is a combination of others takes
that combination of their corrections, and the limiter gives related columns one factor.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, length, span
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.reconstruction.fits import Fitted, centre
from dolfinx_nntransfer.reconstruction.patches import Patches

# A relation holds if it leaves this share of a column's variation, as a solver's tolerance may, or
# this many roundings of the values.
_HOLDS, _ROUNDINGS = 1e-7, 4.0


class Relations(NamedTuple):
    """For each patch."""

    groups: np.ndarray  # (patches, columns): a label that related columns share.
    dependent: np.ndarray  # (patches, columns): whether column c is a combination,
    factors: np.ndarray  # (patches, columns, columns): with the factors [p, c] of the others.

    def impose(self, members: AdjacencyList, corrections: np.ndarray) -> None:
        """Overwrite the dependent columns of corrections, (sites, columns)."""
        if self.factors.size:
            _impose(self, members, corrections)


def find_relations(patches: Patches, table: np.ndarray, fitted: Fitted) -> Relations:
    """The relations that real values, (nodes, columns), obey on each patch."""
    count, columns = fitted.errors.shape
    related = count if columns > 1 else 0
    relations = Relations(
        np.zeros((count, columns), np.int32),
        np.zeros((related, columns), bool),
        np.empty((related, columns, columns)),
    )
    if related:
        q = np.empty((columns, int(np.diff(patches.samples.starts).max())))
        order, work = np.empty(columns, np.int64), np.empty((3, max(columns, 2)))
        _find(patches, table, fitted.ranges, q, order, work, relations)
    return relations


@kernel
def _find(
    patches: Patches,
    table: np.ndarray,
    ranges: np.ndarray,
    q: np.ndarray,
    order: np.ndarray,
    work: np.ndarray,
    relations: Relations,
) -> None:
    """Gram-Schmidt on each patch's centred columns, from the least varied to the most.

    Row c of ``q``, (columns, samples), becomes the new part of column c, and row c of the factors
    says how it is made of the columns. Where nothing is new, that is a relation. ``order``,
    (columns,), and ``work``, (3, columns), are work space.
    """
    columns, extents, noises = table.shape[1], work[0], work[1]
    for p in range(len(ranges)):
        start, factors = patches.samples.starts[p], relations.factors[p]
        n = min(length(patches.samples, p), max(patches.inner[p], 16 + 4 * columns))
        nodes, groups = patches.samples.items[start : start + n], relations.groups[p]
        for c in range(columns):
            centre(table, c, nodes, q[c], work[2])
            extents[c], groups[c] = max(work[2, 1] - work[2, 0], 1e-300), c
            size = max(abs(work[2, 0]), abs(work[2, 1]))
            noises[c] = _ROUNDINGS * _precision(table, c, nodes) * size / extents[c]
            for i in range(n):
                q[c, i] /= extents[c]
            place = c
            while place and extents[order[place - 1]] > extents[c]:
                order[place], place = order[place - 1], place - 1
            order[place] = c
        for k in range(columns):
            c = order[k]
            for other in range(columns):
                factors[c, other] = other == c
            for other in order[:k]:
                if not relations.dependent[p, other]:
                    product = 0.0
                    for i in range(n):
                        product += q[other, i] * q[c, i]
                    for i in range(n):
                        q[c, i] -= product * q[other, i]
                    for j in range(columns):
                        factors[c, j] -= product * factors[other, j]
            squares = noise = 0.0
            for i in range(n):
                squares += q[c, i] ** 2
            for j in range(columns):
                noise += abs(factors[c, j]) * noises[j] if factors[c, j] else 0.0
            left = np.sqrt(squares / max(n, 1))
            if left > _HOLDS + noise:
                for i in range(n):
                    q[c, i] /= np.sqrt(squares)
                for j in range(columns):
                    factors[c, j] /= np.sqrt(squares)
                continue
            relations.dependent[p, c] = True
            for j in range(columns):
                matters = j != c and abs(factors[c, j]) > 10 * (left + noise)
                factors[c, j] *= -extents[c] / extents[j] if matters else 0.0
                if matters:
                    _join(groups, c, j)


@helper
def _precision(table: np.ndarray, c: int, nodes: np.ndarray) -> float:
    """The relative rounding of some values, which may have been single precision."""
    for node in nodes:
        if np.float32(table[node, c]) != table[node, c]:
            return 2.0**-53
    return 2.0**-24


@helper
def is_related(groups: np.ndarray, c: int) -> bool:
    """Whether another column has the label of column c."""
    together = 0
    for group in groups:
        together += group == groups[c]
    return together > 1


@helper
def _join(groups: np.ndarray, a: int, b: int) -> None:
    """Give the columns of one group the label of another."""
    kept, gone = groups[a], groups[b]
    for c in range(len(groups)):
        groups[c] = kept if groups[c] == gone else groups[c]


@kernel
def _impose(relations: Relations, members: AdjacencyList, corrections: np.ndarray) -> None:
    """corrections[site, c] = factors[p, c] . corrections[site], for dependent columns c."""
    for p in range(len(relations.factors)):
        for c in range(corrections.shape[1]):
            if relations.dependent[p, c]:
                for at in span(members, p):
                    total = 0.0
                    for j in range(corrections.shape[1]):
                        total += relations.factors[p, c, j] * corrections[at, j]
                    corrections[at, c] = total
