"""The spellings of statuses and other enums, by which a type checker finds a misspelt one.

An argument takes an enum's member or its name. Pyright compares a string with an enum's values, but
mypy takes any string. So before each enum, `if MYPY:` gives its name to the literals here. Only
mypy takes that for true, and it keeps the first meaning of a name.
"""

from typing import TYPE_CHECKING, Final, Literal, TypeAlias

MYPY: Final = False

JobTypeName: TypeAlias = Literal["service", "batch", "system", "sysbatch"]
"""A job's `type`."""
JobStatusName: TypeAlias = Literal["pending", "running", "dead"]
OutcomeName: TypeAlias = Literal["succeeded", "failed", "cancelled"]
"""A job's `outcome`."""
DesiredStatusName: TypeAlias = Literal["run", "stop", "evict"]
ClientStatusName: TypeAlias = Literal["pending", "running", "unknown", "complete", "failed", "lost"]
"""An allocation's `client_status`."""
NodeStatusName: TypeAlias = Literal["initializing", "ready", "disconnected", "down"]
"""A node's `status`."""
EvalStatusName: TypeAlias = Literal["pending", "blocked", "complete", "failed", "canceled"]
"""An evaluation's `status`."""
DeploymentStatusName: TypeAlias = Literal["running", "paused", "successful", "failed", "cancelled"]
NodeStateName: TypeAlias = Literal["planned", "booting", "ready", "failed", "stopping"]
UnmetReasonName: TypeAlias = Literal["no_match", "limit", "backoff"]
OutlookName: TypeAlias = Literal["fits", "full", "unavailable", "never"]
ReasonName: TypeAlias = Literal[
    "over_limit", "non_preemptible_over_quota", "over_share", "over_quota", "no_capacity",
    "no_victims", "min_runtime", "topology", "reserved", "maintenance", "backoff", "never_fits",
    "booting", "filtered", "search_budget", "scheduler", "dependency", "held", "throttled",
]  # fmt: skip
TriggerName: TypeAlias = Literal[
    "job-register", "job-deregister", "job-scaling", "node-update", "node-drain", "alloc-stop",
    "alloc-failure", "alloc-reschedule", "reconnect", "max-disconnect-timeout", "queued-allocs",
    "max-plan-attempts", "failed-follow-up", "deployment-watcher", "rolling-update", "preemption",
    "periodic-job", "scheduled", "gang-grace", "max-runtime", "dependency",
]  # fmt: skip

# These are stored as plain text.
if TYPE_CHECKING:
    TaskStateName: TypeAlias = Literal["pending", "running", "dead"]
    EvictionCause: TypeAlias = Literal["", "preemption", "reclaim", "consolidation", "reservation"]
else:
    TaskStateName = EvictionCause = str
