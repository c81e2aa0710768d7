"""Coordinate maps, lists of fields, and calls from several threads and ranks."""

import threading
from concurrent.futures import ThreadPoolExecutor

from mpi4py import MPI

import numpy as np
import pytest
from basix.ufl import element, mixed_element
from dolfinx import fem
from problems import (
    DG1,
    P1,
    P2,
    UNSET,
    WORLD,
    bowl,
    box,
    boxes,
    cliff,
    error,
    field,
    mapped,
    peak,
    plane,
    ripple,
)

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.methods.evaluator import Evaluator

LAST = WORLD.rank == WORLD.size - 1
several = pytest.mark.skipif(WORLD.size == 1, reason="needs several ranks")


def spaces(*lists):
    return [[u.function_space for u in fields] for fields in lists]


def swirl(x):
    return np.array([ripple(x), bowl(x)])


class TestTransform:
    def test_other_units_a_turn_and_an_offset_change_nothing(self):
        a, b = boxes("triangle", 12)
        u, v, expected = field(a, P1, ripple), field(b, P1), field(b, P1)
        nnt.interpolate_nonmatching(expected, u)
        turn = np.array([[0.6, -0.8, 0], [0.8, 0.6, 0], [0, 0, 1]])
        mapped(b, lambda x: 1000 * turn @ x + [[50], [20], [0]])
        nnt.interpolate_nonmatching(
            v, u, transform=lambda x: turn.T @ (x - [[50], [20], [0]]) / 1e3
        )
        assert error(v, expected) < 1e-5

    def test_a_section_is_revolved(self):
        def section(x):
            return np.array([np.hypot(x[0], x[1]), x[2]])

        body = mapped(box("tetrahedron", 3), lambda x: 0.7 * x)
        v, u = field(body, P2), field(box("triangle", 5, 0), P1, lambda x: x[0] - 2 * x[1])
        nnt.interpolate_nonmatching(v, u, transform=section)
        assert error(v, field(body, P2, lambda x: [1, -2] @ section(x))) < 1e-10

    def test_each_tile_keeps_its_side_of_a_seam(self):
        u = field(box("triangle", 4), P1, plane)
        v = field(mapped(box("triangle", 6), lambda x: 3 * x), DG1)
        nnt.interpolate_nonmatching(v, u, transform=lambda x: x % 1)
        dofs = v.function_space.dofmap.list
        x = v.function_space.tabulate_dof_coordinates()[dofs]
        expected = plane((x - np.floor(x.mean(1, keepdims=True))).T).T
        assert peak(abs(v.x.array[dofs] - expected)) < 1e-10

    @pytest.mark.parametrize(
        ("transform", "options", "kind", "cause"),
        [
            (2.0, {}, TypeError, "must be a function"),
            (np.copy, {"conserve": True}, ValueError, "takes no transform"),
            (np.transpose, {}, ValueError, "a column for each point"),
            (lambda x: x + (np.nan if LAST else 0), {}, ValueError, "finite"),
            (lambda x: x * (1 // (not LAST)), {}, ZeroDivisionError, "zero"),
            (lambda x: x + 5, {}, nnt.OutsideSourceError, "after the transform"),
        ],
    )
    def test_what_goes_wrong_is_raised_on_all_ranks(self, transform, options, kind, cause):
        a, b = boxes("triangle", 6)
        with pytest.raises(kind, match=cause):
            nnt.interpolate_nonmatching(
                field(b, P1), field(a, P1, plane), transform=transform, **options
            )


class TestLists:
    @pytest.mark.parametrize(("reuse", "conserve"), [(False, False), (True, False), (True, True)])
    def test_each_field_gets_what_it_would_alone(self, reuse, conserve):
        a, b = boxes("triangle", 10)
        mapped(b, lambda x: x + np.array([[0.3], [0], [0]]))
        taylor_hood = mixed_element([element("P", "triangle", k) for k in (2, 1)])
        parts = [
            (P1, P1, ripple),
            (("RT", 1), ("RT", 1), swirl),
            ((*P1, (2,)), (*P2, (2,)), swirl),
            (taylor_hood, taylor_hood, [bowl, ripple]),
            (("RT", 1), ("RT", 1), lambda x: 3 * x[:2]),
            (P1, DG1, lambda x: 1j * bowl(x)),
        ]
        kinds = [np.float64] * 5 + [np.complex128]
        old = [field(a, of, f, kind) for (_, of, f), kind in zip(parts, kinds)]
        new = [field(b, to, dtype=kind) for (to, *_), kind in zip(parts, kinds)]
        alone, options = [v.copy() for v in new], {"outside": "keep", "limit": False}
        options["conserve"] = conserve
        data = {"interpolation_data": nnt.create_interpolation_data(*spaces(new, old), **options)}
        reports = nnt.interpolate_nonmatching(new, old, **(data if reuse else options))
        for u, v, w, report in zip(old, new, alone, reports, strict=True):
            expected = nnt.interpolate_nonmatching(w, u, **options)
            assert peak(abs(v.x.array - w.x.array)) < 1e-5
            assert report.num_outside == expected.num_outside > 0
            assert (report.outside == expected.outside).all()
            assert report.dropped == (pytest.approx(expected.dropped) if conserve else None)

    def test_fields_keep_their_sum_and_each_has_its_own_report(self):
        a, b = boxes("triangle", 14)
        parts = cliff, lambda x: (1 - cliff(x)) * ripple(x) ** 2, lambda x: 1e5 * ripple(x)
        old, new = [field(a, P1, f) for f in parts], [field(b, P1) for _ in range(4)]
        old.append(field(a, P1, lambda x: 1 - parts[0](x) - parts[1](x)))
        reports, alone = nnt.interpolate_nonmatching(new, old), field(b, P1)
        assert peak(abs(sum(new[i].x.array for i in (0, 1, 3)) - 1)) < 1e-10
        expected = nnt.interpolate_nonmatching(alone, old[2])
        assert error(new[2], alone) < 1e-8
        assert reports[2].error_estimate == pytest.approx(expected.error_estimate, rel=1e-3)
        assert reports[2].limited == expected.limited < reports[1].limited

    def test_the_parts_of_one_mixed_function_are_all_written(self):
        a, b = boxes("triangle", 5)
        mixed = mixed_element([element("P", "triangle", 1)] * 2)
        v, old = field(b, mixed), [field(a, P1, plane), field(a, P2, bowl)]
        nnt.interpolate_nonmatching([v.sub(0), v.sub(1)], old)
        assert error(v, field(b, mixed, [plane, bowl])) < 1e-10

    def test_if_one_field_is_refused_no_target_changes(self):
        a, b = boxes("triangle", 5)
        old, new = [field(a, P1, plane), field(a, P2, bowl)], [field(b, P1), field(b, P2)]
        data = nnt.create_interpolation_data(*spaces(new, old))
        for targets, sources, cause in [
            (new, old[:1], r"2 target\(s\) for 1 source"),
            (new, [old[0], new[1]], "on the same mesh"),
            ([], [], "empty list"),
        ]:
            with pytest.raises(ValueError, match=cause):
                nnt.interpolate_nonmatching(targets, sources)
        with pytest.raises(ValueError, match=r"made for 2 target field\(s\), not 1"):
            nnt.interpolate_nonmatching(new[0], old[0], interpolation_data=data)
        with pytest.raises(ValueError, match="that of one field"):
            data.matrix()
        old[1].x.array[: int(LAST)] = np.nan
        with pytest.raises(ValueError, match="not finite in field 1"):
            nnt.interpolate_nonmatching(new, old, interpolation_data=data)
        assert all((v.x.array == UNSET).all() for v in new)


@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_the_error_estimate_scales_with_the_values(scale):
    a, b = boxes("triangle", 10)
    plain, scaled = (
        nnt.interpolate_nonmatching(field(b, P1), field(a, P1, lambda x, c=c: c * ripple(x)))
        for c in (1, scale)
    )
    assert scaled.error_estimate / scale == pytest.approx(plain.error_estimate, rel=1e-2)


@several
@pytest.mark.parametrize(
    "option",
    [
        {"model": None},
        {"outside": 0.0},
        {"bounds": (0, 9)},
        {"conserve": True},
        {"limit": False},
        {"padding": 0.1},
        {"regions": (None, None)},
        {"transform": np.copy},
    ],
    ids=lambda option: next(iter(option)),
)
def test_an_option_of_one_rank_is_refused(option):
    a, b = boxes("triangle", 5)
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be the same on all ranks"):
        nnt.interpolate_nonmatching(field(b, P1), field(a, P1, plane), **(option if LAST else {}))


def test_a_fit_that_fails_on_one_rank_raises_on_all():
    pytest.importorskip("torch")
    u, v = field(box("triangle", 12, 0, MPI.COMM_SELF), P1, plane), field(box("triangle", 7), P1)
    if LAST:
        u.x.array[:] = np.random.default_rng(0).normal(size=len(u.x.array))
    with pytest.raises(nnt.FitError):
        nnt.interpolate_nonmatching(v, u, model=nnt.RBFELM(30, 2.0))
    assert (v.x.array == UNSET).all()


def test_threads_that_share_a_transfer_keep_their_own_values():
    V, W = (fem.functionspace(m, ("RT", 2)) for m in boxes("triangle", 12, comm=MPI.COMM_SELF))
    data, pairs = nnt.create_interpolation_data(W, V), []
    for factor in range(1, 5):
        pairs.append((fem.Function(W), fem.Function(V)))
        pairs[-1][1].interpolate(lambda x, c=factor: c * swirl(x))

    def run(pair):
        nnt.interpolate_nonmatching(*pair, interpolation_data=data)
        return pair[0].x.array.copy()

    def repeat(pair, expected):
        return all(np.array_equal(run(pair), expected) for _ in range(40))

    expected = [run(pair) for pair in pairs]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(repeat, pairs, expected))


@several
def test_calls_that_overlap_on_several_ranks_are_refused(monkeypatch):
    """Odd ranks take the two fields in the other order."""
    a, b = boxes("triangle", 6)
    pairs = [(field(b, P1), field(a, P1, f)) for f in (plane, bowl)][:: (-1) ** WORLD.rank]
    data = nnt.create_interpolation_data(*(u.function_space for u in pairs[0]))
    entered, second, at = threading.Event(), threading.Event(), Evaluator.at

    def slow(*arguments):
        entered.set()
        second.wait()
        threading.Event().wait(0.3)
        return at(*arguments)

    def run(pair):
        if pair is pairs[1]:
            entered.wait()
            second.set()
        with pytest.raises(RuntimeError, match="same order on every rank"):
            nnt.interpolate_nonmatching(*pair, interpolation_data=data)

    monkeypatch.setattr(Evaluator, "at", slow)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, pairs))
    assert all((v.x.array == UNSET).all() for v, _ in pairs)
