"""What lies round each vertex, in an order that does not depend on the partition."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, invert, last_places, merge, span
from dolfinx_nntransfer.geometry.keys import NO_KEY, cell_key, mix
from dolfinx_nntransfer.geometry.reference import linear_basis
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.reconstruction.subdomain import Subdomain
from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.meshes import MeshArrays


class Graph(NamedTuple):
    """A subdomain's connectivity. The *star* of a vertex is the nodes of the cells round it."""

    cell_vertices: np.ndarray
    cell_nodes: np.ndarray
    x: np.ndarray  # For each node.
    coincident: np.ndarray  # For each node, the one that stands for all nodes at its place.
    keys: np.ndarray  # For each vertex,
    vertex_x: np.ndarray  # its position,
    on_boundary: np.ndarray  # whether it is on the boundary of its region,
    cells: AdjacencyList  # the cells round it,
    neighbours: AdjacencyList  # their vertices,
    stars: AdjacencyList  # and their nodes.
    facets: np.ndarray  # For each facet of a cell, a bit for each of its vertices.


def create_graph(subdomain: Subdomain, mesh: MeshArrays, basis: Basis) -> Graph:
    """Connect a subdomain."""
    cell_vertices, cell_nodes, keys = subdomain.cell_vertices, subdomain.cell_nodes, subdomain.keys
    cells = invert(cell_vertices, len(keys))
    neighbours = merge(cells, cell_vertices, keys)

    # Whole numbers for the place of each node in its cell, alike in every cell that has the node.
    shares = np.floor(4096 * linear_basis(mesh.cell_type, basis.centres) + 0.4142).astype(np.uint64)
    node_keys = np.zeros(len(subdomain.x), np.uint64)
    _node_keys(cell_vertices, cell_nodes, shares, keys, basis.broken, node_keys)
    at_vertices = basis.masks.tolist() == [1 << j for j in range(shares.shape[1])]
    if at_vertices and not basis.broken and len(cell_nodes):  # A shorter way to the same lists.
        node_at = cell_nodes.take(last_places(cell_vertices, len(keys)))
        stars = merge(neighbours, node_at[:, None], node_keys)
    else:
        stars = merge(cells, cell_nodes, node_keys)

    coincident = np.arange(len(subdomain.x), dtype=np.int32)
    if basis.coincides:
        places = np.zeros_like(node_keys)
        labels = np.random.default_rng(0).integers(0, NO_KEY, len(keys), np.uint64)
        _node_keys(cell_vertices, cell_nodes, shares, labels, False, places)
        _find_coincident(places.argsort(), places, node_keys, coincident)

    unpaired = np.zeros(len(keys), np.uint64)
    _pair_facets(cell_vertices, mesh.cells.reference.members, keys, unpaired)
    return Graph(
        cell_vertices,
        cell_nodes,
        subdomain.x,
        coincident,
        keys,
        subdomain.vertex_x,
        unpaired != 0,
        cells,
        neighbours,
        stars,
        mesh.cells.reference.members,
    )


def find_seeds(graph: Graph, subdomain: Subdomain, hops: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose seeds more than ``hops`` apart, as a serial pass by rising key would. Collective.

    Returns the key of each vertex's nearest seed, and the rank that owns that seed.
    """
    comm = subdomain.index_map.comm

    def spread(values: np.ndarray, keep: bool) -> np.ndarray:
        for _ in range(hops):
            least = values.copy()
            _spread(graph.neighbours, values, keep, least)
            values = least
        subdomain.vertex_scatterer.update(values)  # The halo is deep enough for all hops at once.
        return values

    seeds, free = np.full_like(graph.keys, NO_KEY), graph.keys.copy()
    while reduce(comm, np.count_nonzero(free != NO_KEY)):
        chosen = np.where(spread(free, False) == free, free, NO_KEY)
        np.minimum(seeds, chosen, out=seeds)
        free[spread(chosen, False) != NO_KEY] = NO_KEY
    ranks = np.zeros(len(seeds), np.uint64)
    if comm.size > 1:  # The rank travels with the key, in place of its last digit.
        signed = np.where(seeds == NO_KEY, NO_KEY, seeds // 2 // comm.size * comm.size + comm.rank)
        subdomain.vertex_scatterer.update(signed)
        ranks = spread(signed, True) % comm.size
    return spread(seeds, True), ranks.astype(np.int32)


@kernel
def _spread(neighbours: AdjacencyList, values: np.ndarray, keep: bool, least: np.ndarray) -> None:
    """The least value among each vertex's neighbours; with ``keep``, only where it has none."""
    for vertex in range(len(values)):
        value = values[vertex]
        if value != NO_KEY:
            for at in span(neighbours, vertex):
                other = np.uint32(neighbours.items[at])
                least[other] = min(least[other], value)
    for vertex in range(len(values) if keep else 0):
        if values[vertex] != NO_KEY:
            least[vertex] = values[vertex]


@kernel
def _node_keys(
    cell_vertices: np.ndarray,
    cell_nodes: np.ndarray,
    shares: np.ndarray,
    keys: np.ndarray,
    by_cell: bool,
    node_keys: np.ndarray,
) -> None:
    corners = cell_vertices.shape[1]
    for cell in range(len(cell_nodes)):
        for slot in range(cell_nodes.shape[1]):
            node = np.uint32(cell_nodes[cell, slot])
            if not node_keys[node]:
                key = cell_key(keys, cell_vertices, cell, corners) if by_cell else np.uint64(0)
                for j in range(corners):
                    key += shares[slot, j] * keys[cell_vertices[cell, j]]
                node_keys[node] = mix(key)


@kernel
def _find_coincident(
    order: np.ndarray, places: np.ndarray, keys: np.ndarray, coincident: np.ndarray
) -> None:
    """Among the nodes of one place, which follow each other in ``order``, take the least key."""
    start = 0
    while start < len(order):
        stop, best = start, order[start]
        while stop < len(order) and places[order[stop]] == places[best]:
            best = order[stop] if keys[order[stop]] < keys[best] else best
            stop += 1
        for i in range(start, stop):
            coincident[order[i]] = best
        start = stop


@kernel
def _pair_facets(
    cell_vertices: np.ndarray, members: np.ndarray, keys: np.ndarray, unpaired: np.ndarray
) -> None:
    """XOR each facet's key into its vertices: the facets that two cells share cancel."""
    for cell in range(len(cell_vertices)):
        for facet in members:
            key = np.uint64(0)
            for j in range(cell_vertices.shape[1]):
                key += keys[np.uint32(cell_vertices[cell, j])] * np.uint64(facet >> j & 1)
            key = mix(key)
            for j in range(cell_vertices.shape[1]):
                unpaired[np.uint32(cell_vertices[cell, j])] ^= key * np.uint64(facet >> j & 1)
