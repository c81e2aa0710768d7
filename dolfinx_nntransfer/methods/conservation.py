"""``conserve=True``: measuring where a transfer lost or gained mass.

The *defect* of a target cell is the integral over it of source minus target. It is estimated with
the quadrature points of whichever mesh is finer there. `Repair` puts it back, and the totals, which
each mesh integrates exactly, settle the rest.
"""

import dataclasses

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry.locator import Locator
from dolfinx_nntransfer.geometry.placement import Placement
from dolfinx_nntransfer.methods.evaluator import Evaluator
from dolfinx_nntransfer.methods.interpolation import Interpolation
from dolfinx_nntransfer.methods.operator import Operator, Pairing, Settings, Setup, Tally
from dolfinx_nntransfer.methods.outside import count_distinct, refuse
from dolfinx_nntransfer.methods.repair import Repair, summation
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import Probes
from dolfinx_nntransfer.spaces.quadrature import Quadrature, element_rule, quadrature
from dolfinx_nntransfer.spaces.subspaces import SubSpace
from dolfinx_nntransfer.spaces.targets import Target, create_queries, create_target

# The least degree of the rules: a midpoint alone would not see a jump within a cell.
_LEAST_DEGREE = 2
ONE_DOMAIN = "conserve=True needs meshes of one domain, all of it among the target's cells."


@dataclasses.dataclass
class Meshes:
    """The two meshes with their locators, while a transfer is set up."""

    target: MeshArrays
    source: MeshArrays
    in_source: Locator
    chosen: np.ndarray  # The owned target cells that are filled.
    options: Settings

    def __post_init__(self) -> None:
        """Collective."""
        if self.target.dim != self.source.dim or self.target.comm.size != self.source.comm.size:
            raise ValueError("conserve=True needs meshes of one dimension on the same ranks")
        regions = np.full_like(self.target.regions, -1)
        regions[self.chosen] = self.target.regions[self.chosen]
        self.in_target = self.target.create_locator(regions)
        filled = np.bincount(regions[self.chosen], minlength=self.source.num_regions)
        self.read = np.flatnonzero(
            reduce(self.source.comm, filled)[self.source.regions[: self.source.num_owned]]
        )


class Conservation:
    """Restores the integrals of the values that one source sub-space gives one target sub-space."""

    def __init__(self, meshes: Meshes, target: Target, subspace: SubSpace) -> None:
        """Collective."""
        to, source, padding = meshes.target, meshes.source, float(meshes.options.padding or 0)
        if not target.subspace.basis.nodal:
            name = target.subspace.space.ufl_element().family_name
            raise NotImplementedError(
                f"conserve=True needs point values as dofs, which {name} lacks"
            )
        self._comm, self._written = source.comm, target.written
        self._repair = Repair(
            to, target.subspace, meshes.chosen, meshes.options.bounds or (-np.inf, np.inf)
        )
        degree = max(_LEAST_DEGREE, subspace.basis.superdegree, target.subspace.basis.superdegree)

        # The source's points, and where they land in the target.
        rule = element_rule(source, subspace.basis, meshes.read, degree)
        self._source_at_own = Evaluator(source, subspace, _placement(rule))
        self._totals = summation(source.regions[rule.cells], rule.weights, source.num_regions)
        queries = create_queries(source, rule.X, rule.cells, rule.slots)
        location = meshes.in_target.locate(queries, padding)
        if count := int(reduce(self._comm, location.outside.sum())):
            beyond = queries.take(np.flatnonzero(location.outside))
            refuse(self._comm, meshes.in_target, beyond, count, ONE_DOMAIN, "source", "target")
        self._landing, landed = location.exchange, location.hosted
        weights = self._landing.forward(rule.weights)

        # The target's own points, in the cells where few land.
        per_cell = len(quadrature(to, meshes.chosen[:0], degree).X)
        finer = np.bincount(landed.cells, minlength=to.num_owned) >= 2 * per_cell
        self._used = np.flatnonzero(finer[landed.cells])
        rule = quadrature(to, meshes.chosen[~finer[meshes.chosen]], degree)
        queries = create_queries(to, rule.X, rule.cells, rule.slots)
        location = meshes.in_source.locate(queries, padding, nearest=True)
        self._source_at_theirs = Evaluator(source, subspace, location.hosted)
        self._location = location.without_points()

        own = _placement(rule)
        cells = np.concatenate([landed.cells[self._used], own.cells])
        X = np.vstack([landed.X[self._used, : to.dim], own.X])
        self._target_at_both = Probes(to, target.subspace, cells, X)
        self._defects = summation(cells, np.append(weights[self._used], rule.weights), to.num_owned)

    def __call__(self, array: np.ndarray, of: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Repair the written nodes' ``rows``, which came from the source's values ``of``."""
        own, theirs = (
            _real(evaluator(array, np.zeros(3)).take(of, 1), rows.dtype)
            for evaluator in (self._source_at_own, self._source_at_theirs)
        )
        table = self._repair.spread(self._written, _real(rows, rows.dtype))
        landed = self._landing.forward(own).take(self._used, 0)
        differences = np.vstack([landed, self._location.gather(theirs)])
        differences -= self._target_at_both(table)[:, 0]
        # Columns are reduced one by one, which numpy does far faster.
        columns = [np.concatenate(pair) for pair in zip(own.T, table[self._written].T)]
        extremes = [[(sign * c).max(initial=-np.inf) for c in columns] for sign in (-1, 1)]
        low, high = reduce(self._comm, extremes, MPI.MAX)
        totals = reduce(self._comm, self._totals @ own)
        self._repair(table, self._defects @ differences, totals, -low, high)
        return np.ascontiguousarray(table[self._written]).view(rows.dtype)


class Repaired(Operator):
    """An interpolation whose integrals are restored."""

    def __init__(self, setup: Setup, meshes: Meshes, pairing: Pairing) -> None:
        self._component_maps = maps = pairing.component_maps
        target = create_target(setup.target, pairing.target, setup.cells, [])
        location = meshes.in_source.locate(target.queries, setup.settings.padding)
        beyond = target.queries.take(np.flatnonzero(location.outside))
        if count := count_distinct(setup.comm, setup.target, beyond.x):
            refuse(setup.comm, meshes.in_source, beyond, count, ONE_DOMAIN)
        self._conservations = [Conservation(meshes, target, part.source) for part in maps]
        self._inner = inner = Interpolation(setup, target, location, maps)
        self.target, self.nodes = inner.target, inner.nodes
        self.outside, self.beyond = inner.outside, inner.beyond

    def apply(self, array: np.ndarray, tally: Tally) -> np.ndarray:
        rows = self._inner.apply(array, tally)
        for part, conserve in zip(self._component_maps, self._conservations):
            rows[:, part.to] = conserve(array, part.of, rows[:, part.to])
        return rows

    def apply_transpose(self, rows: np.ndarray, array: np.ndarray) -> None:
        self._inner.apply_transpose(rows, array)

    def entries(self) -> list:
        return self._inner.entries()


def create_repaired(setup: Setup, pairings: list[Pairing]) -> list[Repaired]:
    """Collective."""
    chosen, locator = setup.target.owned_among(setup.cells), setup.source.create_locator()
    meshes = Meshes(setup.target, setup.source, locator, chosen, setup.settings)
    return [Repaired(setup, meshes, pairing) for pairing in pairings]


def _placement(rule: Quadrature) -> Placement:
    return Placement(rule.cells, rule.X.take(rule.slots, 0), np.empty(0), np.empty(0))


def _real(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(values, dtype).view(np.float64)
