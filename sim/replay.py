"""Replaying a workload: the real scheduler on a copy of a cluster, from one event to the next."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

import attrs

from ..control import Cluster, ManualClock, SimulatedProvider
from ..structs import Arrival, Job, SimulationResult, TypicalTask
from ..structs.capacity import NodeState
from ..structs.faults import Faults
from . import setting
from .executor import WorkloadExecutor, WorkloadJob
from .failures import Failures
from .meter import Meter, span_of, waits_of
from .variant import Variant

Progress = Callable[[int, int], None]

_log = logging.getLogger("steppe.sim")

_MICROSECOND = timedelta(microseconds=1)
_PATIENCE = timedelta(days=1) // _MICROSECOND
"""How long jobs that wait are given, once no other job of the workload runs or is to come."""
_STEPS_TOGETHER = 256
_JOBS_BETWEEN_COLLECTIONS = 20_000
_MOST_STUCK, _MOST_SHAPES = 10, 64
_MOST_FAILURES = 100_000


def simulate(
    cluster: Cluster,
    workload: Sequence[Arrival],
    variant: Variant = setting.USUAL,
    *,
    seed: int = 0,
    progress: Progress | None = None,
) -> SimulationResult:
    """Replay a workload on a copy of a cluster, which itself stays untouched.

    `progress` is told now and then how many jobs have finished, and how many there are. What had
    to be assumed, and any setting that has no effect, is logged as a warning.
    """
    setting.check(workload, variant, seed)
    clock = ManualClock(cluster.now())
    with setting.copy_of(cluster, variant, seed, clock) as copy:
        arrivals, jobs, warnings = setting.prepare(copy, sorted(workload, key=lambda e: e.submit))
        for warning in (*warnings, *setting.idle_settings(copy, arrivals, jobs, variant)):
            _log.warning("%s", warning)
        replay = _Replay(copy, _runs(arrivals, jobs, variant.compress), variant, clock, seed)
        return replay.run(_typical_tasks(arrivals), progress or (lambda *_: None))


def _typical_tasks(workload: Sequence[Arrival]) -> list[TypicalTask]:
    """List the commonest shapes of the tasks that ask for GPUs, which fragments are judged by."""
    counts = Counter[TypicalTask]()
    for each in (group for own in workload for group in own.groups if group.gpus):
        task = TypicalTask(device=setting.gpu_request(each), cpu=each.cpu, memory=each.memory)
        counts[task] += each.count
    return [attrs.evolve(task, weight=count) for task, count in counts.most_common(_MOST_SHAPES)]


def _runs(arrivals: Sequence[Arrival], jobs: Sequence[Job], compress: float) -> list[WorkloadJob]:
    return [
        WorkloadJob(
            each.name,
            job.queue or each.queue,
            job,
            round(each.submit // _MICROSECOND / compress),
            {g.name: _durations(own) for g, own in zip(job.groups, each.groups, strict=True)},
            sum(group.count for group in job.groups),
        )
        for each, job in zip(arrivals, jobs, strict=True)
    ]


def _durations(group: Arrival) -> list[int]:
    spans = group.durations or [group.duration]
    return [min(each, group.time_limit or each) // _MICROSECOND for each in spans]


def _soonest(*times: int | None) -> int | None:
    return min((each for each in times if each is not None), default=None)


class _Replay:
    """Takes a cluster from one event to the next. Times are microseconds from the start."""

    def __init__(
        self,
        cluster: Cluster,
        runs: Sequence[WorkloadJob],
        variant: Variant,
        clock: ManualClock,
        seed: int,
    ) -> None:
        self._cluster, self._variant, self._clock, self._seed = cluster, variant, clock, seed
        self._start, self._runs, self._to_come = clock.now(), runs, deque(runs)
        ends = (run.submit + max(own) for run in runs for own in run.durations.values())
        ideal_end = max(ends, default=0)
        self._meter = Meter(ideal_end)
        self._executor = WorkloadExecutor(runs, self._meter)
        self._failures = _failures(variant, seed, ideal_end, len(cluster.nodes()))
        has_arrays = cluster.capacity.config().arrays
        self._scaling = Scaling(cluster, variant.boot_delay) if has_arrays else None
        self._ends_matter = has_arrays or cluster.scheduler_config().usage is not None
        self._index, self._has_seen_nodes, self._anything_waits = cluster.index, False, True
        self._store_due: int | None = 0
        self._last_work = self._next_look = 0

    def run(self, typical: Sequence[TypicalTask], progress: Progress) -> SimulationResult:
        executor, collected, going = self._executor, 0, True
        nodes = {each.id for each in self._cluster.nodes()}
        running = (a for a in self._cluster.allocations(namespace="*") if a.node_id in nodes)
        executor.observe(running, self._index)
        self._do_what_is_due()
        while going:
            progress(executor.finished, len(self._runs))
            with self._cluster.batch():
                going = all(self._step(typical) for _ in range(_STEPS_TOGETHER))
            # Every five simulated minutes, as in a server, it would take most of the time.
            if executor.finished >= collected + _JOBS_BETWEEN_COLLECTIONS:
                collected = executor.finished
                self._cluster.collect_garbage(force=False)
        progress(executor.finished, len(self._runs))
        return self._result()

    def _result(self) -> SimulationResult:
        executor, variant, by_queue = self._executor, self._variant, defaultdict(list)
        for run in self._runs:
            by_queue[run.queue].append(run.wait)
        stuck = [run for run in self._runs if run.complete < run.count][:_MOST_STUCK]
        return SimulationResult(
            variant=variant.name,
            algorithm=str(self._cluster.scheduler_config().algorithm),
            seed=self._seed,
            compress=variant.compress,
            jobs=len(self._runs),
            finished=executor.finished,
            waits=waits_of([run.wait for run in self._runs]),
            waits_by_queue={name: waits_of(own) for name, own in sorted(by_queue.items())},
            evictions=executor.evictions,
            lost=executor.lost,
            stuck={run.name: self._why(run) for run in stuck},
            node_failures=self._failures.count,
            nodes_started=self._scaling.started if self._scaling else 0,
            **self._meter.totals(),
        )

    def _next_arrival(self) -> int | None:
        return self._to_come[0].submit if self._to_come else None

    def _since_start(self, moment: datetime | None) -> int | None:
        return moment and (moment - self._start) // _MICROSECOND

    def _next_time(self) -> int | None:
        work = _soonest(self._executor.next_end(), self._next_arrival())
        scaling = self._since_start(self._scaling.due) if self._scaling else None
        soonest = _soonest(work, scaling, self._store_due, self._failures.next_due())
        if work is not None:
            self._last_work = soonest or 0
            return soonest
        if self._executor.finished == len(self._runs) and scaling is None:
            return None
        patience = _PATIENCE + self._failures.longest_outage
        return soonest if soonest is not None and soonest <= self._last_work + patience else None

    def _step(self, typical: Sequence[TypicalTask]) -> bool:
        """Go to the next event, and say whether there was one."""
        if (time := self._next_time()) is None:
            self._report()
            return False
        if time > self._next_look:  # at even intervals, as it is too slow for each event
            self._report()
            self._meter.note_fragments(self._cluster.gpu_fragmentation(typical))
            interval = self._meter.timeline.width // 2
            self._next_look = -(-time // interval) * interval
        self._clock.advance(span_of(time - self._meter.now))
        self._meter.now = time
        self._executor.end_due()
        # While nothing waits, an ending changes nothing until the next event, and is told then.
        others = self._next_arrival(), self._store_due, self._failures.next_due()
        if self._anything_waits or self._ends_matter or time in others:
            self._do_what_is_due()
        return True

    def _report(self) -> None:
        if reports := self._executor.take_reports():
            self._cluster.report(reports)

    def _submit_arrivals(self) -> None:
        jobs = []
        while self._to_come and self._to_come[0].submit <= self._meter.now:
            jobs.append(self._to_come.popleft().job)
        if jobs:
            self._meter.wait(len(jobs))
            self._cluster.submit_all(jobs)

    def _do_what_is_due(self) -> None:
        self._report()
        self._failures.fire_due(self._cluster, self._meter.now)
        self._submit_arrivals()
        nodes_changed = self._settle()
        while (scaling := self._scaling) and scaling.step(
            self._clock.now(), has_demand=self._anything_waits, nodes_changed=nodes_changed
        ):
            self._meter.pay_for(self._cluster.capacity.nodes())
            nodes_changed = self._settle()
        if scaling and nodes_changed:
            self._meter.pay_for(self._cluster.capacity.nodes())

    def _settle(self) -> bool:
        """Have the cluster do what is due, measure it, and say whether any node has changed."""
        self._cluster.settle(collect=False)
        self._store_due = self._since_start(self._cluster.next_due())
        news = self._cluster.activity(self._index)
        self._executor.observe(news.allocations, self._index)
        self._index, self._anything_waits = news.index, news.anything_waits
        if changed := news.nodes_changed or not self._has_seen_nodes:
            self._has_seen_nodes, nodes = True, self._cluster.nodes()
            self._meter.offer(nodes)
            self._failures.watch(nodes, self._meter.now)
        return changed

    def _why(self, run: WorkloadJob) -> str:
        cluster, job = self._cluster, run.job
        for unmet in cluster.capacity.plan().unmet if self._scaling else ():
            if (unmet.namespace, unmet.job_id) == job.key:
                return f"{unmet.reason.replace('_', ' ')}: {unmet.detail}"
        return str(cluster.explain(job.id, namespace=job.namespace))


def _failures(variant: Variant, seed: int, until: int, nodes: int) -> Failures:
    mean = (variant.mean_time_to_failure or timedelta(0)) // _MICROSECOND
    repair, faults = variant.repair_time // _MICROSECOND, Faults()
    if mean and (expected := max(nodes, 1) * until // (mean + repair)) > _MOST_FAILURES:
        words = f"would make about {expected:,} failures; the most is {_MOST_FAILURES:,}"
        faults.add("mean_time_to_failure", words)
    faults.raise_any("the variant")
    return Failures(seed, mean or None, repair, until)


class Scaling:
    """Starts and stops the simulated nodes of a cluster's arrays."""

    def __init__(self, cluster: Cluster, boot_delay: timedelta) -> None:
        self._cluster, self._provider = cluster, SimulatedProvider(cluster, boot_delay=boot_delay)
        self._least_idle = min(each.idle_timeout for each in cluster.capacity.config().arrays)
        self._had_demand = True
        self.due: datetime | None = None
        self.started = 0
        for node in cluster.capacity.nodes():
            if node.state is NodeState.BOOTING:
                self._provider.start(node, {})

    def step(self, now: datetime, *, has_demand: bool, nodes_changed: bool) -> bool:
        """Whether it started or stopped anything, in which case it is to be called again."""
        if has_demand or self._had_demand or nodes_changed or (self.due and self.due <= now):
            plan = self._cluster.capacity.scale(self._provider)
            self.due, self.started = plan.again_at, self.started + len(plan.start)
            self._had_demand = has_demand or bool(plan.start or plan.stop)
            return bool(plan.start or plan.stop)
        # A node may just have fallen idle. The next pass will find out when it did.
        self.due = min(filter(None, [self.due, now + self._least_idle]))
        return False
