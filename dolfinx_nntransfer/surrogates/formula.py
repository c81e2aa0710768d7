"""Local networks, joined into one function by a partition of unity.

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

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.tree import (
    Tree,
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
from dolfinx_nntransfer.rbf.frame import in_frame
from dolfinx_nntransfer.rbf.network import gaussian
from dolfinx_nntransfer.surrogates.neighbors import norm2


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

    def part(self, index: int, parts: int) -> Patches:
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


@kernel
def find_hits(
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
def smooth_unit(z: Vector, center: Vector, narrow: float, rate: float, cubic: float) -> float:
    """The unit of `rbf.network` with exact Gaussians, which saved weights rely on."""
    r2 = dot(subtract(z, center), subtract(z, center))
    return gaussian(r2) + narrow * gaussian(rate * r2) + cubic * (1 + dot(z, center)) ** 3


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
        rows[0, j] = smooth_unit(z, center, narrow, rate, cubic)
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
def add_patches(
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
