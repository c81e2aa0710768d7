"""Any function space as sub-spaces: columns of values that share one unblocked element."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from mpi4py import MPI

import numpy as np
from dolfinx.fem import FunctionSpace

from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.spaces.basis import Basis, create_basis


@dataclasses.dataclass(frozen=True, eq=False)
class SubSpace:
    """Part of a space. Its dofs form a table with a row for each *node* and ``width`` columns.

    At a point the sub-space has ``len(stored)`` values, of which number ``columns[i]`` is
    component ``components[i]`` of the whole space's flattened value.

    Attributes:
        root: The whole space.
        path: The sub-space indices that lead from there to this sub-space.
        cell_nodes: (cells, nodes per cell), ghost cells included.
        positions: (nodes, width) indices into ``u.x.array``; None if the table is that array.
        tensors: The columns, (d, d), of each 2 by 2 or 3 by 3 tensor among the values.
    """

    root: FunctionSpace
    path: tuple[int, ...]
    basis: Basis
    width: int
    components: np.ndarray
    columns: np.ndarray
    cell_nodes: np.ndarray
    positions: np.ndarray | None
    index_map: IndexMap
    tensors: list[np.ndarray] = dataclasses.field(default_factory=list)

    @functools.cached_property
    def space(self) -> FunctionSpace:
        """The sub-space of this sub-space."""
        return functools.reduce(lambda space, i: space.sub(i), self.path, self.root)

    @functools.cached_property
    def stored(self) -> np.ndarray:
        """For each of the sub-space's values, its component: the lower one if symmetric."""
        stored = np.empty(self.columns.max() + 1, int)
        stored[self.columns] = self.components
        return stored

    def read(self, array: np.ndarray, nodes: np.ndarray | slice | None = None) -> np.ndarray:
        """The rows of some nodes, by default the owned ones."""
        nodes = slice(self.index_map.owned) if nodes is None else nodes
        if self.positions is None:
            return array.reshape(-1, self.width)[nodes]
        return array.take(self.positions[nodes])

    def write(self, array: np.ndarray, nodes: np.ndarray | slice, rows: Any) -> None:
        """Set the rows of some nodes."""
        if self.positions is None:
            array.reshape(-1, self.width)[nodes] = rows
        else:
            array[self.positions[nodes]] = rows

    def global_dofs(self) -> np.ndarray:
        """The global index of each dof of the owned nodes."""
        dofmap = self.root.dofmap
        first, end = (i * dofmap.index_map_bs for i in dofmap.index_map.local_range)
        return self.read(np.arange(first, end))


class _Block(NamedTuple):
    """An element that is not mixed, within a cell's dofs and the flattened value."""

    path: tuple[int, ...]
    element: Any  # Unblocked.
    slots: np.ndarray  # (nodes per cell, block size)
    components: np.ndarray
    columns: np.ndarray
    shape: tuple[int, ...]


def create_subspaces(V: FunctionSpace, comm: MPI.Comm) -> list[SubSpace]:
    """Split a space. Parts with one nodal element share a sub-space. Collective on ``comm``."""
    groups: dict[Any, list[_Block]] = {}
    for block in _blocks(V, V.ufl_element(), (), 0, 0):
        nodal = create_basis(block.element).nodal
        groups.setdefault(block.element if nodal else block.path, []).append(block)
    return [_create_subspace(V, blocks, comm) for blocks in groups.values()]


def _blocks(
    V: FunctionSpace, element: Any, path: tuple[int, ...], slot: int, component: int
) -> Iterator[_Block]:
    if element.is_mixed:
        for i, part in enumerate(element.sub_elements):
            for block in _blocks(V, part, (*path, i), slot, component):
                yield block
                slot, component = slot + block.slots.size, component + len(block.components)
        return
    shape = element.pullback.physical_value_shape(element, V.mesh.ufl_domain())
    columns = value_columns(element, shape)
    scalar = element.sub_elements[0] if element.sub_elements else element
    count = len(create_basis(scalar).masks)
    slots = slot + np.arange(count * element.block_size).reshape(count, -1)
    yield _Block(path, scalar, slots, component + np.arange(len(columns)), columns, tuple(shape))


def value_columns(element: Any, shape: tuple[int, ...]) -> np.ndarray:
    """For each component of an element that is not mixed, the one of its values that holds it."""
    columns = np.arange(math.prod(shape))
    if element.is_symmetric and element.block_size > 1:
        i, j = np.sort(np.divmod(columns, shape[0]), axis=0)
        return j * (j + 1) // 2 + i
    return columns


def _create_subspace(V: FunctionSpace, blocks: list[_Block], comm: MPI.Comm) -> SubSpace:
    dofmap, slots = V.dofmap, np.concatenate([block.slots for block in blocks], 1)
    index_map, block_size, width = dofmap.index_map, dofmap.index_map_bs, slots.shape[1]
    index_map = IndexMap.create(comm, index_map.size_local, index_map.ghosts)
    if not blocks[0].path and not len(V.component()):
        cell_nodes, positions = np.array(dofmap.list), None
    else:  # Such dofmaps list positions in the array. A node is known by its first one.
        firsts = dofmap.list.take(slots[:, 0], 1)
        used = np.zeros(index_map.size * block_size, bool)
        used[firsts] = True
        node_at = used.cumsum(dtype=np.int32) - 1
        cell_nodes = node_at.take(firsts)
        positions = np.empty((np.count_nonzero(used), width), np.int32)
        for column in range(width):
            positions[cell_nodes, column] = dofmap.list.take(slots[:, column], 1)
        owned = int(np.count_nonzero(used[: index_map.owned * block_size]))
        nodes = IndexMap.create(comm, owned, np.empty(0))
        indices = (node_at.astype(np.int64) + nodes.start).reshape(-1, block_size)
        index_map.scatterer().update(indices)
        index_map = nodes._replace(ghosts=indices.take(positions[owned:, 0]))
    offsets = list(itertools.accumulate((block.slots.shape[1] for block in blocks), initial=0))
    return SubSpace(
        V,
        blocks[0].path,
        create_basis(blocks[0].element),
        width,
        np.concatenate([block.components for block in blocks]),
        np.concatenate([block.columns + offset for block, offset in zip(blocks, offsets)]),
        cell_nodes,
        positions,
        index_map,
        [
            (b.columns + at).reshape(b.shape)
            for b, at in zip(blocks, offsets)
            if b.shape in ((2, 2), (3, 3))
        ],
    )
