"""What keeps the source easy to find one's way in. `make lint` checks the layers and circles."""

import ast
from collections import Counter, defaultdict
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
