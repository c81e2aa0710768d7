"""Compiling kernels with numba: cached on disk, and by one process at a time."""

import contextlib
import fcntl
import functools
import gc
import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import caching, cgutils, event, serialize
from numba.core.types.misc import unliteral
from numba.extending import intrinsic

# With NUMBA_DISABLE_JIT=1, kernels run as plain Python, for debugging.
INTERPRETED = bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]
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
    compiled = numba.njit(
        function, no_cpython_wrapper=True, forceinline=True, _nrt=False, **_OPTIONS
    )
    if not INTERPRETED:  # Else numba would compile it anew for each constant that it is passed.
        template = compiled.get_call_template
        compiled.get_call_template = lambda args, kws: template(tuple(map(unliteral, args)), kws)
    return compiled


def kernel(function: Callable) -> Callable[..., Any]:
    """Compile a function that Python calls, on first use. It must not allocate arrays.

    Callers pass results and work space in. Each new combination of argument types (read-only and
    strided arrays count) is compiled anew, so callers keep to one.
    """
    if INTERPRETED:
        return np.errstate(all="ignore")(function)
    dispatcher = None

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        nonlocal dispatcher
        if dispatcher is None:
            dispatcher = _compile(function, args)
        return dispatcher(*args)

    return call


def native(in_python: Callable) -> Callable[[Callable], Any]:
    """Decorate a numba intrinsic; ``in_python`` stands in for it when nothing is compiled."""
    return (lambda _: in_python) if INTERPRETED else intrinsic


@native(lambda array, index: None)
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """In a kernel, start loading ``array[index]`` into the cache; it may lie past the end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        given = context.make_array(array)(context, builder, args[0])
        indices = [args[1], *[cgutils.intp_t(0)] * (array.ndim - 1)]
        item = cgutils.get_item_pointer(context, builder, array, given, indices)
        address = builder.bitcast(item, cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 3, 1)]  # Read, keep, data.
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in (address, *flags)])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, *flags])

    return numba.void(array, numba.intp), generate


def _compile(function: Callable, args: tuple) -> Any:
    dispatcher = numba.njit(function, _nrt=False, **_OPTIONS)
    with contextlib.ExitStack() as locks, event.install_listener("numba:compile", _Notice()):
        with contextlib.suppress(RuntimeError):  # Nowhere to write a cache: compile in each run.
            cache = dispatcher._cache = _Cache(function)
            if cache.read(tuple(map(numba.typeof, args)), dispatcher.targetctx) is None:
                _lock(cache.cache_path, locks)
        if gc.isenabled():  # Collections would take a tenth of the time.
            gc.disable()
            locks.callback(gc.enable)
        dispatcher.compile(tuple(map(numba.typeof, args)))
    return dispatcher


@functools.cache
def _package_digest() -> bytes:
    """A kernel holds constants, helpers and tuple layouts from any file, so all are its source."""
    files = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).digest()


class _Cache(caching.FunctionCache):
    """In numba's cache folder, a file for each signature: a checksum, then the compiled code.

    The checksum covers the package's source too, so a stale file counts as a damaged one.
    """

    def __init__(self, function: Callable) -> None:
        super().__init__(function)
        self._function = function

    def read(self, signature: Any, context: Any) -> bytes | None:
        """The content of the signature's file, if it is there and whole."""
        try:
            data = self._path(signature, context).read_bytes()
        except OSError:
            return None
        return data[32:] if data[:32] == self._checksum(data[32:]) else None

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        content = self.read(signature, context)
        return None if content is None else self._impl.rebuild(context, pickle.loads(content))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not self._impl.check_cachable(result):
            return
        content = serialize.dumps(self._impl.reduce(result))
        path = self._path(signature, result.target_context)
        temporary = path.with_suffix(f".{secrets.token_hex(8)}")
        with contextlib.suppress(OSError):  # On a full disk, the next run compiles again.
            try:
                temporary.write_bytes(self._checksum(content) + content)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(_package_digest() + content).digest()

    def _path(self, signature: Any, context: Any) -> Path:
        versions = sys.version, numba.__version__, np.__version__
        checks = numba.config.BOUNDSCHECK  # type: ignore[attr-defined]
        variant = repr((signature, context.codegen().magic_tuple(), versions, checks))
        name = f"{self._function.__module__}.{self._function.__name__}"
        return Path(
            self.cache_path, f"{name}.{hashlib.sha256(variant.encode()).hexdigest():.16}.nbc"
        )


def _lock(directory: str, locks: contextlib.ExitStack) -> None:
    """Let one process compile while the others sleep, and then find the result in the cache."""
    with contextlib.suppress(OSError):  # Some cluster file systems have no locks.
        descriptor = os.open(directory, os.O_RDONLY)
        locks.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)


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
