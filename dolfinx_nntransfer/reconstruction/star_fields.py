"""Polynomial fields whose dofs are orthonormal on a vertex's star, for least squares there."""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import length
from dolfinx_nntransfer.jit import helper, kernel
from dolfinx_nntransfer.parallel.threads import in_threads
from dolfinx_nntransfer.rbf.frame import covariance, enclose, stretch
from dolfinx_nntransfer.reconstruction.fits import Problem
from dolfinx_nntransfer.reconstruction.graph import Graph
from dolfinx_nntransfer.reconstruction.polynomial_fields import (
    Polynomials,
    create_polynomials,
    orthonormal_fields,
)
from dolfinx_nntransfer.reconstruction.polynomials import gather
from dolfinx_nntransfer.spaces.functionals import Functionals

# To the power of the degree: see `Polynomials`.
_FAINT = 0.1


class Fields(NamedTuple):
    """For each vertex, once it is asked for."""

    polynomials: Polynomials
    places: np.ndarray  # Its row of `frames`; -1 until it is found.
    starts: np.ndarray  # Where its `orthonormal_fields` begin in `data`.
    ranks: np.ndarray  # (vertices, 2): how many of them are below the highest degree, and in all.
    frames: np.ndarray
    data: np.ndarray


class StarFields:
    """Finds the fields of a star when it is first asked for.

    Attributes:
        fields: Those found so far.
        widest: The length of the longest field: a star's dofs, then its coefficients.
    """

    def __init__(
        self, problem: Problem, functionals: Functionals, degree: int, directions: np.ndarray
    ) -> None:
        """For polynomials of a degree, times each of the `value_directions`."""
        self._problem, self._functionals = problem, functionals
        polynomials = create_polynomials(degree, problem.network.gdim, directions, _FAINT**degree)
        widths = np.diff(problem.graph.stars.starts) + polynomials.coefficients
        self._sizes, self.widest = widths * polynomials.size, int(widths.max(initial=0))
        self.fields = Fields(
            polynomials,
            places=np.full(len(widths), -1),
            starts=np.empty(len(widths), np.int64),
            ranks=np.empty((len(widths), 2), np.int64),
            frames=np.empty((0, 7, 3)),
            data=np.empty(0),
        )

    def find(self, vertices: np.ndarray) -> None:
        """Add those of some vertices to `fields`."""
        fields, problem = self.fields, self._problem
        if not len(vertices := vertices[fields.places[vertices] < 0]):
            return
        sizes, found, used = self._sizes[vertices], len(fields.frames), len(fields.data)
        fields.places[vertices] = found + np.arange(len(vertices))
        fields.starts[vertices] = used + sizes.cumsum() - sizes
        fields.frames.resize((found + len(vertices), 7, 3), refcheck=False)
        fields.data.resize(used + sizes.sum(), refcheck=False)
        most = max(np.diff(problem.graph.neighbours.starts).max(), len(fields.polynomials.axes))

        def run(start: int, stop: int) -> None:
            _find(problem, self._functionals, vertices[start:stop], np.empty((2, 3, most)), fields)

        in_threads(run, len(vertices), 1e-9 * sizes.mean() * fields.polynomials.size)


@helper
def star_of(graph: Graph, fields: Fields, vertex: int) -> tuple[np.ndarray, np.ndarray]:
    """The nodes of a vertex's star, and its `orthonormal_fields`."""
    nodes = graph.stars.items[graph.stars.starts[vertex] : graph.stars.starts[vertex + 1]]
    shape = fields.polynomials.size, len(nodes) + fields.polynomials.coefficients
    return nodes, fields.data[fields.starts[vertex] :][: shape[0] * shape[1]].reshape(shape)


@kernel
def _find(
    problem: Problem,
    functionals: Functionals,
    vertices: np.ndarray,
    work: np.ndarray,
    fields: Fields,
) -> None:
    """Set the frame and the fields of some vertices. ``work`` is (2, 3, most neighbours)."""
    graph, polynomials = problem.graph, fields.polynomials
    for vertex in vertices:
        frame, count = fields.frames[fields.places[vertex]], length(graph.neighbours, vertex)
        gather(
            graph.vertex_x, graph.neighbours.items, graph.neighbours.starts[vertex], count, work[0]
        )
        covariance(work[0], count, frame)
        stretch(problem.network.dim, 1.0, frame)
        enclose(work[0], count, work[1], frame)
        nodes, q = star_of(graph, fields, vertex)
        lower, kept = orthonormal_fields(polynomials, functionals, nodes, frame, work[0, 0], q)
        fields.ranks[vertex, 0], fields.ranks[vertex, 1] = lower, kept
