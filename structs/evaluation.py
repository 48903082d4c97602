"""An evaluation: a request that a scheduler look at one job."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum

import attrs

from . import names
from .alloc import PlacementMetrics
from .frozen import amended, map_field, sparse, tuple_field
from .job import Job, JobType
from .names import MYPY
from .waiting import Waiting
from .waits import Wait

if MYPY:
    EvalStatus = names.EvalStatusName


class EvalStatus(StrEnum):
    """Whether an evaluation waits, and how it ended."""

    PENDING = "pending"
    BLOCKED = "blocked"
    COMPLETE = "complete"
    FAILED = "failed"
    CANCELED = "canceled"


if MYPY:
    Trigger = names.TriggerName


class Trigger(StrEnum):
    """What caused an evaluation."""

    JOB_REGISTER = "job-register"
    JOB_DEREGISTER = "job-deregister"
    JOB_SCALING = "job-scaling"
    NODE_UPDATE = "node-update"
    NODE_DRAIN = "node-drain"
    ALLOC_STOP = "alloc-stop"
    ALLOC_FAILURE = "alloc-failure"
    ALLOC_RESCHEDULE = "alloc-reschedule"
    RECONNECT = "reconnect"
    MAX_DISCONNECT_TIMEOUT = "max-disconnect-timeout"
    QUEUED_ALLOCS = "queued-allocs"
    MAX_PLAN_ATTEMPTS = "max-plan-attempts"
    FAILED_FOLLOW_UP = "failed-follow-up"
    DEPLOYMENT_WATCHER = "deployment-watcher"
    ROLLING_UPDATE = "rolling-update"
    PREEMPTION = "preemption"
    PERIODIC_JOB = "periodic-job"
    SCHEDULED = "scheduled"
    GANG_GRACE = "gang-grace"
    MAX_RUNTIME = "max-runtime"
    DEPENDENCY = "dependency"


_INHERITED = ("namespace", "job_id", "type", "priority", "queue")


@attrs.frozen(kw_only=True, slots=False)
class Evaluation:
    """A request that a scheduler look at one job."""

    id: str
    """Unique in the cluster."""
    namespace: str = "default"
    job_id: str
    """The job to look at."""
    type: JobType = attrs.field(default=JobType.SERVICE, converter=JobType)
    priority: int = 50
    triggered_by: Trigger = attrs.field(default=Trigger.JOB_REGISTER, converter=Trigger)
    """What caused it, such as `job-register` or `node-update`."""
    node_id: str = ""
    deployment_id: str = ""
    status: EvalStatus = attrs.field(default=EvalStatus.PENDING, converter=EvalStatus)
    """`pending`, `blocked`, `complete`, `failed` or `canceled`."""
    status_description: str = ""
    """Why it has that status, in words."""
    wait_until: datetime | None = None
    annotate: bool = False
    """Whether its plan is to count the changes to each group."""
    queue: str = ""
    """If set, it is served in the order of that queue's pool, and not by priority alone."""

    previous_eval: str = ""
    next_eval: str = ""
    blocked_eval: str = ""
    queued: Mapping[str, int] = map_field()
    """By group, how many allocations it left unplaced."""
    failed: Mapping[str, PlacementMetrics] = map_field()
    """By group, what became of the nodes when none was found."""
    waits: Sequence[Wait] = tuple_field()
    waiting: Waiting | None = None
    """For a gang, a job with a topology or a job in a queue: why it is not all placed."""
    waiting_since: datetime | None = None
    """Of a blocked one: when its job began to wait, under this evaluation or an earlier one."""
    place_in_line: Sequence[int] = tuple_field()
    """Of a blocked one that has taken over from another: that one's index, and its arrival."""
    crashes: int = 0
    """How often a scheduler has raised an exception on it."""

    snapshot_index: int = 0
    create_index: int = 0
    modify_index: int = 0
    create_time: datetime | None = None
    modify_time: datetime | None = None

    @property
    def job_key(self) -> tuple[str, str]:
        return self.namespace, self.job_id

    @property
    def terminal(self) -> bool:
        return self.status not in ("pending", "blocked")  # a member is slow to look up

    @property
    def is_parked(self) -> bool:
        """Whether it only says which other jobs its job waits for. No scheduler is given it."""
        return self.status == "blocked" and bool(
            self.waiting and self.waiting.reason == "dependency"
        )

    @property
    def began(self) -> datetime | None:
        """Since when its job has waited for it. For one that is put off, that may be to come."""
        is_put_off = self.status == "pending" and self.wait_until
        return self.waiting_since or (self.wait_until if is_put_off else self.create_time)

    def follow_up(self, eval_id: str, trigger: Trigger, description: str = "") -> "Evaluation":
        """A new evaluation of the same job, caused by this one."""
        fields = {name: getattr(self, name) for name in _INHERITED}
        fields |= {"id": eval_id, "triggered_by": Trigger(trigger), "previous_eval": self.id}
        return _evaluation_from(fields | {"status_description": description})


_evaluation_from = sparse(Evaluation)


def evaluation_for(job: Job, eval_id: str, trigger: Trigger, node_id: str = "") -> Evaluation:
    """Make a pending evaluation of a job."""
    fields = {"id": eval_id, "namespace": job.namespace, "job_id": job.id, "type": job.type}
    fields |= {"priority": job.priority, "triggered_by": trigger, "node_id": node_id}
    if job.queue and not (job.stop or trigger is Trigger.JOB_DEREGISTER):
        fields["queue"] = job.queue
    return _evaluation_from(fields)


def canceled(evaluation: Evaluation, reason: str) -> Evaluation:
    """Copy an evaluation as canceled."""
    return amended(evaluation, status=EvalStatus.CANCELED, status_description=reason)
