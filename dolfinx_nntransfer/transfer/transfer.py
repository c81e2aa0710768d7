"""A transfer between two function spaces: set up once, applied to any values."""

from typing import TYPE_CHECKING, Any

from mpi4py import MPI

import numpy as np
from dolfinx.fem import Function, FunctionSpace

from dolfinx_nntransfer.methods.choice import create_operators
from dolfinx_nntransfer.methods.matrix import assemble
from dolfinx_nntransfer.methods.operator import Setup, Tally, pair
from dolfinx_nntransfer.methods.outside import count_distinct
from dolfinx_nntransfer.models.settings import LocalRBFELM
from dolfinx_nntransfer.parallel.communicators import agreed, enclosing, raise_first, reduce
from dolfinx_nntransfer.parallel.threads import within_share
from dolfinx_nntransfer.spaces.meshes import MeshArrays, fingerprint
from dolfinx_nntransfer.spaces.subspaces import create_subspaces
from dolfinx_nntransfer.transfer.options import parse_cells, parse_options
from dolfinx_nntransfer.transfer.regions import number_regions, read_tags
from dolfinx_nntransfer.transfer.report import Report

if TYPE_CHECKING:
    from petsc4py import PETSc


class Transfer:
    """What `create_interpolation_data` returns: pass it to `interpolate_nonmatching`."""

    @within_share()
    def __init__(
        self, V_to: FunctionSpace, V_from: FunctionSpace, cells: Any, options: dict, store: bool
    ) -> None:
        """Collective. With ``store``, keep the networks' weights for reuse."""
        self._spaces = V_to, V_from
        self._comm = comm = enclosing(V_to.mesh.comm, V_from.mesh.comm)
        to, source = MeshArrays(V_to.mesh), MeshArrays(V_from.mesh)
        with agreed(comm):
            self._settings = settings = parse_options(options, store)
            self._cells = parse_cells(cells, V_to.mesh)
            if V_to.value_shape != V_from.value_shape:
                raise ValueError(
                    f"the target's value shape {V_to.value_shape} differs from the source's "
                    f"{V_from.value_shape}"
                )
            to.check("target")
            source.check("source")
            if options.get("regions") is not None:
                tags = list(map(read_tags, (to, source), options["regions"], ("target", "source")))
        if options.get("regions") is not None:
            complaint = number_regions(to, source, tags, self._cells)
            raise_first(comm, None if complaint is None else ValueError(complaint))
        self._fingerprints = [fingerprint(V.mesh) for V in self._spaces] if store else None

        self._sources = create_subspaces(V_from, source.comm)
        pairings = [pair(subspace, self._sources) for subspace in create_subspaces(V_to, to.comm)]
        self._operators = create_operators(Setup(comm, to, source, self._cells, settings), pairings)
        beyond = np.concatenate([operator.beyond for operator in self._operators])
        self._num_outside = count_distinct(comm, to, beyond)

        index_map = V_to.dofmap.index_map
        size = (index_map.size_local + index_map.num_ghosts) * V_to.dofmap.index_map_bs
        self._outside = np.zeros(size, bool)
        for operator in self._operators:
            operator.target.write(self._outside, np.flatnonzero(operator.outside), True)
        self._outside.flags.writeable = False

    def __repr__(self) -> str:
        to, source = (V.ufl_element() for V in self._spaces)
        return f"<Transfer to {to} from {source}, model={self._settings.model}>"

    def matrix(self) -> "PETSc.Mat":
        """The linear part of the transfer, from the source's vector to the target's. Collective.

        It has no limiter, bounds or conservation. Rows of dofs that are kept, filled or not in
        ``cells`` are empty. The caller owns the matrix.
        """
        with agreed(self._comm):
            self._check_meshes()
        if not isinstance(self._settings.model, LocalRBFELM | None):
            name = type(self._settings.model).__name__
            raise ValueError(f"the matrix of {name} would be dense: use the default model or None")
        to, source = (V.mesh.comm for V in self._spaces)
        if to.Compare(source) not in (MPI.IDENT, MPI.CONGRUENT):
            raise ValueError("matrix() needs both meshes on the same ranks, in the same order")
        return assemble(*self._spaces, self._operators)

    def apply(
        self, u: Function, u0: Function, cells: Any = None, options: dict | None = None
    ) -> Report:
        """`interpolate_nonmatching` with this set-up. Collective."""
        with agreed(self._comm):
            self._check(u, u0, cells, options)
        array = u0.x.array
        tally = Tally(np.zeros(u.function_space.value_size, np.result_type(array, np.float64)))
        with np.errstate(all="ignore"):
            results = [operator.apply(array, tally) for operator in self._operators]
            if u.x.array.real.itemsize < 8:
                tally.overflow |= any(
                    np.isinf(r.astype(u.dtype)[np.isfinite(r)]).any() for r in results
                )
        totals = sum((t ** [1, 2, 1] for t in tally.totals.values()), np.zeros(3))
        flags = tally.overflow, tally.error is not None
        limited, squares, count, overflows, errors = reduce(self._comm, [*totals, *flags])
        if errors:
            raise_first(self._comm, tally.error)
        if overflows:
            raise ValueError(f"the source's values are too large to stay finite in {u.dtype}")
        for operator, rows in zip(self._operators, results):
            operator.target.write(u.x.array, operator.nodes, rows)
        u.x.scatter_forward()
        estimate = float(np.sqrt(squares / count)) if count else None
        dropped = reduce(self._comm, tally.dropped) if self._settings.conserve else None
        share = float(limited / max(count, 1))
        return Report(self._num_outside, self._outside, share, estimate, dropped)

    def _check(self, u: Function, u0: Function, cells: Any, options: dict | None) -> None:
        if options:
            parse_options(options, True)
            raise TypeError(
                f"{', '.join(options)}: options belong to create_interpolation_data when "
                "interpolation_data is given"
            )
        for role, f, V in zip(("target", "source"), (u, u0), self._spaces):
            if not _same_space(f.function_space, V):
                raise ValueError(f"interpolation_data was made for another {role} function space")
        if cells is not None and not np.array_equal(cells, self._cells):
            mesh = self._spaces[0].mesh
            differing = np.setxor1d(parse_cells(cells, mesh), self._cells)
            if (differing < mesh.topology.index_map(mesh.topology.dim).size_local).any():
                raise ValueError("interpolation_data was made for other cells")
        self._check_meshes()
        complex_source = u0.x.array.dtype.kind == "c"
        if u.x.array.dtype.kind != "c" and (
            complex_source or np.iscomplexobj(self._settings.outside)
        ):
            raise TypeError("complex values cannot be transferred into a real Function")
        if complex_source and self._settings.bounds is not None:
            raise TypeError("bounds do not apply to complex values")
        if not all(np.isfinite(source.read(u0.x.array)).all() for source in self._sources):
            raise ValueError("the source has values that are not finite")

    def _check_meshes(self) -> None:
        for role, V, expected in zip(("target", "source"), self._spaces, self._fingerprints or ()):
            if fingerprint(V.mesh) != expected:
                raise ValueError(
                    f"the {role} mesh has moved since interpolation_data was made: make it again"
                )


def _same_space(V: FunctionSpace, W: FunctionSpace) -> bool:
    """Whether two spaces have the same dofs, as clones and repeated ``sub`` calls do."""
    return V is W or (
        V.mesh._cpp_object is W.mesh._cpp_object
        and V.ufl_element() == W.ufl_element()
        and V.dofmap.index_map_bs == W.dofmap.index_map_bs
        and V.dofmap.index_map.size_local == W.dofmap.index_map.size_local
        and np.array_equal(V.dofmap.list, W.dofmap.list)
    )
