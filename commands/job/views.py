"""Stored jobs, as text."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

import attrs

from ...structs import (
    GroupSummary,
    Job,
    JobStatus,
    Reservation,
    ScalingEvent,
    TopologyRule,
    Trigger,
)
from ...structs.clock import SystemClock
from ...structs.syntax.cron import next_launch
from ..alloc import views as alloc_views
from ..common import terminal, words
from ..deployment import views as deployment_views
from ..eval import views as eval_views
from ..queue import views as queue_views

if TYPE_CHECKING:
    from ...state.snapshot import Snapshot
    from ...state.tables.alloc_reads import JobKey


def coming_launch(job: Job) -> datetime | None:
    if job.periodic is None or job.stop or job.parameterized:
        return None
    return next_launch(job.periodic, SystemClock().now())


def template_note(job: Job) -> str:
    """How a periodic or parameterized job, which has no allocations itself, comes to run."""
    if job.stop:
        return "It is stopped, and launches nothing"
    if job.parameterized:
        meta = [
            word for key in job.parameterized.meta_required for word in ("--meta", f"{key}=...")
        ]
        payload = ["FILE"] if job.parameterized.payload == "required" else []
        dispatch = words.job_command("dispatch", *job.key, *payload, *meta)
        return f"It is parameterized: {dispatch} launches it"
    if launch := coming_launch(job):
        return f"It is periodic, and next launches at {words.when(launch)}"
    enabled = job.periodic and job.periodic.enabled
    return f"It is periodic, but its schedule {'has no launch left' if enabled else 'is disabled'}"


def show_table(snapshot: Snapshot, jobs: Sequence[Job], limit: int | None, more: str) -> None:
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
        "Queue": lambda job: job.queue,
        "Status": _status,
        "Queued": lambda job: sum(each.queued for each in summary(job.key)),
        "Starting": lambda job: sum(each.starting for each in summary(job.key)),
        "Running": lambda job: sum(each.running for each in summary(job.key)),
        "Submitted": lambda job: words.relative(job.submit_time),
    }
    ordered = sorted(jobs, key=lambda job: job.status is JobStatus.DEAD)
    terminal.table(ordered, columns, limit=limit, more=more)


def reservation_of(snapshot: Snapshot, job: Job) -> Reservation | None:
    return next((each for each in snapshot.reservations() if each.job_key == job.key), None)


def show_detail(snapshot: Snapshot, job: Job, limit: int | None) -> None:
    held = reservation_of(snapshot, job)
    more = {"Reservation": held and queue_views.reserved(held), "Ended": _overrun(snapshot, job)}
    terminal.pairs(_facts(job) | more)
    if job.is_parent:
        _show_children(snapshot, job, limit)
    else:
        _show_work(snapshot, job, limit)


def _facts(job: Job) -> dict[str, object]:
    periodic, terms = job.periodic, job.parameterized
    payload = words.count(len(job.payload), "byte") if job.payload else ""
    return {
        "ID": job.id,
        "Name": job.name if job.name != job.id else "",
        "Namespace": job.namespace,
        "Parent": job.parent_id,
        "Type": _type(job),
        "Priority": job.priority,
        "Datacenters": ", ".join(job.datacenters),
        "Node pool": job.node_pool,
        "Queue": job.queue,
        "Preemptible": job.evictable if job.queue else job.preemptible,
        "Max runtime": words.span(job.max_runtime),
        "Gang": _gang(job),
        "Topology": _topology(job.topology),
        "Schedule": periodic and f"{'; '.join(periodic.crons)} ({periodic.time_zone})",
        "Next launch": words.when(coming_launch(job)),
        "Payload": terms.payload if terms else payload,
        "Required meta": terms and ", ".join(terms.meta_required),
        "Optional meta": terms and ", ".join(terms.meta_optional),
        "Meta": words.settings(job.meta) if job.dispatched else "",
        "Status": _status(job),
        "Version": job.version,
        "Stable": None if job.type.finishes else job.stable,
        "Tag": job.tag and job.tag.name,
        "Submitted": words.when(job.submit_time),
    }


def _overrun(snapshot: Snapshot, job: Job) -> str:
    """Such a job is stopped like any other, and only an evaluation records why."""
    if not (job.stop and job.max_runtime):
        return ""
    failed = snapshot.evaluations(job.id, namespace=job.namespace, status="failed")
    own = (each for each in failed if each.create_index >= job.job_modify_index)
    return next((e.status_description for e in own if e.triggered_by is Trigger.MAX_RUNTIME), "")


def _gang(job: Job) -> str:
    if job.gang is None:
        return ""
    least, most = sum(each.minimum for each in job.groups), sum(each.count for each in job.groups)
    size = words.count(most, "member") if least == most else f"{least:,} to {most:,} members"
    return f"{size}, grace {words.span(job.gang.grace)}"


def _topology(rule: TopologyRule | None) -> str:
    if rule is None:
        return ""
    levels = {"required": rule.required, "preferred": rule.preferred}
    return f"{rule.name}: " + ", ".join(f"{name} {how}" for how, name in levels.items() if name)


def _show_children(snapshot: Snapshot, job: Job, limit: int | None) -> None:
    children = snapshot.jobs(namespace=job.namespace, parent_id=job.id)
    if children:
        counts = attrs.asdict(snapshot.children(job))
        terminal.heading(f"Children: {', '.join(f'{n:,} {kind}' for kind, n in counts.items())}")
        newest_first = sorted(children, key=lambda each: -each.create_index)
        show_table(snapshot, newest_first, limit, "--all shows them")
    if not coming_launch(job):
        terminal.say(f"\n{template_note(job)}.")


def _show_deployment(snapshot: Snapshot, job: Job) -> None:
    if deployment := snapshot.latest_deployment(job):
        terminal.heading("Latest deployment")
        terminal.say(deployment_views.headline(deployment))
        deployment_views.show_groups(deployment)
        for line in deployment_views.next_steps(snapshot, deployment):
            terminal.say(line)


def _show_work(snapshot: Snapshot, job: Job, limit: int | None) -> None:
    summary = snapshot.job_summary(job.id, namespace=job.namespace)
    terminal.heading("Groups")
    _show_summary(job, summary)
    _show_deployment(snapshot, job)
    if waiting := snapshot.open_evaluations(job.key):
        terminal.heading("Open evaluations")
        eval_views.show_table(waiting, limit, "--all shows them")
    if allocs := snapshot.job_rows(job.key):
        terminal.heading("Allocations")
        more = f"{words.job_command('allocs', *job.key)} can narrow them, and --all shows them"
        alloc_views.show_table(snapshot, allocs, limit, more)
    explain = words.job_command("explain", *job.key)
    if queued := sum(each.queued for each in summary.values()):
        why = next((each.waiting for each in reversed(waiting) if each.waiting), None)
        said = f"{explain} says more.\n  {why}" if why else f"{explain} says why."
        terminal.say(f"\n{words.count(queued, 'allocation')} not placed; {said}")
    elif job.type.on_every_node and not (job.stop or waiting or allocs):
        terminal.say(f"\nIt is placed nowhere; {explain} says why.")


def show_versions(versions: Sequence[Job]) -> None:
    columns: terminal.Columns[Job] = {
        "Version": lambda job: job.version,
        "Stable": lambda job: None if job.type.finishes else job.stable,
        "Stopped": lambda job: job.stop,
        "Index": lambda job: job.job_modify_index,
        "Submitted": lambda job: words.when(job.submit_time),
        "Tag": lambda job: job.tag and job.tag.name,
        "Description": lambda job: job.tag and job.tag.description,
    }
    terminal.table(versions, columns)


def show_scaling(events: Sequence[ScalingEvent], limit: int | None) -> None:
    columns: terminal.Columns[ScalingEvent] = {
        "Group": lambda each: each.group,
        "From": lambda each: each.previous_count,
        "To": lambda each: each.count,
        "Error": lambda each: each.error or None,
        "Evaluation": lambda each: words.short(each.eval_id),
        "Time": lambda each: words.when(each.time),
        "Message": lambda each: each.message,
    }
    terminal.table(events, columns, limit=limit, more="--all shows them")


def _show_summary(job: Job, summary: Mapping[str, GroupSummary]) -> None:
    counts = {group.name: group.count for group in job.groups}
    columns: dict[str, Callable[..., object]] = {"Name": str, "Count": counts.get}
    columns["Min"] = {group.name: group.min_count for group in job.groups}.get
    for field in attrs.fields_dict(GroupSummary):
        columns[field.title()] = lambda name, field=field: getattr(summary[name], field)
    columns["Topology"] = {group.name: _topology(group.topology) for group in job.groups}.get
    terminal.table(list(summary), columns)


def _type(job: Job) -> str:
    return job.type + "/periodic" * bool(job.periodic) + "/parameterized" * bool(job.parameterized)


def _status(job: Job) -> str:
    return job.status + (" (stopped)" if job.stop else "")
