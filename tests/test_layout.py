"""What keeps the source easy to find one's way in. `make lint` checks the layers."""

import ast
import re
from collections import Counter, defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
SOURCE = [path for each in ROOT.glob("*/py.typed") for path in each.parent.rglob("*.py")]


def test_no_folder_has_more_than_30_modules():
    folders = Counter(path.parent for path in [*SOURCE, *ROOT.glob("tests/**/*.py")])
    assert len(folders) > 30
    assert {folder: count for folder, count in folders.items() if count > 30} == {}


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path in SOURCE:
        for each in ast.parse(path.read_bytes()).body:
            if isinstance(each, ast.ClassDef) and not each.name.startswith("_"):
                homes[each.name].append(str(path.relative_to(ROOT)))
    assert "Cluster" in homes
    assert {name: paths for name, paths in homes.items() if paths[1:]} == {}


def test_the_design_names_only_files_that_exist():
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / "docs/design.md").read_text())
    assert len(named) > 30
    assert [each for each in named if not (ROOT / each).exists()] == []


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for the type checker, count too."""
    modules = {path.with_suffix(""): path for path in SOURCE}
    modules |= {path.parent: path for path in SOURCE if path.stem == "__init__"}
    graph = {path: set() for path in SOURCE}
    for path in SOURCE:
        for each in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(each, ast.ImportFrom) and each.level:
                base = path.parents[each.level - 1].joinpath(*(each.module or "").split("."))
                graph[path] |= {modules.get(base / n.name) or modules[base] for n in each.names}
    assert len([*TopologicalSorter(graph).static_order()]) == len(SOURCE)
