"""`steppe run`. With `--detach` it imports no more than a client."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ...structs.errors import Conflict
from ..common import options, store, terminal
from . import amounts
from .request import USUAL_CPU, USUAL_DISK, USUAL_MEMORY, RunRequest

if TYPE_CHECKING:
    from ...client import Client
    from ...control import Cluster
    from ...structs import Job

_MOST_CORES_MEANT = 64
"""A `--cpu` of up to this was probably meant as a number of cores."""
_SLURM_DEPENDENCIES = {"afterok": "", "afternotok": ":failed", "afterany": ":any"}
_POSITIVE, _NOT_NEGATIVE = click.IntRange(min=1), click.IntRange(min=0)


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("words", metavar="[--] COMMAND...", nargs=-1, required=True)
@click.option("--name", metavar="ID", help="The job's ID. Else it gets a new one.")
@options.namespace
@click.option("--cpu", type=_POSITIVE, metavar="MHZ", help=f"The MHz to book. Else {USUAL_CPU}.")
@click.option("--cores", type=_NOT_NEGATIVE, default=0, metavar="N", help="Whole cores instead.")
@click.option(
    "--memory",
    default=str(USUAL_MEMORY),
    callback=amounts.megabytes,
    metavar="MB",
    help=f"The most that it may use, such as 512 or 16G. Else {USUAL_MEMORY}.",
)
@click.option(
    "--disk",
    default=str(USUAL_DISK),
    callback=amounts.megabytes,
    metavar="MB",
    help=f"The room that it books on its node's disk. Else {USUAL_DISK}.",
)
@click.option(
    "--gpus", default="0", callback=amounts.gpus, metavar="[MODEL:]N", help="Cards, or 0.25 of one."
)
@click.option("--count", "copies", type=_POSITIVE, default=1, metavar="N", help="So many copies.")
@click.option("--max-concurrent", type=_POSITIVE, metavar="N", help="Run no more at once.")
@click.option("--gang", is_flag=True, help="Start and restart the copies together.")
@click.option("--queue", default="", metavar="NAME", help="The queue to wait in.")
@click.option("--priority", type=click.IntRange(1, 100), default=50, metavar="N", help="Else 50.")
@click.option(
    "--time", callback=amounts.time, metavar="SPAN", help="Fail a copy after 1h30m, or 01:30:00."
)
@click.option(
    "--env",
    multiple=True,
    callback=amounts.environment,
    metavar="NAME[=VALUE]",
    help="Set a variable, or pass on your own; may be repeated. PATH is passed on.",
)
@click.option(
    "--chdir",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    help="Start there. Else in this folder, on a node that has it.",
)
@click.option(
    "--retries", type=_NOT_NEGATIVE, default=0, metavar="N", help="Run a failure again, so often."
)
@click.option(
    "--after",
    multiple=True,
    metavar="JOB[:OUTCOME]",
    help="Start once that job has succeeded, or with :failed or :any, so ended; may be repeated.",
)
@click.option("--detach", is_flag=True, help="Print only the job's ID, and do not wait.")
def command(detach: bool, **given: Any) -> int:
    """Run a command as a batch job, show its output, and exit with its code.

    No shell reads the COMMAND. The amounts are for each copy. Ctrl-C stops the job.
    """
    request = RunRequest(**given)
    _check(request)
    job = request.job()
    if not detach:
        from .attending import attend

        client = store.awaited_server()
        return attend(client, job, lambda: _submit(client, job, is_named=bool(request.name)))
    with store.server_or_file() as cluster:
        job = _submit(cluster, job, is_named=bool(request.name))
        terminal.say(job.id)
        if job.after and (gate := cluster.gate(job.id, namespace=job.namespace)).state == "barred":
            terminal.warn(f"the job is cancelled, as {gate}; retrying that revives it")
    return 0


def _check(request: RunRequest) -> None:
    if not request.words[0]:
        raise click.UsageError("The COMMAND is empty.")
    if request.cpu and request.cores:
        raise click.UsageError("--cpu does not go with --cores.")
    if request.gang and request.max_concurrent:
        raise click.UsageError("--max-concurrent does not go with --gang, which runs all at once.")
    for typed in request.after:
        kind, _, jobs = typed.partition(":")
        if jobs and (outcome := _SLURM_DEPENDENCIES.get(kind)) is not None:
            own = " ".join(f"--after {each}{outcome}" for each in jobs.split(":"))
            raise click.UsageError(f"For Slurm's {typed}, write {own}.")
    if (cpu := request.cpu) and cpu <= _MOST_CORES_MEANT:
        terminal.warn(f"--cpu {cpu} books {cpu} MHz; for whole cores, give --cores {cpu}")


def _submit(cluster: Client | Cluster, job: Job, *, is_named: bool) -> Job:
    """Store the job. It may take the name of its user's own that has ended, but of no other."""
    if not is_named:
        return cluster.submit(job).job
    known = cluster.find_job(job.id, namespace=job.namespace)
    if known and (problem := _why_it_stays(known, cluster.whoami().user)):
        raise Conflict(f'job "{job.id}" exists, and {problem}; choose another --name')
    return cluster.submit(job, check_index=known.job_modify_index if known else 0).job


def _why_it_stays(known: Job, user: str) -> str:
    if not known.outcome:
        return "has not ended" if known.status != "dead" else "is no batch job"
    return "" if known.user in ("", user) else f'belongs to "{known.user}"'
