"""Imports point one way, as the map in CONTRIBUTING.md says."""

import ast
import graphlib
from pathlib import Path

import dolfinx_nntransfer as nnt

PACKAGE = Path(nnt.__file__).parent
LAYERS = "transfer methods reconstruction surrogates models rbf spaces geometry parallel".split()
LAYERS += ["jit", "errors"]
TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
    if path.name != "__init__.py"
}


def imported(module):
    """The dotted names that a module imports, within functions too."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def used(module):
    names = [name.removeprefix(f"{PACKAGE.name}.") for name in imported(module)]
    return TREES.keys() & {*names, *(name.rpartition(".")[0] for name in names)}


def level(module):
    return LAYERS.index(module.partition(".")[0])


def test_imports_point_down_and_form_no_circle():
    graph = {module: used(module) for module in TREES}
    assert [(a, b) for a in graph for b in graph[a] if level(b) < level(a)] == []
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES)


def test_surrogates_need_no_dolfinx():
    needed = {module for module in TREES if module.startswith("surrogates")}
    for _ in TREES:
        needed = needed.union(*map(used, needed))
    assert [m for m in needed for name in imported(m) if name.startswith("dolfinx.")] == []


def test_no_module_reaches_for_another_s_private_names():
    def defined(tree):
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                yield node.name
            elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
                yield node.attr

    private = {name for tree in TREES.values() for name in defined(tree) if name[0] == "_"}
    for module, tree in TREES.items():
        reached = {name.rpartition(".")[2] for name in imported(module)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self":
                reached.add(node.attr)
        foreign = reached & private - set(defined(tree))
        assert not {name for name in foreign if not name.startswith("__")}, module
