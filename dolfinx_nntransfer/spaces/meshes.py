"""A dolfinx mesh as arrays."""

import functools
from typing import Any

from mpi4py import MPI

import numpy as np
from dolfinx.mesh import Mesh

from dolfinx_nntransfer.geometry.boundary import Parts
from dolfinx_nntransfer.geometry.boxes import cell_boxes
from dolfinx_nntransfer.geometry.keys import point_keys
from dolfinx_nntransfer.geometry.locator import Locator
from dolfinx_nntransfer.geometry.pullback import Cells
from dolfinx_nntransfer.geometry.reference import (
    Reference,
    create_reference,
    in_double,
    shape_functions,
    vertices_first,
)
from dolfinx_nntransfer.geometry.search import Searchable
from dolfinx_nntransfer.geometry.validity import find_defects, link_sums
from dolfinx_nntransfer.geometry.vectors import add, greater, lesser, row
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.communicators import private, reduce
from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.spaces.compat import coordinate_elements, geometry_dofmap

# The error of a coordinate: roundings when it is stored, and in double precision on the way there.
_STORED, _COMPUTED = 2, 6 * np.finfo(float).eps


class MeshArrays:
    """One rank's part of a mesh, ghost cells included. Creating it is collective.

    Attributes:
        cells: With the vertices first among each cell's nodes, whatever the coordinate element.
        box: (low, high) of the whole mesh.
        rounding: The relative error of a coordinate.
        tolerance: The largest such error in the mesh, as a distance.
        regions: An index from 0 for each cell. Cells of different regions do not touch.
    """

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.comm, topology = mesh, private(mesh.comm), mesh.topology
        if len(coordinate_elements(mesh)) > 1:
            raise NotImplementedError("meshes with several cell types are not supported")
        self.dim, self.gdim = topology.dim, mesh.geometry.dim
        if self.dim == 0:
            raise NotImplementedError("meshes of points are not supported: use fit or fit_points")
        dtype = mesh.geometry.x.dtype
        self._key = mesh.ufl_domain().ufl_coordinate_element(), dtype
        self._element, self._order, reference = _coordinate_map(*self._key)
        self.cell_type, self.degree = mesh.basix_cell(), self._element.embedded_superdegree
        x, nodes = np.asarray(mesh.geometry.x, np.float64), geometry_dofmap(mesh)
        in_order = self._order.tolist() == list(range(nodes.shape[1]))
        self.cells = Cells(
            x,
            np.require(nodes if in_order else nodes.take(self._order, 1), requirements=["C", "W"]),
            reference,
        )
        self.num_owned = topology.index_map(self.dim).size_local
        self.regions = np.zeros(len(self.cells.nodes), np.int32)
        self.num_regions = 1

        low, high = _extremes(x)
        self.box = whole_box(self.comm, low + high)
        self.keys = point_keys(x, self.box)
        self.rounding = coordinate_error(dtype)
        self.tolerance = float(self.rounding * np.abs(self.box).max())

    @property
    def owned_cells(self) -> Cells:
        """The cells without the ghosts."""
        return self.cells._replace(nodes=self.cells.nodes[: self.num_owned])

    @functools.cached_property
    def boxes(self) -> np.ndarray:
        """(low, high) of each cell, (cells, 6)."""
        return cell_boxes(self.cells)

    def check(self, role: str) -> None:
        """Raise if this rank's part cannot be used. See also `folds`."""
        if not np.isfinite(self.cells.x).all():
            raise ValueError(f"the {role} mesh has coordinates that are not finite")
        kinds = "degenerate cell, with no volume", "tangled cell, whose Jacobian changes sign"
        for kind, cell in zip(kinds, find_defects(self.cells, role == "source")):
            if cell >= 0:
                where = self.cells.x[self.cells.nodes[cell]].mean(0)[: self.gdim].tolist()
                raise ValueError(f"the {role} mesh has a {kind}, at {where}")
        if not (self.box[:3] <= self.box[3:]).all() and role == "source":
            raise ValueError("the source mesh has no cells")

    def folds(self) -> ValueError | None:
        """An error if simplices lie on one side of their common facet, else None. Collective."""
        if self.dim < self.gdim or self.cells.reference.corners > self.dim + 1:
            return None
        sums, scatterer = link_sums(self.owned_cells, self.keys), self.node_index_map.scatterer()
        theirs = scatterer.exchange.forward(sums.take(scatterer.items, 0))
        for column, operation in enumerate((np.add, np.bitwise_xor)):
            operation.at(sums[:, column], scatterer.owned, theirs[:, column])
        signed, unsigned = sums[: self.node_index_map.owned].T
        for vertex in np.flatnonzero((signed != 0) & (unsigned == 0)):
            where = self.cells.x[vertex, : self.gdim].tolist()
            return ValueError(f"the source mesh has tangled cells, which overlap round {where}")
        return None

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
        magnitude = float(np.abs(self.box).max())
        space = Searchable(self.owned_cells, self.keys, regions, self.rounding, magnitude)
        return Locator(space, self.node_index_map, self.gdim)

    def parts(self) -> Parts:
        """The owned cells, to match their vertices, edges and facets across ranks. Collective."""
        return Parts(self.owned_cells, self.regions, self.node_index_map)

    def owned_among(self, cells: np.ndarray) -> np.ndarray:
        """The owned cells that any rank lists. Collective."""
        chosen = np.zeros(len(self.regions), bool)
        chosen[cells] = True
        self.cell_index_map.scatterer().accumulate(chosen)
        return np.flatnonzero(chosen[: self.num_owned])

    def shape_functions(self, X: np.ndarray, derivatives: int = 0) -> np.ndarray:
        """The coordinate element at reference points: (derivative, point, geometry node)."""
        return shape_functions(self._element, X[:, : self.dim], derivatives).take(self._order, 2)

    def points(self, X: np.ndarray, cells: np.ndarray, slots: np.ndarray) -> np.ndarray:
        """The image of ``X[slots[i]]`` in ``cells[i]``, (n, 3)."""
        X = np.asarray(X[:, : self.dim], np.float64)
        weights = _point_weights(*self._key, X.tobytes())
        result = np.empty((len(cells), 3))
        cells, slots = np.ascontiguousarray(cells, np.int32), np.ascontiguousarray(slots, np.int32)
        _map_points(self.cells.x, self.cells.nodes, weights, cells, slots, result)
        return result

    def jacobians(self, X: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The derivative of the map of ``cells[i]`` at ``X[i]``, (n, gdim, dim)."""
        nodes = self.cells.x[:, : self.gdim].take(self.cells.nodes.take(cells, 0), 0)
        nodes = (nodes - nodes[:, :1]).mT
        if self.cells.reference.affine:
            return np.ascontiguousarray(nodes[:, :, 1:])
        return nodes @ self.shape_functions(X, 1)[1:].transpose(1, 2, 0)


def whole_box(comm: MPI.Comm, box: tuple[float, ...]) -> np.ndarray:
    """The box (low, high), (6,), round those of all ranks. Collective."""
    sign = np.array([-1.0, -1.0, -1.0, 1.0, 1.0, 1.0])
    return sign * reduce(comm, sign * box, MPI.MAX)


def coordinate_error(dtype: np.dtype) -> float:
    """The relative error of a coordinate that is stored in this type."""
    return float(_STORED * np.finfo(dtype).eps + _COMPUTED)


@functools.cache
def _coordinate_map(element: Any, dtype: np.dtype) -> tuple[Any, np.ndarray, Reference]:
    """From a mesh's UFL element: the basix element, the order of its nodes, and its tables."""
    element = in_double(element.basix_element)
    return element, vertices_first(element), create_reference(element)


@functools.lru_cache(maxsize=64)
def _point_weights(ufl_element: Any, dtype: np.dtype, points: bytes) -> np.ndarray:
    """A coordinate element at reference points, (points, geometry nodes).

    Exact halves and zeros give a shared point the same bits from every cell that has it.
    """
    element, order, reference = _coordinate_map(ufl_element, dtype)
    X = np.frombuffer(points).reshape(-1, reference.dim).copy()
    weights = shape_functions(element, X, 0)[0].take(order, 1)
    dyadic = np.round(64 * weights) / 64
    return np.where(np.abs(weights - dyadic) < 1e-14, dyadic, weights)


def fingerprint(mesh: Mesh) -> int:
    """A checksum of this rank's coordinates, to notice a mesh that has moved."""
    return _checksum(mesh.geometry.x.reshape(-1).view(np.uint32))


@kernel
def _extremes(x: np.ndarray) -> tuple[tuple, tuple]:
    """The least and the greatest of each column of x, (n, 3)."""
    low, high = (np.inf, np.inf, np.inf), (-np.inf, -np.inf, -np.inf)
    for i in range(len(x)):
        low, high = lesser(low, row(x, i)), greater(high, row(x, i))
    return low, high


@kernel
def _checksum(words: np.ndarray) -> np.uint64:
    """A sum of hashes of each 32-bit word and its place."""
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
    """``result[i] = sum_j weights[slots[i], j] x[nodes[cells[i], j]]``, (n, 3)."""
    for i in range(len(cells)):
        total = (0.0, 0.0, 0.0)
        for j in range(nodes.shape[1]):
            node = np.uint32(nodes[np.uint32(cells[i]), j])
            total = add(total, weights[np.uint32(slots[i]), j], row(x, node))
        result[i, 0], result[i, 1], result[i, 2] = total
