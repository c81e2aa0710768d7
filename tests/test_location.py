"""Which cell a point is read from: any coordinate element, sides, overlaps, hard searches."""

from mpi4py import MPI

import basix.ufl
import numpy as np
import pytest
import ufl
from dolfinx import io, mesh
from problems import (
    CELLS,
    DG0,
    DG1,
    P1,
    P2,
    WORLD,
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
from scipy.spatial import Delaunay

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.spaces.compat import geometry_dofmap


def transferred(u, m, element, **options):
    v = field(m, element)
    nnt.interpolate_nonmatching(v, u, **options)
    return v


def lattice(points, n):
    """Nodes and cells of the unit box, for cells with nodes at these reference points."""
    corners = np.array(list(np.ndindex(*[n] * points.shape[1])))
    places = (corners[:, None] + points).reshape(-1, points.shape[1]).round(12)
    x, cells = np.unique(places, axis=0, return_inverse=True)
    return x / n, cells.reshape(len(corners), -1)


def warp(x):
    return x + 0.05 * np.sin(np.pi * x) * np.sin(np.pi * x).prod(0)


def check_both_ways(a, b):
    for source, target in (a, b), (b, a):
        assert (
            error(transferred(field(source, P2, plane), target, P2), field(target, P2, plane))
            < 1e-11
        )


@pytest.mark.parametrize(("cell", "degree"), [("quadrilateral", 1), ("quadrilateral", 2)])
def test_a_coordinate_element_in_tensor_product_order(cell, degree):
    kind = basix.ElementFamily.P, basix.CellType[cell], degree, basix.LagrangeVariant.gll_warped
    element = basix.create_tp_element(*kind)
    x, cells = (a[: None if WORLD.rank == 0 else 0] for a in lattice(element.points, 5))
    domain = ufl.Mesh(basix.ufl.blocked_element(basix.ufl.wrap_element(element), shape=(2,)))
    a = mapped(mesh.create_mesh(WORLD, cells, domain, x), lambda x: warp(x[:2]))
    check_both_ways(a, box("triangle", 6))


def test_hexahedra_of_20_nodes(tmp_path):
    bottom = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
    edges, up = (bottom + np.roll(bottom, -1, 0)) / 2, np.array([0, 0, 1])
    x, cells = lattice(np.vstack([bottom, bottom + up, edges, edges + up, bottom + up / 2]), 3)
    items = [
        f'<DataItem Dimensions="{len(a)} {a.shape[1]}" {kind} Format="XML">'
        f"{' '.join(map(str, a.ravel()))}</DataItem>"
        for a, kind in [(cells, 'NumberType="Int"'), (warp(x.T).T, "")]
    ]
    (tmp_path / "mesh.xdmf").write_text(
        '<Xdmf Version="3.0"><Domain><Grid Name="mesh" GridType="Uniform">'
        f'<Topology TopologyType="Hexahedron_20" NumberOfElements="27">{items[0]}</Topology>'
        f'<Geometry GeometryType="XYZ">{items[1]}</Geometry></Grid></Domain></Xdmf>'
    )
    with io.XDMFFile(
        MPI.COMM_SELF, tmp_path / "mesh.xdmf", "r", io.XDMFFile.Encoding.ASCII
    ) as file:
        a = file.read_mesh()
    b = box("tetrahedron", 3, comm=MPI.COMM_SELF)
    for source, target in (a, b), (b, a):
        v = transferred(field(source, P2, plane), target, P2, model=None)
        assert error(v, field(target, P2, plane)) < 1e-11


@pytest.mark.parametrize("cell", ["triangle", "hexahedron"])
def test_threads_and_the_order_of_large_meshes_find_the_same_cells(cell, monkeypatch):
    a, b = boxes(cell, 6)
    u = field(a, DG0, plane)
    expected = transferred(u, b, P2, model=None)
    monkeypatch.setattr("dolfinx_nntransfer.geometry.search.useful_threads", lambda seconds: 5)
    monkeypatch.setattr("dolfinx_nntransfer.geometry.bins._CACHED", 0)
    assert error(transferred(u, b, P2, model=None), expected) == 0


@pytest.mark.parametrize("cell", CELLS)
def test_a_tangled_source_is_refused(cell):
    a, dim = box(cell, 4), dimension(cell)
    a.geometry.x[np.abs(a.geometry.x[:, :dim] - 0.5).max(1) < 1e-9, :dim] += (0.37, 0.02, 0.01)[
        :dim
    ]
    with pytest.raises(ValueError, match="tangled cell"):
        transferred(field(a, P1, plane), box(cell, 3), P1)


def test_hermite_elements_are_refused_by_name():
    hermite = basix.ufl.element(basix.ElementFamily.Hermite, "triangle", 3)
    for to, source in (hermite, P2), (P2, hermite):
        with pytest.raises(NotImplementedError, match="Hermite"):
            transferred(field(box("triangle", 3), source), box("triangle", 4), to)


def test_single_precision_tells_thin_wall_cells_apart():
    def layers(n):
        m, heights = box("triangle", n, dtype=np.float32), np.r_[0, np.geomspace(1e-8, 1, n)]
        return mapped(m, lambda x: [x[0], heights[np.rint(n * x[1]).astype(int)]]), heights

    (a, heights), (b, _) = layers(30), layers(37)

    def profile(x):
        return np.interp(x[1], heights, np.arange(31.0))

    v = transferred(field(a, P1, profile), b, P1, model=None)
    assert error(v, field(b, P1, profile)) < 1e-5


@pytest.mark.parametrize("cell", ["triangle", "tetrahedron", "hexahedron"])
def test_a_broken_field_on_a_folded_surface_reads_its_own_face(cell):
    def by_face(m):
        u, middles = field(m, DG1), centres(m)[: dimension(cell)]
        u.x.array[u.function_space.dofmap.list] = np.r_[middles, 1 - middles].argmin(0)[:, None]
        return u

    a, b = map(surface, boxes(cell, 4))
    for options in {"model": None}, {}:
        assert error(transferred(by_face(a), b, DG1, **options), by_face(b)) < 1e-11


@pytest.mark.parametrize("element", [DG1, ("DG", 2)])
@pytest.mark.parametrize("sectors", [(9, 14), (14, 9)])
def test_a_broken_field_reads_its_own_face_along_a_curved_fold(element, sectors):
    def by_face(n, element):
        m = surface(box("tetrahedron", (n // 3, n, n // 4)))
        u, middles = field(m, element), centres(m)
        u.x.array[u.function_space.dofmap.list] = np.r_[middles, 1 - middles].argmin(0)[:, None]
        mapped(m, lambda x: [*(1 + x[0]) * [np.cos(2 * x[1]), np.sin(2 * x[1])], x[2]])
        return u

    exact = by_face(sectors[1], element)
    v = transferred(by_face(sectors[0], DG1), exact.function_space.mesh, element, model=None)
    assert error(v, exact) < 1e-11


def two_squares(n, overlap, comm=WORLD):
    """A field on two unconnected squares that is 10 higher on the second."""
    parts = [box("triangle", n + i, i, MPI.COMM_SELF) for i in (0, 2)]
    x = np.vstack([m.geometry.x[:, :2] + (i * (1 - overlap), 0) for i, m in enumerate(parts)])
    first, second = map(geometry_dofmap, parts)
    cells, share = np.r_[first, second + first.max() + 1], slice(None if comm.rank == 0 else 0)
    domain = ufl.Mesh(basix.ufl.element("Lagrange", "triangle", 1, shape=(2,)))
    m = mesh.create_mesh(comm, cells[share].astype(np.int64), domain, x[share])
    u = field(m, P1, plane)
    u.interpolate(
        lambda x: 10 + plane(x), local_cells(m)[m.topology.original_cell_index >= len(first)]
    )
    u.x.scatter_forward()
    return u


@pytest.mark.parametrize("overlap", [-1e-6, 0, 1e-12, 1e-8, 1e-4])
def test_bodies_in_contact_keep_their_own_values(overlap):
    exact = two_squares(9, overlap)
    v = transferred(two_squares(6, overlap), exact.function_space.mesh, P1, model=None)
    assert error(v, exact) < 1e-8


@pytest.mark.parametrize("element", [P1, DG0])
def test_overlapping_bodies_give_one_answer_on_any_ranks(element):
    b, comms = box("triangle", 14, 5), (WORLD, MPI.COMM_SELF)
    results = [transferred(two_squares(7, 0.4, comm), b, element, model=None) for comm in comms]
    assert error(*results) < 1e-12


def fan(spokes):
    angles = 2 * np.pi * np.arange(spokes) / spokes
    rim = np.arange(spokes)
    x = np.r_[np.c_[np.cos(angles), np.sin(angles)], [[0, 0]]]
    return from_arrays("triangle", x, np.c_[np.full(spokes, spokes), rim, np.roll(rim, 1)])


def test_a_vertex_of_high_valence():
    def cone(x):
        return np.hypot(x[0], x[1])

    b = mapped(box("triangle", 60, 1), lambda x: x[:2] - 0.5)
    assert (
        error(transferred(field(fan(3000), P1, cone), b, P1, model=None), field(b, P1, cone)) < 1e-6
    )


def test_discontinuous_dofs_at_the_centre_of_a_fan_take_the_cell_on_their_side():
    def sectors(m):
        v = field(m, ("DG", 1))
        v.interpolate(field(m, ("DG", 0), lambda x: np.arctan2(x[1], x[0]) // (np.pi / 150)))
        return v

    b = mapped(fan(900), lambda x: 0.9 * x[:2])
    assert error(transferred(sectors(fan(300)), b, ("DG", 1), model=None), sectors(b)) < 1e-12


@pytest.mark.parametrize("dim", [2, 3])
def test_points_that_crowd_over_many_scales(dim):
    rng, cell = np.random.default_rng(dim), CELLS[2 * dim - 3]
    x = np.r_[rng.random((400, dim)) ** 3, list(np.ndindex(*[2] * dim))]
    cells, values = Delaunay(x), rng.random(len(x))
    flat = np.abs(np.linalg.det(x[cells.simplices[:, 1:]] - x[cells.simplices[:, :1]])) < 1e-30

    def exact(y):
        found = cells.find_simplex(y[:dim].T)
        weights = np.einsum(
            "nab,nb->na", cells.transform[found, :dim], y[:dim].T - cells.transform[found, dim]
        )
        return (np.c_[weights, 1 - weights.sum(1)] * values[cells.simplices[found]]).sum(1)

    u = field(from_arrays(cell, x, cells.simplices[~flat]), P1, exact)
    b = mapped(box(cell, 120 // dim**2, 1), lambda x: 1e-3 + 0.99 * x[:dim] ** 5)
    assert error(transferred(u, b, P1, model=None), field(b, P1, exact)) < 1e-9


def test_the_nearest_point_from_the_middle_of_a_round_hole():
    a = mapped(
        box("quadrilateral", (2, 400)),
        lambda x: (1 + x[0]) * [np.cos(6.3 * x[1]), np.sin(6.3 * x[1])],
    )
    b = mapped(box("triangle", 9, 1), lambda x: 0.3 * (x[:2] - 0.47))
    v = transferred(field(a, P1, plane), b, P1, model=None, outside="nearest")
    x = v.function_space.tabulate_dof_coordinates().T
    assert peak(np.abs(v.x.array - plane(x / np.linalg.norm(x, axis=0)))) < 1.3 * 6.3 / 800
