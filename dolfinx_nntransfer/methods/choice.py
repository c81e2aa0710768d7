"""Which method serves each sub-space of the target."""

from collections.abc import Sequence

from dolfinx_nntransfer.methods.flux_balance import FluxBalance, carries_fluxes
from dolfinx_nntransfer.methods.interpolation import create_interpolations
from dolfinx_nntransfer.methods.nodal import Modal, with_nodal_basis
from dolfinx_nntransfer.methods.operator import Operator, Pairing, Setup
from dolfinx_nntransfer.methods.overlay import Overlay
from dolfinx_nntransfer.methods.projection import Projection


def create_operators(setup: Setup, pairings: list[Pairing]) -> Sequence[Operator]:
    """An operator for each pairing. Collective."""
    if not setup.settings.conserve:
        return create_interpolations(setup, pairings)
    nodal = [pairing._replace(target=with_nodal_basis(pairing.target)) for pairing in pairings]
    overlay = Overlay(setup, nodal)
    projections = [(FluxBalance if carries_fluxes(p) else Projection)(overlay, p) for p in nodal]
    return [
        projection if projection.target is target else Modal(target, projection)
        for (target, _), projection in zip(pairings, projections)
    ]
