"""The heat equation on a new adaptive mesh at each step, with two transfers side by side."""

# # Adaptive heat equation
#
# We solve u_t - div grad u = f on [-1, 1]^d, with f such that u is a Gaussian that circles the
# origin (Example 2.2 of arXiv:2511.12402). Each time step
#
# 1. estimates the error by gradient recovery,
# 2. asks Gmsh for a new mesh that spreads this error evenly,
# 3. transfers the solution to the new mesh, and
# 4. takes a Crank-Nicolson step there.
#
# The meshes are not nested, so linear interpolation flattens the peak a little at every step. To
# see by how much, we carry two solutions over the same meshes, one for each transfer.

import time

import gmsh
import numpy as np
import ufl
from dolfinx import fem, io, la, mesh
from dolfinx.fem.petsc import LinearProblem
from tqdm import trange

import demo_tools as tools
import dolfinx_nntransfer as nnt

MODELS = {"local": nnt.LocalRBFELM, "rbf-elm": nnt.RBFELM, "elm": nnt.ELM, "mlp": nnt.MLP}

# ## The two transfers
#
# dolfinx takes two calls and a padding. `nnt.interpolate_nonmatching(u_new, u_old)` stands in for
# both; `model` is optional.


def transfers(model):
    def by_nntransfer(u_new, u_old):
        nnt.interpolate_nonmatching(u_new, u_old, model=model)

    def by_dolfinx(u_new, u_old):
        cells, data = tools.dolfinx_data(u_new.function_space, u_old.function_space, 1e-10)
        u_new.interpolate_nonmatching(u_old, cells, data)
        u_new.x.scatter_forward()

    return {"nntransfer": by_nntransfer, "dolfinx": by_dolfinx}


# ## The heat equation
#
# UFL differentiates the exact solution to give f. On the boundary the Gaussian is below 4e-6.


def exact(domain, t):
    x = ufl.SpatialCoordinate(domain)
    centre = [0.5 * ufl.cos(2 * np.pi * t), 0.5 * ufl.sin(2 * np.pi * t), 0]
    return ufl.exp(-50 * sum((x[i] - centre[i]) ** 2 for i in range(len(x))))


def heat_step(V, t, dt):
    """Return a function that advances a solution in V, in place, from t to t + dt."""
    domain = V.mesh
    middle = ufl.variable(fem.Constant(domain, t + dt / 2))
    f = ufl.diff(exact(domain, middle), middle) - ufl.div(ufl.grad(exact(domain, middle)))

    u, v, u_old = ufl.TrialFunction(V), ufl.TestFunction(V), fem.Function(V)
    F = ((u - u_old) / fem.Constant(domain, dt) - f) * v * ufl.dx(degree=4)
    F += ufl.inner(ufl.grad(u + u_old) / 2, ufl.grad(v)) * ufl.dx

    facet = domain.topology.dim - 1
    domain.topology.create_connectivity(facet, facet + 1)
    wall = fem.locate_dofs_topological(V, facet, mesh.exterior_facet_indices(domain.topology))
    g = tools.assign(fem.Function(V), exact(domain, fem.Constant(domain, t + dt)))
    problem = LinearProblem(
        *ufl.system(F),
        bcs=[fem.dirichletbc(g, wall)],
        petsc_options_prefix="heat_",
        petsc_options={"ksp_type": "cg", "pc_type": "jacobi", "ksp_rtol": 1e-10},
    )

    def advance(solution):
        u_old.x.array[:] = solution.x.array
        solution.x.array[:] = problem.solve().x.array

    return advance


# ## The error estimator
#
# Averaging the gradient of u_h round each node recovers a better gradient G. The error in a cell of
# size h is then estimated by G - grad u_h, which is about c h. Cells of size c^(-2 / (d + 2)) all
# have the same error, and we scale these sizes to a budget of nodes. First we smooth c: the fine
# cells then reach ahead of the peak, and sizes change gradually, which helps solver and transfer.

COARSEST = 0.2
SMOOTHING_SWEEPS = 8
VOLUME_PER_NODE = {2: 0.87, 3: 1.2}  # In a Gmsh mesh of size one.


def average(expression, u, sweeps=1):
    """Set a P1 function to the weighted mean of an expression round each node, and return it."""

    def assemble(form):
        b = fem.assemble_vector(form)
        b.scatter_reverse(la.InsertMode.add)
        b.scatter_forward()
        return b.array

    v, dx = ufl.TestFunction(u.function_space), ufl.dx(degree=2)
    weights = assemble(fem.form((sum(v) if v.ufl_shape else v) * dx))
    sums = fem.form(ufl.inner(expression, v) * dx)
    for _ in range(sweeps):
        u.x.array[:] = assemble(sums) / weights
    return u


def mesh_sizes(u, nodes):
    V, domain = u.function_space, u.function_space.mesh
    d = domain.topology.dim
    G = average(ufl.grad(u), fem.Function(fem.functionspace(domain, ("Lagrange", 1, (d,)))))
    c = (G - ufl.grad(u)) / ufl.CellDiameter(domain)
    density = average(ufl.inner(c, c), fem.Function(V))
    average(density, density, SMOOTHING_SWEEPS)
    density.x.array[:] **= d / (d + 2)  # From c^2 to h^-d
    density.x.array[:] *= nodes * VOLUME_PER_NODE[d] / tools.integrate(density, ufl.dx)
    h = fem.Function(V)
    h.x.array[:] = np.maximum(density.x.array, COARSEST**-d) ** (-1 / d)
    return h


# ## Remeshing
#
# Gmsh reads the sizes from the old mesh, as a background field.


def new_mesh(d, sizes=None):
    corners, h = (None, None) if sizes is None else tools.gather(sizes)

    def describe():
        if d == 2:
            gmsh.model.occ.addRectangle(-1, -1, 0, 2, 2)
        else:
            gmsh.model.occ.addBox(-1, -1, -1, 2, 2, 2)
        if sizes is not None:
            rows = np.hstack([corners.transpose(0, 2, 1).reshape(len(h), -1), h])
            view = gmsh.view.add("sizes")
            gmsh.view.addListData(view, "ST" if d == 2 else "SS", len(rows), rows.ravel())
            field = gmsh.model.mesh.field.add("PostView")
            gmsh.model.mesh.field.setNumber(field, "ViewTag", view)
            gmsh.model.mesh.field.setAsBackgroundMesh(field)

    return tools.generate(d, describe, MeshSizeMax=COARSEST, MeshSizeFromPoints=0)


def initial_condition(d, nodes):
    """The Gaussian at t = 0, on a mesh that has been adapted to it three times."""
    u = None
    for _ in range(4):
        domain = new_mesh(d, None if u is None else mesh_sizes(u, nodes))
        u = fem.Function(fem.functionspace(domain, ("Lagrange", 1)))
        tools.assign(u, exact(domain, fem.Constant(domain, 0.0)))
    return u


# ## The time loop
#
# The mesh follows the solution that `nnt` transfers. A `.pvd` file can hold a mesh for each step.


def solve(args):
    """Return each transfer's last solution, its error at each step, and its time in seconds."""
    methods = transfers(MODELS[args.model]())
    start = initial_condition(args.dim, args.nodes)
    nnt.interpolate_nonmatching(start.copy(), start)  # Load the kernels before we time them.
    solutions = dict.fromkeys(methods, start)
    errors, seconds = {name: [] for name in methods}, dict.fromkeys(methods, 0.0)

    with io.VTKFile(tools.COMM, args.out / "adaptive_heat" / "u.pvd", "w") as paraview:
        for step in trange(args.steps, unit="step", disable=tools.COMM.rank != 0):
            t = (step + 1) * args.dt
            domain = new_mesh(args.dim, mesh_sizes(solutions["nntransfer"], args.nodes))
            V = fem.functionspace(domain, ("Lagrange", 1))
            advance = heat_step(V, t - args.dt, args.dt)
            truth = exact(domain, fem.Constant(domain, t))
            for name, transfer in methods.items():
                u = fem.Function(V, name=name)
                clock = time.perf_counter()
                transfer(u, solutions[name])
                seconds[name] += time.perf_counter() - clock
                advance(u)
                solutions[name] = u
                errors[name].append(tools.error_measure(u, truth, ufl.dx(degree=4))())
            if step % 10 == 0 or step == args.steps - 1:
                paraview.write_function(list(solutions.values()), t)
    return solutions, errors, seconds


def draw(solutions, errors, args):
    figure, (left, middle, right) = tools.panels(3)
    u = solutions["nntransfer"]
    nodes = u.function_space.dofmap.index_map.size_global
    tools.draw_mesh(left, u.function_space.mesh, f"Last mesh, {nodes:,} nodes")
    tools.colorbar(tools.draw_cells(middle, u, f"Solution at t = {args.steps * args.dt:g}"))
    tools.draw_errors(right, args.dt, errors)
    tools.save(figure, args.out / f"adaptive_heat{'_3d' * (args.dim == 3)}.png")


def main(argv=None):
    parser, count = tools.parser(__doc__), tools.positive(int)
    parser.add_argument("--dim", type=int, choices=(2, 3), default=2, help="space dimension")
    parser.add_argument("--nodes", type=count, default=3000, help="rough size of each mesh")
    parser.add_argument("--steps", type=count, help="time steps; None: 200 in 2D, 20 in 3D")
    parser.add_argument(
        "--dt",
        type=tools.positive(float),
        default=1e-3,
        help="time step; with a long one the time error dominates, and the transfer matters less",
    )
    parser.add_argument("--model", choices=MODELS, default="local", help="the network")
    args = parser.parse_args(argv)
    args.steps = args.steps or {2: 200, 3: 20}[args.dim]

    solutions, errors, seconds = solve(args)
    tools.compare(errors, seconds)
    tools.say("With a longer --dt the time error dominates, and the gap narrows.")
    draw(solutions, errors, args)
    return errors


if __name__ == "__main__":
    main()
