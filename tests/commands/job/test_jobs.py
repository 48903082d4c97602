import json

import pytest


@pytest.fixture(autouse=True)
def _web(steppe):
    steppe.nodes("a", "b")
    steppe.run(count=3, memory=5000, status=2)


def test_status_counts_and_points_to_the_explanation(steppe):
    (stub,) = steppe.json("job", "status")
    counts = stub["JobSummary"]["Summary"]["main"]
    assert (stub["ID"], counts["Running"], counts["Queued"]) == ("web", 2, 1)
    out = steppe.ok("job", "status", "we")
    assert steppe.line(out, "main")[:5] == ["main", "3", "1", "0", "2"]
    assert "1 allocation not placed; `steppe job explain web`" in out
    assert steppe.json("job", "status", "--status", "dead") == []


def test_explain_tells_full_from_never(steppe):
    steppe.run("huge", memory=9000, status=2)
    assert "full now" in steppe.ok("job", "explain", "web")
    assert "could never fit" in steppe.ok("job", "explain", "huge")
    (group,) = steppe.json("job", "explain", "web", "--node", "b")["Groups"]
    assert (group["Outlook"], group["Live"], group["Unplaced"]) == ("full", 2, 1)
    (refused,) = [each for each in group["Node"]["Findings"] if not each["Fits"]]
    assert (group["Node"]["NodeName"], refused["Rule"]) == ("b", "memory")
    assert "5,000" in refused["Wanted"]
    assert "3,192" in refused["Found"]


def test_stop_start_and_purge(steppe):
    assert "2 stopped" in steppe.ok("job", "stop", "web")
    assert "already stopped" in steppe.ok("job", "stop", "web")
    assert "2 placed" in steppe.ok("job", "start", "web")
    assert "not stopped" in steppe.refused("job", "start", "web")
    steppe.ok("job", "stop", "--purge", "web")
    assert steppe.json("job", "status") == []
    assert {each["ClientStatus"] for each in steppe.json("job", "allocs", "web")} == {"complete"}


def test_stop_takes_no_prefix_and_is_all_or_nothing(steppe):
    assert 'did you mean "web"' in steppe.refused("job", "stop", "we")
    assert 'no job "other"' in steppe.refused("job", "stop", "web", "other")


def test_scale_names_the_group_only_when_it_must(steppe):
    steppe.ok("job", "scale", "web", 1)
    assert len(steppe.live()) == 1
    steppe.run("pair", job='group "side" {\ntask "t" { driver = "exec" }\n}')
    assert "side, main" in steppe.refused("job", "scale", "pair", 2)
    steppe.ok("job", "scale", "pair", "side", 2)
    assert sorted(each["TaskGroup"] for each in steppe.live("pair")) == ["main", "side", "side"]


def test_history_gives_diffs_on_request(steppe):
    steppe.ok("job", "scale", "web", 1)
    assert "Count" not in steppe.ok("job", "history", "web")
    assert 'Count: "3" => "1" (forces destroy)' in steppe.ok("job", "history", "-p", "web")
    history = steppe.json("job", "history", "--diff", "web")
    assert [each["Version"] for each in history["Versions"]] == [1, 0]
    assert [each["Type"] for each in history["Diffs"]] == ["Edited"]


def test_inspect_prints_what_run_reads(steppe):
    steppe.ok("job", "scale", "web", 1)
    printed = steppe.ok("job", "inspect", "web")
    assert json.loads(printed)["Job"] == steppe.json("job", "inspect", "web")
    assert "unchanged at version 1" in steppe.ok("job", "run", "-", stdin=printed)
    assert steppe.json("job", "inspect", "web", "--version", 0)["TaskGroups"][0]["Count"] == 3
    assert "it has 0, 1" in steppe.refused("job", "inspect", "web", "--version", 7)


def test_allocations_are_filtered(steppe):
    assert [a["NodeName"] for a in steppe.json("job", "allocs", "web", "--node", "b")] == ["b"]
    assert steppe.json("alloc", "list", "--status", "failed") == []
    assert len(steppe.json("alloc", "list", "--namespace", "*")) == 2


def test_an_evaluation_keeps_what_it_could_not_place(steppe):
    first, *_, last = steppe.json("eval", "list", "--job", "web", "--status", "complete")
    assert first == steppe.json("eval", "status", first["ID"][:8])
    assert first["QueuedAllocations"] == {"main": 1}
    assert first["FailedTGAllocs"]["main"]["DimensionExhausted"] == {"memory": 2}
    out = steppe.ok("eval", "status", first["ID"])
    assert "2 nodes short of memory" in out
    assert "web.main[1]" in out
    assert "blocked" in steppe.line(steppe.ok("eval", "list"), last["BlockedEval"][:8])


def test_what_had_ended_is_not_told_again_when_it_is_replaced(steppe):
    steppe.ok("job", "stop", "web")
    assert "stopped" not in steppe.ok("job", "start", "web")
    steppe.ok("operator", "scheduler", "set-config", "--preempt-service-scheduler")
    assert "1 evicted" in steppe.run("urgent", memory=5000, job="priority = 90")
    out = steppe.ok("job", "stop", "urgent")
    assert 'Job "web": 1 placed' in out
    assert "evicted" not in out


@pytest.mark.parametrize("words", ["job status", "alloc list", "eval list", "volume status"])
def test_an_empty_list_points_to_the_other_namespaces(steppe, words):
    steppe.ok("namespace", "apply", "lab")
    assert "--namespace '*'" in steppe.ok(*words.split(), "--namespace", "lab")


def test_a_job_cannot_be_run_in_every_namespace(steppe):
    assert "one namespace" in steppe.refused("job", "run", "--namespace", "*", "web.hcl")
