"""Dofs that are moments, as weighted sums of a field's values at points of the mesh."""

import functools
from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.dof_weights import create_dof_weights
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.subspaces import SubSpace
from dolfinx_nntransfer.spaces.targets import elect


class Functionals(NamedTuple):
    """Dof i of a field f is scales[i] times the sum over q of weights[i, q] . f(x[i, q]).

    The lengths of a node's weights sum to one. The nodes of an entity have the same points.
    """

    counts: np.ndarray  # (nodes,): how many points each uses.
    x: np.ndarray  # (nodes, most points, 3)
    weights: np.ndarray  # (nodes, most points, values), zero beyond the count.
    scales: np.ndarray  # (nodes,)
    entities: np.ndarray  # (nodes,): the least node on the same entity.


def create_functionals(
    mesh: MeshArrays, subspace: SubSpace, index_map: IndexMap, cell_nodes: np.ndarray
) -> Functionals:
    """For the nodes of a subdomain, each from its cell of least key. Collective."""
    basis, directions = subspace.basis, value_directions(subspace.basis)
    nodes, cells, slots, _ = elect(mesh, subspace, np.arange(mesh.num_owned, dtype=np.int32))
    used, points, weights = create_dof_weights(mesh, subspace, cells, slots)
    table = np.zeros((index_map.size, used.shape[1], 4 + directions.shape[1]))
    x = mesh.points(basis.points, cells.repeat(used.shape[1]), points.ravel())
    weights = weights.reshape(len(x), directions.shape[1]) @ (directions.T @ directions)
    table[nodes] = np.column_stack([used.ravel(), x, weights]).reshape(-1, *table.shape[1:])
    subspace.index_map.scatterer().accumulate(table)
    index_map.scatterer().update(table)

    entities = np.arange(index_map.size, dtype=np.int32)
    for mask in np.unique(basis.masks):
        together = cell_nodes[:, basis.masks == mask]
        entities[together] = together.min(1, keepdims=True)
    weights = table[..., 4:]
    scales = np.sqrt(np.einsum("iqa,iqa->iq", weights, weights)).sum(1)
    counts, x = table[..., 0].sum(1).astype(np.int32), np.ascontiguousarray(table[..., 1:4])
    return Functionals(counts, x, weights / scales[:, None, None], scales, entities)


def point_values(x: np.ndarray) -> Functionals:
    """Those that take a scalar's values at points, (nodes, 3)."""
    counts, ones = np.ones(len(x), np.int32), np.ones(len(x))
    entities = np.arange(len(x), dtype=np.int32)
    return Functionals(counts, x.reshape(-1, 1, 3), ones.reshape(-1, 1, 1), ones, entities)


@functools.cache
def value_directions(basis: Basis) -> np.ndarray:
    """Orthonormal rows that span the element's values, which for Regge's are symmetric."""
    size, shape = basis.element.value_size, tuple(basis.element.value_shape)
    if len(shape) == 2 and shape[0] == shape[1]:
        values = basis.tabulate(basis.points).reshape(-1, *shape)
        if np.allclose(values, values.mT, atol=1e-4):
            units = np.eye(size).reshape(*shape, size)
            rows = (units + units.transpose(1, 0, 2))[np.triu_indices(shape[0])]
            return rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return np.eye(size)
