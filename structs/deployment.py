"""A deployment: the rollout of one version of a service or system job."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

import attrs

from . import names
from .fields import field
from .frozen import EMPTY, FrozenDict, amended, sparse, tuple_field
from .names import MYPY

if MYPY:
    DeploymentStatus = names.DeploymentStatusName


class DeploymentStatus(StrEnum):
    """Whether a deployment goes on, and how it ended."""

    RUNNING = "running"
    PAUSED = "paused"
    SUCCESSFUL = "successful"
    FAILED = "failed"
    CANCELLED = "cancelled"


@attrs.frozen(kw_only=True, slots=False)
class GroupProgress:
    """One group's part in a deployment. Its counts include allocations that have ended."""

    desired_total: int = 0
    desired_canaries: int = 0
    auto_promote: bool = False
    auto_revert: bool = False
    progress_deadline: timedelta = timedelta(0)
    require_progress_by: datetime | None = None
    """None before the first placement, and once it has passed with the group lacking nothing."""
    promoted: bool = False
    placed_canaries: Sequence[str] = tuple_field()
    placed: int = field(0, json="PlacedAllocs")
    healthy: int = field(0, json="HealthyAllocs")
    unhealthy: int = field(0, json="UnhealthyAllocs")

    @property
    def awaits_promotion(self) -> bool:
        return self.desired_canaries > 0 and not self.promoted


@attrs.frozen(kw_only=True, slots=False)
class Deployment:
    """The rollout of one version of a service or system job."""

    id: str
    """Unique in the cluster."""
    namespace: str = "default"
    job_id: str
    """The job that it rolls out."""
    job_version: int = 0
    """The version that it rolls out."""
    job_create_index: int = 0
    job_modify_index: int = 0
    status: DeploymentStatus = attrs.field(
        default=DeploymentStatus.RUNNING, converter=DeploymentStatus
    )
    """`running`, `paused`, `successful`, `failed` or `cancelled`."""
    status_description: str = ""
    """Why it has that status, in words."""
    groups: Mapping[str, GroupProgress] = field(EMPTY, json="TaskGroups")
    create_index: int = 0
    modify_index: int = 0
    create_time: datetime | None = field(None, unix=True)
    modify_time: datetime | None = field(None, unix=True)

    @property
    def job_key(self) -> tuple[str, str]:
        return self.namespace, self.job_id

    @property
    def active(self) -> bool:
        return self.status in (DeploymentStatus.RUNNING, DeploymentStatus.PAUSED)


progress_from, deployment_from = sparse(GroupProgress), sparse(Deployment)


def with_progress(deployment: Deployment, group: str, **fields: Any) -> Deployment:
    """Copy a deployment, with fields of one group's progress changed."""
    changed = amended(deployment.groups[group], **fields)
    return amended(deployment, groups=FrozenDict({**deployment.groups, group: changed}))


def promotes_itself(deployment: Deployment) -> bool:
    """Say whether a deployment has canaries to promote, and needs nobody for that."""
    tried = [each for each in deployment.groups.values() if each.desired_canaries]
    return all(each.auto_promote for each in tried) and not all(each.promoted for each in tried)


def running_description(deployment: Deployment) -> str:
    """Describe a running deployment, in Nomad's words."""
    if not any(each.awaits_promotion for each in deployment.groups.values()):
        return "Deployment is running"
    if promotes_itself(deployment):
        return "Deployment is running pending automatic promotion"
    return "Deployment is running but requires manual promotion"
