"""From the finite element's values at some points to the corrected ones, where dofs are moments."""

import functools

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList
from dolfinx_nntransfer.geometry.placement import Placement
from dolfinx_nntransfer.reconstruction.corrector import Reconstruction, nodes_read
from dolfinx_nntransfer.reconstruction.estimates import estimate, sum_up
from dolfinx_nntransfer.reconstruction.fits import Points, Problem
from dolfinx_nntransfer.reconstruction.moment_fits import Moments, fit_moments, store_moments
from dolfinx_nntransfer.reconstruction.moment_limiter import limit_moments
from dolfinx_nntransfer.reconstruction.moment_stars import StarFits
from dolfinx_nntransfer.reconstruction.moment_units import KERNELS, LOWEST_KERNELS
from dolfinx_nntransfer.reconstruction.polynomial_fields import create_polynomials
from dolfinx_nntransfer.reconstruction.traces import Traces
from dolfinx_nntransfer.reconstruction.weights import Weights
from dolfinx_nntransfer.spaces.functionals import value_directions
from dolfinx_nntransfer.spaces.probes import Probes

# A part of the trend that shows less than this in a patch's dofs is left to the units.
_FAINT_TREND = 1e-6


class MomentCorrector:
    """A `Corrector` with a row for each value at each point. Nothing here communicates."""

    def __init__(
        self, source: Reconstruction, placed: Placement, probes: Probes, store: bool, damped: bool
    ) -> None:
        """With ``store``, solve for the weights now; else fit in each call."""
        mesh, basis, graph = source.mesh, source.basis, source.graph
        functionals = source.functionals
        assert functionals is not None
        sites, patches = source.cover(placed, damped)
        self._scales, size = functionals.scales[:, None], probes.weights.shape[1]
        self._rows = (size * sites.members.items[:, None] + np.arange(size, dtype=np.int32)).ravel()
        weights = probes.weights * functionals.scales[graph.cell_nodes[placed.cells]][:, None]
        weights = weights.reshape(-1, weights.shape[2])
        points = Points(placed.cells.repeat(size), placed.x.repeat(size, 0), weights)
        members = AdjacencyList(size * sites.members.starts, self._rows)
        self._problem = problem = Problem(graph, patches, members, points, source.network(damped))
        degree = max(basis.superdegree, 1)
        trend = create_polynomials(degree, mesh.gdim, value_directions(basis), _FAINT_TREND)
        kernel = (LOWEST_KERNELS if basis.element.embedded_subdegree < 1 else KERNELS)[mesh.dim]
        if damped:
            kernel = kernel._replace(ridge=problem.network.ridge, window=0.0)
        self._overstated = 1 + kernel.overstated * patches.unevenness[:, None]
        self._moments = Moments(functionals, trend, kernel)
        self._weights = None
        if store:
            write = functools.partial(store_moments, problem, self._moments)
            self._weights = Weights(problem, (trend.size, write))
        self._star_fits = StarFits(problem, functionals, basis)
        self._traces = Traces(mesh, basis, problem, functionals, sites, placed)

    def nodes(self) -> np.ndarray:
        """The nodes whose values it may read, in the reconstruction's index map."""
        return nodes_read(self._problem)

    def correct(self, table: np.ndarray, values: np.ndarray, limit: bool) -> np.ndarray:
        """Add corrections to the finite element's values, (points * values, columns).

        Returns the totals of `Corrector.limit`.
        """
        table = table / self._scales
        if self._weights:
            fitted = self._weights.apply(table)
        else:
            fitted = fit_moments(self._problem, self._moments, table)
        if limit:
            fitted.errors[:] /= self._overstated
            totals = limit_moments(self._problem, self._star_fits, table, fitted, values)
            totals[..., 1] *= self._overstated**2  # The report stays cautious.
            sums = sum_up(totals, fitted.ranges)
            self._traces.keep_walls(table, fitted.ranges[..., 1], fitted.corrections)
        else:
            sums = estimate(fitted, self._problem.members)
        self._traces.keep_dofs(fitted.corrections)
        values[self._rows] = values.take(self._rows, 0) + fitted.corrections
        return sums

    def transpose(self, values: np.ndarray) -> np.ndarray:
        """The transpose of the stored correction: from (points * values, columns) to the nodes."""
        assert self._weights is not None
        own, values = values[self._rows], np.zeros_like(values)
        self._traces.keep_dofs(own)
        values[self._rows] = own
        table = np.zeros((len(self._scales), values.shape[1]))
        self._weights.transpose(values, table)
        return table / self._scales

    def matrix(self, plain: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """From the finite element's matrix to that with the stored correction."""
        assert self._weights is not None
        scales = self._scales[:, 0]
        scaled = plain.data * scales[plain.indices], plain.indices, plain.indptr
        matrix = self._weights.matrix(scipy.sparse.csr_array(scaled, plain.shape))
        matrix.data /= scales[matrix.indices]
        removed = self._traces.removed(self._rows, plain.shape[0])
        return matrix - (removed @ matrix - removed @ plain) if removed.nnz else matrix
