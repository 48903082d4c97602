"""The list of queues, and the page of one."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from ..structs import QueueStatus
from .drafts import Draft, Visit, frame
from .history import history
from .job_lines import JobLine, in_turn, job_lines, waiting_keys
from .jobs import listed_jobs
from .lists import listed
from .shares import divisions, shown_resources

PERIODS = {"day": timedelta(days=1), "week": timedelta(weeks=1), "month": timedelta(days=30)}
_SPANS = 120


def queues_page(visit: Visit) -> Draft:
    """List the queues against their shares."""
    statuses = visit.cluster.queue_status()
    queues = listed(visit, statuses, _text)
    values = {"queues": queues, "divisions": [*divisions(queues.rows)], "waits": waits(statuses)}
    return Draft("queues.html", frame(visit.cluster, visit.links) | values)


def _text(status: QueueStatus) -> str:
    queue = status.queue
    return f"{queue.name} {queue.parent} {status.node_pool} {queue.description}"


def waits(statuses: Sequence[QueueStatus]) -> Counter[str]:
    """Count the jobs that wait in each queue and its descendants."""
    counts = Counter[str]()
    for each in reversed(statuses):
        counts[each.queue.name] += len(each.jobs)
        counts[each.queue.parent] += counts[each.queue.name]
    return counts


def queue_page(visit: Visit) -> Draft:
    """Show a queue, its use over time, and its jobs and those of its descendants."""
    cluster, statuses = visit.cluster, visit.cluster.queue_status(visit.name)
    names = {each.queue.name for each in statuses}
    lines = [each for each in job_lines(cluster, statuses) if each.job.queue in names]
    jobs = listed_jobs(visit, _live_first(lines))
    period = visit.asked("period") if visit.asked("period") in PERIODS else "week"
    since = cluster.now() - PERIODS[period]
    spans = cluster.usage_over_time(visit.name, since=since, spans=_SPANS)
    own = statuses[0]
    values = frame(cluster, visit.links) | {
        "status": own,
        "divisions": [*divisions(statuses)],
        "waits": waits(statuses),
        "period": period,
        "periods": PERIODS,
        "histories": [history(spans, each, own) for each in shown_resources(statuses)],
        "jobs": jobs,
    }
    return Draft("queue.html", values, waiting_keys(jobs.rows))


def _live_first(lines: Sequence[JobLine]) -> list[JobLine]:
    """Put those that wait first, in their turn, and then those that run."""
    others = [each for each in lines if "waiting" not in each.states]
    others.sort(key=lambda each: "running" not in each.states)
    return in_turn(each for each in lines if "waiting" in each.states) + others
