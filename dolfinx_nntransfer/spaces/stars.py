"""Passing values between cells and the vertices or nodes that they share, across ranks."""

import numpy as np

from dolfinx_nntransfer.geometry.adjacency import AdjacencyList, span
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.index_map import IndexMap
from dolfinx_nntransfer.spaces.meshes import MeshArrays


class Incidence:
    """Some cells against their items. Values have the shape (columns, cells or local items).

    Each pass takes the sum of what it meets, or the ``largest``.
    """

    def __init__(self, items: np.ndarray, index_map: IndexMap) -> None:
        """From (cells, items per cell). Collective."""
        self._items, self.size = np.ascontiguousarray(items, np.int32), index_map.size
        self._scatterer = index_map.scatterer()

    def to_cells(self, values: np.ndarray, largest: bool = False) -> np.ndarray:
        """From each cell's items."""
        return gather(self._items, values, largest)

    def to_items(self, values: np.ndarray, largest: bool = False) -> np.ndarray:
        """From each item's cells, on all ranks. Collective."""
        result = np.full((len(values), self.size), -np.inf if largest else 0.0)
        _scatter(self._items, np.ascontiguousarray(values), largest, result)
        scatterer = self._scatterer
        arrived = scatterer.exchange.forward(result.T[scatterer.items])
        (np.maximum if largest else np.add).at(result.T, scatterer.owned, arrived)
        result.T[scatterer.items] = scatterer.exchange.backward(result.T[scatterer.owned])
        return result


def create_stars(mesh: MeshArrays, cells: np.ndarray | slice) -> Incidence:
    """Some cells against their vertices. Collective."""
    return Incidence(mesh.cells.nodes[cells, : mesh.cells.reference.corners], mesh.node_index_map)


def gather(items: np.ndarray, values: np.ndarray, largest: bool) -> np.ndarray:
    """The sum or the largest of each row's items, from (columns, items) to (columns, rows)."""
    result = np.empty((len(values), len(items)))
    _gather(items, np.ascontiguousarray(values), largest, result)
    return result


def raise_to_largest(
    rows: np.ndarray, lists: AdjacencyList, values: np.ndarray, result: np.ndarray
) -> None:
    """Raise ``result[:, rows[i]]`` to the largest of the values of the items in list i."""
    _raise_to_largest(rows, lists, np.ascontiguousarray(values), result)


@kernel
def _gather(items: np.ndarray, values: np.ndarray, largest: bool, result: np.ndarray) -> None:
    for c in range(len(values)):
        for i in range(len(items)):
            total = values[c, np.uint32(items[i, 0])]
            for j in range(1, items.shape[1]):
                value = values[c, np.uint32(items[i, np.uint32(j)])]
                total = max(total, value) if largest else total + value
            result[c, i] = total


@kernel
def _scatter(items: np.ndarray, values: np.ndarray, largest: bool, result: np.ndarray) -> None:
    for c in range(len(values)):
        for i in range(len(items)):
            for j in range(items.shape[1]):
                item, value = np.uint32(items[i, j]), values[c, i]
                result[c, item] = (
                    max(result[c, item], value) if largest else result[c, item] + value
                )


@kernel
def _raise_to_largest(
    rows: np.ndarray, lists: AdjacencyList, values: np.ndarray, result: np.ndarray
) -> None:
    for c in range(len(values)):
        for i in range(len(rows)):
            largest = result[c, rows[i]]
            for at in span(lists, i):
                largest = max(largest, values[c, np.uint32(lists.items[at])])
            result[c, rows[i]] = largest
