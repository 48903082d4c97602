"""Queues, and the jobs that wait in them, as text."""

import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby

from ...structs import UNLIMITED, ExpectedStart, QueueStatus, SchedulerConfig
from ...structs.nomad.api_queues import Starts
from ...structs.queues import Reservation, WaitingJob
from ..common import terminal, words

_TITLES = {"gpu": "GPUs", "cpu": "CPU MHz", "memory": "Memory MB"}
_WIDTH = 100
_MORE = "name one, or --all shows them"
_DEEPEST_INDENT = 10


def shown_jobs(statuses: Sequence[QueueStatus], limit: int | None) -> list[tuple[str, str]]:
    """List the waiting jobs that get a row: the first of each node pool."""
    pools = (own for _, own in groupby(statuses, lambda each: each.node_pool))
    return [job.key for own in pools for job, _ in _in_turn(own)[:limit]]


def _in_turn(statuses: Iterable[QueueStatus]) -> list[tuple[WaitingJob, str]]:
    waiting = [(job, each.queue.name) for each in statuses for job in each.jobs]
    return sorted(waiting, key=lambda each: each[0].position)


def show_pools(
    config: SchedulerConfig, starts: Starts, statuses: Sequence[QueueStatus], limit: int | None
) -> None:
    """Print the queues of each node pool."""
    for number, (pool, some) in enumerate(groupby(statuses, lambda each: each.node_pool)):
        terminal.say("\n" * bool(number) + f'Node pool "{pool}"', bold=True)
        _show_tree(own := list(some), config, limit)
        _show_waiting(_in_turn(own), starts, limit)


def show_detail(
    config: SchedulerConfig, starts: Starts, statuses: Sequence[QueueStatus], limit: int | None
) -> None:
    """Print the first queue in full, and the others, which descend from it."""
    queue = statuses[0].queue
    facts = {
        "Name": queue.name,
        "Description": queue.description,
        "Parent": queue.parent,
        "Node pool": statuses[0].node_pool,
        "Priority": queue.priority,
        "Default queue": queue.name == config.default_queue or None,
        "Reclaim min runtime": words.span(queue.reclaim_min_runtime),
        "Preempt min runtime": words.span(queue.preempt_min_runtime),
        "Reserve after": words.span(queue.reserve_after),
        "Default max runtime": words.span(queue.default_max_runtime),
        "Greatest max runtime": words.span(queue.greatest_max_runtime),
    }
    terminal.pairs(facts)
    _show_tree(statuses, config, limit)
    _show_waiting(_in_turn(statuses), starts, limit)


def _show_tree(statuses: Sequence[QueueStatus], config: SchedulerConfig, limit: int | None) -> None:
    governed = [name for name in _TITLES if any(getattr(s.queue, name) for s in statuses)]
    for name in dict.fromkeys([*governed, *_TITLES]):
        first = statuses[0].resources[name]
        if (capacity := first.capacity + first.unqueued) or name in governed:
            note = f", {first.unqueued:,} held by jobs with no queue" * bool(first.unqueued)
            note += "" if name in governed else ", not governed"
            terminal.heading(f"{_TITLES[name]} ({capacity:,} in the pool{note})")
            columns = _columns(statuses, name, name in governed, config.usage is not None)
            terminal.table(statuses, columns, limit, more=_MORE)
    for model, first in statuses[0].gpu_models.items():
        terminal.heading(f"{model} GPUs ({first.capacity:,} in the pool)")
        terminal.table(statuses, _model_columns(statuses, model), limit, more=_MORE)
    if held := next((each.reservation for each in statuses if each.reservation), None):
        terminal.heading("Reservation")
        terminal.say(f"Job {words.scoped(*held.job_key)} holds {reserved(held)}.")


def _columns(
    statuses: Sequence[QueueStatus], resource: str, governed: bool, usage: bool
) -> terminal.Columns[QueueStatus]:
    ranked = len({each.queue.priority for each in statuses}) > 1

    def figure(field: str, shown: bool = True) -> Callable[[QueueStatus], object]:
        return lambda each: _amount(getattr(each.resources[resource], field)) if shown else None

    return {
        "Queue": partial(_indented, statuses[0]),
        "Priority": lambda each: each.queue.priority if ranked else None,
        **{field.title(): figure(field, governed) for field in ("quota", "limit", "weight")},
        **{field.title(): figure(field) for field in ("demand", "share", "held")},
        "Non-preemptible": figure("non_preemptible"),
        "Usage": lambda each: f"{each.resources[resource].usage:.0%}" if usage else None,
    }


def _model_columns(statuses: Sequence[QueueStatus], model: str) -> terminal.Columns[QueueStatus]:
    def figure(field: str) -> Callable[[QueueStatus], object]:
        return lambda each: _amount(getattr(each.gpu_models[model], field))

    return {
        "Queue": partial(_indented, statuses[0]),
        **{field.title(): figure(field) for field in ("quota", "limit", "held")},
        "Non-preemptible": figure("non_preemptible"),
    }


def _indented(top: QueueStatus, status: QueueStatus) -> str:
    return "  " * min(status.depth - top.depth, _DEEPEST_INDENT) + status.queue.name


def _amount(number: int) -> str:
    return "unlimited" if number == UNLIMITED else f"{number:,}"


def reserved(held: Reservation) -> str:
    """Say how many nodes a reservation holds, and when its job should start."""
    start = held.expected_start
    when = f", and should start {words.relative(start)}" if start else ""
    return words.count(len(held.node_ids), "node") + when


def _show_waiting(
    rows: Sequence[tuple[WaitingJob, str]], starts: Starts, limit: int | None
) -> None:
    """Print the jobs that wait, each given with its queue."""
    if not rows:
        terminal.say("\nNo job waits.")
        return
    columns: terminal.Columns[tuple[WaitingJob, str]] = {
        "Turn": lambda row: row[0].position,
        "Job": lambda row: row[0].job_id,
        "Namespace": lambda row: row[0].namespace,
        "Queue": lambda row: row[1],
        "Priority": lambda row: row[0].priority,
        "Unplaced": lambda row: row[0].allocations,
        "Since": lambda row: words.relative(row[0].since),
        "Reason": lambda row: row[0].waiting.reason if row[0].waiting else "not tried yet",
        "Expected start": lambda row: _start(starts.get(row[0].key)),
    }
    terminal.heading(f"Waiting, in order of service ({words.count(len(rows), 'job')})")
    terminal.table(rows, columns, limit)
    shown = [job for job, _ in rows[:limit]]
    _show_reasons("Why", ((job.job_id, job.waiting) for job in shown if job.waiting))
    unknown = (own for job in shown if (own := starts.get(job.key)) and not own.at)
    _show_reasons("Expected start", ((each.job_id, each) for each in unknown))


def _start(start: ExpectedStart | None) -> str | None:
    return start and (words.relative(start.at) or "see below")


def _show_reasons(title: str, reasons: Iterable[tuple[str, object]]) -> None:
    """Print each reason once, as hundreds may share it and it is too long for a column."""
    names: defaultdict[str, list[str]] = defaultdict(list)
    for job_id, reason in reasons:
        names[str(reason)].append(job_id)
    if names:
        terminal.heading(title)
    for why, own in names.items():
        terminal.say(words.some(own))
        terminal.say(textwrap.indent(textwrap.fill(why, _WIDTH - 2, break_on_hyphens=False), "  "))
