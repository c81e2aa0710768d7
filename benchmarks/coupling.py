"""Time points, expressions, coordinate maps, lists and the transpose, and print a Markdown table.

Each is set against what a user would do without it, for P1 on triangles. Run it on one rank, with
OMP_NUM_THREADS=1.
"""

import argparse
from functools import partial

import numpy as np
import ufl
from cases import CASES, memory, num_dofs, print_header, print_row, seconds
from dolfinx import fem, geometry

import dolfinx_nntransfer as nnt


def by_dolfinx(u, points):
    domain = u.function_space.mesh
    candidates = geometry.compute_collisions_points(geometry.bb_tree(domain, 2), points)
    cells = geometry.compute_colliding_cells(domain, candidates, points)
    return u.eval(points, cells.array[cells.offsets[:-1]])


def comparisons(v, u):
    """The name and the call of each feature, and of what it is set against."""
    V_to, V_from, transfer = v.function_space, u.function_space, nnt.interpolate_nonmatching
    points = np.random.default_rng(0).random((num_dofs(v), 3)) * [1, 1, 0]
    theirs = "dolfinx's search and `eval`", partial(by_dolfinx, u, points)
    yield "`evaluate`, `model=None`", partial(nnt.evaluate, u, points, model=None), *theirs
    yield "`evaluate`", partial(nnt.evaluate, u, points), *theirs

    heat = ufl.inner(ufl.grad(u), ufl.grad(u))
    held = fem.Function(fem.functionspace(V_from.mesh, ("DG", 0)))
    held.interpolate(fem.Expression(heat, held.function_space.element.interpolation_points))
    yield "An expression", partial(transfer, v, heat), "its Function", partial(transfer, v, held)

    one = partial(transfer, v, u)
    yield "`transform`", partial(one, transform=lambda x: 1 - x[:2]), "none", one

    new, old = [v.copy() for _ in range(5)], [u.copy() for _ in range(5)]
    for i, w in enumerate(old):
        w.interpolate(lambda x, i=i: np.sin((7 + i) * x[0]) * np.cos((11 - i) * x[1]))
    yield "Five fields", partial(transfer, new, old), "one", one
    data = nnt.create_interpolation_data(V_to, V_from)
    reuse = partial(transfer, v, u, interpolation_data=data)
    five = nnt.create_interpolation_data([V_to] * 5, [V_from] * 5)
    yield "Five fields, reuse", partial(transfer, new, old, None, five), "one", reuse

    yield "`apply_transpose`", partial(data.apply_transpose, old[0], v), "reuse", reuse
    name = f"`matrix()`, peak {memory(data.matrix)[0] / num_dofs(v) / 1e3:.1f} kB a dof"
    yield name, lambda: data.matrix().destroy(), "one call", one


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dofs", type=int, nargs="+", default=[1000, 100_000], help="target sizes")
    sizes = parser.parse_args().dofs
    for _, call, _, other in comparisons(*CASES["triangle P1"].functions(200)[:2]):
        call(), other()  # Load the kernels.
    print_header("Call", "Dofs or points", "Milliseconds", "Against", "Milliseconds", "Ratio")
    for dofs in sizes:
        v, u, _ = CASES["triangle P1"].functions(dofs)
        for name, call, against, other in comparisons(v, u):
            ours, theirs = 1e3 * seconds(call), 1e3 * seconds(other)
            times = f"{ours:.3g}", against, f"{theirs:,.0f}" if theirs > 99 else f"{theirs:.3g}"
            print_row(name, f"{num_dofs(v):,}", *times, f"{ours / theirs:.2g}")
