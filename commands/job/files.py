"""The verbs of `steppe job` that take a job file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ... import control
from ...control.api_json import plan_reply
from ...control.values import JobKey, JobRequest
from ...structs import Conflict, InvalidInput, Job, JobSource, SteppeError
from ...structs.codec.nomad_json import lookup as lookup_key
from ...structs.codec.sqlite_files import is_part_of_database
from ...structs.errors import as_lines, warn
from ...structs.validation.job import job_warnings
from ..common import following, inputs, lookup, options, store, terminal, words
from ..common.outcome import Done, falls_short
from ..common.terminal import Output
from . import changes, views, waiting

if TYPE_CHECKING:
    from ...jobspec.jobs import JobFile

_CHANGES = 1
_NOT_SUCCEEDED = 1
_NOT_PLACED = 2


def _variables(verb: Callable[..., Any]) -> Callable[..., Any]:
    """Add --var and --var-file, which a verb hands on to a loader as `**hcl`."""
    var = options.assigning("--var", "variables", help="Set a variable; may be repeated.")
    text = "Set variables from a file; may be repeated."
    var_file = click.option("--var-file", "var_files", metavar="FILE", multiple=True, help=text)
    return var(var_file(verb))


_namespace = click.option("--namespace", metavar="NAME", help="For jobs that name no other.")


def _read(files: Sequence[str], **hcl: Any) -> list[JobFile]:
    from ...jobspec.jobs import load_job_file

    return inputs.load_all(files, partial(load_job_file, **hcl))


def _load(files: Sequence[str], namespace: str | None, **hcl: Any) -> list[JobFile]:
    return [e._replace(job=inputs.moved_to(namespace, e.job)) for e in _read(files, **hcl)]


def _whole(cluster: control.Cluster, file: JobFile) -> Job:
    """Return a file's job, which `nomad job inspect` may have written without Steppe's fields."""
    return cluster.mend_job(file.job, lookup_key(file.given, "Job") or file.given)


@click.command()
@inputs.files
@_variables
@_namespace
@click.option("--output", is_flag=True, help="Only print the job as parsed, in JSON.")
@click.option(
    "--check-index",
    type=click.IntRange(min=0),
    metavar="INDEX",
    help="Only if the stored job is still at the index that `job plan` gave; 0 if new.",
)
@click.option("--wait", is_flag=True, help="Wait for each deployment or batch job to end.")
@options.detach
def run(
    files: Sequence[str],
    namespace: str | None,
    output: bool,
    check_index: int | None,
    wait: bool,
    detach: bool,
    **hcl: Any,
) -> int:
    """Submit jobs, and show where their work went or why it did not.

    A FILE is HCL or JSON, and "-" is standard input. Either all the jobs are stored or none is.
    One may be `after` another, in any order.
    The exit status is 2 if they were stored but something could not be placed. With --wait it
    is 0 if every deployment and batch job succeeds, and 1 if one fails or is cancelled.
    """
    if wait and (detach or output):
        raise click.UsageError(f"--wait does not go with {'--detach' if detach else '--output'}.")
    if output and (detach or check_index is not None):
        other = "--detach" if detach else "--check-index"
        raise click.UsageError(f"--output submits nothing, so it does not go with {other}.")
    if output:
        from ...jobspec import read_job

        read = inputs.load_all(files, lambda file: _moved_to(namespace, read_job(file, **hcl)))
        for parsed in read:
            terminal.show_json({"Job": parsed})
        return 0
    if check_index is not None and len(files) > 1:
        raise click.UsageError("--check-index is about one job, so it takes one file.")
    jobs = _load(files, namespace, **hcl)
    for key, times in Counter(each.job.key for each in jobs).items():
        if times > 1:
            terminal.warn(f"job {words.scoped(*key)} is given {times} times; the last one stands")
    return _submit({each.job.key: each for each in jobs}, check_index, wait=wait, detach=detach)


def _moved_to(namespace: str | None, parsed: dict[str, Any]) -> dict[str, Any]:
    if namespace is None:
        return parsed
    own = parsed.get("Namespace") or "default"
    return parsed | {"Namespace": inputs.namespace_for(namespace, str(parsed.get("ID")), own)}


def _submit(
    files: Mapping[JobKey, JobFile], check_index: int | None, *, wait: bool, detach: bool
) -> int:
    stored: dict[JobKey, Job] = {}
    sources = {key: _source_to_keep(file) for key, file in files.items()}

    def act(cluster: control.Cluster) -> Iterator[Done]:
        jobs = [_whole(cluster, file) for file in files.values()]
        for job in {each.namespace: each for each in reversed(jobs)}.values():
            lookup.check_namespace(cluster, job)
        known = [cluster.find_job(job.id, namespace=job.namespace) for job in jobs]
        requests = [JobRequest(j, check_index=check_index, source=sources[j.key]) for j in jobs]
        for before, submission in zip(known, cluster.submit_all(requests), strict=True):
            stored[submission.job.key] = submission.job
            same = before and before.version == submission.job.version
            yield changes.submitted(submission, "unchanged at" if same else "registered as")

    with inputs.warning_once():
        outcome = store.change(act, detach=detach, create=True)
    succeeded = _wait_for(stored.values(), outcome.up_to) if wait else {}
    if not all(succeeded.values()):
        return _NOT_SUCCEEDED
    # What has succeeded has found the room that it lacked at first.
    return _NOT_PLACED if outcome.unplaced - succeeded.keys() else 0


def _wait_for(jobs: Collection[Job], told_to: int) -> dict[JobKey, bool]:
    """Say for each job that has a deployment or an outcome whether it succeeded."""
    for job in (each for each in jobs if each.is_parent):
        terminal.warn(f"job {words.scoped(*job.key)} only launches others, so it is not waited for")
    succeeded = following.wait_for([job for job in jobs if not job.type.finishes], told_to)
    if batch := [job.key for job in jobs if job.type.finishes and not job.is_parent]:
        with store.open_cluster(create=False) as cluster:
            succeeded |= dict.fromkeys(batch, waiting.wait_for(cluster, batch))
    return succeeded


def _source_to_keep(file: JobFile) -> JobSource | None:
    from ...structs.validation.notes import validate_source

    try:
        validate_source(file.source)
    except InvalidInput as error:
        terminal.warn(f'the file of job "{file.job.id}" is not kept with it: {error.faults[0]}')
        return None
    return file.source


@click.command()
@click.argument("file", type=click.Path(readable=False))
@_variables
@_namespace
@click.option("--must-fit", is_flag=True, help="Exit with 2 if something would not be placed.")
@options.output
def plan(file: str, namespace: str | None, must_fit: bool, out: Output, **hcl: Any) -> int:
    """Show what running a job would change, and write nothing.

    The exit status is 0 for no change, 1 for changes and 255 for an error.
    """
    from . import plan_views

    with inputs.warning_once() as notices:
        (read,) = _load([file], namespace, **hcl)
        with store.opened() as cluster, cluster.reading() as view:
            found = view.plan(_whole(view, read))
            short = bool(found.failed) or falls_short(view, found.job, found.explanation)
    if out.as_json:
        reply = plan_reply(found, views.coming_launch(found.job), with_diff=True)
        terminal.show_json(reply | {"Warnings": as_lines(notices)})
    else:
        plan_views.show_plan(found, short=short, limit=out.limit)
    if must_fit and short:
        return _NOT_PLACED
    moves = any(group.updates.keys() - {"ignore"} for group in found.diff.task_groups)
    return _CHANGES if moves or found.diff.type is not plan_views.DiffType.NONE else 0


@click.command()
@inputs.files
@_variables
@options.as_json
def validate(files: Sequence[str], as_json: bool, **hcl: Any) -> int:
    """Check job files. It needs no store."""
    try:
        with inputs.warning_once() as notices:
            jobs = [each.job for each in _read(files, **hcl)]
            for job in jobs:
                warn(f'job "{job.id}"', job_warnings(job))
    except SteppeError as error:
        if not as_json:
            raise
        terminal.show_json({"ValidationErrors": [str(error)], "Error": str(error), "Warnings": ""})
        return 1
    if as_json:
        terminal.show_json({"ValidationErrors": None, "Error": "", "Warnings": as_lines(notices)})
    else:
        terminal.say("\n".join(f"Job {words.scoped(*job.key)} is valid." for job in jobs))
    return 0


@click.command()
@click.argument("file", default="example.nomad.hcl", type=click.Path(readable=False))
def init(file: str) -> None:
    """Write an example job file to start from.

    FILE is example.nomad.hcl unless you name another; "-" is standard output.
    """
    example = (inputs.SAMPLES / "example.nomad.hcl").read_text("utf-8")
    if file == "-":
        terminal.say(example.rstrip("\n"))
        return
    _write_new(Path(file), example)
    terminal.say(f"Wrote {file}.")


def _write_new(path: Path, text: str) -> None:
    if is_part_of_database(path) and not path.exists():
        raise Conflict(f"{path} is a name that SQLite keeps for its database; give another name")
    try:
        opened = path.open("x", encoding="utf-8")
    except FileExistsError:
        raise Conflict(f"{path} already exists; give another name") from None
    try:
        with opened:
            opened.write(text)
    except OSError as error:
        path.unlink()
        raise OSError(error.errno, error.strerror, str(path)) from None
