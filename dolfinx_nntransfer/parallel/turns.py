"""Threads that call at the same time."""

import functools
import threading

from mpi4py import MPI


class Turns:
    """A lock that lets threads make their collective calls one after the other.

    On several ranks that is not enough: the threads could come in another order on each, and one
    call would get the values of another. So there, calls that overlap are refused.
    """

    def __init__(self, several_ranks: bool) -> None:
        self._lock, self._several_ranks = threading.Lock(), several_ranks
        self._waiting: list[None] = []
        self._waited = False

    def __enter__(self) -> None:
        waited = not self._lock.acquire(blocking=False)
        if waited:
            self._waiting.append(None)
            try:
                self._lock.acquire()
            finally:
                self._waiting.pop()
        self._waited = waited

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def error(self) -> Exception | None:
        """What to raise, at the end of a turn, if it may not have been the same on every rank."""
        if self._several_ranks and (self._waited or self._waiting):
            return RuntimeError(
                "two threads transfer fields on the same ranks at once. Collective calls must come "
                "in the same order on every rank: make them one after the other"
            )
        return None


def create_turns(comm: MPI.Comm) -> Turns:
    """New ones on one rank; on several, those of all that talk on this private communicator."""
    if comm.size == 1:
        return Turns(False)
    if comm.Get_attr(_keyval()) is None:
        comm.Set_attr(_keyval(), Turns(True))
    return comm.Get_attr(_keyval())  # type: ignore[return-value]


@functools.cache
def _keyval() -> int:
    return MPI.Comm.Create_keyval()
