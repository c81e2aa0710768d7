"""Polynomials on a simplex, as sums of products of its barycentric coordinates.

These are the Bernstein polynomials without their factors: two simplices' polynomials agree on a
shared face if the coefficients there do. The *lattice* of a degree has a point for each monomial.
"""

import functools
import itertools
from typing import NamedTuple

import basix
import numpy as np
from scipy.special import factorial

_SIMPLICES = {1: basix.CellType.interval, 2: basix.CellType.triangle, 3: basix.CellType.tetrahedron}


class Recursion(NamedTuple):
    """Monomial 0 is one, and monomial j is monomial ``parents[j]`` times coordinate ``axes[j]``."""

    parents: np.ndarray
    axes: np.ndarray
    size: int  # The last so many are those of the full degree.


def _factors(dim: int, degree: int) -> list[tuple[int, ...]]:
    return list(itertools.combinations_with_replacement(range(dim + 1), degree))


@functools.cache
def exponents(dim: int, degree: int) -> np.ndarray:
    """The powers of each monomial, (monomials, dim + 1)."""
    return np.array([[f.count(axis) for axis in range(dim + 1)] for f in _factors(dim, degree)])


@functools.cache
def recursion(dim: int, degree: int) -> Recursion:
    """How a kernel forms the monomials."""
    factors = [f for lower in range(degree + 1) for f in _factors(dim, lower)]
    parents = [factors.index(f[:-1]) for f in factors]
    axes = [f[-1] if f else 0 for f in factors]
    return Recursion(np.array(parents), np.array(axes), len(exponents(dim, degree)))


def lattice(dim: int, degree: int) -> np.ndarray:
    """Barycentric coordinates of the points, (monomials, dim + 1). Degree 0 has the centroid."""
    return exponents(dim, degree) / degree if degree else np.full((1, dim + 1), 1 / (dim + 1))


@functools.cache
def from_values(dim: int, degree: int) -> np.ndarray:
    """The matrix from a polynomial's values on the lattice to its coefficients."""
    powers = exponents(dim, degree)
    matrix = np.linalg.inv(np.prod(lattice(dim, degree)[:, None] ** powers, axis=2))
    # A coefficient depends on the values on its own face only; elsewhere rounding is left.
    return matrix * ((powers[:, None] > 0) | (powers == 0)).all(2)


def means(powers: np.ndarray) -> np.ndarray:
    """The mean over the simplex of the monomials with these powers, (..., dim + 1)."""
    dim = powers.shape[-1] - 1
    return factorial(powers).prod(-1) * factorial(dim) / factorial(powers.sum(-1) + dim)


@functools.cache
def gram(dim: int, first: int, second: int) -> np.ndarray:
    """The mean of each monomial of the first degree times each of the second."""
    return means(exponents(dim, first)[:, None] + exponents(dim, second))


@functools.cache
def products(dim: int, first: int, second: int) -> np.ndarray:
    """The place of each such product among the monomials of its degree."""
    place = {f: i for i, f in enumerate(_factors(dim, first + second))}
    factors = _factors(dim, first), _factors(dim, second)
    return np.array([[place[tuple(sorted(f + g))] for g in factors[1]] for f in factors[0]])


@functools.cache
def rule(dim: int, degree: int) -> np.ndarray:
    """Rows of four barycentric coordinates and a weight, which give a polynomial's mean."""
    if dim == 0:
        return np.array([[1.0, 0.0, 0.0, 0.0, 1.0]])
    kinds = basix.QuadratureType.default, basix.QuadratureType.gauss_jacobi
    rules = [basix.make_quadrature(_SIMPLICES[dim], degree, kind) for kind in kinds]
    X, weights = (np.array(a) for a in min(rules, key=lambda rule: len(rule[1])))
    return np.c_[1 - X.sum(1), X, np.zeros((len(X), 3 - dim)), weights / weights.sum()].copy()
