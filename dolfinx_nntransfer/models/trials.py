"""Judging a global network: before training by its cost, afterwards on held-out samples."""

from dataclasses import dataclass

import numpy as np

from dolfinx_nntransfer.errors import FitError
from dolfinx_nntransfer.geometry.keys import scramble
from dolfinx_nntransfer.models.layers import Network
from dolfinx_nntransfer.models.samples import Samples
from dolfinx_nntransfer.models.settings import ELM, MLP, RBFELM

# One sample in this many is held out: more sharpen the estimate, but make it more pessimistic.
# The MLP holds out fewer, as it mends the gaps only in part once it has seen all samples.
_HELD_OUT_EVERY, _MLP_EVERY = 10, 40
# A fit has failed if its held-out error is above this share of a constant's.
_FAILED = 0.5
# With fewer samples than this, leaving some out says too little to call a fit failed.
_FEWEST_TO_JUDGE = 50
# A component that varies by less than these shares of the liveliest component, or of the largest
# mean, may be a solver's or rounding noise. Its error is measured against that level.
_NOISE, _ROUNDING = 1e-4, 1e-6
# Floating-point operations on one rank above which training is refused: some half an hour.
_MOST_WORK = 5e13
# How much more work is allowed on an accelerator.
_ACCELERATOR = 50


@dataclass(frozen=True)
class Trial:
    """Samples split into those that train and those that judge. Its methods are collective.

    Attributes:
        mean: The mean of each component.
        spread: The standard deviation of each component.
    """

    samples: Samples
    training: Samples
    held_out: Samples
    mean: np.ndarray
    spread: np.ndarray

    @classmethod
    def create(cls, samples: Samples, model: RBFELM | ELM | MLP) -> Trial:
        """Hold out a share of the points, and at least one unless there is only one."""
        few = samples.draw(_FEWEST_TO_JUDGE)[0]
        held = np.isin(samples.keys, few[1::_HELD_OUT_EVERY])
        every = np.uint64(_MLP_EVERY if isinstance(model, MLP) else _HELD_OUT_EVERY)
        held |= (scramble(samples.keys) % every == 0) & (samples.keys > few[-1])
        return cls(samples, samples.where(~held), samples.where(held), *samples.moments())

    def errors(self, network: Network) -> tuple[float, np.ndarray]:
        """The worst component's held-out error as a share of its spread, and the largest errors."""
        return self.measure(network.evaluate(self.held_out.x))

    def measure(self, predicted: np.ndarray) -> tuple[float, np.ndarray]:
        """The same as `errors`, from values at the held-out points."""
        typical, largest = self.held_out.norms(predicted - self.held_out.values)
        noise = max(_NOISE * self.spread.max(), _ROUNDING * abs(self.mean).max()) or 1.0
        return float((typical / np.maximum(self.spread, noise)).max()), largest

    def check(self, model: RBFELM | ELM | MLP, share: float) -> None:
        """Raise if a held-out error from `errors` shows that the fit has plainly failed."""
        if share > _FAILED and self.samples.count() >= _FEWEST_TO_JUDGE:
            raise FitError(
                f"{model} failed: its error on held-out samples is {share:.2g} times the spread "
                "of the values. Use the default model, leave settings unset so that they are "
                "chosen, or train for longer. On a graded mesh, try fit(..., enrich='auto'). "
                "With check=False, fit and fit_points return the network as it is."
            )


def refuse_if_slow(model: RBFELM | ELM | MLP, samples: Samples, operations: float) -> None:
    """Raise if ``operations`` for each sample are more than the ranks can finish. Collective."""
    count = samples.count()
    work = operations * count / samples.comm.size
    limit = _MOST_WORK * (1 if model.device == "cpu" else _ACCELERATOR)
    if work > limit:
        raise too_large(
            model, f"{work:.0e} operations a rank for {count} samples; the limit is {limit:.0e}"
        )


def too_large(model: RBFELM | ELM | MLP, need: str) -> ValueError:
    """The error for a network that cannot finish."""
    return ValueError(
        f"{model} is too large: it needs {need}. Use a smaller network, or the default model "
        "LocalRBFELM(), whose cost is linear in the samples."
    )
