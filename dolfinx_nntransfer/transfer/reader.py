"""Reading one source leaf at the points that this rank hosts."""

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.correction.corrector import Clusters, Corrector
from dolfinx_nntransfer.geometry.placement import Placement
from dolfinx_nntransfer.networks.settings import LocalRBFELM, Model
from dolfinx_nntransfer.spaces.layout import Leaf
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import Probes


def uses_network(leaf: Leaf, model: Model | None) -> bool:
    """Only values at points are samples of the field; moments would teach the element's error."""
    return model is not None and leaf.basis.degree >= 0


class Reader:
    """Evaluates a leaf, with a model's limited correction if there are ``clusters``. Collective."""

    def __init__(
        self,
        mesh: MeshArrays,
        leaf: Leaf,
        hosted: Placement,
        clusters: Clusters | None = None,
        model: Model | None = None,
        store: bool = False,
    ) -> None:
        self.leaf, self._probes = leaf, Probes(mesh, leaf, hosted.cells, hosted.X)
        self._numbering, self._corrector, self._global, copies = leaf.numbering, None, None, None
        if clusters is not None:
            local = isinstance(model, LocalRBFELM)
            self._corrector = Corrector(clusters, hosted, self._probes, store and local)
            self._numbering, nodes = clusters.numbering, self._corrector.nodes
            copies = np.union1d(
                nodes[nodes >= leaf.numbering.owned],
                np.arange(leaf.numbering.owned, leaf.numbering.size),
            )
            self._global = None if local else (model, clusters.graph.x, hosted.x)
        self._link = self._numbering.link(copies)

    def __call__(self, array: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """The leaf's values, (points, values), from ``u.x.array``, whose ghosts are not read.

        Adds to ``totals`` the values limited, their squared error estimates, and their number.
        """
        dtype = np.complex128 if array.dtype.kind == "c" else np.float64
        table = np.require(self.leaf.read(array), dtype, "CW").view(np.float64)
        if self._numbering.size > len(table):
            owned, table = table, np.zeros((self._numbering.size, table.shape[1]))
            table[: len(owned)] = owned
        self._link.update(table)
        values = self._probes(table)
        if self._corrector is not None:
            totals[:2] += self._corrector(table, values[:, 0], self._train(table))
            totals[2] += values.size
        return values.view(dtype).reshape(len(values), len(self.leaf.stored))

    def _train(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """s - I_h s at the points, and the held-out error, for one of the global networks."""
        if self._global is None:
            return None
        from dolfinx_nntransfer.networks.training import train

        (model, nodes, points), owned = self._global, self._numbering.owned
        network = train(nodes[:owned], table[:owned], model, self._numbering.comm)
        at_nodes = network.evaluate(nodes[: self.leaf.numbering.size])
        return network.evaluate(points) - self._probes(at_nodes)[:, 0], network.held_out_error

    def matrix(self) -> tuple[scipy.sparse.csr_array, np.ndarray]:
        """The unlimited map of one column from the nodes, and each node's global dofs. Collective."""
        matrix = self._probes.matrix(self._numbering.size)
        if self._corrector is not None:
            matrix = matrix + self._corrector.matrix(matrix.shape[0]).tocsr()
        dofs = np.zeros((self._numbering.size, self.leaf.width), np.int64)
        dofs[: self._numbering.owned] = self.leaf.global_dofs()
        self._link.update(dofs)
        return matrix, dofs
