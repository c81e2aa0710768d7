"""The two ends of a transfer: what it was made for, and the arrays of what a call passes."""

import math
from typing import Any

from mpi4py import MPI

import numpy as np
from dolfinx.fem import Function, FunctionSpace

from dolfinx_nntransfer.parallel.communicators import private
from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.spaces.compat import geometry_dofmap
from dolfinx_nntransfer.spaces.expressions import Sampler, create_boundary, mesh_of, on_boundary
from dolfinx_nntransfer.spaces.meshes import MeshArrays, fingerprint
from dolfinx_nntransfer.spaces.points import PointCloud, create_point_values
from dolfinx_nntransfer.spaces.stacks import Field, first_equal
from dolfinx_nntransfer.spaces.subspaces import SubSpace, create_subspaces
from dolfinx_nntransfer.transfer.regions import read_tags


class Spaces:
    """Function spaces on one mesh. An expression stands for the space in which it is sampled.

    Attributes:
        comm: The mesh's own communicator.
        shapes: The shape of each one's values.
        fields: Their dofs, after `create_mesh`. Equal spaces have the same object.
        sampled: Whether there is an expression among them.
    """

    def __init__(self, role: str, items: list[Any]) -> None:
        meshes = [V.mesh if isinstance(V, FunctionSpace) else mesh_of(V) for V in items]
        if any(mesh._cpp_object is not meshes[0]._cpp_object for mesh in meshes):
            raise ValueError(f"all {role}s of one call must be on the same mesh")
        facets = {not isinstance(V, FunctionSpace) and on_boundary(V) for V in items}
        if len(facets) > 1:
            raise ValueError("expressions on the boundary need a call apart from other sources")
        self._role, self._items, self._mesh, self._on_boundary = role, items, meshes[0], any(facets)
        self.comm, self.gdim = self._mesh.comm, self._mesh.geometry.dim
        self.sampled = not all(isinstance(V, FunctionSpace) for V in items)
        self.shapes = [
            V.value_shape if isinstance(V, FunctionSpace) else V.ufl_shape for V in items
        ]
        self.fields: list[Field] = []
        self._fingerprint: int | None = None

    def __str__(self) -> str:
        names = (V.ufl_element() if isinstance(V, FunctionSpace) else V for V in self._items)
        return ", ".join(map(str, names))

    def create_mesh(self, conserve: bool, store: bool) -> MeshArrays:
        """Lay out `fields`, and return the mesh that they are on. Collective."""
        self._fingerprint = fingerprint(self._mesh) if store else None
        self._boundary = create_boundary(self._mesh) if self._on_boundary else None
        self._samplers = [
            None if isinstance(V, FunctionSpace) else Sampler(V, self._boundary, conserve)
            for V in self._items
        ]
        spaces = [V if s is None else s.space for V, s in zip(self._items, self._samplers)]
        home, topology = spaces[0].mesh, spaces[0].mesh.topology
        if topology.dim == 0 and self._role == "target":
            cells = topology.index_map(0)
            index_map = IndexMap.create(private(self.comm), cells.size_local, cells.ghosts)
            mesh: MeshArrays = PointCloud(home.geometry.x[geometry_dofmap(home)[:, 0]], index_map)
        else:
            mesh = MeshArrays(home)
        self.fields = []
        for i, (V, first) in enumerate(zip(spaces, first_equal(mesh.comm, spaces, _same_space))):
            self.fields.append(self.fields[first] if first < i else _create_field(mesh, V))
        return mesh

    def read_tags(self, tags: Any) -> np.ndarray:
        """The region of each local cell. On the boundary, facets may be tagged as well as cells."""
        dim, boundary = self._mesh.topology.dim, self._boundary
        if boundary is None:
            return read_tags(self._mesh, dim, tags, self._role)
        if getattr(tags, "dim", None) == dim - 1:
            return read_tags(self._mesh, dim - 1, tags, self._role)[boundary.facets]
        return read_tags(self._mesh, dim, tags, self._role)[boundary.entities[:, 0]]

    def check_mesh(self) -> None:
        """Raise if this rank's part has moved since the set-up."""
        if self._fingerprint is not None and fingerprint(self._mesh) != self._fingerprint:
            raise ValueError(
                f"the {self._role} mesh has moved since interpolation_data was made: make it again"
            )

    def arrays(self, given: list[Any]) -> list[np.ndarray]:
        """The array of each Function, and the present values of each expression."""
        _check_count(self._role, given, self.fields)
        self.check_mesh()
        arrays = []
        for u, item, sampler in zip(given, self._items, self._samplers):
            if sampler is None and isinstance(u, Function) and _same_space(u.function_space, item):
                arrays.append(u.x.array)
            elif sampler is not None and sampler.reads(u):
                arrays.append(sampler())
            else:
                kind = "function space" if sampler is None else "expression"
                raise ValueError(f"interpolation_data was made for another {self._role} {kind}")
        return arrays


class Points:
    """This rank's own points, as a target like `Spaces`. A field is an array, a row for each."""

    def __init__(self, points: Any, comm: MPI.Comm, shapes: list[tuple], gdim: int | None) -> None:
        """``gdim`` is the number of coordinates that may stand for three; None for any."""
        self.comm, self.shapes, self._gdim = comm, shapes, gdim
        self.x = self._parse(points)
        self.fields: list[Field] = []

    def __str__(self) -> str:
        return f"{len(self.x)} points"

    def _parse(self, points: Any) -> np.ndarray:
        widths = sorted({self._gdim, 3}) if self._gdim else [1, 2, 3]
        wanted = "points must be real numbers of shape " + " or ".join(f"(n, {d})" for d in widths)
        if np.ma.is_masked(points):
            raise ValueError("points has masked entries: leave those points out")
        try:
            given = np.asarray(points)
        except ValueError as error:
            raise ValueError(f"{wanted}, but their rows differ in length") from error
        if given.dtype.kind not in "iuf":
            raise TypeError(f"{wanted}, not {given.dtype if given.ndim else type(points).__name__}")
        given = given.reshape(0, 3) if given.shape == (0,) else given
        if given.ndim != 2 or given.shape[1] not in widths:
            raise ValueError(f"{wanted}, a row for each point, not {given.shape}")
        x = np.zeros((len(given), 3), np.float32 if given.dtype == np.float32 else np.float64)
        x[:, : given.shape[1]] = given
        return x

    def create_mesh(self, conserve: bool, store: bool) -> MeshArrays:
        """Lay out `fields`, and return the points as a mesh. Collective."""
        cloud = PointCloud(self.x, IndexMap.create(private(self.comm), len(self.x), np.empty(0)))
        fields = {}
        for shape in dict.fromkeys(self.shapes):
            values = create_point_values(cloud, math.prod(shape))
            size = len(self.x) * values.width
            fields[shape] = Field([values], size, size, values.width, shape)
        self.fields = [fields[shape] for shape in self.shapes]
        return cloud

    def read_tags(self, tags: Any) -> np.ndarray:
        """The region of each point."""
        tags = np.asarray(tags)
        if tags.shape != (len(self.x),) or (tags.size and tags.dtype.kind not in "iu"):
            raise TypeError(f"regions needs an integer for each point, shape ({len(self.x)},)")
        return tags.astype(np.int64)

    def check_mesh(self) -> None:
        """Points are copied, so they cannot move."""

    def check_points(self, points: Any) -> None:
        """Raise if these are other points."""
        if not np.array_equal(self._parse(points), self.x):
            raise ValueError("interpolation_data was made for other points")

    def arrays(self, given: list[Any]) -> list[np.ndarray]:
        """The flat array of each field's values."""
        _check_count("target", given, self.fields)
        if any(isinstance(values, Function) for values in given):
            raise TypeError("interpolation_data was made for points, which take arrays of values")
        arrays = [np.asarray(values) for values in given]
        for array, field in zip(arrays, self.fields):
            shape = len(self.x), field.value_size
            if array.shape != shape or array.dtype.kind not in "iufc":
                raise ValueError(
                    f"values at the points must be numbers of shape {shape}, not {array.dtype} of "
                    f"shape {array.shape}"
                )
        return [array.ravel() for array in arrays]


def _check_count(role: str, given: list[Any], fields: list[Field]) -> None:
    if len(given) != len(fields):
        raise ValueError(
            f"interpolation_data was made for {len(fields)} {role} field(s), not {len(given)}"
        )


def _create_field(mesh: MeshArrays, V: FunctionSpace) -> Field:
    if isinstance(mesh, PointCloud):
        subspaces: list[SubSpace] = [create_point_values(mesh, V)]
    else:
        subspaces = create_subspaces(V, mesh.comm)
    index_map, block_size = V.dofmap.index_map, V.dofmap.index_map_bs
    owned, ghosts = index_map.size_local * block_size, index_map.num_ghosts * block_size
    return Field(subspaces, owned + ghosts, owned, block_size, V.value_shape)


def _same_space(V: FunctionSpace, W: FunctionSpace) -> bool:
    """Whether two spaces have the same dofs, as clones and repeated ``sub`` calls do."""
    return V is W or (
        V.mesh._cpp_object is W.mesh._cpp_object
        and V.ufl_element() == W.ufl_element()
        and V.dofmap.index_map_bs == W.dofmap.index_map_bs
        and V.dofmap.index_map.size_local == W.dofmap.index_map.size_local
        and np.array_equal(V.dofmap.list, W.dofmap.list)
    )
