"""Patches of samples, grown along the mesh from the cluster of vertices round each seed."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, create_lists, length, span
from dolfinx_nntransfer.geometry.keys import fraction, mix
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.rbf.frame import covariance, in_frame, stretch
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.polynomials import gather
from dolfinx_nntransfer.reconstruction.unevenness import unevenness
from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.meshes import MeshArrays


class Sizes(NamedTuple):
    """How patches are grown. Larger ones are more accurate, at a cubic cost."""

    hops: int  # Seeds are farther apart than this: more means fewer, larger patches.
    layers: int  # At most this many layers of cells round a cluster: more needs a deeper halo.
    least: int  # Layers are added until there are this many samples,
    most: int  # and the second layer is added up to this many.
    damping: float  # A factor on the ridge.
    rim: float = 0.0  # Both counts are at least this many times the samples in the cluster,
    uneven_rim: float = 0.0  # and this many more on wholly uneven cells.

    def halo(self, basis: Basis) -> int:
        """Layers of cells to gather round the seeds that a rank owns.

        They reach across a cluster, then across its patch or the limiter's three layers. Coincident
        dofs need one more. Moments are not handed over, so they also need the way to the seed.
        """
        if not basis.nodal:
            return 2 * self.hops + self.layers + 1
        return self.hops + max(self.layers, 3) + basis.coincides


# For one node per vertex, by dimension and whether the cells are simplices. Other cells give
# larger clusters, which need more samples round them to be stable over repeated transfers.
SIZES = {
    (1, True): Sizes(4, 12, 20, 40, 1.0),
    (2, True): Sizes(3, 5, 104, 144, 1.0),
    (2, False): Sizes(3, 5, 124, 176, 1.5),
    (3, True): Sizes(2, 4, 300, 440, 1.0),
    (3, False): Sizes(2, 4, 320, 560, 4.0),
}
# For dofs that are moments, by dimension, and for scalars, vectors and tensors: a moment tells of
# one component. A cluster with few samples round it amplifies noise, most where its cells are far
# larger than theirs.
MOMENT_SIZES = {
    1: 3 * [Sizes(4, 12, 20, 40, 1.0)],
    2: [Sizes(3, 5, least, least + 32, 1.0, rim=1.6, uneven_rim=1.6) for least in (144, 144, 192)],
    3: 3 * [Sizes(2, 4, 288, 336, 1.0, rim=1.3)],
}
# Up to this many moments per vertex, neighbours share a patch: more is faster, and less accurate.
_SHARED_MOMENTS = 15
# Nodes inside tetrahedra lie in clumps with voids between. Damping for few and for many of them,
# with which smaller patches are stable.
_CLUMPED_DAMPING, _CLUMPED_SAMPLES = (10.0, 300.0), {"least": 224, "most": 336}
# A frame leaves cells at most this elongated: rounder loses the mesh's hint about the field.
ASPECT = 3.0
# A cluster whose own cells have more samples than this gets no network.
_LARGEST = 1000
# Of each patch. More make its error indicator vary less by chance, and are slower to reuse.
PROBES = 8
# Stands for all labels in `place_probes`.
ANY = -1
# Cells per vertex of a typical mesh, by (dimension, vertices per cell); else one.
_CELLS_PER_VERTEX = {(2, 3): 2, (3, 4): 6, (3, 5): 3, (3, 6): 2}
# Likewise the edges that are not facets.
_EDGES_PER_VERTEX = {(3, 4): 7, (3, 5): 5, (3, 6): 4, (3, 8): 3}


class Patches(NamedTuple):
    """For each patch; its lists run from the seed outwards."""

    samples: AdjacencyList
    inner: np.ndarray  # How many samples lie in the cells of the cluster.
    vertices: AdjacencyList  # Those whose stars were sampled,
    clustered: np.ndarray  # and how many of them are the cluster's.
    probes: np.ndarray  # (patches, PROBES, 3): points in the cluster's cells, for `checks`.
    thin: np.ndarray  # Whether all its vertices are on the boundary, as in a wall of one cell.
    unevenness: np.ndarray  # Of its cells, from 0 to 1.


def create_patches(count: int, samples: int, vertices: int) -> Patches:
    """Room for some patches, with so many samples and vertices in all."""
    return Patches(
        samples=create_lists(count, samples),
        inner=np.empty(count, np.int32),
        vertices=create_lists(count, vertices),
        clustered=np.empty(count, np.int32),
        probes=np.empty((count, PROBES, 3)),
        thin=np.empty(count, bool),
        unevenness=np.empty(count),
    )


def patch_sizes(mesh: MeshArrays, basis: Basis) -> Sizes:
    """Fewer hops and layers for elements with more nodes."""
    reference = mesh.cells.reference
    corners = reference.corners
    sizes = SIZES[mesh.dim, corners == mesh.dim + 1]
    inside, on_facets = basis.masks == 2**corners - 1, basis.masks[:, None] == reference.members
    per_cell = inside.sum() + on_facets.sum() / 2
    per_vertex = per_cell * _CELLS_PER_VERTEX.get((mesh.dim, corners), 1)
    if not basis.nodal:
        per_vertex += _EDGES_PER_VERTEX.get((mesh.dim, corners), 0) * (basis.masks == 3).sum()
        sizes = MOMENT_SIZES[mesh.dim][len(basis.element.value_shape)]
    per_edge = max(basis.degree, per_vertex ** (1 / mesh.dim), 1)
    hops = max(0, int((sizes.hops + 1) / per_edge - 0.3))
    hops = max(hops, int(not basis.nodal and per_vertex <= _SHARED_MOMENTS))
    layers = min(sizes.layers, int(sizes.layers / per_edge) + 2)
    if mesh.dim == 3 and corners == 4 and basis.nodal and not basis.reaches_vertices:
        sizes = sizes._replace(damping=_CLUMPED_DAMPING[hops == 0], **_CLUMPED_SAMPLES)
    return sizes._replace(hops=hops, layers=layers)


def find_clusters(graph: Graph, seed_keys: np.ndarray) -> np.ndarray:
    """From the key of each vertex's seed to that seed. Vertices across a crack stay apart."""
    seeds = np.arange(len(seed_keys), dtype=np.int32)
    seen, queue = np.full(len(seeds), -1, np.int32), np.empty_like(seeds)
    _find_clusters(graph.neighbours, graph.keys, seed_keys, seen, queue, seeds)
    return seeds


def grow_patches(
    graph: Graph, seed_keys: np.ndarray, seeds: np.ndarray, sizes: Sizes, dim: int
) -> Patches:
    """The patch of each seed."""
    count, needed = len(seeds), (len(seeds) * sizes.most, len(seeds) * sizes.least)
    while True:
        patches = create_patches(count, *needed)
        samples, vertices = patches.samples, patches.vertices
        work = _Work(
            np.full(len(graph.keys), -1, np.int32),
            np.full(len(graph.x), -1, np.int32),
            np.empty(len(graph.keys) + 1, np.int32),
            np.empty(len(graph.x) + 1, np.int32),
            np.empty(len(graph.x)),
            np.empty((3, _LARGEST)),
            np.empty((7, 3)),
        )
        _grow(graph, seed_keys, seeds, sizes, dim, work, patches)
        needed = samples.starts[-1], vertices.starts[-1]
        if needed[0] <= len(samples.items) and needed[1] <= len(vertices.items):
            for lists in samples, vertices:
                lists.items.resize(lists.starts[-1], refcheck=False)
            return patches


class _Work(NamedTuple):
    seen_vertices: np.ndarray
    seen_nodes: np.ndarray
    vertices: np.ndarray
    nodes: np.ndarray
    distances: np.ndarray
    z: np.ndarray
    frame: np.ndarray


@helper
def _flood(
    neighbours: AdjacencyList, seed_keys: np.ndarray, seed: int, seen: np.ndarray, queue: np.ndarray
) -> int:
    """List the cluster of a seed, breadth first; return its size."""
    queue[0], seen[seed], done, count = seed, seed, 0, 1
    while done < count:
        for at in span(neighbours, np.int64(queue[done])):
            other = np.uint32(neighbours.items[at])
            if seen[other] != seed and seed_keys[other] == seed_keys[seed]:
                queue[count], seen[other] = other, seed
                count += 1
        done += 1
    return count


@kernel
def _find_clusters(
    neighbours: AdjacencyList,
    keys: np.ndarray,
    seed_keys: np.ndarray,
    seen: np.ndarray,
    queue: np.ndarray,
    seeds: np.ndarray,
) -> None:
    for seed in range(len(keys)):
        if keys[seed] == seed_keys[seed]:
            for i in range(_flood(neighbours, seed_keys, seed, seen, queue)):
                seeds[queue[i]] = seed


@kernel
def _grow(
    graph: Graph,
    seed_keys: np.ndarray,
    seeds: np.ndarray,
    sizes: Sizes,
    dim: int,
    work: _Work,
    patches: Patches,
) -> None:
    vertices, nodes = work.vertices, work.nodes
    for p in range(len(seeds)):
        seed = np.int64(seeds[p])
        start, stop = 0, _flood(graph.neighbours, seed_keys, seed, work.seen_vertices, vertices)
        patches.clustered[p] = stop
        place_probes(graph, vertices[:stop], work.seen_vertices, ANY, patches.probes[p])
        n = before = inner = layer = 0
        while True:
            before = n
            for k in range(start, stop):
                for at in span(graph.stars, np.int64(vertices[k])):
                    node = np.uint32(graph.coincident[np.uint32(graph.stars.items[at])])
                    nodes[np.uint64(n)] = node
                    n += work.seen_nodes[node] != seed
                    work.seen_nodes[node] = seed
            inner, layer = inner if layer else n, layer + 1
            uneven = unevenness(graph, vertices[:stop], dim) if sizes.uneven_rim else 0.0
            floor = min(int((sizes.rim + sizes.uneven_rim * uneven) * inner), _LARGEST)
            enough = max(sizes.least if layer > 1 else sizes.most, floor)
            full = n >= enough or layer == sizes.layers
            if full and layer > 1:
                break
            start, end = start, stop
            for k in range(start, end):
                for at in span(graph.neighbours, np.int64(vertices[k])):
                    other = np.uint32(graph.neighbours.items[at])
                    vertices[np.uint64(stop)] = other
                    stop += work.seen_vertices[other] != seed
                    work.seen_vertices[other] = seed
            start = end
            if full:  # The sides of a kink need all vertices of the cluster's cells.
                break
        wanted = max(sizes.least if layer > 2 else sizes.most, floor)
        if layer > 1 and n > wanted:
            n = _keep_nearest(graph, seed, inner, before, n, wanted, dim, work)
        patches.inner[p], patches.thin[p] = inner, True
        for vertex in vertices[:stop]:
            patches.thin[p] &= graph.on_boundary[vertex]
        patches.unevenness[p] = unevenness(graph, vertices[:stop], dim)
        _append(patches.samples, p, nodes, n if n <= _LARGEST else 0)
        _append(patches.vertices, p, vertices, stop)


@helper
def place_probes(
    graph: Graph, cluster: np.ndarray, labels: np.ndarray, label: int, probes: np.ndarray
) -> None:
    """Spread ``probes``, (PROBES, 3), over the edges from a cluster to vertices with a label."""
    for k in range(PROBES):
        place, other = (2 * k + 1) * len(cluster) // (2 * PROBES), -1
        for step in range(len(cluster)):
            vertex = np.int64(cluster[(place + step) % len(cluster)])
            key, count = mix(graph.keys[vertex] + np.uint64(k)), length(graph.neighbours, vertex)
            for turn in range(count):
                at = graph.neighbours.starts[vertex] + (int(fraction(key) * count) + turn) % count
                end = np.int64(graph.neighbours.items[at])
                if end != vertex and (label == ANY or labels[end] == label):
                    other = int(end)
                    break
            if other >= 0:
                break
        share = 0.2 + 0.6 * fraction(mix(key)) if other >= 0 else 0.0
        for a in range(3):
            start = graph.vertex_x[vertex, a]
            probes[k, a] = start + share * (graph.vertex_x[other, a] - start)


@helper
def _keep_nearest(
    graph: Graph, seed: int, inner: int, before: int, n: int, wanted: int, dim: int, work: _Work
) -> int:
    """Cut the last layer, ``nodes[before:n]``, to what is nearest in the inner samples' frame."""
    nodes, distances, x = work.nodes, work.distances, graph.x
    gather(x, nodes, 0, inner, work.z)
    covariance(work.z, inner, work.frame)
    stretch(dim, ASPECT, work.frame)
    low = high = 0.0
    for i in range(before, n):
        z0, z1, z2 = in_frame(work.frame, x[nodes[i], 0], x[nodes[i], 1], x[nodes[i], 2])
        tie = 1e-3 * fraction(mix(graph.keys[seed] + np.uint64(i)))
        distances[i] = (z0 * z0 + z1 * z1 + z2 * z2) * (1 + tie)
        high = max(high, distances[i])
    for _ in range(40):
        limit, kept = 0.4985 * (high - low) + low, before
        for i in range(before, n):
            kept += distances[np.uint64(i)] <= limit
        low, high = (limit, high) if kept <= wanted else (low, limit)
        if kept == wanted:
            break
    kept = before
    for i in range(before, n):
        nodes[kept] = nodes[i]
        kept += distances[i] <= low
    return kept


@helper
def _append(lists: AdjacencyList, i: int, items: np.ndarray, count: int) -> None:
    """Set list i, or only its length if there is no room."""
    lists.starts[i + 1] = lists.starts[i] + count
    if lists.starts[i + 1] <= len(lists.items):
        for k in range(count):
            lists.items[np.uint64(lists.starts[i] + k)] = items[k]
