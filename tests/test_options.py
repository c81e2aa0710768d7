"""Bounds, conservation and regions."""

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
    ripple,
)

import dolfinx_nntransfer as nnt


def spike(x):
    return np.exp(-400 * ((x[0] - 0.31) ** 2 + (x[1] - 0.27) ** 2))


def halves(m, tags=(4, 9)):
    values = np.where(centres(m)[0] < 0.5, *tags).astype(np.int32)
    return mesh.meshtags(m, m.topology.dim, local_cells(m), values)


@pytest.mark.parametrize("bounds", [(0, 1), (None, 0.5), [np.float32(0.25), None]], ids=str)
def test_bounds_clip_and_change_nothing_else(bounds):
    a, b = boxes("triangle", 12)
    u, free, bounded = field(a, P2, cliff), field(b, P2), field(b, P2)
    nnt.interpolate_nonmatching(free, u)
    nnt.interpolate_nonmatching(bounded, u, bounds=bounds)
    assert peak(free.x.array) > 1
    np.testing.assert_array_equal(bounded.x.array, np.clip(free.x.array, *bounds))


class TestConserve:
    @pytest.mark.parametrize("space", [P1, P2, DG0, DG1], ids=str)
    @pytest.mark.parametrize(("source", "target"), [(60, 11), (17, 40)])
    def test_mass_stays_where_it_is_and_within_bounds(self, space, source, target):
        a, b = box("triangle", source, 1), box("triangle", target, 2)
        u, v = field(a, space, spike), field(b, space)
        nnt.interpolate_nonmatching(v, u, conserve=True, bounds=(0, None))
        far = v.function_space.tabulate_dof_coordinates()[:, :2].max(1) > 0.9
        assert integral(v, b) == pytest.approx(integral(u, a), rel=1e-12)
        assert peak(-v.x.array) <= 0
        assert peak(v.x.array[far]) < 1e-8

    @pytest.mark.parametrize(
        "meshes",
        [
            lambda: (box("hexahedron", 5, 1), box("tetrahedron", 4, 2)),
            lambda: (ball("triangle", 9), ball("quadrilateral", 14)),
        ],
        ids=["warped", "disc"],
    )
    def test_each_component_keeps_its_integral_on_reuse(self, meshes):
        a, b = meshes()
        u = field(a, (*P1, (2,)), lambda x: np.array([2 + ripple(x), 1e-6 * cliff(x)]))
        v = field(b, (*P1, (2,)))
        data = nnt.create_interpolation_data(v.function_space, u.function_space, conserve=True)
        nnt.interpolate_nonmatching(v, u, interpolation_data=data)
        for i in range(2):
            assert integral(v[i], b) == pytest.approx(integral(u[i], a), rel=1e-12)

    def test_a_linear_field_is_left_exact(self):
        a, b = boxes("triangle", 9)
        v = field(b, P1)
        nnt.interpolate_nonmatching(v, field(a, P1, plane), conserve=True)
        assert error(v, field(b, P1, plane)) < 1e-12

    def test_each_region_keeps_its_integral(self):
        a, b = box("triangle", 20), box("triangle", 6)
        u, v = field(a, DG0, ripple), field(b, DG0)
        nnt.interpolate_nonmatching(v, u, conserve=True, regions=(halves(b), halves(a)))
        left_a, left_b = (field(m, DG0, lambda x: 1.0 * (x[0] < 0.5)) for m in (a, b))
        assert integral(v * left_b, b) == pytest.approx(integral(u * left_a, a), rel=1e-12)

    @pytest.mark.parametrize(
        ("scale", "options", "cause"),
        [(0.5, {}, "one domain"), (2, {}, "one domain"), (1, {"bounds": (0, 1)}, "no room")],
    )
    def test_what_cannot_be_conserved_is_refused(self, scale, options, cause):
        v = field(mapped(box("triangle", 6), lambda x: scale * x), P1)
        u = field(box("triangle", 7), P1, plane)
        with pytest.raises(ValueError, match=cause):
            nnt.interpolate_nonmatching(v, u, conserve=True, outside="keep", **options)
        assert (v.x.array == UNSET).all()


class TestRegions:
    def test_the_gain_holds_up_to_an_interface(self):
        def f(x):
            return ripple(x) + 3 * np.abs(x[0] - 0.5)

        a, b = box("triangle", 30), box("triangle", 38)
        u, v, exact = field(a, P1, f), field(b, P1), field(b, P1, f)
        nnt.interpolate_nonmatching(v, u)
        together = error(v, exact)
        nnt.interpolate_nonmatching(v, u, regions=(halves(b), halves(a)))
        assert error(v, exact) < together / 20

    def test_a_region_without_a_namesake_is_named(self):
        a, b = box("triangle", 4), box("triangle", 6)
        with pytest.raises(ValueError, match="tag 5"):
            nnt.interpolate_nonmatching(
                field(b, P1), field(a, P1, plane), regions=(halves(b, (4, 5)), halves(a))
            )

    def test_swapped_tags_are_noticed(self):
        a, b = box("triangle", 4), box("triangle", 6)
        with pytest.raises(ValueError, match="tags_to, tags_from"):
            nnt.interpolate_nonmatching(
                field(b, P1), field(a, P1, plane), regions=(halves(a), halves(b))
            )
