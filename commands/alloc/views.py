"""Allocations, as text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ...devices.api_json import handovers
from ...structs import AllocatedPort, Allocation, TaskState
from ...structs.alloc import Phase
from ...structs.syntax.duration import format_duration
from ..common import terminal, words
from ..node import device_views

if TYPE_CHECKING:
    from ...state.snapshot import Snapshot
    from ...state.tables.rows import AllocRow

_BACKFILL = "yes; it started on a reserved node, and may be evicted for the job that holds it"
_OVERRAN = "yes; its job reached its max_runtime"


def show_table(snapshot: Snapshot, rows: Sequence[AllocRow], limit: int | None, more: str) -> None:
    """Those that hold room come first, so that a cut hides history and not the present."""
    ordered = sorted(rows, key=lambda row: (row.phase, row.job.key, row.group, row.index, -row.seq))
    mixed = any(each.job.namespace != "default" for each in rows)
    columns: terminal.Columns[AllocRow] = {
        "ID": lambda row: words.short(row.id),
        "Namespace": lambda row: row.job.namespace if mixed else "",
        "Name": lambda row: row.name,
        "Node": lambda row: row.full.node_name,
        "Devices": lambda row: device_views.held(row.full),
        "Version": lambda row: row.job.version,
        "Desired": lambda row: row.desired_status,
        "Status": lambda row: row.client_status,
        "Deployment": lambda row: words.short(row.full.deployment_id),
        "Healthy": lambda row: row.full.healthy,
        "Canary": lambda row: row.full.canary or None,
        "Created": lambda row: words.relative(row.full.create_time),
    }
    terminal.table(ordered, columns, limit=limit, more=more)
    say_unreported(unreported(snapshot, rows))


def unreported(snapshot: Snapshot, allocs: Iterable[Allocation | AllocRow]) -> int:
    """How many are yet to be started or stopped by an executor that is not Steppe."""
    due = [a for a in allocs if a.client_status == "pending" or a.phase == Phase.RELEASING]
    simulated = snapshot.simulated_among({each.node_id for each in due})
    return sum(not simulated.get(each.node_id, True) for each in due)


def say_unreported(number: int) -> None:
    if number:
        verb, place = ("waits", "its node is") if number == 1 else ("wait", "their nodes are")
        terminal.say(
            f"{words.count(number, 'allocation')} {verb} for an executor's report, as {place} "
            "not simulated; `steppe alloc report` gives one."
        )


def show_detail(snapshot: Snapshot, alloc: Allocation) -> None:
    terminal.pairs(
        {
            "ID": alloc.id,
            "Name": alloc.name,
            "Job": f"{alloc.job_id}, version {alloc.job.version}",
            "Namespace": alloc.namespace,
            "Node": f"{alloc.node_name} ({words.short(alloc.node_id)})",
            "Evaluation": words.short(alloc.eval_id),
            "Desired": _because(alloc.desired_status, alloc.desired_description),
            "Status": _because(alloc.client_status, alloc.client_description),
            "Deployment": words.short(alloc.deployment_id),
            "Healthy": _health(alloc),
            "Canary": alloc.canary or None,
            "Queue": alloc.job.queue,
            "Backfill": _BACKFILL if alloc.backfill else "",
            "Overran": _OVERRAN if alloc.overran else "",
            "Created": words.when(alloc.create_time),
            "Modified": words.when(alloc.modify_time),
            "Disk": f"{alloc.resources.disk:,} MB",
            "Ports": ", ".join(map(_port, alloc.resources.all_ports)),
            "Scores": ", ".join(f"{name} {score:.3f}" for name, score in alloc.scores.items()),
            **_relatives(alloc),
        }
    )
    terminal.heading("Tasks")
    _show_tasks(alloc)
    device_views.show_allocation(alloc, handovers(alloc, snapshot.find_nodes))
    say_unreported(unreported(snapshot, [alloc]))


def _health(alloc: Allocation) -> bool | str | None:
    awaited = alloc.healthy is None and alloc.deployment_id and not alloc.terminal
    return "not reported yet" if awaited else alloc.healthy


def _because(status: str, description: str) -> str:
    return f"{status} ({description})" if description else status


def _port(port: AllocatedPort) -> str:
    return f"{port.label} {port.address}:{port.value}" + (f" -> {port.to}" if port.to > 0 else "")


def _relatives(alloc: Allocation) -> dict[str, str]:
    events = alloc.reschedule_events
    retries = f"{len(events)}, the last after {format_duration(events[-1].delay)}" if events else ""
    return {
        "Replaces": words.short(alloc.previous_allocation),
        "Replaced by": words.short(alloc.next_allocation),
        "Reschedules": retries,
        "Follow-up evaluation": words.short(alloc.follow_up_eval_id),
        "Evicted": ", ".join(map(words.short, alloc.preempted_allocations)),
        "Evicted by": words.short(alloc.preempted_by),
        "Eviction cause": alloc.eviction_cause,
        "Waits for": ", ".join(map(words.short, alloc.waits_for)),
    }


def _show_tasks(alloc: Allocation) -> None:
    tasks = alloc.resources.tasks

    def state(name: str) -> TaskState:
        return alloc.task_states.get(name) or TaskState()

    columns: terminal.Columns[str] = {
        "Name": str,
        "State": lambda name: state(name).state + (" (failed)" if state(name).failed else ""),
        "CPU MHz": lambda name: tasks[name].cpu,
        "Cores": lambda name: ",".join(map(str, tasks[name].cores)),
        "Memory MB": lambda name: tasks[name].memory,
        "Max MB": lambda name: tasks[name].memory_max or None,
        "Devices": lambda name: ", ".join(i for each in tasks[name].devices for i in each.ids),
        "Named": lambda name: words.settings(tasks[name].named),
        "Started": lambda name: words.relative(state(name).started_at),
        "Finished": lambda name: words.relative(state(name).finished_at),
        "Exit code": lambda name: state(name).exit_code,
        "Message": lambda name: state(name).message,
    }
    terminal.table(list(tasks), columns)
