"""The proxy tasks that Consul Connect adds to a group. They take room like any other."""

from collections.abc import Mapping
from typing import Any

from attrs import evolve

from . import nomad_json
from .faults import Faults
from .job import Constraint, Lifecycle, Port, Resources, Task, TaskGroup
from .nomad_json import fields_of, lookup, objects
from .reading import read

_RESOURCES = {"cpu": 250, "memorymb": 128}


def with_proxies(at: Faults, group: TaskGroup) -> TaskGroup:
    """Add a task for each sidecar and gateway, unless the group has it from an earlier time."""
    for here, service in at.each("services", objects(group.extra, "Services")):
        kind = _proxy_kind(lookup(service, "Connect"))
        tag = f"connect-{kind}:{lookup(service, 'Name') or group.name}"
        if not kind or any(task.extra.get("Kind") == tag for task in group.tasks):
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
    defaults = {"memorymb": _RESOURCES["memorymb"]} if asked.get("cores") else _RESOURCES
    plain = {"name": tag.replace(":", "-", 1).replace("/", "-"), "driver": "docker"}
    plain |= {key: value for key, value in given.items() if value != ""}
    plain |= {"kind": tag, "resources": defaults | asked}
    task = read(nomad_json.converter, plain, Task, at.at("connect.sidecar_task"))
    task = task or Task(name=tag, driver="docker", resources=Resources())
    return evolve(task, constraints=[Constraint("${attr.consul.grpc}", ">", "0")])


def _with_port(group: TaskGroup, label: str) -> TaskGroup:
    if not group.networks or any(p.label == label for n in group.networks for p in n.ports):
        return group
    first, *others = group.networks
    return evolve(
        group, networks=[evolve(first, ports=[*first.ports, Port(label, to=-1)]), *others]
    )
