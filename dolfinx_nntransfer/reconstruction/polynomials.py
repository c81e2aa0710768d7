"""Orthonormal polynomials on a set of points."""

import math

import numpy as np

from dolfinx_nntransfer.jit import helper

# A direction in which points spread less than this, relative to the widest, is no direction.
_FLAT = 1e-8


def polynomial_count(degree: int, dim: int) -> int:
    """The dimension of the polynomials of a degree."""
    return math.comb(degree + dim, dim)


@helper
def gather(x: np.ndarray, nodes: np.ndarray, start: int, n: int, z: np.ndarray) -> None:
    """Copy the points of ``nodes[start:start + n]`` into the columns of ``z``."""
    for i in range(n):
        node = np.uint32(nodes[np.uint64(start + i)])
        z[0, i], z[1, i], z[2, i] = x[node, 0], x[node, 1], x[node, 2]


@helper
def orthonormalise(
    z: np.ndarray, n: int, gdim: int, degree: int, tolerance: float, q: np.ndarray, last: np.ndarray
) -> int:
    """Fill the rows of ``q`` with a basis of the polynomials on ``z[:gdim, :n]``; return its size.

    The constant comes first, then the linear ones. Each further row is an earlier one times a
    linear one, and is left out if less than ``tolerance`` of it is new. ``last`` is work space.
    """
    extent2 = 0.0
    for i in range(n):
        q[0, i] = 1 / np.sqrt(n)
        for a in range(gdim):
            extent2 += (z[a, i] - z[a, 0]) ** 2
    count, last[0], factors, start, stop = 1, 0, gdim, 0, 1
    for order in range(degree):
        for a in range(factors):
            for parent in range(start, stop):
                if last[parent] > a:
                    continue
                before = 0.0
                for i in range(n):
                    q[count, i] = q[parent, i] * q[1 + a, i] if order else z[a, i] - z[a, 0]
                    before += q[count, i] ** 2
                least = tolerance**2 * before if order else _FLAT**2 * extent2
                if append(q, count, n, before, least):
                    last[count] = a if order else count - 1
                    count += 1
        factors, start, stop = factors if order else count - 1, stop, count
    return count


@helper
def append(q: np.ndarray, count: int, n: int, squares: float, least: float) -> bool:
    """Make row ``count``, whose squares are given, orthonormal to the earlier rows of ``q[:, :n]``.

    Returns:
        Whether more than ``least`` of its squares was new.
    """
    for _ in range(2):  # Gram-Schmidt, and again if much has cancelled.
        before, squares = squares, 0.0
        for other in range(count):
            product = 0.0
            for i in range(n):
                product += q[other, i] * q[count, i]
            for i in range(n):
                q[count, i] -= product * q[other, i]
        for i in range(n):
            squares += q[count, i] ** 2
        if squares > 0.01 * before or squares <= least:
            break
    scale = 1 / np.sqrt(squares) if squares > least else 0.0
    for i in range(n):
        q[count, i] *= scale
    return squares > least
