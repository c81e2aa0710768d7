"""Sending rows of arrays to the ranks that need them, and answers back."""

from mpi4py import MPI

import numpy as np


class Exchange:
    """A fixed routing of rows: row ``i`` goes to rank ``ranks[i]``.

    Creating one is collective. After that, only ranks that share rows talk to each other.

    Attributes:
        size: The number of rows that arrive here, ordered by sender and then as they were sent.
    """

    def __init__(self, comm: MPI.Comm, ranks: np.ndarray) -> None:
        """``comm`` must come from `private`."""
        self._comm = comm
        self._order = self._inverse = None
        if comm.size == 1:
            self.size = len(ranks)
            return
        self._order = np.argsort(ranks.astype(np.min_scalar_type(comm.size)), kind="stable")
        self._inverse = np.empty_like(self._order)
        self._inverse[self._order] = np.arange(len(ranks))
        sent = np.bincount(ranks, minlength=comm.size)
        received = np.empty_like(sent)
        comm.Alltoall(sent, received)
        self._sent, self._received = _slices(sent), _slices(received)
        self.size = int(received.sum())

    def forward(self, rows: np.ndarray) -> np.ndarray:
        """Send one row per entry of ``ranks``; return the ``size`` rows that arrive."""
        if self._order is None:
            return rows
        return self._swap(rows.take(self._order, 0), self._sent, self._received, self.size)

    def backward(self, rows: np.ndarray) -> np.ndarray:
        """Answer each row that arrived; return one answer per entry of ``ranks``."""
        if self._inverse is None:
            return rows
        rows = np.ascontiguousarray(rows)
        answers = self._swap(rows, self._received, self._sent, len(self._inverse))
        return answers.take(self._inverse, 0)

    def senders(self) -> np.ndarray:
        """The rank that each arriving row comes from."""
        ranks = np.zeros(self.size, np.int32)
        if self._order is not None:
            for rank, part in self._received.items():
                ranks[part] = rank
        return ranks

    def _swap(
        self, rows: np.ndarray, to: dict[int, slice], origin: dict[int, slice], size: int
    ) -> np.ndarray:
        comm, result = self._comm, np.empty((size, *rows.shape[1:]), rows.dtype)
        requests = [
            comm.Irecv(result[part], rank) for rank, part in origin.items() if rank != comm.rank
        ]
        requests += [comm.Isend(rows[part], rank) for rank, part in to.items() if rank != comm.rank]
        if comm.rank in to:
            result[origin[comm.rank]] = rows[to[comm.rank]]
        MPI.Request.Waitall(requests)
        return result


def _slices(counts: np.ndarray) -> dict[int, slice]:
    ends = np.cumsum(counts)
    return {int(r): slice(int(ends[r] - counts[r]), int(ends[r])) for r in np.flatnonzero(counts)}
