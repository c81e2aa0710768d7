"""Which method serves each sub-space of the target."""

from collections.abc import Sequence

from dolfinx_nntransfer.methods.conservation import create_repaired
from dolfinx_nntransfer.methods.interpolation import create_interpolations
from dolfinx_nntransfer.methods.operator import Operator, Pairing, Setup


def create_operators(setup: Setup, pairings: list[Pairing]) -> Sequence[Operator]:
    """An operator for each pairing. Collective."""
    if setup.settings.conserve:
        return create_repaired(setup, pairings)
    return create_interpolations(setup, pairings)
