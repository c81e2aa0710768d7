"""How uneven the cells of a patch are. There, weights amplify noise unless they are damped."""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import length, span
from dolfinx_nntransfer.geometry.vectors import Matrix, add, cross, dot, row, subtract
from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.reconstruction.graph import Graph

# The deviation of the cells' log volumes, up to which a patch is even, and from which it is wholly
# uneven. Shaken grids and Gmsh triangles have 0.1; slivers, bisection and wall layers 0.5 and more.
_EVEN, _UNEVEN = 0.2, 0.6
# At most this many vertices of a patch are measured. Fewer are faster, and vary more by chance.
_MEASURED = 32


@helper
def edge_moments(graph: Graph, vertex: int) -> Matrix:
    """The sum of d d^T over the edges d round a vertex."""
    m0 = m1 = m2 = (0.0, 0.0, 0.0)
    for place in span(graph.neighbours, vertex):
        other = np.int64(graph.neighbours.items[place])
        d = subtract(row(graph.vertex_x, other), row(graph.vertex_x, vertex))
        m0, m1, m2 = add(m0, d[0], d), add(m1, d[1], d), add(m2, d[2], d)
    return m0, m1, m2


@helper
def unevenness(graph: Graph, vertices: np.ndarray, dim: int) -> float:
    """From 0 to 1. A vertex's squared volume is the dim-th invariant of its mean d d^T."""
    count, total, squares = 0, 0.0, 0.0
    for k in range(0, len(vertices), len(vertices) // _MEASURED + 1):
        vertex = np.int64(vertices[k])
        m0, m1, m2 = edge_moments(graph, vertex)
        invariant = m0[0] + m1[1] + m2[2]
        if dim == 2:
            invariant = cross(m1, m2)[0] + cross(m2, m0)[1] + cross(m0, m1)[2]
        if dim == 3:
            invariant = dot(m0, cross(m1, m2))
        size = np.log(max(invariant / (length(graph.neighbours, vertex) - 1) ** dim, 1e-300)) / 2
        count, total, squares = count + 1, total + size, squares + size * size
    deviation = np.sqrt(max(squares / count - (total / count) ** 2, 0.0))
    return min(max(deviation - _EVEN, 0.0) / (_UNEVEN - _EVEN), 1.0)


@helper
def valence_variance(graph: Graph, vertices: np.ndarray) -> float:
    """The variance of the number of neighbours, among the inner ones of some vertices.

    On unstructured tetrahedra the weights have twice the 1-norm that they have on a shaken grid,
    and amplify noise over hundreds of transfers unless the ridge is larger.
    """
    count = total = squares = 0
    for vertex in vertices:
        if not graph.on_boundary[vertex]:
            valence = length(graph.neighbours, np.int64(vertex))
            count, total, squares = count + 1, total + valence, squares + valence * valence
    return (count * squares - total * total) / max(count * count, 1)
