"""Items that are numbered across ranks, each with one owner."""

from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.parallel.exchange import Exchange


class Scatterer(NamedTuple):
    """A line from some local items to their owners."""

    items: np.ndarray  # Local indices here.
    exchange: Exchange
    owned: np.ndarray  # For each item that arrives here, its local index.

    def update(self, values: np.ndarray) -> None:
        """Overwrite the items' rows with their owners'."""
        if len(self.items) or len(self.owned):
            values[self.items] = self.exchange.backward(values.take(self.owned, 0))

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
    def create(cls, comm: MPI.Comm, owned: int, ghosts: np.ndarray) -> "IndexMap":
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

    def to_global(self, items: np.ndarray) -> np.ndarray:
        """Global indices of local items."""
        indices, copies = items.astype(np.int64) + self.start, items >= self.owned
        indices[copies] = self.ghosts[items[copies] - self.owned]
        return indices

    def including(self, indices: np.ndarray) -> tuple["IndexMap", np.ndarray]:
        """A index map with further copies, so that it has these global indices; and their items."""
        items = indices - self.start
        copies = (items < 0) | (items >= self.owned)
        if not copies.any():
            return self, items.astype(np.int32)
        ghosts = np.concatenate([self.ghosts, np.setdiff1d(indices[copies], self.ghosts)])
        order = ghosts.argsort()
        items[copies] = self.owned + order[np.searchsorted(ghosts[order], indices[copies])]
        return self._replace(ghosts=ghosts), items.astype(np.int32)

    def scatterer(self, items: np.ndarray | None = None) -> Scatterer:
        """A line from some copies, by default all, to their owners. Collective."""
        if self.comm.size == 1:
            return Scatterer(self.ghosts, Exchange(self.comm, self.ghosts), self.ghosts)
        items = np.arange(self.owned, self.size) if items is None else items
        indices = self.ghosts[items - self.owned]
        exchange = Exchange(self.comm, self.owners(indices))
        return Scatterer(items, exchange, exchange.forward(indices) - self.start)
