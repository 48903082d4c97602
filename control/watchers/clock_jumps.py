"""After the clock was set far back, what waits counts from the present again."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import attrs

from ...state.tables import capacity
from ...state.tables import deployments as deployment_rows
from ...state.tables.allocs import MAX_RUNTIME
from ...state.tables.evals import save_evals
from ...state.tables.nodes import save_nodes
from ...state.tables.timers import LAUNCH_TIMER, Timer, due_timers, set_timers
from ...state.transaction import Transaction
from ...structs.frozen import amended
from . import boots, deployments, drains, heartbeats, launches, usage_history

_END_OF_TIME = datetime.max.replace(tzinfo=UTC)


def follow_clock_back(tx: Transaction) -> None:
    """Restart every timer, delay and deadline from the present."""
    timers: defaultdict[str, list[Timer]] = defaultdict(list)
    for each in due_timers(tx, _END_OF_TIME):
        timers[each.kind].append(each)
    heartbeats.restart(tx, tx.find_nodes("id", _keys(timers[heartbeats.TIMER])))
    deployments.restart_deadlines(tx, timers[deployment_rows.TIMER])
    launches.restart_schedules(tx, timers[LAUNCH_TIMER])
    usage_history.tick(tx, (), None)
    _restart_delays(tx)
    _restart_drains(tx, timers[drains.TIMER])
    _restart_runtimes(tx, timers[MAX_RUNTIME])
    _restart_arrays(tx)
    set_timers(tx, boots.TIMER, dict.fromkeys(_keys(timers[boots.TIMER]), tx.now))


def _keys(timers: Sequence[Timer]) -> list[str]:
    return [each.key for each in timers]


def _restart_delays(tx: Transaction) -> None:
    waiting = [e for s in ("pending", "blocked") for e in tx.evaluations(namespace="*", status=s)]
    restarted = [
        amended(each, wait_until=tx.now + max(each.wait_until - since, timedelta(0)))
        for each in waiting
        if each.wait_until and (since := each.modify_time) and since > tx.now
    ]
    save_evals(tx, restarted)


def _restart_drains(tx: Transaction, timers: Sequence[Timer]) -> None:
    restarted = []
    for node in tx.find_nodes("id", _keys(timers)):
        if (drain := node.drain) and drain.force_at and drain.deadline is not None:
            force_at = min(drain.force_at, drains.forced_at(tx, drain.deadline))
            restarted.append(attrs.evolve(node, drain=attrs.evolve(drain, force_at=force_at)))
    drains.watch(tx, save_nodes(tx, restarted))


def _restart_runtimes(tx: Transaction, timers: Sequence[Timer]) -> None:
    rows = tx.rows_by_id(_keys(timers))
    due = {
        each.key: min(each.due, tx.now + longest)
        for each in timers
        if (row := rows.get(each.key)) and (longest := row.job.time_limit(row.group))
    }
    set_timers(tx, MAX_RUNTIME, due)


def _restart_arrays(tx: Transaction) -> None:
    """Restart the boot and idle timeouts of arrays' nodes, and their backoffs."""
    now, before = tx.now, capacity.read_inventory(tx)
    nodes = {
        key: amended(n, since=min(n.since, now), idle_since=n.idle_since and min(n.idle_since, now))
        for key, n in before.nodes.items()
    }
    backoffs = {
        key: b._replace(since=now, until=now + (b.until - b.since)) if b.since > now else b
        for key, b in before.backoffs.items()
    }
    capacity.save_inventory(tx, before, before._replace(nodes=nodes, backoffs=backoffs))
