"""`steppe run` and the commands that show output, against a real server and agent."""

import json
import os
import signal
import socket
import subprocess
import sys
from base64 import b64decode
from contextlib import chdir, closing
from http.client import HTTPConnection

import pytest
from rigs.processes import STEPPE

from steppe.cli import main
from steppe.client import Client
from steppe.commands.common import server_file
from steppe.structs.policies import UpdateStrategy
from support.agents import NODE, job, task, until

OWN_ENV = {name: value for name, value in os.environ.items() if not name.startswith("STEPPE_")}
GPU = {"vendor": "acme", "type": "gpu", "name": "G1", "count": 2}


class Machine:
    """A folder in which `steppe server --agent` runs."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "node.json").write_text(json.dumps([NODE | {"devices": [GPU]}]))
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.start()
        self.token = until(lambda: server_file.read(str(folder / "steppe.db"))).token
        self.client = Client(f"http://{self.address}", self.token)

    def process(self, *words, **options):
        return subprocess.Popen([STEPPE, *words], cwd=self.folder, env=OWN_ENV, **options)

    def start(self):
        words = "server", "--agent", "--bind", self.address, "--node", "node.json"
        self.server = self.process(*words, stderr=subprocess.DEVNULL)

    def running(self, *words):
        return self.process("run", *words, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    made = Machine(tmp_path_factory.mktemp("run"))
    with made.client:
        yield made
    made.server.terminate()
    made.server.wait()


@pytest.fixture
def steppe(machine, capfdbinary, monkeypatch):
    for name in os.environ.keys() - OWN_ENV.keys():
        monkeypatch.delenv(name)
    with chdir(machine.folder):
        yield lambda *words: (main(words), *capfdbinary.readouterr())


def test_it_gives_the_tasks_bytes_and_code(steppe):
    script = r"printf 'a\377\033\r'; echo oops >&2; exit 3"
    assert steppe("run", "--", "sh", "-c", script) == (3, b"a\xff\x1b\r", b"oops\n")


def test_a_gap_in_followed_output_is_told(steppe, machine):
    logs = {"LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1}}
    machine.client.submit(job(task("head -c 1100000 /dev/zero", extra=logs), id="flood"))
    machine.client.wait(["flood"], timeout=20)
    _, out, err = steppe("job", "logs", "--follow", "flood")
    assert (len(out), b"is missing" in err) == (1_100_000 - 2**20, True)


def test_the_words_variables_and_folder_arrive_exactly(steppe, machine, monkeypatch):
    monkeypatch.setenv("MINE", "own")
    monkeypatch.setenv("SECRET", "kept")
    words = ["${NOMAD_ALLOC_ID}", "$${x}", "", "a b", "--count", "é\n"]
    seen = "[sys.argv[1:], os.getcwd(), [*map(os.getenv, ['A', 'MINE', 'SECRET'])]]"
    program = sys.executable, "-c", f"import json, os, sys; print(json.dumps({seen}))"
    _, out, _ = steppe("run", "--env", "A=${attr.arch}", "--env", "MINE", *program, *words)
    assert json.loads(out) == [words, str(machine.folder), ["${attr.arch}", "own", None]]


def test_it_ends_at_once_if_its_cause_has_already_failed(steppe):
    assert steppe("run", "--name", "cause", "false")[0] == 1
    status, _, err = steppe("run", "--after", "cause", "true")
    assert (status, err.endswith(b'was cancelled, as job "cause" failed.\n')) == (1, True)
    assert b'cancelled, as job "cause"' in steppe("run", "--detach", "--after", "cause", "true")[2]


def test_an_elements_output_is_found_by_its_name(steppe):
    steppe("run", "--name", "pair", "--count", "2", "printenv", "NOMAD_ALLOC_INDEX")
    assert steppe("alloc", "logs", "pair.main[1]") == (0, b"1\n", b"")


def test_the_options_make_the_job(steppe, machine):
    options = "--cpu 250 --memory 1.5G --gpus 0.25 --count 2 --gang --priority 70 --time 1-02:00:00"
    status, out, err = steppe("run", "--detach", *options.split(), "true")
    job = machine.client.job(out.decode().removesuffix("\n"))
    asks = job.groups[0].tasks[0].resources
    assert (status, err, asks.cpu, asks.memory, asks.devices[0].millicores) == (
        0,
        b"",
        250,
        1536,
        250,
    )
    assert (job.gang.restart, job.priority, job.max_runtime.total_seconds()) == ("all", 70, 93_600)
    assert machine.client.wait([job.id], timeout=30) == {job.id: "succeeded"}


@pytest.mark.parametrize(
    "options", ["--gpus 1.5", "--memory lots", "--memory 1", "--env UNSET_", "--queue none"]
)
def test_a_bad_option_submits_nothing(steppe, machine, options):
    before = len(machine.client.jobs())
    status, out, err = steppe("run", *options.split(), "true")
    assert (status, out, err[:7], len(machine.client.jobs())) == (1, b"", b"Error: ", before)


def test_a_gangs_output_is_told_apart_then_and_later(steppe):
    script = "echo $RANK/$WORLD_SIZE $GLOO_SOCKET_IFNAME; printf end"
    status, out, _ = steppe("run", "--name", "pair", "--count", "2", "--gang", "sh", "-c", script)
    lines = [b"[0] 0/2 lo", b"[0] end", b"[1] 1/2 lo", b"[1] end"]
    assert (status, sorted(out.splitlines())) == (0, lines)
    assert steppe("job", "logs", "pair")[1].splitlines() == lines
    assert sorted(steppe("job", "logs", "-f", "--tail", "1", "pair")[1].splitlines()) == lines[1::2]
    assert steppe("job", "logs", "--stderr", "pair") == (0, b"", b"")


def test_a_wait_says_why_the_latest_run_failed(steppe, machine):
    for code in (3, 4):
        steppe("run", "--name", "bad", "sh", "-c", f"echo oops >&2; exit {code}")
    status, out, _ = steppe("job", "wait", "bad")
    _, why, advice = out.decode().splitlines()
    assert (status, why.endswith(": exited with 4.")) == (1, True)
    assert steppe(*advice.split("`")[1].split()[1:]) == (0, b"oops\n", b"")
    assert why.strip().encode() in steppe("job", "status", "bad")[1]
    assert b"--stderr" in steppe("job", "logs", "bad")[2]


def test_a_deployment_says_why_it_fails_and_asks_for_no_report(steppe, machine):
    missing = task("", config={"command": "no-such"})
    for name, work in {"sound": task("sleep 60"), "broken": missing}.items():
        machine.client.submit(job(work, id=name, type="service", update=UpdateStrategy()))
    until(lambda: b'cannot run "no-such"' in steppe("deployment", "status", "broken")[1])
    until(lambda: b"min_healthy_time" in steppe("deployment", "status", "sound")[1])
    assert steppe("job", "stop", "sound", "broken")[0] == 0
    until(lambda: all(each.ended for each in machine.client.allocations("sound")))


def test_what_python_has_printed_is_not_lost(steppe):
    assert steppe("run", sys.executable, "-c", "import os; print(1); os._exit(0)")[1] == b"1\n"


@pytest.mark.parametrize(("token", "problem"), [("", b"none was given"), ("x", b"not known")])
def test_a_refused_token_names_the_variable(steppe, machine, monkeypatch, token, problem):
    monkeypatch.setenv("STEPPE_TOKEN", token)
    _, _, err = steppe("--address", machine.client.url, "job", "status")
    assert (problem in err, b"STEPPE_TOKEN" in err, b"X-Nomad" in err) == (True, True, False)


def test_a_slow_copy_of_a_throttled_sweep_stops_no_other(steppe, machine):
    script = "[ $NOMAD_ALLOC_INDEX = 1 ] && echo done || sleep 600"
    options = ["--count", "2", "--max-concurrent", "1", "--time", "2s"]
    status, _, err = steppe("run", "--name", "slow", *options, "sh", "-c", script)
    assert [each.index for each in machine.client.allocations("slow")] == [0, 1]
    assert (status != 0, b"Copy 0 reached its time limit of 2s" in err) == (True, True)


def test_a_name_runs_again_once_its_job_has_ended(steppe):
    assert [steppe("run", "--name", "twice", "echo", "hi")[1] for _ in "12"] == [b"hi\n"] * 2


def test_it_takes_no_name_from_another_user(steppe, machine):
    secret = machine.client.create_token(user="ann", namespaces=["default"]).secret
    with Client(machine.client.url, secret) as other:
        other.submit(job(task("true"), id="theirs"))
        other.stop_job("theirs")
        other.wait(["theirs"], timeout=30)
    status, _, err = steppe("run", "--name", "theirs", "true")
    assert (status, b'belongs to "ann"' in err) == (1, True)


def test_a_list_of_several_users_jobs_names_them(steppe, machine):
    secret = machine.client.create_token(user="daemon", namespaces=["default"]).secret
    with Client(machine.client.url, secret) as other:
        other.submit(job(task("true"), id="listed"))
    steppe("run", "true")
    assert b" daemon " in steppe("job", "status", "--all")[1]


def test_it_follows_a_retry(steppe):
    status, out, err = steppe("run", "--retries", "1", "sh", "-c", "echo try; ! mkdir once 2>&-")
    assert (status, out) == (0, b"try\ntry\n")
    assert b"runs again" in err


def test_it_says_why_it_waits_and_ctrl_c_stops_the_job(steppe, machine):
    with machine.running("--name", "huge", "--gpus", "8", "true") as waiting:
        assert b"waits" in waiting.stderr.readline()
        assert b"could never fit" in waiting.stderr.readline()
        assert b"has not ended" in steppe("run", "--name", "huge", "true")[2]
        waiting.send_signal(signal.SIGTERM)
        assert waiting.wait(30) == 130
    assert machine.client.job("huge").outcome == "cancelled"


def test_a_signal_that_comes_twice_still_stops_the_job(machine):
    with machine.running("--name", "timed", "--gpus", "8", "true") as waiting:
        assert b"waits" in waiting.stderr.readline()
        machine.server.send_signal(signal.SIGSTOP)  # so that both come before the stop is stored
        try:
            for each in (signal.SIGINT, signal.SIGTERM):
                waiting.send_signal(each)
        finally:
            machine.server.send_signal(signal.SIGCONT)
        assert waiting.wait(30) == 130
    assert machine.client.job("timed").outcome == "cancelled"


def test_it_says_that_the_job_outlasts_its_reader(machine):
    with machine.running("sh", "-c", "for i in $(seq 600); do echo; sleep .1; done") as running:
        running.stdout.close()
        assert b"goes on" in running.stderr.readline()
        running.terminate()
        assert running.wait(30) == 130


def test_nomads_route_gives_frames_or_plain_text(steppe, machine):
    steppe("run", "--name", "counts", "seq", "3")
    (alloc,) = machine.client.allocations("counts")
    assert steppe("alloc", "logs", "--tail", "2", alloc.id[:8]) == (0, b"2\n3\n", b"")

    def get(query):
        with closing(HTTPConnection(machine.address, timeout=30)) as connection:
            path = f"/v1/client/fs/logs/{alloc.id}?type=stdout&{query}"
            connection.request("GET", path, headers={"X-Nomad-Token": machine.token})
            reply = connection.getresponse()
            return reply.status, reply.read()

    frames = map(json.loads, get("task=main&follow=true")[1].splitlines())
    assert b"".join(b64decode(each.get("Data", "")) for each in frames) == b"1\n2\n3\n"
    assert get("task=main&plain=true&origin=end&offset=2") == (200, b"3\n")
    assert [get(each)[0] for each in ("task=other", "task=")] == [404, 400]


def test_it_outlasts_the_server(machine):
    pause = "for i in $(seq 600); do [ -e go ] && break; sleep .1; done"
    script = f"echo before; {pause}; echo after; exit 7"
    with machine.running("sh", "-c", script) as running:
        assert running.stdout.readline() == b"before\n"
        machine.server.kill()
        machine.server.wait()
        (machine.folder / "go").touch()
        machine.start()
        assert (running.wait(60), running.stdout.read()) == (7, b"after\n")
