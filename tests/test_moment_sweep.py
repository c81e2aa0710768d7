"""Seeded meshes, families and two-material fields: the default is not worse than ``model=None``."""

import basix.ufl
import numpy as np
import pytest
from problems import WORLD, box, centres, dimension, field, local_cells, peak

import dolfinx_nntransfer as nnt

LEGENDRE = basix.ufl.element("DG", "triangle", 1, basix.LagrangeVariant.legendre)
# name: cell, element, cells across one material, and whether each component may jump at y = 1/2
FAMILIES = {
    "RT": ("triangle", ("RT", 1), 8, [1, 0]),
    "BDM": ("triangle", ("BDM", 1), 6, [1, 0]),
    "N1curl2": ("triangle", ("N1curl", 2), 6, [0, 1]),
    "Legendre": ("triangle", LEGENDRE, 6, [1]),
    "RTCF2": ("quadrilateral", ("RT", 2), 6, [1, 0]),
    "serendipity": ("quadrilateral", ("S", 2), 7, [0]),
    "N1curl-3D": ("tetrahedron", ("N1curl", 1), 3, [0, 1, 0]),
    "NCF": ("hexahedron", ("RT", 1), 3, [1, 0, 1]),
}


def layered(cell, half, seed):
    """A shaken mesh that follows y = 1/2."""
    m, regular = box(cell, 2 * half, seed), box(cell, 2 * half)
    m.geometry.x[np.isclose(regular.geometry.x[:, 1], 0.5), 1] = 0.5
    return m


def materials(rng, jumps):
    """Pairs of fields, below and above the interface, that the element holds together."""
    jumps, waves = np.array(jumps)[:, None], rng.normal(size=(len(jumps), 3))
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    phases, size = rng.uniform(0, 6, jumps.shape), 10 ** rng.uniform(-2, 1)
    ratio = 10 ** rng.uniform(-2, 2)

    def smooth(x):
        return np.sin(4 * waves @ x + phases) * np.cos(2 * x[0])

    def refracted(x):
        return smooth(np.array([x[0], 0.5 + (x[1] - 0.5) * min(ratio, 1 / ratio), x[2]]))

    def offset(x):
        return size * (1 + x[0]) * np.where(jumps, 1, x[1] - 0.5)

    return {
        "scaled": (smooth, lambda x: ratio**jumps * smooth(x)),
        "offset": (smooth, lambda x: smooth(x) + offset(x)),
        "refracted": (smooth, lambda x: ratio**jumps * refracted(x)),
        "nearly uniform": (lambda x: 9 + smooth(x), lambda x: ratio**jumps * (9 + smooth(x))),
    }


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", FAMILIES)
def test_no_interface_is_worse_than_without_the_network(name, seed):
    cell, element, half, jumps = FAMILIES[name]
    rng = np.random.default_rng([*name.encode(), seed])
    halves = rng.permutation([half, half + 4 - dimension(cell)])
    u, exact = (field(layered(cell, n, rng.integers(999)), element) for n in halves)
    v, spaces = exact.copy(), (exact.function_space, u.function_space)
    transfers = [nnt.create_interpolation_data(*spaces, **o) for o in ({}, {"model": None})]
    for kind, (below, above) in materials(rng, jumps).items():
        for w in u, exact:
            m = w.function_space.mesh
            w.interpolate(below)
            w.interpolate(above, local_cells(m)[centres(m)[1] > 0.5])
            w.x.scatter_forward()
        errors = []
        for data in transfers:
            nnt.interpolate_nonmatching(v, u, interpolation_data=data)
            gaps = np.abs(v.x.array - exact.x.array)[: spaces[0].dofmap.index_map.size_local]
            errors.append(np.array([peak(gaps), WORLD.allreduce(gaps @ gaps) ** 0.5]))
        assert (errors[0] / errors[1] < [2, 1.3]).all(), kind
