"""A discontinuous field has several dofs at one place. The network is fitted to their mean."""

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.reconstruction.fits import Problem


class Averaging:
    """The symmetric map that gives each node the mean of the dofs at its place.

    Attributes:
        at_sites: The finite element function at the sites, (sites, nodes).
    """

    def __init__(self, problem: Problem) -> None:
        graph, points, order = problem.graph, problem.points, problem.members.items
        self._places, size = graph.coincident, len(graph.coincident)
        shares = 1 / np.bincount(self._places)[self._places]
        self._means = scipy.sparse.csc_array(
            (shares, self._places, np.arange(size + 1)), (size, size)
        )
        nodes = graph.cell_nodes[points.cells[order]]
        entries = (
            points.basis[order].ravel(),
            nodes.ravel(),
            nodes.shape[1] * np.arange(len(nodes) + 1),
        )
        self.at_sites = scipy.sparse.csr_array(entries, (len(nodes), size))

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """On (nodes, columns). As differences, so that equal values stay."""
        first = table.take(self._places, 0)
        return first + (self._means @ (table - first)).take(self._places, 0)

    def after(self, matrix: scipy.sparse.csr_array, rows: np.ndarray) -> scipy.sparse.csr_array:
        """A matrix, (points, nodes), in which some rows read the means."""
        chosen = np.zeros(matrix.shape[0])
        chosen[rows] = 1
        averaged = scipy.sparse.diags_array(chosen) @ matrix @ self._means.tocsr()[self._places]
        return (averaged + scipy.sparse.diags_array(1 - chosen) @ matrix).tocsr()
