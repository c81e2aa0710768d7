"""A second opinion on the error of a linear element, from gradients recovered at its vertices."""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import span
from dolfinx_nntransfer.geometry.vectors import add, dot, dual, project, row, subtract
from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.reconstruction.fits import Problem


@helper
def recovered_error(
    problem: Problem, masks: np.ndarray, point: int, table: np.ndarray, c: int
) -> float:
    """u - u_h at a point, as sum_j b_j g_j . (x - x_j) / 2, for column c of (nodes, columns).

    Here g_j is the least-squares gradient on the star of node j, which lies on the vertex that
    ``masks[j]`` names. This is only of second order, but so local that its sign can be relied on.
    """
    graph, points, total = problem.graph, problem.points, 0.0
    cell = points.cells[point]
    for j in range(len(masks)):
        node, corner = graph.cell_nodes[cell, j], 0
        while masks[j] >> corner + 1:
            corner += 1
        m0 = m1 = m2 = right = (0.0, 0.0, 0.0)
        for at in span(graph.stars, np.int64(graph.cell_vertices[cell, corner])):
            other = graph.stars.items[at]
            d = subtract(row(graph.x, other), row(graph.x, node))
            m0, m1, m2 = add(m0, d[0], d), add(m1, d[1], d), add(m2, d[2], d)
            right = add(right, table[other, c] - table[node, c], d)
        gradient = project(dual((m0, m1, m2), problem.network.dim), right)
        total += points.basis[point, j] * dot(
            gradient, subtract(row(points.x, point), row(graph.x, node))
        )
    return total / 2
