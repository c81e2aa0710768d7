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


def enclosing(first: MPI.Comm, second: MPI.Comm) -> MPI.Comm:
    """The private communicator of the one that has all ranks of both. Collective on both."""
    if first.size == second.size == 1:
        return private(first)
    small, large = sorted((first, second), key=lambda comm: comm.size)
    groups = small.Get_group(), large.Get_group()
    nested = MPI.UNDEFINED not in groups[0].Translate_ranks(None, groups[1])
    for group in groups:
        group.Free()
    if not all([reduce(private(comm), nested, MPI.LAND) for comm in (first, second)]):
        raise ValueError(
            "the meshes' communicators overlap only in part: one must have all ranks of the other"
        )
    return private(large)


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
    raise_first(comm, error)


def raise_first(comm: MPI.Comm, error: Exception | None) -> None:
    """If any rank has an error, raise the first such rank's on all. Collective."""
    if comm.size > 1:
        first = int(reduce(comm, comm.size if error is None else comm.rank, MPI.MIN))
        if first < comm.size:
            shared = comm.bcast(error, first)
            error = error if comm.rank == first else shared
    if error is not None:
        raise error
