"""Cards that an operator takes out of service."""

import attrs
import pytest

from steppe.agent.node import is_registered_as
from steppe.structs import NotFound
from steppe.structs.agents import with_marks_kept
from support.cluster import gpus, live, node
from support.queues import counts, figure, queue, task

IDS = ["GPU-a1", "GPU-a2", "GPU-b1"]


def machine(ids=IDS, **fields):
    return node("n", devices=gpus(len(ids), ids=ids, **fields), simulated=True)


def health(cluster):
    cards = cluster.node("n").devices[0].instances
    return {each.id: each.reason for each in cards if not each.healthy}


def cards(cluster, job_id):
    return sorted(a.resources.tasks["app"].devices[0].ids[0] for a in live(cluster, job_id))


@pytest.fixture(autouse=True)
def _machine(cluster):
    cluster.register_nodes([machine(pci_addresses={"GPU-b1": "0000:3b:00.0"})])
    yield
    assert cluster.check() == []


@pytest.mark.parametrize("in_queue", ["", "team"])
def test_it_is_not_handed_out_until_it_is_enabled(cluster, in_queue):
    cluster.apply_queues([queue("team", 8)])
    cluster.disable_device("n", "GPU-a1", message="Xid 79")
    assert figure(cluster, "capacity") == {"team": 2}
    assert cluster.totals().device_capacity == {"nvidia/gpu/A100": 2}
    cluster.submit_all([task("work", in_queue, count=3), task("wide", in_queue, 3)])
    cluster.settle()
    assert cards(cluster, "work") == IDS[1:]
    assert "2 x nvidia/gpu/A100 (1 more disabled)" in str(cluster.explain("wide"))
    cluster.enable_device("n", "GPU-a1")
    cluster.settle()
    assert (cards(cluster, "work"), health(cluster)) == (IDS, {})


@pytest.mark.parametrize("in_queue", ["", "team"])
def test_only_with_evict_are_its_holders_replaced(cluster, in_queue):
    cluster.apply_queues([queue("team", 8)])
    cluster.submit(task("work", in_queue, count=2))
    for evict, held in [(False, IDS[:2]), (True, IDS[1:])]:
        cluster.settle()
        cluster.disable_device("n", "GPU-a1", evict=evict)
        cluster.settle()
        assert cards(cluster, "work") == held
    assert len(cluster.allocations("work")) == 3
    assert not any(each.reschedule_events for each in live(cluster, "work"))
    assert counts(cluster, "work") == [2]


def test_the_mark_outlasts_registrations_and_the_cards_absence(cluster):
    stored = cluster.disable_device("n", "GPU-a1", message="Xid 79")
    for again in (machine(), machine(IDS[1:]), machine(), attrs.evolve(stored, meta={"a": "b"})):
        cluster.register_nodes([again])
    assert health(cluster) == {"GPU-a1": "disabled: Xid 79"}
    cluster.enable_device("n", "GPU-a1")
    assert health(cluster) == {}


def test_an_agent_neither_undoes_it_nor_takes_it_for_its_own_finding(cluster):
    cluster.register_nodes([machine()])
    stored = cluster.disable_device("n", "GPU-a1")
    assert is_registered_as(stored, with_marks_kept(stored, machine()))
    cluster.register_nodes([with_marks_kept(stored, machine(unhealthy={"GPU-a1": "ECC"}))])
    assert health(cluster) == {"GPU-a1": "disabled"}
    stored = cluster.enable_device("n", "GPU-a1")
    assert health(cluster) == {"GPU-a1": "agent: ECC"}
    cluster.register_nodes([with_marks_kept(stored, machine())])
    assert health(cluster) == {}


@pytest.mark.parametrize("typed", ["GPU-b1", "GPU-b", "0000:3B:00.0", "nvidia/gpu/GPU-b1"])
def test_the_ways_to_name_a_card(cluster, typed):
    cluster.disable_device("n", typed)
    assert health(cluster) == {"GPU-b1": "disabled"}


@pytest.mark.parametrize(
    ("typed", "told"),
    [("GPU-a", "has 2 cards that"), ("0", "it has GPU-a1, GPU-a2, GPU-b1"), ("", "has no card")],
)
def test_a_name_that_is_unknown_or_ambiguous_changes_nothing(cluster, typed, told):
    index = cluster.index
    with pytest.raises(NotFound, match=told):
        cluster.disable_device("n", typed)
    assert cluster.index == index
