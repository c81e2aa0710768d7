"""How scattered samples are spaced along each axis: on a grid, on tracks, or in unlike units."""

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.models.samples import Samples, joined
from dolfinx_nntransfer.parallel.communicators import reduce

# A node of a grid stands for this many spacings along each axis; 0.87 just covers a cube.
_GRID_REACH = 1.6
# An axis has levels if it takes at least this many values, with this many samples to each.
_FEWEST_LEVELS, _PER_LEVEL = 4, 8
# Spacings that differ by less than this factor need no stretching: less would fit twice more often.
_UNLIKE = 4.0


def grid_shapes(samples: Samples) -> np.ndarray | None:
    """If the samples fill a rectilinear grid, ellipsoids that follow its spacings. Collective."""
    count, coordinates = samples.count(), _rounded(samples)
    levels = [_levels(samples.comm, column, count / 2) for column in coordinates.T]
    if np.prod([float(len(a)) for a in levels]) != count:
        return None
    gaps = np.full(samples.x.shape, np.inf)
    for gap, a, column in zip(gaps.T, levels, coordinates.T):
        if len(a) > 1:
            steps, at = np.pad(np.diff(a), 1), np.searchsorted(a, column)
            gap[:] = np.maximum(steps[at], steps[at + 1])
    gaps = np.where(gaps < np.inf, gaps, gaps.min(1, keepdims=True))
    return (_GRID_REACH * samples.size * gaps[..., None]) ** 2 * np.eye(len(levels))


def axis_stretch(samples: Samples) -> tuple[np.ndarray | None, bool]:
    """Factors for the axes that would space the samples evenly, if they fill their box. Collective.

    Returns:
        The factors, or None if they are all alike; and whether the samples lie on tracks or layers,
        so that the axis with the widest spacing takes few values.
    """
    comm, count, coordinates = samples.comm, samples.count(), _rounded(samples)
    sides = (samples.high - samples.low) / samples.size
    wide = samples.wide
    counts = np.array([len(_levels(comm, c, count / _PER_LEVEL)) for c in coordinates.T], float)
    layered = wide & (counts >= _FEWEST_LEVELS)
    free, tracks = wide & ~layered, 1
    if layered.any():  # Boreholes take as many values of x as of y, but are fewer than the product.
        tracks = len(_levels(comm, coordinates[:, layered], count))
        counts[layered] *= (tracks / counts[layered].prod()) ** (1 / layered.sum())
    counts[free] = (count / tracks) ** (1 / max(1, int(free.sum())))
    densities = counts[wide] / sides[wide]
    if not wide.any() or densities.max() < _UNLIKE * densities.min():
        return None, False
    factors = np.ones(len(sides))
    factors[wide] = densities / densities.min()
    return factors, bool(layered[wide][densities.argmin()])


def _rounded(samples: Samples) -> np.ndarray:
    return samples.unit(samples.x).round(10)


def _levels(comm: MPI.Comm, rows: np.ndarray, most: float) -> np.ndarray:
    """The distinct rows of all ranks; none if there are more than ``most``."""
    axis = 0 if rows.ndim > 1 else None
    levels = np.unique(rows, axis=axis)
    if reduce(comm, len(levels), MPI.MAX) > most:  # Known without gathering scattered samples.
        return levels[:0]
    levels = np.unique(joined(comm, levels), axis=axis)
    return levels if len(levels) <= most else levels[:0]
