"""What registration adds to a job: the defaults of its type, and implicit constraints."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import cache
from operator import is_
from typing import Any

from ..codec.nomad_json import lookup, objects
from ..frozen import amended
from ..job import Constraint, Job, JobType, TaskGroup
from ..policies import MigrateStrategy, ReschedulePolicy, RestartPolicy, UpdateStrategy

CNI_PLUGINS = ("bridge", "firewall", "host-local", "loopback", "portmap")


@cache
def restart_policy(kind: JobType) -> RestartPolicy:
    """Give the default for a type of job."""
    if kind.finishes:
        return RestartPolicy(attempts=3, interval=timedelta(hours=24))
    return RestartPolicy()


@cache
def reschedule_policy(kind: JobType) -> ReschedulePolicy | None:
    """Give the default for a type of job. One that runs on every node has none."""
    if kind is JobType.SERVICE:
        return ReschedulePolicy(
            unlimited=True,
            delay=timedelta(seconds=30),
            delay_function="exponential",
            max_delay=timedelta(hours=1),
        )
    if kind is JobType.BATCH:
        return ReschedulePolicy(attempts=1, interval=timedelta(hours=24))
    return None


def with_defaults(job: Job) -> Job:
    """Give every group the blocks that it left out."""
    return _with_groups(job, [_group_with_defaults(job, group) for group in job.groups])


def _with_groups(job: Job, groups: Sequence[TaskGroup]) -> Job:
    return job if all(map(is_, groups, job.groups)) else amended(job, groups=tuple(groups))


def _group_with_defaults(job: Job, group: TaskGroup) -> TaskGroup:
    blocks = _blocks(job.type) | {"update": job.update} if job.update else _blocks(job.type)
    lacking: dict[str, Any] = {k: block for k, block in blocks.items() if not getattr(group, k)}
    if not all(task.restart for task in group.tasks):
        restart = group.restart or blocks["restart"]
        lacking["tasks"] = tuple(
            [t if t.restart else amended(t, restart=restart) for t in group.tasks]
        )
    return amended(group, **lacking) if lacking else group


@cache
def _blocks(kind: JobType) -> dict[str, object]:
    """Give the blocks that each group of a type of job has, by their fields."""
    blocks = {
        "restart": restart_policy(kind),
        "reschedule": reschedule_policy(kind),
        "update": None if kind.finishes else UpdateStrategy(),
        "migrate": MigrateStrategy() if kind is JobType.SERVICE else None,
    }
    return {name: block for name, block in blocks.items() if block}


def with_implicit_constraints(job: Job) -> Job:
    """Keep each group to nodes that have what its services, secrets and networks need."""
    return _with_groups(job, [_constrained(g) if _may_imply(g) else g for g in job.groups])


def _may_imply(group: TaskGroup) -> bool:
    return bool(group.extra or group.networks or [task for task in group.tasks if task.extra])


def _constrained(group: TaskGroup) -> TaskGroup:
    added = [each for each in dict.fromkeys(_implied(group)) if each not in group.constraints]
    return amended(group, constraints=(*group.constraints, *added)) if added else group


def _implied(group: TaskGroup) -> Iterator[Constraint]:
    def unless_constrained(attribute: str, clause: str) -> Iterator[Constraint]:
        if all(each.attribute != attribute for each in group.constraints):
            yield Constraint(attribute, "semver", clause)

    if any("Vault" in task.extra for task in group.tasks):
        yield from unless_constrained("${attr.vault.version}", ">= 0.6.1")
    if signals := sorted(set(_signals(group))):
        yield Constraint("${attr.os.signals}", "set_contains", ",".join(signals))
    for service in (s for part in (group, *group.tasks) for s in objects(part.extra, "Services")):
        if lookup(service, "Provider") != "nomad":
            yield from unless_constrained("${attr.consul.version}", ">= 1.8.0")
            continue
        yield Constraint("${attr.nomad.service_discovery}", "=", "true")
        if lookup(service, "Checks"):
            yield Constraint("${attr.nomad.version}", "semver", ">= 1.4.0")
    if any(network.mode == "bridge" for network in group.networks):
        for plugin in CNI_PLUGINS:
            yield Constraint(f"${{attr.plugins.cni.version.{plugin}}}", "semver", ">= 0.4.0")


def _signals(group: TaskGroup) -> Iterator[str]:
    for task in group.tasks:
        if signal := task.extra.get("KillSignal"):
            yield str(signal)
        for block in (task.extra.get("Vault"), *objects(task.extra, "Templates")):
            if lookup(block, "ChangeMode") == "signal":
                yield str(lookup(block, "ChangeSignal") or "SIGHUP").upper()
