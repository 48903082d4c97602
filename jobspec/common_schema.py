"""The tables for blocks that jobs, groups, tasks and sidecar tasks have in common."""

from . import job_shapes as shapes
from .schema import BOOL, DURATION, INT, TEXT, TEXT_MAP, TEXTS, Attr, Many, One, Pairs, Schema

_RULE = {
    "attribute": Attr(TEXT, "LTarget", ""),
    "operator": Attr(TEXT, "Operand", ""),
    "value": Attr(TEXT, "RTarget", ""),
    **{name: Attr(TEXT, f"_{name}") for name in shapes.SHORTHANDS},
}
CONSTRAINT = Schema(
    {
        **_RULE,
        "distinct_hosts": Attr(BOOL, "_distinct_hosts"),
        "distinct_property": Attr(TEXT, "_distinct_property"),
    },
    finish=shapes.constraint,
)
RULES = {
    "constraint": Many(CONSTRAINT, "Constraints"),
    "affinity": Many(Schema({**_RULE, "weight": INT}, finish=shapes.affinity), "Affinities"),
}

_PORT = Schema(
    {"static": Attr(INT, "Value"), "to": INT, "host_network": TEXT, "ignore_collision": BOOL},
    label="Label",
    zeros=True,
)
NETWORK = Schema(
    {
        "mode": TEXT,
        "device": TEXT,
        "cidr": TEXT,
        "ip": TEXT,
        "hostname": TEXT,
        "mbits": Attr(INT, "MBits", None),
        "port": Many(_PORT, "DynamicPorts"),
        "dns": One(Schema({"servers": TEXTS, "searches": TEXTS, "options": TEXTS})),
        "cni": One(Schema({"args": TEXT_MAP})),
    },
    zeros=True,
    api={"ReservedPorts": Many(_PORT)},
    finish=shapes.network,
)

_DEVICE = Schema(
    {"count": INT, "millicores": INT, "memory": Attr(INT, "MemoryMB"), "tiles": INT, **RULES},
    label="Name",
)
RESOURCES = Schema(
    {
        "cpu": INT,
        "cores": INT,
        "memory": Attr(INT, "MemoryMB"),
        "memory_max": Attr(INT, "MemoryMaxMB"),
        "disk": Attr(INT, "DiskMB"),
        "secrets": Attr(INT, "SecretsMB"),
        "iops": Attr(INT, "IOPS"),
        "network": Many(NETWORK, "Networks"),
        "device": Many(_DEVICE, "Devices"),
        "named": Pairs(kind=INT, assigned=True),
        "numa": One(Schema({"affinity": TEXT, "devices": TEXTS}, zeros=True)),
    }
)

LOGS = Schema(
    {
        "max_files": INT,
        "max_file_size": Attr(INT, "MaxFileSizeMB"),
        "enabled": BOOL,
        "disabled": BOOL,
    }
)
VOLUME_MOUNT = Schema(
    {
        "volume": TEXT,
        "destination": TEXT,
        "read_only": BOOL,
        "propagation_mode": TEXT,
        "selinux_label": Attr(TEXT, "SELinuxLabel"),
    }
)
MOUNT_OPTIONS = Schema({"fs_type": Attr(TEXT, "FSType"), "mount_flags": TEXTS}, zeros=True)
IDENTITY = Schema(
    {
        "name": TEXT,
        "aud": Attr(TEXTS, "Audience"),
        "change_mode": TEXT,
        "change_signal": TEXT,
        "env": BOOL,
        "extra_claims": TEXTS,
        "file": BOOL,
        "filepath": TEXT,
        "service_name": TEXT,
        "ttl": DURATION,
    },
    zeros=True,
)
