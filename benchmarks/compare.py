"""Times, errors and peak memory of every way of calling, beside dolfinx, VTK and SciPy.

    python benchmarks/compare.py [pattern ...] [--dofs N ...] [--methods NAME ...]
    mpirun -n 2 python benchmarks/compare.py ...

It prints Markdown tables, and draws error against time and the speed-up over dolfinx. VTK is used
if it is installed.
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
    scientific,
    seconds,
    two_digits,
)
from methods import METHODS

PEERS = "dolfinx", "VTK", "SciPy", "dolfinx reuse"
# What each way of interpolating replaces.
REPLACES = {"no model": "dolfinx", "one call": "dolfinx", "reuse": "dolfinx reuse"}
# How dolfinx gives up among warped cells, and SciPy among stretched ones.
PEER_FAILURES = "Newton method failed", "Singular matrix"


class Result(NamedTuple):
    seconds: float
    error: float
    peak: float | None  # Bytes per target dof on the first rank,
    kept: float | None  # and those that its result holds.


def measure(name, v, u, exact, budget=0.1):
    try:
        if (call := METHODS[name](v, u)) is None:
            return None
        v.x.array[:] = 0
        time = seconds(call, budget)
    except (RuntimeError, ValueError) as error:
        if not any(failure in str(error) for failure in PEER_FAILURES):
            raise
        return None
    share = num_dofs(v) / WORLD.size
    used = [None, None] if name in PEERS else [size / share for size in memory(call)]
    return Result(time, relative_error(v, exact), *used)


def print_table(rows, names, title, describe):
    print_header(title, "Dofs", *names)
    for (case, dofs), results in rows.items():
        print_row(case, f"{dofs:,}", *(describe(results[n]) if results[n] else "" for n in names))


def draw_errors(rows, names, path):
    """A panel for each case that has the most methods, with a line through its sizes."""
    import matplotlib.pyplot as plt

    counts = {case: sum(map(bool, rows[case, dofs].values())) for case, dofs in reversed(rows)}
    cases = [case for case in reversed(counts) if counts[case] == max(counts.values())]
    cases = ([case for case in cases if case.startswith(("tri", "tet"))] or cases)[:2]
    figure, panels = plt.subplots(1, len(cases), figsize=(1 + 5 * len(cases), 4), squeeze=False)
    for panel, case in zip(panels[0], cases):
        for i, name in enumerate(names):
            points = [r[name][:2] for (c, _), r in rows.items() if c == case and r[name]]
            style = "s--" if name in PEERS else "o-"
            if points:
                panel.loglog(*zip(*points), style, color=f"C{i}", label=name)
        panel.set(title=case, xlabel="seconds", ylabel="relative error")
        panel.grid(alpha=0.3)
    panels[0, -1].legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    figure.savefig(path, dpi=90, bbox_inches="tight")


def speed_ups(rows):
    """dolfinx's time over ours, by case, dofs and way of calling."""
    return {
        (*key, ours): results[theirs].seconds / results[ours].seconds
        for key, results in rows.items()
        for ours, theirs in REPLACES.items()
        if results.get(ours) and results.get(theirs)
    }


def print_worst(rows, count=10):
    print_header("Least speed-ups", "Dofs", "Call", "Milliseconds", "dolfinx", "Times as fast")
    for (case, dofs, name), ratio in sorted(speed_ups(rows).items(), key=lambda r: r[1])[:count]:
        times = (two_digits(1e3 * rows[case, dofs][n].seconds) for n in (name, REPLACES[name]))
        print_row(case, f"{dofs:,}", name, *times, two_digits(ratio))


def draw_speed_ups(rows, path):
    """A panel for each way of calling, with a line for each case through its sizes."""
    import matplotlib.pyplot as plt

    ratios, cases = speed_ups(rows), list(dict.fromkeys(case for case, _ in rows))
    size = 10, 1 + 0.2 * len(cases)
    figure, panels = plt.subplots(1, len(REPLACES), figsize=size, sharex=True, sharey=True)
    for panel, name in zip(panels, REPLACES):
        for i, case in enumerate(cases):
            line = [ratio for (c, _, n), ratio in ratios.items() if (c, n) == (case, name)]
            panel.semilogx(line, [i] * len(line), "o-", color="C0", markerfacecolor="white")
            panel.semilogx(line[-1:], [i] * len(line[-1:]), "o", color="C0")
        panel.axvline(1, color="black", linewidth=1)
        panel.set(title=name, xlabel="times as fast as dolfinx")
        panel.xaxis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(cases)), cases)
    panels[0].set_ylim(len(cases) - 0.3, -0.7)
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=[""], help="of case names")
    parser.add_argument("--dofs", type=int, nargs="+", default=[1_000, 10_000])
    parser.add_argument("--methods", nargs="+", default=list(METHODS), choices=METHODS)
    parser.add_argument("--out", type=Path, default=Path("out"), help="where pictures go")
    args = parser.parse_args()

    rows = {}
    print_header("Milliseconds", "Dofs", *args.methods)
    for name, case in choose(args.patterns).items():
        for method in args.methods:  # Load its kernels.
            measure(method, *case.functions(300), budget=0)
        for dofs in args.dofs:
            v, u, exact = case.functions(dofs)
            results = {method: measure(method, v, u, exact) for method in args.methods}
            rows[name, num_dofs(v)] = results
            times = (two_digits(1e3 * r.seconds) if r else "" for r in results.values())
            print_row(name, f"{num_dofs(v):,}", *times)

    def kilobytes(r):
        return "" if r.peak is None else f"{r.peak / 1e3:.2f} ({max(r.kept, 0) / 1e3:.2f})"

    print_table(rows, args.methods, "Relative error", lambda r: scientific(r.error))
    print_table(rows, args.methods, "Peak (kept) kB per dof", kilobytes)
    print_worst(rows)
    if WORLD.rank == 0:
        args.out.mkdir(parents=True, exist_ok=True)
        names = [name for name in args.methods if name in (*PEERS, *REPLACES)]
        draw_errors(rows, names, args.out / "error_against_time.png")
        draw_speed_ups(rows, args.out / "speed_ups.png")


if __name__ == "__main__":
    main()
