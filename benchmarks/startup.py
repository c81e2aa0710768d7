"""Seconds until the first results of a small problem, with a cold kernel cache and a warm one.

python benchmarks/startup.py
"""

import os
import subprocess
import sys
import tempfile

SCRIPT = """
import time
from mpi4py import MPI
from dolfinx import fem, mesh

meshes = [mesh.create_unit_square(MPI.COMM_WORLD, n, n) for n in (23, 20)]
v, u = (fem.Function(fem.functionspace(m, ("Lagrange", 1))) for m in meshes)
u.interpolate(lambda x: x[0] ** 3 + x[1] ** 2)
start = time.perf_counter()
import dolfinx_nntransfer as nnt
"""
STEPS = {
    "The import and the first `interpolate_nonmatching`": "nnt.interpolate_nonmatching(v, u)",
    "Then `create_interpolation_data` and a reuse": (
        "data = nnt.create_interpolation_data(v.function_space, u.function_space)\n"
        "nnt.interpolate_nonmatching(v, u, interpolation_data=data)"
    ),
    "Then `conserve=True`": "nnt.interpolate_nonmatching(v, u, conserve=True)",
}


def run(cache):
    """The seconds up to the end of each step, in a new process."""
    steps = (f"{step}\nprint(time.perf_counter() - start)\n" for step in STEPS.values())
    command = [sys.executable, "-c", SCRIPT + "".join(steps)]
    output = subprocess.check_output(command, env={**os.environ, "NUMBA_CACHE_DIR": cache})
    return [float(line) for line in output.split()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        times = run(folder), run(folder)
    print("| Seconds, up to and including | Cold cache | Warm cache |\n|---|---|---|")
    for name, cold, warm in zip(STEPS, *times):
        print(f"| {name} | {cold:.0f} | {warm:.1f} |")
