"""Bringing a projection within bounds, and to its totals, by moving as little mass as possible.

Values are clipped, and what that cuts off goes to the nearest nodes that have room, in proportion
to their room. Arrays have the shape (columns, local nodes).
"""

from typing import NamedTuple

from mpi4py import MPI

import numpy as np
import scipy.linalg

from dolfinx_nntransfer.methods.balance import Balance
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.mass import MassSolver, largest_magnitudes
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.stars import Incidence, create_stars
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# How many rings of cells beyond its own a node's surplus may go, round by round. The rounds end
# once this share of it is left; the rest goes wherever the region has room.
_REACHES, _LEFT = (0, 1, 2, 4, 8), 1e-4
# The mass of slivers is spread evenly, but less within this share of the range from either extreme,
# which keeps the range. If values would move by more than the second share, the field is scaled.
_TAPER, _LARGEST_SHIFT = 0.1, 0.06
# Columns are related if a combination varies by less than this share of their own variation.
_RELATED = 3e-7
# Imposing relations and totals in turn ends at this error, or after so many turns.
_ROUNDING, _MOST_TURNS = 1e-14, 200


class Limits(NamedTuple):
    """For each value."""

    low: np.ndarray
    high: np.ndarray
    pinned: np.ndarray  # Whether it is a constant boundary value.


class _Kept(NamedTuple):
    """What limiting must not change."""

    totals: np.ndarray  # (regions, 1, columns)
    relations: np.ndarray  # (relations, columns): a row r for each,
    offsets: np.ndarray  # (relations, local nodes): and r @ v.


class Redistribution:
    """For a target whose dofs are values at points. Every call is collective."""

    def __init__(
        self,
        mesh: MeshArrays,
        target: SubSpace,
        cells: np.ndarray,
        balance: Balance,
        solve: MassSolver,
    ) -> None:
        """Within the owned ``cells``."""
        self._comm, self._balance, self._owned = mesh.comm, balance, slice(target.index_map.owned)
        self._nodes = Incidence(target.cell_nodes.take(cells, 0), target.index_map)
        self._stars, regions = create_stars(mesh, cells), mesh.regions.take(cells)
        low, high = self._stars.to_items(regions * np.array([[-1.0], [1.0]]), True)
        self._inner = -low == high  # No mass passes a vertex between regions.
        units = np.ones((mesh.num_regions, 1, 1))
        self._masses = solve.collect(balance.totals.transpose(units))[:, 0]
        # A quadratic's vertex has no mass or a negative one, so it takes no surplus.
        around = self._nodes.to_items(self._nodes.to_cells(np.abs(self._masses)[None]))[0]
        self._takes = (self._masses > 1e-12 * around) & (balance.regions >= 0)

    def __call__(
        self, table: np.ndarray, goals: np.ndarray, limits: Limits | None, bounds: tuple
    ) -> np.ndarray:
        """A table, (local nodes, columns), with the totals ``goals``.

        It stays within the ``limits`` as far as the totals allow, and within ``bounds`` always.
        """
        units = np.ldexp(1.0, np.frexp(largest_magnitudes(self._comm, table))[1])[:, None]
        v, goals = np.divide(table.T, units, order="C"), goals / units.T
        least, most = bounds[0] / units, bounds[1] / units
        relations, pinned = self._relations(v), np.zeros(v.shape, bool)
        kept = _Kept(self._balance.totals(v.T), relations, relations @ v)
        low, high = self._extremes(v)
        if limits is not None:
            low, high, pinned = limits.low / units, limits.high / units, limits.pinned
            self._confine(v, low, high, kept)
        if np.isfinite(bounds).any():
            below, above = (np.where(pinned, v, end).clip(least, most) for end in self._extremes(v))
            self._confine(v, below, above, kept)
            low, high = low.clip(least, most), high.clip(least, most)

        # Relations that the totals contradict, as on bodies of unequal volume, change evenly.
        defects = self._balance.defects(v.T, goals)[:, 0]
        sizes = self._balance.totals(np.abs(v).T * self._takes[:, None])[:, 0]
        holds = (np.abs(defects @ relations.T) <= 1e-9 * sizes @ np.abs(relations).T).all(0)
        self._spread(v, goals, ~pinned, (relations[~holds] == 0).all(0), least, most)
        if holds.any():
            low, high = np.minimum(low, v), np.maximum(high, v)
            self._settle(v, low, high, _Kept(goals, relations[holds], kept.offsets[holds]))
        if (np.abs(self._balance.defects(v.T, goals)[:, 0]) > 1e-12 * sizes).any():
            if np.isfinite(bounds).any():
                raise ValueError(f"bounds={bounds} leave no room for the source's integral")
        return (v.clip(least, most) * units).T

    def _extremes(self, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The least and the largest value of each column, (columns, 1)."""
        ends = [(sign * v).max(1, initial=-np.inf, where=self._balance.active) for sign in (-1, 1)]
        low, high = reduce(self._comm, ends, MPI.MAX)[:, :, None].clip(-2, 2)
        return -low, high

    def _relations(self, v: np.ndarray) -> np.ndarray:
        """Rows r for which r @ v is constant, each with as few columns as possible."""
        if len(v) == 1:
            return np.empty((0, 1))
        own = v[:, self._owned][:, self._balance.active[self._owned]]
        *sums, count = reduce(self._comm, [*own.sum(1), own.shape[1]])
        own = own - np.array(sums)[:, None] / max(count, 1)
        products = reduce(self._comm, own @ own.T)
        spreads = np.sqrt(products.diagonal())
        varied = np.flatnonzero(spreads > _RELATED * np.sqrt(count))
        spreads = spreads[varied]
        variances, axes = np.linalg.eigh(
            products[np.ix_(varied, varied)] / np.outer(spreads, spreads)
        )
        found = axes[:, variances < _RELATED**2].T
        relations = np.zeros((len(found), len(v)))
        if len(found):
            pivots = scipy.linalg.qr(found, mode="r", pivoting=True)[1][: len(found)]
            found = np.linalg.solve(found[:, pivots], found)
            found = np.where(np.abs(found) > _RELATED, found, 0) / spreads
            relations[:, varied] = found / np.abs(found).max(1, keepdims=True)
        return relations

    def _confine(self, v: np.ndarray, low: np.ndarray, high: np.ndarray, kept: _Kept) -> None:
        """Clip v in place, and give it its totals and relations back: nearby, then anywhere."""
        before = v.copy()
        np.clip(v, low, high, out=v)
        surplus = self._masses * (before - v)
        for _ in range(2 if len(kept.relations) else 1):
            self._hand_out(v, low, high, surplus)
            before = v.copy()
            _impose(v, low, high, kept)
            surplus += self._masses * (before - v)
        self._settle(v, low, high, kept)

    def _hand_out(
        self, v: np.ndarray, low: np.ndarray, high: np.ndarray, surplus: np.ndarray
    ) -> None:
        """Move the surplus mass at each node into the room near it. Changes v and the surplus.

        With S the weights of `_nearby`, a node asks each neighbour for the share surplus / S(room)
        of its room. One that is asked for more than all of it serves everyone in proportion.
        """
        enough = None
        for reach in _REACHES:
            sums = np.abs([surplus, self._masses * v])[:, :, self._owned].sum(2)
            left, whole = reduce(self._comm, sums)
            enough = np.maximum(_LEFT * left, _ROUNDING * whole) if enough is None else enough
            if not (busy := np.flatnonzero(left > enough)).size:
                break
            room = np.vstack([(high - v)[busy], (v - low)[busy]]).clip(0) * self._takes
            offered = self._nearby(self._masses * room, reach)
            excess = np.minimum(np.vstack([surplus[busy], -surplus[busy]]).clip(0), offered)
            asking = np.divide(excess, offered, np.zeros_like(excess), where=offered > 0)
            asked = self._nearby(asking, reach)
            room /= np.maximum(asked, 1)
            up, down = np.split(room * asked, 2)
            v[busy] += up - down
            up, down = np.split(asking * self._nearby(self._masses * room, reach), 2)
            surplus[busy] -= up - down
        np.clip(v, low, high, out=v)

    def _nearby(self, values: np.ndarray, reach: int) -> np.ndarray:
        """Symmetric sums over the nodes of a node's cells and of ``reach`` rings round them."""
        values = self._nodes.to_cells(values)
        for _ in range(reach):
            values = self._stars.to_cells(self._stars.to_items(values) * self._inner)
        return self._nodes.to_items(values)

    def _settle(self, v: np.ndarray, low: np.ndarray, high: np.ndarray, kept: _Kept) -> None:
        """`_fill` and `_impose` in turn, until neither undoes the other."""
        before = np.inf
        for _ in range(_MOST_TURNS):
            self._fill(v, low, high, kept.totals)
            error = reduce(
                self._comm, np.abs(kept.relations @ v - kept.offsets).max(initial=0), MPI.MAX
            )
            if error <= _ROUNDING or error >= before:
                return
            _impose(v, low, high, kept)
            before = float(error)
        self._fill(v, low, high, kept.totals)

    def _fill(self, v: np.ndarray, low: np.ndarray, high: np.ndarray, goals: np.ndarray) -> None:
        """Move all values of a region by one share of their room, towards the totals."""
        defects = self._balance.defects(v.T, goals)[:, 0]
        room = (np.where(self._at_nodes(defects) > 0, high, low) - v) * self._takes
        v += room * self._at_nodes(self._shares(defects, room).clip(0, 1))
        np.clip(v, low, high, out=v, where=room != 0)

    def _spread(
        self,
        v: np.ndarray,
        goals: np.ndarray,
        free: np.ndarray,
        keeps_range: np.ndarray,
        least: np.ndarray,
        most: np.ndarray,
    ) -> None:
        """Spread what the totals still lack over each region, in the gentlest way that has room."""
        low, high = self._extremes(v)
        tapered = np.minimum(v - low, high - v).clip(0, _TAPER * (high - low)) * (
            free & self._takes
        )
        shares = self._shares(self._balance.defects(v.T, goals)[:, 0], tapered)
        fits = (np.abs(shares) <= _LARGEST_SHIFT / _TAPER) & keeps_range
        v += tapered * self._at_nodes(shares * fits)
        for room in np.abs(v) * free, np.abs(v), 1e6:
            defects = self._balance.defects(v.T, goals)[:, 0]
            lacking = np.abs(self._shares(defects, np.abs(v) * self._takes, np.inf)) > _ROUNDING
            if not lacking.any():
                break
            room = room * self._at_nodes(lacking)
            self._fill(v, np.maximum(v - room, least), np.minimum(v + room, most), goals)

    def _shares(self, defects: np.ndarray, change: np.ndarray, endless: float = 0.0) -> np.ndarray:
        """The multiples of a change that make up for the defects; ``endless`` if none does."""
        totals = self._balance.totals(change.T)[:, 0]
        return np.divide(defects, totals, np.where(defects, endless, 0.0), where=totals != 0)

    def _at_nodes(self, values: np.ndarray) -> np.ndarray:
        """From (regions, columns)."""
        return values.T if len(values) == 1 else values.T.take(self._balance.regions, 1)


def _impose(v: np.ndarray, low: np.ndarray, high: np.ndarray, kept: _Kept) -> None:
    """Move a node's related values by one share of their room, until r @ v is the offset."""
    for relation, offset in zip(kept.relations, kept.offsets):
        lack = offset - relation @ v
        room = (np.where(relation[:, None] * lack > 0, high, low) - v) * (relation != 0)[:, None]
        reach = relation @ room
        v += room * np.divide(lack, reach, np.zeros_like(lack), where=reach != 0).clip(0, 1)
