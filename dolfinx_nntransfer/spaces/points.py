"""Loose points as a target: a mesh of dimension zero, with one node on each point."""

import dataclasses
from typing import Any

import basix.ufl
import numpy as np
from dolfinx.fem import FunctionSpace

from dolfinx_nntransfer.geometry.search import Queries
from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.spaces.basis import create_basis
from dolfinx_nntransfer.spaces.meshes import MeshArrays, coordinate_error, whole_box
from dolfinx_nntransfer.spaces.subspaces import SubSpace, value_columns
from dolfinx_nntransfer.spaces.targets import Target


class PointCloud(MeshArrays):
    """One rank's points, each a cell. They have no geometry to search or to integrate over.

    Attributes:
        x: (n, 3).
    """

    def __init__(self, x: np.ndarray, index_map: IndexMap) -> None:
        """Collective."""
        self.comm, self.cell_index_map, self.dim = index_map.comm, index_map, 0
        self.x, self.num_owned = np.asarray(x, np.float64), index_map.owned
        self.rounding = coordinate_error(np.result_type(x, np.float32))
        self.regions, self.num_regions = np.zeros(len(x), np.int32), 1
        low, high = (
            [f(x, initial=i) for x in self.x.T] for f, i in ((np.min, np.inf), (np.max, -np.inf))
        )
        self.box = whole_box(self.comm, (*low, *high))

    def check(self, role: str) -> None:
        """Raise if this rank's points cannot be used."""
        if not np.isfinite(self.x).all():
            raise ValueError("the points have coordinates that are not finite")


@dataclasses.dataclass(frozen=True, eq=False)
class PointValues(SubSpace):
    """All values of a field at the points. ``root`` is None unless a dolfinx space holds them."""

    def global_dofs(self) -> np.ndarray:
        first, count = self.index_map.start * self.width, self.index_map.owned * self.width
        return np.arange(first, first + count).reshape(-1, self.width)


def create_point_values(cloud: PointCloud, space: FunctionSpace | int) -> PointValues:
    """For a space on a point mesh, or for an array with so many columns. Collective."""
    root: Any = None
    if isinstance(space, int):
        columns, nodes, index_map = np.arange(space), np.arange(len(cloud.x)), cloud.cell_index_map
    else:
        root, nodes, dofs = space, space.dofmap.list[:, 0], space.dofmap.index_map
        if root.ufl_element().is_mixed or len(root.component()):
            raise NotImplementedError("on a mesh of points, collapse mixed spaces and sub-spaces")
        columns = value_columns(root.ufl_element(), root.value_shape)
        index_map = IndexMap.create(cloud.comm, dofs.size_local, dofs.ghosts)
    # Any element with one node in a cell describes them.
    basis = create_basis(basix.ufl.element("DG", "interval", 0))
    width, components = int(columns.max()) + 1, np.arange(len(columns))
    return PointValues(root, (), basis, width, components, columns, nodes[:, None], None, index_map)


class PointTarget(Target):
    """Each point is computed by its owner."""

    def _choose(self, mesh: Any, cells: np.ndarray) -> tuple[np.ndarray, Queries]:
        cells = mesh.owned_among(cells)
        cells = cells[self.subspace.cell_nodes[cells, 0].argsort(kind="stable")]
        x = mesh.x.take(cells, 0)
        return self.subspace.cell_nodes[cells, 0], Queries(x, np.zeros_like(x), mesh.regions[cells])
