"""Nothing in a request is ignored without a word, and what real clients add passes in silence."""

import pytest

from steppe.api.routes import ROUTES
from support.http import job

SECOND = 10**9
MODES = {"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}
CONFIG = "operator/scheduler/configuration"


@pytest.fixture
def api(api):
    api.nodes("n1", simulated=True, csi_plugins={"p": {}})
    api.put("namespace", {"Name": "lab"})
    api.run("web")
    api.run("web", Namespace="lab")
    return api


def volume(**fields):
    return {"Volumes": [{"ID": "v", "PluginID": "p", "RequestedCapabilities": [MODES]} | fields]}


@pytest.mark.parametrize(
    ("path", "body", "meant"),
    [
        ("jobs", {"Job": job("a"), "EnforceIndx": True}, "EnforceIndex"),
        ("jobs", {"Job": job("a", Preemptable=False)}, "Preemptible"),
        ("jobs", {"Job": job("a", node_pool="gpu")}, "NodePool"),
        ("jobs", {"Job": job("a", group={"Services": [{"Check": [{}]}]})}, "Checks"),
        ("job/a/plan", {"Job": job("a", group={"Network": [{}]})}, "Networks"),
        ("job/web/scale", {"Cuont": 0, "Target": {"Group": "g"}}, "Count"),
        ("job/web/evaluate", {"EvalOptions": {"force_reschedule": True}}, "ForceReschedule"),
        ("node/n1/drain", {"DrainSpec": {"Dealine": SECOND}}, "Deadline"),
        ("node/n1/drain", {"Drain": {"Deadline": SECOND}}, "DrainSpec"),
        ("namespace", {"Name": "a", "Capabilities": {"DisabledDrivers": ["exec"]}}, "Drivers"),
        ("node/pools", {"Name": "a", "SchedulerConfig": {}}, "SchedulerConfiguration"),
        ("volume/csi/v", volume(RequestedTopology={"Required": []}), "RequestedTopologies"),
        (CONFIG, {"DefaultQeue": "a"}, "DefaultQueue"),
        (CONFIG, {"PreemptionConfig": {"BatchScheduler": True}}, "BatchSchedulerEnabled"),
    ],
)
def test_a_likely_misspelling_is_refused(api, path, body, meant):
    assert f'{meant}"?' in api.refused("PUT", path, body)


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("jobs", {"Job": job("a"), "EvalPriority": 70}, "EvalPriority"),
        ("jobs", {"Job": job("a"), "PolicyOverride": True}, "PolicyOverride"),
        ("jobs", {"Job": job("a"), "JobModifyIndex": 3}, "without EnforceIndex"),
        ("jobs", {"Job": job("a", Owner="ann")}, "Owner: unknown field"),
        ("jobs", {"Job": job("a", Namespace="b"), "Namespace": "lab"}, '"b" is ignored'),
        ("jobs", {"Job": job("a", Multiregion={"Regions": [{"Name": "eu"}]})}, "one region"),
        ("job/a/plan", {"Job": job("a", Payload="aGk=")}, "Payload"),
        ("validate/job", {"Job": job("a", Type="batch", Update={"Canary": 1})}, "Update"),
        ("node/pools", {"Name": "a", "NodeIdentityTTL": "1h"}, "node_identity_ttl"),
        ("volume/csi/v", volume(Secrets={"key": "hush"}), "secrets has no effect"),
        (CONFIG, {"NodeLimitForFeasibilityChecks": 5}, "ranks every node"),
    ],
)
def test_what_has_no_effect_is_named_in_the_reply(api, path, body, named):
    warnings = api.put(path, body)["Warnings"]
    assert named in warnings
    assert "hush" not in warnings


def test_a_warning_comes_again_for_a_job_like_the_last(api):
    assert all("Owner" in api.run(name, Owner="ann")["Warnings"] for name in "ab")


def test_empty_fields_and_records_that_are_sent_back_pass_in_silence(api):
    empty = {"VaultToken": "", "Priority": 50, "Priorities": [], "Future": False}
    request = {"Job": job("a", **empty), "EvalPriority": 0, "Region": "", "SecretID": ""}
    assert api.put("jobs", request, stale="", verbose="false")["Warnings"] == ""
    assert api.put("jobs", {"Job": api.get("job/a")})["Warnings"] == ""
    api.put("volume/csi/v", volume())
    assert api.put("volume/csi/v", {"Volumes": [api.get("volume/csi/v")]})["Warnings"] == ""
    made = api.put("volume/host/register", {"Volume": {"Name": "h", "NodeID": "n1"}})["Volume"]
    again = {"Volume": api.get(f"volume/host/{made['ID']}")}
    assert "Warnings" not in api.put("volume/host/register", again)
    assert "Warnings" not in api.put(CONFIG, api.get(CONFIG)["SchedulerConfig"])
    assert api.put("namespace", api.get("namespace/lab")) is None


@pytest.mark.parametrize(
    ("method", "path", "query", "text"),
    [
        ("DELETE", "job/web", {"purg": "true"}, 'did you mean "purge"?'),
        ("DELETE", "job/web", {"Namespace": "lab"}, 'did you mean "namespace"?'),
        ("DELETE", "job/web", {"namespace": ["lab", "default"]}, "given twice"),
        ("GET", "jobs", {"type": "batch"}, 'no parameter "type"'),
        ("GET", "job/web", {"prefix": "w"}, 'no parameter "prefix"'),
        ("GET", "job/web/versions", {"filter": "Stable == true"}, 'no parameter "filter"'),
        ("GET", "regions", {"filter": "x"}, 'no parameter "filter"'),
        ("GET", "volumes", {"type": "csi", "node_pool": "gpu"}, "not for csi volumes"),
        ("GET", "job/web/versions", {"diff_tag": "a", "diff_version": 0}, "not both"),
    ],
)
def test_a_parameter_that_would_be_ignored_is_refused(api, method, path, query, text):
    assert text in api.refused(method, path, **query)


def test_every_route_that_reads_or_writes_checks_its_parameters(api):
    for route in ROUTES:
        if route.mode.name != "CONSTANT":
            path = route.path.replace(":path", "").format(id="x", name="y")
            assert '"colour"' in api.refused(route.methods[0], path, colour="red"), route.path


@pytest.mark.parametrize(
    "more", [{"Namespace": "lab"}, {"Target": {"Group": "g", "Namespace": "lab"}}]
)
def test_a_body_names_the_namespace_of_the_job_to_change(api, more):
    api.put("job/web/scale", {"Count": 2, "Target": {"Group": "g"}} | more)
    assert [len(api.live("web", namespace=each)) for each in ("default", "lab")] == [1, 2]


@pytest.mark.parametrize(
    ("path", "body", "text"),
    [
        ("job/web/scale", {"Count": 2, "Target": {"Group": "g", "Job": "db"}}, "path names"),
        ("jobs", {"Job": job("a", Region="eu")}, 'no region "eu"'),
        ("job/web/evaluate", {"Region": "eu"}, 'no region "eu"'),
        ("job/web/revert", {"JobVersion": 1, "VersionTag": "a"}, "not both"),
        ("jobs", {"Job": job("a", Priority=10, priority=90)}, "is given twice"),
        ("namespace", {"Name": "a", "Quota": "small"}, "no quotas"),
        ("namespace", {"Name": "a", "NodePoolConfiguration": {"Only": ["a"]}}, "unknown field"),
        ("volume/csi/v", volume(RequestedTopologies={"Required": [{"zone": "a"}]}), "zone"),
        ("volume/csi/v", volume(RequestedTopologies={"Required": {"Segments": {}}}), "lists"),
        (
            "volume/host/register",
            {"Volume": {"Name": "h", "NodeID": "n1", "NodePool": "gpu"}},
            'its node is in "default"',
        ),
    ],
)
def test_a_field_that_contradicts_or_cannot_hold_is_refused(api, path, body, text):
    assert text in api.refused("PUT", path, body)


def test_a_stop_does_not_pretend_to_skip_a_shutdown_delay(api):
    api.run("slow", group={"ShutdownDelay": 5 * SECOND})
    (alloc,) = api.live("slow")
    for method, path in (("DELETE", "job/slow"), ("PUT", f"allocation/{alloc['ID']}/stop")):
        assert "cannot make an executor" in api.refused(method, path, no_shutdown_delay="true")
    assert "no_shutdown_delay" in api.delete("job/web", no_shutdown_delay="true")["Warnings"]


def test_steppes_settings_alone_leave_nomads_as_they_are(api, cluster):
    api.put(
        CONFIG,
        {"SchedulerAlgorithm": "spread", "PreemptionConfig": {"batchschedulerenabled": True}},
    )
    api.put(CONFIG, {"MaxMoves": 4})
    config = cluster.scheduler_config()
    assert (config.algorithm, config.preempt_batch, config.max_moves) == ("spread", True, 4)


def test_a_namespaces_restrictions_survive_being_sent_back_and_bind_validation(api):
    limits = {
        "Capabilities": {"DisabledTaskDrivers": ["docker"]},
        "NodePoolConfiguration": {"Allowed": []},
    }
    api.put("namespace/lab", limits)
    api.put("namespace", api.get("namespace/lab") | {"Description": "changed"})
    reply = api.put("validate/job", {"Job": job("a", NodePool="all")}, namespace="lab")
    assert [each.split(":")[0] for each in reply["ValidationErrors"]] == [
        "node_pool",
        "groups[0].tasks[0].driver",
    ]


def test_a_volume_that_is_sent_back_keeps_its_hidden_mount_flags(api, cluster):
    api.put("volume/csi/v", volume(MountOptions={"MountFlags": ["password=hush"]}))
    shown = api.get("volume/csi/v")
    api.put("volume/csi/v", {"Volumes": [shown]})
    assert cluster.csi_volume("v").extra["MountOptions"] == {"MountFlags": ["password=hush"]}
    assert "give the real" in api.refused("PUT", "volume/csi/w", {"Volumes": [shown | {"ID": "w"}]})


def test_an_older_clients_access_mode_is_the_volumes_capability(api):
    modes = MODES | {"AccessMode": "multi-node-reader-only"}
    (stored,) = api.put("volume/csi/v", volume(RequestedCapabilities=None, **modes))["Volumes"]
    assert stored["RequestedCapabilities"] == [modes]


def test_a_host_volume_does_not_take_a_new_id_in_silence(api):
    given = {"Name": "h", "NodeID": "n1", "ID": "first"}
    api.put("volume/host/register", {"Volume": given})
    refusal = api.refused("PUT", "volume/host/register", {"Volume": given | {"ID": "second"}})
    assert 'has the ID "first"' in refusal


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"ExitCode": 3}, "ExitCode: has no effect here"),
        ({"Failed": True}, "Failed: has no effect here"),
        ({"ClientDescription": "oom"}, "give a task's Message"),
        ({"Error": "oom"}, "Error: unknown field"),
        ({"DesiredStatus": "stop"}, "DesiredStatus: unknown field"),
        ({"Health": False}, 'did you mean "Healthy"?'),
        ({"DeploymentStatus": {"Verdict": "bad"}}, "Verdict: unknown field"),
        ({"TaskStates": {"t": {"State": "dead", "exit_code": 3}}}, 'did you mean "ExitCode"?'),
        ({"TaskStates": {"t": {"State": "dead", "Events": [{"Signal": 9}]}}}, "Signal: unknown"),
        ({f"Note{n}": n for n in range(300)}, "Note1: unknown field"),
    ],
)
def test_a_report_is_taken_whatever_its_other_keys_and_they_are_named(api, more, words):
    (alloc,) = api.live("web")
    report = {"ID": alloc["ID"], "ClientStatus": "failed"} | more
    assert words in api.put("allocations/status", {"Allocs": [report]})["Warnings"]
    assert api.get(f"allocation/{alloc['ID']}")["ClientStatus"] == "failed"


def test_a_heartbeat_is_taken_whatever_its_other_keys(api):
    reply = api.put("node/n1/status", {"Status": "ready", "Node": "n1"})
    assert (reply["Status"], '"NodeID"?' in reply["Warnings"]) == ("ready", True)


def test_a_whole_allocation_is_a_report_with_no_warning_but_for_what_was_added(api):
    api.run("port", group={"Networks": [{"DynamicPorts": [{"Label": "http"}]}]})
    allocs = api.get("node/n1/allocations")
    assert "Warnings" not in api.put("allocations/status", {"Allocs": allocs})
    added = {"Allocs": [allocs[0] | {"Error": "oom"}]}
    assert "Error: unknown field" in api.put("allocations/status", added)["Warnings"]


def test_only_lists_take_the_parameters_of_lists(api):
    (alloc,) = api.live("web")
    ids = {"job": "web", "node/pool": "default", "node": "n1"}
    ids |= {"evaluation": alloc["EvalID"], "deployment": alloc["DeploymentID"]}
    lists = []
    for route in (each for each in ROUTES if each.mode.name == "READ"):
        known = next((ids[kind] for kind in ids if route.path.startswith(f"{kind}/")), "x")
        path = route.path.replace(":path", "").format(id=known)
        own = {"type": "csi"} if path == "volumes" else {}
        if (plain := api.send("GET", path, **own)).status == 200 and isinstance(plain.json, list):
            paged = {"per_page": 1, "reverse": "true", "next_token": "0", "filter": '"x" in ID'}
            assert api.get(path, prefix="zz", **paged, **own) == [], path
            lists.append(path)
        else:
            assert '"per_page"' in api.refused("GET", path, per_page=1), path
    assert {"jobs", "queues", "job/web/deployments", "node/n1/allocations"} <= set(lists)


def test_the_stream_and_the_metrics_check_their_parameters(api):
    assert '"topic"?' in api.refused("GET", "event/stream", topics="Job")
    assert "json or prometheus" in api.refused("GET", "metrics", format="prom")
