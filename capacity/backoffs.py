"""When a bucket rests: after starts that fail, and after machines that keep dying."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from ..state.tables.capacity import BucketBackoff, BucketKey
from ..structs import ManagedNode
from .buckets import bucket_key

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
