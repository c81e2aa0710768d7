"""A creep analysis that restarts on a new mesh, with its mixed field and Gauss-point history."""

# # Remeshing restart
#
# A spinning ring of incompressible, viscoelastic material (a standard linear solid) creeps
# outwards. With strain e = sym grad u, viscous strain q and pressure p, in plane strain:
#
#     stress = 2 e + 2 MU (e - q) - p I,    -div stress = x,    div u = 0,    q_t = e - q.
#
# The state is a Taylor-Hood pair (u, p) and, at Gauss points, the symmetric tensor q and the energy
# that has been dissipated. Part of the way through we replace the mesh, carry all of it over, and
# go on. dolfinx's own transfer takes neither a mixed space nor a quadrature source.

import basix.ufl
import gmsh
import numpy as np
import ufl
from dolfinx import fem, mesh
from dolfinx.fem.petsc import LinearProblem

import demo_tools as tools
import dolfinx_nntransfer as nnt

INNER, OUTER = 0.5, 1.0
MU = 2.0
DT = 0.1
DEGREE = 4
dx = ufl.dx(degree=DEGREE)

# ## The solver
#
# We model a quarter of the ring, in curved triangles. A step first updates the history from the
# last displacement, by the explicit Euler method, and then restores equilibrium.


def quarter_ring(size):
    def describe():
        occ = gmsh.model.occ
        ring, _ = occ.cut(*([(2, occ.addDisk(0, 0, 0, r, r))] for r in (OUTER, INNER)))
        occ.intersect(ring, [(2, occ.addRectangle(0, 0, 0, 2 * OUTER, 2 * OUTER))])

    return tools.generate(2, describe, MeshSizeMin=size, MeshSizeMax=size, ElementOrder=2)


def strain(u):
    return ufl.sym(ufl.grad(u))


class Ring:
    """The state on one mesh: the mixed field ``w``, and ``q`` and ``dissipated``."""

    def __init__(self, size):
        self.domain = domain = quarter_ring(size)
        cell = domain.basix_cell()
        pair = [basix.ufl.element("P", cell, 2, shape=(2,)), basix.ufl.element("P", cell, 1)]
        self.w, self.q, self.dissipated = (
            fem.Function(fem.functionspace(domain, element))
            for element in (
                basix.ufl.mixed_element(pair),
                basix.ufl.quadrature_element(cell, (2, 2), degree=DEGREE, symmetry=True),
                basix.ufl.quadrature_element(cell, degree=DEGREE),
            )
        )
        W = self.w.function_space
        (u, p), (v, r) = ufl.TrialFunctions(W), ufl.TestFunctions(W)
        stress = 2 * strain(u) + 2 * MU * (strain(u) - self.q) - p * ufl.Identity(2)
        load = ufl.dot(ufl.SpatialCoordinate(domain), v)
        self.equilibrium = LinearProblem(
            *ufl.system((ufl.inner(stress, strain(v)) - ufl.div(u) * r - load) * dx),
            u=self.w,
            bcs=[self.symmetry(axis) for axis in (0, 1)],
            petsc_options_prefix="ring_",
            petsc_options={
                "ksp_type": "preonly",
                "pc_type": "lu",
                "pc_factor_mat_solver_type": "mumps",
            },
        )

    def symmetry(self, axis):
        V = self.w.function_space.sub(0).sub(axis)
        facets = mesh.locate_entities_boundary(self.domain, 1, lambda x: np.isclose(x[axis], 0))
        return fem.dirichletbc(0.0, fem.locate_dofs_topological(V, 1, facets), V)

    def step(self):
        rate = strain(ufl.split(self.w)[0]) - self.q
        tools.assign(self.dissipated, self.dissipated + DT * 2 * MU * ufl.inner(rate, rate))
        tools.assign(self.q, self.q + DT * rate)
        self.equilibrium.solve()


# ## The restart
#
# One call takes a list of Functions, whatever their spaces. The dissipated energy must stay
# positive and keep its total, and we say so.


def restart(old, size, model):
    new = Ring(size)
    nnt.interpolate_nonmatching([new.w, new.q], [old.w, old.q], model=model)
    nnt.interpolate_nonmatching(
        new.dissipated, old.dissipated, model=model, bounds=(0, None), conserve=True
    )
    return new


# ## The exact solution
#
# The displacement is a x / |x|^2, and q is b times the strain of x / |x|^2. Free walls fix
# (1 + MU) a - MU b, and we step b as the solver steps q, so that only errors in space remain.


def errors(ring, steps):
    """The relative L2 error of each field of a ring that has taken so many steps."""
    held = (INNER * OUTER) ** 2 / 4
    a, b, energy = held / (1 + MU), 0.0, 0.0
    for _ in range(steps):
        b, energy = b + DT * (a - b), energy + DT * 4 * MU * (a - b) ** 2
        a = (held + MU * b) / (1 + MU)
    a, b, energy = (fem.Constant(ring.domain, value) for value in (a, b, energy))
    x = ufl.SpatialCoordinate(ring.domain)
    r2 = ufl.dot(x, x)
    u, p = ufl.split(ring.w)
    pairs = {
        "displacement": (u, a * x / r2),
        "pressure": (p, (r2 - INNER**2 - OUTER**2) / 2),
        "viscous strain": (ring.q, b * strain(x / r2)),
        "dissipation": (ring.dissipated, energy / r2**2),
    }
    return {name: tools.error_measure(*pair, dx)() for name, pair in pairs.items()}


# ## The analysis
#
# For comparison we also restart with `model=None`, which transfers the finite element functions
# without the network.


def draw(old, new, out):
    figure, axes = tools.panels(3)
    for ax, ring, title in zip(axes, (old, new), ("before", "after")):
        tools.draw_mesh(ax, ring.domain, f"Dissipation {title} the restart")
        points = tools.draw_points(ax, ring.dissipated)
    tools.colorbar(points)
    pressure = new.w.sub(1).collapse()
    tools.colorbar(tools.draw_cells(axes[2], pressure, "Pressure after the restart"))
    tools.save(figure, out / "remeshing_restart.png")


def main(argv=None):
    parser, size, count = tools.parser(__doc__), tools.positive(float), tools.positive(int)
    parser.add_argument("--size", type=size, default=0.08, help="cell size of the first mesh")
    parser.add_argument("--new-size", type=size, default=0.05, help="that of the second")
    parser.add_argument("--steps", type=count, default=20, help="time steps on each mesh")
    args = parser.parse_args(argv)

    old = Ring(args.size)
    old.equilibrium.solve()
    for _ in range(args.steps):
        old.step()
    new, plain = (restart(old, args.new_size, model) for model in (nnt.LocalRBFELM(), None))
    rings = {"old mesh": old, "restarted": new, "restarted, model=None": plain}
    table = {name: errors(ring, args.steps) for name, ring in rings.items()}
    energy = [tools.integrate(ring.dissipated, dx) for ring in (old, new)]
    draw(old, new, args.out)

    for _ in range(args.steps):
        new.step()
    table["at the end"] = errors(new, 2 * args.steps)

    tools.say(f"{'relative L2 error':22}" + "".join(f"{name:>16}" for name in table["old mesh"]))
    for stage, row in table.items():
        tools.say(f"{stage:22}" + "".join(f"{error:16.1e}" for error in row.values()))
    tools.say("Dissipated energy: {:.12e} before the restart, {:.12e} after".format(*energy))
    for i, name in enumerate(["displacement", "pressure"]):
        part = new.w.sub(i).collapse()
        part.name = name
        tools.write_vtx(args.out / f"remeshing_restart_{name}.bp", [part], 2 * args.steps * DT)
    return table, energy


if __name__ == "__main__":
    main()
