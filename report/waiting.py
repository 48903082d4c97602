"""The jobs that wait, and the scheduler's own explanation for the first of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import attrs

from .. import control
from ..control.values import JobKey
from ..structs import Explanation, QueueStatus, Waiting
from ..structs.waiting import Reason

MOST_JOBS = 20
"""Each explanation is a run of the scheduler."""
_MOST_LINES, _LONGEST_LINE = 30, 400
_UNTRIED = "not tried yet"


class WaitingRow(NamedTuple):
    """A job that waits."""

    key: JobKey
    queue: str
    turn: int
    """In its pool's order of service. 0 with no queue."""
    priority: int
    since: datetime | None
    reason: str


class Backlog(NamedTuple):
    """The waiting jobs, counted by reason, with the first of them explained."""

    jobs: int
    reasons: Mapping[str, int]
    """The commonest first."""
    explained: Sequence[tuple[WaitingRow, str]]

    @property
    def has_queues(self) -> bool:
        return any(waiter.queue for waiter, _ in self.explained)


def backlog(cluster: control.Cluster, queues: Sequence[QueueStatus]) -> Backlog:
    """Gather the jobs that wait, in a queue or outside one."""
    lines = [_unqueued(cluster), *sorted(_queued(queues), key=lambda line: line[0].turn)]
    # From each line in turn, so that one long queue does not hide the others.
    heads = islice(filter(None, chain.from_iterable(zip_longest(*lines))), MOST_JOBS)
    in_turn = sorted(heads, key=lambda each: each.turn)
    explained = [(each, _explanation(each, cluster)) for each in in_turn]
    reasons = Counter(each.reason for line in lines for each in line)
    return Backlog(reasons.total(), dict(reasons.most_common()), explained)


def _queued(queues: Sequence[QueueStatus]) -> Iterator[list[WaitingRow]]:
    for status in filter(lambda each: each.jobs, queues):
        yield [
            WaitingRow(
                (job.namespace, job.job_id),
                status.queue.name,
                job.position,
                job.priority,
                job.waiting.since if job.waiting else None,
                _reason(job.waiting) if job.waiting else _UNTRIED,
            )
            for job in status.jobs
        ]


def _unqueued(cluster: control.Cluster) -> list[WaitingRow]:
    found: dict[JobKey, WaitingRow] = {}
    for each in cluster.evaluations(namespace="*", status="blocked"):
        if not each.queue:
            hopeless = each.waits and all(wait.needs_node for wait in each.waits)
            plain = Waiting(reason=Reason.NEVER_FITS if hopeless else Reason.NO_CAPACITY)
            waiting = each.waiting or plain
            since = waiting.since or each.create_time
            found[each.job_key] = WaitingRow(
                each.job_key, "", 0, each.priority, since, _reason(waiting)
            )
    return sorted(found.values(), key=lambda each: -each.priority)


def _reason(waiting: Waiting) -> str:
    return waiting.reason.replace("_", " ")


def _explanation(waiter: WaitingRow, cluster: control.Cluster) -> str:
    namespace, job_id = waiter.key
    if not cluster.whoami().works_in(namespace):
        return "only its namespace's users see why"
    if waiter.reason == _UNTRIED or cluster.find_job(job_id, namespace=namespace) is None:
        return "the scheduler has yet to look at it"
    lines = _in_words(cluster.explain(job_id, namespace=namespace)).split("\n")
    shown = [e if len(e) <= _LONGEST_LINE else e[:_LONGEST_LINE] + "..." for e in lines]
    more = len(lines) - _MOST_LINES
    return "\n".join(shown[:_MOST_LINES] + [f"and {more:,} more lines"] * (more > 0))


def _in_words(explanation: Explanation) -> str:
    """Write an explanation that starts with what is lacking, as often one line is in view."""
    lacking = [each for each in explanation.groups if each.unplaced or each.placeable]
    text = str(attrs.evolve(explanation, groups=lacking or explanation.groups))
    if waiting := explanation.waiting:
        return text.replace(f"waiting, {waiting.reason}", _reason(waiting), 1)
    return text
