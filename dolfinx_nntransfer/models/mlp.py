"""The multilayer perceptron: tanh layers, trained by Adam and then L-BFGS."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from tqdm import tqdm

from dolfinx_nntransfer.models.descent import Loss, flatten, unflatten
from dolfinx_nntransfer.models.layers import Network
from dolfinx_nntransfer.models.samples import Samples
from dolfinx_nntransfer.models.settings import MLP
from dolfinx_nntransfer.models.tensors import torch
from dolfinx_nntransfer.models.trials import Trial, refuse_if_slow, too_large

# With the layers unset, these compete: widths, and a gain on the first layer's Xavier weights.
# A gain lets a network reach short waves sooner, and costs some accuracy on smooth fields.
_CANDIDATES = (((32, 32, 32), 1.0), ((32, 32, 32), 8.0), ((64, 64, 64), 8.0))
# The share of each stage's steps that the candidates are compared on.
_PILOT = 0.15
# The share of the last stage that is kept for all samples, after the held-out ones have judged.
_FINISH = 0.4
# A stage has stagnated when this many steps lower its least loss by less than this share. Longer
# windows sit out the plateau that comes before a network finds short waves.
_WINDOW, _GAIN = {"adam": 4000, "lbfgs": 300}, 0.01
# L-BFGS iterations between looks at the loss, and the pairs it keeps: more converge in fewer steps.
_ITERATIONS, _MEMORY = 25, 50
# The most parameters: L-BFGS keeps a hundred vectors of this length (4 GB).
_MOST_PARAMETERS = 5_000_000
# Seconds of training before the progress bar appears.
_QUIET = 3


def fit(trial: Trial, model: MLP) -> tuple[Network, float]:
    """The network and its relative held-out error. Collective."""
    candidates = _CANDIDATES if model.hidden is None else ((model.hidden, 1.0),)
    d, k = trial.samples.x.shape[1], len(trial.mean)
    size = max(sum(a * b for a, b in pairwise((d, *widths, k))) for widths, _ in candidates)
    if size > _MOST_PARAMETERS:
        raise too_large(model, f"{size} weights; the limit is {_MOST_PARAMETERS}")
    steps = {"adam": model.adam_steps, "lbfgs": model.lbfgs_steps}
    refuse_if_slow(model, trial.samples, 6.0 * size * sum(steps.values()))
    runs = [_Run(trial, model, (d, *widths, k), gain) for widths, gain in candidates]
    if not trial.spread.any():
        return replace(runs[0].network(), held_out_error=np.zeros(k)), 0.0

    pilot = {stage: int(_PILOT * count) * (len(runs) > 1) for stage, count in steps.items()}
    last = "lbfgs" if model.lbfgs_steps else "adam"
    finish = int(_FINISH * steps[last])
    total = sum(steps.values()) + len(runs) * sum(pilot.values())
    hide = trial.samples.comm.rank > 0 or not model.progress
    with tqdm(total=total, desc="MLP", delay=_QUIET, mininterval=1, disable=hide) as bar:
        errors = []
        for run in runs:
            for stage, count in pilot.items():
                run.descend(stage, count, trial.training, bar)
            errors.append(trial.errors(run.network())[0])
        widths, gain = candidates[int(np.argmin(errors))]
        run = _Run(trial, model, (d, *widths, k), gain)
        for stage, count in steps.items():
            run.descend(stage, count - finish * (stage == last), trial.training, bar)
        share, largest = trial.errors(run.network())
        run.descend(last, finish, trial.samples, bar)
    return replace(run.network(), held_out_error=largest), share


class _Run:
    """One network in training, on points in [-1, 1] and values of unit spread."""

    def __init__(self, trial: Trial, model: MLP, widths: tuple[int, ...], gain: float) -> None:
        self._trial, self._model = trial, model
        self._frame = dict(zip(("shift", "scale"), trial.samples.centered()))
        self._history: dict[str, list[float]] = {"adam": [], "lbfgs": []}
        random, arrays = np.random.default_rng(model.seed), {}
        names = [(f"weight_{i}", f"bias_{i}") for i in range(len(widths) - 2)]
        for (weight, bias), shape in zip([*names, ("output", "offset")], pairwise(widths)):
            arrays[weight] = np.sqrt(6 / sum(shape)) * random.uniform(-1, 1, shape)
            arrays[bias] = np.zeros(shape[1])
        if gain != 1:  # Steep units must also be spread over the box.
            arrays["weight_0"] *= gain
            arrays["bias_0"] = (arrays["weight_0"] * random.uniform(-1, 1, widths[:2])).sum(0)
        self._flat = flatten(arrays)
        self._arrays = unflatten(self._flat, arrays)

    def network(self) -> Network:
        """The network as it stands, in the units of the values."""
        arrays = self._frame | {name: a.copy() for name, a in self._arrays.items()}
        arrays["output"] *= self._trial.spread
        arrays["offset"] = self._trial.mean + self._trial.spread * arrays["offset"]
        history = {stage: np.array(losses) for stage, losses in self._history.items()}
        return Network("mlp", arrays, history=history)

    def descend(self, stage: str, steps: int, samples: Samples, bar: tqdm) -> None:
        """Run one optimiser, and keep the weights with the least loss. Collective.

        Rank 0 alone steers, so that no rounding can part the ranks: the others only add their
        samples' gradients at the weights that it sends.
        """
        comm, trial, arrays = samples.comm, self._trial, self._frame | self._arrays
        values = (samples.values - trial.mean) / np.where(trial.spread > 0, trial.spread, 1)
        loss = Loss("mlp", self._model, replace(samples, values=values), arrays, [*self._arrays])
        if comm.rank == 0:
            self._steer(stage, steps, loss, bar)
            self._share(False)
        else:
            while self._share(True):
                loss(arrays)
        self._history = comm.bcast(self._history)

    def _share(self, going: bool) -> bool:
        """Send rank 0's weights to all ranks, and its word on whether to go on."""
        message = np.append(self._flat, going)
        self._trial.samples.comm.Bcast(message)
        self._flat[:] = message[:-1]
        return bool(message[-1])

    def _steer(self, stage: str, steps: int, loss: Loss, bar: tqdm) -> None:
        weights, best = torch.from_numpy(self._flat), self._flat.copy()
        least: list[float] = []

        def closure() -> float:
            self._share(True)
            value, slopes = loss(self._frame | self._arrays)
            self._history[stage].append(value)
            if not least or value < least[-1]:
                best[:] = self._flat
            least.append(min([*least[-1:], value]))
            # torch's L-BFGS has absolute thresholds, so it is given a loss that starts large.
            factor = 1 if stage == "adam" else 1e4 / (least[0] or 1)
            weights.grad = torch.from_numpy(factor * flatten(slopes))
            return factor * value

        adam = torch.optim.Adam([weights], self._model.learning_rate)
        lbfgs = torch.optim.LBFGS([weights], history_size=_MEMORY, line_search_fn="strong_wolfe")
        optimizer, stride = (adam, 1) if stage == "adam" else (lbfgs, _ITERATIONS)
        for done in range(0, steps, stride):
            count = min(stride, steps - done)
            adam.param_groups[0]["lr"] = (
                self._model.learning_rate * np.cos(np.pi / 2 * done / steps) ** 2
            )
            lbfgs.param_groups[0].update(max_iter=count, max_eval=25 * count)
            optimizer.step(closure)
            bar.set_postfix_str(f"{stage} loss {least[-1]:.1e}", refresh=False)
            bar.update(count)
            if len(least) > _WINDOW[stage] and least[-1] >= (1 - _GAIN) * least[-_WINDOW[stage]]:
                break
        self._flat[:] = best
