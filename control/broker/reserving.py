"""Which job holds a pool's reservation."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from itertools import starmap

import attrs

from ...scheduler.placement.units import UnitRun
from ...scheduler.queues.equivalence import Entry, Line, Want
from ...scheduler.queues.pending import Roster
from ...scheduler.queues.pool import Claim, Contest
from ...state.tables.settings import delete_setting, save_setting
from ...state.transaction import Transaction
from ...structs import NEVER, Reservation

_RESERVE_AFTER = timedelta(minutes=15)
_FRESH_FOR = timedelta(minutes=1)
"""Choosing nodes reads all their work, so an answer stands this long unless a node changes."""


class Reserving:
    def __init__(
        self, contest: Contest, roster: Roster, run_of: Callable[[Entry], UnitRun]
    ) -> None:
        self._contest, self._roster, self._run_of = contest, roster, run_of

    def _patience(self, line: Line) -> timedelta:
        span = self._contest.books.accounts[line.queue].inherited("reserve_after")
        return _RESERVE_AFTER if span is None else span

    def _claim(self, want: Want, line: Line) -> Claim | None:
        """If the unit could hold a reservation, once it has waited long enough."""
        contest, entry = self._contest, want.entry
        if not line.could_fit or self._patience(line) >= NEVER:
            return None
        if line.replaces:
            run = self._run_of(entry)
            if not run.has_want(want.group):
                return None
            claim = run.claim(contest, want.group)
        else:
            claim = contest.claim(entry.job, entry.setbacks, line.charge)
        in_share = all(ask <= share for ask, share in zip(claim.ask, claim.leaf.share, strict=True))
        return claim if in_share and not contest.books.refusal(claim.net) else None

    def _qualifying(self, held: Reservation) -> list[tuple[Want, Line]]:
        """The units of the job that holds it, for any of which it may stand."""
        entry = self._roster.entries.get(held.job_key)
        if entry is None or entry.job.job_modify_index != held.job_modify_index:
            return []
        return [each for each in entry.wants if self._claim(*each)]

    def has_lapsed(self) -> bool:
        held = self._contest.reservation
        return held is not None and not self._qualifying(held)

    def choose(self, lines: Sequence[Line]) -> Reservation | None:
        """Call it when nothing can be placed. The stored one is returned if it still stands."""
        if (held := self._contest.reservation) and (units := self._qualifying(held)):
            if any(self._is_fresh(line) for _, line in units):
                return held
            found = next(filter(None, starmap(self._reserve, units)), None)
            indexes = {"create_index": held.create_index, "modify_index": held.modify_index}
            return found and attrs.evolve(found, **indexes)
        for want, line in self._starving(lines):
            if self._is_fresh(line):
                self._contest.look_again(self._contest.now + _FRESH_FOR)
            elif found := self._reserve(want, line):
                line.reserved_on = None
                return found
        return None

    def _is_fresh(self, line: Line) -> bool:
        contest = self._contest
        if line.reserved_on is None:
            return False
        nodes_index, time, held = line.reserved_on
        unchanged = (nodes_index, held) == (contest.view.head["nodes_index"], contest.reservation)
        return unchanged and time <= contest.now < time + _FRESH_FOR

    def _reserve(self, want: Want, line: Line) -> Reservation | None:
        contest, run = self._contest, self._run_of(want.entry)
        line.reserved_on = contest.view.head["nodes_index"], contest.now, contest.reservation
        return run.reserve(contest, want.group) if run.has_want(want.group) else None

    def _starving(self, lines: Sequence[Line]) -> list[tuple[Want, Line]]:
        """The one that has waited longest first."""
        found = []
        for line in lines:
            if self._claim(line.wants[0], line):
                want = min(line.wants, key=lambda each: each.entry.since)
                if (due := want.entry.since + self._patience(line)) <= self._contest.now:
                    found.append((want, line))
                else:
                    self._contest.look_again(due)
        return sorted(found, key=lambda each: (each[0].entry.since, each[0].order))


def save_reservations(tx: Transaction, by_pool: Mapping[str, Reservation | None]) -> None:
    for pool, chosen in by_pool.items():
        if chosen:
            save_setting(tx, chosen)
        elif stored := tx.find_setting(Reservation, pool):
            delete_setting(tx, stored)
