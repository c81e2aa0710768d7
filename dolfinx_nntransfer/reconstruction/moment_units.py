"""The units of a patch whose dofs are moments: that of dof l_j is l_j applied to the kernel

    k(z, y) = exp(-r^2) + narrow exp(-24 r^2) + (quadratic + cubic d) d^2,

with r = |z - y| and d = 1 + z . y. The output weights solve (K + diag(ridges)) w = u, where
K_ij = l_i l_j k.

A moment tells of one component, so in 3D a patch resolves little beyond cubics. Neighbouring
patches then disagree on fields of degree two to four, and repeated transfers amplify those that the
ridge hardly damps. So there quadratics are all but exact, and the ridge rises away from the patch's
seed: a fit with a sharp rim overshoots between its middle and its rim.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.vectors import Vector, dot, subtract
from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.rbf.cholesky import padded
from dolfinx_nntransfer.rbf.network import gaussian
from dolfinx_nntransfer.spaces.functionals import Functionals


class Kernel(NamedTuple):
    """The weights of the kernel's terms, and the ridges."""

    narrow: float  # More is steadier at the scale of a cell, and less accurate.
    quadratic: float
    cubic: float  # Less lets cubics grow. With more, a field that fades leaves a larger cubic.
    ridge: float  # At the seed. More is steadier, and smears more.
    window: float  # Its logarithm's rise at the samples' rms distance: more leaves fewer samples.


# By dimension.
MOMENT_KERNELS = {
    1: Kernel(1e-6, 0.0, 10.0, 1e-7, 0.0),
    2: Kernel(1e-5, 0.0, 10.0, 1e-6, 0.0),
    3: Kernel(6e-3, 1e3, 5.0, 3e-4, 2.2),
}


class Units(NamedTuple):
    """One thread's space for the units of a patch with n samples, of up to q points each."""

    x: np.ndarray  # (3, distinct points)
    z: np.ndarray  # The same in the frame.
    points: np.ndarray  # (q, n): which of those each sample uses,
    weights: np.ndarray  # (q, values, n): and how.
    lowest: np.ndarray  # (n + 1,): the first point of any sample from i on; last, their number.
    following: np.ndarray  # (n,): the next sample on the same entity, or -1.
    latest: np.ndarray  # For each entity its last sample so far; -1 between patches.
    kernel: np.ndarray  # (2, distinct points)
    rows: np.ndarray  # (values, n): the units at one point.


def create_units(functionals: Functionals, n: int) -> Units:
    """Space for up to n samples."""
    nodes, most, values = functionals.weights.shape
    width = padded(n * most)
    return Units(
        x=np.empty((3, width)),
        z=np.zeros((3, width)),
        points=np.empty((most, n), np.uint32),
        weights=np.empty((most, values, n)),
        lowest=np.empty(n + 1, np.int64),
        following=np.empty(n, np.int64),
        latest=np.full(nodes, -1, np.int32),
        kernel=np.empty((2, width)),
        rows=np.empty((values, n)),
    )


@helper
def gather(functionals: Functionals, nodes: np.ndarray, units: Units) -> None:
    """List the distinct points of some samples, and how each sample uses them."""
    n, count = len(nodes), 0
    for i in range(n):
        node = np.uint32(nodes[i])
        before, own = units.latest[functionals.entities[node]], functionals.counts[node]
        units.latest[functionals.entities[node]], units.following[i] = i, -1
        first = count if before < 0 else np.int64(units.points[0, before])
        if before < 0:
            for k in range(own):
                for a in range(3):
                    units.x[a, count + k] = functionals.x[node, k, a]
            count += own
        else:
            units.following[before] = i
        for k in range(len(units.points)):
            units.points[k, i] = first + min(k, own - 1)
            for a in range(len(units.rows)):
                units.weights[k, a, i] = functionals.weights[node, k, a]
    units.lowest[n] = count
    for i in range(n - 1, -1, -1):
        units.lowest[i] = min(units.lowest[i + 1], np.int64(units.points[0, i]))
        units.latest[functionals.entities[nodes[i]]] = -1


@helper
def unit_rows(kernel: Kernel, z: Vector, start: int, n: int, units: Units) -> None:
    """rows[a, j] = sum over q of weights[q, a, j] k(z, points[q, j]), for start <= j < n."""
    distinct, own, rows = units.kernel[0], units.kernel[1], units.rows
    for j in range(np.uint64(units.lowest[start] & -8), np.uint64((units.lowest[n] + 7) & -8)):
        y = units.z[0, j], units.z[1, j], units.z[2, j]
        wide, d = gaussian(dot(subtract(z, y), subtract(z, y))), 1 + dot(z, y)
        polynomial = (kernel.quadratic + kernel.cubic * d) * d * d
        distinct[j] = wide + kernel.narrow * wide**24 + polynomial
    for a in range(len(rows)):
        for j in range(np.uint64(start), np.uint64(n)):
            rows[a, j] = 0.0
    for k in range(len(units.points)):
        for j in range(np.uint64(start), np.uint64(n)):
            own[j] = distinct[units.points[k, j]]
        for a in range(len(rows)):
            for j in range(np.uint64(start), np.uint64(n)):
                rows[a, j] += units.weights[k, a, j] * own[j]


@helper
def assemble(
    kernel: Kernel,
    counts: np.ndarray,
    nodes: np.ndarray,
    distances: np.ndarray,
    units: Units,
    matrix: np.ndarray,
) -> None:
    """The upper triangle of K + diag(ridges) in ``matrix``, from each distinct point once.

    The samples ``nodes`` have ``counts[nodes]`` points, and squared ``distances`` from the seed.
    """
    n, z, done, mean = len(nodes), units.z, 0, 1e-300
    for i in range(n):
        mean += distances[i] / n
    for i in range(n):
        for j in range(np.uint64(i), np.uint64(n)):
            matrix[i, j] = 0.0
        matrix[i, i] = kernel.ridge / gaussian(kernel.window * distances[i] / mean)
    for head in range(n):
        for k in range(counts[nodes[head]] * (units.points[0, head] == done)):
            unit_rows(kernel, (z[0, done], z[1, done], z[2, done]), head, n, units)
            i, done = head, done + 1
            while i >= 0:
                for a in range(len(units.rows)):
                    weight = units.weights[k, a, i]
                    for j in range(np.uint64(i), np.uint64(n if weight else 0)):
                        matrix[np.uint64(i), j] += weight * units.rows[a, j]
                i = units.following[i]
