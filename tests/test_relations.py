"""What ties the components of a field together survives the limiter."""

import numpy as np
import pytest
from basix.ufl import element, quadrature_element
from problems import DG0, P1, P2, boxes, field, peak

import dolfinx_nntransfer as nnt


def phases(seed, count):
    rng = np.random.default_rng(seed)
    centres, width = rng.random((2, count, 1)), 10 ** rng.uniform(-2.2, -1)

    def f(x):
        weights = np.exp(-np.hypot(*(x[:2, None] - centres)) / width)
        return weights / weights.sum(0)

    return f


def transferred(space, f, reuse, **options):
    a, b = boxes("triangle", 14, **options)
    u, v = field(a, space, f), field(b, space)
    data = nnt.create_interpolation_data(v.function_space, u.function_space) if reuse else None
    nnt.interpolate_nonmatching(v, u, interpolation_data=data)
    return v.x.array


@pytest.mark.parametrize("seed", range(9))
def test_fractions_keep_their_sum_and_sign(seed):
    kind, count = [P1, P2, DG0][seed % 3], 2 + seed % 4
    rows = transferred((*kind, (count,)), phases(seed, count), seed % 2).reshape(-1, count)
    assert peak(np.abs(rows.sum(1) - 1)) < 1e-9
    assert peak(-rows) < (1e-12 if kind != P2 else 1e-2)  # P2 itself undershoots.


def test_fractions_in_single_precision_keep_their_sum():
    rows = transferred((*P1, (3,)), phases(0, 3), False, dtype=np.float32).reshape(-1, 3)
    assert peak(np.abs(rows.sum(1) - 1)) < 3e-6


@pytest.mark.parametrize("reuse", [False, True])
def test_a_strain_that_yields_in_places_keeps_no_trace(reuse):
    def strain(x):
        p, q = (np.maximum(0.35 - np.hypot(x[0] - a, x[1] - 0.5), 0) for a in (0.3, 0.55))
        return np.array([p, q * np.sin(9 * x[1]), -p - q * np.sin(9 * x[1])])

    rows = transferred(quadrature_element("triangle", (3,), degree=2), strain, reuse)
    assert peak(np.abs(rows.reshape(-1, 3).sum(1))) < 1e-10


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_definite_tensor_stays_definite(sign, dim, symmetric):
    def metric(x):
        direction = np.array([np.cos(3 * x[1]), np.sin(3 * x[1]), x[0]])[:dim]
        size = 1e4 * np.exp(-100 * (x[0] + 0.4 * x[1] - 0.6) ** 2)
        tensor = np.eye(dim)[..., None] + size * direction * direction[:, None]
        return sign * tensor.reshape(dim * dim, -1)

    a, b = boxes("triangle", 14)
    space = element("Lagrange", "triangle", 1, shape=(dim, dim), symmetry=symmetric or None)
    v = field(b, (*P1, (dim, dim)))
    nnt.interpolate_nonmatching(v, field(a, space, metric))
    assert peak(-np.linalg.eigvalsh(sign * v.x.array.reshape(-1, dim, dim))) < 0
