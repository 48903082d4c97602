"""Why a job's allocations are where they are, or are nowhere. `str()` gives the words."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

import attrs

from . import names
from .names import MYPY
from .queues import Reservation
from .waiting import Reason, Waiting

if MYPY:
    Outlook = names.OutlookName


class Outlook(StrEnum):
    """The prospects of one more allocation."""

    FITS = "fits"
    FULL = "full"
    UNAVAILABLE = "unavailable"
    NEVER = "never"

    @property
    def words(self) -> str:
        return _WORDS[self]


_NAMED = 20
_WORDS = {
    Outlook.FITS: "fits",
    Outlook.FULL: "full now",
    Outlook.UNAVAILABLE: "no suitable node is ready",
    Outlook.NEVER: "could never fit",
}


@attrs.frozen(kw_only=True)
class Finding:
    """One rule, on one node. A `lasting` refusal would stand even if the node were empty."""

    rule: str
    """As the placement metrics name it."""
    title: str
    """The kind of rule, in a word or two: `constraint`, `memory`, `devices`."""
    wanted: str
    found: str
    fits: bool
    lasting: bool

    def __str__(self) -> str:
        return f"{self.title}: wants {self.wanted}; found {self.found}"


@attrs.frozen(kw_only=True)
class NodeReport:
    """Every rule's finding on one node."""

    node_id: str
    node_name: str
    outlook: Outlook
    live: int
    """How many of the group's allocations it has. The findings are about one more."""
    findings: Sequence[Finding]


@attrs.frozen(kw_only=True)
class Refusal:
    """The nodes that one rule turned away, with what it found on the closest of them."""

    outlook: Outlook
    nodes: int
    closest: str
    finding: Finding

    def __str__(self) -> str:
        finding, one = self.finding, self.nodes == 1
        state = {Outlook.FULL: "full now", Outlook.UNAVAILABLE: "not ready"}.get(self.outlook)
        verdict = f"{'is' if one else 'are'} {state}" if state else self.outlook.words
        where = f"{self.closest} has" if one else f"the closest, {self.closest}, has"
        return (
            f"{self.nodes:,} node{'' if one else 's'} {verdict} ({finding.title}): "
            f"wants {finding.wanted}; {where} {finding.found}"
        )


@attrs.frozen(kw_only=True)
class RankedNode:
    """A node that has room, with its scores."""

    node_id: str
    node_name: str
    scores: Mapping[str, float]


@attrs.frozen(kw_only=True)
class GroupExplanation:
    """With `unplaced` above 0 it explains the first failure; otherwise, one more allocation."""

    group: str
    live: int
    """How many of its allocations are not terminal."""
    placeable: int
    """How many more an evaluation would place now."""
    unplaced: int
    """How many would be left waiting."""
    outlook: Outlook
    """`fits`, `full`, `unavailable` or `never`."""
    nodes: int
    notes: Sequence[str] = ()
    """What else keeps the group below its count, such as a failure that awaits its retry."""
    refusals: Sequence[Refusal] = ()
    nearest_miss: NodeReport | None = None
    best: Sequence[RankedNode] = ()
    node: NodeReport | None = None
    """The node that was asked about."""

    def __str__(self) -> str:
        lines = [self._heading(), *(f"  {each}" for each in self.notes)]
        if not self.nodes:
            lines.append("  there are no nodes; start an agent, register some, or use an array")
        if self.node:
            lines += _node_lines("node", self.node, self.node.findings)
        elif self.unplaced or self._runs_nowhere:
            lines += [f"  {each}" for each in self.refusals]
            if miss := self.nearest_miss:
                failed = [each for each in miss.findings if not each.fits]
                told = [each.finding for each in self.refusals if each.closest == miss.node_name]
                lines += _node_lines("nearest miss:", miss, [] if failed == told else failed)
        elif self.best:
            ranked = (f"{n.node_name} ({n.scores['normalized-score']:.3f})" for n in self.best)
            lines.append(f"  the best nodes for one more: {', '.join(ranked)}")
        elif self.refusals:
            lines += ["  where no more would go:", *(f"    {each}" for each in self.refusals)]
        return "\n".join(lines)

    @property
    def _runs_nowhere(self) -> bool:
        return not (self.live or self.placeable or self.notes) and self.outlook is not Outlook.FITS

    def _heading(self) -> str:
        parts = [f"{self.live:,} placed"]
        parts += [f"{self.placeable:,} more would be placed now"] * bool(self.placeable)
        if self.unplaced:
            parts.append(f"{self.unplaced:,} cannot be placed ({self.outlook.words})")
        elif self._runs_nowhere:
            parts.append(f"and no node can take one ({self.outlook.words})")
        elif not self.notes:
            parts.append("none is waiting")
        return f'group "{self.group}": {", ".join(parts)}'


@attrs.frozen(kw_only=True)
class Victim:
    """An allocation that would make way."""

    alloc_id: str
    name: str
    namespace: str
    job_id: str
    queue: str
    node_name: str
    cause: str
    moved_to: str = ""
    """For consolidation, the name of its new node."""

    def __str__(self) -> str:
        node = self.node_name
        where = f"from {node} to {self.moved_to}" if self.moved_to else f"on {node}"
        queue = f' of queue "{self.queue}"' if self.queue else ""
        return f"{self.name}{queue} {where} ({self.cause})"


@attrs.frozen(kw_only=True)
class Explanation:
    """Why a job is placed as it is, or waits."""

    namespace: str
    job_id: str
    note: str = ""
    """Why the job wants nothing placed, if that is so."""
    groups: Sequence[GroupExplanation] = ()
    """One for each of the job's groups."""
    waiting: Waiting | None = None
    """What its gang, topology or queue has to say."""
    victims: Sequence[Victim] = ()
    """What an evaluation would evict or move now."""
    reservation: Reservation | None = None
    """If it holds one."""

    def group(self, name: str) -> GroupExplanation:
        """Return that of one group, by name."""
        return {each.group: each for each in self.groups}[name]

    def __str__(self) -> str:
        lines = [self.note, f"waiting, {self.waiting}" if self.waiting else ""]
        if self.reservation:
            count, start = len(self.reservation.node_ids), self.reservation.expected_start
            when = f", and it should start by {start:%Y-%m-%d %H:%M:%S %Z}" if start else ""
            nodes = "node is" if count == 1 else "nodes are"
            lines.append(f"{count:,} {nodes} reserved for it{when}")
        lines += (_group_words(each, self.waiting) for each in self.groups)
        if self.victims:
            lines += ["to make room, these would go:", *(f"  {v}" for v in self.victims[:_NAMED])]
        if (more := len(self.victims) - _NAMED) > 0:
            lines.append(f"  and {more:,} more")
        return "\n".join(filter(None, lines))


def _group_words(group: GroupExplanation, waiting: Waiting | None) -> str:
    """Describe a group. Its outlook is one allocation's, and knows no gang or queue."""
    hopeless = waiting and (waiting.is_bound or waiting.reason is Reason.NEVER_FITS)
    misleads = group.outlook is Outlook.FITS or (group.outlook is Outlook.FULL and hopeless)
    if not (waiting and (misleads or waiting.reason is Reason.BOOTING)):
        return str(group)
    now = f"{group.placeable:,} more would be placed now, " if group.placeable else ""
    is_uncounted = waiting.is_withheld and not group.unplaced
    rest = "no more for now" if is_uncounted else f"{group.unplaced:,} waiting"
    heading = f'group "{group.group}": {group.live:,} placed, {now}{rest}'
    asked = _node_lines("node", group.node, group.node.findings) if group.node else []
    return "\n".join([heading, *(f"  {each}" for each in group.notes), *asked])


def _node_lines(label: str, report: NodeReport, findings: Sequence[Finding]) -> list[str]:
    outlook = "not ready" if report.outlook is Outlook.UNAVAILABLE else report.outlook.words
    marked = [f"    {'ok' if each.fits else 'NO'}  {each}" for each in findings]
    has = f"has {report.live} already; for another: " if report.live else ""
    return [f"  {label} {report.node_name} ({has}{outlook})", *marked]
