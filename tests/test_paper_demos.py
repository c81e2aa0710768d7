"""The numbers of the paper's examples: with its settings where that is quick, else smaller."""

import importlib
from pathlib import Path

from mpi4py import MPI

import pytest

import dolfinx_nntransfer as nnt

pytest.importorskip("torch")
pytest.importorskip("matplotlib")
pytestmark = pytest.mark.skipif(MPI.COMM_WORLD.size > 1, reason="costly, and alike on any ranks")


@pytest.fixture
def demo(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "demos" / "paper")
    return importlib.import_module


@pytest.fixture
def common(demo):
    return demo("paper_common")


@pytest.fixture
def graded(common):
    pytest.importorskip("gmsh")
    return common.graded_mesh()


def measures(common, results, f):
    """The MAE and the RL2 by name."""
    errors = {name: common.errors(u, f) for name, u in results.items()}
    return [{name: pair[i] for name, pair in errors.items()} for i in range(2)]


def test_example_2_2_with_a_smaller_mlp(demo, common, tmp_path):
    pytest.importorskip("gmsh")
    model, meshes = (
        nnt.MLP((20, 20, 20), 300, 700),
        (common.graded_mesh(0.04), common.uniform_mesh(40)),
    )
    picture = tmp_path / "mlp.png"
    results = demo("demo_mlp").example("", meshes[0], common.peak, model, meshes[1], picture)
    assert measures(common, results, common.peak)[0]["MLP"] < 3e-3
    assert picture.stat().st_size < 150_000


def test_example_2_4(demo, common, tmp_path):
    meshes = common.quasi_uniform_mesh(), common.uniform_mesh(50)
    rl2 = measures(common, demo("demo_elm").example_2_4(*meshes, tmp_path), common.waves)[1]
    assert rl2["ELM"] < 5e-9
    assert rl2["fit(u)"] < 1e-4
    assert rl2["default transfer"] < rl2["dolfinx"] / 10


def test_example_2_5(demo, common, graded, tmp_path):
    results = demo("demo_elm").example_2_5(graded, common.uniform_mesh(50), tmp_path)
    mae = measures(common, results, common.peak)[0]
    assert max(mae["ELM, enriched"], mae["ELM, enriched (auto)"]) < min(5e-5, mae["ELM"] / 1000)


def test_example_2_6(demo, common, graded, tmp_path):
    module, target = demo("demo_rbf_elm"), common.uniform_mesh(50)
    networks = {"RBF-ELM": module.NETWORKS["RBF-ELM"]}
    assert (
        module.example_2_6(common.function(graded, common.peak), target, tmp_path, networks) < 1e-11
    )
    rl2 = measures(common, module.example_2_6_computed(graded, target, networks), common.peak)[1]
    assert rl2["default transfer"] < rl2["dolfinx"] < min(5e-3, rl2["RBF-ELM"])


def test_figure_9(demo, common, graded, tmp_path):
    u_old, target = common.function(graded, common.peak), common.uniform_mesh(30)
    before, after = demo("demo_rbf_elm").figure_9(u_old, target, tmp_path, [50, 300], [20, 60], 4)
    assert before[1, 1] < -10 < -4 < min(before[0, 1], before[1, 0])
    assert abs(after - before).max() < 2


def test_round_trips(demo, tmp_path):
    main = demo("demo_round_trips").main
    curves = main(["sine", "two_peaks"], 200, tmp_path)
    for case in "sine", "two_peaks":
        assert curves[case, "RBF-ELM"][-1] < 1e-5
        assert 100 * curves[case, "default transfer"][-1] < curves[case, "dolfinx"][-1]
    curves = main(["singular"], 200, tmp_path, network=False)
    assert curves["singular", "default transfer"][9] < curves["singular", "dolfinx"][9]
    assert max(curves["singular", "default transfer"]) < 2e-3


def test_round_trips_through_the_centroids_add_up_no_faster_than_linearly(demo):
    trips = demo("demo_round_trips")
    curve, _ = trips.round_trips(trips.paraboloid, trips.squares(70, -1), trips.by_default, 200)
    assert curve[-1] < 200 * curve[0]
