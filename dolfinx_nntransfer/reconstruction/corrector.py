"""From the finite element values at hosted points to the corrected ones."""

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.adjacency import invert
from dolfinx_nntransfer.geometry.keys import fraction
from dolfinx_nntransfer.geometry.placement import NEAR, Placement
from dolfinx_nntransfer.geometry.reference import Reference
from dolfinx_nntransfer.geometry.vectors import dot, row, subtract
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.rbf.network import UNITS
from dolfinx_nntransfer.reconstruction.bends import Bends
from dolfinx_nntransfer.reconstruction.fits import Problem, Raw, fit_once
from dolfinx_nntransfer.reconstruction.graph import Graph, create_graph, find_seeds
from dolfinx_nntransfer.reconstruction.halo import create_subdomain
from dolfinx_nntransfer.reconstruction.limiter import Sites, limit
from dolfinx_nntransfer.reconstruction.patches import find_clusters, grow_patches, patch_sizes
from dolfinx_nntransfer.reconstruction.polynomials import polynomial_count
from dolfinx_nntransfer.reconstruction.stored import Weights
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# From this degree on, interpolating back and forth amplifies errors, so the result is s(x) itself.
_UNSTABLE_DEGREE = 3
# A point within this share of a cell from a facet lies on it.
_ON_FACET = 1e-6


class Clusters:
    """A source sub-space, connected and clustered. Creating it is collective."""

    def __init__(self, mesh: MeshArrays, subspace: SubSpace) -> None:
        self.mesh, self.basis, self.sizes = mesh, subspace.basis, patch_sizes(mesh, subspace.basis)
        subdomain = create_subdomain(mesh, subspace, self.sizes.halo)
        self.index_map, self.graph = (
            subdomain.index_map,
            create_graph(subdomain, mesh, subspace.basis),
        )
        self.seed_keys = find_seeds(self.graph, subdomain, self.sizes.hops)
        self.seeds = find_clusters(self.graph, self.seed_keys)


class Corrector:
    """Patches and bends for the points that this rank hosts. Creating it is collective.

    Attributes:
        nodes: The nodes whose values it reads, in the clusters' index map.
    """

    def __init__(
        self, clusters: Clusters, hosted: Placement, probes: Probes, store: bool, damped: bool
    ) -> None:
        """With ``store``, solve for the weights now; else fit in each call."""
        mesh, basis, graph = clusters.mesh, clusters.basis, clusters.graph
        seed_of, faces = np.empty((2, len(hosted.cells)), np.int32)
        outer, reference = np.empty(len(faces), bool), mesh.cells.reference
        _assign(graph, clusters.seeds, reference, hosted, mesh.tolerance, seed_of, faces, outer)
        points = invert(seed_of[:, None], len(graph.keys))
        seeds = np.flatnonzero(np.diff(points.starts))
        points = points._replace(starts=np.append(points.starts[seeds], len(points.items)))
        patches = grow_patches(graph, clusters.seed_keys, seeds, clusters.sizes, mesh.dim)

        vertices = patches.vertices.union(np.arange(len(seeds)), len(graph.keys))
        self._bends = Bends(graph, vertices, basis.degree, mesh.dim, mesh.gdim)
        self.nodes = self._bends.nodes
        self._graph, self._vertices, order = graph, patches.vertices, points.items
        faces *= basis.reaches_vertices  # Other elements take no boundary values.
        cells = hosted.cells.take(order)
        simplex = graph.cell_vertices.shape[1] == mesh.dim + 1
        self._sites = Sites(
            points,
            cells,
            graph.cell_vertices.take(cells, 0),
            outer.take(order),
            faces.take(order).astype(np.uint8),
            hosted.state.take(order) == NEAR,
            basis.masks,
            basis.degree,
            basis.superdegree == 1 and simplex,
            basis.element is None,
        )
        ridge = 1e-3 if damped else UNITS[mesh.dim].ridge * clusters.sizes.damping
        degree = max(3, basis.degree + 1)
        problem = Problem(
            graph, patches, points, hosted.cells, hosted.x, probes.weights[:, 0],
            mesh.dim, mesh.gdim, UNITS[mesh.dim].narrow, ridge,
            float(basis.degree < _UNSTABLE_DEGREE and basis.reaches_vertices),
            degree, polynomial_count(degree, mesh.dim),
        )  # fmt: skip
        self._fit = Weights(problem) if store else problem

    def __call__(
        self,
        table: np.ndarray,
        values: np.ndarray,
        given: tuple[np.ndarray, np.ndarray] | None = None,
        limited: bool = True,
    ) -> np.ndarray:
        """Correct values, (points, columns), in place from real samples, (nodes, columns).

        ``given`` replaces the local networks by another's raw corrections and error per column.
        Returns the totals of `limit`.
        """
        points, columns = self._sites.points, table.shape[1]
        raw = Raw(
            np.zeros((len(points.items), columns)), np.empty((len(points.starts) - 1, columns, 3))
        )
        if isinstance(self._fit, Weights):
            self._fit.apply(table, raw)
        else:
            fit_once(self._fit, table, raw, solve=given is None)
        if given is not None:
            raw.corrections[:], raw.patches[:, :, 2] = given[0][points.items], given[1]
        if not limited:
            values[points.items] += raw.corrections
            return np.zeros(2)
        rough = self._bends(table)
        return limit(self._graph, self._vertices, self._sites, table, rough, raw, values)

    def matrix(self, points: int) -> scipy.sparse.coo_array:
        """The stored raw correction of one column, (points, nodes)."""
        assert isinstance(self._fit, Weights)
        return self._fit.matrix(points, len(self._graph.x))


@kernel
def _assign(
    graph: Graph,
    seeds: np.ndarray,
    reference: Reference,
    hosted: Placement,
    tolerance: float,
    seed_of: np.ndarray,
    faces: np.ndarray,
    outer: np.ndarray,
) -> None:
    """Each point's seed, that of the nearest vertex of its host, or -1 at a node.

    Also its ``faces`` and ``outer``, as in `Sites`.
    """
    corners = reference.corners
    for p in range(len(seed_of)):
        cell, X, face, best, walls = hosted.cells[p], row(hosted.X, p), 255, -1.0, 0
        for j in range(corners):
            vertex, nearness = graph.cell_vertices[cell, j], 1.0
            for f in range(len(reference.facets)):
                depth = reference.facets[f, 3] - dot(row(reference.facets, f), X)
                nearness *= 1.0 if reference.members[f] >> j & 1 else max(depth, 0.0)
                face &= reference.members[f] if depth < _ON_FACET else 255
            nearness += 1e-5 * fraction(graph.keys[vertex])
            if nearness > best:
                best, seed_of[p] = nearness, seeds[vertex]
            walls |= graph.on_boundary[vertex] << j
        faces[p] = face if face != 255 and face | walls == walls else 0
        outer[p] = walls != 0
        for j in range(graph.cell_nodes.shape[1]):
            gap = subtract(row(hosted.x, p), row(graph.x, np.int64(graph.cell_nodes[cell, j])))
            if dot(gap, gap) <= tolerance * tolerance:
                seed_of[p] = -1
