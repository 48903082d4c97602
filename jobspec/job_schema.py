"""Where a job's HCL or its API JSON is not simply what its fields' declarations say.

A new field needs no line here. Inner blocks come first.
"""

from ..structs import Parameterized, Periodic
from ..structs import job as j
from ..structs.blocks import task as t
from ..structs.blocks.job import CNIBlock
from .hcl import values
from .hcl.limits import check_size
from .hcl.source import quote
from .locations import Located
from .schema import BOOL, INT, TEXT, Attr, Kind, Many, One, adjust, derive, schema_of

SHORTHANDS = ("version", "semver", "regexp", "set_contains_any", "set_contains_all", "set_contains")
"""Operators that can be written as attributes. If a block has several, the last here wins."""


def _set_rule(block: Located, shorthand: str, **keys: str) -> None:
    """Give a rule what one of its shorthands stands for, and warn of what that overrides."""
    at = block.place(f"_{shorthand}")
    for key, value in keys.items():
        if key in block.places and block[key] not in ("", value):
            text = f"{shorthand} overrides {quote(block[key])} of line {block.place(key).line}"
            at.warn(f"{text}, which is ignored")
        block.put(key, value, at)


def affinity(block: Located) -> None:
    """Turn a shorthand into its operator and value."""
    for operator in SHORTHANDS:
        if value := block.pop(f"_{operator}", None):
            _set_rule(block, operator, RTarget=value, Operand=operator)
    block["Operand"] = block["Operand"] or "="


def constraint(block: Located) -> None:
    """Do as for an affinity, and turn the `distinct_` shorthands too."""
    affinity(block)
    if (distinct := block.pop("_distinct_hosts", None)) is not None:
        _set_rule(block, "distinct_hosts", RTarget=str(distinct).lower(), Operand="distinct_hosts")
    if target := block.pop("_distinct_property", None):
        _set_rule(block, "distinct_property", LTarget=target, Operand="distinct_property")


def network(block: Located) -> None:
    """Sort its ports into reserved and dynamic ones."""
    for port in block.pop("DynamicPorts", []):
        block.setdefault("ReservedPorts" if port["Value"] > 0 else "DynamicPorts", []).append(port)


def periodic(block: Located) -> None:
    """Name the kind of its schedule."""
    if "Spec" in block or "Specs" in block:
        block["SpecType"] = "cron"


def change_script(block: Located) -> None:
    """Give it a list of arguments, as Nomad does."""
    block.setdefault("Args", [])


def _scaling_type(block: Located, expected: str) -> None:
    if block["Type"] not in ("", expected):
        raise block.place("Type").error(f'the type here must be "{expected}"; remove it')
    block["Type"] = expected


def group_scaling(block: Located) -> None:
    """Set the policy's type."""
    _scaling_type(block, "horizontal")


def task_scaling(block: Located) -> None:
    """Set the policy's type from the block's label."""
    if (resource := block.pop("_resource").lower()) not in ("cpu", "mem"):
        raise block.at.error(f'a task cannot scale {quote(resource)}; write "cpu" or "mem"')
    _scaling_type(block, f"vertical_{resource}")


def task(block: Located) -> None:
    """Refuse a resource that is scaled twice, and set the default identity apart."""
    policies = block.get("ScalingPolicies", [])
    for index, policy in enumerate(policies):
        if any(each["Type"] == policy["Type"] for each in policies[:index]):
            raise policy.at.error("the task already scales this resource; remove one of the blocks")
    identities = block.get("Identities", [])
    for index, identity in enumerate(identities):
        if identity["Name"] in ("", "default"):
            block["Identity"] = identities.pop(index)
            break


def _hand_down(parent: Located, tasks: list[Located]) -> None:
    """Give each task the nearest `vault` block, and the `secret` blocks of its group and job."""
    vault, secrets = parent.pop("_vault", None), parent.pop("_secrets", [])
    check_size(len(tasks) * len(secrets) * 32, parent.at)
    for each in tasks:
        if vault is not None:
            each.setdefault("Vault", vault)
        if secrets:
            each["Secrets"] = each.get("Secrets", []) + secrets


def group(block: Located) -> None:
    """Hand its `vault` and `secret` blocks to its tasks."""
    _hand_down(block, block.get("Tasks", []))


def job(block: Located) -> None:
    """Name it by its label, give each lone task a group, and hand down as a group does."""
    label = block.pop("_label")
    block.setdefault("ID", label)
    block.setdefault("Name", label)
    if tasks := block.pop("_tasks", []):
        own = [Located(each.at, {"Name": each["Name"], "Tasks": [each]}) for each in tasks]
        block["TaskGroups"] = own + block.get("TaskGroups", [])
    groups = block.get("TaskGroups", [])
    _hand_down(block, [inner for each in groups for inner in each.get("Tasks", [])])


_TEXT_MAP = Kind(
    lambda given: {k: values.to_string(v) for k, v in values.to_mapping(given).items()}
)
_RULE = ("attribute", "operator", "value")
_SHORTHANDS = {name: Attr(TEXT, f"_{name}") for name in SHORTHANDS}
_DISTINCT = {
    "distinct_hosts": Attr(BOOL, "_distinct_hosts"),
    "distinct_property": Attr(TEXT, "_distinct_property"),
}
adjust(j.Proximity, assigned=True)
adjust(j.Constraint, _SHORTHANDS | _DISTINCT, zeros=_RULE, finish=constraint)
adjust(j.Affinity, _SHORTHANDS, zeros=_RULE, finish=affinity)
adjust(j.SpreadTarget, zeros=["percent"])
adjust(j.Spread, zeros=["attribute"])

adjust(CNIBlock, {"args": Attr(_TEXT_MAP, "Args")})
_PORT = adjust(j.Port, zeros=["static", "to", "host_network", "ignore_collision"])
adjust(j.Network, {"port": Many(_PORT, "DynamicPorts")}, zeros=["mode"], finish=network)
adjust(j.Resources, assigned=True)

adjust(t.ActionBlock, {"command": Attr(TEXT, "Command", "", required=True)})
adjust(t.ChangeScriptBlock, finish=change_script)
adjust(j.Lifecycle, {"hook": Attr(TEXT, "Hook", "", required=True)}, zeros=["sidecar"])
_TASK_SCALING = derive(t.ScalingBlock, label="_resource", finish=task_scaling)
_TASK = adjust(
    j.Task,
    {"scaling": Many(_TASK_SCALING, "ScalingPolicies")},
    zeros=["driver", "user", "leader"],
    assigned=True,
    finish=task,
)

_HANDED_DOWN = {
    "vault": One(schema_of(t.VaultBlock), "_vault"),
    "secret": Many(schema_of(t.SecretBlock), "_secrets"),
}
_GROUP_SCALING = derive(
    t.ScalingBlock, {"max": Attr(INT, "Max", required=True)}, finish=group_scaling
)
adjust(
    j.VolumeRequest,
    zeros=["type", "source", "read_only", "per_alloc", "sticky", "access_mode", "attachment_mode"],
)
adjust(
    j.TaskGroup,
    {**_HANDED_DOWN, "scaling": One(_GROUP_SCALING, "Scaling")},
    assigned=True,
    finish=group,
)

adjust(Periodic, finish=periodic)
adjust(Parameterized, zeros=["payload"])
JOB = adjust(
    j.Job,
    {**_HANDED_DOWN, "task": Many(_TASK, "_tasks")},
    zeros=["dispatched"],
    assigned=True,
    label="_label",
    finish=job,
)
