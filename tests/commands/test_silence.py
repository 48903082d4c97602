"""Which commands find a node silent."""

from pathlib import Path

import pytest

from steppe.control import Cluster


def status(steppe):
    return steppe.json("node", "status", "a")["Status"]


@pytest.fixture
def overdue(steppe, wait):
    steppe.nodes("a", simulated=False, heartbeat_ttl="30s")
    steppe.run()
    wait(hours=1)


@pytest.mark.usefixtures("overdue")
@pytest.mark.local
def test_only_eval_process_does(steppe):
    steppe.nodes("b")
    steppe.run("db")
    steppe.ok("namespace", "apply", "lab")
    steppe.ok("node", "drain", "b", "--enable", "--force")
    steppe.ok("operator", "gc")
    assert status(steppe) == "ready"
    said = steppe.ok("eval", "process")
    assert "missed its heartbeat" in said
    assert "Processed 0" not in said
    assert status(steppe) == "down"


@pytest.mark.usefixtures("overdue")
@pytest.mark.local
def test_not_while_a_server_is_alive_nor_at_once_when_it_has_stopped(steppe, wait):
    with Cluster.open("steppe.db") as server, server._listener.serving(lambda: True):
        server._listener.answer_other_servers()
        wait(hours=1)
        steppe.ok("eval", "process")
    for seconds, after in [(3600, "ready"), (29, "ready"), (1, "down")]:
        wait(seconds=seconds)
        steppe.ok("eval", "process")
        assert status(steppe) == after


@pytest.mark.usefixtures("overdue")
@pytest.mark.local
def test_nor_for_the_time_before_a_restore(steppe, wait):
    steppe.ok("operator", "snapshot", "save", "backup.db")
    Path("steppe.db").unlink()
    wait(hours=1)
    steppe.ok("operator", "snapshot", "restore", "backup.db")
    for seconds, after in [(29, "ready"), (1, "down")]:
        wait(seconds=seconds)
        steppe.ok("eval", "process")
        assert status(steppe) == after
