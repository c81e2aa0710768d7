"""Computed solutions, with and without an interface, lose little in 30 remeshings."""

import numpy as np
import pytest
import ufl
from dolfinx import default_scalar_type, fem
from dolfinx.fem.petsc import LinearProblem
from problems import P1, P2, P3, bisected, box, delaunay, field, integral, mapped

import dolfinx_nntransfer as nnt

pytestmark = pytest.mark.skipif(default_scalar_type != np.float64, reason="solves in real numbers")


def layered(n, seed):
    """A shaken grid with a straight row of nodes at x = 1/2."""
    return mapped(
        box("triangle", n, seed), lambda x: [np.where(abs(x[0] - 0.5) < 0.3 / n, 0.5, x[0])]
    )


def temperature(m, contrast):
    x = ufl.SpatialCoordinate(m)
    conductivity = ufl.conditional(x[0] < 0.5, 1.0, fem.Constant(m, contrast))
    return conductivity, ufl.sin(5 * (x[0] - 0.5) / conductivity + 0.3) * (2 + ufl.cos(4 * x[1]))


def growth(meshes, element, contrast):
    """The L2 error after going ten times round the meshes, over that of the solution."""
    fields = [field(m, element) for m in meshes]
    V, (conductivity, exact) = fields[0].function_space, temperature(meshes[0], contrast)
    test, dx = ufl.TestFunction(V), ufl.dx(degree=8)
    a, L = (
        (conductivity * ufl.dot(ufl.grad(w), ufl.grad(test)) + 10 * w * test) * dx
        for w in (ufl.TrialFunction(V), exact)
    )
    options = {"ksp_type": "cg", "ksp_rtol": 1e-13, "pc_type": "jacobi"}
    LinearProblem(a, L, u=fields[0], petsc_options_prefix="heat_", petsc_options=options).solve()

    own = integral((fields[0] - exact) ** 2, meshes[0])
    steps = list(zip([*fields[1:], fields[0]], fields))
    data = [nnt.create_interpolation_data(v.function_space, u.function_space) for v, u in steps]
    for _ in range(10):
        for step, transfer in zip(steps, data):
            nnt.interpolate_nonmatching(*step, interpolation_data=transfer)
    return np.sqrt(integral((fields[0] - exact) ** 2, meshes[0]) / own)


@pytest.mark.parametrize("contrast", [1.0, 1.5, 50.0])
@pytest.mark.parametrize(("element", "n"), [(P1, 24), (P2, 16), (P3, 14)], ids=str)
def test_thirty_remeshings(element, n, contrast):
    assert growth([layered(n + 2 * i, i) for i in range(3)], element, contrast) < 1.25


@pytest.mark.parametrize(("create", "n"), [(delaunay, 30), (bisected, 14)])
def test_thirty_remeshings_on_uneven_cells(create, n):
    assert growth([create(n + 2 * i, i) for i in range(3)], P1, 1.0) < 1.25
