"""The demos' numbers, at small sizes."""

from mpi4py import MPI

import numpy as np
import pytest
from dolfinx import default_scalar_type

pytest.importorskip("gmsh")
pytest.importorskip("matplotlib")

import demo_adaptive_heat
import demo_coupled_solvers
import demo_heat_exchange
import demo_refinement
import demo_remeshing_restart

pytestmark = pytest.mark.skipif(
    default_scalar_type != np.float64, reason="the demos are written for real, double PETSc"
)


@pytest.fixture
def run(tmp_path):
    """Run a demo from its command line, check that it wrote some files, and return its result."""
    out = MPI.COMM_WORLD.bcast(tmp_path) / "out"

    def run(demo, arguments, *files):
        result = demo.main([*arguments.split(), "--out", str(out)])
        MPI.COMM_WORLD.Barrier()
        assert [name for name in files if not (out / name).exists()] == []
        return result

    return run


def test_adaptive_heat(run):
    files = "adaptive_heat.png", "adaptive_heat/u.pvd"
    errors = run(demo_adaptive_heat, "--nodes 1000 --steps 20", *files)
    assert errors["nntransfer"][-1] < 8e-3
    assert errors["dolfinx"][-1] > 4 * errors["nntransfer"][-1]


@pytest.mark.skipif(MPI.COMM_WORLD.size > 1, reason="slow; 2D runs the same code in parallel")
def test_adaptive_heat_in_3d(run):
    errors = run(demo_adaptive_heat, "--dim 3 --nodes 900 --steps 2", "adaptive_heat_3d.png")
    assert errors["nntransfer"][-1] < 0.15
    assert errors["dolfinx"][-1] > 1.2 * errors["nntransfer"][-1]


def test_refinement(run):
    files = "refinement.png", "refinement/fields.pvd"
    errors = run(demo_refinement, "--nodes 500 --steps 12 --dt 0.008", *files)
    for name, theirs in errors["dolfinx"].items():
        assert errors["default"][name] < 1.03 * theirs
        assert errors["conserve=True"][name] < 1.03 * theirs
    assert errors["conserve=True"]["dose"] < 0.85 * errors["dolfinx"]["dose"]


def test_coupled_solvers(run):
    files = "coupled_solvers.png", "coupled_solvers.bp"
    errors = run(demo_coupled_solvers, "--size 0.06 --steps 120", *files)
    assert errors["nntransfer"][-1] < 0.1
    assert errors["dolfinx"][-1] > 10 * errors["nntransfer"][-1]


def test_heat_exchange(run):
    files = "heat_exchange.png", "heat_exchange_rod.bp", "heat_exchange_block.bp"
    changes, heat = run(demo_heat_exchange, "--size 0.08 --steps 25 --dt 0.02", *files)
    assert max(changes["apply_transpose"] + changes["conserve=True"]) < 1e-12
    assert 1e-4 < changes["interpolated"][-1] < 1e-2
    assert list(heat.values()) == pytest.approx([0.1] * 3, rel=0.02)


def test_remeshing_restart(run):
    files = "remeshing_restart.png", "remeshing_restart_displacement.bp"
    table, (before, after) = run(demo_remeshing_restart, "--steps 5", *files)
    assert after == pytest.approx(before, rel=1e-12, abs=0)
    assert table["restarted"]["displacement"] < 0.7 * table["old mesh"]["displacement"]
    for field, error in table["old mesh"].items():
        assert error < 1e-2
        # The old mesh's error is carried over. The next solve renews the pressure.
        assert table["restarted"][field] < (3 if field == "pressure" else 1.3) * error
        assert table["at the end"][field] < error


def test_a_step_that_is_not_positive_is_refused(capsys):
    with pytest.raises(SystemExit):
        demo_adaptive_heat.main(["--dt", "0"])
    assert "--dt: must be positive" in capsys.readouterr().err
