"""Reading one source sub-space at the points in this rank's cells."""

import functools

from mpi4py import MPI

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.placement import IN_CELL, Placement
from dolfinx_nntransfer.methods.global_fit import GlobalFit
from dolfinx_nntransfer.models.settings import ELM, MLP, RBFELM, LocalRBFELM, Model
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.reconstruction.corrector import Corrector, Reconstruction
from dolfinx_nntransfer.reconstruction.moment_corrector import MomentCorrector
from dolfinx_nntransfer.reconstruction.saturation import find_ceilings
from dolfinx_nntransfer.spaces.extrapolation import create_guard
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.subspaces import SubSpace


def create_reconstruction(
    mesh: MeshArrays, subspace: SubSpace, model: Model | None
) -> Reconstruction | None:
    """What all evaluators of a source sub-space share; None without a network. Collective."""
    basis = subspace.basis
    if basis.nodal:
        learns = basis.degree >= 0
    else:  # No dof tells of a vector's part across a surface.
        learns = len(basis.points) > 0 and not (basis.piola and mesh.dim < mesh.gdim)
    return Reconstruction(mesh, subspace) if model is not None and learns else None


class Evaluator:
    """Evaluates a sub-space at points in this rank's cells. Every call is collective."""

    def __init__(
        self,
        mesh: MeshArrays,
        subspace: SubSpace,
        placed: Placement,
        reconstruction: Reconstruction | None = None,
        model: Model | None = None,
        store: bool = False,
        limit: bool = True,
        damped: bool = False,
        pointwise: bool = False,
    ) -> None:
        """With a ``reconstruction``, the model's correction is added.

        Args:
            mesh: The source mesh.
            subspace: The source sub-space.
            placed: The points.
            reconstruction: From `create_reconstruction`.
            model: The network.
            store: Whether to solve for the weights now, for reuse.
            limit: Whether to limit the correction; if not, the evaluator is linear.
            damped: Whether to take a large ridge, as a projection needs.
            pointwise: Whether the target wants true values from a field that jumps.
        """
        self.subspace, self.probes = subspace, Probes(mesh, subspace, placed.cells, placed.X)
        self._index_map, self._limit = subspace.index_map, limit
        self._guard = create_guard(mesh, subspace, placed) if limit else None
        self._corrector: Corrector | MomentCorrector | None = None
        self._global = copies = None
        # The way to the ranks that correct the points, and the points as they arrive there.
        self.route, self._arrived = Exchange(MPI.COMM_SELF, placed.cells), self.probes
        if reconstruction is not None:
            self.route, guests, self._arrived = reconstruction.hand_over(placed, self.probes)
            nodal, given = subspace.basis.nodal, (reconstruction, guests, self._arrived)
            if nodal:
                store = store and isinstance(model, LocalRBFELM)
                self._corrector = Corrector(*given, store, damped, pointwise)
            else:  # The global networks learn from values only.
                self._corrector = MomentCorrector(*given, store, damped)
            self._index_map, own = reconstruction.index_map, subspace.index_map
            if self._index_map.size > own.size:
                nodes = self._corrector.nodes()
                copies = np.append(np.arange(own.owned, own.size), nodes[nodes >= own.size])
            if isinstance(model, RBFELM | ELM | MLP) and nodal:
                self._global = GlobalFit(mesh, subspace, placed, reconstruction.graph.x, model)
        self._scatterer = self._index_map.scatterer(copies)

    def __call__(self, array: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """The values, (points, values), from ``u.x.array``, whose ghosts are not read."""
        dtype = np.complex128 if array.dtype.kind == "c" else np.float64
        table = np.require(self.subspace.read(array), dtype, ["C", "W"]).view(np.float64)
        values = self.at(table, totals)
        return values.view(dtype).reshape(len(values), len(self.subspace.stored))

    def at(self, table: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """From real rows of the owned nodes, (nodes, columns), to (points, basis values, columns).

        A complex value is two columns. ``totals``, (3, width), adds up the values limited, the
        Euclidean norm of their error estimates, and their number.
        """
        if self._index_map.size > len(table):
            owned, table = table, np.zeros((self._index_map.size, table.shape[1]))
            table[: len(owned)] = owned
        self._scatterer.update(table)
        values = self.probes(table)
        held = None if self._guard is None else self._guard(table, values)
        if self._corrector is not None:
            if isinstance(self._corrector, Corrector):
                rows, ceilings = self.route.forward(values[:, 0]), self._ceilings(table)
                try:
                    sums = self._correct(self._corrector, table, rows, ceilings, held)
                finally:  # Other ranks wait for their points, also if this one has failed.
                    values = self.route.backward(rows)[:, None]
            else:
                rows = values.reshape(-1, table.shape[1])
                sums = self._corrector.correct(table, rows, self._limit)
            for part in sums.reshape(2, self.subspace.width, -1).transpose(2, 0, 1):
                totals[0] += part[0]
                totals[1] = np.hypot(totals[1], part[1])
                totals[2] += len(values)
        return values

    def _ceilings(self, table: np.ndarray) -> np.ndarray:
        """Only linear elements have any: the others overshoot a plateau themselves."""
        if self._limit and self.subspace.basis.linear:
            return find_ceilings(self.subspace, table)
        return np.full((table.shape[1], 2), np.inf)

    def _correct(
        self,
        corrector: Corrector,
        table: np.ndarray,
        values: np.ndarray,
        ceilings: np.ndarray,
        held: np.ndarray | None,
    ) -> np.ndarray:
        """Add the model's correction to values to which the guard has added ``held``.

        Returns the totals of `Corrector.limit`.
        """
        if self._guard is not None and held is not None:
            change = np.zeros((len(self.probes.cells), values.shape[1]))
            change[self._guard.points] = held.reshape(-1, values.shape[1])
            held = self.route.forward(change)
        fitted, order = corrector.fit(table), corrector.points
        if self._global is not None:
            local = values.copy()
            corrector.limit(table, fitted, local, ceilings, [])
            local = self.route.backward(local - values)
            corrections, fitted.errors[:] = self._global(table, self.probes, local)
            fitted.corrections[:] = self.route.forward(corrections)[order]
        if not self._limit:
            values[order] += fitted.corrections
            return corrector.estimate(fitted)
        if held is not None:
            fitted.corrections[:] -= held[order]
        tensors = self.subspace.tensors if table.shape[1] == self.subspace.width else []
        return corrector.limit(table, fitted, values, ceilings, tensors)

    def transpose(self, values: np.ndarray) -> np.ndarray:
        """The transpose of the linear part of `at`: to rows of the owned nodes. Needs ``store``."""
        values = np.ascontiguousarray(self.route.forward(values)).reshape(-1, values.shape[2])
        table = self._plain.T @ values
        if self._corrector is not None:
            table += self._corrector.transpose(values)
        self._scatterer.accumulate(table)
        return table[: self._index_map.owned]

    @functools.cached_property
    def _plain(self) -> scipy.sparse.csr_array:
        return self._arrived.matrix(self._index_map.size)

    def matrix(self) -> tuple[scipy.sparse.csr_array, np.ndarray]:
        """A column's unlimited map to the points that `route` brings; the nodes' global dofs."""
        dofs = np.zeros((self._index_map.size, self.subspace.width), np.int64)
        dofs[: self._index_map.owned] = self.subspace.global_dofs()
        self._scatterer.update(dofs)
        plain = self._arrived.matrix(self._index_map.size)
        return plain if self._corrector is None else self._corrector.matrix(plain), dofs


def read_in_cells(
    mesh: MeshArrays, subspace: SubSpace, table: np.ndarray, X: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """The default's `Evaluator.at`, at the reference points ``X`` of each cell. Collective."""
    slots, cells = np.tile(np.arange(len(X)), len(cells)), cells.astype(np.int32).repeat(len(X))
    states = np.full(len(cells), IN_CELL, np.int8)
    reference = np.pad(X, ((0, 0), (0, 3 - mesh.dim)))[slots]
    placed = Placement(cells, reference, mesh.points(X, cells, slots), states)
    model = LocalRBFELM()
    evaluator = Evaluator(
        mesh, subspace, placed, create_reconstruction(mesh, subspace, model), model
    )
    return evaluator.at(table[: subspace.index_map.owned], np.zeros((3, subspace.width)))
