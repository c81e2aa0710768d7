"""A second opinion on the error of a linear element, from gradients recovered at its vertices."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import span
from dolfinx_nntransfer.geometry.vectors import Vector, add, dot, dual, project, row, subtract
from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.reconstruction.fits import Problem
from dolfinx_nntransfer.reconstruction.graph import Graph


class Gradients(NamedTuple):
    """Those that one thread has found so far."""

    values: np.ndarray  # (columns, nodes, 3)
    marks: np.ndarray  # (columns, nodes): 1 inside, -1 on the boundary, 0 if not yet found.


def create_gradients(table: np.ndarray) -> Gradients:
    """Room for those of (nodes, columns)."""
    return Gradients(np.empty((*table.T.shape, 3)), np.zeros(table.T.shape, np.int8))


@helper
def recovered_error(
    problem: Problem, masks: np.ndarray, point: int, table: np.ndarray, c: int, known: Gradients
) -> float:
    """u - u_h at a point, as -sum_{i < j} b_i b_j k_ij, for column c of (nodes, columns).

    Seen from node i, the curvature towards node j is u_j - u_i - g_i . (x_j - x_i), with g_i the
    gradient there. Of the two views, k_ij is the one nearer to zero, or zero if their signs differ:
    so a kink or a cusp at one end counts for nothing. A node on the boundary is blind across it,
    and defers to an inner one. Node j lies on the vertex that ``masks[j]`` names.
    """
    graph, points, total = problem.graph, problem.points, 0.0
    cell, gradients, marks = points.cells[point], known.values[c], known.marks[c]
    for j in range(len(masks)):
        node, corner = np.int64(graph.cell_nodes[cell, j]), 0
        if not marks[node]:
            while masks[j] >> corner + 1:
                corner += 1
            vertex = np.int64(graph.cell_vertices[cell, corner])
            gradient = _gradient(graph, problem.network.dim, vertex, node, table, c)
            gradients[node, 0], gradients[node, 1], gradients[node, 2] = gradient
            marks[node] = -1 if graph.on_boundary[vertex] else 1
        for i in range(j):
            first = np.int64(graph.cell_nodes[cell, i])
            d = subtract(row(graph.x, node), row(graph.x, first))
            rise = table[node, c] - table[first, c]
            one, two = rise - dot(row(gradients, first), d), dot(row(gradients, node), d) - rise
            curvature = min(max(min(one, two), 0.0), max(one, two))
            if marks[first] != marks[node]:
                curvature = two if marks[first] < 0 else one
            total -= points.basis[point, i] * points.basis[point, j] * curvature
    return total


@helper
def _gradient(graph: Graph, dim: int, vertex: int, node: int, table: np.ndarray, c: int) -> Vector:
    """At a node on a vertex, by least squares on its star with weights 1 / distance^2."""
    m0 = m1 = m2 = right = (0.0, 0.0, 0.0)
    for at in span(graph.stars, vertex):
        other = np.int64(graph.stars.items[at])
        d = subtract(row(graph.x, other), row(graph.x, node))
        w = 1 / dot(d, d) if graph.coincident[other] != graph.coincident[node] else 0.0
        m0, m1, m2 = add(m0, w * d[0], d), add(m1, w * d[1], d), add(m2, w * d[2], d)
        right = add(right, w * (table[other, c] - table[node, c]), d)
    return project(dual((m0, m1, m2), dim), right)
