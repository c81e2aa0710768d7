"""conserve=True between meshes that do not cover the same region."""

import numpy as np
import pytest
from dolfinx import mesh
from problems import (
    DG0,
    DG1,
    P1,
    P2,
    UNSET,
    ball,
    box,
    boxes,
    centres,
    cliff,
    error,
    field,
    integral,
    local_cells,
    mapped,
    peak,
    plane,
    polyline,
    surface,
)
from projections import LEGENDRE, go_there_and_back, projected, ring, shifted, total

import dolfinx_nntransfer as nnt


@pytest.mark.parametrize(
    "meshes",
    [
        lambda: (ball("triangle", 9), ball("quadrilateral", 20)),
        lambda: (ball("triangle", 30), ball("triangle", 11)),
        lambda: (ring(3, 6, 0.01), ring(5, 7, 0.02)),
        lambda: (surface(ball("triangle", 12)), surface(ball("triangle", 17))),
        lambda: (surface(ball("tetrahedron", 7)), surface(ball("tetrahedron", 5))),
    ],
    ids=["to-fine-disc", "to-coarse-disc", "curved-layers", "circle", "sphere"],
)
def test_two_discretisations_keep_the_total(meshes):
    a, b = meshes()
    u = field(a, P1, lambda x: 3 + plane(x))
    v = projected(u, b, P1)
    assert total(v) == pytest.approx(total(u), rel=1e-11)
    assert error(v, field(b, P1, lambda x: 3 + plane(x))) < 0.03
    assert v.report.dropped == [0]


@pytest.mark.parametrize("options", [{}, {"outside": 0.0}], ids=str)
@pytest.mark.parametrize("sectors", [(5, 150), (150, 5)], ids=str)
def test_a_coarse_mesh_may_cut_into_the_hole_of_a_fine_one(sectors, options):
    def bend(x):
        return (1 + x[1]) * np.array([np.cos(1.2 * x[0]), np.sin(1.2 * x[0])])

    a, b = (mapped(box("triangle", (n, 4)), bend) for n in sectors)
    u = field(a, P1, lambda x: 3 + plane(x))
    v = projected(u, b, **options)
    assert total(v) == pytest.approx(total(u), rel=1e-12)
    assert error(v, field(b, P1, lambda x: 3 + plane(x))) < 0.02


def test_slivers_in_thin_wall_layers_do_not_feed_growth():
    def layers(x):
        radius = 1 + np.expm1(7 * x[1]) / np.expm1(7)
        return radius * np.array([np.cos(1.5 * x[0]), np.sin(1.5 * x[0])])

    a, b = (mapped(box("triangle", n), layers) for n in ((10, 8), (12, 9)))
    u = field(a, P2, lambda x: 3 + plane(x))
    go_there_and_back(u, field(b, P2), 40)
    assert error(u, field(a, P2, lambda x: 3 + plane(x))) < 0.02


def test_a_step_on_two_discs_keeps_its_range():
    u = field(ball("triangle", 24), P1, cliff)
    v = projected(u, ball("triangle", 19))
    assert peak(abs(v.x.array - 0.5)) < 0.5 + 1e-14
    assert total(v) == pytest.approx(total(u), rel=1e-12)


def test_each_side_of_a_thin_plate_reads_its_own():
    a, b = (
        surface(mapped(box("tetrahedron", (n, n, 1)), lambda x: x * [[1], [1], [0.01]]))
        for n in (4, 5)
    )
    v = projected(field(a, DG0, lambda x: 1.0 * (x[2] > 0.00999)), b)
    assert error(v, field(b, DG0, lambda x: 1.0 * (x[2] > 0.00999))) < 1e-10


def test_single_precision():
    a, b = (mapped(m, lambda x: 0.7 * x + 0.1) for m in boxes("triangle", 8, dtype=np.float32))
    assert error(projected(field(a, P1, plane), b), field(b, P1, plane)) < 1e-5


KEPT = 0.6 * (2 - 0.7 + 0.35)  # The integral of `plane` over x > 0.4.


@pytest.mark.parametrize("space", [DG0, P1, LEGENDRE], ids=str)
@pytest.mark.parametrize("fill", [0.0, 5.0])
def test_the_rest_is_filled_and_reported(space, fill):
    u = field(box("quadrilateral", 7, 1), P1, plane)
    v = projected(u, shifted(box("triangle", 8, 2), 0.4), space, outside=fill)
    assert total(v) == pytest.approx(KEPT + 0.4 * fill, rel=1e-11)
    assert v.report.dropped == pytest.approx(total(u) - KEPT, rel=1e-11)


@pytest.mark.parametrize("outside", ["keep", np.nan])
def test_cells_that_the_source_misses_are_left_out(outside):
    b = shifted(box("triangle", 10), 0.4)
    v = projected(field(box("triangle", 7, 1), P1, plane), b, outside=outside)
    beyond = v.function_space.tabulate_dof_coordinates()[:, 0] > 1.01
    np.testing.assert_array_equal(v.x.array[beyond], UNSET if outside == "keep" else np.nan)
    assert peak(abs(v.x.array - field(b, P1, plane).x.array)[~beyond]) < 1e-10
    assert v.report.outside[beyond].all()


def test_a_larger_target_is_refused_by_default():
    with pytest.raises(nnt.OutsideSourceError, match="outside="):
        projected(field(box("triangle", 5), P1, plane), shifted(box("triangle", 5), 0.4))


def test_only_the_chosen_cells_are_filled():
    u, b = field(box("triangle", 7, 1), P1, plane), box("triangle", 10)
    v = projected(u, b, DG0, cells=local_cells(b)[centres(b)[0] > 0.4])
    chosen = field(b, DG0, lambda x: 1.0 * (x[0] > 0.4))
    assert integral(v * chosen, b) == pytest.approx(KEPT, rel=1e-12)
    assert (v.x.array[chosen.x.array == 0] == UNSET).all()


def test_a_face_gets_its_part_of_a_closed_surface():
    u = field(surface(box("tetrahedron", 3, 1)), DG1, plane)
    face = mapped(surface(box("tetrahedron", 4, 2)), lambda x: x)
    facets = mesh.locate_entities(face, 2, lambda x: x[2] == 0)
    v = projected(u, mesh.create_submesh(face, 2, facets)[0], P1)
    assert total(v) == pytest.approx(2 - 0.5 + 0.35, rel=1e-12)
    assert v.report.dropped == pytest.approx(total(u) - total(v), rel=1e-12)


def test_an_arc_gets_the_total_of_its_part_of_a_circle():
    a, b = (np.exp(1j * np.linspace(0, end, n)) for end, n in ((np.pi, 21), (np.pi / 2, 8)))
    a, b = (polyline(np.c_[z.real, z.imag]) for z in (a, b))
    u = field(a, DG0, plane)
    v = projected(u, b, P1)
    arc = field(a, DG0, lambda x: 1.0 * (x[0] > 0))
    assert total(v) == pytest.approx(integral(u * arc, a), rel=1e-12)
