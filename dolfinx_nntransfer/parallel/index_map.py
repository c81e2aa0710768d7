"""Items that are numbered across ranks, each with one owner."""

from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.parallel.exchange import Exchange


def distinct(indices: np.ndarray) -> np.ndarray:
    """As `numpy.unique`, whose hash table is several times slower than this sort."""
    rising = np.sort(indices, axis=None)
    return rising[np.diff(rising, prepend=-1) != 0]


class Scatterer(NamedTuple):
    """A line from some local items to their owners."""

    items: np.ndarray  # Local indices here.
    exchange: Exchange
    owned: np.ndarray  # For each item that arrives here, its local index.

    def update(self, values: np.ndarray) -> None:
        """Overwrite the items' rows with their owners'."""
        if len(self.items) or len(self.owned):
            values[self.items] = self.exchange.backward(values.take(self.owned, 0))

    def complete(self, owned: np.ndarray) -> np.ndarray:
        """From rows of the owned items to rows of all, where the line is from all copies."""
        copies = self.exchange.backward(owned.take(self.owned, 0))
        return np.concatenate([owned, copies]) if len(copies) else owned

    def accumulate(self, values: np.ndarray) -> None:
        """Add the items' rows to their owners'."""
        if len(self.items) or len(self.owned):
            np.add.at(values, self.owned, self.exchange.forward(values.take(self.items, 0)))


class IndexMap(NamedTuple):
    """Local items: first those that this rank owns, in global order, then copies of others."""

    comm: MPI.Comm
    starts: np.ndarray  # The first global index of each rank, and the total.
    start: int  # That of this rank,
    owned: int  # and how many it owns.
    ghosts: np.ndarray  # The global indices of the copies.

    @classmethod
    def create(cls, comm: MPI.Comm, owned: int, ghosts: np.ndarray) -> IndexMap:
        """From the number of items that this rank owns. Collective."""
        starts = np.zeros(comm.size + 1, np.int64)
        comm.Allgather(np.array([owned], np.int64), starts[1:])
        starts = starts.cumsum()
        return cls(comm, starts, int(starts[comm.rank]), owned, np.array(ghosts, np.int64))

    @property
    def size(self) -> int:
        """The number of local items."""
        return self.owned + len(self.ghosts)

    def owners(self, indices: np.ndarray) -> np.ndarray:
        """The rank that owns each global index."""
        return np.searchsorted(self.starts, indices, "right") - 1

    def global_indices(self) -> np.ndarray:
        """That of each local item."""
        return np.concatenate([np.arange(self.start, self.start + self.owned), self.ghosts])

    def including(self, indices: np.ndarray) -> tuple[IndexMap, np.ndarray]:
        """A index map with further copies, so that it has these global indices; and their items."""
        start, end = self.start, self.start + self.owned
        if not indices.size or start <= indices.min() <= indices.max() < end:
            return self, (indices - start).astype(np.int32)
        rising = distinct(indices)
        added = np.setdiff1d(rising[(rising < start) | (rising >= end)], self.ghosts, True)
        larger = self._replace(ghosts=np.concatenate([self.ghosts, added]))
        known = larger.global_indices().astype(indices.dtype)
        order = known.argsort().astype(np.int32)
        return larger, order[known[order].searchsorted(indices)]

    def scatterer(self, items: np.ndarray | None = None) -> Scatterer:
        """A line from some copies, by default all, to their owners. Collective."""
        if self.comm.size == 1:
            return Scatterer(self.ghosts, Exchange(self.comm, self.ghosts), self.ghosts)
        items = np.arange(self.owned, self.size) if items is None else items
        indices = self.ghosts[items - self.owned]
        exchange = Exchange(self.comm, self.owners(indices))
        return Scatterer(items, exchange, exchange.forward(indices) - self.start)
