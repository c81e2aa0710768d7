"""The two calls that stand in for dolfinx's."""

from typing import Any

import numpy.typing as npt
from dolfinx.fem import Function, FunctionSpace

from dolfinx_nntransfer.transfer.report import Report
from dolfinx_nntransfer.transfer.transfer import Transfer


def interpolate_nonmatching(
    u: Function,
    u0: Function,
    cells: npt.ArrayLike | None = None,
    interpolation_data: Transfer | None = None,
    tol: float | None = None,
    maxit: int | None = None,
    **options: Any,
) -> Report:
    """Fill ``u`` from ``u0``, which lives on another mesh. Collective.

    If this raises, it raises on every rank and ``u`` is unchanged.

    Args:
        u: The target. Its ghosts are up to date afterwards.
        u0: The source, with the same value shape. Its ghosts are not read. It may be ``u``.
        cells: Local indices of the target cells to fill. By default those of
            ``interpolation_data``, else all.
        interpolation_data: From `create_interpolation_data`, to reuse its set-up.
        tol: Accepted as in dolfinx. Points are always located to rounding.
        maxit: Likewise.
        **options: Those of `create_interpolation_data`, unless ``interpolation_data`` is given.

    Returns:
        The points outside the source, the share limited and an error estimate.

    Raises:
        OutsideSourceError: If points lie beyond the source and ``outside`` is ``"raise"``.
    """
    _require(Function, u=u, u0=u0)
    if interpolation_data is None:
        transfer = Transfer(u.function_space, u0.function_space, cells, options, store=False)
        return transfer.apply(u, u0)
    if not isinstance(interpolation_data, Transfer):
        raise TypeError(
            f"interpolation_data is a {type(interpolation_data).__name__}. Replace "
            "dolfinx.fem.create_interpolation_data(V_to, V_from, cells) by "
            "dolfinx_nntransfer.create_interpolation_data(V_to, V_from, cells)"
        )
    return interpolation_data.apply(u, u0, cells, options)


def create_interpolation_data(
    V_to: FunctionSpace,
    V_from: FunctionSpace,
    cells: npt.ArrayLike | None = None,
    padding: float | None = None,
    **options: Any,
) -> Transfer:
    """Set up a transfer once, to reuse it while the meshes stay in place. Collective.

    Args:
        V_to: The target space.
        V_from: The source space.
        cells: Local indices of the target cells to fill; by default all.
        padding: Points this close to the source count as inside, beyond the automatic tolerance.
        **options: See below.

    Keyword Args:
        model (Model | None): ``LocalRBFELM()`` by default; ``RBFELM()``, ``ELM()`` or ``MLP()``; or
            None for the finite element function itself.
        outside (str | complex): For points beyond the source: ``"raise"`` (default), ``"keep"``,
            ``"nearest"`` or a number to fill in.
        bounds (tuple): ``(low, high)`` for the values; either may be None.
        conserve (bool): Whether to keep each component's integral, repairing it locally.
        limit (bool): Whether to limit the network's correction, as by default. If not, the
            transfer is linear and equals `Transfer.matrix`.
        regions (tuple): Cell MeshTags ``(tags_to, tags_from)``: a region reads only its namesake.

    Raises:
        OutsideSourceError: If points lie beyond the source and ``outside`` is ``"raise"``.
    """
    _require(FunctionSpace, V_to=V_to, V_from=V_from)
    return Transfer(V_to, V_from, cells, {**options, "padding": padding}, store=True)


def _require(kind: type, **arguments: Any) -> None:
    for name, value in arguments.items():
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be a dolfinx {kind.__name__}, not {type(value).__name__}")
