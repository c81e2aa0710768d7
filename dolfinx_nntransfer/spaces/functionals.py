"""Dofs that are moments, as weighted sums of a field's values at points of the mesh."""

import functools
from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.spaces.basis import Basis
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.probes import cell_maps, transform_dofs
from dolfinx_nntransfer.spaces.subspaces import SubSpace
from dolfinx_nntransfer.spaces.targets import elect

# Weights formed at once: bounds the temporaries, at one Python round each.
_CHUNK = 2**18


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
    basis, (used, points, reference) = subspace.basis, _on_reference_cell(subspace.basis)
    nodes, cells, slots, _ = elect(mesh, subspace, np.arange(mesh.num_owned, dtype=np.int32))
    mesh.mesh.topology.create_entity_permutations()
    directions = value_directions(basis)
    table = np.zeros((index_map.size, used.shape[1], 4 + directions.shape[1]))
    order, step = np.argsort(cells, kind="stable"), max(_CHUNK // reference[0].size, 1)
    for start in range(0, len(order), step):
        part = order[start : start + step]
        distinct, rows = np.unique(cells[part], return_inverse=True)
        weights = np.tile(reference, (len(distinct), 1, 1, 1))
        transform_dofs(mesh, subspace, distinct, weights, dual=True)
        i, q = np.nonzero(used[slots[part]])
        cell, slot = cells[part][i], slots[part][i]
        weights = weights[rows[i], slot, q, None]
        weights = to_physical(mesh, basis, cell, basis.points[points[slot, q]], weights)[:, 0]
        x = mesh.points(basis.points, cell, points[slot, q])
        weights = weights @ (directions.T @ directions)
        table[nodes[part][i], q] = np.column_stack([np.ones(len(x)), x, weights])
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


def to_physical(
    mesh: MeshArrays, basis: Basis, cells: np.ndarray, X: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """From weights of reference values, (n, any, values), to true ones at ``X`` in ``cells``."""
    if not basis.piola or not len(cells):
        return weights.astype(np.float64)
    element = basis.element
    units = np.tile(np.eye(element.value_size, dtype=element.dtype), (len(cells), 1, 1))
    pulled = element.pull_back(units, *cell_maps(mesh, X, cells, element.dtype))
    return np.einsum("ikr,iar->ika", weights, pulled, dtype=np.float64)
