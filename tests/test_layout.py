"""Imports point one way, as the map in CONTRIBUTING.md says."""

import re
from pathlib import Path

import dolfinx_nntransfer as nnt

PACKAGE = Path(nnt.__file__).parent
LAYERS = "fitting transfer correction spaces networks geometry parallel jit errors".split()


def test_imports_point_down():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        level = LAYERS.index(path.relative_to(PACKAGE).with_suffix("").parts[0])
        text = path.read_text("utf-8")
        for layer in re.findall(r"from dolfinx_nntransfer\.(\w+)", text):
            assert LAYERS.index(layer) >= level, f"{path} imports {layer}"
        if level >= LAYERS.index("networks"):
            assert not re.search(r"^\s*(from|import) dolfinx\b", text, re.M), path
