"""The extreme learning machine: two fixed random layers of sines."""

import functools

import numpy as np

from dolfinx_nntransfer.models.layers import Network
from dolfinx_nntransfer.models.least_squares import Hidden, Solver
from dolfinx_nntransfer.models.settings import ELM
from dolfinx_nntransfer.models.trials import Trial

# The standard deviation of the biases. Without any the network would be an odd function.
_BIAS = 0.1
# The widths when unset: wider layers resolve more, the second at a cubic cost.
_FIRST, _SECOND = 128, 1200
# The weight ranges tried, for that first layer and samples in [-1, 1]: smooth to oscillating.
_RANGES = 0.1 * 1.3 ** np.arange(10)


def fit(trial: Trial, model: ELM) -> tuple[Network, float]:
    """The network and its relative held-out error. Collective."""
    samples, solver = trial.samples, Solver("elm", model, trial)
    widths = model.hidden or (_FIRST, min(_SECOND, max(_FIRST, samples.count())))
    solver.refuse_if_large(max(widths))
    draw = functools.partial(_layers, (samples.x.shape[1], *widths), model.seed)
    if model.weight_range is not None:
        return solver.fit(draw(np.zeros(1), np.ones(1), model.weight_range), model.hidden is None)
    ladder = functools.partial(draw, *samples.centered())
    ranges = _RANGES * (_FIRST / widths[0]) ** 0.25  # Frequencies go as range^2 sqrt(width).
    return solver.fit(solver.choose(widths[1], [(ladder, list(ranges))]), True)


def _layers(
    widths: tuple[int, ...], seed: int, shift: np.ndarray, scale: np.ndarray, weight_range: float
) -> Hidden:
    """Layers of sin(pi (z W + b)), with pi taken into W and b."""
    random = np.random.default_rng(seed)
    hidden = {"shift": shift, "scale": scale}
    for i in range(2):
        hidden[f"weight_{i}"] = np.pi * weight_range * random.uniform(-1, 1, widths[i : i + 2])
        hidden[f"bias_{i}"] = np.pi * random.normal(0, _BIAS, widths[i + 1])
    return hidden
