"""The blocks of a task that only an executor reads."""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from ..fields import JsonObject, field
from ..fields.bounds import at_least, matching, one_of
from ..frozen import EMPTY
from ..policies import NO_TIME, NOT_NEGATIVE

_CHANGE_MODE = one_of("restart", "signal", "noop")

RAW_EXEC_CONFIG = {
    "command": str,
    "args": Sequence,
    "work_dir": str,
    "work_dir_optional": bool,
    "interpolate": bool,
}
"""The keys of a task's `config` that the agent reads. Another executor may read more."""


class ActionBlock(JsonObject):
    """A command that an operator may run in the task."""

    name: str = field("", matching(r"\S{1,128}", "one word"), label=True, required=True)
    command: str = field("", required=True)
    args: Sequence[str] = ()


class ArtifactBlock(JsonObject):
    """A download that comes before the task's start."""

    source: str | None = field(None, json="GetterSource", required=True)
    destination: str | None = field(None, json="RelativeDest")
    mode: str | None = field(None, one_of("any", "file", "dir"), json="GetterMode")
    insecure: bool | None = field(None, json="GetterInsecure")
    options: Mapping[str, str] = field(EMPTY, json="GetterOptions")
    headers: Mapping[str, str] = field(EMPTY, json="GetterHeaders")
    chown: bool = False


class ConsulBlock(JsonObject):
    """The part of Consul that a group or a task uses."""

    namespace: str = ""
    cluster: str = ""
    partition: str = ""


class CSIPluginBlock(JsonObject):
    """Says that the task is a CSI plugin."""

    id: str = field("", required=True)
    type: str = field("", one_of("node", "controller", "monolith"), required=True)
    mount_dir: str = ""
    stage_publish_base_dir: str = ""
    health_timeout: timedelta = NO_TIME


class PayloadBlock(JsonObject):
    """Where a dispatched job's payload is written."""

    file: str = ""


class IdentityBlock(JsonObject):
    """A workload identity."""

    name: str = ""
    aud: Sequence[str] = field((), json="Audience")
    change_mode: str = field("", _CHANGE_MODE)
    change_signal: str = ""
    env: bool = False
    extra_claims: Sequence[str] = ()
    file: bool = False
    filepath: str = ""
    service_name: str = ""
    ttl: timedelta = field(NO_TIME, json="TTL")


class LogsBlock(JsonObject):
    """How the task's output is rotated."""

    max_files: int | None = field(None, at_least(1))
    max_file_size: int | None = field(None, at_least(1), json="MaxFileSizeMB")
    enabled: bool | None = None
    disabled: bool | None = None


class ScalingBlock(JsonObject):
    """A policy for an autoscaler."""

    min: int | None = field(None, at_least(0))
    max: int | None = None
    enabled: bool | None = None
    type: str = ""
    policy: Mapping[str, Any] = EMPTY
    id: str = field("", hcl=None)
    namespace: str = field("", hcl=None)
    target: Mapping[str, str] = field(EMPTY, hcl=None)
    create_index: int = field(0, hcl=None)
    modify_index: int = field(0, hcl=None)


class _Hours(JsonObject):
    start: str = ""
    end: str = ""
    timezone: str = ""


class ScheduleBlock(JsonObject):
    """The hours in which the task runs."""

    cron: _Hours | None = None


class SecretBlock(JsonObject):
    """A secret that is fetched for the task."""

    name: str = field("", label=True)
    provider: str = ""
    path: str = ""
    config: Mapping[str, Any] = EMPTY
    env: Mapping[str, str] = EMPTY


class ChangeScriptBlock(JsonObject):
    """What runs when a template is rendered again."""

    command: str | None = None
    args: Sequence[str] = ()
    timeout: timedelta = timedelta(seconds=5)
    fail_on_error: bool = False
    run_on_first_render: bool | None = None


class _Wait(JsonObject):
    min: timedelta | None = field(None, NOT_NEGATIVE)
    max: timedelta | None = field(None, NOT_NEGATIVE)


class TemplateBlock(JsonObject):
    """A file that is rendered for the task."""

    source: str | None = field(None, json="SourcePath")
    destination: str | None = field(None, json="DestPath", required=True)
    data: str | None = field(None, json="EmbeddedTmpl")
    change_mode: str = field("restart", one_of("restart", "signal", "script", "noop"))
    change_script: ChangeScriptBlock | None = None
    change_signal: str | None = None
    once: bool | None = None
    splay: timedelta = field(timedelta(seconds=5), NOT_NEGATIVE)
    perms: str = field("0644", matching(r"0*[0-7]{0,4}", 'octal, such as "0644"'))
    uid: int | None = None
    gid: int | None = None
    left_delimiter: str | None = field(None, json="LeftDelim")
    right_delimiter: str | None = field(None, json="RightDelim")
    env: bool | None = field(None, json="Envvars")
    vault_grace: timedelta | None = None
    wait: _Wait | None = None
    error_on_missing_key: bool = field(False, json="ErrMissingKey")


class VaultBlock(JsonObject):
    """Asks for a Vault token."""

    role: str = ""
    cluster: str = ""
    policies: Sequence[str] = ()
    namespace: str | None = None
    env: bool = True
    disable_file: bool = False
    change_mode: str = field("restart", _CHANGE_MODE)
    change_signal: str | None = None
    allow_token_expiration: bool | None = None


class MountBlock(JsonObject):
    """Where the task sees one of its group's volumes."""

    volume: str | None = None
    destination: str | None = None
    read_only: bool | None = None
    propagation_mode: str | None = field(None, one_of("private", "host-to-task", "bidirectional"))
    selinux_label: str | None = field(None, one_of("z", "Z"), json="SELinuxLabel")
