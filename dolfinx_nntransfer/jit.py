"""Compiling kernels with numba: cached on disk, and by one process at a time."""

import contextlib
import fcntl
import functools
import hashlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic, is_jitted

# Sums may be reordered and fused, so that loops vectorise; NaN and infinity keep their meaning.
_OPTIONS = dict(
    fastmath={"reassoc", "contract", "nsz"},
    error_model="numpy",
    nogil=True,
    no_cfunc_wrapper=True,
)


def helper(function: Callable) -> Any:
    """Compile a function that only kernels call. It must not allocate arrays.

    Helpers run without reference counting, which would otherwise cost more than small ones do.
    """
    return numba.njit(function, no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS)


def kernel(function: Callable) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use. It must not allocate arrays.

    Callers pass results and work space in. Each new combination of argument types (read-only and
    strided arrays count) is compiled anew, so callers keep to one.
    """
    dispatcher = None

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nonlocal dispatcher
        if dispatcher is None:
            dispatcher = _compile(function, args)
        return dispatcher(*args)

    return call


@intrinsic
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """In a kernel, start loading ``array.flat[index]`` into the cache; it may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # Read, keep, data.
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, *flags])

    return numba.void(array, numba.intp), generate


def _compile(function: Callable, args: tuple) -> Any:
    # numba notices changes to a kernel's own file only, so its helpers' files go into the name.
    function.__qualname__ = f"{function.__name__}_{_helper_digest(function.__module__)}"
    dispatcher = numba.njit(function, _nrt=False, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # Nowhere to write a cache: compile in each run.
        dispatcher.enable_caching()
    with _locked(dispatcher.stats.cache_path), event.install_listener("numba:compile", _Notice()):
        dispatcher.compile(tuple(map(numba.typeof, args)))
    return dispatcher


@functools.cache
def _helper_digest(module: str) -> str:
    """Digest of the source of a module and of the modules whose helpers it uses."""
    names = vars(sys.modules[module])
    used = {value.__module__ for value in names.values() if is_jitted(value)} - {module}
    text = (
        Path(names["__file__"]).read_bytes() + "".join(map(_helper_digest, sorted(used))).encode()
    )
    return hashlib.sha256(text).hexdigest()[:8]


@contextlib.contextmanager
def _locked(directory: str | None) -> Iterator[None]:
    """Let one process compile while the others sleep, and then find the result in the cache."""
    with contextlib.ExitStack() as stack:
        if directory is not None:
            with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
                descriptor = os.open(directory, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


class _Notice(event.Listener):
    """Says once why the first run waits."""

    given = False

    def on_start(self, started: Any) -> None:
        if not _Notice.given and started.data["dispatcher"].__module__.startswith(__package__):
            _Notice.given = True
            print(
                "dolfinx_nntransfer: compiling kernels, for up to half a minute. "
                "Later runs load them from a cache.",
                file=sys.stderr,
            )

    def on_end(self, ended: Any) -> None:
        pass
