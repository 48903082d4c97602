"""The tables for `job`, `group` and `task`. A new field is one line in one of them."""

from . import job_shapes as shapes
from .common_schema import IDENTITY, LOGS, MOUNT_OPTIONS, NETWORK, RESOURCES, RULES, VOLUME_MOUNT
from .schema import (
    BOOL,
    DURATION,
    INT,
    SPAN,
    SPAN_OR_NEVER,
    TEXT,
    TEXTS,
    Attr,
    Free,
    Many,
    One,
    Pairs,
    Schema,
)
from .service_schema import SERVICE

_SECOND = 10**9
_META = Pairs(assigned=True)
_CONSUL = Schema({"namespace": TEXT, "cluster": TEXT, "partition": TEXT}, zeros=True)
_VAULT = Schema(
    {
        "role": Attr(TEXT, default=""),
        "cluster": Attr(TEXT, default=""),
        "policies": TEXTS,
        "namespace": TEXT,
        "env": Attr(BOOL, default=True),
        "disable_file": Attr(BOOL, default=False),
        "change_mode": Attr(TEXT, default="restart"),
        "change_signal": TEXT,
        "allow_token_expiration": BOOL,
    }
)
_SECRET = Schema(
    {"provider": TEXT, "path": TEXT, "config": Free(), "env": Pairs()}, label="Name", zeros=True
)
_RESTART = Schema(
    {
        "attempts": INT,
        "interval": DURATION,
        "delay": DURATION,
        "mode": TEXT,
        "render_templates": BOOL,
    }
)
_SCALING = {
    "min": INT,
    "max": INT,
    "enabled": BOOL,
    "type": Attr(TEXT, default=""),
    "policy": Free(),
}
_SCALING_API = {"ID": "", "Namespace": "", "Target": None, "CreateIndex": 0, "ModifyIndex": 0}

_ARTIFACT = Schema(
    {
        "source": Attr(TEXT, "GetterSource"),
        "destination": Attr(TEXT, "RelativeDest"),
        "mode": Attr(TEXT, "GetterMode"),
        "insecure": Attr(BOOL, "GetterInsecure"),
        "options": Pairs("GetterOptions"),
        "headers": Pairs("GetterHeaders"),
        "chown": Attr(BOOL, default=False),
    }
)
_CHANGE_SCRIPT = Schema(
    {
        "command": TEXT,
        "args": TEXTS,
        "timeout": Attr(DURATION, default=5 * _SECOND),
        "fail_on_error": Attr(BOOL, default=False),
        "run_on_first_render": BOOL,
    },
    finish=shapes.change_script,
)
_TEMPLATE = Schema(
    {
        "source": Attr(TEXT, "SourcePath"),
        "destination": Attr(TEXT, "DestPath"),
        "data": Attr(TEXT, "EmbeddedTmpl"),
        "change_mode": Attr(TEXT, default="restart"),
        "change_script": One(_CHANGE_SCRIPT),
        "change_signal": TEXT,
        "once": BOOL,
        "splay": Attr(DURATION, default=5 * _SECOND),
        "perms": Attr(TEXT, default="0644"),
        "uid": Attr(INT, "Uid"),
        "gid": INT,
        "left_delimiter": Attr(TEXT, "LeftDelim"),
        "right_delimiter": Attr(TEXT, "RightDelim"),
        "env": Attr(BOOL, "Envvars"),
        "vault_grace": DURATION,
        "wait": One(Schema({"min": DURATION, "max": DURATION})),
        "error_on_missing_key": Attr(BOOL, "ErrMissingKey", False),
    }
)
_CSI_PLUGIN = Schema(
    {
        "id": TEXT,
        "type": TEXT,
        "mount_dir": TEXT,
        "stage_publish_base_dir": TEXT,
        "health_timeout": DURATION,
    },
    zeros=True,
)
_TASK_SCALING = Schema(_SCALING, label="_resource", api=_SCALING_API, finish=shapes.task_scaling)
_ACTION = Schema({"command": Attr(TEXT, required=True), "args": TEXTS}, label="Name", zeros=True)
_CRON = Schema({"start": TEXT, "end": TEXT, "timezone": TEXT}, zeros=True)
_TASK = Schema(
    {
        "driver": TEXT,
        "user": TEXT,
        "kind": TEXT,
        "leader": BOOL,
        "kill_signal": TEXT,
        "kill_timeout": Attr(DURATION, default=None),
        "shutdown_delay": DURATION,
        "config": Free(),
        "env": Pairs(assigned=True),
        "meta": _META,
        **RULES,
        "action": Many(_ACTION, "Actions"),
        "artifact": Many(_ARTIFACT, "Artifacts"),
        "consul": One(_CONSUL),
        "csi_plugin": One(_CSI_PLUGIN, "CSIPluginConfig"),
        "dispatch_payload": One(Schema({"file": TEXT}, zeros=True)),
        "identity": Many(IDENTITY, "Identities"),
        "lifecycle": One(Schema({"hook": Attr(TEXT, required=True), "sidecar": BOOL}, zeros=True)),
        "logs": One(LOGS, "LogConfig"),
        "resources": One(RESOURCES),
        "restart": One(_RESTART, "RestartPolicy"),
        "scaling": Many(_TASK_SCALING, "ScalingPolicies"),
        "schedule": One(Schema({"cron": One(_CRON)})),
        "secret": Many(_SECRET, "Secrets"),
        "service": Many(SERVICE, "Services"),
        "template": Many(_TEMPLATE, "Templates"),
        "vault": One(_VAULT),
        "volume_mount": Many(VOLUME_MOUNT, "VolumeMounts"),
    },
    label="Name",
    zeros=True,
    api={"Identity": One(IDENTITY)},
    finish=shapes.task,
)

_SPREAD = Schema(
    {
        "attribute": Attr(TEXT, default=""),
        "weight": INT,
        "target": Many(Schema({"percent": INT}, label="Value", zeros=True), "SpreadTarget"),
    }
)
_MIGRATE = {
    "max_parallel": INT,
    "health_check": TEXT,
    "min_healthy_time": DURATION,
    "healthy_deadline": DURATION,
}
_UPDATE = Schema(
    {
        **_MIGRATE,
        "stagger": DURATION,
        "progress_deadline": DURATION,
        "canary": INT,
        "auto_revert": BOOL,
        "auto_promote": BOOL,
    }
)
_RESCHEDULE = Schema(
    {
        "attempts": INT,
        "interval": DURATION,
        "delay": DURATION,
        "delay_function": TEXT,
        "max_delay": DURATION,
        "unlimited": BOOL,
    }
)
_JOB_OR_GROUP = {
    **RULES,
    "spread": Many(_SPREAD, "Spreads"),
    "update": One(_UPDATE),
    "migrate": One(Schema(_MIGRATE)),
    "meta": _META,
    "vault": One(_VAULT, "_vault"),
    "secret": Many(_SECRET, "_secrets"),
    "topology": One(Schema({"name": TEXT, "required": TEXT, "preferred": TEXT})),
}

_VOLUME = Schema(
    {
        "type": TEXT,
        "source": TEXT,
        "read_only": BOOL,
        "sticky": BOOL,
        "access_mode": TEXT,
        "attachment_mode": TEXT,
        "per_alloc": BOOL,
        "mount_options": One(MOUNT_OPTIONS),
    },
    label="Name",
    zeros=True,
)
_DISCONNECT = Schema(
    {"lost_after": DURATION, "replace": BOOL, "reconcile": TEXT, "stop_on_client_after": DURATION}
)
_GROUP_SCALING = Schema(
    {**_SCALING, "max": Attr(INT, required=True)}, api=_SCALING_API, finish=shapes.group_scaling
)
_GROUP = Schema(
    {
        "count": INT,
        "min_count": INT,
        "max_run_duration": DURATION,
        "shutdown_delay": DURATION,
        "stop_after_client_disconnect": DURATION,
        "max_client_disconnect": DURATION,
        "prevent_reschedule_on_lost": BOOL,
        **_JOB_OR_GROUP,
        "consul": One(_CONSUL),
        "disconnect": One(_DISCONNECT),
        "ephemeral_disk": One(
            Schema({"size": Attr(INT, "SizeMB"), "sticky": BOOL, "migrate": BOOL})
        ),
        "network": Many(NETWORK, "Networks"),
        "reschedule": One(_RESCHEDULE, "ReschedulePolicy"),
        "restart": One(_RESTART, "RestartPolicy"),
        "scaling": One(_GROUP_SCALING),
        "service": Many(SERVICE, "Services"),
        "task": Many(_TASK, "Tasks"),
        "volume": Many(_VOLUME, "Volumes", by_label=True),
    },
    label="Name",
    finish=shapes.group,
)

_REGION = Schema(
    {"count": INT, "datacenters": TEXTS, "node_pool": Attr(TEXT, default=""), "meta": Pairs()},
    label="Name",
)
_MULTIREGION = Schema(
    {
        "strategy": One(Schema({"max_parallel": INT, "on_failure": TEXT})),
        "region": Many(_REGION, "Regions"),
    }
)
_PERIODIC = Schema(
    {
        "enabled": BOOL,
        "cron": Attr(TEXT, "Spec"),
        "crons": Attr(TEXTS, "Specs"),
        "prohibit_overlap": BOOL,
        "time_zone": TEXT,
    },
    api={"SpecType": None},
    finish=shapes.periodic,
)
_PARAMETERIZED = Schema(
    {"payload": TEXT, "meta_required": TEXTS, "meta_optional": TEXTS}, zeros=True
)
_LINK = Schema({"label": TEXT, "url": TEXT}, zeros=True)
_SET_BY_SERVER = (
    *("Stop", "ParentID", "DispatchIdempotencyToken", "Payload", "ConsulNamespace"),
    *("VaultNamespace", "NomadTokenID", "Status", "StatusDescription", "Stable", "Version"),
    *("SubmitTime", "CreateIndex", "ModifyIndex", "JobModifyIndex", "VersionTag"),
)
JOB = Schema(
    {
        "id": TEXT,
        "name": TEXT,
        "type": TEXT,
        "region": TEXT,
        "namespace": TEXT,
        "priority": INT,
        "all_at_once": BOOL,
        "datacenters": TEXTS,
        "node_pool": TEXT,
        "queue": TEXT,
        "preemptible": BOOL,
        "max_runtime": SPAN,
        "gang": One(Schema({"grace": SPAN_OR_NEVER})),
        **_JOB_OR_GROUP,
        "group": Many(_GROUP, "TaskGroups"),
        "task": Many(_TASK, "_tasks"),
        "multiregion": One(_MULTIREGION),
        "parameterized": One(_PARAMETERIZED, "ParameterizedJob"),
        "periodic": One(_PERIODIC),
        "reschedule": One(_RESCHEDULE),
        "ui": One(Schema({"description": TEXT, "link": Many(_LINK, "Links")}, zeros=True)),
    },
    label="_label",
    api={"Dispatched": False, **dict.fromkeys(_SET_BY_SERVER)},
    finish=shapes.job,
)
