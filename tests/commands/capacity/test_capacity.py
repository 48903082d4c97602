import json
from pathlib import Path

import pytest

from steppe.control import Cluster
from steppe.structs import CapacityRequest, nodes_from_entries
from support.capacity import Recorder

FILE = """
region "west" { max_cores = 80 }
array "htc" {
  region    = "west"
  max_count = 3
  shape "F4" {
    cores  = 4
    cpu    = 4000
    memory = 8192
    disk   = 100000
    price  = 0.20
  }
}
"""


def apply(steppe, text=FILE):
    return steppe.ok("capacity", "apply", "-", stdin=text)


def scale(provider, *, boot=False):
    with Cluster.open("steppe.db") as cluster:
        cluster.capacity.scale(provider)
        if boot:
            entries = [each | {"simulated": True} for each in provider.entries.values()]
            cluster.register_nodes(nodes_from_entries(entries))
            cluster.settle()


def refuse(node):
    raise RuntimeError(f"no quota for {node.name} \x1b[31m")


def test_apply_tells_what_changed(steppe):
    assert apply(steppe) == 'Region "west" created.\nArray "htc" created.\n'
    changed = apply(steppe, FILE.replace("= 3", "= 4") + "cluster {}")
    assert changed == 'Cluster limit created.\nRegion "west" unchanged.\nArray "htc" updated.\n'
    printed = json.dumps(steppe.json("capacity", "status"))
    assert apply(steppe, printed).count("unchanged") == 3


def test_apply_warns_of_an_array_that_escapes_its_limit(steppe):
    result = steppe("capacity", "apply", "-", stdin=FILE.replace('= "west"', '= "wets"'))
    assert (result.status, result.err.count("Warning")) == (0, 1)
    assert 'did you mean "west"' in result.err
    assert 'no array is in: "west"' in steppe.ok("capacity", "status")


def test_a_faulty_file_makes_no_store(steppe):
    Path("c.hcl").write_text(FILE.replace("price", "prize"))
    assert 'did you mean "price"? (c.hcl:11:5)' in steppe.refused("capacity", "apply", "c.hcl")


@pytest.mark.parametrize("words", ["status", "plan", "plan --json", "delete a", "keep-alive a-1"])
@pytest.mark.local
def test_a_missing_store_is_not_created(steppe, words):
    assert "no store" in steppe.refused("capacity", *words.split())


def test_with_no_arrays_it_says_how_to_add_some(steppe):
    steppe.nodes("a")
    assert "capacity apply" in steppe.ok("capacity", "status")
    assert "capacity apply" in steppe.ok("capacity", "plan")
    plan = steppe.json("capacity", "plan")
    assert (plan["Start"], plan["Stop"], plan["Unmet"]) == ([], [], [])


def test_a_plan_says_what_starts_its_cost_and_what_is_unmet(steppe):
    apply(steppe)
    steppe.run(count=5, memory=8000, status=2)
    steppe.run("giant", memory=10**6, status=2)
    before, text = steppe.index(), steppe.ok("capacity", "plan")
    assert "Start 3 nodes (12 cores, 0.60 an hour)" in text
    assert " ".join(steppe.line(text, "F4")) == "htc F4 3 12 0.60 htc-1, htc-2, htc-3"
    assert '2 limit array "htc"' in " ".join(steppe.line(text, '"web",'))
    assert "no_match" in steppe.line(text, '"giant",')
    first = steppe.json("capacity", "plan")["Start"][0]
    assert (first["Name"], first["Array"], first["Shape"]) == ("htc-1", "htc", "F4")
    assert steppe.index() == before


@pytest.mark.local
def test_a_plan_does_no_overdue_scheduling_but_says_so(steppe):
    apply(steppe)
    steppe("job", "run", "--detach", steppe.job_file())
    before, result = steppe.index(), steppe("capacity", "plan", "--json")
    assert (json.loads(result.out)["Start"], steppe.index()) == ([], before)
    assert "may miss work" in result.err
    steppe.ok("eval", "process")
    assert len(steppe.json("capacity", "plan")["Start"]) == 1


def test_an_idle_node_is_to_stop_unless_it_is_kept_alive(steppe, wait):
    apply(steppe)
    steppe.run(status=2)
    scale(provider := Recorder(), boot=True)
    steppe.ok("job", "stop", "web")
    scale(provider)
    assert "ends in 5m" in steppe.ok("capacity", "plan")
    wait(minutes=5)
    text = steppe.ok("capacity", "plan")
    assert ("Stop 1 node (4 cores, 0.20 an hour)" in text, "idle for 5m" in text) == (True, True)

    assert "is kept alive" in steppe.ok("capacity", "keep-alive", "htc-1")
    assert steppe.ok("capacity", "plan") == "Nothing to start or stop.\n"
    short_id = steppe.line(steppe.ok("capacity", "status"), "htc-1")[0]
    assert "may be stopped" in steppe.ok("capacity", "keep-alive", short_id, "--off")
    assert len(steppe.json("capacity", "plan")["Stop"]) == 1
    assert 'node "htc-9"' in steppe.refused("capacity", "keep-alive", "htc-9")


def test_status_shows_room_and_why_a_node_failed_and_was_not_stopped(steppe, wait):
    apply(steppe, FILE.replace("max_count", "min_count = 1\nmax_count"))
    provider = Recorder()
    provider.on_start = provider.on_stop = refuse
    scale(provider)
    scale(provider)
    text = steppe("capacity", "status").out
    bucket, node = (" ".join(steppe.line(text, word)) for word in ("htc", "htc-1"))
    assert bucket == 'htc F4 west 4 0.20 1 2 array "htc": 1 of 3 nodes in use in 5m'
    assert ("failed" in node, node.count("no quota for htc-1"), "\x1b" in text) == (True, 2, False)
    assert "backoff" in steppe.line(steppe.ok("capacity", "plan"), "min_count")


def test_long_lists_are_cut_with_a_note(steppe):
    apply(steppe, FILE.replace("= 80", "= 800").replace("= 3", "= 60"))
    with Cluster.open("steppe.db") as cluster:
        cluster.capacity.allocate(CapacityRequest(id="big", node_count=60))
    text = steppe.ok("capacity", "status")
    assert ("... and 10 more; --all" in text, steppe.line(text, "big")) == (True, ["big", "60"])
    assert "htc-4 and 56 more" in steppe.ok("capacity", "plan")
    assert all("htc-60" in steppe.ok("capacity", verb, "--all") for verb in ("status", "plan"))


def test_delete(steppe):
    apply(steppe)
    assert 'did you mean "htc"' in steppe.refused("capacity", "delete", "htx")
    assert "add --region" in steppe.refused("capacity", "delete", "west")
    assert steppe.ok("capacity", "delete", "west", "--region") == 'Region "west" deleted.\n'
    assert steppe.ok("capacity", "delete", "htc") == 'Array "htc" deleted.\n'
    assert steppe.json("capacity", "status")["Arrays"] == []


def test_an_array_with_nodes_is_not_deleted(steppe):
    apply(steppe)
    steppe.run(status=2)
    scale(Recorder())
    assert "still has 1 node" in steppe.refused("capacity", "delete", "htc")
