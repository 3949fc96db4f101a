"""Rules for the source as a whole."""

import ast
from itertools import pairwise
from pathlib import Path

import vggs

ORDER = [
    *("utils", "arguments", "diff_plane_rasterization", "method", "scene", "gaussian_renderer"),
    *("stereo", "cameras", "priors", "surfaces", "training", "meshing", "verdict", "evaluation", "export"),
    *("report", "runs", "pipeline", "viewer", "demo", "sweep", "cli", "__main__"),
]
# These are handed what the stages before them made, and never call those.
APART = {
    "training": {"stereo", "cameras", "priors", "surfaces"},
    "meshing": {"stereo", "priors", "surfaces", "training"},
    "verdict": {"priors", "surfaces", "training"},
}


def modules():
    for root in map(Path, vggs.__path__):
        for part in ORDER:
            for path in [*(root / part).rglob("*.py"), *root.glob(f"{part}.py")]:
                yield part, path, ast.parse(path.read_text())


def imported(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_every_part_has_a_place():
    found = {
        path.stem
        for path in Path(vggs.__file__).parent.iterdir()
        if path.suffix == ".py" or (path / "__init__.py").exists()
    }
    assert found - {"__init__"} <= set(ORDER)


def test_imports_go_one_way():
    faults = []
    for part, path, tree in modules():
        for other in {name.split(".")[1] for name in imported(tree) if name.startswith("vggs.")} & set(ORDER):
            if ORDER.index(other) > ORDER.index(part) or other in APART.get(part, ()):
                faults.append(f"{path} imports {other}")
    assert not faults


def test_the_method_needs_only_torch():
    names = {name for part, _, tree in modules() if part == "method" for name in imported(tree)}
    others = {name.split(".")[0] for name in names if not name.startswith("vggs.method.")}
    assert "torch" in others and others <= {"torch", "dataclasses", "typing"}


def test_every_constant_says_what_it_is():
    faults = []
    for part, path, tree in modules():
        for node, following in pairwise([*tree.body, None]):
            if part != "arguments" and isinstance(node, ast.Assign | ast.AnnAssign):
                names = ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
                if names.isupper() and not (
                    isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
                ):
                    faults.append(f"{path.parent.name}/{path.name}: {names}")
    assert not faults
