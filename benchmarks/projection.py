"""Time ``conserve=True`` beside MEDCoupling's P0P0 and dolfinx's interpolation, and print a table.

    python benchmarks/projection.py [PATTERN ...] [--dofs N ...] [--alone]

Run it on one rank, with OMP_NUM_THREADS=1. MEDCoupling is optional: ``pip install medcoupling``.
"""

import argparse
import importlib.util
from functools import partial

import numpy as np
import scipy.sparse
from cases import CASES, memory, num_dofs, print_header, print_row, seconds
from methods import dolfinx_first

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.spaces.compat import geometry_dofmap

NAMES = ["triangle DG0", "tetrahedron DG0", "triangle P1", "tetrahedron P1", "triangle P2"]
NAMES += ["tetrahedron P2", "quadrilateral Q1", "hexahedron Q1"]


def as_medcoupling(domain):
    import medcoupling as mc

    dim, cells = domain.topology.dim, geometry_dofmap(domain).astype(np.int64)
    x = domain.geometry.x[:, :dim].copy()
    flipped = np.linalg.det(x[cells[:, 1:]] - x[cells[:, :1]]) * (-1) ** dim < 0
    cells[flipped, :2] = cells[flipped, 1::-1]
    result = mc.MEDCoupling1SGTUMesh("mesh", mc.NORM_TRI3 if dim == 2 else mc.NORM_TETRA4)
    result.setCoords(mc.DataArrayDouble(x))
    result.setNodalConnectivity(mc.DataArrayInt(cells.ravel()))
    return result.buildUnstructured()


def by_medcoupling(v, u):
    """A call that projects cell values, and a list that gets its remapper."""
    import medcoupling as mc

    target, source = (as_medcoupling(w.function_space.mesh) for w in (v, u))
    values, made = mc.MEDCouplingFieldDouble(mc.ON_CELLS), []
    values.setMesh(source)
    values.setArray(mc.DataArrayDouble(u.x.array[u.function_space.dofmap.list[:, 0]].real.copy()))
    values.setNature(mc.IntensiveMaximum)

    def call():
        made[:] = [mc.MEDCouplingRemapper()]
        made[0].prepare(source, target, "P0P0")
        return made[0].transferField(values, 0.0)

    return call, made


def difference_of_weights(v, u, remapper):
    """How far the two disagree on the share of a target cell that a source cell covers."""
    starts, columns, values = nnt.mixed_mass_matrix(
        v.function_space, u.function_space
    ).getValuesCSR()
    ours = scipy.sparse.csr_array((values.real, columns, starts))
    ours = ours[v.function_space.dofmap.list[:, 0]][:, u.function_space.dofmap.list[:, 0]]
    theirs = scipy.sparse.csr_array(remapper.getCrudeCSRMatrix())
    return abs((ours - theirs) / ours.sum(1)[:, None]).max()


def measure(name, dofs, alone):
    """The cells of a row of the table."""
    v, u, _ = CASES[name].functions(dofs)
    options = {"conserve": True, "model": None} if "DG0" in name else {"conserve": True}
    one_call = partial(nnt.interpolate_nonmatching, v, u, **options)
    peak, ours = memory(one_call)[0], seconds(one_call)
    data = nnt.create_interpolation_data(v.function_space, u.function_space, **options)
    reuse = seconds(partial(nnt.interpolate_nonmatching, v, u, interpolation_data=data))
    del data
    row = [
        name,
        f"{num_dofs(v):,}",
        f"{ours:.3g}",
        f"{reuse:.3g}",
        f"{peak / num_dofs(v) / 1e3:.1f}",
    ]
    if not alone and "DG0" in name and importlib.util.find_spec("medcoupling"):
        call, made = by_medcoupling(v, u)
        theirs, apart = seconds(call), difference_of_weights(v, u, made[0])
        return *row, "MEDCoupling", f"{theirs / ours:.1f}", f"{apart:.0e}"
    if not alone and (call := dolfinx_first(v, u)):
        return *row, "dolfinx", f"{seconds(call) / ours:.1f}", ""
    return *row, "", "", ""


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""], help="parts of the cases' names")
    parser.add_argument("--dofs", type=int, nargs="+", default=[100_000], help="target sizes")
    parser.add_argument("--alone", action="store_true", help="time no other library")
    arguments = parser.parse_args()
    names = [name for name in NAMES if any(pattern in name for pattern in arguments.patterns)]
    for name in names:
        measure(name, 300, True)  # Load the kernels.
    own = "One call, s", "Reuse, s", "Peak, kB a dof"
    print_header("Case", "Dofs", *own, "Against", "Times as fast", "Weights differ by")
    for name in names:
        for dofs in arguments.dofs:
            print_row(*measure(name, dofs, arguments.alone))
