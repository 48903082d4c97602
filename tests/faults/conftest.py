import json
import multiprocessing
import os
import resource
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import pytest

from steppe.cli import main
from support.http import PATIENCE, Client, job

MAIN = "import sys; from steppe.cli import main; sys.exit(main())"

# Importing takes a second or more, so children are forked from a process that has done it once.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["pytest", "steppe.api", "steppe.cli", "steppe.commands.job.verbs", "steppe.commands.operator"]
)
PRELUDE = """
import os, sys
for number, end in enumerate(ends):
    os.dup2(end.fileno(), number)
sys.stdin, sys.argv = open(0, closefd=False), ["steppe", *words]
"""


class Child:
    """A process that runs some Python, with pipes for its three streams."""

    def __init__(self, stack, code, words):
        (its_in, our_in), (our_out, its_out), (our_err, its_err) = (
            FORKS.Pipe(False) for _ in "012"
        )
        given = {"ends": [its_in, its_out, its_err], "words": [str(each) for each in words]}
        self._process = FORKS.Process(target=exec, args=(PRELUDE + code, given))
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill
        self.stdin, self.stdout, self.stderr = (
            stack.enter_context(os.fdopen(os.dup(end.fileno()), mode))
            for end, mode in [(our_in, "w"), (our_out, "r"), (our_err, "r")]
        )
        for end in (its_in, our_in, our_out, its_out, our_err, its_err):
            end.close()
        stack.callback(self.wait)
        stack.callback(self.kill)

    def wait(self):
        self._process.join(PATIENCE)
        return self._process.exitcode


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Site:
    """A folder for `steppe.db`, and the processes that a test starts there."""

    def __init__(self, stack, capsys):
        self._stack, self._capsys = stack, capsys

    def run(self, *words):
        """A command in this process, which is quicker."""
        return Result(main([str(each) for each in words]), *self._capsys.readouterr())

    def assert_sound(self):
        result = self.run("operator", "check")
        assert (result.status, "No faults" in result.out) == (0, True), result

    def python(self, code, *words):
        return Child(self._stack, code, words)

    def finish(self, process):
        status = process.wait()
        assert status is not None, "the process did not end"
        return Result(status, process.stdout.read(), process.stderr.read())

    def run_cramped(self, size, *words):
        """A command in a process that can write no file beyond a size."""
        limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))\n"
        return self.finish(self.python(limit + MAIN, *words))

    def serve(self):
        process = self.python(MAIN, "server", "--bind", "127.0.0.1:0")
        greeting = process.stderr.readline()
        assert greeting.startswith("Serving"), greeting
        return process, self._stack.enter_context(closing(Client(greeting.split()[-1])))

    @staticmethod
    def limit(process, size=None):
        """Set, or with None lift, a running process's limit on the size of files."""
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (most if size is None else size, most))

    @staticmethod
    def job_file(name, *arguments, **fields):
        path = Path(f"{name}.json")
        path.write_text(json.dumps({"Job": job(name, *arguments, **fields)}))
        return path


@pytest.fixture
def site(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("STEPPE_DB", "STEPPE_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    with ExitStack() as stack:
        yield Site(stack, capsys)
