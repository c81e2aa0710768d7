"""What 30 remeshings do to a computed solution whose exact answer is known.

    python benchmarks/remeshing.py [pattern ...] [--remeshings N] [--picture PATH]

It prints the L2 error afterwards over the solution's own error, so 1 is no loss, and draws it.
It needs Gmsh, Matplotlib and real PETSc.
"""

import argparse
import functools
import itertools
import re
from pathlib import Path

import gmsh
import numpy as np
import ufl
from basix.ufl import element, mixed_element
from cases import WORLD, num_dofs, print_header, print_row
from dolfinx import fem
from dolfinx.fem.petsc import LinearProblem
from dolfinx.io.gmsh import model_to_mesh
from matplotlib.figure import Figure
from methods import dolfinx_reuse, reuse
from problems import DG0, P1, P2, field, integral

# The cell sizes of the meshes that a field visits in turn, over that of the first.
SIZES = 1, 0.92, 1.08, 0.96, 1.04
METHODS = {
    "dolfinx": dolfinx_reuse,
    "Galerkin projection": functools.partial(reuse, conserve=True, model=None, limit=False),
    "default": reuse,
    "conserve=True": functools.partial(reuse, conserve=True),
}
LABELS = {"default": "dolfinx_nntransfer", "conserve=True": "dolfinx_nntransfer, conserve=True"}
COLORS = "#8c8c8c", "#cfc6b8", "#1f6fb4", "#2ca089"
dx = ufl.dx(degree=8)


@functools.cache
def two_blocks(dim, size):
    """An unstructured mesh of the unit square or cube, with facets on the plane x = 0.4."""
    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    gmsh.option.setNumber("Mesh.MeshSizeMin", size)
    gmsh.option.setNumber("Mesh.MeshSizeMax", size)
    occ = gmsh.model.occ
    add = occ.addRectangle if dim == 2 else functools.partial(occ.addBox, dz=1)
    blocks, _ = occ.fragment([(dim, add(0, 0, 0, 0.4, 1))], [(dim, add(0.4, 0, 0, 0.6, 1))])
    occ.synchronize()
    gmsh.model.addPhysicalGroup(dim, [tag for _, tag in blocks], 1)
    gmsh.model.mesh.generate(dim)
    domain = model_to_mesh(gmsh.model, WORLD, 0, gdim=dim).mesh
    gmsh.finalize()
    return domain


def solve(a, L):
    options = {"ksp_type": "preonly", "pc_type": "lu", "pc_factor_mat_solver_type": "mumps"}
    return LinearProblem(a, L, petsc_options_prefix="remeshing_", petsc_options=options).solve()


def manufactured(domain, contrast):
    """A conductivity that jumps at x = 0.4, and a temperature whose flux is continuous there."""
    x = ufl.SpatialCoordinate(domain)
    conductivity = ufl.conditional(x[0] < 0.4, 1.0, fem.Constant(domain, contrast))
    across = ufl.sin(6 * (x[0] - 0.4) / conductivity + 0.5)
    return conductivity, across * (1.5 + ufl.sin(4 * x[1] + (2 * x[2] if len(x) == 3 else 0)))


def temperature(domain, family, contrast=1.0):
    """The solution of -div(k grad u) + u = f with given wall fluxes, and the exact one."""
    V = fem.functionspace(domain, family)
    (k, exact), v = manufactured(domain, contrast), ufl.TestFunction(V)
    a, L = (
        (k * ufl.dot(ufl.grad(u), ufl.grad(v)) + u * v) * dx for u in (ufl.TrialFunction(V), exact)
    )
    return solve(a, L), exact


def gradient(domain):
    """The gradient of the P1 temperature, one vector a cell."""
    u, exact = temperature(domain, P1)
    held = field(domain, (*DG0, (domain.geometry.dim,)))
    held.interpolate(fem.Expression(ufl.grad(u), held.function_space.element.interpolation_points))
    return held, ufl.grad(exact)


def darcy_flux(domain):
    """The flux q = -grad p of the mixed method, in the lowest Raviart-Thomas space."""
    cell, pressure = domain.basix_cell(), manufactured(domain, 1.0)[1]
    W = fem.functionspace(domain, mixed_element([element("RT", cell, 1), element("DG", cell, 0)]))
    (w, r), exact = ufl.TestFunctions(W), -ufl.grad(pressure)
    a, L = (
        (ufl.dot(q, w) - p * ufl.div(w) + ufl.div(q) * r) * dx
        for q, p in (ufl.TrialFunctions(W), (exact, pressure))
    )
    return solve(a, L).sub(0).collapse(), exact


CASES = {  # The dimension, the cell size, and the problem.
    "P1, smooth": (2, 0.03, lambda m: temperature(m, P1)),
    "P1, two materials": (2, 0.03, lambda m: temperature(m, P1, 50.0)),
    "P2, smooth": (2, 0.05, lambda m: temperature(m, P2)),
    "P2, two materials": (2, 0.05, lambda m: temperature(m, P2, 50.0)),
    "DG0, a gradient": (2, 0.03, gradient),
    "RT, a Darcy flux": (2, 0.04, darcy_flux),
    "P1 in 3D, two materials": (3, 0.07, lambda m: temperature(m, P1, 50.0)),
}


def growth(solution, exact, meshes, method, remeshings):
    """The L2 error back on the first mesh, over that of the solution."""
    family = solution.function_space.ufl_element()
    fields = [solution.copy(), *(field(m, family) for m in meshes[1:])]
    steps = [method(new, old) for old, new in itertools.pairwise([*fields, fields[0]])]
    fields[0].x.array[:] = solution.x.array  # Setting up has moved it once round.
    for step in steps * (remeshings // len(steps)):
        step()
    after, own = (
        integral(ufl.inner(u - exact, u - exact), meshes[0]) for u in (fields[0], solution)
    )
    return np.sqrt(after / own)


def figure_text(value):
    return f"{value:.2f}" if value < 2 else f"{value:.1f}" if value < 10 else f"{value:,.0f}"


def draw(rows, remeshings, path):
    """A group of bars for each solution, which stand on the line of no loss."""
    figure = Figure(figsize=(10.5, 3.9), layout="constrained")
    axes, table, places = figure.subplots(), np.array(list(rows.values())), np.arange(len(rows))
    for i, (name, color) in enumerate(zip(METHODS, COLORS)):
        x, values = places + 0.225 * (i - 1.5), table[:, i]
        axes.bar(x, values - 1, 0.21, bottom=1, color=color, label=LABELS.get(name, name))
        for place, value in zip(x, values):
            style = {"ha": "center", "size": 8.5, "color": color if i > 1 else "0.25"}
            axes.annotate(
                figure_text(value),
                (place, max(value, 1)),
                (0, 2),
                textcoords="offset points",
                **style,
            )
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log")
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set_yticks(ticks, ["no loss", *(str(tick) for tick in ticks[1:])])
    axes.set_xticks(places, [name.replace(", ", "\n") for name in rows])
    axes.set(xlim=(-0.55, len(rows) - 0.45), ylim=(0.9 * min(table.min(), 1), 1.3 * table.max()))
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    title = f"L2 error of a computed solution after {remeshings} remeshings, over its error before"
    axes.set_title(title, loc="left")
    figure.legend(loc="outside lower center", ncols=len(METHODS), frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=[""], help="of the solutions' names")
    parser.add_argument("--remeshings", type=int, default=30, help=f"a multiple of {len(SIZES)}")
    parser.add_argument("--picture", type=Path, default=Path("out/remeshing.png"))
    args = parser.parse_args()
    if args.remeshings % len(SIZES):
        parser.error(f"--remeshings must be a multiple of {len(SIZES)}, to end on the first mesh")

    rows = {}
    print_header("Solution", "Dofs", *METHODS)
    for name, (dim, size, problem) in CASES.items():
        if re.search("|".join(args.patterns), name):
            meshes = [two_blocks(dim, size * factor) for factor in SIZES]
            u, exact = problem(meshes[0])
            rows[name] = [growth(u, exact, meshes, m, args.remeshings) for m in METHODS.values()]
            print_row(name, f"{num_dofs(u):,}", *map(figure_text, rows[name]))
    if rows and WORLD.rank == 0:
        draw(rows, args.remeshings, args.picture)


if __name__ == "__main__":
    main()
