"""Stored jobs, as text."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

import attrs

from ... import control
from ...control.values import JobListing, Paging, lacking
from ...structs.blocks.job import own_fields
from ...structs.clock import SystemClock
from ...structs.evaluation import Trigger
from ...structs.fields import DeclaredField
from ...structs.history import ScalingEvent
from ...structs.job import GroupSummary, Job, JobStatus, TopologyRule
from ...structs.queues import Reservation
from ...structs.syntax.cron import next_launch
from ..alloc import views as alloc_views
from ..alloc.fate import job_failure
from ..common import terminal, words
from ..deployment import views as deployment_views
from ..eval import views as eval_views
from ..queue import views as queue_views
from . import elements, starts


def coming_launch(job: Job) -> datetime | None:
    """Return when a periodic job next launches a child, if it does."""
    if job.periodic is None or job.stop or job.parameterized:
        return None
    return next_launch(job.periodic, SystemClock().now())


def template_note(job: Job) -> str:
    """Say how a periodic or parameterized job, which has no allocations, comes to run."""
    if job.stop:
        return "It is stopped, and launches nothing"
    if terms := job.parameterized:
        meta = [word for key in terms.meta_required for word in ("--meta", f"{key}=...")]
        payload = ["FILE"] if terms.payload == "required" else []
        dispatch = words.job_command("dispatch", *job.key, *payload, *meta)
        return f"It is parameterized: {dispatch} launches it"
    if launch := coming_launch(job):
        return f"It is periodic, and next launches at {words.when(launch)}"
    enabled = job.periodic and job.periodic.enabled
    return f"It is periodic, but its schedule {'has no launch left' if enabled else 'is disabled'}"


def show_table(jobs: Sequence[JobListing], limit: int | None, more: str, total: int = 0) -> None:
    """Print a row for each job. Dead ones come last, so that they are the first to be cut."""
    is_shared = len({each.job.user for each in jobs}) > 1
    columns: terminal.Columns[JobListing] = {
        "ID": lambda each: each.job.id,
        "Namespace": lambda each: each.job.namespace,
        "User": lambda each: each.job.user if is_shared else "",
        "Type": lambda each: _type(each.job),
        "Priority": lambda each: each.job.priority,
        "Queue": lambda each: each.job.queue,
        "Status": lambda each: _status(each.job),
        "Outcome": lambda each: each.job.outcome,
        "Queued": lambda each: lacking(each.job, each.summary),
        "Starting": lambda each: sum(group.starting for group in each.summary.values()),
        "Running": lambda each: sum(group.running for group in each.summary.values()),
        "Submitted": lambda each: words.relative(each.job.submit_time),
    }
    ordered = sorted(jobs, key=lambda each: each.job.status is JobStatus.DEAD)
    terminal.table(ordered, columns, limit, more=more, total=total)


def reservation_of(cluster: control.Reader, job: Job) -> Reservation | None:
    """Return the nodes that are reserved for a job, if any are."""
    return next((each for each in cluster.reservations() if each.job_key == job.key), None)


def show_detail(cluster: control.Reader, job: Job, limit: int | None) -> None:
    """Print one job, with its work or its children."""
    held = reservation_of(cluster, job)
    more = {"Reservation": held and queue_views.reserved(held), "Ended": _overrun(cluster, job)}
    terminal.pairs(_facts(job) | more | starts.facts(cluster, job))
    if job.is_parent:
        _show_children(cluster, job, limit)
    else:
        _show_work(cluster, job, limit)
    if job.outcome == "failed" and (failure := job_failure(cluster, job.key)):
        terminal.say("\n".join(["", *failure]))


def _facts(job: Job) -> dict[str, object]:
    periodic, terms = job.periodic, job.parameterized
    payload = words.count(len(job.payload), "byte") if job.payload else ""
    return {
        "ID": job.id,
        "Name": job.name if job.name != job.id else "",
        "Namespace": job.namespace,
        "User": job.user,
        "Parent": job.parent_id,
        "Type": _type(job),
        "Priority": job.priority,
        "Datacenters": ", ".join(job.datacenters),
        "Node pool": job.node_pool,
        **{each.name.replace("_", " ").capitalize(): _own(job, each) for each in own_fields(Job)},
        "Preemptible": job.evictable if job.queue else job.preemptible,
        "After": words.some(map(str, job.after)),
        "Gang": _gang(job),
        "Topology": _topology(job.topology),
        "Near": "; ".join(map(str, job.near)),
        "Apart": "; ".join(map(str, job.apart)),
        "Schedule": periodic and f"{'; '.join(periodic.crons)} ({periodic.time_zone})",
        "Next launch": words.when(coming_launch(job)),
        "Payload": terms.payload if terms else payload,
        "Required meta": terms and ", ".join(terms.meta_required),
        "Optional meta": terms and ", ".join(terms.meta_optional),
        "Meta": words.settings(job.meta) if job.dispatched else "",
        "Status": _status(job),
        "Outcome": job.outcome,
        "Version": job.version,
        "Stable": None if job.type.finishes else job.stable,
        "Tag": job.tag and job.tag.name,
        "Submitted": words.when(job.submit_time),
    }


def _own(job: Job, field: DeclaredField) -> object:
    """Show one of Steppe's own fields, if it is set. So a new one needs no line in `_facts`."""
    if (value := getattr(job, field.name)) == field.default:
        return None
    return words.span(value) if isinstance(value, timedelta) else value


def _overrun(cluster: control.Reader, job: Job) -> str:
    """Say that a job was stopped at its time limit, if so. Only an evaluation records that."""
    if not (job.stop and (job.max_runtime or job.gang)):
        return ""
    failed = cluster.evaluations(job.id, namespace=job.namespace, status="failed")
    own = (each for each in failed if each.create_index >= job.job_modify_index)
    return next((e.status_description for e in own if e.triggered_by is Trigger.MAX_RUNTIME), "")


def _gang(job: Job) -> str:
    if job.gang is None:
        return ""
    least, most = sum(each.minimum for each in job.groups), sum(each.count for each in job.groups)
    size = words.count(most, "member") if least == most else f"{least:,} to {most:,} members"
    if job.gang.restart == "all":
        return f"{size}, restarted together"
    return f"{size}, grace {words.span(job.gang.grace)}"


def _topology(rule: TopologyRule | None) -> str:
    if rule is None:
        return ""
    levels = {"required": rule.required, "preferred": rule.preferred}
    return f"{rule.name}: " + ", ".join(f"{name} {how}" for how, name in levels.items() if name)


def _show_children(cluster: control.Reader, job: Job, limit: int | None) -> None:
    found = cluster.job_page(Paging(namespace=job.namespace, prefix=f"{job.id}/")).items
    if children := [each for each in found.values() if each.job.parent_id == job.id]:
        counts = attrs.asdict(cluster.job_listing(job.id, namespace=job.namespace).children)
        terminal.heading(f"Children: {', '.join(f'{n:,} {kind}' for kind, n in counts.items())}")
        show_table(sorted(children, key=lambda c: -c.job.create_index), limit, "--all shows them")
    if not coming_launch(job):
        terminal.say(f"\n{template_note(job)}.")


def _show_deployment(cluster: control.Reader, job: Job) -> None:
    if deployment := cluster.latest_deployment(job.id, namespace=job.namespace):
        terminal.heading("Latest deployment")
        terminal.say(deployment_views.headline(deployment))
        deployment_views.show_groups(deployment)
        for line in deployment_views.next_steps(cluster, deployment):
            terminal.say(line)


def _show_work(cluster: control.Reader, job: Job, limit: int | None) -> None:
    summary = cluster.job_summary(job.id, namespace=job.namespace)
    _show_summary(job, summary)
    elements.show(cluster, job, limit)
    _show_deployment(cluster, job)
    evaluations = cluster.open_evaluations(job.id, namespace=job.namespace)
    if waiting := starts.with_present_reasons(evaluations):
        terminal.heading("Open evaluations")
        eval_views.show_table(waiting, limit, "--all shows them")
    allocs = cluster.allocation_overview(limit, namespace=job.namespace, job_id=job.id)
    more = f"{words.job_command('allocs', *job.key)} can narrow them, and --all shows them"
    alloc_views.show_table(allocs, "Allocations", more)
    alloc_views.say_faulty_cards(cluster, allocs.first)
    explain = words.job_command("explain", *job.key)
    if queued := lacking(job, summary):
        why = next((each.waiting for each in reversed(waiting) if each.waiting), None)
        said = f"{explain} says more.\n  {why}" if why else f"{explain} says why."
        terminal.say(f"\n{words.count(queued, 'allocation')} not placed; {said}")
    elif withheld := [e.waiting for e in waiting if e.waiting and e.waiting.is_withheld]:
        terminal.say(f"\nWhat has not been placed waits.\n  {withheld[-1]}")
    elif job.type.on_every_node and not (job.stop or waiting or allocs.total):
        terminal.say(f"\nIt is placed nowhere; {explain} says why.")


def show_versions(versions: Sequence[Job]) -> None:
    """Print a row for each version."""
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
    """Print a row for each scaling event."""
    columns: terminal.Columns[ScalingEvent] = {
        "Group": lambda each: each.group,
        "From": lambda each: each.previous_count,
        "To": lambda each: each.count,
        "Error": lambda each: each.error or None,
        "Evaluation": lambda each: words.short(each.eval_id),
        "Time": lambda each: words.when(each.time),
        "Message": lambda each: each.message,
    }
    terminal.table(events, columns, limit)


def _show_summary(job: Job, summary: Mapping[str, GroupSummary]) -> None:
    counts = {group.name: group.count for group in job.groups}
    columns: dict[str, Callable[..., object]] = {"Name": str, "Count": counts.get}
    columns["At once"] = {group.name: group.max_concurrent for group in job.groups}.get
    limits = {group.name: group.max_run_duration for group in job.groups}
    columns["Time limit"] = lambda name: words.span(limit) if (limit := limits.get(name)) else None
    columns["Min"] = {group.name: group.min_count for group in job.groups}.get
    shown = {name: each.as_shown() for name, each in summary.items()}
    for field in attrs.fields_dict(GroupSummary):
        columns[field.replace("_", " ").capitalize()] = partial(_count, shown, field)
    columns["Topology"] = {group.name: _topology(group.topology) for group in job.groups}.get
    columns["Near"] = {group.name: "; ".join(map(str, group.near)) for group in job.groups}.get
    columns["Apart"] = {group.name: "; ".join(map(str, group.apart)) for group in job.groups}.get
    terminal.table(list(summary), columns, title="Groups")


def _count(shown: Mapping[str, Mapping[str, int]], field: str, group: str) -> int | None:
    """Give a group's count. Those that Nomad lacks are left out unless there are any."""
    return shown[group][field] or (None if field in ("interrupted", "timed_out") else 0)


def _type(job: Job) -> str:
    return job.type + "/periodic" * bool(job.periodic) + "/parameterized" * bool(job.parameterized)


def _status(job: Job) -> str:
    return job.status + (" (stopped)" if job.stop else " (held)" if job.held else "")
