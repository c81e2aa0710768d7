"""What only several ranks can show. The other files run under mpirun too."""

import gc
import sys
import tracemalloc

from mpi4py import MPI

import numpy as np
import pytest
from basix.ufl import quadrature_element
from dolfinx import mesh
from problems import (
    DG0,
    P1,
    P2,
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
from scipy.spatial import KDTree
from threadpoolctl import threadpool_info, threadpool_limits

import dolfinx_nntransfer as nnt
from dolfinx_nntransfer.parallel import threads
from dolfinx_nntransfer.parallel.communicators import private
from dolfinx_nntransfer.reconstruction import corrector, patches

several = pytest.mark.skipif(WORLD.size == 1, reason="needs several ranks")


@several
@pytest.mark.parametrize(
    ("cell", "n", "space", "options", "graded"),
    [
        ("interval", 50, P2, {}, False),
        ("triangle", 24, P1, {}, False),
        ("triangle", 24, P1, {}, True),
        ("triangle", 24, P1, {"conserve": True}, False),
        ("triangle", 16, DG0, {}, False),
        ("triangle", 10, quadrature_element("triangle", degree=2), {}, False),
        ("quadrilateral", 10, P2, {}, False),
        ("quadrilateral", 10, P2, {}, True),
        ("tetrahedron", 8, P1, {}, False),
        ("tetrahedron", 8, P1, {}, True),
    ],
    ids=str,
)
def test_ranks_and_ghost_mode_do_not_change_the_result(cell, n, space, options, graded):
    def result(**settings):
        a, b = boxes(cell, n, **settings)
        for m in (a, b) if graded else ():
            mapped(m, lambda x: np.expm1(3 * x) / np.expm1(3))
        u, v = field(a, space, lambda x: ripple(x) + cliff(x)), field(b, space)
        report = nnt.interpolate_nonmatching(v, u, **options)
        return v.function_space.tabulate_dof_coordinates(), v.x.array, report.error_estimate

    points, serial, estimate = result(comm=MPI.COMM_SELF)
    for ghosts in mesh.GhostMode.none, mesh.GhostMode.shared_facet:
        x, values, other = result(ghost_mode=ghosts)
        assert peak(np.abs(values - serial[KDTree(points).query(x)[1]])) < 1e-4
        # A projection reads a shared point in any of its cells, each with its own indicator.
        assert other == pytest.approx(estimate, rel=1e-2 if options else 1e-4)


@several
@pytest.mark.parametrize(
    ("cell", "n", "space"),
    [
        ("triangle", 40, P1),
        ("triangle", 20, ("Lagrange", 3)),
        ("triangle", 24, ("DG", 1)),
        ("quadrilateral", 24, P2),
        ("tetrahedron", (30, 3, 2), P1),
    ],
    ids=str,
)
def test_the_halo_is_deep_enough_and_no_patch_is_fitted_twice(monkeypatch, cell, n, space):
    if cell == "tetrahedron":  # In a rod, patches take all their layers.
        a, b = (mesh.create_box(WORLD, [(0, 0, 0), (9, 1, 1)], np.add(n, i)) for i in (0, 1))
    else:
        a, b = boxes(cell, n)
    u = field(a, space, lambda x: ripple(x) + cliff(x) + 0.01 * np.sin(1e4 * (x[0] + x[1] ** 2)))
    v, deeper, seeds = field(b, space), field(b, space), []

    def grow(graph, seed_keys, chosen, *args):
        seeds.extend(graph.keys[chosen])
        return patches.grow_patches(graph, seed_keys, chosen, *args)

    monkeypatch.setattr(corrector, "grow_patches", grow)
    nnt.interpolate_nonmatching(v, u)
    everywhere = np.concatenate(WORLD.allgather(np.array(seeds, np.uint64)))
    assert len(everywhere) == len(set(everywhere)) > 0
    monkeypatch.setattr(patches.Sizes, "halo", lambda *_: 20)
    nnt.interpolate_nonmatching(deeper, u)
    assert error(v, deeper) < 1e-12


@several
def test_a_failure_among_the_patches_of_one_rank_is_raised_on_all(monkeypatch):
    def fail(*_):
        raise MemoryError("no room for the patches")

    a, b = boxes("triangle", 20)
    v = field(b, P1, plane)
    if WORLD.rank == 1:
        monkeypatch.setattr(corrector.Corrector, "fit", fail)
    with pytest.raises(MemoryError, match="no room"):
        nnt.interpolate_nonmatching(v, field(a, P1, ripple))
    assert error(v, field(b, P1, plane)) == 0


def assert_exact(a, b):
    v = field(b, P2)
    nnt.interpolate_nonmatching(v, field(a, P2, bowl))
    np.testing.assert_allclose(v.x.array, field(b, P2, bowl).x.array, atol=1e-11)


@several
def test_one_mesh_on_each_rank_and_the_other_on_all():
    own, shared = box("triangle", 4 + WORLD.rank, comm=MPI.COMM_SELF), box("triangle", 9)
    assert_exact(shared, own)
    assert_exact(own, shared)


@several
@pytest.mark.parametrize("split", ["halves", "reversed"])
def test_other_communicators(split):
    comm = WORLD.Split(WORLD.rank % 2 if split == "halves" else 0, -WORLD.rank)
    a, b, shared = box("triangle", 6, comm=comm), box("triangle", 7, comm=comm), box("triangle", 8)
    for pair in (a, b), (a, shared), (shared, b):
        assert_exact(*pair)
    comm.Free()


@pytest.mark.skipif(WORLD.size < 3, reason="needs three ranks")
def test_communicators_that_overlap_in_part_are_refused():
    comms = [WORLD.Split(WORLD.rank == alone) for alone in (0, 2)]
    u, v = (field(box("triangle", 6, comm=comm), P1, plane) for comm in comms)
    with pytest.raises(ValueError, match="overlap only in part"):
        nnt.interpolate_nonmatching(v, u)


@several
def test_ranks_without_cells_and_a_target_inside_one_rank():
    whole = box("triangle", 12)
    cells = mesh.locate_entities(whole, 2, lambda x: np.maximum(x[0], x[1]) < 0.17)
    corner, tiny = mesh.create_submesh(whole, 2, cells)[0], box("triangle", 4)
    mapped(tiny, lambda x: x / 10)
    for pair in (whole, corner), (corner, tiny), (whole, tiny):
        assert_exact(*pair)


@several
def test_stale_ghosts_are_neither_used_nor_changed():
    a, b = boxes("triangle", 12)
    u, v = field(a, P1, plane), field(b, P1)
    ghosts = u.x.array[u.function_space.dofmap.index_map.size_local :]
    ghosts[:] = np.nan
    nnt.interpolate_nonmatching(v, u)
    assert error(v, field(b, P1, plane)) < 1e-12
    assert np.isnan(ghosts).all()


@several
def test_a_pending_receive_of_the_user_catches_nothing():
    a, b = boxes("triangle", 8)
    u, v, inboxes = field(a, P1, plane), field(b, P1), np.zeros((2, 1))
    requests = [m.comm.Irecv(inbox, MPI.ANY_SOURCE) for m, inbox in zip((a, b), inboxes)]
    nnt.interpolate_nonmatching(v, u)
    for m in a, b:
        m.comm.Send(np.array([7.0]), (WORLD.rank + 1) % WORLD.size)
    MPI.Request.Waitall(requests)
    assert (inboxes == 7).all()
    assert error(v, field(b, P1, plane)) < 1e-12


def test_a_time_loop_leaks_no_communicators_or_memory():
    freed, used = [], []
    keyval = MPI.Comm.Create_keyval(delete_fn=lambda *_: freed.append(True))
    tracemalloc.start()
    for _ in range(3):
        for _ in range(6):
            a, b = boxes("interval", 9)
            nnt.interpolate_nonmatching(field(b, P1), field(a, P1, plane))
            for comm in a.comm, b.comm:
                if comm.size > 1:
                    private(comm).Set_attr(keyval, True)
        del a, b, comm
        gc.collect()
        sys._clear_internal_caches()
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert len(freed) == (36 if WORLD.size > 1 else 0)  # One rank makes no communicators.
    assert used[2] - used[1] < 10_000


@pytest.mark.parametrize(
    ("limit", "ranks", "expected"), [("", "1", 8), ("3", "1", 3), ("", "4", 2), ("16", "32", 1)]
)
def test_threads_keep_to_the_user_limit_and_the_rank_share(monkeypatch, limit, ranks, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    for name in "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE":
        monkeypatch.setenv(name, ranks)
    assert threads.thread_count() == expected


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux binds ranks")
@pytest.mark.parametrize(
    ("bound", "ranks", "expected"), [(4, 4, 4), (8, 2, 8), (8, 4, 4), (1, 16, 1)]
)
def test_ranks_that_are_bound_to_cores_get_their_whole_share(monkeypatch, bound, ranks, expected):
    monkeypatch.setattr("os.sched_getaffinity", lambda process: range(16 if process else bound))
    monkeypatch.setattr("os.cpu_count", lambda: 16)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for name in "MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE":
        monkeypatch.setenv(name, str(ranks))
    assert threads.thread_count() == expected


def test_threads_do_not_change_the_result(monkeypatch):
    a, b = boxes("triangle", 60)
    u, results = field(a, P1, lambda x: ripple(x) + cliff(x)), []
    for count in 1, 3:
        monkeypatch.setattr(threads, "thread_count", lambda count=count: count)
        results.append(field(b, P1))
        nnt.interpolate_nonmatching(results[-1], u)
    assert error(*results) < 1e-6


def test_training_keeps_to_the_rank_share_and_restores_the_limits(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(threads, "thread_count", lambda: 1)
    counts, qr = set(), torch.geqrf

    def counting(*args, **options):
        counts.update(info["num_threads"] for info in threadpool_info())
        return qr(*args, **options)

    monkeypatch.setattr(torch, "geqrf", counting)
    a, b = boxes("triangle", 10)
    torch.get_num_threads()
    with threadpool_limits(2):
        before = threadpool_info()
        nnt.interpolate_nonmatching(field(b, P1), field(a, P1, ripple), model=nnt.RBFELM(60, 3))
        assert threadpool_info() == before
    assert counts == {1}
