import json
import shlex
import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from time import monotonic, sleep

import pytest

from support.http import PATIENCE, Client, column, job

pytestmark = pytest.mark.local
MAIN = "import sys; from steppe.cli import main; sys.exit(main())"
SHAPE = {"Name": "F4", "Cores": 4, "CPU": 4000, "Memory": 8192, "Disk": 100_000}
ARRAYS = {"Arrays": [{"Name": "htc", "IdleTimeout": 0, "Shapes": [SHAPE]}]}
COMMANDS = ["--provider", "command", "--start-command", "true", "--stop-command", "true"]
MACHINE = """
import os, pathlib, sys
name = os.environ["STEPPE_NODE_NAME"]
if sys.argv[1] == "start":
    pathlib.Path("draft").write_text(sys.stdin.read())
    os.rename("draft", f"{sys.argv[2]}{name}")
else:
    os.remove(f"{sys.argv[2]}{name}")
"""


@contextmanager
def server(*options):
    words = [sys.executable, "-c", MAIN, "server", "--bind", "127.0.0.1:0", *options]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            with closing(Client(process.stderr.readline().split()[-1])) as client:
                yield process, client
        finally:
            process.kill()


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_it_shares_the_store_with_the_command_line_and_stops_cleanly(steppe, stop):
    with server() as (process, api):
        api.nodes("a", simulated=True)
        link = api.begin("GET", "allocations", index=1)
        api.until_waiting(1)
        steppe("job", "run", "--detach", steppe.job_file("work", job='type = "batch"'))
        assert column(api.finish(link).json, "ClientStatus") == ["running"]

        link = api.begin("GET", "nodes", index=10**6)
        api.until_waiting(1)
        process.send_signal(stop)
        assert column(api.finish(link).json, "Name") == ["a"]
        assert (process.wait(PATIENCE), process.stderr.read()) == (0, "Stopped.\n")
    assert not Path("steppe.db-wal").exists()
    steppe.ok("operator", "check")


def test_what_was_acknowledged_survives_a_kill(steppe):
    Path("token").write_text("\N{BYTE ORDER MARK}secret\r\n")
    with server("--token-file", "token") as (_, api):
        assert api.send("GET", "jobs").status == 403
        api.put("jobs", {"Job": job("web")}, headers={"X-Nomad-Token": "secret"})
    assert '"web"' in steppe("job", "status", "--json").out


def until(condition):
    deadline = monotonic() + PATIENCE
    while not condition():
        assert monotonic() < deadline
        sleep(0.02)


def managed(api):
    return column(api.get("capacity")["Status"]["Nodes"], "Name")


def test_simulated_nodes_are_started_for_a_job_and_stopped_after_it(steppe):
    with server("--provider", "simulated", "--boot-delay", "10ms") as (_, api):
        api.put("capacity", ARRAYS)
        api.run("web", 2, cpu=3000)
        until(lambda: column(api.live("web"), "ClientStatus") == ["running"] * 2)
        assert managed(api) == ["htc-1", "htc-2"]
        api.delete("job/web")
        until(lambda: managed(api) == [])
        assert api.get("nodes") == []
    assert "No faults" in steppe("operator", "check").out


def test_commands_start_and_stop_machines_and_no_shell_reads_them(steppe):
    Path("my cloud.py").write_text(MACHINE)
    start, stop = (
        f"{shlex.quote(sys.executable)} 'my cloud.py' {verb} $vm- --note='a | b'"
        for verb in ("start", "stop")
    )
    machine = Path("$vm-htc-1")
    options = ["--start-command", start, "--stop-command", stop, "--command-timeout", "1m"]
    with server("--provider", "command", *options) as (_, api):
        api.put("capacity", ARRAYS)
        api.run("web")
        until(machine.exists)
        api.put("nodes", {"Nodes": json.loads(machine.read_text())})
        until(lambda: column(api.live("web"), "NodeName") == ["htc-1"])
        api.report(allocs := api.live("web"))
        assert column(api.live("web"), "ClientStatus") == ["running"]
        api.delete("job/web")
        api.report(allocs, "complete", None)
        until(lambda: managed(api) == [])
        assert (machine.exists(), api.get("nodes")) == (False, [])


def test_it_says_when_arrays_have_no_provider(steppe):
    steppe.ok("capacity", "apply", "-", stdin=json.dumps(ARRAYS))
    with server() as (process, _):
        assert "no --provider" in process.stderr.readline()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--bind", "4646"], "HOST:PORT"),
        (["--bind", ":4646"], "HOST:PORT"),
        (["--bind", "http://127.0.0.1:4646"], "HOST:PORT"),
        (["--bind", "127.0.0.1:port"], "HOST:PORT"),
        (["--bind", "192.0.2.1:4646"], "--insecure"),
        (["--token", "two words"], "token"),
        (["--tls-cert", "absent.pem"], "absent.pem"),
        (["--provider", "azure"], "simulated"),
        (["--boot-delay", "1s"], "only for --provider simulated"),
        ([*COMMANDS, "--boot-delay", "0s"], "only for --provider simulated"),
        (COMMANDS[2:], "only for --provider command"),
        (["--provider", "simulated", "--command-timeout", "1m"], "only for --provider command"),
        (["--provider", "simulated", "--boot-delay", "30"], "not a duration"),
        (["--provider", "simulated", "--boot-delay", "-1s"], "from 0s"),
        (COMMANDS[:4], "needs --stop-command"),
        ([*COMMANDS, "--command-timeout", "0s"], "more than 0"),
        ([*COMMANDS, "--stop-command", " "], "a program and its arguments"),
        ([*COMMANDS, "--stop-command", "true 'a"], "no closing quotation"),
        ([*COMMANDS, "--stop-command", "true && true"], "no shell"),
        ([*COMMANDS, "--stop-command", "./absent now"], 'no program "./absent"'),
    ],
)
def test_a_server_that_cannot_start_says_why_and_makes_no_store(steppe, options, words):
    assert words in steppe.refused("server", *options)


def test_without_the_extra_it_says_what_to_install(steppe, monkeypatch):
    for name in [each for each in sys.modules if each.startswith("steppe.api")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install '.[server]'" in steppe.refused("server")
