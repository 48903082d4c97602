"""Commits in the shape of Nomad's event stream."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ..codec.nomad_json import write
from ..errors import Fault, InvalidInput, brief
from ..events import Commit, Event
from ..faults import suggest
from .api_allocs import Json, alloc_without_job, eval_json
from .api_jobs import deployment_json
from .api_nodes import node_json
from .api_queues import reservation_json
from .api_settings import csi_volume_fields, node_pool_json


class _Topic(NamedTuple):
    name: str
    payload: str
    shape: Callable[[Any], Json]
    filter_keys: tuple[str, ...] = ()
    """Fields that a subscriber's key may match, beside the event's own."""


_TOPICS = {
    "job": _Topic("Job", "Job", write),
    "allocation": _Topic(
        "Allocation", "Allocation", alloc_without_job, ("job_id", "deployment_id", "node_id")
    ),
    "evaluation": _Topic("Evaluation", "Evaluation", eval_json, ("job_id", "deployment_id")),
    "deployment": _Topic("Deployment", "Deployment", deployment_json, ("job_id",)),
    "node": _Topic("Node", "Node", node_json, ("name",)),
    "node_pool": _Topic("NodePool", "NodePool", node_pool_json),
    "csi_volume": _Topic("CSIVolume", "Volume", csi_volume_fields, ("plugin_id",)),
    "host_volume": _Topic("HostVolume", "Volume", write, ("name",)),
    "queue": _Topic("Queue", "Queue", write),
    "topology": _Topic("Topology", "Topology", write),
    "reservation": _Topic("Reservation", "Reservation", reservation_json, ("job_id", "queue")),
}
_SILENT_TOPICS = (
    *("ACLToken", "ACLPolicy", "ACLRole", "ACLAuthMethod", "ACLBindingRule"),
    *("Service", "CSIPlugin", "Operator"),
)
"""Nomad's others. A subscriber may name them, and hears nothing."""

_TYPES_BY_CAUSE = {
    "plan": "PlanResult",
    "report": "AllocationUpdated",
    "promote": "DeploymentPromotion",
    "health": "DeploymentAllocHealth",
}
_NODE_TYPES = {"drain": "NodeDrain", "eligibility": "NodeEligibility"}
_USUAL_TYPES = {
    # Written, and deleted. Nomad tells of no deletion where there is None.
    "allocation": ("AllocationUpdateDesiredStatus", None),
    "evaluation": ("EvaluationUpdated", None),
    "deployment": ("DeploymentStatusUpdate", None),
    "job": ("JobUpdated", "JobDeregistered"),
    "node": ("NodeRegistration", "NodeDeregistration"),
    "node_pool": ("NodePoolUpserted", "NodePoolDeleted"),
    "csi_volume": ("CSIVolumeRegistered", "CSIVolumeDeregistered"),
    "host_volume": ("HostVolumeRegistered", "HostVolumeDeleted"),
    "queue": ("QueueUpserted", "QueueDeleted"),
    "topology": ("TopologyUpserted", "TopologyDeleted"),
    "reservation": ("ReservationUpserted", "ReservationDeleted"),
}


class EventFilter:
    """Picks a subscriber's events out of commits.

    `topics` read `Job`, `Job:web` or `*:web`. Events that have no namespace are in every one.
    """

    def __init__(self, topics: Iterable[str], namespace: str) -> None:
        self._namespace = namespace
        self._keys: dict[str, set[str]] = {}
        for topic in list(topics) or ["*"]:
            name, _, key = topic.partition(":")
            for kind in _kinds_named(name):
                self._keys.setdefault(kind, set()).add(key or "*")

    @property
    def kinds(self) -> list[str]:
        return list(self._keys)

    @property
    def is_about_work(self) -> bool:
        """Whether any of its kinds is in a namespace."""
        return not self._keys.keys() <= {"node", "node_pool", "queue", "topology"}

    def line(self, commit: Commit) -> Json | None:
        """Write the wanted events of a commit as one line of the stream, or None for none."""
        typed = ((each, _type(commit, each)) for each in commit.events if self._wants(each))
        events = [_event_json(commit, each, kind) for each, kind in typed if kind]
        return {"Index": commit.index, "Events": events} if events else None

    def _wants(self, event: Event) -> bool:
        keys = self._keys.get(event.kind, set())
        within = self._namespace in ("*", getattr(event.value, "namespace", self._namespace))
        return bool(keys) and within and not keys.isdisjoint(["*", event.key, *_filter_keys(event)])


def _kinds_named(name: str) -> list[str]:
    kinds = [kind for kind, topic in _TOPICS.items() if name.lower() in ("*", topic.name.lower())]
    if not kinds and name not in _SILENT_TOPICS:
        names = [topic.name for topic in _TOPICS.values()]
        hint = suggest(name.title(), names) or f"; they are {', '.join(names)}"
        raise InvalidInput("the request", [Fault("topic", f'there is no "{brief(name)}"{hint}')])
    return kinds


def _filter_keys(event: Event) -> list[str]:
    return [getattr(event.value, name) for name in _TOPICS[event.kind].filter_keys]


def _type(commit: Commit, event: Event) -> str | None:
    usual = _USUAL_TYPES[event.kind][event.deleted]
    if event.deleted:
        return usual
    if event.kind == "job" and event.value.job_modify_index == commit.index:
        return "JobDeregistered" if event.value.stop else "JobRegistered"
    if event.kind in ("job", "allocation", "deployment"):
        return _TYPES_BY_CAUSE.get(commit.cause, usual)
    return _NODE_TYPES.get(commit.cause, usual) if event.kind == "node" else usual


def _event_json(commit: Commit, event: Event, kind: str) -> Json:
    topic = _TOPICS[event.kind]
    purged = {"Deleted": True} if event.deleted and event.kind == "job" else {}
    return {
        "Topic": topic.name,
        "Type": kind,
        "Key": event.key,
        "FilterKeys": _filter_keys(event) or None,
        "Namespace": getattr(event.value, "namespace", ""),
        "Index": commit.index,
        "Actor": commit.actor,
        "Payload": {topic.payload: topic.shape(event.value), **purged},
    }
