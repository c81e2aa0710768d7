"""The Python blocks of each page of the manual, run in order as one program."""

import inspect
import re
from pathlib import Path

from mpi4py import MPI

import numpy as np
import pytest
from dolfinx import default_scalar_type

import dolfinx_nntransfer as nnt

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(MPI.COMM_WORLD.bcast(tmp_path))
    text, names = page.read_text("utf-8"), {}
    if "bounds=" in text and np.iscomplexobj(default_scalar_type(0)):
        pytest.skip("bounds need real values")
    if "import io4dolfinx" in text:
        pytest.importorskip("io4dolfinx")
    for block in BLOCK.finditer(text):
        lines_before = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(lines_before + block[1], page, "exec"), names)
    assert names["nnt"] is nnt


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"^::: dolfinx_nntransfer\.(\w+)", (ROOT / "docs/api.md").read_text(), re.M)
    assert sorted(listed) == sorted(nnt.__all__)


def test_the_signatures_of_public_calls_can_be_read():
    methods = [m for kind in (nnt.Transfer, nnt.Surrogate) for m in vars(kind).values()]
    for call in filter(inspect.isfunction, [*methods, *(getattr(nnt, n) for n in nnt.__all__)]):
        assert "return" in inspect.get_annotations(call), call
