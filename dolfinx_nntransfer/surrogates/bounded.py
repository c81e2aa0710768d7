"""A global network together with the region that its samples fill."""

from dataclasses import dataclass
from functools import cached_property

from mpi4py import MPI

import numpy as np
from scipy.spatial import KDTree

from dolfinx_nntransfer.models.layers import Network
from dolfinx_nntransfer.models.samples import Samples, joined
from dolfinx_nntransfer.parallel.communicators import reduce
from dolfinx_nntransfer.surrogates.patches import NEIGHBOR, REACH

# Grid cells along the longest side, by dimension; each that holds a sample gets a ball. More
# follow the region closer, and make files larger.
_CELLS = {1: 1024, 2: 64, 3: 24}


@dataclass(frozen=True)
class Bounded:
    """A function that every rank holds whole. It answers as `Blend` does.

    Attributes:
        network: The global network.
        balls: Rows of a sample and a radius. Together they cover the region.
    """

    network: Network
    balls: np.ndarray
    comm = MPI.COMM_SELF

    @property
    def dim(self) -> int:
        """The number of coordinates."""
        return self.balls.shape[1] - 1

    @property
    def size(self) -> float:
        """The longest side of the region."""
        return float(np.ptp(self.balls[:, :-1], axis=0).max())

    @property
    def held_out_error(self) -> np.ndarray:
        """The largest absolute error on held-out samples, per component."""
        return self.network.held_out_error

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The loss at each step of each stage of gradient training."""
        return self.network.history

    def __call__(self, x: np.ndarray, gradient: bool) -> tuple[np.ndarray, np.ndarray]:
        """Values (m, k) or gradients (m, k, d) at points (m, d), and which points are inside."""
        largest = self.balls[:, -1].max()
        found = self._lifted.query(np.pad(x, ((0, 0), (0, 1))), distance_upper_bound=largest)[0]
        inside = found < np.inf
        x = np.where(inside[:, None], x, self.balls[0, :-1])  # Far points could overflow.
        return (self.network.gradient if gradient else self.network.evaluate)(x), inside

    def nearest(self, x: np.ndarray) -> np.ndarray:
        """The ball centre nearest to each of the points (m, d)."""
        return self.balls[KDTree(self.balls[:, :-1]).query(x)[1], :-1]

    def gathered(self) -> Bounded:
        """Itself."""
        return self

    @cached_property
    def _lifted(self) -> KDTree:
        """Centres raised in one more dimension, so that all balls have the largest radius."""
        radii = self.balls[:, -1]
        return KDTree(np.c_[self.balls[:, :-1], np.sqrt(radii.max() ** 2 - radii**2)])


def create_balls(samples: Samples, shapes: np.ndarray | None) -> np.ndarray:
    """Balls that cover the samples' ellipsoids; see `create_cover` for ``shapes``. Collective."""
    d = samples.x.shape[1]
    # The irrational shift keeps the nodes of regular grids off the cells' edges.
    cells = (_CELLS[d] * samples.unit(samples.x) + 1 / np.pi).astype(int) @ 2048 ** np.arange(d)

    def least(*rows: np.ndarray) -> list[np.ndarray]:
        order = np.lexsort(rows[1::-1])
        chosen = order[np.unique(rows[0][order], return_index=True)[1]]
        return [array[chosen] for array in rows]

    mine = least(cells, samples.keys, samples.x)
    filled, _, centers = least(*(joined(samples.comm, array) for array in mine))
    ball = np.searchsorted(filled, cells)
    reach = np.linalg.norm(samples.x - centers[ball], axis=1)
    if shapes is None:
        neighbor = min(NEIGHBOR, len(centers) - 1)
        radii = REACH * KDTree(centers).query(centers, [neighbor + 1])[0][:, 0]
    else:
        radii, reach = np.zeros(len(centers)), reach + np.sqrt(np.linalg.eigvalsh(shapes)[:, -1])
    np.maximum.at(radii, ball, reach)
    return np.c_[centers, reduce(samples.comm, radii, MPI.MAX).clip(1e-9 * samples.size)]
