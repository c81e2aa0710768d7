"""The linear part of a transfer as a PETSc matrix."""

from typing import TYPE_CHECKING, Any

from mpi4py import MPI

import numpy as np
import scipy.sparse
from dolfinx.fem import FunctionSpace

from dolfinx_nntransfer.methods.interpolation import Interpolation
from dolfinx_nntransfer.models.settings import LocalRBFELM
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.transfer.options import Options

if TYPE_CHECKING:
    from petsc4py import PETSc


def assemble(
    V_to: FunctionSpace, V_from: FunctionSpace, operators: list[Interpolation], options: Options
) -> "PETSc.Mat":
    """See `Transfer.matrix`. The rank that hosts a point contributes the entries that use it."""
    from petsc4py import PETSc

    if not isinstance(options.model, LocalRBFELM | None):
        name = type(options.model).__name__
        raise ValueError(f"the matrix of {name} would be dense: use the default model or None")
    comm = V_to.mesh.comm
    if comm.Compare(V_from.mesh.comm) not in (MPI.IDENT, MPI.CONGRUENT):
        raise ValueError("matrix() needs both meshes on the same ranks, in the same order")
    entries = [entry for operator in operators for entry in _entries(operator, options)]
    rows, columns, values = (np.concatenate(part) for part in zip(*entries))
    sizes = [(V.dofmap.index_map.size_local * V.dofmap.index_map_bs, None) for V in (V_to, V_from)]
    matrix: Any = PETSc.Mat().create(comm)
    matrix.setSizes(sizes)
    matrix.setType(PETSc.Mat.Type.AIJ)
    matrix.setPreallocationCOO(*(a.astype(PETSc.IntType, copy=False) for a in (rows, columns)))
    matrix.setValuesCOO(values.astype(PETSc.ScalarType, copy=False))
    return matrix


def _entries(
    operator: Interpolation, options: Options
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Global rows, columns and values."""
    target, location, subspace = operator.target, operator.location, operator.target.subspace
    dofs = np.zeros((subspace.index_map.size, subspace.width), np.int64)
    dofs[: subspace.index_map.owned] = subspace.global_dofs()
    subspace.index_map.scatterer().update(dofs)

    # Each weight of a point's value in a dof goes to the point's host.
    forming = target.operator().tocoo()
    point, value = np.divmod(forming.col, len(subspace.stored))
    used = np.ones(len(point), bool)
    if options.outside == "keep":
        used = ~operator.outside[target.nodes].repeat(subspace.width)[forming.row]
    elif options.fills:
        used = ~location.outside[point]
    hosted, comm = (
        np.arange(location.exchange.size),
        operator.component_maps[0].evaluator.subspace.index_map.comm,
    )
    host, hosted = location.gather(np.c_[np.full_like(hosted, comm.rank), hosted])[point[used]].T
    sent = dofs[target.nodes].ravel()[forming.row[used]], hosted, value[used], forming.data[used]
    rows, hosted, value, weights = map(Exchange(comm, host).forward, sent)

    entries = []
    for part in operator.component_maps:
        reading, source_dofs = part.evaluator.matrix()
        width = part.evaluator.subspace.width
        size = len(part.evaluator.subspace.stored) // width
        for to, of in zip(part.to, part.of):
            mine = value == to
            ids, compact = np.unique(rows[mine], return_inverse=True)
            where = compact, hosted[mine] * size + of // width
            select = scipy.sparse.csr_array((weights[mine], where), (len(ids), reading.shape[0]))
            block = (select @ reading).tocoo()
            entries.append((ids[block.row], source_dofs[:, of % width][block.col], block.data))
    return entries
