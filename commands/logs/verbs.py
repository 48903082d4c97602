"""`steppe job logs` and `steppe alloc logs`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

import click

from ...structs import Allocation, Job, NotFound, SteppeError
from ...structs.faults import suggest
from ..common import options, store, terminal, words

if TYPE_CHECKING:
    from ...client import Client
    from ...control import Reader
    from .streams import TaskOutput


def _options(verb: Callable[..., Any]) -> Callable[..., Any]:
    for option in (
        click.option("--task", metavar="NAME", help="Only this task's."),
        click.option("--tail", type=click.IntRange(min=0), metavar="N", help="The last N lines."),
        click.option("--stderr", is_flag=True, help="Print its standard error instead."),
        click.option("--follow", "-f", is_flag=True, help="Go on until it ends."),
    ):
        verb = option(verb)
    return verb


@click.command("logs")
@click.argument("alloc_id", metavar="ID|NAME")
@options.namespace
@_options
def alloc_logs(alloc_id: str, namespace: str, follow: bool, task: str | None, **which: Any) -> int:
    """Print what an allocation's tasks have written to standard output."""
    from .streams import OutputStreams

    client = store.server()
    alloc = client.lookup_allocation(alloc_id, namespace=namespace)
    _require_task(task, alloc.resources.tasks, f'allocation "{alloc.name}"')
    outputs = _outputs([alloc], task, lambda _: "", **which)
    if not follow:
        return _print(client, outputs)
    streams = OutputStreams(client)
    for each in outputs:
        streams.add(each)
    streams.finish()
    return int(bool(streams.troubles))


@click.command("logs")
@click.argument("typed", metavar="JOB")
@_options
@options.namespace
def job_logs(typed: str, namespace: str, follow: bool, task: str | None, **which: Any) -> int:
    """Print what a job's tasks have written to standard output.

    Of an allocation that was replaced, it shows the latest attempt. If there are several
    allocations or tasks, each line starts by saying whose it is.
    """
    client = store.server()
    job = client.lookup_job(typed, namespace=namespace)
    if job.is_parent:
        raise SteppeError(f'job "{job.id}" only launches other jobs; name one of those')
    _require_task(task, [t.name for group in job.groups for t in group.tasks], f'job "{job.id}"')
    if follow:
        return _follow(client, job, task, **which)
    allocs = _latest(job, client.allocations(job.id, namespace=job.namespace))
    if not allocs:
        terminal.note(f"Job {words.scoped(*job.key)} has no allocation, and so no output.")
    return _print(client, _outputs(allocs, task, _label, **which))


def _require_task(task: str | None, names: Iterable[str], owner: str) -> None:
    if task is not None and task not in (known := [*names]):
        raise NotFound(f'{owner} has no task "{task}"{suggest(task, known)}')


def _latest(job: Job, allocs: Iterable[Allocation]) -> list[Allocation]:
    """Of allocations that come oldest first, keep the last in each of the job's places."""
    counts = {group.name: group.count for group in job.groups}
    own = (each for each in allocs if each.job.create_index == job.create_index)
    by_place = {
        (each.group, each.index, each.node_name if job.type.on_every_node else ""): each
        for each in own
        if each.index < counts.get(each.group, 0) or not each.terminal
    }
    return [by_place[place] for place in sorted(by_place)]


def _label(alloc: Allocation) -> str:
    """Say as much of an allocation as tells it from its job's others."""
    job, group = alloc.job, alloc.task_group
    parts = [
        alloc.group if job.groups[1:] else "",
        alloc.node_name if job.type.on_every_node else "",
        str(alloc.index) if group and group.count > 1 else "",
    ]
    return " ".join(filter(None, parts))


def _outputs(
    allocs: Iterable[Allocation],
    task: str | None,
    label: Callable[[Allocation], str],
    stderr: bool,
    tail: int | None,
) -> list[TaskOutput]:
    from .streams import TaskOutput

    outputs = []
    for alloc in allocs:
        names = [name for name in alloc.resources.tasks if task in (None, name)]
        for name in names:
            whose = f"{label(alloc)} {name if names[1:] else ''}".strip()
            outputs.append(TaskOutput(alloc, name, stderr, whose, tail))
    return outputs


def _print(client: Client, outputs: Sequence[TaskOutput]) -> int:
    """Print one after another. One that cannot be had does not hide the others."""
    troubles, is_empty = set[str](), True
    for each in outputs:
        try:
            for data in filter(None, each.labelled(each.so_far(client))):
                is_empty = False
                if not terminal.relay(data):
                    return int(bool(troubles))
        except SteppeError as error:
            if str(error) not in troubles:
                terminal.error(str(error))
            troubles.add(str(error))
    if is_empty and outputs and not troubles:
        _point_to_stderr(client, outputs[0])
    return int(bool(troubles))


def _point_to_stderr(client: Client, empty: TaskOutput) -> None:
    if not empty.stderr and any(empty._replace(stderr=True).so_far(client)):
        terminal.note("There is nothing on standard output; --stderr prints the standard error.")


def _follow(client: Client, job: Job, task: str | None, stderr: bool, tail: int | None) -> int:
    """Follow the present allocations and all that come after, until the job is dead."""
    from ..job.waiting import say_if_blocked
    from .progress import follow_job
    from .streams import OutputStreams

    say_if_blocked(cast("Reader", client), job.key)
    streams, seen = OutputStreams(client), 0
    for progress in follow_job(client, job, until=streams.reader_left.is_set):
        new = [each for each in progress.allocations if each.create_index > seen]
        allocs, last_lines = (new, None) if seen else (_latest(job, new), tail)
        for each in _outputs(allocs, task, _label, stderr, last_lines):
            streams.add(each)
        seen = progress.index
        if progress.job.status == "dead":
            break
    if not streams.reader_left.is_set():
        streams.finish()
    return int(bool(streams.troubles))
