"""Strict pyright and strict mypy find misspelt names, in a program that has Steppe installed."""

import json
import re
import shutil
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import pytest

from steppe.structs import EventKind, names
from steppe.structs.events import KINDS

PROGRAM = Path(__file__).with_name("spellings.py")
ROOT = PROGRAM.parents[2]
LINES = enumerate(PROGRAM.read_text().splitlines(), 1)
CHECKERS = {
    "mypy": ["--strict", "--follow-imports=silent"],
    "basedpyright": ["--pythonpath", sys.executable],
}
REFUSED = {number for number, line in LINES if line.endswith("# refused")}


@pytest.mark.parametrize("checker", CHECKERS)
def test_the_example_service_passes_and_just_the_marked_lines_are_refused(tmp_path, checker):
    if not find_spec(checker):
        pytest.skip("`make lint` installs the type checkers, and runs this")
    shutil.copy(PROGRAM, tmp_path)
    shutil.copytree(ROOT / "examples/sandboxes", tmp_path / "sandboxes")
    (tmp_path / "steppe").mkdir()
    for package in (each.parent for each in ROOT.glob("*/py.typed")):
        (tmp_path / "steppe" / package.name).symlink_to(package)
    (tmp_path / "pyrightconfig.json").write_text(json.dumps({"typeCheckingMode": "strict"}))
    command = [sys.executable, "-m", checker, *CHECKERS[checker], PROGRAM.name, "sandboxes"]
    said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    found = {*re.findall(r"(\w+\.py):(\d+)\S*(?: -)? error", said)}
    assert found == {(PROGRAM.name, str(line)) for line in REFUSED}, said


def test_the_names_are_the_values_of_their_enums():
    found = {}
    for path in (ROOT / "structs").rglob("*.py"):
        module = ".".join(("steppe", *path.relative_to(ROOT).with_suffix("").parts))
        for name in re.findall(r"if MYPY:\n +(\w+) =", path.read_text()):
            found[name] = getattr(import_module(module), name)
    spelt = vars(names) | {
        "ActorRoleName": import_module("steppe.structs.access.actors").ActorRoleName
    }
    literals = {name: get_args(each) for name, each in spelt.items() if get_args(each)}
    assert {f"{name}Name": tuple(enum) for name, enum in found.items()} == literals


def test_each_kind_of_event_has_its_type():
    source = (ROOT / "structs/events.py").read_text()
    typed = re.findall(r'EventOf\[Literal\["(\w+)"\], (\w+)\]', source)
    assert typed == [(name, kind.__name__) for name, kind in KINDS.items()]
    assert get_args(EventKind) == tuple(KINDS)
