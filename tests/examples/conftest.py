import importlib
import os
import select
import sys
from pathlib import Path

import pytest

from steppe.structs import Task

# Each child says its PID once it is set up. The alarm keeps a failing test from hanging on it.
PROGRAM = """\
import os, signal, subprocess, sys
signal.alarm(30)
{before}
with open({pipe!r}, "w") as pipe:
    print(os.environ["NOMAD_ALLOC_ID"], os.getpid(), file=pipe)
{then}
"""


class Children:
    """Makes tasks that run Python, and hears from them through a named pipe."""

    def __init__(self, path):
        os.mkfifo(path)
        self.path, self.pipe, self._pids = path, os.open(path, os.O_RDWR), {}

    def task(self, then="signal.pause()", *, before="", args=(), name="main", **fields):
        code = PROGRAM.format(before=before, pipe=str(self.path), then=then)
        config = {"command": sys.executable, "args": ["-ISc", code, *args]}
        return Task(name=name, driver="raw_exec", config=config, **fields)

    def pid(self, alloc):
        while alloc.id not in self._pids:
            assert select.select([self.pipe], [], [], 30)[0], f"{alloc.name} did not start"
            self._pids.update(map(str.split, os.read(self.pipe, 4096).decode().splitlines()))
        return int(self._pids[alloc.id])

    def wait(self, alloc):
        """Until its process has exited, leaving it for the executor to collect."""
        os.waitid(os.P_PID, self.pid(alloc), os.WEXITED | os.WNOWAIT)


@pytest.fixture
def children(tmp_path):
    made = Children(tmp_path / "pipe")
    yield made
    os.close(made.pipe)


@pytest.fixture
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture
def executor_class(examples, monkeypatch):
    monkeypatch.syspath_prepend(examples)
    return importlib.import_module("executor").Executor
