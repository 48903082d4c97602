"""From a task to its supervisor's order: its account, variables, command and files."""

import fcntl
import os
import pwd
import re
import signal
import socket
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from posixpath import normpath
from typing import Any

from ..devices import hand_over
from ..structs import AllocatedTask, Allocation, Node, Task, TaskGroup
from ..structs.agents import Assignment
from ..structs.blocks.task import RAW_EXEC_CONFIG
from ..structs.errors import brief
from ..structs.syntax import targets
from .folder import home_of
from .supervisor.launch import SHARED, CannotStart, StartOrder

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SIOCGIFADDR = 0x8915
"""Linux's request for an interface's address."""
_REFERENCE = re.compile(r"\$\{([^}]+)\}")
_NO_NAME = re.compile(r"[^\w.]", re.ASCII)


def is_root() -> bool:
    """Whether this process can take other accounts."""
    return os.geteuid() == 0


def own_account() -> str:
    """Name the account that this process runs as."""
    with suppress(KeyError):
        return pwd.getpwuid(os.geteuid()).pw_name
    return str(os.geteuid())


def order_for(given: Assignment, task: Task, number: int, node: Node, folder: str) -> StartOrder:
    """Make the order for one attempt of a task. Raises CannotStart for one that is unsound."""
    alloc, group, config = given.alloc, given.alloc.task_group, _checked(task.config)
    assert group is not None
    home, share = home_of(task.name), alloc.resources.tasks[task.name]
    handed = dict(hand_over(alloc, task.name, node).env)
    env = {"PATH": PATH} | _nomad_variables(alloc, group, task, node, folder) | handed
    env |= _gloo_interface(node) if alloc.rendezvous else {}
    fill = partial(_interpolated, env, node) if config.get("interpolate", True) else str
    env |= {key: fill(value) for key, value in task.env.items()} | handed
    logs, payload = task.extra.get("LogConfig") or {}, task.extra.get("DispatchPayload") or {}
    file = alloc.job.dispatched and payload.get("File")
    keeps_logs = not logs.get("Disabled") and logs.get("Enabled") is not False
    return StartOrder(
        alloc_id=alloc.id,
        task=task.name,
        number=number,
        folder=folder,
        home=home,
        user=_account(alloc, task, node),
        argv=[fill(_word(each)) for each in (config["command"], *config.get("args", ()))],
        env=env,
        work_dir=fill(config.get("work_dir", "")),
        work_dir_optional=config.get("work_dir_optional", False),
        files={normpath(f"local/{file}"): b64encode(alloc.job.payload).decode()} if file else {},
        links=dict(_links(given, task)),
        cores=[*share.cores],
        memory=memory_limit(share),
        disk=group.disk.size,
        log_files=(logs.get("MaxFiles") or 10) if keeps_logs else 0,
        log_size=logs.get("MaxFileSizeMB") or 10,
        kill_signal=kill_signal(task),
        kill_timeout=task.kill_timeout.total_seconds(),
        tells_start=len(group.tasks) > 1,
    )


def _gloo_interface(node: Node) -> dict[str, str]:
    """Name the interface of the node's address, or Gloo would use that of the host's name."""
    own = {each.address for each in node.networks if each.name == "default"}
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # it has no IPv4 address
                request = fcntl.ioctl(probe, _SIOCGIFADDR, os.fsencode(name).ljust(40, b"\0"))
                if socket.inet_ntoa(request[20:24]) in own:
                    return {"GLOO_SOCKET_IFNAME": name}
    return {}


def memory_limit(share: AllocatedTask) -> int:
    """Return the MB that a task may use, or 0 if it has no limit."""
    return 0 if share.memory_max < 0 else max(share.memory, share.memory_max)


def kill_signal(task: Task) -> int:
    """Return the signal that asks a task to end."""
    name = task.extra.get("KillSignal") or ""
    return signal.Signals.__members__.get(name.upper(), signal.SIGTERM)


def _checked(config: Mapping[str, Any]) -> Mapping[str, Any]:
    for key, value in config.items():
        if key not in RAW_EXEC_CONFIG:
            known = ", ".join(RAW_EXEC_CONFIG)
            raise CannotStart(f'its config has "{brief(key)}"; it may have {known}')
        if not isinstance(value, RAW_EXEC_CONFIG[key]) or (
            key == "args" and isinstance(value, str)
        ):
            wanted = {str: "text", bool: "true or false"}.get(RAW_EXEC_CONFIG[key], "a list")
            raise CannotStart(f'"{key}" in its config must be {wanted}')
    if not config.get("command"):
        raise CannotStart('its config needs a "command"')
    return config


def _word(value: object) -> str:
    if not isinstance(value, str | int | float):
        raise CannotStart('"args" in its config must hold only text and numbers')
    return str(value).lower() if isinstance(value, bool) else str(value)


def _account(alloc: Allocation, task: Task, node: Node) -> str:
    """Name the account to take. The cluster has seen to it that the job may name that."""
    user = alloc.job.user
    if node.users and user not in node.users:
        raise CannotStart(f'this node takes no job of the user "{user}"')
    if not is_root():
        if task.user not in ("", user, own_account()):
            raise CannotStart(f'only an agent that is root can run a task as "{task.user}"')
        return ""
    if not user:
        raise CannotStart("its job has no User to run as; purge it, and submit it with a token")
    return task.user or user


def _interpolated(env: Mapping[str, str], node: Node, text: str) -> str:
    """Fill in `${NAME}`, `${attr.NAME}` and the like. What is unknown stays as it is written."""

    def value(match: re.Match[str]) -> str:
        found = env[match[1]] if match[1] in env else targets.reader(match[0])(node)
        return match[0] if found is None else found

    return _REFERENCE.sub(value, text)


def _nomad_variables(
    alloc: Allocation, group: TaskGroup, task: Task, node: Node, folder: str
) -> dict[str, str]:
    job, share, home = alloc.job, alloc.resources.tasks[task.name], home_of(task.name)
    env = {
        "NOMAD_ALLOC_ID": alloc.id,
        "NOMAD_SHORT_ALLOC_ID": alloc.id[:8],
        "NOMAD_ALLOC_NAME": alloc.name,
        "NOMAD_ALLOC_INDEX": str(alloc.index),
        "NOMAD_ALLOC_DIR": f"{folder}/{SHARED}",
        "NOMAD_TASK_DIR": f"{folder}/{home}/local",
        "NOMAD_SECRETS_DIR": f"{folder}/{home}",
        "NOMAD_TASK_NAME": task.name,
        "NOMAD_GROUP_NAME": group.name,
        "NOMAD_JOB_ID": job.id,
        "NOMAD_JOB_NAME": job.name,
        "NOMAD_NAMESPACE": job.namespace,
        "NOMAD_REGION": job.region,
        "NOMAD_DC": node.datacenter,
        "NOMAD_CPU_LIMIT": str(share.cpu),
        "NOMAD_MEMORY_LIMIT": str(share.memory),
    }
    if job.parent_id:
        env["NOMAD_JOB_PARENT_ID"] = job.parent_id
    if share.memory_max > 0:
        env["NOMAD_MEMORY_MAX_LIMIT"] = str(share.memory_max)
    if share.cores:
        env["NOMAD_CPU_CORES"] = ",".join(map(str, share.cores))
    named = _named_variables(alloc, {**job.meta, **group.meta, **task.meta})
    return env | {"NOMAD_" + _NO_NAME.sub("_", key): str(value) for key, value in named}


def _named_variables(alloc: Allocation, meta: Mapping[str, str]) -> Iterator[tuple[str, object]]:
    yield from ((f"META_{key.upper()}", value) for key, value in meta.items())
    yield from ((f"META_{key}", value) for key, value in meta.items())
    for port in alloc.resources.all_ports:
        host = f"[{port.address}]" if ":" in port.address else port.address
        for prefix in ("", "HOST_"):
            yield f"{prefix}PORT_{port.label}", port.value
            yield f"{prefix}IP_{port.label}", port.address
            yield f"{prefix}ADDR_{port.label}", f"{host}:{port.value}"


def _links(given: Assignment, task: Task) -> Iterator[tuple[str, str]]:
    """Yield where each mounted volume appears in the task's folder, and where it is."""
    for mount in task.extra.get("VolumeMounts") or ():
        name = mount.get("Volume", "")
        if not (path := given.volumes.get(name)):
            raise CannotStart(f'the volume "{name}" has no path on this node')
        yield normpath("/" + (mount.get("Destination") or name).lstrip("/"))[1:], path
