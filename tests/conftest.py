import gc

from mpi4py import MPI

import pytest


@pytest.fixture(autouse=True)
def collect_together():
    """Freeing a mesh is collective, so every rank collects its garbage at the same point."""
    gc.disable()
    yield
    gc.collect(0)
    MPI.COMM_WORLD.Barrier()
