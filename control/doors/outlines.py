"""What a user or an agent is shown of a result.

Of others' work they see *outlines*: copies that have only names, states and amounts. A field is in
an outline only if it is listed here.
"""

from collections.abc import Mapping
from functools import singledispatch
from typing import Any, TypeVar

import attrs

from ...structs import (
    Allocation,
    Commit,
    CSIVolume,
    Deployment,
    DeviceRequest,
    Evaluation,
    HostVolume,
    Job,
    Namespace,
    Node,
    PermissionDenied,
    Task,
    TaskGroup,
)
from ...structs.access import Actor, ActorRole
from ...structs.events import KINDS
from ...structs.queues import WaitingJob
from ...structs.waiting import ExpectedStart, Reason
from ..values import JobBrief, NodeLoad, Page

T = TypeVar("T")
_WORK = Job, Allocation, Evaluation, Deployment, CSIVolume, HostVolume, WaitingJob, ExpectedStart
_STORED = (*KINDS.values(), WaitingJob, ExpectedStart)
_PLAIN = str, int, float, bytes, type(None), JobBrief, NodeLoad
"""They have no work inside them to look for."""
_WITHHELD = "only its namespace's users see why"
_STAMPS = "create_index modify_index"
_OPEN_DETAILS = Reason.RESERVED, Reason.TOPOLOGY, Reason.BOOTING
_MAY_HOLD_PASSWORDS = ("mountoptions", "secrets")


def is_visible(actor: Actor, value: object) -> bool:
    """Say whether a user or an agent may see a stored value whole."""
    if actor.role is not ActorRole.AGENT:
        if isinstance(value, _WORK):
            return actor.works_in(value.namespace)
        return not isinstance(value, Namespace) or actor.works_in(value.name)
    if isinstance(value, Allocation | HostVolume):
        return value.node_id == actor.node_id
    return value.id == actor.node_id if isinstance(value, Node) else not isinstance(value, _STORED)


def filtered(actor: Actor, result: Any) -> Any:
    """Leave out of a list or a page what an actor may not see, and refuse one such thing."""
    if isinstance(result, list):
        return [each for each in result if is_visible(actor, each)]
    if isinstance(result, Page):
        items = {token: each for token, each in result.items.items() if is_visible(actor, each)}
        return attrs.evolve(result, items=items)
    if not (is_visible(actor, result) or (isinstance(result, Node) and not actor.node_id)):
        raise PermissionDenied("the token does not allow reading that")
    return result


def shown(actor: Actor, value: Any) -> Any:
    """Put outlines in the place of all that an actor may not see in a value, however deep."""
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, _STORED):
        return _whole(value) if is_visible(actor, value) else outline(value)
    if isinstance(value, Commit):
        seen = (each for each in value.events if is_visible(actor, each.value))
        return attrs.evolve(value, events=[shown(actor, each) for each in seen])
    if attrs.has(kind := type(value)):
        parts = {each.alias: getattr(value, each.name) for each in attrs.fields(kind)}
        return value if (new := shown(actor, parts)) is parts else kind(**new)
    if isinstance(value, Mapping):
        items = [*value.values()]
        return (
            value if (new := shown(actor, items)) is items else dict(zip(value, new, strict=True))
        )
    if isinstance(value, list | tuple):
        new = [shown(actor, each) for each in value]
        if any(after is not before for after, before in zip(new, value, strict=True)):
            return getattr(kind, "_make", kind)(new)
    return value


def _whole(value: Any) -> Any:
    if isinstance(value, CSIVolume):
        extra = {k: v for k, v in value.extra.items() if k.lower() not in _MAY_HOLD_PASSWORDS}
        return attrs.evolve(value, extra=extra)
    return value


def _only(value: T, names: str, **parts: Any) -> T:
    return type(value)(**{name: getattr(value, name) for name in names.split()}, **parts)


@singledispatch
def outline(value: Any) -> Any:
    """Copy a stored value's names, states and amounts. What is nobody's work is kept whole."""
    return value


@outline.register
def _(job: Job) -> Job:
    names = "id name namespace type user parent_id node_pool queue priority preemptible max_runtime"
    state = f"stop status outcome version submit_time job_modify_index {_STAMPS}"
    return _only(job, f"{names} {state}", groups=[*map(outline, job.groups)])


@outline.register
def _(group: TaskGroup) -> TaskGroup:
    return _only(group, "name count min_count disk", tasks=[*map(outline, group.tasks)])


@outline.register
def _(task: Task) -> Task:
    devices = [*map(outline, task.resources.devices)]
    resources = _only(task.resources, "cpu cores memory memory_max named", devices=devices)
    return _only(task, "name lifecycle", resources=resources)


@outline.register
def _(request: DeviceRequest) -> DeviceRequest:
    return _only(request, "name count millicores memory tiles")


@outline.register
def _(alloc: Allocation) -> Allocation:
    names = "id name group node_id node_name resources desired_status client_status"
    state = f"interrupted overran preempted_by eviction_cause create_time modify_time {_STAMPS}"
    return _only(alloc, f"{names} {state}", job=outline(alloc.job))


@outline.register
def _(evaluation: Evaluation) -> Evaluation:
    names = "id namespace job_id type priority triggered_by status queue queued"
    return _only(evaluation, f"{names} {_STAMPS}")


@outline.register
def _(deployment: Deployment) -> Deployment:
    names = "id namespace job_id job_version job_create_index status groups"
    return _only(deployment, f"{names} {_STAMPS}")


@outline.register
def _(volume: CSIVolume) -> CSIVolume:
    return _only(volume, "id name namespace plugin_id")


@outline.register
def _(volume: HostVolume) -> HostVolume:
    return _only(volume, "id name namespace node_id")


@outline.register
def _(namespace: Namespace) -> Namespace:
    return _only(namespace, "name")


@outline.register
def _(job: WaitingJob) -> WaitingJob:
    """A reason's detail may quote the job's rules, unless it is the name of a job or a level."""
    waiting = job.waiting
    if waiting and waiting.detail and waiting.reason not in _OPEN_DETAILS:
        waiting = attrs.evolve(waiting, detail=_WITHHELD)
    return _only(job, "namespace job_id priority position allocations since", waiting=waiting)


@outline.register
def _(start: ExpectedStart) -> ExpectedStart:
    return _only(
        start, "namespace job_id at behind gave_up awaits_boot", reason=start.reason and _WITHHELD
    )
