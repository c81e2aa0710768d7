"""One rank's source cells with layers of their neighbours on other ranks."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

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

    places = np.zeros(nodes.size, np.int32)
    places[subspace.cell_nodes.ravel()] = np.arange(subspace.cell_nodes.size, dtype=np.int32)
    cells, slots = np.divmod(places[: nodes.owned], subspace.cell_nodes.shape[1])
    x = nodes.scatterer().complete(mesh.points(subspace.basis.centres, cells, slots))
    return Subdomain(cell_vertices, cell_nodes, halo, keys, vertex_x, scatterer, x, nodes)


def _wanted_cells(
    vertices: IndexMap, cell_vertices: np.ndarray, layers: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each other rank and owned cell that is in that rank's halo, in rising order. Collective.

    A front of each rank's moves through the others' cells, so only the fronts' shared vertices
    travel, and then each cell once. Fronts are boolean matrices, (ranks, vertices).
    """
    comm, size, owned = vertices.comm, vertices.size, vertices.owned
    if comm.size == 1:
        return np.empty(0, np.int32), np.empty(0, np.int32)

    def marks(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> csr_array:
        return csr_array((np.ones(len(rows), bool), (rows, columns)), shape)

    def sent(to: np.ndarray, ranks: np.ndarray, items: np.ndarray) -> csr_array:
        arrived = Exchange(comm, to).forward(np.column_stack([ranks, items]).astype(np.int32))
        return marks(arrived[:, 0], arrived[:, 1], (comm.size, size))

    copies, exchange, originals = vertices.scatterer()
    holders, places = exchange.senders(), exchange.forward(copies)
    copies_of = marks(originals, np.arange(len(places)), (size, len(places)))
    owners = vertices.owners(vertices.ghosts)
    places_at_owner = vertices.ghosts - vertices.starts[owners]
    starts = np.arange(0, cell_vertices.size + 1, cell_vertices.shape[1], dtype=np.int32)
    entries = np.ones(cell_vertices.size, bool), cell_vertices.ravel(), starts
    incidence = csr_array(entries, (len(cell_vertices), size))
    around = incidence.T.tocsr()

    own = np.flatnonzero((np.diff(around.indptr) > 0) | (np.arange(size) < owned))
    reached = front = marks(np.full(len(own), comm.rank), own, (comm.size, size))
    others = (np.arange(comm.size) != comm.rank)[:, None]
    for layer in range(layers):
        if layer:
            front = (front @ around @ incidence) > reached
        ranks, ghosts = front[:, owned:].nonzero()
        front = front + sent(owners[ghosts], ranks, places_at_owner[ghosts])
        ranks, copy = (front @ copies_of).nonzero()
        front = (front + sent(holders[copy], ranks, places[copy])).multiply(others).tocsr()
        reached = reached + front
    wanted = reached.multiply(others).tocsr() @ around
    wanted.sort_indices()
    return wanted.nonzero()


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
