"""The calls of Nomad's command line, its autoscaler, Terraform and the exporters."""

import pytest

from support.http import column, job
from support.nomad_client import OWN, own_job, through_nomads_types


@pytest.fixture
def stored(api):
    api.put("queue/team", {})
    api.put("jobs", {"Job": own_job()})
    return api.get("job/train")


def test_a_job_that_is_sent_back_is_unchanged(api, stored):
    request = {"Job": through_nomads_types(stored), "Diff": True}
    assert api.put("job/train/plan", request)["Diff"]["Type"] == "None"
    assert api.put("jobs", {"Job": request["Job"]})["Warnings"] == ""
    assert api.get("job/train")["Version"] == 0


def test_a_stopped_job_starts_whole(api, stored, cluster):
    before = cluster.job("train")
    api.delete("job/train")
    api.put("jobs", {"Job": through_nomads_types(api.get("job/train")) | {"Stop": False}})
    assert (cluster.job("train").version, cluster.job("train").spec()) == (2, before.spec())


def test_edits_and_new_names_leave_the_rest_in_place(api, stored, cluster):
    edited = through_nomads_types(stored) | {"Priority": 70, "Queue": ""}
    (group,) = edited["TaskGroups"]
    group["Name"], group["Tasks"][0]["Resources"]["Devices"][1]["Name"] = "h", "intel/gpu"
    api.put("jobs", {"Job": edited})
    now = cluster.job("train")
    assert (now.priority, now.queue, now.preemptible, now.group("h").min_count) == (
        70,
        "",
        False,
        1,
    )
    cards = now.group("h").tasks[0].resources.devices
    assert [(each.millicores, each.memory, each.tiles) for each in cards] == [
        (250, 1024, None),
        (None, None, 1),
    ]


def test_a_named_resource_that_is_added_by_hand_does_not_lose_the_rest(api, stored, cluster):
    edited = through_nomads_types(stored)
    edited["TaskGroups"][0]["Tasks"][0]["Resources"]["Named"] = {"cad": 2}
    api.put("jobs", {"Job": edited})
    now = cluster.job("train")
    resources = now.group("g").tasks[0].resources
    assert (now.queue, now.gang is not None) == ("team", True)
    assert (resources.named, resources.devices[0].millicores) == ({"cad": 2}, 250)


def rename_beside_a_sidecar(tasks):
    tasks[0]["Name"] = "fit"
    tasks.insert(0, {"Name": "logs", "Driver": "exec"})


def drop_one_of_two_namesakes(tasks):
    del tasks[0]["Resources"]["Devices"][0]


def ask_for_another_type(tasks):
    tasks[0]["Resources"]["Devices"][0]["Name"] = "xilinx/fpga"


@pytest.mark.parametrize(
    "edit", [rename_beside_a_sidecar, drop_one_of_two_namesakes, ask_for_another_type]
)
def test_an_edit_that_hides_whose_share_of_a_card_it_was_is_refused(api, stored, edit):
    edited = through_nomads_types(stored)
    edit(edited["TaskGroups"][0]["Tasks"])
    assert "Millicores" in api.refused("PUT", "jobs", {"Job": edited})


def test_a_new_part_gets_no_other_parts_fields_and_a_warning_says_so(api, stored, cluster):
    edited = through_nomads_types(stored)
    edited["TaskGroups"].insert(0, edited["TaskGroups"][0] | {"Name": "h"})
    assert "TaskGroups[0]: is new" in api.put("jobs", {"Job": edited})["Warnings"]
    assert [each.min_count for each in cluster.job("train").groups] == [None, 1]


def test_a_job_whose_original_has_gone_comes_with_a_warning(api, stored):
    api.delete("job/train", purge="true")
    assert "not put back" in api.put("jobs", {"Job": through_nomads_types(stored)})["Warnings"]


def test_an_earlier_version_comes_back_with_its_own_fields(api, stored):
    api.put("jobs", {"Job": own_job() | {"MaxRuntime": 60 * 10**9}})
    api.put("jobs", {"Job": through_nomads_types(stored)})
    assert api.get("job/train")["MaxRuntime"] == OWN["MaxRuntime"]


def test_a_copy_has_the_originals_own_fields_unless_it_is_from_another_cluster(api, stored):
    copy = through_nomads_types(stored) | {"ID": "copy", "Name": "copy"}
    api.put("jobs", {"Job": copy})
    api.put("jobs", {"Job": copy | {"ID": "foreign", "SubmitTime": 10**18}})
    assert [api.get(f"job/{each}").get("Queue") for each in ("copy", "foreign")] == ["team", None]


def test_a_client_that_keeps_every_field_can_remove_one(api, stored):
    api.put("jobs", {"Job": through_nomads_types(stored) | {"NomadTokenID": "", "Priority": 70}})
    stored = api.get("job/train")
    del stored["Queue"]
    assert api.put("jobs", {"Job": stored})["Warnings"] == ""
    assert "Queue" not in api.get("job/train")


def test_a_file_from_nomads_client_replaces_the_job_and_says_what_is_lost(api, stored):
    reply = api.put("jobs", {"Job": through_nomads_types(own_job())})
    lost = "Queue, Preemptible, MaxRuntime, Gang, MaxRunDuration, MinCount"
    assert f"lacks the last one's {lost}" in reply["Warnings"]
    assert "Queue" not in api.get("job/train")


@pytest.mark.parametrize(
    ("line", "status"), [("priority = 60", 200), ("gang {}", 404), ('name = file("x")', 404)]
)
def test_nomad_job_start_gets_no_file_that_it_cannot_parse(api, line, status):
    source = f'job "web" {{\n{line}\n}}'
    api.put("jobs", {"Job": job("web"), "Submission": {"Source": source}})
    api.delete("job/web")
    assert api.send("GET", "job/web/submission", version=1).status == status
    assert api.get("job/web/submission", version=0)["Source"] == source


def scaled(**block):
    return {"Scaling": {"Min": 1, "Max": 4, "Policy": {"cooldown": "1m"}} | block}


def test_a_scaling_block_is_a_policy_that_changes_only_with_the_block(api):
    api.nodes("n1", simulated=True)
    api.run("plain")
    api.run("web", group=scaled())
    (stub,) = api.get("scaling/policies")
    assert (stub["Enabled"], stub["Type"]) == (True, "horizontal")
    assert stub["Target"] == {"Namespace": "default", "Job": "web", "Group": "g"}
    policy = api.get(f"scaling/policy/{stub['ID']}")
    assert (policy["Min"], policy["Max"], policy["Policy"]) == (1, 4, {"cooldown": "1m"})
    api.put("job/web/scale", {"Count": 3, "Target": stub["Target"]})
    assert api.get("scaling/policies", job="web", type="horizontal") == [stub]
    assert api.get("scaling/policies", job="plain") == api.get("scaling/policies", type="v") == []
    api.run("web", group=scaled(Max=9))
    (changed,) = api.get("scaling/policies")
    assert (changed["ID"], changed["ModifyIndex"] > stub["ModifyIndex"]) == (stub["ID"], True)
    api.delete("job/web")
    assert column(api.get("scaling/policies"), "Enabled") == [False]
    api.delete("job/web", purge="true")
    api.refused("GET", f"scaling/policy/{stub['ID']}", status=404)


def test_the_autoscalers_query_waits_for_a_policy(api):
    index = api.send("GET", "scaling/policies").index
    waiting = api.begin("GET", "scaling/policies", index=index)
    api.until_waiting(1)
    api.run("web", group=scaled())
    assert len(api.finish(waiting).json) == 1


@pytest.mark.parametrize("path", ["services", "service/db", "vars", "job/web/services"])
def test_a_query_of_a_list_that_is_always_empty_waits(api, path):
    first = api.send("GET", path)
    api.run("web")
    api.begin("GET", path, index=first.index)
    api.until_waiting(1)
    assert first.json == []


def test_the_agent_and_a_node_have_what_terraform_and_exporters_read(api):
    own = api.get("agent/self")
    assert own["member"] == api.get("agent/members")["Members"][0]
    assert (own["member"]["Tags"]["region"], own["stats"]["nomad"]["leader"]) == ("global", "true")
    api.nodes("n1")
    amounts = {"CPU": 4000, "MemoryMB": 8192, "DiskMB": 100_000, "IOPS": 0}
    assert api.get("node/n1")["Resources"] == amounts
