"""The wheel, installed and used away from the checkout."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from mpi4py import MPI

import pytest

import dolfinx_nntransfer as nnt

ROOT = Path(__file__).parents[1]
PACKAGE = "dolfinx_nntransfer"

pytestmark = pytest.mark.skipif(MPI.COMM_WORLD.size > 1, reason="starts processes of its own")


def python(*arguments, cwd, **variables):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **{name: str(value) for name, value in variables.items()}},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder into which pip has installed a wheel, built from a copy of the sources."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    for name in (PACKAGE, "demos", "tests"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    offline = "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"
    python("-m", "pip", "install", *offline, "--target", site, ".", cwd=source)
    return site


def test_the_wheel_holds_the_package_and_its_licence_alone(site):
    def files(root):
        return {path.relative_to(root) for path in (root / PACKAGE).rglob("*.py")}

    metadata = f"{PACKAGE}-{nnt.__version__}.dist-info"
    assert {path.name for path in site.iterdir()} == {PACKAGE, metadata}
    assert files(site) == files(ROOT)
    assert (site / PACKAGE / "py.typed").exists()
    assert (site / metadata / "licenses" / "LICENSE").exists()


def test_the_readme_example_runs_from_an_install_that_cannot_be_written(site, tmp_path):
    # Root ignores permissions, but nobody can make a cache folder where a file stands.
    locked = shutil.copytree(site, tmp_path / "site", ignore=shutil.ignore_patterns("__pycache__"))
    for init in locked.rglob("__init__.py"):
        (init.parent / "__pycache__").touch()
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    output = python(
        "-c",
        f"{example}\nimport sys; print(nnt.__file__, 'torch' in sys.modules)",
        cwd=tmp_path,
        PYTHONPATH=os.pathsep.join([str(locked), os.environ.get("PYTHONPATH", "")]),
        NUMBA_CACHE_DIR="",
        XDG_CACHE_HOME=tmp_path / "cache",
        HOME=tmp_path,
    )
    assert "num_outside=0" in output
    assert output.endswith(f"{locked / PACKAGE / '__init__.py'} False\n")
    assert list(tmp_path.rglob("*.nbc")), "the kernels go to the user's cache"


def test_without_dolfinx_the_error_says_how_to_get_it(site):
    script = f"""
import sys
sys.modules["dolfinx"] = None
import {PACKAGE} as nnt
nnt.fit_points, nnt.load
try:
    nnt.interpolate_nonmatching
except ModuleNotFoundError as error:
    print(error)
"""
    assert "conda install -c conda-forge fenics-dolfinx" in python("-Bc", script, cwd=site)
