"""Registering a node again while a task holds one of its cards."""

import pytest

from steppe.control import Cluster
from steppe.devices import discover
from steppe.structs import (
    Conflict,
    DeviceRequest,
    Job,
    Resources,
    Task,
    TaskGroup,
    nodes_from_entries,
)
from support.machine import answering


@pytest.fixture
def cluster():
    with Cluster.open(":memory:") as opened:
        yield opened


@pytest.fixture
def rescan(cluster, machine):
    def run(*cards):
        entry = discover(machine.root, nvidia_smi=answering(*cards))
        cluster.register_nodes(nodes_from_entries([entry]))

    return run


def place(cluster, name):
    """The cards that a job for 4 GiB of one gets."""
    asks = Resources(devices=[DeviceRequest("gpu", memory=4096)])
    task = Task(name="t", driver="exec", resources=asks)
    cluster.submit(Job(id=name, groups=[TaskGroup(name="g", tasks=[task])]))
    cluster.settle()
    live = (each for each in cluster.allocations(name) if not each.terminal)
    return [card for each in live for card in each.resources.tasks["t"].devices[0].ids]


@pytest.mark.parametrize(
    "broken",
    [{"memory.total": "[GPU is lost]"}, {"mig.mode.current": "Enabled"}, {"uuid": "[N/A]"}],
)
def test_new_work_goes_to_the_neighbour_of_a_held_card_that_broke(cluster, rescan, broken):
    rescan({}, {})
    assert place(cluster, "old") == ["GPU-0f"]
    rescan(broken, {})
    assert (place(cluster, "old"), place(cluster, "new")) == (["GPU-0f"], ["GPU-1f"])


def test_another_card_may_arrive_as_a_held_one_goes(cluster, rescan):
    rescan({})
    place(cluster, "old")
    with pytest.raises(Conflict, match="would replace the device GPU-0f"):
        rescan({"name": "NVIDIA T4"})
    rescan({"uuid": "GPU-ab"})
    assert place(cluster, "new") == ["GPU-ab"]
