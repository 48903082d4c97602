"""Dependencies and expected starts on the command line."""

from datetime import datetime, timedelta
from pathlib import Path

BATCH = 'type = "batch"\n'
WHOLE = "cpu = 3000"


def end(steppe, name, status):
    steppe.ok("alloc", "report", "--status", status, steppe.live(name)[0]["ID"])


def test_one_run_takes_a_graph_in_any_order(steppe):
    steppe.nodes("a", simulated=False)
    jobs = {
        "tidy": 'after "train" { outcome = "any" }',
        "train": 'after "prepare" {}',
        "prepare": "run_once = true",
    }
    out = steppe.ok("job", "run", *(steppe.job_file(k, job=BATCH + v) for k, v in jobs.items()))
    assert 'it waits until job "prepare" succeeds' in out
    assert 'it waits until job "train" ends' in steppe.ok("job", "status", "tidy")
    assert steppe.json("job", "status", "tidy")["After"] == [{"Job": "train", "Outcome": "any"}]
    end(steppe, "prepare", "failed")
    train = steppe.json("job", "status", "train")
    assert (train["Outcome"], train["Gate"]["Message"]) == ("cancelled", 'job "prepare" failed')
    assert steppe.live("tidy")
    late = steppe.job_file("late", job=BATCH + jobs["train"])
    assert 'cancelled, as job "prepare" failed' in steppe.ok("job", "run", late, status=2)


def test_a_cycle_or_an_unknown_job_stores_nothing(steppe):
    steppe.nodes("a")
    x, y = (steppe.job_file(k, job=f'{BATCH}after "{v}" {{}}') for k, v in ("xy", "yx"))
    assert "makes a cycle" in steppe.refused("job", "run", x, y)
    assert 'there is no job "y"' in steppe.refused("job", "run", x)


def test_run_takes_causes_and_their_outcomes(steppe):
    steppe.nodes("a", simulated=False)
    steppe.run("a:b", job=BATCH)
    steppe.run("c", job=BATCH)
    name = steppe.ok("run", "--detach", "--after", "a:b", "--after", "c:failed", "true").strip()
    assert "a:b, c (failed)" in steppe.ok("job", "status", name)


def test_a_queue_gives_limits_and_status_the_expected_starts(steppe):
    steppe.nodes("a", simulated=False)
    Path("q.hcl").write_text('queue "q" { default_max_runtime = "2h" }')
    steppe.ok("queue", "apply", "q.hcl")
    for name, kind in (("first", BATCH), ("endless", ""), ("last", BATCH)):
        steppe("job", "run", steppe.job_file(name, job=f'{kind}queue = "q"', asks=WHOLE))
    endless, last = steppe.json("queue", "status", "q")["Status"]["Jobs"]
    placed = steppe.live("first")[0]["CreateTime"] / 1e9
    ends = datetime.fromisoformat(endless["ExpectedStart"]) - timedelta(hours=2)
    assert round(ends.timestamp() - placed) == 0
    assert last["NoExpectedStart"]["Behind"] == [{"Namespace": "default", "JobID": "endless"}]
    assert steppe.json("job", "status", "endless")["ExpectedStart"] == endless["ExpectedStart"]
    assert steppe.json("job", "status", "first")["ExpectedStart"] is None
    assert 'behind job "endless"' in steppe.ok("job", "status", "last")
    assert "in 2h" in steppe.ok("queue", "status")
    assert "Expected" not in steppe.ok("queue", "status", "--no-estimates")
