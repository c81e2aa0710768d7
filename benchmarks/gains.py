"""The network's gain on exact nodal values, for each family: after one transfer and after many.

python benchmarks/gains.py [pattern ...] [--dofs N] [--transfers N] [--frequency F]
"""

import argparse
import dataclasses

import numpy as np
from cases import choose, print_header, print_row, relative_error, scientific, two_digits
from methods import reuse

# An error above this has grown without bound. It is looked at every few round trips.
DIVERGED, TRIPS = 1e3, 10


def scaled(f, frequency):
    """The field f(frequency x), or that of each part of a mixed one."""
    if callable(f):
        return lambda x: f(frequency * x)
    return [scaled(part, frequency) for part in f]


def errors(v, u, exact, transfers, **options):
    """The errors after one transfer, and back on the source's mesh after all."""
    w = u.copy()
    there = reuse(v, w, **options)
    once = relative_error(v, exact)
    back = reuse(w, v, **options)
    for trip in range(1, transfers // 2):
        there()
        back()
        if trip % TRIPS == 0 and relative_error(w, u) > DIVERGED:
            return once, np.inf
    return once, relative_error(w, u)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["^(?!.*:)"], help="of case names")
    parser.add_argument("--dofs", type=int, default=2_000)
    parser.add_argument("--transfers", type=int, default=2_000)
    parser.add_argument("--frequency", type=float, default=0.5, help="a factor on the wave's")
    args = parser.parse_args()
    after = (f"{name}, after {args.transfers:,}" for name in ("`None`", "Default"))
    print_header("Case", "`model=None`", "Default", "Gain", *after)
    for name, case in choose(args.patterns).items():
        slower = dataclasses.replace(case, f=scaled(case.f, args.frequency))
        problem = *slower.functions(args.dofs), args.transfers
        once, repeated = zip(errors(*problem, model=None), errors(*problem))
        last = (scientific(error) if error < DIVERGED else "diverges" for error in repeated)
        print_row(name, *map(scientific, once), two_digits(once[0] / once[1]), *last)
