"""Everything for which a job is refused or warned of, short of what only the cluster knows.

A bound on one field stands in its declaration. The rules here relate several fields.
"""

from collections.abc import Sequence

from .. import limits
from ..blocks.job import ResourcesExtra
from ..blocks.task import RAW_EXEC_CONFIG
from ..codec.nomad_json import lookup
from ..codec.packing import pack
from ..codec.reader import salvage
from ..errors import Fault, InvalidJob, brief
from ..faults import Faults, suggest
from ..frozen import amended
from ..job import SET_BY_STORE, Job, JobType, Network, Resources, Task, TaskGroup, VolumeRequest
from ..policies import NO_TIME, UpdateStrategy
from ..syntax.duration import format_duration
from ..syntax.run_for import task_ending
from ..volume import ATTACHMENT_MODES, CSI_ACCESS_MODES, HOST_ACCESS_MODES
from . import policies
from .connect import with_proxies
from .defaults import with_defaults, with_implicit_constraints
from .executor import check_executor_blocks
from .node import check_named
from .queues import check_queue_terms
from .rules import (
    check_affinity,
    check_constraint,
    check_exclusive_by,
    check_proximities,
    check_reachable,
    check_spread,
    is_node_target,
)
from .typecheck import check_bounds, require_type


def validate_job(job: Job) -> None:
    """Raise InvalidJob, listing every fault, if the job cannot be registered."""
    prepare_job(job)


def prepare_job(job: Job, stored: Job | None = None) -> Job:
    """Make the job that registration stores: valid, with defaults and implicit constraints.

    One that is made from a `stored` job may keep that one's faults, which earlier rules let in.
    """
    subject = f'job "{brief(str(getattr(job, "id", "")))}"'
    require_type(job, Job, subject, InvalidJob)
    job, found = _with_faults(job)
    if found and stored:
        excused = _with_faults(stored)[1]
        found = [each for each in found if each not in excused]
    if not found:
        job = amended(with_implicit_constraints(job), **SET_BY_STORE)
        if len(pack(job)) <= limits.JOB_BYTES:
            return job
        found = [Fault("", f"the job is larger than {limits.JOB_BYTES >> 20} MiB")]
    raise InvalidJob(subject, dict.fromkeys(found))


def _with_faults(job: Job) -> tuple[Job, Sequence[Fault]]:
    faults = Faults()
    job = with_defaults(with_proxies(faults, job))
    check_bounds(faults, job)
    if len(job.groups) <= limits.GROUPS_IN_JOB:
        _check_job(faults, job)
    return job, faults.found


def _check_job(at: Faults, job: Job) -> None:
    if job.name != job.id:
        at.name("name", job.name)
    at.refuse(not job.datacenters, "datacenters", 'must list at least one, or "*"')
    _check_rules(at, job, job, "job")
    if job.exclusive_by:
        check_exclusive_by(at, job)
    if job.near or job.apart:
        check_proximities(at, job.near, job.apart)
    if job.periodic or job.parameterized:
        policies.check_launch(at, job)
    if job.after:
        at.distinct("after", (each.job for each in job.after), "job")
        at.refuse(any(e.job == job.id for e in job.after), "after", "names the job itself")
    check_queue_terms(at, job)
    at.refuse(not job.groups, "groups", "a job needs at least one group")
    for here, group in at.each("groups", job.groups):
        _check_group(here, job, group)
    if len(job.groups) > 1:
        at.distinct("groups", (group.name for group in job.groups), "group")
        counts, most = [group.count for group in job.groups], limits.ALLOCS_IN_JOB
        if max(counts) <= most < sum(counts):
            at.add("groups", f"ask for {sum(counts):,} allocations; the most is {most:,}")


def _check_rules(at: Faults, job: Job, part: Job | TaskGroup | Task, level: str) -> None:
    spreads = () if isinstance(part, Task) else part.spreads
    if not (part.constraints or part.affinities or spreads):
        return
    for here, constraint in at.each("constraints", part.constraints):
        check_constraint(here, constraint, level)
    for here, affinity in at.each("affinities", part.affinities):
        check_affinity(here, affinity)
    for here, spread in at.each("spreads", spreads):
        check_spread(here, spread)
    if job.type is JobType.SYSTEM:
        reason = "a system job runs on every node that it can, so it takes none"
        at.refuse(part.affinities, "affinities", reason)
        at.refuse(spreads, "spreads", reason)


def _check_group(at: Faults, job: Job, group: TaskGroup) -> None:
    if job.type is JobType.SYSTEM and 1 < group.count <= limits.ALLOCS_IN_JOB:
        at.between("count", group.count, 0, 1)
    if group.max_run_duration and not job.type.finishes:
        at.add("max_run_duration", "is only for batch and sysbatch jobs")
    if group.max_concurrent is not None:
        at.refuse(job.type is not JobType.BATCH, "max_concurrent", "is only for batch jobs")
        at.refuse(job.gang, "max_concurrent", "cannot be used in a gang, which runs all at once")
    _check_rules(at, job, group, "group")
    if group.near or group.apart or job.near:
        check_proximities(at, group.near, group.apart)
        check_reachable(at, job, group)
    policies.check_policies(at, job.type, group)
    for key, request in group.volumes.items():
        _check_volume(at.at(f'volumes["{key}"]'), job, group, request)
    if len(tasks := group.tasks) > limits.TASKS_IN_GROUP:
        return
    at.refuse(not tasks, "tasks", "a group needs at least one task")
    if len(tasks) > 1:
        at.distinct("tasks", (task.name for task in tasks), "task")
        at.refuse(sum(task.leader for task in tasks) > 1, "tasks", "only one may be the leader")
    for here, task in at.each("tasks", tasks):
        _check_task(here, job, group, task)
    _check_ports(at, group)
    check_executor_blocks(at, job, group)


def _check_networks(at: Faults, networks: Sequence[Network]) -> None:
    at.distinct("networks", (port.label for each in networks for port in each.ports), "port")
    for here, network in at.each("networks", networks):
        for there, port in here.each("ports", network.ports):
            if port.ignore_collision and port.static and network.mode != "host":
                there.add("ignore_collision", "needs the host network mode")


def _check_ports(at: Faults, group: TaskGroup) -> None:
    in_tasks = [p for task in group.tasks for n in task.resources.networks for p in n.ports]
    if not (group.networks or in_tasks):
        return
    _check_networks(at, group.networks)
    own = [port for network in group.networks for port in network.ports]
    static = (p for p in (*own, *in_tasks) if p.static and not p.ignore_collision)
    at.distinct("networks", (f"{p.static} on {p.host_network}" for p in static), "static port")
    for label in sorted({port.label for port in own} & {port.label for port in in_tasks}):
        at.add("networks", f'port "{label}" is also in a task\'s network')


def _check_volume(at: Faults, job: Job, group: TaskGroup, request: VolumeRequest) -> None:
    csi = request.type == "csi"
    if csi or request.access_mode:
        modes = CSI_ACCESS_MODES if csi else HOST_ACCESS_MODES
        at.one_of("access_mode", request.access_mode, modes)
    if csi or request.attachment_mode:
        at.one_of("attachment_mode", request.attachment_mode, ATTACHMENT_MODES)
    if request.access_mode.endswith("reader-only") and not request.read_only:
        at.add("read_only", f"must be true with the access mode {request.access_mode}")
    at.refuse(csi and request.sticky, "sticky", "is only for host volumes")
    if request.extra.get("MountOptions") and (not csi or request.attachment_mode == "block-device"):
        at.add("mount_options", "are only for a CSI volume that is attached as a file system")
    if request.per_alloc:
        at.refuse(job.type.on_every_node, "per_alloc", "is only for service and batch jobs")
        at.refuse(group.update and group.update.canary, "per_alloc", "cannot be used with canaries")
        at.refuse(request.sticky, "per_alloc", "cannot be used with sticky")
    elif csi and group.count > 1:
        single = request.access_mode.startswith("single-node") or (
            request.access_mode == "multi-node-single-writer" and not request.read_only
        )
        advice = f"serves one allocation, but count is {group.count}; set per_alloc = true"
        at.refuse(single, "access_mode", f"{request.access_mode} {advice}")


def _check_task(at: Faults, job: Job, group: TaskGroup, task: Task) -> None:
    if "run_for" in task.config:
        at.parses("config.run_for", task_ending, task)
    if task.restart is not group.restart and task.restart != group.restart:
        # A task overrides single fields, so Nomad does not ask that they suit each other.
        check_bounds(at.at("restart"), task.restart, but=["interval"])
    update = group.update if job.type is JobType.SERVICE else None
    if update and NO_TIME < update.progress_deadline < task.kill_timeout:
        deadline = format_duration(update.progress_deadline)
        at.add("kill_timeout", f"must be at most the update's progress_deadline ({deadline})")
    check_resources(at.at("resources"), task.resources)
    _check_rules(at, job, task, "task")


def check_resources(at: Faults, resources: Resources, least_cpu: int = 1) -> None:
    """Apply the rules that relate the amounts, networks and devices that a task asks for."""
    if resources.cores:
        at.refuse(resources.cpu, "cpu", "a task asks for cpu or cores, not both")
    else:
        at.between("cpu", resources.cpu, least_cpu)
    if 0 < resources.memory_max < resources.memory:
        at.add("memory_max", f"must be at least memory ({resources.memory}), or -1 for no limit")
    if resources.extra:
        extra = salvage(ResourcesExtra, resources.extra, at)
        advice = "a task cannot ask for disk; set the group's ephemeral_disk size"
        at.refuse(extra.disk is not None, "disk", advice)
        if (extra.secrets or 0) > resources.memory:
            at.add("secrets", f"must be at most memory ({resources.memory})")
    if resources.networks:
        _check_networks(at, resources.networks)
    if resources.named:
        check_named(at, resources.named, least=1)
    for here, device in at.each("devices", resources.devices):
        for there, constraint in here.each("constraints", device.constraints):
            check_constraint(there, constraint, "device")
        for there, affinity in here.each("affinities", device.affinities):
            check_affinity(there, affinity)


_USUAL_STAGGER = UpdateStrategy().stagger


def job_warnings(job: Job) -> list[Fault]:
    """List each setting of a prepared job that changes nothing in any cluster, with its path."""
    at = Faults()
    if job.region != "global":
        at.add("region", f'"{brief(job.region)}" has no effect: the only region is global')
    at.refuse("Multiregion" in job.extra, "multiregion", "has no effect: there is one region")
    if job.exclusive_by and job.type.on_every_node:
        at.add("exclusive_by", f"has no effect: a {job.type} job is exempt from it")
    _warn_of_rules(at, job, job)
    for here, group in at.each("groups", job.groups):
        _warn_of_group(here, job, group)
    return at.found


def _warn_of_group(at: Faults, job: Job, group: TaskGroup) -> None:
    _warn_of_rules(at, job, group)
    if group.update and group.update.stagger != _USUAL_STAGGER:
        at.add("update.stagger", "has no effect: min_healthy_time sets a deployment's pace")
    for here, network in at.each("networks", group.networks):
        here.refuse(network.mbits, "mbits", "has no effect: only a task's network books bandwidth")
    for here, task in at.each("tasks", group.tasks):
        _warn_of_rules(here, job, task)
        for key in task.config if task.driver == "raw_exec" else ():
            if key not in RAW_EXEC_CONFIG and (hint := suggest(key, RAW_EXEC_CONFIG)):
                here.add("config", f'the agent would fail the task for "{brief(key)}"{hint}')
        extra = task.resources.extra
        if extra and lookup(extra, "NUMA", "Affinity") not in (None, "", "none"):
            here.add("resources.numa", "has no effect on which node and cores the task gets")


def _warn_of_rules(at: Faults, job: Job, part: Job | TaskGroup | Task) -> None:
    spreads = () if isinstance(part, Task) else part.spreads
    if job.type.on_every_node and not isinstance(part, Task):
        for here, each in (*at.each("near", part.near), *at.each("apart", part.apart)):
            reason = f"leaves it no effect: a {job.type} job runs on every node that it can"
            here.refuse(each.weight, "weight", reason)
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
