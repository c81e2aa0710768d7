"""The limits of each value of a projection, from the source's values near it."""

import numpy as np

from dolfinx_nntransfer.methods.enrichment import Field
from dolfinx_nntransfer.methods.operator import Pairing
from dolfinx_nntransfer.methods.overlay import Overlay
from dolfinx_nntransfer.methods.ranges import Pins, SourceRanges, as_ranges, has_boundary_nodes
from dolfinx_nntransfer.methods.redistribution import Limits
from dolfinx_nntransfer.spaces.stars import Incidence, gather


class Bounding:
    """A node may take any value that the source takes in its cells. Every call is collective."""

    def __init__(self, overlay: Overlay, pairing: Pairing) -> None:
        target, self._parts = pairing
        to, source, coverage = overlay.setup.target, overlay.setup.source, overlay.coverage
        self._partners, self._width = overlay.supermesh.partners(), target.width
        self._extended, self._filled = coverage.extended, coverage.filled
        self._nodes = Incidence(overlay.bases[target].nodes, target.index_map)
        self._ranges, self._pins = [], []
        for subspace, _, _ in self._parts:
            lattice, reaches = overlay.fields[subspace].lattice, subspace.basis.reaches_vertices
            skin = overlay.source_skin if subspace.basis.nodal and not reaches else None
            self._ranges.append(SourceRanges(lattice, subspace, skin))
            pins = reaches and has_boundary_nodes(subspace, source.cell_type)
            pins = pins and has_boundary_nodes(target, to.cell_type)
            self._pins.append(Pins(overlay.skins, target, subspace) if pins else None)

    def __call__(self, fields: list[Field], extension: np.ndarray, fill: np.ndarray) -> Limits:
        """From each source's field, the values in the extended pieces, and each column's fill."""
        parts = len(fill) // self._width
        ranges: np.ndarray = np.empty((2, self._width, parts, self._partners.size))
        pins: np.ndarray = np.full((2, self._width, parts, self._nodes.size), -np.inf)
        for (source, to, of), field, within, pin in zip(
            self._parts, fields, self._ranges, self._pins
        ):
            shape = 2, len(source.stored), parts
            ranges[:, to] = self._partners.largest(within(field)).reshape(*shape, ranges.shape[3])[
                :, of
            ]
            if pin is not None:
                pins[:, to] = pin(field).reshape(*shape, pins.shape[3])[:, of]
        ranges, pins = (a.reshape(2 * len(fill), a.shape[3]) for a in (ranges, pins))
        if len(self._extended):
            points = np.arange(len(extension), dtype=np.int32).reshape(len(self._extended), -1)
            extended = gather(points, as_ranges(extension), True)
            ranges[:, self._extended] = np.maximum(ranges[:, self._extended], extended)
        ranges[:, self._filled] = np.maximum(ranges[:, self._filled], as_ranges(fill[None]))
        pinned = pins > -np.inf
        ranges = np.where(pinned, pins, self._nodes.to_items(ranges, True))
        ranges[ranges == -np.inf] = 0
        return Limits(-ranges[: len(fill)], ranges[len(fill) :], pinned[: len(fill)])
