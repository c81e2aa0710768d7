"""``conserve=True``: the L2 projection over the intersections of cells."""

import numpy as np

from dolfinx_nntransfer.methods.balance import Balance, SourceTotals
from dolfinx_nntransfer.methods.bounding import Bounding
from dolfinx_nntransfer.methods.operator import ComponentMap, Operator, Pairing, Tally
from dolfinx_nntransfer.methods.overlay import Overlay
from dolfinx_nntransfer.methods.redistribution import Redistribution
from dolfinx_nntransfer.methods.remainder import Extension, Uncovered
from dolfinx_nntransfer.spaces.mass import MassSolver
from dolfinx_nntransfer.spaces.stars import Incidence
from dolfinx_nntransfer.spaces.subspaces import SubSpace


class Projection(Operator):
    """Solves M v = b, where b has the integrals of the target's basis times the `Enrichment`.

    Then the totals are made exact, within limits if the dofs are values at points. Complex values
    are two real columns.
    """

    def __init__(self, overlay: Overlay, pairing: Pairing) -> None:
        """Collective."""
        setup, supermesh, coverage = overlay.setup, overlay.supermesh, overlay.coverage
        self.target, self._parts = target, parts = pairing
        self._settings = settings = setup.settings
        if settings.bounds is not None and not target.basis.nodal:
            name = target.space.ufl_element().family_name
            raise NotImplementedError(
                f"bounds with conserve=True need point values as dofs, which {name} lacks"
            )
        basis, sources = overlay.bases[target], [part.source for part in parts]
        self._values, self._solve = basis.values, MassSolver(basis, coverage.active)
        self._enrichments = [overlay.fields[source] for source in sources]
        self._matrices = [overlay.matrices[target, source] for source in sources]
        self._totals = [SourceTotals.create(supermesh, coverage, source) for source in sources]
        self._scatterers = [source.index_map.scatterer() for source in sources]
        self._balance = Balance(supermesh, coverage, basis, self._solve)
        self._extended = Uncovered.create(supermesh, basis, coverage.extended, max(basis.degree, 1))
        self._extension = Extension.create(setup, coverage, self._extended, sources)
        self._filled = Uncovered.create(supermesh, basis, coverage.filled, 0)
        self._filled_volumes = coverage.filled_volumes[:, None, None]

        self._bounding = self._redistribute = None
        if target.basis.nodal and (settings.limit or settings.bounds is not None):
            cells = np.flatnonzero(coverage.active)
            self._redistribute = Redistribution(
                setup.target, target, cells, self._balance, self._solve
            )
            averages = basis.degree == 0 and all(f.lattice.degree == 0 for f in self._enrichments)
            if settings.limit and not averages:  # Means of constants are within their range.
                self._bounding = Bounding(overlay, pairing)

        self.beyond = coverage.beyond
        reached = Incidence(basis.nodes[coverage.outside], target.index_map)
        self.outside = reached.to_items(np.ones((1, len(coverage.outside))))[0] > 0
        written = self._balance.active | (self.outside & settings.fills)
        if settings.outside == "keep":
            self.outside &= ~written
        written = written[: target.index_map.owned]
        self.nodes = slice(len(written)) if written.all() else np.flatnonzero(written)

    def apply(self, array: np.ndarray, tally: Tally) -> np.ndarray:
        """See `Operator`."""
        settings, target = self._settings, self.target
        fill = settings.outside if settings.fills else 0.0
        dtype = np.result_type(array, np.float64, fill)
        fills = np.full(target.width, fill if np.isfinite(fill) else 0, dtype).view(np.float64)
        filled = np.broadcast_to(fills, (len(self._filled.pieces), self._values, len(fills)))
        load, goals = self._filled(filled), self._filled_volumes * np.tile(fills, (self._values, 1))
        points = len(self._extended.pieces) * len(self._extended.lattice)
        extension, dropped = np.zeros((points, *filled.shape[1:])), np.zeros_like(goals)
        fields = []
        for part, enrich, matrix, totals in zip(
            self._parts, self._enrichments, self._matrices, self._totals
        ):
            owned = np.require(part.source.read(array), dtype, ["C", "W"]).view(np.float64)
            fields.append(field := enrich(owned, tally.totals[part.source]))
            load += matrix(self._to_target(part, field.coefficients))
            goals += self._to_target(part, totals.kept(field.table))
            if totals.dropped is not None:
                dropped += self._to_target(part, totals.dropped(field.table))
            if self._extension is not None:
                values = self._extension(part.source, owned, tally.totals[part.source])
                extension += self._to_target(part, values)
        table = self._solve(load + self._extended(extension))
        if not np.isfinite([*goals.flat, *self._balance.totals(table).flat]).all():
            tally.overflow = True
        elif self._redistribute is None:
            table = self._balance(table, goals)
        else:
            limits = None if self._bounding is None else self._bounding(fields, extension, fills)
            table = self._redistribute(table, goals, limits, settings.bounds or (-np.inf, np.inf))
        if target.index_map.comm.rank == 0:
            dropped = dropped.sum(0).view(dtype).ravel()[target.columns]
            tally.dropped[target.components] = dropped if np.iscomplexobj(array) else dropped.real
        table = np.ascontiguousarray(table).view(dtype)
        table[~self._balance.active] = fill
        return table[self.nodes]

    def apply_transpose(self, rows: np.ndarray, array: np.ndarray) -> None:
        """See `Operator`."""
        load = np.zeros((self.target.index_map.size, self.target.width), rows.dtype)
        load[self.nodes] = rows
        load, goals = self._balance.transpose(load.view(np.float64))
        table = self._solve(load)
        extension = self._extended.transpose(table)
        for i, part in enumerate(self._parts):
            coefficients = self._to_source(part, self._matrices[i].transpose(table))
            load = self._enrichments[i].transpose(coefficients)
            load += self._totals[i].kept.transpose(self._to_source(part, goals))
            if self._extension is not None:
                added = self._extension.transpose(part.source, self._to_source(part, extension))
                load[: len(added)] += added
            self._add_to_source(i, load, array)

    def _add_to_source(self, i: int, load: np.ndarray, array: np.ndarray) -> None:
        """Add a load on the source of component map i to the owned dofs in ``array``."""
        source = self._parts[i].source
        self._scatterers[i].accumulate(load)
        added = np.ascontiguousarray(load[: source.index_map.owned]).view(array.dtype)
        source.write(array, slice(len(added)), source.read(array) + added)

    def _to_target(self, part: ComponentMap, values: np.ndarray) -> np.ndarray:
        return _pick(values, part.source, part.of, self.target, part.to)

    def _to_source(self, part: ComponentMap, values: np.ndarray) -> np.ndarray:
        return _pick(values, self.target, part.to, part.source, part.of)


def _pick(
    values: np.ndarray, first: SubSpace, of: np.ndarray, second: SubSpace, to: np.ndarray
) -> np.ndarray:
    """Add one sub-space's values ``of`` to another's ``to``; (n, basis values, real columns)."""
    parts, count = values.shape[2] // first.width, len(second.stored)
    values = values.reshape(len(values), len(first.stored), parts)
    picked = values
    if not (
        len(first.stored) == count == len(to)
        and (of == np.arange(count)).all()
        and (to == of).all()
    ):
        picked = np.zeros((len(values), count, parts))
        for i, j in zip(to, of):  # Two values may be one of a symmetric tensor.
            picked[:, i] += values[:, j]
    return picked.reshape(len(values), count // second.width, second.width * parts)
