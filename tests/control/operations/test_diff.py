from datetime import timedelta

import pytest
from attrs import evolve

from steppe import mock
from steppe.control.diff import diff_jobs
from steppe.structs import Constraint, Network, Port, VolumeRequest
from steppe.structs.codec.essence import is_destructive
from steppe.structs.codec.nomad_json import write
from steppe.structs.plan import GroupChanges

OLD = mock.with_task(
    mock.with_group(mock.job(), networks=[Network(ports=[Port("http"), Port("admin")])]),
    config={"image": "app:1", "args": ["a"]},
    env={},
    extra={"Templates": [{"DestPath": "a", "Perms": "644"}, {"DestPath": "b", "Perms": "644"}]},
)
GROUP = OLD.groups[0]
TASK = GROUP.tasks[0]
FIRST, SECOND = TASK.extra["Templates"]


def changes(diff, path=""):
    """Every changed field, as `Block/Field: (old, new)`."""
    found = {
        path + each["Name"]: (each["Old"], each["New"])
        for each in diff["Fields"] or []
        if each["Type"] != "None"
    }
    for each in diff["Objects"] or []:
        found |= changes(each, f"{path}{each['Name']}/")
    for each in diff.get("TaskGroups") or diff.get("Tasks") or []:
        found |= changes(each, path)
    return found


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        (evolve(OLD, priority=70), {"Priority": ("50", "70")}),
        (evolve(OLD, meta={**OLD.meta, "k": "v"}), {"Meta[k]": ("", "v")}),
        (
            evolve(OLD, datacenters=[*OLD.datacenters, "x"]),
            {"Datacenters/Datacenters": ("", "x")},
        ),
        (
            evolve(OLD, constraints=[*OLD.constraints, Constraint("${meta.a}", "is_set")]),
            {"Constraint/LTarget": ("", "${meta.a}"), "Constraint/Operand": ("", "is_set")},
        ),
        (
            mock.with_group(OLD, networks=[Network(ports=[Port("http", to=80), Port("admin")])]),
            {"Network/Dynamic Port/To": ("0", "80")},
        ),
        (mock.with_task(OLD, env={"EMPTY": ""}), {"Env[EMPTY]": ("", "")}),
        (
            mock.with_task(OLD, config={"image": "app:2", "args": ["a", "b"]}),
            {"Config/image": ("app:1", "app:2"), "Config/args[1]": ("", "b")},
        ),
        (
            mock.with_task(OLD, config={**TASK.config, "mount": [{"readonly": True}]}),
            {"Config/mount[0][readonly]": ("", "true")},
        ),
        (
            mock.with_task(OLD, kill_timeout=timedelta(seconds=6)),
            {"KillTimeout": ("5000000000", "6000000000")},
        ),
        (
            mock.with_task(OLD, extra={"Templates": [FIRST, {**SECOND, "Perms": "600"}]}),
            {"Template/Perms": ("644", "600")},
        ),
        (
            mock.with_task(OLD, extra={"Templates": [SECOND, FIRST]}),
            {"Templates order": ("a, b", "b, a")},
        ),
        (mock.with_resources(OLD, memory=300), {"Resources/MemoryMB": ("256", "300")}),
    ],
    ids=lambda each: next(iter(each)) if isinstance(each, dict) else "",
)
def test_a_change_is_found_and_annotated_as_the_scheduler_treats_it(new, expected):
    diff = write(diff_jobs(OLD, new))
    assert (diff["Type"], changes(diff)) == ("Edited", expected)
    if notes := diff["TaskGroups"][0]["Tasks"][0]["Annotations"]:
        kind = "create/destroy" if is_destructive(OLD, new, GROUP.name) else "in-place"
        assert notes == [f"forces {kind} update"]


def test_what_the_store_sets_is_no_change():
    diff = write(diff_jobs(OLD, evolve(OLD, version=3, modify_index=9, job_modify_index=9)))
    assert (diff["Type"], diff["TaskGroups"][0]["Type"], changes(diff)) == ("None", "None", {})


def test_inherited_meta_replaces_an_unchanged_task():
    (task,) = diff_jobs(OLD, evolve(OLD, meta={"new": "x"})).task_groups[0].tasks
    assert (task.type, task.annotations) == ("None", ["forces create/destroy update"])


def test_a_volume_is_a_block_of_its_own():
    new = mock.with_group(OLD, volumes={"v": VolumeRequest(name="v", source="data")})
    (block,) = diff_jobs(OLD, new).task_groups[0].objects
    assert (block.type, block.name) == ("Added", "Volume")


def test_groups_that_come_and_go():
    new = evolve(OLD, groups=[evolve(GROUP, name="a")])
    counts = {"a": GroupChanges(place=10), GROUP.name: GroupChanges(stop=10)}
    added, deleted = diff_jobs(OLD, new, counts).task_groups
    for group, kind, effect in [(added, "Added", "create"), (deleted, "Deleted", "destroy")]:
        count = next(each for each in group.fields if each.name == "Count")
        assert (group.type, group.updates) == (kind, {effect: 10})
        assert count.annotations == group.tasks[0].annotations == [f"forces {effect}"]


def test_a_new_job_is_added_whole():
    diff = write(diff_jobs(None, OLD))
    assert (diff["Type"], diff["ID"]) == ("Added", OLD.id)
    assert changes(diff)["Config/image"] == ("", "app:1")
