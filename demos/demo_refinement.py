"""Adaptivity by dolfinx's own refinement, anew at each step, with three fields to carry."""

# # Refinement from a coarse mesh
#
# dolfinx refines but does not coarsen. So a mesh that follows a moving feature is refined anew from
# a coarse one at each step, and all fields move from the last mesh to the next. Most cells of the
# two are the same; the transfer matters where the mesh gets finer, and where it gets coarser.
#
# The hot spot of `demo_adaptive_heat.py` cures a resin on its way. We carry
#
# - the temperature T, in P1,
# - the dose D, the integral of T over time, in P1, and
# - the cure 1 - exp(-RATE D), advanced by its own rate law, in DG0.
#
# The solver renews T at each step. Nothing renews the other two: they keep each transfer's error.

import time

import numpy as np
import ufl
from dolfinx import fem, io, mesh
from tqdm import trange

import demo_adaptive_heat as heat
import demo_tools as tools
import dolfinx_nntransfer as nnt

RATE = 20.0
ELEMENTS = {"temperature": ("Lagrange", 1), "dose": ("Lagrange", 1), "cure": ("DG", 0)}

# ## The three transfers
#
# `nnt` takes all fields in one call, and searches once.


def by_dolfinx(new, old):
    for u, u0 in zip(new, old):
        cells, data = tools.dolfinx_data(u.function_space, u0.function_space, 1e-10)
        u.interpolate_nonmatching(u0, cells, data)
        u.x.scatter_forward()


TRANSFERS = {
    "dolfinx": by_dolfinx,
    "default": nnt.interpolate_nonmatching,
    "conserve=True": lambda new, old: nnt.interpolate_nonmatching(new, old, conserve=True),
}

# ## The next mesh
#
# The heat demo's error estimator gives a cell size on the last mesh. `nnt.evaluate` reads it at the
# midpoints of the new cells, on whichever rank they are.


def refined(coarse, sizes):
    domain = coarse
    while True:
        cells = np.arange(tools.num_cells(domain), dtype=np.int32)
        wanted = nnt.evaluate(sizes, mesh.compute_midpoints(domain, 2, cells), model=None)[:, 0]
        marked = cells[domain.h(2, cells) > 2 * wanted]
        if not tools.COMM.allreduce(len(marked)):
            return domain
        domain.topology.create_entities(1)
        edges = mesh.compute_incident_entities(domain.topology, marked, 2, 1)
        domain = mesh.refine(domain, edges)[0]


def create_fields(domain):
    return [fem.Function(fem.functionspace(domain, e), name=name) for name, e in ELEMENTS.items()]


def initial_fields(coarse, nodes):
    """The hot spot at t = 0, on a mesh that has been adapted to it three times."""
    fields = None
    for _ in range(4):
        domain = coarse if fields is None else refined(coarse, heat.mesh_sizes(fields[0], nodes))
        fields = create_fields(domain)
        tools.assign(fields[0], heat.exact(domain, fem.Constant(domain, 0.0)))
    return fields


# ## One step, and the exact fields


def advance(fields, heat_step, dt):
    T, dose, cure = fields
    added = T.copy()
    heat_step(T)
    added.x.array[:] = dt * (added.x.array + T.x.array) / 2
    dose.x.array[:] += added.x.array
    tools.assign(cure, 1 - (1 - cure) * ufl.exp(-RATE * added))


def errors_at(t, fields):
    """The relative L2 error of each field, and that of the total dose."""
    domain, times = fields[0].function_space.mesh, np.linspace(0, t, 401)[1::2, None]
    centres = 0.5 * np.cos(2 * np.pi * times), 0.5 * np.sin(2 * np.pi * times)
    dose, dx = fem.Function(fem.functionspace(domain, ("Lagrange", 3))), ufl.dx(degree=6)
    x = dose.function_space.tabulate_dof_coordinates().T
    dose.x.array[:] = t * np.exp(-50 * ((x[0] - centres[0]) ** 2 + (x[1] - centres[1]) ** 2)).mean(
        0
    )
    exact = heat.exact(domain, fem.Constant(domain, t)), dose, 1 - ufl.exp(-RATE * dose)
    errors = {u.name: tools.error_measure(u, truth, dx)() for u, truth in zip(fields, exact)}
    return errors | {"total dose": abs(tools.integrate(fields[1], dx) / (t * np.pi / 50) - 1)}


# ## The time loop
#
# All three runs use the same meshes, which follow the temperature of the last.


def solve(args):
    """Return each transfer's last fields, and its time in seconds."""
    coarse = mesh.create_rectangle(tools.COMM, [[-1, -1], [1, 1]], [12, 12])
    start = initial_fields(coarse, args.nodes)
    for transfer in TRANSFERS.values():  # Load the kernels before we time them.
        transfer([u.copy() for u in start], start)
    states, seconds = dict.fromkeys(TRANSFERS, start), dict.fromkeys(TRANSFERS, 0.0)
    for step in trange(args.steps, unit="step", disable=tools.COMM.rank != 0):
        domain = refined(coarse, heat.mesh_sizes(states["conserve=True"][0], args.nodes))
        spaces = [u.function_space for u in create_fields(domain)]
        heat_step = heat.heat_step(spaces[0], step * args.dt, args.dt)
        for name, transfer in TRANSFERS.items():
            new = [fem.Function(V, name=field) for V, field in zip(spaces, ELEMENTS)]
            clock = time.perf_counter()
            transfer(new, states[name])
            seconds[name] += time.perf_counter() - clock
            advance(new, heat_step, args.dt)
            states[name] = new
    return states, seconds


def draw(fields, errors, args):
    figure, (left, middle, right) = tools.panels(3)
    dose = fields[1]
    nodes = dose.function_space.dofmap.index_map.size_global
    tools.draw_mesh(left, dose.function_space.mesh, f"Last mesh, {nodes:,} nodes")
    tools.colorbar(tools.draw_cells(middle, dose, f"Dose at t = {args.steps * args.dt:g}"))
    for i, (name, row) in enumerate(errors.items()):
        ratios = [row[key] / errors["dolfinx"][key] for key in row]
        right.bar(np.arange(len(row)) + 0.27 * (i - 1), ratios, 0.27, label=name)
    right.set_xticks(range(len(row)), list(row))
    right.set(title="Error over that with dolfinx's transfer", ymargin=0.35)
    right.legend(ncols=3, loc="upper center", fontsize="small", columnspacing=0.8, handlelength=1)
    tools.save(figure, args.out / "refinement.png")


def main(argv=None):
    parser, count = tools.parser(__doc__), tools.positive(int)
    parser.add_argument("--nodes", type=count, default=3000, help="rough size of each mesh")
    parser.add_argument("--steps", type=count, default=100, help="time steps")
    parser.add_argument("--dt", type=tools.positive(float), default=2e-3, help="time step")
    args = parser.parse_args(argv)

    states, seconds = solve(args)
    errors = {name: errors_at(args.steps * args.dt, fields) for name, fields in states.items()}
    tools.say(f"{'error of':14}" + "".join(f"{key:>13}" for key in [*errors["dolfinx"], "seconds"]))
    for name, row in errors.items():
        cells = "".join(f"{error:13.2e}" for error in row.values())
        tools.say(f"{name:14}{cells}{seconds[name]:13.2f}")
    with io.VTKFile(tools.COMM, args.out / "refinement" / "fields.pvd", "w") as paraview:
        paraview.write_function(states["conserve=True"], args.steps * args.dt)
    draw(states["conserve=True"], errors, args)
    return errors


if __name__ == "__main__":
    main()
