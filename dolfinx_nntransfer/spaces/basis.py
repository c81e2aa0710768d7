"""An unblocked element on the reference cell."""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import basix
import numpy as np

from dolfinx_nntransfer.geometry.reference import linear_basis
from dolfinx_nntransfer.spaces.compat import is_real


@dataclasses.dataclass(frozen=True, eq=False)
class Basis:
    """What the transfer needs to know of an element.

    Attributes:
        element: The basix element; None for a quadrature element.
        points: Its interpolation points, (points, dim).
        weights: The weights of a quadrature element, else None.
        nodal: Whether dof i is the value at point i.
        degree: The degree of the polynomials that a nodal element holds, else -1.
        superdegree: A degree that no basis function exceeds.
        masks: For each dof, a bit for each vertex of the smallest entity that it lies on.
        reaches_vertices: Whether there is a node at each vertex.
        broken: Whether every dof belongs to one cell.
        constant: Whether the element has one value for the whole mesh.
        tabulate: From reference points to values, (points, dofs, reference value size).
    """

    element: Any
    points: np.ndarray
    weights: np.ndarray | None
    nodal: bool
    degree: int
    superdegree: int
    masks: np.ndarray
    reaches_vertices: bool
    broken: bool
    constant: bool
    tabulate: Callable[[np.ndarray], np.ndarray]

    @property
    def coincides(self) -> bool:
        """Whether neighbouring cells have separate dofs at one place, as in DG1."""
        return self.broken and bool((self.masks != np.bitwise_or.reduce(self.masks)).any())

    @functools.cached_property
    def linear(self) -> bool:
        """Whether its dofs lie at the vertices."""
        return bool((np.bitwise_count(self.masks) == 1).all())

    @property
    def centres(self) -> np.ndarray:
        """Where each dof lies, (dofs, dim): at its point, or at the midpoint of its entity."""
        if self.nodal:
            return self.points
        corners = basix.geometry(self.element.cell_type)
        members = self.masks[:, None] >> np.arange(len(corners)) & 1
        return members @ corners / members.sum(1, keepdims=True)

    @property
    def piola(self) -> bool:
        """Whether values are mapped with the cell, as those of edge and face elements are."""
        return not self.nodal and self.element.map_type != basix.MapType.identity


_BASES: dict[Any, Basis] = {}


def create_basis(element: Any) -> Basis:
    """The basis of an unblocked basix.ufl element."""
    if element.is_quadrature:
        key = element.cell_type, *(array.tobytes() for array in element.custom_quadrature())
    else:
        key = element, element.basix_element.dtype
    if key not in _BASES:
        _BASES[key] = _from_rule(element) if element.is_quadrature else _from_basix(element)
    return _BASES[key]


def _from_basix(ufl_element: Any) -> Basis:
    element, cell = ufl_element.basix_element, ufl_element.cell_type
    if element.interpolation_nderivs:
        name = ufl_element.family_name
        raise NotImplementedError(f"{name} elements are not supported: their dofs are derivatives")
    points = np.array(element.points, np.float64)

    def tabulate(X: np.ndarray) -> np.ndarray:
        # NumPy copies whole columns several times faster than short rows.
        X = np.stack([X[:, a] for a in range(points.shape[1])], 1, dtype=element.dtype)
        return element.tabulate(0, X)[0]

    nodal = element.interpolation_is_identity and element.map_type == basix.MapType.identity
    nodal = nodal and element.value_size == 1
    masks = np.zeros(element.dim, np.uint8)
    for entities, dofs in zip(basix.topology(cell), element.entity_dofs):
        for vertices, entity_dofs in zip(entities, dofs):
            masks[entity_dofs] = sum(1 << v for v in vertices)
    masks = _vertex_masks(cell, points) if nodal else masks
    broken = len(element.entity_dofs[-1][0]) == element.dim
    constant = is_real(ufl_element)
    return Basis(
        element,
        points,
        None,
        nodal,
        _exact_degree(cell, points, tabulate) if nodal and not constant else -1,
        element.embedded_superdegree,
        masks,
        1 in masks,
        broken,
        constant,
        tabulate,
    )


def _from_rule(element: Any) -> Basis:
    """Values at quadrature points, joined by the polynomial of least degree through them."""
    cell = element.cell_type
    points, weights = (np.array(array, np.float64) for array in element.custom_quadrature())
    dim = points.shape[1]
    # Fit by least squares what each degree in turn leaves, until nothing is left.
    left, fits = np.eye(len(points)), []
    for degree in range(len(points)):
        values = polynomials(cell, degree, points)
        fits.append(np.linalg.pinv(values, rtol=_WELL_DETERMINED) @ left)
        left = left - values @ fits[-1]
        if np.abs(left).max() < 1e-10:
            break

    def tabulate(X: np.ndarray) -> np.ndarray:
        terms = (polynomials(cell, d, X[:, :dim]) @ fit for d, fit in enumerate(fits))
        return sum(terms, np.zeros((len(X), len(points))))[..., None]

    degree, masks = _exact_degree(cell, points, tabulate), _vertex_masks(cell, points)
    return Basis(
        None, points, weights, True, degree, len(fits) - 1, masks, 1 in masks, True, False, tabulate
    )


# Polynomials that a rule's points see more weakly than this are left to a higher degree.
_WELL_DETERMINED = 1e-3


def polynomials(cell: basix.CellType, degree: int, X: np.ndarray) -> np.ndarray:
    """The orthonormal polynomials of a cell, (points, polynomials)."""
    X = np.ascontiguousarray(X, np.float64)
    return basix.tabulate_polynomials(basix.PolynomialType.legendre, cell, degree, X).T


def _exact_degree(cell: basix.CellType, points: np.ndarray, tabulate: Callable) -> int:
    """The highest degree whose polynomials the nodal basis reproduces."""
    midpoint = basix.geometry(cell).mean(0)
    X = basix.make_quadrature(cell, 5)[0]
    values = tabulate(X)[..., 0]
    tolerance = 100 * np.finfo(values.dtype).eps + 1e-7  # A rule's points may be single precision.
    for degree in range(len(points)):
        for axes in itertools.combinations_with_replacement(range(points.shape[1]), degree):
            at_points, at_X = ((2 * (y - midpoint))[:, axes].prod(1) for y in (points, X))
            if np.abs(values @ at_points - at_X).max() > 100 * tolerance:
                return degree - 1
    return len(points) - 1


def _vertex_masks(cell: basix.CellType, points: np.ndarray) -> np.ndarray:
    return np.packbits(linear_basis(cell, points) > 1e-6, axis=1, bitorder="little")[:, 0].copy()
