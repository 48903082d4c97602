"""No command holds a snapshot or the write lock while it writes, for its reader may be a pager."""

import click
import pytest

from steppe.cli import main
from steppe.commands.common import terminal
from steppe.control import Cluster
from steppe.state.db.database import opened
from steppe.structs import Queue
from support.cluster import job, node, run

pytestmark = pytest.mark.sqlite


@pytest.mark.parametrize(
    "words",
    [
        "alloc list --all",
        "alloc list --json",
        "alloc status {alloc}",
        "eval list",
        "job status",
        "job status web",
        "job history web",
        "job explain web",
        "job scale web main 3",
        "node status",
        "node status a",
        "deployment list",
        "queue status",
        "namespace list",
        "operator check",
        "events",
    ],
)
def test_nothing_is_held(words, tmp_path, monkeypatch):
    with Cluster.open(path := tmp_path / "s.db") as cluster:
        cluster.register_nodes([node("a", simulated=True)])
        cluster.apply_queues([Queue(name="q")])
        run(cluster, job("web", 2))
        words = words.format(alloc=cluster.allocations()[0].id)
    held = []

    def echo(*_, **__):
        stores = [each for each in opened() if each.name == str(path)]
        held.append(any(link.in_transaction for each in stores for link in each._connections))

    monkeypatch.setattr(click, "echo", echo)
    assert (main(["--db", str(path), *words.split()]), set(held)) == (0, {False})


def test_what_was_held_back_is_written_before_an_error(capsys):
    with pytest.raises(KeyError), terminal.held_back():  # noqa: PT012
        terminal.say("first")
        with terminal.held_back():
            terminal.warn("second")
        assert capsys.readouterr() == ("", "")
        raise KeyError
    assert capsys.readouterr() == ("first\n", "Warning: second\n")
