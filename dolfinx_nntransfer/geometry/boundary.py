"""The boundary of a distributed mesh, and how far the body that it stands for may lie beyond it.

The interfaces between regions count as boundary. A *ridge* is a facet of a facet.
"""

from typing import NamedTuple

import numpy as np

from dolfinx_nntransfer.geometry.keys import mix, scramble
from dolfinx_nntransfer.geometry.pullback import Cells
from dolfinx_nntransfer.jit import kernel
from dolfinx_nntransfer.parallel.groups import Groups
from dolfinx_nntransfer.parallel.index_map import IndexMap

# Neighbouring facets that turn by more than this meet in an edge of the body: twelve or more make
# a circle. Larger angles take the steps of a submesh for curves.
_SHARP = np.radians(31)
# The factor on the sag of a circular arc: room for uneven facets.
_SAFETY = 1.5


class Faces(NamedTuple):
    """The parts of a rank's cells on which the closest point of the mesh can lie."""

    cells: np.ndarray  # (n,) int32
    facets: np.ndarray  # (n,) int32: the facet of that cell, or -1 for all of it.
    masks: np.ndarray  # (n,) int32: a bit for each vertex of the face.
    sags: np.ndarray  # (n, 2): how far the body may curve beyond the facet, and off the cell.


class Parts:
    """Parts of a rank's own cells, each named by a cell and a bit for each of its vertices."""

    def __init__(self, cells: Cells, regions: np.ndarray, nodes: IndexMap) -> None:
        self._cells, self._regions, self._nodes = cells, regions, nodes
        self._indices = nodes.global_indices()
        self._keys = scramble(self._indices.astype(np.uint64))

    def groups(self, cells: np.ndarray, masks: np.ndarray) -> Groups:
        """Parts of one region with the same vertices form a group. Collective."""
        vertices, on = self._vertices(cells, masks)
        keys = (self._keys[vertices] * on).sum(1) + self._regions[cells].astype(np.uint64)
        homes = self._nodes.owners((self._indices[vertices] * on).max(1))
        return Groups(self._nodes.comm, keys, homes)

    def faces(self, whole: bool, curvature: bool) -> Faces:
        """The boundary facets and, if ``whole``, all cells. Collective.

        Without ``curvature``, the sags are left zero.
        """
        reference = self._cells.reference
        cells, facets = self._boundary()
        masks, everything = reference.members[facets], (1 << reference.corners) - 1
        all_cells = np.arange(len(self._cells.nodes) if whole else 0)
        sags = np.zeros((len(cells) + len(all_cells), 2))
        if curvature:
            sags[: len(cells), 0] = self._sags(cells, masks, reference.dim - 1)
        if curvature and whole:
            own = self._sags(all_cells, np.full_like(all_cells, everything), reference.dim)
            sags[:, 1] = np.r_[own[cells], own]
        parts = (cells, all_cells), (facets, -1), (masks, everything)
        joined = (np.r_[a, np.broadcast_to(b, len(all_cells))].astype(np.int32) for a, b in parts)
        return Faces(*joined, sags)  # type: ignore[call-arg,arg-type]

    def _vertices(self, cells: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The vertices of the cells, (n, corners), and which are on the parts."""
        corners = self._cells.reference.corners
        return self._cells.nodes[cells, :corners], (masks[:, None] >> np.arange(corners) & 1) > 0

    def _boundary(self) -> tuple[np.ndarray, np.ndarray]:
        """The cell and local index of each facet that no other cell of its region has."""
        members = self._cells.reference.members
        exposed = np.zeros(len(self._cells.nodes), np.uint8)
        _expose(self._cells, self._keys, self._regions, np.zeros_like(self._keys), exposed)
        cells = np.flatnonzero(exposed)
        rows, facets = np.nonzero(exposed[cells, None] & members == members)
        groups = self.groups(cells[rows], members[facets])
        alone = groups.reduce(np.add, np.ones(len(rows), np.int8)) == 1
        return cells[rows[alone]], facets[alone]

    def _sags(self, cells: np.ndarray, masks: np.ndarray, dim: int) -> np.ndarray:
        """How far a smooth body may be from each of these parts, which form its curve or surface.

        That is width times angle over 8, summed over the ridges at which the part turns one way.
        """
        if dim == 0:
            return np.zeros(len(cells))
        reference, x = self._cells.reference, self._cells.x
        ends = (
            reference.edges if dim == 2 else np.arange(reference.corners).repeat(2).reshape(-1, 2)
        )
        ridges = 1 << ends[:, 0] | 1 << ends[:, 1]
        part, ridge = np.nonzero(masks[:, None] & ridges == ridges)
        vertices, on = self._vertices(cells, masks)
        counts = on.sum(1, keepdims=True)
        centres = np.einsum("nj,nja->na", on / counts, x[vertices])
        start, end = (x[vertices[part, ends[ridge, i]]] for i in (0, 1))
        inward, along = centres[part] - start, _unit(end - start)
        inward -= along * np.einsum("na,na->n", along, inward)[:, None]
        widths = np.linalg.norm(inward, axis=1) * np.where(counts[part, 0] == 3, 3, 2)
        # Two unit vectors that point away from a ridge add up to 2 sin(angle / 2), into the bend.
        rows = np.c_[_unit(inward), np.ones(len(part))]
        totals = self.groups(cells[part], ridges[ridge]).reduce(np.add, rows)
        angles = np.linalg.norm(totals[:, :3], axis=1)
        widths *= (totals[:, 3] == 2) & (angles < 2 * np.sin(_SHARP / 2))
        both_ways = np.bincount(part, widths * angles, len(cells))
        net = [np.bincount(part, widths * total, len(cells)) for total in totals.T[:3]]
        return _SAFETY * (both_ways + np.linalg.norm(net, axis=0)) / 2 / 8


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-300)


@kernel
def _expose(
    cells: Cells, keys: np.ndarray, regions: np.ndarray, parity: np.ndarray, exposed: np.ndarray
) -> None:
    """Set ``exposed``, (cells,), to a bit for each vertex that is on an unpaired facet here.

    ``parity``, (nodes,), gathers a hash of each facet at its vertices, where pairs cancel.
    """
    nodes, members, corners = cells.nodes, cells.reference.members, cells.reference.corners
    for cell in range(len(nodes)):
        for mask in members:
            key = np.uint64(regions[cell])
            for j in range(corners):
                key += keys[np.uint32(nodes[cell, j])] * np.uint64(mask >> j & 1)
            for j in range(corners):
                parity[np.uint32(nodes[cell, j])] ^= mix(key) * np.uint64(mask >> j & 1)
    for cell in range(len(nodes)):
        for j in range(corners):
            exposed[cell] |= (parity[np.uint32(nodes[cell, j])] != 0) << j
