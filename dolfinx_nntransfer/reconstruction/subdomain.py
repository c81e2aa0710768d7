"""One rank's source cells with layers of their neighbours on other ranks."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import invert
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.index_map import IndexMap, Scatterer
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.subspaces import SubSpace


class Subdomain(NamedTuple):
    """The owned cells under their usual indices, then the halo.

    A vertex on the border of several regions is a separate vertex in each.
    """

    cell_vertices: np.ndarray
    cell_nodes: np.ndarray
    keys: np.ndarray  # For each vertex,
    vertex_x: np.ndarray  # and its position.
    vertex_scatterer: Scatterer  # From all vertices that other ranks own.
    x: np.ndarray  # For each node.
    index_map: IndexMap  # Of the nodes.


def create_subdomain(mesh: MeshArrays, subspace: SubSpace, layers: int) -> Subdomain:
    """Gather every cell within ``layers`` vertex-to-vertex steps of an owned one. Collective."""
    corners = mesh.cells.reference.corners
    own_vertices = np.ascontiguousarray(mesh.cells.nodes[: mesh.num_owned, :corners])
    halo = _halo_records(mesh, subspace, own_vertices, layers)
    vertices, halo_vertices = mesh.node_index_map.including(halo[:, 2 : 2 + corners])
    nodes, halo_nodes = subspace.index_map.including(halo[:, 2 + corners :])
    cell_vertices = np.vstack([own_vertices, halo_vertices])
    cell_nodes = np.vstack([subspace.cell_nodes[: mesh.num_owned], halo_nodes])

    keys, scatterer = np.resize(mesh.keys, vertices.size), vertices.scatterer()
    vertex_x = np.resize(mesh.cells.x, (vertices.size, 3))
    scatterer.update(keys)
    scatterer.update(vertex_x)
    if mesh.num_regions > 1:
        regions = np.concatenate([mesh.regions[: mesh.num_owned], halo[:, 1]])
        cell_vertices, originals, scatterer = _split(
            cell_vertices, vertices, regions, mesh.num_regions
        )
        keys, vertex_x = keys[originals], vertex_x[originals]

    places = np.zeros(nodes.size, np.int32)
    places[subspace.cell_nodes.ravel()] = np.arange(subspace.cell_nodes.size, dtype=np.int32)
    cells, slots = np.divmod(places[: nodes.owned], subspace.cell_nodes.shape[1])
    x = np.empty((nodes.size, 3))
    x[: nodes.owned] = mesh.points(subspace.basis.centres, cells, slots)
    nodes.scatterer().update(x)
    return Subdomain(cell_vertices, cell_nodes, keys, vertex_x, scatterer, x, nodes)


def _halo_records(mesh: MeshArrays, subspace: SubSpace, own: np.ndarray, layers: int) -> np.ndarray:
    """A row for each halo cell: its global index, its region, its vertices and its nodes.

    The owner of a vertex first learns all cells round it. Each layer then asks those owners.
    """
    comm, vertices, cells = mesh.comm, mesh.node_index_map, mesh.cell_index_map

    def describe(chosen: np.ndarray) -> np.ndarray:
        ids = (
            vertices.to_global(own[chosen]),
            subspace.index_map.to_global(subspace.cell_nodes[chosen]),
        )
        return np.column_stack([chosen.astype(np.int64) + cells.start, mesh.regions[chosen], *ids])

    halo = describe(np.empty(0, int))
    if comm.size == 1:
        return halo
    sharing, corner = np.nonzero(own >= vertices.owned)
    shared = vertices.to_global(own[sharing, corner])
    exchange = Exchange(comm, vertices.owners(shared))
    foreign, foreign_vertex = exchange.forward(describe(sharing)), exchange.forward(shared)
    own_around = invert(own, vertices.size)
    foreign_around = invert(
        (foreign_vertex - vertices.start).astype(np.int32)[:, None], vertices.size
    )

    asked = front = np.union1d(shared, foreign_vertex)
    for _ in range(layers):
        exchange = Exchange(comm, vertices.owners(front))
        wanted, askers = exchange.forward(front) - vertices.start, exchange.senders()
        replies, ranks = [], []
        for around, records in (own_around, describe), (foreign_around, foreign.__getitem__):
            rows, members = around.expand(wanted)
            pairs = np.unique(members.astype(np.int64) * comm.size + askers[rows])
            replies.append(records(pairs // comm.size))
            ranks.append(pairs % comm.size)
        reply, to = np.vstack(replies), np.concatenate(ranks)
        useful = cells.owners(reply[:, 0]) != to
        arrived = Exchange(comm, to[useful]).forward(reply[useful])
        ids, first = np.unique(arrived[:, 0], return_index=True)
        new = arrived[first[~np.isin(ids, halo[:, 0])]]
        halo = np.vstack([halo, new])
        front = np.setdiff1d(new[:, 2 : 2 + own.shape[1]], asked)
        asked = np.concatenate([asked, front])
    return halo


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
