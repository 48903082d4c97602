"""The check of `exclusive_by`, `near` and `apart`: a group's own, and those of other jobs.

They treat an allocation as room does. One that is stopping counts, unless this plan stops it or
evicts on that node; the applier then has the new one wait for its end.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from ...state.columns.fleet import Mask
from ...state.tables.rows import AllocRow
from ...structs.neighbours import has_job_rules, neighbour_of
from ..interface import Verdict, passing
from ..plan.builder import PlanBuilder
from ..resources.ask import Ask
from .barriers import Barrier, BarrierKind, barriers_of, forms_in_force

_THEIRS = (BarrierKind.EXCLUDED, BarrierKind.SHUNNED)


class Neighbourhood:
    """Judges the nodes for one group by what else they hold, as the plan goes on."""

    def __init__(self, builder: PlanBuilder, ask: Ask) -> None:
        self._builder, self._job = builder, ask.job
        self.own = neighbour_of(ask.job, ask.group.name)
        self._judged_at: object = None
        self._judged: list[tuple[Barrier, Verdict]] = []
        self._narrowed: tuple[object, object, Mask] | None = None

    @classmethod
    def of(cls, builder: PlanBuilder, ask: Ask) -> "Neighbourhood | None":
        """Make one, unless no rule could bear on the group."""
        matters = builder.snapshot.has_binding_rules() or has_job_rules(ask.job)
        return cls(builder, ask) if matters else None

    def judged(self) -> Sequence[tuple[Barrier, Verdict]]:
        """List its own rules, and those of others that keep it from some node."""
        planned, evicts = self._builder.residents, self._builder.usage.evicts
        # The allocations of one version are never in each other's way.
        if (state := (planned.changes_beside(self._job), evicts)) != self._judged_at:
            self._judged_at, self._judged = state, self.judge(lambda each: evicts and each.is_local)
        return self._judged

    def judge(self, only_live: Callable[[Barrier], bool]) -> list[tuple[Barrier, Verdict]]:
        """Judge afresh. For the barriers that are `only_live`, what is stopping does not count."""
        residents, fleet, judged = self._builder.residents.after(), self._builder.fleet, []
        for barrier in barriers_of(self.own, forms_in_force(residents)):
            hosts = barrier.hosts(residents, live=only_live(barrier))
            if hosts or barrier.kind not in _THEIRS:
                fits = barrier.passing(residents, fleet, hosts)
                found = partial(barrier.found, residents, fleet)
                verdict = Verdict(barrier.kind.value, fits, barrier.wanted, found, lasting=False)
                judged.append((barrier, verdict))
        return judged

    def verdicts(self, *, evicting: bool = False) -> list[Verdict]:
        """Give the verdicts. If `evicting`, only those that evicting from a node cannot change."""
        return [verdict for each, verdict in self.judged() if not (evicting and each.is_local)]

    def narrow(self, rows: Mask) -> Mask:
        """Keep those of some nodes that pass every verdict. If all do, it is the same mask."""
        judged, known = self.judged(), self._narrowed
        if known is None or known[0] is not judged or known[1] is not rows:
            everywhere = self._builder.fleet.everywhere
            refusing = (each for _, each in judged if each.fits is not everywhere)
            known = self._narrowed = judged, rows, passing(rows, refusing)
        return known[2]

    def rivals(self, row: int) -> tuple[set[str], set[str]]:
        """Give the IDs of the allocations on a node that it may not join: live, and stopping."""
        builder, own = self._builder, self.own
        live, stopping = set[str](), set[str]()
        for alloc_id, each in builder.residents.after().on(builder.fleet.nodes[row].id).items():
            if own.clashes(each.neighbour):
                (live if each.is_live else stopping).add(alloc_id)
        return live, stopping

    def needs(self, rows: Iterable[AllocRow]) -> bool:
        """Say whether it must be near the job of any of these, which it therefore never evicts."""
        own = self.own
        return bool(own.near) and any(own.follows(neighbour_of(r.job, r.group)) for r in rows)

    def may_stay(self, stored: AllocRow, row: int) -> bool:
        """Say whether an allocation of an earlier version can take this one's meta and rules.

        It runs already, so it cannot wait for anything to end. Only a new `near` must be met.
        """
        was, fleet = neighbour_of(stored.job, stored.group), self._builder.fleet
        if was == self.own:
            return True
        residents = self._builder.residents.before()
        for barrier in barriers_of(self.own, forms_in_force(residents)):
            if barrier.kind is BarrierKind.NEAR:
                if not (barrier.selector in was.near or barrier.subjects(residents, fleet, row)):
                    return False
            elif any(e.source.id != stored.id for e in barrier.subjects(residents, fleet, row)):
                return False
        return True
