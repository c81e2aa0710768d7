"""The way from the source's leaves to one leaf of the target."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.locator import Location
from dolfinx_nntransfer.spaces.layout import Leaf
from dolfinx_nntransfer.spaces.targets import Target
from dolfinx_nntransfer.transfer.options import Options
from dolfinx_nntransfer.transfer.reader import Reader


class Feed(NamedTuple):
    """The target leaf's values ``to`` are the reader's values ``of``."""

    reader: Reader
    to: np.ndarray
    of: np.ndarray


def match(target: Leaf, source: Leaf) -> tuple[np.ndarray, np.ndarray]:
    """Which values of a target leaf a source leaf supplies, and which of its own those are."""
    to, at = np.nonzero(target.stored[:, None] == source.components)
    return to, source.columns[at]


class Route:
    """Computes the dofs of a target leaf.

    Attributes:
        outside: A mask of the leaf's local nodes that depend on a point beyond the source.
    """

    def __init__(
        self, target: Target, location: Location, feeds: list[Feed], options: Options
    ) -> None:
        """Collective."""
        self.target, self.location, self.feeds, self._options = target, location, feeds, options
        self.outside = target.depends_on(location.outside)
        whole = np.arange(len(target.leaf.stored))
        self._direct = np.array_equal(feeds[0].to, whole) and np.array_equal(feeds[0].of, whole)
        self._direct &= len(feeds[0].reader.leaf.stored) == len(whole)
        self._beyond = np.flatnonzero(location.outside)
        self.nodes = target.written
        self._rows: np.ndarray | slice = slice(None)
        if options.outside == "keep":
            written = np.arange(len(self.outside))[target.written]
            self._rows = np.flatnonzero(~self.outside[written])
            self.nodes = written[self._rows]

    def __call__(self, array: np.ndarray, totals: np.ndarray) -> np.ndarray:
        """A row for each of ``nodes``, from the source's array. Collective; see `Reader`."""
        parts = [feed.reader(array, totals) for feed in self.feeds]
        values = parts[0]
        if not self._direct:
            values = np.empty((len(values), len(self.target.leaf.stored)), values.dtype)
            for feed, part in zip(self.feeds, parts):
                values[:, feed.to] = part[:, feed.of]
        # A NaN or an infinity shows in the sum. A fill value may be one, so it comes later.
        totals[3] += not np.isfinite(values.sum())
        values = self.location.gather(values)
        if self._options.bounds is not None:
            np.clip(values, *self._options.limits, out=values)
        if self._options.fills:
            values = values.astype(np.result_type(values, self._options.outside), copy=False)
            values[self._beyond] = self._options.outside
        return self.target.dofs(values)[self._rows]
