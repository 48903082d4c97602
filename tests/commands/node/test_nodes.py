import json
from pathlib import Path

import pytest

CARDS = [{"vendor": "nvidia", "type": "gpu", "name": "A100", "count": 4}]


def test_register_tells_new_from_updated_and_wakes_waiting_work(steppe):
    steppe.nodes("a")
    steppe.run(memory=9000, status=2)
    assert "1 unchanged, 1 new" in steppe.nodes("a", "b")
    out = steppe.nodes("b", memory=16_000)
    assert "1 updated" in out
    assert 'Job "web": 1 placed on b' in out


def test_status_counts_everything_booked(steppe):
    steppe.nodes("a", devices=CARDS, reserved={"memory": 192})
    steppe.ok("namespace", "apply", "lab")
    steppe.run(asks='device "gpu" { count = 2 }')
    steppe.run("other", job='namespace = "lab"', asks='device "gpu" {}')
    listed = steppe.ok("node", "status")
    assert steppe.line(listed, "a")[-5:] == ["2", "200/4000", "512/8000", "3/4", "A100"]
    assert "3 of 4 devices" in listed
    detail = steppe.ok("node", "status", "a")
    assert steppe.line(detail, "nvidia/gpu/A100")[1:] == ["3", "4"]
    assert steppe.line(detail, "Disk")[2:] == ["600", "100000"]
    assert steppe.json("node", "status", "a")["Booked"]["Devices"] == {"nvidia/gpu/A100": 3}


def test_the_list_is_filtered_and_cut(steppe):
    steppe.nodes("n-{i}", count=120)
    steppe.nodes("far", datacenter="dc2", pool="edge")
    assert "and 71 more" in steppe.ok("node", "status")
    assert len(steppe.json("node", "status")) == 121
    steppe.ok("node", "set-status", "far", "down")
    for narrowed in [("--datacenter", "dc2"), ("--pool", "edge"), ("--status", "down")]:
        assert [each["Name"] for each in steppe.json("node", "status", *narrowed)] == ["far"]


@pytest.mark.parametrize("words", [("set-status", "a", "down"), ("purge", "a")])
def test_work_moves_off_a_node_that_is_gone(steppe, words):
    steppe.nodes("a", "b")
    steppe.run()
    assert "1 lost on a; 1 placed on b" in steppe.ok("node", *words)


def test_eligibility(steppe):
    steppe.nodes("a")
    assert "either" in steppe.refused("node", "eligibility", "a")
    steppe.ok("node", "eligibility", "--disable", "a")
    assert steppe.json("node", "status")[0]["SchedulingEligibility"] == "ineligible"
    steppe.run(status=2)
    assert "1 placed on a" in steppe.ok("node", "eligibility", "--enable", "a")


def test_a_node_is_named_or_its_id_begun(steppe):
    steppe.nodes("worker-1", id="db5f0000-0000-4000-8000-000000000000")
    assert steppe.json("node", "status", "db5f")["Name"] == "worker-1"
    assert 'no node "db"' in steppe.refused("node", "purge", "db")
    assert 'did you mean "worker-1"' in steppe.refused("node", "status", "wroker-1")


def test_names_stay_text(steppe):
    wide = "[red]" + "x" * 150 + "[/]"
    steppe.nodes(wide, meta={"note": "\x1b[2J\x9b1m\nforged"})
    assert wide in steppe.ok("node", "status").splitlines()[1]
    assert r"\x1b[2J\x9b1m\nforged" in steppe.ok("node", "status", wide)
    assert r"\x1b]0;" in steppe.refused("node", "status", "\x1b]0;title\x07")
    assert "\x9b" not in steppe.ok("node", "status", wide, "--json")


def test_pools(steppe):
    Path("p.hcl").write_text(
        'node_pool "gpu" {\nscheduler_config { scheduler_algorithm = "spread" }\n}'
    )
    assert "created" in steppe.ok("node", "pool", "apply", "p.hcl")
    pool = steppe.json("node", "pool", "info", "gpu")
    assert pool["SchedulerConfiguration"]["SchedulerAlgorithm"] == "spread"
    assert "updated" in steppe.ok("node", "pool", "apply", "-", stdin=json.dumps(pool))
    steppe.nodes("a", pool="gpu")
    assert steppe.line(steppe.ok("node", "pool", "list"), "gpu")[:3] == ["gpu", "1", "spread"]
    assert "spread" in steppe.ok("node", "pool", "info", "gpu")
    assert "in use" in steppe.refused("node", "pool", "delete", "gpu")
    steppe.ok("node", "purge", "a")
    steppe.ok("node", "pool", "delete", "gpu")
    assert [each["Name"] for each in steppe.json("node", "pool", "list")] == ["all", "default"]
