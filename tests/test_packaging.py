import re
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
TOP_LEVEL = sorted(each.parent.name for each in ROOT.glob("*/__init__.py"))


def test_every_package_is_installed_typed_and_in_a_layer():
    found = {
        ".".join(["steppe", *each.parent.relative_to(ROOT).parts])
        for name in TOP_LEVEL
        for each in (ROOT / name).rglob("*.py")
    }
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == {"steppe", *found}
    assert [name for name in TOP_LEVEL if (ROOT / name / "py.typed").exists()] == TOP_LEVEL
    assert set(TOP_LEVEL) < set(PROJECT["tool"]["basedpyright"]["include"])
    layers = " | ".join(PROJECT["tool"]["importlinter"]["contracts"][0]["layers"]).split(" | ")
    assert sorted(layers) == [f"steppe.{name}" for name in TOP_LEVEL]


def test_importing_starts_no_thread(tmp_path):
    code = "import threading, steppe.control, steppe.jobspec; print(threading.active_count())"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (result.stdout.strip(), list(tmp_path.iterdir())) == (b"1", [])


def test_no_pattern_has_a_possessive_group():
    """Debian 12's Python matches those wrongly, and the one that runs the tests may not."""
    sources = [path for path in ROOT.glob("*/**/*.py") if path.parts[len(ROOT.parts)][0] != "."]
    assert [path for path in sources if re.search(r"\(\?.*\)[*+?]\+", path.read_text())] == []


def test_every_library_that_make_installs_is_pinned_by_its_version():
    pins = [Requirement(line) for line in (ROOT / "constraints.txt").read_text().splitlines()[1:]]
    assert [str(each) for each in pins if not str(each.specifier).startswith("==")] == []
    extras = PROJECT["project"]["optional-dependencies"].values()
    wanted = map(Requirement, chain(PROJECT["project"]["dependencies"], *extras))
    unpinned = {canonicalize_name(each.name) for each in wanted} - {
        canonicalize_name(each.name) for each in pins
    }
    assert unpinned == {"steppe"}
