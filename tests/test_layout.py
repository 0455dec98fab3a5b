"""The rules that keep the package easy to find one's way in."""

import ast
from importlib.util import resolve_name

from .launch import ROOT

PACKAGE = ROOT / "sklearn_decentral"
TREES = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}
LAYERS = [
    ["compute"],
    ["utils"],
    ["backends"],
    ["distributed"],
    ["base"],
    ["tensor", "topology", "losses"],
    ["constraints"],
    ["decomposition", "embedding", "sgd"],
    ["metrics", "preprocessing"],
    ["model_selection"],
    ["plot"],
    ["__init__"],
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def imports():
    """Yield a file's part of the package, a module that it imports from, and the names taken."""
    for path, tree in TREES.items():
        parts = path.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from ((parts, alias.name, []) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), ".".join(parts[:-1]))
                yield parts, module, [alias.name for alias in node.names]


def test_a_folder_imports_only_from_those_below_it():
    for parts, module, _ in imports():
        if module.startswith(PACKAGE.name):
            own, other = parts[1], [*module.split("."), "__init__"][1]
            assert own == other or HEIGHTS[other] < HEIGHTS[own], f"{parts} imports {module}"


def test_no_tool_knows_a_particular_decomposition():
    models = {"CPDecomposition", "TuckerDecomposition", "PARAFAC2", "DEDICOM"}
    for parts, module, names in imports():
        if (
            parts[1] in ("metrics", "model_selection", "plot", "preprocessing")
            and "decomposition" in module
        ):
            assert module == f"{PACKAGE.name}.decomposition"
            assert not models.intersection(names)


def test_numbas_insides_are_reached_from_two_files():
    users = {parts[-1] for parts, module, _ in imports() if module.startswith("numba.core")}
    assert users == {"_cache", "_simd"}


def test_folders_and_functions_stay_small():
    for path, tree in TREES.items():
        assert len(list(path.parent.glob("*.py"))) <= 14, path.parent
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef):
                assert node.end_lineno - node.lineno < 60, f"{node.name} in {path}"
