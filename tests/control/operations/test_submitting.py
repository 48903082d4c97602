"""Many jobs in one call, and many plans in one operation."""

import weakref

import attrs
import pytest

from steppe.control.broker import cycle
from steppe.control.operations import submitting
from steppe.structs import InvalidJob, Job, Network, Periodic, Report, TaskGroup
from steppe.structs.validation.job import prepare_job
from support.cluster import job, live, node, placed, planned, run


def test_it_stores_what_single_submissions_would(connect, cluster, monkeypatch):
    monkeypatch.setattr(submitting, "_IN_OPERATION", 2)
    hourly = Periodic(crons=["@hourly"])
    jobs = [job("same"), job("changed", 2), job("new"), job("cron", type="batch", periodic=hourly)]
    jobs += [job("purged"), job("agent", type="system", cpu=10)]
    other = connect()
    for each in (cluster, other):
        each.register_nodes([node("a", cpu=16000)])
        run(each, job("same"), job("changed"), job("purged"))
        each.stop_job("purged", purge=True)
    together, alone = cluster.submit_all(iter(jobs)), [other.submit(each) for each in jobs]

    def facts(done):
        evaluation = done.evaluation and (done.evaluation.job_id, done.evaluation.status)
        return done.job.spec(), done.job.version, done.job.status, evaluation

    assert [*map(facts, together)] == [*map(facts, alone)]
    assert [each.job for each in together] == [cluster.job(each.id) for each in jobs]
    for each in (cluster, other):
        each.settle()
    assert [placed(cluster, j.id) for j in jobs] == [placed(other, j.id) for j in jobs]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (job("bad", cpu=-1), "cpu"),
        (job("bad", namespace="nowhere"), 'no namespace "nowhere"'),
        (job("j0"), 'job "default/j0" appears more than once'),
    ],
)
@pytest.mark.parametrize("before", [1, 3])
def test_one_refusal_stores_none(cluster, monkeypatch, bad, words, before):
    monkeypatch.setattr(submitting, "_IN_OPERATION", 2)
    jobs = [*(job(f"j{n}") for n in range(before)), bad]
    with pytest.raises(InvalidJob, match=words):
        cluster.submit_all(jobs)
    with cluster.batch():
        cluster.submit(job("kept"))
        with pytest.raises(InvalidJob, match=words):
            cluster.submit_all(jobs)
        cluster.submit(job("j0", 2))
    assert [(each.id, each.version) for each in cluster.jobs()] == [("j0", 0), ("kept", 0)]
    assert len(cluster.evaluations()) == 2


def test_no_jobs_write_nothing(cluster):
    index = cluster.index
    assert (cluster.submit_all([]), cluster.index) == ([], index)


def test_jobs_that_share_an_index_are_served_in_order(cluster):
    cluster.register_nodes([node("a", cpu=1000)])
    names = [f"j{n}" for n in (7, 2, 9, 0, 5, 3, 8, 1)]
    cluster.submit_all(job(name, type="batch") for name in names)
    cluster.settle()
    assert len({each.create_index for each in cluster.evaluations(status="blocked")}) == 1
    served = []
    for _ in names:
        (alloc,) = [each for each in cluster.allocations() if not each.terminal]
        served.append(alloc.job_id)
        cluster.report([Report(alloc.id, "complete")])
        cluster.settle()
    assert served == names


def test_a_plan_is_checked_against_those_before_it(cluster):
    cluster.register_nodes([node("a", cpu=2000)])
    plans = [planned(cluster, job(f"j{n}")) for n in range(4)]
    with cluster._engine.transaction() as tx:
        outcomes = cluster._worker.apply_all(tx, plans)
    assert [list(each.rejections.values()) for each in outcomes] == [[], [], ["cpu exhausted"]]
    assert [len(live(cluster, f"j{n}")) for n in range(4)] == [1, 1, 0, 0]
    assert [each.job_id for each in cluster.evaluations(status="pending")] == ["j2", "j3"]


def test_a_stale_plan_ends_the_operation(cluster):
    cluster.register_nodes([node("a")])
    plans = [planned(cluster, job(f"j{n}")) for n in range(3)]
    cluster.submit(job("j1", 2))
    with cluster._engine.transaction() as tx:
        assert [each.stale for each in cluster._worker.apply_all(tx, plans)] == [False, True]
    assert [len(live(cluster, f"j{n}")) for n in range(3)] == [1, 0, 0]


def test_a_cycle_books_nothing_on_the_table_that_others_read(cluster):
    cluster.register_nodes([node("a", cpu=2000)])
    cluster.submit_all(job(f"j{n}") for n in range(3))
    with cluster._engine.snapshot() as snapshot:
        table = snapshot.table
        found = cycle.plan_cycle(cluster._worker, snapshot, cluster._engine.clock.now())
    assert [len(plan.placed) for plan in found.plans] == [1, 1, 0]
    assert (table.usage[0].booked.cpu, table.booked.amounts[0, 0]) == (0, 0)
    assert table.free[0, 0] == 2000


def test_jobs_with_equal_groups_each_get_their_own_defaults(cluster):
    first, batch = cluster.submit_all([job("a"), job("c", type="batch")])
    assert (first.job.groups[0].reschedule.unlimited, batch.job.groups[0].update) == (True, None)
    slow = attrs.evolve(first.job.groups[0].update, max_parallel=7)
    assert cluster.submit(job("d", update=slow)).job.groups[0].update == slow
    with pytest.raises(InvalidJob, match="priority"):
        cluster.submit(job("e", priority=0))
    named = {"extra": {"Services": [{"Name": "${JOB}", "Provider": "nomad"}]}}
    cluster.submit(job("fine", group=named))
    with pytest.raises(InvalidJob, match="not_fine"):
        cluster.submit(job("not_fine", group=named))


def test_a_deployment_on_simulated_nodes_does_not_overtake_earlier_work(cluster):
    cluster.register_nodes([node("a", cpu=16000, simulated=True)])
    run(cluster, job("old", cpu=9000, type="batch"))
    cluster.submit_all([job("first", cpu=8000, type="batch"), job("second", 2, cpu=5000)])
    cluster.stop_job("old")
    cluster.settle()
    assert [len(live(cluster, name)) for name in ("first", "second")] == [1, 1]


@pytest.mark.parametrize("key", ["Services", "services"])
def test_a_proxy_is_named_after_its_own_job(key):
    extra = {key: [{"Name": "${JOB}-api", "Connect": {"SidecarService": {}}}]}
    group = {"extra": extra, "networks": [Network(mode="bridge")]}
    names = [prepare_job(job(name, group=group)).groups[0].tasks[1].name for name in "ab"]
    assert names == ["connect-proxy-a-api", "connect-proxy-b-api"]


def test_a_subclass_of_a_group_keeps_its_own_fields():
    @attrs.frozen(kw_only=True)
    class Owned(TaskGroup):
        team: str = ""

    tasks = job("j").groups[0].tasks
    jobs = [Job(id="j", groups=[Owned(name="main", tasks=tasks, team=team)]) for team in "ab"]
    assert [prepare_job(each).groups[0].team for each in jobs] == ["a", "b"]
    assert type(prepare_job(job("j")).groups[0]) is TaskGroup


def test_a_large_job_is_not_kept():
    kept = weakref.ref(prepare_job(job("j", config={"text": "x" * 20_000})).groups[0])
    assert kept() is None


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, [{"deep": 10**30}]])
def test_a_number_that_the_store_cannot_hold_is_refused(number):
    with pytest.raises(InvalidJob, match=r"config.*more than 64 bits"):
        prepare_job(job("j", config={"a": number}))
