"""What the tests of conserve=True share."""

import basix
import numpy as np
from basix.ufl import element
from dolfinx import mesh
from problems import (
    centres,
    field,
    from_arrays,
    integral,
    local_cells,
    mapped,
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
