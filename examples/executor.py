"""An executor: it makes this machine's processes match one node's allocations, and reports back."""

from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path

from task import TaskProcess, failure

from steppe.control import Cluster
from steppe.structs import Allocation, Node, NotFound, Report, Task

REFUSED = ("Artifacts", "Secrets", "Templates", "Vault", "VolumeMounts")
ORPHAN = "an earlier executor may have started it; any processes of that one are left running"


class Executor:
    """Runs one node's allocations. Call `step` often, and `close` at the end.

    `now` must tell the same time as the cluster.
    """

    def __init__(
        self, cluster: Cluster, node: Node, folder: Path, now: Callable[[], datetime]
    ) -> None:
        self._cluster, self._node, self._folder, self._now = cluster, node, folder.resolve(), now
        self._runs: dict[str, list[TaskProcess]] = {}
        self._watched: dict[str, tuple[int, datetime]] = {}
        self._tell([])

    def step(self) -> None:
        """Compare what is wanted with what runs. It waits for no process."""
        allocs = self._cluster.node_allocations(self._node.id)
        live = {each.id: each for each in allocs if not each.ended}
        for alloc_id in list(self._runs):
            self._supervise(alloc_id, live.get(alloc_id))
        # The cluster counts a lost allocation's room as free, even while we are still ending it.
        clear = self._runs.keys() <= live.keys()
        news = [report for alloc in live.values() if (report := self._advance(alloc, clear))]
        ttl = self._node.heartbeat_ttl
        if news or (ttl and self._now() - self._heard >= ttl / 3):
            self._tell(news)

    def close(self) -> None:
        """End every process. Unfinished work is `failed`: `complete` would mean that it is done."""
        tasks = [task for run in self._runs.values() for task in run]
        for task in tasks:
            task.poll(self._now())
            task.stop(self._now(), message="the executor shut down", failed=True)
        for task in tasks:
            task.wait(self._now())
            task.poll(self._now())
        self._tell([self._report(each) for each in self._runs])
        self._cluster.set_node_status(self._node.id, "down")

    def _tell(self, reports: list[Report]) -> None:
        """Send a heartbeat and then reports: a node that was taken for down may not report."""
        with self._cluster.batch():
            self._cluster.set_node_status(self._node.id, "ready")
            # One that was stopped before it started may have been collected since it was read.
            known = {each.id for each in self._cluster.node_allocations(self._node.id)}
            self._cluster.report(each for each in reports if each.alloc_id in known)
        self._heard = self._now()

    def _supervise(self, alloc_id: str, alloc: Allocation | None) -> None:
        """Stop the tasks that must end. With no `alloc`, it has ended or been given up."""
        run = self._runs[alloc_id]
        for task in run:
            task.poll(self._now())
        over = any(each.state.failed or (each.task.leader and not each.running) for each in run)
        if over or alloc is None or alloc.desired_status != "run":
            for task in run:
                task.stop(self._now())
        elif self._is_out_of_time(alloc):
            for task in run:
                task.stop(self._now(), message="its max_run_duration is up")
        if alloc is None and not any(task.running for task in run):
            del self._runs[alloc_id]
            self._watched.pop(alloc_id, None)

    def _is_out_of_time(self, alloc: Allocation) -> bool:
        nanoseconds = alloc.task_group and alloc.task_group.extra.get("MaxRunDuration")
        starts = filter(None, (each.state.started_at for each in self._runs[alloc.id]))
        ran = self._now() - min(starts, default=self._now())
        return bool(nanoseconds) and ran >= timedelta(microseconds=nanoseconds // 1000)

    def _advance(self, alloc: Allocation, clear: bool) -> Report | None:
        """Start it if its turn has come, and return whatever the cluster has yet to hear."""
        if alloc.id not in self._runs:
            tasks = alloc.task_group.tasks if alloc.task_group else ()
            folder, now = self._folder / alloc.id, self._now()
            # The folder gives away a crash between starting the tasks and reporting that.
            orphan = alloc.client_status != "pending" or folder.exists()
            if not orphan and alloc.desired_status != "run":
                return Report(alloc.id, "complete")
            if why := ORPHAN if orphan else next(filter(None, map(refusal, tasks)), ""):
                return Report(alloc.id, "failed", None, {t.name: failure(why, now) for t in tasks})
            if not (clear and all(map(self._has_ended, alloc.waits_for))):
                return None
            (folder / "alloc").mkdir(parents=True)
            self._runs[alloc.id] = [TaskProcess(alloc, t, self._node, folder, now) for t in tasks]
        new = self._report(alloc.id, self._turned_healthy(alloc) or None)
        same = (new.status, new.task_states) == (alloc.client_status, alloc.task_states)
        return None if same and not new.healthy else new

    def _has_ended(self, alloc_id: str) -> bool:
        """Whether one has. It may be on another node, or be garbage by now."""
        try:
            return self._cluster.allocation(alloc_id).ended
        except NotFound:
            return True

    def _turned_healthy(self, alloc: Allocation) -> bool:
        """Whether it has run for long enough. An update in place starts the wait again."""
        group, version = alloc.task_group, alloc.job.job_modify_index
        policy = group and (group.update if alloc.deployment_id else group.migrate)
        if alloc.healthy is not None or not policy or policy.health_check == "manual":
            return False
        if alloc.id not in self._watched or self._watched[alloc.id][0] != version:
            self._watched[alloc.id] = version, self._now()
        waited = self._now() - self._watched[alloc.id][1] >= policy.min_healthy_time
        return waited and not alloc.terminal and all(each.running for each in self._runs[alloc.id])

    def _report(self, alloc_id: str, healthy: bool | None = None) -> Report:
        """Make its report. It has ended, and frees its room, once its last process has gone."""
        run = self._runs[alloc_id]
        ending = "failed" if any(each.state.failed for each in run) else "complete"
        status = "running" if any(each.running for each in run) else ending
        return Report(alloc_id, status, healthy, {each.task.name: each.state for each in run})


def refusal(task: Task) -> str:
    """Say what a task needs that this executor lacks, if anything."""
    asked = [key for key in REFUSED if task.extra.get(key)]
    asked += [key for key in ("lifecycle", "user") if getattr(task, key)]
    asked += [f"config.{key}" for key in task.config if key not in ("command", "args")]
    return f'task "{task.name}" needs what this executor lacks: {", ".join(asked)}' if asked else ""
