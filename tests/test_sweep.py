"""Seeded meshes, elements and fields: the default is not worse than ``model=None``."""

import numpy as np
import pytest
from problems import DG0, DG1, P1, P2, P3, WORLD, box, delaunay, field, mapped, peak, wall_layers

import dolfinx_nntransfer as nnt

MESHES = {
    "shaken": lambda rng, n: box("triangle", n, rng.integers(999)),
    "regular": lambda rng, n: box("quadrilateral", n + n % 2),
    "slivers": lambda rng, n: delaunay(n, rng.integers(999)),
    "graded": lambda rng, n: mapped(box("triangle", n, 1), lambda x: np.sinh(2 * x) / np.sinh(2)),
    "wall": lambda rng, n: wall_layers(
        "triangle", n, 10 ** rng.uniform(-4, -3), rng.uniform(1.1, 1.3)
    ),
    "solid": lambda rng, n: box("tetrahedron", n // 3, rng.integers(999)),
}


def fields(rng):
    angle, phase, size = rng.uniform(0, 6), rng.uniform(0, 6), 10 ** rng.uniform(-2, 1)
    centre, width = rng.uniform(0.3, 0.7, (2, 1)), rng.uniform(0.01, 0.05)

    def along(x):
        return np.cos(angle) * x[0] + np.sin(angle) * x[1] + 0.2 * x[2]

    def smooth(x):
        return np.sin(3 * along(x) + phase) * np.cos(x[1])

    def radius(x):
        return np.hypot(*(x[:2] - centre))

    return {
        "smooth": smooth,
        "front": lambda x: np.tanh((radius(x) - 0.2) / width),
        "straight kink": lambda x: smooth(x) + size * np.abs(x[1] - 0.5),
        "round kink": lambda x: smooth(x) + size * np.abs(radius(x) - 0.2),
        "jump": lambda x: smooth(x) + size * (along(x) > along(np.vstack([centre, [[0.5]]]))),
        "singular point": lambda x: radius(x) ** 0.6,
        "log law": lambda x: np.log1p(100 * np.abs(x[1]) / width),
    }


@pytest.mark.parametrize("element", [P1, P2, P3, DG0, DG1], ids=str)
@pytest.mark.parametrize("kind", MESHES)
def test_no_transfer_is_worse_than_without_the_network(kind, element):
    rng = np.random.default_rng([*kind.encode(), element[1]])
    n = 27 // max(element[1], 1)
    a, b = MESHES[kind](rng, n), MESHES[kind](rng, n + 3)
    u, v, exact = field(a, element), field(b, element), field(b, element)
    spaces, owned = (
        (v.function_space, u.function_space),
        v.function_space.dofmap.index_map.size_local,
    )
    transfers = [nnt.create_interpolation_data(*spaces, **o) for o in ({}, {"model": None})]
    for name, f in fields(rng).items():
        u.interpolate(f)
        exact.interpolate(f)
        errors = []
        for data in transfers:
            nnt.interpolate_nonmatching(v, u, interpolation_data=data)
            gaps = np.abs(v.x.array - exact.x.array)[:owned]
            errors.append(np.array([peak(gaps), WORLD.allreduce(gaps @ gaps) ** 0.5]) + 1e-10)
        assert (errors[0] / errors[1] < [2, 1.3]).all(), name
