"""A job from registration to purge: versions, status, summary and evaluations."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import DisconnectStrategy, GroupSummary, InvalidJob, Parameterized, Periodic
from steppe.structs.evaluation import Trigger
from support.lifecycle import (
    AT_ONCE,
    SCHEDULERS,
    UNNEEDED,
    UPDATING,
    add_nodes,
    assert_at_rest,
    batch,
    changed,
    deploy,
    fate,
    ids,
    indexes,
    live,
    process,
    report,
    retries,
    run,
    seconds,
    service,
    store_nodes,
    touched,
)


def status(harness):
    return harness.state.job("app").status


def summary(harness):
    return harness.state.job_summary("app")["web"]


def test_a_job_that_cannot_be_scheduled_is_refused(harness):
    stops_itself = DisconnectStrategy(stop_on_client_after=seconds(60))
    for job, field in [
        (mock.job(priority=0), "priority"),
        (mock.job(priority=101), "priority"),
        (mock.job(namespace="missing"), "namespace"),
        (mock.job(node_pool="missing"), "node_pool"),
        (mock.with_group(mock.system_job(), count=2), "count"),
        (mock.with_group(mock.system_job(), reschedule=retries(1)), "reschedule"),
        (mock.with_group(mock.sysbatch_job(), reschedule=retries(1)), "reschedule"),
        (mock.with_group(mock.system_job(), disconnect=stops_itself), "stop_on_client_after"),
        (service(disconnect=evolve(stops_itself, lost_after=seconds(5))), "stop_on_client_after"),
    ]:
        with pytest.raises(InvalidJob, match=f"{field}: "):
            harness.cluster.submit(job)
    assert harness.state.jobs(namespace="*") == []


def test_only_a_change_adds_a_version(harness):
    cluster = harness.cluster
    steps = [
        (lambda: cluster.submit(service()), 0),
        (lambda: cluster.submit(service()), 0),
        (lambda: cluster.submit(touched(service())), 1),
        (lambda: cluster.scale_job("app", "web", 2), 2),
        (lambda: cluster.stop_job("app"), 3),
        (lambda: cluster.start_job("app"), 4),
        (lambda: cluster.submit(service(3)), 5),
        (lambda: cluster.submit(service(4)), 6),
    ]
    for step, version in steps:
        step()
        assert cluster.job("app").version == version
    assert [each.version for each in cluster.job_versions("app")] == [6, 5, 4, 3, 2, 1]


def test_status_and_summary_follow_the_allocations(harness):
    job = mock.with_resources(service(3, reschedule=retries(0), update=AT_ONCE), cpu=1500)
    assert harness.submit(job).status == "pending"
    harness.settle()
    assert (status(harness), summary(harness)) == ("pending", GroupSummary(queued=3))
    add_nodes(harness, "a")
    assert (status(harness), summary(harness)) == ("running", GroupSummary(queued=1, starting=2))
    first, second = live(harness)
    report(harness, [first], "running")
    report(harness, [second], "failed")
    assert summary(harness) == GroupSummary(running=1, starting=1, failed=1)
    stopping = live(harness)
    harness.cluster.stop_job("app")
    harness.settle()
    assert (status(harness), summary(harness).running) == ("dead", 1)
    report(harness, stopping, "complete")
    assert summary(harness) == GroupSummary(complete=2, failed=1)


def test_a_system_job_is_running_until_it_is_stopped(harness):
    run(harness, mock.system_job(id="app"))
    assert status(harness) == "running"
    harness.cluster.stop_job("app")
    assert status(harness) == "dead"


@pytest.mark.parametrize(
    "block", [{"periodic": Periodic(crons=["*/30 * * * *"])}, {"parameterized": Parameterized()}]
)
def test_a_template_is_stored_and_never_evaluated(harness, block):
    add_nodes(harness, "a")
    assert harness.cluster.submit(evolve(batch(), **block)).evaluation is None
    add_nodes(harness, "b")
    harness.advance("1h")
    assert status(harness) == "running"
    assert harness.cluster.stop_job("app") is None
    assert status(harness) == "dead"
    assert (harness.state.evaluations("app"), harness.state.allocations("app")) == ([], [])


def test_what_does_not_fit_is_counted_and_left_to_one_blocked_evaluation(harness):
    store_nodes(harness, 1)
    job = service(10)
    small = evolve(mock.with_resources(job, cpu=100).groups[0], name="small", count=2)
    job = harness.state.upsert_job(evolve(job, groups=[*job.groups, small]))
    done = process(harness, job)
    (blocked,) = harness.created_evals
    assert (done.queued, done.blocked_eval) == ({"web": 3, "small": 0}, blocked.id)
    assert set(done.failed) == {"web"}
    assert done.failed["web"].dimension_exhausted == {"cpu": 1}
    assert done.failed["web"].coalesced_failures == 2
    assert (blocked.status, blocked.triggered_by) == ("blocked", "queued-allocs")
    assert blocked.status_description == "created to place remaining allocations"
    assert_at_rest(harness)
    add_nodes(harness, "b")
    assert indexes(each for each in live(harness) if each.group == "web") == list(range(10))


def test_a_stopped_job_starts_again(harness):
    add_nodes(harness, "a")
    old = deploy(harness, service(2))
    harness.cluster.stop_job("app")
    harness.settle()
    assert (harness.evals[-1].triggered_by, harness.evals[-1].queued) == ("job-deregister", {})
    assert {fate(harness, each) for each in old} == {("stop", "running", UNNEEDED)}
    harness.cluster.start_job("app")
    harness.settle()
    assert [(each.index, each.job.version) for each in live(harness)] == [(0, 2), (1, 2)]
    assert_at_rest(harness)


@pytest.mark.parametrize("make", [service, batch])
def test_a_purged_job_leaves_nothing_to_its_namesake(harness, make):
    add_nodes(harness, "a")
    job = make(3, reschedule=retries(0))
    running, failed, complete = deploy(harness, job)
    harness.report([failed], "failed")
    harness.report([complete], "complete")
    harness.cluster.stop_job("app", purge=True)
    harness.settle()
    assert (harness.state.jobs(), fate(harness, running)) == ([], ("stop", "running", UNNEEDED))
    assert_at_rest(harness, job)
    assert [(a.index, a.job.version) for a in run(harness, job)] == [(0, 0), (1, 0), (2, 0)]
    assert summary(harness) == GroupSummary(starting=3)
    assert_at_rest(harness)


@pytest.mark.parametrize(
    ("new", "description"),
    [
        pytest.param(service(), "", id="the same"),
        pytest.param(changed(service()), UPDATING, id="changed"),
        pytest.param(evolve(service(), type="batch"), UPDATING, id="another type"),
    ],
)
def test_a_purge_makes_allocations_outdated_though_the_version_is_equal(harness, new, description):
    add_nodes(harness, "a")
    (old,) = deploy(harness, service())
    harness.cluster.stop_job("app", purge=True)
    (now,) = run(harness, mock.with_group(new, migrate=None))
    assert now.job.create_index == harness.state.job("app").create_index > old.job.create_index
    assert (fate(harness, old)[2], now.id == old.id) == (description, not description)
    assert_at_rest(harness)


def test_jobs_of_one_id_in_two_namespaces_are_strangers(harness):
    store_nodes(harness, 1)
    here = harness.state.upsert_job(service())
    there = harness.state.upsert_job(evolve(service(), namespace="lab"))
    for job in (here, there):
        process(harness, job)
    kept = harness.allocs(here)
    process(harness, harness.state.upsert_job(evolve(there, stop=True)))
    assert (len(kept), ids(harness.allocs(here)), harness.allocs(there)) == (1, ids(kept), [])


@pytest.mark.parametrize(("make", "attempts"), [(service, 5), (batch, 2)])
def test_refused_plans_fail_the_evaluation_and_another_tries_later(harness, make, attempts):
    store_nodes(harness, 1)
    job = harness.state.upsert_job(make())
    harness.reject_plans = True
    done = harness.process(SCHEDULERS[job.type], mock.evaluation(job))
    (later,) = harness.created_evals
    assert (len(harness.plans), live(harness), done.status) == (attempts, [], "failed")
    assert done.status_description == f"maximum attempts reached ({attempts})"
    assert (later.status, later.triggered_by) == ("blocked", "max-plan-attempts")
    assert later.status_description == "created due to placement conflicts"
    harness.reject_plans = False
    harness.advance("1m")
    assert len(live(harness)) == 1


@pytest.mark.parametrize("make", [service, batch])
def test_every_trigger_but_housekeeping_is_handled(harness, make):
    store_nodes(harness, 1)
    job = harness.state.upsert_job(make())
    done = harness.process(SCHEDULERS[job.type], mock.evaluation(job, "scheduled"))
    assert (done.status, harness.plans) == ("failed", [])
    assert done.status_description == "scheduler cannot handle 'scheduled' evaluation reason"
    for trigger in (each for each in Trigger if each != "scheduled"):
        process(harness, job, trigger)
        assert len(live(harness)) == 1
