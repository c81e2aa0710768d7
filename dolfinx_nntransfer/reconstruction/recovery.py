"""A second opinion on the error of a linear element, from gradients recovered at its vertices."""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import span
from dolfinx_nntransfer.geometry.vectors import add, dot, dual, project, row, subtract
from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.reconstruction.fits import Problem


@helper
def recovered_error(
    problem: Problem, masks: np.ndarray, point: int, table: np.ndarray, c: int, work: np.ndarray
) -> float:
    """u - u_h at a point, as -sum_{i < j} b_i b_j k_ij, for column c of (nodes, columns).

    Seen from node i, the curvature towards node j is u_j - u_i - g_i . (x_j - x_i), with g_i the
    weighted least-squares gradient on its star. Of the two views, k_ij is the one nearer to zero,
    or zero if their signs differ: so a kink or a cusp at one end counts for nothing. A node on the
    boundary is blind across it, and defers to an inner one. Node j lies on the vertex that
    ``masks[j]`` names, and ``work`` is (nodes per cell, 4).
    """
    graph, points, total = problem.graph, problem.points, 0.0
    cell = points.cells[point]
    for j in range(len(masks)):
        node, corner = graph.cell_nodes[cell, j], 0
        while masks[j] >> corner + 1:
            corner += 1
        vertex = np.int64(graph.cell_vertices[cell, corner])
        m0 = m1 = m2 = right = (0.0, 0.0, 0.0)
        for at in span(graph.stars, vertex):
            other = graph.stars.items[at]
            d = subtract(row(graph.x, other), row(graph.x, node))
            w = 1 / dot(d, d) if graph.coincident[other] != graph.coincident[node] else 0.0
            m0, m1, m2 = add(m0, w * d[0], d), add(m1, w * d[1], d), add(m2, w * d[2], d)
            right = add(right, w * (table[other, c] - table[node, c]), d)
        work[j, 0], work[j, 1], work[j, 2] = project(dual((m0, m1, m2), problem.network.dim), right)
        work[j, 3] = graph.on_boundary[vertex]
        for i in range(j):
            first = graph.cell_nodes[cell, i]
            d, rise = (
                subtract(row(graph.x, node), row(graph.x, first)),
                table[node, c] - table[first, c],
            )
            one, two = rise - dot(row(work, i), d), dot(row(work, j), d) - rise
            curvature = min(max(min(one, two), 0.0), max(one, two))
            if work[i, 3] != work[j, 3]:
                curvature = two if work[i, 3] else one
            total -= points.basis[point, i] * points.basis[point, j] * curvature
    return total
