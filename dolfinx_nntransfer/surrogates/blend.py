"""The default model's function, spread over ranks. See `formula` for what it computes."""

import functools
import weakref

from mpi4py import MPI

import numpy as np
from scipy.spatial import KDTree

from dolfinx_nntransfer.geometry.routing import Router
from dolfinx_nntransfer.geometry.tree import (
    STACK,
    create_tree,
)
from dolfinx_nntransfer.models.layers import blocks
from dolfinx_nntransfer.models.samples import in_3d, joined
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.surrogates.formula import Hits, Patches, add_patches, find_hits, semi_axes

# Points evaluated at once, which bounds the temporaries, and the seconds that one takes.
_CHUNK, _COST = 8192, 2e-6


class Blend:
    """The default model's function. Its methods and its creation are collective on ``comm``."""

    def __init__(self, comm: MPI.Comm, patches: Patches, held_out_error: np.ndarray) -> None:
        self.comm: MPI.Comm = MPI.COMM_SELF
        if comm.size > 1:  # Its own, as the function may outlive the mesh and its communicator.
            self.comm = comm.Dup()
            weakref.finalize(self, self.comm.free).atexit = False  # type: ignore[misc]
        self.patches, self.held_out_error = patches, held_out_error
        self.dim, self.size = len(patches.origin) - 1, float(patches.origin[-1])
        self.history: dict[str, np.ndarray] = {}
        self.starts = np.append(0, patches.counts.cumsum())
        half, firsts = np.linalg.norm(semi_axes(patches.metrics), axis=1), self.starts[:-1]
        low = np.minimum.reduceat(patches.points - half, firsts)
        self._tree = create_tree(
            np.hstack([low, np.maximum.reduceat(patches.points + half, firsts)])
        )
        self._router = Router(comm, self._tree) if comm.size > 1 else None

    def __call__(self, x: np.ndarray, gradient: bool) -> tuple[np.ndarray, np.ndarray]:
        """Values (m, k) or gradients (m, k, d) at points (m, d), and which points are inside."""
        y = self.unit(x)
        if self._router is None:
            sums = self._sums(y, gradient)
        else:
            points, ranks = self._router.pairs(y, 0.0)
            exchange = Exchange(self.comm, ranks)
            parts = exchange.backward(self._sums(exchange.forward(y[points]), gradient))
            sums = np.zeros((len(y), *parts.shape[1:]))
            np.add.at(sums, points, parts)
        inside = sums[:, -1, 0] > 0
        sums /= np.where(inside, sums[:, -1, 0], 1)[:, None, None]
        if not gradient:
            return sums[:, :-1, 0], inside
        slopes = sums[:, :-1, 1:] - sums[:, :-1, :1] * sums[:, -1:, 1:]
        return slopes[..., : self.dim] / self.patches.origin[-1], inside

    def nearest(self, x: np.ndarray) -> np.ndarray:
        """The sample nearest to each of the points (m, d)."""
        y, ranks = self.unit(x), self.comm.size
        exchange = Exchange(self.comm, np.arange(ranks).repeat(len(y)))
        found = self._samples.query(exchange.forward(np.tile(y, (ranks, 1))))[1]
        found = np.vstack([self.patches.points, np.full(3, np.inf)])[found]
        found = exchange.backward(found).reshape(ranks, len(y), 3)
        best = found[np.linalg.norm(found - y, axis=2).argmin(0), np.arange(len(y))]
        return self.patches.origin[:-1] + self.patches.origin[-1] * best[:, : self.dim]

    def gathered(self) -> Blend:
        """The whole function on every rank."""
        if self.comm.size == 1:
            return self
        arrays = [joined(self.comm, array) for array in self.patches[:-2]]
        patches = Patches._make([*arrays, *self.patches[-2:]])
        return Blend(MPI.COMM_SELF, patches, self.held_out_error)

    def __reduce__(self) -> tuple:
        if self.comm.size > 1:
            raise TypeError(
                "A surrogate that is spread over ranks cannot be copied: use gathered()"
            )
        return Blend, (self.comm, self.patches, self.held_out_error)

    def unit(self, x: np.ndarray) -> np.ndarray:
        """The coordinates y of points (m, d)."""
        return in_3d((x - self.patches.origin[:-1]) / self.patches.origin[-1]).clip(-1e9, 1e9)

    def hits(self, y: np.ndarray) -> Hits:
        """The patches of this rank that reach each point. Not collective."""
        room, count = -1, 12 * len(y) * bool(len(self.patches.counts))
        while count > room:
            room, stack = count, np.empty(STACK, np.int32)
            hits = Hits(np.empty(room, int), np.empty(room, int), np.empty((room, 4)))
            count = room and find_hits(self._tree, self.patches, self.starts, y, stack, hits)
        return Hits(*(array[:count] for array in hits))

    @functools.cached_property
    def _samples(self) -> KDTree:
        return KDTree(self.patches.points)

    def _sums(self, y: np.ndarray, gradient: bool) -> np.ndarray:
        """Over this rank's patches, sum w s for each component and last sum w; then gradients."""
        sums = np.zeros((len(y), len(self.held_out_error) + 1, 4 if gradient else 1))
        order = create_tree(np.hstack([y, y])).order  # Neighbours find their patches in the cache.

        def work(start: int, stop: int) -> None:
            rows = np.zeros((4, self.patches.centers.shape[2]))
            for part in blocks(stop - start, _CHUNK):
                chosen = order[start:stop][part]
                points, totals = y[chosen], np.zeros((len(chosen), *sums.shape[1:]))
                add_patches(self.patches, self.starts, self.hits(points), points, rows, totals)
                sums[chosen] = totals

        in_threads(work, len(y), _COST)
        return sums
