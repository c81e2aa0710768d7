"""One of the paper's global networks in place of the local ones."""

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry.placement import Placement
from dolfinx_nntransfer.models.samples import Samples
from dolfinx_nntransfer.models.settings import ELM, MLP, RBFELM
from dolfinx_nntransfer.models.training import train
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# On fewer samples a global network cannot be judged, so it corrects nothing.
_FEWEST_SAMPLES = 10


class GlobalFit:
    """One of the global networks, trained anew in each call and on each region."""

    def __init__(
        self,
        mesh: MeshArrays,
        subspace: SubSpace,
        placed: Placement,
        x: np.ndarray,
        model: RBFELM | ELM | MLP,
    ) -> None:
        """``x`` holds the coordinates of the sub-space's nodes."""
        self._comm, self._model = mesh.comm, model
        self._x, self._points = x[:, : mesh.gdim], placed.x[:, : mesh.gdim]
        owned = slice(mesh.num_owned)
        self._regions = []  # The nodes and the points of each that any rank is asked about.
        for region in range(mesh.num_regions):
            points = np.flatnonzero(mesh.regions[placed.cells] == region)
            if reduce(mesh.comm, len(points)):
                nodes = np.unique(subspace.cell_nodes[owned][mesh.regions[owned] == region])
                self._regions.append((nodes, points))

    def __call__(
        self, table: np.ndarray, probes: Probes, local: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """s - I_h s at the points, and each column's error indicator. Collective.

        That is the held-out error. It misses a network that swings inside stretched cells,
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
