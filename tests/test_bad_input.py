"""Bad input raises on every rank, names its cause, and leaves the target as it was."""

import numpy as np
import pytest
from dolfinx import fem
from problems import P1, P2, UNSET, WORLD, boxes, error, field, local_cells, plane

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.spaces.compat import geometry_dofmap

LAST = WORLD.rank == WORLD.size - 1


@pytest.fixture
def v_u():
    a, b = boxes("triangle", 7)
    v = field(b, P1)
    yield v, field(a, P1, plane)
    assert (v.x.array == UNSET).all()


def set_up(v, u, *args):
    return nnt.create_interpolation_data(v.function_space, u.function_space, *args)


@pytest.mark.parametrize(
    ("options", "kind", "cause"),
    [
        ({"conserv": True}, TypeError, "did you mean 'conserve'"),
        ({"model": "rbf"}, TypeError, "model must be"),
        ({"model": nnt.MLP}, TypeError, "model must be"),
        ({"outside": "zero"}, ValueError, "outside must be"),
        ({"outside": 1j}, TypeError, "complex"),
        ({"bounds": 0}, TypeError, "bounds must be a pair"),
        ({"bounds": (1, 0)}, ValueError, "low <= high"),
        ({"bounds": (np.nan, 0)}, ValueError, "low <= high"),
        ({"conserve": "yes"}, TypeError, "conserve must be"),
        ({"regions": (1, 2)}, TypeError, "MeshTags"),
        ({"padding": -1}, ValueError, "padding"),
        ({"cells": [0.5]}, TypeError, "cell indices"),
        ({"cells": [-1 if LAST else 0]}, ValueError, "cells range from -1"),
        ({"cells": [10**12 if LAST else 0]}, ValueError, "cells range"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_options(v_u, options, kind, cause):
    with pytest.raises(kind, match=cause):
        nnt.interpolate_nonmatching(*v_u, **options)


@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_one_value_that_is_not_finite(v_u, value, reuse):
    data = set_up(*v_u) if reuse else None
    v_u[1].x.array[: int(LAST)] = value
    with pytest.raises(ValueError, match="not finite"):
        nnt.interpolate_nonmatching(*v_u, interpolation_data=data)


def test_values_too_large_for_the_target(v_u):
    v, u = field(boxes("triangle", 3, dtype=np.float32)[1], P1), v_u[1]
    u.x.array[:] = 1e60
    with pytest.raises(ValueError, match="too large"):
        nnt.interpolate_nonmatching(v, u)
    assert (v.x.array == UNSET).all()


def test_sources_that_do_not_fit(v_u):
    v, a = v_u[0], v_u[1].function_space.mesh
    with pytest.raises(ValueError, match=r"shape \(\) differs from the source's \(2,\)"):
        nnt.interpolate_nonmatching(v, field(a, (*P1, (2,))))
    with pytest.raises(TypeError, match="complex"):
        nnt.interpolate_nonmatching(v, field(a, P1, plane, np.complex128))
    with pytest.raises(
        TypeError, match="u0 must be a dolfinx Function or a UFL expression, not ndarray"
    ):
        nnt.interpolate_nonmatching(v, v_u[1].x.array)


def test_data_made_for_something_else(v_u):
    v, u = v_u
    data, cells = set_up(v, u), local_cells(v.function_space.mesh)
    with pytest.raises(ValueError, match="another source function space"):
        nnt.interpolate_nonmatching(v, field(u.function_space.mesh, P2), None, data)
    with pytest.raises(ValueError, match="other cells"):
        nnt.interpolate_nonmatching(v, u, cells[int(LAST) :], data)
    with pytest.raises(TypeError, match="options belong to create_interpolation_data"):
        nnt.interpolate_nonmatching(v, u, cells, data, bounds=(0, 1))
    theirs = fem.create_interpolation_data(v.function_space, u.function_space, cells)
    with pytest.raises(TypeError, match=r"by dolfinx_nntransfer\.create_interpolation_data"):
        nnt.interpolate_nonmatching(v, u, cells, theirs)


@pytest.mark.parametrize(("index", "role"), [(0, "target"), (1, "source")])
class TestMeshes:
    def test_moved(self, v_u, index, role):
        data = set_up(*v_u)
        v_u[index].function_space.mesh.geometry.x[: int(LAST), 0] += 1e-13
        with pytest.raises(ValueError, match=f"{role} mesh has moved"):
            nnt.interpolate_nonmatching(*v_u, interpolation_data=data)
        with pytest.raises(ValueError, match=f"{role} mesh has moved"):
            data.matrix()

    def test_degenerate(self, v_u, index, role):
        m = v_u[index].function_space.mesh
        if LAST:
            first, second, _ = geometry_dofmap(m)[0]
            m.geometry.x[first] = m.geometry.x[second]
        with pytest.raises(ValueError, match=f"{role} mesh has a degenerate cell"):
            nnt.interpolate_nonmatching(*v_u)

    def test_not_finite(self, v_u, index, role):
        v_u[index].function_space.mesh.geometry.x[: int(LAST)] = np.nan
        with pytest.raises(ValueError, match=f"{role} mesh has coordinates that are not finite"):
            nnt.interpolate_nonmatching(*v_u)


def test_data_still_works_after_an_error_and_takes_dolfinx_arguments(v_u):
    u, b = v_u[1], v_u[0].function_space.mesh
    v = field(b, P1)
    data = set_up(v, u, local_cells(b), 1e-14)
    with pytest.raises(ValueError, match="not finite"):
        nnt.interpolate_nonmatching(v, field(u.function_space.mesh, P1, lambda x: x[0] + np.nan))
    nnt.interpolate_nonmatching(v, u, local_cells(b), data, tol=1e-6, maxit=15)
    assert error(v, field(b, P1, plane)) < 1e-13
