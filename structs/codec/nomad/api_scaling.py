"""A job's `scaling` blocks, as the policies that an autoscaler reads."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from ...job import Job
from .api_allocs import Json
from .nomad_json import lookup, objects

STUB = ("ID", "Enabled", "Type", "Target", "CreateIndex", "ModifyIndex")


def has_policies(job: Job) -> bool:
    """Say whether a job has any `scaling` block."""
    return any(True for _ in _blocks(job))


def policies_json(versions: Sequence[Job]) -> list[Json]:
    """The policies of a job's latest version, given first. Each dates from when it last changed."""
    latest = _policies(versions[0])
    dated, unchanged = {}, set(latest)
    for job in versions:
        own = _policies(job)
        unchanged = {key for key in unchanged if own.get(key) == latest[key]}
        dated |= dict.fromkeys(unchanged, job.job_modify_index)
    return [policy | {"ModifyIndex": dated[key]} for key, policy in latest.items()]


def _blocks(job: Job) -> Iterator[tuple[Mapping[str, Any], dict[str, str], int]]:
    """Each block, with what it scales, and the least amount if it gives none."""
    for group in job.groups:
        if isinstance(block := group.extra.get("Scaling"), Mapping):
            yield block, {"Group": group.name}, group.count
        for task in group.tasks:
            for block in objects(task.extra, "ScalingPolicies"):
                yield block, {"Group": group.name, "Task": task.name}, 0


def _policies(job: Job) -> dict[str, Json]:
    """Write one version's policies, by IDs that stay the same for as long as the job does."""
    found = {}
    for block, part, usual in _blocks(job):
        kind, least = str(lookup(block, "Type") or "horizontal"), lookup(block, "Min")
        target = {"Namespace": job.namespace, "Job": job.id, **part}
        key = str(uuid5(NAMESPACE_URL, "\n".join([*target.values(), kind, str(job.create_index)])))
        found[key] = {
            "ID": key,
            "Namespace": job.namespace,
            "Enabled": lookup(block, "Enabled") is not False and not job.stop,
            "Type": kind,
            "Target": target,
            "Min": usual if least is None else least,
            "Max": lookup(block, "Max") or 0,
            "Policy": lookup(block, "Policy"),
            "CreateIndex": job.create_index,
        }
    return found
