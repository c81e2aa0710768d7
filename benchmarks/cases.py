"""The problems that the benchmarks solve, and how they are measured."""

import ctypes
import dataclasses
import gc
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

from mpi4py import MPI

import numpy as np
from basix import LagrangeVariant
from basix.ufl import element, mixed_element, quadrature_element
from dolfinx import fem

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from problems import WORLD, box, dimension, field, mapped

# A call that takes longer, in seconds, is timed only once.
PATIENCE = 1.0


def wave(x):
    return np.sin(11 * x[0] + 0.3) * np.cos(9 * x[1]) * np.cos(4 * x[2])


def waves(size):
    return lambda x: np.array([wave(x + 0.2 * i) for i in range(size)])


def stretched(x):
    """Cells at the wall are a thousand times thinner than the thickest."""
    return [x[0], np.expm1(7 * x[1]) / np.expm1(7)]


def graded(x):
    """Cells in the middle are ten times smaller than those at the walls."""
    return 0.5 + np.sinh(6 * x[:2] - 3) / (2 * np.sinh(3))


@dataclasses.dataclass(frozen=True)
class Case:
    """A smooth field on two shaken grids of the unit box."""

    cell: str
    element: object
    f: object = wave
    ratio: float = 1.15  # Target cells along an edge, per source cell.
    warp: Callable | None = None

    def functions(self, dofs):
        """Target, source and exact target; the larger space has about this many dofs."""
        dim, sample = dimension(self.cell), 8
        V = fem.functionspace(box(self.cell, sample, comm=MPI.COMM_SELF), self.element)
        size = V.dofmap.index_map.size_local * V.dofmap.index_map_bs
        # Dofs lie on a lattice whose edge has one more point than cells, for continuous elements.
        extra = V.dofmap.list.size * V.dofmap.bs > size
        step = (size ** (1 / dim) - extra) / sample
        finer = (dofs ** (1 / dim) - extra) / step
        counts = finer / max(self.ratio, 1), finer * min(self.ratio, 1)
        n = max(2, round(counts[0]))
        a, b = box(self.cell, n, 1), box(self.cell, max(2, round(counts[1])), 2)
        for m in (a, b) if self.warp else ():
            mapped(m, self.warp)
        return (
            field(b, self.element),
            field(a, self.element, self.f),
            field(b, self.element, self.f),
        )


def _cases():
    tri, tet, P1 = "triangle", "tetrahedron", ("Lagrange", 1)
    stokes = mixed_element([element("P", tri, 2, shape=(2,)), element("P", tri, 1)])
    return {
        "interval P1": Case("interval", P1),
        **{f"triangle P{k}": Case(tri, ("Lagrange", k)) for k in (1, 2, 3)},
        **{f"quadrilateral Q{k}": Case("quadrilateral", ("Lagrange", k)) for k in (1, 2)},
        **{f"tetrahedron P{k}": Case(tet, ("Lagrange", k)) for k in (1, 2, 3)},
        "hexahedron Q1": Case("hexahedron", P1),
        "prism P1": Case("prism", P1),
        "triangle P1, 3 components": Case(tri, (*P1, (3,)), waves(3)),
        "triangle Taylor-Hood": Case(tri, stokes, [waves(2), wave]),
        **{f"triangle DG{k}": Case(tri, ("DG", k)) for k in (0, 1)},
        "tetrahedron DG0": Case(tet, ("DG", 0)),
        "triangle quadrature": Case(tri, quadrature_element(tri, degree=2)),
        "tetrahedron quadrature": Case(tet, quadrature_element(tet, degree=2)),
        "triangle CR": Case(tri, ("CR", 1)),
        "quadrilateral serendipity": Case("quadrilateral", ("S", 2)),
        "triangle RT": Case(tri, ("RT", 1), waves(2)),
        "triangle RT2": Case(tri, ("RT", 2), waves(2)),
        "triangle BDM": Case(tri, ("BDM", 1), waves(2)),
        "triangle N2curl": Case(tri, ("N2curl", 1), waves(2)),
        "triangle Legendre DG1": Case(tri, element("DG", tri, 1, LagrangeVariant.legendre)),
        "quadrilateral RTCF": Case("quadrilateral", ("RTCF", 1), waves(2)),
        "triangle Regge": Case(tri, ("Regge", 1), lambda x: waves(3)(x)[[0, 1, 1, 2]]),
        "tetrahedron N1curl": Case(tet, ("N1curl", 1), waves(3)),
        "tetrahedron N1curl2": Case(tet, ("N1curl", 2), waves(3)),
        "tetrahedron RT": Case(tet, ("RT", 1), waves(3)),
        "hexahedron NCE": Case("hexahedron", ("NCE", 1), waves(3)),
        "triangle P1, graded": Case(tri, P1, warp=graded),
        "triangle P1, stretched": Case(tri, P1, warp=stretched),
        "triangle P1, 1:100": Case(tri, P1, ratio=10.3),
        "triangle P1, 100:1": Case(tri, P1, ratio=1 / 10.3),
    }


CASES = _cases()


def choose(patterns):
    """The cases whose names match any of the regular expressions."""
    return {name: case for name, case in CASES.items() if re.search("|".join(patterns), name)}


def num_dofs(u):
    dofmap = u.function_space.dofmap
    return dofmap.index_map.size_global * dofmap.index_map_bs


def relative_error(u, exact):
    """In the l2 norm of the dofs."""
    owned = slice(u.function_space.dofmap.index_map.size_local * u.x.block_size)
    parts = u.x.array[owned] - exact.x.array[owned], exact.x.array[owned]
    squares = WORLD.allreduce(np.array([np.vdot(part, part).real for part in parts]))
    return float(np.sqrt(squares[0] / squares[1]))


def seconds(call, budget=0.3):
    """The least wall time of as many calls as fit the budget; of two, unless one takes long."""
    times = []
    while not times or sum(times) < (budget if len(times) > 1 else PATIENCE):
        WORLD.Barrier()
        start = time.perf_counter()
        call()
        times.append(WORLD.allreduce(time.perf_counter() - start, MPI.MAX))
    return min(times)


def memory(call):
    """How far a call raises this rank's resident bytes: at its peak, and by its result. Linux."""

    def resident(name):
        return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    def settled():
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        return resident("VmRSS")

    before = settled()
    Path("/proc/self/clear_refs").write_text("5")
    result = call()
    used = resident("VmHWM") - before, settled() - before
    del result
    return used


def two_digits(value):
    return f"{float(f'{value:.2g}'):,.12g}"


def scientific(value):
    """A number like 1.2e-3."""
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def print_row(*cells):
    """A line of a Markdown table, from the first rank."""
    if WORLD.rank == 0:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    if WORLD.rank == 0:
        print()
    print_row(*cells)
    print_row(*["---"] * len(cells))
