"""The local network of each patch, with its ridge chosen by leave-one-out errors."""

from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.networks.blend import Blend, Patches
from dolfinx_nntransfer.networks.lapack import substitute
from dolfinx_nntransfer.networks.local import CUBIC, NARROW_POWER, factorise, padded
from dolfinx_nntransfer.networks.patches import Cover, create_cover
from dolfinx_nntransfer.networks.samples import Samples
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.parallel.threads import in_threads, serial_blas

# The weight of the narrow Gaussian: more is steadier on rough fields, less more accurate on smooth.
_NARROW = 1e-5
# The ridges tried, from interpolating to smoothing.
_RIDGES = np.array([1e-11, 1e-9, 1e-7, 1e-5, 1e-3, 1e-1, 1e2])
# No further ridge is tried once the error is below this share of the values' spread in the patch.
_GOOD = 1e-5
# The search also ends at a ridge whose error is this many times the least so far.
_WORSE = 2.0
# The ridge of the affine part. It keeps the slope across a plane or line of samples at zero.
_FLAT = 1e-10
# A support's weight goes as its volume to minus this power, so that in a fine region the patches
# of a coarse one beside it have no say.
_FINER = 2
# The power of the bump (1 - q^2)^power: higher powers heed a patch less at its edge.
_POWER = 8.0
# Patches prepared at once: bounds the temporaries.
_CHUNK = 256


class _Work(NamedTuple):
    factor: np.ndarray  # (padded, padded)
    solution: np.ndarray  # (k, padded)
    column: np.ndarray  # (padded,)
    diagonal: np.ndarray  # (padded,)
    least: np.ndarray  # (k,)


def fit_blend(samples: Samples, shapes: np.ndarray | None) -> Blend:
    """The default model on distinct samples; see `create_cover` for ``shapes``. Collective."""
    cover, comm = create_cover(samples, shapes), samples.comm
    sizes = np.count_nonzero(cover.members >= 0, axis=1)
    count, k, d = len(sizes), cover.values.shape[1], samples.x.shape[1]
    width = -(-int(reduce(comm, sizes.max(initial=0), MPI.MAX)) // 8) * 8
    metrics = cover.supports.metrics
    patches = Patches(
        frames=np.zeros((count, 4, 3)),
        centers=np.zeros((count, 3, width)),
        weights=np.zeros((count, k, width)),
        affine=np.zeros((count, k, 4)),
        counts=cover.counts,
        points=cover.supports.x,
        metrics=metrics,
        strengths=np.linalg.norm(metrics[:, :d], axis=2).prod(1) ** _FINER,
        constants=np.array([_NARROW, NARROW_POWER, CUBIC, _POWER]),
        origin=np.append(samples.low, samples.size),
    )
    errors = np.zeros((count, k))

    def work(start: int, stop: int) -> None:
        n = padded(width)
        space = _Work(np.zeros((n, n)), np.zeros((k, n)), np.zeros(n), np.zeros(n), np.zeros(k))
        for first in range(start, stop, _CHUNK):
            part = slice(first, min(stop, first + _CHUNK))
            rests, units = _prepare(cover, patches, part, sizes[part])
            z, weights = patches.centers[part], patches.weights[part]
            _solve(z, rests, sizes[part], cover.inner[part], space, weights, errors[part])
            weights *= units
            errors[part] *= units[..., 0]

    with serial_blas():
        in_threads(work, count, 1e-8 * width**2)
    return Blend(comm, patches, reduce(comm, errors.max(0, initial=0), MPI.MAX))


def _prepare(
    cover: Cover, patches: Patches, part: slice, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Set the frames, centres and affine parts of some patches.

    Returns:
        What the affine part leaves, (patches, k, width), as shares of the values' spread; and
        those spreads.
    """
    most, slots = cover.members.shape[1], np.arange(patches.centers.shape[2])
    used = (slots < sizes[:, None])[..., None]
    places = np.minimum(slots + most - sizes[:, None], most - 1)  # The seed fills spare slots.
    members, seeds = np.take_along_axis(cover.members[part], places, 1), cover.members[part, -1]
    x, values = (array[members] - array[seeds, None] for array in (cover.sites.x, cover.values))
    center, mean = (array.sum(1, keepdims=True) / sizes[:, None, None] for array in (x, values))
    z, values = used * (x - center) @ cover.sites.metrics[seeds].mT, used * (values - mean)
    radii = np.sqrt(np.einsum("pna,pna->pn", z, z).max(1))[:, None, None].clip(1e-3)
    z /= radii
    slopes = np.linalg.solve(z.mT @ z + _FLAT * np.eye(3), z.mT @ values)
    patches.frames[part, :3] = cover.sites.metrics[seeds] / radii
    patches.frames[part, 3] = cover.sites.x[seeds] + center[:, 0]
    patches.centers[part] = z.mT
    patches.affine[part, :, :3] = slopes.mT
    patches.affine[part, :, 3] = cover.values[seeds] + mean[:, 0]
    units = abs(values).max(1)[..., None].clip(1e-300)
    return np.ascontiguousarray((values - z @ slopes).mT / units), units


@kernel
def _solve(
    z: np.ndarray,
    values: np.ndarray,
    sizes: np.ndarray,
    inner: np.ndarray,
    work: _Work,
    weights: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Per patch and component, the weights (K + ridge I)^-1 values of the best ridge.

    Leaving out sample i gives the error weights_i / (K + ridge I)^-1_ii. The ridge with the least
    sum of squares over the inner samples is kept, and the largest of its errors reported.
    """
    k, solution = values.shape[1], work.solution
    for p in range(len(z)):
        n, first = sizes[p], sizes[p] - inner[p]
        for c in range(k):
            work.least[c], errors[p, c] = np.inf, np.inf
        for ridge in _RIDGES:
            if not factorise(z[p], n, _NARROW, ridge, work.factor):
                continue
            for c in range(k):
                for i in range(n):
                    solution[c, i] = values[p, c, i]
            substitute(work.factor, n, solution, k, False)
            substitute(work.factor, n, solution, k, True)
            _inverse_diagonal(work.factor, first, n, work.column, work.diagonal)
            going = False
            for c in range(k):
                if work.least[c] < 0:  # This component's search has ended.
                    continue
                total = largest = 0.0
                for i in range(first, n):
                    error = abs(solution[c, i] / work.diagonal[i])
                    total, largest = total + error**2, max(largest, error)
                if total < work.least[c]:
                    work.least[c], errors[p, c] = total, largest
                    for i in range(n):
                        weights[p, c, i] = solution[c, i]
                if largest < _GOOD or total > _WORSE**2 * work.least[c]:
                    work.least[c] = -1
                going |= work.least[c] >= 0
            if not going:
                break


@helper
def _inverse_diagonal(
    factor: np.ndarray, first: int, n: int, column: np.ndarray, diagonal: np.ndarray
) -> None:
    """(R^T R)^-1_ii = |R^-T e_i|^2 for first <= i < n, which needs only R's trailing block."""
    for i in range(first, n):
        for j in range(i, n):
            column[j] = i == j
        diagonal[i] = 0
        for j in range(i, n):
            entry = column[j] / factor[j, j]
            diagonal[i] += entry**2
            for m in range(np.uint64(j + 1), np.uint64(n)):
                column[m] -= entry * factor[j, m]
