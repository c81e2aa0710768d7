"""Several fields on one mesh as one, so that they share points, patches and linear relations."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.subspaces import SubSpace


class Field(NamedTuple):
    """How the dofs of one field are laid out on this rank."""

    subspaces: list[SubSpace]
    size: int  # The length of its array,
    owned: int  # and how much of it comes before the ghosts.
    block_size: int
    shape: tuple[int, ...]  # Of a value.

    @property
    def value_size(self) -> int:
        """The number of components."""
        return sum(len(subspace.components) for subspace in self.subspaces)

    @property
    def stackable(self) -> bool:
        """Whether the dofs are values at points, so that more fields are just more columns."""
        return all(s.basis.nodal and not s.basis.constant for s in self.subspaces)


class Member(NamedTuple):
    """A field's sub-space, as some columns of a stack's."""

    field: int
    subspace: SubSpace
    columns: slice


class Stack:
    """Fields side by side, as in a mixed space whose array is theirs end to end.

    Attributes:
        members: For each sub-space of the stack, what it is made of.
        components: For each field, its components among the stack's.
    """

    def __init__(self, comm: MPI.Comm, fields: list[Field]) -> None:
        """Collective. There is one field, or all are `Field.stackable`."""
        self.size = sum(field.size for field in fields)
        self.components = _slices([field.value_size for field in fields])
        self.members: dict[SubSpace, list[Member]] = {}
        if len(fields) == 1:
            self.members = {s: [Member(0, s, slice(None))] for s in fields[0].subspaces}
            return
        parts = [(i, subspace) for i, field in enumerate(fields) for subspace in field.subspaces]
        places = _slices([field.size for field in fields])
        labels = first_equal(comm, [subspace for _, subspace in parts], _same_nodes)
        for label in sorted(set(labels)):
            group = [part for part, other in zip(parts, labels) if other == label]
            columns = _slices([subspace.width for _, subspace in group])
            members = [Member(*part, c) for part, c in zip(group, columns)]
            positions = [
                s.read(np.arange(places[i].start, places[i].stop), slice(None)) for i, s in group
            ]
            wide = dataclasses.replace(
                group[0][1],
                width=columns[-1].stop,
                components=np.hstack([s.components + self.components[i].start for i, s in group]),
                columns=np.hstack([s.columns + c.start for _, s, c in members]),
                positions=np.hstack(positions),
                tensors=[t + c.start for _, s, c in members for t in s.tensors],
            )
            self.members[wide] = members

    def join(self, arrays: list[np.ndarray]) -> np.ndarray:
        """The stack's array, from the fields'."""
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def write(
        self,
        arrays: list[np.ndarray],
        subspace: SubSpace,
        nodes: np.ndarray | slice,
        rows: np.ndarray,
    ) -> None:
        """Set some nodes of one of the stack's sub-spaces in the fields' own arrays."""
        for field, part, columns in self.members[subspace]:
            # A real field is complex here if another in the stack is.
            values = rows if arrays[field].dtype.kind == "c" else rows.real
            part.write(arrays[field], nodes, values[:, columns])


def first_equal[Item](
    comm: MPI.Comm, items: Sequence[Item], equal: Callable[[Item, Item], bool]
) -> list[int]:
    """For each item, the index of the first that equals it on every rank. Collective."""
    if len(items) == 1:
        return [0]
    table = np.eye(len(items), dtype=bool)
    for i, j in itertools.combinations(range(len(items)), 2):
        table[j, i] = equal(items[i], items[j])
    return reduce(comm, table, MPI.LAND).argmax(1).tolist()


def _same_nodes(a: SubSpace, b: SubSpace) -> bool:
    return a is b or (
        a.basis is b.basis
        and a.index_map.owned == b.index_map.owned
        and np.array_equal(a.index_map.ghosts, b.index_map.ghosts)
        and np.array_equal(a.cell_nodes, b.cell_nodes)
    )


def _slices(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
