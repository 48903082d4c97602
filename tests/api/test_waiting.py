"""Blocking queries and the event stream."""

import json
from datetime import timedelta

import pytest

from steppe.api.routes import ROUTES
from steppe.control import Cluster
from support.http import column


def test_every_read_carries_the_headers_that_clients_need(api):
    for path in ("jobs", "job/absent", "regions", "node/absent/allocations"):
        reply = api.send("GET", path)
        assert reply.index == 1
        assert reply.headers["X-Nomad-LastContact"] == "0"
        assert reply.headers["X-Nomad-KnownLeader"] == "true"


@pytest.mark.parametrize("path", ["jobs", "job/web", "job/web/allocations", "node/a/allocations"])
def test_a_query_waits_for_its_own_data_to_change(api, path):
    api.nodes("a")
    api.run("web")
    before = api.send("GET", path)
    assert api.send("GET", path, index=before.index, wait="1ms")[:2] == before[:2]

    link = api.begin("GET", path, index=before.index)
    api.until_waiting(1)
    api.nodes("other", pool="elsewhere")
    if path != "jobs":
        api.run("unrelated", NodePool="elsewhere")
    changed = api.run("web", 2)["Index"]
    assert api.finish(link).index >= changed


def test_a_query_can_wait_for_what_does_not_exist_yet_and_for_its_end(api):
    link = api.begin("GET", "job/web", index=api.send("GET", "job/web").index)
    api.until_waiting(1)
    api.run("web", 0)
    assert api.finish(link).json["ID"] == "web"

    link = api.begin("GET", "job/web", index=api.send("GET", "job/web").index)
    api.until_waiting(1)
    api.delete("job/web", purge="true")
    assert api.finish(link).status == 404


def test_the_server_schedules_and_announces_what_another_process_wrote(api, tmp_path, clock):
    api.nodes("a", simulated=True)
    api.run("web")
    link = api.begin("GET", "node/a/allocations", index=api.send("GET", "node/a/allocations").index)
    api.until_waiting(1)
    with Cluster.open(tmp_path / "steppe.db", clock=clock) as other:
        other.stop_job("web")
    assert column(api.finish(link).json, "DesiredStatus") == ["stop"]


def test_a_caller_that_leaves_is_forgotten(api):
    links = [api.begin("GET", "jobs", index=5), api.begin("GET", "event/stream")]
    api.until_waiting(2)
    for link in links:
        link.close()
    api.until_waiting(0)


def test_a_stopping_server_answers_those_who_wait(api):
    query, stream = api.begin("GET", "jobs", index=5), api.begin("GET", "event/stream")
    api.until_waiting(2)
    api.server.stop()
    assert (api.finish(query).json, api.finish(stream).text) == ([], "{}\n")


def follow(api, until, **query):
    """The stream's events, up to the first line that has one of a type."""
    with api.begin("GET", "event/stream", **query).getresponse() as response:
        assert (response.readline(), response.chunked) == (b"{}\n", True)
        events = []
        while until not in column(events, "Type"):
            events += json.loads(response.readline())["Events"]
    return events


def test_past_events_come_first_as_they_were_then(api):
    api.nodes("a")
    api.run("other", Type="batch")
    api.run("web", Type="batch")
    api.report(api.live("web"), "complete")
    api.delete("job/web", purge="true")

    events = follow(api, "JobDeregistered", topic=["Job:web", "Allocation:web"])
    records = [next(iter(each["Payload"].values())) for each in events]
    states = [each.get("ClientStatus") or each["Status"] for each in records]
    assert list(zip(column(events, "Topic"), column(events, "Type"), states, strict=True)) == [
        ("Job", "JobRegistered", "pending"),
        ("Job", "PlanResult", "running"),
        ("Allocation", "PlanResult", "pending"),
        ("Job", "AllocationUpdated", "dead"),
        ("Allocation", "AllocationUpdated", "complete"),
        ("Job", "JobDeregistered", "dead"),
    ]
    assert events[-1]["Payload"]["Deleted"]
    resumed = follow(api, "JobDeregistered", topic=["*:web"], index=events[3]["Index"])
    assert [each for each in resumed if each["Topic"] != "Evaluation"] == events[3:]


def test_new_events_arrive_as_they_commit_and_keep_to_their_namespace(api):
    api.put("namespace/team", {})
    link = api.begin("GET", "event/stream", namespace="team", topic=["Job", "Node"])
    with link.getresponse() as response:
        response.readline()
        api.run("elsewhere", 0)
        api.nodes("a")
        (event,) = json.loads(response.readline())["Events"]
        assert (event["Type"], event["Payload"]["Node"]["Name"]) == ("NodeRegistration", "a")
        api.run("web", 0, Namespace="team")
        assert column(json.loads(response.readline())["Events"], "Key") == ["web"]


def test_a_stream_from_an_index_that_is_gone_starts_at_the_oldest_kept(api, clock, cluster):
    api.nodes("early")
    clock.advance(timedelta(hours=25))
    cluster.settle()
    api.nodes("late")
    (event,) = follow(api, "NodeRegistration", index=2)
    assert event["FilterKeys"] == ["late"]


def test_an_unknown_topic_is_refused(api):
    assert 'did you mean "Job"' in api.refused("GET", "event/stream", topic="Jobs")


def test_asking_for_a_streams_headers_ends(api):
    link = api.begin("HEAD", "event/stream")
    link.getresponse().read()
    link.request("GET", "/v1/regions")
    assert api.finish(link).json == ["global"]


@pytest.mark.parametrize("path", ["node/a/allocations", "job/web/allocations"])
def test_collecting_an_allocation_raises_the_index_and_wakes_its_readers(api, path):
    api.nodes("a", simulated=True)
    api.run("web", 2)
    api.run("web", 1)
    link = api.begin("GET", path, index=(before := api.send("GET", path).index))
    api.until_waiting(1)
    api.put("system/gc")
    reply = api.finish(link)
    assert (len(reply.json), reply.index > before) == (1, True)


def test_a_route_that_waits_for_summaries_waits_for_jobs_too():
    """An operation that logs a job logs no summary."""
    watching = [route.kinds for route in ROUTES if "job_summary" in route.kinds]
    assert watching
    assert all("job" in kinds for kinds in watching)
