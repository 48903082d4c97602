"""The provider that runs an operator's programs."""

import json
import os
import sys
from datetime import timedelta

import pytest

from steppe.capacity import CommandProvider
from steppe.jobspec import load_nodes
from steppe.structs import InvalidInput
from support.capacity import array, shape

HOSTILE = "$(touch owned); `x` 'y\""


def python(code, *arguments):
    return [sys.executable, "-c", code, *map(str, arguments)]


def test_commands_learn_of_their_node_and_no_shell_reads_it(cloud, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = python("import sys; open('node.json', 'w').write(sys.stdin.read())")
    stop = python("import json, os, sys; json.dump([sys.argv[1], {**os.environ}], open('e', 'w'))")
    cloud.provider = CommandProvider(start, [*stop, HOSTILE])
    cloud.has(array("a", shape(HOSTILE, 4, gpus=2), idle_timeout=timedelta(0))).ask(nodes=1, id="r")
    (node,) = cloud.scale().start
    (real,) = cloud.cluster.register_nodes(load_nodes("node.json"))
    assert (real.id, real.name, len(real.devices[0].instances)) == (node.id, "a-1", 2)
    cloud.capacity.release("r")
    assert (cloud.stops(), cloud.cluster.nodes()) == (["a-1"], [])
    argument, told = json.loads((tmp_path / "e").read_text())
    assert (argument, told["STEPPE_SHAPE"], told["STEPPE_NODE_ID"]) == (HOSTILE, HOSTILE, node.id)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["e", "node.json"]


def reason_after(cloud, provider):
    cloud.has(array("a")).ask(nodes=1)
    cloud.capacity.scale(provider)
    (node,) = cloud.capacity.status().nodes
    assert node.state == "failed"
    return node.reason


def test_a_failure_keeps_the_commands_last_words(cloud):
    start = python("print('x' * 9999, flush=True); exit('no \\x1b quota')")
    reason = reason_after(cloud, CommandProvider(start, python("")))
    assert "exited with status 1: xx" in reason
    assert (reason.endswith("x no \\x1b quota"), len(reason) < 700) == (True, True)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("#!/bin/sh\nkill -9 $$", "./vm was ended by signal 9"),
        ("exit 0", "./vm cannot be run: Exec format error; a script must begin with a #! line"),
    ],
)
def test_a_script_that_gives_no_status_is_explained(cloud, tmp_path, monkeypatch, script, reason):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "vm").write_text(script)
    (tmp_path / "vm").chmod(0o700)
    assert reason_after(cloud, CommandProvider(["./vm"], ["true"])) == reason
    with pytest.raises(InvalidInput, match=r'did you mean "\./vm"'):
        CommandProvider(["vm"], ["true"])


def test_one_that_hangs_is_killed_with_its_children(cloud, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as reader:
        start = ["sh", "-c", 'sleep 600 > "$0" & wait', str(pipe)]
        provider = CommandProvider(start, python(""), timeout=timedelta(milliseconds=300))
        assert reason_after(cloud, provider) == "sh was killed after 0.3s"
        os.set_blocking(reader.fileno(), True)
        assert reader.read() == b""  # it would wait for as long as the child had the pipe


@pytest.mark.parametrize("start", ["true --flag", [], ["no-such-program"], ["true", "\0"]])
def test_a_command_is_checked_at_once(start):
    with pytest.raises(InvalidInput, match="start"):
        CommandProvider(start, ["true"])
