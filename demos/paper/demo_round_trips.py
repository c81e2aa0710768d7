"""Two hundred round trips between two meshes, as a remeshing solver makes them.

Mesh A is regular. Mesh B joins the centroids of A's cells and its boundary nodes, so the two share
no inner node. Piecewise linear interpolation smooths the field a little each time, and that adds
up. The global RBF-ELM takes about ten minutes on each of the two square meshes.
"""

import functools
import itertools
import time

import numpy as np
import paper_common as common
from scipy.spatial import Delaunay

import dolfinx_nntransfer as nnt


def sine(x):
    return np.sin(np.pi * x[0])


def two_peaks(x):
    return np.exp(-400 * (x[0] - 0.35) ** 2) - 0.5 * np.exp(-200 * (x[0] - 0.75) ** 2)


def paraboloid(x):
    return -(x[0] ** 2) - x[1] ** 2


def oscillating(x):
    a, b = np.pi * x[:2]
    first = np.sin(6 * a) * np.cos(4 * b) - 0.4 * np.cos(10 * a) * np.sin(8 * b)
    second = 0.6 * np.sin(8 * (a - 0.3 * np.pi)) * np.cos(6 * (b + 0.2 * np.pi))
    return np.sin(a) * np.sin(b) * (first + second)


def singular(x):
    """Its gradient is unbounded at the inner corner of the L-shape."""
    angle = np.arctan2(x[0] + x[1], x[1] - x[0])  # From the diagonal that halves the domain.
    return np.hypot(x[0], x[1]) ** (2 / 3) * np.cos(2 * angle / 3)


def intervals(nodes):
    a = np.linspace(0, 1, nodes)
    b = np.r_[0, (a[1:] + a[:-1]) / 2, 1]
    return [common.from_arrays(x[:, None], np.arange(len(x) - 1)[:, None] + [0, 1]) for x in (a, b)]


def squares(nodes, low, l_shape=False):
    """Meshes A and B of [low, 1]^2; an L-shape lacks the quadrant x > 0, y < 0."""

    def triangulate(x):
        cells = Delaunay(x).simplices
        centroids = x[cells].mean(1)
        return cells[~(l_shape & (centroids[:, 0] > 0) & (centroids[:, 1] < 0))]

    a = np.array(list(itertools.product(np.linspace(low, 1, nodes).round(14), repeat=2)))
    a = a[~(l_shape & (a[:, 0] > 0) & (a[:, 1] < 0))]
    on_boundary = np.isin(a, [low, 1]).any(1) | (l_shape & (a[:, 0] >= 0) & (a[:, 1] <= 0))
    b = np.vstack([a[on_boundary], a[triangulate(a)].mean(1)])
    return [common.from_arrays(x, triangulate(x)) for x in (a, b)]


CASES = {  # The field, the meshes, the number of centres, and gamma.
    "sine": (sine, lambda: intervals(101), 80, 100),
    "two_peaks": (two_peaks, lambda: intervals(101), 80, 200),
    "singular": (singular, lambda: squares(41, -1, l_shape=True), 600, 50),
    "oscillating": (oscillating, lambda: squares(100, 0), 1000, 50),
    "paraboloid": (paraboloid, lambda: squares(100, -1), 1000, 10),
}


def by_network(centers, gamma):
    """The paper's transfer: a new fit each time, with new random centres."""
    seeds = itertools.count()

    def transfer(u_new, u_old):
        u_new.interpolate(nnt.fit(u_old, nnt.RBFELM(centers, gamma, next(seeds)), check=False))

    return lambda u_new, u_old: functools.partial(transfer, u_new, u_old)


def by_default(u_new, u_old):
    data = nnt.create_interpolation_data(u_new.function_space, u_old.function_space)
    return lambda: nnt.interpolate_nonmatching(u_new, u_old, interpolation_data=data)


def round_trips(f, meshes, method, trips):
    """The MAE on mesh A after each round trip, and the seconds of all, with the set-up."""
    a, b, start = common.function(meshes[0], f), common.function(meshes[1]), time.process_time()
    there, back, curve = method(b, a), method(a, b), []
    seconds = time.process_time() - start
    for _ in range(trips):
        start = time.process_time()
        there()
        back()
        seconds += time.process_time() - start
        curve.append(common.errors(a, f)[0])
    return curve, seconds


def main(cases, trips, out, network=True):
    """Print a table and draw the errors. Returns the curves by case and method."""
    figure, axes = common.panels(len(cases))
    names = ["RBF-ELM"] * network + ["default transfer", "dolfinx"]
    common.heading(f"MAE (CPU seconds) after {trips} round trips", "Centres, gamma", *names)
    curves = {}
    for ax, case in zip(axes, cases):
        f, create_meshes, centers, gamma = CASES[case]
        meshes, cells = create_meshes(), []
        common.warm_up(common.function(meshes[0], f))
        methods = [by_network(centers, gamma)] * network + [by_default, common.by_dolfinx]
        for name, method in zip(names, methods):
            curves[case, name], seconds = round_trips(f, meshes, method, trips)
            cells.append(f"{common.text(curves[case, name][-1])} ({seconds:.2f})")
            ax.loglog(1 + np.arange(trips), curves[case, name], label=name)
        common.row(case, f"{centers}, {gamma}", *cells)
        ax.set(title=case, xlabel="round trips")
    axes[0].set(ylabel="MAE")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    common.save(figure, out / "paper_round_trips.png")
    return curves


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
    options.add_argument("--trips", type=int, default=200)
    options.add_argument("--quick", action="store_true", help="leave out the global RBF-ELM")
    args = options.parse_args()
    main(args.cases, args.trips, args.out, network=not args.quick)
