"""``conserve=True`` between H(div) spaces: the projection, with the source's divergence and walls.

Each boundary facet gets the flux through the source's boundary there, and each cell the moments of
the source's divergence. Among all fields that have those, the result is nearest to the projection.
"""

import numpy as np

from dolfinx_nntransfer.geometry import monomials
from dolfinx_nntransfer.methods.least_change import LeastChange, block_matrix
from dolfinx_nntransfer.methods.operator import Pairing, Tally
from dolfinx_nntransfer.methods.overlay import Overlay
from dolfinx_nntransfer.methods.projection import Projection
from dolfinx_nntransfer.methods.ranges import facets_of
from dolfinx_nntransfer.methods.supermesh import Supermesh
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.fluxes import Outflow, conforms_in_hdiv
from dolfinx_nntransfer.spaces.piecewise import PiecewiseBasis
from dolfinx_nntransfer.spaces.subspaces import SubSpace


def carries_fluxes(pairing: Pairing) -> bool:
    """Whether one H(div) sub-space of the source fills one of the target."""
    target, ((source, to, of), *others) = pairing
    whole = not others and len(of) == len(source.stored) and np.array_equal(to, of)
    return whole and conforms_in_hdiv(target) and conforms_in_hdiv(source)


class _Moments:
    """The integrals of a source's outflow times the target's monomials. Every call is collective.

    Attributes:
        own: The target's outflow.
    """

    def __init__(
        self, supermesh: Supermesh, target: SubSpace, source: SubSpace, whole: bool
    ) -> None:
        """If ``whole``, a source piece delivers all its flux, however much of it is covered."""
        self.own, self._outflow = (
            Outflow(supermesh.target, target),
            Outflow(supermesh.source, source),
        )
        pieces, degree = supermesh.source, self._outflow.degree
        self._matrix = supermesh.moments(self.own.degree, degree)
        tables = self._outflow.tables / pieces.volumes[:, None, None]
        if whole:
            covered = supermesh.source_moments(np.arange(len(tables)), degree)
            one = monomials.from_values(pieces.dim, degree).sum(1)
            means = monomials.means(monomials.exponents(pieces.dim, degree))
            lacking = np.einsum("pm,pmn->pn", pieces.volumes[:, None] * means - covered, tables)
            areas = np.where(supermesh.source_cover > 0.5, covered @ one, np.inf)
            tables += one[:, None] * (lacking / areas[:, None])[:, None]
        self._outflow.tables = tables

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """From a table of the source's local nodes to a row for each monomial of each piece."""
        return self._matrix(self._outflow(table).reshape(-1, 1, table.shape[1]))

    def transpose(self, moments: np.ndarray) -> np.ndarray:
        """To a load on the source."""
        shape = *self._outflow.tables.shape[:2], moments.shape[1]
        return self._outflow.transpose(self._matrix.transpose(moments).reshape(shape))


class _WallFit:
    """Changes the dofs of each boundary facet, so that its outflow has the given moments.

    The change is ``inverse @ (moments - own @ table)``, the least that fits best.
    """

    def __init__(self, outflow: Outflow, groups: np.ndarray, slots: np.ndarray, size: int) -> None:
        """For pieces in ``groups``, or -1; ``slots``, (pieces, dofs), are those to change."""
        used = np.flatnonzero(groups >= 0)
        tables, (_, terms, _) = outflow.tables[used], outflow.tables.shape
        gram = monomials.gram(outflow.pieces.dim, outflow.degree, outflow.degree)
        rows = terms * used[:, None] + np.arange(terms)
        self._own = block_matrix(
            gram @ tables, rows, outflow.nodes[used], (terms * len(groups), size)
        )
        changed = np.take_along_axis(tables, slots[used, None], 2)
        tests, group = (
            changed.mT / outflow.shares[used, None, None],
            np.unique(groups[used], return_inverse=True)[1],
        )
        normal = np.zeros((group.max(initial=-1) + 1, slots.shape[1], slots.shape[1]))
        np.add.at(normal, group, tests @ gram @ changed)
        inverse = np.linalg.pinv(normal, rtol=1e-6, hermitian=True)[group] @ tests
        self.nodes = np.take_along_axis(outflow.nodes[used], slots[used], 1)
        self._inverse = block_matrix(inverse, self.nodes, rows, (size, terms * len(groups)))

    def __call__(self, table: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """This rank's part of the change."""
        return self._inverse @ (moments - self._own @ table)

    def transpose(self, table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A load, and moments."""
        moments = self._inverse.T @ table
        return -(self._own.T @ moments), moments


class FluxBalance(Projection):
    """The divergence is the plain projection of the source's, and so is the flux through walls."""

    def __init__(self, overlay: Overlay, pairing: Pairing) -> None:
        """Collective."""
        super().__init__(overlay, pairing)
        target, source, coverage = (
            pairing.target,
            pairing.component_maps[0].source,
            overlay.coverage,
        )
        mesh, size, dofs = (
            overlay.setup.target,
            target.index_map.size,
            target.basis.element.entity_dofs,
        )
        self._source, self._scatterer = source, target.index_map.scatterer()

        skins, whole = (
            overlay.skins,
            not reduce(mesh.comm, len(coverage.cut) + len(coverage.outside)),
        )
        self._through = _Moments(skins, target, source, whole and skins.bent)
        facets = facets_of(skins.target)
        groups = np.unique(skins.target.cells * len(dofs[-2]) + facets, return_inverse=True)[1]
        faced = np.bincount(groups, skins.target_cover) / np.bincount(groups)
        groups = np.where(faced[groups] > (0.5 if whole else 0.95), groups, -1)
        self._walls = _WallFit(self._through.own, groups, np.array(dofs[-2])[facets], size)

        self._within = _Moments(overlay.supermesh, target, source, False)
        fixed = np.zeros((size, 1))
        fixed[self._walls.nodes] = 1
        self._create_change(
            overlay.bases[target], coverage.active, self._solve.collect(fixed)[:, 0] > 0
        )

    def _create_change(self, basis: PiecewiseBasis, active: np.ndarray, walls: np.ndarray) -> None:
        """Set up the `LeastChange` on the active cells, and the moments that it is to meet."""
        own, pieces, mesh = self._within.own, basis.pieces, basis.pieces.mesh
        used = np.flatnonzero(active[pieces.cells])
        cells, firsts, groups = np.unique(pieces.cells[used], True, True)
        tests, tables = own.test_functions()[used].mT, own.tables[used]
        _, moments, terms = tests.shape
        rows = moments * groups[:, None] + np.arange(moments)
        shape = len(cells) * moments, terms * len(pieces.cells)
        self._tests = block_matrix(tests, rows, terms * used[:, None] + np.arange(terms), shape)
        masses, which = basis.masses(slice(None))
        volumes = pieces.volumes[used]
        per_piece = (
            masses[which[used]] * volumes[:, None, None],
            tests @ monomials.gram(mesh.dim, own.degree, own.degree) @ tables,
            monomials.means(monomials.exponents(mesh.dim, own.degree)) @ tables,
            volumes / ((mesh.box[3:] - mesh.box[:3]) ** 2).sum(),
        )
        masses, divergences, outflows, volumes = (np.add.reduceat(a, firsts) for a in per_piece)
        nodes, index_map = own.nodes[used[firsts]], self.target.index_map
        self._change = LeastChange(index_map, nodes, masses, divergences, outflows, volumes, walls)

    def apply(self, array: np.ndarray, tally: Tally) -> np.ndarray:
        """See `Operator`."""
        rows = super().apply(array, tally)
        if tally.overflow:
            return rows
        table, given = self._table(rows), self._local(array, rows.dtype)
        on_walls = self._solve.collect(self._walls(table, self._through(given)))
        lacking = self._tests @ self._within(given) - self._change.divergence @ table
        table += self._change(lacking, on_walls)
        return table.view(rows.dtype)[self.nodes]

    def apply_transpose(self, rows: np.ndarray, array: np.ndarray) -> None:
        """See `Operator`."""
        table = self._table(rows)
        lacking, on_walls = self._change.transpose(table)
        load, through = self._walls.transpose(on_walls)
        table += self._solve.collect(load - self._change.divergence.T @ lacking)
        super().apply_transpose(table.view(rows.dtype)[self.nodes], array)
        load = self._within.transpose(self._tests.T @ lacking)
        self._add_to_source(0, load + self._through.transpose(through), array)

    def _table(self, rows: np.ndarray) -> np.ndarray:
        """Real rows for all local nodes."""
        table = np.zeros((self.target.index_map.size, self.target.width), rows.dtype)
        table[self.nodes] = rows
        self._scatterer.update(table)
        return table.view(np.float64)

    def _local(self, array: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """The same of the source."""
        table = np.zeros((self._source.index_map.size, self._source.width), dtype)
        table[: self._source.index_map.owned] = self._source.read(array)
        self._scatterers[0].update(table)
        return table.view(np.float64)
