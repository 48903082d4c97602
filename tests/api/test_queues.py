import json

import pytest

from support.http import column, job

CONFIGURATION = "operator/scheduler/configuration"
LAB = {"Name": "lab", "ReserveAfter": "never"}
VISION = {"Name": "vision", "Parent": "lab", "CPU": {"Limit": 250}}
FABRIC = {"Name": "fabric", "Levels": [{"Name": "rack", "Meta": "rack"}]}


@pytest.fixture
def api(api):
    api.nodes("a", meta={"rack": "r1"}, simulated=True)
    api.nodes("b", simulated=True)
    api.put("queues", {"Queues": [VISION, LAB], "Topologies": [FABRIC]})
    return api


def test_a_queue_tells_what_it_holds_and_who_waits(api):
    api.run("train", 3, Type="batch", Queue="vision")
    lab, vision = api.get("queues")
    assert vision == api.get("queue/vision", estimate="false")
    assert (lab["ReserveAfter"], lab["CPU"], lab["Status"]["CPU"]["Held"]) == (-1, None, 200)
    assert vision["CPU"] == {"Quota": 0, "Limit": 250, "Weight": 1}
    (waiter,) = vision["Status"]["Jobs"]
    assert (waiter["JobID"], waiter["Position"], waiter["Allocations"]) == ("train", 1, 1)
    why = {"Reason": "over_limit", "Resource": "cpu", "Held": 200, "Ask": 100, "Bound": 250}
    assert waiter["Waiting"].items() >= why.items()
    assert api.get("job/train/explain")["Waiting"].items() >= why.items()
    assert column(api.get("queues", filter='Parent == "lab"'), "Name") == ["vision"]


def test_a_queue_and_a_job_tell_when_it_should_start(api):
    api.run("first", 2, Type="batch", Queue="vision", MaxRuntime=3600 * 10**9)
    api.run("second", 2, Type="batch", Queue="vision")
    api.run("third", 1, Type="batch", After=[{"Job": "second"}])
    (second,) = api.get("queue/vision")["Status"]["Jobs"]
    assert second["ExpectedStart"] == "2026-01-01T01:00:00Z"
    assert api.get("queues", estimate="true")[1]["Status"]["Jobs"] == [second]
    assert api.get("job/first/expected-start") == {"ExpectedStart": None, "NoExpectedStart": None}
    behind = api.get("job/third/expected-start")["NoExpectedStart"]["Behind"]
    assert column(behind, "JobID") == ["second"]


def test_what_a_get_gave_can_be_sent_back(api):
    api.run("train", 3, Type="batch", Queue="vision")
    for path in ("queue/lab", "topology/fabric"):
        before = api.get(path)
        assert api.put(path, before)["Warnings"] == ""
        assert api.get(path) == before
    reply = api.put("queue/vision", api.get("queue/vision") | {"CPU": {"Limit": "unlimited"}})
    assert (reply["Warnings"], len(api.live("train"))) == ("", 3)
    assert "add up to 9,000" in api.put("queue/big", {"CPU": {"Quota": 9000}})["Warnings"]


def test_a_refusal_names_every_fault_once(api):
    bad = {"Name": "x", "Parent": "nope", "Priority": "high", "GPU": {"Weight": -1, "Limt": 1}}
    body = {"Queues": [{"Name": "fine"}, bad], "Topologies": [{"Name": "t"}]}
    lines = api.refused("PUT", "queues", body).splitlines()[1:]
    assert sorted(each.split(":")[0].strip() for each in lines) == [
        *(f'queue "x".{path}' for path in ("gpu.Limt", "gpu.weight", "parent", "priority")),
        'topology "t".levels',
    ]


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "why"),
    [
        ("PUT", "queues", {"Queues": [{"Name": "x", "Quota": 1}]}, 400, "unknown field"),
        ("PUT", "queues", {"Queues": [None, {"Name": 3}]}, 400, "2 problems"),
        ("PUT", "queues", {"Queues": [LAB, LAB]}, 400, "more than once"),
        ("PUT", "queues", {}, 400, "no Queues"),
        ("PUT", "queue/lab", None, 400, "empty"),
        ("PUT", "queue/x", LAB, 400, "the path names"),
        ("DELETE", "queue/lab", None, 400, "has children"),
        ("DELETE", "queue/x", None, 404, "x"),
        ("GET", "queue/x", None, 404, "not found"),
        ("GET", "topology/x", None, 404, "not found"),
        ("PUT", CONFIGURATION, {"ReclaimMargin": "2"}, 400, "must be a number"),
        ("PUT", CONFIGURATION, {"Usage": {"Window": 0}}, 400, "usage.window"),
    ],
)
def test_mistakes_change_nothing(api, method, path, body, status, why):
    assert why in api.refused(method, path, body, status=status)


def test_a_topology_tells_its_domains_until_it_is_deleted(api):
    domain = {"Level": "rack", "Path": ["r1"], "Nodes": 1, "GPUs": 0, "FreeGPUs": 0}
    assert api.get("topology/fabric")["Status"] == {"Domains": [domain], "NodesLackingKeys": 1}
    assert column(api.get("topologies"), "Levels") == [FABRIC["Levels"]]
    api.delete("topology/fabric")
    assert api.get("topologies") == []


def test_a_blocking_query_is_woken_by_work_in_a_queue(api):
    seen = api.send("GET", "queue/vision").index
    link = api.begin("GET", "queue/vision", index=seen)
    api.until_waiting(1)
    api.run("train", Type="batch", Queue="vision")
    reply = api.finish(link)
    assert (reply.index > seen, reply.json["Status"]["CPU"]["Demand"]) == (True, 100)


def test_the_stream_tells_of_queues_and_topologies(api):
    api.delete("queue/vision")
    with api.begin("GET", "event/stream", topic=["Queue:vision", "Topology"]).getresponse() as body:
        lines = [json.loads(body.readline()) for _ in range(3)]
    events = [each for line in lines[1:] for each in line["Events"]]
    assert column(events, "Type") == ["QueueUpserted", "TopologyUpserted", "QueueDeleted"]
    assert events[0]["Payload"]["Queue"]["CPU"]["Limit"] == 250


def test_the_fields_appear_only_when_set_and_can_always_be_filtered_on(api):
    api.run("plain")
    api.run("train", 3, Type="batch", Queue="vision")
    assert [each.get("Queue") for each in api.get("jobs")] == [None, "vision"]
    assert column(api.get("jobs", filter='Queue == "vision"')) == ["train"]
    waiting = api.get("evaluations", filter='Waiting is not nil and Waiting.Reason == "over_limit"')
    assert set(column(waiting, "JobID")) == {"train"}
    assert api.get("allocations", filter='EvictionCause == "reclaim"') == []
    assert {"EvictionCause", "Backfill", "Overran"}.isdisjoint(api.live("plain")[0])
    plan = api.put("job/plain/plan", {"Job": job("plain")})
    assert list(plan["Explanation"]) == ["Namespace", "JobID", "Note", "Groups"]


def test_a_nomad_client_does_not_reset_the_settings(api):
    usage = {"Enabled": True, "Window": 3600 * 10**9, "HalfLife": 60 * 10**9, "K": 0.5}
    own = {"DefaultQueue": "vision", "ReclaimMargin": 2, "MaxMoves": 0, "SearchBudget": 7}
    api.put(CONFIGURATION, own | {"Usage": usage})
    api.put(CONFIGURATION, {"SchedulerAlgorithm": "spread"})
    assert api.get(CONFIGURATION)["SchedulerConfig"].items() >= (own | {"Usage": usage}).items()
    api.put(CONFIGURATION, {"DefaultQueue": "", "Usage": usage | {"Enabled": False}})
    found = api.get(CONFIGURATION)["SchedulerConfig"]
    assert (found["DefaultQueue"], found["Usage"]["Enabled"], found["MaxMoves"]) == ("", False, 0)
