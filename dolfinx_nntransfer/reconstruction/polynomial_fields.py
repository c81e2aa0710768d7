"""Polynomial fields whose dofs are orthonormal, for least squares on values or moments."""

import itertools
from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.vectors import Vector
from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.rbf.frame import in_frame
from dolfinx_nntransfer.spaces.functionals import Functionals

# A field of size one whose dofs are smaller than this is lost in rounding.
_UNSEEN = 1e-7


class Polynomials(NamedTuple):
    """Each monomial times each direction, by rising degree.

    Monomial 0 is 1, and monomial t is monomial ``parents[t]`` times coordinate ``axes[t]``.
    """

    parents: np.ndarray
    axes: np.ndarray
    directions: np.ndarray  # See `value_directions`.
    size: int  # The number of fields,
    lower: int  # and of those below the highest degree.
    coefficients: int  # Monomials times values.
    faint: float  # A field of the highest degree is left out if its dofs are smaller than this.


def create_polynomials(degree: int, gdim: int, directions: np.ndarray, faint: float) -> Polynomials:
    """Those of up to a degree."""
    terms = [
        term
        for order in range(degree + 1)
        for term in itertools.combinations_with_replacement(range(gdim), order)
    ]
    return Polynomials(
        parents=np.array([terms.index(term[:-1]) for term in terms]),
        axes=np.array([term[-1] if term else 0 for term in terms]),
        directions=directions,
        size=len(terms) * len(directions),
        lower=sum(len(term) < degree for term in terms) * len(directions),
        coefficients=len(terms) * directions.shape[1],
        faint=faint,
    )


@helper
def monomials(polynomials: Polynomials, z: Vector, terms: np.ndarray) -> None:
    """Put the value of each monomial at z in ``terms``."""
    terms[0] = 1.0
    for t in range(1, len(polynomials.axes)):
        axis = polynomials.axes[t]
        factor = z[0] if axis == 0 else z[1] if axis == 1 else z[2]
        terms[t] = terms[np.uint64(polynomials.parents[t])] * factor


@helper
def evaluate(
    polynomials: Polynomials, coefficients: np.ndarray, terms: np.ndarray, a: int
) -> float:
    """Value a of a field, from its coefficients, (values * monomials,), and `monomials`."""
    total, count = 0.0, len(polynomials.axes)
    for t in range(count):
        total += coefficients[np.uint64(a * count + t)] * terms[t]
    return total


@helper
def orthonormal_fields(
    polynomials: Polynomials,
    functionals: Functionals,
    nodes: np.ndarray,
    frame: np.ndarray,
    terms: np.ndarray,
    q: np.ndarray,
) -> tuple[int, int]:
    """Fill a row of ``q`` for each field: its dofs at ``nodes``, then its coefficients in a frame.

    The dofs are orthonormal, by modified Gram-Schmidt. The row of a field that is left out is zero.

    Returns:
        How many fields are kept below the highest degree, and in all.
    """
    n, directions, count = len(nodes), polynomials.directions, len(polynomials.axes)
    width = n + polynomials.coefficients
    for m in range(polynomials.size):
        for i in range(width):
            q[m, i] = 0.0
        for a in range(directions.shape[1]):
            q[m, n + a * count + m // len(directions)] = directions[m % len(directions), a]
    for i in range(n):
        node = np.uint32(nodes[i])
        for k in range(functionals.counts[node]):
            x = functionals.x
            monomials(
                polynomials, in_frame(frame, x[node, k, 0], x[node, k, 1], x[node, k, 2]), terms
            )
            for d in range(len(directions)):
                weight = 0.0
                for a in range(directions.shape[1]):
                    weight += directions[d, a] * functionals.weights[node, k, a]
                for t in range(count):
                    q[np.uint64(t * len(directions) + d), i] += weight * terms[t]
    lower = kept = 0
    for m in range(polynomials.size):
        field = q[m]
        for other in range(m):
            product, earlier = 0.0, q[other]
            for i in range(n):
                product += earlier[i] * field[i]
            for i in range(width):
                field[i] -= product * earlier[i]
        squares = 0.0
        for i in range(n):
            squares += field[i] ** 2
        seen = squares > n * (_UNSEEN if m < polynomials.lower else polynomials.faint) ** 2
        scale = 1 / np.sqrt(squares) if seen else 0.0
        for i in range(width):
            field[i] *= scale
        lower, kept = lower + (seen and m < polynomials.lower), kept + seen
    return lower, kept


@helper
def take_out(q: np.ndarray, fields: int, n: int, size: int, rest: np.ndarray) -> None:
    """Subtract the best fit by some `orthonormal_fields` from the dofs ``rest[:n]``.

    The fit's ``size`` coefficients follow them in ``rest``.
    """
    for i in range(n, n + size):
        rest[i] = 0.0
    for m in range(fields):
        product = 0.0
        for i in range(n):
            product += q[m, i] * rest[i]
        for i in range(n + size):
            rest[i] -= product * q[m, i]
    for i in range(n, n + size):
        rest[i] = -rest[i]
