"""The executor that Steppe plays on simulated nodes."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

import attrs

from ..scheduler.plan.overlay import is_playing
from ..state.tables.rows import AllocRow
from ..state.tables.timers import Timer, cancel_timers, set_timers
from ..state.transaction import Transaction
from ..structs import Allocation, Node, Report, TaskState
from ..structs.alloc import ClientStatus, Phase
from ..structs.frozen import FrozenDict, amended
from ..structs.syntax.run_for import Ending, group_ending
from .task_states import derive_states

TIMER = "simulated"


def _verdict(alloc: Allocation) -> bool | None:
    """Say healthy, unless it has a verdict, or its deployment leaves that to an operator."""
    if alloc.healthy is not None:
        return alloc.healthy
    update = group.update if alloc.deployment_id and (group := alloc.task_group) else None
    return None if update and update.health_check == "manual" else True


class Player:
    """Answers, at one moment, for the allocations of simulated nodes."""

    def __init__(self, now: datetime) -> None:
        self._now = now
        self._running: dict[int, Mapping[str, TaskState]] = {}

    def play(self, alloc: Allocation) -> Allocation:
        """Make a new allocation running and healthy at once, and a stopped one complete."""
        if alloc.desired_status != "run" and alloc.phase is Phase.RELEASING:
            status = ClientStatus.FAILED if alloc.overran else ClientStatus.COMPLETE
            states = derive_states(alloc, status, self._now)
            return amended(alloc, client_status=status, task_states=states)
        if alloc.client_status is ClientStatus.RUNNING and alloc.healthy is None:
            return amended(alloc, healthy=_verdict(alloc))
        if alloc.client_status is not ClientStatus.PENDING:
            return alloc
        key = id(alloc.task_group)
        if key not in self._running:
            self._running[key] = derive_states(alloc, ClientStatus.RUNNING, self._now)
        states, healthy = self._running[key], _verdict(alloc)
        return amended(
            alloc, client_status=ClientStatus.RUNNING, task_states=states, healthy=healthy
        )


def keep_time(tx: Transaction, allocs: Iterable[Allocation]) -> None:
    """Set a timer for each running allocation that is to end, and drop those of the others."""
    endings: dict[tuple[int, str], Ending | None] = {}
    due, over = {}, []
    for alloc in allocs:
        key = id(alloc.job), alloc.group
        if key not in endings:
            endings[key] = group_ending(alloc.task_group)
        if (ending := endings[key]) and alloc.terminal:
            over.append(alloc.id)
        elif ending:
            starts = (each.started_at for each in alloc.task_states.values() if each.started_at)
            due[alloc.id] = min(starts, default=tx.now) + max(ending.after, _least_run(alloc))
    set_timers(tx, TIMER, due)
    cancel_timers(tx, TIMER, over)


def _least_run(alloc: Allocation) -> timedelta:
    """Return how long it must run: a service that took no time would be replaced without end."""
    return timedelta(milliseconds=0 if alloc.job.type.finishes else 1)


def endings_due(tx: Transaction, timers: Sequence[Timer]) -> list[Report]:
    """Report on the allocations whose time is up. A silent node's wait for its return."""
    rows, reports = tx.rows_by_id([timer.key for timer in timers]), []
    for timer in timers:
        row = rows.get(timer.key)
        if row is None or row.terminal or not is_playing(tx.fleet.get(row.node_id)):
            continue
        if ending := group_ending(row.full.task_group):
            states = dict(derive_states(row.full, ClientStatus.COMPLETE, timer.due))
            outcome = {"failed": bool(ending.exit_code), "exit_code": ending.exit_code}
            states[ending.task] = attrs.evolve(states[ending.task], **outcome)
            status = ClientStatus.FAILED if ending.exit_code else ClientStatus.COMPLETE
            reports.append(Report(row.id, status, task_states=FrozenDict(states)))
    return reports


def catch_up(tx: Transaction, nodes: Iterable[Node]) -> list[Report]:
    """Give the reports of simulated nodes that have come back."""
    rows = tx.holders([node.id for node in nodes if is_playing(node)])
    keep_time(tx, (row.full for row in rows))
    return answers(rows)


def answers(rows: Iterable[AllocRow]) -> list[Report]:
    """Report as Steppe's own executor would on allocations that hold room."""
    return [
        Report(row.id, ClientStatus.COMPLETE)
        if row.terminal
        else Report(row.id, ClientStatus.RUNNING, _verdict(row.full))
        for row in rows
        if row.terminal or row.client_status is not ClientStatus.RUNNING or row.full.healthy is None
    ]
