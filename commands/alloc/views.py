"""Allocations, as text."""

from __future__ import annotations

from collections.abc import Sequence

from ... import control
from ...control.values import AllocationOverview
from ...devices.handover import handovers
from ...structs import AllocatedPort, Allocation, Node, TaskState
from ...structs.agents import AGENT_ID
from ...structs.alloc import Phase
from ...structs.syntax.duration import format_duration
from ..common import terminal, words
from ..node import device_views

_BACKFILL = "yes; it started on a reserved node, and may be evicted for the job that holds it"
_OVERRAN = "yes; its job reached its max_runtime"


def show_table(allocs: AllocationOverview, title: str = "", more: str = "--all shows them") -> None:
    """Print a row for each allocation, if there are any."""
    columns: terminal.Columns[Allocation] = {
        "ID": lambda alloc: words.short(alloc.id),
        "Namespace": lambda alloc: alloc.namespace,
        "Name": lambda alloc: alloc.name,
        "Node": lambda alloc: alloc.node_name,
        "Devices": device_views.held,
        "Version": lambda alloc: alloc.job.version,
        "Desired": lambda alloc: alloc.desired_status,
        "Status": status_of,
        "Deployment": lambda alloc: words.short(alloc.deployment_id),
        "Healthy": lambda alloc: alloc.healthy,
        "Canary": lambda alloc: alloc.canary or None,
        "Created": lambda alloc: words.relative(alloc.create_time),
    }
    terminal.table(allocs.first, columns, title=title, more=more, total=allocs.total)
    say_unreported(allocs.unreported)


def status_of(alloc: Allocation) -> str:
    """Word its status on its node. One that was cut short did not complete, whatever it says."""
    if alloc.client_status == "complete" and alloc.timed_out:
        return "timed out"
    if alloc.client_status == "complete" and alloc.interrupted:
        return "evicted" if alloc.desired_status == "evict" else "stopped"
    return alloc.client_status


def say_unreported(number: int) -> None:
    """Tell of the allocations that wait for an executor, if any do."""
    if number:
        verb, place = ("waits", "its node is") if number == 1 else ("wait", "their nodes are")
        terminal.say(
            f"{words.count(number, 'allocation')} {verb} for an executor's report, as {place} "
            "not simulated; `steppe alloc report` gives one."
        )


def say_faulty_cards(cluster: control.Reader, allocs: Sequence[Allocation]) -> None:
    """Tell which of some allocations hold a card that is disabled or unhealthy."""
    holders = [each for each in allocs if not each.terminal and device_views.held(each)]
    nodes = {key: cluster.find_node(key) for key in {each.node_id for each in holders}}
    for alloc in holders:
        for fault in device_views.faults(alloc, nodes[alloc.node_id]):
            terminal.say(f"{fault} (held by {words.short(alloc.id)})", colour="yellow")


def show_detail(alloc: Allocation, node: Node | None) -> None:
    """Print one allocation, with its tasks and devices."""
    events = alloc.reschedule_events
    retries = f"{len(events)}, the last after {format_duration(events[-1].delay)}" if events else ""
    facts = {
        "ID": alloc.id,
        "Name": alloc.name,
        "Job": f"{alloc.job_id}, version {alloc.job.version}",
        "Namespace": alloc.namespace,
        "Node": f"{alloc.node_name} ({words.short(alloc.node_id)})",
        "Evaluation": words.short(alloc.eval_id),
        "Desired": _because(alloc.desired_status, alloc.desired_description),
        "Status": _because(status_of(alloc), alloc.client_description),
        "Deployment": words.short(alloc.deployment_id),
        "Healthy": _health(alloc),
        "Canary": alloc.canary or None,
        "Rank": alloc.rendezvous and f"{alloc.rendezvous.rank} of {alloc.rendezvous.world_size}",
        "Queue": alloc.job.queue,
        "Backfill": _BACKFILL if alloc.backfill else "",
        "Overran": _OVERRAN if alloc.overran else "",
        "Created": words.when(alloc.create_time),
        "Modified": words.when(alloc.modify_time),
        "Disk": f"{alloc.resources.disk:,} MB",
        "Ports": ", ".join(map(_port, alloc.resources.all_ports)),
        "Scores": ", ".join(f"{name} {score:.3f}" for name, score in alloc.scores.items()),
        "Replaces": words.short(alloc.previous_allocation),
        "Replaced by": words.short(alloc.next_allocation),
        "Reschedules": retries,
        "Follow-up evaluation": words.short(alloc.follow_up_eval_id),
        "Evicted": ", ".join(map(words.short, alloc.preempted_allocations)),
        "Evicted by": words.short(alloc.preempted_by),
        "Eviction cause": alloc.eviction_cause,
        "Waits for": ", ".join(map(words.short, alloc.waits_for)),
    }
    terminal.pairs(facts)
    _show_tasks(alloc)
    device_views.show_allocation(alloc, handovers(alloc, node))
    for fault in device_views.faults(alloc, node):
        terminal.say(f"\n{fault}", colour="yellow")
    is_due = alloc.client_status == "pending" or alloc.phase is Phase.RELEASING
    say_unreported(
        is_due and node is not None and not (node.simulated or AGENT_ID in node.attributes)
    )


def _health(alloc: Allocation) -> bool | str | None:
    awaited = alloc.healthy is None and alloc.deployment_id and not alloc.terminal
    return "not reported yet" if awaited else alloc.healthy


def _because(status: str, description: str) -> str:
    return f"{status} ({description})" if description else status


def _port(port: AllocatedPort) -> str:
    return f"{port.label} {port.address}:{port.value}" + (f" -> {port.to}" if port.to > 0 else "")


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
    terminal.table(list(tasks), columns, title="Tasks")
