"""The part of a snapshot that reads allocations' rows for the schedulers and the applier."""

from collections.abc import Collection
from operator import attrgetter

import sqlalchemy as sa

from ...structs import Job
from ...structs.alloc import Phase
from ...structs.frozen import EMPTY
from ..db import schema as s
from ..db.link import among, matching
from ..view import LARGEST_MEMO, SELECT_ALLOCS, View
from .rows import AllocRow

JobKey = tuple[str, str]
ROWS_READ = "allocations by ID"
"""In the memo. It only grows, and whoever writes or deletes an allocation drops it."""

_JOB_ALLOCS = SELECT_ALLOCS.where(matching(s.allocs, "namespace", "job_id"))
_ALLOCS_BY_ID = SELECT_ALLOCS.where(among(s.allocs.c.id))
_ALLOCS_BY_SEQ = SELECT_ALLOCS.where(among(s.allocs.c.seq))
_HELD_SPECS = (
    sa.select(sa.func.min(s.allocs.c.seq), s.allocs.c.spec)
    .where(among(s.allocs.c.node_key), s.IS_HOLDING)
    .group_by(s.allocs.c.spec)
)
_HOLDERS = SELECT_ALLOCS.where(
    among(s.allocs.c.node_key),
    s.IS_HOLDING,
    # The sum keeps SQLite on the index of nodes, and off that of priorities.
    s.allocs.c.priority + 0 <= sa.bindparam("the_priority"),
)
_LOWEST_PRIORITY = sa.select(sa.func.min(s.allocs.c.priority)).where(s.IS_HOLDING)
_RELEASING = SELECT_ALLOCS.where(
    among(s.allocs.c.node_key), s.allocs.c.phase == int(Phase.RELEASING)
)


class AllocReads(View):
    def never_placed(self, key: JobKey) -> bool:
        """True only if the memo knows that the job has no allocations."""
        return (AllocRow, key) in self.memo

    def job_rows(self, key: JobKey) -> list[AllocRow]:
        if self.never_placed(key):
            return []
        return self.alloc_rows(self.link.rows(_JOB_ALLOCS, namespace=key[0], job_id=key[1]))

    def rows_by_id(self, ids: Collection[str]) -> dict[str, AllocRow]:
        known: dict[str, AllocRow] = self.memo.get(ROWS_READ, EMPTY)
        unread = [key for key in ids if key not in known] if known else ids
        rows = self.alloc_rows(self.link.rows_among(_ALLOCS_BY_ID, unread))
        if len(unread) < len(ids):
            rows = sorted([*rows, *(known[k] for k in ids if k in known)], key=attrgetter("seq"))
        return {row.id: row for row in rows}

    def rows_by_seq(self, seqs: Collection[int]) -> list[AllocRow]:
        """They are kept until an allocation is next written, as the applier will want them too."""
        rows = self.alloc_rows(self.link.rows_among(_ALLOCS_BY_SEQ, seqs))
        if len(known := self.memo.setdefault(ROWS_READ, {})) < LARGEST_MEMO:
            known.update({row.id: row for row in rows})
        return rows

    def versions_on(self, node_ids: Collection[str]) -> list[Job]:
        """Those that hold room on these nodes, by their oldest allocation there."""
        refs = dict.fromkeys(
            [ref for _, ref in sorted(self.link.rows_among(_HELD_SPECS, s.node_keys(node_ids)))]
        )
        return [*map(self.specs(refs).__getitem__, refs)]

    def holders(self, node_ids: Collection[str], max_priority: int = 2**31) -> list[AllocRow]:
        """The allocations whose room on these nodes is booked or releasing."""
        return self.alloc_rows(
            self.link.rows_among(_HOLDERS, s.node_keys(node_ids), priority=max_priority)
        )

    def lowest_priority(self) -> int | None:
        """Among all the allocations that hold room."""
        return self.link.value(_LOWEST_PRIORITY)

    def releasing(self, node_ids: Collection[str]) -> list[AllocRow]:
        return self.alloc_rows(self.link.rows_among(_RELEASING, s.node_keys(node_ids)))
