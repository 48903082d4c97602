"""Run jobs on this machine, until the batch ones have ended or SIGINT or SIGTERM arrives."""

import argparse
import shutil
import signal
import sys
import tempfile
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from executor import Executor

from steppe.control import Cluster, Subscription
from steppe.devices import discover
from steppe.jobspec import load_job
from steppe.structs import Job, Node, NotFound, SteppeError, nodes_from_entries

TICK = 0.1
"""Seconds between looks at the processes and the timers. A commit cuts the wait short."""


def this_machine(folder: Path) -> Node:
    """Describe this machine as a node."""
    entry = discover(name="local")
    entry |= {"address": "127.0.0.1", "drivers": ["raw_exec"], "heartbeat_ttl": "15s"}
    entry |= {"disk": shutil.disk_usage(folder).total >> 20}
    return nodes_from_entries([entry])[0]


def run(cluster: Cluster, jobs: list[Job], folder: Path, signals: list[int]) -> bool:
    """Return whether every batch job succeeded."""
    (node,) = cluster.register_nodes([this_machine(folder)])
    batch = [job for job in jobs if job.type.finishes and not job.is_parent]
    executor = Executor(cluster, node, folder / "allocs", lambda: datetime.now(UTC))
    with cluster.subscribe(kinds=["allocation"]) as changes:
        with closing(executor):
            submit(cluster, jobs)
            while not signals and not (batch and all(has_ended(cluster, job) for job in batch)):
                executor.step()
                cluster.settle()  # it does only the work that is due
                show(changes, TICK)
        show(changes, 0)
    return all(has_succeeded(cluster, job) for job in batch)


def submit(cluster: Cluster, jobs: list[Job]) -> None:
    """Submit the jobs together, and say why any must wait."""
    with cluster.batch():
        for job in jobs:
            cluster.submit(job)
    cluster.settle()
    for job in jobs:
        if any(g.queued for g in cluster.job_summary(job.id, namespace=job.namespace).values()):
            print(cluster.explain(job.id, namespace=job.namespace), flush=True)


def has_ended(cluster: Cluster, job: Job) -> bool:
    """Whether a job is dead, which it is not while a reschedule waits, and its tasks are over."""
    try:
        dead = cluster.job(job.id, namespace=job.namespace).status == "dead"
    except NotFound:
        dead = True  # it was purged
    return dead and all(each.ended for each in cluster.allocations(job.id, namespace=job.namespace))


def has_succeeded(cluster: Cluster, job: Job) -> bool:
    """Whether a job has ended, with the last attempt of each allocation complete."""
    allocs = cluster.allocations(job.id, namespace=job.namespace)
    latest = {
        each.name: each.client_status == "complete" and not each.interrupted for each in allocs
    }
    return has_ended(cluster, job) and all(latest.values())


def show(changes: Subscription, timeout: float) -> None:
    """Wait for a commit, then print all that there are."""
    while commit := changes.get(timeout):
        timeout = 0
        for alloc in (e.value for e in commit.events if e.kind == "allocation" and not e.deleted):
            notes = [f"{name}: {s.message}" for name, s in alloc.task_states.items() if s.message]
            status = alloc.client_status + (", healthy" if alloc.healthy else "")
            print(alloc.id[:8], alloc.name, status, *notes, sep="  ", flush=True)


def main() -> int:
    """Run the job files that the command line names, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", metavar="JOB_FILE", nargs="+")
    parser.add_argument("--dir", type=Path, help="for the store and the output; default: a new one")
    options = parser.parse_args()
    # A handler that raised could strike between starting a process and noting it down.
    signals: list[int] = []
    for each in (signal.SIGINT, signal.SIGTERM):
        signal.signal(each, lambda number, _: signals.append(number))
    jobs = [load_job(each) for each in options.files]
    folder = options.dir or Path(tempfile.mkdtemp(prefix="steppe-"))
    folder.mkdir(parents=True, exist_ok=True)
    print(f"The store and the tasks' output are in {folder}", flush=True)
    with Cluster.open(folder / "steppe.db") as cluster:
        return 0 if run(cluster, jobs, folder, signals) else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (SteppeError, OSError) as error:
        sys.exit(str(error))
