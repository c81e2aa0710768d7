"""Cholesky's method for the small matrices of patches.

A matrix is C-ordered and at least ``padded(n)`` square; what lies beyond its leading (n, n) block
is work space. A factor is held as the upper triangle R of K = R^T R. Right-hand sides are rows.
"""

import numpy as np

from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.rbf.tile import COLUMNS, ROWS, eliminate

# Up to this many right-hand sides are solved faster one by one than in a tile.
_FEW = 2


def padded(n: int) -> int:
    """The size of a matrix, and the length of a work row, for ``n`` samples."""
    return (n + 15) // 16 * 16 + 24


def create_matrix(size: int) -> np.ndarray:
    """Zeros of a `padded` size, with each row at the start of a cache line."""
    flat = np.zeros(size * size + 8)
    return flat[-flat.ctypes.data // 8 % 8 :][: size * size].reshape(size, size)


@helper
def cholesky(matrix: np.ndarray, n: int) -> bool:
    """Factorise the leading (n, n) block in place from its upper triangle; True on success."""
    width, size = matrix.shape[1], (n + ROWS - 1) & -ROWS
    if min(matrix.shape) < n + 24:
        raise ValueError("the matrix is not padded")
    for i in range(size):  # The identity fills the last tiles.
        for j in range(np.uint64(n), np.uint64(n + COLUMNS)):
            matrix[i, j] = i == j
    for left in range(0, size, COLUMNS):  # These columns stay in the first cache.
        right = np.uint64(left + COLUMNS)
        for top in range(0, min(left + COLUMNS, size), ROWS):
            eliminate(matrix, (top, 1, width), (left, width), top, top < left)
            for i in range(np.uint64(top), np.uint64(top + ROWS if top >= left else 0)):
                if not matrix[i, i] > 0:
                    return False
                inverse = 1 / np.sqrt(matrix[i, i])
                for j in range(i, right):
                    matrix[i, j] *= inverse
                for k in range(i + np.uint64(1), np.uint64(top + ROWS)):
                    for j in range(k, right):
                        matrix[k, j] -= matrix[i, k] * matrix[i, j]
    return True


@helper
def substitute(factor: np.ndarray, n: int, rows: np.ndarray, count: int, backward: bool) -> None:
    """Replace each of the first ``count`` rows b by R^-T b, or by R^-1 b if ``backward``."""
    width, size = factor.shape[1], (n + ROWS - 1) & -ROWS
    start = size * width
    if backward and count <= _FEW:
        for i in range(n - 1, -1, -1):
            line, inverse = factor[np.uint64(i)], 1 / factor[i, i]
            for c in range(count):
                total = 0.0
                for j in range(np.uint64(i + 1), np.uint64(n)):
                    total += line[j] * rows[c, j]
                rows[c, i] = (rows[c, i] - total) * inverse
        return
    for first in range(0, count, COLUMNS):
        columns = min(COLUMNS, count - first)
        spare = factor[size:].flat
        for i in range(size * COLUMNS):
            spare[i] = 0.0
        for c in range(columns):
            for i in range(n):
                spare[i * COLUMNS + c] = rows[np.uint64(first + c), i]
        for top in range(0, size, ROWS):
            if backward:  # The same steps, from the last row and column.
                a = (size - 1 - top) * width + size - 1, -width, -1
                eliminate(factor, a, (start + (size - 1) * COLUMNS, -COLUMNS), top, True)
            else:
                eliminate(factor, (top, 1, width), (start, COLUMNS), top, True)
        for c in range(columns):
            for i in range(n):
                rows[np.uint64(first + c), i] = spare[i * COLUMNS + c]


@helper
def solve_rows(factor: np.ndarray, n: int, rows: np.ndarray, count: int) -> None:
    """Replace each of the first ``count`` rows b by K^-1 b."""
    for step in range(2):
        substitute(factor, n, rows, count, step == 1)


@helper
def inverse_column(factor: np.ndarray, i: int, n: int, column: np.ndarray) -> float:
    """Set ``column[i:n]`` to those entries of R^-T e_i, the others being zero; return (K^-1)_ii."""
    squares = 0.0
    for j in range(np.uint64(i), np.uint64(n)):
        total = 1.0 * (j == i)
        for k in range(np.uint64(i), j):
            total -= factor[k, j] * column[k]
        column[j] = total / factor[j, j]
        squares += column[j] ** 2
    return squares
