"""Everything for which a job is refused, short of what only the cluster knows."""

from collections.abc import Hashable, Sequence

from .. import limits
from ..codec.packing import pack, pack_groups
from ..errors import InvalidJob
from ..frozen import amended
from ..job import SET_BY_STORE, Job, JobType, Network, Resources, Task, TaskGroup, VolumeRequest
from ..node import MAX_PORT
from ..resources import WHOLE_DEVICE
from ..syntax.run_for import task_ending
from ..volume import ATTACHMENT_MODES, CSI_ACCESS_MODES, HOST_ACCESS_MODES
from . import policies
from . import queues as queue_validation
from .connect import with_proxies
from .defaults import with_defaults, with_implicit_constraints
from .executor import check_group_settings, check_task_settings
from .extra import Block
from .faults import Faults, brief
from .node import check_named
from .rules import check_affinity, check_constraint, check_spread
from .services import check_services
from .settings import check_network_mode
from .typecheck import require_type

_CARD_AMOUNTS = {"millicores": WHOLE_DEVICE, "memory": limits.AMOUNT, "tiles": limits.TILES_IN_CARD}
_PREPARED: dict[Hashable, Sequence[TaskGroup]] = {}
_Seen = tuple[Sequence[TaskGroup], bytes]
_SEEN: dict[int, _Seen] = {}
"""By identity, the groups that last came again, and their packed form. Their types are sound."""
_MOST_PREPARED, _LARGEST_PREPARED = 1024, 16_384


def validate_job(job: Job) -> None:
    """Raise InvalidJob, listing every fault, if the job cannot be registered."""
    prepare_job(job)


def prepare_job(job: Job) -> Job:
    """The job as registration stores it: valid, with defaults and implicit constraints."""
    known = _SEEN.get(id(job.groups)) if type(job) is Job else None
    subject = f'job "{brief(str(getattr(job, "id", "")))}"'
    require_type(amended(job, groups=()) if known else job, Job, subject, InvalidJob)
    faults = Faults()
    if len(job.groups) > limits.GROUPS_IN_JOB:
        faults.add("groups", f"must be at most {limits.GROUPS_IN_JOB:,}, got {len(job.groups):,}")
        faults.raise_any(f'job "{brief(job.id)}"', InvalidJob)
    _check_job(faults, job)
    job = amended(job, groups=_prepared_groups(faults, job, known), **SET_BY_STORE)
    if not faults.found and len(pack(job)) > limits.JOB_BYTES:
        faults.add("", f"the job is larger than {limits.JOB_BYTES >> 20} MiB")
    faults.raise_any(f'job "{brief(job.id)}"', InvalidJob)
    return job


def _prepared_groups(at: Faults, job: Job, seen: _Seen | None) -> Sequence[TaskGroup]:
    """Jobs that are alike get the very same groups, and so share what is worked out from them."""
    packed = seen[1] if seen else pack_groups(job.groups)
    key = _key(job, packed) if len(packed) <= _LARGEST_PREPARED else None
    if known := _PREPARED.get(key):
        if not seen:
            _SEEN.clear()
            _SEEN[id(job.groups)] = job.groups, packed
        return known
    groups = [with_proxies(here, job, each) for here, each in at.each("groups", job.groups)]
    job = with_defaults(amended(job, groups=tuple(groups)))
    _check_groups(at, job)
    if at.found:
        return job.groups
    prepared = with_implicit_constraints(job).groups
    if key:
        if len(_PREPARED) >= _MOST_PREPARED:
            _PREPARED.clear()
        _PREPARED[key] = prepared
    return prepared


def _key(job: Job, packed: bytes) -> Hashable:
    """All that the groups' checks and defaults read, or None if packing leaves some of it out."""
    for group in job.groups:
        if type(group) is not TaskGroup or {*map(type, group.tasks)} != {Task}:
            return None
    # A service's name can hold the job's.
    return packed, job.type, job.update, job.name if b"services" in packed.lower() else ""


def _check_job(at: Faults, job: Job) -> None:
    at.name("id", job.id, forbidden=" ")
    if job.name != job.id:
        at.name("name", job.name)
    at.name("namespace", job.namespace)
    at.name("node_pool", job.node_pool)
    at.between("priority", job.priority, 1, 100)
    at.refuse(not job.datacenters, "datacenters", 'must list at least one, or "*"')
    for here, datacenter in at.each("datacenters", job.datacenters):
        here.name("", datacenter)
    _check_rules(at, job, job, "job")
    _check_launch(at, job)
    queue_validation.check_job(at, job)


def _check_groups(at: Faults, job: Job) -> None:
    at.refuse(not job.groups, "groups", "a job needs at least one group")
    at.distinct("groups", (group.name for group in job.groups), "group")
    for here, group in at.each("groups", job.groups):
        _check_group(here, job, group)
    counts = [group.count for group in job.groups]
    if max(counts, default=0) <= limits.ALLOCS_IN_JOB < sum(counts):
        at.add(
            "groups", f"ask for {sum(counts):,} allocations; the most is {limits.ALLOCS_IN_JOB:,}"
        )


def _check_launch(at: Faults, job: Job) -> None:
    for field in ("periodic", "parameterized"):
        if getattr(job, field) and not job.type.finishes:
            at.add(field, f"is only for batch and sysbatch jobs, and this is a {job.type} job")
    if job.periodic:
        room = limits.NAME_BYTES - len("/periodic-0123456789")
        if len(job.id.encode()) > room:
            at.add("id", f"must be at most {room} bytes long, as its children's are longer")
        policies.check_periodic(at.at("periodic"), job.periodic)
    if job.parameterized:
        policies.check_parameterized(at.at("parameterized"), job.parameterized)


def _check_rules(at: Faults, job: Job, part: Job | TaskGroup | Task, level: str) -> None:
    spreads = () if isinstance(part, Task) else part.spreads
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
    at.name("name", group.name)
    if group.count < 0:
        at.between("count", group.count, 0)
    else:
        most = 1 if job.type is JobType.SYSTEM else limits.ALLOCS_IN_JOB
        at.between("count", group.count, 0, most)
    at.between("disk.size", group.disk.size, 10)
    if group.extra:
        check_group_settings(at, job.type, group)
    _check_rules(at, job, group, "group")
    _check_policies(at, job, group)
    _check_networks(at, group.networks)
    _check_port_clashes(at, group)
    for key, request in group.volumes.items():
        _check_volume(at.at(f'volumes["{key}"]'), job, group, request)
    _check_tasks(at, job, group)


def _check_policies(at: Faults, job: Job, group: TaskGroup) -> None:
    if group.restart:
        policies.check_restart(at.at("restart"), group.restart)
    if group.reschedule and job.type.on_every_node:
        at.add("reschedule", f"a {job.type} job is never rescheduled; remove the block")
    elif group.reschedule:
        policies.check_reschedule(at.at("reschedule"), group.reschedule)
    if group.update and job.type.finishes:
        at.add("update", f"a {job.type} job takes no update block; remove it")
    elif group.update:
        policies.check_update(at.at("update"), group.update)
    if group.migrate and job.type is not JobType.SERVICE:
        at.add("migrate", "is only for service jobs; remove the block")
    elif group.migrate:
        policies.check_migrate(at.at("migrate"), group.migrate)
    if group.disconnect:
        policies.check_disconnect(at.at("disconnect"), group.disconnect, job.type)


def _check_networks(at: Faults, networks: Sequence[Network]) -> None:
    if not networks:
        return
    at.distinct("networks", (port.label for each in networks for port in each.ports), "port")
    for here, network in at.each("networks", networks):
        check_network_mode(here, "mode", network.mode)
        here.between("mbits", network.mbits, 0)
        for there, port in here.each("ports", network.ports):
            there.name("label", port.label)
            there.between("static", port.static, 0, MAX_PORT)
            there.between("to", port.to, -1, MAX_PORT)
            if port.ignore_collision and port.static and network.mode != "host":
                there.add("ignore_collision", "needs the host network mode")


def _check_port_clashes(at: Faults, group: TaskGroup) -> None:
    own = [port for network in group.networks for port in network.ports]
    in_tasks = [p for task in group.tasks for n in task.resources.networks for p in n.ports]
    if not (own or in_tasks):
        return
    static = (p for p in (*own, *in_tasks) if p.static and not p.ignore_collision)
    at.distinct("networks", (f"{p.static} on {p.host_network}" for p in static), "static port")
    for label in sorted({port.label for port in own} & {port.label for port in in_tasks}):
        at.add("networks", f'port "{label}" is also in a task\'s network')


def _check_volume(at: Faults, job: Job, group: TaskGroup, request: VolumeRequest) -> None:
    at.one_of("type", request.type, ("host", "csi"))
    at.name("source", request.source)
    csi = request.type == "csi"
    if csi or request.access_mode:
        at.one_of(
            "access_mode", request.access_mode, CSI_ACCESS_MODES if csi else HOST_ACCESS_MODES
        )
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


def _check_tasks(at: Faults, job: Job, group: TaskGroup) -> None:
    if len(group.tasks) > limits.TASKS_IN_GROUP:
        at.add("tasks", f"must be at most {limits.TASKS_IN_GROUP}, got {len(group.tasks):,}")
        return
    at.refuse(not group.tasks, "tasks", "a group needs at least one task")
    at.distinct("tasks", (task.name for task in group.tasks), "task")
    at.refuse(sum(task.leader for task in group.tasks) > 1, "tasks", "only one may be the leader")
    for here, task in at.each("tasks", group.tasks):
        _check_task(here, group, task)
        _check_rules(here, job, task, "task")
        if job.type is JobType.SERVICE and group.update:
            policies.check_kill_timeout(here, task.kill_timeout, group.update)
    check_services(at, job, group)


def _check_task(at: Faults, group: TaskGroup, task: Task) -> None:
    at.name("name", task.name, forbidden="/\\")
    at.refuse(task.name == "alloc", "name", '"alloc" is the name of the directory that tasks share')
    at.name("driver", task.driver)
    at.parses("config.run_for", task_ending, task)
    policies.at_least(at, "kill_timeout", task.kill_timeout)
    if task.lifecycle:
        at.one_of("lifecycle.hook", task.lifecycle.hook, ("prestart", "poststart", "poststop"))
    if task.restart and task.restart != group.restart:
        policies.check_task_restart(at.at("restart"), task.restart)
    if task.extra:
        check_task_settings(at, group, task)
    check_resources(at.at("resources"), task.resources)


def check_resources(at: Faults, resources: Resources, least: int = 10) -> None:
    """`least` is of memory. With 0, it may also ask for no CPU."""
    at.between("cores", resources.cores, 0)
    if resources.cores:
        at.refuse(resources.cpu, "cpu", "a task asks for cpu or cores, not both")
    else:
        at.between("cpu", resources.cpu, min(least, 1))
    at.between("memory", resources.memory, least)
    at.between("memory_max", resources.memory_max, -1)
    if 0 < resources.memory_max < resources.memory:
        at.add("memory_max", f"must be at least memory ({resources.memory}), or -1 for no limit")
    if "DiskMB" in resources.extra:
        at.add("disk", "a task cannot ask for disk; set the group's ephemeral_disk size")
    if (
        resources.extra
        and (Block(at, resources.extra).number("SecretsMB", 0) or 0) > resources.memory
    ):
        at.add("secrets", f"must be at most memory ({resources.memory})")
    _check_networks(at, resources.networks)
    check_named(at, resources.named, least=1)
    for here, device in at.each("devices", resources.devices):
        here.name("name", device.name)
        here.between("count", device.count, 1)
        for field, most in _CARD_AMOUNTS.items():
            if (amount := getattr(device, field)) is not None:
                here.between(field, amount, 1, most)
        for there, constraint in here.each("constraints", device.constraints):
            check_constraint(there, constraint, "device")
        for there, affinity in here.each("affinities", device.affinities):
            check_affinity(there, affinity)
