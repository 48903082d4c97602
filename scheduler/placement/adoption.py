"""Planning the record of work that already runs on a node. Nothing is chosen that was given."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice

import attrs

from ...structs import AllocatedResources, Conflict, Job, Network, Node, Plan, TaskGroup
from ...structs.evaluation import EvalStatus, Trigger
from ...structs.faults import Faults, suggest
from ...structs.frozen import EMPTY, FrozenDict, amended
from ...structs.limits import MAX_PORT
from ...structs.node import DeviceGroup
from ...structs.resources import Footprint, overages
from ..feasibility.checks import location
from ..feasibility.result import FilterResult
from ..interface import Context
from ..ranking.node_fit import Fit
from ..reconcile.changes import Slot
from ..reconcile.generic import reconcile
from ..resources.ask import Ask
from ..resources.devices import pick_devices
from ..resources.grant import grant
from ..resources.items import Shortage, Taken
from .evaluation import EvalState, salt_of
from .trial import Spot


@attrs.frozen
class Sighting:
    """Where one allocation of a group runs, and the cards and ports that it has there."""

    group: TaskGroup
    node: Node
    cards: Sequence[str]
    ports: Mapping[str, int]

    def refusal(self, job: Job, why: str) -> Conflict:
        return Conflict(
            f'job "{job.id}" cannot be adopted on node "{self.node.name}": {why}',
            "job",
            job.id,
            job.namespace,
        )


def sighting(
    job: Job, group: str | None, node: Node, cards: Sequence[str], ports: Mapping[str, int]
) -> Sighting:
    """Check what a caller says of running work against its job and node, or raise InvalidInput."""
    faults, names = Faults(), [each.name for each in job.groups]
    if (found := job.group(names[0] if group is None and not names[1:] else group or "")) is None:
        faults.add("group", f"must name one of the job's groups: {', '.join(names)}")
    else:
        wanted = sum(each.count for task in found.tasks for each in task.resources.devices)
        count = f"must have the ID of each device that the group asks for: {wanted}, not"
        faults.refuse(len(cards) != wanted, "devices", f"{count} {len(cards)}")
        known = [each.id for own in node.devices for each in own.instances]
        for card in (each for each in cards if each not in known):
            faults.add("devices", f'node "{node.name}" has no "{card}"{suggest(card, known)}')
        _check_ports(faults, found, ports)
    faults.raise_any(f'the adoption of job "{job.id}"')
    assert found is not None
    return Sighting(found, node, cards, ports)


def _check_ports(faults: Faults, group: TaskGroup, ports: Mapping[str, int]) -> None:
    networks = [*group.networks, *(own for task in group.tasks for own in task.resources.networks)]
    asked = {port.label: port.static for network in networks for port in network.ports}
    for label, number in ports.items():
        at = f'ports["{label}"]'
        faults.between(at, number, 1, MAX_PORT)
        if label not in asked:
            faults.add(at, f"the group has no such port{suggest(label, asked)}")
        elif asked[label] not in (0, number):
            faults.add(at, f"is {number}, but the job has the static port {asked[label]}")


def plan_adoption(context: Context, seen: Sighting, running: Mapping[str, object]) -> Plan:
    """Plan one allocation with the further fields `running`, or raise Conflict.

    The rest of the job is left to a later evaluation.
    """
    state, node, name = EvalState(context), seen.node, seen.group.name
    job, builder, stack = state.job, state.builder, state.stack(name)
    row, alloc_id = builder.fleet.rows[node.id], context.new_id()
    if node.status != "ready":
        raise seen.refusal(job, f"the node is {node.status}")
    slot = _free_slot(state, seen)
    for verdict in (*location(builder.fleet, job), *stack.varying(slot.number)):
        if not verdict.fits[row]:
            why = f"it needs {verdict.wanted}, and finds {verdict.found(row)}"
            raise seen.refusal(job, f"{verdict.name(row)}: {why}")
    resources = _resources(state, seen, builder.usage.held_on(row), salt_of(alloc_id))
    metrics = FilterResult(stack, slot.number, among=builder.fleet.mask([node.id])).metrics()
    fields = {**running, "adopted": True}
    latest = context.snapshot.latest_deployment(job)
    if latest and latest.active and latest.job_version == job.version and name in latest.groups:
        fields["deployment_id"] = latest.id
    if slot.previous and slot.stop_previous:
        builder.stop(slot.previous, slot.stop_previous)
    spot = Spot(stack, slot, alloc_id, Fit(row, resources, EMPTY, 0.0, 0.0), metrics)
    state.place(spot, f"{job.id}.{name}[{slot.number}]", fields)
    state.follow_up(Trigger.JOB_REGISTER, "created to place what was not adopted")
    return builder.build(amended(context.evaluation, status=EvalStatus.COMPLETE))


def _free_slot(state: EvalState, seen: Sighting) -> Slot:
    """Find the first slot that the job's scheduler would fill, and in which nothing runs."""
    context, job, group = state.context, state.job, seen.group
    if job.type.on_every_node:
        here = (row for row in context.snapshot.holders([seen.node.id]) if not row.terminal)
        taken = {row.index for row in here if (row.job.key, row.group) == (job.key, group.name)}
        slots = (Slot(number) for number in range(group.count) if number not in taken)
    else:
        changes = reconcile(
            job,
            state.builder.allocs,
            state.builder.fleet,
            eval_id=context.evaluation.id,
            now=context.now,
            canary_quotas=state.rollout.canary_quotas(),
            held=(),
        )
        slots = (s for s in changes.slots[group.name] if not s.previous or s.previous.terminal)
    if (slot := next(slots, None)) is None:
        full = f'group "{group.name}" lacks no allocation; its count is {group.count}'
        raise seen.refusal(job, full)
    return slot


def _resources(state: EvalState, seen: Sighting, held: Footprint, salt: int) -> AllocatedResources:
    job, node = state.job, seen.node

    def refusal(short: Shortage) -> Conflict:
        found = short.found() if callable(short.found) else short.found
        return seen.refusal(job, f"it needs {short.wanted}, and finds {found}")

    given = grant(Ask(job, _as_seen(seen), state.builder.config), node, held.items, salt)
    if isinstance(given, Shortage):
        raise refusal(given)
    tasks, taken, cards = {**given.resources.tasks}, Taken(held.items), iter(seen.cards)
    for task in seen.group.tasks:
        taken.in_task, devices = set(), []
        for request in task.resources.devices:
            own = Counter(islice(cards, request.count))
            only = amended(node, devices=[_with_only(each, own) for each in node.devices])
            if isinstance(picked := pick_devices(only, request, taken), Shortage):
                raise refusal(picked._replace(wanted=f"{picked.wanted} on {', '.join(own)}"))
            devices += picked[0]
        tasks[task.name] = attrs.evolve(tasks[task.name], devices=devices)
    resources = attrs.evolve(given.resources, tasks=FrozenDict(tasks))
    wanted = resources.footprint
    for over in overages(node, held.plus(wanted)):
        if amount := wanted.amount(over.of):
            raise seen.refusal(job, over.shortage(amount))
    return resources


def _with_only(group: DeviceGroup, cards: Mapping[str, int]) -> DeviceGroup:
    """The work is on these cards whatever their health, and may be what uses their memory."""
    own = [attrs.evolve(each, healthy=True) for each in group.instances if each.id in cards]
    return attrs.evolve(group, instances=own, used_memory=EMPTY)


def _as_seen(seen: Sighting) -> TaskGroup:
    """Give the group with the ports that it has as static ones, and with no devices."""

    def fixed(networks: Sequence[Network]) -> list[Network]:
        return [
            attrs.evolve(
                each,
                ports=[
                    attrs.evolve(p, static=seen.ports.get(p.label, p.static)) for p in each.ports
                ],
            )
            for each in networks
        ]

    tasks = [
        attrs.evolve(task, resources=attrs.evolve(own, devices=(), networks=fixed(own.networks)))
        for task in seen.group.tasks
        for own in [task.resources]
    ]
    return attrs.evolve(seen.group, tasks=tasks, networks=fixed(seen.group.networks))
