import csv
import io
import json
import time
from pathlib import Path

import pytest

from steppe.commands.usage import _csv
from steppe.structs import UsageTotal

CARDS = [{"vendor": "nvidia", "type": "gpu", "name": "=A100", "count": 8}]


@pytest.fixture
def used(steppe, wait, monkeypatch):
    """Two GPUs for 48 hours, from 09:30 on 1 January 2026 in the machine's zone."""
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        steppe.nodes("n", devices=CARDS)
        steppe.ok("queue", "apply", "-", stdin='queue "vision" {}')
        asks, task = 'device "gpu" { count = 2 }', 'config { run_for = "48h" }'
        steppe.run("train", job='type = "batch"\nqueue = "vision"', asks=asks, task=task)
        wait(hours=48)
        steppe("eval", "process")
        steppe.ok("operator", "gc")
        yield
    time.tzset()


@pytest.mark.usefixtures("used")
class TestWithWork:
    def test_it_prints_a_table_json_and_csv(self, steppe):
        assert steppe.line(steppe.ok("usage"), "vision") == [
            "vision",
            "96.00",
            "4.80",
            "12.00",
            "1",
        ]
        amounts = {"GPUHours": 96, "CPUGHzHours": 4.8, "MemoryGBHours": 12, "Started": 1}
        assert steppe.json("usage") == [{"Queue": "vision"} | amounts]
        assert steppe.json("usage", "--by", "") == [amounts]
        assert "default" in steppe.ok("usage", "--by", "namespace")
        (row,) = csv.DictReader(io.StringIO(steppe.ok("usage", "--by", "model,queue", "--csv")))
        assert [*row.values()] == ["'=A100", "vision", "96.0", "4.8", "12.0", "1"]

    def test_a_duration_means_so_long_ago(self, steppe):
        assert steppe.json("usage", "--since", "1d12h", "--until", "6h")[0]["GPUHours"] == 60

    def test_a_date_is_local_and_until_includes_its_day(self, steppe):
        def hours(*period):
            return sum(each["GPUHours"] for each in steppe.json("usage", *period)) / 2

        assert hours("--until", "2026-01-01") == 14.5
        assert hours("--since", "2026-01-02", "--until", "2026-01-02") == 24
        assert hours("--since", "2026-01-03T09:00") == 0.5
        assert hours("--until", "2026-01-01T01:00Z") == 0.5
        assert "Nothing was held" in steppe.ok("usage", "--since", "2026-02-01")

    def test_a_collected_job_still_has_a_status_and_an_outcome(self, steppe):
        steppe.run("train-2", job='type = "batch"', task='config { run_for = "0s" }')
        shown = steppe.ok("job", "status", "train")
        assert steppe.line(shown, "Outcome") == ["Outcome", "succeeded"]
        assert steppe.line(shown, "Ended")[1] == "2026-01-03T09:30:00+09:00"
        plain = steppe.json("job", "status", "train", "--namespace", "*")
        assert (plain["ID"], plain["Status"], plain["Collected"]) == ("train", "dead", True)
        assert steppe.ok("job", "wait", "train") == 'Job "train" succeeded.\n'
        assert steppe.ok("job", "wait", "train", "train-").count("succeeded") == 2
        steppe.run("train")
        assert "Collected" not in steppe.json("job", "status", "train")

    def test_the_history_is_replayed_on_its_own_nodes_or_on_others(self, steppe):
        def replayed(*more):
            before = steppe.index()
            result = steppe("simulate", "--from-history", "--since", "2026-01-01", "--json", *more)
            assert (result.status, steppe.index()) == (0, before), result.err
            return json.loads(result.out)[0]

        own = replayed()
        assert (own["Finished"], own["Span"]) == (1, 48 * 3600 * 10**9)
        small = {"name": "small", "cpu": 4000, "memory": 8192, "disk": 1000}
        Path("nodes.json").write_text(json.dumps([small]))
        assert replayed("--nodes", "nodes.json")["Finished"] == 0
        assert replayed("--nodes", "nodes.json", "--from-store")["Finished"] == 1
        steppe.ok("queue", "apply", "-", stdin='queue "other" {}')
        steppe.ok("queue", "delete", "vision")
        assert [*replayed()["WaitsByQueue"]] == [""]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("usage --since 3/4/2026", "is not a date"),
        ("usage --until 9999-12-31", "is not a date"),
        ("usage --since 2026-02-02 --until 2026-02-01", "must be after since"),
        ("usage --by team", "'team' is not one of"),
        ("usage --csv --json", "not both"),
        ("simulate --from-history", "nothing to replay"),
        ("simulate --from-history --workload x.csv", "either --workload or --from-history"),
        ("simulate --workload x.csv --since 2026-01-01", "are for --from-history"),
        ("operator scheduler set-config --ledger-days 0", "--ledger-days"),
    ],
)
def test_bad_input_is_refused(steppe, words, told):
    steppe.nodes("n")
    assert told in steppe.refused(*words.split())


def test_the_days_that_the_ledger_keeps_can_be_set(steppe):
    assert "ledger-days=30" in steppe.ok("operator", "scheduler", "set-config", "--ledger-days=30")
    config = steppe.json("operator", "scheduler", "get-config")["SchedulerConfig"]
    assert config["LedgerRetention"] == 30 * 86_400 * 10**9


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("ann-b", "ann-b"),
        ("@ann", "'@ann"),
        (" +1", "' +1"),
        ('a,"=b', 'a,"=b'),
        ("a;=1+1", "a;'=1+1"),
    ],
)
def test_no_cell_is_a_formula(name, cell):
    assert [*csv.reader(io.StringIO(_csv([UsageTotal(user=name)], ["user"])))][1][0] == cell
