"""Which method serves each sub-space of the target."""

from collections.abc import Sequence

from dolfinx_nntransfer.methods.flux_balance import FluxBalance, carries_fluxes
from dolfinx_nntransfer.methods.interpolation import create_interpolations
from dolfinx_nntransfer.methods.operator import Operator, Pairing, Setup
from dolfinx_nntransfer.methods.overlay import Overlay
from dolfinx_nntransfer.methods.projection import Projection


def create_operators(setup: Setup, pairings: list[Pairing]) -> Sequence[Operator]:
    """An operator for each pairing. Collective."""
    if setup.settings.conserve:
        overlay = Overlay(setup, pairings)
        return [(FluxBalance if carries_fluxes(p) else Projection)(overlay, p) for p in pairings]
    return create_interpolations(setup, pairings)
