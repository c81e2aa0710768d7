"""The range that a fit must keep to round each sample, so that it does not ring at a jump.

A step leads from a sample to its nearest neighbours. Its bounds are the values within two steps,
but no further from those within one than twice their range, so that a plateau stays level. They
are widened each way by _ROOM q^2 / r, where r is the range within two steps, and q the least
one-step range of any sample within three. In a smooth field q is about r / 2, which leaves room for
peaks and for the boundary. Beside a jump, q is next to nothing.
"""

import functools

import numpy as np

from dolfinx_nntransfer.surrogates.neighbors import Neighbors

# By dimension, the nearest samples, itself included. Fewer may all lie to one side; more see
# no level ground between two jumps.
_NEAREST = {1: 7, 2: 9, 3: 15}
# More clips fewer peaks that the samples barely resolve, and lets a jump on a slope ring more.
_ROOM = 4.0


def sample_bounds(
    neighbors: Neighbors, values: np.ndarray, dim: int
) -> tuple[np.ndarray, np.ndarray]:
    """For this rank's values (n, k): (low, high), (n, k, 2), and the range in one step.

    Collective.
    """
    near = neighbors.find(np.arange(len(values)), _NEAREST[dim])[1]
    near = np.where(near < 0, near[:, :1], near).T

    def least_nearby(*columns: np.ndarray) -> np.ndarray:
        (known,), places = neighbors.fetch(near, np.stack(columns, 1))
        return functools.reduce(np.minimum, (known.take(row, 0) for row in places)).swapaxes(0, 1)

    one_step = least_nearby(values, -values)
    *two_steps, level = least_nearby(*one_step, -one_step.sum(0))
    level, spread = least_nearby(*least_nearby(level))[0], -np.sum(two_steps, 0)
    room = _ROOM * level * (level / spread.clip(1e-300))
    low, negated_high = np.maximum(two_steps, one_step + 2 * one_step.sum(0))
    return np.stack([low - room, room - negated_high], 2), -one_step.sum(0)
