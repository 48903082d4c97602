"""The rules for constraints, affinities, spreads and the rules about other jobs."""

import re
from collections.abc import Sequence

from ..errors import brief
from ..faults import Faults, suggest
from ..job import Affinity, Constraint, Job, Proximity, Spread, TaskGroup
from ..syntax import operators

_NODE_TARGET = re.compile(
    r"\$\{(node\.(unique\.id|unique\.name|datacenter|class|pool)|(attr|meta)\..+)\}"
)
_ONE_NAME = re.compile(r"\$\{\w+\.(?!\s)[^{}]+(?<!\s)\}")
_DEVICE_TARGET = re.compile(r"\$\{device\.(vendor|type|model|ids|attr\..+)\}")
_TARGET_HELP = {
    _NODE_TARGET: "${attr.KEY}, ${meta.KEY}, ${node.datacenter}, ${node.class}, ${node.pool}, "
    "${node.unique.name} or ${node.unique.id}",
    _DEVICE_TARGET: "${device.attr.KEY}, ${device.vendor}, ${device.type}, ${device.model} "
    "or ${device.ids}",
}


def is_node_target(text: str) -> bool:
    """Say whether text names a property of a node, such as `${meta.rack}`."""
    return _NODE_TARGET.fullmatch(text) is not None


def check_constraint(at: Faults, rule: Constraint, level: str) -> None:
    """Check a constraint. `level` is where it stands: on a `job`, `group`, `task` or `device`."""
    if rule.operator in operators.DISTINCT and level in ("task", "device"):
        at.add("operator", f"{rule.operator} belongs on a job or a group, not on a {level}")
    elif rule.operator == "distinct_property":
        _check_attribute(at, rule.attribute, level)
        if rule.value and not re.fullmatch(r"0*[1-9][0-9]{0,8}", rule.value):
            at.add("value", f'must be a limit of 1 or more, got "{brief(rule.value)}"')
    elif rule.operator in operators.PRESENCE:
        _check_attribute(at, rule.attribute, level)
        at.refuse(rule.value, "value", f"{rule.operator} takes no value")
    elif rule.operator != "distinct_hosts":
        _check_attribute(at, rule.attribute, level)
        _check_comparison(at, rule)


def check_affinity(at: Faults, rule: Affinity) -> None:
    """Check an affinity. As in Nomad, an unknown target is allowed, as it holds no job up."""
    if rule.operator in (*operators.DISTINCT, *operators.PRESENCE):
        at.add("operator", f"{rule.operator} works only in a constraint")
    else:
        _check_comparison(at, rule)


def check_spread(at: Faults, spread: Spread) -> None:
    """Check that a spread's targets go together."""
    at.distinct("targets", (target.value for target in spread.targets), "target")
    percent = sum(target.percent for target in spread.targets)
    at.refuse(percent > 100, "targets", f"must add up to at most 100%, got {percent}%")


def check_exclusive_by(at: Faults, job: Job) -> None:
    """Check that a job has the meta key by which it is exclusive, or gets it when dispatched."""
    known = [*job.meta, *(job.parameterized.meta_required if job.parameterized else ())]
    if (key := job.exclusive_by) not in known:
        advice = suggest(key, known) or f'; add meta {{ {brief(key)} = "..." }} to the job'
        at.add("exclusive_by", f'the job\'s meta has no key "{brief(key)}"{advice}')


def check_proximities(at: Faults, near: Sequence[Proximity], apart: Sequence[Proximity]) -> None:
    """Check the `near` and `apart` blocks of a job or a group."""
    for here, rule in (*at.each("near", near), *at.each("apart", apart)):
        advice = 'give the meta that they have, such as { app = "cache" }'
        here.refuse(not rule.jobs, "jobs", f"names no jobs; {advice}")
        for key, value in rule.jobs.items():
            here.refuse(not key.strip(), "jobs", "has an empty key")
            here.refuse(not value.strip(), "jobs", f'has an empty value for "{brief(key)}"')
        if rule.within and not (is_node_target(rule.within) and _ONE_NAME.fullmatch(rule.within)):
            advice = f"leave it out for the same node, or use {_TARGET_HELP[_NODE_TARGET]}"
            here.add("within", f'"{brief(rule.within)}" is no property of a node; {advice}')


def check_reachable(at: Faults, job: Job, group: TaskGroup) -> None:
    """Refuse a required `near` whose every partner another rule of the group keeps away."""
    apart = [each for each in (*job.apart, *group.apart) if each.weight is None and each.jobs]
    for rule in (each for each in (*job.near, *group.near) if each.weight is None):
        covering = (each for each in apart if rule.within in ("", each.within))
        if any(each.jobs.items() <= rule.jobs.items() for each in covering):
            at.add("", "can never be placed: it must be both near and apart from the same jobs")


def _check_attribute(at: Faults, attribute: str, level: str) -> None:
    targets = _DEVICE_TARGET if level == "device" else _NODE_TARGET
    if not attribute:
        at.add("attribute", "is required")
    elif attribute.startswith("${") and not targets.fullmatch(attribute):
        at.add("attribute", f"{brief(attribute)} is unknown; use {_TARGET_HELP[targets]}")


def _check_comparison(at: Faults, rule: Constraint | Affinity) -> None:
    if rule.operator not in operators.COMPARISONS:
        known = (*operators.COMPARISONS, *operators.PRESENCE, *operators.DISTINCT)
        at.add("operator", f'"{brief(rule.operator)}" is unknown{suggest(rule.operator, known)}')
    elif not rule.value and rule.operator != "regexp":
        at.add("value", f'is required with the operator "{rule.operator}"')
    elif rule.value.startswith("${"):
        pass  # a target, which each node resolves for itself
    elif rule.operator == "regexp":
        at.parses("value", operators.compile_pattern, rule.value)
    elif rule.operator in ("version", "semver"):
        at.parses("value", operators.parse_clauses, rule.value, rule.operator == "semver")
