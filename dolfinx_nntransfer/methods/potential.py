"""The least change of fluxes that gives each cell its balance: one Poisson problem on the cells."""

from typing import Any

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.parallel.index_map import IndexMap

# A body whose walls are all given leaves the potential's constant open. A reaction term of this
# share of the slowest mode settles it, and spreads any imbalance of the whole body evenly.
_REACTION = 1e-6
# Each pass reduces the error by this factor or by the reaction's.
_TOLERANCE, _PASSES = 1e-6, 3


class Potential:
    """Solves (D W D^T) p = r for a value in each cell; the change is W D^T p. All is collective."""

    def __init__(
        self,
        outflows: scipy.sparse.csr_array,
        weights: np.ndarray,
        nodes: IndexMap,
        volumes: np.ndarray,
    ) -> None:
        """From D, (cells, local nodes), the diagonal W, and the cells' volumes over a length²."""
        from petsc4py import PETSc

        self._outflows, self._weights, self._scatterer = outflows, weights, nodes.scatterer()
        cells, entries = IndexMap.create(nodes.comm, len(volumes), np.empty(0)), outflows.tocoo()
        where = nodes.to_global(entries.col), cells.start + entries.row.astype(np.int64)
        comm: Any = nodes.comm
        gradient: Any = PETSc.Mat().create(comm)
        gradient.setSizes([(nodes.owned, None), (cells.owned, None)])
        gradient.setType("aij")
        gradient.setPreallocationCOO(*(indices.astype(PETSc.IntType) for indices in where))
        values = entries.data * np.sqrt(weights[entries.col, 0])
        gradient.setValuesCOO(values.astype(PETSc.ScalarType))
        matrix = gradient.transposeMatMult(gradient)
        gradient.destroy()
        self._given, self._found = matrix.createVecs()
        self._given.array[:] = _REACTION * volumes
        matrix.setDiagonal(self._given, PETSc.InsertMode.ADD_VALUES)
        matrix.setOption(PETSc.Mat.Option.SPD, True)
        self._solver: Any = PETSc.KSP().create(comm)
        self._solver.setOptionsPrefix("dolfinx_nntransfer_")  # Users' options are not meant for it.
        self._solver.setOperators(matrix)
        self._solver.setType("cg")
        self._solver.getPC().setType("gamg")
        self._solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)  # type: ignore[arg-type]
        self._solver.setTolerances(rtol=_TOLERANCE, atol=0, divtol=1e30)

    def __call__(self, lacking: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From r, (cells, columns), to p and the change at each local node."""
        potential, change = np.zeros_like(lacking), np.zeros((len(self._weights), lacking.shape[1]))
        for _ in range(_PASSES):
            step = np.stack([self._solve(r) for r in (lacking - self._outflows @ change).T], axis=1)
            slope = self._outflows.T @ step
            self._scatterer.accumulate(slope)
            self._scatterer.update(slope)
            potential += step
            change += self._weights * slope
        return potential, change

    def _solve(self, lacking: np.ndarray) -> np.ndarray:
        self._given.array[:] = np.abs(lacking)
        unit = self._given.max()[1]
        if not unit > 0:
            return np.zeros_like(lacking)
        self._given.array[:] = lacking / unit
        self._solver.solve(self._given, self._found)
        if self._solver.getConvergedReason() < 0:
            raise ValueError(
                "conserve=True could not balance the fluxes: PETSc's solver stopped with reason "
                f"{self._solver.getConvergedReason()}"
            )
        return unit * self._found.array_r.real
