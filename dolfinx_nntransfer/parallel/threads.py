"""Running a kernel on the cores that this process may use."""

import functools
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from itertools import pairwise

from mpi4py import MPI

from threadpoolctl import ThreadpoolController

# Less estimated work than this per thread, in seconds, does not repay waking the thread.
_LEAST_WORK = 5e-4
# More pieces per thread even out uneven work, at one Python call each.
_PIECES_PER_THREAD = 4
# Where the launchers of MPICH, Open MPI and Slurm state the number of ranks on this machine.
_LOCAL_RANKS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE")


def thread_count() -> int:
    """This rank's share of the cores, and at most ``OMP_NUM_THREADS``.

    The ranks of a machine divide the cores of their launcher, if each may use all of those. A rank
    that is bound to fewer divides them only with as many ranks as must be bound to the same.
    """
    limit = _number("OMP_NUM_THREADS", sys.maxsize)
    if limit == 1:
        return 1
    if sys.platform == "linux":
        allowed = launched = len(os.sched_getaffinity(0))
        with suppress(OSError):
            launched = max(allowed, len(os.sched_getaffinity(os.getppid())))
    else:
        allowed = launched = os.cpu_count() or 1
    ranks = next(filter(None, (_number(name, 0) for name in _LOCAL_RANKS)), MPI.COMM_WORLD.size)
    sharing = -(-ranks * allowed // max(launched, allowed))
    return max(1, min(allowed // sharing, limit))


def useful_threads(seconds: float) -> int:
    """How many threads repay their waking, for about this much work."""
    wanted = int(seconds / _LEAST_WORK)
    return min(wanted, thread_count()) if wanted > 1 else 1


def _number(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").split(",")[0].split("(")[0].strip()
    return int(text) if text.isdigit() and int(text) > 0 else default


def in_threads(work: Callable[[int, int], object], count: int, seconds_each: float) -> None:
    """Call ``work(start, stop)`` on ranges that cover ``count`` items of about the given cost."""
    threads = min(count, int(count * seconds_each / _LEAST_WORK))
    if threads < 2 or (available := thread_count()) < 2:
        work(0, count)
        return
    pieces = min(threads, _PIECES_PER_THREAD * available)
    ranges = iter([*pairwise(count * i // pieces for i in range(pieces + 1))])

    def run() -> None:
        for start, stop in ranges:  # A thread that wakes late takes fewer.
            work(start, stop)

    pool = _pool(os.getpid(), available - 1)
    others = [pool.submit(run) for _ in range(min(pieces, available) - 1)]
    try:
        run()
    finally:
        for future in others:
            if not future.cancel():
                future.result()


def in_parts[Part](work: Callable[[int, int], Part], count: int, seconds_each: float) -> list[Part]:
    """The results of ``work(start, stop)``, in order, for one range of the items a thread."""
    threads, parts = useful_threads(count * seconds_each), {}

    def run(first: int, end: int) -> None:
        parts[first] = work(count * first // threads, count * end // threads)

    in_threads(run, threads, 1.0)
    return [parts[first] for first in sorted(parts)]


@functools.lru_cache(maxsize=1)
def _pool(process: int, threads: int) -> ThreadPoolExecutor:
    """Keyed by process, as a forked child inherits no threads."""
    return ThreadPoolExecutor(threads)


@contextmanager
def within_share() -> Iterator[None]:
    """Keep BLAS and torch to `thread_count`: they would take every core on every rank."""
    share, libraries = thread_count(), _libraries(sys.modules.get("torch") is not None)
    greedy = [lib.filepath for lib in libraries.lib_controllers if lib.num_threads > share]
    with libraries.select(filepath=greedy).limit(limits=share) if greedy else nullcontext():
        yield


@functools.cache
def _libraries(with_torch: bool) -> ThreadpoolController:
    """The loaded libraries that have threads. Looked up once more for torch, which brings some."""
    import scipy.linalg  # noqa: F401  (Loads the library that the controller has to find.)

    if with_torch:
        sys.modules["torch"].get_num_threads()  # Or its first operation would undo the limit.
    return ThreadpoolController()
