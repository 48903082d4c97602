"""A pass: the queued jobs of each pool, served in order, stage by stage.

Like a `Round`, one `Pass` holds the plans that can be made on one snapshot. A pass that has more
to do goes on in the next.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from datetime import datetime
from operator import le

from ...scheduler.placement.units import Served, UnitRun
from ...scheduler.queues.equivalence import SPOKEN_FOR, Entry, Line, Want, gist
from ...scheduler.queues.order import Order
from ...scheduler.queues.pending import Roster
from ...scheduler.queues.pool import Contest, Stage, most_telling
from ...scheduler.reconcile.gangs import CORE
from ...state.columns.table import Ledger
from ...state.snapshot import Snapshot
from ...state.tables.alloc_reads import JobKey
from ...state.tables.allocs import shifted
from ...structs import Evaluation, Plan, Reservation, StoreError, Waiting
from ...structs.alloc import Phase
from ...structs.frozen import amended
from ..simulated import is_playing
from .batch import MOST_ALLOCS, MOST_EVALS
from .reserving import Reserving
from .worker import Worker, changes_nothing


class _Enough(Exception):
    """The next step needs to see the plans so far committed."""


class Pass:
    def __init__(
        self, worker: Worker, snapshot: Snapshot, now: datetime, horizon: int, *, reserves: bool
    ) -> None:
        """Evaluations that came after the index `horizon` are left to the next pass.

        Unless it `reserves`, it leaves the reservations as they are.
        """
        self._worker, self._now, self._horizon, self._reserves = worker, now, horizon, reserves
        self._ledger = Ledger(snapshot.table)
        self._view = snapshot.with_table(self._ledger.table)
        self._context = worker.bare_context(self._view, now)
        self._runs: dict[JobKey, UnitRun] = {}
        self._active: dict[JobKey, int] = {}
        """The runs that have placed something, each with its place among the plans."""
        self._freed_by, self._allocs = -1, 0
        self._victims: set[JobKey] = set()
        self._claims_volumes: JobKey | None = None
        """Runs do not see each other's claims, so only one may make any."""
        self._last_served: Line | None = None
        self._at: Evaluation | None = None
        self.batches: list[list[Plan]] = []
        """The plans in order. Those of one batch can share an operation."""
        self.reservations: dict[str, Reservation | None] = {}
        """By pool, those to store or to end."""
        self.again_at: datetime | None = None
        self.left_some = False
        """Whether anything came after the horizon."""
        try:
            self._plan()
        except StoreError:
            raise
        except Exception as error:
            if self._at is None:
                raise
            self.batches = [[worker.crashed(worker.context(snapshot, self._at, now), error)]]
        self.plans = [plan for batch in self.batches for plan in batch]

    def _plan(self) -> None:
        with ExitStack() as borrowed:
            self._roster = borrowed.enter_context(
                self._context.shelf.lend(Roster, self._view.index)
            )
            self._roster.catch_up(self._context)
            self.again_at = min(self._roster.asleep.values(), default=None)
            if not (self._review() or self._serve_stray()):
                pools = {line.pool for line in self._roster.lines.values()}
                for pool in sorted(pools.union(self._view.named(Reservation))):
                    if not (self.batches or self.reservations):
                        self._serve_pool(Contest(self._context, pool, borrowed))

    def _admits(self, evaluation: Evaluation) -> bool:
        admitted = evaluation.create_index <= self._horizon or evaluation.status == "blocked"
        self.left_some |= not admitted
        return admitted

    def _run(self, entry: Entry) -> UnitRun:
        self._at = entry.evaluation
        if run := self._runs.get(entry.job.key):
            run.draft.floor.rebase()
            return run
        context = self._worker.context(self._view, entry.evaluation, self._now, entry.job)
        return self._runs.setdefault(entry.job.key, UnitRun(context))

    def _review(self) -> bool:
        """Learn what jobs with a past want. What they stop or update goes in first."""
        for entry in [e for e in self._roster.unreviewed.values() if self._admits(e.evaluation)]:
            run = self._run(entry)
            if run.wants() and not run.draft.changes_stored:
                self._roster.list(self._context, entry, run.lacking, run.needed)
                continue
            self.batches.append([run.pause() if run.wants() else run.close(None)])
            if len(self.batches) >= MOST_EVALS:
                break
        return bool(self.batches)

    def _serve_stray(self) -> bool:
        strays = filter(self._admits, self._roster.strays.values())
        for evaluation in sorted(strays, key=lambda each: (-each.priority, each.create_index)):
            plan = self._worker.propose(self._worker.context(self._view, evaluation, self._now))
            if not changes_nothing(evaluation, plan):
                self.batches.append([plan])
                return True
        return False

    def _serve_pool(self, contest: Contest) -> None:
        self._at = None
        contest.divide(lines := self._roster.lines_of(contest.books.pool))
        reasons: dict[Line, list[Waiting]] = {line: [] for line in lines}
        reserving = Reserving(contest, self._roster, self._run)
        if self._reserves and reserving.has_lapsed():
            self.reservations[contest.books.pool] = None
            return
        for stage in Stage:
            self._stage(contest, stage, reasons)
            if self._active:
                self._end_runs()
                return
        if self._reserves and (chosen := reserving.choose(lines)) != contest.reservation:
            self.reservations[contest.books.pool] = chosen
        else:
            self.batches = _batched([*self._closing_plans(contest, reasons)])
        if contest.again_at:
            self.again_at = min(contest.again_at, self.again_at or contest.again_at)

    def _stage(self, contest: Contest, stage: Stage, reasons: dict[Line, list[Waiting]]) -> None:
        if not contest.needs(stage, reasons):
            return

        def admits(want: Want) -> bool:
            in_turn = stage is not Stage.RESERVED or contest.is_holder(want.entry.job)
            return in_turn and self._admits(want.entry.evaluation)

        lines = [line for line in reasons if line.could_fit or self._has_older_work(line)]
        if stage is Stage.RECLAIM:
            lines = [line for line in lines if not self._is_beyond_share(contest, line, reasons)]
        order = Order(contest.books, lines, admits)
        try:
            while head := order.head():
                want, line = head
                if refusal := self._serve(contest, stage, want, line):
                    reasons[line].append(refusal)
                    order.drop(line)
                elif not self._runs[want.entry.job.key].has_want(want.group):
                    order.advance(line)
        except _Enough:
            pass

    def _has_older_work(self, line: Line) -> bool:
        """Whether a job whose version never fits has an earlier one to repair that could."""
        entry, group = line.wants[0].entry, line.wants[0].group
        if not (line.replaces and self._admits(entry.evaluation)):
            return False
        return (run := self._run(entry)).has_want(group) and run.could_ever_fit(group)

    def _is_beyond_share(
        self, contest: Contest, line: Line, reasons: dict[Line, list[Waiting]]
    ) -> bool:
        """Then it cannot reclaim whatever else happens, and need not be ranked at every step."""
        entry, share = line.wants[0].entry, contest.books.accounts[line.queue].share
        if line.replaces or all(map(le, line.charge, share)):
            return False
        claim = contest.claim(entry.job, entry.setbacks, line.charge)
        if refusal := contest.refusal(claim, Stage.RECLAIM):
            reasons[line].append(refusal)
        return refusal is not None

    def _serve(self, contest: Contest, stage: Stage, want: Want, line: Line) -> Waiting | None:
        """Try to place one unit."""
        entry, job = want.entry, want.entry.job
        # This spares a run for a unit that must fail, which is unlikely just after its equal.
        if not (line.replaces or line is self._last_served):
            claim = contest.claim(job, entry.setbacks, line.charge)
            if refusal := contest.refusal(claim, stage):
                return refusal
        # A plan may not count on room that a later one frees, nor on allocations that have gone.
        if job.key in self._victims or self._active.get(job.key, self._freed_by) < self._freed_by:
            raise _Enough
        if any(group.volumes for group in job.groups):
            if self._claims_volumes not in (None, job.key) and self._claims_volumes in self._active:
                raise _Enough
            self._claims_volumes = job.key
        if not self._view.has_read(job.key):
            self._read_ahead(line.following(want, min(MOST_EVALS, 2 * len(self._active) + 2)))
        run = self._run(entry)
        is_behind = job.key not in self._active and run.draft.changes_stored
        if is_behind or not run.has_want(want.group):
            self._active.setdefault(job.key, len(self._active))
            raise _Enough  # its evaluation was out of date, and is put right
        shares = len(line.wants) > 1 and stage is not Stage.CONSOLIDATE
        alike = line if shares else None
        served = run.serve(contest, want.group, stage, self._active, alike, on_ledger=True)
        if served is None:
            raise _Enough
        if isinstance(served, Waiting):
            return served
        self._book(job.key, served)
        self._last_served = line
        is_full = len(self._active) >= MOST_EVALS or self._allocs >= MOST_ALLOCS
        grows = want.group == CORE and run.wants()
        if is_full or grows or stage is Stage.CONSOLIDATE or contest.is_holder(job):
            raise _Enough
        return None

    def _read_ahead(self, entries: Sequence[Entry]) -> None:
        """What their runs, and then the applier, would read one by one."""
        for entry in entries:
            self._view.remember_spec(*entry.spec)
        self._view.read_ahead([entry.job.key for entry in entries])

    def _book(self, key: JobKey, served: Served) -> None:
        place = self._active.setdefault(key, len(self._active))
        self._allocs += len(served.placed) + len(served.removed)
        table, changed = self._ledger.table, {}
        for stored in served.removed:
            self._freed_by = place
            if stored.job.key != key:
                self._victims.add(stored.job.key)
                self._view.remember_spec(stored.spec, stored.job)
            if (row := table.fleet.rows.get(stored.node_id)) is not None:
                use = shifted(
                    changed.get(row) or table.usage[row], stored.footprint, Phase.BOOKED, -1
                )
                stops_at_once = is_playing(table.fleet.nodes[row])
                changed[row] = (
                    use if stops_at_once else shifted(use, stored.footprint, Phase.RELEASING, 1)
                )
        self._ledger.book(served.placed, changed)

    def _end_runs(self) -> None:
        plans = []
        for key in self._active:
            run = self._runs[key]
            self._at = run.context.evaluation
            plans.append(run.pause() if run.wants() else run.close(None))
        self.batches = _batched(plans)

    def _closing_plans(
        self, contest: Contest, reasons: dict[Line, list[Waiting]]
    ) -> Iterator[Plan]:
        """Once nothing can be placed: for each evaluation that is new, or has another reason."""
        left = MOST_EVALS
        for line, found in reasons.items():
            first = line.wants[0]
            if line.could_fit and not found:
                continue  # all of it came after the horizon
            if line.could_fit and not (line.varies or line.replaces):
                waiting = most_telling(found)
            else:
                waiting = self._run(first.entry).why_not(first.group, found, contest)
            told = gist(waiting)
            if line.told[told] + line.told[SPOKEN_FOR] == len(line.wants):
                continue
            for want in line.wants:
                if want.told not in (told, SPOKEN_FOR) and self._admits(want.entry.evaluation):
                    yield self._closed(want.entry, waiting)
                    if not (left := left - 1):
                        return

    def _closed(self, entry: Entry, waiting: Waiting) -> Plan:
        evaluation = entry.evaluation
        if evaluation.status != "blocked" or (known := evaluation.waiting) is None:
            return self._run(entry).close(waiting)
        waiting = amended(waiting, since=known.since, needed=known.needed)
        evaluation = amended(evaluation, waiting=waiting, wait_until=None)
        return Plan(evaluation=evaluation, job=entry.job, snapshot_index=self._view.index)


def _batched(plans: Sequence[Plan]) -> list[list[Plan]]:
    """A plan that moves a deployment on is applied alone."""
    batches: list[list[Plan]] = [[]]
    for plan in plans:
        if plan.deployment or plan.evaluation.deployment_id:
            batches += [[plan], []]
        else:
            batches[-1].append(plan)
    return [each for each in batches if each]
