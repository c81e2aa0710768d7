"""From the finite element's values at some points to the corrected ones."""

import functools

from mpi4py import MPI

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.adjacency import concatenate
from dolfinx_nntransfer.geometry.placement import Placement
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.threads import in_parts, in_threads
from dolfinx_nntransfer.rbf.network import UNITS, Units
from dolfinx_nntransfer.reconstruction import limiter
from dolfinx_nntransfer.reconstruction.confirmation import Confirmation
from dolfinx_nntransfer.reconstruction.definite import keep_definite
from dolfinx_nntransfer.reconstruction.estimates import estimate, sum_up
from dolfinx_nntransfer.reconstruction.fits import Fitted, Network, Points, Problem, fit_once
from dolfinx_nntransfer.reconstruction.graph import create_graph, find_seeds
from dolfinx_nntransfer.reconstruction.kinks import refit_sides
from dolfinx_nntransfer.reconstruction.patches import (
    ASPECT,
    Patches,
    find_clusters,
    grow_patches,
    patch_sizes,
)
from dolfinx_nntransfer.reconstruction.recovery import create_gradients
from dolfinx_nntransfer.reconstruction.relations import Relations, find_relations
from dolfinx_nntransfer.reconstruction.screening import cluster_ends, gauge, pass_clear
from dolfinx_nntransfer.reconstruction.sites import Sites, assign, create_sites
from dolfinx_nntransfer.reconstruction.smoothness import Smoothness, measure_jumps
from dolfinx_nntransfer.reconstruction.subdomain import create_subdomain
from dolfinx_nntransfer.reconstruction.weight_cache import WeightCache
from dolfinx_nntransfer.reconstruction.weights import Weights
from dolfinx_nntransfer.spaces.functionals import create_functionals
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# By degree, the share of the samples' misfit that is kept; see `fits`. Interpolating back and forth
# amplifies it a little at degree 2, and much from degree 3 on.
_RESIDUALS = {1: 1.0, 2: 0.85}
# In 2D, for degree 2 and for higher ones. With those of degree 1, noise grows at the walls of a
# structured mesh.
_HIGHER_UNITS = Units(narrow=1e-6, ridge=2e-8), Units(narrow=2e-7, ridge=2e-9)
# These take a rounder frame than ASPECT: on wall layers it errs less, and is steadier.
_HIGHER_ASPECT = 2.0
# The ridge for a projection, which amplifies what a smaller one lets through.
_DAMPED_RIDGE = 1e-3
# The degrees that ask `confirmation`. For higher ones, a star's polynomial errs more than u_h.
_CONFIRMED = 2, 3, 4
# See `trend_weights`: across a curve or a surface, a slope is told from curvature only if clear.
_THIN, _EMBEDDED_THIN = 1e-12, 0.1


class Reconstruction:
    """A source sub-space, connected and clustered. Creating it is collective."""

    def __init__(self, mesh: MeshArrays, subspace: SubSpace) -> None:
        self.mesh, self.basis = mesh, subspace.basis
        self.sizes = patch_sizes(mesh, self.basis)
        subdomain = create_subdomain(mesh, subspace, self.sizes.halo(self.basis))
        self.index_map, self.graph = subdomain.index_map, create_graph(subdomain, mesh, self.basis)
        self.seed_keys, self._homes = find_seeds(self.graph, subdomain, self.sizes.hops)
        self._halo = subdomain.halo
        self.seeds = find_clusters(self.graph, self.seed_keys)
        self.functionals = None
        if not self.basis.nodal:
            self.functionals = create_functionals(
                mesh, subspace, self.index_map, self.graph.cell_nodes
            )

    def hand_over(self, placed: Placement, probes: Probes) -> tuple[Exchange, Placement, Probes]:
        """Send each point to the owner of its seed, so that no patch is fitted twice. Collective.

        There its cell may be one of the halo. Moments stay, as they need their cell's geometry.
        """
        mesh, comm = self.mesh, self.mesh.comm
        if comm.size == 1 or not self.basis.nodal:
            return Exchange(MPI.COMM_SELF, placed.cells), placed, probes
        homes = assign(mesh, self.basis, self.graph, self._homes, placed)[0]
        exchange = Exchange(comm, np.where(homes < 0, comm.rank, homes))
        arrived = Placement(*map(exchange.forward, placed))
        senders = exchange.senders()
        guests = np.flatnonzero(senders != comm.rank)
        indices = arrived.cells[guests] + mesh.cell_index_map.starts[senders[guests]]
        arrived.cells[guests] = mesh.num_owned + self._halo.searchsorted(indices)
        return exchange, arrived, probes.moved(exchange, arrived.cells, self.graph.cell_nodes)

    def cover(self, placed: Placement, damped: bool) -> tuple[Sites, Patches]:
        """Sort points by cluster, and grow the patches of those clusters.

        A ``damped`` network is steady on any cells, so its patches count as even.
        """
        sites, seeds = create_sites(self.mesh, self.basis, self.graph, self.seeds, placed)

        def grow(first: int, end: int) -> Patches:
            some = seeds[first:end]
            return grow_patches(self.graph, self.seed_keys, some, self.sizes, self.mesh.dim)

        parts = in_parts(grow, len(seeds), 3e-8 * self.sizes.most)
        patches = Patches._make(concatenate(field) for field in zip(*parts))
        patches.unevenness[:] *= not damped
        return sites, patches

    def network(self, damped: bool) -> Network:
        """The settings that suit the element."""
        mesh, basis, units = self.mesh, self.basis, UNITS[self.mesh.dim]
        aspect = ASPECT
        if mesh.dim == 2 and basis.nodal and basis.degree > 1:
            units = _HIGHER_UNITS[basis.degree > 2]
            aspect = ASPECT if damped else _HIGHER_ASPECT
        return Network(
            dim=mesh.dim,
            gdim=mesh.gdim,
            narrow=units.narrow,
            ridge=_DAMPED_RIDGE if damped else units.ridge * self.sizes.damping,
            residual=_RESIDUALS.get(basis.degree, 0.0) * basis.reaches_vertices,
            thin=_THIN if mesh.dim == mesh.gdim else _EMBEDDED_THIN,
            aspect=aspect,
            irregular=float(mesh.dim == 3 and not damped),
        )


class Corrector:
    """The patches that hold this rank's points. Nothing here communicates."""

    def __init__(
        self,
        source: Reconstruction,
        placed: Placement,
        probes: Probes,
        store: bool,
        damped: bool,
        pointwise: bool,
    ) -> None:
        """With ``store``, solve for the weights now; else fit in each call."""
        mesh, basis, graph = source.mesh, source.basis, source.graph
        self._sites, patches = source.cover(placed, damped)
        points = Points(placed.cells, placed.x, probes.weights[:, 0])
        self._problem = Problem(graph, patches, self._sites.members, points, source.network(damped))
        self._weights = Weights(self._problem) if store else None
        self._sides = WeightCache(self._weights.size) if self._weights else None
        # In 3D the stars would confirm the ringing of a weak kink. A projection damps noise itself.
        self._confirms = basis.degree in _CONFIRMED and mesh.dim == mesh.gdim < 3
        self._confirms &= not (basis.broken or damped)
        self._element = limiter.Element.create(basis, pointwise, self._confirms)
        self._overstated = 1 + self._element.overstated * patches.unevenness
        self._most_samples = int(np.diff(patches.samples.starts).max(initial=0))
        self._ends = cluster_ends(patches)
        self._at_ends = np.unique(self._ends).astype(np.int64)

    def nodes(self) -> np.ndarray:
        """The nodes whose values it may read, in the reconstruction's index map."""
        return nodes_read(self._problem)

    def fit(self, table: np.ndarray) -> Fitted:
        """The unlimited corrections for real values, (nodes, columns)."""
        return self._weights.apply(table) if self._weights else fit_once(self._problem, table)

    @property
    def points(self) -> np.ndarray:
        """The point that each row of the corrections belongs to."""
        return self._sites.members.items

    def limit(
        self,
        table: np.ndarray,
        fitted: Fitted,
        values: np.ndarray,
        ceilings: np.ndarray,
        tensors: list[np.ndarray],
    ) -> np.ndarray:
        """Add limited corrections to the finite element's values, (points, columns).

        ``ceilings`` are from `find_ceilings`. Each of ``tensors``, (d, d) columns, stays definite.

        Returns:
            For each column, the values limited and the norm of the error estimates: (2, columns).
        """
        problem, sites, (count, columns) = self._problem, self._sites, fitted.errors.shape
        graph, plain = problem.graph, values.copy() if tensors else values
        relations = find_relations(problem.patches, table, fitted)
        relations.impose(sites.members, fitted.corrections)
        fitted = fitted._replace(errors=fitted.errors / self._overstated[:, None])
        errors, least, largest, confirmed = np.empty((4, *fitted.corrections.shape))
        state = limiter.Limiting(
            table=table,
            fitted=fitted,
            values=values,
            bounds=np.empty((count, columns)),
            doubtful=np.empty(len(sites.cells), np.uint32),
            stops=np.empty(count, np.int64),
            overstated=self._overstated,
            errors=errors,
            least=least,
            largest=largest,
            confirmed=confirmed,
            ceilings=ceilings,
            groups=relations.groups,
            jumps=measure_jumps(graph, table, self._element.coincides),
            totals=np.empty((count, columns, 2)),
        )
        ends, needed = self._ends, np.zeros(len(graph.keys), bool)
        given = graph, sites, self._element, state, ends, self._smoothness(table, self._at_ends)
        seconds = 5e-9 * fitted.corrections.size / max(count, 1)
        in_threads(lambda first, end: pass_clear(*given, first, end, needed), count, seconds)
        if len(vertices := needed.nonzero()[0]):
            self._limit_doubtful(state, relations, graph.neighbours.union(vertices, len(needed)))
        samples = problem.patches.samples
        for tensor in tensors:
            keep_definite(samples, sites.members, table, tensor, relations.groups, plain, values)
        state.totals[..., 1] *= self._overstated[:, None] ** 2  # The report stays cautious.
        return sum_up(state.totals, fitted.ranges)

    def _limit_doubtful(
        self, state: limiter.Limiting, relations: Relations, vertices: np.ndarray
    ) -> None:
        """Gauge the doubtful sites by the stars of ``vertices``, split at kinks, and limit."""
        problem, sites, element = self._problem, self._sites, self._element
        smoothness = self._smoothness(state.table, vertices)
        count, columns = state.fitted.errors.shape
        marks = np.zeros((columns, len(sites.cells)), bool), np.zeros((columns, count), bool)
        if gauge(problem.graph, sites, state, smoothness, *marks):
            if refit_sides(problem, element.degree, state, *marks, self._roughness, self._sides):
                relations.impose(sites.members, state.fitted.corrections)
        if self._confirms:
            self._confirmation(state, smoothness)

        def run(first: int, end: int) -> None:
            gathered = np.empty((columns, self._most_samples))
            work = np.empty((6, columns)), gathered, create_gradients(state.table)
            limiter.limit_doubtful(problem, sites, element, state, smoothness, first, end, *work)

        in_threads(run, count, 1e-7 * columns * len(vertices) / count)

    def estimate(self, fitted: Fitted) -> np.ndarray:
        """What `limit` returns, for corrections that are added whole."""
        return estimate(fitted, self._sites.members)

    @functools.cached_property
    def _smoothness(self) -> Smoothness:
        network = self._problem.network
        return Smoothness(self._problem.graph, self._element.degree, network.dim, network.gdim)

    @functools.cached_property
    def _roughness(self) -> Smoothness:
        """What shows kinks: the misfit of one degree more, where a star has the nodes for it."""
        network, degree = self._problem.network, self._element.degree
        if degree < 2:
            return self._smoothness
        return Smoothness(self._problem.graph, degree + 1, network.dim, network.gdim)

    @functools.cached_property
    def _confirmation(self) -> Confirmation:
        return Confirmation(self._problem, self._sites, self._element.degree, self._element.trust)

    def transpose(self, values: np.ndarray) -> np.ndarray:
        """The transpose of the stored correction: from (points, columns) to (nodes, columns)."""
        assert self._weights is not None
        table = np.zeros((len(self._problem.graph.x), values.shape[1]))
        self._weights.transpose(values, table)
        return table

    def matrix(self, plain: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """From the finite element's matrix, (points, nodes), to that with the stored correction."""
        assert self._weights is not None
        return self._weights.matrix(plain)


def nodes_read(problem: Problem) -> np.ndarray:
    """Those of the patches, and of the stars round them."""
    graph, patches = problem.graph, problem.patches
    vertices = patches.vertices.union(np.arange(len(patches.inner)), len(graph.keys))
    for _ in range(2):
        vertices = graph.neighbours.union(vertices, len(graph.keys))
    return graph.stars.union(vertices, len(graph.x))
