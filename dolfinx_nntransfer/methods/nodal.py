"""Projecting onto a discontinuous modal basis through the nodal one that spans the same space."""

import dataclasses

import basix.ufl
import numpy as np

from dolfinx_nntransfer.methods.operator import Operator, Tally
from dolfinx_nntransfer.spaces.basis import create_basis
from dolfinx_nntransfer.spaces.subspaces import SubSpace


def with_nodal_basis(subspace: SubSpace) -> SubSpace:
    """The sub-space with values at points for its dofs, if each cell has its own; else itself.

    Only such dofs can be limited.
    """
    basis = subspace.basis
    if basis.nodal or basis.piola or not basis.broken or basis.element.value_size > 1:
        return subspace
    nodal = create_basis(basix.ufl.element("DG", basis.element.cell_type, basis.superdegree))
    same = len(nodal.points) == basis.element.dim
    return dataclasses.replace(subspace, basis=nodal) if same else subspace


class Modal(Operator):
    """An operator onto `with_nodal_basis` of the target, followed by the change of basis."""

    def __init__(self, target: SubSpace, operator: Operator) -> None:
        self.target, self._operator = target, operator
        self.nodes, self.outside, self.beyond = operator.nodes, operator.outside, operator.beyond
        values = target.basis.tabulate(operator.target.basis.points)[..., 0]
        self._to_modes = np.linalg.inv(values.astype(np.float64))

    def apply(self, array: np.ndarray, tally: Tally) -> np.ndarray:
        """See `Operator`."""
        return self._change(self._to_modes, self._operator.apply(array, tally))

    def apply_transpose(self, rows: np.ndarray, array: np.ndarray) -> None:
        """See `Operator`."""
        self._operator.apply_transpose(self._change(self._to_modes.T, rows), array)

    def _change(self, matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
        table = np.zeros((self.target.index_map.size, self.target.width), rows.dtype)
        table[self.nodes] = rows
        table[self.target.cell_nodes] = matrix @ table[self.target.cell_nodes]
        return table[self.nodes]
