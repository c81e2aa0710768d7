"""Time `fit_points` against SciPy's RBFInterpolator, and print a Markdown table.

Each side fits n scattered samples of a smooth field and evaluates at n other points. Run it with
OMP_NUM_THREADS=1. It fails if the first case misses its floor: four times as fast, and as accurate.
"""

import argparse
import sys
import time

import numpy as np
from scipy.interpolate import RBFInterpolator

import dolfinx_nntransfer as nnt

FLOOR = 4
# A quartic has 35 terms in 3D, so SciPy gets twice as many neighbours as terms in both.
NEIGHBORS = {2: 30, 3: 70}


def field(x):
    return np.sin(5 * np.pi * x[:, :2]).prod(1) * np.cos(3 * x[:, 2:]).prod(1)


def uniform(random, n, d):
    return random.uniform(0, 1, (n, d))


def clustered(random, n, d):
    """Half the points in ten Gaussian clusters, from 0.03 to 0.0003 wide."""
    centers = np.random.default_rng(1).uniform(0.2, 0.8, (10, d))
    x, which = uniform(random, n, d), np.arange(n // 2) % 10
    widths = np.geomspace(3e-2, 3e-4, 10)[which, None]
    x[: n // 2] = centers[which] + widths * random.normal(size=(n // 2, d))
    return x


CASES = [
    (uniform, 100_000, 2),
    (uniform, 1_000, 2),
    (uniform, 10_000, 2),
    (clustered, 10_000, 2),
    (uniform, 3_000, 3),
    (uniform, 20_000, 3),
]


def ours(x, values, y):
    return nnt.fit_points(x, values)(y.T)[0]


def theirs(x, values, y):
    neighbors = NEIGHBORS[x.shape[1]]
    return RBFInterpolator(x, values, neighbors=neighbors, kernel="quintic", degree=4)(y)


def measure(method, x, y):
    """CPU seconds, the least of the runs that fit into one; and the RMS and largest error."""
    times, values = [], field(x)
    while sum(times) < 1 and len(times) < 5:
        start = time.process_time()
        result = method(x, values, y)
        times.append(time.process_time() - start)
    errors = abs(result - field(y))
    return min(times), np.sqrt(np.mean(errors**2)), errors.max()


def compare(points, n, d):
    """Print a row; return whether it meets the floor."""
    random = np.random.default_rng(0)
    x, y = points(random, n, d), points(random, n, d)
    a, b = measure(ours, x, y), measure(theirs, x, y)
    errors = " | ".join(f"{a[i]:.1e} / {b[i]:.1e}".replace("e-0", "e-") for i in (1, 2))
    times = f"{a[0]:.3g} / {b[0]:.3g} | {b[0] / a[0]:.1f}"
    print(f"| {n:,} {points.__name__}, {d}D | {times} | {errors} |", flush=True)
    return FLOOR * a[0] <= b[0] and a[1] <= b[1] and a[2] <= b[2]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="run only the first case")
    cases = CASES[: 1 if parser.parse_args().quick else None]
    print("| Points | Seconds, ours / SciPy | Speed-up | RMS error | Largest error |")
    print("|---|---|---|---|---|")
    for dim in NEIGHBORS:  # Load the kernels.
        x = uniform(np.random.default_rng(0), 500, dim)
        ours(x, field(x), x)
    met = [compare(*case) for case in cases]
    sys.exit(None if met[0] else f"The first case is not {FLOOR} times as fast, or less accurate.")
