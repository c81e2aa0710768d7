"""The linear part of a transfer as a PETSc matrix."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from dolfinx.fem import FunctionSpace

from dolfinx_nntransfer.methods.operator import Operator

if TYPE_CHECKING:
    from petsc4py import PETSc


def assemble(
    V_to: FunctionSpace, V_from: FunctionSpace, operators: Sequence[Operator]
) -> "PETSc.Mat":
    """See `Transfer.matrix`."""
    from petsc4py import PETSc

    entries = [entry for operator in operators for entry in operator.entries() or ()]
    rows, columns, values = (np.concatenate(part) for part in zip(*entries))
    sizes = [(V.dofmap.index_map.size_local * V.dofmap.index_map_bs, None) for V in (V_to, V_from)]
    matrix: Any = PETSc.Mat().create(V_to.mesh.comm)
    matrix.setSizes(sizes, (V_to.dofmap.index_map_bs, V_from.dofmap.index_map_bs))
    matrix.setType(PETSc.Mat.Type.AIJ)
    matrix.setPreallocationCOO(*(a.astype(PETSc.IntType, copy=False) for a in (rows, columns)))
    matrix.setValuesCOO(values.astype(PETSc.ScalarType, copy=False))
    return matrix
