"""Seeded properties, over random elements, cells, meshes, units and rotations."""

import numpy as np
import pytest
from dolfinx import fem
from problems import CELLS, box, cliff, dimension, error, field, local_cells, mapped, peak, ripple
from scipy.stats import special_ortho_group

import dolfinx_nntransfer as nnt

SEEDS = range(15)


class Case:
    """Two meshes of the unit box, which `move` takes to other units, axes and origin."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        cell = CELLS[seed % len(CELLS)]
        self.dim = dimension(cell)
        other = rng.choice([c for c in CELLS if dimension(c) == self.dim])
        most = 5 if self.dim == 3 else 13
        self.meshes = [box(str(c), rng.integers(3, most, self.dim), seed) for c in (cell, other)]
        self.degree = int(rng.integers(1, 3 if self.dim == 3 else 4))
        self.source = str(rng.choice(["Lagrange", "DG"])), self.degree
        self.target = str(rng.choice(["Lagrange", "DG"])), int(rng.integers(1, 3))

    def functions(self, f):
        a, b = self.meshes
        return field(b, self.target), field(a, self.source, f), field(b, self.target, f)

    def move(self):
        rng, dim = self.rng, self.dim
        rotation = special_ortho_group.rvs(dim, random_state=rng) if dim > 1 else -np.eye(1)
        scale, origin = 10 ** rng.uniform(-9, 6), rng.normal(0, 10, (dim, 1))
        for m in self.meshes:
            mapped(m, lambda x: scale * (rotation @ x[:dim] + origin))


@pytest.mark.parametrize("seed", SEEDS)
def test_polynomials_of_the_source_degree_arrive_exactly(seed):
    case = Case(seed)
    factors = case.rng.normal(size=(case.degree, 4))
    v, u, exact = case.functions(lambda x: np.prod(factors[:, :3] @ x + factors[:, 3:], axis=0))
    case.move()
    nnt.interpolate_nonmatching(v, u)
    assert error(v, exact) < 1e-9


@pytest.mark.parametrize("seed", SEEDS)
def test_scaling_and_shifting_values_commutes_with_the_transfer(seed):
    case = Case(seed)
    v, u, w = case.functions(lambda x: ripple(x) + (seed % 2) * cliff(x))
    case.move()
    factor = case.rng.choice([-1, 1]) * 10 ** case.rng.uniform(-30, 30)
    shift = 10 * case.rng.normal()
    nnt.interpolate_nonmatching(v, u)
    u.x.array[:] = factor * (u.x.array + shift)
    nnt.interpolate_nonmatching(w, u)
    assert peak(np.abs(w.x.array / factor - shift - v.x.array)) < (2e-5 if seed % 2 else 1e-6)


@pytest.mark.parametrize("seed", SEEDS)
def test_reuse_gives_what_one_call_gives(seed):
    case = Case(seed)
    v, u, w = case.functions(lambda x: ripple(x) + (seed % 2) * cliff(x))
    case.move()
    nnt.interpolate_nonmatching(v, u)
    data = nnt.create_interpolation_data(w.function_space, u.function_space)
    nnt.interpolate_nonmatching(w, u, interpolation_data=data)
    assert error(w, v) < 1e-4


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if CELLS[seed % 5] != "hexahedron"])
def test_without_a_model_it_agrees_with_dolfinx(seed):
    """dolfinx picks wrong cells among warped hexahedra, and in other units."""
    case = Case(seed)
    case.source = "Lagrange", case.degree
    ours, u, theirs = case.functions(ripple)
    cells = local_cells(case.meshes[1])
    data = fem.create_interpolation_data(theirs.function_space, u.function_space, cells, 1e-12)
    theirs.interpolate_nonmatching(u, cells, data)
    case.move()
    nnt.interpolate_nonmatching(ours, u, model=None)
    assert error(ours, theirs) < 1e-8
