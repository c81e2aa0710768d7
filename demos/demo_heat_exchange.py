"""Two bodies on meshes of their own, which exchange heat across a curved interface."""

# # Heat exchange
#
# A rod with a hot spot sits in the bore of a cold, insulated block. In each body
#
#     T_t = kappa div grad T,
#
# and the flux from the rod into the block is q = H (T_rod - T_block). The rod and the bore are two
# different polygons in one circle. Each step
#
# 1. reads the block's temperature on the rod's wall,
# 2. solves for the rod, which gives the flux, and
# 3. hands that flux to the block, and solves for the block.
#
# No energy leaves the two, so whatever step 3 loses or adds shows in their total.

import gmsh
import numpy as np
import ufl
from dolfinx import fem, la, mesh
from tqdm import trange

import demo_tools as tools
import dolfinx_nntransfer as nnt

RADIUS, KAPPA, H = 0.6, 0.2, 2.0

# ## The bodies
#
# Each has a temperature, and its side of the interface as a mesh of lines. Forms over the body can
# hold functions on those lines, through an entity map.


class Body:
    def __init__(self, describe, size):
        self.mesh = tools.generate(2, describe, MeshSizeMin=size, MeshSizeMax=size)
        self.V = fem.functionspace(self.mesh, ("Lagrange", 1))
        facets = mesh.locate_entities_boundary(self.mesh, 1, lambda x: np.hypot(*x[:2]) < 0.9)
        wall, self.entity_map = mesh.create_submesh(self.mesh, 1, facets)[:2]
        self.W = fem.functionspace(wall, ("Lagrange", 1))
        self.ds = ufl.ds(self.mesh, subdomain_data=mesh.meshtags(self.mesh, 1, np.sort(facets), 1))(
            1
        )

    def loads(self, flux):
        """Return a function that gives the load vector of a flux on the wall."""
        form = fem.form(flux * ufl.TestFunction(self.V) * self.ds, entity_maps=[self.entity_map])
        return lambda: assemble(form)

    def stepper(self, T, dt, conductance):
        """Return a function that takes an implicit Euler step under some loads, in place."""
        u, v = ufl.TrialFunction(self.V), ufl.TestFunction(self.V)
        rate, h = fem.Constant(self.mesh, 1 / dt), fem.Constant(self.mesh, conductance)
        a = (
            rate * u * v + KAPPA * ufl.dot(ufl.grad(u), ufl.grad(v))
        ) * ufl.dx + h * u * v * self.ds
        ksp, stored = tools.factorise(fem.form(a)), fem.form(rate * T * v * ufl.dx)
        b = fem.Function(self.V)

        def advance(loads):
            b.x.array[:] = assemble(stored) + loads
            ksp.solve(b.x.petsc_vec, T.x.petsc_vec)
            T.x.scatter_forward()

        return advance


def assemble(form):
    b = fem.assemble_vector(form)
    b.scatter_reverse(la.InsertMode.add)
    return b.array


def describe_rod():
    return gmsh.model.occ.addDisk(0, 0, 0, RADIUS, RADIUS)


def describe_block():
    gmsh.model.occ.cut([(2, gmsh.model.occ.addRectangle(-1, -1, 0, 2, 2))], [(2, describe_rod())])


# ## Three ways to hand over the flux
#
# Each returns a function that gives the block's load vector for the present flux.
#
# Interpolating the flux misses energy, as the two walls differ in length and in their nodes.
# `conserve=True` keeps its integral.


def as_a_field(block, flux, **options):
    received = fem.Function(block.W)
    data = nnt.create_interpolation_data(block.W, flux.function_space, **options)
    loads = block.loads(received)

    def hand_over():
        nnt.interpolate_nonmatching(received, flux, interpolation_data=data)
        return loads()

    return hand_over


# Or the rod's nodal loads go back the way that the temperature came, by the transpose. That
# transfer keeps a constant temperature, so its transpose keeps the sum of the loads.


def by_the_transpose(block, flux, reading):
    on_wall, on_block = fem.Function(flux.function_space), fem.Function(block.V)
    form = fem.form(flux * ufl.TestFunction(flux.function_space) * ufl.dx)

    def hand_over():
        on_wall.x.array[:] = assemble(form)
        reading.apply_transpose(on_block, on_wall)
        return on_block.x.array

    return hand_over


WAYS = {
    "interpolated": lambda block, flux, reading: as_a_field(block, flux),
    "conserve=True": lambda block, flux, reading: as_a_field(block, flux, conserve=True),
    "apply_transpose": by_the_transpose,
}

# ## The time loop


def solve(name, rod, block, steps, dt):
    """Return both temperatures, and the relative change of their energy after each step."""
    T_rod, T_block = fem.Function(rod.V, name="T"), fem.Function(block.V, name="T")
    T_rod.interpolate(lambda x: np.exp(-12 * ((x[0] - 0.3) ** 2 + (x[1] - 0.2) ** 2)))
    own, other, flux = (fem.Function(rod.W) for _ in range(3))
    trace = nnt.create_interpolation_data(rod.W, rod.V)
    reading = nnt.create_interpolation_data(rod.W, block.V, limit=False)
    rod_loads, block_loads = rod.loads(H * other), WAYS[name](block, flux, reading)
    advance_rod, advance_block = rod.stepper(T_rod, dt, H), block.stepper(T_block, dt, 0.0)
    energies = [fem.form(T * ufl.dx) for T in (T_rod, T_block)]

    def energy():
        return tools.COMM.allreduce(sum(map(fem.assemble_scalar, energies)))

    start, changes = energy(), []
    for _ in trange(steps, desc=name, unit="step", disable=tools.COMM.rank != 0):
        nnt.interpolate_nonmatching(other, T_block, interpolation_data=reading)
        advance_rod(rod_loads())
        nnt.interpolate_nonmatching(own, T_rod, interpolation_data=trace)
        flux.x.array[:] = H * (own.x.array - other.x.array)
        advance_block(block_loads())
        changes.append(abs(energy() / start - 1))
    return (T_rod, T_block), changes


def draw(fields, changes, args):
    figure, (left, middle, right) = tools.panels(3)
    top = tools.COMM.allreduce(fields[0].x.array.max(initial=0), max)
    for T in fields:
        tools.draw_mesh(left, T.function_space.mesh, "The two meshes")
        title = f"Temperature at t = {args.steps * args.dt:g}"
        cells = tools.draw_cells(middle, T, title, cmap="inferno", clim=(0, top))
    tools.colorbar(cells)
    visible = {name: np.maximum(values, 1e-16) for name, values in changes.items()}
    tools.draw_errors(right, args.dt, visible, "Relative change of the energy")
    tools.save(figure, args.out / "heat_exchange.png")


def main(argv=None):
    parser = tools.parser(__doc__)
    parser.add_argument("--size", type=tools.positive(float), default=0.04, help="the rod's cells")
    parser.add_argument("--steps", type=tools.positive(int), default=100, help="time steps")
    parser.add_argument("--dt", type=tools.positive(float), default=0.005, help="time step")
    args = parser.parse_args(argv)

    rod, block = Body(describe_rod, args.size), Body(describe_block, 2.3 * args.size)
    fields, changes = {}, {}
    for name in WAYS:
        fields[name], changes[name] = solve(name, rod, block, args.steps, args.dt)
    tools.say(f"{'flux':18}{'energy change':>14}{'heat in the block':>20}")
    heat = {name: tools.integrate(T_block, ufl.dx) for name, (_, T_block) in fields.items()}
    for name in WAYS:
        tools.say(f"{name:18}{max(changes[name]):14.1e}{heat[name]:20.6f}")
    for body, T in zip(("rod", "block"), fields["apply_transpose"]):
        tools.write_vtx(args.out / f"heat_exchange_{body}.bp", [T], args.steps * args.dt)
    draw(fields["apply_transpose"], changes, args)
    return changes, heat


if __name__ == "__main__":
    main()
