"""A finite element function as samples for a network."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NamedTuple

import basix
import numpy as np
import scipy.sparse
from dolfinx.fem import Function
from scipy.spatial.distance import cdist

from dolfinx_nntransfer.parallel.communicators import agreed, reduce
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.quadrature import quadrature
from dolfinx_nntransfer.spaces.subspaces import SubSpace, create_subspaces

# enrich="auto" takes cells above this multiple of the mean volume. Lower ones fill gaps better,
# but bring in more of the finite element's interpolation error.
_LARGE = 4.0
# The degree of the rule that enriches, by dimension: 5, 16 and 14 points in a simplex.
_ENRICH_DEGREE = {1: 8, 2: 8, 3: 5}
# A sample stands for an ellipsoid this many times as large as its cell needs. Shared samples have
# the mean of several cells' shapes, so need more. Larger ones let a surrogate answer further out.
_SHARED_MARGIN, _INNER_MARGIN = 2.5, 1.6
# Ellipsoids are at most this much longer than thick, so that rounding cannot flatten them.
_ASPECT = 1e7

# From a sub-space, its real table, reference points and cells to (cells * points, values, columns).
Reader = Callable[[SubSpace, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


class Cloud(NamedTuple):
    """Samples from this rank's own cells. A point may come up again, here or on other ranks."""

    x: np.ndarray  # (n, gdim)
    values: np.ndarray  # (n, value size)
    shapes: np.ndarray  # (n, gdim, gdim): S of an ellipsoid y^T S^-1 y < 1. They cover the mesh.
    weights: np.ndarray  # The number of cells that each row speaks for.


def sample(
    u: Function, mesh: MeshArrays, samples: str, enrich: Any, degree: Any, reader: Reader
) -> Cloud:
    """Sample ``u``; the arguments are those of `fit`, and what reads moments. Collective."""
    with agreed(mesh.comm):
        _check(samples, enrich, degree)
        mesh.check("source")
    if len(set(mesh.comm.allgather((samples, enrich, degree)))) > 1:
        raise ValueError("The ranks differ in samples, enrich or quadrature_degree")
    subspaces = create_subspaces(u.function_space, mesh.comm)
    sampler, cells = _Sampler(u, mesh, subspaces, reader), np.arange(mesh.num_owned, dtype=np.int32)
    superdegree, clouds = max(subspace.basis.superdegree for subspace in subspaces), []
    if samples != "quadrature":
        subspace = max(
            subspaces, key=lambda subspace: (subspace.basis.superdegree, len(subspace.basis.masks))
        )
        if subspace.basis.nodal:
            clouds.append(
                sampler.at(subspace.basis.points, cells, subspace if len(subspaces) == 1 else None)
            )
        else:  # Such dofs are no values at points; those of a Lagrange element stand in.
            clouds.append(sampler.at(_lattice(mesh, subspace.basis.superdegree), cells))
    if samples != "dofs":
        rule = basix.make_quadrature(mesh.cell_type, degree or max(1, 2 * superdegree))
        clouds.append(sampler.at(rule[0], cells))
    if enrich is not None:
        points = quadrature(mesh, cells, 0)
        volumes = np.bincount(points.cells, points.weights, len(cells))
        total, count = reduce(mesh.comm, [volumes.sum(), len(cells)])
        large = cells[volumes > (_LARGE * total / count if enrich == "auto" else enrich)]
        rule = basix.make_quadrature(mesh.cell_type, degree or _ENRICH_DEGREE[mesh.dim])
        clouds.append(sampler.at(rule[0], large))
    return Cloud(*map(np.concatenate, zip(*clouds)))


def _check(samples: Any, enrich: Any, degree: Any) -> None:
    if not isinstance(samples, str) or samples not in ("dofs", "quadrature", "both"):
        raise ValueError(f"samples must be 'dofs', 'quadrature' or 'both', not {samples!r}")
    volume = isinstance(enrich, Real) and not isinstance(enrich, bool) and float(enrich) >= 0
    if not (volume or enrich is None or (isinstance(enrich, str) and enrich == "auto")):
        raise ValueError(f"enrich must be None, 'auto' or a cell volume, not {enrich!r}")
    if degree is not None and not (isinstance(degree, Integral) and 1 <= int(degree) <= 30):
        raise ValueError(f"quadrature_degree must be an integer from 1 to 30, not {degree!r}")
    if degree is not None and samples == "dofs" and enrich is None:
        raise ValueError("quadrature_degree needs samples='quadrature', 'both' or enrich=")


def _lattice(mesh: MeshArrays, degree: int) -> np.ndarray:
    return basix.create_lattice(mesh.cell_type, degree, basix.LatticeType.equispaced, True)


def _spreads(points: np.ndarray) -> np.ndarray:
    """The covariance of each set of points, (..., points, d)."""
    points = points - points.mean(-2, keepdims=True)
    return points.mT @ points / points.shape[-2]


class _Sampler:
    """Reads one function at the same reference points in many cells."""

    def __init__(
        self, u: Function, mesh: MeshArrays, subspaces: list[SubSpace], reader: Reader
    ) -> None:
        self._mesh, self._subspaces, self._read_moments = mesh, subspaces, reader
        array = u.x.array.astype(np.result_type(u.x.array, float))
        self._tables = [subspace.read(array, slice(None)) for subspace in subspaces]
        for subspace, table in zip(
            subspaces, self._tables
        ):  # The caller's ghost values may be stale.
            subspace.index_map.scatterer().update(table)

    def at(self, X: np.ndarray, cells: np.ndarray, nodes_of: SubSpace | None = None) -> Cloud:
        """Samples at ``X`` in each cell; one a node if ``X`` are those of the only sub-space."""
        mesh, d, count = self._mesh, self._mesh.gdim, len(X)
        if nodes_of is None:
            first = rows = np.arange(len(cells) * count)
            values = self._probe(X, cells)
        else:
            nodes = np.arange(len(cells)) if nodes_of.basis.constant else nodes_of.cell_nodes[cells]
            _, first, rows = np.unique(nodes.ravel(), return_index=True, return_inverse=True)
            values = self._arrange([self._tables[0][nodes_of.cell_nodes[cells].ravel()[first]]])
        x = mesh.points(X, cells[first // count], first % count)[:, :d]
        incidence = scipy.sparse.csc_array(
            (np.ones(len(rows)), rows, count * np.arange(len(cells) + 1)), (len(x), len(cells))
        )
        weights = np.bincount(rows, minlength=len(x)).astype(float)
        shapes = incidence @ self._shapes(X, cells).reshape(-1, d * d) / weights[:, None]
        return Cloud(x, values, shapes.reshape(-1, d, d), weights)

    def _probe(self, X: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """The values at ``X`` in each cell in turn."""
        count, parts = len(cells) * len(X), []
        for subspace, table in zip(self._subspaces, self._tables):
            if subspace.basis.nodal:
                tiles = (np.tile(point, (len(cells), 1)) for point in X)
                read = (Probes(self._mesh, subspace, cells, tile) for tile in tiles)
                values = np.stack([probes(table.view(float)) for probes in read], axis=1)
            else:
                values = self._read_moments(subspace, table.view(float), X, cells)
            parts.append(values.view(table.dtype).reshape(count, len(subspace.stored)))
        return self._arrange(parts)

    def _arrange(self, parts: list[np.ndarray]) -> np.ndarray:
        """From the sub-spaces' values to the components of the whole space."""
        columns = np.hstack(
            [part[:, subspace.columns] for subspace, part in zip(self._subspaces, parts)]
        )
        return columns[
            :, np.concatenate([subspace.components for subspace in self._subspaces]).argsort()
        ]

    def _shapes(self, X: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """For each cell, an ellipsoid of its own shape whose copies round ``X`` cover it."""
        mesh, probes = self._mesh, _lattice(self._mesh, 12)
        corners = basix.geometry(mesh.cell_type)
        inverse = np.linalg.inv(_spreads(corners))
        gap = cdist(probes, X, "mahalanobis", VI=inverse).min(1).max()
        shared = cdist(corners, X).min() < 1e-6
        nodes = mesh.cells.nodes[cells, : len(corners)]
        shapes = _spreads(mesh.cells.x[:, : mesh.gdim][nodes])
        shapes += np.eye(mesh.gdim) * shapes.trace(0, 1, 2)[:, None, None] / _ASPECT**2
        if mesh.dim < mesh.gdim:  # Across a curve or surface, as thick as it is narrow.
            variances, axes = np.linalg.eigh(shapes)
            shapes = axes * variances.clip(variances[:, -mesh.dim, None])[:, None] @ axes.mT
        return shapes * (gap * (_SHARED_MARGIN if shared else _INNER_MARGIN)) ** 2
