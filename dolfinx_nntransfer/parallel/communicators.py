"""The library's own communicators, and errors that all ranks raise together."""

import contextlib
import functools
from collections.abc import Iterator

from mpi4py import MPI

import numpy as np


@functools.cache
def _keyval() -> int:
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, keyval, duplicate: duplicate.Free())


def private(comm: MPI.Comm) -> MPI.Comm:
    """A duplicate of ``comm`` that carries no user's messages, freed with it. Collective."""
    if comm.size == 1:
        return MPI.COMM_SELF  # One rank sends no messages.
    duplicate = comm.Get_attr(_keyval())
    if duplicate is None:
        duplicate = comm.Dup()
        comm.Set_attr(_keyval(), duplicate)
    return duplicate  # type: ignore[return-value]


def reduce(comm: MPI.Comm, values: np.typing.ArrayLike, op: MPI.Op = MPI.SUM) -> np.ndarray:
    """Element-wise reduction of a small array, to every rank. Collective."""
    result = np.array(values, order="C")
    if comm.size > 1:
        comm.Allreduce(MPI.IN_PLACE, result, op)
    return result


@contextlib.contextmanager
def agreed(comm: MPI.Comm) -> Iterator[None]:
    """Run a block that does not communicate; if it raises on any rank, raise on all. Collective."""
    error = None
    try:
        yield
    except Exception as caught:
        error = caught
    first = int(reduce(comm, comm.size if error is None else comm.rank, MPI.MIN))
    if first < comm.size:
        shared = comm.bcast(error, first) if comm.size > 1 else None
        raise error if comm.rank == first else shared  # type: ignore[misc]
