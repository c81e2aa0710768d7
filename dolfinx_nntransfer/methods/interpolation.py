"""The way from the source's sub-spaces to one sub-space of the target."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.locator import Location
from dolfinx_nntransfer.methods.evaluator import Evaluator
from dolfinx_nntransfer.spaces.subspaces import SubSpace
from dolfinx_nntransfer.spaces.targets import Target
from dolfinx_nntransfer.transfer.options import Options


class ComponentMap(NamedTuple):
    """The target's values ``to`` are the evaluator's values ``of``."""

    evaluator: Evaluator
    to: np.ndarray
    of: np.ndarray


def match(target: SubSpace, source: SubSpace) -> tuple[np.ndarray, np.ndarray]:
    """Which values of a target sub-space a source one supplies, and which of its own those are."""
    to, at = np.nonzero(target.stored[:, None] == source.components)
    return to, source.columns[at]


class Interpolation:
    """Computes the dofs of a target sub-space.

    Attributes:
        outside: A mask of the sub-space's local nodes that depend on a point beyond the source.
    """

    def __init__(
        self,
        target: Target,
        location: Location,
        component_maps: list[ComponentMap],
        options: Options,
    ) -> None:
        """Collective."""
        self.target, self.location, self.component_maps, self._options = (
            target,
            location,
            component_maps,
            options,
        )
        self.outside = target.depends_on(location.outside)
        whole = np.arange(len(target.subspace.stored))
        self._direct = np.array_equal(component_maps[0].to, whole) and np.array_equal(
            component_maps[0].of, whole
        )
        self._direct &= len(component_maps[0].evaluator.subspace.stored) == len(whole)
        self._beyond = np.flatnonzero(location.outside)
        self.nodes = target.written
        self._rows: np.ndarray | slice = slice(None)
        if options.outside == "keep":
            written = np.arange(len(self.outside))[target.written]
            self._rows = np.flatnonzero(~self.outside[written])
            self.nodes = written[self._rows]

    def __call__(self, array: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """A row for each of ``nodes``, from the source's array. Collective; see `Evaluator`."""
        parts = [part.evaluator(array, totals) for part in self.component_maps]
        values = parts[0]
        if not self._direct:
            values = np.empty((len(values), len(self.target.subspace.stored)), values.dtype)
            for part, given in zip(self.component_maps, parts):
                values[:, part.to] = given[:, part.of]
        # A NaN or an infinity shows in the sum. A fill value may be one, so it comes later.
        totals[3] += not np.isfinite(values.sum())
        values = self.location.gather(values)
        if self._options.bounds is not None:
            np.clip(values, *self._options.limits, out=values)
        if self._options.fills:
            values = values.astype(np.result_type(values, self._options.outside), copy=False)
            values[self._beyond] = self._options.outside
        return self.target.dofs(values)[self._rows]
