"""A process's table of a job's slots is right whatever has happened since it was read."""

from datetime import timedelta

import pytest

from steppe.control import Cluster, ManualClock
from steppe.scheduler.reconcile.slot_table import SlotTable
from support.cluster import job, live, node, report, run

SIZE = 30


@pytest.fixture
def pair(tmp_path):
    clock, path = ManualClock(), tmp_path / "steppe.db"
    with Cluster.open(path, clock=clock) as one, Cluster.open(path, clock=clock) as other:
        one.register_nodes(node(f"n{n}", cpu=64_000, memory=65_536) for n in range(3))
        run(one, job("app", SIZE, type="batch"))
        assert indexes_after_evaluating(one) == [*range(SIZE)]
        yield one, other


def indexes_after_evaluating(cluster):
    cluster.evaluate("app")
    cluster.settle()
    return sorted(each.index for each in live(cluster, "app"))


def test_it_sees_what_another_process_has_written(pair):
    one, other = pair
    first, second, *_ = live(other, "app")
    report(other, [first], "complete")
    other.stop_allocation(second.id)
    assert indexes_after_evaluating(one) == [*range(1, SIZE)]
    assert one.allocation(second.id).next_allocation


def test_it_forgets_what_was_rolled_back(pair):
    one, _ = pair
    first = live(one, "app")[0]
    with pytest.raises(KeyError), one.batch():  # noqa: PT012
        report(one, [first], "complete")
        assert indexes_after_evaluating(one) == [*range(1, SIZE)]
        raise KeyError
    one.set_node_status(first.node_id, "down")
    assert indexes_after_evaluating(one) == [*range(SIZE)]
    assert one.allocation(first.id).client_status == "lost"


def test_a_planned_version_leaves_no_trace(pair):
    one, _ = pair
    assert len(one.plan(job("app", SIZE, type="batch", config={"new": 1})).stopped) == SIZE
    run(one, job("app", SIZE, type="batch", priority=60))
    assert len(one.allocations("app")) == SIZE


def test_only_a_collection_of_its_own_job_has_it_read_again(pair, monkeypatch):
    (one, _), made, make = pair, [], SlotTable.__init__

    def reads_after_collecting(job_id):
        stopped = live(one, job_id)[0]
        one.stop_allocation(stopped.id)
        run(one, job(job_id, SIZE if job_id == "app" else 1, type="batch", priority=60))
        report(one, [stopped], "complete")
        one._engine.clock.advance(timedelta(days=2))
        assert one.collect_garbage().allocations == 1
        made.clear()
        assert indexes_after_evaluating(one) == [*range(SIZE)]
        return len(made)

    monkeypatch.setattr(SlotTable, "__init__", lambda *each: made.append(make(*each)))
    run(one, job("other", type="batch"))
    assert (reads_after_collecting("other"), reads_after_collecting("app")) == (0, 1)
