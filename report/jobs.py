"""The list of jobs, and the page of one."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..control.values import JobKey, Paging, maybe
from ..structs import Allocation, Job, Node, NotFound
from ..structs.errors import brief
from ..structs.maintenance.cards import cards_in, cards_of
from ..structs.node import DeviceInstance
from .drafts import Draft, Visit, frame
from .job_lines import JOB_STATES, JobLine, in_words, job_lines, waiting_keys, with_deployment
from .lists import ROWS, Listed, listed
from .output import OutputSource

_STATUSES = ("pending", "running", "complete", "failed", "lost", "unknown")


def jobs_page(visit: Visit) -> Draft:
    """List the jobs that the visitor may see, newest first."""
    jobs = listed_jobs(visit, job_lines(visit.cluster))
    values = frame(visit.cluster, visit.links) | {"jobs": jobs}
    return Draft("jobs.html", values, waiting_keys(jobs.rows))


def listed_jobs(visit: Visit, lines: Sequence[JobLine]) -> Listed[JobLine]:
    """Pick the page of some jobs that a visitor asks for."""
    jobs = listed(visit, lines, lambda each: each.text, lambda each: each.states, JOB_STATES)
    return jobs._replace(rows=[with_deployment(each, visit.cluster) for each in jobs.rows])


def job_page(visit: Visit) -> Draft:
    """Show a job, or what is kept of one that has been collected."""
    cluster, keys = visit.cluster, _meant(visit)
    for namespace, job_id in keys:
        if job := cluster.find_job(job_id, namespace=namespace):
            return _stored(visit, job)
        if past := maybe(cluster.past_job, job_id, namespace=namespace):
            return Draft("past_job.html", frame(cluster, visit.links) | {"job": past})
    raise NotFound(f'there is no job "{brief(visit.name)}" that you may see', "job", visit.name)


def _meant(visit: Visit) -> list[JobKey]:
    """List what `NAME@NAMESPACE` or a bare name may mean, the likeliest first."""
    actor, visible = visit.cluster.whoami(), [each.name for each in visit.cluster.namespaces()]
    job_id, _, namespace = visit.name.rpartition("@")
    homes = [visit.asked("namespace")] if visit.asked("namespace") else visible
    homes.sort(key=lambda each: each != actor.default_namespace)
    keys = [(namespace, job_id), *((each, visit.name) for each in homes)]
    return [key for key in keys if key[0] in visible and key[1]]


def _stored(visit: Visit, job: Job) -> Draft:
    cluster, where = visit.cluster, {"namespace": job.namespace}
    line = _line(visit, job)
    waits, has_elements = "waiting" in line.states, job.type == "batch" and not job.is_parent
    live = cluster.allocation_page(
        Paging(namespace=job.namespace, size=ROWS), job_id=job.id, live=True
    )
    values = frame(cluster, visit.links) | _allocations(visit, job)
    values |= {
        "job": job,
        "line": line,
        "listing": cluster.job_listing(job.id, **where),
        "explanation": in_words(cluster.explain(job.id, **where)) if waits else "",
        "deployment": cluster.latest_deployment(job.id, **where),
        "elements": cluster.job_elements(job.id, **where) if has_elements else None,
        "gate": cluster.gate(job.id, **where),
        "faulty_cards": [*_faulty_cards(visit, live.items.values())],
        "nodes": {each.node_id: each.node_name for each in live.items.values()},
        "has_more_nodes": bool(live.next_token),
    }
    source = _source(visit, job, [*values["allocs"].items.values()])
    return Draft("job.html", values, [job.key] * waits, source)


def _line(visit: Visit, job: Job) -> JobLine:
    """Sum a job up, with its turn if it waits in a queue."""
    cluster = visit.cluster
    (line,) = map(JobLine, cluster.job_briefs(namespace=job.namespace, job_id=job.id))
    if job.queue and "waiting" in line.states:
        for each in cluster.queue_status(job.queue)[0].jobs:
            if (each.namespace, each.job_id) == job.key:
                return JobLine(line.job._replace(waiting=each.waiting), each.position)
    return with_deployment(line, cluster)


def _faulty_cards(
    visit: Visit, live: Iterable[Allocation]
) -> Iterator[tuple[Node, DeviceInstance]]:
    """Find the cards that these hold, and that are disabled or unhealthy."""
    held = {(a.node_id, key): None for a in live for key in cards_in(a.resources.footprint)}
    nodes = {key: visit.cluster.find_node(key) for key in {node_id for node_id, _ in held}}
    for node_id, key in held:
        if (node := nodes[node_id]) and (card := cards_of(node).get(key)) and not card.healthy:
            yield node, card


def _allocations(visit: Visit, job: Job) -> dict[str, Any]:
    """Read a page of a job's allocations, newest first."""
    status: Any = visit.asked("state") if visit.asked("state") in _STATUSES else None
    paging = Paging(
        namespace=job.namespace, reverse=True, size=ROWS, next_token=visit.asked("page")
    )
    return {"allocs": visit.cluster.allocation_page(paging, job_id=job.id, status=status)}


def _source(visit: Visit, job: Job, allocs: Sequence[Allocation]) -> OutputSource | None:
    """Choose whose output to show: what is asked for, or else a failure, or else the newest."""
    asked = visit.asked("alloc") and maybe(visit.cluster.allocation, visit.asked("alloc"))
    started = [each for each in allocs if each.client_status != "pending"]
    failed = [each for each in started if each.outcome == "failed" and not each.next_allocation]
    alloc = asked if asked and asked.job.key == job.key else next(iter(failed + started), None)
    if alloc is None or (group := alloc.task_group) is None:
        return None

    def place(name: str, is_main: bool) -> tuple[bool, bool, bool]:
        state = alloc.task_states.get(name)
        return name != visit.asked("task"), not (state and state.failed), not is_main

    task = min(group.tasks, key=lambda each: place(each.name, each.lifecycle is None))
    return OutputSource(alloc, task.name)
