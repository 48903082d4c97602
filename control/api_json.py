"""The values of operations in the HTTP API's shapes, which `--json` prints too."""

from datetime import datetime
from typing import TYPE_CHECKING

from ..structs.codec.nomad_json import write
from ..structs.ledger import USAGE_KEYS, UsageTotal
from ..structs.nomad import api_jobs, api_settings
from ..structs.nomad.api_allocs import Json, rfc3339
from ..structs.volume import HostVolume
from .values import JobListing, VolumeStatus

if TYPE_CHECKING:
    from .plans import JobPlan

USAGE_AMOUNTS = {
    "GPUHours": "gpu_hours",
    "CPUGHzHours": "cpu_ghz_hours",
    "MemoryGBHours": "memory_gb_hours",
    "Started": "started",
}
"""The fields of a `UsageTotal`, by their keys in JSON."""


def listing_json(listing: JobListing) -> Json:
    """Write a job as a list shows it."""
    return api_jobs.job_stub(listing.job, listing.summary, listing.children)


def plan_reply(plan: "JobPlan", next_launch: datetime | None, *, with_diff: bool) -> Json:
    """Write the answer to a dry run."""
    reply = api_jobs.plan_json(
        current=plan.current,
        diff=write(plan.diff if with_diff else None),
        changes=plan.changes,
        placed=plan.placed,
        preempted=plan.preempted,
        failed=plan.failed,
        explanation=plan.explanation,
    )
    return reply | {"NextPeriodicLaunch": rfc3339(next_launch)}


def usage_json(total: UsageTotal) -> Json:
    """Write a sum over the ledger, with only the keys that it was divided by."""
    keys = {key.title(): own for key in USAGE_KEYS if (own := getattr(total, key)) is not None}
    return keys | {key: round(getattr(total, name), 9) for key, name in USAGE_AMOUNTS.items()}


def volume_stub(status: VolumeStatus) -> Json:
    """Write a volume as a list shows it."""
    if isinstance(volume := status.volume, HostVolume):
        return api_settings.host_volume_stub(volume) | _pool(status)
    return api_settings.csi_volume_stub(volume, status.plugin, status.claims)


def volume_json(status: VolumeStatus) -> Json:
    """Write a whole volume, with its holders."""
    if isinstance(volume := status.volume, HostVolume):
        return api_settings.host_volume_json(volume, status.holders) | _pool(status)
    return api_settings.csi_volume_json(volume, status.plugin, status.claims, status.holders)


def _pool(status: VolumeStatus) -> Json:
    return {"NodePool": status.node.pool if status.node else ""}
