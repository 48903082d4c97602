from datetime import timedelta

import pytest
from attrs import evolve

from steppe import mock
from steppe.mock import Harness
from steppe.scheduler import GenericScheduler, SystemScheduler
from steppe.state import StateStore
from steppe.structs import InvalidJob, StoreError
from support.lifecycle import batch, held, ids, service, store_nodes


class Twice(GenericScheduler):
    """Places every allocation a second time. That fits, so only an audit can object."""

    def schedule(self, context):
        plan = super().schedule(context)
        doubled = {
            node_id: [*allocs, *(evolve(each, id=context.new_id()) for each in allocs)]
            for node_id, allocs in plan.node_allocation.items()
        }
        return evolve(plan, node_allocation=doubled)


class Raising(GenericScheduler):
    def schedule(self, context):
        raise ZeroDivisionError


def test_a_step_that_breaks_the_store_fails(harness):
    harness.add_node()
    job = harness.state.upsert_job(batch())
    with pytest.raises(AssertionError, match=r"app\.web\[0\] in default: is placed 2 times"):
        harness.process(Twice, mock.evaluation(job))


def test_a_fault_from_the_set_up_is_not_blamed_on_a_step_and_hides_no_other(harness):
    node = harness.add_node()
    harness.state.upsert_allocs([held(mock.job(), node), held(mock.job(), node)])
    assert any("5000" in str(fault) for fault in harness.state.check())
    harness.settle()
    with pytest.raises(AssertionError, match="placed 2 times") as raised:
        harness.process(Twice, mock.evaluation(harness.state.upsert_job(batch())))
    assert "5000" not in str(raised.value)


def test_plans_go_through_the_real_applier(harness):
    harness.add_node()
    job = harness.state.upsert_job(mock.with_resources(batch(), cpu=3000))
    done = harness.process(Twice, mock.evaluation(job))
    assert (done.status, len(harness.plans), harness.allocs(job)) == ("failed", 5, [])


def test_a_scheduler_that_raises_is_not_retried_in_silence(harness):
    with pytest.raises(ZeroDivisionError):
        harness.process(Raising, mock.evaluation(mock.job()))


def test_it_records_plans_and_evaluations_in_order(harness):
    harness.add_node()
    jobs = [harness.state.upsert_job(each) for each in (mock.job(), mock.sysbatch_job())]
    first = harness.process(GenericScheduler, mock.evaluation(jobs[0]))
    second = harness.process(SystemScheduler, mock.evaluation(jobs[1]))
    assert [each.job.id for each in harness.plans] == [each.id for each in jobs]
    assert harness.evals == [first, second]
    assert [each.id for each in harness.created_evals] == [first.blocked_eval]


def test_it_runs_a_created_evaluation_early_and_a_finished_one_again(harness):
    harness.add_node()
    job = harness.state.upsert_job(service())
    evaluation = mock.evaluation(job)
    harness.process(GenericScheduler, evaluation)
    (failed,) = harness.allocs(job)
    harness.report([failed], "failed")
    harness.process(GenericScheduler, evaluation)
    (follow_up,) = harness.created_evals
    assert harness.process(GenericScheduler, follow_up).status == "complete"
    assert [each.previous_allocation for each in harness.allocs(job)] == [failed.id]


def test_the_state_takes_what_the_cluster_refuses(harness):
    invalid = mock.job(priority=0)
    with pytest.raises(InvalidJob):
        harness.submit(invalid)
    assert [harness.state.upsert_job(invalid).version for _ in range(2)] == [0, 1]
    assert harness.state.evaluations() == []


def test_two_harnesses_share_a_store_and_a_clock_but_not_their_records(harness):
    store_nodes(harness, 2)
    job = harness.state.upsert_job(mock.system_job())
    harness.process(SystemScheduler, mock.evaluation(job))
    old = harness.allocs(job)
    with Harness(harness.state) as other:
        other.advance("1m")
        new = other.state.upsert_job(mock.with_task(job, env={"A": "1"}))
        other.process(SystemScheduler, mock.evaluation(new))
        assert (len(harness.plans), len(other.plans)) == (1, 1)
        assert ids(other.plans[0].stopped) == ids(old)
    successors = harness.allocs(job)
    assert old[0].create_index < new.modify_index < successors[0].create_index
    assert successors[0].create_time == harness.clock.now()
    assert harness.clock.now() - old[0].create_time == timedelta(minutes=1)


def test_closing_a_harness_closes_the_store_that_it_opened():
    with Harness() as harness:
        harness.add_node()
    with pytest.raises(StoreError, match="closed"):
        harness.state.nodes()


def test_a_store_on_the_system_clock_is_refused():
    with StateStore() as state, pytest.raises(ValueError, match="ManualClock"):
        Harness(state)


def test_the_clock_stops_wherever_something_is_due(harness):
    start = harness.clock.now()
    harness.add_node(simulated=True, cpu=200)
    harness.submit(batch(3))
    harness.advance(timedelta(hours=1))
    placed = [each.create_time - start for each in harness.state.allocations("app")]
    assert placed == [timedelta(milliseconds=each) for each in (0, 500, 1000)]
    assert harness.clock.now() == start + timedelta(hours=1)


def test_the_clock_does_not_go_back(harness):
    with pytest.raises(ValueError, match="cannot go back, got -1s"):
        harness.advance("-1s")


def test_allocs_are_those_of_one_namespace_that_are_not_terminal(harness):
    job = service()
    live, _, abroad = harness.state.upsert_allocs(
        [
            mock.alloc(job=job),
            mock.alloc(job=job, client_status="failed"),
            mock.alloc(job=evolve(job, namespace="lab")),
        ]
    )
    assert harness.allocs("app") == harness.allocs(job) == [live]
    assert harness.allocs("app", namespace="lab") == harness.allocs(abroad.job) == [abroad]


def test_it_schedules_with_the_callers_own_check():
    def only_b(query):
        yield query.verdict("name", wanted="b", read=lambda node: node.name, test="b".__eq__)

    with mock.Harness(checks=[only_b]) as harness:
        for name in "abc":
            harness.add_node(name=name)
        job = harness.submit(mock.with_group(mock.job(), count=3))
        harness.settle()
        assert [each.node_name for each in harness.allocs(job)] == ["b"] * 3
