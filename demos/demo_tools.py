"""Meshing, solving, measuring and drawing, as the demos share them. Most calls are collective."""

import argparse
import contextlib
from pathlib import Path

from mpi4py import MPI
from petsc4py import PETSc

import gmsh
import numpy as np
import ufl
from dolfinx import fem, io
from dolfinx.fem.petsc import assemble_matrix
from dolfinx.io.gmsh import model_to_mesh
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

COMM = MPI.COMM_WORLD


def parser(description):
    """A command line with the option that every demo has."""
    options = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    options.add_argument("--out", type=Path, default=Path("out"), help="folder for the output")
    return options


def positive(kind):
    """An argument type for counts and sizes."""

    def number(text):
        if not kind(text) > 0:
            raise argparse.ArgumentTypeError(f"must be positive, not {text}")
        return kind(text)

    return number


def say(text):
    if COMM.rank == 0:
        print(text, flush=True)


def generate(dim, describe, **mesh_options):
    """Mesh on rank 0 what ``describe()`` adds to Gmsh's model, and distribute the mesh.

    ``mesh_options`` are Gmsh's, without their prefix ``Mesh.``.
    """
    with contextlib.ExitStack() as stack:
        if COMM.rank == 0:
            gmsh.initialize(readConfigFiles=False, interruptible=False)
            stack.callback(gmsh.finalize)
            gmsh.option.setNumber("General.Terminal", 0)
            for name, value in {"MeshSizeExtendFromBoundary": 0, **mesh_options}.items():
                gmsh.option.setNumber(f"Mesh.{name}", value)
            describe()
            gmsh.model.occ.synchronize()
            gmsh.model.addPhysicalGroup(dim, [tag for _, tag in gmsh.model.getEntities(dim)])
            gmsh.model.mesh.generate(dim)
        return model_to_mesh(gmsh.model, COMM, 0, gdim=dim).mesh


def num_cells(domain):
    """How many cells this rank owns."""
    return domain.topology.index_map(domain.topology.dim).size_local


def dolfinx_data(V_to, V_from, padding):
    """The cells and the data that dolfinx's own ``interpolate_nonmatching`` takes."""
    cells = np.arange(len(V_to.dofmap.list), dtype=np.int32)
    return cells, fem.create_interpolation_data(V_to, V_from, cells, padding=padding)


def factorise(form):
    """A direct solver for the matrix of a compiled form."""
    A = assemble_matrix(form)
    A.assemble()
    ksp = PETSc.KSP().create(A.comm)
    ksp.setOperators(A)
    ksp.setType("preonly")
    ksp.getPC().setType("lu")
    ksp.getPC().setFactorSolverType("mumps")
    return ksp


def integrate(integrand, dx):
    return COMM.allreduce(fem.assemble_scalar(fem.form(integrand * dx)))


def error_measure(u, exact, dx):
    """Return a function that gives the L2 norm of u - exact, over that of the exact field."""
    forms = [fem.form(ufl.inner(field, field) * dx) for field in (u - exact, exact)]
    return lambda: np.sqrt(np.divide(*(COMM.allreduce(fem.assemble_scalar(f)) for f in forms)))


def compare(errors, seconds):
    """Print each transfer's last error and its time."""
    say(f"{'transfer':12}{'relative L2 error':>18}{'transfer time':>16}")
    for name in errors:
        say(f"{name:12}{errors[name][-1]:18.2e}{seconds[name]:14.2f} s")
    say(
        f"dolfinx's error is {errors['dolfinx'][-1] / errors['nntransfer'][-1]:.1f} times as large."
    )


def assign(u, expression):
    """Interpolate a UFL expression, which may hold ``u`` itself, and return ``u``."""
    result = fem.Function(u.function_space)
    result.interpolate(fem.Expression(expression, u.function_space.element.interpolation_points))
    u.x.array[:] = result.x.array
    u.x.scatter_forward()
    return u


def gather(u):
    """On rank 0, the points (cells, dofs, 3) of a scalar function's dofs, and its values."""
    V = u.function_space
    dofs = V.dofmap.list[: num_cells(V.mesh)]
    parts = COMM.gather((V.tabulate_dof_coordinates()[dofs], u.x.array[dofs]))
    return [np.concatenate(arrays) for arrays in zip(*parts)] if COMM.rank == 0 else (None, None)


def write_vtx(path, functions, t):
    """One time step for ParaView."""
    with io.VTXWriter(COMM, path, functions) as writer:
        writer.write(t)


def panels(count):
    figure = Figure(figsize=(3.9 * count, 3.5), layout="constrained")
    return figure, figure.subplots(1, count)


def draw_cells(ax, u, title, **style):
    """Colour each cell by a P1 function's mean. A 3D mesh is cut open at z = 0.

    ``style`` goes to Matplotlib's ``PolyCollection``, which is returned on rank 0.
    """
    corners, values = gather(u)
    if COMM.rank != 0:
        return None
    cell = u.function_space.mesh.topology.cell_name()
    if cell == "quadrilateral":
        corners = corners[:, [0, 1, 3, 2]]
    if cell == "tetrahedron":
        below = corners[:, :, 2].mean(1) < 0
        faces = [[0, 1, 2], [0, 1, 3], [0, 2, 3], [1, 2, 3]]
        corners = corners[below][:, faces].reshape(-1, 3, 3)
        values = values[below][:, faces].reshape(-1, 3)
        back_to_front = np.argsort(corners[:, :, 2].mean(1))
        corners, values = corners[back_to_front], values[back_to_front]
    style = {"array": values.mean(1), "edgecolors": "face", "linewidths": 0.8, **style}
    cells = ax.add_collection(PolyCollection(corners[:, :, :2], **style))
    ax.margins(0)
    ax.autoscale_view()
    ax.set(title=title, aspect="equal", xticks=[], yticks=[], frame_on=False)
    return cells


def draw_mesh(ax, domain, title):
    u = fem.Function(fem.functionspace(domain, ("Lagrange", 1)))
    draw_cells(ax, u, title, array=None, facecolors="white", edgecolors="black", linewidths=0.25)


def draw_points(ax, u):
    """A dot for each dof of a scalar function."""
    x, values = gather(u)
    return None if x is None else ax.scatter(x[..., 0], x[..., 1], s=4, c=values, linewidths=0)


def colorbar(drawn):
    if drawn is not None:
        drawn.figure.colorbar(drawn)


def draw_errors(ax, dt, errors, title="Relative L2 error"):
    """One curve for each name in ``errors``, which holds a value for each time step."""
    for name, values in errors.items():
        ax.semilogy(dt * np.arange(1, len(values) + 1), values, label=name)
    ax.set(title=title, xlabel="time")
    ax.grid(alpha=0.3)
    ax.legend()


def save(figure, path):
    if COMM.rank == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=90)
    say(f"Wrote {path}")
