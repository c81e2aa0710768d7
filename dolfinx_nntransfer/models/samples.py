"""Samples that are spread over ranks, and choices among them that do not depend on the ranks."""

from dataclasses import dataclass, replace

from mpi4py import MPI
from mpi4py.util import pkl5

import numpy as np

from dolfinx_nntransfer.geometry.keys import point_keys, scramble
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.parallel.exchange import Exchange

# A side of the bounding box may be only rounding below this share of both the longest side and
# its own coordinates, or below its square of the longest side.
_FLAT = 1e-6


def in_3d(array: np.ndarray, axes: int = 1) -> np.ndarray:
    """A copy with the last ``axes`` axes padded with zeros to length 3, as kernels take them."""
    result = np.zeros(array.shape[: array.ndim - axes] + (3,) * axes)
    result[tuple(map(slice, array.shape))] = array
    return result


def row_keys(rows: np.ndarray) -> np.ndarray:
    """A key for each row of doubles, from its bits."""
    keys = np.zeros(len(rows), np.uint64)
    for column in np.ascontiguousarray(rows.T).view(np.uint64):
        keys = scramble(keys ^ column)
    return keys


def joined(comm: MPI.Comm, rows: np.ndarray) -> np.ndarray:
    """The rows of all ranks, in rank order, on every rank; pkl5 carries over 2 GiB. Collective."""
    return np.concatenate(pkl5.Intracomm(comm).allgather(rows)) if comm.size > 1 else rows


@dataclass(frozen=True)
class Samples:
    """This rank's samples. Methods that look at all ranks' samples are collective.

    Attributes:
        comm: A private communicator.
        x: Points, (n, d).
        values: Real values, (n, k).
        keys: A random 64-bit number for each point, fixed by its place in the bounding box.
        low: The lower corner of the bounding box of all ranks' points.
        high: Its upper corner.
    """

    comm: MPI.Comm
    x: np.ndarray
    values: np.ndarray
    keys: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def create(cls, comm: MPI.Comm, x: np.ndarray, values: np.ndarray, seed: int = 0) -> Samples:
        """Check that there are samples and that all are finite, and give them keys."""
        x, values = np.ascontiguousarray(x, float), np.ascontiguousarray(values, float)
        faults = [int(np.count_nonzero(~np.isfinite(a).all(1))) for a in (x, values)]
        total, *faults = reduce(comm, [len(x), *faults])
        if not total:
            raise ValueError("There are no samples to fit")
        for count, name in zip(faults, ("coordinates", "values")):
            if count:
                raise ValueError(f"The {name} of {count} of {total} samples are NaN or infinite")
        low = reduce(comm, x.min(0, initial=np.inf), MPI.MIN)
        high = reduce(comm, x.max(0, initial=-np.inf), MPI.MAX)
        keys = point_keys(in_3d(x), in_3d(np.array([low, high])).ravel())
        return cls(comm, x, values, scramble(keys, seed), low, high)

    @property
    def size(self) -> float:
        """The longest side of the bounding box, or 1 for a single point."""
        return float((self.high - self.low).max()) or 1.0

    @property
    def wide(self) -> np.ndarray:
        """The axes along which the box is more than rounding thick."""
        scales = abs(self.high).clip(_FLAT * self.size, self.size)
        return self.high - self.low > _FLAT * scales

    def unit(self, x: np.ndarray) -> np.ndarray:
        """Coordinates in which the bounding box starts at 0 and its longest side is 1."""
        return (x - self.low) / self.size

    def centered(self) -> tuple[np.ndarray, np.ndarray]:
        """The shift and scale that take each axis to [-1, 1], unless it is all but flat."""
        sides = self.high - self.low
        return (self.low + self.high) / 2, np.where(self.wide, sides, self.size) / 2

    def where(self, chosen: np.ndarray) -> Samples:
        """The samples that a mask or an index array selects."""
        return replace(self, x=self.x[chosen], values=self.values[chosen], keys=self.keys[chosen])

    def count(self) -> int:
        """The number of samples on all ranks."""
        return int(reduce(self.comm, len(self.x)))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each component's mean and standard deviation; exact for a constant."""
        top = reduce(self.comm, self.values.max(0, initial=-np.inf), MPI.MAX)
        mean = top + reduce(self.comm, (self.values - top).sum(0)) / self.count()
        return mean, self.norms(self.values - mean)[0]

    def norms(self, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Root mean square and largest size of each column of one row per sample."""
        sizes = np.nan_to_num(abs(errors), nan=np.inf, posinf=np.inf)
        largest = reduce(self.comm, sizes.max(0, initial=0), MPI.MAX)
        unit = np.where((largest > 0) & (largest < np.inf), largest, 1)  # Squares could overflow.
        squares = reduce(self.comm, ((sizes / unit) ** 2).sum(0))
        return unit * np.sqrt(squares / max(1, self.count())), largest

    def draw(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The least ``count`` distinct keys of all ranks and their points, on every rank."""
        mine = np.unique(self.keys, return_index=True)[1][:count]
        keys, first = np.unique(joined(self.comm, self.keys[mine]), return_index=True)
        return keys[:count], joined(self.comm, self.x[mine])[first[:count]]

    def distinct(self, weights: np.ndarray) -> Samples:
        """One sample for each key, with the weighted mean of its values, on a rank that had it."""
        exchange = Exchange(self.comm, (self.keys % np.uint64(self.comm.size)).astype(int))
        keys, values, weights = map(exchange.forward, (self.keys, self.values, weights))
        _, first, group = np.unique(keys, return_index=True, return_inverse=True)
        shares = weights / np.bincount(group, weights)[group]
        means, kept = values.copy(), np.zeros(len(keys), bool)
        for mean, column in zip(means.T, values.T):  # As differences, so that equal values stay.
            mean[first] += np.bincount(group, shares * (column - column[first][group]))
        kept[first] = True
        return replace(self, values=exchange.backward(means)).where(exchange.backward(kept))
