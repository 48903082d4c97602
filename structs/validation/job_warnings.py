"""What a valid job may set that has no effect in Steppe."""

from ..codec.nomad.nomad_json import lookup
from ..errors import Fault
from ..job import Job, JobType, Task, TaskGroup, UpdateStrategy
from .faults import Faults, brief
from .rules import is_node_target

_USUAL_STAGGER = UpdateStrategy().stagger


def job_warnings(job: Job) -> list[Fault]:
    """List each setting of a prepared job that changes nothing in any cluster, with its path."""
    at = Faults()
    if job.region != "global":
        at.add("region", f'"{brief(job.region)}" has no effect: the only region is global')
    at.refuse("Multiregion" in job.extra, "multiregion", "has no effect: there is one region")
    _check_rules(at, job, job)
    for here, group in at.each("groups", job.groups):
        _check_group(here, job, group)
    return at.found


def _check_group(at: Faults, job: Job, group: TaskGroup) -> None:
    _check_rules(at, job, group)
    if group.update and group.update.stagger != _USUAL_STAGGER:
        at.add("update.stagger", "has no effect: min_healthy_time sets a deployment's pace")
    for here, network in at.each("networks", group.networks):
        here.refuse(network.mbits, "mbits", "has no effect: only a task's network books bandwidth")
    for here, task in at.each("tasks", group.tasks):
        _check_rules(here, job, task)
        extra = task.resources.extra
        if extra and lookup(extra, "NUMA", "Affinity") not in (None, "", "none"):
            here.add("resources.numa", "has no effect on which node and cores the task gets")


def _check_rules(at: Faults, job: Job, part: Job | TaskGroup | Task) -> None:
    spreads = () if isinstance(part, Task) else part.spreads
    if job.type is JobType.SYSBATCH:
        reason = "have no effect: a sysbatch job runs on every node that it can"
        at.refuse(part.affinities, "affinities", reason)
        at.refuse(spreads, "spreads", reason)
    for here, rule in at.each("affinities", part.affinities):
        if not (is_node_target(rule.attribute) or is_node_target(rule.value)):
            here.add("attribute", _same_everywhere(rule.attribute))
    for here, spread in at.each("spreads", spreads):
        if not is_node_target(spread.attribute):
            here.add("attribute", _same_everywhere(spread.attribute))
    for here, rule in at.each("constraints", part.constraints):
        is_bare = rule.attribute.startswith(("attr.", "meta.", "node."))
        if is_bare and not is_node_target(rule.value):
            advice = f"write ${{{brief(rule.attribute)}}} for the node's property"
            here.add("attribute", f'"{brief(rule.attribute)}" is compared as text; {advice}')
        if rule.operator == "distinct_hosts" and job.type.on_every_node and _copies(part) > 1:
            here.add("", f"distinct_hosts has no effect: a {job.type} job runs whole on each node")


def _same_everywhere(attribute: str) -> str:
    advice = "name a node's property, such as ${node.datacenter} or ${meta.KEY}"
    return f'"{brief(attribute)}" is the same on every node, and so has no effect; {advice}'


def _copies(part: Job | TaskGroup | Task) -> int:
    if isinstance(part, Job):
        return sum(group.count for group in part.groups)
    return part.count if isinstance(part, TaskGroup) else 0
