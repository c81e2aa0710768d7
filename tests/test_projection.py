"""conserve=True and the mixed mass matrix."""

from mpi4py import MPI

import basix
import numpy as np
import pytest
import ufl
from basix.ufl import element, mixed_element, quadrature_element
from dolfinx import default_scalar_type, fem, mesh
from problems import (
    CELLS,
    DG0,
    DG1,
    P1,
    P2,
    UNSET,
    WORLD,
    ball,
    bowl,
    box,
    boxes,
    centres,
    cliff,
    dimension,
    error,
    field,
    from_arrays,
    integral,
    local_cells,
    mapped,
    peak,
    plane,
    polyline,
    ripple,
    surface,
)

import dolfinx_nntransfer as nnt

GALERKIN = {"model": None, "limit": False}
LEGENDRE = element("DG", "triangle", 1, basix.LagrangeVariant.legendre)


def projected(u, m, space=None, **options):
    v = field(m, space or u.ufl_element(), dtype=u.dtype)
    v.report = nnt.interpolate_nonmatching(v, u, conserve=True, **options)
    return v


def total(u):
    """The integral of each component."""
    parts = [u[i] for i in np.ndindex(u.ufl_shape)]
    return np.array([integral(part, u.function_space.mesh) for part in parts])


def spike(x):
    return np.exp(-400 * ((x[0] - 0.31) ** 2 + (x[1] - 0.27) ** 2))


def phases(x):
    nearness = np.exp(-80 * np.hypot(x[0] - [[0.2], [0.9], [0.4]], x[1] - [[0.2], [0.4], [0.9]]))
    return nearness / nearness.sum(0)


def halves(m):
    values = np.where(centres(m)[0] < 0.5, 4, 9).astype(np.int32)
    return mesh.meshtags(m, m.topology.dim, local_cells(m), values)


def shifted(m, *offset):
    return mapped(m, lambda x: x[: len(offset)] + np.array(offset)[:, None])


def owned(u):
    dofmap = u.function_space.dofmap
    return u.x.array[: dofmap.index_map.size_local * dofmap.index_map_bs]


def go_there_and_back(u, v, count):
    steps = [
        (to, of, nnt.create_interpolation_data(to.function_space, of.function_space, conserve=True))
        for to, of in ((v, u), (u, v))
    ]
    for to, of, data in count * steps:
        nnt.interpolate_nonmatching(to, of, interpolation_data=data)


def ring(sectors, rows, first=0.5):
    """Quadratic quadrilaterals on a quarter of 1 < r < 2, from a row of the given height."""
    edges = 1 + np.r_[0, np.geomspace(first, 1, rows)]
    radii = np.interp(np.arange(2 * rows + 1) / 2, np.arange(rows + 1), edges)
    r, t = np.meshgrid(radii, np.linspace(0, np.pi / 2, 2 * sectors + 1), indexing="ij")
    nodes = np.rint(2 * element("Lagrange", "quadrilateral", 2).basix_element.points).astype(int)
    corners = 2 * np.indices((rows, sectors)).reshape(2, -1, 1) + nodes.T[:, None]
    x = np.c_[(r * np.cos(t)).ravel(), (r * np.sin(t)).ravel()]
    return from_arrays("quadrilateral", x, np.ravel_multi_index(corners, r.shape), 2)


class TestExactness:
    @pytest.mark.parametrize(
        ("source", "target"),
        [*zip(CELLS, CELLS), ("quadrilateral", "triangle"), ("tetrahedron", "hexahedron")],
    )
    def test_a_linear_field_and_any_total(self, source, target):
        a, b = box(source, 4, 1), box(target, 3 if dimension(target) == 3 else 7, 2)
        u = field(a, (*P1, (2,)), lambda x: np.array([plane(x), 1e-6 * cliff(x)]))
        v = projected(u, b, (*P1, (2,)))
        assert error(v.sub(0).collapse(), field(b, P1, plane)) < 1e-10
        assert total(v) == pytest.approx(total(u), rel=1e-12, abs=0)

    @pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
    def test_a_quadratic_peak_is_not_cut_off(self, cell):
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
    def test_the_same_mesh_gets_the_same_field(self, cell, space):
        a, b = (box(cell, 3 if dimension(cell) == 3 else 8, 5) for _ in range(2))
        assert error(projected(field(a, space, ripple), b), field(b, space, ripple)) < 1e-10

    def test_coarse_cells_get_the_mean_of_their_fine_ones(self):
        u = field(box("quadrilateral", 12), DG0, lambda x: 1 + 9 * (x[:2] * 4 % 1 < 0.3).all(0))
        assert peak(abs(projected(u, box("quadrilateral", 4)).x.array - 2)) < 1e-11

    def test_without_model_and_limiter_it_is_the_galerkin_projection(self):
        a, b = boxes("triangle", 6)
        u = field(a, P2, cliff)
        v = projected(u, b, **GALERKIN)
        moments = [integral(w * field(m, P2, bowl), m) for w, m in ((u, a), (v, b))]
        assert moments[1] == pytest.approx(moments[0], rel=1e-12)

    @pytest.mark.parametrize(
        ("source", "target"), [(("N1curl", 1), ("N1curl", 2)), (("RT", 1), (*DG1, (3,)))], ids=str
    )
    def test_edge_and_face_elements_keep_constants_and_totals(self, source, target):
        def constant(x):
            return np.array([[1.0], [-2.0], [0.5]]) + 0 * x

        a, b = box("tetrahedron", 3, 1), box("tetrahedron", 2, 2)
        assert (
            error(projected(field(a, source, constant), b, target), field(b, target, constant))
            < 1e-10
        )
        u = field(a, source, lambda x: np.exp(x) * ripple(x))
        assert total(projected(u, b, target)) == pytest.approx(total(u), abs=1e-13)

    @pytest.mark.parametrize(
        "space", [quadrature_element("triangle", degree=2), element("iso", "triangle", 1)], ids=str
    )
    def test_the_total_is_that_of_the_element_s_own_rule(self, space):
        def by_test_functions(u):
            form = fem.form(ufl.TestFunction(u.function_space) * ufl.dx(degree=2), dtype=np.float64)
            return WORLD.allreduce(fem.assemble_vector(form).array @ u.x.array)

        if np.iscomplexobj(default_scalar_type(0)):
            pytest.skip("the form is real")
        u = field(box("triangle", 5, 1), space, spike)
        v = projected(u, box("triangle", 7, 2))
        assert by_test_functions(v) == pytest.approx(by_test_functions(u), rel=1e-12)

    def test_mixed_symmetric_and_complex_values(self):
        def tensor(x):
            return (1 + 2j) * np.array([plane(x), x[0], x[0], 1j * x[1]])

        a, b = boxes("triangle", 5)
        parts = [element("P", "triangle", 1, shape=(2, 2), symmetry=True), LEGENDRE]
        u, exact = (field(m, mixed_element(parts), [tensor, plane], np.complex128) for m in (a, b))
        assert error(projected(u, b), exact) < 1e-10

    @pytest.mark.parametrize(("length", "size"), [(1e-9, 1e290), (1e7, 1e-290)])
    def test_units_and_origin_do_not_matter(self, length, size):
        a, b = boxes("triangle", 8)
        u = field(a, P1, lambda x: ripple(x) + cliff(x))
        plain = projected(u, b, model=None)
        for m in a, b:
            mapped(m, lambda x: length * (x[:2] + 1000))
        u.x.array[:] *= size
        assert peak(abs(projected(u, b, model=None).x.array / size - plain.x.array)) < 1e-8


class TestLimits:
    @pytest.mark.parametrize("space", [P1, P2, DG0, DG1], ids=str)
    @pytest.mark.parametrize(("source", "target"), [(40, 11), (17, 30)])
    def test_mass_stays_where_it_is_and_keeps_its_sign(self, space, source, target):
        u = field(box("triangle", source, 1), space, spike)
        v = projected(u, box("triangle", target, 2))
        far = v.function_space.tabulate_dof_coordinates()[:, :2].max(1) > 0.9
        assert total(v) == pytest.approx(total(u), rel=1e-12)
        assert peak(-v.x.array) <= 0
        assert peak(v.x.array[far]) < 1e-8

    @pytest.mark.parametrize("space", [P1, P2, DG1], ids=str)
    def test_no_level_of_a_staircase_rings(self, space):
        a, b = boxes("triangle", 24)
        v = projected(field(a, space, lambda x: np.floor(3 * x[0] - 0.01).clip(0)), b)
        x = v.function_space.tabulate_dof_coordinates()[:, 0]
        for low, where in (0, x < 0.5), (1, x > 0.5):
            assert peak(abs(v.x.array[where] - low - 0.5)) < 0.5 + 1e-12

    @pytest.mark.parametrize(("space", "n"), [(P1, 24), (P2, 10)], ids=str)
    def test_a_smeared_front_does_not_creep_out_of_its_range(self, space, n):
        a, b = boxes("triangle", n)
        u = field(a, space, lambda x: 2.0 + (np.hypot(x[0] - 0.5, x[1] - 0.5) < 0.25))
        before = total(u)
        go_there_and_back(u, field(b, space), 30)
        assert peak(abs(u.x.array - 2.5)) < 0.5 + 1e-12
        assert total(u) == pytest.approx(before, rel=1e-12)

    def test_values_between_the_nodes_do_not_widen_the_range(self):
        a, b = boxes("triangle", 16)
        v = projected(field(a, ("CR", 1), cliff), b)
        assert peak(abs(v.x.array - 0.5)) < 0.5 + 1e-12
        assert error(projected(field(a, ("CR", 1), plane), b, P1), field(b, P1, plane)) < 1e-11

    @pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
    def test_fractions_keep_their_sum_and_each_its_mass(self, cell):
        a, b = boxes(cell, 16)
        u = field(a, (*P1, (3,)), phases)
        v = projected(u, b, model=None)
        assert peak(abs(v.x.array.reshape(-1, 3).sum(1) - 1)) < 1e-11
        assert peak(-v.x.array) <= 0
        assert total(v) == pytest.approx(total(u), rel=1e-12)

    @pytest.mark.parametrize("space", [P1, P2], ids=str)
    @pytest.mark.parametrize(("cell", "n"), [("triangle", 12), ("tetrahedron", 4)])
    def test_a_constant_on_a_curved_wall_stays(self, cell, n, space):
        a, b = ball(cell, n), ball(cell, n + 1)
        u, v = field(a, space, lambda x: 4 - (x**2).sum(0)), field(b, space)
        walls = []
        for w, m in (u, a), (v, b):
            m.topology.create_connectivity(m.topology.dim - 1, m.topology.dim)
            facets = mesh.exterior_facet_indices(m.topology)
            walls.append(fem.locate_dofs_topological(w.function_space, m.topology.dim - 1, facets))
        u.x.array[walls[0]] = 3
        nnt.interpolate_nonmatching(v, u, conserve=True)
        assert peak(abs(v.x.array[walls[1]] - 3)) < 1e-14
        assert total(v) == pytest.approx(total(u), rel=1e-12)

    @pytest.mark.parametrize("limit", [True, False])
    def test_what_bounds_cut_off_stays_near(self, limit):
        a, b = boxes("triangle", 24)
        u = field(a, P1, spike)
        v = projected(u, b, bounds=(0, 0.5), limit=limit)
        assert 0.499 < peak(v.x.array) <= 0.5
        assert peak(v.x.array[v.function_space.tabulate_dof_coordinates()[:, 0] > 0.8]) < 1e-6
        assert total(v) == pytest.approx(total(u), rel=1e-12)

    def test_a_modal_basis_is_bounded_at_the_vertices(self):
        a, b = boxes("triangle", 8)
        u, values = field(a, LEGENDRE, cliff), field(b, DG1)
        v = projected(u, b, bounds=(0, 1))
        values.interpolate(v)
        assert peak(abs(values.x.array - 0.5)) < 0.5 + 1e-13
        assert total(v) == pytest.approx(total(u), rel=1e-12)

    def test_bounds_on_fluxes_are_refused(self):
        a, b = boxes("triangle", 3)
        with pytest.raises(NotImplementedError, match="point values"):
            projected(field(a, ("RT", 1), lambda x: x[:2]), b, bounds=(0, 1))

    def test_bounds_without_room_are_refused(self):
        a, b = boxes("triangle", 6)
        v = field(b, P1)
        with pytest.raises(ValueError, match="no room"):
            nnt.interpolate_nonmatching(v, field(a, P1, plane), conserve=True, bounds=(0, 1))
        assert (v.x.array == UNSET).all()

    @pytest.mark.parametrize("space", [DG0, P1], ids=str)
    def test_each_region_keeps_its_integral(self, space):
        a, b = box("triangle", 20), box("triangle", 6)
        u = field(a, space, ripple)
        v = projected(u, b, regions=(halves(b), halves(a)))
        left_a, left_b = (field(m, DG0, lambda x: 1.0 * (x[0] < 0.5)) for m in (a, b))
        assert integral(v * left_b, b) == pytest.approx(integral(u * left_a, a), rel=1e-12)


class TestOneBody:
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
    def test_two_discretisations_keep_the_total(self, meshes):
        a, b = meshes()
        u = field(a, P1, lambda x: 3 + plane(x))
        v = projected(u, b, P1)
        assert total(v) == pytest.approx(total(u), rel=1e-11)
        assert error(v, field(b, P1, lambda x: 3 + plane(x))) < 0.03
        assert v.report.dropped == [0]

    @pytest.mark.parametrize("options", [{}, {"outside": 0.0}], ids=str)
    @pytest.mark.parametrize("sectors", [(5, 150), (150, 5)], ids=str)
    def test_a_coarse_mesh_may_cut_into_the_hole_of_a_fine_one(self, sectors, options):
        def bend(x):
            return (1 + x[1]) * np.array([np.cos(1.2 * x[0]), np.sin(1.2 * x[0])])

        a, b = (mapped(box("triangle", (n, 4)), bend) for n in sectors)
        u = field(a, P1, lambda x: 3 + plane(x))
        v = projected(u, b, **options)
        assert total(v) == pytest.approx(total(u), rel=1e-12)
        assert error(v, field(b, P1, lambda x: 3 + plane(x))) < 0.02

    def test_slivers_in_thin_wall_layers_do_not_feed_growth(self):
        def layers(x):
            radius = 1 + np.expm1(7 * x[1]) / np.expm1(7)
            return radius * np.array([np.cos(1.5 * x[0]), np.sin(1.5 * x[0])])

        a, b = (mapped(box("triangle", n), layers) for n in ((10, 8), (12, 9)))
        u = field(a, P2, lambda x: 3 + plane(x))
        go_there_and_back(u, field(b, P2), 40)
        assert error(u, field(a, P2, lambda x: 3 + plane(x))) < 0.02

    def test_a_step_on_two_discs_keeps_its_range(self):
        u = field(ball("triangle", 24), P1, cliff)
        v = projected(u, ball("triangle", 19))
        assert peak(abs(v.x.array - 0.5)) < 0.5 + 1e-14
        assert total(v) == pytest.approx(total(u), rel=1e-12)

    def test_each_side_of_a_thin_plate_reads_its_own(self):
        a, b = (
            surface(mapped(box("tetrahedron", (n, n, 1)), lambda x: x * [[1], [1], [0.01]]))
            for n in (4, 5)
        )
        v = projected(field(a, DG0, lambda x: 1.0 * (x[2] > 0.00999)), b)
        assert error(v, field(b, DG0, lambda x: 1.0 * (x[2] > 0.00999))) < 1e-10

    def test_single_precision(self):
        a, b = (mapped(m, lambda x: 0.7 * x + 0.1) for m in boxes("triangle", 8, dtype=np.float32))
        assert error(projected(field(a, P1, plane), b), field(b, P1, plane)) < 1e-5


class TestPartialOverlap:
    KEPT = 0.6 * (2 - 0.7 + 0.35)  # The integral of `plane` over x > 0.4.

    @pytest.mark.parametrize("space", [DG0, P1, LEGENDRE], ids=str)
    @pytest.mark.parametrize("fill", [0.0, 5.0])
    def test_the_rest_is_filled_and_reported(self, space, fill):
        u = field(box("quadrilateral", 7, 1), P1, plane)
        v = projected(u, shifted(box("triangle", 8, 2), 0.4), space, outside=fill)
        assert total(v) == pytest.approx(self.KEPT + 0.4 * fill, rel=1e-11)
        assert v.report.dropped == pytest.approx(total(u) - self.KEPT, rel=1e-11)

    @pytest.mark.parametrize("outside", ["keep", np.nan])
    def test_cells_that_the_source_misses_are_left_out(self, outside):
        b = shifted(box("triangle", 10), 0.4)
        v = projected(field(box("triangle", 7, 1), P1, plane), b, outside=outside)
        beyond = v.function_space.tabulate_dof_coordinates()[:, 0] > 1.01
        np.testing.assert_array_equal(v.x.array[beyond], UNSET if outside == "keep" else np.nan)
        assert peak(abs(v.x.array - field(b, P1, plane).x.array)[~beyond]) < 1e-10
        assert v.report.outside[beyond].all()

    def test_a_larger_target_is_refused_by_default(self):
        with pytest.raises(nnt.OutsideSourceError, match="outside="):
            projected(field(box("triangle", 5), P1, plane), shifted(box("triangle", 5), 0.4))

    def test_only_the_chosen_cells_are_filled(self):
        u, b = field(box("triangle", 7, 1), P1, plane), box("triangle", 10)
        v = projected(u, b, DG0, cells=local_cells(b)[centres(b)[0] > 0.4])
        chosen = field(b, DG0, lambda x: 1.0 * (x[0] > 0.4))
        assert integral(v * chosen, b) == pytest.approx(self.KEPT, rel=1e-12)
        assert (v.x.array[chosen.x.array == 0] == UNSET).all()

    def test_a_face_gets_its_part_of_a_closed_surface(self):
        u = field(surface(box("tetrahedron", 3, 1)), DG1, plane)
        face = mapped(surface(box("tetrahedron", 4, 2)), lambda x: x)
        facets = mesh.locate_entities(face, 2, lambda x: x[2] == 0)
        v = projected(u, mesh.create_submesh(face, 2, facets)[0], P1)
        assert total(v) == pytest.approx(2 - 0.5 + 0.35, rel=1e-12)
        assert v.report.dropped == pytest.approx(total(u) - total(v), rel=1e-12)

    def test_an_arc_gets_the_total_of_its_part_of_a_circle(self):
        a, b = (np.exp(1j * np.linspace(0, end, n)) for end, n in ((np.pi, 21), (np.pi / 2, 8)))
        a, b = (polyline(np.c_[z.real, z.imag]) for z in (a, b))
        u = field(a, DG0, plane)
        v = projected(u, b, P1)
        arc = field(a, DG0, lambda x: 1.0 * (x[0] > 0))
        assert total(v) == pytest.approx(integral(u * arc, a), rel=1e-12)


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
    assert products[0] == pytest.approx(products[1], rel=1e-6)  # Weights are single precision.


@pytest.mark.parametrize(("cell", "n"), [("triangle", 12), ("tetrahedron", 4)])
def test_any_ranks_give_one_answer(cell, n):
    norms = []
    for comm in WORLD, MPI.COMM_SELF:
        a, b = boxes(cell, n, comm=comm)
        v = projected(field(a, P1, lambda x: cliff(x) + ripple(x)), b)
        norms.append(comm.allreduce(np.sum(owned(v) ** 4)))
    assert norms[0] == pytest.approx(norms[1], rel=1e-8)


class TestMixedMassMatrix:
    @pytest.mark.parametrize(
        ("cell", "source", "target"),
        [
            ("interval", P2, DG1),
            ("quadrilateral", P1, P2),
            ("triangle", ("BDM", 1), (*P2, (2,))),
            ("tetrahedron", (*P2, (3,)), ("N2curl", 1)),
        ],
        ids=str,
    )
    def test_a_rough_source_against_a_linear_field(self, cell, source, target):
        seeds = (None, None) if cell == "quadrilateral" else (1, 2)
        a, b = box(cell, 4, seeds[0]), box(cell, 3, seeds[1])
        u = field(a, source, dtype=np.float64)
        u.x.array[:] = np.random.default_rng(WORLD.rank).normal(size=len(u.x.array))
        u.x.scatter_forward()
        size = u.function_space.value_size
        tests = [field(m, target, lambda x: 1 + 2 * x[:size] - x[0]) for m in (a, b)]
        matrix = nnt.mixed_mass_matrix(tests[1].function_space, u.function_space)
        x, y = matrix.createVecs()
        x.array[:] = owned(u)
        matrix.mult(x, y)
        expected = integral(ufl.dot(u, tests[0]), a)
        assert WORLD.allreduce(y.array @ owned(tests[1])) == pytest.approx(expected, abs=1e-13)

    def test_meshes_of_different_dimensions_are_refused(self):
        spaces = (fem.functionspace(m, P1) for m in (box("triangle", 3), box("interval", 6)))
        with pytest.raises(ValueError, match="one dimension"):
            nnt.mixed_mass_matrix(*spaces)
