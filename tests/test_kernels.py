"""Compiled kernels: their memory, their cache, and running without the compiler."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

from mpi4py import MPI

import pytest

import dolfinx_nntransfer as nnt

PACKAGE, TESTS = Path(nnt.__file__).parent, Path(__file__).parent
NOTICE = "compiling kernels"

pytestmark = pytest.mark.skipif(MPI.COMM_WORLD.size > 1, reason="starts processes of its own")


def python(*arguments, cwd, **variables):
    done = subprocess.run(
        [sys.executable, "-B", *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, "NUMBA_CACHE_DIR": "", **variables},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_no_result_depends_on_unset_memory_and_no_index_is_out_of_bounds(tmp_path):
    # In a cache of its own, it keeps no other test waiting for the compiler's lock.
    variables = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    done = python(TESTS / "checked_run.py", cwd=PACKAGE.parent, **variables)
    assert done.stdout.endswith("cases agree\n")


def test_without_the_compiler_a_transfer_gives_the_same_values():
    script = """
from problems import *
import dolfinx_nntransfer as nnt
a, b = boxes("triangle", 4)
u, v = field(a, P1, lambda x: ripple(x / 3) + abs(x[0] - 0.5)), field(b, P1)
for data in None, nnt.create_interpolation_data(v.function_space, u.function_space):
    nnt.interpolate_nonmatching(v, u, interpolation_data=data)
    print(*v.x.array)
"""
    compiled, plain = (
        list(map(float, python("-c", script, cwd=TESTS, NUMBA_DISABLE_JIT=flag).stdout.split()))
        for flag in "01"
    )
    assert len(compiled) == 72
    assert plain == pytest.approx(compiled, abs=1e-5)


class TestCache:
    """On a copy of the package with one more kernel, which reads another file's constant."""

    @pytest.fixture
    def root(self, tmp_path):
        copy = shutil.copytree(
            PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__")
        )
        (copy / "constant.py").write_text("FACTOR = 2\n")
        (copy / "scaled.py").write_text(
            "from .constant import FACTOR\nfrom .jit import kernel\n"
            "@kernel\ndef scaled(x):\n    return FACTOR * x\n"
        )
        assert self.run(copy) == (42, True)
        return copy

    def run(self, root, before=""):
        """The kernel's answer, and whether it was compiled."""
        script = f"{before}\nfrom {PACKAGE.name}.scaled import scaled\nprint(scaled(21))"
        done = python("-c", script, cwd=root.parent)
        return int(done.stdout), NOTICE in done.stderr

    def test_a_change_in_another_file_is_noticed(self, root):
        (root / "constant.py").write_text("FACTOR = 3\n")
        assert self.run(root) == (63, True)
        assert len(list(root.rglob("*.nbc"))) == 1

    @pytest.mark.parametrize(
        "damage",
        [lambda data: data[:100], lambda data: data[:900] + b"?!" + data[902:]],
        ids=["cut", "changed"],
    )
    def test_a_damaged_file_is_rebuilt(self, root, damage):
        (file,) = root.rglob("*.nbc")
        file.write_bytes(damage(file.read_bytes()))
        assert self.run(root) == (42, True)
        assert self.run(root) == (42, False)

    def test_a_warm_cache_waits_for_no_lock(self, root):
        descriptor = os.open(root / "__pycache__", os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            assert self.run(root) == (42, False)
        finally:
            os.close(descriptor)

    def test_a_full_disk_leaves_nothing_behind(self, root):
        shutil.rmtree(root / "__pycache__")
        full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
        assert self.run(root, full) == (42, True)
        assert list((root / "__pycache__").iterdir()) == []
