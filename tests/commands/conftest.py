import io
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import pytest

from steppe.cli import main
from steppe.control import Cluster, ManualClock
from steppe.structs.clock import SystemClock
from support.served import main_through_a_server


class Result(NamedTuple):
    status: int
    out: str
    err: str


class Shell:
    """Runs `steppe` in this process, in an empty folder."""

    def __init__(self, capsys, monkeypatch, main=main):
        self._capsys, self._monkeypatch, self._main = capsys, monkeypatch, main

    def __call__(self, *words, stdin=""):
        self._monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin.encode())))
        status = self._main([str(each) for each in words])
        return Result(status, *self._capsys.readouterr())

    def ok(self, *words, status=0, **options):
        result = self(*words, **options)
        assert (result.status, result.err) == (status, "")
        return result.out

    def json(self, *words, status=0):
        return json.loads(self.ok(*words, "--json", status=status))

    def refused(self, *words, status=1, **options):
        """The message of a command that fails, prints no result and leaves the store alone."""
        before = self.index()
        result = self(*words, **options)
        assert (result.status, result.out, self.index()) == (status, "", before)
        assert result.err.count("Error: ") == 1
        return result.err

    def index(self):
        if not Path("steppe.db").exists():
            return None
        with Cluster.open("steppe.db", create=False) as cluster:
            return cluster.index

    def nodes(self, *names, **fields):
        usual = {"cpu": 4000, "memory": 8192, "disk": 100_000, "simulated": True}
        entries = [{"name": name} | usual | fields for name in names]
        return self.ok("node", "register", "-", stdin=json.dumps(entries))

    def job_file(self, name="web", *, count=1, memory=256, job="", group="", task="", asks=""):
        path = Path(f"{name}.hcl")
        path.write_text(f"""job "{name}" {{
          {job}
          group "main" {{
            count = {count}
            {group}
            task "app" {{
              driver = "docker"
              {task}
              resources {{
                memory = {memory}
                {asks}
              }}
            }}
          }}
        }}""")
        return path

    def run(self, name="web", *, status=0, **fields):
        return self.ok("job", "run", self.job_file(name, **fields), status=status)

    def live(self, job="web"):
        allocs = self.json("job", "allocs", job)
        going = ("pending", "running")
        return [a for a in allocs if a["DesiredStatus"] == "run" and a["ClientStatus"] in going]

    def undecided(self, job="web"):
        """The IDs of the live allocations that have no verdict on their health."""
        verdicts = {a["ID"]: (a["DeploymentStatus"] or {}).get("Healthy") for a in self.live(job)}
        return [key for key, verdict in verdicts.items() if verdict is None]

    @staticmethod
    def line(text, word):
        """The words of the first line that has this word."""
        return next(words for line in text.splitlines() if word in (words := line.split()))


@pytest.fixture
def wait(monkeypatch):
    """Stops the time. `wait(minutes=5)` moves it on."""
    clock = ManualClock(datetime(2026, 1, 1, 0, 30, tzinfo=UTC))
    monkeypatch.setattr(SystemClock, "now", lambda _: clock.now())
    return lambda **span: clock.advance(timedelta(**span))


def pytest_generate_tests(metafunc):
    if "steppe" in metafunc.fixturenames:
        is_local = metafunc.definition.get_closest_marker("local")
        metafunc.parametrize("way", ["file"] if is_local else ["file", "server"])


@pytest.fixture
def steppe(capsys, monkeypatch, tmp_path, way):
    """Unless a test is marked `local`, it is run again with its commands sent to a server."""
    monkeypatch.chdir(tmp_path)
    for name in ("DB", "ADDR", "TOKEN", "TOKEN_FILE", "NAMESPACE"):
        monkeypatch.delenv(f"STEPPE_{name}", raising=False)
    return Shell(capsys, monkeypatch, main if way == "file" else main_through_a_server)
