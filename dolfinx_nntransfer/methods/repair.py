"""Putting lost mass back near where it was lost, within bounds."""

import functools
from typing import Any

from mpi4py import MPI

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.parallel.index_map import Scatterer
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.quadrature import element_rule
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# Neighbouring gains and losses cancel over this many cells: more keeps a smooth field more
# accurate, fewer keeps the repair more local.
_SMOOTHING = 4
# What does not fit within the bounds moves on by one cell, at most this often.
_MOVES = 8
# A total that is off by this share of the field's absolute integral is a failure.
_TOLERANCE = 1e-12


def summation(groups: np.ndarray, weights: np.ndarray, count: int) -> scipy.sparse.csc_array:
    """The matrix of weighted sums over each of ``count`` groups."""
    starts = np.arange(len(groups) + 1)
    return scipy.sparse.csc_array((weights, groups, starts), shape=(count, len(groups)))


class _Map:
    """A sparse map between cells and the items that they share."""

    def __init__(
        self, items: np.ndarray, entries: np.ndarray, size: int, scatterer: Scatterer
    ) -> None:
        """From an entry for each item of each cell."""
        data = np.broadcast_to(entries, items.shape).astype(float).ravel()
        starts = np.arange(len(items) + 1) * items.shape[1]
        self.matrix = scipy.sparse.csr_array((data, items.ravel(), starts), (len(items), size))
        self._transpose, self._scatterer = self.matrix.T, scatterer

    def __matmul__(self, values: np.ndarray) -> np.ndarray:
        """Sum values of items into cells."""
        return self.matrix @ values

    def collect(self, values: np.ndarray) -> np.ndarray:
        """Sum values of cells into items, over all ranks. Collective."""
        sums = self._transpose @ values
        self._scatterer.accumulate(sums)
        self._scatterer.update(sums)
        return sums


class _Incidence:
    """Cells against the nodes or vertices that they share, across ranks.

    Attributes:
        regions: For each item; -1 if it is in several or none, and then it takes no part.
    """

    def __init__(
        self, items: np.ndarray, regions: np.ndarray, size: int, scatterer: Scatterer
    ) -> None:
        """``regions`` is -1 for cells that take no part."""
        self.map = functools.partial(_Map, items, size=size, scatterer=scatterer)
        everything = self.map((regions >= 0)[:, None])
        count, total, squares = everything.collect(regions[:, None] ** np.arange(3.0)).T
        alone = (count > 0) & (total**2 == count * squares)
        self.regions = np.where(alone, total / np.maximum(count, 1), -1).astype(int)
        self.free = self.map((regions >= 0)[:, None] & alone[items])


class Repair:
    """Changes the nodes of a sub-space on the chosen cells. Every call is collective."""

    def __init__(
        self, mesh: MeshArrays, subspace: SubSpace, cells: np.ndarray, bounds: tuple[float, float]
    ) -> None:
        self._comm, self._bounds, self._scatterer = (
            mesh.comm,
            bounds,
            subspace.index_map.scatterer(),
        )
        regions, owned = np.full(mesh.num_owned, -1), slice(mesh.num_owned)
        regions[cells] = mesh.regions[cells]
        corners, vertices = (
            mesh.cells.nodes[owned, : mesh.cells.reference.corners],
            mesh.node_index_map,
        )
        self._hubs = _Incidence(corners, regions, vertices.size, vertices.scatterer())
        self._nodes = nodes = _Incidence(
            subspace.cell_nodes[owned], regions, subspace.index_map.size, self._scatterer
        )

        rule = element_rule(mesh, subspace.basis, cells, subspace.basis.superdegree)
        masses = np.zeros(subspace.cell_nodes[owned].shape)
        masses[cells] = (
            rule.weights.reshape(-1, len(rule.X)) @ subspace.basis.tabulate(rule.X)[..., 0]
        )
        self._masses = nodes.map(masses)
        self._integrals = (
            summation(regions.clip(0), regions >= 0, mesh.num_regions) @ self._masses.matrix
        ).tocsr()
        # Only nodes with a positive integral carry mass on; P2's vertices have none.
        carries = (masses > 1e-9 * masses.sum(1, keepdims=True)) & (
            nodes.regions[subspace.cell_nodes[owned]] >= 0
        )
        self._carriers = nodes.map(masses * carries)
        self._carried = self._carriers.collect(np.ones((len(masses), 1)))
        self._volumes = nodes.free.collect(masses.sum(1, keepdims=True))
        self._corner_counts = self._hubs.free.matrix.sum(1)[:, None]

    def spread(self, nodes: np.ndarray | slice, rows: np.ndarray) -> np.ndarray:
        """Rows for all local nodes, from those of some owned ones."""
        table = np.zeros((len(self._volumes), rows.shape[1]))
        table[nodes] = rows
        self._scatterer.update(table)
        return table

    def __call__(
        self,
        table: np.ndarray,
        defects: np.ndarray,
        totals: np.ndarray,
        low: np.ndarray,
        high: np.ndarray,
    ) -> None:
        """Add the cells' defects to ``table``, and meet each region's total.

        Values stay between ``low`` and ``high`` if the totals allow it, and always within bounds.
        """
        nodes, activity = self._nodes, np.abs(defects)
        low, high = np.clip([low, high], *self._bounds)
        for _ in range(_SMOOTHING):
            defects = self._share(defects, activity)
        table += _ratio(nodes.free.collect(defects), self._volumes)

        for sign, bound in (-1, low), (1, high):
            for _ in range(_MOVES):
                excess = np.maximum(sign * (table - bound), 0)
                if not reduce(self._comm, excess.any(), MPI.LOR):
                    break
                table -= sign * excess
                room = np.maximum(sign * (bound - table), 0)
                cell_room = self._carriers @ room
                filled = _ratio(self._share(self._masses @ excess, cell_room), cell_room)
                table += sign * room * _ratio(self._carriers.collect(filled), self._carried)
        np.clip(table, low, high, out=table)

        # What is left goes where there were defects; then, as between two polygons for one
        # curve, in proportion to the values; at last wherever there is room.
        size = np.maximum(np.abs(totals), reduce(self._comm, abs(self._integrals) @ np.abs(table)))
        density = _ratio(nodes.free.collect(activity), self._volumes)
        self._settle(table, totals, density, low, high)
        self._settle(table, totals, np.abs(table), *self._bounds)
        scale = np.maximum(high - low, np.maximum(np.abs(low), np.abs(high)))
        self._settle(table, totals, 1e3 * scale * (self._carried > 0), *self._bounds)
        if (np.abs(totals - reduce(self._comm, self._integrals @ table)) > _TOLERANCE * size).any():
            raise ValueError(
                "conserve=True cannot restore the integral: the bounds leave no room for it, or a "
                "region has no dof of its own"
            )

    def _share(self, mass: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Cells give their mass to their vertices, which give it to cells by weight."""
        hubs = self._hubs
        given = hubs.free.collect(_ratio(mass, self._corner_counts))
        taken = weights * (hubs.free @ _ratio(given, hubs.free.collect(weights)))
        return np.where(self._corner_counts > 0, taken, mass)

    def _settle(
        self, table: np.ndarray, totals: np.ndarray, most: np.ndarray, low: Any, high: Any
    ) -> None:
        """Move the nodes of each region towards its total, each by one share of ``most``."""
        regions = self._nodes.regions
        missing = totals - reduce(self._comm, self._integrals @ table)
        direction = np.sign(missing).take(regions, 0) * (regions >= 0)[:, None]
        steps = np.clip(table + direction * most, low, high) - table
        shares = np.clip(_ratio(missing, reduce(self._comm, self._integrals @ steps)), 0, 1)
        np.clip(table + shares.take(regions, 0) * steps, low, high, out=table)


def _ratio(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a / b, and zero where b is zero or too small to divide by."""
    return np.divide(a, b, out=np.zeros_like(a), where=np.abs(b) > 1e-290)
