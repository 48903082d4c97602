"""How a managed node goes from booting to ready or failed, and from idle to stopping."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from ..state.columns.fleet import Fleet, per_fleet
from ..state.snapshot import Snapshot
from ..state.tables.capacity import BucketBackoff, BucketKey, Inventory, last_work, working_nodes
from ..state.tables.gaps import after_listening, past_gaps
from ..structs import ManagedNode, Node
from ..structs.capacity import LEAVING, NodeState
from ..structs.frozen import EMPTY, amended
from ..structs.node import NodeStatus
from ..structs.syntax.duration import format_duration
from .buckets import bucket_key, bucket_keys, number_of

Backoffs = dict[BucketKey, BucketBackoff]

_FIRST_REST, _LONGEST_REST = timedelta(seconds=300), timedelta(seconds=1800)
_PROBATION = timedelta(hours=1)
"""How long a machine must last, and a bucket go without a failure, for deaths not to count."""


def note_failure(backoffs: Backoffs, node: ManagedNode, reason: str, now: datetime) -> None:
    """Rest the node's bucket, unless the node was under way before its last rest ended."""
    last = backoffs.get(key := bucket_key(node))
    if last is None or node.since >= last.until:
        count, dying = (last.failures, last.dying) if last else (0, False)
        rest = min(_FIRST_REST * 2 ** min(count, 8), _LONGEST_REST)
        backoffs[key] = BucketBackoff(
            count + 1, now, now + rest, f'node "{node.name}": {reason}', dying
        )


def note_boot(backoffs: Backoffs, node: ManagedNode) -> None:
    """End a series of failed starts. Machines that die boot well, so their series goes on."""
    if (last := backoffs.get(key := bucket_key(node))) and not last.dying:
        del backoffs[key]


def note_deaths(
    backoffs: Backoffs, booted: Iterable[ManagedNode], dead: Mapping[str, str], now: datetime
) -> None:
    """Rest each bucket in which, after one death, half of the machines that followed died too.

    `dead` says, by ID, what became of those among `booted` that are out of contact or gone.
    """
    for key in [k for k, each in backoffs.items() if each.dying and each.until + _PROBATION <= now]:
        del backoffs[key]
    young: defaultdict[BucketKey, list[ManagedNode]] = defaultdict(list)
    for node in booted if dead else ():
        if now - node.since < _PROBATION:
            young[bucket_key(node)].append(node)
    for key, nodes in young.items():
        last = backoffs.get(key)
        if last and last.dying:
            nodes = [node for node in nodes if node.since > last.until]
        if not (lost := [node for node in nodes if node.id in dead]):
            continue
        if not (last and last.dying):
            backoffs[key] = (last or BucketBackoff(0, now, now))._replace(dying=True)
        elif 2 * len(lost) >= len(nodes):
            reason = f"{dead[lost[0].id]} soon after it booted, like others before it"
            note_failure(backoffs, lost[0], reason, now)


_MOST_SKEW = timedelta(minutes=1)
_DEATHS = {NodeStatus.DOWN: "it went down", NodeStatus.DISCONNECTED: "it was disconnected"}
_PURGED = "it was purged from the cluster"


def registered(fleet: Fleet, node: ManagedNode) -> Node | None:
    """Find the real node of a managed one: by ID, or by name once it has been started."""
    if (own := fleet.get(node.id)) or node.state is NodeState.PLANNED:
        return own
    return fleet.get(node.registered_id) if node.registered_id else _by_name(fleet).get(node.name)


@per_fleet
def _by_name(fleet: Fleet) -> Mapping[str, Node]:
    return {node.name: node for node in fleet.nodes}


def moved(node: ManagedNode, state: NodeState, now: datetime, reason: str = "") -> ManagedNode:
    """Put a node into another state."""
    return amended(node, state=state, since=now, reason=reason, idle_since=None, stop_error="")


def failed(node: ManagedNode, reason: str, now: datetime, backoffs: Backoffs) -> ManagedNode:
    """Mark a node as failed, and rest its bucket."""
    note_failure(backoffs, node, reason, now)
    return moved(node, NodeState.FAILED, now, reason)


def _has_booted(node: Node) -> bool:
    """It may have gone down again before any pass saw it."""
    return node.status is not NodeStatus.INITIALIZING


def _death(node: Node | None) -> str:
    return _DEATHS.get(node.status, "") if node else _PURGED


def _boot_deadlines(
    inventory: Inventory, view: Snapshot, now: datetime
) -> Iterator[tuple[ManagedNode, timedelta, datetime]]:
    """Each booting node, its timeout, and when that ends. It runs only while Steppe listens."""
    booting = [node for node in inventory.nodes.values() if node.state is NodeState.BOOTING]
    limits = {each.name: each.boot_timeout for each in inventory.config.arrays}
    gaps = past_gaps(view, now) if booting else []
    for node in booting:
        yield node, limits[node.array], after_listening(limits[node.array], node.since, gaps)


def observed(
    inventory: Inventory,
    view: Snapshot,
    in_use: Collection[str],
    now: datetime,
    misfits: Mapping[str, str] = EMPTY,
) -> Inventory:
    """Bring the inventory up to date with the nodes that registered, timed out, died or left.

    `in_use` has the IDs of the registered nodes that hold work or data. `misfits` has, by ID, why
    some that have registered count as failures of their buckets.
    """
    nodes, backoffs, fleet = dict(inventory.nodes), dict(inventory.backoffs), view.fleet
    for key, node in inventory.nodes.items():
        real = registered(fleet, node)
        if node.state is NodeState.READY:
            if real and real.id != node.registered_id:
                nodes[key] = amended(node, registered_id=real.id)
        elif real and (real.id in in_use or (_has_booted(real) and node.state not in LEAVING)):
            nodes[key] = amended(moved(node, NodeState.READY, now), registered_id=real.id)
            if key not in misfits:
                note_boot(backoffs, node)
            # Its array went while its start hung, and it has work: it stays, unmanaged.
            if node.state in LEAVING and bucket_key(node) not in bucket_keys(inventory.config):
                del nodes[key]
    booted = [node for node in nodes.values() if node.state is NodeState.READY]
    dead = {node.id: how for node in booted if (how := _death(fleet.get(node.registered_id)))}
    note_deaths(backoffs, booted, dead, now)
    for key in (key for key, how in dead.items() if how == _PURGED and not nodes[key].keep_alive):
        nodes[key] = moved(nodes[key], NodeState.STOPPING, now, _PURGED)
    for key, reason in misfits.items():
        note_failure(backoffs, inventory.nodes[key], reason, now)
    for node, limit, deadline in _boot_deadlines(inventory._replace(nodes=nodes), view, now):
        if deadline <= now:
            reason = f"it did not register within {format_duration(limit)}"
            nodes[node.id] = failed(node, reason, now, backoffs)
    resting = {key for key, each in backoffs.items() if now < each.until}
    for node in [each for each in nodes.values() if each.state is NodeState.PLANNED]:
        # Once it had been started, a stranger that has taken its name would pass for it.
        if bucket_key(node) in resting or node.name in _by_name(fleet):
            del nodes[node.id]
    return inventory._replace(nodes=nodes, backoffs=backoffs)


def counts_as_kept(node: ManagedNode, fleet: Fleet) -> bool:
    """Whether it counts towards `min_count`. One that takes no work does not, so it is replaced."""
    if node.state is not NodeState.READY:
        return node.state not in LEAVING
    real = fleet.get(node.registered_id)
    return real is not None and real.eligible and not _death(real)


def with_idle_clocks(
    view: Snapshot,
    before: Inventory,
    after: Inventory,
    volumes: Mapping[str, str],
    now: datetime,
) -> dict[str, ManagedNode]:
    """Start and stop the ready nodes' idle clocks. Work between two passes resets one too.

    `volumes` names, by ID, a host volume that each of some registered nodes has.
    """
    nodes, unsure, working = dict(after.nodes), [], working_nodes(view)
    timeouts = {each.name: each.idle_timeout for each in after.config.arrays}
    for key, node in after.nodes.items():
        if node.state is not NodeState.READY:
            continue
        name = volumes.get(node.registered_id)
        reason = f'it has the host volume "{name}"' if name else ""
        if reason or node.registered_id in working or key in after.claims:
            if node.idle_since or node.reason != reason:
                nodes[key] = amended(node, idle_since=None, reason=reason)
        elif node.reason or key in before.claims:
            nodes[key] = amended(node, idle_since=now, reason="")
        elif node.idle_since is None or node.idle_since + timeouts[node.array] <= now:
            unsure.append(node)
    worked = last_work(view, [node.registered_id for node in unsure])
    for node in unsure:
        ended = worked.get(node.registered_id)
        # Work that ended far in the future dates from before the clock was set back.
        if ended is None or ended - now > max(timeouts[node.array], _MOST_SKEW):
            ended = node.idle_since or now
        if (since := max(ended, node.idle_since or node.since)) != node.idle_since:
            nodes[node.id] = amended(node, idle_since=since)
    return nodes


def long_idle(inventory: Inventory, busy: Collection[str], now: datetime) -> list[ManagedNode]:
    """List the nodes past their idle timeout: the longest idle first, then the highest number.

    One that is `busy` with sysbatch work is left until that has ended.
    """
    timeouts = {each.name: each.idle_timeout for each in inventory.config.arrays}
    due = [
        (node.idle_since, -number_of(node), node.name, node)
        for node in inventory.nodes.values()
        if node.idle_since and not (node.keep_alive or node.registered_id in busy)
        if node.idle_since + timeouts[node.array] <= now
    ]
    return [node for *_, node in sorted(due)]


def overdue(
    inventory: Inventory, fleet: Fleet, busy: Collection[str], now: datetime
) -> Iterator[ManagedNode]:
    """Stop the nodes that have long been idle, but for those that a `min_count` keeps."""
    due, arrays = long_idle(inventory, busy, now), {a.name: a for a in inventory.config.arrays}
    kept = Counter(n.array for n in inventory.nodes.values() if due and counts_as_kept(n, fleet))
    for node in due:
        array, counts = arrays[node.array], counts_as_kept(node, fleet)
        if not counts or kept[node.array] > array.min_count:
            kept[node.array] -= counts
            reason = f"it was idle for {format_duration(array.idle_timeout)}"
            yield moved(node, NodeState.STOPPING, now, reason)


def next_deadline(inventory: Inventory, view: Snapshot, now: datetime) -> datetime | None:
    """Say when a back-off, a boot or an idle timeout next ends."""
    arrays = {each.name: each for each in inventory.config.arrays}
    times = [each.until for each in inventory.backoffs.values()]
    times += [deadline for *_, deadline in _boot_deadlines(inventory, view, now)]
    for node in inventory.nodes.values():
        if node.idle_since and not node.keep_alive:
            times.append(node.idle_since + arrays[node.array].idle_timeout)
    return min((each for each in times if each > now), default=None)
