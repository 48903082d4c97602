"""Where a job's HCL is not simply what the declarations of its fields say.

A new field needs no line here. Inner blocks come first.
"""

from ..structs import job as j
from ..structs.blocks import task as t
from ..structs.blocks.job import CNIBlock
from ..structs.policies import Parameterized, Periodic
from . import job_shapes as shapes
from .hcl import values
from .schema import BOOL, INT, TEXT, Attr, Kind, Many, One, adjust, derive, schema_of

_TEXT_MAP = Kind(
    lambda given: {k: values.to_string(v) for k, v in values.to_mapping(given).items()}
)
_RULE = ("attribute", "operator", "value")
_SHORTHANDS = {name: Attr(TEXT, f"_{name}") for name in shapes.SHORTHANDS}
_DISTINCT = {
    "distinct_hosts": Attr(BOOL, "_distinct_hosts"),
    "distinct_property": Attr(TEXT, "_distinct_property"),
}
adjust(j.Constraint, _SHORTHANDS | _DISTINCT, zeros=_RULE, finish=shapes.constraint)
adjust(j.Affinity, _SHORTHANDS, zeros=_RULE, finish=shapes.affinity)
adjust(j.SpreadTarget, zeros=["percent"])
adjust(j.Spread, zeros=["attribute"])

adjust(CNIBlock, {"args": Attr(_TEXT_MAP, "Args")})
_PORT = adjust(j.Port, zeros=["static", "to", "host_network", "ignore_collision"])
adjust(j.Network, {"port": Many(_PORT, "DynamicPorts")}, zeros=["mode"], finish=shapes.network)
adjust(j.Resources, assigned=True)

adjust(t.ActionBlock, {"command": Attr(TEXT, "Command", "", required=True)})
adjust(t.ChangeScriptBlock, finish=shapes.change_script)
adjust(j.Lifecycle, {"hook": Attr(TEXT, "Hook", "", required=True)}, zeros=["sidecar"])
_TASK_SCALING = derive(t.ScalingBlock, label="_resource", finish=shapes.task_scaling)
_TASK = adjust(
    j.Task,
    {"scaling": Many(_TASK_SCALING, "ScalingPolicies")},
    zeros=["driver", "user", "leader"],
    assigned=True,
    finish=shapes.task,
)

_HANDED_DOWN = {
    "vault": One(schema_of(t.VaultBlock), "_vault"),
    "secret": Many(schema_of(t.SecretBlock), "_secrets"),
}
_GROUP_SCALING = derive(
    t.ScalingBlock, {"max": Attr(INT, "Max", required=True)}, finish=shapes.group_scaling
)
adjust(
    j.VolumeRequest,
    zeros=["type", "source", "read_only", "per_alloc", "sticky", "access_mode", "attachment_mode"],
)
adjust(
    j.TaskGroup,
    {**_HANDED_DOWN, "scaling": One(_GROUP_SCALING, "Scaling")},
    assigned=True,
    finish=shapes.group,
)

adjust(Periodic, finish=shapes.periodic)
adjust(Parameterized, zeros=["payload"])
JOB = adjust(
    j.Job,
    {**_HANDED_DOWN, "task": Many(_TASK, "_tasks")},
    zeros=["dispatched"],
    assigned=True,
    label="_label",
    finish=shapes.job,
)
