"""The levels at which a whole field saturates, as a phase fraction does at one.

Smeared over a few cells, a step or a droplet looks like a smooth crest to its patch. Only a plateau
or a constant boundary value elsewhere shows that it may not rise.
"""

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.reconstruction.plateaus import LEVEL, SHARED
from dolfinx_nntransfer.spaces.subspaces import SubSpace


def find_ceilings(subspace: SubSpace, table: np.ndarray) -> np.ndarray:
    """The largest values of -u and of u, if SHARED nodes have them, two in one cell. Collective.

    From real values, (nodes, columns), to (columns, 2), infinite where there is none. Zero needs
    none, as signs are kept anyway.
    """
    index_map = subspace.index_map
    columns = np.ascontiguousarray(table[: index_map.size].T)
    tops, counts = np.empty((len(columns), 2)), np.zeros((2, len(columns), 2), np.int64)
    tops[:, 0], tops[:, 1] = -columns.min(1, initial=np.inf), columns.max(1, initial=-np.inf)
    tops = reduce(index_map.comm, tops, MPI.MAX)
    _count(subspace.cell_nodes, index_map.owned, columns, tops, *counts)
    nodes, joined = reduce(index_map.comm, counts)
    return np.where((nodes >= SHARED) & (joined > 0), tops, np.inf)


@kernel
def _count(
    cell_nodes: np.ndarray,
    owned: int,
    columns: np.ndarray,
    tops: np.ndarray,
    nodes: np.ndarray,
    joined: np.ndarray,
) -> None:
    """For each of ``tops``: how many owned ``nodes`` have it, and whether two of a cell do.

    The values are ``columns``, (columns, nodes).
    """
    for c in range(len(columns)):
        for side in range(2):
            values, sign = columns[c], 2.0 * side - 1
            nearly, own, every = tops[c, side] - LEVEL * (tops[c, 0] + tops[c, 1]), 0, 0
            for i in range(len(values) if tops[c, side] else 0):
                there = sign * values[i] >= nearly
                own, every = own + (there & (i < owned)), every + there
            nodes[c, side] = own
            for cell in range(len(cell_nodes) if every > 1 else 0):
                equal = 0
                for j in range(cell_nodes.shape[1]):
                    equal += sign * values[np.uint32(cell_nodes[cell, j])] >= nearly
                if equal > 1:
                    joined[c, side] = 1
                    break
