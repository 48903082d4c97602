"""The rules for the blocks that Steppe only hands on: services, templates and the like."""

import posixpath
import re
from collections.abc import Sequence

from ..blocks.job import GroupExtra, TaskExtra
from ..blocks.service import CheckBlock, ConnectBlock, ServiceBlock
from ..blocks.task import ArtifactBlock, IdentityBlock, TemplateBlock
from ..codec.reader import salvage
from ..errors import brief
from ..faults import Faults, suggest
from ..fields.bounds import SHORT_NAME
from ..job import Job, Task, TaskGroup
from .connect import service_name

_CHECKSUM_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}


def check_executor_blocks(at: Faults, job: Job, group: TaskGroup) -> None:
    """Read the `extra` of a group and of its tasks, and apply the rules that relate its fields."""
    providers: set[str] = set()
    if group.extra:
        _check_group(at, group, extra := salvage(GroupExtra, group.extra, at))
        providers |= check_services(at, job, group, None, extra.services)
    for number, task in enumerate(group.tasks):
        if task.extra:
            here = at.at(f"tasks[{number}]")
            _check_task(here, group, own := salvage(TaskExtra, task.extra, here))
            providers |= check_services(here, job, group, task, own.services)
    if len(providers) > 1:
        at.add("services", "must all have the same provider")


def _check_group(at: Faults, group: TaskGroup, extra: GroupExtra) -> None:
    if scaling := extra.scaling:
        if scaling.min is not None and group.count < scaling.min:
            at.add("count", f"is {group.count}, below the scaling block's min of {scaling.min}")
        if scaling.max is not None and group.count > scaling.max:
            at.add("count", f"is {group.count}, above the scaling block's max of {scaling.max}")


def _check_task(at: Faults, group: TaskGroup, extra: TaskExtra) -> None:
    for here, template in at.each("templates", extra.templates):
        _check_template(here, template)
    destinations = (each.destination for each in extra.templates)
    at.distinct("templates", filter(None, destinations), "the destination")
    at.distinct("actions", (each.name for each in extra.actions if each.name), "action")
    for here, artifact in at.each("artifacts", extra.artifacts):
        _check_artifact(here, artifact)
    for here, mount in at.each("volume_mounts", extra.volume_mounts):
        if mount.volume not in group.volumes:
            here.add("volume", f'the group has no volume "{brief(mount.volume or "")}"')
    _check_identity(at.at("identity"), extra.identity)
    for here, identity in at.each("identities", extra.identities):
        _check_identity(here, identity)
    if payload := extra.dispatch_payload:
        _check_inside(at, "dispatch_payload.file", f"local/{payload.file}")
    logs = extra.logs
    if logs and (total := (logs.max_files or 10) * (logs.max_file_size or 10)) >= group.disk.size:
        disk = f"the group's ephemeral_disk size is {group.disk.size}"
        at.add("logs", f"may take {total:,} MB, but {disk}; make the disk larger than the logs")


def _check_inside(at: Faults, field: str, path: str | None) -> None:
    """Keep a path inside the allocation. Even one with a leading slash starts in the task's."""
    start = posixpath.normpath(f"alloc/task/{path or ''}").split("/")[0]
    at.refuse(start != "alloc", field, "leads out of the allocation's directory")


def _check_template(at: Faults, template: TemplateBlock) -> None:
    at.refuse(not (template.source or template.data), "", "needs a source or data")
    _check_inside(at, "destination", template.destination)
    if template.change_mode == "signal" and template.env:
        at.add("change_mode", "cannot be signal with env = true; use restart")
    script, wait = template.change_script, template.wait
    if template.change_mode == "script" and not (script and script.command):
        at.add("change_script", "needs a command, as change_mode is script")
    if wait and wait.min and wait.max and wait.min > wait.max:
        at.add("wait.min", "must not be more than max")


def _check_artifact(at: Faults, artifact: ArtifactBlock) -> None:
    _check_inside(at, "destination", artifact.destination)
    for checksum in (each for key, each in artifact.options.items() if key.lower() == "checksum"):
        kind, _, digits = checksum.strip().partition(":")
        sound = len(digits) == _CHECKSUM_DIGITS.get(kind) and re.fullmatch("[0-9A-Fa-f]+", digits)
        if checksum and not (sound or kind == "file" or "${" in checksum):
            kinds = ", ".join(_CHECKSUM_DIGITS)
            at.add("options.checksum", f"must be TYPE:DIGEST, where TYPE is one of {kinds}")


def _check_identity(at: Faults, identity: IdentityBlock | None) -> None:
    if identity and identity.name:
        at.check("name", identity.name, SHORT_NAME)
    if identity and identity.change_mode == "signal" and not identity.change_signal:
        at.add("change_signal", "is required")


_DNS_LABEL = re.compile(r"(?!-)[A-Za-z0-9-]{1,63}(?<!-)")
_CHECK_TYPES = {"consul": ("http", "tcp", "grpc", "script"), "nomad": ("http", "tcp")}


def check_services(
    at: Faults, job: Job, group: TaskGroup, task: Task | None, services: Sequence[ServiceBlock]
) -> set[str]:
    """Check the services of a task, or with None the group's own, and give their providers."""
    networks = (*group.networks, *task.resources.networks) if task else ()
    labels = {port.label for network in networks for port in network.ports}
    named = []
    for here, service in at.each("services", services):
        name = service_name(service.name, job, group, task)
        _ServiceRules(service, group, task, labels).check(here, name)
        named.append(f"{name} on port {service.port or 'none'}")
    at.distinct("services", named, "service")
    return {each.provider or "consul" for each in services}


class _ServiceRules:
    """The rules for one service. `labels` are the ports that its task has."""

    def __init__(
        self, service: ServiceBlock, group: TaskGroup, task: Task | None, labels: set[str]
    ) -> None:
        self.service, self.group, self.task, self.labels = service, group, task, labels

    def check(self, at: Faults, name: str) -> None:
        service = self.service
        # The executor fills in any other `${...}`.
        if not _DNS_LABEL.fullmatch(re.sub(r"\$\{[^${}]*\}", "x", name)):
            at.add("name", f'must be 1 to 63 letters, digits or inner hyphens, got "{brief(name)}"')
        mode = service.address_mode or "auto"
        own_modes = ("driver",) if self.task else ("alloc", "alloc_ipv6")
        at.one_of("address_mode", mode, ("auto", "host", *own_modes))
        if service.address and mode != "auto":
            at.add("address_mode", "must be auto when an address is given")
        if self.task and service.task not in ("", self.task.name):
            at.add("task", "a task's service belongs to that task; remove this")
        self._check_port(at, service.port, mode)
        if service.connect:
            self._check_connect(at, service.connect)
        for here, check in at.each("checks", service.checks):
            self._check_check(here, check)

    def _check_port(self, at: Faults, label: str, mode: str) -> None:
        """Find a task's port. As in Nomad, a group's own service may name any."""
        if not (self.task and label) or (label.isdecimal() and mode == "driver"):
            return
        if label not in self.labels:
            advice = '; a number needs address_mode = "driver"' if label.isdecimal() else ""
            hint = advice or suggest(label, self.labels if len(self.labels) < 20 else ())
            at.add("port", f'no network has a port "{brief(label)}"{hint}')

    def _check_connect(self, at: Faults, connect: ConnectBlock) -> None:
        modes = [network.mode for network in self.group.networks]
        if self.task or self.service.provider == "nomad":
            at.add("connect", "is only for a group's services with the consul provider")
        elif sum(map(bool, (connect.native, connect.sidecar_service, connect.gateway))) != 1:
            at.add("connect", "needs exactly one of native, sidecar_service and gateway")
        elif connect.native:
            at.refuse(not self.service.port, "port", "is required with native Connect")
            if len(self.group.tasks) > 1 and not self.service.task:
                at.add("task", "is required, as the group has several tasks")
        elif len(modes) != 1:
            at.add("connect", f"needs exactly one network in the group, which has {len(modes)}")
        elif connect.sidecar_service and not modes[0].startswith(("bridge", "cni/")):
            at.add("connect", "a sidecar needs the network mode bridge or cni/NAME")

    def _check_check(self, at: Faults, check: CheckBlock) -> None:
        kind = check.type.lower()
        at.one_of("type", kind, _CHECK_TYPES[self.service.provider or "consul"])
        if check.on_update == "ignore" and check.check_restart and check.check_restart.limit:
            at.add("on_update", "cannot be ignore together with check_restart")
        if kind == "script":
            at.refuse(not check.command, "command", "is required")
            name = check.task or self.service.task
            if not self.task and all(task.name != name for task in self.group.tasks):
                at.add("task", "must name the group's task that runs the script")
        elif kind in ("http", "tcp", "grpc"):
            self._check_probe(at, check, kind)

    def _check_probe(self, at: Faults, check: CheckBlock, kind: str) -> None:
        connect = self.service.connect
        if not (check.port or self.service.port):
            at.add("port", "is required, as the service has none")
        self._check_port(at, check.port, check.address_mode)
        if kind == "http":
            at.refuse(not check.path, "path", "is required")
            if re.match(r"[A-Za-z]+://", check.path):
                at.add("path", 'must be a path such as "/health", not a whole URL')
        elif kind == "tcp":
            at.refuse(check.expose, "expose", "is only for http and grpc checks")
            if connect and connect.sidecar_service:
                at.add("type", "cannot be tcp behind a Connect sidecar")
