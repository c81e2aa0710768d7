"""Bringing together the rows of all ranks that have one key."""

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.parallel.exchange import Exchange


class Groups:
    """Rows with equal keys, on any ranks, form a group. Every call is collective."""

    def __init__(self, comm: MPI.Comm, keys: np.ndarray, homes: np.ndarray) -> None:
        """Row i is combined on rank ``homes[i]``, which must be the same for all of its group."""
        self._exchange = Exchange(comm, homes)
        arrived = self._exchange.forward(keys)
        self._order = arrived.argsort()
        first = np.ones(len(arrived), bool)
        first[1:] = np.diff(arrived[self._order]) != 0
        self._starts, self._group_of = np.flatnonzero(first), np.empty(len(arrived), np.intp)
        self._group_of[self._order] = first.cumsum() - 1

    def reduce(self, operation: np.ufunc, rows: np.ndarray) -> np.ndarray:
        """For each row, the operation's result over its group."""
        results = operation.reduceat(self._exchange.forward(rows)[self._order], self._starts)
        return self._exchange.backward(results[self._group_of])
