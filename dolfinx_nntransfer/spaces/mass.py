"""Solving with a sub-space's mass matrix."""

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry.blocks import multiply
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.piecewise import PiecewiseBasis, chunks, regular

# Conjugate gradients stop once no dof would change by more than this share of the largest.
_TOLERANCE = 1e-14
# Lagrange elements need under a hundred steps on any mesh; edge elements on needles need more.
_MOST_STEPS = 20_000


class MassSolver:
    """Cell by cell for a discontinuous element, else by conjugate gradients. All is collective.

    Tables have a row for each local node. In a *load*, a node's value is the sum of its rows on
    all ranks; in a solution, each rank has the value itself.

    Attributes:
        scales: (local nodes, 1): one over the diagonal, unless the element is discontinuous.
    """

    def __init__(self, basis: PiecewiseBasis, active: np.ndarray | None = None) -> None:
        """Over all pieces, or those of the ``active`` cells. Other nodes get zero."""
        pieces, element = basis.pieces, basis.subspace.basis
        self._index_map = index_map = basis.subspace.index_map
        self._scatterer = index_map.scatterer()
        self._direct, matrix = element.broken and not element.constant, basis.create_sum(0)
        diagonal = np.zeros(index_map.size)
        for part in chunks(len(pieces.cells)):
            (masses, which), cells = basis.masses(part), pieces.cells[part]
            volumes, firsts = (
                pieces.volumes[part, None, None],
                np.flatnonzero(np.diff(cells, prepend=-1)),
            )
            if self._direct and len(firsts) == len(cells):
                local = np.linalg.inv(masses).take(which, 0) / volumes
            else:
                local = masses.take(which, 0) * volumes
                if len(firsts) < len(cells):
                    local = local.reshape(len(firsts), -1, *local.shape[1:]).sum(1)
                local = np.linalg.inv(local) if self._direct else local
            nodes = basis.nodes[part].take(firsts, 0)
            if active is not None and not (used := active[cells[firsts]]).all():
                local, nodes = local[used], nodes[used]
            matrix.add(regular(nodes, local), nodes)
            np.add.at(diagonal, nodes.ravel(), local.diagonal(0, 1, 2).ravel())
        self._matrix = matrix.finish()  # Its inverse, if that is direct.
        diagonal = self.collect(diagonal[:, None])
        self.scales = np.divide(1, diagonal, np.zeros_like(diagonal), where=diagonal > 0)

    def collect(self, load: np.ndarray) -> np.ndarray:
        """Give every rank the sums of a load, in place."""
        self._scatterer.accumulate(load)
        self._scatterer.update(load)
        return load

    def __call__(self, load: np.ndarray, sizes: np.ndarray | float = 0.0) -> np.ndarray:
        """The solution, to rounding of its own size, or of each column's ``sizes`` if larger."""
        load = self.collect(load)
        if self._direct:
            solution = multiply(self._matrix, load, len(load))
            self._scatterer.update(solution)
            return solution
        sizes = np.broadcast_to(sizes, load.shape[1])
        return np.hstack([self._iterate(load[:, [c]], size) for c, size in enumerate(sizes)])

    def _iterate(self, residual: np.ndarray, size: float) -> np.ndarray:
        """Conjugate gradients for one column, preconditioned by the diagonal."""
        comm, owned = self._index_map.comm, slice(self._index_map.owned)
        solution, direction, before = np.zeros_like(residual), np.zeros_like(residual), 1.0
        unit = float(reduce(comm, np.abs(self.scales * residual).max(initial=0), MPI.MAX))
        if not 0 < unit < np.inf:
            return solution + unit
        residual /= unit
        for _ in range(_MOST_STEPS):
            change = self.scales * residual
            largest = reduce(comm, max(change.max(initial=0), -change.min(initial=0)), MPI.MAX)
            if largest <= _TOLERANCE * max(1, size / unit):
                return unit * solution
            product = float(reduce(comm, np.vdot(change[owned], residual[owned])))
            direction *= product / before
            direction += change
            image, before = self.collect(multiply(self._matrix, direction, len(residual))), product
            step = product / reduce(comm, np.vdot(direction[owned], image[owned]))
            solution += step * direction
            residual -= step * image
        raise ValueError("conserve=True cannot solve with the mass matrix: the cells are too thin")


def largest_magnitudes(comm: MPI.Comm, table: np.ndarray) -> np.ndarray:
    """For each column, over all ranks. Collective."""
    return reduce(comm, [np.abs(column).max(initial=0) for column in table.T], MPI.MAX)
