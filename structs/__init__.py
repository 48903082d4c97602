"""Steppe's values. All are frozen: change one with `attrs.evolve`.

Names load on first use, so that a command imports only the values that it deals in.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .access import AccessToken, Actor, ActorRole, NewToken
    from .alloc import (
        AllocatedDevice,
        AllocatedPort,
        AllocatedResources,
        AllocatedTask,
        Allocation,
        PlacementMetrics,
        Rendezvous,
        Report,
        TaskState,
    )
    from .capacity import (
        BucketStatus,
        CapacityConfig,
        CapacityPlan,
        CapacityRequest,
        CapacityStatus,
        ClusterLimit,
        Family,
        Granted,
        ManagedNode,
        NodeArray,
        Region,
        Shape,
        Unmet,
    )
    from .codec.plain_json import from_json, to_json
    from .deployment import Deployment
    from .errors import (
        Conflict,
        Fault,
        InDoubt,
        InvalidInput,
        InvalidJob,
        NotFound,
        PermissionDenied,
        SteppeError,
        StoreError,
        TimedOut,
    )
    from .evaluation import Evaluation
    from .events import Commit, Event, EventKind
    from .explanation import Explanation, GroupExplanation
    from .history import JobSource
    from .job import (
        Affinity,
        After,
        Constraint,
        DeviceRequest,
        EphemeralDisk,
        Gang,
        GroupSummary,
        Job,
        Lifecycle,
        Network,
        Outcome,
        Port,
        Proximity,
        Resources,
        Spread,
        SpreadTarget,
        Task,
        TaskGroup,
        TopologyRule,
        VolumeRequest,
    )
    from .ledger import HeldSpan, LedgerEntry, PastJob, UsageTotal
    from .names import ClientStatusName, EvalStatusName, JobTypeName, NodeStatusName
    from .node import Node, NodePlugin
    from .nomad.api_jobs import job_from_api
    from .plan import Plan
    from .policies import (
        DisconnectStrategy,
        MigrateStrategy,
        Parameterized,
        Periodic,
        ReschedulePolicy,
        RestartPolicy,
        UpdateStrategy,
    )
    from .queues import (
        UNLIMITED,
        Allotment,
        ModelAllotment,
        Queue,
        QueueStatus,
        ResourceStatus,
        UsagePolicy,
    )
    from .settings import (
        Algorithm,
        AllowList,
        Namespace,
        NamespaceCapabilities,
        NodePool,
        SchedulerConfig,
        TypicalTask,
    )
    from .simulation import Arrival, SimulationResult, Waits
    from .syntax.duration import NEVER
    from .topology import Level, Topology
    from .validation.job import validate_job
    from .validation.node_entries import nodes_from_entries
    from .volume import Capability, CSIVolume, HostVolume
    from .waiting import ExpectedStart, JobGate, Waiting

__all__ = [
    "NEVER",
    "UNLIMITED",
    "AccessToken",
    "Actor",
    "ActorRole",
    "Affinity",
    "After",
    "Algorithm",
    "AllocatedDevice",
    "AllocatedPort",
    "AllocatedResources",
    "AllocatedTask",
    "Allocation",
    "Allotment",
    "AllowList",
    "Arrival",
    "BucketStatus",
    "CSIVolume",
    "Capability",
    "CapacityConfig",
    "CapacityPlan",
    "CapacityRequest",
    "CapacityStatus",
    "ClientStatusName",
    "ClusterLimit",
    "Commit",
    "Conflict",
    "Constraint",
    "Deployment",
    "DeviceRequest",
    "DisconnectStrategy",
    "EphemeralDisk",
    "EvalStatusName",
    "Evaluation",
    "Event",
    "EventKind",
    "ExpectedStart",
    "Explanation",
    "Family",
    "Fault",
    "Gang",
    "Granted",
    "GroupExplanation",
    "GroupSummary",
    "HeldSpan",
    "HostVolume",
    "InDoubt",
    "InvalidInput",
    "InvalidJob",
    "Job",
    "JobGate",
    "JobSource",
    "JobTypeName",
    "LedgerEntry",
    "Level",
    "Lifecycle",
    "ManagedNode",
    "MigrateStrategy",
    "ModelAllotment",
    "Namespace",
    "NamespaceCapabilities",
    "Network",
    "NewToken",
    "Node",
    "NodeArray",
    "NodePlugin",
    "NodePool",
    "NodeStatusName",
    "NotFound",
    "Outcome",
    "Parameterized",
    "PastJob",
    "Periodic",
    "PermissionDenied",
    "PlacementMetrics",
    "Plan",
    "Port",
    "Proximity",
    "Queue",
    "QueueStatus",
    "Region",
    "Rendezvous",
    "Report",
    "ReschedulePolicy",
    "ResourceStatus",
    "Resources",
    "RestartPolicy",
    "SchedulerConfig",
    "Shape",
    "SimulationResult",
    "Spread",
    "SpreadTarget",
    "SteppeError",
    "StoreError",
    "Task",
    "TaskGroup",
    "TaskState",
    "TimedOut",
    "Topology",
    "TopologyRule",
    "TypicalTask",
    "Unmet",
    "UpdateStrategy",
    "UsagePolicy",
    "UsageTotal",
    "VolumeRequest",
    "Waiting",
    "Waits",
    "from_json",
    "job_from_api",
    "nodes_from_entries",
    "to_json",
    "validate_job",
]
_HOMES = (
    "errors", "names", "syntax.duration", "policies", "job", "access", "queues", "settings",
    "node", "alloc", "history", "deployment", "evaluation", "explanation", "volume", "waiting",
    "topology", "events", "plan", "capacity", "simulation", "codec.plain_json",
    "validation.node_entries", "validation.job", "nomad.api_jobs", "ledger",
)  # fmt: skip
"""Those that most programs need come first."""

if not TYPE_CHECKING:  # which would let any name pass

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        homes = (vars(import_module(f".{each}", __name__)) for each in _HOMES)
        return globals().setdefault(name, next(home[name] for home in homes if name in home))


def __dir__() -> list[str]:
    return __all__
