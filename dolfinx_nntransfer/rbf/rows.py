"""Sums over short rows, LANES numbers at a time.

The compiler's own vector loops suit long arrays: on a few dozen numbers, their set-up and their
remainders take most of the time. Here ``n`` must be a multiple of LANES, and no index is checked.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from dolfinx_nntransfer.jit import native

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def spread(builder: Any, vector: Any, value: Any) -> Any:
    """Generate a ``vector`` with one value in all its lanes."""
    first = builder.insert_element(vector(None), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, vector.count)(None))


@contextmanager
def _lanes(context: Any, builder: Any, signature: Any, args: Any) -> Iterator[list[Any]]:
    """Generate a loop for (rows, start, x, n, ...), and give the addresses of a step in both."""
    rows, x = (
        context.make_array(signature.args[k])(context, builder, args[k]).data for k in (0, 2)
    )
    bounds = cgutils.intp_t(0), args[3], cgutils.intp_t(LANES)
    with cgutils.for_range_slice(builder, *bounds) as (i, _):
        items = builder.gep(rows, [builder.add(args[1], i)]), builder.gep(x, [i])
        yield [builder.bitcast(item, _VECTOR.as_pointer()) for item in items]


@native(lambda rows, start, x, n: rows[start : start + n] @ x[:n])
def product(typing_context: Any, rows: Any, start: Any, x: Any, n: Any) -> tuple[Any, Callable]:
    """``rows[start:start + n] @ x[:n]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = cgutils.alloca_once_value(builder, _VECTOR(None))
        with _lanes(context, builder, signature, args) as places:
            term = builder.fmul(*(builder.load(p, align=8) for p in places), flags=["contract"])
            builder.store(builder.fadd(builder.load(sums), term, flags=["contract"]), sums)
        total = builder.load(sums)
        a, b, c, d = (builder.extract_element(total, cgutils.int32_t(k)) for k in range(LANES))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return numba.float64(rows, numba.intp, x, numba.intp), generate


def _take_away(rows: np.ndarray, start: int, x: np.ndarray, n: int, factor: float) -> None:
    x[:n] -= factor * rows[start : start + n]


@native(_take_away)
def take_away(
    typing_context: Any, rows: Any, start: Any, x: Any, n: Any, factor: Any
) -> tuple[Any, Callable]:
    """``x[:n] -= factor * rows[start:start + n]``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        factors = spread(builder, _VECTOR, args[4])
        with _lanes(context, builder, signature, args) as places:
            given, rest = (builder.load(place, align=8) for place in places)
            term = builder.fmul(factors, given, flags=["contract"])
            builder.store(builder.fsub(rest, term, flags=["contract"]), places[1], align=8)

    return numba.void(rows, numba.intp, x, numba.intp, numba.float64), generate
