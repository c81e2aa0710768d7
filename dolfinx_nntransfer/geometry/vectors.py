"""Three-vectors as tuples, which kernels keep in registers."""

import numpy as np

from dolfinx_nntransfer.jit import helper

Vector = tuple[float, float, float]
Matrix = tuple[Vector, Vector, Vector]


@helper
def row(array: np.ndarray, i: int) -> Vector:
    return array[i, 0], array[i, 1], array[i, 2]


@helper
def add(a: Vector, factor: float, b: Vector) -> Vector:
    """a + factor b."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@helper
def subtract(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@helper
def scale(factor: float, a: Vector) -> Vector:
    return factor * a[0], factor * a[1], factor * a[2]


@helper
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@helper
def norm(a: Vector) -> float:
    return np.sqrt(dot(a, a))


@helper
def absolute(a: Vector) -> Vector:
    return abs(a[0]), abs(a[1]), abs(a[2])


@helper
def lesser(a: Vector, b: Vector) -> Vector:
    return min(a[0], b[0]), min(a[1], b[1]), min(a[2], b[2])


@helper
def greater(a: Vector, b: Vector) -> Vector:
    return max(a[0], b[0]), max(a[1], b[1]), max(a[2], b[2])


@helper
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@helper
def combine(m: Matrix, weights: Vector) -> Vector:
    """The sum of weights[i] m[i]."""
    return add(add(scale(weights[0], m[0]), weights[1], m[1]), weights[2], m[2])


@helper
def project(m: Matrix, a: Vector) -> Vector:
    """The products m[i] . a."""
    return dot(m[0], a), dot(m[1], a), dot(m[2], a)


@helper
def dual(m: Matrix, dim: int) -> Matrix:
    """The pseudo-inverse of the first ``dim`` vectors: d[i] in their span, d[i] . m[j] = δij."""
    a, b, c = m
    zero = (0.0, 0.0, 0.0)
    if dim < 2:
        return scale(1 / dot(a, a), a) if dim == 1 else zero, zero, zero
    normal = cross(a, b)
    if dim == 2:
        c = normal
    factor = 1 / dot(normal, c)
    third = scale(factor, normal) if dim == 3 else zero
    return scale(factor, cross(b, c)), scale(factor, cross(c, a)), third
