from support.http import column

CONFIGURATION = "operator/scheduler/configuration"
WRITER = [{"AccessMode": "single-node-writer", "AttachmentMode": "file-system"}]


def test_namespaces_and_pools_are_kept_while_they_are_in_use(api):
    api.refused("GET", "namespace/ml", status=404)
    assert "the path names" in api.refused("PUT", "namespace/ml", {"Name": []})
    api.put("namespace", {"Name": "ml", "Description": "Training"})
    api.put(
        "node/pools", {"Name": "gpu", "SchedulerConfiguration": {"SchedulerAlgorithm": "spread"}}
    )
    api.nodes("plain")
    api.nodes("card", pool="gpu")
    api.run("train", Namespace="ml", NodePool="gpu")

    assert api.get("namespace/ml")["Description"] == "Training"
    assert api.get("node/pool/gpu")["SchedulerConfiguration"]["SchedulerAlgorithm"] == "spread"
    assert column(api.get("node/pools"), "Name") == ["all", "default", "gpu"]
    assert column(api.get("node/pool/gpu/nodes"), "Name") == ["card"]
    assert len(api.get("node/pool/all/nodes")) == 2
    assert column(api.get("node/pool/gpu/jobs", namespace="ml")) == ["train"]
    assert "has non-terminal jobs (train) and has nodes (card)" in api.refused(
        "DELETE", "node/pool/gpu"
    )
    assert "jobs (train)" in api.refused("DELETE", "namespace/ml")

    api.delete("job/train", namespace="ml", purge="true")
    api.delete("namespace/ml")
    assert column(api.get("namespaces"), "Name") == ["default"]


def test_the_configuration_is_replaced_only_at_the_index_given(api):
    before = api.get(CONFIGURATION)["SchedulerConfig"]
    wanted = before | {"SchedulerAlgorithm": "spread"}
    assert before["ModifyIndex"] > 0
    assert api.put(CONFIGURATION, wanted, cas=before["ModifyIndex"])["Updated"]
    assert not api.put(CONFIGURATION, before, cas=before["ModifyIndex"])["Updated"]
    after = api.get(CONFIGURATION)["SchedulerConfig"]
    assert (after["SchedulerAlgorithm"], after["PreemptionConfig"]) == (
        "spread",
        before["PreemptionConfig"],
    )
    assert "binpack, spread" in api.refused("PUT", CONFIGURATION, {"SchedulerAlgorithm": "best"})
    assert "not supported" in api.refused("PUT", CONFIGURATION, {"PauseEvalBroker": True})
    assert "inside it" in api.refused("PUT", CONFIGURATION, api.get(CONFIGURATION))


def test_a_csi_volume_shows_its_claims(api):
    node = api.nodes("a", csi_plugins={"ebs": {}})["a"]
    volume = {"ID": "data", "PluginID": "ebs", "RequestedCapabilities": WRITER}
    secret = {"MountOptions": {"FSType": "cifs", "MountFlags": ["password=hunter2"]}}
    stored = api.put("volume/csi/data", {"Volumes": [volume | secret]})["Volumes"][0]
    assert stored["MountOptions"] == {"FSType": "cifs", "MountFlags": ["[REDACTED]"]}
    asked = {"Type": "csi", "Source": "data"} | WRITER[0]
    api.run("db", group={"Volumes": {"data": asked}})

    assert column(api.get("volumes", type="csi", node_id=node), "CurrentWriters") == [1]
    assert api.get("volumes", type="csi", plugin_id="other") == []
    assert column(api.get("volume/csi/data")["Allocations"]) == column(api.live("db"))
    assert column(api.get("plugins", type="csi"), "NodesHealthy") == [1]
    assert list(api.get("plugin/csi/ebs")["Nodes"]) == [node]
    assert "in use" in api.refused("DELETE", "volume/csi/data")
    api.delete("job/db")
    api.delete("volume/csi/data", force="true")
    api.refused("GET", "volume/csi/data", status=404)


def test_of_several_volumes_all_are_registered_or_none(api):
    api.nodes("a", csi_plugins={"ebs": {}})
    good = {"ID": "data", "PluginID": "ebs", "RequestedCapabilities": WRITER}
    body = {"Volumes": [good, good | {"ID": "more", "PluginID": "nfs"}]}
    assert '"nfs"' in api.refused("PUT", "volume/csi/data", body, status=404)
    assert api.get("volumes", type="csi") == []


def test_a_host_volume_is_registered_and_removed(api):
    node = api.nodes("a")["a"]
    volume = {"Name": "scratch", "NodeID": node, "HostPath": "/srv/scratch"}
    volume_id = api.put("volume/host/register", {"Volume": volume})["Volume"]["ID"]
    assert column(api.get("volumes", type="host", node_pool="default")) == [volume_id]
    assert api.get(f"volume/host/{volume_id}")["HostPath"] == "/srv/scratch"
    api.delete(f"volume/host/{volume_id}")
    assert api.get("volumes", type="host") == []


def test_search_finds_prefixes_and_says_when_it_cut_the_list(api):
    api.nodes("a")
    for number in range(21):
        api.run(f"web-{number:02}", 0)
    api.run("db")
    found = api.put("search", {"Prefix": "web", "Context": "jobs"})
    assert (len(found["Matches"]["jobs"]), found["Truncations"]) == (20, {"jobs": True})
    (alloc,) = column(api.live("db"))
    matches = api.put("search", {"Prefix": alloc[:7], "Context": "all"})["Matches"]
    assert {kind: ids for kind, ids in matches.items() if ids} == {"allocs": [alloc]}


def test_what_steppe_lacks_is_answered_so_that_clients_carry_on(api):
    assert api.get("status/leader") == api.address.netloc
    assert column(api.get("agent/members")["Members"], "Status") == ["alive"]
    assert (api.get("regions"), api.get("vars"), api.get("job/web/services")) == (
        ["global"],
        [],
        [],
    )
    for method, path, status, words in [
        ("GET", "client/stats", 404, "only its output"),
        ("PUT", "client/allocation/abc/restart", 400, "only its output"),
        ("GET", "acl/token/self", 400, "ACL support disabled"),
        ("GET", "agent/servers", 404, "no route"),
        ("GET", "quotas", 501, "no quotas"),
        ("GET", "system/gc", 405, "Not Allowed"),
    ]:
        assert words in api.refused(method, path, status=status), path


def test_metrics_show_the_store_and_the_traffic(api):
    api.nodes("a", "b")
    api.run("web", 3, cpu=3000)
    api.refused("GET", "job/absent", status=404)
    expected = {
        'steppe_nodes{status="ready"}': 2,
        'steppe_allocations{status="pending"}': 2,
        'steppe_allocations{status="queued"}': 1,
        'steppe_evaluations{status="blocked"}': 1,
        'steppe_capacity{resource="cpu_mhz"}': 8000,
        'steppe_booked{resource="cpu_mhz"}': 6000,
        'steppe_http_requests_total{method="GET",route="/v1/job/{id:path}",status="404"}': 1,
    }
    assert {name: api.metric(name) for name in expected} == expected
    assert "steppe_index" in api.send("GET", "metrics", format="prometheus").text
    ready = {"Name": "steppe_nodes", "Value": 2, "Labels": {"status": "ready"}}
    assert ready in api.get("metrics")["Gauges"]
