"""The mixed mass matrix."""

import numpy as np
import pytest
import ufl
from dolfinx import fem
from problems import (
    DG1,
    P1,
    P2,
    WORLD,
    box,
    field,
    integral,
)
from projections import owned

import dolfinx_nntransfer as nnt


@pytest.mark.parametrize(
    ("cell", "source", "target"),
    [
        ("interval", P2, DG1),
        ("quadrilateral", P1, P2),
        ("triangle", ("BDM", 1), (*P2, (2,))),
        ("tetrahedron", (*P2, (3,)), ("N2curl", 1)),
    ],
    ids=str,
)
def test_a_rough_source_against_a_linear_field(cell, source, target):
    seeds = (None, None) if cell == "quadrilateral" else (1, 2)
    a, b = box(cell, 4, seeds[0]), box(cell, 3, seeds[1])
    u = field(a, source, dtype=np.float64)
    u.x.array[:] = np.random.default_rng(WORLD.rank).normal(size=len(u.x.array))
    u.x.scatter_forward()
    size = u.function_space.value_size
    tests = [field(m, target, lambda x: 1 + 2 * x[:size] - x[0]) for m in (a, b)]
    matrix = nnt.mixed_mass_matrix(tests[1].function_space, u.function_space)
    x, y = matrix.createVecs()
    x.array[:] = owned(u)
    matrix.mult(x, y)
    expected = integral(ufl.dot(u, tests[0]), a)
    assert WORLD.allreduce(y.array @ owned(tests[1])) == pytest.approx(expected, abs=1e-13)


def test_meshes_of_different_dimensions_are_refused():
    spaces = (fem.functionspace(m, P1) for m in (box("triangle", 3), box("interval", 6)))
    with pytest.raises(ValueError, match="one dimension"):
        nnt.mixed_mass_matrix(*spaces)
