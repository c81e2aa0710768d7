"""Local networks, joined into one smooth function by a partition of unity.

Sample i carries the bump w_i = strength_i (1 - |A_i (y - y_i)|^2)_+^power and belongs to one patch.
The function is sum_i w_i s_patch(i) / sum_i w_i, wherever a bump reaches. With z = F (y - c) in the
frame of its patch,

    s = a . z + b + sum_j weights_j unit(scale z, scale z_j),
    unit(p, q) = exp(-r^2) + narrow exp(-rate r^2) + cubic (1 + p . q)^3
                 + roughness (1 + decay r) exp(-decay r),

where r = |p - q|. If the patch is limited, s is clipped to the mean of its samples' bounds,
weighted by their bumps. Here y = (x - origin) / size, padded to three coordinates. The constants
come from the patches and not from the code, so that a saved function never changes.
"""

import functools
import weakref
from typing import NamedTuple

from mpi4py import MPI

import numpy as np
from scipy.spatial import KDTree

from dolfinx_nntransfer.geometry.routing import Router
from dolfinx_nntransfer.geometry.tree import (
    STACK,
    Tree,
    create_tree,
    distance2,
    members,
    next_leaf,
    start_near,
)
from dolfinx_nntransfer.geometry.vectors import (
    Vector,
    add,
    combine,
    dot,
    norm,
    project,
    row,
    scale,
    subtract,
)
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.models.layers import blocks
from dolfinx_nntransfer.models.samples import in_3d, joined
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.rbf.frame import in_frame
from dolfinx_nntransfer.rbf.network import gaussian
from dolfinx_nntransfer.surrogates.neighbors import norm2

# Points evaluated at once, which bounds the temporaries, and the seconds that one takes.
_CHUNK, _COST = 8192, 2e-6


class Patches(NamedTuple):
    """One rank's patches, under the names that they have in a file."""

    frames: np.ndarray  # (patches, 4, 3): the rows of F, then c.
    centers: np.ndarray  # (patches, 3, units): z_j. Spare units have no weight.
    weights: np.ndarray  # (patches, k, units)
    affine: np.ndarray  # (patches, k, 4): a, then b.
    kernels: np.ndarray  # (patches, k, 2): scale and roughness.
    limited: np.ndarray  # (patches, k) bool
    counts: np.ndarray  # (patches,): the samples that belong to each, which follow in that order.
    points: np.ndarray  # (samples, 3): y_i.
    metrics: np.ndarray  # (samples, 3, 3): A_i, with orthogonal rows.
    strengths: np.ndarray  # (samples,)
    bounds: np.ndarray  # (samples, k, 2): low and high.
    constants: np.ndarray  # narrow, rate, cubic, power, decay.
    origin: np.ndarray  # The d coordinates of the origin, then the size.

    def part(self, index: int, parts: int) -> "Patches":
        """One of several runs of patches, which are neighbours as they were made."""
        first, end = (len(self.counts) * i // parts for i in (index, index + 1))
        mine = slice(self.counts[:first].sum(), self.counts[:end].sum())
        shares = [a[first:end].copy() for a in self[:7]] + [a[mine].copy() for a in self[7:-2]]
        return Patches._make([*shares, self.constants, self.origin])


def semi_axes(metrics: np.ndarray) -> np.ndarray:
    """As rows, the semi-axes of the ellipsoids |A y| < 1, for matrices with orthogonal rows."""
    return metrics / np.einsum("...a,...a->...", metrics, metrics)[..., None]


class Hits(NamedTuple):
    """Each pair of a point and a patch with a bump that reaches it."""

    points: np.ndarray
    patches: np.ndarray
    weights: np.ndarray  # (pairs, 4): the sum of the patch's bumps, and its gradient.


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

    def gathered(self) -> "Blend":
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
            count = room and _find_hits(self._tree, self.patches, self.starts, y, stack, hits)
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
                _add_patches(self.patches, self.starts, self.hits(points), points, rows, totals)
                sums[chosen] = totals

        in_threads(work, len(y), _COST)
        return sums


@kernel
def _find_hits(
    tree: Tree, patches: Patches, starts: np.ndarray, y: np.ndarray, stack: np.ndarray, hits: Hits
) -> int:
    """Write as many hits as fit; return how many there are."""
    count = leaf = 0
    for q in range(len(y)):
        point = row(y, q)
        depth = start_near(tree, max(leaf, 0), point, stack)
        while depth:
            leaf, depth = next_leaf(tree, point, 0.0, stack, depth)
            for at in members(tree, leaf):
                p = tree.order[at]
                if distance2(tree.boxes, p, point) > 0:
                    continue
                weight, slope = 0.0, (0.0, 0.0, 0.0)
                for i in range(starts[p], starts[p + 1]):
                    if _reaches(patches, i, point):
                        bump, rise = _bump(patches, i, point)
                        weight, slope = weight + bump, add(slope, 1.0, rise)
                if weight > 0 and count < len(hits.points):
                    hits.points[count], hits.patches[count], hits.weights[count, 0] = q, p, weight
                    for a in range(3):
                        hits.weights[count, a + 1] = slope[a]
                count += weight > 0
    return count


@helper
def _reaches(patches: Patches, i: int, y: Vector) -> bool:
    return norm2(patches.metrics, i, subtract(y, row(patches.points, i))) < 1


@helper
def _bump(patches: Patches, i: int, y: Vector) -> tuple[float, Vector]:
    """w_i and its gradient, at a point that it reaches."""
    A, power = patches.metrics[i], int(patches.constants[3])
    rows = row(A, 0), row(A, 1), row(A, 2)
    z = project(rows, subtract(y, row(patches.points, i)))
    factor = patches.strengths[i] * (1 - dot(z, z)) ** (power - 1)
    return factor * (1 - dot(z, z)), scale(-2 * power * factor, combine(rows, z))


@helper
def _limit(
    patches: Patches, samples: range, c: int, y: Vector, value: float, slope: Vector
) -> tuple[float, Vector]:
    """A value and its gradient, clipped to sum_i w_i bounds_i / sum_i w_i over some samples."""
    total = below = above = 0.0
    rises = lower = upper = (0.0, 0.0, 0.0)
    for i in samples:
        if _reaches(patches, i, y):
            bump, rise = _bump(patches, i, y)
            low, high = patches.bounds[i, c, 0] - value, patches.bounds[i, c, 1] - value
            total, rises = total + bump, add(rises, 1.0, rise)
            below, lower = below + bump * low, add(lower, low, rise)
            above, upper = above + bump * high, add(upper, high, rise)
    if below <= 0 <= above:
        return value, slope
    change, rise = (below / total, lower) if below > 0 else (above / total, upper)
    return value + change, scale(1 / total, add(rise, -change, rises))


@helper
def rough_unit(t: float) -> tuple[float, float]:
    """(1 + t) exp(-t), and its derivative by -t^2 / 2."""
    return (1 + t) * gaussian(t), gaussian(t)


@helper
def _units(patches: Patches, p: int, c: int, z: Vector, gradient: bool, rows: np.ndarray) -> None:
    """A component's units at z to ``rows[0]`` and, if asked, their gradients to ``rows[1:]``."""
    narrow, rate, cubic = patches.constants[0], patches.constants[1], patches.constants[2]
    size, roughness = patches.kernels[p, c, 0], patches.kernels[p, c, 1]
    centers, z, decay = patches.centers[p], scale(size, z), patches.constants[4]
    units = range(np.uint64(centers.shape[1]))  # Loops with one store and no branch vectorise.
    for j in units:
        center = scale(size, (centers[0, j], centers[1, j], centers[2, j]))
        r2, linear = dot(subtract(z, center), subtract(z, center)), 1 + dot(z, center)
        rows[0, j] = gaussian(r2) + narrow * gaussian(rate * r2) + cubic * linear**3
    if roughness:
        for j in units:
            offset = add(z, -size, (centers[0, j], centers[1, j], centers[2, j]))
            rows[0, j] += roughness * rough_unit(decay * norm(offset))[0]
    if gradient:
        for j in units:
            center = scale(size, (centers[0, j], centers[1, j], centers[2, j]))
            offset, linear = subtract(z, center), 1 + dot(z, center)
            r2 = dot(offset, offset)
            fall = 2 * (gaussian(r2) + rate * narrow * gaussian(rate * r2))
            fall += roughness * decay**2 * rough_unit(decay * np.sqrt(r2))[1] if roughness else 0.0
            slope = add(scale(3 * cubic * linear**2, center), -fall, offset)
            rows[1, j], rows[2, j], rows[3, j] = scale(size, slope)


@helper
def _weighted(weights: np.ndarray, units: np.ndarray) -> float:
    total = 0.0
    for j in range(np.uint64(len(weights))):
        total += weights[j] * units[j]
    return total


@kernel
def _add_patches(
    patches: Patches,
    starts: np.ndarray,
    hits: Hits,
    y: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each hit's w s and w to ``sums``: (points, k + 1, 1), or with gradients (..., 4)."""
    k, terms = patches.weights.shape[1], sums.shape[2]
    for h in range(len(hits.points)):
        q, p, weight = hits.points[h], hits.patches[h], hits.weights[h]
        frame, kernels = patches.frames[p], patches.kernels[p]
        z = in_frame(frame, y[q, 0], y[q, 1], y[q, 2])
        for t in range(terms):
            sums[q, k, t] += weight[t]
        for c in range(k):
            if c == 0 or kernels[c, 0] != kernels[c - 1, 0] or kernels[c, 1] != kernels[c - 1, 1]:
                _units(patches, p, c, z, terms > 1, rows)
            weights, slope = patches.weights[p, c], row(patches.affine[p], c)
            value = _weighted(weights, rows[0]) + dot(slope, z) + patches.affine[p, c, 3]
            rise = (0.0, 0.0, 0.0)
            for a in range(terms - 1):
                rise = add(rise, _weighted(weights, rows[a + 1]) + slope[a], row(frame, a))
            if patches.limited[p, c]:
                samples = range(starts[p], starts[p + 1])
                value, rise = _limit(patches, samples, c, row(y, q), value, rise)
            sums[q, c, 0] += weight[0] * value
            for a in range(terms - 1):
                sums[q, c, a + 1] += weight[a + 1] * value + weight[0] * rise[a]
