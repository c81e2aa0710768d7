"""The network's gain for each family: errors after one transfer and after 200.

python benchmarks/gains.py [pattern ...] [--dofs N]
"""

import argparse

from cases import choose, print_header, print_row, relative_error

import dolfinx_nntransfer as nnt


def errors(v, u, exact, **options):
    spaces = v.function_space, u.function_space
    there, back = (nnt.create_interpolation_data(*spaces[::step], **options) for step in (1, -1))
    nnt.interpolate_nonmatching(v, u, interpolation_data=there)
    once, w = relative_error(v, exact), u.copy()
    for _ in range(100):
        nnt.interpolate_nonmatching(v, w, interpolation_data=there)
        nnt.interpolate_nonmatching(w, v, interpolation_data=back)
    return once, relative_error(w, u)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["^(?!.*:)"], help="of case names")
    parser.add_argument("--dofs", type=int, default=10_000)
    args = parser.parse_args()
    print_header(
        "Case", "`model=None`", "Default", "Gain", "`None`, after 200", "Default, after 200"
    )
    for name, case in choose(args.patterns).items():
        functions = case.functions(args.dofs)
        plain, ours = errors(*functions, model=None), errors(*functions)
        once, repeated = ([f"{e:.1e}" for e in pair] for pair in zip(plain, ours))
        print_row(name, *once, f"{float(f'{plain[0] / ours[0]:.2g}'):,g}", *repeated)
