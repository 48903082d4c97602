import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from stores.samples import unpacked


def test_namespaces(steppe):
    assert "name" in steppe.refused("namespace", "apply", "no spaces")
    assert "cannot read lab.hcl" in steppe.refused("namespace", "apply", "lab.hcl")
    Path("lab.hcl").write_text('name = "lab"\nmeta { owner = "research" }')
    steppe.ok("namespace", "apply", "lab.hcl")
    steppe.ok("namespace", "apply", "lab", "--description", "Experiments")
    steppe.ok("namespace", "apply", "lab")
    lab = json.loads(steppe.ok("namespace", "inspect", "lab"))
    assert (lab["Description"], lab["Meta"]) == ("Experiments", {"owner": "research"})
    assert steppe.json("namespace", "list")[1] == lab == steppe.json("namespace", "status", "lab")
    assert steppe.line(steppe.ok("namespace", "list"), "lab") == ["lab", "Experiments"]
    steppe.ok("namespace", "delete", "lab")
    assert 'no namespace "lab"' in steppe.refused("job", "status", "--namespace", "lab")


def test_a_job_in_another_namespace_is_pointed_to(steppe):
    steppe.nodes("a")
    steppe.ok("namespace", "apply", "lab")
    steppe.run(job='namespace = "lab"')
    assert "add --namespace lab" in steppe.refused("job", "status", "web")
    assert "1 running" in steppe.ok("namespace", "status", "lab")
    assert "in use" in steppe.refused("namespace", "delete", "lab")
    assert "1 stopped" in steppe.ok("job", "stop", "web", "--namespace", "*")


@pytest.mark.parametrize(
    ("volume", "request_fields"),
    [
        (
            {"type": "csi", "id": "photos", "plugin_id": "disks"},
            'access_mode = "single-node-writer"\nattachment_mode = "file-system"',
        ),
        ({"type": "host", "name": "photos", "node_id": "a"}, ""),
    ],
    ids=["csi", "host"],
)
def test_volumes_show_their_claims(steppe, volume, request_fields):
    kind = volume["type"]
    steppe.nodes("a", csi_plugins={"disks": {"healthy": True}})
    steppe.run(
        group=f'volume "v" {{\ntype = "{kind}"\nsource = "photos"\n{request_fields}\n}}', status=2
    )
    assert "1 placed on a" in steppe.ok("volume", "register", "-", stdin=json.dumps(volume))
    assert steppe.line(steppe.ok("volume", "status"), "photos")[-2:] == ["0", "1"]
    assert steppe.line(steppe.ok("volume", "status", "photos"), "web.main[0]")[2:4] == [
        "a",
        "write",
    ]
    assert [each["Type"] for each in steppe.json("volume", "status")] == [kind]
    assert steppe.json("volume", "status", "photos")["Allocations"] == steppe.live()
    assert "in use" in steppe.refused("volume", "deregister", "photos")
    steppe.ok("job", "stop", "web")
    steppe.ok("volume", "deregister", "photos")
    out = steppe.ok("volume", "status")
    assert "No volumes" in out
    assert steppe.line(out, "disks") == ["disks", "1/1", "yes"]


def test_set_config_changes_only_what_is_given(steppe):
    get, put = ("operator", "scheduler", "get-config"), ("operator", "scheduler", "set-config")
    steppe.ok(*put, "--preempt-batch-scheduler=true", "--preempt-system-scheduler", "false")
    steppe.ok(*put, "--memory-oversubscription", "--scheduler-algorithm=spread")
    config = steppe.json(*get)["SchedulerConfig"]
    assert config["SchedulerAlgorithm"] == "spread"
    assert config["MemoryOversubscriptionEnabled"] is True
    assert [k for k, on in config["PreemptionConfig"].items() if on] == ["BatchSchedulerEnabled"]
    assert steppe.line(steppe.ok(*get), "preempt-batch-scheduler")[1] == "true"
    assert "at index" in steppe.refused(*put, "--memory-oversubscription=false", "--check-index=99")
    assert "at least one" in steppe.refused(*put)


def test_check_finds_damage(steppe):
    steppe.nodes("a")
    steppe.run()
    assert "No faults" in steppe.ok("operator", "check")
    with closing(sqlite3.connect("steppe.db")) as link, link:
        link.execute("DELETE FROM steppe_usage")
    assert "recorded use" in steppe.ok("operator", "check", status=1)
    (fault,) = steppe.json("operator", "check", status=1)["Faults"]
    assert fault["Subject"].startswith("node a")


def test_a_look_at_an_older_store_changes_nothing_and_says_what_to_run(steppe, tmp_path, caplog):
    old = ("--db", file := unpacked(5, tmp_path))
    before = file.read_bytes()
    for words in ("job status", "queue status", "operator check", "events"):
        assert "steppe operator migrate" in steppe.refused(*old, *words.split())
    assert file.read_bytes() == before
    for _ in range(2):
        assert "current format" in steppe.ok(*old, "operator", "migrate")
        assert caplog.text.count("is migrated to format 6") == 1
    assert "No faults" in steppe(*old, "operator", "check").out
