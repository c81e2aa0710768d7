"""Solving with a sub-space's mass matrix."""

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry.blocks import multiply
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.pieces import chunks
from dolfinx_nntransfer.spaces.piecewise import PiecewiseBasis, regular

# Conjugate gradients stop once the dofs would change by this share of their size.
_TOLERANCE = 1e-14
# Lagrange elements need under a hundred steps on any mesh; edge elements on needles need more.
_MOST_STEPS = 20_000


class MassSolver:
    """Cell by cell for a discontinuous element, else by conjugate gradients. All is collective.

    Tables have a row for each local node. In a *load*, a node's value is the sum of its rows on
    all ranks; in a solution, each rank has the value itself.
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
        self._scales = np.divide(1, diagonal, np.zeros_like(diagonal), where=diagonal > 0)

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
        """Conjugate gradients for one column, preconditioned by the diagonal.

        This is Chronopoulos and Gear's form, with one sum over the ranks in each step.
        """
        comm, owned = self._index_map.comm, slice(self._index_map.owned)
        solution, direction, image = np.zeros((3, *residual.shape))
        unit = float(reduce(comm, np.abs(self._scales * residual).max(initial=0), MPI.MAX))
        if not 0 < unit < np.inf:
            return solution + unit
        residual /= unit
        before, step, enough = np.inf, 1.0, None
        for _ in range(_MOST_STEPS):
            change = self._scales * residual
            response = self.collect(multiply(self._matrix, change, len(change)))
            products = [
                np.vdot(change[owned], other[owned]) for other in (change, residual, response)
            ]
            square, product, curvature = reduce(comm, products)
            enough = enough or _TOLERANCE * max(np.sqrt(square), size / unit)
            if np.sqrt(square) <= enough:
                return unit * solution
            kept, before = product / before, product
            step = product / (curvature - kept * product / step)
            direction *= kept
            direction += change
            image *= kept
            image += response
            solution += step * direction
            residual -= step * image
        raise ValueError("conserve=True cannot solve with the mass matrix: the cells are too thin")


def largest_magnitudes(comm: MPI.Comm, table: np.ndarray) -> np.ndarray:
    """For each column, over all ranks. Collective."""
    return reduce(comm, [np.abs(column).max(initial=0) for column in table.T], MPI.MAX)
