import signal
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from support.http import PATIENCE, Client, column, job

MAIN = "import sys; from steppe.cli import main; sys.exit(main())"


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
    ],
)
def test_a_server_that_cannot_start_says_why_and_makes_no_store(steppe, options, words):
    assert words in steppe.refused("server", *options)


def test_without_the_extra_it_says_what_to_install(steppe, monkeypatch):
    for name in [each for each in sys.modules if each.startswith("steppe.api")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install '.[server]'" in steppe.refused("server")
