"""Resources that nodes count by name."""

import pytest
from attrs import evolve

from steppe import mock
from steppe.jobspec import parse_job
from steppe.structs import Conflict, InvalidJob, Lifecycle, job_from_api, validate_job
from support.placement import add_nodes, admitted, configure, group, homes, job, refusals, run, task


@pytest.fixture
def harness(harness):
    add_nodes(harness, a={}, b={"named": {"cad": 5, "fpga": 1}}, c={"named": {"cad": 2}})
    return harness


def needing(copies=1, priority=50, **named):
    return job(group(count=copies, cpu=10, named=named), type="batch", priority=priority)


@pytest.mark.parametrize(
    ("named", "passing"),
    [({"cad": 2}, "bc"), ({"cad": 3}, "b"), ({"cad": 1, "fpga": 1}, "b"), ({"other": 1}, "")],
)
def test_a_node_needs_enough_of_each(harness, named, passing):
    assert admitted(harness, group(named=named)) == passing


def test_what_is_taken_is_explained_and_given_on_when_it_is_freed(harness):
    held = run(harness, needing(3, cad=2))
    assert sorted(homes(held)) == ["b", "b", "c"]
    assert refusals(harness, late := needing(cad=2)) == {
        "missing resource cad": 1,
        "resource cad": 2,
    }
    assert "wants 2 cad; the closest, b, has 1 of 5 free" in str(harness.cluster.explain(late.id))
    harness.report(held[:1], "complete")
    harness.settle()
    assert homes(harness.allocs(late)) == homes(held[:1])


@pytest.mark.parametrize(("lifecycle", "passing"), [(None, "b"), (Lifecycle("prestart"), "bc")])
def test_only_tasks_that_run_together_add_up(harness, lifecycle, passing):
    tasks = [task("x", named={"cad": 2}), task("y", lifecycle, named={"cad": 2})]
    assert admitted(harness, group(tasks=tasks)) == passing


def test_preemption_frees_no_more_than_is_needed(harness):
    configure(harness, preempt_batch=True)
    run(harness, needing(priority=10, cad=1, fpga=1))
    (large,) = run(harness, needing(priority=10, cad=4))
    (urgent,) = run(harness, needing(priority=90, cad=3))
    assert urgent.preempted_allocations == urgent.waits_for == (large.id,)


def test_another_amount_is_a_destructive_update(harness):
    (old,) = run(harness, asked := needing(cad=4))
    (new,) = run(harness, mock.with_resources(asked, named={"cad": 5}))
    assert (new.resources.tasks["app"].named, new.waits_for) == ({"cad": 5}, (old.id,))


def test_a_node_cannot_give_up_what_is_in_use(harness):
    run(harness, needing(cad=4))
    with pytest.raises(Conflict, match="resource cad: 4 in use, 3 offered"):
        harness.cluster.register_nodes([evolve(harness.cluster.node("b"), named={"cad": 3})])


def read(asks):
    text = f'job "j" {{\ntask "t" {{\ndriver = "exec"\nresources {{\n{asks}\n}}\n}}\n}}'
    return job_from_api(parse_job(text))


@pytest.mark.parametrize("text", ["named { Cad = 2 }", 'named = { "Cad" = 2 }'])
def test_a_job_file_gives_them_as_a_block_or_a_map(text):
    assert read(text).groups[0].tasks[0].resources.named == {"Cad": 2}


@pytest.mark.parametrize("text", ["named { cad = 0 }", 'named = { "two words" = 1 }'])
def test_a_bad_name_or_amount_is_refused(text):
    with pytest.raises(InvalidJob, match=r"resources\.named"):
        validate_job(read(text))


def test_the_applier_refuses_the_second_of_two_plans_for_the_same_licences(harness):
    worker = harness.cluster._worker
    evaluations = [harness.cluster.submit(needing(cad=3)).evaluation for _ in range(2)]
    with worker.engine.snapshot() as snapshot:
        now = harness.clock.now()
        plans = [worker.propose(worker.context(snapshot, each, now)) for each in evaluations]
    with worker.engine.transaction() as tx:
        outcomes = [worker.apply(tx, plan).rejections for plan in plans]
    assert outcomes == [{}, {"b": "resource cad exhausted"}]
