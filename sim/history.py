"""A cluster's own ledger as a workload, and the cluster without its work to replay that on."""

import logging
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

import attrs

from ..control import Cluster, ManualClock, Reader
from ..structs import Arrival, LedgerEntry, Node, limits
from ..structs.alloc import name_index
from ..structs.maintenance.cards import unmarked
from ..structs.node import NodeStatus
from ..structs.settings import ALL_POOLS

_log = logging.getLogger("steppe.sim")
_DISPLACED = ("evicted", "lost", "moved")


class _Run(NamedTuple):
    """One allocation, cut to the period."""

    first: LedgerEntry
    """The terms on which it was placed."""
    longest: LedgerEntry
    """Its amounts are the ones that count, if it was resized."""
    start: datetime
    end: datetime
    was_displaced: bool

    @property
    def job(self) -> Hashable:
        return self.first.namespace, self.first.job_id, self.first.job_create_index

    @property
    def element(self) -> Hashable:
        return self.job, self.first.name

    @property
    def submitted(self) -> datetime:
        """A service's version may be newer than its allocation."""
        return min(self.first.submit_time, self.first.start_time)


def load_history(
    cluster: Reader, *, since: datetime | None = None, until: datetime | None = None
) -> list[Arrival]:
    """Turn a period of a cluster's ledger into a workload, which starts at its first submission.

    Work that reaches beyond the period is cut to it. System and sysbatch jobs are left out.
    """
    entries, now = cluster.ledger(since=since, until=until), cluster.now()
    if left_out := {(e.namespace, e.job_id) for e in entries if e.type.on_every_node}:
        _log.warning("system and sysbatch jobs are not replayed; there were %s", len(left_out))
    replayed = (each for each in entries if not each.type.on_every_node)
    runs = _without_displaced([*_runs(replayed, since, min(until or now, now))])
    submissions = [(max(at, since or at), own) for at, own in _submissions(runs)]
    submissions.sort(key=lambda each: each[0])
    names, arrivals = Counter[str](), []
    for submitted, own in submissions:
        first = own[0].first
        name = first.job_id if first.namespace == "default" else f"{first.namespace}/{first.job_id}"
        for groups in _groups(own):
            names[name] += 1
            unique = name if names[name] == 1 else f"{name} ({names[name]})"
            arrivals.append(_arrival(unique, submitted - submissions[0][0], first, groups))
    return arrivals


def _runs(
    entries: Iterable[LedgerEntry], since: datetime | None, until: datetime
) -> Iterator[_Run]:
    by_alloc = defaultdict[str, list[LedgerEntry]](list)
    for entry in entries:
        by_alloc[entry.alloc_id].append(entry)
    for own in by_alloc.values():
        first, last = own[0], own[-1]
        longest = max(own, key=lambda each: (each.end_time or until) - each.start_time)
        start = max(first.start_time, since or first.start_time)
        end = max(start, min(last.end_time or until, until))
        if start < end or start == first.start_time:
            yield _Run(first, longest, start, end, last.interruption in _DISPLACED)


def _without_displaced(runs: Sequence[_Run]) -> list[_Run]:
    """Leave out the batch work that had to start again. The replay decides that for itself."""
    latest = {run.element: run for run in runs}
    return [
        run
        for run in runs
        if not (run.was_displaced and run.first.type.finishes) or latest[run.element] is run
    ]


def _submissions(runs: Sequence[_Run]) -> Iterator[tuple[datetime, list[_Run]]]:
    """Gather each version's work. What ran a second time arrives when that began."""
    attempts, gathered = (
        Counter[Hashable](),
        defaultdict[tuple[Hashable, datetime, int], list[_Run]](list),
    )
    for run in runs:
        attempt = attempts[key := (run.element, run.submitted)]
        attempts[key] += 1
        gathered[run.job, run.submitted, attempt].append(run)
    for (_, submitted, attempt), own in gathered.items():
        yield own[0].start if attempt else submitted, own


def _groups(runs: Sequence[_Run]) -> Iterator[list[Arrival]]:
    """Make an arrival of the allocations of each size, in lists that one job can hold."""
    by_size = defaultdict[Hashable, list[_Run]](list)
    for run in sorted(runs, key=lambda each: (each.first.group, name_index(each.first.name))):
        own = run.longest
        models = () if own.any_model else tuple(own.gpus)
        by_size[own.group, own.cpu, own.memory, own.cards, sum(own.gpus.values()), models].append(
            run
        )
    groups = [*map(_group, by_size.values())]
    for start in range(0, len(groups), limits.GROUPS_IN_JOB):
        yield groups[start : start + limits.GROUPS_IN_JOB]


def _group(runs: Sequence[_Run]) -> Arrival:
    size, durations = runs[0].longest, [each.end - each.start for each in runs]
    return Arrival(
        name=size.group,
        count=len(runs),
        duration=max(durations),
        durations=durations if len({*durations}) > 1 else (),
        time_limit=size.time_limit,
        max_concurrent=size.max_concurrent,
        cpu=size.cpu,
        memory=size.memory,
        gpus=size.cards,
        millicores=sum(size.gpus.values()) // size.cards if size.cards else limits.WHOLE_DEVICE,
        models=() if size.any_model else [*size.gpus],
    )


def _arrival(name: str, submit: timedelta, job: LedgerEntry, groups: Sequence[Arrival]) -> Arrival:
    return attrs.evolve(
        groups[0],
        name=name,
        submit=submit,
        other_groups=groups[1:],
        queue=job.queue,
        node_pool=job.node_pool,
        priority=job.priority,
        gang=job.gang,
        preemptible=job.preemptible,
    )


def idle_copy(cluster: Cluster, *, nodes: bool = True) -> Cluster:
    """Make a cluster in memory with another's settings and queues, and none of its work.

    With `nodes` it has the other's arrays too, and its own nodes, all up and open to work.
    """
    copy = Cluster.open(":memory:", clock=ManualClock(), seed=0)
    try:
        # What ran in no queue is to do so again.
        copy.set_scheduler_config(attrs.evolve(cluster.scheduler_config(), default_queue=""))
        for pool in cluster.node_pools():
            if pool.name not in ("default", ALL_POOLS):
                copy.apply_node_pool(pool)
        if nodes:
            started = {each.id for each in cluster.capacity.nodes()}
            copy.register_nodes(_at_rest(n) for n in cluster.nodes() if n.id not in started)
            copy.capacity.apply(cluster.capacity.config())
        # The history has the time limits that its work had, and none for its services.
        limitless = {"default_max_runtime": None, "greatest_max_runtime": None}
        copy.apply_queues([attrs.evolve(each, **limitless) for each in cluster.queues()])
    except BaseException:
        copy.close()
        raise
    return copy


def _at_rest(node: Node) -> Node:
    idle = {"status": NodeStatus.READY, "eligible": True, "drain": None, "last_drain": None}
    simulated = {"simulated": True, "heartbeat_ttl": None, "users": ()}
    return attrs.evolve(unmarked(node), **idle, **simulated, windows=())
