"""Fitting a mesh-free surrogate to a finite element function."""

from typing import Literal

from dolfinx.fem import Function

from dolfinx_nntransfer.networks.scattered import create_surrogate
from dolfinx_nntransfer.networks.settings import LocalRBFELM, Model
from dolfinx_nntransfer.networks.surrogate import Outside, Surrogate
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.sampling import sample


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
            nodes of a Lagrange element of its degree.
        enrich: Also read it at quadrature points of the cells whose volume is above this, in the
            units of the mesh; ``"auto"`` takes those far larger than the mean.
        quadrature_degree: The degree of the rule. By default twice the element's, and for
            ``enrich`` one with 16 points in a triangle.
        outside: For points far from the mesh: "raise", "nearest" or a number to fill in.
        check: Whether to raise `FitError` if a global network has plainly failed.
    """
    if not isinstance(u0, Function):
        raise TypeError(f"u0 must be a dolfinx Function, not {type(u0).__name__}; see fit_points")
    mesh = MeshArrays(u0.function_space.mesh)
    cloud = sample(u0, mesh, samples, enrich, quadrature_degree)
    return create_surrogate(mesh.comm, *cloud, model, outside, check)
