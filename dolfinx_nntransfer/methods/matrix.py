"""The linear part of a transfer as a PETSc matrix."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from mpi4py import MPI

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.methods.fields import FieldMap
from dolfinx_nntransfer.methods.operator import Entries, Operator
from dolfinx_nntransfer.parallel.communicators import private
from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.spaces.stacks import Field

if TYPE_CHECKING:
    from petsc4py import PETSc


def assemble(
    comm: MPI.Comm, target: Field, source: Field, operators: Sequence[Operator]
) -> PETSc.Mat | None:
    """The sparse matrix of one field's operators; None if one of them is not sparse. Collective."""
    return from_entries(comm, target, source, (operator.entries() for operator in operators))


def from_entries(
    comm: MPI.Comm, target: Field, source: Field, parts: Iterable[list[Entries] | None]
) -> PETSc.Mat | None:
    """The sum of all ranks' blocks, which it consumes; None if a part is. Collective."""
    from petsc4py import PETSc

    owned = IndexMap.create(private(comm), target.owned, np.empty(0))
    width = IndexMap.create(owned.comm, source.owned, np.empty(0)).starts[-1]
    # No more than two copies of the entries exist at a time.
    rows, blocks = [], []
    for entries in parts:
        if entries is None:
            return None
        while entries:
            arrived, block = _to_owners(owned, *_expand(entries.pop(), width))
            rows.append(arrived - owned.start)
            blocks.append(block)
            del block
    whole = blocks[0] if len(blocks) == 1 else scipy.sparse.vstack(blocks, "csr")
    del blocks
    where = np.concatenate(rows), np.arange(whole.shape[0])
    sums = scipy.sparse.csr_array((np.ones(whole.shape[0]), where), (owned.size, whole.shape[0]))
    if not np.array_equal(where[0], np.arange(owned.size)):
        whole = _product(sums, whole)
    matrix = _create(comm, target, source, "aij")
    starts, columns = (a.astype(PETSc.IntType, copy=False) for a in (whole.indptr, whole.indices))
    matrix.setPreallocationCSR((starts, columns, whole.data.astype(PETSc.ScalarType, copy=False)))
    return matrix


def _expand(entries: Entries, width: int) -> tuple[np.ndarray, scipy.sparse.csr_array]:
    """A block's global rows, and the block with global columns."""
    block = _product(entries.weights, entries.reading)
    columns = block.indices.astype(np.int32 if width < 2**31 else np.int64, copy=False)
    _renumber(columns, np.ascontiguousarray(entries.columns))
    shape = len(entries.rows), width
    return entries.rows, scipy.sparse.csr_array((block.data, columns, block.indptr), shape)


def _product(weights: scipy.sparse.csr_array, matrix: scipy.sparse.csr_array) -> Any:
    """``weights @ matrix``. Rising columns stay so, as PETSc inserts those far faster."""
    if (np.diff(weights.indptr) > 1).any() or (weights.data != 1).any():
        # SciPy would copy the large matrix's indices to the wider type of the two.
        weights.indices, weights.indptr = (
            a.astype(matrix.indices.dtype) for a in (weights.indices, weights.indptr)
        )
        product = weights @ matrix
        product.sort_indices()
        return product
    taken = matrix[weights.indices]
    arrays = taken.data, taken.indices, taken.indptr[weights.indptr]
    return scipy.sparse.csr_array(arrays, (weights.shape[0], matrix.shape[1]))


def _to_owners(
    owned: IndexMap, rows: np.ndarray, block: scipy.sparse.csr_array
) -> tuple[np.ndarray, scipy.sparse.csr_array]:
    """Send the rows of a block, with their rising global indices, to their ranks. Collective."""
    if owned.comm.size == 1:
        return rows, block

    def send(array: np.ndarray, ends: np.ndarray) -> np.ndarray:
        sent, received = np.diff(ends).astype(np.int64), np.empty(owned.comm.size, np.int64)
        owned.comm.Alltoall(sent, received)
        result = np.empty(received.sum(), array.dtype)
        owned.comm.Alltoallv([array, sent], [result, received])
        return result

    ends, kind = rows.searchsorted(owned.starts), np.int32 if block.shape[1] < 2**31 else np.int64
    rows, counts = (send(a.astype(np.int64), ends) for a in (rows, np.diff(block.indptr)))
    columns = send(block.indices.astype(kind, copy=False), block.indptr[ends])
    values = send(block.data, block.indptr[ends])
    starts = np.append(0, counts.cumsum()).astype(kind if len(values) < 2**31 else np.int64)
    return rows, scipy.sparse.csr_array((values, columns, starts), (len(rows), block.shape[1]))


@kernel
def _renumber(indices: np.ndarray, numbers: np.ndarray) -> None:
    """indices = numbers[indices], in place."""
    for i in range(len(indices)):
        indices[i] = numbers[indices[i]]


def create_shell(comm: MPI.Comm, target: Field, source: Field, linear: FieldMap) -> PETSc.Mat:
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
