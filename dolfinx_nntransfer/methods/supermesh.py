"""Integrals over the intersections of the pieces of two meshes."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry import monomials
from dolfinx_nntransfer.geometry.adjacency import AdjacencyList
from dolfinx_nntransfer.geometry.blocks import Band, BlockSum, multiply
from dolfinx_nntransfer.geometry.integrals import Integrator
from dolfinx_nntransfer.geometry.overlaps import Batch, Delivery, Overlaps
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.spaces.lattices import Lattice
from dolfinx_nntransfer.spaces.pieces import Pieces
from dolfinx_nntransfer.spaces.piecewise import PiecewiseBasis
from dolfinx_nntransfer.spaces.stars import raise_to_largest

# Two pieces whose overlap is less than this share of both only touch.
TOUCHING = 1e-9


class MixedMass(NamedTuple):
    """The integrals of a target basis times the monomials of a source lattice."""

    bands: list[Band]  # A row for each local node; a column for each value at each point.
    points: Delivery
    nodes: int
    values: int

    def __call__(self, coefficients: np.ndarray) -> np.ndarray:
        """From (points of the lattice, values, columns) to a load. Collective."""
        arrived = self.points.forward(coefficients)
        return multiply(self.bands, arrived.reshape(-1, arrived.shape[2]), self.nodes)

    def transpose(self, table: np.ndarray) -> np.ndarray:
        """From a table of all local nodes. Collective."""
        count = self.points.exchange.size
        arrived = multiply(self.bands, table, count * self.values, transposed=True)
        return self.points.backward(arrived.reshape(count, self.values, table.shape[1]))


class Supermesh:
    """Clips the pieces once, and keeps only sums over the pairs. Every call is collective.

    Attributes:
        matrices: One for each target basis and source lattice that were given.
        target_cover: The share of each target piece that the source covers,
        source_cover: and the other way round.
        bent: Whether they are curves or surfaces with gaps between them.
    """

    def __init__(
        self,
        comm: MPI.Comm,
        target: Pieces,
        source: Pieces,
        padding: float,
        products: Sequence[tuple[PiecewiseBasis, Lattice]] = (),
    ) -> None:
        """Curves or surfaces that are within ``padding`` of each other meet."""
        self.target, self.source = target, source
        embedded = target.dim < max(target.mesh.gdim, source.mesh.gdim)
        rounding = max(target.mesh.tolerance, source.mesh.tolerance)
        self._overlaps = overlaps = Overlaps(
            comm, target.simplices, source.simplices, max(padding, rounding) if embedded else None
        )
        columns = [overlaps.deliver(lattice.numbers, lattice.size) for _, lattice in products]
        self.target_cover = np.zeros(len(target.cells))
        jobs = [(*product, *delivered) for product, delivered in zip(products, columns)]
        covers, gaps, partners, bands = zip(*overlaps.map(lambda batches: self._sum(batches, jobs)))
        self._partners = list(itertools.chain(*partners))
        self.bent = bool(reduce(comm, max(gaps), MPI.MAX) > rounding)
        self.source_cover = overlaps.sources.backward(functools.reduce(np.add, covers))
        self.matrices = [
            MixedMass(
                list(itertools.chain(*own)), points, basis.subspace.index_map.size, basis.values
            )
            for (basis, _, points, _), own in zip(jobs, zip(*bands))
        ]

    def _sum(self, batches: Iterator[Batch], jobs: list) -> tuple:
        """The sources' cover, the largest gap, the partners, and the bands of each matrix."""
        cover, gap, partners = np.zeros(self._overlaps.sources.exchange.size), 0.0, []
        tools = [
            (
                basis,
                Integrator(self.target.dim, basis.degree, lattice.degree, numbers),
                basis.create_sum(points.exchange.size),
            )
            for basis, lattice, points, numbers in jobs
        ]
        for batch in batches:
            targets, gap = batch.targets, max(gap, batch.gap)
            partners.append((targets, batch.add_covers(self.target_cover, cover, TOUCHING)))
            for basis, integrate, matrix in tools:
                blocks = integrate(batch.cuts, self.target.volumes.take(targets))
                matrix.add(basis.local(targets, blocks), basis.nodes.take(targets, 0))
        return cover, gap, partners, [matrix.finish() for _, _, matrix in tools]

    def partners(self) -> Partners:
        """Which pieces overlap."""
        return Partners(self._partners, self._overlaps.sources, len(self.target.cells))

    def moments(self, degree: int, source_degree: int) -> MixedMass:
        """The matrix between the monomials of all target pieces and those of all source pieces."""
        dim, overlaps = self.target.dim, self._overlaps
        terms, others = (len(monomials.exponents(dim, d)) for d in (degree, source_degree))
        numbers = np.arange(overlaps.sources.size * others, dtype=np.int32).reshape(-1, others)
        points, columns = overlaps.deliver(numbers, numbers.size)
        size = terms * len(self.target.cells)

        def use(batches: Iterator[Batch]) -> list[Band]:
            integrate = Integrator(dim, degree, source_degree, columns)
            matrix = BlockSum(max(size, points.exchange.size))
            for targets, cuts, _ in batches:
                rows = terms * targets[:, None] + np.arange(terms, dtype=np.int32)
                matrix.add(integrate(cuts, self.target.volumes[targets]), rows)
            return matrix.finish()

        return MixedMass(list(itertools.chain(*overlaps.map(use))), points, size, 1)

    def target_moments(self, pieces: np.ndarray, degree: int) -> np.ndarray:
        """The integrals of some target pieces' monomials over their covered parts."""
        dim, touched = self.target.dim, self.target_cover[pieces] > 0
        columns = np.zeros((self._overlaps.sources.exchange.size, 1), np.int32)
        moments = np.zeros((len(pieces), len(monomials.exponents(dim, degree))))

        def use(batches: Iterator[Batch]) -> None:
            integrate = Integrator(dim, degree, 0, columns)
            for targets, cuts, _ in batches:
                blocks = integrate(cuts, self.target.volumes[targets])
                moments[pieces.searchsorted(targets)] = blocks.sums()

        self._overlaps.map(use, pieces[touched])
        return moments

    def source_moments(self, pieces: np.ndarray, degree: int) -> np.ndarray:
        """The same for some source pieces."""
        dim, sources = self.source.dim, self._overlaps.sources
        size, wanted = len(monomials.exponents(dim, degree)), np.zeros(sources.size)
        wanted[pieces] = self.source_cover[pieces] > 0
        among = np.flatnonzero(self.partners().largest(wanted[None])[0] > 0)
        columns = np.arange(sources.exchange.size * size, dtype=np.int32).reshape(-1, size)

        def use(batches: Iterator[Batch]) -> np.ndarray:
            integrate, moments = Integrator(dim, 0, degree, columns), np.zeros(columns.size)
            for targets, cuts, _ in batches:
                blocks = integrate(cuts, self.target.volumes[targets])
                np.add.at(moments, blocks.columns, blocks.values[:, 0])
            return moments

        moments = functools.reduce(np.add, self._overlaps.map(use, among))
        return sources.backward(moments.reshape(-1, size))[pieces]


class Partners(NamedTuple):
    """For each target piece, the source pieces that it overlaps."""

    lists: list[tuple[np.ndarray, AdjacencyList]]
    sources: Delivery
    size: int

    def largest(self, values: np.ndarray) -> np.ndarray:
        """From (columns, source pieces) to the largest for each target piece. Collective."""
        arrived = np.ascontiguousarray(self.sources.forward(values.T).T)
        result = np.full((len(values), self.size), -np.inf)
        for targets, lists in self.lists:
            raise_to_largest(targets, lists, arrived, result)
        return result
