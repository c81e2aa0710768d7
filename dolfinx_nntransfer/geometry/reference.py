"""A reference cell and its coordinate element, as tables that kernels can read."""

import functools
import itertools
from typing import NamedTuple

import basix
import numpy as np
from basix.finite_element import FiniteElement as Element


class Reference(NamedTuple):
    """Reference coordinates are padded to three."""

    dim: int
    affine: bool
    multilinear: bool  # Whether it is a quadrilateral, prism or hexahedron of degree 1.
    corners: int  # The first nodes of a cell are its vertices.
    midpoint: tuple[float, float, float]
    diagonal: tuple[float, float, float]  # The cell lies where 0 <= X <= 1 and diagonal . X <= 1.
    points: np.ndarray  # (nodes, 3): where the nodes are.
    facets: np.ndarray  # (facets, 4): X is in the cell if facets[:, :3] @ X <= facets[:, 3].
    members: np.ndarray  # For each facet, a bit for each of its vertices.
    edges: np.ndarray  # (edges, 2) vertices.
    entities: np.ndarray  # (vertices, edges and facets, 4, 3): origin, two axes, (dim, 0, 0).
    # The map of a cell with nodes x is the sum over m of (to_powers[m] @ x) times
    # (X - midpoint)^powers[m, :3] / (1 - X[2])^powers[m, 3]. Only pyramids need the quotient.
    powers: np.ndarray
    to_powers: np.ndarray
    extents: np.ndarray  # A bound on each of those terms in the cell; 0 for those up to linear.
    # Rows that give each further node's distance from the straight cell, times the Lebesgue
    # constant: a bound on how far the cell bulges.
    bulge: np.ndarray


def linear_basis(cell: basix.CellType, points: np.ndarray) -> np.ndarray:
    """The weight of each vertex at reference points, (points, vertices)."""
    points = np.ascontiguousarray(points, np.float64)
    return lagrange(cell, 1, basix.LagrangeVariant.unset).tabulate(0, points)[0, :, :, 0]


@functools.cache
def lagrange(cell: basix.CellType, degree: int, variant: basix.LagrangeVariant) -> Element:
    """A Lagrange element in double precision."""
    return basix.create_element(basix.ElementFamily.P, cell, degree, variant)


def in_double(element: Element) -> Element:
    """The same element in double precision. A custom one stays as it is."""
    if element.dtype == np.float64 or element.family == basix.ElementFamily.custom:
        return element
    variants = element.lagrange_variant, element.dpc_variant, element.discontinuous
    return basix.create_element(
        element.family, element.cell_type, element.degree, *variants, element.dof_ordering or None
    )


def shape_functions(element: Element, X: np.ndarray, derivatives: int = 0) -> np.ndarray:
    """A coordinate element at reference points, (derivatives, points, nodes)."""
    values = element.tabulate(derivatives, np.ascontiguousarray(X, element.dtype))[..., 0]
    return values.astype(np.float64, copy=False)


def vertices_first(element: Element) -> np.ndarray:
    """The nodes of a coordinate element in the order that kernels expect."""
    first = shape_functions(element, basix.geometry(element.cell_type))[0].argmax(1)
    return np.r_[first, np.setdiff1d(np.arange(element.dim), first)]


def create_reference(element: Element) -> Reference:
    """The tables for a coordinate element, with its nodes in the order of `vertices_first`."""
    cell, degree = element.cell_type, element.embedded_superdegree
    if element.polyset_type != basix.PolysetType.standard:
        raise NotImplementedError("a coordinate element that is a macro element is not supported")
    topology = basix.topology(cell)
    dim = len(topology) - 1
    vertices = np.pad(basix.geometry(cell), ((0, 0), (0, 3 - dim)))
    midpoint = vertices.mean(0)

    entities = np.zeros((sum(map(len, topology[:-1])), 4, 3))
    listed = [(d, members) for d in range(dim) for members in topology[d]]
    for entity, (d, members) in zip(entities, listed):
        entity[0], entity[3, 0] = vertices[members[0]], d
        entity[1 : d + 1] = vertices[members[1 : d + 1]] - entity[0]
    facets = []
    for origin, *axes, _ in entities[-len(topology[-2]) :]:
        normal = origin - midpoint
        normal -= np.linalg.pinv(axes) @ (np.array(axes) @ normal)
        normal = np.round(normal / np.abs(normal).max())
        facets.append([*normal, normal @ origin])

    powers = _powers(cell, dim, degree)
    samples = basix.make_quadrature(cell, 2 * degree + 2)[0]
    basis = shape_functions(element, samples)[0][:, vertices_first(element)]
    X = np.pad(samples, ((0, 0), (0, 3 - dim)))
    values = np.prod(np.c_[X - midpoint, 1 / (1 - X[:, 2])][:, None] ** powers, axis=2)
    straight = np.linalg.lstsq(basis, linear_basis(cell, samples))[0]
    bulge = np.eye(element.dim)[len(vertices) :]
    bulge[:, : len(vertices)] = -straight[len(vertices) :]
    # A pyramid's quotients have no bound at its apex.
    extents = np.prod(np.r_[np.abs(vertices - midpoint).max(0), 1e3] ** powers, axis=1)
    slanted = [facet[:3] for facet in facets if sum(facet[:3]) > 1] or [[0, 0, 0]]
    return Reference(
        dim,
        degree == 1 and len(vertices) == dim + 1,
        degree == 1 and len(powers) == 2**dim > 2,
        len(vertices),
        (float(midpoint[0]), float(midpoint[1]), float(midpoint[2])),
        (float(slanted[0][0]), float(slanted[0][1]), float(slanted[0][2])),
        straight @ vertices,
        np.array(facets),
        np.array([sum(1 << v for v in facet) for facet in topology[-2]]),
        np.array(topology[1]),
        entities,
        powers,
        np.ascontiguousarray(np.linalg.lstsq(values, basis)[0]),
        extents * (powers.sum(1) > 1),
        1.5 * np.abs(basis).sum(1).max() * bulge,
    )


def _powers(cell: basix.CellType, dim: int, degree: int) -> np.ndarray:
    """Exponents that span the Lagrange space, with the first running fastest."""
    c, b, a = np.array(list(itertools.product(*[[0]] * (3 - dim), *[range(degree + 1)] * dim))).T
    quotient = np.minimum(a, b) * (cell == basix.CellType.pyramid)
    used = {
        basix.CellType.triangle: a + b,
        basix.CellType.tetrahedron: a + b + c,
        basix.CellType.prism: a + b if degree > 1 else a,  # With a hexahedron's, it is multilinear.
        basix.CellType.pyramid: np.maximum(a, b) + c,
    }.get(cell, np.asarray(a))
    return np.ascontiguousarray(np.c_[a, b, c, quotient][used <= degree])
