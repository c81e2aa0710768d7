"""The two meshes laid over each other, while a projection is set up."""

import functools

import numpy as np

from dolfinx_nntransfer.methods.coverage import Coverage
from dolfinx_nntransfer.methods.enrichment import Enrichment
from dolfinx_nntransfer.methods.operator import Pairing, Setup
from dolfinx_nntransfer.methods.supermesh import Supermesh
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.pieces import Pieces, create_pieces, create_skin
from dolfinx_nntransfer.spaces.piecewise import PiecewiseBasis, is_macro


def create_both_pieces(
    target: MeshArrays, source: MeshArrays, cells: np.ndarray, pairings: list[Pairing]
) -> tuple[Pieces, Pieces]:
    """Of some owned target cells and of the whole source, for these sub-spaces. Collective."""
    if target.dim != source.dim:
        raise ValueError(
            f"a projection needs meshes of one dimension, but the target's is {target.dim} and "
            f"the source's {source.dim}"
        )
    if target.comm.size != source.comm.size:
        raise ValueError("a projection needs both meshes on the same ranks")
    sources = [part.source for pairing in pairings for part in pairing.component_maps]
    return (
        create_pieces(target, cells, any(is_macro(pairing.target.basis) for pairing in pairings)),
        create_pieces(source, np.arange(source.num_owned), any(is_macro(s.basis) for s in sources)),
    )


class Overlay:
    """What the projections of one transfer share while they are created. All is collective.

    Attributes:
        bases: For each target sub-space.
        fields: For each source sub-space.
        matrices: For each (target, source) that have a component in common.
    """

    def __init__(self, setup: Setup, pairings: list[Pairing]) -> None:
        self.setup, self._cells = setup, setup.target.owned_among(setup.cells)
        target, source = create_both_pieces(setup.target, setup.source, self._cells, pairings)
        pairs = [
            (pairing.target, part.source) for pairing in pairings for part in pairing.component_maps
        ]
        self.bases = {
            pairing.target: PiecewiseBasis(target, pairing.target) for pairing in pairings
        }
        sources = dict.fromkeys(subspace for _, subspace in pairs)
        self.fields = {subspace: Enrichment(setup, source, subspace) for subspace in sources}
        products = [(self.bases[to], self.fields[of].lattice) for to, of in pairs]
        self.supermesh = Supermesh(setup.comm, target, source, setup.settings.padding, products)
        self.matrices = dict(zip(pairs, self.supermesh.matrices))
        self.coverage = Coverage(setup, self.supermesh)

    @functools.cached_property
    def source_skin(self) -> Pieces:
        """The source's boundary."""
        return create_skin(self.setup.source, np.ones(self.setup.source.num_owned, bool))

    @functools.cached_property
    def target_skin(self) -> Pieces:
        """The boundary of the target cells that get values."""
        return create_skin(self.setup.target, self.coverage.active)

    @functools.cached_property
    def skins(self) -> Supermesh:
        """How the two boundaries overlap."""
        padding = self.setup.settings.padding
        return Supermesh(self.setup.comm, self.target_skin, self.source_skin, padding)
