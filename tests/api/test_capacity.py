import threading
from contextlib import closing, contextmanager
from time import monotonic, sleep

import pytest

from steppe.api import Server
from steppe.control.operations.capacity import Capacity
from steppe.state.tables.capacity import save_managed
from steppe.structs import CapacityConfig, ManagedNode, nodes_from_entries
from steppe.structs.capacity import NodeState
from support.capacity import Recorder, array
from support.http import PATIENCE, Client, column

SHAPE = {"Name": "F4", "Cores": 4, "CPU": 4000, "Memory": 8192, "Disk": 100_000, "Price": 0.2}


def config(**of_array):
    array = {"Name": "htc", "Region": "west/2", "MaxCount": 3, "Shapes": [SHAPE]} | of_array
    return {"Regions": [{"Name": "west/2", "MaxCores": 80}], "Arrays": [array]}


def test_what_is_applied_comes_back_with_its_status_and_can_be_sent_again(api, cluster):
    assert api.put("capacity", config())["Warnings"] == ""
    stored, before = api.get("capacity"), cluster.capacity.config()
    (bucket,) = stored["Status"]["Buckets"]
    assert (stored["Arrays"][0]["Shapes"][0]["CPU"], bucket["Room"]) == (4000, 3)
    assert bucket["Limits"][0] == {"Name": 'array "htc"', "Unit": "nodes", "Used": 0, "Most": 3}
    api.put("capacity", stored)
    assert cluster.capacity.config() == before


def test_a_region_that_is_not_declared_is_a_warning(api):
    assert 'did you mean "west/2"' in api.put("capacity", config(Region="west2"))["Warnings"]


def test_a_plan_changes_nothing(api, cluster):
    api.put("capacity", config())
    api.run("web", 5, cpu=4000)
    before, plan = cluster.index, api.get("capacity/plan")
    assert column(plan["Start"], "Name") == ["htc-1", "htc-2", "htc-3"]
    assert (plan["Stop"], plan["StartHourlyCost"], cluster.index) == ([], 0.6, before)
    assert [(u["JobID"], u["Count"], u["Reason"]) for u in plan["Unmet"]] == [("web", 2, "limit")]


def test_slow_plans_hold_up_no_read_or_write(api, monkeypatch):
    go, plan = threading.Event(), Capacity.plan
    monkeypatch.setattr(Capacity, "plan", lambda self: go.wait(PATIENCE) and plan(self))
    links = [api.begin("GET", "capacity/plan") for _ in range(12)]
    api.put("capacity", config(MinCount=1))
    assert column(api.get("capacity")["Arrays"], "Name") == ["htc"]
    go.set()
    starts = [len(api.finish(each).json["Start"]) for each in links]
    assert sum(starts) >= 8  # four may have begun before the write


def test_a_blocking_query_is_woken(api):
    link = api.begin("GET", "capacity", index=api.send("GET", "capacity").index)
    api.until_waiting(1)
    api.put("capacity", config())
    assert column(api.finish(link).json["Arrays"], "Name") == ["htc"]


def test_arrays_and_regions_are_deleted(api):
    api.put("capacity", config())
    api.delete("capacity/region/west/2")
    assert (len((stored := api.get("capacity"))["Arrays"]), stored["Regions"]) == (1, [])
    api.delete("capacity/array/htc")
    assert api.get("capacity")["Arrays"] == []


def test_keep_alive_is_set_and_ended(api, cluster):
    api.put("capacity", config(MinCount=1))
    cluster.capacity.scale(Recorder())
    path = "capacity/node/htc-1/keep-alive"
    assert api.put(path)["KeepAlive"] is True
    assert 'mean "KeepAlive"' in api.refused("PUT", path, {"keep_alive": False})
    assert column(api.get("capacity")["Status"]["Nodes"], "KeepAlive") == [True]
    assert api.put(path, {"KeepAlive": False})["KeepAlive"] is False
    assert "still has 1 node" in api.refused("DELETE", "capacity/array/htc")


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (None, "empty"),
        ({}, "no array, region or cluster"),
        ([], "must be an object"),
        (config(MaxCont=1), 'did you mean "MaxCount"'),
        (config(MaxCount=-1, Spot="yes"), "has 2 problems"),
        (config(Shapes=[SHAPE | {"Price": 1e300}]), "arrays[0].shapes[0].price"),
        (config(IdleTimeout="2500000h"), "100,000 days"),
        (config(Node={"devices": 3}), "arrays[0].node.devices"),
        (config(Node={"meta": {"a": [1]}}), "arrays[0].node.meta"),
        ({"Arrays": [{}] * 5001}, "at most 5,000"),
        ({"Arrays": [{}] * 5000}, "the rest was not read"),
        (config() | {"Provider": "command"}, "Provider: unknown field"),
        (config(StartCommand=["true"]), "StartCommand: unknown field"),
    ],
)
def test_a_bad_configuration_is_refused(api, body, words):
    assert words in api.refused("PUT", "capacity", body)


@pytest.mark.parametrize(
    "request_line",
    ["DELETE capacity/array/x", "DELETE capacity/region/x", "PUT capacity/node/x/keep-alive"],
)
def test_what_does_not_exist_is_a_404(api, request_line):
    assert '"x"' in api.refused(*request_line.split(), status=404)


@contextmanager
def scaling(cluster, provider):
    with (
        Server(port=0).serving(cluster, provider=provider) as server,
        closing(Client(server.url)) as api,
    ):
        yield api


def until(condition):
    deadline = monotonic() + PATIENCE
    while not condition():
        assert monotonic() < deadline
        sleep(0.02)


def test_a_start_that_hangs_holds_up_no_other_node_and_no_request(cluster, monkeypatch):
    monkeypatch.setattr("steppe.control.hosting.scaling._PAUSE", 0)
    provider, released = Recorder(), threading.Event()

    def boot(node):
        if node.name == "htc-1":
            released.wait(PATIENCE * 2)
        entry = provider.entries[node.name] | {"simulated": True}
        cluster.register_nodes(nodes_from_entries([entry]))

    def states():
        return column(api.get("capacity")["Status"]["Nodes"], "State")

    provider.on_start = boot
    with scaling(cluster, provider) as api:
        try:
            api.put("capacity", config())
            api.run("web", 2, cpu=4000)
            until(lambda: column(api.live("web"), "NodeName") == ["htc-2"])
            api.run("web", 3, cpu=4000)
            until(lambda: len(api.live("web")) == 2)
            assert states() == ["booting", "ready", "ready"]
            assert api.get("capacity/plan")["Start"] == []
        finally:
            released.set()
        until(lambda: len(api.live("web")) == 3)
    assert sorted(provider.started) == ["htc-1", "htc-2", "htc-3"]


def leave_failed(cluster, count):
    with cluster._engine.operation("capacity") as tx:
        same = {"array": "a", "shape": "F4", "cores": 4, "state": NodeState.FAILED, "since": tx.now}
        save_managed(tx, [ManagedNode(id=f"n{n}", name=f"a-{n}", **same) for n in range(count)])


def test_stops_that_keep_failing_starve_no_other(cluster, monkeypatch):
    monkeypatch.setattr("steppe.control.hosting.scaling._MOST_CALLS", 1)
    monkeypatch.setattr("steppe.control.hosting.scaling._RETRY", 0)

    def stop(node):
        if node.name != "a-2":
            raise TimeoutError

    provider = Recorder()
    provider.on_stop = stop
    cluster.capacity.apply(CapacityConfig(arrays=[array("a")]))
    leave_failed(cluster, 3)
    with scaling(cluster, provider):
        until(lambda: provider.stopped == ["a-2"])


def test_a_node_that_outlasts_the_last_array_is_stopped(cluster):
    leave_failed(cluster, 1)
    with scaling(cluster, provider := Recorder()):
        until(lambda: provider.stopped == ["a-0"])
