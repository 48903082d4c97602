"""An embedder's hooks that see allocations, weigh scores, order jobs and leave them waiting."""

from contextlib import ExitStack

import pytest

from steppe import mock
from steppe.control import Cluster, ManualClock
from steppe.scheduler import Planner, Score
from steppe.structs import Gang, NotFound, Queue
from support.cluster import job, live, node, placed, report, run
from support.neighbours import app, counting_tries


@pytest.fixture
def open_with():
    with ExitStack() as stack:

        def opened(names="ab", **hooks):
            cluster = stack.enter_context(Cluster.open(":memory:", clock=ManualClock(), **hooks))
            cluster.register_nodes([node(name) for name in names])
            cluster.apply_queues([Queue(name="q")])
            return cluster

        yield opened


def apps_on(query, each):
    return tuple(alloc.job.meta.get("app") for alloc in query.allocations(each))


def two_to_a_node(query):
    yield query.verdict(
        "two", wanted="fewer than 2", read=lambda n: len(query.allocations(n)), test=lambda n: n < 2
    )


def beside_cache(query):
    if query.job.id == "api":
        yield query.verdict(
            "cache", wanted="one", read=lambda n: apps_on(query, n), test=lambda a: "cache" in a
        )


KINDS = pytest.mark.parametrize(
    "kind", [{}, {"queue": "q", "type": "batch"}], ids=["plain", "queued"]
)


@KINDS
def test_a_check_sees_the_cycle_and_the_jobs_own_allocations(open_with, kind):
    cluster = open_with(checks=[two_to_a_node])
    run(cluster, job("x", cpu=100, **kind), job("y", 5, cpu=100, **kind))
    assert placed(cluster, "x") + placed(cluster, "y") == {"a": 2, "b": 2}
    cluster.stop_job("x")
    cluster.settle()
    assert len(live(cluster, "y")) == 3
    report(cluster, cluster.allocations("x"), "complete")
    assert len(live(cluster, "y")) == 4


def test_a_check_sees_a_gangs_other_members(open_with):
    cluster = open_with(checks=[two_to_a_node])
    run(cluster, job("five", 5, cpu=100, gang=Gang()), job("four", 4, cpu=100, gang=Gang()))
    assert (placed(cluster, "five"), placed(cluster, "four")) == ({}, {"a": 2, "b": 2})


@KINDS
def test_an_arrival_wakes_a_job_that_such_a_check_holds_up(open_with, kind):
    cluster = open_with(checks=[beside_cache])
    run(cluster, job("api", **kind))
    assert cluster.explain("api").groups[0].outlook == "full"
    run(cluster, app("cache"))
    assert placed(cluster, "api") == placed(cluster, "cache")


def test_an_arrival_wakes_no_job_that_lacks_only_room(open_with):
    cluster = open_with(checks=[beside_cache])
    run(cluster, job("full", 2, cpu=3000), job("big", cpu=3000), job("api", cpu=1))
    with counting_tries(cluster) as tried:
        run(cluster, job("other", cpu=1))
    assert {*tried} == {"other", "api"}


def test_a_scorer_sees_each_placement(open_with):
    def emptiest(query):
        yield Score("empty", [1 / (1 + len(query.allocations(n))) for n in query.nodes], weight=100)

    cluster = open_with("abc", scorers=[emptiest])
    run(cluster, job("x", 6, cpu=100, gang=Gang()))
    assert placed(cluster, "x") == {"a": 2, "b": 2, "c": 2}


@pytest.mark.parametrize(("weight", "chosen"), [(0, "a"), (0.5, "a"), (50, "b")])
def test_a_weight_says_how_much_a_score_counts(open_with, weight, chosen):
    def slightly_b(query):
        if query.job.id == "x":
            yield Score("b", [0.1 * (n.name == "b") for n in query.nodes], weight=weight)

    cluster = open_with(scorers=[slightly_b])
    run(cluster, job("filler", cpu=3000), job("x", cpu=100))
    (alloc,) = live(cluster, "x")
    mean = (alloc.scores["binpack"] + weight * alloc.scores["b"]) / (1 + weight)
    assert (alloc.node_name, alloc.scores["normalized-score"]) == (chosen, pytest.approx(mean))


@pytest.mark.parametrize("weight", [-1, float("nan"), float("inf"), "2"])
def test_a_weight_must_be_a_number_in_range(open_with, weight):
    cluster = open_with(scorers=[lambda query: [Score("s", [0, 0], weight=weight)]])
    with pytest.raises(ValueError, match='the weight of the score "s" must be a number from 0'):
        cluster.place(job("x"))


def by_rank(spec):
    return int(spec.meta["rank"])


def ranked(rank, **fields):
    return job(f"j{rank}", cpu=4000, meta={"rank": str(rank)}, **fields)


def served(cluster):
    """Finish one job after another, and list them as they start."""
    started = []
    while running := [each for each in cluster.allocations() if not each.terminal]:
        started += [each.job_id for each in running]
        report(cluster, running, "complete")
    return started


@pytest.mark.parametrize("queue", ["", "q"])
def test_an_order_serves_the_lowest_key_of_a_priority_first_and_evicts_nothing(open_with, queue):
    cluster, kind = open_with("a", order=by_rank), {"type": "batch", "queue": queue}
    run(cluster, ranked(7, **kind), ranked(5, **kind), ranked("bad", **kind), ranked(9, **kind))
    run(cluster, ranked(1, **kind), ranked(8, **kind), ranked(0, priority=49, **kind))
    assert served(cluster) == ["j5", "j1", "j7", "j8", "j9", "jbad", "j0"]


def test_an_order_holds_beyond_one_cycles_jobs(open_with):
    cluster = open_with("a", order=by_rank)
    run(cluster, *(ranked(rank, type="batch") for rank in range(300, 0, -1)))
    assert [each.job_id for each in cluster.allocations()] == ["j1"]


def test_keys_of_any_types_can_be_mixed(open_with):
    keys = {"j0": None, "j1": "text", "j2": (1, None), "j3": 2.5, "j4": 1, "j5": (1, 2)}
    cluster = open_with("a", order=lambda spec: keys[spec.id])
    run(cluster, *(ranked(rank, type="batch") for rank in range(6)))
    assert served(cluster) == ["j4", "j3", "j1", "j5", "j2", "j0"]


def test_an_order_must_be_a_function():
    with pytest.raises(TypeError, match="an order must be a function of a job"):
        Cluster.open(":memory:", order="deadline")


class AfterSetup:
    attempts = 2

    def schedule(self, context):
        planner = Planner(context)
        if not context.snapshot.allocations("setup"):
            planner.wait(context.job.meta.get("group", "main"), "setup has not started")
        elif not planner.allocations:
            planner.place("main", 0)
        return planner.finish()


@pytest.mark.parametrize("queue", ["", "q"])
def test_a_scheduler_leaves_a_job_waiting_with_its_reason(open_with, queue):
    cluster = open_with(schedulers={"batch": AfterSetup()})
    run(cluster, job("x", type="batch", queue=queue))
    (blocked,) = cluster.evaluations("x", status="blocked")
    assert (blocked.queued, blocked.waiting.detail) == ({"main": 1}, "setup has not started")
    assert "setup has not started" in str(cluster.explain("x"))
    run(cluster, job("setup"))
    assert (len(live(cluster, "x")), cluster.evaluations("x", status="blocked")) == (1, [])


def test_a_wait_names_a_group_of_the_job(open_with):
    cluster = open_with(schedulers={"batch": AfterSetup()})
    cluster.plan(job("x", type="batch"))
    with pytest.raises(NotFound, match='has no group "other"'):
        cluster.plan(job("x", type="batch", meta={"group": "other"}))


def test_a_hook_can_be_asked_with_no_store():
    nodes = [mock.node(), mock.node()]
    held = [mock.alloc_for_node(nodes[0]) for _ in range(2)]
    held += [mock.alloc_for_node(nodes[1], client_status="complete") for _ in range(2)]
    (verdict,) = two_to_a_node(query := mock.query(mock.job(), nodes, held))
    assert ([*verdict.fits], verdict.found(0), query.group.name) == ([False, True], "2", "web")
    with pytest.raises(TypeError, match="takes one of the query's nodes"):
        query.allocations(nodes[0].id)
    with pytest.raises(ValueError, match="is on none of the nodes"):
        mock.query(mock.job(), nodes[1:], held)


@pytest.mark.parametrize("way", ["settle", "process"])
def test_two_processes_that_plan_at_once_cannot_both_pass_a_check(connect, way):
    def alone(query):
        yield query.verdict(
            "alone", wanted="0", read=lambda n: len(query.allocations(n)), test=lambda n: not n
        )
        if rivals:
            assert rivals.pop().place(job("rival"))

    first, second, rivals = connect(checks=[alone]), connect(checks=[alone]), []
    first.register_nodes([node("a")])
    evaluation = first.submit(job("slow")).evaluation
    rivals.append(second)
    first.settle() if way == "settle" else first._worker.process(evaluation.id)
    assert [each.job_id for each in first.allocations()] == ["rival"]


def test_a_query_for_no_such_group_says_what_it_looked_for():
    with pytest.raises(NotFound) as caught:
        mock.query(mock.job(), [mock.node()], group="other")
    error = caught.value
    assert (error.kind, error.key, error.namespace) == ("group", "other", "default")
