"""Everyday work reads allocations and evaluations through an index, however many there are."""

import sqlalchemy as sa

from steppe.control import Cluster
from steppe.structs import SchedulerConfig
from support.cluster import job, live, node, report, run


def test_no_everyday_statement_scans_a_large_table():
    statements = {}

    def record(connection, cursor, text, parameters, context, many):
        statements[text] = parameters[0] if many else parameters

    with Cluster.open(":memory:") as cluster:
        sa.event.listen(cluster._engine._database._engine, "before_cursor_execute", record)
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
        with cluster._engine.snapshot() as snapshot:
            steps = {
                (row.detail, text)
                for text, parameters in list(statements.items())
                if text.startswith(("SELECT", "UPDATE", "DELETE"))
                for row in snapshot.link.exec_driver_sql(f"EXPLAIN QUERY PLAN {text}", parameters)
            }
    on_large = [step for step in steps if step[0].split()[1:2] in (["allocs"], ["evals"])]
    assert len(on_large) > 10
    assert [step for step in on_large if not step[0].startswith("SEARCH")] == []
    assert [step for step in on_large if "USING" not in step[0]] == []
    by_priority = {text for detail, text in on_large if "holders_by_priority" in detail}
    assert [text.split("(")[0] for text in by_priority] == ["SELECT min"]
