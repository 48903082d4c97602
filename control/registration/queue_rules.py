"""The checks of the queue and the topologies that a job names."""

from ...state.snapshot import Snapshot
from ...structs import Job, Topology, TopologyRule
from ...structs.errors import brief
from ...structs.queue_tree import QueueTree
from ...structs.validation.faults import Faults, suggest


def check_job(at: Faults, view: Snapshot, job: Job) -> None:
    """Add a fault for a queue or a topology that a job cannot use."""
    if job.queue:
        check_leaf(at, "queue", tree := view.queue_tree(), job.queue)
        if (pool := tree.pools.get(job.queue, job.node_pool)) != job.node_pool:
            at.add("queue", f'"{job.queue}" is of node pool "{pool}", not "{job.node_pool}"')
    for path, rule in rules_of(job):
        if topology := view.find_setting(Topology, rule.name):
            check_rule(at.at(path), rule, topology)
        else:
            hint = suggest(rule.name, view.named(Topology))
            at.add(f"{path}.name", f'there is no topology "{brief(rule.name)}"{hint}')


def check_leaf(at: Faults, field: str, tree: QueueTree, name: str) -> None:
    """Add a fault unless a queue exists and has no children."""
    if name not in tree.queues:
        at.add(field, f'there is no queue "{brief(name)}"{suggest(name, tree.queues)}')
    elif children := tree.children.get(name):
        names = brief(", ".join(each.name for each in children))
        at.add(field, f'"{name}" has children ({names}), and only a leaf takes jobs')


def rules_of(job: Job) -> list[tuple[str, TopologyRule]]:
    """List a job's topology rules, each with its path in the job."""
    rules = [(f"groups[{n}].topology", g.topology) for n, g in enumerate(job.groups) if g.topology]
    return [("topology", job.topology), *rules] if job.topology else rules


def check_rule(at: Faults, rule: TopologyRule, topology: Topology) -> None:
    """Add a fault for a level that a topology lacks, and for levels in the wrong order."""
    for field, level in (("required", rule.required), ("preferred", rule.preferred)):
        if level:
            at.one_of(field, level, [each.name for each in topology.levels])
    if 0 < topology.depth(rule.preferred) < topology.depth(rule.required):
        at.add("preferred", f'"{rule.preferred}" is wider than the required "{rule.required}"')
