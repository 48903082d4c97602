import json
import os
import select
import signal
from datetime import timedelta

import pytest
from attrs import evolve

from steppe.control import Cluster, ManualClock
from steppe.structs import (
    DeviceRequest,
    Job,
    Lifecycle,
    Network,
    Parameterized,
    Port,
    Report,
    Resources,
    SchedulerConfig,
    Task,
    TaskGroup,
    UpdateStrategy,
    nodes_from_entries,
)

NODE = {"name": "a", "cpu": 1000, "memory": 4096, "disk": 9000, "heartbeat_ttl": "60s"}
NODE["attributes"] = {"os.signals": "SIGUSR1"}
NODE["devices"] = [{"vendor": "nvidia", "type": "gpu", "name": "T4", "ids": ["GPU-a", "GPU-b"]}]
DEAF = "signal.signal(signal.SIGTERM, signal.SIG_IGN)"


class Rig:
    def __init__(self, cluster, clock, folder, executor_class):
        self.cluster, self.clock, self.folder = cluster, clock, folder
        (node,) = cluster.register_nodes(nodes_from_entries([NODE]))
        self.executor = executor_class(cluster, node, folder, clock.now)

    def step(self, seconds=0):
        self.clock.advance(timedelta(seconds=seconds))
        self.cluster.settle()
        self.executor.step()

    def run(self, job):
        """Submit it, and return the node's newest allocation."""
        self.cluster.submit(job)
        self.step()
        return self.newest()

    def newest(self):
        return self.cluster.node_allocations("a")[-1]

    def status(self, alloc):
        return self.cluster.allocation(alloc.id).client_status

    def state(self, alloc, task="main"):
        return self.cluster.allocation(alloc.id).task_states[task]

    def output(self, alloc, name="stdout"):
        return (self.folder / alloc.id / "main" / name).read_text()


@pytest.fixture
def rig(tmp_path, executor_class):
    clock = ManualClock()
    with Cluster.open(":memory:", clock=clock, seed=1) as cluster:
        made = Rig(cluster, clock, tmp_path / "allocs", executor_class)
        yield made
        made.executor.close()
        assert not cluster.check()


def job(*tasks, id="work", type="service", priority=50, **group):
    groups = [TaskGroup(name="g", tasks=tasks, **group)]
    return Job(id=id, type=type, priority=priority, groups=groups)


def test_batch_work_succeeds_with_its_arguments_and_environment(rig, children, monkeypatch):
    monkeypatch.setenv("OUR_SECRET", "x")
    task = children.task(
        "import json; print(json.dumps([sys.argv[1:], dict(os.environ), os.getcwd()]))\n"
        "print('oh', file=sys.stderr)",
        args=["two words; $HOME *", "${URL}", "${unknown}", 3],
        env={"URL": "http://${NOMAD_ADDR_http}"},
        meta={"who": "task"},
    )
    meta, networks = {"who": "group", "team": "x"}, [Network(ports=[Port("http", static=8080)])]
    alloc = rig.run(job(task, type="batch", meta=meta, networks=networks))
    assert alloc.client_status == "running"
    children.wait(alloc)
    rig.step()

    assert (rig.status(alloc), rig.state(alloc).exit_code) == ("complete", 0)
    assert rig.cluster.job("work").status == "dead"
    args, env, cwd = json.loads(rig.output(alloc))
    assert args == ["two words; $HOME *", "http://192.0.2.1:8080", "${unknown}", "3"]
    names = ["ALLOC_ID", "ALLOC_INDEX", "JOB_ID", "PORT_http", "META_who", "META_team"]
    assert [env[f"NOMAD_{each}"] for each in names] == [alloc.id, "0", "work", "8080", "task", "x"]
    assert "OUR_SECRET" not in env
    assert cwd == str(rig.folder / alloc.id / "main")
    assert rig.output(alloc, "stderr") == "oh\n"


@pytest.mark.parametrize(
    ("devices", "seen"),
    [([DeviceRequest("gpu", millicores=250)], ["GPU-a", "0.25"]), ([], ["", "${GPU_PORTION}"])],
)
def test_a_task_sees_only_the_cards_that_it_holds(rig, children, devices, seen):
    task = children.task(
        "import json; print(json.dumps([os.environ['CUDA_VISIBLE_DEVICES'], os.environ['PART']]))",
        env={"CUDA_VISIBLE_DEVICES": "GPU-b", "PART": "${GPU_PORTION}"},
        resources=Resources(devices=devices),
    )
    alloc = rig.run(job(task, type="batch"))
    children.wait(alloc)
    assert json.loads(rig.output(alloc)) == seen


def test_a_task_is_stopped_with_its_kill_signal(rig, children):
    alloc = rig.run(job(children.task(extra={"KillSignal": "SIGUSR1"})))
    children.pid(alloc)
    rig.cluster.stop_job("work")
    rig.step()
    children.wait(alloc)
    rig.step()
    assert rig.state(alloc).exit_code == -signal.SIGUSR1


def test_work_is_complete_once_its_max_run_duration_is_up(rig, children):
    alloc = rig.run(job(children.task(), type="batch", extra={"MaxRunDuration": 20 * 10**9}))
    children.pid(alloc)
    rig.step(19)
    assert rig.state(alloc).message == ""
    rig.step(1)
    children.wait(alloc)
    rig.step()
    assert (rig.status(alloc), rig.state(alloc).exit_code) == ("complete", -signal.SIGTERM)


def test_a_failure_is_rescheduled_after_its_delay(rig, children):
    first = rig.run(job(children.task("sys.exit(3)"), type="batch"))
    children.wait(first)
    rig.step()
    assert (rig.status(first), rig.state(first).exit_code) == ("failed", 3)
    rig.step(3)
    assert (rig.newest().id, rig.cluster.job("work").status) == (first.id, "pending")
    rig.step(2)
    assert rig.newest().previous_allocation == first.id
    assert children.pid(rig.newest()) != children.pid(first)


def test_a_service_that_exits_has_failed(rig, children):
    alloc = rig.run(job(children.task("pass")))
    children.wait(alloc)
    rig.step()
    assert (rig.status(alloc), rig.state(alloc).exit_code) == ("failed", 0)


def test_a_rolling_update_replaces_one_at_a_time(rig, children):
    rig.run(job(children.task(), count=2))
    rig.step(10)
    old = rig.cluster.allocations("work")
    assert [each.healthy for each in old] == [True, True]
    assert all(map(children.pid, old))

    rig.cluster.submit(job(children.task(env={"VERSION": "2"}), count=2))
    for left in (1, 0):
        rig.step()
        new = rig.newest()
        children.wait(rig.cluster.allocation(new.previous_allocation))
        rig.step(9)
        assert rig.status(new) == "running"
        assert rig.newest().healthy is None
        assert [rig.status(each) for each in old].count("running") == left
        rig.step(1)
        assert rig.newest().healthy
    rig.step()
    assert [rig.status(each) for each in old] == ["complete", "complete"]
    assert rig.cluster.deployment(new.deployment_id).status == "successful"


def test_an_update_in_place_is_judged_again_and_keeps_its_process(rig, children):
    alloc = rig.run(job(children.task()))
    rig.step(10)
    rig.run(job(children.task(), update=UpdateStrategy(min_healthy_time=timedelta(seconds=20))))
    rig.step(19)
    assert (rig.newest().id, rig.newest().healthy) == (alloc.id, None)
    rig.step(1)
    assert rig.newest().healthy
    assert rig.state(alloc) == alloc.task_states["main"]


def test_manual_health_is_left_to_the_operator(rig, children):
    rig.run(job(children.task(), update=UpdateStrategy(health_check="manual")))
    rig.step(30)
    assert rig.newest().healthy is None


def test_a_task_that_ignores_sigterm_is_killed_after_its_timeout(rig, children):
    alloc = rig.run(job(children.task(before=DEAF, kill_timeout=timedelta(seconds=7))))
    children.pid(alloc)
    rig.cluster.stop_job("work")
    rig.step()
    rig.step(6)
    rig.step()
    assert rig.status(alloc) == "running"
    rig.step(1)
    children.wait(alloc)
    rig.step()
    assert (rig.status(alloc), rig.state(alloc).exit_code) == ("complete", -signal.SIGKILL)


@pytest.mark.parametrize("stopped", [True, False], ids=["stopped", "exits by itself"])
def test_a_tasks_children_end_with_it(rig, children, tmp_path, stopped):
    os.mkfifo(path := tmp_path / "held")
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as held:
        fork = f"{DEAF}; held = open({str(path)!r}, 'w')\n"
        fork += "if not os.fork(): signal.alarm(30); signal.pause()\n"
        fork += "signal.signal(signal.SIGTERM, signal.SIG_DFL)"
        alloc = rig.run(job(children.task("signal.pause()" if stopped else "", before=fork)))
        children.pid(alloc)
        if stopped:
            rig.cluster.stop_job("work")
            rig.step()
        children.wait(alloc)
        rig.step()
        assert select.select([held], [], [], 10)[0], "the child still holds the pipe open"


def test_a_preemptor_starts_only_after_its_victim_has_ended(rig, children):
    rig.cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    large = Resources(cpu=800)
    victim = rig.run(job(children.task(before=DEAF, resources=large), id="low", priority=10))
    children.pid(victim)
    urgent = rig.run(job(children.task(resources=large), id="high", priority=90))
    assert urgent.waits_for == (victim.id,)
    rig.step(5)
    assert rig.status(urgent) == "pending"
    assert not (rig.folder / urgent.id).exists()
    children.wait(victim)
    rig.step()
    rig.step()
    assert (rig.status(victim), rig.status(urgent)) == ("complete", "running")


def test_one_that_is_stopped_before_it_starts_is_never_run(rig, children):
    rig.cluster.submit(job(children.task()))
    rig.cluster.settle()
    rig.cluster.stop_job("work")
    rig.step()
    assert rig.newest().client_status == "complete"
    assert not rig.folder.exists()


@pytest.mark.parametrize("file", ["in/put", "/in/put"])
def test_a_dispatch_payload_is_written_for_the_task(rig, children, file):
    read = "print(open(os.environ['NOMAD_TASK_DIR'] + '/in/put').read())"
    task = children.task(read, extra={"DispatchPayload": {"File": file}})
    rig.cluster.submit(evolve(job(task, type="batch"), parameterized=Parameterized()))
    rig.cluster.dispatch("work", payload=b"an order")
    rig.step()
    children.wait(rig.newest())
    assert rig.output(rig.newest()) == "an order\n"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"config": {"command": "/no/such/program"}}, "No such file"),
        ({"config": {}}, "needs a command"),
        ({"config": {"command": "true", "args": "-x"}}, "must be a list"),
        ({"config": {"command": "true", "args": ["\0"]}}, "null byte"),
        ({"config": {"command": "true", "work_dir": "/"}}, "config.work_dir"),
        ({"name": ".."}, "leads out"),
        ({"user": "nobody"}, "user"),
        ({"extra": {"Templates": [{"EmbeddedTmpl": "x", "DestPath": "y"}]}}, "Templates"),
    ],
)
def test_what_cannot_be_run_fails_with_a_message(rig, fields, words):
    task = evolve(Task(name="main", driver="raw_exec", config={"command": "true"}), **fields)
    alloc = rig.run(job(task))
    assert alloc.client_status == "failed"
    assert words in rig.state(alloc, task.name).message


def test_a_refused_task_keeps_its_whole_group_from_starting(rig, children):
    alloc = rig.run(job(children.task(), children.task(name="x", lifecycle=Lifecycle("prestart"))))
    assert "lifecycle" in rig.state(alloc).message
    assert not rig.folder.exists()


def test_a_failed_task_stops_the_others(rig, children):
    alloc = rig.run(job(children.task(), Task(name="broken", driver="raw_exec")))
    children.pid(alloc)
    rig.step()
    children.wait(alloc)
    rig.step()
    assert (rig.status(alloc), rig.state(alloc).exit_code) == ("failed", -signal.SIGTERM)


@pytest.mark.parametrize("reported", [True, False], ids=["reported", "crash before the report"])
def test_what_an_earlier_executor_started_is_not_started_again(rig, children, reported):
    rig.cluster.submit(job(children.task()))
    rig.cluster.settle()
    alloc = rig.newest()
    if reported:
        rig.cluster.report([Report(alloc.id, "running")])
    else:
        (rig.folder / alloc.id).mkdir(parents=True)
    rig.step()
    assert rig.status(alloc) == "failed"
    assert "earlier executor" in rig.state(alloc).message
    assert not (rig.folder / alloc.id / "main").exists()


def test_heartbeats_keep_the_node_up_and_little_else_is_written(rig, children):
    alloc = rig.run(job(children.task(), type="batch"))
    rig.step()
    index = rig.cluster.index
    for _ in range(10):
        rig.step(20)
    assert (rig.cluster.node("a").status, rig.status(alloc)) == ("ready", "running")
    assert rig.cluster.commits(index) == []


def test_work_that_was_lost_in_a_silence_is_ended_before_its_replacement_starts(rig, children):
    alloc = rig.run(job(children.task(before=DEAF)))
    children.pid(alloc)
    rig.step(61)
    rig.step(5)
    assert rig.newest().client_status == "pending"
    children.wait(alloc)
    rig.step()
    assert (rig.status(alloc), rig.newest().client_status) == ("lost", "running")


def test_closing_ends_every_process_and_says_so(rig, children):
    alloc = rig.run(job(children.task(before=DEAF, kill_timeout=timedelta(0)), type="batch"))
    children.pid(alloc)
    rig.executor.close()
    assert (rig.status(alloc), rig.state(alloc).exit_code) == ("failed", -signal.SIGKILL)
    assert rig.cluster.node("a").status == "down"
