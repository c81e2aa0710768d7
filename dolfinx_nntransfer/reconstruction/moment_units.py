"""The units of a patch whose dofs are moments: that of dof l_j is l_j applied to the kernel

    k(z, y) = g + narrow g^24 + (quadratic + cubic d) d^2 - cone |z - y|,    d = 1 + z . y.

Here g is close to exp(-|z - y|^2), and cheaper: the 64th power of the cosine between (z, radius)
and (y, radius). The output weights solve (K + diag(ridges)) w = u, where K_ij = l_i l_j k.

A moment tells of one component, so in 3D a patch resolves little beyond cubics. Neighbouring
patches then disagree on fields of degree two to four, and repeated transfers amplify those that the
ridge hardly damps. So there quadratics are all but exact, and the ridge rises away from the patch's
seed: a fit with a sharp rim overshoots between its middle and its rim.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.vectors import Vector, dot, norm, subtract
from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.rbf.cholesky import padded
from dolfinx_nntransfer.spaces.functionals import Functionals

# With this squared radius, the cosine's 64th power is within 3% of a Gaussian's width in the frame.
_RADIUS2 = 32.0


class Kernel(NamedTuple):
    """The weights of the kernel's terms, and the ridges."""

    narrow: float  # More is steadier at the scale of a cell, and less accurate.
    quadratic: float
    cubic: float  # Less lets cubics grow. With more, a field that fades leaves a larger cubic.
    ridge: float  # At the seed. More is steadier, and smears more.
    window: float  # Its logarithm's rise at the samples' rms distance: more leaves fewer samples.
    cone: float = 0.0  # On wholly uneven cells; see `rbf.network`. More is steadier.
    overstated: float = 0.0  # See `limiter.Element`: more damps more noise on slivers.


# By dimension.
KERNELS = {
    1: Kernel(1e-6, 0.0, 10.0, 1e-7, 0.0),
    2: Kernel(2e-5, 10.0, 2.0, 1e-6, 0.0, cone=2e-4, overstated=12.0),
    3: Kernel(6e-3, 1e3, 5.0, 3e-4, 2.2, cone=0.6, overstated=4.0),
}
# At lowest order in 2D it is the network that lets noise grow, so more trust would only ring more.
LOWEST_KERNELS = KERNELS | {2: KERNELS[2]._replace(cone=4e-2, overstated=0.0)}


class Units(NamedTuple):
    """One thread's space for the units of a patch with n samples, of up to q points each."""

    x: np.ndarray  # (3, distinct points)
    z: np.ndarray  # The same in the frame, and a fourth row for their `_lift`.
    points: np.ndarray  # (q, n): which of those each sample uses,
    weights: np.ndarray  # (q, values, n): and how.
    lowest: np.ndarray  # (n + 1,): the first point of any sample from i on; last, their number.
    following: np.ndarray  # (n,): the next sample on the same entity, or -1.
    latest: np.ndarray  # For each entity its last sample so far; -1 between patches.
    kernel: np.ndarray  # (2, distinct points)
    rows: np.ndarray  # (values, n): the units at one point.
    cone: np.ndarray  # (1,): the patch's own.


def create_units(functionals: Functionals, n: int) -> Units:
    """Space for up to n samples."""
    nodes, most, values = functionals.weights.shape
    width = padded(n * most)
    return Units(
        x=np.empty((3, width)),
        z=np.zeros((4, width)),
        points=np.zeros((most, n), np.uint32),
        weights=np.zeros((most, values, n)),
        lowest=np.empty(n + 1, np.int64),
        following=np.empty(n, np.int64),
        latest=np.full(nodes, -1, np.int32),
        kernel=np.zeros((2, width)),
        rows=np.zeros((values, n)),
        cone=np.zeros(1),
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
def _blocks(start: int, stop: int) -> range:
    """A range widened to whole blocks of 16, so that its loop is all vector instructions."""
    return range(np.uint64(start & -16), np.uint64((stop + 15) & -16))


@helper
def _lift(z: Vector) -> float:
    """The factor that puts (z, radius) on the unit sphere."""
    return 1 / np.sqrt(_RADIUS2 + dot(z, z))


@helper
def unit_rows(kernel: Kernel, z: Vector, start: int, n: int, units: Units) -> None:
    """rows[a, j] = sum over q of weights[q, a, j] k(z, points[q, j]), for start <= j < n."""
    distinct, own, rows, lift = units.kernel[0], units.kernel[1], units.rows, _lift(z)
    for j in _blocks(units.lowest[start & -16], units.lowest[n]):
        product = z[0] * units.z[0, j] + z[1] * units.z[1, j] + z[2] * units.z[2, j]
        wide, d = ((_RADIUS2 + product) * (lift * units.z[3, j])) ** 64, 1 + product
        polynomial = (kernel.quadratic + kernel.cubic * d) * d * d
        distinct[j] = wide + kernel.narrow * wide**24 + polynomial
    cone = units.cone[0]
    for j in _blocks(units.lowest[start & -16], units.lowest[n] if cone else 0):
        distinct[j] -= cone * norm(subtract(z, (units.z[0, j], units.z[1, j], units.z[2, j])))
    for k in range(len(units.points)):
        for j in _blocks(start, n):
            own[j] = distinct[units.points[k, j]]
        for a in range(len(rows)):
            for j in _blocks(start, n):
                rows[a, j] = (rows[a, j] if k else 0.0) + units.weights[k, a, j] * own[j]


@helper
def own_unit(kernel: Kernel, z: Vector) -> float:
    """k(z, z)."""
    d = 1 + dot(z, z)
    return 1 + kernel.narrow + (kernel.quadratic + kernel.cubic * d) * d * d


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
    for j in range(units.lowest[n]):
        z[3, j] = _lift((z[0, j], z[1, j], z[2, j]))
    for i in range(n):
        mean += distances[i] / n
    for i in range(n):
        for j in _blocks(i, n):
            matrix[i, j] = 0.0
        matrix[i, i] = kernel.ridge * np.exp(kernel.window * distances[i] / mean)
    for head in range(n):
        for k in range(counts[nodes[head]] * (units.points[0, head] == done)):
            unit_rows(kernel, (z[0, done], z[1, done], z[2, done]), head, n, units)
            i, done = head, done + 1
            while i >= 0:
                for a in range(len(units.rows)):
                    weight = units.weights[k, a, i]
                    for j in _blocks(i, n if weight else 0):
                        matrix[np.uint64(i), j] += weight * units.rows[a, j]
                i = units.following[i]
