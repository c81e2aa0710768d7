"""Transfers from elements whose dofs are moments."""

import functools

from mpi4py import MPI

import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import fem
from problems import (
    DG0,
    P1,
    bisected,
    box,
    boxes,
    centres,
    cliff,
    delaunay,
    dimension,
    error,
    field,
    integral,
    local_cells,
    mapped,
    peak,
    ripple,
)

import dolfinx_nntransfer as nnt

LEGENDRE = basix.ufl.element("DG", "triangle", 1, basix.LagrangeVariant.legendre)
# name: cell, element, least gain over model=None in one transfer
CASES = {
    "RT": ("triangle", ("RT", 1), 300),
    "N1curl2": ("triangle", ("N1curl", 2), 100),
    "BDM": ("triangle", ("BDM", 1), 100),
    "Regge": ("triangle", ("Regge", 1), 100),
    "Legendre": ("triangle", LEGENDRE, 50),
    "RTCF2": ("quadrilateral", ("RT", 2), 30),
    "serendipity": ("quadrilateral", ("S", 2), 3),
    "N1curl-3D": ("tetrahedron", ("N1curl", 1), 12),
    "RT2-3D": ("tetrahedron", ("RT", 2), 5),
    "NCE": ("hexahedron", ("N1curl", 1), 5),
}
ALL = pytest.mark.parametrize("name", CASES)


def shaped(name, scalar):
    """A field of the case's shape, from a function of x and of a number for each component."""
    vector = range(dimension(CASES[name][0]))
    rows = {"Regge": [0, 1, 1, 2], "Legendre": [0], "serendipity": [0]}.get(name, vector)
    return lambda x: np.array([scalar(x, i) for i in rows])


def wave(x, i):
    return ripple(0.6 * x + 0.3 * i)


def problem(name, scalar=wave, **options):
    """A source that holds a field, a target, and the field in the target."""
    (cell, element, _), f = CASES[name], shaped(name, scalar)
    a, b = boxes(cell, {2: 12, 3: 4}[dimension(cell)], **options)
    return field(a, element, f), field(b, element), field(b, element, f)


def distance(u, v):
    return np.sqrt(integral(ufl.inner(u - v, u - v), u.function_space.mesh))


def gain(u, exact):
    ours, plain = exact.copy(), exact.copy()
    nnt.interpolate_nonmatching(ours, u)
    nnt.interpolate_nonmatching(plain, u, model=None)
    return distance(plain, exact) / distance(ours, exact)


def round_trips(u, v, count):
    there = nnt.create_interpolation_data(v.function_space, u.function_space)
    back = nnt.create_interpolation_data(u.function_space, v.function_space)
    u = u.copy()
    for _ in range(count):
        nnt.interpolate_nonmatching(v, u, interpolation_data=there)
        nnt.interpolate_nonmatching(u, v, interpolation_data=back)
    return u


@ALL
def test_the_network_gains(name):
    u, _, exact = problem(name)
    assert gain(u, exact) > CASES[name][2]


@pytest.mark.parametrize(
    "target",
    [(*P1, (2,)), (*DG0, (2,)), basix.ufl.quadrature_element("triangle", (2,), degree=8)],
    ids=["P1", "DG0", "quadrature"],
)
def test_the_gain_carries_over_to_values_at_points(target):
    u, v, _ = problem("RT")
    assert gain(u, field(v.function_space.mesh, target, shaped("RT", wave))) > 100


@pytest.mark.parametrize("name", ["RT", "BDM", "N1curl2", "Legendre"])
def test_the_error_estimate_is_cautious_on_slivers(name):
    meshes = delaunay(14, 1), delaunay(16, 2)
    u, exact = (field(m, CASES[name][1], shaped(name, wave)) for m in meshes)
    v = exact.copy()
    estimate = nnt.interpolate_nonmatching(v, u).error_estimate
    assert 1 < estimate / distance(v, exact) < 300


def test_fit_learns_from_moments():
    u = problem("RT")[0]
    x = np.random.default_rng(0).uniform(0, 1, (3, 200)) * [[1], [1], [0]]
    assert np.abs(nnt.fit(u)(x) - shaped("RT", wave)(x)).max() < 3e-3


def test_without_a_model_the_values_are_dolfinx_s():
    u, ours, theirs = problem("N1curl2")
    cells = local_cells(ours.function_space.mesh)
    data = fem.create_interpolation_data(theirs.function_space, u.function_space, cells)
    theirs.interpolate_nonmatching(u, cells, data)
    theirs.x.scatter_forward()
    nnt.interpolate_nonmatching(ours, u, model=None)
    assert error(ours, theirs) < 1e-12


@pytest.mark.parametrize("name", ["RT", "BDM", "RTCF2", "serendipity"])
def test_two_hundred_transfers_hardly_smear(name):
    u, v, _ = problem(name)
    assert error(round_trips(u, v, 100), u) < 0.02


@pytest.mark.skipif(MPI.COMM_WORLD.size > 1, reason="slow where ranks share cores")
@pytest.mark.parametrize("name", ["RT", "N1curl2"])
def test_a_jump_does_not_grow_in_thousands_of_transfers(name):
    u, v, _ = problem(name, lambda x, i: cliff(x) * wave(x, i))
    size = np.sqrt(integral(ufl.inner(u, u), u.function_space.mesh))
    assert distance(round_trips(u, v, 1000), u) < 0.4 * size


@pytest.mark.skipif(MPI.COMM_WORLD.size > 1, reason="slow where ranks share cores")
@pytest.mark.parametrize("seed", [2, 5, 13, 17, 40])
@pytest.mark.parametrize("name", ["RT", "BDM", "N1curl2", "Legendre"])
def test_a_jump_does_not_grow_on_slivers(name, seed):
    f = shaped(name, lambda x, i: (1 + i) * cliff(x) + 0.3 * wave(x, i))
    u, v = (field(m, CASES[name][1], f) for m in (delaunay(8, seed), delaunay(9, seed + 9)))
    assert np.linalg.norm(round_trips(u, v, 1000).x.array) < 1.3 * np.linalg.norm(u.x.array)


@pytest.mark.skipif(MPI.COMM_WORLD.size > 1, reason="slow where ranks share cores")
@pytest.mark.parametrize(("n", "seed"), [(2, 0), (2, 1), (3, 20)])
def test_a_jump_does_not_grow_where_most_stars_touch_a_wall(n, seed):
    f = shaped("RT2-3D", lambda x, i: (1 + i) * cliff(x) + 0.3 * wave(x, i))
    u, v = (field(m, ("BDM", 1), f) for m in boxes("tetrahedron", n, seed))
    assert np.linalg.norm(round_trips(u, v, 500).x.array) < 1.2 * np.linalg.norm(u.x.array)


@pytest.mark.skipif(MPI.COMM_WORLD.size > 1, reason="slow where ranks share cores")
@pytest.mark.parametrize("seed", [0, 2, 3])
@pytest.mark.parametrize(
    ("name", "n", "radii"), [("RT", 4, [0.45, 0.25]), ("RT2-3D", 3, [0.45])], ids=["2D", "3D"]
)
def test_a_jump_in_a_flux_does_not_grow_on_bisected_meshes(name, n, radii, seed):
    f = shaped(name, lambda x, i: (1 + i) * cliff(x) + 0.3 * wave(x, i))
    meshes = (bisected(n + k, seed + 9 * k, CASES[name][0], radii) for k in (0, 1))
    u, v = (field(m, ("RT", 1), f) for m in meshes)
    assert np.linalg.norm(round_trips(u, v, 1000).x.array) < 1.3 * np.linalg.norm(u.x.array)


@pytest.mark.skipif(MPI.COMM_WORLD.size > 1, reason="takes the matrices whole")
@pytest.mark.parametrize(
    ("cell", "element", "sizes"),
    [
        ("tetrahedron", ("N1curl", 2), (3, 3)),
        ("tetrahedron", ("N1curl", 1), (5, 6)),
        ("hexahedron", ("RT", 1), (6, 7)),
        ("hexahedron", ("S", 2), (5, 6)),
        ("slivers", ("Regge", 1), (8, 9)),
        ("slivers", ("N1curl", 2), (8, 9)),
    ],
)
def test_a_smooth_field_does_not_grow_in_thousands_of_transfers(cell, element, sizes):
    rows = {"S": [0], "Regge": [0, 1, 1, 2]}.get(element[0], range(2 if cell == "slivers" else 3))

    def waves(x):
        return np.array([wave(x, i) for i in rows])

    create = delaunay if cell == "slivers" else functools.partial(box, cell)
    u, v = (field(create(n, seed), element, waves) for seed, n in enumerate(sizes, 11))
    there, back = (
        nnt.create_interpolation_data(to.function_space, source.function_space).matrix()
        for to, source in ((v, u), (u, v))
    )
    trips = (back @ there).convert("dense").getDenseArray().real.astype(np.float32)
    for _ in range(11):  # To 4,096 transfers.
        trips = trips @ trips
        assert np.linalg.norm(trips @ u.x.array) < 1.2 * np.linalg.norm(u.x.array)


def two_materials(name, n, seed, scalar, factors):
    """A field on a shaken mesh that follows y = 1/2, above which its components are multiplied."""
    cell, element, _ = CASES[name]
    m, regular = box(cell, n, seed), box(cell, n)
    m.geometry.x[np.isclose(regular.geometry.x[:, 1], 0.5), 1] = 0.5
    u = field(m, element, shaped(name, scalar))
    above = shaped(name, lambda x, i: factors[i] * scalar(x, i))
    u.interpolate(above, local_cells(m)[centres(m)[1] > 0.5])
    u.x.scatter_forward()
    return u


def interface(name, seed, scalar):
    """Source and exact target, where the components that the element lets jump do."""
    random = np.random.default_rng(seed)
    ratio = 10 ** (random.uniform(0.3, 2) * random.choice([-1, 1]))
    factors = {"RT": [ratio, 1, ratio], "BDM": [ratio, 1], "N1curl": [1, ratio, 1]}
    n = 2 * random.integers(5, 9) if dimension(CASES[name][0]) == 2 else 6
    sizes = enumerate(random.permutation([n, n + 2]), 2 * seed)
    return [two_materials(name, n, i, scalar, factors[CASES[name][1][0]]) for i, n in sizes]


@pytest.mark.parametrize(
    ("name", "seed"),
    [(name, seed) for name in ["RT", "N1curl2", "BDM", "RTCF2"] for seed in range(3)]
    + [("N1curl-3D", 0), ("NCE", 1)],
)
def test_an_interface_is_no_worse_than_without_a_model(name, seed):
    assert gain(*interface(name, seed, lambda x, i: wave(x, i + seed))) > 1


@pytest.mark.parametrize("name", ["RT", "N1curl2", "RTCF2", "N1curl-3D", "NCE"])
def test_a_constant_in_each_material_stays(name):
    u, exact = interface(name, 3, lambda x, i: 1 + i + 0 * x[0])
    assert error(round_trips(u, exact, 5), u) < 1e-10


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize(
    ("name", "scalar"),
    [
        ("RT", lambda x, i: 1 + i + 2 * x[i]),
        ("N1curl2", lambda x, i: 1 + x[i] + x[0] * (x[1], -x[0])[i]),
        ("Regge", lambda x, i: 1 + i * x[0] - x[1]),
        ("Legendre", lambda x, i: 1 + x[0] - 3 * x[1]),
        ("RT2-3D", lambda x, i: i - x[1] + x[i] * (x[0] - x[2])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_the_source_holds_arrives_exactly(name, scalar, stored):
    u, v, exact = problem(name, scalar)
    data = nnt.create_interpolation_data(v.function_space, u.function_space) if stored else None
    nnt.interpolate_nonmatching(v, u, interpolation_data=data)
    assert error(v, exact) < 1e-11


@pytest.mark.parametrize("name", ["RT", "RTCF2", "N1curl-3D", "NCE"])
def test_stored_weights_give_any_linear_field_in_double_precision(name):
    u, v, exact = problem(name, lambda x, i: 1 + (i + 2) * x[0] - x[1] + i * x[2])
    data = nnt.create_interpolation_data(v.function_space, u.function_space, limit=False)
    nnt.interpolate_nonmatching(v, u, interpolation_data=data)
    assert error(v, exact) < 1e-11


@ALL
def test_any_values_survive_on_the_same_mesh(name):
    u = problem(name)[0]
    v = fem.Function(u.function_space)
    for scale in 1e-200, 1, 1e200:
        u.x.array[:] = scale * np.random.default_rng(0).normal(size=len(u.x.array))
        u.x.scatter_forward()
        nnt.interpolate_nonmatching(v, u)
        assert error(v, u) < 1e-10


def test_a_closed_wall_stays_closed():
    u, v, _ = problem("BDM", lambda x, i: np.sin(np.pi * x[i]) * wave(x, i))
    nnt.interpolate_nonmatching(v, u)
    m = v.function_space.mesh
    leak = fem.form(ufl.dot(v, ufl.FacetNormal(m)) ** 2 * ufl.ds, dtype=np.float64)
    assert peak(fem.assemble_scalar(leak)) < 1e-26


@pytest.mark.parametrize("name", ["BDM", "N1curl-3D", "RT2-3D"])
def test_the_ranks_do_not_change_the_result(name):
    norms = []
    for comm in MPI.COMM_SELF, MPI.COMM_WORLD:
        u, v, exact = problem(name, comm=comm)
        nnt.interpolate_nonmatching(v, u)
        form = fem.form(ufl.inner(v - exact, v - exact) * ufl.dx, dtype=np.float64)
        norms.append(comm.allreduce(fem.assemble_scalar(form)))
    # dolfinx orients a face by the partition, and so chooses which moments its dofs are.
    assert norms[0] == pytest.approx(norms[1], rel=5e-2 if name == "RT2-3D" else 1e-6)


@pytest.mark.parametrize("name", ["RT", "Regge", "RTCF2", "serendipity"])
@pytest.mark.parametrize("same", [False, True])
def test_one_call_and_reuse_and_the_matrix_agree(name, same):
    u, v, _ = problem(name)
    v = u.copy() if same else v
    once = v.copy()
    nnt.interpolate_nonmatching(once, u, limit=False)
    data = nnt.create_interpolation_data(v.function_space, u.function_space, limit=False)
    nnt.interpolate_nonmatching(v, u, interpolation_data=data)
    assert error(v, once) < 1e-6
    matrix = data.matrix()
    x, y = matrix.createVecs()
    x.array[:] = u.x.array[: len(x.array)]
    matrix.mult(x, y)
    assert peak(np.abs(y.array - v.x.array[: len(y.array)])) < 1e-6 * peak(np.abs(v.x.array))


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
