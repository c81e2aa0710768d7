"""The three global networks as ``model=`` of a transfer, behind its correction and limiter."""

import numpy as np
import pytest
from dolfinx import mesh
from problems import (
    DG0,
    DG1,
    P1,
    P2,
    box,
    boxes,
    centres,
    cliff,
    error,
    field,
    from_arrays,
    local_cells,
    mapped,
    peak,
    plane,
    ripple,
)  # fmt: skip

import dolfinx_nntransfer as nnt

pytest.importorskip("torch")

RBF, MLP = nnt.RBFELM(), nnt.MLP((16, 16), adam_steps=100, lbfgs_steps=300)
QUICK = [nnt.RBFELM(100, 30), nnt.ELM((30, 100)), nnt.MLP((8,), 30, 60)]


def transferred(u0, target, element=P1, **options):
    u = field(target, element, dtype=u0.dtype)
    nnt.interpolate_nonmatching(u, u0, **options)
    return u


@pytest.mark.parametrize(("model", "gain"), [(RBF, 1e4), (nnt.ELM(), 1e4), (MLP, 1.5)])
def test_each_beats_plain_interpolation(model, gain):
    source, target = boxes("triangle", 16)
    u0, exact = field(source, P1, ripple), field(target, P1, ripple)
    plain, ours = (error(transferred(u0, target, model=m), exact) for m in (None, model))
    assert ours < plain / gain


@pytest.mark.parametrize("model", QUICK)
def test_a_step_stays_in_range_and_a_plane_is_exact(model):
    source, target = boxes("triangle", 14)
    step = transferred(field(source, P1, cliff), target, model=model).x.array
    assert peak(abs(step - 0.5)) < 0.5 + 1e-12
    flat = transferred(field(source, P1, plane), target, model=model)
    assert error(flat, field(target, P1, plane)) < 1e-11


@pytest.mark.parametrize(
    ("cell", "n", "element", "limit"),
    [
        ("interval", 30, P1, 1e-8),
        ("quadrilateral", 7, P2, 1e-4),
        ("triangle", 12, DG0, 2e-3),
        ("triangle", 12, DG1, 1e-3),
        ("tetrahedron", 8, P1, 1e-2),
    ],
)
def test_other_cells_and_elements(cell, n, element, limit):
    source, target = (mapped(m, lambda x: x / 2) for m in boxes(cell, n))
    u = transferred(field(source, element, ripple), target, model=RBF)
    assert error(u, field(target, P1, ripple)) < limit


@pytest.mark.parametrize("model", [RBF, nnt.ELM()])
@pytest.mark.parametrize("layers", [1, 4])
def test_swings_inside_stretched_cells_are_held_back(model, layers):
    def f(x):
        return np.sin(5 * x[0]) + x[1]

    source, target = box("triangle", (40, layers)), box("triangle", (33, 7))
    assert (
        error(transferred(field(source, P1, f), target, model=model), field(target, P1, f)) < 3e-3
    )


def test_complex_vectors_in_other_units():
    def f(x):
        y = 1e3 * (x - [[5], [5], [0]])
        return np.array([1j * ripple(y) + plane(y), 1e6 * ripple(y)])

    source, target = (mapped(m, lambda x: 5 + x[:2] / 1e3) for m in boxes("triangle", 16))
    element = ("Lagrange", 1, (2,))
    u = transferred(field(source, element, f, np.complex128), target, element, model=RBF)
    errors = abs(u.x.array - field(target, element, f, np.complex128).x.array).reshape(-1, 2)
    assert peak(errors / [1, 1e6]) < 1e-5


def test_stored_data_trains_on_the_values_of_each_call():
    source, target = boxes("triangle", 16)
    u0, u = field(source, P1), field(target, P1)
    data = nnt.create_interpolation_data(u.function_space, u0.function_space, model=RBF)
    for f in ripple, lambda x: np.exp(x[0] - 2 * x[1]):
        u0.interpolate(f)
        report = nnt.interpolate_nonmatching(u, u0, interpolation_data=data)
        assert error(u, field(target, P1, f)) < 1e-5
        assert report.error_estimate < 1e-3
    with pytest.raises(ValueError, match="dense"):
        data.matrix()


def test_each_region_has_its_own_network():
    def pieces(m):
        tags = mesh.meshtags(m, 2, local_cells(m), (centres(m)[0] > 0.5).astype(np.int32))
        u = field(m, DG1, ripple)
        u.x.array[u.function_space.dofmap.list[tags.find(1)]] += 100
        return u, tags

    (u0, tags_from), (exact, tags_to) = pieces(box("triangle", 20)), pieces(box("triangle", 26))
    u = transferred(u0, exact.function_space.mesh, DG1, model=RBF, regions=(tags_to, tags_from))
    assert peak(abs(u.x.array - exact.x.array)) < 1e-4


def test_ranks_without_cells():
    source = from_arrays("triangle", [[0, 0], [1, 0], [0, 1], [1, 1]], [[0, 1, 2], [1, 3, 2]])
    target = box("triangle", 3)
    u = transferred(field(source, P1, plane), target, model=RBF)
    assert error(u, field(target, P1, plane)) < 1e-12


def test_a_failed_fit_raises_and_leaves_the_target():
    source, target = boxes("triangle", 12)
    u = field(target, P1, plane)
    with pytest.raises(nnt.FitError, match="held-out"):
        nnt.interpolate_nonmatching(u, field(source, P1, ripple), model=nnt.RBFELM(20, 1e6))
    assert error(u, field(target, P1, plane)) == 0
