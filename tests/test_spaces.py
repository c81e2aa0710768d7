"""Every family of spaces, as source and as target."""

import basix
import numpy as np
import pytest
from basix.ufl import blocked_element, element, enriched_element, mixed_element, quadrature_element
from dolfinx import fem, mesh
from problems import (
    DG0,
    DG1,
    P1,
    P2,
    UNSET,
    WORLD,
    bowl,
    box,
    boxes,
    centres,
    error,
    field,
    from_arrays,
    local_cells,
    peak,
    plane,
    ripple,
    surface,
)

import dolfinx_nntransfer as nnt

T = "triangle"
LINEAR, VELOCITY = element("Lagrange", T, 1), element("Lagrange", T, 2, shape=(2,))
STOKES = mixed_element([VELOCITY, LINEAR])
MINI = enriched_element([LINEAR, element("Bubble", T, 3)])
STRESS = element("Lagrange", T, 1, shape=(2, 2), symmetry=True)
LEGENDRE = element("DG", T, 2, basix.LagrangeVariant.legendre)


def flow(x):
    return np.array([plane(x), 1 + 3 * x[0]])


def flow3(x):
    return np.array([plane(x), 1 + 3 * x[0], x[1] - x[2]])


def stress(x):
    return np.array([plane(x), 5 - x[1], 5 - x[1], x[0]])


def strain(x):
    return np.array([plane(x), 5 - x[1], 7 + x[0], x[0]])


# cell, source, target, a field that the source holds
PAIRS = {
    "vector": (T, (*P1, (2,)), VELOCITY, flow),
    "tensor": (T, (*P1, (2, 2)), (*DG1, (2, 2)), strain),
    "symmetric": (T, STRESS, STRESS, stress),
    "symmetric-to-full": (T, STRESS, (*P2, (2, 2)), stress),
    "mixed": (T, STOKES, STOKES, [flow, plane]),
    "nested": (T, *[mixed_element([STOKES, element("RT", T, 2)])] * 2, [[flow, plane], flow]),
    "quadrature": (T, *[quadrature_element(T, (2,), degree=4)] * 2, flow),
    "quadrature-3d": ("hexahedron", quadrature_element("hexahedron", degree=2), P1, plane),
    "crouzeix-raviart": ("tetrahedron", ("CR", 1), ("CR", 1), plane),
    "mini": (T, *[blocked_element(MINI, shape=(2,))] * 2, flow),
    "legendre": (T, LEGENDRE, LEGENDRE, bowl),
    "serendipity": ("quadrilateral", ("S", 2), ("S", 3), plane),
    "n1curl": ("tetrahedron", ("N1curl", 2), ("N1curl", 1), flow3),
    "n1curl-to-lagrange": (T, ("N1curl", 2), VELOCITY, flow),
    "lagrange-to-rt": ("tetrahedron", (*P1, (3,)), ("RT", 2), flow3),
    "bdm": (T, ("BDM", 1), ("BDM", 3), flow),
    "regge": (T, ("Regge", 1), ("Regge", 2), stress),
    "prism": ("prism", P1, P1, plane),
    "p5": (T, ("Lagrange", 5), ("Lagrange", 4), bowl),
}


@pytest.mark.parametrize("name", PAIRS)
def test_what_the_source_holds_arrives_through_every_interface(name):
    cell, source, target, f = PAIRS[name]
    a, b = boxes(cell, 3)
    u, exact = field(a, source, f), field(b, target, f)
    once, reused, multiplied = (fem.Function(exact.function_space, dtype=u.dtype) for _ in range(3))
    data = nnt.create_interpolation_data(exact.function_space, u.function_space)
    nnt.interpolate_nonmatching(once, u)
    nnt.interpolate_nonmatching(reused, u, interpolation_data=data)
    assert error(once, exact) < 1e-10
    assert error(reused, exact) < 1e-10
    multiplied.x.array[:] = product(data.matrix(), u, multiplied)
    multiplied.x.scatter_forward()
    assert error(multiplied, exact) < (1e-7 if f is bowl else 1e-10)


def product(matrix, u, v):
    x, y = matrix.createVecs()
    x.array[:] = u.x.array[: len(x.array)]
    matrix.mult(x, y)
    return np.pad(y.array.real, (0, len(v.x.array) - len(y.array)))


def test_pyramids():
    n = 3
    corners = np.arange((n + 1) ** 3).reshape((n + 1,) * 3)
    x = [*np.ndindex(corners.shape), *(np.array(list(np.ndindex(n, n, n))) + 0.5)]
    cells = [
        [*corners[i : i + 2, j : j + 2, k : k + 2].take(side, axis).ravel(), corners.size + apex]
        for apex, (i, j, k) in enumerate(np.ndindex(n, n, n))
        for axis, side in np.ndindex(3, 2)
    ]
    pyramids, other = from_arrays("pyramid", np.array(x) / n, cells), box("tetrahedron", 4, 1)
    for a, b in (pyramids, other), (other, pyramids):
        v = field(b, P1)
        nnt.interpolate_nonmatching(v, field(a, P1, plane))
        assert error(v, field(b, P1, plane)) < 1e-10


def test_sub_spaces_leave_the_other_parts_alone():
    a, b = boxes(T, 5)
    u, v = field(a, STOKES, [flow, plane]), field(b, STOKES)
    nnt.interpolate_nonmatching(v.sub(0).sub(1), u.sub(1))
    parts = [lambda x: np.array([0 * x[0] + UNSET, plane(x)]), lambda x: 0 * x[0] + UNSET]
    assert error(v, field(b, STOKES, parts)) < 1e-12


def test_source_and_target_may_be_one_function():
    m = box(T, 8, 1)
    u = field(m, (*P1, (2,)), lambda x: np.array([ripple(x), 0 * x[0]]))
    nnt.interpolate_nonmatching(u.sub(1), u.sub(0))
    nnt.interpolate_nonmatching(u, u)
    assert error(u, field(m, (*P1, (2,)), lambda x: np.array([ripple(x)] * 2))) < 1e-13


def test_real_elements_give_a_constant_and_take_the_mean():
    a, b = boxes(T, 6)
    try:
        mean = field(b, basix.ufl.real_element(T, ()))
    except AttributeError, NotImplementedError, RuntimeError, ValueError:
        pytest.skip("this dolfinx builds no real space")
    nnt.interpolate_nonmatching(mean, field(a, P1, plane))
    v = field(a, P2)
    nnt.interpolate_nonmatching(v, mean)
    assert peak(np.abs(v.x.array - 1.85)) < 1e-12


@pytest.mark.parametrize("space", [DG0, DG1, quadrature_element(T, degree=2)], ids=str)
def test_each_cell_keeps_its_side_of_a_jump(space):
    def layered(m):
        u = field(m, space, lambda x: 0 * x[0] + 1e-4)
        u.interpolate(lambda x: 0 * x[0] + 1e4, local_cells(m)[centres(m)[0] > 0.5])
        return u

    b = box(T, 14)
    v, exact = field(b, space), layered(b)
    nnt.interpolate_nonmatching(v, layered(box(T, 10)))
    assert peak(np.abs(v.x.array / exact.x.array - 1)) < 1e-10


@pytest.mark.parametrize("dtype", [np.float32, np.complex64, np.complex128])
def test_number_types(dtype):
    def f(x):
        return ripple(x) * (1 + 2j * x[0] if np.dtype(dtype).kind == "c" else 1)

    a, b = boxes(T, 30, dtype=np.finfo(dtype).dtype.type)
    u, v = field(a, P1, f, dtype), field(b, P1, dtype=dtype)
    for data in None, nnt.create_interpolation_data(v.function_space, u.function_space):
        v.x.array[:] = UNSET
        nnt.interpolate_nonmatching(v, u, interpolation_data=data)
        assert error(v, field(b, P1, f, dtype)) < 3e-4


def test_from_single_precision_into_complex_double():
    u, b = field(box(T, 5, dtype=np.float32), P1, plane), box(T, 7)
    v = field(b, P1, dtype=np.complex128)
    nnt.interpolate_nonmatching(v, u)
    assert error(v, field(b, P1, plane)) < 1e-6


def test_what_dolfinx_cannot_represent_is_refused_by_name():
    cube = box("tetrahedron", 3)
    v = field(surface(cube), ("RT", 1))
    with pytest.raises(NotImplementedError, match="RT on a curve or surface"):
        nnt.interpolate_nonmatching(v, field(cube, (*P1, (3,)), flow3))


@pytest.mark.parametrize("ghosts", [mesh.GhostMode.none, mesh.GhostMode.shared_facet])
def test_chosen_cells_are_filled_and_no_others(ghosts):
    b = box(T, 8, ghost_mode=ghosts)
    u, v = field(box(T, 5), P2, bowl), field(b, P2)
    cells = np.flatnonzero(centres(b)[0, : b.topology.index_map(2).size_local] < 0.5)
    nnt.interpolate_nonmatching(v, u, cells[::-1].tolist())
    assert error(v, field(b, P2, lambda x: np.where(x[0] < 0.501, bowl(x), UNSET))) < 1e-12
    v.x.array[:] = UNSET
    nnt.interpolate_nonmatching(v, u, [])
    assert WORLD.allreduce(int((v.x.array != UNSET).sum())) == 0
