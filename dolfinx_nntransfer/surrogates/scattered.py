"""Fitting a surrogate to arrays of points and values."""

from dataclasses import replace

from mpi4py import MPI

import numpy as np
from numpy.typing import ArrayLike

from dolfinx_nntransfer.geometry.keys import point_keys
from dolfinx_nntransfer.models.samples import Samples, in_3d, row_keys
from dolfinx_nntransfer.models.settings import LocalRBFELM, Model
from dolfinx_nntransfer.models.training import train
from dolfinx_nntransfer.parallel.communicators import agreed, private
from dolfinx_nntransfer.parallel.threads import within_share
from dolfinx_nntransfer.surrogates.bounded import Bounded, create_balls
from dolfinx_nntransfer.surrogates.outside import Outside, check_outside
from dolfinx_nntransfer.surrogates.patch_fits import fit_blend
from dolfinx_nntransfer.surrogates.spacings import grid_shapes
from dolfinx_nntransfer.surrogates.surrogate import Surrogate, numeric

# Merging has lost data if this factor more samples stay apart both on a grid that is finer by the
# second figure, and by values that differ by the third, as a share of their spread.
_MOST_LOST, _FINER, _SAME_VALUE = 1.1, 1e-4, 1e-3


@within_share()
def fit_points(
    x: ArrayLike,
    values: ArrayLike,
    model: Model = LocalRBFELM(),  # noqa: B008
    *,
    comm: MPI.Comm = MPI.COMM_SELF,
    outside: Outside = "raise",
    check: bool = True,
) -> Surrogate:
    """Fit a network to scattered data. Collective on ``comm``; needs no dolfinx.

    Args:
        x: This rank's points, (n, d) with d at most 3. They may lie on a curve or a surface.
        values: Their real or complex values, (n,) or (n, k). A repeated point gets their mean.
        model: The network and its settings.
        comm: The ranks that share the samples.
        outside: For points far from the samples: "raise", "nearest" or a number to fill in.
        check: Whether to raise `FitError` if a global network has plainly failed.
    """
    if not isinstance(comm, MPI.Intracomm):
        raise TypeError(f"comm must be an MPI communicator, not {type(comm).__name__}")
    comm = private(comm)
    with agreed(comm):
        x, values = numeric(x, "x"), numeric(values, "values", "biufc")
        if x.ndim != 2 or not 1 <= x.shape[1] <= 3:
            raise ValueError(
                f"x must have a row for each point, shape (n, d) with d at most 3, not {x.shape}"
            )
        if values.ndim not in (1, 2) or len(values) != len(x) or 0 in values.shape[1:]:
            raise ValueError(
                f"values must have shape ({len(x)},) or ({len(x)}, k), not {values.shape}"
            )
    values = values[:, None] if values.ndim == 1 else values
    widths, complexes = zip(
        *comm.allgather(((x.shape[1], values.shape[1]), np.iscomplexobj(values)))
    )
    if len(set(widths)) > 1:
        raise ValueError(f"The ranks differ in the columns of (x, values): {sorted(set(widths))}")
    values = values.astype(complex) if any(complexes) else values
    return create_surrogate(comm, x, values, None, np.ones(len(x)), model, outside, check)


def create_surrogate(
    comm: MPI.Comm,
    x: np.ndarray,
    values: np.ndarray,
    shapes: np.ndarray | None,
    weights: np.ndarray,
    model: Model,
    outside: Outside,
    check: bool,
) -> Surrogate:
    """Fit to checked arrays. Collective on the private ``comm``.

    Repeated points get the mean of their values and ``shapes`` (see `create_cover`) by ``weights``.
    """
    is_complex, (n, d) = np.iscomplexobj(values), x.shape
    with agreed(comm):
        if not isinstance(model, Model):
            raise TypeError(f"model must be LocalRBFELM(), RBFELM(), ELM() or MLP(), not {model!r}")
        outside = check_outside(outside, is_complex)
    if len(set(comm.allgather((model, repr(outside), bool(check))))) > 1:
        raise ValueError("The ranks differ in model, outside or check")
    values = np.ascontiguousarray(values).view(float)
    k = values.shape[1]
    columns = values if shapes is None else np.hstack([values, shapes.reshape(n, d * d)])
    given = Samples.create(comm, x, columns)
    samples = given.distinct(weights)
    if shapes is None:
        _check_resolution(given, samples.count())
        shapes = grid_shapes(samples)
    else:
        shapes = samples.values[:, k:].reshape(-1, d, d)
    samples = replace(samples, values=samples.values[:, :k])
    if isinstance(model, LocalRBFELM):
        return Surrogate(fit_blend(samples, shapes), is_complex, outside)
    network = train(samples.x, samples.values, model, comm, check)
    return Surrogate(Bounded(network, create_balls(samples, shapes)), is_complex, outside)


def _check_resolution(given: Samples, distinct: int) -> None:
    """Raise if merging near points lost data: points apart that differ in value. Collective."""
    most = _MOST_LOST * distinct
    if given.count() <= most:
        return
    mean, spread = given.moments()
    steps = np.rint((given.values - mean) / np.where(spread > 0, spread, 1) / _SAME_VALUE)
    box = np.array([given.low, given.low + _FINER * given.size])
    finer = point_keys(in_3d(given.x), in_3d(box).ravel())
    for keys in finer, given.keys ^ row_keys(steps + 0.0):
        if replace(given, keys=keys).distinct(np.ones(len(keys))).count() <= most:
            return
    raise ValueError(
        f"Many samples with different values lie within 1e-9 of the extent {given.size:.3g} of "
        "each other, and cannot be told apart. Drop stray points, or rescale the columns of x"
    )
