"""What some writes did, read from the change log and from a snapshot taken before them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from heapq import nsmallest

from ...state.columns.fleet import Fleet
from ...state.snapshot import Snapshot
from ...state.tables.rows import OVERRAN, TIMED_OUT, AllocRow
from ..values import AllocationChange, Effects, JobKey, NodeChange
from .allocations import unreported

_FIRST = 10


def effects_since(since: int, before: Snapshot, after: Snapshot) -> Effects:
    """Work out what `Cluster.tracking` tells. Few of a large plan's allocations are decoded."""
    written: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for change in after.changes(since):
        if change.kind in ("allocation", "deployment", "node") and not change.deleted:
            written[change.kind].update(dict.fromkeys(change.keys))
    rows = [*after.rows_by_id(written["allocation"]).values()]
    return Effects(
        since=since,
        index=after.index,
        allocations={
            key: [_change(after.fleet, what, own) for what, own in by_what.items()]
            for key, by_what in _by_job(before, rows, since).items()
        },
        deployments=[*filter(None, map(after.find_deployment, written["deployment"]))],
        nodes=[*_nodes(before, after, written["node"], (row.node_id for row in rows))],
        unreported=unreported(after, rows),
    )


def _by_job(
    before: Snapshot, rows: Sequence[AllocRow], since: int
) -> dict[JobKey, dict[str, list[AllocRow]]]:
    """Sort allocations, given oldest first, by their job and by what happened to them."""
    first_new = bisect_right(rows, since, key=lambda row: row.create_index)
    found: dict[JobKey, dict[str, list[AllocRow]]] = defaultdict(lambda: defaultdict(list))
    # One that had ended is written again when it gets a successor, which is no news of it.
    earlier = before.rows_by_id([each.id for each in rows[:first_new] if each.terminal])
    known = {key: _what_happened(row, new=False) for key, row in earlier.items() if row.terminal}
    for number, row in enumerate(rows):
        if (what := _what_happened(row, new=number >= first_new)) != known.get(row.id):
            found[row.job.key][what].append(row)
    return found


def _what_happened(row: AllocRow, *, new: bool) -> str:
    if row.desired_status == "evict":
        return "evicted"
    if new:
        return "placed"
    why = " at max_runtime" if row.flags & OVERRAN else ""
    why = " at max_run_duration" if row.flags & TIMED_OUT else why
    if row.client_status in ("failed", "lost"):
        return row.client_status + why
    if row.desired_status == "stop":
        return "stopped" + why
    return {"complete": "completed", "unknown": "out of contact"}.get(row.client_status, "updated")


def _change(fleet: Fleet, what: str, rows: Sequence[AllocRow]) -> AllocationChange:
    names = [node.name if (node := fleet.get(row.node_id)) else row.full.node_name for row in rows]
    first = [row.full for row in nsmallest(_FIRST, rows, lambda row: (row.group, row.index))]
    return AllocationChange(what=what, node_names=names, first=first)


def _nodes(
    before: Snapshot, after: Snapshot, written: Iterable[str], busy: Iterable[str]
) -> Iterator[NodeChange]:
    earlier = {each.id: each for each in before.find_nodes("id", [*written])}
    for node in filter(None, map(after.fleet.get, dict.fromkeys([*earlier, *busy]))):
        if node.drain or node.id in earlier:
            left = len(after.holders([node.id])) if node.drain else 0
            yield NodeChange(before=earlier.get(node.id, node), after=node, left=left)
