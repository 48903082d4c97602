import io
from base64 import b64decode
from pathlib import Path

import pytest

from steppe.cli import main

BATCH = 'type = "batch"\n'
HOURLY = 'periodic { crons = ["@hourly"] }\n'
TAKES = 'parameterized {\nmeta_required = ["day"]\n}\n'
DISPATCH = ("job", "dispatch", "report", "--meta", "day=a=b")


@pytest.fixture(autouse=True)
def parents(steppe, wait):
    steppe.nodes("a")
    steppe.run("report", job=BATCH + TAKES)
    steppe.run("sweep", job=BATCH + HOURLY)


def children(steppe):
    return [each["ID"] for each in steppe.json("job", "status") if each["ParentID"]]


def test_dispatch_passes_on_what_it_is_given(steppe):
    flags = ("--priority", 70, "--id-prefix-template", "eu")
    assert "1 placed on a" in steppe.ok(*DISPATCH, "-", *flags, stdin="rows")
    child = steppe.json("job", "status", "report/dispatch-eu-")
    assert (b64decode(child["Payload"]), child["Priority"]) == (b"rows", 70)
    assert child["Meta"] == {"day": "a=b"}
    assert steppe.line(steppe.ok("job", "status", child["ID"]), "Parent") == ["Parent", "report"]


def test_a_repeated_token_launches_nothing(steppe):
    steppe.ok(*DISPATCH, "--idempotency-token", "once")
    again = steppe.ok(*DISPATCH, "--idempotency-token", "once")
    (child,) = children(steppe)
    assert f'Nothing was dispatched: job "{child}"' in again


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("dispatch report", "lacks the required day"),
        ("dispatch report --meta day", "NAME=VALUE"),
        ("dispatch report --meta day=1 --priority 0", "priority"),
        ("dispatch report --meta day=1 absent", "absent: No such file"),
        ("dispatch sweep", "not parameterized"),
        ("periodic force report", "not periodic"),
    ],
)
def test_a_wrong_launch_changes_nothing(steppe, words, cause):
    assert cause in steppe.refused("job", *words.split())


def test_a_payload_is_read_only_to_its_limit(steppe, monkeypatch):
    Path("most").write_bytes(b"\xff" * 16_384)
    steppe.ok(*DISPATCH, "most")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(source := io.BytesIO(bytes(10**6))))
    assert (main([*DISPATCH, "-"]), source.tell()) == (1, 16_385)


def test_a_prefix_means_the_parent_until_it_passes_the_slash(steppe):
    steppe.ok(*DISPATCH)
    (child,) = children(steppe)
    assert steppe.json("job", "status", "rep")["ID"] == "report"
    assert steppe.json("job", "status", "report/")["ID"] == child
    assert len(steppe.live(child[:-3])) == 1
    steppe.ok(*DISPATCH)
    assert child in steppe.refused("job", "status", "report/")
    assert "1 stopped" in steppe.ok("job", "stop", child)
    assert "does not stop the 1 job that it launched" in steppe.ok("job", "stop", "report")


def test_a_parent_shows_its_children_and_how_to_get_more(steppe):
    steppe.ok(*DISPATCH)
    out = steppe.ok("job", "status", "report")
    assert "0 pending, 1 running, 0 dead" in out
    assert "running" in steppe.line(out, *children(steppe))
    assert "`steppe job dispatch report --meta day=...`" in out


def test_a_periodic_job_launches_when_due_or_forced(steppe, wait):
    assert "(in 30m)" in steppe.ok("job", "status", "sweep")
    assert "(in 30m)" in steppe.ok("job", "plan", "sweep.hcl")
    assert steppe.json("job", "plan", "sweep.hcl")["NextPeriodicLaunch"] == "2026-01-01T01:00:00Z"
    assert "1 placed on a" in steppe.ok("job", "periodic", "force", "sweep")
    wait(minutes=30)
    assert 'Job "sweep/periodic-1767229200": 1 placed' in steppe.ok("eval", "process")
    steppe.ok("job", "stop", "sweep")
    assert "launches nothing" in steppe.ok("job", "status", "sweep")


def test_a_disabled_schedule_is_told(steppe):
    off = 'periodic {\ncrons = ["@daily"]\nenabled = false\n}'
    assert "is disabled" in steppe.run("off", job=BATCH + off)


def test_a_dispatched_periodic_job_is_a_parent_too(steppe):
    steppe.run("both", job=BATCH + TAKES + HOURLY)
    assert "next launches at" in steppe.ok("job", "dispatch", "both", "--meta", "day=1")
    assert "1 placed" in steppe.ok("job", "periodic", "force", "both/")
    assert steppe.json("job", "status", "bo")["ID"] == "both"
