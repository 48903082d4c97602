from datetime import timedelta

import attrs
import pytest
import sqlalchemy as sa

from steppe import mock
from steppe.state import StateStore
from steppe.state.db import schema
from steppe.state.tables.garbage import trim_log
from steppe.state.tables.nodes import delete_nodes, save_nodes
from steppe.structs import GroupSummary, Namespace, NodePlugin, NotFound, TaskState
from steppe.structs.alloc import ClientStatus, DesiredStatus, RescheduleEvent, StatusChange


@pytest.fixture
def store():
    with StateStore() as opened:
        yield opened


def count(store, table):
    with store._engine.snapshot() as snapshot:
        return snapshot.link.value(sa.select(sa.func.count()).select_from(table))


def specs_without_the_log(store):
    """The log keeps the versions that it names."""
    with store._engine.transaction() as tx:
        trim_log(tx, store._engine.clock.now())
    return count(store, schema.specs)


def test_everything_reads_back_whole_after_reopening(tmp_path):
    with StateStore(tmp_path / "s.db") as store:
        node = store.upsert_node(mock.draining_node(devices=[mock.gpus(2)]))
        job = store.upsert_job(mock.job())
        now = job.submit_time
        event = RescheduleEvent(
            time=now, previous_allocation="p", previous_node_id="n", delay=timedelta(1)
        )
        given = mock.alloc_for_node(
            node,
            job=job,
            scores={"binpack": 0.25},
            task_states={"web": TaskState(state="running", started_at=now)},
            history=(StatusChange(ClientStatus.UNKNOWN, now),),
            reschedule_events=(event,),
            waits_for=("x",),
            healthy=False,
        )
        alloc = store.upsert_alloc(given)
        evaluation = store.upsert_evaluation(mock.evaluation(job, wait_until=now))
        volume = store.upsert_volume(mock.csi_volume("ebs", topologies=[{"zone": "a"}]))
        job = store.job(job.id)
    stamps = {"create_index": 0, "modify_index": 0, "create_time": None, "modify_time": None}
    assert attrs.evolve(alloc, **stamps) == given
    with StateStore(tmp_path / "s.db", create=False) as store:
        assert (store.nodes(), store.jobs(), store.allocations()) == ([node], [job], [alloc])
        assert (store.evaluations(), store.csi_volumes()) == ([evaluation], [volume])


def test_each_operation_takes_the_next_index_and_logs_its_changes(store):
    node = store.upsert_node(mock.node())
    job = store.upsert_job(mock.system_job())
    store.delete_node(node.id)
    store.delete_job(job.id)
    logged = [(c.index, e.kind, e.key, e.deleted) for c in store.commits() for e in c.events]
    assert logged == [
        (2, "node", node.id, False),
        (3, "job", job.id, False),
        (4, "node", node.id, True),
        (5, "job", job.id, True),
    ]
    assert (store.index, [each.index for each in store.commits(since=4)]) == (5, [5])


def test_the_fleet_sees_each_write_of_one_operation(store):
    a, b = store.upsert_nodes(mock.node(name=name) for name in "ab")
    with store._engine.operation() as tx:
        for name in "cd":
            save_nodes(tx, [mock.node(name=name)])
            assert tx.nodes()[-1].name == name
        for node in (a, b):
            delete_nodes(tx, [node])
            assert tx.fleet.get(node.id) is None
    assert ([each.name for each in store.nodes()], store.check()) == (["c", "d"], [])


def test_a_snapshot_does_not_see_later_writes(tmp_path):
    with StateStore(tmp_path / "s.db") as reader, StateStore(tmp_path / "s.db") as writer:
        node = writer.upsert_node(mock.node())
        with reader._engine.snapshot() as snapshot:
            writer.upsert_node(mock.node())
            writer.upsert_alloc(mock.alloc_for_node(node))
            assert (len(snapshot.nodes()), snapshot.allocations()) == (1, [])
            assert snapshot.table.usage[0].booked.cpu == 0
        with reader._engine.snapshot() as snapshot:
            assert (len(snapshot.nodes()), snapshot.table.usage[0].booked.cpu) == (2, 500)


def test_the_node_table_catches_up_with_another_writer(tmp_path):
    with StateStore(tmp_path / "s.db") as reader, StateStore(tmp_path / "s.db") as writer:
        a, b, c = writer.upsert_nodes(mock.node(name=name) for name in "abc")
        writer.upsert_alloc(mock.alloc_for_node(a))
        assert reader.check() == []
        writer.delete_node(a.id)
        writer.delete_node(b.id)
        writer.upsert_node(a)
        writer.update_node_eligibility(c.id, False)
        assert [(each.name, each.eligible) for each in reader.nodes()] == [
            ("c", False),
            ("a", True),
        ]
        assert reader.check() == []


def test_six_versions_are_kept_and_an_allocation_keeps_its_own(store):
    first = store.upsert_job(mock.job())
    alloc = store.upsert_alloc(mock.alloc(job=first))
    for _ in range(9):
        store.upsert_job(first)
    assert [each.version for each in store.job_versions(first.id)] == [9, 8, 7, 6, 5, 4]
    assert specs_without_the_log(store) == 7
    store.delete_job(first.id)
    assert specs_without_the_log(store) == 1
    assert store.allocation(alloc.id).job == first
    with pytest.raises(NotFound):
        store.job_versions(first.id)


def test_status_and_summary_follow_allocations_and_evaluations(store):
    job = store.upsert_job(mock.job())
    assert (job.status, store.job_summary(job.id)) == ("pending", {"web": GroupSummary()})
    evaluation = store.upsert_evaluation(mock.evaluation(job))
    allocs = store.upsert_allocs(mock.alloc(job=job) for _ in range(2))
    assert (store.job(job.id).status, store.job_summary(job.id)["web"].starting) == ("running", 2)
    store.upsert_alloc(attrs.evolve(allocs[0], client_status=ClientStatus.FAILED))
    store.upsert_alloc(attrs.evolve(allocs[1], desired_status=DesiredStatus.STOP))
    assert store.job(job.id).status == "pending"
    store.upsert_evaluation(attrs.evolve(evaluation, status="complete"))
    assert store.job(job.id).status == "dead"
    assert store.job_summary(job.id) == {"web": GroupSummary(starting=1, failed=1)}


def test_a_job_that_takes_a_purged_ones_name_starts_afresh(store):
    old = store.upsert_job(mock.job())
    alloc = store.upsert_alloc(mock.alloc(job=old))
    store.delete_job(old.id)
    new = store.upsert_job(old)
    store.upsert_alloc(attrs.evolve(alloc, client_status=ClientStatus.COMPLETE))
    assert (new.version, store.job_summary(new.id)) == (0, {"web": GroupSummary()})


def test_namespaces_keep_equal_names_apart(store):
    store.upsert_namespace(Namespace(name="team"))
    for namespace, priority in (("default", 10), ("team", 20)):
        job = store.upsert_job(mock.job(id="web", namespace=namespace, priority=priority))
        store.upsert_alloc(mock.alloc(job=job))
    assert store.job("web", namespace="team").priority == 20
    assert [len(store.allocations("web", namespace=each)) for each in ("team", "*")] == [1, 2]
    assert [each.name for each in store.namespaces()] == ["default", "team"]


def test_a_node_creates_its_pool_and_its_plugins(store):
    plugins = {"ebs": NodePlugin(requires_controller=True)}
    store.upsert_node(mock.node(pool="gpu", csi_plugins=plugins))
    assert [each.name for each in store.node_pools()] == ["all", "default", "gpu"]
    assert not store.csi_plugins()["ebs"].schedulable
    store.upsert_node(mock.node(csi_plugins={"ebs": NodePlugin(controller=True)}))
    plugin = store.csi_plugins()["ebs"]
    assert (plugin.nodes_healthy, plugin.schedulable) == (2, True)


def test_names_are_data_whatever_they_hold(store):
    name = "x'); DROP TABLE jobs; -- %s :id ? \N{SNOWMAN}"
    store.upsert_job(mock.job(id=name))
    assert [each.id for each in store.jobs()] == [name]
    with pytest.raises(NotFound):
        store.job("%")
