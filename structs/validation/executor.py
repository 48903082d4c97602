"""The rules for the blocks that Steppe only hands on: templates, artifacts, logs and the like."""

import posixpath
import re

from ..blocks.job import GroupExtra, TaskExtra
from ..blocks.task import ArtifactBlock, IdentityBlock, TemplateBlock
from ..codec.reader import salvage
from ..errors import brief
from ..fields import SHORT_NAME
from ..job import Job, TaskGroup
from .faults import Faults
from .services import check_services

_CHECKSUM_DIGITS = {"md5": 32, "sha1": 40, "sha256": 64, "sha512": 128}


def check_executor_blocks(at: Faults, job: Job, group: TaskGroup) -> None:
    """Read the `extra` of a group and of its tasks, and apply the rules that relate its fields."""
    providers: set[str] = set()
    if group.extra:
        _check_group(at, job, group, extra := salvage(GroupExtra, group.extra, at))
        providers |= check_services(at, job, group, None, extra.services)
    for number, task in enumerate(group.tasks):
        if task.extra:
            here = at.at(f"tasks[{number}]")
            _check_task(here, group, own := salvage(TaskExtra, task.extra, here))
            providers |= check_services(here, job, group, task, own.services)
    if len(providers) > 1:
        at.add("services", "must all have the same provider")


def _check_group(at: Faults, job: Job, group: TaskGroup, extra: GroupExtra) -> None:
    if extra.max_run_duration and not job.type.finishes:
        at.add("max_run_duration", "is only for batch and sysbatch jobs")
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
