"""P1 transfers beside preCICE's partition-of-unity RBF mapping.

    micromamba create -p PREFIX -c conda-forge precice
    python benchmarks/beside_precice.py PREFIX [--cells NAME ...]

Two participants talk over the loopback interface. preCICE's times are those of its own profiler,
for computing the mapping and for mapping the data, so they leave out all communication.
"""

import os

os.environ.setdefault("OMP_NUM_THREADS", "1")

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from cases import (
    Case,
    num_dofs,
    print_header,
    print_row,
    relative_error,
    scientific,
    seconds,
    two_digits,
)
from methods import one_call, reuse

DOFS = {"triangle": 115_000, "tetrahedron": 50_000}
# The basis function, its support radius in cells, the vertices per cluster and their overlap. Of
# some 35 settings tried, the first is the fastest whose error is near ours; the second is cheap.
SETTINGS = {
    "triangle": [
        ("compact-polynomial-c8", 100, 50, 0.15),
        ("compact-polynomial-c6", 150, 30, 0.15),
    ],
    "tetrahedron": [("gaussian", 40, 100, 0.05), ("gaussian", 30, 50, 0.15)],
}
CONFIG = """<precice-configuration>
<log enabled="0"/> <profiling mode="fundamental"/> <data:scalar name="u"/>
<mesh name="SourceMesh" dimensions="{dim}"> <use-data name="u"/> </mesh>
<mesh name="TargetMesh" dimensions="{dim}"> <use-data name="u"/> </mesh>
<participant name="Source">
  <provide-mesh name="SourceMesh"/> <write-data name="u" mesh="SourceMesh"/>
</participant>
<participant name="Target">
  <provide-mesh name="TargetMesh"/> <receive-mesh name="SourceMesh" from="Source"/>
  <read-data name="u" mesh="TargetMesh"/>
  <mapping:rbf-pum-direct direction="read" from="SourceMesh" to="TargetMesh" constraint="consistent"
      vertices-per-cluster="{vertices}" relative-overlap="{overlap}" project-to-input="0">
    <basis-function:{basis} support-radius="{radius}"/>
  </mapping:rbf-pum-direct>
</participant>
<m2n:sockets acceptor="Source" connector="Target" network="lo"/>
<coupling-scheme:serial-explicit>
  <participants first="Source" second="Target"/>
  <max-time-windows value="4"/> <time-window-size value="1"/>
  <exchange data="u" mesh="SourceMesh" from="Source" to="Target"/>
</coupling-scheme:serial-explicit>
</precice-configuration>"""


def waves(x):
    return np.sin(5 * np.pi * x[0]) * np.sin(5 * np.pi * x[1]) * np.cos(2 * np.pi * x[2])


def precice(prefix, v, u, basis, radius, vertices, overlap):
    """Fill v from u. Returns the seconds for the set-up with a transfer, and for another."""
    dim = u.function_space.mesh.topology.dim
    radius /= num_dofs(u) ** (1 / dim)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        settings = dict(dim=dim, basis=basis, radius=radius, vertices=vertices, overlap=overlap)
        (folder / "config.xml").write_text(CONFIG.format(**settings))
        for role, f in ("Source", u), ("Target", v):
            x = f.function_space.tabulate_dof_coordinates()[:, :dim].copy()
            np.savez(folder / role, x=x, values=f.x.array * (f is u))
        command = [
            prefix / "bin/python",
            Path(__file__).resolve().with_name("precice_participant.py"),
        ]
        with subprocess.Popen([*command, "Source"], cwd=folder) as source:
            try:
                subprocess.run([*command, "Target"], cwd=folder, check=True)
            finally:
                source.kill()
        v.x.array[:] = np.load(folder / "Target.npy")
        return mapping_times(next(folder.glob("precice-profiling/Target*")))


def mapping_times(path):
    """From a profile of preCICE 3.3, whose lines name, begin and end events, in microseconds."""
    text = path.read_text()
    number = re.search(r"^N(\d+):mapping$", text, re.MULTILINE)[1]
    stamps = np.array(re.findall(rf"^[BE]{number}:(\d+)$", text, re.MULTILINE), float)
    times = 1e-6 * (stamps[1::2] - stamps[::2])
    return times[0], times[1:-1].min()  # Nothing is mapped after the last window.


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prefix", type=Path, help="of an environment that has preCICE")
    parser.add_argument("--cells", nargs="+", default=list(DOFS), choices=DOFS)
    args = parser.parse_args()
    print_header("P1", "Dofs", "Method", "One call, ms", "Reuse, ms", "Relative error")
    for cell in args.cells:
        v, u, exact = Case(cell, ("Lagrange", 1), waves, 1.13).functions(DOFS[cell])

        def report(method, times, cell=cell, v=v, exact=exact):
            figures = (two_digits(1e3 * time) for time in times)
            error = scientific(relative_error(v, exact))
            print_row(cell, f"{num_dofs(v):,}", method, *figures, error)

        for settings in SETTINGS[cell]:
            times = precice(args.prefix.resolve(), v, u, *settings)
            report("preCICE " + ", ".join(map(str, settings)), times)
        one_call()(v, u)()  # Load the kernels.
        report("the default", [seconds(method(v, u)) for method in (one_call(), reuse)])


if __name__ == "__main__":
    main()
