"""Kill agents and their server at random while tasks start and end, and check what became of each.

One agent is the server's own, and two are processes by themselves. Every task notes that it has
run, leaves a daemon behind, and exits with a code that follows from its name.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

from rigs.processes import STEPPE, TOKEN, free_port, until

from steppe.client import Client
from steppe.structs import Job, Resources, RestartPolicy, Task, TaskGroup

COUNT, BACKLOG = 6, 60
SCRIPT = """echo $NOMAD_ALLOC_NAME >> $RECEIPTS; (setsid sleep 600 &)
sleep 0.$((NOMAD_ALLOC_INDEX * NOMAD_ALLOC_INDEX / 10))$((NOMAD_ALLOC_INDEX * 7 % 10))
exit $((FIRST_CODE + NOMAD_ALLOC_INDEX))"""


class Site:
    """A server and its agents, each of which can be killed and started again."""

    def __init__(self, folder: Path, agents: int) -> None:
        bind = f"127.0.0.1:{free_port()}"
        self.folder, self.client = folder, Client(f"http://{bind}", TOKEN)
        self.commands = {"server": ["server", "--agent", "--bind", bind]}
        self.commands |= {
            f"agent{n}": ["agent", "--address", self.client.url] for n in range(agents)
        }
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self.receipts, self.jobs = folder / "receipts", 0
        self.receipts.touch()

    def start(self, name: str) -> None:
        node = {"name": name, "max_allocs": 4, "heartbeat_ttl": "10m"}
        (self.folder / f"{name}.json").write_text(json.dumps([node]))
        command = [STEPPE, *self.commands[name], "--dir", name, "--node", f"{name}.json"]
        with (self.folder / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                command, cwd=self.folder, env={"STEPPE_TOKEN": TOKEN}, stdout=log, stderr=log
            )

    def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        assert process.poll() is None, (self.folder / f"{name}.log").read_text()
        process.kill()
        process.wait()

    def ran(self) -> list[str]:
        return self.receipts.read_text().split()

    def has_started(self, name: str, since: float) -> bool:
        """Whether one of its tasks has started since a time. It also keeps up their supply."""
        while self.jobs * COUNT < len(self.ran()) + BACKLOG:
            self.client.submit(self._job(self.jobs))  # the same job again changes nothing
            self.jobs += 1
        allocs = self.folder / name / "allocs"
        return allocs.exists() and allocs.stat().st_mtime > since

    def _job(self, number: int) -> Job:
        task = Task(
            name="t",
            driver="raw_exec",
            config={"command": "sh", "args": ["-c", SCRIPT]},
            env={"RECEIPTS": str(self.receipts), "FIRST_CODE": str(number % 100)},
            resources=Resources(cpu=10, memory=64),
            restart=RestartPolicy(attempts=0),
        )
        groups = [TaskGroup(name="g", count=COUNT, tasks=[task])]
        return Job(id=f"j{number}", type="batch", run_once=True, groups=groups)

    def left_behind(self) -> list[int]:
        """List the processes of its tasks, and its supervisors."""
        found, own = [], str(self.folder)
        for each in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                errors, variables = (each / "fd/2").readlink(), (each / "environ").read_bytes()
                if own in str(errors) or own.encode() in variables:
                    found.append(int(each.name))
        return [each for each in found if each != os.getpid()]


def run(folder: Path, kills: int, seed: int, agents: int = 2) -> tuple[int, list[str]]:
    """Return how many tasks there were, and all that is wrong."""
    site, dice = Site(folder, agents), Random(seed)
    began = dict.fromkeys(site.commands, time.time())
    try:
        for name in site.commands:
            site.start(name)
        for _ in range(kills):
            victim = dice.choice([*site.commands])
            if dice.random() < 0.85:  # or else it may still be starting, or taking over
                until(lambda: site.has_started(victim, began[victim]))  # noqa: B023
            time.sleep(dice.random() * 0.3)
            site.kill(victim)
            began[victim] = time.time()
            site.start(victim)
        until(lambda: all(each.status == "dead" for each in site.client.jobs()))
        allocs = site.client.allocations()
        faults = [str(each) for each in site.client.check()]
    finally:
        site.client.close()
        for name in [*site.processes]:
            site.kill(name)
    runs = Counter(site.ran())
    faults += [f"{name} ran {count} times" for name, count in runs.items() if count != 1]
    faults += [f"{each.name} never ran" for each in allocs if each.name not in runs]
    faults += [f"{len(allocs)} allocations for {len(runs)} tasks"] * (len(allocs) != len(runs))
    faults += [f"only {len(runs)} tasks ran"] * (len(runs) < site.jobs * COUNT)
    for each in allocs:
        if (state := each.task_states["t"]).exit_code != int(each.job_id[1:]) % 100 + each.index:
            faults.append(f"{each.name} has the wrong end: {state}")
    with suppress(TimeoutError):
        until(lambda: not site.left_behind(), 10)
    return len(allocs), faults + [f"process {each} is left" for each in site.left_behind()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        tasks, faults = run(Path(folder), options.kills, options.seed)
    print(*faults, f"{options.kills} kills, {tasks:,} tasks, {len(faults)} faults", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
