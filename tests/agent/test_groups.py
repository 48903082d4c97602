"""The order of a group's tasks, restarts, health, and waiting for others."""

from datetime import timedelta

import pytest
from attrs import evolve

from steppe.agent.supervisor.record import TaskAttempt
from steppe.agent.task_run import TaskRun
from steppe.structs import Lifecycle, Resources, RestartPolicy, SchedulerConfig, UpdateStrategy
from support.agents import FOR_EVER, is_alive, job, task, until

AT_ONCE = timedelta(0)
SOON = UpdateStrategy(min_healthy_time=timedelta(seconds=0.1))


def noting(word):
    return f"echo {word} >> $NOMAD_ALLOC_DIR/order"


def once_noted(word):
    return f"until grep -qs {word} $NOMAD_ALLOC_DIR/order; do sleep 0.01; done"


def noted(rig, alloc):
    return (rig.home(alloc, "alloc") / "order").read_text().split()


def test_tasks_run_in_the_order_of_their_lifecycle(rig):
    side = f"trap '{noting('side-end')}; exit' TERM; {noting('side-up')}; sleep 60 & wait"
    tasks = [
        task(noting("last"), "last", lifecycle=Lifecycle("poststop")),
        task(f"{noting('main')}; {once_noted('post')}"),
        task(f"{once_noted('main')}; {noting('post')}", "post", lifecycle=Lifecycle("poststart")),
        task(side, "side", lifecycle=Lifecycle("prestart", sidecar=True)),
        task(f"{once_noted('side-up')}; {noting('pre')}", "pre", lifecycle=Lifecycle("prestart")),
    ]
    alloc = rig.run(job(*tasks))
    assert alloc.client_status == "complete"
    assert noted(rig, alloc) == ["side-up", "pre", "main", "post", "side-end", "last"]


def test_after_a_failed_prestart_only_poststop_runs(rig):
    first = task("exit 1", "pre", lifecycle=Lifecycle("prestart"))
    last = task(noting("last"), "last", lifecycle=Lifecycle("poststop"))
    alloc = rig.run(job(first, task(noting("main")), last))
    assert (alloc.client_status, noted(rig, alloc)) == ("failed", ["last"])
    assert alloc.task_states["main"].message == 'stopped, as the task "pre" has failed'


@pytest.mark.parametrize(
    ("ending", "status"), [(task("true", leader=True), "complete"), (task("false"), "failed")]
)
def test_a_leaders_end_or_a_failure_stops_the_others(rig, ending, status):
    alloc = rig.run(job(ending, task(FOR_EVER, "other")))
    assert (alloc.client_status, alloc.task_states["other"].failed) == (status, False)


@pytest.mark.parametrize(("kind", "script"), [("batch", "exit 2"), ("service", "true")])
def test_a_task_is_restarted_in_place_by_its_policy(rig, kind, script):
    twice = RestartPolicy(attempts=2, delay=AT_ONCE)
    alloc = rig.run(job(task(f"echo try; {script}", restart=twice), type=kind))
    assert (alloc.client_status, rig.output(alloc)) == ("failed", "try\n" * 3)
    assert alloc.task_states["main"].message.endswith("restarted 2x")


@pytest.mark.parametrize(
    ("mode", "starts", "then"),
    [
        ("fail", [0, 20], None),
        ("delay", [0, 20], 120),
        ("fail", [0, 20, 200], None),
        ("fail", [0], 111),
        ("fail", [0, -200], 111),
    ],
)
def test_restarts_are_counted_within_their_interval(mode, starts, then):
    spans = {"interval": timedelta(seconds=100), "delay": timedelta(seconds=1)}
    run = TaskRun(task("", restart=RestartPolicy(attempts=1, mode=mode, **spans)), is_batch=True)
    for number, start in enumerate(starts):
        run.learn(TaskAttempt("a", "main", number, "s", start, finished=110, code=1))
    assert (run.start_at, run.failed) == (then, then is None)


def test_a_rolling_update_goes_by_the_agents_verdicts(rig):
    first = rig.submit(job(task(f"echo $$; {FOR_EVER}"), type="service", count=2, update=SOON))
    (old,) = rig.pids(first)
    until(lambda: rig.cluster.latest_deployment("work").status == "successful")
    rig.cluster.submit(job(task(FOR_EVER), type="service", count=2, update=SOON))
    until(lambda: rig.cluster.job("work").stable)
    assert not is_alive(old)
    assert [each.healthy for each in rig.allocs() if each.job.version == 1] == [True, True]


def test_an_update_in_place_is_judged_again_and_keeps_its_process(rig):
    service = job(task(f"echo $$; {FOR_EVER}"), type="service", update=SOON)
    (pid,) = rig.pids(alloc := rig.submit(service))
    until(lambda: rig.cluster.job("work").stable)
    rig.cluster.submit(evolve(service, priority=60))
    rig.when(alloc, lambda now: now.job.version == 1 and now.healthy)
    assert is_alive(pid)


def test_one_that_does_not_come_up_by_its_deadline_is_unhealthy(rig):
    update = evolve(SOON, healthy_deadline=timedelta(seconds=0.3))
    stuck = task(FOR_EVER, "pre", lifecycle=Lifecycle("prestart"))
    alloc = rig.submit(job(stuck, task(FOR_EVER), type="service", update=update))
    assert rig.when(alloc, lambda now: now.healthy is not None).healthy is False


def test_manual_health_is_left_to_the_operator(rig):
    manual = UpdateStrategy(health_check="manual", min_healthy_time=AT_ONCE)
    alloc = rig.submit(job(task(FOR_EVER), type="service", update=manual))
    assert rig.running(alloc).healthy is None


def test_a_preemptor_starts_only_after_its_victim_has_ended(rig):
    rig.cluster.set_scheduler_config(SchedulerConfig(preempt_batch=True))
    whole = {"resources": Resources(memory=8000), "kill_timeout": timedelta(seconds=0.3)}
    (pid,) = rig.pids(
        rig.submit(job(task(f"trap '' TERM; echo $$; {FOR_EVER}", **whole), id="low"))
    )
    alloc = rig.run(job(task(f"test ! -e /proc/{pid}", **whole), job={"priority": 90}))
    assert alloc.waits_for
    assert alloc.client_status == "complete"


def test_one_that_is_stopped_before_it_starts_is_never_run(rig):
    rig.stop()
    alloc = rig.submit(
        job(task("echo ran"), task("echo ran", "z", lifecycle=Lifecycle("poststop")))
    )
    rig.cluster.stop_job("work")
    rig.when(alloc, lambda now: now.terminal)
    assert rig.start().ended(alloc).client_status == "complete"
    assert not rig.home(alloc).parent.exists()
    assert rig.output(alloc, follow=True) == ""
