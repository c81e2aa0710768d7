"""Times, errors and peak memory of every way of calling, beside dolfinx, VTK and SciPy.

    python benchmarks/compare.py [pattern ...] [--dofs N ...] [--methods NAME ...]
    mpirun -n 2 python benchmarks/compare.py ...

It prints Markdown tables and draws error against time. VTK is used if it is installed.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("VTK_SMP_MAX_THREADS", "1")

import argparse
from pathlib import Path
from typing import NamedTuple

from cases import (
    WORLD,
    choose,
    memory,
    num_dofs,
    print_header,
    print_row,
    relative_error,
    seconds,
)
from methods import METHODS

# Calls that take longer, in seconds, are not repeated to measure their memory.
PATIENCE = 6.0
# How dolfinx gives up among warped cells, and SciPy among stretched ones.
PEER_FAILURES = "Newton method failed", "Singular matrix"


class Result(NamedTuple):
    seconds: float
    error: float
    peak: float | None  # Bytes per target dof on the first rank,
    kept: float | None  # and those that its result holds.


def measure(method, v, u, exact, budget=0.3):
    try:
        if (call := method(v, u)) is None:
            return None
        v.x.array[:] = 0
        time = seconds(call, budget)
    except (RuntimeError, ValueError) as error:
        if not any(failure in str(error) for failure in PEER_FAILURES):
            raise
        return None
    share = num_dofs(v) / WORLD.size
    used = [size / share for size in memory(call)] if time < PATIENCE else [None, None]
    return Result(time, relative_error(v, exact), *used)


def two_digits(value):
    return f"{float(f'{value:.2g}'):,g}"


def print_table(rows, names, title, describe):
    print_header(title, "Dofs", *names)
    for (case, dofs), results in rows.items():
        print_row(case, f"{dofs:,}", *(describe(results[n]) if results[n] else "" for n in names))


def draw(rows, names, path):
    """A panel for each case that has the most methods, with a line through its sizes."""
    import matplotlib.pyplot as plt

    counts = {case: sum(map(bool, rows[case, dofs].values())) for case, dofs in reversed(rows)}
    cases = [case for case in reversed(counts) if counts[case] == max(counts.values())]
    cases = ([case for case in cases if case.startswith(("tri", "tet"))] or cases)[:2]
    figure, panels = plt.subplots(1, len(cases), figsize=(1 + 5 * len(cases), 4), squeeze=False)
    for panel, case in zip(panels[0], cases):
        for i, name in enumerate(names):
            points = [r[name][:2] for (c, _), r in rows.items() if c == case and r[name]]
            style = "s--" if name.startswith(("dolfinx", "VTK", "SciPy")) else "o-"
            if points:
                panel.loglog(*zip(*points), style, color=f"C{i}", label=name)
        panel.set(title=case, xlabel="seconds", ylabel="relative error")
        panel.grid(alpha=0.3)
    panels[0, 0].legend(fontsize="small")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=[""], help="of case names")
    parser.add_argument("--dofs", type=int, nargs="+", default=[1_000, 30_000])
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--picture", type=Path, default=Path("out/error_against_time.png"))
    args = parser.parse_args()

    rows = {}
    print_header("Milliseconds", "Dofs", *args.methods)
    for name, case in choose(args.patterns).items():
        for method in args.methods:  # Load its kernels.
            measure(METHODS[method], *case.functions(300), budget=0)
        for dofs in args.dofs:
            v, u, exact = case.functions(dofs)
            results = {method: measure(METHODS[method], v, u, exact) for method in args.methods}
            rows[name, num_dofs(v)] = results
            times = (two_digits(1e3 * r.seconds) if r else "" for r in results.values())
            print_row(name, f"{num_dofs(v):,}", *times)

    def kilobytes(r):
        return "" if r.peak is None else f"{r.peak / 1e3:.2f} ({max(r.kept, 0) / 1e3:.2f})"

    print_table(rows, args.methods, "Relative error", lambda r: f"{r.error:.1e}")
    print_table(rows, args.methods, "Peak (kept) kB per dof", kilobytes)
    if WORLD.rank == 0:
        drawn = "dolfinx", "VTK", "SciPy", "one call", "no model", "dolfinx reuse", "reuse"
        draw(rows, [name for name in args.methods if name in drawn], args.picture)


if __name__ == "__main__":
    main()
