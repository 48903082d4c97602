"""Who used what, and what became of the jobs that have been collected."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from ...state.reads import Reads
from ...state.tables.ledger.reads import Period, held_over_time, ledger_entries, usage_totals
from ...state.tables.queries import found, text
from ...state.times import to_column
from ...structs.faults import Faults
from ...structs.ledger import USAGE_KEYS, HeldSpan, LedgerEntry, PastJob, UsageKey, UsageTotal
from ...structs.queues import lineage
from ...structs.validation.typecheck import require_type

_FAR = 2**61
_MOST_SPANS = 10_000
_USUAL_PERIOD = timedelta(days=7)


class LedgerReads(Reads):
    """The reads of the ledger. A period has its `since` but not its `until`; both need a zone."""

    def usage(
        self,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        by: Sequence[UsageKey] = ("queue",),
    ) -> list[UsageTotal]:
        """Add up what allocations held in a period, live ones included, and sort it by its keys.

        `by` has any of `queue`, `user`, `namespace` and `model`. With none there is one total.
        """
        require_type(by, Sequence[str], "the list of keys")
        faults = Faults()
        for key in by:
            faults.one_of("by", key, USAGE_KEYS)
        faults.distinct("by", by, "the key")
        period = self._period(since, until, faults)
        with self._snapshot() as snapshot:
            return usage_totals(snapshot, period, by)

    def usage_over_time(
        self,
        queue: str,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        spans: int = 100,
    ) -> list[HeldSpan]:
        """Say what a queue and its descendants held on average, in each of a period's equal spans.

        By default the period ends now, and is a week long.
        """
        (faults := Faults()).between("spans", spans, 1, _MOST_SPANS)
        require_type(until, datetime | None, "the period's end")
        require_type(since, datetime | None, "the period's start")
        until = until or self._engine.clock.now()
        for name, time in {"since": since or until, "until": until}.items():
            faults.refuse(not 1000 <= time.year <= 9000, name, "must be in the years 1000 to 9000")
        faults.raise_any("the request for usage")
        period = self._period(since or until - _USUAL_PERIOD, until, faults)
        with self._snapshot() as snapshot:
            queues, top = snapshot.queue_tree().queues, snapshot.queue(queue)
            within = {name for name, each in queues.items() if top in lineage(queues, each)}
            return held_over_time(snapshot, period, within, min(spans, period.until - period.since))

    def ledger(
        self, *, since: datetime | None = None, until: datetime | None = None, namespace: str = "*"
    ) -> list[LedgerEntry]:
        """List the ledger's entries that reach into a period, live ones included, oldest first."""
        period = self._period(since, until, Faults())
        with self._snapshot() as snapshot:
            return ledger_entries(snapshot, period, namespace)

    def past_job(self, job_id: str, *, namespace: str = "default") -> PastJob:
        """Return what is kept of the last job of this ID that garbage collection removed."""
        with self._snapshot() as snapshot:
            past = snapshot.find_past_job((text(namespace), text(job_id)))
        return found(past, "collected job", job_id, namespace)

    def _period(self, since: datetime | None, until: datetime | None, faults: Faults) -> Period:
        """Check a period, and raise its faults with the others."""
        require_type(since, datetime | None, "the period's start")
        require_type(until, datetime | None, "the period's end")
        if since and until and until <= since:
            faults.add("until", f"must be after since, which is {since.isoformat()}")
        faults.raise_any("the request for usage")
        start, end = to_column(since) if since else -_FAR, to_column(until) if until else _FAR
        return Period(start, end, to_column(self._engine.clock.now()))
