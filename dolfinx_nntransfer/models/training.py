"""Training any of the three global networks."""

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.models.layers import Network
from dolfinx_nntransfer.models.samples import Samples
from dolfinx_nntransfer.models.settings import ELM, MLP, RBFELM
from dolfinx_nntransfer.models.trials import Trial
from dolfinx_nntransfer.parallel.communicators import agreed
from dolfinx_nntransfer.parallel.threads import within_share


def train(
    x: np.ndarray, values: np.ndarray, model: RBFELM | ELM | MLP, comm: MPI.Comm, check: bool = True
) -> Network:
    """Train a global network on all ranks' samples. Collective; every rank gets the same one.

    Args:
        x: This rank's points, (n, d); n may be 0.
        values: Their real values, (n, k).
        model: The network's settings.
        comm: A private communicator.
        check: Whether to raise `FitError` if the fit has plainly failed.
    """
    with agreed(comm):
        from dolfinx_nntransfer.models import elm, mlp, rbf_elm, tensors

        tensors.check_device(model)
    trial = Trial.create(Samples.create(comm, x, values, model.seed), model)
    with within_share(), tensors.plain_modes(model):
        if isinstance(model, RBFELM):
            network, error = rbf_elm.fit(trial, model)
        elif isinstance(model, ELM):
            network, error = elm.fit(trial, model)
        else:
            network, error = mlp.fit(trial, model)
    if check:
        trial.check(model, error)
    return network
