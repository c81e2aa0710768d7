"""Interpolation: the target's dofs from the source's values at the target's points."""

import functools

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.locator import Location
from dolfinx_nntransfer.geometry.search import Queries
from dolfinx_nntransfer.methods.operator import (
    ComponentMap,
    Entries,
    Operator,
    Pairing,
    Setup,
    Tally,
)
from dolfinx_nntransfer.methods.outside import ADVICE, blame_regions, count_distinct, refuse
from dolfinx_nntransfer.methods.transform import transformed
from dolfinx_nntransfer.parallel.communicators import agreed
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.index_map import Scatterer
from dolfinx_nntransfer.spaces.points import PointCloud, PointTarget
from dolfinx_nntransfer.spaces.targets import Target, create_target

_TRANSFORMED = "Those are its coordinates after the transform. "


def create_interpolations(setup: Setup, pairings: list[Pairing]) -> list[Interpolation]:
    """Find the points of all sub-spaces in one search tree, then set up each. Collective."""
    settings = setup.settings
    targets: list[Target] = []
    for subspace, _ in pairings:
        if isinstance(setup.target, PointCloud):
            targets.append(PointTarget(setup.target, subspace, setup.cells))
        else:
            targets.append(create_target(setup.target, subspace, setup.cells))
    queries = [target.queries for target in targets]
    if (transform := settings.transform) is not None:
        with agreed(setup.comm):
            queries = [transformed(transform, t.queries, t.subspace.basis.broken) for t in targets]
    locator, nearest = setup.source.create_locator(), settings.outside == "nearest"
    partial, rounding = settings.outside == "keep" or settings.fills, setup.target.rounding
    degrees = [max(part.source.basis.degree for part in parts) for _, parts in pairings]
    broken = any(part.source.basis.broken for _, parts in pairings for part in parts)
    sided = broken and setup.target.dim == setup.source.dim
    coincides = [target.subspace.basis.coincides for target in targets]
    locations = [
        locator.locate(q, settings.padding, nearest, partial, rounding, degree, sided, coincide)
        for q, degree, coincide in zip(queries, degrees, coincides)
    ]
    if settings.outside == "raise":
        own = [t.queries.x[at.outside] for t, at in zip(targets, locations)]
        if count := count_distinct(setup.comm, setup.target, np.concatenate(own)):
            parts = [q.take(np.flatnonzero(at.outside)) for q, at in zip(queries, locations)]
            beyond = Queries(*map(np.concatenate, zip(*parts)))
            advice = _TRANSFORMED * (transform is not None) + blame_regions(setup, beyond) + ADVICE
            refuse(setup.comm, locator, beyond, count, advice)
    del locator, queries  # The networks need their memory.
    return [
        Interpolation(setup, target, location, pairing.component_maps)
        for target, location, pairing in zip(targets, locations, pairings)
    ]


class Interpolation(Operator):
    """Evaluates the source where its cells are, sends the values back, and forms dofs of them."""

    def __init__(
        self, setup: Setup, target: Target, location: Location, component_maps: list[ComponentMap]
    ) -> None:
        """``location`` is that of the target's points, which the target then forgets."""
        self.target, self._forms, self._settings = target.subspace, target, setup.settings
        self._beyond = np.flatnonzero(location.outside)
        self.beyond = target.queries.x[self._beyond]
        del target.queries
        self.outside = target.depends_on(location.outside)
        self._location, self._component_maps = location.without_points(), component_maps
        pointwise = not self.target.basis.coincides
        self._evaluators = [
            setup.create_evaluator(part.source, location.placed, pointwise=pointwise)
            for part in component_maps
        ]
        whole, (source, to, of) = np.arange(len(self.target.stored)), component_maps[0]
        self._direct = len(source.stored) == len(whole) == len(to) and (of == whole).all()
        self.nodes = target.written
        self._rows: np.ndarray | slice = slice(None)
        if self._settings.outside == "keep":
            written = np.arange(len(self.outside))[target.written]
            self._rows = np.flatnonzero(~self.outside[written])
            self.nodes = written[self._rows]

    def apply(self, array: np.ndarray, tally: Tally) -> np.ndarray:
        """See `Operator`."""
        settings = self._settings
        try:
            values = self._evaluate(array, tally)
        except Exception as error:  # Ranks that hold another copy of the source wait for this one.
            tally.error = tally.error or error
            shape = self._location.exchange.size, len(self.target.stored)
            values = np.zeros(shape, np.result_type(array, np.float64))
        # A NaN or an infinity shows in the sum. A fill value may be one, so it comes later.
        tally.overflow |= not np.isfinite(values.sum())
        values = self._location.gather(values)
        if settings.bounds is not None:
            np.clip(values, *settings.bounds, out=values)
        if settings.fills:
            values = values.astype(np.result_type(values, settings.outside), copy=False)
            values[self._beyond] = settings.outside
        return self._forms.dofs(values)[self._rows]

    def _evaluate(self, array: np.ndarray, tally: Tally) -> np.ndarray:
        """The target's values at the points in this rank's source cells."""
        parts = [read(array, tally.totals[read.subspace]) for read in self._evaluators]
        if self._direct:
            return parts[0]
        values = np.empty((len(parts[0]), len(self.target.stored)), parts[0].dtype)
        for part, given in zip(self._component_maps, parts):
            values[:, part.to] = given[:, part.of]
        return values

    def apply_transpose(self, rows: np.ndarray, array: np.ndarray) -> None:
        """See `Operator`."""
        table = np.zeros((self.target.index_map.size, self.target.width), rows.dtype)
        table[self.nodes] = rows
        self._scatterer.update(table)
        values = self._forming.T @ table[self._forms.nodes].ravel()
        values = values.reshape(-1, len(self.target.stored))
        if self._settings.fills:
            values[self._beyond] = 0
        values = self._location.exchange.forward(values[self._location.found])
        for (source, to, of), evaluator in zip(self._component_maps, self._evaluators):
            given = np.zeros((len(values), len(source.stored)), values.dtype)
            for i, j in zip(to, of):  # Two values may be one of a symmetric tensor.
                given[:, j] += values[:, i]
            size = len(source.stored) // source.width
            given = given.reshape(len(given), size, source.width).view(np.float64)
            added = np.ascontiguousarray(evaluator.transpose(given)).view(rows.dtype)
            source.write(array, slice(source.index_map.owned), source.read(array) + added)

    @functools.cached_property
    def _scatterer(self) -> Scatterer:
        return self.target.index_map.scatterer()

    @functools.cached_property
    def _forming(self) -> scipy.sparse.csr_array:
        return self._forms.operator()

    def entries(self) -> list[Entries]:
        """The rank that evaluates a point contributes the entries that use it."""
        target, location, subspace = self._forms, self._location, self.target
        dofs = np.zeros((subspace.index_map.size, subspace.width), np.int64)
        dofs[: subspace.index_map.owned] = subspace.global_dofs()
        self._scatterer.update(dofs)

        # Each weight of a point's value in a dof goes to the rank that evaluates it.
        forming = target.operator().tocoo()
        point, value = np.divmod(forming.col, len(subspace.stored))
        used = np.ones(len(point), bool)
        if self._settings.outside == "keep":
            used = ~self.outside[target.nodes].repeat(subspace.width)[forming.row]
        elif self._settings.fills:
            used = ~location.outside[point]
        rows = dofs[target.nodes].ravel()[forming.row[used]]
        point, given = point[used], (rows, value[used], forming.data[used])

        entries = []
        for part, evaluator in zip(self._component_maps, self._evaluators):
            comm, placed = part.source.index_map.comm, np.arange(evaluator.route.size)
            places = evaluator.route.backward(np.c_[np.full_like(placed, comm.rank), placed])
            owner, placed = location.gather(places)[point].T
            placed, rows, value, weights = map(Exchange(comm, owner).forward, (placed, *given))
            reading, source_dofs = evaluator.matrix()
            width = part.source.width
            size = len(part.source.stored) // width
            for to, of in zip(part.to, part.of):
                mine = value == to
                ids, compact = np.unique(rows[mine], return_inverse=True)
                where = compact, placed[mine] * size + of // width
                select = scipy.sparse.csr_array(
                    (weights[mine], where), (len(ids), reading.shape[0])
                )
                entries.append(Entries(ids, source_dofs[:, of % width], select, reading))
        return entries
