"""The local RBF-ELM: one small network for a patch of samples.

Each sample z_j carries one unit

    k(z, z_j) = exp(-r^2) + a exp(-6 r^2) + 10 (1 + z.z_j)^3,    r = |z - z_j|,

in a frame that maps the patch into the unit ball. The output weights solve (K + ridge I) w = u.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.rbf.cholesky import cholesky

# Weight of the cubic term: large enough that cubics are fitted almost free of the ridge.
CUBIC = 10.0
# The narrow Gaussian is the wide one to this power.
NARROW_POWER = 6


class Units(NamedTuple):
    """What depends on the dimension of the patch."""

    narrow: float  # Weight a of the narrow Gaussian: more sees shorter waves, less is steadier.
    ridge: float  # More is steadier over repeated transfers, less is more accurate in one.


UNITS = {1: Units(1e-5, 1e-9), 2: Units(7e-7, 1e-9), 3: Units(2e-5, 3e-8)}


@helper
def gaussian(r2: float) -> float:
    """exp(-r2) as a series to the 16th power, which vectorises. Within 1e-14 for any r2 >= 0."""
    t = -min(r2, 36.0) / 16
    e = 1 / 362880 + t / 3628800
    e = 1 / 720 + t * (1 / 5040 + t * (1 / 40320 + t * e))
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * e)))))
    return e**16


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
