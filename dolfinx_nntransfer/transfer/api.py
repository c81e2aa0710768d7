"""The two calls that stand in for dolfinx's, and the evaluation at points."""

from collections.abc import Sequence
from typing import Any, overload

import numpy.typing as npt
from dolfinx.fem import Function, FunctionSpace
from ufl.classes import Expr

from dolfinx_nntransfer.parallel.communicators import agreed, private
from dolfinx_nntransfer.transfer.ends import Points, Spaces
from dolfinx_nntransfer.transfer.report import Report
from dolfinx_nntransfer.transfer.transfer import Transfer

_SOURCE = "Function or a UFL expression"


@overload
def interpolate_nonmatching(
    u: list | tuple, u0: list | tuple, *args: Any, **options: Any
) -> list[Report]: ...
@overload
def interpolate_nonmatching(u: Function, u0: Expr, *args: Any, **options: Any) -> Report: ...
def interpolate_nonmatching(  # type: ignore[misc]
    u: Function | Sequence[Function],
    u0: Expr | Sequence[Expr],
    cells: npt.ArrayLike | None = None,
    interpolation_data: Transfer | None = None,
    tol: float | None = None,
    maxit: int | None = None,
    **options: Any,
) -> Report | list[Report]:
    """Fill ``u`` from ``u0``, which lives on another mesh. Collective.

    If this raises, it raises on every rank and ``u`` is unchanged.

    Args:
        u: The target. Its ghosts are up to date afterwards. Or a list of them, on one mesh.
        u0: The source, with the same value shape. Its ghosts are not read. It may be ``u``,
            or a UFL expression. Or a list of them, on one mesh.
        cells: Local indices of the target cells to fill. By default those of
            ``interpolation_data``, else all.
        interpolation_data: From `create_interpolation_data`, to reuse its set-up.
        tol: Accepted as in dolfinx. Points are always located to rounding.
        maxit: Likewise.
        **options: Those of `create_interpolation_data`, unless ``interpolation_data`` is given.

    Returns:
        The points outside the source, the share limited and an error estimate. For lists, a list.

    Raises:
        OutsideSourceError: If points lie beyond the source and ``outside`` is ``"raise"``.
    """
    us, u0s = _listed("u", u, Function, "Function"), _listed("u0", u0, Expr, _SOURCE)
    if interpolation_data is None:
        target = Spaces("target", [f.function_space for f in us])
        interpolation_data = Transfer(target, _source(u0s), cells, options, store=False)
        cells, options = None, {}
    reports = _checked(interpolation_data).apply(us, u0s, cells, options)
    return reports if isinstance(u, list | tuple) else reports[0]


def evaluate(
    u0: Expr | Sequence[Expr],
    points: npt.ArrayLike,
    interpolation_data: Transfer | None = None,
    **options: Any,
) -> Any:
    """The values of ``u0`` at this rank's own points, wherever their cells are. Collective.

    Args:
        u0: A Function or a UFL expression, or a list of them on one mesh.
        points: (n, gdim) or (n, 3). They may differ between ranks, and n may be 0.
        interpolation_data: From `create_interpolation_data` for these points, to reuse its set-up.
        **options: Those of `create_interpolation_data`, unless ``interpolation_data`` is given.

    Returns:
        An array (n, value_size) of the source's type. For a list, a list of them.

    Raises:
        OutsideSourceError: If points lie beyond the source and ``outside`` is ``"raise"``.
    """
    u0s = _listed("u0", u0, Expr, _SOURCE)
    if interpolation_data is None:
        source = _source(u0s)
        target = _points(points, source, None, options)
        interpolation_data, options = Transfer(target, source, None, options, store=False), {}
    values = _checked(interpolation_data).evaluate(u0s, points, options)
    return values if isinstance(u0, list | tuple) else values[0]


def create_interpolation_data(
    V_to: FunctionSpace | Sequence[FunctionSpace] | npt.ArrayLike,
    V_from: FunctionSpace | Expr | Sequence[FunctionSpace | Expr],
    cells: npt.ArrayLike | None = None,
    padding: float | None = None,
    **options: Any,
) -> Transfer:
    """Set up a transfer once, to reuse it while the meshes stay in place. Collective.

    Args:
        V_to: The target space, or a list of them; or this rank's points, for `evaluate`.
        V_from: The source space or UFL expression, or a list of them.
        cells: Local indices of the target cells to fill; by default all.
        padding: Points this close to the source count as inside, beyond the automatic tolerance.
        **options: See below.

    Keyword Args:
        model (Model | None): ``LocalRBFELM()`` by default; ``RBFELM()``, ``ELM()`` or ``MLP()``; or
            None for the finite element function itself.
        outside (str | complex): For points beyond the source: ``"raise"`` (default), ``"keep"``,
            ``"nearest"`` or a number to fill in.
        bounds (tuple): ``(low, high)`` for the values; either may be None.
        conserve (bool): Whether to project, which keeps each component's integral.
        limit (bool): Whether to limit the network's correction, as by default. If not, the
            transfer is linear and equals `Transfer.matrix`.
        regions (tuple): Cell MeshTags ``(tags_to, tags_from)``: a region reads only its namesake.
            For points, ``tags_to`` holds an integer for each.
        transform (Callable): From target points (3, n) to source coordinates (3, n) or (gdim, n).
            Values are not rotated.

    Raises:
        OutsideSourceError: If points lie beyond the source and ``outside`` is ``"raise"``.
    """
    source = _source(
        _listed("V_from", V_from, FunctionSpace | Expr, "FunctionSpace or a UFL expression")
    )
    first = V_to[0] if isinstance(V_to, list | tuple) and len(V_to) else V_to
    if isinstance(first, FunctionSpace | Expr):
        target: Spaces | Points = Spaces(
            "target", _listed("V_to", V_to, FunctionSpace, "FunctionSpace")
        )
    else:
        target = _points(V_to, source, cells, options)
    return Transfer(target, source, cells, {**options, "padding": padding}, store=True)


def _listed(name: str, value: Any, kind: Any, wanted: str) -> list[Any]:
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items:
        raise ValueError(f"{name} is an empty list")
    for item in items:
        if not isinstance(item, kind):
            raise TypeError(f"{name} must be a dolfinx {wanted}, not {type(item).__name__}")
    return items


def _source(items: list[Any]) -> Spaces:
    return Spaces("source", [u.function_space if isinstance(u, Function) else u for u in items])


def _points(points: Any, source: Spaces, cells: Any, options: dict) -> Points:
    """Collective."""
    with agreed(private(source.comm)):
        if cells is not None:
            raise TypeError("points have no cells to choose: pass only the points that you need")
        gdim = source.gdim if options.get("transform") is None else None
        return Points(points, source.comm, source.shapes, gdim)


def _checked(interpolation_data: Any) -> Transfer:
    if not isinstance(interpolation_data, Transfer):
        raise TypeError(
            f"interpolation_data is a {type(interpolation_data).__name__}. Replace "
            "dolfinx.fem.create_interpolation_data(V_to, V_from, cells) by "
            "dolfinx_nntransfer.create_interpolation_data(V_to, V_from, cells)"
        )
    return interpolation_data
