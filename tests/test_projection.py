"""conserve=True: what it keeps exactly, its transpose, and its ranks."""

from mpi4py import MPI

import numpy as np
import pytest
import ufl
from basix.ufl import element, mixed_element, quadrature_element
from dolfinx import default_scalar_type, fem
from problems import (
    CELLS,
    DG0,
    DG1,
    P1,
    P2,
    WORLD,
    ball,
    bowl,
    box,
    boxes,
    cliff,
    dimension,
    error,
    field,
    integral,
    mapped,
    peak,
    plane,
    ripple,
)
from projections import (
    GALERKIN,
    LEGENDRE,
    owned,
    projected,
    shifted,
    spike,
    total,
)

import dolfinx_nntransfer as nnt


@pytest.mark.parametrize(
    ("source", "target"),
    [*zip(CELLS, CELLS), ("quadrilateral", "triangle"), ("tetrahedron", "hexahedron")],
)
def test_a_linear_field_and_any_total(source, target):
    a, b = box(source, 4, 1), box(target, 3 if dimension(target) == 3 else 7, 2)
    u = field(a, (*P1, (2,)), lambda x: np.array([plane(x), 1e-6 * cliff(x)]))
    v = projected(u, b, (*P1, (2,)))
    assert error(v.sub(0).collapse(), field(b, P1, plane)) < 1e-10
    assert total(v) == pytest.approx(total(u), rel=1e-12, abs=0)


@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_a_quadratic_peak_is_not_cut_off(cell):
    def dome(x):
        return 1 - (x[0] - 0.43) ** 2 - 2 * (x[1] - 0.58) ** 2

    a, b = box(cell, 7), box(cell, 11)
    assert error(projected(field(a, P2, dome), b, model=None), field(b, P2, dome)) < 1e-11


@pytest.mark.parametrize(
    ("cell", "space"),
    [("triangle", s) for s in (P1, P2, DG0, DG1, ("CR", 1), LEGENDRE)]
    + [("quadrilateral", P1), ("hexahedron", P1)],
    ids=str,
)
def test_the_same_mesh_gets_the_same_field(cell, space):
    a, b = (box(cell, 3 if dimension(cell) == 3 else 8, 5) for _ in range(2))
    assert error(projected(field(a, space, ripple), b), field(b, space, ripple)) < 1e-10


def test_coarse_cells_get_the_mean_of_their_fine_ones():
    u = field(box("quadrilateral", 12), DG0, lambda x: 1 + 9 * (x[:2] * 4 % 1 < 0.3).all(0))
    assert peak(abs(projected(u, box("quadrilateral", 4)).x.array - 2)) < 1e-11


def test_without_model_and_limiter_it_is_the_galerkin_projection():
    a, b = boxes("triangle", 6)
    u = field(a, P2, cliff)
    v = projected(u, b, **GALERKIN)
    moments = [integral(w * field(m, P2, bowl), m) for w, m in ((u, a), (v, b))]
    assert moments[1] == pytest.approx(moments[0], rel=1e-12)


@pytest.mark.parametrize(
    ("source", "target"), [(("N1curl", 1), ("N1curl", 2)), (("RT", 1), (*DG1, (3,)))], ids=str
)
def test_edge_and_face_elements_keep_constants_and_totals(source, target):
    def constant(x):
        return np.array([[1.0], [-2.0], [0.5]]) + 0 * x

    a, b = box("tetrahedron", 3, 1), box("tetrahedron", 2, 2)
    assert (
        error(projected(field(a, source, constant), b, target), field(b, target, constant)) < 1e-10
    )
    u = field(a, source, lambda x: np.exp(x) * ripple(x))
    assert total(projected(u, b, target)) == pytest.approx(total(u), abs=1e-13)


@pytest.mark.parametrize(
    "space", [quadrature_element("triangle", degree=2), element("iso", "triangle", 1)], ids=str
)
def test_the_total_is_that_of_the_element_s_own_rule(space):
    def by_test_functions(u):
        form = fem.form(ufl.TestFunction(u.function_space) * ufl.dx(degree=2), dtype=np.float64)
        return WORLD.allreduce(fem.assemble_vector(form).array @ u.x.array)

    if np.iscomplexobj(default_scalar_type(0)):
        pytest.skip("the form is real")
    u = field(box("triangle", 5, 1), space, spike)
    v = projected(u, box("triangle", 7, 2))
    assert by_test_functions(v) == pytest.approx(by_test_functions(u), rel=1e-12)


def test_mixed_symmetric_and_complex_values():
    def tensor(x):
        return (1 + 2j) * np.array([plane(x), x[0], x[0], 1j * x[1]])

    a, b = boxes("triangle", 5)
    parts = [element("P", "triangle", 1, shape=(2, 2), symmetry=True), LEGENDRE]
    u, exact = (field(m, mixed_element(parts), [tensor, plane], np.complex128) for m in (a, b))
    assert error(projected(u, b), exact) < 1e-10


@pytest.mark.parametrize(("length", "size"), [(1e-9, 1e290), (1e7, 1e-290)])
def test_units_and_origin_do_not_matter(length, size):
    a, b = boxes("triangle", 8)
    u = field(a, P1, lambda x: ripple(x) + cliff(x))
    plain = projected(u, b, model=None)
    for m in a, b:
        mapped(m, lambda x: length * (x[:2] + 1000))
    u.x.array[:] *= size
    assert peak(abs(projected(u, b, model=None).x.array / size - plain.x.array)) < 1e-8


@pytest.mark.parametrize("space", [(*P2, (2,)), LEGENDRE, ("N1curl", 1), ("RT", 2)], ids=str)
@pytest.mark.parametrize("offset", [0, 0.3])
def test_the_transpose_is_the_adjoint(space, offset):
    a, b = ball("triangle", 6), shifted(ball("triangle", 7), offset)
    u, back, v, weights = (field(m, space) for m in (a, a, b, b))
    for seed, w in enumerate((u, weights)):
        w.x.array[:] = np.random.default_rng([seed, WORLD.rank]).normal(size=len(w.x.array))
    options = {"conserve": True, "limit": False, "outside": "nearest"}
    data = nnt.create_interpolation_data(v.function_space, u.function_space, **options)
    nnt.interpolate_nonmatching(v, u, interpolation_data=data)
    data.apply_transpose(back, weights)
    products = WORLD.allreduce(np.array([owned(back) @ owned(u), owned(weights) @ owned(v)]))
    squares = WORLD.allreduce(np.array([owned(w) @ owned(w) for w in (weights, v)]))
    # Weights are single precision, and the products' terms cancel.
    assert products[0] == pytest.approx(products[1], abs=3e-8 * np.sqrt(squares.prod()))


@pytest.mark.parametrize(("cell", "n"), [("triangle", 12), ("tetrahedron", 4)])
def test_any_ranks_give_one_answer(cell, n):
    norms = []
    for comm in WORLD, MPI.COMM_SELF:
        a, b = boxes(cell, n, comm=comm)
        v = projected(field(a, P1, lambda x: cliff(x) + ripple(x)), b)
        norms.append(comm.allreduce(np.sum(owned(v) ** 4)))
    assert norms[0] == pytest.approx(norms[1], rel=1e-8)
