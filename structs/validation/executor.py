"""The faults of the settings that Steppe only hands on: templates, artifacts, logs and the like."""

import posixpath
import re

from ..job import JobType, Task, TaskGroup
from .extra import Block
from .faults import Faults, brief

_CHECKSUM_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}
_SHORT_NAME = re.compile(r"[A-Za-z0-9_-]{1,128}")


def check_group_settings(at: Faults, kind: JobType, group: TaskGroup) -> None:
    block = Block(at, group.extra)
    if block.duration("MaxRunDuration") and not kind.finishes:
        block.refuse(True, "MaxRunDuration", "is only for batch and sysbatch jobs")
    block.duration("ShutdownDelay")
    block.one("Consul")
    if scaling := block.one("Scaling"):
        least, most = scaling.number("Min", 0), scaling.number("Max")
        if least is not None and group.count < least:
            at.add("count", f"is {group.count}, below the scaling block's min of {least}")
        if most is not None and group.count > most:
            at.add("count", f"is {group.count}, above the scaling block's max of {most}")


def check_task_settings(at: Faults, group: TaskGroup, task: Task) -> None:
    block = Block(at, task.extra)
    block.duration("ShutdownDelay")
    block.text("KillSignal")
    destinations = [_check_template(each) for each in block.many("Templates")]
    at.distinct("templates", filter(None, destinations), "the destination")
    for artifact in block.many("Artifacts"):
        _check_artifact(artifact)
    for mount in block.many("VolumeMounts"):
        _check_mount(mount, group)
    at.distinct("actions", map(_check_action, block.many("Actions")), "action")
    for identity in filter(None, [block.one("Identity"), *block.many("Identities")]):
        _check_identity(identity)
    if logs := block.one("LogConfig"):
        _check_logs(logs, group)
    if vault := block.one("Vault"):
        vault.choice("ChangeMode", ("restart", "signal", "noop"))
    if payload := block.one("DispatchPayload"):
        _check_inside(payload, "File", "alloc/task/local")
    if plugin := block.one("CSIPluginConfig"):
        plugin.required("ID")
        plugin.required("Type")
        plugin.choice("Type", ("node", "controller", "monolith"))


def _check_inside(block: Block, key: str, start: str = "alloc/task") -> None:
    """Even a path that starts with a slash is taken from `start`."""
    path = posixpath.normpath(f"{start}/{block.text(key)}")
    block.refuse(path.split("/")[0] != "alloc", key, "leads out of the allocation's directory")


def _check_template(template: Block) -> str:
    if not (template.text("SourcePath") or template.text("EmbeddedTmpl")):
        template.at.add("", "needs a source or data")
    _check_inside(template, "DestPath")
    mode = template.choice("ChangeMode", ("restart", "signal", "script", "noop"))
    if mode == "signal" and template.flag("Envvars"):
        template.refuse(True, "ChangeMode", "cannot be signal with env = true; use restart")
    if mode == "script":
        script = template.one("ChangeScript")
        missing = not (script and script.text("Command"))
        template.refuse(missing, "ChangeScript", "needs a command, as change_mode is script")
    if not re.fullmatch(r"0*[0-7]{0,4}", perms := template.text("Perms")):
        template.refuse(True, "Perms", f'must be octal, such as "0644", got "{brief(perms)}"')
    template.duration("Splay")
    if (wait := template.one("Wait")) and (most := wait.duration("Max")):
        wait.refuse(wait.duration("Min") > most, "Min", "must not be more than max")
    return template.required("DestPath")


def _check_artifact(artifact: Block) -> None:
    artifact.required("GetterSource")
    artifact.choice("GetterMode", ("any", "file", "dir"))
    _check_inside(artifact, "RelativeDest")
    if (options := artifact.one("GetterOptions")) and (checksum := options.text("Checksum")):
        kind, _, digits = checksum.strip().partition(":")
        sound = len(digits) == _CHECKSUM_DIGITS.get(kind) and re.fullmatch("[0-9A-Fa-f]+", digits)
        if not (sound or kind == "file" or "${" in checksum):
            kinds = ", ".join(_CHECKSUM_DIGITS)
            options.refuse(True, "Checksum", f"must be TYPE:DIGEST, where TYPE is one of {kinds}")


def _check_mount(mount: Block, group: TaskGroup) -> None:
    name = mount.text("Volume")
    mount.refuse(name not in group.volumes, "Volume", f'the group has no volume "{brief(name)}"')
    mount.choice("PropagationMode", ("private", "host-to-task", "bidirectional"))
    mount.choice("SELinuxLabel", ("z", "Z"))


def _check_action(action: Block) -> str:
    action.required("Command")
    name = action.text("Name")
    action.refuse(not re.fullmatch(r"\S{1,128}", name), "Name", "must be one word")
    return name


def _check_identity(identity: Block) -> None:
    if (name := identity.text("Name")) and not _SHORT_NAME.fullmatch(name):
        identity.refuse(True, "Name", 'must be 1 to 128 letters, digits, "-" or "_"')
    if identity.choice("ChangeMode", ("restart", "signal", "noop")) == "signal":
        identity.required("ChangeSignal")


def _check_logs(logs: Block, group: TaskGroup) -> None:
    files, size = logs.number("MaxFiles", 1), logs.number("MaxFileSizeMB", 1)
    if (total := (files or 10) * (size or 10)) >= group.disk.size:
        disk = f"the group's ephemeral_disk size is {group.disk.size}"
        logs.at.add("", f"may take {total:,} MB, but {disk}; make the disk larger than the logs")
