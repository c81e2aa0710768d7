"""The change of a flux that is least in L2, given its divergence and its dofs on walls.

It must be the least: cheaper changes add energy, and grow over repeated transfers. Each cell gets
its own copy x of its dofs, which leaves one Poisson-like problem for multipliers on the facets:

    x = L r + Z C^T m,    C Z C^T m = g - C L r

Here D x = r are a cell's moments of the divergence, L solves that, and Z is the inverse mass matrix
among fields without divergence. C x is a shared dof's jump, or a wall's dof, which is to be g.
"""

from typing import Any

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.spaces.stars import Incidence

# A body whose walls are all given leaves the pressure's constant open. A reaction term of this
# share of the slowest mode settles it, and spreads any imbalance of the whole body evenly.
_REACTION = 1e-6
# Each pass reduces the error by the solver's tolerance or by the reaction's share.
_TOLERANCE, _PASSES = 1e-10, 2


def block_matrix(
    blocks: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> scipy.sparse.csr_array:
    """The sum of blocks, (n, a, b), in the rows (n, a) and columns (n, b)."""
    rows, columns = np.broadcast_arrays(rows[:, :, None], columns[:, None])
    return scipy.sparse.csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())), shape)


class LeastChange:
    """Every call is collective. Tables have a row for each local node, and agree between ranks.

    Attributes:
        divergence: D, from a table to a row for each moment of each cell.
    """

    def __init__(
        self,
        index_map: IndexMap,
        nodes: np.ndarray,
        masses: np.ndarray,
        moments: np.ndarray,
        outflows: np.ndarray,
        volumes: np.ndarray,
        walls: np.ndarray,
    ) -> None:
        """For some owned cells.

        Args:
            index_map: Of the nodes.
            nodes: (cells, dofs).
            masses: (cells, dofs, dofs).
            moments: (cells, moments, dofs): D.
            outflows: (cells, dofs): each basis function's net flux out of the cell.
            volumes: The cells', over the square of the body's size.
            walls: A mask of the local nodes that are given.
        """
        self._scatterer, self._walls = index_map.scatterer(), walls[:, None]
        count, terms, size = *moments.shape[:2], index_map.size
        rows = np.arange(count * terms).reshape(count, terms)
        self.divergence = block_matrix(moments, rows, nodes, (rows.size, size))
        inverses = np.linalg.inv(masses)
        spread = inverses @ moments.mT
        reaction = _REACTION * volumes[:, None, None] * np.eye(terms)
        self._lift = spread @ np.linalg.inv(moments @ spread + reaction)
        self._free = inverses - self._lift @ spread.mT

        cells, incidence = (
            IndexMap.create(index_map.comm, count, np.empty(0)),
            Incidence(nodes, index_map),
        )
        names = cells.start + np.arange(count, dtype=float)
        copies = incidence.to_items(np.ones((1, count)))[0]
        tied = (copies > 1) | walls
        last = incidence.to_items(names[None], True)[0]
        signs = np.where(last[nodes] == names[:, None], 1.0, -1.0) * tied[nodes]
        places = nodes.ravel(), np.arange(nodes.size)
        self._jumps, self._means = (
            scipy.sparse.csr_array((entries.ravel(), places), (size, nodes.size))
            for entries in (signs, 1 / copies[nodes])
        )
        matrix = block_matrix(
            signs[:, :, None] * self._free * signs[:, None], nodes, nodes, (size, size)
        )
        constant = self._collect(self._jumps @ (outflows / copies[nodes]).reshape(-1, 1))
        self._solve = _Multigrid(matrix, index_map, tied, constant[:, 0])

    def __call__(self, lacking: np.ndarray, on_walls: np.ndarray) -> np.ndarray:
        """From r, and a table that has g on the walls."""
        change = np.zeros_like(on_walls)
        for _ in range(_PASSES):
            x = _each(self._lift, lacking - self.divergence @ change)
            multipliers = self._solve(
                self._walls * (on_walls - change) - self._collect(self._jumps @ x)
            )
            self._scatterer.update(multipliers)
            x += _each(self._free, self._jumps.T @ multipliers)
            change += self._collect(self._means @ x)
        return np.where(self._walls, on_walls, change)

    def transpose(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """To the two arguments of the call."""
        lacking = np.zeros((self.divergence.shape[0], table.shape[1]))
        on_walls = np.zeros_like(table)
        for _ in range(_PASSES):
            x = self._means.T @ (table - on_walls - self._collect(self.divergence.T @ lacking))
            multipliers = self._solve(self._collect(self._jumps @ _each(self._free, x)))
            self._scatterer.update(multipliers)
            lacking += _each(self._lift.mT, x - self._jumps.T @ multipliers)
            on_walls += self._walls * multipliers
        return lacking, on_walls

    def _collect(self, load: np.ndarray) -> np.ndarray:
        self._scatterer.accumulate(load)
        self._scatterer.update(load)
        return load


def _each(blocks: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A block-diagonal matrix, (n, a, b), times (n b, columns)."""
    count, height, width = blocks.shape
    return (blocks @ rows.reshape(count, width, rows.shape[1])).reshape(
        count * height, rows.shape[1]
    )


class _Multigrid:
    """PETSc's conjugate gradients and algebraic multigrid, for the sum of all ranks' matrices."""

    def __init__(
        self, local: scipy.sparse.csr_array, nodes: IndexMap, used: np.ndarray, smooth: np.ndarray
    ) -> None:
        """On the ``used`` nodes. The matrix nearly annihilates ``smooth``."""
        from petsc4py import PETSc

        comm: Any = nodes.comm
        self._used = np.flatnonzero(used[: nodes.owned])
        numbers = np.full(nodes.size, -1, PETSc.IntType)  # PETSc skips negative indices.
        unknowns = IndexMap.create(comm, len(self._used), np.empty(0))
        self._empty = not unknowns.starts[-1]
        if self._empty:
            return
        numbers[self._used] = unknowns.start + np.arange(len(self._used))
        nodes.scatterer().update(numbers)
        entries = local.tocoo()
        matrix: Any = PETSc.Mat().create(comm)
        matrix.setSizes(2 * [(len(self._used), None)])
        matrix.setType("aij")
        matrix.setPreallocationCOO(numbers[entries.row], numbers[entries.col])
        matrix.setValuesCOO(entries.data.astype(PETSc.ScalarType))
        matrix.setOption(PETSc.Mat.Option.SPD, True)
        self._given, self._found = matrix.createVecs()
        mode = self._given.duplicate()
        mode.array[:] = smooth[self._used]
        mode.normalize()
        matrix.setNearNullSpace(PETSc.NullSpace().create(vectors=[mode], comm=comm))
        self._solver: Any = PETSc.KSP().create(comm)
        self._solver.setOptionsPrefix("dolfinx_nntransfer_")  # Users' options are not meant for it.
        self._solver.setOperators(matrix)
        self._solver.setType("cg")
        self._solver.getPC().setType("gamg")
        self._solver.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)  # type: ignore[arg-type]
        self._solver.setTolerances(rtol=_TOLERANCE, atol=0, divtol=1e30)

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """The solution on the owned nodes."""
        solution = np.zeros_like(table)
        for c, column in enumerate([] if self._empty else table[self._used].T):
            self._given.array[:] = np.abs(column)
            if not (unit := self._given.max()[1]) > 0:
                continue
            self._given.array[:] = column / unit
            self._solver.solve(self._given, self._found)
            if (reason := self._solver.getConvergedReason()) < 0:
                raise ValueError(
                    f"conserve=True could not balance the fluxes: PETSc stopped for reason {reason}"
                )
            solution[self._used, c] = unit * self._found.array_r.real
        return solution
