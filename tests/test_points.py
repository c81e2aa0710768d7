"""Values at a rank's own points, and meshes of points."""

import numpy as np
import pytest
from dolfinx import fem, mesh
from problems import DG0, P1, P2, UNSET, WORLD, bowl, box, centres, field, peak, plane, ripple

import dolfinx_nntransfer as nnt

LAST = WORLD.rank == WORLD.size - 1
VECTOR = (*P2, (2,))


def own_points(dim=2):
    """Other ones on each rank, and none on the second."""
    return np.random.default_rng(WORLD.rank).random((0 if WORLD.rank == 1 else 40, dim))


def columns(points):
    return np.pad(points, ((0, 0), (0, 3 - points.shape[1]))).T


def both(x):
    return np.array([bowl(x), plane(x)])


@pytest.mark.parametrize(("cell", "dim"), [("interval", 1), ("triangle", 2), ("tetrahedron", 3)])
def test_a_polynomial_of_the_space_is_exact(cell, dim):
    points = own_points(dim)
    values = nnt.evaluate(field(box(cell, 5, 0), VECTOR, both), points)
    assert values.shape == (len(points), 2)
    assert peak(abs(values - both(columns(points)).T)) < 1e-10


def test_the_network_gains_at_points():
    u, points = field(box("triangle", 30, 0), P1, ripple), own_points()
    errors = [
        peak(abs(nnt.evaluate(u, points, **options)[:, 0] - ripple(columns(points))))
        for options in ({}, {"model": None})
    ]
    assert errors[0] < errors[1] / 50


def test_lists_integers_and_either_order_give_the_same():
    u, corners = field(box("triangle", 4, 0), P1, plane), np.array([[0, 0], [1, 0], [1, 1]])
    forms = corners.tolist(), corners, np.asfortranarray(corners, np.float32), columns(corners).T
    for points in forms:
        assert nnt.evaluate(u, points)[:, 0] == pytest.approx(plane(columns(corners)))
    assert nnt.evaluate(u, []).shape == (0, 1)


def test_the_values_have_the_type_of_the_source():
    for dtype in np.float32, np.complex128:
        m = box("triangle", 4, dtype=np.finfo(dtype).dtype.type)
        factor = 1 + 2j if dtype is np.complex128 else 1
        values = nnt.evaluate(field(m, P1, lambda x, c=factor: c * plane(x), dtype), [[0.3, 0.0]])
        assert values.dtype == dtype
        assert values[0, 0] == pytest.approx(1.7 * factor, rel=1e-6)


def test_points_outside_raise_or_get_what_is_asked():
    u, points = field(box("triangle", 4), P1, plane), [[0.5, 0], [3, 0]]
    with pytest.raises(nnt.OutsideSourceError, match=r"^1 target points.*\(3, 0, 0\) is 2 away"):
        nnt.evaluate(u, points)
    assert nnt.evaluate(u, points, outside="nearest")[:, 0] == pytest.approx([1.5, 1])
    assert nnt.evaluate(u, points, outside=7, bounds=(0, 1.2))[:, 0] == pytest.approx([1.2, 7])


def test_a_point_on_an_interface_reads_its_region():
    m = box("triangle", 4)
    right = (centres(m)[0] > 0.5).astype(np.int32)
    tags = mesh.meshtags(m, 2, np.arange(len(right), dtype=np.int32), right)
    u = field(m, DG0, lambda x: 10.0 * (x[0] > 0.5))
    values = nnt.evaluate(u, [[0.5, 0.3]] * 2, regions=([1, 0], tags))
    assert values[:, 0] == pytest.approx([10, 0])


def test_reuse_the_matrix_and_the_transpose_agree():
    u, points = field(box("triangle", 12, 0), VECTOR, lambda x: ripple(x) * both(x)), own_points()
    data = nnt.create_interpolation_data(points, u.function_space, limit=False)
    values, back = nnt.evaluate(u, points, data), u.copy()
    A = data.matrix()
    x, y = A.createVecs()
    x.array[:] = u.x.array[: len(x.array)]
    A.mult(x, y)
    assert peak(abs(y.array - values.ravel())) < 1e-6
    A.multTranspose(y, x)
    data.apply_transpose(back, values)
    assert peak(abs(x.array - back.x.array[: len(x.array)])) < 1e-5
    A.destroy()


def test_a_list_of_fields_gives_a_list_of_values():
    m, points = box("triangle", 5, 0), own_points()
    u = field(m, P1, plane)
    values = nnt.evaluate([u, field(m, VECTOR, both), u**2], points)
    x = columns(points)
    assert peak(abs(np.hstack(values) - np.c_[plane(x), both(x).T, plane(x) ** 2])) < 1e-9


@pytest.mark.skipif(not hasattr(mesh, "create_point_mesh"), reason="needs dolfinx 0.11")
def test_a_mesh_of_points_is_a_target():
    points = own_points()
    points[::3, 0] += 2
    cloud, u = mesh.create_point_mesh(WORLD, points), field(box("triangle", 5, 0), VECTOR, both)
    v = field(cloud, ("DG", 0, (2,)))
    report = nnt.interpolate_nonmatching(v, u, outside="keep")
    inside = points[:, :1] < 1
    expected = np.where(inside, both(columns(points)).T, UNSET)
    values = v.x.array.reshape(-1, 2)[v.function_space.dofmap.list[:, 0]]
    assert peak(abs(values - expected)) < 1e-10
    assert report.num_outside == WORLD.allreduce(np.count_nonzero(~inside))


@pytest.mark.parametrize(
    ("points", "options", "kind", "cause"),
    [
        (np.zeros((2, 5)), {}, ValueError, r"\(n, 2\) or \(n, 3\).*not \(2, 5\)"),
        ([0.5, 0.5], {}, ValueError, r"\(n, 2\) or \(n, 3\)"),
        ([[0, 0], [1]], {}, ValueError, "differ in length"),
        ([[0, 1j]], {}, TypeError, "real numbers"),
        ([[0, np.nan]], {}, ValueError, "not finite"),
        (np.ma.masked_equal([[0, 1]], 1), {}, ValueError, "masked"),
        ([[0, 0]], {"outside": "keep"}, ValueError, "no values to keep"),
        ([[0, 0]], {"conserve": True}, ValueError, "no integral"),
    ],
)
def test_bad_points_on_one_rank_raise_on_all(points, options, kind, cause):
    with pytest.raises(kind, match=cause):
        nnt.evaluate(field(box("triangle", 4), P1, plane), points if LAST else [], **options)


def test_data_made_for_something_else_is_refused():
    u = field(box("triangle", 4), P1, plane)
    V, points = u.function_space, np.full((1, 2), 0.5)
    data = nnt.create_interpolation_data(points, V)
    points += 0.1 * LAST
    with pytest.raises(ValueError, match="other points"):
        nnt.evaluate(u, points, data)
    with pytest.raises(TypeError, match="made for points"):
        nnt.interpolate_nonmatching(fem.Function(V), u, interpolation_data=data)
    with pytest.raises(ValueError, match="not points"):
        nnt.evaluate(u, points, nnt.create_interpolation_data(V, V))
