import json
from pathlib import Path

import pytest

QUEUES = """
queue "lab" {
  reserve_after = "10m"
  gpu { quota = 16 }
}
queue "vision" {
  parent = "lab"
  gpu { quota = 8 }
}
queue "speech" {
  parent = "lab"
  gpu { limit = 12 }
}
topology "fabric" {
  level "rack" { meta = "rack" }
}
"""
CARDS = [{"vendor": "nvidia", "type": "gpu", "name": "A100", "count": 8}]
IN_ONE_RACK = 'gang {}\ntopology {\nname = "fabric"\nrequired = "rack"\n}'


@pytest.fixture
def steppe(steppe, wait):
    steppe.nodes("a", devices=CARDS, meta={"rack": "r1"})
    steppe.nodes("b", devices=CARDS)
    steppe.ok("queue", "apply", "-", stdin=QUEUES)
    return steppe


def job(steppe, name, queue, count=1, gpus=1, more="", group=""):
    return steppe.job_file(
        name,
        count=count,
        job=f'type = "batch"\nqueue = "{queue}"\n{more}',
        group=group,
        asks=f'device "nvidia/gpu" {{ count = {gpus} }}',
    )


def run(steppe, *arguments, status=0, **fields):
    return steppe.ok("job", "run", job(steppe, *arguments, **fields), status=status)


def test_apply_tells_what_changed_and_warns(steppe):
    text = QUEUES.replace("quota = 8", "quota = 20") + 'queue "new" {}'
    status, out, err = steppe("topology", "apply", "-", stdin=text)
    assert (status, out.splitlines()) == (
        0,
        [
            'Queues "lab", "speech" unchanged.',
            'Queue "vision" updated.',
            'Queue "new" created.',
            'Topology "fabric" unchanged.',
        ],
    )
    assert err.startswith('Warning: the gpu quotas in queue "lab" add up to 20')


def test_one_refusal_names_the_faults_of_reading_values_and_cluster(steppe):
    run(steppe, "train", "vision")
    Path("a.hcl").write_text(
        'queue "x" {\nprioirty = 1\nparent = "labb"\ngpu { weight = -1 }\n}\nqueue "fine" {}'
    )
    Path("b.json").write_text('{"Name": "y",\n"Parent": "vision"}')
    lines = steppe.refused("queue", "apply", "a.hcl", "b.json").splitlines()[1:]
    places = ["(a.hcl:2:1)", "(a.hcl:3:1)", "(a.hcl:4:7)", "(b.json:2:1)"]
    assert [each.split()[-1] for each in lines] == places
    assert 'did you mean "lab"?' in lines[1]
    assert 'cannot have the child "y"' in lines[3]


def test_a_fault_that_only_the_reader_sees_stores_nothing(steppe):
    text = 'queue "x" {}\nqueue "y" { limit = 1 }'
    assert "1 problem" in steppe.refused("queue", "apply", "-", stdin=text)
    assert steppe("--db", "new.db", "queue", "apply", "-", stdin=text).status == 1
    assert not Path("new.db").exists()


def test_a_file_that_cannot_be_read_does_not_orphan_anothers_queues(steppe):
    Path("child.hcl").write_text('queue "child" { parent = "parent" }')
    error = steppe.refused("queue", "apply", "child.hcl", "parent.hcl")
    assert ("1 problem" in error, "cannot read parent.hcl" in error) == (True, True)


def test_what_status_prints_applies_unchanged(steppe):
    for noun, *name in (["queue"], ["queue", "lab"], ["topology"], ["topology", "fabric"]):
        printed = json.dumps(steppe.json(noun, "status", *name))
        assert steppe.ok(noun, "apply", "-", stdin=printed).endswith(" unchanged.\n")


def test_status_shows_the_tree_and_who_waits(steppe):
    run(steppe, "talk", "speech", 14, status=2)
    run(steppe, "firm", "speech", more="preemptible = false\npriority = 60", status=2)
    text = steppe.ok("queue", "status")
    assert text.index("GPUs (16") < text.index("CPU MHz (8,000 in the pool, not governed)")
    assert steppe.line(text, "speech")[1:] == ["0", "12", "1", "12", "12", "12", "0"]
    assert "\n  speech" in text
    assert steppe.line(text, "firm")[:3] == ["1", "firm", "speech"]
    assert steppe.line(text, "talk")[:5] == ["2", "talk", "speech", "50", "2"]
    assert 'over_limit: queue "speech" holds 12 GPUs' in text
    assert max(map(len, text.splitlines())) <= 100
    assert "Usage" not in text
    one = steppe.ok("queue", "status", "vision")
    assert ("speech" in one, "No job waits." in one) == (False, True)
    steppe.ok("operator", "scheduler", "set-config", "--usage")
    assert "Usage" in steppe.ok("queue", "status")


def test_a_long_line_of_jobs_is_cut(steppe):
    files = [job(steppe, f"j{number}", "speech", gpus=9) for number in range(52)]
    steppe.ok("job", "run", *files, status=2)
    assert "... and 2 more" in steppe.ok("queue", "status")
    assert "j51" in steppe.ok("queue", "status", "--all")


def test_what_is_in_use_is_not_deleted(steppe):
    run(steppe, "train", "vision", more=IN_ONE_RACK)
    assert "has children" in steppe.refused("queue", "delete", "lab")
    assert "train" in steppe.refused("queue", "delete", "vision")
    assert "train" in steppe.refused("topology", "delete", "fabric")
    assert 'did you mean "vision"' in steppe.refused("queue", "status", "visoin")
    steppe.ok("job", "stop", "train")
    steppe.ok("queue", "delete", "vision")
    steppe.ok("topology", "delete", "fabric")
    assert [each["Name"] for each in steppe.json("queue", "status")] == ["lab", "speech"]
    assert steppe.ok("topology", "status").startswith("No topologies")
    assert "vision" in steppe.line(steppe.ok("events"), "QueueDeleted")


def test_a_topology_shows_its_domains(steppe):
    run(steppe, "train", "vision", gpus=3, more=IN_ONE_RACK)
    text = steppe.ok("topology", "status", "fabric")
    assert steppe.line(text, "r1") == ["r1", "rack", "1", "8", "5"]
    assert "1 of 2 ready nodes lacks" in text
    assert "fabric: rack required" in steppe.ok("job", "status", "train")


def test_a_limit_is_told_without_the_nodes(steppe):
    out = run(steppe, "talk", "speech", 14, status=2)
    (blocked,) = steppe.json("eval", "list", "--status", "blocked")
    assert (blocked["Queue"], blocked["Waiting"]["Bound"]) == ("speech", 12)
    views = [("job", "explain", "talk"), ("eval", "status", blocked["ID"])]
    for text in [out, *(steppe.ok(*each) for each in views)]:
        assert "would pass its limit of 12" in text
        assert [word for word in ("nearest", "(fits)", "evaluated") if word in text] == []
    assert "over_limit: queue" in steppe.ok("job", "status", "talk")
    assert steppe.json("job", "explain", "talk")["Waiting"]["Reason"] == "over_limit"


def test_a_gang_that_half_fits_is_not_said_to_fit(steppe):
    file = job(steppe, "wide", "vision", 2, 8, IN_ONE_RACK)
    for verb in (["plan", "--must-fit"], ["run"]):
        text = steppe.ok("job", *verb, file, status=2)
        assert ("waiting, " in text, 'group "main": 0 placed, 2 waiting' in text) == (True, True)
    text = steppe.ok("job", "explain", "wide", "--node", "b")
    assert 'group "main": 0 placed, 2 waiting\n  node b' in text


def test_reclaim_names_its_victims(steppe):
    run(steppe, "talk", "speech", 12)
    file = job(steppe, "train", "vision", gpus=8)
    victim = steppe.line(steppe.ok("job", "plan", file, status=1), "reclaim")
    assert victim[2:4] == ["speech", "b"]
    victims = steppe.json("job", "plan", file, status=1)["Explanation"]["Victims"]
    assert [(each["JobID"], each["Cause"]) for each in victims] == [("talk", "reclaim")] * 4
    assert "4 evicted on b" in steppe.ok("job", "run", file)
    assert steppe.json("alloc", "status", victim[0])["EvictionCause"] == "reclaim"
    assert steppe.line(steppe.ok("alloc", "status", victim[0]), "cause")[-1] == "reclaim"
    (blocked,) = steppe.json("eval", "list", "--status", "blocked")
    assert 'Group "main": 4 not placed' in steppe.ok("eval", "status", blocked["ID"])


def test_moved_work_is_not_counted_as_the_claimants(steppe):
    for name, gpus in (("one", 2), ("filler", 6), ("two", 2)):
        run(steppe, name, "speech", gpus=gpus)
    steppe.ok("job", "stop", "filler")
    file = job(steppe, "train", "vision", gpus=8)
    moved = steppe.line(steppe.ok("job", "plan", file, status=1), "consolidation")
    assert {moved[3], moved[-1]} == {"a", "b"}
    assert "  1 placed on" in steppe.ok("job", "run", file)
    (alloc,) = steppe.live("train")
    text = steppe.ok("eval", "status", alloc["EvalID"])
    assert ("train.main[0]" in text, moved[1] in text) == (True, False)


def test_a_reservation_shows_everywhere_and_an_overrun_says_so(steppe, wait):
    run(steppe, "first", "vision", gpus=8, more='max_runtime = "1h"')
    (first,) = steppe.live("first")
    run(steppe, "big", "vision", 2, 8, 'gang { grace = "never" }', status=2)
    wait(minutes=11)
    steppe.ok("eval", "process")
    assert 'Job "big" holds 2 nodes, and should start in 49m' in steppe.ok("queue", "status")
    status = steppe.ok("job", "status", "big")
    assert steppe.line(status, "Reservation")[1] == "2"
    assert steppe.line(status, "Gang")[1:] == ["2", "members,", "grace", "never"]
    assert 'job "big", which should start' in steppe.ok("node", "status", "a")
    assert "big" in steppe.line(steppe.ok("node", "status"), "b")
    for words in (("node", "status", "a"), ("job", "status", "big"), ("job", "explain", "big")):
        assert steppe.json(*words)["Reservation"]["ExpectedStart"] == "2026-01-01T01:30:00Z"
    assert "big: 2 nodes" in steppe.ok("events", "--topic", "Reservation:big")

    run(steppe, "guest", "vision")
    (guest,) = steppe.live("guest")
    assert guest["Backfill"] is True
    assert "reserved node" in steppe.ok("alloc", "status", guest["ID"])

    wait(minutes=50)
    assert "1 failed at max_runtime" in steppe.ok("eval", "process")
    assert "reached its max_runtime of 1h" in steppe.ok("job", "status", "first")
    assert steppe.json("alloc", "status", first["ID"])["Overran"] is True
    assert "first: max-runtime, failed" in steppe.ok("events", "--topic", "Evaluation")


def test_diffs_show_the_fields(steppe):
    run(steppe, "train", "vision", 2, more="gang {}")
    more = 'gang { grace = "never" }\nmax_runtime = "2h"\npreemptible = false'
    file = job(steppe, "train", "vision", 2, more=more, group="min_count = 1")
    planned = steppe.ok("job", "plan", file, status=1)
    steppe.ok("job", "run", file)
    for text in (planned, steppe.ok("job", "history", "train", "--diff")):
        for line in ('~ Grace: "1m" => "never"', '+ MaxRuntime: "2h"', '+ MinCount: "1"'):
            assert line in text
        assert '+ Preemptible: "false"' in text


def test_the_settings_change_one_at_a_time(steppe):
    def config(*flags):
        steppe.ok("operator", "scheduler", "set-config", *flags)
        return steppe.json("operator", "scheduler", "get-config")["SchedulerConfig"]

    config("--default-queue=vision", "--max-moves=0", "--reclaim-margin=1.5", "--usage-k=2")
    found = config("--usage-half-life=1s", "--search-budget=9")
    names = ("DefaultQueue", "MaxMoves", "ReclaimMargin", "SearchBudget")
    assert [found[name] for name in names] == ["vision", 0, 1.5, 9]
    assert found["Usage"] == {"Enabled": True, "Window": 604800 * 10**9, "HalfLife": 10**9, "K": 2}
    assert config("--usage-half-life=0")["Usage"]["HalfLife"] == 0
    found = config("--usage=false", "--default-queue=")
    assert (found["Usage"]["Enabled"], found["DefaultQueue"]) == (False, "")


@pytest.mark.parametrize(
    ("flags", "why"),
    [
        ("--default-queue=lab", "only a leaf"),
        ("--reclaim-margin=nan", "1 or more"),
        ("--usage-window=7w", "not a duration"),
        ("--usage=false --usage-k=1", "does not go with"),
    ],
)
def test_bad_settings_are_refused(steppe, flags, why):
    assert why in steppe.refused("operator", "scheduler", "set-config", *flags.split())
