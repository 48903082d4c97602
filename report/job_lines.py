"""Jobs as the rows of a table, with why and since when each waits."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import attrs

from .. import control
from ..control.values import JobBrief
from ..structs import Explanation, QueueStatus, Waiting
from ..structs.queues import WaitingJob
from ..structs.waiting import Reason
from . import words

JOB_STATES = ("waiting", "running", "succeeded", "failed", "cancelled", "stopped", "launching")
_MOST_LINES, _LONGEST_LINE = 30, 400


class JobLine(NamedTuple):
    """A job in a list."""

    job: JobBrief
    turn: int = 0
    """In its pool's order of service, if it waits in a queue and that order has been read."""
    is_own: bool = True
    """If not, it is of a namespace of which the visitor sees only names and amounts."""
    note: str = ""
    """More about why it waits."""

    @property
    def states(self) -> tuple[str, ...]:
        """One that is partly placed is both `running` and `waiting`."""
        job = self.job
        if job.stop or job.status == "dead":
            return (job.outcome or "stopped",)
        if job.is_parent:
            return ("launching",)
        if job.status == "pending":
            return ("waiting",)
        return ("running", "waiting") if job.lacking or job.waiting else ("running",)

    @property
    def text(self) -> str:
        """What a search looks in."""
        job = self.job
        return f"{job.id}@{job.namespace} {job.name} {job.user} {job.queue} {job.type}"

    @property
    def reason(self) -> str:
        """Why it waits, in a word or two."""
        job = self.job
        if job.waiting:
            return job.waiting.reason.replace("_", " ")
        return "not tried yet" if job.is_due else "short" if job.lacking else "delayed"

    @property
    def why(self) -> str:
        """The same in a sentence. A queue's figures are those of now only where there is a turn."""
        job, waiting = self.job, self.job.waiting
        if waiting is None:
            return _unscheduled(job)
        if waiting.queue and not self.turn:
            return f'a bound of queue "{waiting.queue}" is in the way'
        obstacles = f" ({', '.join(job.obstacles[:3])})" if job.obstacles else ""
        is_about_nodes = waiting.reason in (Reason.NO_CAPACITY, Reason.NEVER_FITS)
        return _sentence(waiting) + obstacles * is_about_nodes


def _sentence(waiting: Waiting) -> str:
    return str(waiting).removeprefix(f"{waiting.reason}: ")


def _unscheduled(job: JobBrief) -> str:
    if job.is_due:
        return "the scheduler has yet to look at it"
    if job.lacking:
        return f"it lacks {words.count(job.lacking, 'allocation')}, and none is being placed"
    return "it is to be tried again later"


def job_lines(cluster: control.Cluster, queues: Sequence[QueueStatus] = ()) -> list[JobLine]:
    """List the visitor's jobs, newest first, and then those of others that wait in these queues."""
    queued = {(j.namespace, j.job_id): (j, each.queue.name) for each in queues for j in each.jobs}
    briefs = sorted(cluster.job_briefs(namespace="*"), key=_submitted, reverse=True)
    lines = []
    for job in briefs:
        if found := queued.pop(job.key, None):
            lines.append(_in_queue(job, found[0]))
        else:
            lines.append(JobLine(job))
    for waiter, queue in queued.values():
        job = JobBrief(waiter.namespace, waiter.job_id, queue=queue, priority=waiter.priority)
        lines.append(_in_queue(job._replace(since=waiter.since), waiter)._replace(is_own=False))
    return lines


def _submitted(job: JobBrief) -> float:
    return job.submit_time.timestamp() if job.submit_time else 0


def _in_queue(job: JobBrief, waiter: WaitingJob) -> JobLine:
    """The queue's account of a job is the more recent."""
    told = job.waiting, job.lacking
    if told != (waiter.waiting, waiter.allocations):
        is_due = waiter.waiting is None
        job = job._replace(waiting=waiter.waiting, lacking=waiter.allocations, is_due=is_due)
    return JobLine(job, waiter.position)


def in_turn(lines: Iterable[JobLine]) -> list[JobLine]:
    """Sort waiting jobs as they are served: those with no queue by priority, then by turn."""

    def place(line: JobLine) -> tuple[bool, int, int, float]:
        is_set_aside = bool(line.job.queue and not line.turn)
        return is_set_aside, line.turn, -line.job.priority, _submitted(line.job)

    return sorted(lines, key=place)


class Backlog(NamedTuple):
    """The waiting jobs, counted by reason, and the first of them."""

    jobs: int
    reasons: Mapping[str, int]
    """The commonest first."""
    first: Sequence[JobLine]


def backlog(lines: Iterable[JobLine], most: int) -> Backlog:
    """Take the first jobs from each queue in turn, so that a long one hides no other."""
    waiting = in_turn(each for each in lines if "waiting" in each.states)
    by_queue = defaultdict[str, list[JobLine]](list)
    for each in waiting:
        by_queue[each.job.queue].append(each)
    heads = islice(filter(None, chain.from_iterable(zip_longest(*by_queue.values()))), most)
    reasons = Counter(each.reason for each in waiting)
    return Backlog(len(waiting), dict(reasons.most_common()), in_turn(heads))


def with_deployment(line: JobLine, cluster: control.Cluster) -> JobLine:
    """Add to a service that is short what has halted its deployment, if anything has."""
    if "waiting" in line.states and line.reason == "short":
        found = cluster.latest_deployment(line.job.id, namespace=line.job.namespace)
        if found and found.status in ("failed", "paused"):
            return line._replace(note=f"Its deployment: {found.status_description}")
    return line


def with_explanation(line: JobLine, cluster: control.Cluster) -> JobLine:
    """Add what `job explain` says, which takes a run of the scheduler."""
    if not line.is_own or line.reason == "not tried yet":
        return line
    return line._replace(note=in_words(cluster.explain(line.job.id, namespace=line.job.namespace)))


def in_words(explanation: Explanation) -> str:
    """Write what an explanation says of the groups that lack something, in a bounded text."""
    lacking = [each for each in explanation.groups if each.unplaced or each.placeable]
    text = str(attrs.evolve(explanation, groups=lacking or explanation.groups))
    lines = text.removeprefix(f"waiting, {explanation.waiting}").strip("\n").split("\n")
    shown = [e if len(e) <= _LONGEST_LINE else e[:_LONGEST_LINE] + "..." for e in lines]
    more = len(lines) - _MOST_LINES
    return "\n".join(shown[:_MOST_LINES] + [f"and {more:,} more lines"] * (more > 0))


def waiting_keys(lines: Iterable[JobLine]) -> list[tuple[str, str]]:
    """Name those of some jobs that wait."""
    return [each.job.key for each in lines if "waiting" in each.states]
