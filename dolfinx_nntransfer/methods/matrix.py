"""The linear part of a transfer as a PETSc matrix."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.methods.fields import FieldMap
from dolfinx_nntransfer.methods.operator import Operator
from dolfinx_nntransfer.spaces.stacks import Field

if TYPE_CHECKING:
    from petsc4py import PETSc


def assemble(
    comm: MPI.Comm, target: Field, source: Field, operators: Sequence[Operator]
) -> "PETSc.Mat | None":
    """The sparse matrix of one field's operators; None if one of them is not sparse. Collective."""
    from petsc4py import PETSc

    entries = []
    for operator in operators:
        if (part := operator.entries()) is None:
            return None
        entries += part
    rows, columns, values = (np.concatenate(part) for part in zip(*entries))
    matrix = _create(comm, target, source, "aij")
    matrix.setPreallocationCOO(*(a.astype(PETSc.IntType, copy=False) for a in (rows, columns)))
    matrix.setValuesCOO(values.astype(PETSc.ScalarType, copy=False))
    return matrix


def create_shell(comm: MPI.Comm, target: Field, source: Field, linear: FieldMap) -> "PETSc.Mat":
    """A matrix without entries, which calls a linear map of one field. Collective."""
    matrix = _create(comm, target, source, "python")
    matrix.setPythonContext(_Shell(target, source, linear))
    matrix.setUp()
    return matrix


def _create(comm: Any, target: Field, source: Field, kind: str) -> Any:
    from petsc4py import PETSc

    matrix: Any = PETSc.Mat().create(comm)
    sizes = [(field.owned, None) for field in (target, source)]
    matrix.setSizes(sizes, (target.block_size, source.block_size))
    matrix.setType(kind)
    return matrix


class _Shell:
    """The context of a PETSc matrix of type "python"."""

    def __init__(self, target: Field, source: Field, linear: FieldMap) -> None:
        self._target, self._source, self._map = target, source, linear

    def mult(self, matrix: Any, x: Any, y: Any) -> None:
        with self._map.turns:
            _multiply(self._map.apply, x, self._source, y, self._target)

    def multTranspose(self, matrix: Any, x: Any, y: Any) -> None:
        with self._map.turns:
            _multiply(self._map.apply_transpose, x, self._target, y, self._source)


def _multiply(apply: Any, x: Any, of: Field, y: Any, to: Field) -> None:
    given = np.pad(x.array_r, (0, of.size - of.owned))
    result = np.zeros(to.size, given.dtype)
    apply([result], [given])
    y.array_w[:] = result[: to.owned]
