from datetime import timedelta

import pytest

from support.http import column

CANARY = {"Update": {"Canary": 1, "MaxParallel": 2, "AutoRevert": True}}


def rolling(api):
    """Two healthy allocations of version 0, and an undecided canary of version 1."""
    api.nodes("a")
    api.run("web", 2, group=CANARY)
    api.report(api.live("web"))
    api.run("web", 2, image="app:2", group=CANARY)
    return api.get("job/web/deployment")["ID"], api.live("web")[-1]


def test_a_canary_is_promoted_once_it_is_healthy(api):
    deployment, canary = rolling(api)
    assert canary["DeploymentStatus"] == {"Healthy": None, "Canary": True}
    assert column(api.get(f"deployment/allocations/{deployment}")) == [canary["ID"]]
    promote = f"deployment/promote/{deployment}"
    assert "has 0/1 healthy" in api.refused("PUT", promote, {"All": True})
    assert "give All" in api.refused("PUT", promote, {})

    api.put(f"deployment/allocation-health/{deployment}", {"HealthyAllocationIDs": [canary["ID"]]})
    assert api.put(promote, {"Groups": ["g"]})["EvalID"]
    api.report(api.live("web"))
    done = api.get(f"deployment/{deployment}")
    assert (done["Status"], done["TaskGroups"]["g"]["HealthyAllocs"]) == ("successful", 2)
    assert column(api.live("web"), "JobVersion") == [1, 1]


def test_a_deployment_is_paused_resumed_and_failed(api):
    deployment, _ = rolling(api)
    for pause, status in [(True, "paused"), (False, "running")]:
        api.put(f"deployment/pause/{deployment}", {"Pause": pause})
        assert api.get(f"deployment/{deployment}")["Status"] == status
    assert api.put(f"deployment/fail/{deployment}")["RevertedJobVersion"] == 0
    assert column(api.get("deployments"), "Status") == ["successful", "failed", "running"]
    assert column(api.get("job/web/deployments"), "JobVersion") == [2, 1, 0]
    assert "has ended" in api.refused("PUT", f"deployment/fail/{deployment}")


def test_a_node_is_drained_and_reopened(api):
    old = api.nodes("old")["old"]
    api.run("web")
    api.report(first := api.live("web"))
    api.nodes("new", simulated=True)
    terms = {"DrainSpec": {"Deadline": 3600 * 10**9}, "Meta": {"message": "firmware"}}
    api.put(f"node/{old}/drain", terms)
    assert api.get(f"node/{old}")["DrainStrategy"]["ForceDeadline"] == "2026-01-01T01:00:00Z"
    assert column(api.live("web"), "NodeName") == ["new"]
    assert "draining" in api.refused("PUT", "node/old/eligibility", {"Eligibility": "eligible"})

    api.report(first, "complete")
    node = api.get("node/old")
    assert (node["DrainStrategy"], node["SchedulingEligibility"]) == (None, "ineligible")
    assert (node["LastDrain"]["Status"], node["LastDrain"]["Meta"]) == ("complete", terms["Meta"])
    api.put("node/old/drain", {"DrainSpec": None, "MarkEligible": True})
    assert api.get("node/old")["SchedulingEligibility"] == "eligible"


def test_a_node_stays_up_while_it_sends_heartbeats(api, clock, cluster):
    api.nodes("a", heartbeat_ttl="30s")
    api.run("web")
    for _ in range(3):
        clock.advance(timedelta(seconds=20))
        index = cluster.index
        reply = api.put("node/a/status", {"Status": "ready"})
        assert (reply["Status"], reply["HeartbeatTTL"], cluster.index) == ("ready", 30e9, index)
    seen = api.send("GET", "node/a").index
    clock.advance(timedelta(seconds=30))
    assert api.get("node/a", index=seen)["Status"] == "down"


@pytest.mark.sqlite  # on PostgreSQL it comes with the lease
def test_a_starting_server_gives_silent_nodes_five_minutes(serve, clock, cluster):
    first = serve()
    first.nodes("a", heartbeat_ttl="30s")
    first.server.stop()
    clock.advance(timedelta(seconds=29))
    api = serve()
    api.put("namespace/written-after-the-grace", {})
    for seconds, status in [(299, "ready"), (1, "down")]:
        clock.advance(timedelta(seconds=seconds))
        cluster.settle()
        assert api.get("node/a")["Status"] == status


def test_an_executor_sees_whole_allocations_and_reports_task_states(api):
    api.nodes("a")
    api.put("namespace/team", {})
    ports = {"Networks": [{"ReservedPorts": [{"Label": "http", "Value": 8080}]}]}
    api.run("work", Type="batch", Namespace="team", group=ports)
    (alloc,) = api.get("node/a/allocations")
    shared = alloc["AllocatedResources"]["Shared"]
    assert alloc["Job"]["TaskGroups"][0]["Tasks"][0]["Driver"] == "docker"
    assert column(shared["Ports"], "Value") == [8080]
    assert shared["Networks"][0]["ReservedPorts"] == shared["Ports"]

    state = {"State": "dead", "Failed": True, "FinishedAt": "2026-01-01T01:00:00+01:00"}
    state["Events"] = [{"ExitCode": 3, "DisplayMessage": "out of memory"}]
    report = {"ID": alloc["ID"], "ClientStatus": "failed", "TaskStates": {"t": state}}
    assert api.put("allocations/status", {"Allocs": [report]})["EvalIDs"]
    stored = api.get(f"allocation/{alloc['ID']}")["TaskStates"]["t"]
    (event,) = stored["Events"]
    assert (stored["FinishedAt"], stored["Failed"]) == ("2026-01-01T00:00:00Z", True)
    assert (event["ExitCode"], event["DisplayMessage"]) == (3, "out of memory")


def test_stopping_an_allocation_and_purging_a_node_replace_the_work(api):
    node = api.nodes("a", "b", simulated=True)["a"]
    api.run("web")
    (first,) = api.live("web")
    api.put(f"allocation/{first['ID']}/stop")
    (second,) = api.live("web")
    assert api.get(f"allocation/{second['ID']}")["PreviousAllocation"] == first["ID"]
    assert len(api.put(f"node/{node}/evaluate")["EvalIDs"]) == 1
    assert len(api.put(f"node/{node}/purge")["EvalIDs"]) == 1
    assert (column(api.get("nodes"), "Name"), column(api.live("web"), "NodeName")) == (["b"], ["b"])
