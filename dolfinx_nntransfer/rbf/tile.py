"""The inner loop of the dense solves: a tile of ROWS by COLUMNS numbers, held in vector registers.

The matrices have a few hundred rows. LAPACK spends most of its time on those in packing and calls,
and the compiler does not keep a tile in registers by itself.
"""

from typing import Any

import llvmlite.binding
import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils

from dolfinx_nntransfer.jit import native
from dolfinx_nntransfer.rbf.rows import spread

ROWS = 4
# Eight registers of sums keep both multiply-add units busy.
COLUMNS = 16 if llvmlite.binding.get_host_cpu_features().get("avx512f") else 8


def _eliminate(matrix: np.ndarray, a: tuple, x: tuple, count: int, solve: bool) -> None:
    """`eliminate`, in NumPy."""
    flat, steps = matrix.reshape(-1), np.arange(count + ROWS)
    places = x[0] + x[1] * steps[:, None] + np.arange(COLUMNS)
    for r in range(ROWS):
        factors = flat[a[0] + r * a[1] + a[2] * steps]
        known = count + r * solve
        row = flat[places[count + r]] - factors[:known] @ flat[places[:known]]
        flat[places[count + r]] = row / factors[known] if solve else row


@native(_eliminate)
def eliminate(typing_context: Any, matrix: Any, a: Any, x: Any, count: Any, solve: Any) -> Any:
    """ROWS steps of a substitution, on COLUMNS right-hand sides, within one C-ordered matrix.

    With A[r, k] = matrix.flat[a[0] + r a[1] + k a[2]], and the COLUMNS numbers of X[k] starting at
    matrix.flat[x[0] + k x[1]], row i = count + r of X becomes

        (X[i] - sum_{k < i} A[r, k] X[k]) / A[r, i]    if ``solve``, else
        X[i] - sum_{k < count} A[r, k] X[k].

    No index is checked.
    """
    index, vector = numba.intp, ir.VectorType(ir.DoubleType(), COLUMNS)
    signature = numba.void(
        matrix, numba.types.UniTuple(index, 3), numba.types.UniTuple(index, 2), index, numba.boolean
    )

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(matrix)(context, builder, args[0]).data
        (a0, a_row, a_step), (x0, x_step) = (cgutils.unpack_tuple(builder, t) for t in args[1:3])
        steps = [builder.add(args[3], a0.type(r)) for r in range(ROWS)]

        def factor(r: int, k: Any) -> Any:
            at = builder.add(builder.mul(a_row, a0.type(r)), builder.mul(a_step, k))
            return builder.load(builder.gep(data, [builder.add(a0, at)]))

        def place(k: Any) -> Any:
            at = builder.add(x0, builder.mul(x_step, k))
            return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())

        def subtract(r: int, k: Any, known: Any) -> None:
            product = builder.fmul(spread(builder, vector, factor(r, k)), known, flags=["contract"])
            builder.store(builder.fsub(builder.load(sums[r]), product, flags=["contract"]), sums[r])

        sums = [cgutils.alloca_once_value(builder, builder.load(place(k), align=8)) for k in steps]
        with cgutils.for_range(builder, args[3]) as loop:
            known = builder.load(place(loop.index), align=8)
            for r in range(ROWS):
                subtract(r, loop.index, known)
        with builder.if_then(args[4]):
            for r, k in enumerate(steps):
                inverse = spread(builder, vector, builder.fdiv(ir.DoubleType()(1), factor(r, k)))
                builder.store(builder.fmul(builder.load(sums[r]), inverse), sums[r])
                for later in range(r + 1, ROWS):
                    subtract(later, k, builder.load(sums[r]))
        for total, k in zip(sums, steps):
            builder.store(builder.load(total), place(k), align=8)

    return signature, generate
