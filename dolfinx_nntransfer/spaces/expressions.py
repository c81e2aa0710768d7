"""A UFL expression as a discontinuous Function on its mesh, or on that mesh's boundary."""

from typing import Any, NamedTuple

import basix.ufl
import numpy as np
import ufl
from dolfinx import fem, mesh
from ufl.algorithms import estimate_total_polynomial_degree, expand_derivatives
from ufl.algorithms.analysis import extract_constants, extract_type
from ufl.algorithms.renumbering import renumber_indices

# UFL's estimate of the degree grows with each factor and each function. It is cut off here, or at
# twice the coefficients' degree: more is exact for more expressions, and costs more dofs.
_HIGHEST_DEGREE = 4
# By default FFCx rounds basis values within 1e-6 of 0 or 1, which would undo `Sampler`'s inset.
_EXACT_TABLES = {"table_rtol": 1e-14, "table_atol": 1e-14}


def mesh_of(expression: Any) -> mesh.Mesh:
    """The one mesh that an expression lives on."""
    if ufl.algorithms.extract_arguments(expression):
        raise ValueError("the source expression has a test or trial function")
    if expression.ufl_free_indices:
        raise ValueError("the source expression has free indices: wrap it in ufl.as_tensor")
    if extract_type(expression, ufl.classes.Restricted):
        raise ValueError('the source expression has a side, "+" or "-", which cells do not have')
    domains = ufl.domain.extract_domains(expression)
    if len(domains) != 1 or domains[0].ufl_cargo() is None:
        raise ValueError(f"the source expression must be on one dolfinx mesh, not {len(domains)}")
    return mesh.Mesh(domains[0].ufl_cargo(), domains[0])


def on_boundary(expression: Any) -> bool:
    """Whether an expression has a value on facets alone, as one with ``FacetNormal`` does."""
    return bool(extract_type(expression, ufl.classes.GeometricFacetQuantity))


class Boundary(NamedTuple):
    """The exterior facets of a mesh as the cells of another."""

    mesh: mesh.Mesh
    entity_map: Any
    facets: np.ndarray  # For each of its local cells, the facet of the parent,
    entities: np.ndarray  # and the parent's cell and the facet's place in it.


def create_boundary(parent: mesh.Mesh) -> Boundary:
    """Collective."""
    topology, dim = parent.topology, parent.topology.dim - 1
    if dim == 0 or parent.basix_cell().name in ("prism", "pyramid"):
        cell = parent.basix_cell().name
        raise NotImplementedError(f"expressions cannot be read on the facets of {cell} cells")
    topology.create_connectivity(dim, dim + 1)
    topology.create_connectivity(dim + 1, dim)
    topology.create_entity_permutations()
    surface, entity_map = mesh.create_submesh(parent, dim, mesh.exterior_facet_indices(topology))[
        :2
    ]
    local = surface.topology.index_map(dim)
    local = np.arange(local.size_local + local.num_ghosts, dtype=np.int32)
    facets = np.asarray(entity_map.sub_topology_to_topology(local, inverse=False))
    to_cells = topology.connectivity(dim, dim + 1)
    cells = to_cells.array[to_cells.offsets[facets]]
    per_cell = len(basix.topology(parent.basix_cell())[dim])
    of_cells = topology.connectivity(dim + 1, dim).array.reshape(-1, per_cell)
    places = (of_cells[cells] == facets[:, None]).argmax(1)
    return Boundary(surface, entity_map, facets, np.c_[cells, places].astype(np.int32))


class Sampler:
    """Interpolates an expression cell by cell, exactly if it is a polynomial there.

    It is read a little inside each cell, so that a condition on a facet takes the cell's own side
    and a quotient stays finite on an axis. Coefficients at quadrature points are read there.

    Attributes:
        space: The space of the result.
    """

    def __init__(self, expression: Any, boundary: Boundary | None, conserve: bool) -> None:
        """With ``conserve``, each cell also gets the integral that dolfinx finds. Collective."""
        self._expression, self._mesh = expression, mesh_of(expression)
        home = self._mesh if boundary is None else boundary.mesh
        real, shape = home.geometry.x.dtype, expression.ufl_shape
        coefficients = ufl.algorithms.extract_coefficients(expression)
        kinds = [term.dtype for term in (*coefficients, *extract_constants(expression))]
        kinds += [np.complex64] * len(extract_type(expression, ufl.classes.ComplexValue))
        self._dtype = dtype = np.result_type(real, *kinds)

        elements = [part for c in coefficients for part in _unmixed(c.ufl_element())]
        rules = [element.custom_quadrature() for element in elements if element.is_quadrature]
        if rules:
            if boundary is not None:
                raise ValueError("a Function at quadrature points has no values on the boundary")
            X, weights = rules[0]
            element = basix.ufl.quadrature_element(
                home.basix_cell(), shape, points=X, weights=weights, dtype=real
            )
            self._to_nodes = np.eye(len(X))
        else:
            highest = max([_HIGHEST_DEGREE, *(2 * e.embedded_superdegree for e in elements)])
            degree = min(estimate_total_polynomial_degree(expand_derivatives(expression)), highest)
            element = basix.ufl.element("DG", home.basix_cell(), degree, shape=shape, dtype=real)
            nodes = element.basix_element.points
            X = nodes + np.sqrt(np.finfo(real).eps) * (nodes.mean(0) - nodes)
            self._to_nodes = np.linalg.inv(element.basix_element.tabulate(0, X)[0, :, :, 0])
        self.space = fem.functionspace(home, element)

        owned = home.topology.index_map(home.topology.dim).size_local
        self._dofs, self._entities = (
            self.space.dofmap.list[:owned],
            np.arange(owned, dtype=np.int32),
        )
        options = {"dtype": dtype, "form_compiler_options": dict(_EXACT_TABLES)}
        self._compiled = fem.Expression(expression, X, **options)
        if boundary is not None:
            # A facet's vertices come in another order in its cell than in the boundary mesh.
            self._entities = boundary.entities[:owned]
            x = fem.Expression(ufl.SpatialCoordinate(self._mesh), X, dtype=real)
            read = x.eval(self._mesh, self._entities)
            held = self.space.tabulate_dof_coordinates()[self._dofs, : read.shape[2]]
            nearest = np.linalg.norm(read[:, :, None] - held[:, None], axis=3).argmin(2)
            self._dofs = np.take_along_axis(self._dofs, nearest, 1)
        self._integrals = None
        if conserve and not rules:
            self._prepare_integrals(home, boundary)

    def _prepare_integrals(self, home: mesh.Mesh, boundary: Boundary | None) -> None:
        """The form of the cells' integrals, and the integral of each basis function."""
        measure = (ufl.dx if boundary is None else ufl.ds)(domain=self._mesh)
        options = {"entity_maps": None if boundary is None else [boundary.entity_map]}
        real = home.geometry.x.dtype
        means = fem.functionspace(home, ("DG", 0, self._expression.ufl_shape))
        integrand = ufl.inner(self._expression, ufl.TestFunction(means))
        self._integrals = fem.form(integrand * measure, dtype=self._dtype, **options)
        self._cell_dofs = means.dofmap.list[: len(self._dofs), 0]
        scalars = fem.functionspace(home, ("DG", self.space.ufl_element().degree))
        masses = fem.form(ufl.conj(ufl.TestFunction(scalars)) * measure, dtype=real, **options)
        by_dof = np.empty(self.space.dofmap.list.size)
        by_dof[self.space.dofmap.list] = fem.assemble_vector(masses).array[scalars.dofmap.list]
        self._masses = by_dof[self._dofs][:, :, None]

    def reads(self, other: Any) -> bool:
        """Whether that is the same expression, perhaps written out again."""
        own = self._expression
        return other is own or bool(renumber_indices(other) == renumber_indices(own))

    def __call__(self) -> np.ndarray:
        """The dofs in `space` for the coefficients' present values; ghosts are zero."""
        width = self.space.dofmap.index_map_bs
        read = self._compiled.eval(self._mesh, self._entities).reshape(*self._dofs.shape, width)
        with np.errstate(all="ignore"):
            values = np.ascontiguousarray(self._to_nodes @ read, self._dtype)
            parts = values.view(values.real.dtype)
            # The step back out to a node changes no sign. A NaN stays, to be reported.
            parts *= np.sign(parts) == np.sign(read.view(parts.dtype))
            if self._integrals is not None:
                integrals = fem.assemble_vector(self._integrals).array.reshape(-1, width)
                _restore(parts, self._masses, integrals[self._cell_dofs].view(parts.dtype))
        table = np.zeros((self.space.dofmap.list.size, width), self._dtype)
        table[self._dofs] = values
        return table.ravel()


def _restore(values: np.ndarray, masses: np.ndarray, integrals: np.ndarray) -> None:
    """Shift values, (cells, nodes, columns), to have the integrals, (cells, columns).

    The shift is constant in a cell. Where that would cost the cell its one sign, it is a factor.
    """
    found, integrals = (masses * values).sum(1, keepdims=True), integrals[:, None]
    shifted, sign = values + (integrals - found) / masses.sum(1, keepdims=True), np.sign(found)
    had, has = ((sign * v >= 0).all(1, keepdims=True) for v in (values, shifted))
    values[:] = np.where(
        had & ~has & (sign * integrals >= 0), values * (integrals / found), shifted
    )


def _unmixed(element: Any) -> list[Any]:
    parts = element.sub_elements
    return [leaf for part in parts for leaf in _unmixed(part)] if parts else [element]
