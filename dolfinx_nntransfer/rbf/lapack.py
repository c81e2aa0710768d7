"""SciPy's LAPACK and BLAS, callable from cached kernels.

Matrices are C-ordered and may be wider than the block in use. A Cholesky factor is held as the
upper triangle R of K = R^T R; right-hand sides are rows.
"""

import ctypes
from typing import Any

import llvmlite.binding
import numpy as np
import scipy.linalg.cython_lapack
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from dolfinx_nntransfer.jit import INTERPRETED, helper, native


def _routine(library: str, name: str, arguments: int) -> Any:
    """Scatterer by name: an address in the compiled code could not be cached."""
    symbol = f"dolfinx_nntransfer_{name}"
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    if INTERPRETED:
        return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
    llvmlite.binding.add_symbol(symbol, address)
    return types.ExternalFunction(symbol, types.void(*[types.voidptr] * arguments))


# A routine's C signature is the name of its capsule.
if "int *" not in repr(scipy.linalg.cython_lapack.__pyx_capi__["dpotrf"]):
    raise ImportError(
        "dolfinx_nntransfer needs a SciPy whose cython_lapack takes 32-bit integers, as the builds "
        "on PyPI and conda-forge do. This one takes 64-bit integers."
    )
_potrf = _routine("lapack", "dpotrf", 5)
_trsm = _routine("blas", "dtrsm", 11)
_trsv = _routine("blas", "dtrsv", 8)
_L, _N, _T = map(ord, "LNT")


@native(lambda value: np.array(value).ctypes)
def _ref(typing_context: Any, value: Any) -> Any:
    """Address of a copy of a scalar on the stack, as Fortran takes its arguments."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(cgutils.alloca_once_value(builder, args[0]), cgutils.voidptr_t)

    return types.voidptr(value), generate


@helper
def cholesky(matrix: np.ndarray, n: int) -> bool:
    """Factorise the leading (n, n) block in place from its upper triangle; True on success."""
    info = np.int32(0)
    status = _ref(info)
    size, stride = _ref(np.int32(n)), _ref(np.int32(matrix.shape[1]))
    _potrf(_ref(np.uint8(_L)), size, matrix.ctypes, stride, status)
    return _read(status) == 0


@native(lambda address: ctypes.c_int32.from_address(address.data).value)
def _read(typing_context: Any, address: Any) -> Any:
    """The int32 at an address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(builder.bitcast(args[0], cgutils.int32_t.as_pointer()))

    return types.int32(address), generate


@helper
def substitute(factor: np.ndarray, n: int, rows: np.ndarray, count: int, backward: bool) -> None:
    """Replace each of the first ``count`` rows b by R^-T b, or by R^-1 b if ``backward``."""
    lower, plain = _ref(np.uint8(_L)), _ref(np.uint8(_N))
    mode = _ref(np.uint8(_T if backward else _N))
    size, stride = _ref(np.int32(n)), _ref(np.int32(factor.shape[1]))
    if count == 1:
        _trsv(lower, mode, plain, size, factor.ctypes, stride, rows.ctypes, _ref(np.int32(1)))
    else:
        number, width = _ref(np.int32(count)), _ref(np.int32(rows.shape[1]))
        _trsm(
            lower, lower, mode, plain, size, number, _ref(1.0),
            factor.ctypes, stride, rows.ctypes, width,
        )  # fmt: skip


@helper
def solve_rows(factor: np.ndarray, n: int, rows: np.ndarray, count: int) -> None:
    """Replace each of the first ``count`` rows b by K^-1 b."""
    for step in range(2):
        substitute(factor, n, rows, count, step == 1)


@helper
def inverse_column(factor: np.ndarray, i: int, n: int, column: np.ndarray) -> float:
    """Set ``column[i:n]`` to those entries of R^-T e_i, the others being zero; return (K^-1)_ii."""
    squares = 0.0
    for j in range(np.uint64(i), np.uint64(n)):
        total = 1.0 * (j == i)
        for k in range(np.uint64(i), j):
            total -= factor[k, j] * column[k]
        column[j] = total / factor[j, j]
        squares += column[j] ** 2
    return squares
