"""The faults of a group's services and their checks."""

import re
from datetime import timedelta

from ..job import Job, Task, TaskGroup
from .connect import service_name
from .extra import Block
from .faults import Faults, brief, suggest

_DNS_LABEL = re.compile(r"(?!-)[A-Za-z0-9-]{1,63}(?<!-)")
_ON_UPDATE = ("require_healthy", "ignore_warnings", "ignore")
_CHECK_TYPES = {"consul": ("http", "tcp", "grpc", "script"), "nomad": ("http", "tcp")}
_SECOND = timedelta(seconds=1)


def check_services(at: Faults, job: Job, group: TaskGroup) -> None:
    owners = [(at, None, group.extra), *((h, t, t.extra) for h, t in at.each("tasks", group.tasks))]
    providers = set()
    for here, task, extra in owners:
        if "Services" in extra:
            networks = (*group.networks, *task.resources.networks) if task else ()
            labels = {port.label for network in networks for port in network.ports}
            blocks = Block(here, extra).many("Services")
            services = [_Service(each, job, group, task, labels) for each in blocks]
            for service in services:
                service.check()
                providers.add(service.provider)
            named = (f"{each.name} on port {each.port or 'none'}" for each in services)
            here.distinct("services", named, "service")
    at.refuse(providers >= {"consul", "nomad"}, "services", "must all have the same provider")


class _Service:
    """`task` is None for one of the group's own. `labels` are the ports that a task has."""

    def __init__(
        self, block: Block, job: Job, group: TaskGroup, task: Task | None, labels: set[str]
    ) -> None:
        self.block, self.group, self.task, self.labels = block, group, task, labels
        self.name = service_name(block.text("Name"), job, group, task)
        self.port = block.text("PortLabel")
        self.provider = block.choice("Provider", _CHECK_TYPES) or "consul"
        self.connect = block.one("Connect")

    def check(self) -> None:
        block = self.block
        # The executor fills in any other `${...}`.
        if not _DNS_LABEL.fullmatch(re.sub(r"\$\{[^${}]*\}", "x", self.name)):
            rule = "must be 1 to 63 letters, digits or inner hyphens"
            block.refuse(True, "Name", f'{rule}, got "{brief(self.name)}"')
        own_modes = ("driver",) if self.task else ("alloc", "alloc_ipv6")
        mode = block.choice("AddressMode", ("auto", "host", *own_modes))
        if block.text("Address") and mode not in ("", "auto"):
            block.refuse(True, "AddressMode", "must be auto when an address is given")
        block.choice("OnUpdate", _ON_UPDATE)
        if self.task and block.text("TaskName") not in ("", self.task.name):
            block.refuse(True, "TaskName", "a task's service belongs to that task; remove this")
        self._check_port(block, self.port, mode)
        if self.connect:
            self._check_connect(self.connect)
        for check in block.many("Checks"):
            self._check_check(check)

    def _check_port(self, block: Block, label: str, mode: str) -> None:
        """As in Nomad, a group's own service may name any port."""
        if not (self.task and label) or (label.isdecimal() and mode == "driver"):
            return
        if label not in self.labels:
            advice = '; a number needs address_mode = "driver"' if label.isdecimal() else ""
            hint = advice or suggest(label, self.labels if len(self.labels) < 20 else ())
            block.refuse(True, "PortLabel", f'no network has a port "{brief(label)}"{hint}')

    def _check_connect(self, connect: Block) -> None:
        native = connect.flag("Native")
        proxies = [each for each in map(connect.one, ("SidecarService", "Gateway")) if each]
        connect.one("SidecarTask")
        modes = [network.mode for network in self.group.networks]
        if self.task or self.provider == "nomad":
            connect.at.add("", "is only for a group's services with the consul provider")
        elif native + len(proxies) != 1:
            connect.at.add("", "needs exactly one of native, sidecar_service and gateway")
        elif native:
            self.block.refuse(not self.port, "PortLabel", "is required with native Connect")
            ambiguous = len(self.group.tasks) > 1 and not self.block.text("TaskName")
            self.block.refuse(ambiguous, "TaskName", "is required, as the group has several tasks")
        elif len(modes) != 1:
            connect.at.add("", f"needs exactly one network in the group, which has {len(modes)}")
        elif connect.one("SidecarService") and not modes[0].startswith(("bridge", "cni/")):
            connect.at.add("", "a sidecar needs the network mode bridge or cni/NAME")

    def _check_check(self, check: Block) -> None:
        kind = check.required("Type").lower()
        if kind and self.provider in _CHECK_TYPES:
            check.at.one_of("type", kind, _CHECK_TYPES[self.provider])
        check.duration("Interval", _SECOND)
        check.duration("Timeout", _SECOND)
        check.choice("InitialStatus", ("passing", "warning", "critical"))
        mode = check.choice("AddressMode", ("host", "driver", "alloc", "alloc_ipv6"))
        ignored = check.choice("OnUpdate", _ON_UPDATE) == "ignore"
        if (restart := check.one("CheckRestart")) and restart.number("Limit", 0):
            check.refuse(ignored, "OnUpdate", "cannot be ignore together with check_restart")
        if kind == "script":
            self._check_script(check)
        elif kind in ("http", "tcp", "grpc"):
            self._check_probe(check, kind, mode)

    def _check_script(self, check: Block) -> None:
        check.required("Command")
        if self.task:
            return
        name = check.text("TaskName") or self.block.text("TaskName")
        if all(task.name != name for task in self.group.tasks):
            check.refuse(True, "TaskName", "must name the group's task that runs the script")

    def _check_probe(self, check: Block, kind: str, mode: str) -> None:
        port = check.text("PortLabel")
        check.refuse(not (port or self.port), "PortLabel", "is required, as the service has none")
        self._check_port(check, port, mode)
        if kind == "http" and re.match(r"[A-Za-z]+://", check.required("Path")):
            check.refuse(True, "Path", 'must be a path such as "/health", not a whole URL')
        if kind == "tcp":
            check.refuse(check.flag("Expose"), "Expose", "is only for http and grpc checks")
            behind_proxy = self.connect and self.connect.one("SidecarService")
            check.refuse(behind_proxy, "Type", "cannot be tcp behind a Connect sidecar")
