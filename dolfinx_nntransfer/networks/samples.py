"""Samples that are spread over ranks, and choices among them that do not depend on the ranks."""

from dataclasses import dataclass, replace

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.parallel.communicators import reduce

# Points closer than this share of the bounding box count as one. Finer grids resolve stronger
# grading, but tell apart more of the repeats that differ only by rounding.
QUANTUM = 2.0**-36
# A side of the bounding box below this share of the longest may be only rounding.
_FLAT = 1e-6


def scramble(keys: np.ndarray, salt: int = 0) -> np.ndarray:
    """A one-to-one hash of 64-bit keys (SplitMix64), different for each salt."""
    keys = keys + np.uint64((salt + 1) * 0x9E3779B97F4A7C15 % 2**64)
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)


def joined(comm: MPI.Comm, rows: np.ndarray) -> np.ndarray:
    """The rows of all ranks, in rank order, on every rank. Collective."""
    return np.concatenate(comm.allgather(rows)) if comm.size > 1 else rows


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
    def create(cls, comm: MPI.Comm, x: np.ndarray, values: np.ndarray, seed: int = 0) -> "Samples":
        """Check that there are samples and that all are finite, and give them keys."""
        x, values = np.ascontiguousarray(x, float), np.ascontiguousarray(values, float)
        faults = [np.count_nonzero(~np.isfinite(a).all(1)) for a in (x, values)]
        total, *faults = reduce(comm, [len(x), *faults])
        if not total:
            raise ValueError("There are no samples to fit")
        for count, name in zip(faults, ("coordinates", "values")):
            if count:
                raise ValueError(f"The {name} of {count} of {total} samples are NaN or infinite")
        low = reduce(comm, x.min(0, initial=np.inf), MPI.MIN)
        high = reduce(comm, x.max(0, initial=-np.inf), MPI.MAX)
        keys = np.zeros(len(x), np.uint64)
        samples = cls(comm, x, values, keys, low, high)
        for column in np.rint(samples.unit(x) / QUANTUM).astype(np.uint64).T:
            keys[:] = scramble(keys ^ column, seed)
        return samples

    @property
    def size(self) -> float:
        """The longest side of the bounding box, or 1 for a single point."""
        return float((self.high - self.low).max()) or 1.0

    def unit(self, x: np.ndarray) -> np.ndarray:
        """Coordinates in which the bounding box starts at 0 and its longest side is 1."""
        return (x - self.low) / self.size

    def centered(self) -> tuple[np.ndarray, np.ndarray]:
        """The shift and scale that take each axis to [-1, 1], unless it is all but flat."""
        sides = self.high - self.low
        return (self.low + self.high) / 2, np.where(sides > _FLAT * self.size, sides, self.size) / 2

    def where(self, chosen: np.ndarray) -> "Samples":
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
