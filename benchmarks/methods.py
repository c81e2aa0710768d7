"""Each way of transferring a field: ours, and the peers'.

A method takes the target and the source, does any set-up that is not to be timed, and returns the
call to time. It returns None for a problem that it cannot take.
"""

import importlib.util

import numpy as np
from cases import WORLD, num_dofs
from dolfinx import fem
from problems import local_cells
from scipy.interpolate import RBFInterpolator

import dolfinx_nntransfer as nnt

# Beyond these sizes of source plus target, a peer takes minutes; by dimension.
DOLFINX_DOFS = {1: 3e6, 2: 3e6, 3: 2.5e5}
SCIPY_DOFS = 2.5e5
# VTK's number for each cell type, and its order of the vertices.
VTK_CELLS = {
    "interval": (3, [0, 1]),
    "triangle": (5, [0, 1, 2]),
    "quadrilateral": (9, [0, 1, 3, 2]),
    "tetrahedron": (10, [0, 1, 2, 3]),
    "hexahedron": (12, [0, 1, 3, 2, 4, 5, 7, 6]),
    "prism": (13, [0, 1, 2, 3, 4, 5]),
}


def one_call(**options):
    return lambda v, u: lambda: nnt.interpolate_nonmatching(v, u, **options)


def first(v, u, **options):
    def call():
        data = nnt.create_interpolation_data(v.function_space, u.function_space, **options)
        nnt.interpolate_nonmatching(v, u, interpolation_data=data)
        return data

    return call


def reuse(v, u, **options):
    data = first(v, u, **options)()
    return lambda: nnt.interpolate_nonmatching(v, u, interpolation_data=data)


def matrix(v, u):
    """Assembly from stored data, and one product."""
    data = first(v, u)()

    def call():
        A = data.matrix()
        A.mult(u.x.petsc_vec, v.x.petsc_vec)
        A.destroy()

    return call


def fit(v, u):
    """Fitting and evaluation."""
    return None if _is_mixed(v) else lambda: v.interpolate(nnt.fit(u))


def evaluate(v, u):
    if _is_mixed(v):
        return None
    surrogate = nnt.fit(u)
    return lambda: v.interpolate(surrogate)


def dolfinx_first(v, u):
    """Mixed spaces go part by part. A quadrature source, on which dolfinx crashes, goes by DG1."""
    mesh = v.function_space.mesh
    if num_dofs(v) + num_dofs(u) > DOLFINX_DOFS[mesh.topology.dim]:
        return None
    if u.function_space.ufl_element().is_quadrature:
        u = _through_gauss_points(u)
    pairs = list(zip(v.split(), u.split())) if _is_mixed(v) else [(v, u)]
    cells = local_cells(mesh)

    def call(data=None):
        spaces = [(to.function_space, of.function_space) for to, of in pairs]
        data = data or [fem.create_interpolation_data(*pair, cells, 1e-12) for pair in spaces]
        for (to, of), part in zip(pairs, data):
            to.interpolate_nonmatching(of, cells, part)
        return data

    return call


def dolfinx_reuse(v, u):
    call = dolfinx_first(v, u)
    data = call and call()
    return call and (lambda: call(data))


def _through_gauss_points(u):
    element, mesh = u.function_space.ufl_element(), u.function_space.mesh
    linear = fem.Function(fem.functionspace(mesh, ("DG", 1)))
    basis = linear.function_space.element.basix_element.tabulate(0, element.custom_quadrature()[0])
    values = u.x.array[u.function_space.dofmap.list] @ np.linalg.pinv(basis[0, :, :, 0]).T
    linear.x.array[linear.function_space.dofmap.list] = values
    return linear


def vtk(v, u):
    """The probe filter with a static cell locator, on grids that are already built."""
    if not _is_serial_p1(u) or importlib.util.find_spec("vtkmodules") is None:
        return None
    from vtkmodules import vtkCommonCore, vtkCommonDataModel, vtkFiltersCore
    from vtkmodules.util import numpy_support

    def with_points(data, x):
        points = vtkCommonCore.vtkPoints()
        points.SetData(numpy_support.numpy_to_vtk(x, deep=True))
        data.SetPoints(points)
        return data

    V = u.function_space
    kind, order = VTK_CELLS[V.mesh.topology.cell_name()]
    grid = with_points(vtkCommonDataModel.vtkUnstructuredGrid(), V.tabulate_dof_coordinates())
    cells, nodes = vtkCommonDataModel.vtkCellArray(), V.dofmap.list[:, order].ravel().astype(int)
    cells.SetData(len(order), numpy_support.numpy_to_vtkIdTypeArray(nodes, deep=True))
    grid.SetCells(kind, cells)
    grid.GetPointData().SetScalars(numpy_support.numpy_to_vtk(u.x.array, deep=True))
    to = with_points(vtkCommonDataModel.vtkPolyData(), v.function_space.tabulate_dof_coordinates())

    def call():
        grid.GetPoints().Modified()  # Or it would keep its locator from the last call.
        probe = vtkFiltersCore.vtkProbeFilter()
        probe.SetCellLocatorPrototype(vtkCommonDataModel.vtkStaticCellLocator())
        probe.SetSourceData(grid)
        probe.SetInputData(to)
        probe.Update()
        v.x.array[:] = numpy_support.vtk_to_numpy(probe.GetOutput().GetPointData().GetScalars())

    return call


def scipy(v, u):
    """Quintic splines on nearest neighbours, twice as many as a polynomial part has terms."""
    dim = u.function_space.mesh.topology.dim
    neighbors, degree = {1: (10, 4), 2: (30, 4), 3: (40, 3)}[dim]
    if not _is_serial_p1(u) or not neighbors <= num_dofs(u) <= SCIPY_DOFS - num_dofs(v):
        return None
    x, to = (f.function_space.tabulate_dof_coordinates()[:, :dim] for f in (u, v))

    def call():
        v.x.array[:] = RBFInterpolator(x, u.x.array, neighbors, kernel="quintic", degree=degree)(to)

    return call


def _is_mixed(u):
    return u.function_space.ufl_element().is_mixed


def _is_serial_p1(u):
    element = u.function_space.ufl_element()
    linear = element.family_name == "P" and element.degree == 1 and not element.discontinuous
    return WORLD.size == 1 and linear and not u.ufl_shape


METHODS = {
    "dolfinx": dolfinx_first,
    "VTK": vtk,
    "SciPy": scipy,
    "one call": one_call(),
    "first": first,
    "no model": one_call(model=None),
    "conserve": one_call(conserve=True),
    "fit": fit,
    "dolfinx reuse": dolfinx_reuse,
    "reuse": reuse,
    "matrix": matrix,
    "evaluate": evaluate,
}
