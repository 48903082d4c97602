"""Capacity's status and plans as text."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ...structs import CapacityConfig, CapacityPlan, CapacityRequest, CapacityStatus, ManagedNode
from ...structs.capacity import BucketStatus, LimitStatus, NodeState, Unmet
from ...structs.nomad.api_capacity import hourly_cost
from ..common import terminal, words

_NAMES = 4


def show_status(config: CapacityConfig, status: CapacityStatus, limit: int | None) -> None:
    """Print the buckets, limits, requests and nodes."""
    terminal.say(_summary(status.nodes))
    terminal.table(status.buckets, _bucket_columns(config), limit, title="Buckets")
    terminal.table(status.limits, _LIMIT_COLUMNS, limit, title="Limits")
    used = {each.region for each in config.arrays}
    if unused := [f'"{each.name}"' for each in config.regions if each.name not in used]:
        terminal.say(f"\nRegions that no array is in: {words.some(unused)}.")
    terminal.table(status.requests, _REQUEST_COLUMNS, limit, title="Requests")
    # Those in trouble must survive the cut.
    nodes = sorted(status.nodes, key=lambda each: not (each.reason or each.stop_error))
    terminal.table(nodes, _node_columns(status.claims), limit, title="Nodes")


def _summary(nodes: Sequence[ManagedNode]) -> str:
    if not nodes:
        return "No array has a node; `steppe capacity plan` shows what would start."
    counts = Counter(each.state for each in nodes)
    states = ", ".join(f"{counts[state]:,} {state}" for state in NodeState if counts[state])
    return f"{_totals(nodes)}: {states}."


def _bucket_columns(config: CapacityConfig) -> terminal.Columns[BucketStatus]:
    arrays = {each.name: each for each in config.arrays}
    return {
        "Array": lambda each: each.array,
        "Shape": lambda each: each.shape,
        "Placement group": lambda each: each.placement_group,
        "Region": lambda each: arrays[each.array].region,
        "Spot": lambda each: arrays[each.array].spot or None,
        "Cores": lambda each: each.cores,
        "Price": lambda each: _money(each.price),
        "Nodes": lambda each: f"{each.nodes:,}",
        "Room": lambda each: "unlimited" if each.room is None else f"{each.room:,}",
        "Tightest limit": lambda each: each.limits[0] if each.limits else None,
        "Backoff ends": lambda each: words.relative(each.backoff_until),
    }


_LIMIT_COLUMNS: terminal.Columns[LimitStatus] = {
    "Limit": lambda each: each.name,
    "Unit": lambda each: each.unit,
    "Used": lambda each: f"{each.used:,}",
    "Most": lambda each: f"{each.most:,}",
}
_REQUEST_COLUMNS: terminal.Columns[CapacityRequest] = {
    "ID": lambda each: each.id,
    "Slots": lambda each: each.slot_count,
    "Nodes": lambda each: each.node_count,
}


def _node_columns(claims: Mapping[str, int]) -> terminal.Columns[ManagedNode]:
    return {
        "ID": lambda each: words.short(each.registered_id or each.id),
        "Name": lambda each: each.name,
        "Shape": lambda each: each.shape,
        "Placement group": lambda each: each.placement_group,
        "State": lambda each: each.state,
        "Since": lambda each: words.relative(each.since),
        "Claims": lambda each: claims.get(each.name),
        "Idle since": lambda each: words.relative(each.idle_since),
        "Keep alive": lambda each: each.keep_alive or None,
        "Reason": lambda each: each.reason,
        "Stop error": lambda each: each.stop_error,
    }


def show_plan(plan: CapacityPlan, limit: int | None) -> None:
    """Print what would start and stop, and the demand that would not be met."""
    if plan.start:
        terminal.say(f"Start {_totals(plan.start)}", bold=True)
        _show_starts(plan.start, limit)
    else:
        terminal.say("Nothing to start." if plan.stop else "Nothing to start or stop.")
    terminal.table(plan.stop, _STOP_COLUMNS, limit, title=f"Stop {_totals(plan.stop)}")
    terminal.table(plan.unmet, _UNMET_COLUMNS, limit, title="Unmet")
    if plan.again_at:
        terminal.say(f"\nThe next timeout or backoff ends {words.relative(plan.again_at)}.")
    if plan.start or plan.stop:
        terminal.say("\nNothing was changed; `steppe server --provider` starts and stops nodes.")


def _show_starts(nodes: Sequence[ManagedNode], limit: int | None) -> None:
    """A row for each bucket."""
    buckets: defaultdict[tuple[str, str, str], list[ManagedNode]] = defaultdict(list)
    for node in nodes:
        buckets[node.array, node.shape, node.placement_group].append(node)
    most = len(nodes) if limit is None else _NAMES
    columns: terminal.Columns[list[ManagedNode]] = {
        "Array": lambda own: own[0].array,
        "Shape": lambda own: own[0].shape,
        "Placement group": lambda own: own[0].placement_group,
        "Spot": lambda own: own[0].spot or None,
        "Nodes": lambda own: f"{len(own):,}",
        "Cores": lambda own: f"{sum(each.cores for each in own):,}",
        "Hourly cost": lambda own: None if own[0].price is None else _money(hourly_cost(own)),
        "Names": lambda own: words.some((each.name for each in own), most),
    }
    terminal.table([*buckets.values()], columns, limit)


def _whose(unmet: Unmet) -> str:
    if unmet.job_id:
        return f'job {words.scoped(unmet.namespace, unmet.job_id)}, group "{unmet.group}"'
    return f'request "{unmet.request}"' if unmet.request else f'min_count of array "{unmet.array}"'


_STOP_COLUMNS: terminal.Columns[ManagedNode] = {
    "Name": lambda each: each.name,
    "Shape": lambda each: each.shape,
    "State": lambda each: each.state,
    "Why": lambda each: each.reason,
    "Stop error": lambda each: each.stop_error,
}
_UNMET_COLUMNS: terminal.Columns[Unmet] = {
    "Demand": _whose,
    "Lacks": lambda each: f"{each.count:,}",
    "Reason": lambda each: each.reason,
    "Why": lambda each: each.detail,
}


def _totals(nodes: Sequence[ManagedNode]) -> str:
    """`3 nodes (12 cores, 0.60 an hour)`."""
    facts = [words.count(sum(each.cores for each in nodes), "core")]
    if (unpriced := sum(each.price is None for each in nodes)) < len(nodes):
        rest = f" and {unpriced:,} with no price" if unpriced else ""
        facts.append(f"{_money(hourly_cost(nodes))} an hour{rest}")
    return f"{words.count(len(nodes), 'node')} ({', '.join(facts)})"


def _money(amount: float | None) -> str:
    """Write an amount with cents, and with further digits only where it has them."""
    if amount is None:
        return ""
    whole, _, fraction = f"{amount:,.6f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"
