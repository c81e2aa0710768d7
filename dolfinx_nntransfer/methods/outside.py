"""Counting and describing the target points that lie beyond the source."""

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.errors import OutsideSourceError
from dolfinx_nntransfer.geometry.keys import point_keys
from dolfinx_nntransfer.geometry.locator import Locator
from dolfinx_nntransfer.geometry.search import Queries
from dolfinx_nntransfer.methods.operator import Setup
from dolfinx_nntransfer.parallel.communicators import agreed, reduce
from dolfinx_nntransfer.parallel.exchange import Exchange
from dolfinx_nntransfer.spaces.meshes import MeshArrays

# Distances are measured for about this many points per rank, to name one that is far out.
_EXAMPLES = 64
ADVICE = 'Pass outside="keep", outside="nearest" or a number to fill in, like outside=0.0.'


def count_distinct(comm: MPI.Comm, mesh: MeshArrays, x: np.ndarray) -> int:
    """The number of distinct points of a mesh among those of all ranks. Collective."""
    if not reduce(comm, len(x)):
        return 0
    keys = point_keys(x, mesh.box)
    keys = Exchange(mesh.comm, (keys % np.uint64(mesh.comm.size)).astype(int)).forward(keys)
    return int(reduce(comm, len(np.unique(keys))))


def blame_regions(setup: Setup, points: Queries) -> str:
    """A sentence if some points are outside only because of ``regions``. Collective."""
    source = setup.source
    if not reduce(setup.comm, source.num_regions > 1, MPI.LOR):
        return ""
    locator = source.create_locator(np.zeros_like(source.regions))
    anywhere = locator.locate(points._replace(regions=np.zeros_like(points.regions)))
    if not reduce(setup.comm, np.count_nonzero(~anywhere.outside)):
        return ""
    cause = "for some" if reduce(setup.comm, np.count_nonzero(anywhere.outside)) else "for all"
    return f"regions is the cause {cause}: they lie in source cells with another tag. "


def refuse(
    comm: MPI.Comm,
    locator: Locator,
    points: Queries,
    count: int,
    advice: str,
) -> None:
    """Raise on every rank, naming one of the points and its distance. Collective."""
    points = points.take(np.arange(0, len(points.x), len(points.x) // _EXAMPLES + 1))
    distances = locator.distances(points)
    farthest = reduce(comm, distances.max(initial=0), MPI.MAX)
    with agreed(comm):
        for i in np.flatnonzero(distances == farthest):
            where = ", ".join(f"{coordinate:.9g}" for coordinate in points.x[i])
            raise OutsideSourceError(
                f"{count} target points lie outside the source mesh; ({where}) is "
                f"{farthest:.3g} away from it. {advice}"
            )
