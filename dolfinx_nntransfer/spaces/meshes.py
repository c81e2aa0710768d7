"""A dolfinx mesh as arrays."""

import functools

from mpi4py import MPI

import basix
import numpy as np
from dolfinx.mesh import Mesh

from dolfinx_nntransfer.geometry.keys import point_keys
from dolfinx_nntransfer.geometry.locator import Locator
from dolfinx_nntransfer.geometry.pullback import Cells
from dolfinx_nntransfer.geometry.reference import create_reference, lagrange
from dolfinx_nntransfer.geometry.search import cell_boxes
from dolfinx_nntransfer.geometry.vectors import add, row
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.communicators import private, reduce
from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.spaces.compat import coordinate_elements, geometry_dofmap

# Coordinates that differ by less than this many roundings, or this share of the mesh, are equal.
_ROUNDINGS = 8
_RESOLUTION = 1e-13


class MeshArrays:
    """One rank's part of a mesh, ghost cells included. Creating it is collective.

    Attributes:
        box: (low, high) of the whole mesh.
        tolerance: Distances up to this are rounding.
        regions: An index from 0 for each cell. Cells of different regions do not touch.
    """

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.comm = mesh, private(mesh.comm)
        (cmap, *others), topology = coordinate_elements(mesh), mesh.topology
        if others:
            raise NotImplementedError("meshes with several cell types are not supported")
        self.dim, self.gdim = topology.dim, mesh.geometry.dim
        if self.dim == 0:
            raise NotImplementedError("meshes of points are not supported: use fit or fit_points")
        self.cell_type, self.degree = mesh.basix_cell(), cmap.degree
        self._kind = self.cell_type, cmap.degree, basix.LagrangeVariant(cmap.variant)
        x = np.asarray(mesh.geometry.x, np.float64)
        self.cells = Cells(x, np.array(geometry_dofmap(mesh)), create_reference(*self._kind))
        self.num_owned = topology.index_map(self.dim).size_local
        self.regions = np.zeros(len(self.cells.nodes), np.int32)
        self.num_regions = 1

        self._boxes, self._degenerate, extremes = cell_boxes(self.cells)
        sign = np.repeat([-1.0, 1.0], 3)
        self.box = sign * reduce(self.comm, sign * extremes, MPI.MAX)
        self.keys = point_keys(x, self.box)
        rounding = float(np.finfo(mesh.geometry.x.dtype).eps) * np.abs(self.box).max()
        self.tolerance = float(
            max(_ROUNDINGS * rounding, _RESOLUTION * (self.box[3:] - self.box[:3]).max())
        )

    def check(self, role: str) -> None:
        """Raise if this rank's part cannot be used."""
        if not np.isfinite(self.cells.x).all():
            raise ValueError(f"the {role} mesh has coordinates that are not finite")
        if self._degenerate >= 0:
            where = self.cells.x[self.cells.nodes[self._degenerate]].mean(0)[: self.gdim].tolist()
            raise ValueError(f"the {role} mesh has a degenerate cell, with no volume, at {where}")
        if not (self.box[:3] <= self.box[3:]).all() and role == "source":
            raise ValueError("the source mesh has no cells")

    @functools.cached_property
    def node_index_map(self) -> IndexMap:
        """The index map of the geometry nodes. Collective on first use."""
        nodes = self.mesh.geometry.index_map()
        return IndexMap.create(self.comm, nodes.size_local, nodes.ghosts)

    @functools.cached_property
    def cell_index_map(self) -> IndexMap:
        """The index map of the cells. Collective on first use."""
        cells = self.mesh.topology.index_map(self.dim)
        return IndexMap.create(self.comm, cells.size_local, cells.ghosts)

    def create_locator(self, regions: np.ndarray | None = None) -> Locator:
        """Point location in the whole mesh, by default with its own regions. Collective."""
        regions = self.regions if regions is None else regions
        boxes, embedded = self._boxes[: self.num_owned], self.dim < self.gdim
        return Locator(self.comm, self.cells, boxes, self.keys, regions, self.tolerance, embedded)

    def owned_among(self, cells: np.ndarray) -> np.ndarray:
        """The owned cells that any rank lists. Collective."""
        chosen = np.zeros(len(self.regions), bool)
        chosen[cells] = True
        self.cell_index_map.scatterer().accumulate(chosen)
        return np.flatnonzero(chosen[: self.num_owned])

    def shape_functions(self, X: np.ndarray, derivatives: int = 0) -> np.ndarray:
        """The coordinate element at reference points: (derivative, point, geometry node)."""
        X = np.ascontiguousarray(X[:, : self.dim], np.float64)
        return lagrange(*self._kind).tabulate(derivatives, X)[..., 0]

    def points(self, X: np.ndarray, cells: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The image of ``X[slots[i]]`` in ``cells[i]``, (n, 3)."""
        # Exact halves and zeros give a shared point the same bits from every cell that has it.
        weights = self.shape_functions(X)[0]
        dyadic = np.round(64 * weights) / 64
        weights = np.where(np.abs(weights - dyadic) < 1e-14, dyadic, weights)
        result = np.empty((len(cells), 3))
        cells, slots = (np.require(a, np.int32, ["C", "W"]) for a in (cells, slots))
        _map_points(self.cells.x, self.cells.nodes, weights, cells, slots, result)
        return result

    def jacobians(self, X: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The derivative of the map of ``cells[i]`` at ``X[i]``, (n, gdim, dim)."""
        nodes = self.cells.x[:, : self.gdim].take(self.cells.nodes.take(cells, 0), 0)
        nodes = (nodes - nodes[:, :1]).mT
        if self.cells.reference.affine:
            return np.ascontiguousarray(nodes[:, :, 1:])
        return nodes @ self.shape_functions(X, 1)[1:].transpose(1, 2, 0)


def fingerprint(mesh: Mesh) -> int:
    """A checksum of this rank's coordinates, to notice a mesh that has moved."""
    return _checksum(mesh.geometry.x.reshape(-1).view(np.uint32))


@kernel
def _checksum(words: np.ndarray) -> np.uint64:
    total = np.uint64(0)
    for i in range(len(words)):
        word = np.uint32(words[i] + np.uint32(i) * np.uint32(0x9E3779B1))
        total += np.uint64(word) * np.uint64(np.uint32(word ^ word >> np.uint32(15) ^ 0x5BD1E995))
    return total


@kernel
def _map_points(
    x: np.ndarray,
    nodes: np.ndarray,
    weights: np.ndarray,
    cells: np.ndarray,
    slots: np.ndarray,
    result: np.ndarray,
) -> None:
    for i in range(len(cells)):
        total = (0.0, 0.0, 0.0)
        for j in range(nodes.shape[1]):
            total = add(total, weights[slots[i], j], row(x, nodes[cells[i], j]))
        result[i, 0], result[i, 1], result[i, 2] = total
