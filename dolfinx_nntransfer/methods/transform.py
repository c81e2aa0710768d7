"""Carrying the target's points into the source's coordinates."""

from collections.abc import Callable

import numpy as np

from dolfinx_nntransfer.geometry.search import Queries

Transform = Callable[[np.ndarray], np.typing.ArrayLike]

# The step towards a cell's midpoint, as a share of the way, by which directions are mapped: less
# is lost in single-precision coordinates, and more sees the map's curvature.
_STEP = 1e-4
# A map has a seam at a point if the first such step moves the image this much more than the second.
_SEAM = 100.0


def transformed(transform: Transform, queries: Queries, broken: bool) -> Queries:
    """The images of points and of their sides.

    A point on a seam of the map, such as a whole number for ``x % 1``, has an image for each side.
    If the target is ``broken``, the point takes that of its own cell.
    """
    x, first, second = (_image(transform, queries.x + i * _STEP * queries.sides) for i in range(3))
    sides = second - first
    if broken:
        seam = np.abs(first - x).max(1) > _SEAM * np.abs(sides).max(1)
        x[seam] = (first - sides)[seam]
    return queries._replace(x=x, sides=sides / _STEP)


def _image(transform: Transform, x: np.ndarray) -> np.ndarray:
    given = np.asarray(transform(np.ascontiguousarray(x.T)))
    if given.ndim != 2 or not 1 <= len(given) <= 3 or given.shape[1] != len(x):
        raise ValueError(
            f"transform must return a column for each point, shape (3, {len(x)}) or "
            f"(gdim, {len(x)}), not {given.shape}"
        )
    if given.dtype.kind not in "iuf" or not np.isfinite(given).all():
        raise ValueError("transform must return coordinates that are real and finite")
    image = np.zeros_like(x)
    image[:, : len(given)] = given.T
    return image
