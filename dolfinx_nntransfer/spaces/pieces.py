"""Cells of any type as straight simplices, the *pieces*, which can be intersected exactly."""

import dataclasses
import functools
import itertools
import math

from mpi4py import MPI

import basix
import numpy as np

from dolfinx_nntransfer.geometry.boundary import Parts
from dolfinx_nntransfer.geometry.clipping import Simplices, edges_of, spanned
from dolfinx_nntransfer.geometry.keys import scramble
from dolfinx_nntransfer.geometry.placement import IN_CELL, Placement
from dolfinx_nntransfer.geometry.pullback import Cells, create_work, load, push_forward
from dolfinx_nntransfer.geometry.vectors import add, dot, dual, project, row, subtract
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.meshes import MeshArrays

# Curved cells are halved until no piece sticks out of its cell by more than this share of it, as
# the basis is extrapolated there, or until they have this many times as many pieces.
_STICKING_OUT, _MOST_PIECES = 0.05, 64
# Reference coordinates that differ by less than this are equal.
_ROUNDING = 1e-10
# Pieces handled at once: bounds the temporaries, at one Python round each. A cell's number of
# pieces divides it.
_CHUNK = 3 * 2**11
# The children of a halved simplex. A vertex is the midpoint of two of the parent's.
_CHILDREN = {
    1: "00 01, 01 11",
    2: "00 01 02, 01 11 12, 02 12 22, 01 12 02",
    3: "00 01 02 03, 01 11 12 13, 02 12 22 23, 03 13 23 33, "
    "01 02 03 13, 01 02 12 13, 02 03 13 23, 02 12 13 23",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Pieces:
    """Simplices within cells. Those of a cell follow each other.

    Attributes:
        cells: Each piece's cell.
        kinds: Each piece's row of ``X`` and ``vertices``.
        X: (kinds, dim + 1, 3): reference coordinates of the corners.
        vertices: (kinds, dim + 1): which of the cell's vertices these are; None once halved.
        affine: Whether the map of every cell of the mesh is.
        tiling: Whether the pieces fill their cells exactly.
    """

    mesh: MeshArrays
    cells: np.ndarray
    kinds: np.ndarray
    X: np.ndarray
    vertices: np.ndarray | None
    affine: bool = True
    tiling: bool = True

    @property
    def dim(self) -> int:
        """The dimension of the simplices."""
        return self.X.shape[1] - 1

    @functools.cached_property
    def simplices(self) -> Simplices:
        """Their corners and regions."""
        mesh, count = self.mesh, self.dim + 1
        if self.vertices is not None:
            corners = mesh.cells.x.take(self.nodes, 0)
        else:
            slots = (count * self.kinds[:, None] + np.arange(count)).ravel()
            corners = mesh.points(self.X.reshape(-1, 3), self.cells.repeat(count), slots)
        return Simplices(corners.reshape(-1, count, 3), mesh.regions.take(self.cells))

    @functools.cached_property
    def nodes(self) -> np.ndarray:
        """The geometry node at each corner, of pieces that were not halved."""
        assert self.vertices is not None
        nodes = self.mesh.cells.nodes
        if len(self.vertices) == 1:
            return np.ascontiguousarray(nodes.take(self.cells, 0)[:, self.vertices[0]])
        return nodes[self.cells[:, None], self.vertices[self.kinds]]

    @functools.cached_property
    def volumes(self) -> np.ndarray:
        """Their lengths, areas or volumes."""
        volumes = np.empty(len(self.cells))
        _volumes(self.simplices.corners, volumes)
        return volumes / math.factorial(self.dim)

    def keys(self) -> np.ndarray:
        """A key for the geometry node at each corner, the same on all ranks. Collective."""
        index_map = self.mesh.node_index_map
        indices = index_map.global_indices()
        return scramble(indices.astype(np.uint64)).take(self.nodes)

    def place(self, pieces: np.ndarray, points: np.ndarray, slots: np.ndarray) -> Placement:
        """In each of some pieces, the point with barycentric coordinates ``points[slots]``."""
        X = (points @ self.X).reshape(-1, 3).take(self.kinds[pieces] * len(points) + slots, 0)
        cells, x, mesh = self.cells.take(pieces), np.empty_like(X), self.mesh
        pieces, slots = pieces.astype(np.int32), slots.astype(np.int32)
        _combine(self.simplices.corners, pieces, np.ascontiguousarray(points), slots, x)
        if not self.affine:
            _pull_back(mesh.cells, cells, x, create_work(mesh.cells.reference), X)
        return Placement(cells, X, x, np.full(len(cells), IN_CELL, np.int8))

    def place_all(self, pieces: np.ndarray, points: np.ndarray) -> Placement:
        """Each of the points in each of the pieces."""
        slots = np.tile(np.arange(len(points), dtype=np.int32), len(pieces))
        return self.place(pieces.repeat(len(points)), points, slots)

    def halved(self) -> Pieces:
        """Each piece cut at the midpoints of its edges."""
        ends = [[list(map(int, v)) for v in c.split()] for c in _CHILDREN[self.dim].split(",")]
        X = self.X[:, np.array(ends)].mean(3).reshape(-1, self.dim + 1, 3)
        kinds = (len(ends) * self.kinds[:, None] + np.arange(len(ends), dtype=np.int32)).ravel()
        return Pieces(self.mesh, self.cells.repeat(len(ends)), kinds, X, None, self.affine, False)


def chunks(count: int) -> list[slice]:
    """The indices of pieces below ``count``, in runs that hold whole cells."""
    return [slice(start, start + _CHUNK) for start in range(0, count, _CHUNK)]


def split(mesh: MeshArrays, cells: np.ndarray) -> Pieces:
    """The fewest pieces of some owned cells. Neighbouring cells split a common face alike."""
    cells, geometry = cells.astype(np.int32), basix.geometry(mesh.cell_type)
    if mesh.dim == 3 and len(geometry) > 4:
        vertices, kinds = _cones(mesh, cells)
    else:
        simplex = len(geometry) == mesh.dim + 1
        vertices = np.array([range(len(geometry))] if simplex else [[0, 1, 3], [0, 2, 3]])
        kinds = np.tile(np.arange(len(vertices), dtype=np.int32), (len(cells), 1))
    X = np.pad(geometry, ((0, 0), (0, 3 - mesh.dim)))[vertices]
    return Pieces(mesh, cells.repeat(kinds.shape[1]), kinds.ravel(), X, vertices)


def create_pieces(mesh: MeshArrays, cells: np.ndarray, halved: bool) -> Pieces:
    """Pieces that follow some owned cells closely, and are at least ``halved``. Collective."""
    pieces = split(mesh, cells).halved() if halved else split(mesh, cells)
    if mesh.cells.reference.affine:
        return pieces
    ends = np.array(list(itertools.combinations(range(mesh.dim + 1), 2)))
    midpoints, facets = np.eye(mesh.dim + 1)[ends].mean(1), mesh.cells.reference.facets
    for level in itertools.count(1):
        pieces = dataclasses.replace(pieces, affine=False)
        moved = beyond = 0.0
        for part in chunks(len(pieces.cells)):
            kinds = pieces.kinds[part]
            X = pieces.place_all(part.start + np.arange(len(kinds)), midpoints).X
            moved = max(moved, np.abs(X - (midpoints @ pieces.X)[kinds].reshape(-1, 3)).max())
            beyond = max(beyond, (facets[:, :3] @ X.T - facets[:, 3:]).max())
        moved, beyond = reduce(mesh.comm, [moved, beyond], MPI.MAX)
        if mesh.degree == 1 or beyond <= _STICKING_OUT or 2 ** (level * mesh.dim) > _MOST_PIECES:
            break
        pieces = pieces.halved()
    # A surface may bend away from its pieces although their points keep their coordinates.
    affine = moved < _ROUNDING and mesh.dim == mesh.gdim
    return dataclasses.replace(pieces, affine=affine, tiling=pieces.tiling and beyond < _ROUNDING)


def create_skin(mesh: MeshArrays, chosen: np.ndarray) -> Pieces:
    """The boundary of the owned cells in a mask, as pieces of one dimension less. Collective."""
    parts = Parts(mesh.owned_cells, chosen.astype(np.int32), mesh.node_index_map)
    faces, count = parts.faces(whole=False, curvature=False), mesh.dim + 1
    pieces = split(mesh, faces.cells[chosen[faces.cells]])
    assert pieces.vertices is not None
    others = np.array([np.delete(np.arange(count), v) for v in range(count)])
    vertices = pieces.vertices[:, others]
    masks = faces.masks[chosen[faces.cells]]
    masks = masks.repeat(len(pieces.cells) // max(len(masks), 1))
    piece, side = np.nonzero((1 << vertices).sum(2)[pieces.kinds] & ~masks[:, None] == 0)
    kinds = (pieces.kinds[piece] * count + side).astype(np.int32)
    X = pieces.X[:, others].reshape(-1, mesh.dim, 3)
    return Pieces(mesh, pieces.cells[piece], kinds, X, vertices.reshape(-1, mesh.dim))


def _cones(mesh: MeshArrays, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Tetrahedra from each cell's least vertex to its far faces, which are split from their own.

    Returns:
        The vertices of each kind of tetrahedron, and each cell's kinds.
    """
    corners = mesh.cells.reference.corners
    keys = mesh.keys[mesh.cells.nodes[cells, :corners]]
    apex, codes, far = keys.argmin(1), [], []
    for face in map(np.array, basix.topology(mesh.cell_type)[2]):
        splits = [[[0, 1, 3], [0, 2, 3]], [[1, 0, 2], [1, 3, 2]]]
        triangles = np.tile(face, (len(cells), 1, 1))
        if len(face) == 4:
            triangles = face[splits][np.isin(keys[:, face].argmin(1), (1, 2)).astype(int)]
        codes.append(triangles @ corners ** np.arange(2, -1, -1) + apex[:, None] * corners**3)
        far.append(np.broadcast_to(~np.isin(apex, face)[:, None], codes[-1].shape))
    distinct, kinds = np.unique(np.hstack(codes)[np.hstack(far)], return_inverse=True)
    vertices = np.stack(np.unravel_index(distinct, 4 * [corners]), axis=1)
    return vertices, kinds.astype(np.int32).reshape(len(cells), {5: 2, 6: 3, 8: 6}[corners])


@kernel
def _volumes(corners: np.ndarray, volumes: np.ndarray) -> None:
    """The volume of the parallelepiped that each simplex spans, from (n, dim + 1, 3)."""
    dim = corners.shape[1] - 1
    for i in range(len(corners)):
        volumes[i] = spanned(edges_of(corners[i], dim)[1], dim)


@kernel
def _combine(
    corners: np.ndarray, pieces: np.ndarray, points: np.ndarray, slots: np.ndarray, x: np.ndarray
) -> None:
    """x[i] is the sum over v of points[slots[i], v] corners[pieces[i], v]."""
    for i in range(len(x)):
        total = (0.0, 0.0, 0.0)
        for v in range(corners.shape[1]):
            total = add(total, points[slots[i], v], row(corners[pieces[i]], v))
        x[i, 0], x[i, 1], x[i, 2] = total


@kernel
def _pull_back(
    cells: Cells, hosts: np.ndarray, x: np.ndarray, work: np.ndarray, X: np.ndarray
) -> None:
    """Newton's method from X[i] for the point x[i], which may be a little beyond its cell.

    X[i] stays as it is where that does not converge.
    """
    loaded, origin = np.int64(-1), (0.0, 0.0, 0.0)
    for i in range(len(x)):
        if hosts[i] != loaded:
            loaded, origin = np.int64(hosts[i]), load(cells, hosts[i], work)
        point, guess = subtract(row(x, i), origin), row(X, i)
        for _ in range(20):
            image, tangents = push_forward(cells.reference, work, guess)
            step = project(dual(tangents, cells.reference.dim), subtract(point, image))
            guess = add(guess, 1.0, step)
            if not dot(step, step) < 1:
                break
            if dot(step, step) < 1e-16:
                X[i, 0], X[i, 1], X[i, 2] = guess
                break
