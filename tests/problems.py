"""Meshes, fields and error measures. A mesh is the same on any number of ranks."""

from mpi4py import MPI

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from scipy.spatial import Delaunay

from dolfinx_nntransfer.spaces.compat import geometry_dofmap

WORLD = MPI.COMM_WORLD
P1, P2, P3 = (("Lagrange", degree) for degree in (1, 2, 3))
DG0, DG1 = ("DG", 0), ("DG", 1)
CELLS = ["interval", "triangle", "quadrilateral", "tetrahedron", "hexahedron"]
UNSET = -99.0


def dimension(cell):
    return mesh.cell_dim(mesh.to_type(cell))


def box(cell, n, seed=None, comm=WORLD, **options):
    """The unit box with n cells a side. A seed shakes the nodes, keeping each on its walls."""
    dim = dimension(cell)
    create = [mesh.create_unit_interval, mesh.create_unit_square, mesh.create_unit_cube][dim - 1]
    counts = np.broadcast_to(n, dim)
    m = create(comm, *counts.tolist(), *[mesh.to_type(cell)] * (dim > 1), **options)
    if seed is not None:
        x = m.geometry.x[:, :dim]
        place = np.rint(x * counts).astype(int)
        noise = np.random.default_rng(seed).uniform(-0.18, 0.18, (*(counts + 1), dim))
        x += np.where(place % counts == 0, 0, noise[*place.T] / counts)
    return m


def boxes(cell, n, seed=0, **options):
    """A source and a slightly finer target that share no inner node."""
    return box(cell, n, seed, **options), box(cell, n + n // 7 + 1, seed + 100, **options)


def mapped(m, f):
    """Move the nodes of a mesh to f(x), with x as (3, n)."""
    image = np.array(f(m.geometry.x.T.copy()))
    m.geometry.x[:, : len(image)] = image.T
    return m


def wall_layers(cell, columns, first, ratio):
    """The unit square, in rows that grow by a ratio from about a first height at y = 0."""
    rows = int(np.log1p((ratio - 1) / first) / np.log(ratio)) + 1
    growth = rows * np.log(ratio)
    return mapped(
        box(cell, (columns, rows)), lambda x: [x[0], np.expm1(growth * x[1]) / np.expm1(growth)]
    )


def annulus(rows, sectors, first):
    """Straight triangles on 1 < r < 2, in rows that grow from a first height at the inner wall."""
    r, angles = 1 + np.append(0, np.geomspace(first, 1, rows)), np.arange(sectors) / sectors
    z = np.outer(r, np.exp(2j * np.pi * angles)).ravel()
    a = np.arange(rows * sectors)
    b = a - a % sectors + (a + 1) % sectors
    cells = np.r_[np.c_[a, a + sectors, b + sectors], np.c_[a, b + sectors, b]]
    return from_arrays("triangle", np.c_[z.real, z.imag], cells)


def delaunay(n, seed):
    """The unit square on about n * n random nodes, with slivers."""
    side = np.linspace(0, 1, n)[:-1, None]
    rim = [
        start + side * step
        for start, step in np.array(
            [[[0, 0], [1, 0]], [[1, 0], [0, 1]], [[1, 1], [-1, 0]], [[0, 1], [0, -1]]]
        )
    ]
    x = np.vstack([*rim, np.random.default_rng(seed).uniform(0.003, 0.997, (n * n, 2))])
    return from_arrays("triangle", x, Delaunay(x).simplices)


def bisected(n, seed, cell="triangle", radii=(0.45, 0.25)):
    """The unit square or cube, refined within each radius of a random point."""
    m, dim = box(cell, n), dimension(cell)
    centre = np.random.default_rng(seed).uniform(0.3, 0.7, (dim, 1))
    for radius in radii:
        m.topology.create_entities(1)
        edges = mesh.locate_entities(
            m, 1, lambda x, r=radius: np.hypot.reduce(x[:dim] - centre) < r
        )
        m = mesh.refine(m, edges)[0]
    return m


def from_arrays(cell, x, cells, degree=1):
    x, cells = np.array(x, float), np.array(cells, np.int64)
    domain = ufl.Mesh(basix.ufl.element("Lagrange", cell, degree, shape=x.shape[1:]))
    share = slice(None if WORLD.rank == 0 else 0)
    return mesh.create_mesh(WORLD, cells[share], domain, x[share])


def polyline(x):
    return from_arrays("interval", x, np.arange(len(x) - 1)[:, None] + [0, 1])


def surface(m):
    m.topology.create_connectivity(m.topology.dim - 1, m.topology.dim)
    facets = mesh.exterior_facet_indices(m.topology)
    return mesh.create_submesh(m, m.topology.dim - 1, facets)[0]


def ball(cell, n):
    """The box, inflated to the unit disc or ball."""

    def inflate(x):
        y = 2 * x[: dimension(cell)] - 1
        rest = [np.delete(y**2, axis, 0) for axis in range(len(y))]
        return y * np.sqrt([1 - r.sum(0) / 2 + (len(y) == 3) * r.prod(0) / 3 for r in rest])

    return mapped(box(cell, n), inflate)


def local_cells(m):
    return np.arange(len(geometry_dofmap(m)), dtype=np.int32)


def centres(m):
    return m.geometry.x[geometry_dofmap(m)].mean(1).T


def plane(x):
    return 2 - x[0] + 0.7 * x[1] + 0.4 * x[2]


def bowl(x):
    return plane(x) + x[0] ** 2 - 0.6 * x[0] * x[1] + 0.2 * x[2] ** 2


def ripple(x):
    return np.sin(7 * x[0] + 0.4) * np.cos(5 * x[1]) * np.cos(3 * x[2])


def cliff(x):
    return np.where(x[0] + 0.4 * x[1] > 0.617, 1.0, 0.0)


def field(m, element, f=None, dtype=None):
    """A Function that holds f, or one f for each part of a mixed space, or UNSET."""
    u = fem.Function(fem.functionspace(m, element), dtype=dtype or m.geometry.x.dtype)
    u.x.array[:] = UNSET
    if f is not None:
        fill(u, f)
        u.x.scatter_forward()
    return u


def fill(u, f):
    if callable(f):
        u.interpolate(f)
    for i, part in enumerate([] if callable(f) else f):
        fill(u.sub(i), part)


def peak(values):
    """The largest value on any rank; infinity if there is a NaN."""
    local = np.inf if np.isnan(values).any() else np.max(values, initial=-np.inf)
    return WORLD.allreduce(float(local), MPI.MAX)


def error(u, exact):
    """The largest error of any dof, ghosts too, relative to the largest exact one."""
    return peak(np.abs(u.x.array - exact.x.array)) / peak(np.abs(exact.x.array))


def integral(expression, m):
    form = fem.form(expression * ufl.dx(m, degree=8), dtype=np.float64)
    return WORLD.allreduce(fem.assemble_scalar(form))
