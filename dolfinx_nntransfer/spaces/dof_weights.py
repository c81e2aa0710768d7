"""How dofs that are moments weigh a field's values at the element's points in a cell."""

import functools
from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import cell_maps, transform_dofs
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# Weights formed at once: bounds the temporaries, at one Python round each.
_CHUNK = 2**18


class DofWeights(NamedTuple):
    """Dof i of a field f is the sum over q of weights[i, q] . f(points[i, q] of its cell).

    A dof uses all points of its entity, and those come first.
    """

    used: np.ndarray  # (dofs, most points)
    points: np.ndarray  # Likewise; rows of `Basis.points`.
    weights: np.ndarray  # (dofs, most points, values), zero where not used.


def create_dof_weights(
    mesh: MeshArrays, subspace: SubSpace, cells: np.ndarray, slots: np.ndarray
) -> DofWeights:
    """For dof ``slots[i]`` of ``cells[i]``. Collective, as it needs the cells' orientations."""
    basis, (used, points, reference) = subspace.basis, _on_reference_cell(subspace.basis)
    mesh.mesh.topology.create_entity_permutations()
    weights = np.empty((len(cells), *reference.shape[1:]))
    order, step = np.argsort(cells, kind="stable"), max(_CHUNK // reference[0].size, 1)
    for start in range(0, len(order), step):
        part = order[start : start + step]
        distinct, rows = np.unique(cells[part], return_inverse=True)
        own = np.tile(reference, (len(distinct), 1, 1, 1))
        transform_dofs(mesh, subspace, distinct, own, dual=True)
        own = own[rows, slots[part]]
        if mesh.cells.reference.affine:
            X = basis.points[np.zeros(len(distinct), int)]
            weights[part] = own @ pull_backs(mesh, basis, distinct, X)[rows]
        else:
            places = rows[:, None] * len(basis.points) + points[slots[part]]
            places, rows = np.unique(places, return_inverse=True)
            cell, point = np.divmod(places, len(basis.points))
            maps = pull_backs(mesh, basis, distinct[cell], basis.points[point])
            weights[part] = (own[:, :, None] @ maps[rows])[:, :, 0]
    return DofWeights(used[slots], points[slots], weights)


def reference_weights(basis: Basis) -> np.ndarray:
    """The weights of the element's dofs on the reference cell, (dofs, points, values)."""
    return basis.element.interpolation_matrix.reshape(len(basis.masks), -1, len(basis.points)).mT


@functools.cache
def _on_reference_cell(basis: Basis) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each dof, padded to one length: whether a place is used, its point and its weights."""
    weights = reference_weights(basis)
    uses = (basis.masks[:, None] == basis.masks) @ (weights != 0).any(2)
    points = np.argsort(~uses, axis=1, kind="stable")[:, : uses.sum(1).max()]
    dofs = np.arange(len(points))[:, None]
    return uses[dofs, points], points, np.ascontiguousarray(weights[dofs, points])


def pull_backs(mesh: MeshArrays, basis: Basis, cells: np.ndarray, X: np.ndarray) -> np.ndarray:
    """The maps from true values at ``X`` in ``cells`` to reference ones, (n, values, values)."""
    element = basis.element
    units = np.tile(np.eye(element.value_size, dtype=element.dtype), (len(cells), 1, 1))
    if basis.piola and len(cells):
        units = element.pull_back(units, *cell_maps(mesh, X, cells, element.dtype))
    return np.ascontiguousarray(units.mT, np.float64)
