"""The proxy tasks that Consul Connect adds to a group. They take room like any other."""

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from .. import limits
from ..codec.nomad_json import lookup, objects
from ..codec.reader import fields_of, salvage
from ..faults import Faults
from ..job import Constraint, Job, Lifecycle, Port, Task, TaskGroup

_RESOURCES = {"cpu": 250, "memorymb": 128}
_LONGEST = 1000


def service_name(given: str, job: Job, group: TaskGroup, task: Task | None = None) -> str:
    """Work out the name under which a service is known. `task` is None for a group's own."""
    parts = {"${JOB}": job.name, "${TASKGROUP}": group.name}
    parts |= {"${TASK}": task.name} if task else {}
    name = given or "${BASE}"
    for word, value in {"${BASE}": "-".join(parts.values()), **parts}.items():
        # No valid name is longer, and the cut keeps each replacement from multiplying the last.
        name = name[:_LONGEST].replace(word, value[:_LONGEST])
    return name[:_LONGEST]


def with_proxies(at: Faults, job: Job) -> Job:
    """Add a task for each sidecar and gateway, unless its group has it from an earlier time."""
    if not [group for group in job.groups if group.extra]:
        return job
    groups = at.each("groups", job.groups)
    return evolve(job, groups=[_group_with_proxies(here, job, each) for here, each in groups])


def _group_with_proxies(at: Faults, job: Job, group: TaskGroup) -> TaskGroup:
    for here, service in at.each("services", objects(group.extra, "Services")):
        kind = _proxy_kind(lookup(service, "Connect"))
        if not kind or len(group.tasks) > limits.TASKS_IN_GROUP:
            continue
        name = lookup(service, "Name")
        tag = f"connect-{kind}:{service_name(name if isinstance(name, str) else '', job, group)}"
        if any(task.extra.get("Kind") == tag for task in group.tasks):
            continue
        task = _proxy_task(here, tag, lookup(service, "Connect", "SidecarTask"))
        if kind == "proxy":
            task = evolve(task, lifecycle=Lifecycle("prestart", sidecar=True))
            group = _with_port(group, tag.replace(":", "-", 1))
        group = evolve(group, tasks=[*group.tasks, task])
    return group


def _proxy_kind(connect: Any) -> str:
    if lookup(connect, "SidecarService") is not None:
        return "proxy"
    gateways = ("ingress", "terminating", "mesh")
    return next((each for each in gateways if lookup(connect, "Gateway", each) is not None), "")


def _proxy_task(at: Faults, tag: str, overrides: Any) -> Task:
    given = fields_of(overrides) if isinstance(overrides, Mapping) else {}
    asked = fields_of(each) if isinstance(each := given.get("resources"), Mapping) else {}
    asked = {key: value for key, value in asked.items() if value != 0}  # Go writes unset as 0
    defaults = {"memorymb": _RESOURCES["memorymb"]} if asked.get("cores") else _RESOURCES
    plain = {"name": tag.replace(":", "-", 1).replace("/", "-"), "driver": "docker"}
    plain |= {key: value for key, value in given.items() if value != ""}
    plain |= {"kind": tag, "resources": defaults | asked}
    known = len(at.found)
    task = salvage(Task, plain, at.at("connect.sidecar_task"))
    if len(at.found) > known:
        task = Task(name=tag, driver="docker")
    return evolve(task, constraints=[Constraint("${attr.consul.grpc}", ">", "0")])


def _with_port(group: TaskGroup, label: str) -> TaskGroup:
    if not group.networks or any(p.label == label for n in group.networks for p in n.ports):
        return group
    first, *others = group.networks
    first = evolve(first, ports=[*first.ports, Port(label, to=-1)])
    return evolve(group, networks=[first, *others])
