"""The linear transfer: ``limit=False``, the matrix and the transpose."""

from mpi4py import MPI

import numpy as np
import pytest
import ufl
from basix import LagrangeVariant
from basix.ufl import element, mixed_element, quadrature_element
from dolfinx import fem, mesh
from dolfinx.fem.petsc import assemble_matrix
from problems import DG0, P1, P2, WORLD, box, boxes, centres, field, local_cells, mapped, peak

import dolfinx_nntransfer as nnt

MIXED = mixed_element([element("P", "triangle", 2, shape=(2,)), element("DG", "triangle", 0)])
TENSOR = (*P1, (2, 2))
PAIRS = {
    "P1": (P1, P1),
    "vector": ((*P2, (2,)), (*P1, (2,))),
    "quadrature": (quadrature_element("triangle", degree=2),) * 2,
    "mixed": (MIXED, (*P1, (3,))),
    "to-mixed": ((*P1, (3,)), MIXED),
    "symmetric": ((*TENSOR, True), TENSOR),
    "RT2": (("RT", 2),) * 2,
    "Legendre": (P2, element("DG", "triangle", 1, LagrangeVariant.legendre)),
}


def noise(m, space, seed, dtype=np.float64):
    u, rng = field(m, space, dtype=dtype), np.random.default_rng([seed, WORLD.rank])
    u.x.array[:] = rng.normal(size=(len(u.x.array), u.dtype.itemsize // 8)).view(dtype)[:, 0]
    return u


def owned(u):
    return u.x.array[: u.function_space.dofmap.index_map.size_local * u.x.block_size]


def dot(u, v):
    return u.function_space.mesh.comm.allreduce(owned(u) @ owned(v))


def times(multiply, x, u, y):
    x.array[:] = owned(u)
    multiply(x, y)
    return y.array


def assert_one_linear_map(a, b, pair, **options):
    """The transfer, its transpose and the matrix agree on noise, which no limiter would pass."""
    u, weights = noise(a, pair[0], 0), noise(b, pair[1], 1)
    v, back = fem.Function(weights.function_space), u.copy()
    spaces = v.function_space, u.function_space
    data = nnt.create_interpolation_data(*spaces, limit=False, **options)
    nnt.interpolate_nonmatching(v, u, interpolation_data=data)
    data.apply_transpose(back, weights)
    # The matrix is the linear part of a transfer with a limiter and bounds too.
    bounds = (0, 1) if pair[1] == P1 else None
    A = nnt.create_interpolation_data(*spaces, bounds=bounds, **options).matrix()
    x, y = A.createVecs()
    tolerance = 1e-5 if options.get("model", True) else 1e-9  # Weights are single precision.
    assert peak(abs(times(A.mult, x, u, y) - owned(v))) < tolerance * peak(abs(owned(v)))
    gaps = times(A.multTranspose, y, weights, x) - owned(back)
    assert peak(abs(gaps)) < 1e-9 * peak(abs(owned(back)))
    assert A.getBlockSizes() == tuple(V.dofmap.index_map_bs for V in spaces)
    assert dot(back, u) == pytest.approx(dot(weights, v), abs=tolerance * dot(v, v).real)
    A.destroy()


@pytest.mark.parametrize(
    "options", [{}, {"model": None}, {"conserve": True}], ids=["network", "none", "conserve"]
)
@pytest.mark.parametrize("pair", PAIRS.values(), ids=list(PAIRS))
def test_the_transfer_the_matrix_and_the_transpose_agree(pair, options):
    assert_one_linear_map(*boxes("triangle", 8), pair, **options)


@pytest.mark.parametrize("conserve", [False, True])
@pytest.mark.parametrize("outside", ["keep", "nearest", 0.0])
@pytest.mark.parametrize("name", ["P1", "RT2"])
def test_they_agree_on_some_cells_of_a_partial_overlap(name, outside, conserve):
    a, b = boxes("triangle", 8)
    cells = local_cells(b)[centres(b)[1] < 0.6]
    mapped(b, lambda x: [x[0] + 0.4])
    assert_one_linear_map(a, b, PAIRS[name], cells=cells, outside=outside, conserve=conserve)


def test_the_transpose_takes_lists_complex_values_and_other_communicators():
    a, b = box("triangle", 6, 0), box("triangle", 7, 1, MPI.COMM_SELF)
    spaces = P1, (*P1, (2,)), ("RT", 1)
    old, weights = ([noise(m, s, i, np.complex128) for i, s in enumerate(spaces)] for m in (a, b))
    new, back = [v.copy() for v in weights], [u.copy() for u in old]
    data = nnt.create_interpolation_data(
        *([u.function_space for u in fields] for fields in (new, old)), model=None, limit=False
    )
    nnt.interpolate_nonmatching(new, old, interpolation_data=data)
    data.apply_transpose(back, weights)
    for u, v, w, z in zip(old, new, weights, back):
        assert dot(z, u) == pytest.approx(WORLD.allreduce(dot(w, v)), rel=1e-10)


@pytest.mark.parametrize("name", ["P1", "quadrature", "mixed", "RT2"])
def test_rows_sum_to_one_where_dofs_are_values_at_points(name):
    V_from, V_to = map(fem.functionspace, boxes("triangle", 12), PAIRS[name])
    gap = peak(abs(nnt.create_interpolation_data(V_to, V_from).matrix().getRowSum().array - 1))
    assert gap > 0.5 if name == "RT2" else gap < 1e-12


@pytest.mark.parametrize("conserve", [False, True])
def test_a_fill_value_is_no_part_of_the_matrix(conserve):
    V_from = fem.functionspace(box("triangle", 8), P1)
    V_to = fem.functionspace(mapped(box("triangle", 4), lambda x: [x[0] + 0.5]), DG0)
    A = nnt.create_interpolation_data(V_to, V_from, outside=3.0, conserve=conserve).matrix()
    ones, sums = A.createVecs()
    ones.set(1)
    A.mult(ones, sums)
    inside = V_to.tabulate_dof_coordinates()[: len(sums.array), 0] < 1
    assert peak(abs(sums.array - inside)) < 1e-10


def test_without_a_model_it_is_the_prolongation_of_multigrid():
    """Its Galerkin product of the fine stiffness matrix is the coarse one. The network's is not."""

    coarse = box("triangle", 8, 0)
    coarse.topology.create_entities(1)
    spaces, stiffness = [fem.functionspace(m, P1) for m in (mesh.refine(coarse)[0], coarse)], []
    for V in spaces:
        form = ufl.inner(ufl.grad(ufl.TrialFunction(V)), ufl.grad(ufl.TestFunction(V))) * ufl.dx
        stiffness.append(assemble_matrix(fem.form(form)))
        stiffness[-1].assemble()
    gaps = []
    for options in {"model": None}, {}:
        product = stiffness[0].ptap(nnt.create_interpolation_data(*spaces, **options).matrix())
        gaps.append((product - stiffness[1]).norm() / stiffness[1].norm())
    assert gaps[0] < 1e-12 < 0.01 < gaps[1]


def test_what_has_no_transpose_is_refused():
    u, v = (noise(m, P1, 0) for m in boxes("triangle", 5))
    spaces, before = (v.function_space, u.function_space), u.x.array.copy()
    with pytest.raises(ValueError, match="RBFELM would be dense"):
        nnt.create_interpolation_data(*spaces, model=nnt.RBFELM()).apply_transpose(u, v)
    data = nnt.create_interpolation_data(*spaces)
    with pytest.raises(ValueError, match="another source function space"):
        data.apply_transpose(v, u)
    v.x.array[: int(WORLD.rank == 0)] = np.inf
    with pytest.raises(ValueError, match="on_target has values that are not finite"):
        data.apply_transpose(u, v)
    assert (u.x.array == before).all()
