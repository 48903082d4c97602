import json
from datetime import UTC, datetime, timedelta

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import HostVolume, Namespace, NodePool, PlacementMetrics, TaskState
from steppe.structs.alloc import RescheduleEvent
from steppe.structs.nomad import api_settings
from steppe.structs.nomad.api_allocs import alloc_json, alloc_stub, eval_json
from steppe.structs.nomad.api_nodes import node_json, node_stub
from steppe.structs.nomad.api_settings import (
    csi_volume_from_api,
    host_volume_from_api,
    namespace_from_api,
    node_pool_from_api,
)
from steppe.structs.volume import CSIPlugin

MOMENT = datetime(2001, 9, 9, 1, 46, 40, tzinfo=UTC)
NANOSECONDS = 10**18


def sent(plain):
    return json.loads(json.dumps(plain))


def test_an_allocation_has_its_history_in_nomads_units():
    event = RescheduleEvent(
        time=MOMENT, previous_allocation="p", previous_node_id="n", delay=timedelta(seconds=30)
    )
    state = TaskState(state="dead", failed=True, finished_at=MOMENT, exit_code=3)
    alloc = mock.alloc(
        create_time=MOMENT,
        reschedule_events=(event,),
        task_states={"web": state},
        preempted_allocations=("victim",),
        waits_for=("victim",),
    )
    stub = sent(alloc_stub(alloc))
    assert stub["CreateTime"] == NANOSECONDS
    assert stub["RescheduleTracker"]["Events"] == [
        {"RescheduleTime": NANOSECONDS, "PrevAllocID": "p", "PrevNodeID": "n", "Delay": 30 * 10**9}
    ]
    task = stub["TaskStates"]["web"]
    assert (task["StartedAt"], task["FinishedAt"]) == (None, "2001-09-09T01:46:40Z")
    assert (task["Failed"], task["Events"][0]["ExitCode"]) == (True, 3)
    assert stub["PreemptedAllocations"] == stub["WaitsFor"] == ["victim"]
    assert "Job" not in stub


def test_an_allocation_has_its_resources_and_scores():
    alloc = mock.alloc(scores={"binpack": 0.5, "normalized-score": 0.25})
    plain = sent(alloc_json(alloc))
    task = plain["AllocatedResources"]["Tasks"]["web"]
    assert (task["Cpu"]["CpuShares"], task["Memory"]["MemoryMB"]) == (500, 256)
    (network,) = task["Networks"]
    ports = (network["ReservedPorts"] or []) + network["DynamicPorts"]
    assert {each["Label"]: each["Value"] for each in ports} == {"admin": 5000, "http": 9876}
    assert plain["Resources"]["CPU"] == plain["TaskResources"]["web"]["CPU"] == 500
    assert plain["Metrics"]["ScoreMetaData"] == [
        {"NodeID": alloc.node_id, "NormScore": 0.25, "Scores": {"binpack": 0.5}}
    ]
    assert plain["Job"]["ID"] == alloc.job_id


def test_an_evaluation_leaves_out_empty_fields():
    evaluation = mock.evaluation(mock.job())
    assert not {"FailedTGAllocs", "WaitUntil", "BlockedEval"} & eval_json(evaluation).keys()
    metrics = PlacementMetrics(nodes_evaluated=2, resources_exhausted={"web": {"memory": 9}})
    plain = sent(eval_json(evolve(evaluation, failed={"g": metrics}, queued={"g": 1})))
    failed = plain["FailedTGAllocs"]["g"]
    assert (failed["NodesEvaluated"], failed["ResourcesExhausted"]) == (2, {"web": {"MemoryMB": 9}})
    assert plain["QueuedAllocations"] == {"g": 1}


def test_a_node_gives_its_size_and_what_it_keeps():
    node = mock.node()
    plain = sent(node_json(node))
    assert plain.items() >= sent(node_stub(node)).items()
    offered, kept = plain["NodeResources"], plain["ReservedResources"]
    assert offered["Cpu"]["CpuShares"] - kept["Cpu"]["CpuShares"] == 3900
    assert offered["Memory"]["MemoryMB"] - kept["Memory"]["MemoryMB"] == 7936


@pytest.mark.parametrize(
    ("text", "typed"),
    [
        ("80 GiB", {"Int": 80, "Unit": "GiB"}),
        ("1.5GHz", {"Float": 1.5, "Unit": "GHz"}),
        ("900 MB/s", {"Int": 900, "Unit": "MB/s"}),
        ("1E3", {"Int": 1000, "Unit": ""}),
        ("true", {"Bool": True, "Unit": ""}),
        ("535.104.05", {"String": "535.104.05", "Unit": ""}),
        ("1e999", {"String": "1e999", "Unit": ""}),
    ],
)
def test_device_attributes_are_typed(text, typed):
    node = mock.node(devices=[mock.gpus(attributes={"x": text})])
    assert node_json(node)["NodeResources"]["Devices"][0]["Attributes"] == {"x": typed}


@pytest.mark.parametrize(
    ("value", "write", "read"),
    [
        (Namespace(name="lab", meta={"a": "b"}), api_settings.namespace_json, namespace_from_api),
        (NodePool(name="plain"), api_settings.node_pool_json, node_pool_from_api),
        (
            NodePool(name="gpu", algorithm="spread", memory_oversubscription=False),
            api_settings.node_pool_json,
            node_pool_from_api,
        ),
        (
            mock.csi_volume("p", required_topologies=[{"zone": "a"}], topologies=[{"zone": "a"}]),
            lambda volume: api_settings.csi_volume_json(volume, CSIPlugin(id="p"), [], []),
            csi_volume_from_api,
        ),
        (
            HostVolume(name="data", node_id="n", path="/srv"),
            lambda volume: api_settings.host_volume_json(volume, []),
            host_volume_from_api,
        ),
    ],
)
def test_what_is_written_reads_back(value, write, read):
    assert read(sent(write(value))) == value
