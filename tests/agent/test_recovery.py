"""Tasks outlive their agent, and none runs twice. `faults/test_agent_kills.py` kills at random."""

import os
import shutil
import signal
import subprocess
import threading
import time
from datetime import timedelta

import pytest

from steppe.agent import Agent, runner
from steppe.agent.supervisor import processes
from steppe.agent.supervisor.record import TaskAttempt, note, open_record
from steppe.structs import Conflict, DisconnectStrategy, Report, SteppeError, StoreError
from support.agents import FOR_EVER, NODE, is_alive, job, task, until

ON_A_WORD = "mkfifo in; echo $$; read code < in; echo $code; exit $code"


class Line:
    """A way to the cluster that can be cut."""

    def __init__(self, cluster):
        self._cluster, self.is_cut = cluster, threading.Event()

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = (
                None
                if self.is_cut.is_set()
                else getattr(self._cluster, name)(*arguments, **options)
            )
            if self.is_cut.is_set():
                raise StoreError("the line is cut")
            return result

        return call


@pytest.mark.parametrize("ends_meanwhile", [False, True])
def test_the_next_agent_takes_a_task_over(rig, ends_meanwhile):
    (pid,) = rig.pids(alloc := rig.submit(job(task(ON_A_WORD))))
    rig.stop()
    assert is_alive(pid)
    if not ends_meanwhile:
        rig.start()
    (rig.home(alloc) / "in").write_text("5\n")
    if ends_meanwhile:
        until(lambda: not is_alive(pid))
        rig.start()
    assert rig.ended(alloc).task_states["main"].exit_code == 5
    assert rig.output(alloc) == f"{pid}\n5\n"


def test_a_report_is_retried(idle):
    rig = idle.start(line := Line(idle.cluster))
    (pid,) = rig.pids(alloc := rig.submit(job(task(ON_A_WORD))))
    line.is_cut.set()
    (rig.home(alloc) / "in").write_text("5\n")
    until(lambda: not is_alive(pid))
    line.is_cut.clear()
    assert rig.ended(alloc).task_states["main"].exit_code == 5


@pytest.mark.parametrize("is_restarted", [False, True])
def test_what_was_given_up_is_ended_before_anything_starts(idle, is_restarted):
    rig = idle.start(line := Line(idle.cluster), node={"heartbeat_ttl": "1h"})
    deaf = task(f"trap '' TERM; echo $$; {FOR_EVER}", kill_timeout=timedelta(seconds=0.3))
    (pid,) = rig.pids(lost := rig.running(rig.submit(job(deaf))))
    rig.stop() if is_restarted else line.is_cut.set()
    rig.cluster.set_node_status("a", "down")
    assert rig.ended(lost).client_status == "lost"
    rig.cluster.set_node_status("a", "ready")
    alloc = rig.submit(job(task(f"test ! -e /proc/{pid}"), id="next"))
    rig.start() if is_restarted else line.is_cut.clear()
    assert rig.ended(alloc).client_status == "complete"


def test_nothing_starts_once_the_ttl_has_passed_unheard(rig, monkeypatch):
    rig.run(job(task("true"), id="first"))
    real = runner.uptime
    monkeypatch.setattr(runner, "uptime", lambda: real() + 3600)
    alloc = rig.when(rig.submit(job(task("true"))), lambda now: now.task_states)
    assert alloc.client_status == "pending"
    assert "may have given up" in alloc.task_states["main"].message


def test_work_that_may_wait_is_taken_back_and_other_work_stops_by_itself(idle):
    rig = idle.start(line := Line(idle.cluster), node={"heartbeat_ttl": "1s"})
    main, hour = task(f"echo $$; {FOR_EVER}"), timedelta(hours=1)
    waits = DisconnectStrategy(lost_after=hour, replace=False)
    stops = DisconnectStrategy(stop_on_client_after=timedelta(seconds=1))
    (kept,) = rig.pids(alloc := rig.submit(job(main, type="service", disconnect=waits)))
    (ended,) = rig.pids(rig.submit(job(main, type="service", disconnect=stops, id="other")))
    rig.running(alloc)
    line.is_cut.set()
    rig.when(alloc, lambda now: now.client_status == "unknown")
    until(lambda: not is_alive(ended))
    line.is_cut.clear()
    rig.running(alloc)
    until(lambda: rig.cluster.node("a").status == "ready")
    assert is_alive(kept)


@pytest.mark.parametrize("is_away", [False, True])
def test_a_killed_supervisor_leaves_no_process(rig, is_away):
    script = "echo $PPID $$ $(setsid sleep 60 >/dev/null & echo $!); exec env -i sleep 60"
    supervisor, *pids = rig.pids(alloc := rig.submit(job(task(script))))
    rig.running(alloc)
    if is_away:
        rig.stop()
    os.kill(supervisor, signal.SIGKILL)
    if is_away:
        rig.start()
    assert rig.ended(alloc).task_states["main"].message == "lost: its supervisor was killed"
    assert not any(map(is_alive, pids))
    assert rig.run(job(task("true"), id="next")).client_status == "complete"


def test_a_killed_spawner_and_idle_supervisor_are_replaced(rig):
    (supervisor,) = rig.pids(rig.run(job(task("echo $PPID"))))
    for pid in (processes.look_at(supervisor).parent, supervisor):
        os.kill(pid, signal.SIGKILL)
    assert rig.run(job(task("true"), id="next")).client_status == "complete"


@pytest.mark.parametrize(("boot", "words"), [("other", "restarted"), (None, "was killed")])
def test_a_later_process_with_a_recorded_id_is_left_alone(rig, boot, words):
    rig.stop()
    alloc, before = rig.submit(job(task("echo ran"))), processes.this_tick() - 1
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        known = {"pid": stranger.pid, "tick": 2**40 if boot else before}
        attempt = TaskAttempt(alloc.id, "main", 0, "s", time.time(), **known)
        (folder := rig.home(alloc).parent).mkdir()
        note(record := open_record(folder), attempt._replace(boot=boot or processes.this_boot()))
        os.write(record, b'\n{"cut short')
        os.close(record)
        state = rig.start().ended(alloc).task_states["main"]
        assert stranger.poll() is None
        stranger.kill()
    assert state.failed
    assert words in state.message
    assert rig.output(alloc) == ""


def test_work_from_before_a_reboot_is_not_started_on_trust(rig, monkeypatch):
    """Its record may have been lost with the power."""
    rig.stop()
    alloc, booted, real = rig.submit(job(task("true"))), runner.uptime(), runner.uptime
    monkeypatch.setattr(runner, "uptime", lambda: real() - booted)
    assert "may have begun before" in rig.start().ended(alloc).task_states["main"].message


def test_work_whose_record_is_gone_is_not_started_again(rig):
    (pid,) = rig.pids(alloc := rig.running(rig.submit(job(task(ON_A_WORD)))))
    rig.stop()
    (rig.home(alloc) / "in").write_text("0\n")
    until(lambda: not (is_alive(pid) or any((rig.folder / "agent/supervisors").iterdir())))
    shutil.rmtree(rig.home(alloc).parent)
    assert "has no record of it" in rig.start().ended(alloc).task_states["main"].message


def test_a_purged_node_is_registered_again(idle):
    rig = idle.start(node={"heartbeat_ttl": "1s"})
    (pid,) = rig.pids(rig.submit(job(task(f"echo $$; {FOR_EVER}"))))
    with rig.cluster.batch():
        rig.cluster.purge_node("a")
        rig.cluster.settle()
    until(lambda: rig.cluster.nodes() and not is_alive(pid))


def test_a_folder_and_a_node_have_one_agent_each(rig, folder):
    with pytest.raises(Conflict, match="another agent is using"):
        Agent(rig.cluster, folder / "agent", node=NODE | {"name": "b"})
    with pytest.raises(Conflict, match="is served by another agent"):
        Agent(rig.cluster, folder / "other", node=NODE).run()
    assert rig.run(job(task("true"))).client_status == "complete"


def test_a_folder_that_others_can_change_is_refused(cluster, folder):
    folder.chmod(0o777)
    with pytest.raises(SteppeError, match="another account can change"):
        Agent(cluster, folder)


def test_adopted_work_is_left_alone(rig):
    adopted = rig.cluster.adopt(job(task("echo ran")), node="a")
    rig.run(job(task("true"), id="next"))
    assert rig.cluster.allocation(adopted.id) == adopted
    rig.cluster.report([Report(adopted.id, "complete")])
