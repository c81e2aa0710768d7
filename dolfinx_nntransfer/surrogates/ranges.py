"""The range that a fit must keep to round each sample, so that it does not ring at a jump.

A step leads from a sample to its nearest neighbours. First each sample takes the slope of its own
side of any jump: values and bounds are taken relative to that. Let q be the least one-step range of
any sample within three steps. The bounds are the values within two steps, but at most _REACH q
beyond those within one. They are widened each way by _ROOM q^2 / r, where r is the range within two
steps. In a smooth field q is about r / 2, which leaves room for peaks and for the boundary. Beside
a jump, q is next to nothing.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.surrogates.neighbors import Neighbors

# By dimension, the nearest samples, itself included. Fewer may all lie to one side; more see
# no level ground between two jumps.
_NEAREST = {1: 7, 2: 9, 3: 15}
# More clips fewer peaks that the samples barely resolve, and lets a jump on a curved field ring.
_ROOM, _REACH = 4.0, 8.0
# A plane has no slope along an axis with less than about this share of its samples' variance.
_FLAT = 1e-3
# The steps within which a sample looks for smooth ground. With fewer, a jump's corner has none.
_STEPS = 3


class Ranges(NamedTuple):
    """For each of a rank's samples and components."""

    bounds: np.ndarray  # (n, k, 2): low and high at the sample,
    slopes: np.ndarray  # (n, k, 3): and their gradient.
    widths: np.ndarray  # (n, k): the range within one step.


def sample_ranges(neighbors: Neighbors, values: np.ndarray, dim: int) -> Ranges:
    """For this rank's values, (n, k). Collective."""
    near = neighbors.find(np.arange(len(values)), _NEAREST[dim])[1]
    nearby = neighbors.reader(np.where(near < 0, near[:, :1], near).T)
    offsets, around = nearby(neighbors.sites.x) - neighbors.sites.x, nearby(values)
    slopes, misfits = _planes(offsets, neighbors.sites.metrics, around - values)
    for _ in range(_STEPS):
        # Take the plane that fits its own samples and this one best. A plateau always wins.
        theirs = nearby(slopes)
        misses = abs(around - values - np.einsum("jia,jika->jik", offsets, theirs))
        costs = nearby(misfits) + misses * theirs.any(3)
        slopes = np.take_along_axis(theirs, costs.argmin(0)[None, ..., None], 0)[0]
        misfits = costs.min(0)
    rises = np.einsum("jia,ika->jik", offsets, slopes)

    low, high = (around - rises).min(0), (around - rises).max(0)
    lowest, highest = (nearby(low) - rises).min(0), (nearby(high) - rises).max(0)
    level = width = high - low
    for _ in range(_STEPS):
        level = nearby(level).min(0)
    room = _ROOM * level * (level / (highest - lowest).clip(1e-300))
    low, high = np.maximum(lowest, low - _REACH * level), np.minimum(highest, high + _REACH * level)
    return Ranges(np.stack([low - room, high + room], 2), slopes, width)


def _planes(
    offsets: np.ndarray, metrics: np.ndarray, changes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gradient, (n, k, 3), and range of misfits, (n, k), of each least-squares plane.

    ``offsets`` are (neighbours, n, 3), and ``changes`` in value (neighbours, n, k).
    """
    z = (offsets - offsets.mean(0)).swapaxes(0, 1) @ metrics.mT
    gram = z.mT @ z
    gram += np.eye(3) * (_FLAT * gram.trace(0, 1, 2) + 1e-300)[:, None, None]
    slopes = np.linalg.solve(gram, z.mT @ changes.swapaxes(0, 1)).mT @ metrics
    return slopes, np.ptp(changes - np.einsum("jia,ika->jik", offsets, slopes), axis=0)
