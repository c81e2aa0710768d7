"""A patch's error indicator: how rough its samples are, times how loosely they hold the network.

With K = R^T R, the *innovations* y = R^-T u say how far each sample is from what the earlier ones
predict, in units of what the kernel expects. The *power function* P(x)^2 = k(x, x) - |R^-T k(x)|^2
is what the kernel still expects at x. The indicator is

    e = max over the probes of P, times max over the checks of |signed sum of innovations|.

The last samples lie in the cluster, and each has a check of its own, like a leave-one-out error.
On a structured mesh that is too hopeful, as a row of samples predicts itself. A kink between rows
shows in earlier innovations, so the checks share those out among them.
"""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import length
from dolfinx_nntransfer.geometry.keys import mix
from dolfinx_nntransfer.jit import helper
from dolfinx_nntransfer.rbf.cholesky import substitute
from dolfinx_nntransfer.reconstruction.patches import PROBES, Patches

# A check takes the place of each probe.
CHECKS = PROBES
# The weight of an earlier innovation in its check: more sees more kinks, and fewer smooth fields.
_EARLIER = 1 / 3
# Every third sample comes first and is not checked: those take up the smooth part of the field.
_STRIDE = 3


@helper
def order_samples(patches: Patches, p: int, nodes: np.ndarray) -> None:
    """List the samples of patch p: the first spread over all of it, the last over its cluster."""
    start, n = patches.samples.starts[p], length(patches.samples, p)
    last = min(CHECKS, patches.inner[p])
    for i in range(n):
        nodes[n - 1 - i] = patches.samples.items[start + i]
    for k in range(last):
        i, j = n - 1 - k, n - 1 - k * patches.inner[p] // last
        nodes[i], nodes[j] = nodes[j], nodes[i]
    for i in range((n - last) // _STRIDE):
        nodes[i], nodes[_STRIDE * i] = nodes[_STRIDE * i], nodes[i]


@helper
def solve_and_check(
    factor: np.ndarray, n: int, priors: np.ndarray, rows: np.ndarray, errors: np.ndarray
) -> None:
    """Replace each row u after the probes' by K^-1 u, and set its error indicator.

    The first CHECKS ``rows`` hold k(x) of the probes, and ``priors`` their k(x, x).
    """
    substitute(factor, n, rows, CHECKS + len(errors), False)
    power = _power(priors, rows, n)
    for c in range(len(errors)):
        errors[c] = 0.0
        for k in range(CHECKS):
            total = 0.0
            for i in range(n - 1 - k, n // _STRIDE - 1, -CHECKS):
                total += _weight(i, n) * rows[CHECKS + c, i]
            errors[c] = max(errors[c], power * abs(total))
    substitute(factor, n, rows[CHECKS:], len(errors), True)


@helper
def probes_to_checks(priors: np.ndarray, rows: np.ndarray, n: int) -> None:
    """Replace the probes' R^-T k(x), the first ``rows``, by what gives e from the innovations."""
    power = _power(priors, rows, n)
    for k in range(CHECKS):
        for i in range(n):
            rows[k, i] = 0.0
        for i in range(n - 1 - k, n // _STRIDE - 1, -CHECKS):
            rows[k, i] = power * _weight(i, n)


@helper
def _power(priors: np.ndarray, rows: np.ndarray, n: int) -> float:
    largest = 0.0
    for k in range(CHECKS):
        squares = 0.0
        for i in range(n):
            squares += rows[k, i] ** 2
        largest = max(largest, priors[k] - squares)
    return np.sqrt(largest)


@helper
def _weight(i: int, n: int) -> float:
    """Of innovation i in its check, with a random sign."""
    size = 1.0 if i >= n - CHECKS else _EARLIER
    return size if mix(np.uint64(n - i)) & np.uint64(1) else -size
