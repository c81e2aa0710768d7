"""What a call reports: how many values were limited, and the norm of their error estimates."""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.reconstruction.fits import Fitted

# A value is limited if it loses these shares of its correction and of its patch's range.
NOTICEABLE, NEGLIGIBLE = 1e-2, 1e-6


def estimate(fitted: Fitted, members: AdjacencyList) -> np.ndarray:
    """`sum_up` for corrections that are added whole."""
    extents, totals = np.diff(fitted.ranges)[..., 0], np.zeros_like(fitted.ranges)
    shares = np.minimum(fitted.errors, extents) / extents.clip(1e-300)
    totals[..., 1] = np.diff(members.starts)[:, None] * shares.clip(0) ** 2
    return sum_up(totals, fitted.ranges)


def sum_up(totals: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """For each column, the values limited and the norm of the error estimates: (2, columns).

    ``totals``, (patches, columns, 2), has the first, and the squares of estimate over range.
    """
    sums = np.empty((2, totals.shape[1]))
    _sum_up(totals, ranges, sums)
    return sums


@kernel
def _sum_up(totals: np.ndarray, ranges: np.ndarray, sums: np.ndarray) -> None:
    """The squares are summed relative to the largest range, so that they cannot overflow."""
    for c in range(totals.shape[1]):
        limited = squares = 0.0
        largest = 1e-300
        for p in range(len(totals)):
            largest = max(largest, ranges[p, c, 1] - ranges[p, c, 0])
        for p in range(len(totals)):
            share = max(ranges[p, c, 1] - ranges[p, c, 0], 0.0) / largest
            limited += totals[p, c, 0]
            squares += totals[p, c, 1] * share**2
        sums[0, c], sums[1, c] = limited, largest * np.sqrt(squares)
