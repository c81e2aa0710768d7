"""One rank's source cells with layers of their neighbours on other ranks."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import invert, last_places
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.index_map import IndexMap, Scatterer, distinct
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.subspaces import SubSpace


class Subdomain(NamedTuple):
    """The owned cells under their usual indices, then the halo.

    A vertex on the border of several regions is a separate vertex in each.
    """

    cell_vertices: np.ndarray
    cell_nodes: np.ndarray
    halo: np.ndarray  # The global indices of the halo's cells, rising.
    keys: np.ndarray  # For each vertex,
    vertex_x: np.ndarray  # and its position.
    vertex_scatterer: Scatterer  # From all vertices that other ranks own.
    x: np.ndarray  # For each node.
    index_map: IndexMap  # Of the nodes.


def create_subdomain(mesh: MeshArrays, subspace: SubSpace, layers: int) -> Subdomain:
    """Gather every cell within ``layers`` vertex-to-vertex steps of an owned one. Collective."""
    corners = mesh.cells.reference.corners
    own_vertices = np.ascontiguousarray(mesh.cells.nodes[: mesh.num_owned, :corners])
    ranks, cells = _wanted_cells(mesh.node_index_map, own_vertices, layers)
    exchange = Exchange(mesh.comm, ranks)

    def arriving(items: IndexMap, chosen: np.ndarray) -> np.ndarray:
        dtype = np.int32 if items.starts[-1] < 2**31 else np.int64
        return exchange.forward(items.global_indices().astype(dtype)[chosen])

    vertices, cell_vertices = mesh.node_index_map, own_vertices
    nodes, cell_nodes, halo = subspace.index_map, subspace.cell_nodes[: mesh.num_owned], cells
    if mesh.comm.size > 1:
        halo = arriving(mesh.cell_index_map, cells)
        vertices, added = vertices.including(arriving(vertices, cell_vertices.take(cells, 0)))
        cell_vertices = np.concatenate([cell_vertices, added])
        nodes, added = nodes.including(arriving(nodes, cell_nodes.take(cells, 0)))
        cell_nodes = np.concatenate([cell_nodes, added])

    scatterer = vertices.scatterer()
    keys, vertex_x = (scatterer.complete(a[: vertices.owned]) for a in (mesh.keys, mesh.cells.x))
    if mesh.num_regions > 1:
        regions = np.concatenate(
            [mesh.regions[: mesh.num_owned], exchange.forward(mesh.regions[cells])]
        )
        cell_vertices, originals, scatterer = _split(
            cell_vertices, vertices, regions, mesh.num_regions
        )
        keys, vertex_x = keys[originals], vertex_x[originals]

    places = last_places(subspace.cell_nodes, nodes.size)
    cells, slots = np.divmod(places[: nodes.owned], subspace.cell_nodes.shape[1])
    x = nodes.scatterer().complete(mesh.points(subspace.basis.centres, cells, slots))
    return Subdomain(cell_vertices, cell_nodes, halo, keys, vertex_x, scatterer, x, nodes)


def _wanted_cells(
    vertices: IndexMap, cell_vertices: np.ndarray, layers: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each other rank and owned cell that is in that rank's halo, by rising cell. Collective.

    Each rank's front moves through the others' cells. Only its shared vertices travel, by way of
    their owners. A vertex or cell i on the front of rank r is the *mark* i ranks + r.
    """
    comm, size, owned = vertices.comm, vertices.comm.size, vertices.owned
    if size == 1:
        return np.empty(0, np.int32), np.empty(0, np.int32)
    copies, exchange, originals = vertices.scatterer()
    holders, places = exchange.senders(), exchange.forward(copies)
    copies_of = invert(originals.astype(np.int32)[:, None], owned)
    around = invert(cell_vertices, vertices.size)

    def share(marks: np.ndarray) -> np.ndarray:
        """Every copy of a vertex gets the marks of all."""
        own, ghosts = np.split(marks, [marks.searchsorted(owned * size)])
        indices = vertices.ghosts[ghosts // size - owned]
        arrived = Exchange(comm, vertices.owners(indices)).forward(indices * size + ghosts % size)
        own = distinct(np.concatenate([own, arrived - vertices.start * size]))
        rows, copy = copies_of.expand(own // size)
        arrived = Exchange(comm, holders[copy]).forward(places[copy] * size + own[rows] % size)
        marks = np.concatenate([own, arrived])
        return marks[marks % size != comm.rank]

    shared = np.concatenate([distinct(originals), copies[np.diff(around.starts)[owned:] > 0]])
    marks, layer, reached, wanted = (
        shared * size + comm.rank,
        np.empty(0, int),
        np.empty(0, int),
        [],
    )
    for _ in range(layers):
        front = np.setdiff1d(share(marks), reached, True)
        reached = np.concatenate([reached, front])
        rows, cells = around.expand(front // size)
        layer = np.setdiff1d(distinct(cells * np.int64(size) + (front % size)[rows]), layer, True)
        wanted.append(layer)
        marks = cell_vertices.take(layer // size, 0) * np.int64(size) + (layer % size)[:, None]
        marks = np.setdiff1d(distinct(marks), front, True)
    cells, ranks = np.divmod(distinct(np.concatenate(wanted)), size)
    return ranks, cells.astype(np.int32)


def _split(
    cell_vertices: np.ndarray,
    vertices: IndexMap,
    regions: np.ndarray,
    count: int,
) -> tuple[np.ndarray, np.ndarray, Scatterer]:
    """Give each of ``count`` regions its own copy of a vertex; also return the originals."""
    labels = cell_vertices.astype(np.int64) * count + regions[:, None]
    pairs, split = np.unique(labels, return_inverse=True)
    vertex, region = np.divmod(pairs, count)
    copies = np.flatnonzero(vertex >= vertices.owned)
    _, exchange, owned = vertices.scatterer(vertex[copies])
    owned = np.searchsorted(pairs, owned * count + exchange.forward(region[copies]))
    return split.astype(np.int32), vertex, Scatterer(copies, exchange, owned)
