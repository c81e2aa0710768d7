"""A reference cell and its coordinate element, as tables that kernels can read."""

import functools
import itertools
from typing import NamedTuple

import basix
import numpy as np


class Reference(NamedTuple):
    """Reference coordinates are padded to three."""

    dim: int
    affine: bool
    corners: int  # The first nodes of a cell are its vertices.
    midpoint: tuple[float, float, float]
    facets: np.ndarray  # (facets, 4): X is in the cell if facets[:, :3] @ X <= facets[:, 3].
    members: np.ndarray  # For each facet, a bit for each of its vertices.
    edges: np.ndarray  # (edges, 2) vertices.
    entities: np.ndarray  # (vertices, edges and facets, 4, 3): origin, two axes, (dim, 0, 0).
    # The map of a cell with nodes x is the sum over m of (to_powers[m] @ x) times
    # (X - midpoint)^powers[m, :3] / (1 - X[2])^powers[m, 3]. Only pyramids need the quotient.
    powers: np.ndarray
    to_powers: np.ndarray
    # Rows that give each further node's distance from the straight cell, times the Lebesgue
    # constant: a bound on how far the cell bulges.
    bulge: np.ndarray


def linear_basis(cell: basix.CellType, points: np.ndarray) -> np.ndarray:
    """The weight of each vertex at reference points, (points, vertices)."""
    points = np.ascontiguousarray(points, np.float64)
    return lagrange(cell, 1, basix.LagrangeVariant.unset).tabulate(0, points)[0, :, :, 0]


@functools.cache
def lagrange(
    cell: basix.CellType, degree: int, variant: basix.LagrangeVariant
) -> basix.finite_element.FiniteElement:
    """A Lagrange element in double precision."""
    return basix.create_element(basix.ElementFamily.P, cell, degree, variant)


@functools.cache
def create_reference(
    cell: basix.CellType, degree: int, variant: basix.LagrangeVariant
) -> Reference:
    """The tables for cells whose map is a Lagrange element."""
    element, topology = lagrange(cell, degree, variant), basix.topology(cell)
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
    basis = element.tabulate(0, samples)[0, :, :, 0]
    X = np.pad(samples, ((0, 0), (0, 3 - dim)))
    values = np.prod(np.c_[X - midpoint, 1 / (1 - X[:, 2])][:, None] ** powers, axis=2)
    bulge = np.eye(element.dim)[len(vertices) :]
    bulge[:, : len(vertices)] = -linear_basis(cell, element.points)[len(vertices) :]
    return Reference(
        dim,
        degree == 1 and len(vertices) == dim + 1,
        len(vertices),
        (float(midpoint[0]), float(midpoint[1]), float(midpoint[2])),
        np.array(facets),
        np.array([sum(1 << v for v in facet) for facet in topology[-2]]),
        np.array(topology[1]),
        entities,
        powers,
        np.ascontiguousarray(np.linalg.lstsq(values, basis)[0]),
        1.5 * np.abs(basis).sum(1).max() * bulge,
    )


def _powers(cell: basix.CellType, dim: int, degree: int) -> np.ndarray:
    """Exponents that span the Lagrange space."""
    a, b, c = np.array(list(itertools.product(*[range(degree + 1)] * dim, *[[0]] * (3 - dim)))).T
    quotient = np.minimum(a, b) * (cell == basix.CellType.pyramid)
    used = {
        basix.CellType.triangle: a + b,
        basix.CellType.tetrahedron: a + b + c,
        basix.CellType.prism: a + b,
        basix.CellType.pyramid: np.maximum(a, b) + c,
    }.get(cell, a)
    return np.ascontiguousarray(np.c_[a, b, c, quotient][used <= degree])
