"""What one task is given, and how it ends."""

import os
import subprocess
import sys
from datetime import timedelta

import pytest

from steppe.agent.alloc_run import AllocRun
from steppe.agent.supervisor.record import TaskAttempt
from steppe.structs import (
    DeviceRequest,
    HostVolume,
    Network,
    Parameterized,
    Port,
    Resources,
    VolumeRequest,
    nodes_from_entries,
)
from steppe.structs.agents import Assignment
from support.agents import FOR_EVER, NODE, is_alive, job, task, until

CARDS = [{"vendor": "nvidia", "type": "gpu", "name": "T4", "ids": ["GPU-a", "GPU-b"]}]


def test_its_output_and_exit_code_arrive(rig):
    alloc = rig.run(job(task("echo out; echo err >/dev/stderr; exit 3")))
    state = alloc.task_states["main"]
    assert (alloc.client_status, state.exit_code, state.message) == ("failed", 3, "exited with 3")
    assert state.started_at <= state.finished_at
    assert (rig.output(alloc), rig.output(alloc, stderr=True)) == ("out\n", "err\n")


def test_it_gets_nomads_variables_its_cards_and_nothing_of_the_agents(idle, monkeypatch):
    monkeypatch.setenv("STEPPE_TOKEN", "secret")
    rig = idle.start(node={"devices": CARDS, "meta": {"rack": "r1"}})
    own = {"WHERE": "${meta.rack} ${NOMAD_JOB_ID} ${unknown}", "CUDA_VISIBLE_DEVICES": "all"}
    asks = Resources(devices=[DeviceRequest("gpu")])
    script = "cat /proc/$PPID/environ; env; echo DIR=$(pwd); echo FILES=$(ls /proc/self/fd)"
    main = task(script, env=own, resources=asks, meta={"my-key": "v"})
    alloc = rig.run(job(main, networks=[Network(ports=[Port("http")])]))
    env = dict(each.split("=", 1) for each in rig.output(alloc).splitlines())
    assert "secret" not in rig.output(alloc)
    assert env["WHERE"] == "r1 work ${unknown}"
    assert env["CUDA_VISIBLE_DEVICES"] == "GPU-a"
    assert env["NOMAD_ADDR_http"] == f"127.0.0.1:{alloc.resources.ports[0].value}"
    assert (env["NOMAD_META_my_key"], env["NOMAD_ALLOC_INDEX"]) == ("v", "0")
    assert (env["DIR"], env["NOMAD_TASK_DIR"]) == (str(rig.home(alloc)), f"{env['DIR']}/local")
    assert env["FILES"] == "0 1 2 3"


@pytest.mark.parametrize(("fills", "shown"), [(True, "main"), (False, "${NOMAD_TASK_NAME}")])
def test_arguments_are_filled_in_unless_that_is_turned_off(rig, fills, shown):
    config = {"command": "echo", "args": ["${NOMAD_TASK_NAME}", 7, "é"], "interpolate": fills}
    assert rig.output(rig.run(job(task("", config=config)))) == f"{shown} 7 é\n"


def test_it_works_in_its_work_dir(rig):
    alloc = rig.run(job(task("", config={"command": "pwd", "work_dir": "/usr"})))
    assert rig.output(alloc) == "/usr\n"
    config = {"command": "pwd", "work_dir": "/missing", "work_dir_optional": True}
    alloc = rig.run(job(task("", config=config), id="other"))
    assert rig.output(alloc) == f"{rig.home(alloc)}\n"


def test_what_cannot_start_says_why_and_is_not_restarted(rig, folder):
    (script := folder / "go.sh").write_text("echo hi\n")
    script.chmod(0o755)
    cases = [
        ({"command": "no-such"}, 127, 'cannot run "no-such": No such file or directory'),
        ({"command": "echo hi"}, 127, "sh -c"),
        ({"command": "go.sh", "work_dir": str(folder)}, 127, "write ./go.sh"),
        ({"command": str(script)}, 126, "#!/bin/sh"),
        ({"command": "/etc/passwd"}, 126, "Permission denied"),
        ({"command": "pwd", "work_dir": "/missing"}, 126, 'cannot work in "/missing"'),
        ({"command": "echo", "args": ["\0"]}, 126, "null byte"),
        ({"command": "echo", "args": "word"}, None, '"args" in its config must be a list'),
        ({"command": "echo", "image": "x"}, None, 'its config has "image"'),
        ({}, None, 'needs a "command"'),
    ]
    for number, (config, code, words) in enumerate(cases):
        alloc = rig.run(job(task("", config=config, restart=None), id=f"j{number}"))
        assert (alloc.client_status, alloc.task_states["main"].exit_code) == ("failed", code)
        assert words in alloc.task_states["main"].message


@pytest.mark.parametrize("name", ["..", "logs", "record"])
def test_no_name_takes_it_out_of_its_own_folder(rig, name):
    alloc = rig.run(job(task("pwd", name)))
    assert rig.output(alloc, name) == f"{rig.home(alloc, '_' + name)}\n"


def test_a_payload_is_written_for_it(rig):
    main = task("cat local/in/data", extra={"DispatchPayload": {"File": "in/data"}})
    rig.cluster.submit(job(main, job={"parameterized": Parameterized()}))
    child = rig.cluster.dispatch("work", payload=b"given").job
    assert rig.output(rig.ended(until(lambda: rig.allocs(child.id))[0])) == "given"


def test_host_volumes_appear_in_its_folder(idle, folder):
    for name in ("static", "dynamic"):
        (folder / name).write_text(f"{name}\n")
    rig = idle.start(node={"host_volumes": {"one": {"path": str(folder / "static")}}})
    node_id = rig.agent.node.id
    rig.cluster.register_volume(HostVolume(name="two", node_id=node_id, path=f"{folder}/dynamic"))
    mounts = [{"Volume": "a", "Destination": "/srv/a"}, {"Volume": "b", "Destination": "../../b"}]
    volumes = {k: VolumeRequest(name=k, source=v) for k, v in {"a": "one", "b": "two"}.items()}
    alloc = rig.run(job(task("cat srv/a b", extra={"VolumeMounts": mounts}), volumes=volumes))
    assert rig.output(alloc) == "static\ndynamic\n"


def test_its_cores_are_pinned(rig):
    alloc = rig.run(job(task("nproc", resources=Resources(cores=1))))
    assert rig.output(alloc) == "1\n"
    assert rig.output(rig.run(job(task("nproc"), id="free"))) == f"{len(os.sched_getaffinity(0))}\n"


def test_it_is_stopped_with_its_kill_signal(rig):
    script = "trap 'echo heard; exit 7' USR1; echo ready; sleep 60 & wait"
    alloc = rig.submit(job(task(script, extra={"KillSignal": "SIGUSR1"}), type="service"))
    assert rig.first_line(alloc) == "ready"
    rig.cluster.stop_job("work")
    alloc = rig.ended(alloc)
    assert (alloc.client_status, alloc.task_states["main"].exit_code) == ("complete", 7)
    assert rig.output(alloc) == "ready\nheard\n"


def test_one_that_ignores_the_signal_is_killed_after_its_timeout(rig):
    deaf = task(f"trap '' TERM; echo ready; {FOR_EVER}", kill_timeout=timedelta(seconds=0.2))
    rig.first_line(alloc := rig.submit(job(deaf)))
    rig.cluster.stop_job("work")
    assert rig.ended(alloc).task_states["main"].exit_code == 137


@pytest.mark.parametrize("is_stopped", [False, True])
def test_what_it_forks_away_ends_with_it_and_nothing_else_does(rig, is_stopped):
    other = rig.submit(job(task(f"echo $$; {FOR_EVER}"), id="other"))
    script = "(setsid env -i sleep 60 & echo $!)" + f"; {FOR_EVER}" * is_stopped
    (daemon,) = rig.pids(alloc := rig.submit(job(task(script))))
    if is_stopped:
        rig.cluster.stop_job("work")
    assert rig.ended(alloc).client_status == "complete"
    assert not is_alive(daemon)
    assert is_alive(*rig.pids(other))


def test_only_one_that_stays_above_its_memory_is_killed(rig):
    """The other's three processes share their pages, which together would be too much."""
    hold = "import os, time; x = b'x' * (40 << 20); {}; time.sleep(60)"

    def holding(code, memory):
        config = {"command": sys.executable, "args": ["-ISc", hold.format(code)]}
        return task("", config=config, memory=memory)

    sharing = rig.submit(
        job(holding("os.fork() and os.fork() and print(1, flush=True)", 70), id="s")
    )
    rig.first_line(sharing)
    resized = rig.running(rig.submit(job(holding("pass", 70), id="resized")))
    rig.cluster.resize(resized.id, {"main": Resources(cpu=10, memory=30)})
    state = rig.run(job(holding("pass", 20))).task_states["main"]
    assert "may use 30 MB" in rig.ended(resized).task_states["main"].message
    assert (state.failed, state.exit_code) == (True, 137)
    assert "MB of memory, and may use 20 MB" in state.message
    assert rig.cluster.allocation(sharing.id).client_status == "running"


def test_work_is_complete_once_its_max_run_duration_is_up(rig):
    alloc = rig.run(job(task(FOR_EVER), max_run_duration=timedelta(seconds=0.2)))
    assert (alloc.client_status, alloc.outcome) == ("complete", "failed")
    assert "max_run_duration" in alloc.task_states["main"].message


def test_the_agent_says_that_time_was_up_even_if_the_tasks_own_times_fall_short(cluster):
    cluster.register_nodes(nodes_from_entries([NODE]))
    (alloc,) = cluster.place(job(task(FOR_EVER), max_run_duration=timedelta(seconds=5))).allocations
    run = AllocRun(Assignment(alloc=alloc, revision=""), 0)
    run.tasks["main"].learn(TaskAttempt(alloc.id, "main", 0, "", 0))
    terms = {"finished": 5, "code": 143, "stopped": True, "message": run._reason_to_end(5)}
    run.tasks["main"].learn(TaskAttempt(alloc.id, "main", 0, "", 0.01, pid=1, **terms))
    cluster.report([run.report()])
    assert cluster.allocation(alloc.id).outcome == "failed"


def test_a_tasks_path_does_not_stay_with_its_supervisor():
    script = """if True:
        import os, types
        from steppe.agent.supervisor.launch import spawn
        order = types.SimpleNamespace(argv=["true"], cores=[])
        os.waitpid(spawn(order, {"PATH": "/theirs:/bin"}, 1, 2), 0)
        os.execv("/usr/bin/env", ["env"])
    """
    assert b"/theirs" not in subprocess.check_output([sys.executable, "-c", script])
