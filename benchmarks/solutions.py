"""Time the transfer of computed solutions beside dolfinx's, and print a Markdown table.

The solutions are those of `remeshing.py`, on finer meshes. Run it with OMP_NUM_THREADS=1.
"""

import argparse
import re

from cases import num_dofs, print_header, print_row, seconds, two_digits
from methods import METHODS
from problems import field
from remeshing import CASES, SIZES, two_blocks

TIMED = "dolfinx", "one call", "conserve", "dolfinx reuse", "reuse"


def functions(dim, size, problem):
    """A target on the next mesh of the remeshing, and the solution."""
    u = problem(two_blocks(dim, size))[0]
    return field(two_blocks(dim, size * SIZES[1]), u.function_space.ufl_element()), u


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="of the solutions' names")
    parser.add_argument("--finer", type=float, default=10, help="the factor on the number of cells")
    args = parser.parse_args()
    print_header("Milliseconds", "Dofs", *TIMED)
    for name, (dim, size, problem) in CASES.items():
        if re.search("|".join(args.patterns), name):
            v, u = functions(dim, size / args.finer ** (1 / dim), problem)
            calls = [METHODS[method](v, u) for method in TIMED]
            for call in calls:  # Load the kernels.
                call()
            print_row(name, f"{num_dofs(v):,}", *(two_digits(1e3 * seconds(c)) for c in calls))
