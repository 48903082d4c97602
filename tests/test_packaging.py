import importlib
import re
import subprocess
import sys
import tomllib
from itertools import chain
from pathlib import Path

import pytest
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


@pytest.mark.parametrize(
    "name", ["control", "devices", "jobspec", "mock", "scheduler", "state", "structs"]
)
def test_every_public_name_exists(name):
    package = importlib.import_module(f"steppe.{name}")
    assert package.__all__
    assert [each for each in package.__all__ if not hasattr(package, each)] == []


def test_importing_starts_no_thread(tmp_path):
    code = "import threading, steppe.control, steppe.jobspec; print(threading.active_count())"
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (result.stdout.strip(), list(tmp_path.iterdir())) == (b"1", [])


@pytest.mark.parametrize(
    ("page", "output"),
    [
        ("README.md", "web.app[0] a\n"),
        ("docs/python.md", "web.app[0] a\n"),
        ("docs/discovery.md", ""),
        ("docs/extending.md", ""),
        ("docs/queues.md", ""),
        ("docs/capacity.md", ""),
        ("docs/reports.md", ""),
        ("docs/server.md", ""),
    ],
)
def test_the_python_examples_run(page, output, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    Path("nodes.json").write_text('[{"name": "a", "cpu": 4000, "memory": 8192, "disk": 9000}]')
    Path("example.nomad.hcl").write_text(
        'job "web" {\n  task "app" {\n    driver = "exec"\n  }\n}\n'
    )
    for example in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(example, {})
    assert capsys.readouterr().out == output


@pytest.mark.parametrize(
    "page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_between_pages_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [each for each in targets if not (page.parent / each).exists()] == []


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
