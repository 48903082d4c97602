"""One `raw_exec` task as a local process, with its folder and its environment."""

import os
import re
import signal
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired

from attrs import evolve

from steppe.devices import hand_over
from steppe.structs import Allocation, Node, Task, TaskState


class TaskProcess:
    """Starts a task. If that cannot be done, `state` is failed from the outset, and says why."""

    def __init__(
        self, alloc: Allocation, task: Task, node: Node, folder: Path, now: datetime
    ) -> None:
        self.task, self._may_finish = task, alloc.job.type.finishes
        self._kill_at: datetime | None = None
        try:
            self._process = spawn(alloc, task, node, folder)
            self.state = TaskState(state="running", started_at=now)
        except (OSError, ValueError) as error:
            self.state = failure(f"cannot start: {error}", now)

    @property
    def running(self) -> bool:
        return self.state.state == "running"

    def stop(self, now: datetime, *, message: str = "stopped", failed: bool = False) -> None:
        """Ask it to end. `poll` kills it once its `kill_timeout` is up."""
        if self.running and self._kill_at is None:
            self._kill_at = now + self.task.kill_timeout
            self.state = evolve(self.state, message=message, failed=failed)
            self._signal(signal.Signals[self.task.extra.get("KillSignal") or "SIGTERM"])

    def poll(self, now: datetime) -> None:
        if self.running and self._process.poll() is not None:
            self._signal(signal.SIGKILL)  # what it left behind would use room that is now free
            self.state = evolve(self._outcome(), state="dead", finished_at=now)
        elif self.running and self._kill_at and now >= self._kill_at:
            self._signal(signal.SIGKILL)

    def wait(self, now: datetime) -> None:
        """After `stop`, block until it has ended."""
        if self.running and self._kill_at:
            with suppress(TimeoutExpired):
                self._process.wait((self._kill_at - now).total_seconds())
            self._signal(signal.SIGKILL)
            self._process.wait()

    def _outcome(self) -> TaskState:
        code = self._process.returncode
        if self._kill_at:
            return evolve(self.state, exit_code=code)
        failed = code != 0 or not self._may_finish
        return evolve(self.state, exit_code=code, failed=failed, message=f"exited with {code}")

    def _signal(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):  # Linux and macOS, for an empty group
            os.killpg(self._process.pid, number)


def failure(message: str, now: datetime) -> TaskState:
    """Make the state of a task that could not be started."""
    return TaskState(state="dead", failed=True, finished_at=now, message=message)


def spawn(alloc: Allocation, task: Task, node: Node, folder: Path) -> Popen[bytes]:
    """Start a task in its allocation's folder, with a process group for its children to share."""
    command, args = task.config.get("command"), task.config.get("args", ())
    if not command or not isinstance(args, tuple | list):
        raise ValueError("config needs a command, and its args must be a list")
    home = inside(folder, task.name)
    (home / "local").mkdir(parents=True)
    if alloc.job.dispatched and (name := task.extra.get("DispatchPayload", {}).get("File")):
        path = inside(folder, f"{task.name}/local/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(alloc.job.payload)
    env = environment(alloc, task, node, home)
    argv = [expand(str(each), env) for each in (command, *args)]
    with (home / "stdout").open("wb") as out, (home / "stderr").open("wb") as err:
        return Popen(
            argv, cwd=home, env=env, stdin=DEVNULL, stdout=out, stderr=err, start_new_session=True
        )


def inside(folder: Path, relative: str) -> Path:
    """Resolve a path, and refuse one that leads out of the folder."""
    if folder not in (path := (folder / relative).resolve()).parents:
        raise ValueError(f'"{relative}" leads out of the allocation\'s folder')
    return path


def environment(alloc: Allocation, task: Task, node: Node, home: Path) -> dict[str, str]:
    """Make a task's variables. Of our own, which may hold secrets, it gets only PATH."""
    job, group = alloc.job, alloc.task_group
    facts = {"ALLOC_ID": alloc.id, "ALLOC_NAME": alloc.name, "ALLOC_INDEX": alloc.index}
    facts |= {"JOB_ID": job.id, "JOB_NAME": job.name, "NAMESPACE": job.namespace}
    facts |= {"GROUP_NAME": alloc.group, "TASK_NAME": task.name}
    facts |= {"ALLOC_DIR": home.parent / "alloc", "TASK_DIR": home / "local"}
    given = alloc.resources.tasks[task.name]
    facts |= {"CPU_LIMIT": given.cpu, "MEMORY_LIMIT": given.memory}
    for key, value in {**job.meta, **(group.meta if group else {}), **task.meta}.items():
        facts[f"META_{key}"] = value
    for port in alloc.resources.all_ports:
        facts |= {f"PORT_{port.label}": port.value, f"IP_{port.label}": port.address}
        facts[f"ADDR_{port.label}"] = f"{port.address}:{port.value}"
    env = {f"NOMAD_{key}": str(value) for key, value in facts.items()}
    env["PATH"] = os.environ.get("PATH", os.defpath)
    cards = dict(hand_over(alloc, task.name, node).env)
    return env | {key: expand(value, env | cards) for key, value in task.env.items()} | cards


def expand(text: str, env: dict[str, str]) -> str:
    """Fill in `${NAME}`. A name that is not in the environment stays as it is written."""
    return re.sub(r"\$\{([^}]+)\}", lambda match: env.get(match[1], match[0]), text)
