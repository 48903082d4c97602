"""`steppe agent` and `steppe server --agent`, as processes."""

import json
import os
import stat
import subprocess
from contextlib import closing, contextmanager

import pytest
from rigs.processes import STEPPE

from steppe.api import Server
from steppe.cli import main
from steppe.client import Client
from steppe.commands.common import server_file
from steppe.control import Cluster
from steppe.structs import EphemeralDisk
from support.agents import NODE, Rig, job, task, until

SMALL_DISK = [
    "unshare",
    "-m",
    "sh",
    "-c",
    'mount -t tmpfs -o size=400m,mode=755 x small && exec "$@"',
]


@contextmanager
def process(folder, *words, before=(), **env):
    (folder / "node.json").write_text(json.dumps([NODE]))
    command, env = [*before, STEPPE, *words, "--node", "node.json"], {"PATH": os.defpath} | env
    with subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.PIPE, text=True) as made:
        try:
            yield made
        finally:
            made.terminate()
        errors = made.stderr.read()
    assert made.returncode == 0, errors


def test_a_server_with_an_agent_makes_a_token_and_keeps_it_to_its_owner(folder):
    with process(folder, "server", "--agent", "--bind", "127.0.0.1:0") as server:
        found = until(lambda: server_file.read(str(folder / "steppe.db")))
        assert stat.S_IMODE((folder / "steppe.db.server").stat().st_mode) == 0o600
        with Client(found.address, found.token) as client:
            rig = Rig(client, folder)
            assert rig.output(rig.run(job(task("echo hi")))) == "hi\n"
        assert found.token not in server.stderr.readline() + server.stderr.readline()


def test_work_goes_to_no_other_server_that_has_taken_the_address(cluster, folder, capsys):
    Cluster.open(location := str(folder / "steppe.db")).close()
    with Server(port=0).serving(cluster) as stranger:
        with server_file.published(location, server_file.ServerFile(stranger.url, "secret")):
            assert server_file.read(location)
        assert main(["--db", location, "run", "--detach", "true"]) == 0
    with Cluster.open(location) as own:
        assert ([each.id for each in own.jobs()], cluster.jobs()) == (
            capsys.readouterr().out.split(),
            [],
        )


def test_a_task_that_fills_the_disk_says_so_and_others_go_on(idle, folder):
    (folder / "small").mkdir()
    if subprocess.run([*SMALL_DISK, "sh", "true"], cwd=folder, capture_output=True).returncode:
        pytest.skip("this account cannot mount a small disk")
    rig, secret = idle, idle.cluster.create_token("agent").secret
    small = {"disk": EphemeralDisk(size=10)}
    logs = {"LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": 1}}
    with Server(port=0).serving(rig.cluster) as server:
        words = "agent", "--address", server.url, "--dir", "small/agent"
        with process(folder, *words, before=[*SMALL_DISK, "sh"], STEPPE_TOKEN=secret):
            writes = f"echo up; until test -e {folder}/go; do date >> log || exit; sleep 0.01; done"
            assert rig.first_line(other := rig.submit(job(task(writes)))) == "up"
            for name, sink in {
                "one-file": "cat > big",
                "many-files": "split -b 3M - big",
                "elsewhere": f"cat > {folder}/small/left",
            }.items():
                source = "while head -c 2M /dev/zero; do sleep 0.003; done"
                filler = task(f"{source} | {sink}", extra=logs)
                state = rig.run(job(filler, id=name, **small)).task_states["main"]
                assert state.failed
                assert f"killed as it was filling the disk at {folder}/small," in state.message
                until(lambda: "big" not in rig.output(rig.run(look_for_big())))
            (folder / "go").touch()
            assert rig.ended(other).client_status == "complete"


def test_a_node_takes_no_work_while_its_disk_is_full(rig, monkeypatch):
    monkeypatch.setattr("steppe.agent.agent._WHILE_IN_TROUBLE", 0.05)
    with monkeypatch.context() as full:
        full.setattr("steppe.agent.supervisor.disk.is_full", lambda _: True)
        first = rig.submit(job(task("true")))
        until(lambda: not rig.cluster.node("a").ready)
        rig.cluster.submit(job(task("true"), id="later"))
        assert "its disk is full" in str(rig.cluster.explain("later", node="a"))
    assert rig.ended(first).outcome == "succeeded"
    assert rig.ended(until(lambda: rig.allocs("later"))[0]).outcome == "succeeded"


def look_for_big():
    return job(task("find ../.. -name 'big*'"), id=os.urandom(4).hex())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["agent"], "an agent needs a server"),
        (["agent", "--address", "http://127.0.0.1:0"], "an agent needs a token"),
        (["server", "--dir", "work"], "--dir needs --agent"),
        (["server", "--agent", "--insecure"], "--insecure cannot go with --agent"),
        (["server", "--agent", "--keep", "0s"], "must be more than 0"),
        (["server", "--agent", "--node", "two.json"], "an agent serves only one node"),
        (["server", "--agent", "--node", "typo.json"], "typo.json"),
    ],
)
def test_a_slip_is_named_and_nothing_is_made(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "two.json").write_text("[{}, {}]")
    (tmp_path / "typo.json").write_text('[{"memroy": 5}]')
    assert main(words) == 1
    assert message in capsys.readouterr().err
    assert len([*tmp_path.iterdir()]) == 2


@pytest.mark.parametrize(("token", "message"), [("right", "denied"), (None, "asks for a token")])
def test_a_wrong_token_or_an_open_server_ends_it(
    cluster, folder, monkeypatch, capsys, token, message
):
    monkeypatch.setenv("STEPPE_TOKEN", "wrong")
    with closing(Server(port=0, token=token)) as server, server.serving(cluster):
        assert main(["agent", "--address", server.url, "--dir", str(folder)]) == 1
    assert message in capsys.readouterr().err
    assert not cluster.nodes()
