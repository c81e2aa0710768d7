"""The mass matrix between two meshes."""

from typing import TYPE_CHECKING

from mpi4py import MPI

from dolfinx.fem import FunctionSpace

from dolfinx_nntransfer.methods.matrix import from_entries
from dolfinx_nntransfer.methods.mixed_mass import mixed_mass_entries
from dolfinx_nntransfer.methods.operator import pair
from dolfinx_nntransfer.parallel.communicators import agreed, enclosing, raise_first
from dolfinx_nntransfer.parallel.threads import within_share
from dolfinx_nntransfer.transfer.ends import Spaces

if TYPE_CHECKING:
    from petsc4py import PETSc


@within_share()
def mixed_mass_matrix(V_to: FunctionSpace, V_from: FunctionSpace) -> "PETSc.Mat":  # noqa: UP037
    """The integral of each basis function of one space times each of another. Collective.

    The meshes may overlap in any way, and have any partitions. The integrals are exact on
    simplices; other cells are split into simplices, on which the basis is interpolated.

    Args:
        V_to: The space of the rows.
        V_from: The space of the columns, with the same value shape and on the same ranks.

    Returns:
        A sparse matrix with the layouts of the spaces' vectors. The caller owns it.
    """
    for name, V in ("V_to", V_to), ("V_from", V_from):
        if not isinstance(V, FunctionSpace):
            raise TypeError(f"{name} must be a FunctionSpace, not {type(V).__name__}")
    comm = enclosing(V_to.mesh.comm, V_from.mesh.comm)
    with agreed(comm):
        if V_to.mesh.comm.Compare(V_from.mesh.comm) not in (MPI.IDENT, MPI.CONGRUENT):
            raise ValueError("mixed_mass_matrix needs both meshes on the same ranks, in order")
        if V_to.value_shape != V_from.value_shape:
            raise ValueError(
                f"V_to has the value shape {V_to.value_shape}, but V_from {V_from.value_shape}"
            )
    ends = Spaces("target", [V_to]), Spaces("source", [V_from])
    to, of = (end.create_mesh(conserve=True, store=False) for end in ends)
    with agreed(comm):
        to.check("target")
        of.check("source")
    raise_first(comm, of.folds())
    target, source = (end.fields[0] for end in ends)
    pairings = [pair(subspace, source.subspaces) for subspace in target.subspaces]
    entries = mixed_mass_entries(comm, to, of, pairings)
    matrix = from_entries(V_to.mesh.comm, target, source, [entries])
    assert matrix is not None
    return matrix
