"""Transfers between edge and face elements, whose fields jump from cell to cell."""

from mpi4py import MPI

import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem
from problems import (
    box,
    boxes,
    dimension,
    error,
    field,
    integral,
    local_cells,
    mapped,
    peak,
    ripple,
)
from test_accuracy import round_trips

import dolfinx_nntransfer as nnt

SPACES = pytest.mark.parametrize(
    ("cell", "element"),
    [
        ("triangle", ("RT", 1)),
        ("triangle", ("N1curl", 2)),
        ("triangle", ("BDM", 1)),
        ("triangle", ("Regge", 1)),
        ("quadrilateral", ("RT", 2)),
        ("tetrahedron", ("N1curl", 1)),
        ("tetrahedron", ("RT", 2)),
        ("hexahedron", ("N1curl", 1)),
    ],
    ids=str,
)


def problem(cell, element, **options):
    """A source that holds a smooth field, a target, and the field in the target."""
    dim = dimension(cell)
    rows = [0, 1, 1, 2] if element[0] == "Regge" else range(dim)

    def f(x):
        return np.array([ripple(x / (dim - 1) + 0.3 * i) for i in rows])

    a, b = boxes(cell, {2: 12, 3: 4}[dim], **options)
    return field(a, element, f), field(b, element), field(b, element, f)


def distance(u, v):
    return np.sqrt(integral(ufl.inner(u - v, u - v), u.function_space.mesh))


@SPACES
def test_more_accurate_than_dolfinx(cell, element):
    u, ours, exact = problem(cell, element)
    plain = ours.copy()
    nnt.interpolate_nonmatching(ours, u)
    nnt.interpolate_nonmatching(plain, u, model=None)
    assert distance(ours, exact) < 0.95 * distance(plain, exact)


def test_without_a_model_the_values_are_dolfinx_s():
    u, ours, theirs = problem("triangle", ("RT", 2))
    cells = local_cells(ours.function_space.mesh)
    data = fem.create_interpolation_data(theirs.function_space, u.function_space, cells)
    theirs.interpolate_nonmatching(u, cells, data)
    theirs.x.scatter_forward()
    nnt.interpolate_nonmatching(ours, u, model=None)
    assert error(ours, theirs) < 1e-12


@SPACES
def test_a_hundred_transfers_do_not_blow_up(cell, element):
    u, v, _ = problem(cell, element)
    assert error(round_trips(u, v, 50), u) < 2


@SPACES
@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_any_values_survive_on_the_same_mesh(cell, element, scale):
    u = problem(cell, element)[0]
    u.x.array[:] = scale * np.random.default_rng(0).normal(size=len(u.x.array))
    u.x.scatter_forward()
    v = fem.Function(u.function_space)
    nnt.interpolate_nonmatching(v, u)
    assert error(v, u) < 1e-10


def test_the_ranks_do_not_change_the_result():
    norms = []
    for comm in MPI.COMM_SELF, MPI.COMM_WORLD:
        u, v, exact = problem("tetrahedron", ("N1curl", 2), comm=comm)
        nnt.interpolate_nonmatching(v, u)
        form = fem.form(ufl.inner(v - exact, v - exact) * ufl.dx, dtype=np.float64)
        norms.append(comm.allreduce(fem.assemble_scalar(form)))
    assert norms[0] == pytest.approx(norms[1], rel=1e-3)


@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_the_matrix_agrees_with_the_call(cell):
    u, v, _ = problem(cell, ("RT", 1))
    data = nnt.create_interpolation_data(v.function_space, u.function_space)
    nnt.interpolate_nonmatching(v, u, interpolation_data=data)
    matrix = data.matrix()
    x, y = matrix.createVecs()
    x.array[:] = u.x.array[: len(x.array)]
    matrix.mult(x, y)
    assert peak(np.abs(y.array - v.x.array[: len(y.array)])) < 1e-12


def test_an_edge_that_leaves_the_source_is_kept_whole():
    def wind(x):
        return np.array([1 + x[0], 2 + x[1]])

    b = mapped(box("triangle", 5, 1), lambda x: [x[0] + 0.45])
    u, v = field(box("triangle", 9), ("RT", 1), wind), field(b, ("RT", 1))
    before, exact = v.x.array.copy(), field(b, ("RT", 1), wind).x.array
    outside = nnt.interpolate_nonmatching(v, u, outside="keep").outside
    assert peak(outside * 1.0) == peak(~outside * 1.0) == 1
    np.testing.assert_allclose(v.x.array, np.where(outside, before, exact), atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
@pytest.mark.parametrize("discontinuous", [False, True])
def test_other_number_types_and_broken_elements(dtype, discontinuous):
    real = dtype(0).real.dtype
    space = basix.ufl.element("RT", "quadrilateral", 2, discontinuous=discontinuous, dtype=real)
    a, b = boxes("quadrilateral", 5, dtype=real)

    def wind(x):
        return dtype(1j if dtype is np.complex128 else 1) * np.array([2 - x[1], x[0]])

    v = field(b, space, dtype=dtype)
    nnt.interpolate_nonmatching(v, field(a, space, wind, dtype))
    assert error(v, field(b, space, wind, dtype)) < 1000 * np.finfo(real).eps
