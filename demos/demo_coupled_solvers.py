"""Two solvers on different meshes of one disc, which pass a field back and forth at each step."""

# # Coupled solvers
#
# A dye spreads in a disc of fluid that turns once in unit time:
#
#     c_t + w . grad c = kappa div grad c,    no flux through the wall.
#
# One solver carries the dye along, on quadrilaterals. Another diffuses it, on triangles. The meshes
# stay in place, so we set up each transfer once and reuse it in the time loop. They are two
# polygons in the same circle, so most wall nodes of either lie outside the other.

import time

import gmsh
import numpy as np
import ufl
from dolfinx import fem
from dolfinx.fem.petsc import assemble_matrix
from scipy.special import jnp_zeros, jv
from tqdm import trange

import demo_tools as tools
import dolfinx_nntransfer as nnt

KAPPA = 2e-3

# ## The exact solution
#
# A Bessel mode keeps its shape while it turns and fades.

LOBES = 3
WAVE_NUMBER = jnp_zeros(LOBES, 2)[-1]


def exact(x, t):
    r, angle = np.hypot(x[0], x[1]), np.arctan2(x[1], x[0]) - 2 * np.pi * t
    return jv(LOBES, WAVE_NUMBER * r) * np.cos(LOBES * angle) * np.exp(-KAPPA * WAVE_NUMBER**2 * t)


# ## The two solvers
#
# Each takes Crank-Nicolson steps for its own term, with a matrix that is factorised once.


def disc(size, quadrilaterals):
    domain = tools.generate(
        2,
        lambda: gmsh.model.occ.addDisk(0, 0, 0, 1, 1),
        MeshSizeMin=size,
        MeshSizeMax=size,
        RecombineAll=quadrilaterals,
        RecombinationAlgorithm=3,  # Leaves no triangles.
    )
    return fem.functionspace(domain, ("Lagrange", 1))


def advection(c, v):
    x = ufl.SpatialCoordinate(v.ufl_function_space().mesh)
    return 2 * np.pi * ufl.dot(ufl.perp(x), ufl.grad(c)) * v


def diffusion(c, v):
    return KAPPA * ufl.dot(ufl.grad(c), ufl.grad(v))


def solver(V, term, dt):
    """Return a function that advances a field in V by one step, in place."""
    c, v = ufl.TrialFunction(V), ufl.TestFunction(V)
    half = fem.Constant(V.mesh, dt / 2)
    new, old = (fem.form((c * v + sign * half * term(c, v)) * ufl.dx) for sign in (1, -1))
    ksp, B = tools.factorise(new), assemble_matrix(old)
    B.assemble()
    b = B.createVecLeft()

    def advance(field):
        B.mult(field.x.petsc_vec, b)
        ksp.solve(b, field.x.petsc_vec)
        field.x.scatter_forward()

    return advance


# ## The two transfers
#
# `nnt` needs no option for the wall. dolfinx needs a padding that spans the gap between the
# polygons, or it writes zeros there.


def nntransfer_link(V_to, V_from):
    data = nnt.create_interpolation_data(V_to, V_from)
    return lambda u, u0: nnt.interpolate_nonmatching(u, u0, interpolation_data=data)


def dolfinx_link(V_to, V_from):
    cells, data = tools.dolfinx_data(V_to, V_from, padding=0.02)

    def transfer(u, u0):
        u.interpolate_nonmatching(u0, cells, data)
        u.x.scatter_forward()

    return transfer


# ## The time loop


def solve(name, link, V_flow, V_spread, steps):
    """Return the field after one turn, its error at each step, and the seconds in transfers."""
    carry, spread = solver(V_flow, advection, 1 / steps), solver(V_spread, diffusion, 1 / steps)
    to_flow, to_spread = link(V_flow, V_spread), link(V_spread, V_flow)

    c, c_flow = fem.Function(V_spread, name=name), fem.Function(V_flow)
    c.interpolate(lambda x: exact(x, 0))
    truth = fem.Function(fem.functionspace(V_spread.mesh, ("Lagrange", 2)))
    nodes = truth.function_space.tabulate_dof_coordinates().T
    error = tools.error_measure(c, truth, ufl.dx)
    errors, seconds = [], 0.0
    for step in trange(steps, desc=name, unit="step", disable=tools.COMM.rank != 0):
        for transfer, new, old, advance in (
            (to_flow, c_flow, c, carry),
            (to_spread, c, c_flow, spread),
        ):
            clock = time.perf_counter()
            transfer(new, old)
            seconds += (time.perf_counter() - clock) * (step > 0)  # The first loads the kernels.
            advance(new)
        truth.x.array[:] = exact(nodes, (step + 1) / steps)
        errors.append(error())
    return c, errors, seconds


def draw(fields, errors, V_flow, args):
    figure, (*discs, right) = tools.panels(4)
    tools.draw_mesh(discs[0], V_flow.mesh, "Mesh of the flow solver")
    for ax, (name, c) in zip(discs[1:], fields.items()):
        cells = tools.draw_cells(ax, c, f"After one turn: {name}", cmap="RdBu_r", clim=(-0.4, 0.4))
    tools.colorbar(cells)
    tools.draw_errors(right, 1 / args.steps, errors)
    tools.save(figure, args.out / "coupled_solvers.png")


def main(argv=None):
    parser = tools.parser(__doc__)
    parser.add_argument("--size", type=tools.positive(float), default=0.03, help="cell size")
    parser.add_argument("--steps", type=tools.positive(int), default=250, help="steps in one turn")
    args = parser.parse_args(argv)

    V_flow, V_spread = disc(args.size, True), disc(0.9 * args.size, False)
    fields, errors, seconds = {}, {}, {}
    for name, link in {"nntransfer": nntransfer_link, "dolfinx": dolfinx_link}.items():
        fields[name], errors[name], seconds[name] = solve(name, link, V_flow, V_spread, args.steps)
    tools.compare(errors, seconds)
    tools.write_vtx(args.out / "coupled_solvers.bp", list(fields.values()), 1.0)
    draw(fields, errors, V_flow, args)
    return errors


if __name__ == "__main__":
    main()
