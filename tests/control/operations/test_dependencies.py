"""Jobs that are `after` others."""

from datetime import timedelta

import attrs
import pytest

from steppe.control import Cluster
from steppe.structs import After, Conflict, Gang, InvalidJob, Namespace, Parameterized
from support.cluster import job, live, node, report, run
from support.queues import add_nodes, figure, queue, task


def batch(name, *causes, **fields):
    after = [After(each) if isinstance(each, str) else each for each in causes]
    return job(name, **{"type": "batch", "cpu": 10, "run_once": True, "after": after} | fields)


def end(cluster, name, status="complete"):
    report(cluster, live(cluster, name), status)


def states(cluster, *names):
    return [cluster.job(each).outcome or cluster.job(each).status for each in names]


@pytest.fixture(autouse=True)
def with_a_node(cluster):
    cluster.register_nodes([node("n", memory=10**6)])


@pytest.mark.parametrize(
    ("wanted", "ending", "state"),
    [
        ("succeeded", "complete", "running"),
        ("succeeded", "failed", "cancelled"),
        ("succeeded", "stop", "cancelled"),
        ("succeeded", "purge", "cancelled"),
        ("failed", "complete", "cancelled"),
        ("failed", "failed", "running"),
        ("failed", "stop", "cancelled"),
        *(("any", each, "running") for each in ("complete", "failed", "stop", "purge")),
    ],
)
@pytest.mark.parametrize("late", [False, True], ids=["submitted before", "submitted after"])
def test_an_outcome_opens_or_bars_the_gate(cluster, wanted, ending, state, late):
    second = batch("b", After("a", outcome=wanted))
    run(cluster, batch("a"), *[second] * (not late))
    assert late or (states(cluster, "b"), cluster.allocations("b")) == (["pending"], [])
    if ending in ("stop", "purge"):
        cluster.stop_job("a", purge=ending == "purge" and not late)
        cluster.settle()
    else:
        end(cluster, "a", ending)
    run(cluster, *[second] * late)
    assert states(cluster, "b") == [state]


@pytest.mark.parametrize("kind", ["service", "system", "sysbatch"])
def test_any_type_of_job_can_wait(cluster, kind):
    run(cluster, batch("a"), job("b", type=kind, after=[After("a")]))
    cluster.register_nodes([node("other")])
    cluster.evaluate("b")
    cluster.settle()
    assert (states(cluster, "b"), cluster.allocations("b")) == (["pending"], [])
    end(cluster, "a")
    assert len(live(cluster, "b")) == (1 if kind == "service" else 2)


@pytest.mark.parametrize("fields", [{"type": "sysbatch"}, {"count": 0}])
def test_a_barred_job_is_cancelled_whatever_its_allocations_would_say(cluster, fields):
    run(cluster, batch("a"), batch("b", "a", **fields))
    end(cluster, "a", "failed")
    assert (states(cluster, "b"), cluster.check()) == (["cancelled"], [])


def test_it_says_what_it_waits_for(cluster):
    causes = [batch(name) for name in "abcde"]
    run(cluster, *causes, batch("z", *"abcd", After("e", outcome="any")))
    assert str(cluster.gate("z")).endswith('job "b" succeeds, job "c" succeeds and more')
    for name in "abc":
        end(cluster, name)
    words = 'dependency: it waits until job "d" succeeds and job "e" ends'
    (blocked,) = cluster.open_evaluations("z")
    assert str(blocked.waiting) == str(cluster.explain("z").waiting) == words
    plan = cluster.plan(batch("new", "d"))
    assert (plan.placed, plan.explanation.waiting.reason) == ([], "dependency")
    assert len(cluster.plan(batch("new", "a")).placed) == 1
    end(cluster, "d", "failed")
    assert 'it is cancelled, as job "d" failed' in str(cluster.explain("z"))


def test_it_adds_no_demand_until_its_gate_opens(cluster):
    add_nodes(cluster, 4, simulated=False)
    run(cluster, task("full", "", 4))
    cluster.apply_queues([queue("q")])
    run(cluster, batch("a"), waits := task("b", "q", 2, 2, gang=Gang()))
    assert figure(cluster, "demand") == {"q": 4}
    assert cluster.capacity.plan().unmet
    run(cluster, attrs.evolve(waits, after=[After("a")]))
    assert figure(cluster, "demand") == {"q": 0}
    assert not cluster.capacity.plan().unmet
    with cluster._engine.snapshot() as snapshot:
        assert snapshot.typical()["default"].tasks == 1
    assert (cluster.job_summary("b")["main"].queued, cluster.next_due()) == (0, None)
    end(cluster, "a")
    assert figure(cluster, "demand") == {"q": 4}


def test_place_and_adopt_cannot_get_round_it(cluster):
    run(cluster, batch("a"))
    index = cluster.index
    assert 'waits until job "a" succeeds' in str(cluster.place(batch("b", "a")).refusal)
    with pytest.raises(Conflict, match='waits until job "a" succeeds'):
        cluster.adopt(batch("b", "a"), node="n")
    assert cluster.index == index
    end(cluster, "a")
    assert cluster.place(batch("b", "a")).allocations


def test_running_the_cause_again_revives_all_that_it_cancelled(cluster):
    run(cluster, batch("a"), batch("b", "a"), batch("c", "b"), batch("d", "c"))
    cluster.stop_job("d")
    end(cluster, "a", "failed")
    assert states(cluster, *"bcd") == ["cancelled"] * 3
    assert str(cluster.gate("c")) == 'job "b" was cancelled'
    cluster.retry_job("a")
    cluster.settle()
    assert states(cluster, *"abcd") == ["running", "pending", "pending", "cancelled"]
    for name in "abc":
        end(cluster, name)
    assert states(cluster, *"abcd") == [*["succeeded"] * 3, "cancelled"]


def test_a_gate_that_has_opened_stays_open_until_the_job_runs_again(cluster):
    run(cluster, batch("a"), batch("b", "a"))
    end(cluster, "a")
    run(cluster, batch("a", config={"v": 2}), batch("b", "a", priority=60))
    assert states(cluster, "a", "b") == ["running", "running"]
    end(cluster, "b")
    run(cluster, batch("b", "a", config={"v": 2}))
    assert states(cluster, "b") == ["pending"]
    end(cluster, "a")
    assert states(cluster, "b") == ["running"]


def test_a_graph_that_is_submitted_again_runs_again_in_order(cluster):
    for version in (1, 2):
        cluster.submit_all(batch(*each, config={"v": version}) for each in ("cb", "ba", "a"))
        cluster.settle()
        for name in "abc":
            assert [each for each in "abc" if live(cluster, each)] == [name]
            end(cluster, name)


def test_collection_never_changes_the_answer(cluster):
    run(cluster, batch("a"), batch("b"), batch("both", "a", "b"))
    end(cluster, "a")
    cluster.collect_garbage()
    assert cluster.find_job("a") is None
    run(cluster, batch("late", "a"), batch("never", After("a", outcome="failed")))
    end(cluster, "b")
    assert states(cluster, "both", "late", "never") == ["running", "running", "cancelled"]


def test_cancelled_jobs_are_kept_as_long_as_their_cause(cluster):
    run(cluster, batch("z"), batch("y", "z"), batch("x", "y"))
    end(cluster, "z", "failed")
    cluster.tag_version("z", "keep")
    assert cluster.collect_garbage().jobs == 0
    cluster.untag_version("z", "keep")
    assert cluster.collect_garbage().jobs == 3


def test_a_purge_keeps_an_outcome_and_a_new_job_takes_over_the_id(cluster):
    run(cluster, batch("a"), batch("b"), batch("c"), batch("ab", "a", "b"), batch("ac", "a", "c"))
    end(cluster, "a")
    cluster.stop_job("a", purge=True)
    end(cluster, "b")
    run(cluster, batch("a"))
    end(cluster, "c")
    assert states(cluster, "ab", "ac") == ["running", "pending"]


@pytest.mark.parametrize(
    ("jobs", "words"),
    [
        ([batch("x", "nobody")], 'there is no job "nobody"'),
        ([batch("x", "a", namespace="other")], 'no job "a" in namespace "other"'),
        ([batch("x", "x")], "names the job itself"),
        ([batch("x", "a", "a")], '"a"'),
        ([batch("x", After("a", outcome="done"))], "outcome"),
        ([batch("x", "web")], "is a service job"),
        ([batch("x", "template")], "only launches other jobs"),
        (
            [batch("x", "y"), batch("y", "x")],
            "makes a cycle: (x after y after x|y after x after y)",
        ),
        ([batch("b", "a", "c")], "makes a cycle: b after c after b"),
        ([batch("x", "c"), batch("b", "x")], "makes a cycle"),
        ([job("web", after=[After("a")])], "stop the job first"),
    ],
)
def test_what_could_never_be_waited_for_is_refused(cluster, jobs, words):
    cluster.apply_namespace(Namespace(name="other"))
    run(cluster, job("web"), batch("template", parameterized=Parameterized()))
    run(cluster, batch("a"), batch("b", "a"), batch("c", "b"))
    index = cluster.index
    with pytest.raises(InvalidJob, match=words):
        cluster.submit_all([batch("fine"), *jobs])
    assert cluster.index == index


def test_a_revert_cannot_close_a_cycle(cluster):
    run(cluster, batch("hold"), batch("a", "hold"), batch("b", "a"))
    run(cluster, batch("b", "hold"), batch("a", "b"))
    with pytest.raises(InvalidJob, match="makes a cycle: b after a after b"):
        cluster.revert_job("b", 0)


def test_each_launch_of_a_template_has_a_gate(cluster):
    run(cluster, batch("a"), batch("template", "a", parameterized=Parameterized()))
    child = cluster.dispatch("template").job.id
    cluster.settle()
    assert states(cluster, "template", child) == ["running", "pending"]
    end(cluster, "a")
    assert live(cluster, child)


def test_a_gate_opens_in_the_write_that_ends_its_cause(cluster):
    run(cluster, batch("a"), batch("b", "a"))
    index = cluster.index
    end(cluster, "a")
    assert live(cluster, "b")[0].create_index == index + 2


def test_a_long_chain_needs_no_recursion(clock):
    with Cluster.open(":memory:", clock=clock) as cluster:
        chain = [batch("j0"), *(batch(f"j{n}", f"j{n - 1}") for n in range(1, 1200))]
        assert cluster.submit_all(chain[::-1])[0].job.id == "j1199"
        with pytest.raises(InvalidJob, match=r"j0 after j1199 after .* \.\.\. after"):
            cluster.submit(batch("j0", "j1199"))
        cluster.stop_job("j0")
        cluster.settle()
        assert states(cluster, "j1199") == ["cancelled"]
        clock.advance(timedelta(days=3))
        assert cluster.collect_garbage(force=False).jobs == 1200
