"""conserve=True between H(div) spaces."""

import numpy as np
import pytest
import ufl
from dolfinx import fem
from problems import P1, UNSET, WORLD, ball, box, dimension, error, field, integral, mapped, ripple

import dolfinx_nntransfer as nnt


def projected(u, m, space, **options):
    v = field(m, space)
    nnt.interpolate_nonmatching(v, u, conserve=True, **options)
    return v


def held(m, space, expression):
    u = field(m, space)
    points = u.function_space.element.interpolation_points
    u.interpolate(fem.Expression(expression, points, dtype=np.float64))
    u.x.scatter_forward()
    return u


def circling(m, space, stream):
    """The curl of a stream function, which has no divergence."""
    s = field(m, P1, stream)
    return held(m, space, ufl.curl(s if m.topology.dim == 2 else ufl.as_vector([s, -2 * s, s])))


def bubble(dim):
    return lambda x: np.prod(np.sin(np.pi * x[:dim]), 0)


def size(expression, m):
    return integral(ufl.dot(expression, expression), m) ** 0.5


def leak(v):
    normal = ufl.dot(v, ufl.FacetNormal(v.function_space.mesh))
    form = fem.form(normal**2 * ufl.ds(degree=4), dtype=np.float64)
    return WORLD.allreduce(fem.assemble_scalar(form)) ** 0.5


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (("triangle", 12, ("RT", 1)), ("triangle", 9, ("BDM", 2))),
        (("quadrilateral", 9, ("RTCF", 1)), ("quadrilateral", 11, ("RTCF", 2))),
        (("tetrahedron", 5, ("RT", 1)), ("tetrahedron", 4, ("RT", 2))),
        (("tetrahedron", 5, ("RT", 1)), ("hexahedron", 6, ("NCF", 1))),
    ],
    ids=["triangles", "quadrilaterals", "tetrahedra", "hexahedra"],
)
def test_a_closed_flow_stays_closed_and_free_of_divergence(source, target):
    a, b = box(*source[:2], 1), box(*target[:2], 2)
    u = circling(a, source[2], bubble(dimension(source[0])))
    v = projected(u, b, target[2])
    assert size(ufl.div(v), b) < 1e-10
    assert leak(v) < 1e-12
    assert size(v, b) == pytest.approx(size(u, a), rel=0.15)


@pytest.mark.parametrize(("space", "degree"), [(("RT", 1), 0), (("BDM", 2), 1)], ids=str)
@pytest.mark.parametrize("scale", [1, 0.6], ids=["whole", "part"])
def test_the_divergence_is_the_projection_of_the_source_s(space, degree, scale):
    a, b = box("triangle", 9, 1), mapped(box("triangle", 7, 2), lambda x: scale * x)
    u = field(a, space, lambda x: np.exp(x[:2]) * ripple(x))
    v, DG = projected(u, b, space), ("DG", degree)
    expected = projected(held(a, DG, ufl.div(u)), b, DG, model=None, limit=False)
    assert error(held(b, DG, ufl.div(v)), expected) < 1e-10


def test_a_flow_through_a_disc_stays_free_of_divergence():
    a, b = ball("triangle", 14), ball("triangle", 9)
    u = circling(a, ("RT", 2), lambda x: np.sin(2 * x[0] + x[1]))
    v = projected(u, b, ("RT", 1))
    assert size(ufl.div(v), b) < 1e-10
    assert size(v, b) == pytest.approx(size(u, a), rel=0.03)


def test_thin_layers_in_any_units():
    def squeezed(x):
        return 1e-5 * x[0], 1e-5 * np.expm1(9 * x[1]) / np.expm1(9)

    a, b = mapped(box("triangle", 20), squeezed), mapped(box("triangle", 27), squeezed)
    u = circling(a, ("RT", 1), lambda x: bubble(2)(1e5 * x))
    v = projected(u, b, ("RT", 1))
    assert 1e-5 * size(ufl.div(v), b) < 1e-9 * size(v, b)
    assert size(v, b) == pytest.approx(size(u, a), rel=0.1)


def test_a_field_of_both_spaces_is_kept():
    a, b = box("triangle", 6, 1), box("triangle", 8, 2)
    u, exact = (field(m, ("RT", 1), lambda x: 2 * x[:2] - [[0.3], [1]]) for m in (a, b))
    assert error(projected(u, b, ("RT", 1)), exact) < 1e-10


@pytest.mark.parametrize("space", [("RT", 1), ("BDM", 2)], ids=str)
def test_a_closed_flow_never_gains_energy(space):
    a, b = box("triangle", 5, 1), box("triangle", 6, 2)
    noise = np.random.default_rng(0).normal(size=(2, 1))
    u, v = (
        circling(a, space, lambda x: bubble(2)(x) * np.sin(40 * noise.T @ x[:2])[0]),
        field(b, space),
    )
    options = {"conserve": True, "model": None}
    steps = [
        (to, of, nnt.create_interpolation_data(to.function_space, of.function_space, **options))
        for to, of in ((v, u), (u, v))
    ]
    sizes = [size(u, a)]
    for to, of, data in 10 * steps:
        nnt.interpolate_nonmatching(to, of, interpolation_data=data)
        sizes.append(size(to, to.function_space.mesh))
    assert (np.diff(sizes) < 0).all()


def test_a_target_that_the_source_misses_keeps_its_values():
    a, b = box("triangle", 3), mapped(box("triangle", 4), lambda x: x[:2] + 2)
    v = projected(field(a, ("RT", 1), lambda x: x[:2]), b, ("RT", 1), outside="keep")
    assert (v.x.array == UNSET).all()
