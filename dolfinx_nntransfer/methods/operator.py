"""What every method of transfer is given, and what it offers."""

import abc
import dataclasses
import functools
import numbers
from typing import NamedTuple

from mpi4py import MPI

import numpy as np
import scipy.sparse

from dolfinx_nntransfer.geometry.placement import Placement
from dolfinx_nntransfer.methods.evaluator import Evaluator, create_reconstruction
from dolfinx_nntransfer.methods.transform import Transform
from dolfinx_nntransfer.models.settings import Model
from dolfinx_nntransfer.spaces.meshes import MeshArrays
from dolfinx_nntransfer.spaces.subspaces import SubSpace


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of `create_interpolation_data`, checked and the same on all ranks.

    Attributes:
        bounds: (low, high), infinite at an open end; None if there are none.
        store: Whether the transfer is kept for reuse. Only then is it transposed or assembled.
    """

    model: Model | None
    outside: str | complex
    bounds: tuple[float, float] | None
    conserve: bool
    limit: bool
    padding: float
    transform: Transform | None
    store: bool

    @functools.cached_property
    def fills(self) -> bool:
        """Whether ``outside`` is a number."""
        return isinstance(self.outside, numbers.Number)


class Setup:
    """What the operators of one transfer share while they are created. None of them keeps it.

    Attributes:
        comm: The ranks of both meshes.
        cells: The local target cells to fill; a ghost cell among them counts as chosen.
    """

    def __init__(
        self,
        comm: MPI.Comm,
        target: MeshArrays,
        source: MeshArrays,
        cells: np.ndarray,
        settings: Settings,
    ) -> None:
        self.comm, self.target, self.source = comm, target, source
        self.cells, self.settings = cells, settings
        self._reconstruction = functools.cache(
            lambda subspace: create_reconstruction(source, subspace, settings.model)
        )

    def create_evaluator(
        self, subspace: SubSpace, placed: Placement, damped: bool = False, pointwise: bool = False
    ) -> Evaluator:
        """Reads a source sub-space at some points, as the settings say. Collective."""
        return Evaluator(
            self.source,
            subspace,
            placed,
            self._reconstruction(subspace),
            model=self.settings.model,
            store=self.settings.store,
            limit=self.settings.limit,
            damped=damped,
            pointwise=pointwise,
        )


class ComponentMap(NamedTuple):
    """A target sub-space's values ``to`` are the values ``of`` of a source sub-space."""

    source: SubSpace
    to: np.ndarray
    of: np.ndarray


class Pairing(NamedTuple):
    """A target sub-space, and where each of its values comes from."""

    target: SubSpace
    component_maps: list[ComponentMap]


def pair(target: SubSpace, sources: list[SubSpace]) -> Pairing:
    """Match the components of a target sub-space with those of the source's sub-spaces."""
    component_maps = []
    for source in sources:
        to, at = np.nonzero(target.stored[:, None] == source.components)
        if len(to):
            component_maps.append(ComponentMap(source, to, source.columns[at]))
    return Pairing(target, component_maps)


class _Totals(dict[SubSpace, np.ndarray]):
    def __missing__(self, subspace: SubSpace) -> np.ndarray:
        return self.setdefault(subspace, np.zeros((3, subspace.width)))


class Tally:
    """What one call adds up on this rank for the report. The caller sums it over the ranks.

    Attributes:
        totals: For each source sub-space, the array to pass to its `Evaluator`.
        dropped: With ``conserve``, this rank's share of the source's integral beyond the target,
            for each component. An operator sets ``dropped[target.components]``.
        overflow: Whether finite values became infinite.
        error: What failed here while the other ranks went on. It is raised on all of them.
    """

    def __init__(self, dropped: np.ndarray) -> None:
        self.totals = _Totals()
        self.dropped = dropped
        self.overflow = False
        self.error: Exception | None = None


class Entries(NamedTuple):
    """The block ``weights @ reading`` of a matrix. Blocks may share their large ``reading``."""

    rows: np.ndarray  # The global dof of each row, rising.
    columns: np.ndarray  # The global dof of each column.
    weights: scipy.sparse.csr_array
    reading: scipy.sparse.csr_array


class Operator(abc.ABC):
    """The map from the source's values to one sub-space of the target. All calls are collective.

    Attributes:
        target: The sub-space.
        nodes: Its owned nodes that get a value.
        outside: A mask of its local nodes, ghosts too, that depend on a point beyond the source.
        beyond: (n, 3): such points, as far as this rank knows them. They may repeat.
    """

    target: SubSpace
    nodes: np.ndarray | slice
    outside: np.ndarray
    beyond: np.ndarray

    @abc.abstractmethod
    def apply(self, array: np.ndarray, tally: Tally) -> np.ndarray:
        """A row for each of ``nodes``, (nodes, target.width), in double precision.

        ``array`` holds the source's dofs, real or complex. Its ghosts are not read.
        """

    @abc.abstractmethod
    def apply_transpose(self, rows: np.ndarray, array: np.ndarray) -> None:
        """Add the transposed linear part times ``rows`` to the owned dofs in ``array``.

        Both are float64, or both complex128. The linear part has no limiter, bounds or fill value.
        """

    def entries(self) -> list[Entries] | None:
        """The linear part, as blocks that add up over all ranks; None if it is not sparse."""
        return None
