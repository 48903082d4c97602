"""The migration to format 6 judges the jobs that had ended as today's Steppe does."""

from datetime import timedelta

import pytest

from steppe.state.db.migrations import format_6
from steppe.structs import Parameterized, ReschedulePolicy
from support.cluster import job, live, node, report, run

HOUR = timedelta(hours=1)
ENDINGS = {"good": ["complete"] * 2, "bad": ["complete", "failed"], "half": ["complete"]}


def batch(name, count=2, **fields):
    once = {"reschedule": ReschedulePolicy()}
    return job(name, count, cpu=10, type="batch", group=once, **fields)


@pytest.mark.sqlite
def test_the_outcomes_are_found_again(cluster, clock):
    cluster.register_nodes([node("a"), node("b")])
    for name, statuses in ENDINGS.items():
        names = name, f"{name}-stopped", f"{name}-everywhere"
        run(cluster, *map(batch, names[:2]), job(names[2], cpu=10, type="sysbatch"))
        for each in names:
            for alloc, status in zip(live(cluster, each), statuses, strict=False):
                report(cluster, [alloc], status)
        cluster.stop_job(names[1])
    run(cluster, batch("slow", max_runtime=HOUR), batch("empty", 0))
    run(cluster, batch("parent", parameterized=Parameterized()))
    child = cluster.dispatch("parent").job
    cluster.settle()
    report(cluster, [*live(cluster, child.id), *cluster.allocations("half-stopped")], "complete")
    clock.advance(HOUR)
    cluster.settle()

    with cluster._engine.transaction() as tx:
        read = "SELECT id, outcome FROM steppe_jobs ORDER BY id"
        expected = tx.link.sql(read)
        for table in ("specs", "allocs"):
            tx.link.sql(f"CREATE TEMP VIEW {table} AS SELECT * FROM steppe_{table}")
        tx.link.sql("UPDATE steppe_jobs SET outcome = ''")
        format_6._judge_jobs(tx.link)
        tx.link.flush()
        assert tx.link.sql(read) == expected
    assert {outcome for _, outcome in expected} == {"", "succeeded", "failed", "cancelled"}
