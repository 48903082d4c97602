"""The operations for maintenance: booking windows, and taking single cards out of service."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import attrs

from ...state.tables.allocs import save_allocs
from ...state.tables.evals import save_evals
from ...structs import Node
from ...structs.evaluation import Trigger, evaluation_for
from ...structs.faults import Faults
from ...structs.frozen import EMPTY, amended
from ...structs.maintenance.cards import cards_in, find_card, marked, unmarked
from ...structs.node import CardMark, DrainWindow
from ...structs.syntax.dates import format_moment
from ...structs.validation.notes import validate_note
from ..watchers import node_events, windows
from .core import CoreOperations

_FURTHEST = timedelta(days=3660)


class MaintenanceOperations(CoreOperations):
    """Taking nodes and cards out of service for a time."""

    def book_window(
        self,
        nodes: Sequence[str],
        *,
        start: datetime | None = None,
        duration: timedelta | None = None,
        deadline: timedelta | None = timedelta(0),
        ignore_system_jobs: bool = False,
        meta: Mapping[str, str] = EMPTY,
    ) -> list[Node]:
        """Drain nodes from `start`, or from now, and open them again after `duration`.

        `nodes` are as for `match_nodes`. Until the start they take only work whose time limit ends
        before it. What is left is stopped `deadline` after it, or with None, is waited for.
        """
        validate_note(
            "the window",
            start=(start, datetime | None),
            duration=(duration, timedelta | None),
            deadline=(deadline, timedelta | None),
            ignore_system_jobs=(ignore_system_jobs, bool),
            meta=(meta, Mapping[str, str]),
        )
        with self._writing("drain") as (tx, new_id):
            _check_times(tx.now, start := start or tx.now, duration, deadline)
            window = DrainWindow(
                start=start,
                end=start + duration if duration else None,
                deadline=deadline and max(deadline, timedelta(0)),
                ignore_system_jobs=ignore_system_jobs,
                meta=meta,
            )
            found = (windows.advanced(tx, each) for each in self.match_nodes(nodes))
            booked = [windows.booked(tx, each, window) for each in found]
            return node_events.save_windows(tx, booked, new_id)

    def cancel_windows(self, nodes: Sequence[str]) -> list[Node]:
        """Call off all the windows of some nodes. One that only a window has closed opens again."""
        with self._writing("drain") as (tx, new_id):
            found, changed = self.match_nodes(nodes), []
            for node in (each for each in found if each.windows):
                for window in node.windows:
                    node = windows.without(tx, node, window)
                changed.append(node)
            stored = {each.id: each for each in node_events.save_windows(tx, changed, new_id)}
            return [stored.get(each.id, each) for each in found]

    def disable_device(
        self, node: str, card: str, *, message: str = "", evict: bool = False
    ) -> Node:
        """Hand out a card no more, until it is enabled. With `evict`, its holders are replaced.

        `card` is its ID, the start of that, or its PCI address.
        """
        validate_note("the card", card=(card, str), message=(message, str), evict=(evict, bool))
        with self._writing("eligibility") as (tx, new_id):
            key = find_card(found := tx.node(node), card)
            mark = found.disabled.get(key) or CardMark(since=tx.now)
            marks = {**found.disabled, key: attrs.evolve(mark, message=message or mark.message)}
            if (after := marked(unmarked(found), marks)) != found:
                (found,) = node_events.save(tx, [after], new_id)
            live = (row for row in tx.holders([found.id] if evict else ()) if not row.terminal)
            holders = {row.id: row for row in live if key in cards_in(row.footprint)}
            save_allocs(tx, [amended(row.full, migrate=True) for row in holders.values()], holders)
            jobs = {row.job.key: tx.find_job(row.job.key) or row.job for row in holders.values()}
            save_evals(tx, [evaluation_for(j, new_id(), Trigger.ALLOC_STOP) for j in jobs.values()])
            return found

    def enable_device(self, node: str, card: str) -> Node:
        """Undo `disable_device`. A card that its node calls unhealthy stays so."""
        validate_note("the card", card=(card, str))
        with self._writing("eligibility") as (tx, new_id):
            if (key := find_card(found := tx.node(node), card)) not in found.disabled:
                return found
            marks = {other: mark for other, mark in found.disabled.items() if other != key}
            return node_events.save(tx, [marked(unmarked(found), marks)], new_id)[0]


def _check_times(
    now: datetime, start: datetime, duration: timedelta | None, deadline: timedelta | None
) -> None:
    faults, most = Faults(), "must be within 10 years"
    if abs(start - now) > _FURTHEST:
        faults.add("start", most)
    elif start < now:
        faults.add("start", f"{format_moment(start)} is in the past; it is {format_moment(now)}")
    faults.refuse(duration is not None and duration <= timedelta(0), "duration", "must be above 0")
    faults.refuse(duration and duration > _FURTHEST, "duration", most)
    faults.refuse(deadline and deadline > _FURTHEST, "deadline", most)
    faults.raise_any("the window")
