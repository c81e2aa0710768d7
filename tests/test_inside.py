"""What counts as inside the source, and the values that points just beyond it get."""

import basix
import numpy as np
import pytest
from dolfinx import mesh
from problems import (
    DG0,
    DG1,
    P1,
    P2,
    UNSET,
    WORLD,
    ball,
    box,
    boxes,
    centres,
    dimension,
    error,
    field,
    from_arrays,
    local_cells,
    mapped,
    peak,
    plane,
    surface,
)
from test_geometry import arch
from test_location import transferred

import dolfinx_nntransfer as nnt


def one(x):
    return np.ones(x.shape[1])


@pytest.mark.parametrize("cell", ["triangle", "quadrilateral", "tetrahedron", "hexahedron"])
@pytest.mark.parametrize("seed", [None, 4])
def test_a_submesh_fills_its_own_cells_only(cell, seed):
    m, dim = box(cell, 7, seed), dimension(cell)
    chosen = np.linalg.norm(centres(m)[:dim] - 0.45, axis=0) < 0.35
    part = mesh.create_submesh(m, dim, local_cells(m)[chosen])[0]
    v = transferred(field(part, DG0, one), m, DG0, outside=0.0)
    assert peak(np.abs(v.x.array[v.function_space.dofmap.list[:, 0]] - chosen)) == 0


@pytest.mark.parametrize("element", [P1, P2])
@pytest.mark.parametrize(
    "meshes",
    [
        lambda: (ball("triangle", 5), ball("triangle", 13)),
        lambda: (ball("tetrahedron", 5), ball("hexahedron", 7)),
        lambda: (ball("hexahedron", 5), ball("tetrahedron", 7)),
        lambda: (arch("triangle", 5, 1), arch("quadrilateral", 7, 1)),
        lambda: (arch("triangle", 4, 2), arch("quadrilateral", 7, 2)),
        lambda: (surface(ball("triangle", 5)), surface(ball("triangle", 9))),
        lambda: (surface(ball("tetrahedron", 5)), surface(ball("tetrahedron", 8))),
    ],
    ids=["disc", "tetrahedra", "hexahedra", "arch", "curved", "circle", "sphere"],
)
def test_a_shared_curved_wall_is_inside_in_a_partial_overlap(meshes, element):
    a, b = meshes()
    assert (
        error(
            transferred(field(a, P1, one), b, element, outside=0, model=None),
            field(b, element, one),
        )
        < 1e-12
    )


def test_flat_faces_and_sheets_have_no_margin_but_padding():
    u = field(box("triangle", 3), P1, plane)
    b = mapped(box("tetrahedron", 4), lambda x: x * [[1.002], [1], [0.01]])
    for padding, written in (None, 4 * 5), (0.004, 5 * 5 * 2):
        v = transferred(u, b, P1, outside="keep", padding=padding)
        owned = v.x.array[: v.function_space.dofmap.index_map.size_local]
        assert WORLD.allreduce(np.count_nonzero(owned != UNSET)) == written


@pytest.mark.parametrize("dtypes", ["ff", "df", "fd"])
@pytest.mark.parametrize("cell", ["triangle", "quadrilateral"])
def test_map_coordinates_in_single_precision_are_inside(cell, dtypes):
    turn = np.array([[0.8, -0.6], [0.6, 0.8]])
    a, b = (box(cell, 11 + 3 * i, dtype=np.dtype(dtype).type) for i, dtype in enumerate(dtypes))
    for m in a, b:
        mapped(m, lambda x: 200 * turn @ x[:2].astype(float) + [[4e5], [6e6]])
    assert nnt.interpolate_nonmatching(field(b, P1), field(a, P1, one), outside=0).num_outside == 0


def test_the_error_says_when_regions_are_the_cause():
    a, b = boxes("triangle", 8)
    tags = [
        mesh.meshtags(m, 2, local_cells(m), (centres(m)[0] > at).astype(np.int32))
        for m, at in [(b, 0.7), (a, 0.3)]
    ]
    with pytest.raises(nnt.OutsideSourceError, match="regions is the cause"):
        transferred(field(a, DG0, plane), b, DG0, regions=tags)


@pytest.mark.parametrize("seed", range(6))
def test_a_point_beyond_a_curved_cell_gets_a_value_from_nearby(seed):
    if WORLD.size > 1:
        pytest.skip("dolfinx cannot partition one cell")
    x = basix.ufl.element("Lagrange", "quadrilateral", 2).basix_element.points
    x = x + np.random.default_rng(seed).uniform(-0.07, 0.07, x.shape)
    u = field(from_arrays("quadrilateral", x, [range(9)], 2), P2, plane)
    b = mapped(box("triangle", 40), lambda x: 1.6 * x[:2] - 0.3)
    v = transferred(u, b, P1, outside="keep", padding=0.25)
    assert peak(np.abs(v.x.array - field(b, P1, plane).x.array)[v.x.array != UNSET]) < 1.23 * 0.25


@pytest.mark.parametrize("options", [{"model": None}, {}], ids=["plain", "default"])
@pytest.mark.parametrize("cell", ["triangle", "quadrilateral", "tetrahedron"])
class TestExtrapolation:
    @pytest.fixture
    def meshes(self, cell):
        return box(cell, 6), mapped(box(cell, 7), lambda x: x * [[1.03], [1], [1]])

    @pytest.mark.parametrize("element", [P1, DG1])
    def test_a_step_keeps_its_range(self, meshes, element, options):
        u = field(meshes[0], element, lambda x: np.where(x[0] > 0.99, -2.0, 3.0))
        assert peak(np.abs(transferred(u, meshes[1], P1, **options).x.array - 0.5)) < 2.5 + 1e-12

    @pytest.mark.parametrize("sign", [1, -1])
    def test_a_field_keeps_its_sign(self, meshes, sign, options):
        u = field(meshes[0], P1, lambda x: sign * (1.001 - x[0]))
        assert peak(-sign * transferred(u, meshes[1], P1, **options).x.array) < 0

    @pytest.mark.parametrize("element", [P1, P2])
    def test_a_linear_field_that_changes_sign_is_exact(self, meshes, element, options):
        def tilted(x):
            return 1.2 - x[0] - 0.4 * x[1]

        v = transferred(field(meshes[0], element, tilted), meshes[1], P2, **options)
        assert error(v, field(meshes[1], P2, tilted)) < 1e-11


def test_related_components_are_held_back_together_and_others_not():
    def parts(x):
        first, second = (1 - x[0]) / 2, 0.2 + 0.1 * np.sin(4 * x[1] + x[0])
        return np.array([first, second, 1 - first - second, np.cos(3 * x[0] * x[1])])

    b, element = mapped(box("triangle", 9), lambda x: [1.03 * x[0]]), (*P1, (4,))
    a = box("triangle", 6, 1)
    v = transferred(field(a, element, parts), b, element, model=None)
    alone = transferred(field(a, P1, lambda x: parts(x)[3]), b, P1, model=None)
    values = v.x.array.reshape(-1, 4)
    assert peak(-values[:, :3]) < 1e-14
    assert peak(np.abs(values[:, :3].sum(1) - 1)) < 1e-14
    assert peak(np.abs(values[:, 3] - alone.x.array)) < 1e-14
