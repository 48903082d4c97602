"""The package as a user's own test run meets it."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from steppe import mock

PAGE = Path(__file__).parents[2] / "docs" / "testing.md"

UNRELATED = """
import sys

def test_the_plugin_is_loaded_and_light():
    assert "steppe.mock.plugin" in sys.modules
    assert not {"sqlalchemy", "numpy", "steppe.structs"} & set(sys.modules)
"""


def run_pytest(folder, source):
    (folder / "test_theirs.py").write_text(source, encoding="utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--rootdir", "."]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_the_plugin_imports_nothing_heavy(tmp_path):
    assert "1 passed" in run_pytest(tmp_path, UNRELATED)


def test_the_manuals_examples_pass_with_no_set_up(tmp_path):
    examples = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    source = "\n".join(examples)
    assert f"\n{source.count('def test_')} passed" in run_pytest(tmp_path, source)


def test_every_public_name_loads_and_is_in_the_manual():
    page = PAGE.read_text(encoding="utf-8")
    for name in dir(mock):
        assert getattr(mock, name).__name__ == name
        assert f"`{name}(" in page


def test_no_other_name_is_public():
    with pytest.raises(AttributeError, match="has no attribute 'evolve'"):
        _ = mock.evolve
