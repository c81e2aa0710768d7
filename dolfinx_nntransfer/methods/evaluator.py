"""Reading one source sub-space at the points that this rank hosts."""

from mpi4py import MPI

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.placement import Placement
from dolfinx_nntransfer.models.samples import Samples
from dolfinx_nntransfer.models.settings import ELM, MLP, RBFELM, LocalRBFELM, Model
from dolfinx_nntransfer.models.training import train
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.reconstruction.corrector import Clusters, Corrector
from dolfinx_nntransfer.spaces.extrapolation import create_guard
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# On fewer samples a global network cannot be judged, so it corrects nothing.
_FEWEST_SAMPLES = 10


def create_reconstruction(
    mesh: MeshArrays, subspace: SubSpace, model: Model | None
) -> Clusters | None:
    """What all evaluators of a source sub-space share; None without a network. Collective."""
    return Clusters(mesh, subspace) if model is not None and subspace.basis.degree >= 0 else None


class Evaluator:
    """Evaluates a sub-space at points in this rank's cells. Every call is collective."""

    def __init__(
        self,
        mesh: MeshArrays,
        subspace: SubSpace,
        hosted: Placement,
        reconstruction: Clusters | None = None,
        model: Model | None = None,
        store: bool = False,
        limit: bool = True,
        damped: bool = False,
    ) -> None:
        """With a ``reconstruction``, the model's correction is added.

        Args:
            mesh: The source mesh.
            subspace: The source sub-space.
            hosted: The points.
            reconstruction: From `create_reconstruction`.
            model: The network.
            store: Whether to solve for the weights now, for reuse.
            limit: Whether to limit the correction; if not, the evaluator is linear.
            damped: Whether to take a large ridge, as a projection needs.
        """
        self.subspace, self._probes = subspace, Probes(mesh, subspace, hosted.cells, hosted.X)
        self._index_map, self._limit = subspace.index_map, limit
        self._guard = create_guard(mesh, subspace, hosted) if limit else None
        self._corrector = self._global = copies = None
        if reconstruction is not None:
            local = isinstance(model, LocalRBFELM)
            self._corrector = Corrector(
                reconstruction, hosted, self._probes, store and local, damped
            )
            self._index_map, nodes = reconstruction.index_map, self._corrector.nodes
            copies = np.union1d(
                nodes[nodes >= subspace.index_map.owned],
                np.arange(subspace.index_map.owned, subspace.index_map.size),
            )
            if isinstance(model, RBFELM | ELM | MLP):
                self._global = _GlobalFit(mesh, subspace, hosted, reconstruction.graph.x, model)
        self._scatterer = self._index_map.scatterer(copies)

    def __call__(self, array: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """The values, (points, values), from ``u.x.array``, whose ghosts are not read."""
        dtype = np.complex128 if array.dtype.kind == "c" else np.float64
        table = np.require(self.subspace.read(array), dtype, ["C", "W"]).view(np.float64)
        values = self.at(table, totals)
        return values.view(dtype).reshape(len(values), len(self.subspace.stored))

    def at(self, table: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """From real rows of the owned nodes, (nodes, columns), to (points, basis values, columns).

        Adds to ``totals[0]`` the values limited and to ``totals[2]`` their number. ``totals[1]`` is
        the Euclidean norm of all error estimates so far.
        """
        if self._index_map.size > len(table):
            owned, table = table, np.zeros((self._index_map.size, table.shape[1]))
            table[: len(owned)] = owned
        self._scatterer.update(table)
        values = self._probes(table)
        if self._guard is not None:
            self._guard(table, values)
        if self._corrector is not None:
            given = None
            if self._global is not None:
                local = values[:, 0].copy()
                self._corrector(table, local)
                given = self._global(table, self._probes, local - values[:, 0])
            limited, squares = self._corrector(table, values[:, 0], given, self._limit)
            totals[0] += limited
            totals[1] = np.hypot(totals[1], np.sqrt(squares))
            totals[2] += values.size
        return values

    def transpose(self, values: np.ndarray) -> np.ndarray:
        """The transpose of the linear part of `at`: to rows of the owned nodes. Needs ``store``."""
        table = self._linear_part().T @ values.reshape(-1, values.shape[2])
        self._scatterer.accumulate(table)
        return table[: self._index_map.owned]

    def _linear_part(self) -> scipy.sparse.csr_array:
        matrix = self._probes.matrix(self._index_map.size)
        if self._corrector is not None:
            matrix = matrix + self._corrector.matrix(matrix.shape[0]).tocsr()
        return matrix

    def matrix(self) -> tuple[scipy.sparse.csr_array, np.ndarray]:
        """One column's unlimited map from the nodes, and each node's global dofs. Collective."""
        dofs = np.zeros((self._index_map.size, self.subspace.width), np.int64)
        dofs[: self._index_map.owned] = self.subspace.global_dofs()
        self._scatterer.update(dofs)
        return self._linear_part(), dofs


class _GlobalFit:
    """One of the global networks, trained anew in each call and on each region."""

    def __init__(
        self,
        mesh: MeshArrays,
        subspace: SubSpace,
        hosted: Placement,
        x: np.ndarray,
        model: RBFELM | ELM | MLP,
    ) -> None:
        """``x`` holds the coordinates of the sub-space's nodes."""
        self._comm, self._model = mesh.comm, model
        self._x, self._points = x[:, : mesh.gdim], hosted.x[:, : mesh.gdim]
        owned = slice(mesh.num_owned)
        self._regions = []  # The nodes and the hosted points of each that any rank is asked about.
        for region in range(mesh.num_regions):
            points = np.flatnonzero(mesh.regions[hosted.cells] == region)
            if reduce(mesh.comm, len(points)):
                nodes = np.unique(subspace.cell_nodes[owned][mesh.regions[owned] == region])
                self._regions.append((nodes, points))

    def __call__(
        self, table: np.ndarray, probes: Probes, local: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """s - I_h s at the hosted points, and each column's doubt. Collective.

        The doubt is the held-out error. That misses a network that swings inside stretched cells,
        so it rises once the corrections are further from the default model's, ``local``, than half
        the largest of those.
        """
        corrections = np.zeros((len(self._points), table.shape[1]))
        errors, at_nodes = np.zeros(table.shape[1]), np.zeros_like(table)
        for nodes, points in self._regions:
            samples = Samples.create(self._comm, self._x[nodes], table[nodes])
            samples = samples.distinct(np.ones(len(nodes)))
            if samples.count() < _FEWEST_SAMPLES:
                continue
            network = train(samples.x, samples.values, self._model, self._comm)
            at_nodes[nodes] = network.evaluate(self._x[nodes])
            values = network.evaluate(self._points[points])
            corrections[points] = values - probes(at_nodes)[points, 0]
            errors = np.maximum(errors, network.held_out_error)
        largest = [abs(a).max(0, initial=0) for a in (corrections - local, local)]
        apart, size = reduce(self._comm, largest, MPI.MAX)
        return corrections, np.maximum(errors, 2 * apart - size)
