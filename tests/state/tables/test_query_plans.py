"""Everyday work reads the tables that grow through an index, however large they are."""

from datetime import timedelta

import pytest

from steppe.control import Cluster, ManualClock
from steppe.control.watchers import garbage
from steppe.state.db.sqlite_link import SQLiteLink
from steppe.structs import JobSource, Parameterized, Periodic, Report, SchedulerConfig
from support.cluster import job, live, node, report, run

pytestmark = pytest.mark.sqlite

LARGE = ("allocs", "past_allocs", "evals", "deployments", "jobs", "versions", "sources")
LARGE += ("scalings", "changes", "timers")
LARGE = [f"steppe_{name}" for name in LARGE]


def schedule(cluster):
    cluster.register_nodes([node("a"), node("b")])
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    run(cluster, job("low", 8, priority=10))
    run(cluster, job("web", 2), job("agent", type="system", cpu=10))
    report(cluster, live(cluster, "web"), "failed")
    cluster.set_node_status("a", "down")
    cluster.stop_job("low", purge=True)
    cluster.settle()
    cluster.explain("web")
    cluster.evaluations("web")
    cluster.node_allocations("b")


def operate(cluster, clock):
    cluster.register_nodes([node("c", heartbeat_ttl="1m")])
    cluster.set_node_status("c", "ready")
    for cpu in range(10, 18):
        cluster.submit(job("api", cpu=cpu), source=JobSource(source="job"))
    cluster.settle()
    cluster.report([Report(each.id, "running", True) for each in live(cluster, "api")])
    cluster.tag_version("api", "gold")
    cluster.scale_job("api", "main", 2)
    cluster.revert_job("api", "gold")
    hourly = Periodic(crons=["@hourly"], prohibit_overlap=True)
    cluster.submit(job("cron", type="batch", periodic=hourly))
    cluster.submit(job("task", type="batch", parameterized=Parameterized()))
    cluster.dispatch("task", idempotency_token="t")
    cluster.place(job("now", cpu=10))
    cluster.drain_node("b")
    for _ in range(2):
        cluster.settle()
        clock.advance(timedelta(hours=1))
    cluster.scaling_events("api")
    cluster.deployments("api")
    cluster.commits(2)
    cluster.commits(2, kinds=["job"])
    keys = [("default", name) for name in ("low", "api", "web")]
    assert garbage._collect_jobs(cluster._engine, keys, garbage._FORCED)["allocations"]


def test_no_everyday_statement_scans_a_large_table(monkeypatch):
    # Looking for garbage does scan, once in five minutes. Deleting it must not.
    monkeypatch.setattr(garbage, "is_due", lambda *_: False)
    statements, clock = {}, ManualClock()

    def recording(method, first):
        def record(link, text, values=(), *rest):
            statements[text] = first(values)
            return method(link, text, values, *rest)

        return record

    with Cluster.open(":memory:", clock=clock) as cluster:
        monkeypatch.setattr(SQLiteLink, "sql", recording(SQLiteLink.sql, lambda values: values))
        monkeypatch.setattr(SQLiteLink, "_many", recording(SQLiteLink._many, lambda rows: rows[0]))
        schedule(cluster)
        operate(cluster, clock)
        with cluster._engine.snapshot() as snapshot:
            steps = {
                (detail, text)
                for text, parameters in list(statements.items())
                if text.startswith(("SELECT", "UPDATE", "DELETE", "INSERT INTO steppe_past_allocs"))
                for *_, detail in snapshot.link.sql(f"EXPLAIN QUERY PLAN {text}", parameters)
            }
    on_large = [step for step in steps if "".join(step[0].split()[1:2]) in LARGE]
    assert {detail.split()[1] for detail, _ in on_large} == set(LARGE)
    assert [step for step in on_large if not step[0].startswith("SEARCH")] == []
    assert [step for step in on_large if "USING" not in step[0]] == []
    assert [step for step in on_large if step[0].endswith("(namespace=?)")] == []
    by_priority = {text for detail, text in on_large if "allocs_by_priority" in detail}
    assert [text.split("(")[0] for text in by_priority] == ["SELECT min"]
    assert any("jobs_by_idempotency_token" in detail for detail, _ in on_large)
