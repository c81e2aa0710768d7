"""UFL expressions as the source."""

import numpy as np
import pytest
import ufl
from basix.ufl import quadrature_element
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
    dimension,
    error,
    field,
    integral,
    mapped,
    peak,
    plane,
    ripple,
)

import dolfinx_nntransfer as nnt


def total(form):
    return WORLD.allreduce(fem.assemble_scalar(fem.form(form, dtype=np.float64)))


def test_coefficients_and_constants_are_read_at_each_call():
    a, b = boxes("triangle", 6)
    u, factor, v = field(a, P1, plane), fem.Constant(a, np.float64(1)), field(b, P1)
    data = nnt.create_interpolation_data(v.function_space, (factor * ufl.grad(u))[0] + u**2)
    factor.value = 3
    u.x.array[:] *= 2
    nnt.interpolate_nonmatching(v, (factor * ufl.grad(u))[0] + u**2, interpolation_data=data)
    assert error(v, field(b, P1, lambda x: 4 * plane(x) ** 2 - 6)) < 1e-11


def test_a_complex_tensor_fills_a_symmetric_space():
    a, b = boxes("quadrilateral", 4)
    u = field(a, P1, lambda x: 1j * plane(x), np.complex128)
    v = field(b, (*DG0, (2, 2), True), dtype=np.complex128)
    nnt.interpolate_nonmatching(v, ufl.outer(ufl.grad(u), ufl.grad(u)))
    assert peak(abs(v.x.array.reshape(-1, 3) - [1, -0.7, 0.49])) < 1e-10


def test_each_cell_reads_its_own_side_of_a_condition_and_of_an_axis():
    a, b = box("triangle", 4), box("triangle", 6)
    x, u, v = ufl.SpatialCoordinate(a), field(a, P1, lambda x: 2 * x[0]), field(b, DG1)
    nnt.interpolate_nonmatching(v, ufl.conditional(x[1] < 0.5, 1, 10) * u / x[0], model=None)
    assert integral(abs(v - ufl.conditional(ufl.SpatialCoordinate(b)[1] < 0.5, 2, 20)), b) < 1e-6


def test_a_function_of_values_at_quadrature_points():
    a, b = boxes("triangle", 5)
    u, v = field(a, quadrature_element("triangle", degree=2), plane), field(b, (*P1, (2,)))
    nnt.interpolate_nonmatching(v, ufl.as_vector([u, 3 * u]))
    assert error(v, field(b, (*P1, (2,)), lambda x: np.outer([1, 3], plane(x)))) < 1e-10


def test_a_positive_part_stays_positive_and_keeps_the_total_that_dolfinx_finds():
    a, b = boxes("triangle", 9)
    part, v = ufl.max_value(field(a, P1, ripple), 0), field(b, P1)
    nnt.interpolate_nonmatching(v, part, conserve=True)
    assert peak(-v.x.array) < 1e-14
    assert peak(-nnt.evaluate(part, a.geometry.x, model=None)) <= 0
    assert integral(v, b) == pytest.approx(total(part * ufl.dx), rel=1e-11)


@pytest.mark.parametrize("cell", ["triangle", "tetrahedron", "hexahedron"])
def test_a_normal_derivative_is_read_on_the_boundary(cell):
    a, dim, rng = box(cell, 3), dimension(cell), np.random.default_rng(WORLD.rank)
    axes, ends, rows = rng.integers(dim, size=60), rng.integers(2, size=60), np.arange(60)
    x = rng.random((3, 60)) * (np.arange(3) < dim)[:, None]
    x[axes, rows] = ends
    gradient = np.array([2 * x[0] - 0.6 * x[1] - 1, 0.7 - 0.6 * x[0], 0.4 + 0.4 * x[2]])
    flux = nnt.evaluate(ufl.dot(ufl.grad(field(a, P2, bowl)), ufl.FacetNormal(a)), x.T)
    assert peak(abs(flux[:, 0] - gradient[axes, rows] * (2 * ends - 1))) < 1e-9


@pytest.mark.parametrize("cell", ["triangle", "tetrahedron"])
def test_the_traction_on_part_of_a_face_arrives_whole(cell):
    fluid, dim = box(cell, 4), dimension(cell)
    solid = mapped(box(cell, 3, 1), lambda x: [x[0] + 1, x[1] / 2])
    u = field(fluid, P2, ripple)
    traction = ufl.exp(u) * ufl.FacetNormal(fluid) + ufl.grad(u)

    def covered(m):
        return mesh.locate_entities_boundary(
            m, dim - 1, lambda x: np.isclose(x[0], 1) & (x[1] < 0.51)
        )

    face, facets = mesh.create_submesh(solid, dim - 1, covered(solid))[0], np.sort(covered(fluid))
    v = field(face, (*P1, (dim,)))
    report = nnt.interpolate_nonmatching(v, traction, conserve=True)
    ds = ufl.ds(fluid, subdomain_data=mesh.meshtags(fluid, dim - 1, facets, 1))
    for i in range(dim):
        arrived = integral(v[i], face)
        assert arrived == pytest.approx(total(traction[i] * ds(1)), abs=1e-11)
        assert arrived + report.dropped[i] == pytest.approx(total(traction[i] * ds), abs=1e-11)


def test_facet_tags_choose_the_face_that_is_read():
    a = box("triangle", 4)
    facets = mesh.locate_entities_boundary(a, 1, lambda x: np.isclose(x[0], 1))
    tags = mesh.meshtags(a, 1, np.sort(facets), np.full(len(facets), 5, np.int32))
    values = nnt.evaluate(ufl.FacetNormal(a), [[1, 0], [1, 1]], regions=([5, 5], tags))
    np.testing.assert_allclose(values, [[1, 0], [1, 0]], atol=1e-12)


def test_expressions_that_cannot_be_read_are_refused():
    a, b = boxes("triangle", 4)
    u, v = field(a, P1, plane), field(b, P1)
    for bad, cause in [
        (u * ufl.TestFunction(u.function_space), "test or trial"),
        (u("+"), "has a side"),
        (u.dx(ufl.i), "free indices"),
        (u * v, "one dolfinx mesh, not 2"),
        (ufl.as_ufl(1.0), "one dolfinx mesh, not 0"),
        (ufl.grad(u), "value shape"),
        (ufl.sqrt(1.5 - u), "not finite"),
    ]:
        with pytest.raises(ValueError, match=cause):
            nnt.interpolate_nonmatching(v, bad)
    with pytest.raises(NotImplementedError, match="facets of prism"):
        nnt.evaluate(ufl.FacetNormal(box("prism", 2)), [])
    data = nnt.create_interpolation_data(v.function_space, 2 * u)
    for other in u, 2 * u.copy():
        with pytest.raises(ValueError, match="another source expression"):
            nnt.interpolate_nonmatching(v, other, interpolation_data=data)
    with pytest.raises(ValueError, match="not an expression"):
        data.matrix()
    mapped(a, lambda x: 2 * x)
    with pytest.raises(ValueError, match="source mesh has moved"):
        nnt.interpolate_nonmatching(v, 2 * u, interpolation_data=data)
    assert (v.x.array == UNSET).all()
