"""A transfer between two meshes: set up once, applied to any values."""

from typing import TYPE_CHECKING, Any

from mpi4py import MPI

import numpy as np
from dolfinx.fem import Function

from dolfinx_nntransfer.methods.fields import FieldMap
from dolfinx_nntransfer.methods.matrix import assemble, create_shell
from dolfinx_nntransfer.methods.operator import Setup
from dolfinx_nntransfer.models.settings import LocalRBFELM
from dolfinx_nntransfer.parallel.communicators import agreed, enclosing, raise_first
from dolfinx_nntransfer.parallel.threads import within_share
from dolfinx_nntransfer.spaces.stacks import Field
from dolfinx_nntransfer.transfer.ends import Points, Spaces
from dolfinx_nntransfer.transfer.options import agree_on_options, parse_cells, refuse_options
from dolfinx_nntransfer.transfer.regions import number_regions
from dolfinx_nntransfer.transfer.report import Report

if TYPE_CHECKING:
    from petsc4py import PETSc


class Transfer:
    """What `create_interpolation_data` returns: pass it to `interpolate_nonmatching` or `evaluate`.

    Threads may share it, and take turns. On several ranks their calls must not overlap.
    """

    @within_share()
    def __init__(
        self, target: Spaces | Points, source: Spaces, cells: Any, options: dict, store: bool
    ) -> None:
        """Collective. With ``store``, keep the networks' weights for reuse."""
        self._target, self._source, self._options = target, source, options
        self._comm = comm = enclosing(target.comm, source.comm)
        self._settings = settings = agree_on_options(
            comm, options, store, [target.shapes, source.shapes]
        )
        to, of = (end.create_mesh(settings.conserve, store) for end in (target, source))
        self._num_cells = len(to.regions), to.num_owned
        regions = options.get("regions")
        with agreed(comm):
            self._cells = parse_cells(cells, len(to.regions), comm.rank)
            self._check_ends(to.dim)
            to.check("target")
            of.check("source")
            if regions is not None:
                tags = [end.read_tags(given) for end, given in zip((target, source), regions)]
        raise_first(comm, of.folds())
        if regions is not None:
            complaint = number_regions(to, of, tags, self._cells)
            raise_first(comm, None if complaint is None else ValueError(complaint))
        setup = Setup(comm, to, of, self._cells, settings)
        self._map = FieldMap(setup, target.fields, source.fields)

    def __repr__(self) -> str:
        return f"<Transfer to {self._target} from {self._source}, model={self._settings.model}>"

    def matrix(self) -> "PETSc.Mat":  # noqa: UP037  (Or `inspect.signature` would fail.)
        """The linear part of the transfer, from the source's vector to the target's. Collective.

        That is the transfer with ``limit=False`` and no bounds. Rows of dofs that are kept, filled
        or not in ``cells`` are empty. With ``conserve=True`` it is a shell, which multiplies by
        itself and its transpose. The caller owns the matrix.
        """
        with agreed(self._comm):
            self._check_linear("matrix()")
            self._target.check_mesh()
            self._source.check_mesh()
        if len(self._source.fields) > 1:
            raise ValueError("matrix() is that of one field: make interpolation_data for each")
        comm, fields = self._target.comm, (self._target.fields[0], self._source.fields[0])
        if comm.Compare(self._source.comm) not in (MPI.IDENT, MPI.CONGRUENT):
            raise ValueError("matrix() needs both meshes on the same ranks, in the same order")
        matrix = assemble(comm, *fields, self._map.operators)
        if matrix is not None:
            return matrix
        linear, settings = self, self._settings
        if settings.limit or settings.bounds or (settings.fills and settings.outside != 0):
            options = self._options | {"limit": False, "bounds": None}
            options |= {"outside": 0.0} if settings.fills else {}
            linear = Transfer(self._target, self._source, self._cells, options, store=True)
        return create_shell(comm, *fields, linear._map)

    def apply_transpose(self, on_source: Any, on_target: Any) -> None:
        """Multiply by the transpose of `matrix`, without forming it. Collective.

        This carries loads and adjoints back. The matrix is real, so nothing is conjugated.

        Args:
            on_source: The Function in the source space to fill, ghosts too; or a list of them.
            on_target: A Function in the target space, or for points an array (n, value_size); or a
                list of them. Its ghosts are not read: after assembly, call ``scatter_reverse``.
        """
        several = isinstance(on_source, list | tuple)
        functions = list(on_source) if several else [on_source]
        with self._map.turns:
            with agreed(self._comm):
                self._check_linear("apply_transpose")
                if not all(isinstance(u, Function) for u in functions):
                    raise TypeError("on_source must be a dolfinx Function, or a list of them")
                listed = several and isinstance(on_target, list | tuple)
                sources = self._source.arrays(functions)
                targets = self._target.arrays(list(on_target) if listed else [on_target])
                _check_values(sources, targets, self._target.fields, "on_target")
            self._map.apply_transpose(sources, targets)
            for u in functions:
                u.x.scatter_forward()

    def apply(self, us: list[Function], u0s: list[Any], cells: Any, options: dict) -> list[Report]:
        """What `interpolate_nonmatching` does with this set-up. Collective."""
        with self._map.turns:
            with agreed(self._comm):
                refuse_options(options)
                targets, sources = self._target.arrays(us), self._source.arrays(u0s)
                if cells is not None and not np.array_equal(cells, self._cells):
                    self._check_cells(cells)
                self._check_call(targets, sources)
            outcomes = self._map.apply(targets, sources)
            for u in us:
                u.x.scatter_forward()
        return [Report(n, mask, *rest) for (n, mask), rest in zip(self._map.outside, outcomes)]

    def evaluate(self, u0s: list[Any], points: Any, options: dict) -> list[np.ndarray]:
        """What `evaluate` does with this set-up. Collective."""
        with self._map.turns:
            with agreed(self._comm):
                refuse_options(options)
                if not isinstance(self._target, Points):
                    raise ValueError("interpolation_data was made for a function space, not points")
                self._target.check_points(points)
                sources, fields = self._source.arrays(u0s), self._target.fields
                targets = [np.empty(f.size, source.dtype) for f, source in zip(fields, sources)]
                self._check_call(targets, sources)
            self._map.apply(targets, sources)
        return [array.reshape(-1, field.value_size) for array, field in zip(targets, fields)]

    def _check_ends(self, target_dim: int) -> None:
        targets, sources = self._target.shapes, self._source.shapes
        if len(targets) != len(sources):
            raise ValueError(f"there are {len(targets)} target(s) for {len(sources)} source(s)")
        for to, of in zip(targets, sources):
            if to != of:
                raise ValueError(f"the target's value shape {to} differs from the source's {of}")
        if self._settings.conserve and target_dim == 0:
            raise ValueError("conserve=True needs a target with cells: points have no integral")
        if self._settings.outside == "keep" and isinstance(self._target, Points):
            raise ValueError('points have no values to keep: pass outside="nearest" or np.nan')

    def _check_linear(self, name: str) -> None:
        if self._source.sampled:
            raise ValueError(f"{name} needs a function space as the source, not an expression")
        if not isinstance(self._settings.model, LocalRBFELM | None):
            model = type(self._settings.model).__name__
            raise ValueError(f"the matrix of {model} would be dense: use the default model or None")

    def _check_cells(self, cells: Any) -> None:
        count, owned = self._num_cells
        if (np.setxor1d(parse_cells(cells, count, self._comm.rank), self._cells) < owned).any():
            raise ValueError("interpolation_data was made for other cells")

    def _check_call(self, targets: list[np.ndarray], sources: list[np.ndarray]) -> None:
        settings = self._settings
        _check_values(targets, sources, self._source.fields, "the source")
        if settings.fills and np.iscomplexobj(settings.outside):
            if not all(map(np.iscomplexobj, targets)):
                raise TypeError("a complex fill value cannot be written into a real target")
        if settings.bounds is not None and any(map(np.iscomplexobj, sources)):
            raise TypeError("bounds do not apply to complex values")


def _check_values(
    results: list[np.ndarray], given: list[np.ndarray], fields: list[Field], name: str
) -> None:
    """Raise unless the fields' ``given`` values are finite, and the results can hold them."""
    for i, (result, array, field) in enumerate(zip(results, given, fields)):
        if array.dtype.kind == "c" and result.dtype.kind != "c":
            raise TypeError("complex values cannot be transferred into a real Function")
        # The array of a sub-function also holds the other parts, which may be anything.
        if not np.isfinite(array[: field.owned]).all() and not all(
            np.isfinite(subspace.read(array)).all() for subspace in field.subspaces
        ):
            where = f" in field {i}" * (len(fields) > 1)
            raise ValueError(f"{name} has values that are not finite{where}")
