"""Follows each guide as a reader would. Run this file to write their outputs again.

A block that follows "`NAME`:" is a file to save. Any other is a console, whose commands must
succeed and print what it shows. IDs and timings may differ, and a line `...` stands for any lines.
"""

import io
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import pytest

from steppe.cli import main
from steppe.control import ManualClock
from steppe.structs.clock import SystemClock

FOLDER = Path(__file__).resolve().parents[1] / "docs/guides"
NEEDS_MACHINES = FOLDER / "three-machines.md"
GUIDES = sorted({*FOLDER.glob("*.md")} - {NEEDS_MACHINES})
BLOCK = re.compile(r"(?:`([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
VARYING = re.compile(r"\b[0-9a-f]{8}\b|(?<= in )[\d.]+s$", re.MULTILINE)
ENVIRONMENT = {
    "STEPPE_DB": "steppe.db",
    "COLUMNS": "80",
    "PY_COLORS": "0",
    "PYTEST_ADDOPTS": "",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
}


def is_shown(shown, printed):
    parts = re.split(r"(?m)^\.\.\.\n", VARYING.sub("*", shown))
    return re.fullmatch("(?:.*\n)*".join(map(re.escape, parts)), VARYING.sub("*", printed))


def run(line):
    """Run a command line, and return its exit status."""
    match shlex.split(line, comments=True):
        case ["steppe", *words]:
            return main(words)
        case ["python", file]:
            with patch.object(sys, "path", [str(Path.cwd()), *sys.path]):
                runpy.run_path(file, run_name="__main__")
            for each in Path().glob("*.py"):
                sys.modules.pop(each.stem, None)
            return 0
        case ["pytest", *_] as words:
            done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
            print(done.stdout, end=done.stderr)
            return done.returncode
    raise AssertionError(f"the test cannot run `{line}`")


def follow_command(command):
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(out):
        status = run(command[1])
    printed = out.getvalue()
    assert status == 0, f"`{command[1]}` exited with {status}:\n{printed}"
    return command[0] if is_shown(command[2], printed) else f"$ {command[1]}\n{printed}"


def follow_block(block):
    file, kind, text = block.groups()
    if kind == "console":
        return block[0].replace(text, COMMAND.sub(follow_command, text))
    assert file, f"nothing runs this block:\n{text}"
    Path(file).write_text(text, "utf-8")
    return block[0]


def followed(guide):
    """The guide, with what its commands print in place of each output that is wrong."""
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict("os.environ", ENVIRONMENT),
        patch.object(SystemClock, "now", ManualClock().now),
    ):
        return BLOCK.sub(follow_block, guide.read_text("utf-8"))


@pytest.mark.parametrize("guide", GUIDES, ids=lambda each: each.stem)
def test_a_guide_shows_what_its_commands_print(guide):
    assert "\n$ " in (text := guide.read_text("utf-8"))
    assert followed(guide) == text


def test_the_guide_that_needs_machines_uses_only_options_that_exist(capsys):
    blocks = "".join(each[3] for each in BLOCK.finditer(NEEDS_MACHINES.read_text("utf-8")))
    lines = re.findall(r"(?m)(?:^|-- |=/opt/steppe/bin/)steppe (.*)", blocks.replace("\\\n", ""))
    assert len(lines) >= 10
    for line in lines:
        words = shlex.split(re.split(" > | -- ", line)[0])
        assert main([*words, "--help"]) == 0, capsys.readouterr().err


if __name__ == "__main__":
    for each in [Path(name).resolve() for name in sys.argv[1:]] or GUIDES:
        each.write_text(followed(each), "utf-8")
