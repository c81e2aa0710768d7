"""The range that the source allows at each node of a projection's target.

A *range* of c columns is an array of 2 c rows: minus each low end, then each high end. So the union
of ranges is their maximum.
"""

import math

from mpi4py import MPI

import basix
import numpy as np

from dolfinx_nntransfer.methods.enrichment import Field
from dolfinx_nntransfer.methods.supermesh import Supermesh
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.lattices import Lattice
from dolfinx_nntransfer.spaces.pieces import Pieces
from dolfinx_nntransfer.spaces.stars import Incidence, create_stars, gather
from dolfinx_nntransfer.spaces.subspaces import SubSpace

# A smooth peak may rise by this share of the least variation round any vertex near it. Less
# flattens peaks; more lets narrow fronts overshoot.
_HEADROOM = 0.25
# A least variation below this share of the whole variation nearby marks a plateau.
_PLATEAU = 0.02
# Round a smooth peak the variation grows by more than this with one more ring; in noise it cannot.
_GROWTH = 1.3
# At a smooth field's extreme, the least variation times the range is a quarter or more of the
# steepest variation squared. Below this share it is a ripple behind a front, and may not grow.
_CURVED = 0.08
# Boundary values within this share of the field's size are one constant.
_ROUNDING = 1e-13


def as_ranges(values: np.ndarray) -> np.ndarray:
    """The range of each row of a table."""
    columns = values.reshape(len(values), math.prod(values.shape[1:])).T
    return np.concatenate([-columns, columns])


def widths(ranges: np.ndarray) -> np.ndarray:
    """High minus low, twice over, so that it lines up with the ranges."""
    return ranges + np.roll(ranges, len(ranges) // 2, axis=0)


class SourceRanges:
    """The range of a source sub-space in each piece. Every call is collective.

    It is that of the cell's nodes and of the network's field, as far as the neighbours' nodes bear
    that out. Smooth peaks get headroom; jumps, plateaus and noise get none. A sign is kept,
    and so is the whole range of a field with a front.
    """

    def __init__(self, lattice: Lattice, source: SubSpace, skin: Pieces | None) -> None:
        """The source's ``skin`` is needed if it has nodes, but not at the vertices."""
        mesh, self._cells = lattice.pieces.mesh, lattice.pieces.cells
        self._comm, self._stars = mesh.comm, create_stars(mesh, slice(mesh.num_owned))
        per_cell = lattice.numbers.size // mesh.num_owned if mesh.num_owned else 1
        self._points = lattice.numbers.reshape(mesh.num_owned, per_cell)
        self._nodes = source.cell_nodes[: mesh.num_owned] if source.basis.nodal else None
        # Where the nodes stop short of the boundary, the field goes on beyond them. Within cells of
        # one value, that is the network's doing, which has been limited.
        self._goes_on, self._constant = (
            np.zeros(mesh.num_owned, bool),
            source.basis.superdegree == 0,
        )
        if skin is not None:
            walls = Incidence(skin.nodes, mesh.node_index_map).to_items(
                np.ones((1, len(skin.cells)))
            )
            self._goes_on = self._stars.to_cells(walls)[0] > 0

    def __call__(self, field: Field) -> np.ndarray:
        """For the pieces."""
        stars, inner = self._stars, gather(self._points, as_ranges(field.values), True)
        own = inner if self._nodes is None else gather(self._nodes, as_ranges(field.table), True)
        count, at_vertices = len(own) // 2, stars.to_items(own, True)
        near = stars.to_cells(np.vstack([at_vertices, -widths(at_vertices)[:count]]), True)
        wide = stars.to_cells(stars.to_items(near, True), True)
        least, whole = -wide[2 * count :], wide[:count] + wide[count : 2 * count]
        varied = (least - _PLATEAU * whole).clip(0)
        growing = whole - _GROWTH * (near[:count] + near[count : 2 * count])
        headroom = _HEADROOM * np.minimum(varied, growing.clip(0))
        if len(walls := np.flatnonzero(self._goes_on)):
            further = np.tile(varied[:, walls], (2, 1)) / _HEADROOM
            near[: 2 * count, walls] += np.inf if self._constant else further
        ranges = np.minimum(inner, near[: 2 * count])
        ranges = np.maximum(ranges, own) + np.vstack([headroom, headroom])
        largest = np.vstack([own.max(1, initial=-np.inf), widths(at_vertices).max(1, initial=0)])
        extremes, steepest = reduce(self._comm, largest, MPI.MAX)[:, :, None]
        curved = _CURVED * steepest * (steepest / np.maximum(widths(extremes), 1e-300))
        held = (np.vstack([least, least]) < curved) & ~self._goes_on
        np.minimum(ranges, extremes, out=ranges, where=held)
        np.minimum(ranges, 0, out=ranges, where=extremes <= 0)
        return ranges if len(self._cells) == ranges.shape[1] else ranges.take(self._cells, 1)


class Pins:
    """Finds the target's nodes on boundary facets that face one constant value. All collective."""

    def __init__(self, skins: Supermesh, target: SubSpace, source: SubSpace) -> None:
        """Both sub-spaces must have nodes on their facets."""
        self._partners, self._comm = skins.partners(), source.index_map.comm
        self._faced = skins.target_cover > 0.5
        self._source_nodes = _nodes_on(skins.source, source)
        self._target_nodes = Incidence(_nodes_on(skins.target, target), target.index_map)

    def __call__(self, field: Field) -> np.ndarray:
        """A range for each local node of the target; minus infinity where it is not pinned."""
        ranges = as_ranges(field.table)
        sizes = reduce(self._comm, np.abs(ranges).max(1, initial=0), MPI.MAX)
        faced = self._partners.largest(gather(self._source_nodes, ranges, True))
        constant = (widths(faced) <= _ROUNDING * sizes[:, None]) & self._faced
        return self._target_nodes.to_items(np.where(constant, faced, -np.inf), True)


def has_boundary_nodes(subspace: SubSpace, cell: basix.CellType) -> bool:
    """Whether a sub-space has a point value on every facet."""
    basis = subspace.basis
    return basis.nodal and not basis.constant and bool(_on_facets(subspace, cell).any(1).all())


def _facet_masks(cell: basix.CellType) -> np.ndarray:
    return np.array([sum(1 << v for v in facet) for facet in basix.topology(cell)[-2]])


def _on_facets(subspace: SubSpace, cell: basix.CellType) -> np.ndarray:
    """(facets, nodes per cell): whether the node lies on the facet."""
    return subspace.basis.masks & ~_facet_masks(cell)[:, None] == 0


def facets_of(skin: Pieces) -> np.ndarray:
    """The local index of the facet of its cell that each piece of a skin lies in."""
    assert skin.vertices is not None
    masks = (1 << skin.vertices).sum(1)
    return (masks[:, None] & ~_facet_masks(skin.mesh.cell_type) == 0).argmax(1)[skin.kinds]


def _nodes_on(skin: Pieces, subspace: SubSpace) -> np.ndarray:
    """The nodes on the facet of each piece, repeated up to the number in a cell."""
    on = _on_facets(subspace, skin.mesh.cell_type)
    slots = np.where(on, np.arange(on.shape[1]), on.argmax(1)[:, None])
    return subspace.cell_nodes[skin.cells[:, None], slots[facets_of(skin)]]
