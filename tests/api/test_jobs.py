from base64 import b64encode
from datetime import timedelta

from support.http import column, job

AT_ONCE = {"Update": {"MaxParallel": 0}}
HCL = """
variable "copies" { default = 1 }
job "web" {
  group "g" {
    count = var.copies
    task "t" { driver = "docker" }
  }
}
"""


def test_a_job_is_parsed_planned_registered_and_placed(api):
    api.nodes("a")
    parsed = api.put("jobs/parse", {"JobHCL": HCL, "Variables": "copies = 2"})
    assert "Priority" not in parsed
    assert api.put("jobs/parse", {"JobHCL": HCL, "Canonicalize": True})["Priority"] == 50
    assert api.put("validate/job", {"Job": parsed})["ValidationErrors"] is None

    plan = api.put("job/web/plan", {"Job": parsed, "Diff": True})
    assert (plan["Diff"]["Type"], plan["JobModifyIndex"]) == ("Added", 0)
    assert plan["Annotations"]["DesiredTGUpdates"]["g"]["Place"] == 2
    assert api.get("jobs") == []

    reply = api.put("job/web", {"Job": parsed, "Submission": {"Source": HCL}}, method="POST")
    evaluation = api.get(f"evaluation/{reply['EvalID']}")
    assert evaluation["Status"] == "complete"
    assert evaluation["DeploymentID"] == api.get("job/web/deployment")["ID"]
    assert column(api.get(f"evaluation/{reply['EvalID']}/allocations"), "NodeName") == ["a", "a"]
    assert api.get("job/web/summary")["Summary"]["g"]["Starting"] == 2
    api.report(api.live("web"))
    api.put("job/web/scale", {"Target": {"Group": "g"}, "Count": 3})
    assert [api.get("job/web/submission", version=n)["Source"] for n in (0, 1)] == [HCL, HCL]


def test_an_invalid_job_is_an_answer_of_validate_and_a_refusal_of_register(api):
    bad = {"Job": job("web", -1)}
    (fault,) = api.put("validate/job", bad)["ValidationErrors"]
    assert fault == "groups[0].count: must be 0 or more, got -1"
    assert fault in api.refused("PUT", "jobs", bad)


def test_a_blocked_evaluation_is_related_and_explained(api):
    api.nodes("a")
    first = api.get(f"evaluation/{api.run('big', cpu=9000)['EvalID']}", related="true")
    assert first["FailedTGAllocs"]["g"]["DimensionExhausted"] == {"cpu": 1}
    assert column(first["RelatedEvals"]) == [first["BlockedEval"]]
    assert api.get("job/big/explain")["Groups"][0]["Outlook"] == "never"


def test_a_stale_index_is_refused_in_the_words_that_clients_look_for(api):
    index = api.run("web")["JobModifyIndex"]
    body = {"Job": job("web", 2), "EnforceIndex": True}
    assert "Enforcing job modify index" in api.refused("PUT", "jobs", body)
    assert api.put("jobs", body | {"JobModifyIndex": index})["JobModifyIndex"] > index


def test_counts_and_resources_can_be_preserved(api):
    api.run("web", 5, cpu=700)
    for flag, expected in [("PreserveCounts", (5, 200)), ("PreserveResources", (1, 200))]:
        cpu = 200 if flag == "PreserveCounts" else 900
        api.put("jobs", {"Job": job("web", 1, cpu=cpu), flag: True})
        (group,) = api.get("job/web")["TaskGroups"]
        assert (group["Count"], group["Tasks"][0]["Resources"]["CPU"]) == expected


def test_versions_are_compared_tagged_and_reverted(api):
    for image in ("one", "two", "three"):
        api.run("web", image=image, group=AT_ONCE)
    api.put("job/web/versions/golden/tag", {"Version": 0, "Description": "worked"})
    listed = api.get("job/web/versions", diffs="true")
    assert column(listed["Versions"], "Version") == [2, 1, 0]
    assert column(listed["Diffs"], "Type") == ["Edited", "Edited"]
    assert listed["Versions"][2]["VersionTag"]["Description"] == "worked"
    against = api.get("job/web/versions", diffs="true", diff_tag="golden")["Diffs"]
    assert column(against, "Type") == ["Edited", "Edited", "None"]

    stale = {"JobVersion": 0, "EnforcePriorVersion": 1}
    assert "is at version 2" in api.refused("PUT", "job/web/revert", stale)
    api.put("job/web/revert", {"JobVersion": 0})
    api.put("job/web/stable", {"JobVersion": 3, "Stable": True})
    now = api.get("job/web")
    assert (now["TaskGroups"][0]["Tasks"][0]["Config"], now["Stable"]) == ({"image": "one"}, True)
    api.delete("job/web/versions/golden/tag")
    assert not any(column(api.get("job/web/versions")["Versions"], "VersionTag"))


def test_scaling_waits_for_the_deployment_and_leaves_events(api):
    api.nodes("a")
    api.run("web")
    body = {"Target": {"Group": "g"}, "Count": 3, "Message": "busy"}
    assert "blocked due to active deployment" in api.refused("PUT", "job/web/scale", body)
    api.report(api.live("web"))
    api.put("job/web/scale", body)
    api.put("job/web/scale", {"Target": {"Group": "g"}, "Error": True, "Message": "no metrics"})
    status = api.get("job/web/scale")["TaskGroups"]["g"]
    assert (status["Desired"], status["Placed"], status["Running"]) == (3, 3, 1)
    events = [(e["Count"], e["PreviousCount"], e["Error"], e["Message"]) for e in status["Events"]]
    assert events == [(None, 3, True, "no metrics"), (3, 1, False, "busy")]


def test_stop_keeps_a_job_and_purge_hides_what_it_left(api):
    api.nodes("a", simulated=True)
    api.run("web")
    api.delete("job/web")
    assert (api.get("job/web")["Stop"], api.get("job/web")["Status"]) == (True, "dead")
    api.delete("job/web", purge="True")
    assert api.refused("GET", "job/web", status=404) == "job not found"
    assert api.delete("job/web")["EvalID"] == ""
    api.run("web")
    for kind in ("allocations", "deployments"):
        assert len(api.get(f"job/web/{kind}")) == 1
        assert len(api.get(f"job/web/{kind}", all="true")) == 2
    assert api.put("system/gc")["Allocations"] == 1


def test_a_dispatched_child_is_found_by_an_id_with_a_slash(api):
    api.nodes("a")
    api.run("etl", Type="batch", ParameterizedJob={"MetaRequired": ["day"]})
    assert "day" in api.refused("PUT", "job/etl/dispatch", {})
    assert "base64" in api.refused("PUT", "job/etl/dispatch", {"Payload": "%%"})
    order = {"Meta": {"day": "monday"}, "Payload": b64encode(b"rows").decode()}
    child = api.put("job/etl/dispatch", order, idempotency_token="once")["DispatchedJobID"]
    assert api.put("job/etl/dispatch", order, idempotency_token="once")["DispatchedJobID"] == child

    stored = api.get(f"job/{child}")
    assert (stored["ParentID"], stored["Payload"], stored["Dispatched"]) == (
        "etl",
        "cm93cw==",
        True,
    )
    assert len(api.live(child)) == 1
    assert api.get("job/etl/summary")["Children"] == {"Pending": 0, "Running": 1, "Dead": 0}
    parents = api.get("jobs", filter='ParentID == "" and ParameterizedJob is not nil')
    assert column(parents) == ["etl"]


def test_the_server_launches_a_periodic_job_by_itself(api, clock):
    nightly = {"Job": job("nightly", Type="batch", Periodic={"Spec": "0 3 * * *"})}
    assert api.put("job/nightly/plan", nightly)["NextPeriodicLaunch"] == "2026-01-01T03:00:00Z"
    api.put("jobs", nightly)
    api.put("job/nightly/periodic/force")
    seen = api.send("GET", "jobs").index
    clock.advance(timedelta(hours=3))
    launched = api.get("jobs", index=seen, prefix="nightly/")
    assert column(launched) == ["nightly/periodic-1767225600", "nightly/periodic-1767236400"]


def test_the_query_names_the_namespace_before_the_job_does(api):
    api.put("namespace/team", {})
    api.put("jobs", {"Job": job("a", Namespace="team")})
    api.put("jobs", {"Job": job("b", Namespace="default")}, namespace="team")
    assert (api.get("jobs"), column(api.get("jobs", namespace="team"))) == ([], ["a", "b"])
    api.refused("GET", "job/a", namespace="*", status=404)
    assert api.get("jobs", namespace="unknown") == []
