"""The local RBF-ELM: one small network for a patch of samples.

Each sample z_j carries one unit

    k(z, z_j) = exp(-r^2) + a exp(-6 r^2) + 10 (1 + z.z_j)^3,    r = |z - z_j|,

in a frame that maps the patch into the unit ball. The output weights solve (K + ridge I) w = u.
Patch coordinates are stored by axis, as (3, n), so that loops over samples vectorise.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.rbf.lapack import cholesky

# Weight of the cubic term: large enough that cubics are fitted almost free of the ridge.
CUBIC = 10.0
# The narrow Gaussian is the wide one to this power.
NARROW_POWER = 6
# A frame leaves a patch at most this elongated: rounder loses the mesh's hint about the field.
ASPECT = 3.0
# Variance, relative to the largest, below which a direction is stretched no further.
FLAT = 1e-12


class Units(NamedTuple):
    """What depends on the dimension of the patch."""

    narrow: float  # Weight a of the narrow Gaussian: more sees shorter waves, less is steadier.
    ridge: float  # More is steadier over repeated transfers, less is more accurate in one.


UNITS = {1: Units(1e-5, 1e-9), 2: Units(7e-7, 1e-9), 3: Units(2e-5, 3e-8)}


@helper
def fit_frame(x: np.ndarray, n: int, dim: int, frame: np.ndarray) -> None:
    """Find the frame of the points ``x[:, :n]``, which spread in ``dim`` directions.

    ``frame`` is (7, 3): the rows of a matrix A, the centre c, and work space; z = A (x - c).
    """
    moments = frame[4:]
    for a in range(3):
        total = 0.0
        for i in range(n):
            total += x[a, i] - x[a, 0]
        frame[3, a] = x[a, 0] + total / n
        for b in range(a + 1):
            total = 0.0
            for i in range(n):
                total += (x[a, i] - frame[3, a]) * (x[b, i] - frame[3, b])
            moments[a, b] = moments[b, a] = total
    _diagonalise(moments, frame)
    v0, v1, v2 = moments[0, 0], moments[1, 1], moments[2, 2]
    largest = max(v0, v1, v2, 1e-300)
    # Directions across a line or surface are scaled like the last one along it.
    least = min(v0, v1, v2) if dim == 3 else max(min(v0, v1), min(max(v0, v1), v2))
    least = max(largest if dim == 1 else least, FLAT * largest)
    for a in range(3):
        scale = 1 / np.sqrt(min(ASPECT**2 * max(moments[a, a], least), largest))
        for b in range(3):
            frame[a, b] *= scale
    radius2 = 1e-300
    for i in range(n):
        z0, z1, z2 = in_frame(frame, x[0, i], x[1, i], x[2, i])
        radius2 = max(radius2, z0 * z0 + z1 * z1 + z2 * z2)
    for a in range(3):
        for b in range(3):
            frame[a, b] /= np.sqrt(radius2)


@helper
def _diagonalise(matrix: np.ndarray, axes: np.ndarray) -> None:
    """Jacobi rotations on a symmetric (3, 3) matrix; its eigenvectors go to ``axes[:3]``."""
    for a in range(3):
        for b in range(3):
            axes[a, b] = a == b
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


@helper
def to_frame(frame: np.ndarray, x: np.ndarray, n: int) -> None:
    """Move the points ``x[:, :n]`` into a frame, in place."""
    for i in range(n):
        x[0, i], x[1, i], x[2, i] = in_frame(frame, x[0, i], x[1, i], x[2, i])


@helper
def gaussian(r2: float) -> float:
    """exp(-r2) as a series to the 16th power, which vectorises. Within 1e-14 for any r2 >= 0."""
    t = -min(r2, 36.0) / 16
    e = 1 / 362880 + t / 3628800
    e = 1 / 720 + t * (1 / 5040 + t * (1 / 40320 + t * e))
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * e)))))
    return e**16


def padded(n: int) -> int:
    """Length of a work row for ``n`` samples: `unit_row` reads and writes whole vectors."""
    return (n + 15) // 16 * 16 + 8


@helper
def unit_row(
    point: tuple[float, float, float],
    z: np.ndarray,
    start: int,
    stop: int,
    narrow: float,
    row: np.ndarray,
) -> None:
    """``row[j] = k(point, z[:, j])`` for start <= j < stop, and on to multiples of 8 each way."""
    p0, p1, p2 = point
    for j in range(np.uint64(start & -8), np.uint64((stop + 7) & -8)):
        z0, z1, z2 = z[0, j], z[1, j], z[2, j]
        wide = gaussian((p0 - z0) ** 2 + (p1 - z1) ** 2 + (p2 - z2) ** 2)
        cubic = (1 + p0 * z0 + p1 * z1 + p2 * z2) ** 3
        row[j] = wide + narrow * wide**NARROW_POWER + CUBIC * cubic


@helper
def factorise(z: np.ndarray, n: int, narrow: float, ridge: float, factor: np.ndarray) -> bool:
    """Cholesky factor of K + ridge I for the samples ``z[:, :n]``; True on success.

    The rows of ``z`` and ``factor`` must hold ``padded(n)`` finite entries.
    """
    for i in range(n):
        unit_row((z[0, i], z[1, i], z[2, i]), z, i, n, narrow, factor[i])
        factor[i, i] += ridge
    return cholesky(factor, n)
