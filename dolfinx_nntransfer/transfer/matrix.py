"""The linear part of a transfer as a PETSc matrix."""

from typing import TYPE_CHECKING, Any

from mpi4py import MPI

import numpy as np
import scipy.sparse
from dolfinx.fem import FunctionSpace

from dolfinx_nntransfer.networks.settings import LocalRBFELM
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.transfer.options import Options
from dolfinx_nntransfer.transfer.route import Route

if TYPE_CHECKING:
    from petsc4py import PETSc


def assemble(
    V_to: FunctionSpace, V_from: FunctionSpace, routes: list[Route], options: Options
) -> "PETSc.Mat":
    """See `Transfer.matrix`. The rank that hosts a point contributes the entries that use it."""
    from petsc4py import PETSc

    if not isinstance(options.model, LocalRBFELM | None):
        name = type(options.model).__name__
        raise ValueError(f"the matrix of {name} would be dense: use the default model or None")
    comm = V_to.mesh.comm
    if comm.Compare(V_from.mesh.comm) not in (MPI.IDENT, MPI.CONGRUENT):
        raise ValueError("matrix() needs both meshes on the same ranks, in the same order")
    entries = [entry for route in routes for entry in _entries(route, options)]
    rows, columns, values = (np.concatenate(part) for part in zip(*entries))
    sizes = [(V.dofmap.index_map.size_local * V.dofmap.index_map_bs, None) for V in (V_to, V_from)]
    matrix: Any = PETSc.Mat().create(comm)
    matrix.setSizes(sizes)
    matrix.setType(PETSc.Mat.Type.AIJ)
    matrix.setPreallocationCOO(*(a.astype(PETSc.IntType, copy=False) for a in (rows, columns)))
    matrix.setValuesCOO(values.astype(PETSc.ScalarType, copy=False))
    return matrix


def _entries(route: Route, options: Options) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Global rows, columns and values."""
    target, location, leaf = route.target, route.location, route.target.leaf
    dofs = np.zeros((leaf.numbering.size, leaf.width), np.int64)
    dofs[: leaf.numbering.owned] = leaf.global_dofs()
    leaf.numbering.link().update(dofs)

    # Each weight of a point's value in a dof goes to the point's host.
    operator = target.operator().tocoo()
    point, value = np.divmod(operator.col, len(leaf.stored))
    used = np.ones(len(point), bool)
    if options.outside == "keep":
        used = ~route.outside[target.nodes].repeat(leaf.width)[operator.row]
    elif options.fills:
        used = ~location.outside[point]
    hosted, comm = np.arange(location.exchange.size), route.feeds[0].reader.leaf.numbering.comm
    host, hosted = location.gather(np.c_[np.full_like(hosted, comm.rank), hosted])[point[used]].T
    sent = dofs[target.nodes].ravel()[operator.row[used]], hosted, value[used], operator.data[used]
    rows, hosted, value, weights = map(Exchange(comm, host).forward, sent)

    entries = []
    for feed in route.feeds:
        reading, source_dofs = feed.reader.matrix()
        width = feed.reader.leaf.width
        size = len(feed.reader.leaf.stored) // width
        for to, of in zip(feed.to, feed.of):
            mine = value == to
            ids, compact = np.unique(rows[mine], return_inverse=True)
            where = compact, hosted[mine] * size + of // width
            select = scipy.sparse.csr_array((weights[mine], where), (len(ids), reading.shape[0]))
            block = (select @ reading).tocoo()
            entries.append((ids[block.row], source_dofs[:, of % width][block.col], block.data))
    return entries
