"""Sorting the points to correct by patch, with what the limiter must know of their place."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, invert
from dolfinx_nntransfer.geometry.keys import fraction
from dolfinx_nntransfer.geometry.placement import NEAR, Placement
from dolfinx_nntransfer.geometry.reference import Reference
from dolfinx_nntransfer.geometry.vectors import dot, row
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.meshes import MeshArrays

# A point within these shares of a cell from a facet, or from a node, lies on it.
_ON_FACET, _ON_NODE = 1e-6, 1e-10


class Sites(NamedTuple):
    """The points that lie between nodes, in the order of their patches."""

    members: AdjacencyList  # The points of each patch.
    cells: np.ndarray  # For each site: its owning cell,
    faces: np.ndarray  # a bit for each vertex of the boundary entity that it lies on or beyond,
    beyond: np.ndarray  # and whether it lies beyond the cell.


def create_sites(
    mesh: MeshArrays, basis: Basis, graph: Graph, seeds: np.ndarray, placed: Placement
) -> tuple[Sites, np.ndarray]:
    """From each vertex's seed to the sites, and the seeds of the patches that have any."""
    seed_of, faces = assign(mesh, basis, graph, seeds, placed)
    starts, order = invert(seed_of[:, None], len(graph.keys))
    used = np.flatnonzero(np.diff(starts))
    members = AdjacencyList(np.append(starts[used], len(order)), order)
    faces *= basis.reaches_vertices or not basis.nodal  # Others take no boundary values.
    beyond = placed.state.take(order) == NEAR
    return Sites(members, placed.cells.take(order), faces.take(order), beyond), used


def assign(
    mesh: MeshArrays, basis: Basis, graph: Graph, labels: np.ndarray, placed: Placement
) -> tuple[np.ndarray, np.ndarray]:
    """For each point, the label of its cell's nearest vertex or -1 at a node, and its face bits."""
    count, reference = len(placed.cells), mesh.cells.reference
    label_of, faces = np.empty(count, np.int32), np.empty(count, np.uint8)
    nodes = np.zeros((len(basis.points) * basis.nodal, 3))  # Moments have no nodes to skip.
    nodes[:, : mesh.dim] = basis.points[: len(nodes)]

    def run(start: int, stop: int) -> None:
        given = graph, labels, reference, nodes, placed, mesh.rounding
        _assign(*given, start, stop, np.empty(len(reference.facets)), label_of, faces)

    in_threads(run, count, 5e-8)
    return label_of, faces


@kernel
def _assign(
    graph: Graph,
    labels: np.ndarray,
    reference: Reference,
    nodes: np.ndarray,
    placed: Placement,
    rounding: float,
    start: int,
    stop: int,
    depths: np.ndarray,
    label_of: np.ndarray,
    faces: np.ndarray,
) -> None:
    """See `assign`. ``nodes``, (nodes per cell, 3), are reference points; ``depths``, (facets,)."""
    for p in range(start, stop):
        cell, X, face, best, walls = np.uint32(placed.cells[p]), row(placed.X, p), 255, -1.0, 0
        for f in range(len(reference.facets)):
            depths[f] = max(reference.facets[f, 3] - dot(row(reference.facets, f), X), 0.0)
            face &= reference.members[f] if depths[f] < _ON_FACET else 255
        nearest = np.uint32(0)
        for j in range(reference.corners):
            vertex, nearness = np.uint32(graph.cell_vertices[cell, j]), 1.0
            for f in range(len(reference.facets)):
                nearness *= 1.0 if reference.members[f] >> j & 1 else depths[f]
            nearness += 1e-5 * fraction(graph.keys[vertex])
            best, nearest = max(best, nearness), vertex if nearness > best else nearest
            walls |= graph.on_boundary[vertex] << j
        label_of[p] = labels[nearest]
        faces[p] = face if face != 255 and face | walls == walls else 0
        for j in range(len(nodes)):
            gap = abs(X[0] - nodes[j, 0]) + abs(X[1] - nodes[j, 1]) + abs(X[2] - nodes[j, 2])
            if gap < _ON_NODE or (
                gap < 0.1 and _alike(placed.x[p], graph.x[graph.cell_nodes[cell, j]], rounding)
            ):
                label_of[p] = -1


@helper
def _alike(x: np.ndarray, y: np.ndarray, rounding: float) -> bool:
    """Whether two points differ by no more than the rounding of each coordinate."""
    alike = True
    for a in range(3):
        alike &= abs(x[a] - y[a]) <= rounding * abs(x[a])
    return alike
