"""A cluster with an agent in this process, and shell scripts as its tasks."""

import os
import time
from contextlib import ExitStack
from pathlib import Path

from steppe.agent import Agent
from steppe.structs import Job, Resources, RestartPolicy, Task, TaskGroup, TimedOut

NODE = {"name": "a", "cpu": 10_000, "memory": 8192, "disk": 100_000, "address": "127.0.0.1"}
FOR_EVER = "exec sleep 60"
"""Long enough for any test, and no longer than a failing one should leave it."""
ONCE = RestartPolicy(attempts=0)


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it has not happened"
        time.sleep(0.01)
    return value


def task(script, name="main", *, memory=100, **fields):
    fields = {"restart": ONCE, "resources": Resources(cpu=10, memory=memory)} | fields
    fields.setdefault("config", {"command": "sh", "args": ["-c", script]})
    return Task(name=name, driver="raw_exec", **fields)


def job(*tasks, id="work", type="batch", job=None, **group):
    fields = {"run_once": True} if type == "batch" else {}
    groups = [TaskGroup(name="g", tasks=tasks, **group)]
    return Job(id=id, type=type, groups=groups, **fields | (job or {}))


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


class Rig:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self._running = cluster, folder, ExitStack()

    def start(self, door=None, node=None, **options):
        entry = NODE | (node or {})
        self.agent = Agent(door or self.cluster, self.folder / "agent", node=entry, **options)
        self._running.enter_context(self.agent.running())
        until(lambda: self.agent.node.modify_index)
        return self

    def stop(self):
        self._running.close()

    def submit(self, job, door=None):
        """Return its first new allocation."""
        before = {each.id for each in self.allocs(job.id)}
        (door or self.cluster).submit(job)
        return until(lambda: [each for each in self.allocs(job.id) if each.id not in before])[0]

    def allocs(self, job_id="work"):
        return self.cluster.allocations(job_id)

    def when(self, alloc, condition):
        return until(lambda: condition(now := self.cluster.allocation(alloc.id)) and now)

    def ended(self, alloc):
        return self.when(alloc, lambda now: now.ended)

    def running(self, alloc):
        return self.when(alloc, lambda now: now.client_status == "running")

    def run(self, job, door=None):
        return self.ended(self.submit(job, door))

    def output(self, alloc, task="main", **options):
        return self.cluster.read_log(alloc.id, task, timeout=30, **options).data.decode()

    def first_line(self, alloc, task="main"):
        return self.output(alloc, task, follow=True).partition("\n")[0]

    def pids(self, alloc, task="main"):
        """Read the process IDs that a task prints on its first line."""
        return [*map(int, self.first_line(alloc, task).split())]

    def home(self, alloc, task="main"):
        return self.folder / "agent/allocs" / alloc.id / task

    def is_quiet(self, alloc, **options):
        try:
            self.cluster.read_log(alloc.id, "main", follow=True, timeout=0.2, **options)
        except TimedOut:
            return True
        return False

    def end_all_tasks(self):
        for each in self.cluster.jobs():
            self.cluster.stop_job(each.id)
        sockets = self.folder / "agent/supervisors"
        if sockets.exists():
            self.stop()
            if os.listdir(sockets) and not self._all_have_ended():  # noqa: PTH208
                self.start()
                until(self._all_have_ended)
                self.stop()
            until(lambda: not any(sockets.iterdir()))

    def _all_have_ended(self):
        return all(each.ended for each in self.cluster.allocations(namespace="*"))
