"""Nodes that fall silent, and come back."""

from datetime import timedelta

import pytest

from steppe.control.watchers import heartbeats
from steppe.structs import Conflict, DisconnectStrategy, Report
from support.cluster import job, live, node, placed, report, run

PATIENT = {"disconnect": DisconnectStrategy(lost_after=timedelta(seconds=100), replace=False)}


def mortal(name, ttl="30s", **fields):
    return node(name, heartbeat_ttl=ttl, **fields)


def status(cluster, name="a"):
    return cluster.node(name).status


def cut_off(cluster, advance, nodes):
    """Run two patient allocations on each node, and let the nodes miss their heartbeats."""
    cluster.register_nodes(mortal(name) for name in nodes)
    run(cluster, job("web", 2 * len(nodes), cpu=2000, group=PATIENT))
    report(cluster, live(cluster, "web"), "running")
    advance(cluster, seconds=30)


def test_a_node_lives_for_as_long_as_it_is_heard(cluster, advance):
    cluster.register_nodes([mortal("a"), node("immortal")])
    run(cluster, job("web", type="batch"))
    index = cluster.index
    for _ in range(3):
        advance(cluster, seconds=29)
        assert cluster.set_node_status("a", "ready").status == "ready"
    assert cluster.index == index, "a heartbeat is no change"
    advance(cluster, seconds=30)
    assert (status(cluster), placed(cluster, "web")) == ("down", {"immortal": 1})
    assert (status(cluster, "immortal"), cluster.next_due()) == ("ready", None)


def test_a_node_that_was_down_is_ready_when_heard_and_expires_again(cluster, advance):
    cluster.register_nodes([mortal("a")])
    advance(cluster, seconds=30)
    assert cluster.set_node_status("a", "ready").status == "ready"
    advance(cluster, seconds=30)
    assert status(cluster) == "down"


@pytest.mark.parametrize(
    ("change", "seconds"),
    [
        pytest.param(lambda c: c.register_nodes([mortal("a")]), 30, id="registering again"),
        pytest.param(lambda c: c.register_nodes([mortal("a", "1m")]), 60, id="another ttl"),
        pytest.param(lambda c: c.set_node_eligibility("a", False), 10, id="no word from it"),
        pytest.param(lambda c: c.register_nodes([node("a")]), None, id="no ttl"),
        pytest.param(lambda c: c.set_node_status("a", "down"), None, id="down"),
        pytest.param(lambda c: c.purge_node("a"), None, id="purged"),
    ],
)
def test_what_moves_the_expiry(cluster, clock, advance, change, seconds):
    cluster.register_nodes([mortal("a")])
    advance(cluster, seconds=20)
    change(cluster)
    assert cluster.next_due() == (seconds and clock.now() + timedelta(seconds=seconds))


def test_a_node_is_disconnected_until_an_expiry_finds_nothing_to_wait_for(cluster, advance):
    cut_off(cluster, advance, "a")
    assert {each.client_status for each in cluster.allocations("web")} == {"unknown"}
    advance(cluster, seconds=119)
    assert status(cluster) == "disconnected"
    assert {each.client_status for each in cluster.allocations("web")} == {"lost"}
    advance(cluster, seconds=1)
    assert status(cluster) == "down"


def test_stopped_work_is_not_waited_for(cluster, advance):
    cluster.register_nodes([mortal("a")])
    run(cluster, job("web", group=PATIENT))
    report(cluster, live(cluster, "web"), "running")
    cluster.stop_job("web")
    advance(cluster, seconds=30)
    assert status(cluster) == "down"


def test_a_returning_node_is_ready_only_once_it_has_reported_everything(cluster, advance):
    cut_off(cluster, advance, "a")
    first, second = live(cluster, "web")
    with pytest.raises(Conflict, match='"a" is disconnected'):
        cluster.report([Report(first.id, "running")])
    assert cluster.set_node_status("a", "ready").status == "initializing"
    report(cluster, [first], "running")
    assert cluster.set_node_status("a", "ready").status == "initializing"
    report(cluster, [second], "running")
    assert status(cluster) == "ready"
    assert [each.id for each in live(cluster, "web")] == [first.id, second.id]


def test_one_report_can_bring_back_several_nodes(cluster, advance):
    cut_off(cluster, advance, "abc")
    for name in "abc":
        cluster.set_node_status(name, "ready")
    report(cluster, live(cluster, "web"), "running")
    assert [each.status for each in cluster.nodes()] == ["ready"] * 3
    assert not any(each.out_of_contact_since for each in live(cluster, "web"))


def test_a_returning_node_can_fall_silent_again(cluster, advance):
    cut_off(cluster, advance, "a")
    cluster.set_node_status("a", "ready")
    advance(cluster, seconds=30)
    assert status(cluster) == "disconnected"


def test_a_cluster_that_is_opened_again_listens_for_a_whole_ttl(connect, clock, advance):
    with connect() as cluster:
        cluster.register_nodes([mortal("a")])
    clock.advance(timedelta(hours=1))
    cluster = connect()
    assert cluster.next_due() == clock.now() + timedelta(seconds=30)
    advance(cluster, seconds=29)
    assert status(cluster) == "ready"
    advance(cluster, seconds=1)
    assert status(cluster) == "down"


def test_a_server_gives_five_minutes_of_grace_and_shortens_nothing(connect, clock, advance):
    with connect() as cluster:
        cluster.register_nodes([mortal("a"), mortal("heard"), mortal("slow", "2h")])
    clock.advance(timedelta(hours=1))
    cluster = connect()
    with cluster._engine.operation() as tx:
        heartbeats.grant_grace(tx)
    cluster.set_node_status("heard", "ready")
    advance(cluster, seconds=299)
    assert [each.status for each in cluster.nodes()] == ["ready", "down", "ready"]
    advance(cluster, seconds=1)
    assert [each.status for each in cluster.nodes()] == ["down", "down", "ready"]
