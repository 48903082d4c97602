"""From the options of `steppe run` to a job."""

import os
import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, NamedTuple

from ...structs.job import (
    AWAITED_OUTCOMES,
    After,
    DeviceRequest,
    EphemeralDisk,
    Gang,
    Job,
    Resources,
    Task,
    TaskGroup,
)
from ...structs.policies import ReschedulePolicy, RestartPolicy

USUAL_CPU, USUAL_MEMORY, USUAL_DISK = 500, 1024, 1024
_EVER, _RETRY_DELAY = timedelta(days=3650), timedelta(seconds=2)


class RunRequest(NamedTuple):
    """A command line, and the options that say how to run it."""

    words: Sequence[str]
    name: str | None
    namespace: str
    cpu: int | None
    cores: int
    memory: int
    disk: int
    gpus: Sequence[DeviceRequest]
    copies: int
    max_concurrent: int | None
    gang: bool
    queue: str
    priority: int
    time: timedelta | None
    env: Mapping[str, str]
    chdir: Path | None
    retries: int
    after: Sequence[str]

    def job(self) -> Job:
        """Make the job. It differs from any before it, so that one of the same name runs again."""
        mark = os.urandom(5).hex()
        program = re.sub(r"[^A-Za-z0-9_.]+", "-", Path(self.words[0]).name)[:32].strip("-.")
        retries = ReschedulePolicy(attempts=self.retries, interval=_EVER, delay=_RETRY_DELAY)
        is_sweep = self.copies > 1 and not self.gang
        group = TaskGroup(
            name="main",
            count=self.copies,
            max_concurrent=self.max_concurrent,
            max_run_duration=self.time if is_sweep else None,
            tasks=[self._task()],
            disk=EphemeralDisk(size=self.disk),
            restart=RestartPolicy(attempts=0),
            reschedule=retries,
        )
        return Job(
            id=f"{program or 'run'}-{mark}" if self.name is None else self.name,
            type="batch",
            namespace=self.namespace,
            groups=[group],
            priority=self.priority,
            queue=self.queue,
            after=[*map(_dependency, self.after)],
            max_runtime=None if is_sweep else self.time,
            gang=Gang(restart="all") if self.gang else None,
            meta={} if self.name is None else {"run": mark},
        )

    def _task(self) -> Task:
        config = {"command": self.words[0], "args": [*self.words[1:]], "interpolate": False}
        cpu = 0 if self.cores else self.cpu or USUAL_CPU
        return Task(
            name="main",
            driver="raw_exec",
            config=config | self._folder(),
            env=self.env,
            resources=Resources(cpu=cpu, cores=self.cores, memory=self.memory, devices=self.gpus),
        )

    def _folder(self) -> dict[str, Any]:
        """Start where the user is, on a node that has that folder; or exactly where they say."""
        if self.chdir is not None:
            return {"work_dir": str(self.chdir.absolute())}
        try:
            return {"work_dir": str(Path.cwd()), "work_dir_optional": True}
        except FileNotFoundError:
            return {}


def _dependency(typed: str) -> After:
    """Read `JOB` or `JOB:OUTCOME`. A job's ID may hold a colon itself."""
    job, _, outcome = typed.rpartition(":")
    return After(job, outcome=outcome) if job and outcome in AWAITED_OUTCOMES else After(typed)
