"""Meshes, fields, measures and pictures that the paper's examples share."""

import argparse
import re
import time
from pathlib import Path

from mpi4py import MPI

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from PIL import Image
from scipy.spatial import Delaunay

import dolfinx_nntransfer as nnt

COMM = MPI.COMM_WORLD
COLUMNS = "Paper's MAE", "Paper's RL2", "MAE", "RL2", "CPU seconds"


def waves(x):
    return np.sin(5 * np.pi * x[0]) * np.sin(5 * np.pi * x[1])


def peak(x):
    return np.exp(-50 * ((x[0] - 0.5) ** 2 + x[1] ** 2))


def parser(description):
    """The options of every example."""
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--out", type=Path, default=Path("out"), help="where pictures go")
    return options


def from_arrays(x, cells):
    """A mesh of intervals or triangles from arrays that every rank holds."""
    cell = "interval" if x.shape[1] == 1 else "triangle"
    domain = ufl.Mesh(basix.ufl.element("Lagrange", cell, 1, shape=(x.shape[1],)))
    mine = slice(None if COMM.rank == 0 else 0)
    return mesh.create_mesh(COMM, cells[mine].astype(np.int64), domain, x[mine])


def uniform_mesh(nodes=100):
    """The target of all examples: a regular mesh of [-1, 1]^2."""
    return mesh.create_rectangle(COMM, [[-1, -1], [1, 1]], [nodes - 1, nodes - 1])


def quasi_uniform_mesh(inner=2500, side=100, sweeps=4):
    """Random nodes in [-1, 1]^2, evened out by moving each to the mean of its neighbours."""
    t = np.linspace(-1, 1, side)[:-1]
    one = np.ones_like(t)
    x = np.vstack([np.c_[t, -one], np.c_[one, t], np.c_[-t, one], np.c_[-one, -t]])
    x = np.vstack([np.random.default_rng(0).uniform(-1, 1, (inner, 2)), x])
    for _ in range(sweeps):
        starts, neighbours = Delaunay(x).vertex_neighbor_vertices
        x[:inner] = (np.add.reduceat(x[neighbours], starts[:-1]) / np.diff(starts)[:, None])[:inner]
    return from_arrays(x, Delaunay(x).simplices)


def graded_mesh(finest=0.0098):
    """[-1, 1]^2, refined round the peak as an adaptive solver would. Needs Gmsh."""
    import gmsh
    from dolfinx.io.gmsh import model_to_mesh

    def size(dim, tag, x, y, z, lc):
        return min(0.23, finest + 0.45 * max(0, np.hypot(x - 0.5, y) - 0.22))

    gmsh.initialize()
    gmsh.option.setNumber("General.Terminal", 0)
    gmsh.option.setNumber("Mesh.MeshSizeExtendFromBoundary", 0)
    square = gmsh.model.occ.addRectangle(-1, -1, 0, 2, 2)
    gmsh.model.occ.synchronize()
    gmsh.model.addPhysicalGroup(2, [square], 1)
    gmsh.model.mesh.setSizeCallback(size)
    gmsh.model.mesh.generate(2)
    domain = model_to_mesh(gmsh.model, COMM, 0, gdim=2).mesh
    gmsh.finalize()
    return domain


def function(domain, f=None):
    """A P1 function, with the nodal values of f if given."""
    u = fem.Function(fem.functionspace(domain, ("Lagrange", 1)), dtype=np.float64)
    if f is not None:
        u.interpolate(f)
    return u


def gathered(u):
    """The nodes (3, n) and values of a P1 function, on every rank."""
    owned = u.function_space.dofmap.index_map.size_local
    rows = np.c_[u.function_space.tabulate_dof_coordinates(), u.x.array][:owned]
    rows = np.vstack(COMM.allgather(rows)).T
    return rows[:3], rows[3]


def errors(u, f):
    """The mean absolute error (MAE) and the relative l2 error (RL2) at the nodes."""
    x, values = gathered(u)
    return abs(values - f(x)).mean(), np.linalg.norm(values - f(x)) / np.linalg.norm(f(x))


def by_dolfinx(u_new, u_old):
    """A function that repeats dolfinx's own transfer, piecewise linear here."""
    V = u_new.function_space
    cell_map = V.mesh.topology.index_map(V.mesh.topology.dim)
    cells = np.arange(cell_map.size_local + cell_map.num_ghosts, dtype=np.int32)
    data = fem.create_interpolation_data(V, u_old.function_space, cells, padding=1e-10)
    return lambda: u_new.interpolate_nonmatching(u_old, cells, data)


def compare(title, u_old, f, networks, target, paper):
    """Transfer to the target with each network, the default and dolfinx, and print a table.

    ``networks`` maps a name to a function that fits ``u_old``, and ``paper`` maps names to the
    published MAE and RL2. Returns each name's result.
    """
    methods = {name: lambda u, fit=fit: u.interpolate(fit(u_old)) for name, fit in networks.items()}
    baselines = {
        "fit(u)": lambda u: u.interpolate(nnt.fit(u_old)),
        "default transfer": lambda u: nnt.interpolate_nonmatching(u, u_old),
        "dolfinx": lambda u: by_dolfinx(u, u_old)(),
    }
    warm_up(u_old)
    heading(f"{title}, {u_old.function_space.dofmap.index_map.size_global:,} nodes", *COLUMNS)
    results = {}
    for name, method in (methods | baselines).items():
        results[name], start = function(target), time.process_time()
        method(results[name])
        seconds = time.process_time() - start
        row(name, *paper.get(name, ("", "")), *errors(results[name], f), f"{seconds:.2f}")
    return results


def warm_up(u):
    """Load torch and the compiled kernels, so that they do not count in the times."""
    v = function(u.function_space.mesh)
    for model in nnt.LocalRBFELM(), nnt.RBFELM(2, 1):
        v.interpolate(nnt.fit(u, model, check=False))
    nnt.interpolate_nonmatching(v, u)
    data = nnt.create_interpolation_data(v.function_space, u.function_space)
    nnt.interpolate_nonmatching(v, u, interpolation_data=data)


def heading(*names):
    """Start a Markdown table."""
    say("")
    row(*names)
    say("|---" * len(names) + "|")


def row(*cells):
    say(f"| {' | '.join(map(text, cells))} |")


def text(cell):
    """A string as it is, and a number like 1.2e-3."""
    return cell if isinstance(cell, str) else re.sub(r"e\+?(-?)0?", r"e\1", f"{cell:.1e}")


def say(line):
    if COMM.rank == 0:
        print(line, flush=True)


def panels(count):
    """A figure and its axes."""
    figure = Figure(figsize=(2.7 * count, 2.6), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False).ravel()


def draw(u_old, f, results, path, history=None):
    """The samples, the main results' errors and, if given, a loss history."""
    results = {name: u for name, u in results.items() if "(" not in name}
    figure, axes = panels(1 + len(results) + bool(history))
    x, values = gathered(u_old)
    axes[0].scatter(*x[:2], c=values, s=3, linewidths=0)
    axes[0].set(title="samples", aspect="equal", xlim=(-1, 1), ylim=(-1, 1))
    for ax, (name, u) in zip(axes[1:], results.items()):
        x, values = gathered(u)
        error = abs(values - f(x)).clip(1e-16)
        image = ax.tripcolor(*x[:2], error, norm=LogNorm(1e-14, 1), cmap="magma")
        ax.set(title=name, aspect="equal", xlim=(-1, 1), ylim=(-1, 1), xticks=[], yticks=[])
    figure.colorbar(image, ax=axes[len(results)], label="absolute error", shrink=0.8)
    done = 0
    for stage, losses in (history or {}).items():
        axes[-1].semilogy(done + np.arange(len(losses)), losses, label=stage, linewidth=0.7)
        axes[-1].set(title="loss / variance", xlabel="evaluations")
        axes[-1].legend()
        done += len(losses)
    save(figure, path)


def save(figure, path):
    """Write a PNG with 256 colours, which keeps it small."""
    if COMM.rank == 0:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=80)
        with Image.open(path) as image:
            image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(path)
