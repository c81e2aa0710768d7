"""What each rank sends, solves and holds, at a fixed size per rank, as ranks are added.

    python benchmarks/scaling.py [--case NAME] [--dofs N] [--ranks N ...]

These are counts, so ranks may outnumber the cores. Time with ``mpirun ... compare.py``.
"""

import argparse
import collections
import os
import subprocess
import sys

from mpi4py import MPI

import numpy as np
from cases import CASES, WORLD, memory, print_header, print_row

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.parallel import communicators
from dolfinx_nntransfer.reconstruction import corrector

COUNTS = collections.Counter()
SEEDS = []


class CountingComm(MPI.Intracomm):
    def Isend(self, buffer, *args):
        COUNTS.update(messages=1, bytes=buffer.nbytes)
        return super().Isend(buffer, *args)


def counted(name):
    def collective(self, *args):
        COUNTS.update(collectives=1)
        return getattr(MPI.Intracomm, name)(self, *args)

    return collective


for name in "Allreduce", "allreduce", "Allgather", "allgather", "Alltoall", "bcast":
    setattr(CountingComm, name, counted(name))


def recording(grow_patches):
    def call(graph, seed_keys, seeds, *args):
        SEEDS[:] = [graph.keys[seeds]]
        return grow_patches(graph, seed_keys, seeds, *args)

    return call


def traffic(call):
    """Kilobytes, messages and collective calls of the busiest rank."""
    COUNTS.clear()
    call()
    size, *counts = (
        WORLD.allreduce(COUNTS[k], MPI.MAX) for k in ("bytes", "messages", "collectives")
    )
    return f"{size / 1e3:,.0f}", *counts


def measure(case, dofs):
    corrector.grow_patches = recording(corrector.grow_patches)
    nnt.interpolate_nonmatching(*case.functions(1000)[:2])
    v, u, _ = case.functions(dofs * WORLD.size)
    for f in v, u:
        comm = f.function_space.mesh.comm
        comm.Set_attr(communicators._keyval(), CountingComm(comm.Dup()))
    peak = WORLD.allreduce(memory(lambda: nnt.interpolate_nonmatching(v, u))[0], MPI.MAX)
    once = traffic(lambda: nnt.interpolate_nonmatching(v, u))
    seeds = np.concatenate(WORLD.allgather(SEEDS[0]))
    repeated = len(seeds) / len(np.unique(seeds)) - 1
    data = nnt.create_interpolation_data(v.function_space, u.function_space)
    again = traffic(lambda: nnt.interpolate_nonmatching(v, u, interpolation_data=data))
    print_row(WORLD.size, *once, f"{repeated:.1%}", f"{peak / 1e6:.0f}", *again)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--case", default="triangle P1", choices=CASES)
    parser.add_argument("--dofs", type=int, default=20_000, help="per rank")
    parser.add_argument("--ranks", type=int, nargs="*", default=[2, 4, 8, 16])
    args = parser.parse_args()
    if not args.ranks:
        measure(CASES[args.case], args.dofs)
        return
    columns = "kB sent", "Messages", "Collectives"
    print_header(
        "Ranks", *columns, "Repeated patches", "Peak MB", *(f"Reuse: {c}" for c in columns)
    )
    quiet = {**os.environ, "OMP_NUM_THREADS": "1", "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1"}
    for ranks in args.ranks:
        job = [sys.executable, __file__, "--case", args.case, "--dofs", str(args.dofs), "--ranks"]
        subprocess.run(["mpirun", "-n", str(ranks), *job], env=quiet, check=True)


if __name__ == "__main__":
    main()
