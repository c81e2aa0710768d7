"""Integrals over the intersections of the pieces of two meshes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from mpi4py import MPI

import numpy as np

from dolfinx_nntransfer.geometry import monomials
from dolfinx_nntransfer.geometry.adjacency import AdjacencyList
from dolfinx_nntransfer.geometry.blocks import Band, multiply, sum_blocks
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
        self.target_cover, covers = np.zeros(len(target.cells)), []
        volumes = target.volumes

        def create() -> Callable[[Batch], tuple]:
            covers.append(cover := np.zeros(overlaps.sources.exchange.size))
            tools = [
                (
                    basis,
                    Integrator(target.dim, basis.degree, lattice.degree, numbers),
                    basis.create_work(points.exchange.size),
                )
                for (basis, lattice), (points, numbers) in zip(products, columns)
            ]

            def use(batch: Batch) -> tuple:
                targets, cuts, gap = batch
                partners = batch.add_covers(self.target_cover, cover, TOUCHING)
                bands = [
                    basis.assemble(targets, integrate(cuts, volumes.take(targets)), work)
                    for basis, integrate, work in tools
                ]
                return (targets, partners), gap, bands

            return use

        results = overlaps.map(create)
        self._partners: list[tuple[np.ndarray, AdjacencyList]] = [r[0] for r in results]
        self.bent = bool(
            reduce(comm, max((r[1] for r in results), default=0.0), MPI.MAX) > rounding
        )
        self.source_cover = overlaps.sources.backward(np.sum(covers, 0))
        self.matrices = [
            MixedMass(
                [r[2][i] for r in results], points, basis.subspace.index_map.size, basis.values
            )
            for i, ((basis, _), (points, _)) in enumerate(zip(products, columns))
        ]

    def partners(self) -> "Partners":
        """Which pieces overlap."""
        return Partners(self._partners, self._overlaps.sources, len(self.target.cells))

    def moments(self, degree: int, source_degree: int) -> MixedMass:
        """The matrix between the monomials of all target pieces and those of all source pieces."""
        dim, overlaps = self.target.dim, self._overlaps
        terms, others = (len(monomials.exponents(dim, d)) for d in (degree, source_degree))
        numbers = np.arange(overlaps.sources.size * others, dtype=np.int32).reshape(-1, others)
        points, columns = overlaps.deliver(numbers, numbers.size)
        size = terms * len(self.target.cells)

        def create() -> Callable[[Batch], Band]:
            integrate = Integrator(dim, degree, source_degree, columns)
            work = np.full(max(size, points.exchange.size), -1, np.int32)
            return lambda batch: sum_blocks(
                integrate(batch.cuts, self.target.volumes[batch.targets]),
                terms * batch.targets[:, None] + np.arange(terms, dtype=np.int32),
                work,
            )

        return MixedMass(overlaps.map(create), points, size, 1)

    def target_moments(self, pieces: np.ndarray, degree: int) -> np.ndarray:
        """The integrals of some target pieces' monomials over their covered parts."""
        dim, touched = self.target.dim, self.target_cover[pieces] > 0
        columns = np.zeros((self._overlaps.sources.exchange.size, 1), np.int32)
        moments = np.zeros((len(pieces), len(monomials.exponents(dim, degree))))

        def create() -> Callable[[Batch], None]:
            integrate = Integrator(dim, degree, 0, columns)

            def use(batch: Batch) -> None:
                blocks = integrate(batch.cuts, self.target.volumes[batch.targets])
                moments[pieces.searchsorted(batch.targets)] = blocks.sums()

            return use

        self._overlaps.map(create, pieces[touched])
        return moments

    def source_moments(self, pieces: np.ndarray, degree: int) -> np.ndarray:
        """The same for some source pieces."""
        dim, sources = self.source.dim, self._overlaps.sources
        size, wanted = len(monomials.exponents(dim, degree)), np.zeros(sources.size)
        wanted[pieces] = self.source_cover[pieces] > 0
        among = np.flatnonzero(self.partners().largest(wanted[None])[0] > 0)
        columns = np.arange(sources.exchange.size * size, dtype=np.int32).reshape(-1, size)

        def create() -> Callable[[Batch], tuple]:
            integrate = Integrator(dim, 0, degree, columns)
            return lambda batch: integrate(batch.cuts, self.target.volumes[batch.targets])

        moments = np.zeros(columns.size)
        for blocks in self._overlaps.map(create, among):
            np.add.at(moments, blocks.columns, blocks.values[:, 0])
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
