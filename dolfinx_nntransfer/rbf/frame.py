"""The frame z = A (x - c) that maps a patch into the unit ball, and the samples' linear trend.

A frame is (7, 3): the rows of A, the centre c, and three rows of work space. Points are stored by
axis, as (3, n), so that loops over samples vectorise.
"""

import numpy as np

from dolfinx_nntransfer.geometry.vectors import Vector
from dolfinx_nntransfer.jit import helper

# Variance, relative to the largest, below which a direction is stretched no further.
_FLAT = 1e-12
# The thickness of a flattened wall over its width: less sags less, and sees less of what varies
# across it.
_PRESSED = 0.03


@helper
def stretch(dim: int, aspect: float, frame: np.ndarray) -> None:
    """Set A so that a shape is left at most ``aspect`` times as long as thick.

    The shape is the sum of d d^T in ``frame[4:]``, over offsets d that span ``dim`` directions.
    """
    moments = frame[4:]
    for a in range(3):
        for b in range(3):
            frame[a, b] = a == b
    _diagonalise(moments, frame)
    v0, v1, v2 = moments[0, 0], moments[1, 1], moments[2, 2]
    largest = max(v0, v1, v2, 1e-300)
    # Directions across a line or surface are scaled like the last one along it.
    least = min(v0, v1, v2) if dim == 3 else max(min(v0, v1), min(max(v0, v1), v2))
    least = max(largest if dim == 1 else least, _FLAT * largest)
    for a in range(3):
        scale = 1 / np.sqrt(min(aspect**2 * max(moments[a, a], least), largest))
        for b in range(3):
            frame[a, b] *= scale


@helper
def covariance(x: np.ndarray, n: int, frame: np.ndarray) -> None:
    """Set c to the mean of ``x[:, :n]``, and ``frame[4:]`` to the sum of (x - c)(x - c)^T."""
    for a in range(3):
        total = 0.0
        for i in range(n):
            total += x[a, i] - x[a, 0]
        frame[3, a] = x[a, 0] + total / n
        for b in range(a + 1):
            total = 0.0
            for i in range(n):
                total += (x[a, i] - frame[3, a]) * (x[b, i] - frame[3, b])
            frame[4 + a, b] = frame[4 + b, a] = total


@helper
def enclose(x: np.ndarray, n: int, z: np.ndarray, frame: np.ndarray) -> None:
    """Centre, turn and shrink a stretched frame, and put the points ``x[:, :n]`` in it into ``z``.

    Afterwards |z| <= 1, and the rows of z have zero mean and are orthogonal to each other.
    """
    covariance(x, n, frame)
    c0, c1, c2 = frame[3, 0], frame[3, 1], frame[3, 2]
    radius2 = 1e-300
    for i in range(n):
        z[0, i], z[1, i], z[2, i] = in_frame(frame, x[0, i], x[1, i], x[2, i])
        radius2 = max(radius2, z[0, i] ** 2 + z[1, i] ** 2 + z[2, i] ** 2)
    covariance(z, n, frame)
    frame[3, 0], frame[3, 1], frame[3, 2] = c0, c1, c2
    _diagonalise(frame[4:], frame)
    for a in range(3):
        for b in range(3):
            frame[a, b] /= np.sqrt(radius2)
    for i in range(n):
        z[0, i], z[1, i], z[2, i] = in_frame(frame, x[0, i], x[1, i], x[2, i])


@helper
def flatten(z: np.ndarray, n: int, frame: np.ndarray) -> None:
    """Press a frame's thinnest axis flat (two for a beam), with ``z[:, :n]``, after `enclose`.

    Across a wall of one cell the samples say no more than the element does. A network sags there
    by the square of the wall's thickness in the frame.
    """
    largest = max(frame[4, 0], frame[5, 1], frame[6, 2])
    least = largest
    for a in range(3):
        least = min(least, frame[4 + a, a]) if frame[4 + a, a] > _FLAT * largest else least
    for a in range(3):
        thin = _PRESSED**2 * largest < frame[4 + a, a] < min(1.7 * least, 0.8 * largest)
        factor = _PRESSED * np.sqrt(largest / frame[4 + a, a]) if thin else 1.0
        for b in range(3):
            frame[a, b] *= factor
        for i in range(n):
            z[a, i] *= factor


@helper
def trend_weights(z: np.ndarray, n: int, thin: float) -> Vector:
    """The factors t for which the least-squares slope of u along axis a is t[a] z[a] . u.

    The slope fades out along an axis whose variance is below the share ``thin`` of the largest.
    """
    s0 = s1 = s2 = 0.0
    for i in range(n):
        s0, s1, s2 = s0 + z[0, i] ** 2, s1 + z[1, i] ** 2, s2 + z[2, i] ** 2
    least = max(thin * max(s0, s1, s2), 1e-300)
    return 1 / max(s0, least), 1 / max(s1, least), 1 / max(s2, least)


@helper
def detrend(z: np.ndarray, n: int, weights: Vector, u: np.ndarray, slope: np.ndarray) -> None:
    """Take the linear trend out of ``u[:n]``, which has zero mean; ``slope[:3]`` gets it."""
    for a in range(3):
        product = 0.0
        for i in range(n):
            product += z[a, i] * u[i]
        slope[a] = factor = weights[a] * product
        for i in range(n):
            u[i] -= factor * z[a, i]


@helper
def _diagonalise(matrix: np.ndarray, axes: np.ndarray) -> None:
    """Jacobi rotations on a symmetric (3, 3) matrix; they turn the rows ``axes[:3]`` too."""
    for step in range(24):
        p, q = step % 3, (step + 1) % 3
        off = matrix[p, q]
        if abs(off) <= 1e-14 * np.sqrt(abs(matrix[p, p])) * np.sqrt(abs(matrix[q, q])):
            continue
        ratio = (matrix[q, q] - matrix[p, p]) / (2 * off)
        tangent = np.copysign(1.0, ratio) / (abs(ratio) + np.sqrt(1 + ratio * ratio))
        c = 1 / np.sqrt(1 + tangent * tangent)
        s = c * tangent
        r = (step + 2) % 3
        matrix[p, p] -= tangent * off
        matrix[q, q] += tangent * off
        matrix[p, q] = matrix[q, p] = 0.0
        rp, rq = matrix[r, p], matrix[r, q]
        matrix[r, p] = matrix[p, r] = c * rp - s * rq
        matrix[r, q] = matrix[q, r] = s * rp + c * rq
        for b in range(3):
            axes[p, b], axes[q, b] = (
                c * axes[p, b] - s * axes[q, b],
                s * axes[p, b] + c * axes[q, b],
            )


@helper
def in_frame(frame: np.ndarray, x0: float, x1: float, x2: float) -> tuple[float, float, float]:
    """Coordinates of a point in a frame."""
    d0, d1, d2 = x0 - frame[3, 0], x1 - frame[3, 1], x2 - frame[3, 2]
    return (
        frame[0, 0] * d0 + frame[0, 1] * d1 + frame[0, 2] * d2,
        frame[1, 0] * d0 + frame[1, 1] * d1 + frame[1, 2] * d2,
        frame[2, 0] * d0 + frame[2, 1] * d1 + frame[2, 2] * d2,
    )
