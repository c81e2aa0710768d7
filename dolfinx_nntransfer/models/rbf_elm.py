"""The global RBF-ELM: one layer of Gaussian units."""

import functools
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from dolfinx_nntransfer.models.descent import Loss
from dolfinx_nntransfer.models.layers import Network
from dolfinx_nntransfer.models.least_squares import Hidden, Solver
from dolfinx_nntransfer.models.samples import Samples
from dolfinx_nntransfer.models.settings import RBFELM
from dolfinx_nntransfer.models.tensors import torch
from dolfinx_nntransfer.models.trials import Trial

# The number of centres when unset: more resolve more, at a cubic cost.
_CENTERS = 1000
# Candidates for each centre that uniform placement and k-means look at: more place them better.
_POOL = 20
# Lloyd iterations of k-means; later ones hardly move the centres.
_SWEEPS = 20
# A centre's spacing is its distance to this neighbour per dimension: further ones vary less.
_NEIGHBOR = 3
# The widths tried, in spacings. Wide units suit smooth fields, narrow ones rough fields.
_WIDTHS = [0.7, 1.1, 1.7, 2.6, 4.0, 6.0, 9.0, 14.0]
# In a box this elongated, units of the box's own shape are tried as well, in twice the time.
_ELONGATED = 4.0
# Adam's step for centres, in widths, and for the logarithm of gamma.
_RATE = 1e-2


def fit(trial: Trial, model: RBFELM) -> tuple[Network, float]:
    """The network and its relative held-out error. Collective."""
    samples, solver = trial.samples, Solver("rbf", model, trial)
    count = model.centers or min(_CENTERS, trial.training.count())
    solver.refuse_if_large(count, 1 + model.train_steps)
    shift, sides = samples.centered()
    frames = [np.array([samples.size / 2])]

    def layer(scale: np.ndarray, centers: np.ndarray, widths: np.ndarray, factor: float) -> Hidden:
        gamma = (factor * widths) ** -2 * np.ones(len(centers))
        return dict(shift=shift, scale=scale, centers=centers, gamma=gamma)

    def place(scale: np.ndarray, placement: str) -> np.ndarray:
        scaled = replace(samples, x=(samples.x - shift) / scale)
        return _place(scaled, count, model.placement or placement, model)

    if isinstance(model.gamma, float):
        hidden = layer(frames[0], place(frames[0], "nodes"), 1 / frames[0], model.gamma**-0.5)
    else:
        ladders = []
        if model.gamma is None and sides.max() > _ELONGATED * sides.min():
            frames.append(sides)
        for scale in frames:
            if model.gamma is None:  # One width suits evenly spread centres.
                centers = place(scale, "uniform")
                spacing = np.median(_spacing(centers), keepdims=True)
                ladders.append((functools.partial(layer, scale, centers, spacing), _WIDTHS))
            centers = place(scale, "nodes")
            ladders.append((functools.partial(layer, scale, centers, _spacing(centers)), _WIDTHS))
        hidden = solver.choose(count, ladders)
    history = {}
    if model.train_steps:
        hidden, history["adam"] = _train(solver, hidden, model)
    network, error = solver.fit(hidden, not isinstance(model.gamma, float) or not model.centers)
    return replace(network, history=history), error


def _place(samples: Samples, count: int, placement: str, model: RBFELM) -> np.ndarray:
    """The centres, the same on every rank."""
    pool = samples.draw(count if placement == "nodes" else _POOL * count)[1]
    if model.centers and len(pool) < count:
        raise ValueError(f"centers={count} is more than the {len(pool)} distinct samples")
    centers = pool[:count].copy()
    if placement == "uniform":  # Each centre is the candidate farthest from those before it.
        z = pool.T.copy()
        distance, last = np.full(len(pool), np.inf), 0
        for i in range(1, len(centers)):
            distance = np.minimum(distance, ((z - z[:, last, None]) ** 2).sum(0))
            last = int(distance.argmax())
            centers[i] = pool[last]
    elif placement == "kmeans":
        for _ in range(_SWEEPS):
            nearest = KDTree(centers).query(pool)[1]
            members = np.bincount(nearest, minlength=len(centers)).clip(1)
            np.add.at(centers, nearest, (pool - centers[nearest]) / members[nearest, None])
    return centers


def _spacing(centers: np.ndarray) -> np.ndarray:
    if len(centers) == 1:
        return np.array([2.0])  # The side of the box.
    neighbor = min(_NEIGHBOR * centers.shape[1], len(centers) - 1)
    return KDTree(centers).query(centers, [neighbor + 1])[0][:, 0]


def _train(solver: Solver, hidden: Hidden, model: RBFELM) -> tuple[Hidden, np.ndarray]:
    """Adam on centres and widths, with the output layer solved anew at each step.

    Returns:
        The layer with the least training loss, and the loss at each step.
    """
    training = solver.trial.training
    widths = hidden["gamma"][:, None] ** -0.5
    moves = torch.zeros(len(widths), 1 + training.x.shape[1], dtype=torch.float64)
    optimizer = torch.optim.Adam([moves], _RATE)
    loss = Loss("rbf", model, training, hidden, ("gamma", "centers"))
    best, losses = hidden, []
    for _ in range(model.train_steps + 1):
        gamma = hidden["gamma"] * np.exp(moves[:, 0].numpy())
        layer = hidden | dict(
            gamma=gamma, centers=hidden["centers"] + widths * moves[:, 1:].numpy()
        )
        value, slopes = loss(solver.solve(layer, solver.triangle(layer, training)).arrays)
        losses.append(value)
        best = layer if value <= min(losses) else best
        moves.grad = torch.tensor(np.c_[gamma * slopes["gamma"], widths * slopes["centers"]])
        moves.grad /= losses[0] or 1
        optimizer.step()
        moves.copy_(torch.tensor(training.comm.bcast(moves.numpy())))
    return best, np.array(losses)
