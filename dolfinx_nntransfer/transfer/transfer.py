"""A transfer between two function spaces: set up once, applied to any values."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from dolfinx.fem import Function, FunctionSpace

from dolfinx_nntransfer.geometry.search import Queries
from dolfinx_nntransfer.methods.conservation import ONE_DOMAIN, Conservation, Meshes
from dolfinx_nntransfer.methods.evaluator import Evaluator, create_reconstruction
from dolfinx_nntransfer.methods.interpolation import ComponentMap, Interpolation, match
from dolfinx_nntransfer.methods.matrix import assemble
from dolfinx_nntransfer.methods.outside import count_distinct, refuse
from dolfinx_nntransfer.parallel.communicators import agreed, enclosing, raise_first, reduce
from dolfinx_nntransfer.parallel.threads import within_share
from dolfinx_nntransfer.spaces.meshes import MeshArrays, fingerprint
from dolfinx_nntransfer.spaces.subspaces import create_subspaces
from dolfinx_nntransfer.spaces.targets import create_target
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
            self._options = opts = parse_options(options)
            self._cells = parse_cells(cells, V_to.mesh)
            if V_to.value_shape != V_from.value_shape:
                raise ValueError(
                    f"the target's value shape {V_to.value_shape} differs from the source's "
                    f"{V_from.value_shape}"
                )
            to.check("target")
            source.check("source")
            if opts.regions is not None:
                tags = list(map(read_tags, (to, source), opts.regions, ("target", "source")))
        if opts.regions is not None:
            complaint = number_regions(to, source, tags, self._cells)
            raise_first(comm, None if complaint is None else ValueError(complaint))
        self._fingerprints = [fingerprint(V.mesh) for V in self._spaces] if store else None

        targets, pairs, subspaces = [], [], create_subspaces(V_from, source.comm)
        for subspace in create_subspaces(V_to, to.comm):
            pairs.append(
                [(other, *m) for other in subspaces if len((m := match(subspace, other))[0])]
            )
            bases = [other.basis for other, *_ in pairs[-1] if opts.model is not None]
            targets.append(create_target(to, subspace, self._cells, bases))
        locator, padding = source.create_locator(), float(opts.padding or 0)
        locations = [locator.locate(t.queries, padding, opts.outside == "nearest") for t in targets]
        parts = [t.queries.take(np.flatnonzero(at.outside)) for t, at in zip(targets, locations)]
        beyond = Queries(*map(np.concatenate, zip(*parts)))
        self._num_outside = count_distinct(comm, to, beyond.x)
        if self._num_outside and opts.conserve:
            refuse(comm, locator, beyond, self._num_outside, ONE_DOMAIN)
        if self._num_outside and opts.outside == "raise":
            advice = (
                'Pass outside="keep", outside="nearest" or a number to fill in, like outside=0.0.'
            )
            refuse(comm, locator, beyond, self._num_outside, advice)

        self._conservations = []
        if opts.conserve:
            meshes = Meshes(to, source, locator, to.owned_among(self._cells), opts)
            self._conservations = [
                [Conservation(meshes, target, subspace) for subspace, *_ in sources]
                for target, sources in zip(targets, pairs)
            ]
            del meshes
        del locator
        clusters = functools.cache(
            lambda subspace: create_reconstruction(source, subspace, opts.model)
        )
        self._operators = []
        for target, location, sources in zip(targets, locations, pairs):
            del target.queries
            component_maps = [
                ComponentMap(
                    Evaluator(
                        source, subspace, location.hosted, clusters(subspace), opts.model, store
                    ),
                    *m,
                )
                for subspace, *m in sources
            ]
            self._operators.append(
                Interpolation(target, location.without_points(), component_maps, opts)
            )

        index_map = V_to.dofmap.index_map
        size = (index_map.size_local + index_map.num_ghosts) * V_to.dofmap.index_map_bs
        self._outside = np.zeros(size, bool)
        for operator in self._operators:
            operator.target.subspace.write(self._outside, np.flatnonzero(operator.outside), True)
        self._outside.flags.writeable = False

    def __repr__(self) -> str:
        to, source = (V.ufl_element() for V in self._spaces)
        return f"<Transfer to {to} from {source}, model={self._options.model}>"

    def matrix(self) -> "PETSc.Mat":
        """The linear part of the transfer, from the source's vector to the target's. Collective.

        It has no limiter, bounds or conservation. Rows of dofs that are kept, filled or not in
        ``cells`` are empty. The caller owns the matrix.
        """
        with agreed(self._comm):
            self._check_meshes()
        return assemble(*self._spaces, self._operators, self._options)

    def _apply(self, u: Function, u0: Function, cells: Any, options: dict) -> Report:
        """Fill ``u`` from ``u0``. Collective."""
        error, array = None, u0.x.array
        try:
            self._check(u, u0, cells, options)
        except (TypeError, ValueError) as caught:
            # This rank still takes part, so that one reduction at the end can tell the others.
            index_map, block_size = (
                self._spaces[1].dofmap.index_map,
                self._spaces[1].dofmap.index_map_bs,
            )
            error, array = caught, np.zeros(index_map.size_local * block_size, u0.dtype)
        # Values limited, their squared error estimates, values corrected, overflows, errors.
        totals = np.array([0.0, 0.0, 0.0, 0.0, error is not None])
        with np.errstate(all="ignore"):
            results = [operator(array, totals) for operator in self._operators]
            if error is None and u.x.array.real.itemsize < 8:
                totals[3] += any(np.isinf(r.astype(u.dtype)[np.isfinite(r)]).any() for r in results)
        totals[1] **= 2
        limited, squares, count, overflows, errors = reduce(self._comm, totals)
        if errors:
            raise_first(self._comm, error)
        if overflows:
            raise ValueError(f"the source's values are too large to stay finite in {u.dtype}")
        for operator, rows, conservations in zip(self._operators, results, self._conservations):
            for part, conserve in zip(operator.component_maps, conservations):
                rows[:, part.to] = conserve(array, part.of, rows[:, part.to])

        for operator, rows in zip(self._operators, results):
            operator.target.subspace.write(u.x.array, operator.nodes, rows)
        u.x.scatter_forward()
        estimate = float(np.sqrt(squares / count)) if count else None
        return Report(self._num_outside, self._outside, float(limited / max(count, 1)), estimate)

    def _check(self, u: Function, u0: Function, cells: Any, options: dict) -> None:
        if options:
            parse_options(options)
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
            complex_source or np.iscomplexobj(self._options.outside)
        ):
            raise TypeError("complex values cannot be transferred into a real Function")
        if complex_source and self._options.bounds is not None:
            raise TypeError("bounds do not apply to complex values")
        for operator in self._operators:
            for part in operator.component_maps:
                if not np.isfinite(part.evaluator.subspace.read(u0.x.array)).all():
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
