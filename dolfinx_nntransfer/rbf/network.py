"""The local RBF-ELM: one small network for a patch of samples.

Each sample z_j carries one unit

    k(z, z_j) = g + a g^6 + 10 (1 + z.z_j)^3 - c |z - z_j|,

in a frame that maps the patch into the unit ball. The output weights solve (K + ridge I) w = u.
The Gaussian g = exp(-|z - z_j|^2) is taken as

    g = (q(z.z_j)^2 / (q(z.z) q(z_j.z_j)))^8,    q(d) = 1 + d / 8 + d^2 / 128.

That is within 2% of it on the ball, as positive definite, and takes less than half the time.

The cone, of weight c, is for samples of uneven density. A ridge is noise that close samples average
away, so they would dictate the fit among the sparse ones. A cone is noise that they share.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.rbf.cholesky import cholesky

# Weight of the cubic term: large enough that cubics are fitted almost free of the ridge.
CUBIC = 10.0
# Weight of the cone on wholly uneven cells: more is steadier, and smears fronts more.
CONE = 6e-7
# The narrow Gaussian is the wide one to this power.
NARROW_POWER = 6


class Units(NamedTuple):
    """What depends on the dimension of the patch."""

    narrow: float  # Weight a of the narrow Gaussian: more sees shorter waves, less is steadier.
    ridge: float  # More is steadier over repeated transfers, less is more accurate in one.


UNITS = {1: Units(1e-5, 1e-9), 2: Units(2e-6, 1.7e-9), 3: Units(2e-5, 3e-8)}


@helper
def gaussian(r2: float) -> float:
    """exp(-r2) as a series to the 16th power, which vectorises. Within 1e-14 for any r2 >= 0."""
    t = -min(r2, 36.0) / 16
    e = 1 / 362880 + t / 3628800
    e = 1 / 720 + t * (1 / 5040 + t * (1 / 40320 + t * e))
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * e)))))
    return e**16


@helper
def _series(product: float) -> float:
    return 1 + product * (1 / 8 + product * (1 / 128))


@helper
def normalise(z: np.ndarray, n: int) -> None:
    """Set ``z[3, :n]`` to q(|z|^2)^(-1/2), for the points ``z[:3, :n]``."""
    for j in range(n):
        z[3, j] = 1 / np.sqrt(_series(z[0, j] ** 2 + z[1, j] ** 2 + z[2, j] ** 2))


@helper
def unit_row(
    point: tuple[float, float, float],
    z: np.ndarray,
    start: int,
    stop: int,
    narrow: float,
    cone: float,
    row: np.ndarray,
) -> None:
    """``row[j] = k(point, z[:3, j])`` for start <= j < stop, and on to multiples of 8 each way.

    ``z``, (4, n), is as `normalise` leaves it.
    """
    p0, p1, p2 = point
    own = 1 / np.sqrt(_series(p0 * p0 + p1 * p1 + p2 * p2))
    for j in range(np.uint64(start & -8), np.uint64((stop + 7) & -8)):
        product = p0 * z[0, j] + p1 * z[1, j] + p2 * z[2, j]
        wide = (_series(product) * (own * z[3, j])) ** 16
        row[j] = wide + narrow * wide**NARROW_POWER + CUBIC * (1 + product) ** 3
    for j in range(np.uint64(start & -8), np.uint64((stop + 7) & -8 if cone else 0)):
        row[j] -= cone * np.sqrt((p0 - z[0, j]) ** 2 + (p1 - z[1, j]) ** 2 + (p2 - z[2, j]) ** 2)


@helper
def own_unit(point: tuple[float, float, float], narrow: float) -> float:
    """k(point, point)."""
    return 1 + narrow + CUBIC * (1 + point[0] ** 2 + point[1] ** 2 + point[2] ** 2) ** 3


@helper
def factorise(
    z: np.ndarray, n: int, narrow: float, cone: float, ridge: float, factor: np.ndarray
) -> bool:
    """Cholesky factor of K + ridge I for the samples ``z[:, :n]``; True on success.

    The rows of ``z`` and ``factor`` must hold ``padded(n)`` finite entries.
    """
    for i in range(n):
        unit_row((z[0, i], z[1, i], z[2, i]), z, i, n, narrow, cone, factor[i])
        factor[i, i] += ridge
    return cholesky(factor, n)
