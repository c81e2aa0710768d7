"""Fitting a mesh-free surrogate to a finite element function."""

import functools
from typing import Literal

from mpi4py import MPI

import numpy as np
from dolfinx.fem import Function

from dolfinx_nntransfer.methods.evaluator import read_in_cells
from dolfinx_nntransfer.models.settings import LocalRBFELM, Model
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.parallel.threads import within_share
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.sampling import sample
from dolfinx_nntransfer.surrogates.outside import Outside
from dolfinx_nntransfer.surrogates.scattered import create_surrogate
from dolfinx_nntransfer.surrogates.surrogate import Surrogate

# A global network swings if it is this many times further from the cells' midpoint values than the
# default model and its own held-out error explain, and by more than this share of the values.
_SWING, _NOISE = 3.0, 1e-6


@within_share()
def fit(
    u0: Function,
    model: Model = LocalRBFELM(),  # noqa: B008
    *,
    samples: Literal["dofs", "quadrature", "both"] = "dofs",
    enrich: float | Literal["auto"] | None = None,
    quadrature_degree: int | None = None,
    outside: Outside = "raise",
    check: bool = True,
) -> Surrogate:
    """Fit a network to a function, for ``u.interpolate(fit(u0))``. Collective.

    Args:
        u0: A function in any space. Where it has several values at a point, their mean is fitted.
        model: The network and its settings.
        samples: Where to read ``u0``. If its dofs are not values at points, ``"dofs"`` means the
            nodes of a Lagrange element of its degree, and it is read as a transfer reads it.
        enrich: Also read it at quadrature points of the cells whose volume is above this, in the
            units of the mesh; ``"auto"`` takes those far larger than the mean.
        quadrature_degree: The degree of the rule. By default twice the element's, and for
            ``enrich`` one with 16 points in a triangle.
        outside: For points far from the mesh: "raise", "nearest" or a number to fill in.
        check: Whether to raise `FitError` if a global network has plainly failed, and to add
            quadrature samples if it swings between the dofs.
    """
    if not isinstance(u0, Function):
        raise TypeError(f"u0 must be a dolfinx Function, not {type(u0).__name__}; see fit_points")
    mesh = MeshArrays(u0.function_space.mesh)
    reader = functools.partial(read_in_cells, mesh)
    cloud = sample(u0, mesh, samples, enrich, quadrature_degree, reader)
    surrogate = create_surrogate(mesh.comm, *cloud, model, outside, check)
    if not check or isinstance(model, LocalRBFELM) or samples != "dofs" or enrich is not None:
        return surrogate
    # Held-out nodes do not show a network that swings inside stretched cells; the default does.
    midpoints = sample(u0, mesh, "quadrature", None, 1, reader)

    def distance(other: Surrogate) -> np.ndarray:
        gaps = abs(other(midpoints.x.T, "nearest").T - midpoints.values)
        return reduce(mesh.comm, gaps.max(0, initial=0), MPI.MAX)

    size = reduce(mesh.comm, abs(cloud.values).max(initial=0), MPI.MAX)
    expected = distance(create_surrogate(mesh.comm, *cloud, LocalRBFELM(), outside, check))
    if (
        distance(surrogate) <= _SWING * (expected + surrogate.held_out_error) + _NOISE * size
    ).all():
        return surrogate
    return fit(u0, model, samples="both", outside=outside)
