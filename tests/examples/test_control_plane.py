import ast
import importlib
import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from steppe.control import Cluster
from support.machine import T4, Machine


@pytest.fixture
def program(examples, tmp_path):
    @contextmanager
    def start(*files):
        argv = [sys.executable, examples / "control_plane.py", "--dir", tmp_path / "run", *files]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(argv, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.terminate()

    return start


def job_file(folder, name, task, type, **group):
    tasks = [{"Name": "main", "Driver": task.driver, "Config": dict(task.config)}]
    job = {"ID": name, "Type": type, "TaskGroups": [{"Name": "g", "Tasks": tasks, **group}]}
    (path := folder / f"{name}.json").write_text(json.dumps({"Job": job}))
    return path


def test_the_sample_job_runs_to_its_end(program, examples, tmp_path):
    with program(examples / "hello.nomad.hcl") as process:
        output, _ = process.communicate(timeout=30)
    assert process.returncode == 0, output
    assert output.count("complete  greet: exited with 0") == 2
    said = sorted(each.read_text() for each in tmp_path.glob("run/allocs/*/greet/stdout"))
    assert said == [f"Hello from hello.greeters[{n}]\n" for n in (0, 1)]


def test_the_node_offers_the_cards_that_are_found(examples, tmp_path, monkeypatch):
    Machine(tmp_path).nvidia_smi(T4)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.syspath_prepend(examples)
    node = importlib.import_module("control_plane").this_machine(tmp_path)
    assert node.devices[-1].key == "nvidia/gpu/Tesla T4"


def test_a_failed_batch_job_gives_exit_status_1(program, children, tmp_path):
    never = {"Attempts": 0, "Unlimited": False}
    file = job_file(tmp_path, "bad", children.task("sys.exit(3)"), "batch", ReschedulePolicy=never)
    with program(file) as process:
        output, _ = process.communicate(timeout=30)
    assert process.returncode == 1
    assert "failed  main: exited with 3" in output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_the_tasks_and_that_is_reported(program, children, tmp_path, number):
    with program(job_file(tmp_path, "web", children.task(), "service")) as process:
        assert any("running" in line for line in process.stdout)
        with Cluster.open(tmp_path / "run/steppe.db") as cluster:
            pid = children.pid(cluster.allocations("web")[0])
        process.send_signal(number)
        output, _ = process.communicate(timeout=30)
    assert process.returncode == 0
    assert "failed  main: the executor shut down" in output
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_only_public_names_are_imported(examples):
    for path in examples.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("steppe"):
                assert node.module.count(".") == 1
                public = importlib.import_module(node.module).__all__
                assert {each.name for each in node.names} <= set(public)
