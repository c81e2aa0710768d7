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
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# On fewer samples a global network cannot be judged, so it corrects nothing.
_FEWEST_SAMPLES = 10


def uses_network(subspace: SubSpace, model: Model | None) -> bool:
    """Only values at points are samples of the field; moments would teach the element's error."""
    return model is not None and subspace.basis.degree >= 0


class Evaluator:
    """Evaluates a sub-space, with a model's correction if there are ``clusters``. Collective."""

    def __init__(
        self,
        mesh: MeshArrays,
        subspace: SubSpace,
        hosted: Placement,
        clusters: Clusters | None = None,
        model: Model | None = None,
        store: bool = False,
    ) -> None:
        self.subspace, self._probes = subspace, Probes(mesh, subspace, hosted.cells, hosted.X)
        self._index_map, self._corrector, self._global, copies = (
            subspace.index_map,
            None,
            None,
            None,
        )
        if clusters is not None:
            local = isinstance(model, LocalRBFELM)
            self._corrector = Corrector(clusters, hosted, self._probes, store and local)
            self._index_map, nodes = clusters.index_map, self._corrector.nodes
            copies = np.union1d(
                nodes[nodes >= subspace.index_map.owned],
                np.arange(subspace.index_map.owned, subspace.index_map.size),
            )
            if isinstance(model, RBFELM | ELM | MLP):
                self._global = _GlobalFit(mesh, subspace, hosted, clusters.graph.x, model)
        self._scatterer = self._index_map.scatterer(copies)

    def __call__(self, array: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """The sub-space's values, (points, values), from ``u.x.array``, whose ghosts are not read.

        Adds to ``totals`` the values limited, their squared error estimates, and their number.
        """
        dtype = np.complex128 if array.dtype.kind == "c" else np.float64
        table = np.require(self.subspace.read(array), dtype, ["C", "W"]).view(np.float64)
        if self._index_map.size > len(table):
            owned, table = table, np.zeros((self._index_map.size, table.shape[1]))
            table[: len(owned)] = owned
        self._scatterer.update(table)
        values = self._probes(table)
        if self._corrector is not None:
            given = None
            if self._global is not None:
                local = values[:, 0].copy()
                self._corrector(table, local)
                given = self._global(table, self._probes, local - values[:, 0])
            totals[:2] += self._corrector(table, values[:, 0], given)
            totals[2] += values.size
        return values.view(dtype).reshape(len(values), len(self.subspace.stored))

    def matrix(self) -> tuple[scipy.sparse.csr_array, np.ndarray]:
        """One column's unlimited map from the nodes, and each node's global dofs. Collective."""
        matrix = self._probes.matrix(self._index_map.size)
        if self._corrector is not None:
            matrix = matrix + self._corrector.matrix(matrix.shape[0]).tocsr()
        dofs = np.zeros((self._index_map.size, self.subspace.width), np.int64)
        dofs[: self._index_map.owned] = self.subspace.global_dofs()
        self._scatterer.update(dofs)
        return matrix, dofs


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
