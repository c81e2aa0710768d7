"""The local network of each patch, with its units and ridge chosen by leave-one-out errors."""

from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry.vectors import norm, row, subtract
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.models.samples import Samples
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.parallel.threads import in_threads, serial_blas
from dolfinx_nntransfer.rbf.lapack import cholesky, inverse_column, solve_rows
from dolfinx_nntransfer.rbf.network import CUBIC, NARROW_POWER, padded, unit_row
from dolfinx_nntransfer.surrogates.blend import Blend, Patches, rough_unit, semi_axes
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
# The ridge of the affine part. It keeps the slope across a plane or line of samples at zero.
_FLAT = 1e-10
# A support's weight goes as its volume to minus this power, so that in a fine region the patches
# of a coarse one beside it have no say.
_FINER = 2
# The power of the bump (1 - q^2)^power: higher powers heed a patch less at its edge.
_POWER = 8.0
# The multiple of its ellipsoid that a sample fills in a frame. More leave a thin patch thinner, so
# that it sags less between the faces of a strip, and cost accuracy elsewhere.
_THICKNESS = 1.5
# Patches prepared at once: bounds the temporaries.
_CHUNK = 256


class _Work(NamedTuple):
    smooth: np.ndarray  # (padded, padded), as are the next two.
    rough: np.ndarray
    factor: np.ndarray
    scaled: np.ndarray  # (3, padded)
    solution: np.ndarray  # (k, padded)
    column: np.ndarray  # (padded,), as is the next.
    diagonal: np.ndarray
    least: np.ndarray  # (k,): the least sum of squares so far,
    best: np.ndarray  # and its step.


def fit_blend(samples: Samples, shapes: np.ndarray | None) -> Blend:
    """The default model on distinct samples; see `create_cover` for ``shapes``. Collective."""
    stretch, on_tracks = (None, False) if shapes is not None else axis_stretch(samples)
    covers = [] if stretch is None else [create_cover(samples, None, stretch)]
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
        shapes = [(n, n)] * 3 + [(3, n), (k, n), (n,), (n,), (k,), (k,)]
        space = _Work(*map(np.zeros, shapes))
        for first in range(start, stop, _CHUNK):
            part = slice(first, min(stop, first + _CHUNK))
            rests, units = _prepare(cover, patches, part, sizes[part])
            z, weights = patches.centers[part], patches.weights[part]
            results = weights, patches.kernels[part], errors[part]
            _solve(z, rests, sizes[part], cover.inner[part], space, *results)
            plateaus = cover.levels[part] <= _EXACT * units[..., 0]
            patches.limited[part] = errors[part] > np.where(plateaus, _EXACT, trusted)
            weights *= units
            errors[part] *= units[..., 0]

    with serial_blas():
        in_threads(work, count, 1e-8 * width**2)
    largest = reduce(comm, errors.max(0, initial=0), MPI.MAX)
    least = (_EXACT * samples.moments()[1]).clip(1e-300)
    total, count = reduce(comm, [np.log(errors + least).sum(), count])
    return Blend(comm, patches, largest), total / count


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
    x, values = used * (x - center), used * (values - mean)
    frames = _frames(x, cover.sites.metrics[members], used)
    z = x @ frames.mT
    slopes = np.linalg.solve(z.mT @ z + _FLAT * np.eye(3), z.mT @ values)
    patches.frames[part, :3] = frames
    patches.frames[part, 3] = cover.sites.x[seeds] + center[:, 0]
    patches.centers[part] = z.mT
    patches.affine[part, :, :3] = slopes.mT
    patches.affine[part, :, 3] = cover.values[seeds] + mean[:, 0]
    units = abs(values).max(1)[..., None].clip(1e-300)
    return np.ascontiguousarray((values - z @ slopes).mT / units), units


def _frames(x: np.ndarray, metrics: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Maps that make each patch round, and bring it into the unit ball.

    A sample counts as a copy of its ellipsoid, so that a flat patch keeps some thickness.
    """
    axes = (_THICKNESS * used[..., None] * semi_axes(metrics)).reshape(len(x), -1, 3)
    frames = np.linalg.inv(np.linalg.qr(np.hstack([x, axes]), "r")).mT
    z, axes = x @ frames.mT, axes @ frames.mT
    radii2 = [np.einsum("pna,pna->pn", a, a).max(1) for a in (z, axes)]
    return frames / np.sqrt(np.maximum(*radii2))[:, None, None]


@kernel
def _solve(
    z: np.ndarray,
    values: np.ndarray,
    sizes: np.ndarray,
    inner: np.ndarray,
    work: _Work,
    weights: np.ndarray,
    kernels: np.ndarray,
    errors: np.ndarray,
) -> None:
    """Per patch and component, the weights (K + ridge I)^-1 values of the ladder's best step.

    Leaving out sample i gives the error weights_i / (K + ridge I)^-1_ii. The step with the least
    sum of squares over the inner samples is kept, and the largest of its errors reported.
    """
    k, solution = values.shape[1], work.solution
    for p in range(len(z)):
        n, first = sizes[p], sizes[p] - inner[p]
        for c in range(k):
            work.least[c], errors[p, c] = np.inf, np.inf
        for step in range(len(_LADDER)):
            if n < _FEWEST_TO_SMOOTH and _LADDER[step, 2] > _SMOOTHING:
                break
            if not _factorise(z[p], n, step, work):
                continue
            for c in range(k):
                for i in range(n):
                    solution[c, i] = values[p, c, i]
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
                    work.least[c], work.best[c], errors[p, c] = total, step, largest
                    kernels[p, c, 0], kernels[p, c, 1] = _LADDER[step, 0], _LADDER[step, 1]
                    for i in range(n):
                        weights[p, c, i] = solution[c, i]
                settled = step - work.best[c] >= 2 > work.best[c] and errors[p, c] < _FAIR
                if largest < _GOOD or settled:
                    work.least[c] = -1
                going |= work.least[c] >= 0
            if not going:
                break


@helper
def _factorise(z: np.ndarray, n: int, step: int, work: _Work) -> bool:
    """The Cholesky factor for a step of the ladder, which keeps what the step before computed."""
    scale, roughness, ridge = row(_LADDER, step)
    if step == 0 or scale != _LADDER[step - 1, 0]:
        for a in range(3):
            for i in range(n):
                work.scaled[a, i] = scale * z[a, i]
        for i in range(n):
            unit_row(row(work.scaled.T, i), work.scaled, i, n, _NARROW, work.smooth[i])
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
