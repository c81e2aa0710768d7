"""The local network of each patch, with its units and ridge chosen by leave-one-out errors."""

from typing import NamedTuple

from mpi4py import MPI

import numpy as np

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
from dolfinx_nntransfer.models.samples import Samples
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.rbf.cholesky import (
    cholesky,
    inverse_column,
    padded,
    solve_rows,
)
from dolfinx_nntransfer.rbf.frame import covariance, detrend, enclose, stretch, trend_weights
from dolfinx_nntransfer.rbf.network import CUBIC, NARROW_POWER
from dolfinx_nntransfer.surrogates.blend import Blend
from dolfinx_nntransfer.surrogates.formula import Patches, rough_unit, smooth_unit
from dolfinx_nntransfer.surrogates.neighbors import Sites
from dolfinx_nntransfer.surrogates.patches import Cover, create_cover, fills_space
from dolfinx_nntransfer.surrogates.spacings import axis_stretch

# The weight of the narrow Gaussian: more resolves shorter waves, less is more accurate on long.
_NARROW = 1e-6
# The rate of the rough unit: higher rates damp overshoots sooner, and are less accurate.
_DECAY = 3.0
# The (scale, roughness, ridge) tried in turn: for fields that are smooth, nearly so, barely
# resolved, that have kinks or jumps, and that are noisy. Each step costs a factorisation.
_LADDER = np.array([
    (0.5, 0, 1e-12), (1, 0, 1e-11), (1, 1e-7, 1e-11), (1.6, 0, 1e-10),
    (1, 1e-5, 1e-11), (1, 1e-3, 1e-11), (1, 1e-1, 1e-9), (1, 1e2, 1e-6),
    (1, 1e2, 0.3), (1, 1e2, 3), (1, 0, 1e-6), (1, 0, 1e-3), (1, 0, 1),
])  # fmt: skip
# Fewer samples than this cannot tell noise from signal, and get no ridge above the second figure.
_FEWEST_TO_SMOOTH, _SMOOTHING = 12, 1e-5
# No further step is tried once the error is below this share of the values' spread in the patch.
_GOOD = 1e-5
# Nor is one, if two in a row are worse than one of the first two, whose error is below this share.
_FAIR = 0.01
# A patch is limited if its errors are above this share: more among scattered points, whose bounds
# fit less well, than in a mesh or grid, whose rows predict themselves. An inexact patch that holds
# a plateau is limited too, as the errors miss a jump at its rim.
_TRUSTED_SCATTERED, _TRUSTED = 0.02, 1e-3
# In comparing two covers, errors below this share of the spread are alike.
_EXACT = 1e-10
# Weights are at most this many spreads: each 1e8 puts some 1e-6 of rounding noise into the values.
_HEAVIEST = 3e8
# The affine part has no slope along an axis with less than this share of the samples' variance.
_FLAT = 1e-10
# A support's weight goes as its volume to minus this power, so that in a fine region the patches
# of a coarse one beside it have no say.
_FINER = 2
# The power of the bump (1 - q^2)^power: higher powers heed a patch less at its edge.
_POWER = 8.0
# The multiple of its ellipsoid that a sample fills in a frame. More leave a thin patch thinner, so
# that it sags less between the faces of a strip, and cost accuracy elsewhere.
_THICKNESS = 1.5


class _Work(NamedTuple):
    smooth: np.ndarray  # (padded, padded), as are the next two.
    rough: np.ndarray
    factor: np.ndarray
    x: np.ndarray  # (3, padded): the samples,
    scaled: np.ndarray  # and their z times a step's scale.
    frame: np.ndarray  # (7, 3)
    rests: np.ndarray  # (k, padded), as is the next.
    solution: np.ndarray
    column: np.ndarray  # (padded,), as is the next.
    diagonal: np.ndarray
    spreads: np.ndarray  # (k,)
    least: np.ndarray  # (k,): the least sum of squares so far,
    best: np.ndarray  # and its step.


def fit_blend(samples: Samples, shapes: np.ndarray | None) -> Blend:
    """The default model on distinct samples; see `create_cover` for ``shapes``. Collective."""
    factors, on_tracks = (None, False) if shapes is not None else axis_stretch(samples)
    covers = [] if factors is None else [create_cover(samples, None, factors)]
    covers = [cover for cover in covers if fills_space(samples.comm, cover, samples.wide.sum())]
    # A track predicts its own samples, so errors cannot tell that its neighbours are needed.
    if not (covers and on_tracks):
        covers.append(create_cover(samples, shapes))
    trusted = _TRUSTED_SCATTERED if shapes is None else _TRUSTED
    return min((_fit_cover(samples, c, trusted) for c in covers), key=lambda fit: fit[1])[0]


def _fit_cover(samples: Samples, cover: Cover, trusted: float) -> tuple[Blend, float]:
    """The function, and the mean logarithm of its patches' leave-one-out errors. Collective."""
    comm = samples.comm
    sizes = np.count_nonzero(cover.members >= 0, axis=1)
    count, k, d = len(sizes), cover.values.shape[1], samples.x.shape[1]
    width = -(-int(reduce(comm, sizes.max(initial=0), MPI.MAX)) // 8) * 8
    metrics = cover.supports.metrics
    patches = Patches(
        frames=np.zeros((count, 4, 3)),
        centers=np.zeros((count, 3, width)),
        weights=np.zeros((count, k, width)),
        affine=np.zeros((count, k, 4)),
        kernels=np.zeros((count, k, 2)),
        limited=np.zeros((count, k), bool),
        counts=cover.counts,
        points=cover.supports.x,
        metrics=metrics,
        strengths=np.linalg.norm(metrics[:, :d], axis=2).prod(1) ** _FINER,
        bounds=cover.bounds,
        constants=np.array([_NARROW, NARROW_POWER, CUBIC, _POWER, _DECAY]),
        origin=np.append(samples.low, samples.size),
    )
    errors = np.zeros((count, k))

    def work(start: int, stop: int) -> None:
        n = padded(width)
        shapes = [(n, n)] * 3 + [(3, n)] * 2 + [(7, 3)] + [(k, n)] * 2 + [(n,)] * 2 + [(k,)] * 3
        _fit(cover, trusted, start, stop, _Work(*map(np.zeros, shapes)), patches, errors)

    in_threads(work, count, 1e-8 * width**2)
    largest = reduce(comm, errors.max(0, initial=0), MPI.MAX)
    least = (_EXACT * samples.moments()[1]).clip(1e-300)
    total, count = reduce(comm, [np.log(errors + least).sum(), count])
    return Blend(comm, patches, largest), total / count


@kernel
def _fit(
    cover: Cover,
    trusted: float,
    start: int,
    stop: int,
    work: _Work,
    patches: Patches,
    errors: np.ndarray,
) -> None:
    """Fit patches ``start:stop``; their largest leave-one-out errors go to ``errors``, (p, k)."""
    for p in range(start, stop):
        first = 0
        while cover.members[p, first] < 0:
            first += 1
        members = cover.members[p, first:]
        _set_frame(cover.sites, members, work, patches.frames[p], patches.centers[p])
        _set_trend(cover.values, members, patches.centers[p], work, patches.affine[p])
        weights, n = patches.weights[p], len(members)
        _solve(
            patches.centers[p], n, n - cover.inner[p], work, weights, patches.kernels[p], errors[p]
        )
        for c in range(len(weights)):
            plateau = cover.levels[p, c] <= _EXACT * work.spreads[c]
            patches.limited[p, c] = errors[p, c] > (_EXACT if plateau else trusted)
            errors[p, c] *= work.spreads[c]
            for i in range(n):
                weights[c, i] *= work.spreads[c]


@helper
def _semi_axis(sites: Sites, i: int, a: int) -> Vector:
    """Semi-axis a of sample i's ellipsoid."""
    metric = row(sites.metrics[i], a)
    return scale(1 / dot(metric, metric), metric)


@helper
def _set_frame(
    sites: Sites, members: np.ndarray, work: _Work, result: np.ndarray, z: np.ndarray
) -> None:
    """The frame, (4, 3), that makes a patch round within the unit ball, and its samples z, (3, n).

    A sample counts as a copy of its ellipsoid, so that a flat patch keeps some thickness. The work
    is done where the seed's ellipsoid is the unit ball, as axes may have very different units.
    """
    frame, n, seed = work.frame, len(members), members[-1]
    metric = row(sites.metrics[seed], 0), row(sites.metrics[seed], 1), row(sites.metrics[seed], 2)
    for i in range(n):
        offset = subtract(row(sites.x, members[i]), row(sites.x, seed))
        work.x[0, i], work.x[1, i], work.x[2, i] = project(metric, offset)
    covariance(work.x, n, frame)
    for i in range(3 * n):
        axis = scale(_THICKNESS, project(metric, _semi_axis(sites, members[i // 3], i % 3)))
        for a in range(4, 7):
            frame[a, 0], frame[a, 1], frame[a, 2] = add(row(frame, a), axis[a - 4], axis)
    stretch(3, 1.0, frame)
    enclose(work.x, n, z, frame)
    center, radius = row(sites.x, seed), 1.0
    for a in range(3):
        frame[a, 0], frame[a, 1], frame[a, 2] = combine(metric, row(frame, a))
        center = add(center, frame[3, a], _semi_axis(sites, seed, a))
    matrix = row(frame, 0), row(frame, 1), row(frame, 2)
    for i in range(3 * n):
        axis = project(matrix, _semi_axis(sites, members[i // 3], i % 3))
        radius = max(radius, _THICKNESS * norm(axis))
    for a in range(3):
        result[a, 0], result[a, 1], result[a, 2] = scale(1 / radius, matrix[a])
        result[3, a] = center[a]
        for i in range(n):
            z[a, i] /= radius


@helper
def _set_trend(
    values: np.ndarray, members: np.ndarray, z: np.ndarray, work: _Work, affine: np.ndarray
) -> None:
    """The affine part, (k, 4); what it leaves goes to ``work.rests``, in units of the spread."""
    n, factors = len(members), trend_weights(z, len(members), _FLAT)
    for c in range(len(affine)):
        rest, base, mean, spread = work.rests[c], values[members[-1], c], 0.0, 1e-300
        for i in range(n):
            rest[i] = values[members[i], c] - base
            mean += rest[i] / n
        for i in range(n):
            rest[i] -= mean
            spread = max(spread, abs(rest[i]))
        detrend(z, n, factors, rest, affine[c])
        affine[c, 3], work.spreads[c] = base + mean, spread
        for i in range(n):
            rest[i] /= spread


@helper
def _solve(
    z: np.ndarray,
    n: int,
    first: int,
    work: _Work,
    weights: np.ndarray,
    kernels: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Per component, the weights (K + ridge I)^-1 rests, (k, n), of the ladder's best step.

    Leaving out sample i gives the error weights_i / (K + ridge I)^-1_ii. The step with the least
    sum of squares over the samples from ``first`` on is kept, and the largest error reported.
    """
    k, solution = len(weights), work.solution
    for c in range(k):
        work.least[c], errors[c] = np.inf, np.inf
    for step in range(len(_LADDER)):
        if n < _FEWEST_TO_SMOOTH and _LADDER[step, 2] > _SMOOTHING:
            break
        if not _factorise(z, n, step, work):
            continue
        for c in range(k):
            for i in range(n):
                solution[c, i] = work.rests[c, i]
        solve_rows(work.factor, n, solution, k)
        for i in range(first, n):
            work.diagonal[i] = inverse_column(work.factor, i, n, work.column)
        going = False
        for c in range(k):
            total = largest = heaviest = 0.0
            for i in range(n):
                heaviest = max(heaviest, abs(solution[c, i]))
            if work.least[c] < 0 or heaviest > _HEAVIEST:  # Below 0, its search has ended.
                going |= work.least[c] >= 0
                continue
            for i in range(first, n):
                error = abs(solution[c, i] / work.diagonal[i])
                total, largest = total + error**2, max(largest, error)
            if total < work.least[c]:
                work.least[c], work.best[c], errors[c] = total, step, largest
                kernels[c, 0], kernels[c, 1] = _LADDER[step, 0], _LADDER[step, 1]
                for i in range(n):
                    weights[c, i] = solution[c, i]
            settled = step - work.best[c] >= 2 > work.best[c] and errors[c] < _FAIR
            if largest < _GOOD or settled:
                work.least[c] = -1
            going |= work.least[c] >= 0
        if not going:
            break


@helper
def _factorise(z: np.ndarray, n: int, step: int, work: _Work) -> bool:
    """The Cholesky factor for a step of the ladder, which keeps what the step before computed."""
    size, roughness, ridge = row(_LADDER, step)
    if step == 0 or size != _LADDER[step - 1, 0]:
        for a in range(3):
            for i in range(n):
                work.scaled[a, i] = size * z[a, i]
        for i in range(n):
            point, scaled, smooth = row(work.scaled.T, i), work.scaled, work.smooth[i]
            for j in range(np.uint64(i & -8), np.uint64((n + 7) & -8)):
                center = scaled[0, j], scaled[1, j], scaled[2, j]
                smooth[j] = smooth_unit(point, center, _NARROW, NARROW_POWER, CUBIC)
    if roughness and not _LADDER[step - 1, 1]:
        for i in range(n):
            point, scaled, rough = row(work.scaled.T, i), work.scaled, work.rough[i]
            for j in range(np.uint64(i & -8), np.uint64((n + 7) & -8)):
                offset = subtract(point, (scaled[0, j], scaled[1, j], scaled[2, j]))
                rough[j] = rough_unit(_DECAY * norm(offset))[0]
    for i in range(n):
        factor, smooth, rough = work.factor[i], work.smooth[i], work.rough[i]
        for j in range(np.uint64(i & -8), np.uint64((n + 7) & -8)):
            factor[j] = smooth[j] + roughness * rough[j]
        work.factor[i, i] += ridge
    return cholesky(work.factor, n)
