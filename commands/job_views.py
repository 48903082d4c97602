"""Stored jobs, as text."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

import attrs

from ..structs import GroupSummary, Job, JobStatus
from . import alloc_views, eval_views, terminal, words
from .job_changes import template_note

if TYPE_CHECKING:
    from ..state.snapshot import JobKey, Snapshot


def show_table(snapshot: Snapshot, jobs: Sequence[Job], limit: int | None) -> None:
    """Dead jobs come last, so that they are the first to be cut."""
    mixed = any(each.namespace != "default" for each in jobs)

    @cache
    def summary(key: JobKey) -> list[GroupSummary]:
        return list(snapshot.job_summary(key[1], namespace=key[0]).values())

    columns: terminal.Columns[Job] = {
        "ID": lambda job: job.id,
        "Namespace": lambda job: job.namespace if mixed else "",
        "Type": _type,
        "Priority": lambda job: job.priority,
        "Status": _status,
        "Queued": lambda job: sum(each.queued for each in summary(job.key)),
        "Starting": lambda job: sum(each.starting for each in summary(job.key)),
        "Running": lambda job: sum(each.running for each in summary(job.key)),
        "Submitted": lambda job: words.relative(job.submit_time),
    }
    ordered = sorted(jobs, key=lambda job: job.status is JobStatus.DEAD)
    terminal.table(
        ordered, columns, limit=limit, more="narrow with --status, or show all with --all"
    )


def show_detail(snapshot: Snapshot, job: Job, limit: int | None) -> None:
    terminal.pairs(
        {
            "ID": job.id,
            "Name": job.name if job.name != job.id else "",
            "Namespace": job.namespace,
            "Type": _type(job),
            "Priority": job.priority,
            "Datacenters": ", ".join(job.datacenters),
            "Node pool": job.node_pool,
            "Schedule": job.periodic and "; ".join(job.periodic.crons),
            "Status": _status(job),
            "Version": job.version,
            "Submitted": words.when(job.submit_time),
        }
    )
    if job.is_parent:
        terminal.say(f"\n{template_note(job)}.")
        return
    summary = snapshot.job_summary(job.id, namespace=job.namespace)
    terminal.heading("Groups")
    _show_summary(job, summary)
    if waiting := snapshot.open_evaluations(job.key):
        terminal.heading("Open evaluations")
        eval_views.show_table(waiting, limit, "--all shows them")
    if allocs := snapshot.job_rows(job.key):
        terminal.heading("Allocations")
        more = f"{words.job_command('allocs', *job.key)} can narrow them, and --all shows them"
        alloc_views.show_table(snapshot, allocs, limit, more)
    explain = words.job_command("explain", *job.key)
    if queued := sum(each.queued for each in summary.values()):
        terminal.say(f"\n{words.count(queued, 'allocation')} not placed; {explain} says why.")
    elif job.type.on_every_node and not (job.stop or waiting or allocs):
        terminal.say(f"\nIt is placed nowhere; {explain} says why.")


def show_versions(versions: Sequence[Job]) -> None:
    columns: terminal.Columns[Job] = {
        "Version": lambda job: job.version,
        "Stopped": lambda job: job.stop,
        "Index": lambda job: job.job_modify_index,
        "Submitted": lambda job: words.when(job.submit_time),
    }
    terminal.table(versions, columns)


def _show_summary(job: Job, summary: Mapping[str, GroupSummary]) -> None:
    counts = {group.name: group.count for group in job.groups}
    columns: dict[str, Callable[..., object]] = {"Name": str, "Count": counts.get}
    for field in attrs.fields_dict(GroupSummary):
        columns[field.title()] = lambda name, field=field: getattr(summary[name], field)
    terminal.table(list(summary), columns)


def _type(job: Job) -> str:
    return job.type + ("/periodic" if job.periodic else "/parameterized" if job.is_parent else "")


def _status(job: Job) -> str:
    return job.status + (" (stopped)" if job.stop else "")
