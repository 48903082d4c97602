"""An embedder's own checks, scorers and schedulers, through public names only."""

from contextlib import ExitStack
from datetime import timedelta

import numpy as np
import pytest
import sqlalchemy as sa
from attrs import evolve

from steppe.control import Cluster, ManualClock
from steppe.scheduler import GenericScheduler, Planner, Score, Verdict
from steppe.structs import Plan, SchedulerConfig
from support.cluster import job, live, node, placed, report, run


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def open_with(clock):
    """Opens a cluster with the nodes `a` and `b`, which are licensed for nothing and for `cad`."""
    with ExitStack() as stack:

        def opened(**hooks):
            cluster = stack.enter_context(Cluster.open(":memory:", clock=clock, seed=1, **hooks))
            stack.callback(assert_sound, cluster)
            cluster.register_nodes([node("a"), node("b", meta={"licence": "cad"})])
            return cluster

        yield opened


def assert_sound(cluster):
    assert cluster.check() == []


def licence(query):
    if wanted := query.job.meta.get("licence"):
        yield query.verdict(
            "licence",
            wanted=wanted,
            read=lambda each: each.meta.get("licence", "none"),
            test=lambda found: found == wanted,
        )


def needing(name, wanted, count=1, **fields):
    return job(name, count, meta={"licence": wanted}, **fields)


def relicense(cluster, name, value):
    cluster.register_nodes([evolve(cluster.node(name), meta={"licence": value})])
    cluster.settle()


# Checks and scorers


@pytest.mark.parametrize("kind", ["service", "batch", "system", "sysbatch"])
def test_a_check_decides_for_every_kind_of_job(open_with, kind):
    cluster = open_with(checks=[licence])
    run(cluster, needing("draw", "cad", type=kind))
    assert placed(cluster, "draw") == {"b": 1}


def test_a_refusal_is_counted_and_explained_in_the_checks_own_words(open_with):
    cluster = open_with(checks=[licence])
    run(cluster, needing("solve", "fem"))
    assert cluster.evaluations("solve")[0].failed["main"].constraint_filtered == {"licence": 2}
    assert "2 nodes could never fit (licence): wants fem" in str(cluster.explain("solve"))
    assert "NO  licence: wants fem; found cad" in str(cluster.explain("solve", node="b"))
    assert cluster.plan(needing("other", "fem")).placed == []


def test_work_that_a_check_refused_wakes_when_a_node_changes(open_with):
    cluster = open_with(checks=[licence])
    # Apart from the check, the two ask for the same, so the first must not speak for the second.
    run(cluster, needing("first", "cfd"), needing("second", "fem"))
    relicense(cluster, "a", "fem")
    assert (placed(cluster, "first"), placed(cluster, "second")) == ({}, {"a": 1})


def test_work_that_a_check_allows_wakes_when_there_is_room(open_with):
    cluster = open_with(checks=[licence])
    run(cluster, needing("first", "cad", cpu=4000, type="batch"), needing("second", "cad"))
    report(cluster, live(cluster, "first"), "complete")
    assert placed(cluster, "second") == {"b": 1}


def test_a_check_is_asked_again_at_an_update_in_place(open_with):
    cluster = open_with(checks=[licence])
    run(cluster, needing("draw", "cad"))
    relicense(cluster, "a", "cad")
    relicense(cluster, "b", "expired")
    assert placed(cluster, "draw") == {"b": 1}
    run(cluster, needing("draw", "cad", priority=60))
    assert placed(cluster, "draw") == {"a": 1}


def test_nothing_is_preempted_on_a_node_that_a_check_refuses(open_with):
    cluster = open_with(checks=[licence])
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    run(cluster, job("low", 2, cpu=4000, priority=10))
    run(cluster, needing("high", "cad", 2, cpu=4000, priority=90))
    assert (placed(cluster, "low"), placed(cluster, "high")) == ({"a": 1}, {"b": 1})


@pytest.mark.parametrize("favourite", "ab")
def test_a_scorer_picks_the_node_and_its_term_is_recorded(open_with, favourite):
    def taste(query):
        yield Score("taste", [1 if each.name == favourite else -1 for each in query.nodes])

    cluster = open_with(scorers=[taste])
    run(cluster, job("web"))
    (alloc,) = live(cluster, "web")
    assert (alloc.node_name, alloc.scores["taste"]) == (favourite, 1)
    best = cluster.explain("web").group("main").best
    assert [each.scores["taste"] for each in best] == [1, -1]


def test_a_fork_has_the_same_rules(open_with):
    with open_with(checks=[licence]).fork() as copy:
        run(copy, needing("draw", "cad", 2))
        assert placed(copy, "draw") == {"b": 2}


# Whole schedulers


class Gang:
    """Places every member of a job, or none."""

    attempts = 2

    def schedule(self, context):
        planner, spec = Planner(context), context.job
        running = [each for each in planner.allocations if not each.terminal]
        wanted = spec.groups[0].count if spec and not spec.stop else 0
        for each in running[wanted:]:
            planner.stop(each)
        homes = [planner.place("main", index) for index in range(len(running), wanted)]
        return planner.finish() if all(homes) else evolve(planner.finish(), node_allocation={})


class Scripted:
    """Follows a script for the job `odd`, and leaves the others to the built-in scheduler."""

    attempts = 2

    def __init__(self, script):
        self._script = script

    def schedule(self, context):
        odd = context.evaluation.job_id == "odd"
        return self._script(context) if odd else GenericScheduler().schedule(context)


def planning(*steps):
    def script(context):
        planner = Planner(context)
        for step in steps:
            step(planner)
        return planner.finish()

    return script


def test_a_scheduler_takes_over_its_type_of_job_and_no_other(open_with):
    cluster = open_with(schedulers={"batch": Gang()})
    run(cluster, job("train", 3, cpu=3000, type="batch"), job("web", 9, cpu=500))
    assert (len(live(cluster, "train")), len(live(cluster, "web"))) == (0, 9)
    assert "3 cannot be placed (full now)" in str(cluster.explain("train"))


def test_its_waiting_work_wakes_and_it_can_stop_what_it_placed(open_with):
    cluster = open_with(schedulers={"batch": Gang()})
    run(cluster, job("train", 3, cpu=3000, type="batch"))
    cluster.register_nodes([node("c")])
    cluster.settle()
    assert placed(cluster, "train") == {"a": 1, "b": 1, "c": 1}
    assert cluster.plan(job("train", 2, cpu=3000, type="batch")).changes["main"].stop == 1
    cluster.stop_job("train", purge=True)
    cluster.settle()
    assert (live(cluster, "train"), cluster.next_due()) == ([], None)


def test_a_planner_obeys_the_checks_even_on_a_node_of_its_choice(open_with):
    def choose(planner):
        assert [each.name for each in planner.candidates("main")] == ["b"]
        assert planner.place("main", 0, cluster.node("a")) is None
        assert planner.place("main", 1, cluster.node("b")).name == "b"

    cluster = open_with(checks=[licence], schedulers={"service": Scripted(planning(choose))})
    run(cluster, needing("odd", "cad", 2))
    assert [(each.name, each.node_name) for each in live(cluster, "odd")] == [("odd.main[1]", "b")]


def test_a_planner_can_replace_an_allocation_of_a_deployment_that_it_did_not_start(open_with):
    def script(context):
        planner = Planner(context)
        if not planner.allocations:
            return GenericScheduler().schedule(context)
        planner.stop(planner.allocations[0])
        planner.place("main", 0)
        return planner.finish()

    cluster = open_with(schedulers={"service": Scripted(script)})
    run(cluster, job("odd"))
    run(cluster, job("odd"))
    assert [each.desired_status for each in cluster.allocations("odd")] == ["stop", "run"]


def test_the_applier_refuses_a_scheduler_that_overbooks(open_with):
    def greedy(context):
        plan = planning(lambda planner: planner.place("main", 0))(context)
        (alloc,) = plan.placed
        twin = evolve(alloc, id=context.new_id(), name="odd.main[1]")
        return evolve(plan, node_allocation={alloc.node_id: [alloc, twin]})

    cluster = open_with(schedulers={"service": Scripted(greedy)})
    run(cluster, job("odd", 2, cpu=3000))
    assert live(cluster, "odd") == []
    assert cluster.evaluations("odd")[0].status_description == "maximum attempts reached (2)"


# Hooks that go wrong


def only_for_odd(answer):
    return lambda query: answer(query) if query.job.id == "odd" else ()


def checking(answer):
    return {"checks": [only_for_odd(answer)]}


def scoring(*answer):
    return {"scorers": [only_for_odd(lambda _: answer)]}


def scheduling(script):
    return {"schedulers": {"service": Scripted(script)}}


def verdict(rule="rule", fits=(False, False)):
    return Verdict(rule, np.array(fits), "something", str)


def altered(change):
    """A scheduler that places one allocation, and changes it before it hands in the plan."""

    def script(context):
        plan = planning(lambda planner: planner.place("main", 0))(context)
        return evolve(plan, node_allocation={a.node_id: change(a) for a in plan.placed})

    return scheduling(script)


def place_first(planner):
    planner.place("main", 0)


BAD_HOOKS = {
    "a check raises": (checking(lambda _: 1 / 0), "ZeroDivisionError"),
    "a check returns nothing": (checking(lambda _: None), "must yield Verdict"),
    "a bare verdict": (checking(lambda _: verdict()), "must yield Verdict"),
    "booleans": (checking(lambda _: [True, False]), "must yield Verdict"),
    "a rule with no name": (checking(lambda _: [verdict(rule=7)]), "a string for a name"),
    "too few answers": (checking(lambda _: [verdict(fits=[True])]), "one answer for each node"),
    "bare numbers": (scoring(1, 0), "must yield Score"),
    "a score with no name": (scoring(Score(None, [1, 1])), "a string for a name"),
    "out of range": (scoring(Score("x", [2, 0])), "from -1 to 1"),
    "not a number": (scoring(Score("x", [float("nan"), 0])), "from -1 to 1"),
    "a built-in name": (scoring(Score("binpack", [1, 1])), "two terms"),
    "a scheduler raises": (scheduling(lambda _: 1 / 0), "ZeroDivisionError"),
    "no plan": (scheduling(lambda _: None), "must return a Plan"),
    "left pending": (scheduling(lambda c: Plan(evaluation=c.evaluation)), "must end"),
    "no such group": (scheduling(planning(lambda p: p.place("x", 0))), "has no group"),
    "no such node": (scheduling(planning(lambda p: p.place("main", 0, node("z")))), "no node"),
    "a name twice": (scheduling(planning(place_first, place_first)), "placed already"),
    "an ID twice": (altered(lambda alloc: [alloc, alloc]), "an ID of its own"),
    "a field of the wrong type": (altered(lambda alloc: [evolve(alloc, name=3)]), "the plan"),
}


@pytest.mark.parametrize(("hooks", "words"), BAD_HOOKS.values(), ids=BAD_HOOKS)
def test_a_bad_hook_fails_its_own_evaluation_and_no_other(open_with, clock, hooks, words):
    cluster = open_with(**hooks)
    run(cluster, job("before"), job("odd"), job("after"))
    assert [len(live(cluster, each)) for each in ("before", "odd", "after")] == [1, 0, 1]
    for delay in (1, 20):
        clock.advance(timedelta(seconds=delay))
        cluster.settle()
    failed, follow_up = cluster.evaluations("odd")
    assert failed.status_description.startswith("evaluation reached delivery limit (3)")
    assert words in failed.status_description
    assert follow_up.triggered_by == "failed-follow-up"


def test_a_broken_check_does_not_keep_a_job_from_stopping(open_with):
    broken = []
    cluster = open_with(checks=[lambda _: [1 / 0] if broken else []])
    run(cluster, job("web"), job("agent", type="system"))
    broken.append(True)
    cluster.stop_job("web")
    cluster.stop_job("agent")
    cluster.settle()
    assert live(cluster, "web") == live(cluster, "agent") == []


@pytest.mark.parametrize(
    "hooks",
    [
        {"checks": ["licence"]},
        {"scorers": [None]},
        {"schedulers": {"batch": Gang}},
        {"schedulers": {"batch": object()}},
        {"schedulers": {"gang": Gang()}},
    ],
)
def test_what_is_no_hook_is_refused_on_opening(hooks):
    with pytest.raises((TypeError, ValueError)):
        Cluster.open(":memory:", **hooks)


def test_an_error_of_the_embedders_own_database_is_not_taken_for_the_stores(open_with, caplog):
    prices = sa.create_engine("sqlite://", poolclass=sa.NullPool)

    def priced(query):
        if query.job.id == "bad":
            with prices.connect() as link:
                link.exec_driver_sql("SELECT * FROM prices")
        return ()

    cluster = open_with(checks=[priced])
    run(cluster, job("bad"), job("good"))
    assert (len(live(cluster, "good")), "no such table: prices" in caplog.text) == (1, True)
    with pytest.raises(sa.exc.OperationalError), cluster.batch():
        cluster.explain("bad")


def test_a_scheduler_cannot_keep_settling_going_with_follow_ups(open_with, caplog):
    class Restless:
        attempts = 1

        def schedule(self, context):
            again = context.evaluation.follow_up(context.new_id(), "job-register")
            return evolve(Planner(context).finish(), follow_ups=[again])

    cluster = open_with(schedulers={"service": Restless()})
    run(cluster, job("web"))
    assert (len(cluster.evaluations()), "followed up at once" in caplog.text) == (1, True)
    assert not cluster.place(job("idle"))


def test_a_scheduler_sees_what_the_same_settle_has_placed(open_with):
    class OnlyOnEmptyNodes:
        attempts = 2

        def schedule(self, context):
            planner, there = Planner(context), context.snapshot.node_allocations
            empty = [each for each in planner.candidates("main") if not there(each.id)]
            planner.place("main", 0, empty[0])
            return planner.finish()

    cluster = open_with(schedulers={"batch": OnlyOnEmptyNodes()})
    run(cluster, job("plain"), job("own", type="batch"))
    assert (placed(cluster, "plain"), placed(cluster, "own")) == ({"a": 1}, {"b": 1})
