"""A job's allocations in brief: enough to tell which of them are worth reading."""

from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from ...structs import Job
from ..columns.fleet import Fleet, Ints, per_fleet
from ..db import schema as s
from ..db.link import matching
from ..view import View
from .alloc_reads import UNPLACED
from .jobs import JOB_ROWS
from .rows import DEPLOYED, HEALTHY

MARKED, TERMINAL = -1, -2
_BREAK = "\n"
_IS_UNMARKED = sa.and_(
    matching(s.allocs, "spec"),
    s.allocs.c.flags.in_([0, DEPLOYED, DEPLOYED | HEALTHY, HEALTHY]),
    s.allocs.c.client_status != "unknown",
)
_STATE = sa.case((~s.IS_BOOKED, TERMINAL), (_IS_UNMARKED, s.allocs.c.flags), else_=MARKED)
_NUMBERS = (s.allocs.c.seq, _STATE, s.allocs.c.node_key)
_COLUMNS = (s.allocs.c.name, *(sa.cast(each, sa.Text) for each in _NUMBERS))
# One row of long texts, since the driver takes longer over each row than the database does.
_JOINED = sa.select(
    sa.func.count(), *(sa.func.aggregate_strings(each, _BREAK) for each in _COLUMNS)
).where(matching(s.allocs, "namespace", "job_id"))


class AllocColumns(NamedTuple):
    """A job's allocations as columns: each field has an entry for each, in one order."""

    seqs: Ints
    states: Ints
    """The flags of one that is live, of this version and untroubled; or MARKED, or TERMINAL."""
    names: list[str]
    """Without the job's prefix, as in `group[2]`."""
    node_rows: Ints
    """-1 for a node that is gone."""


_NO_INTS = np.empty(0, np.int64)
_NONE = AllocColumns(_NO_INTS, _NO_INTS, [], _NO_INTS)


def alloc_columns(view: View, job: Job, prefix: str) -> AllocColumns | None:
    """Read a job's allocations. None for a version not stored, or a name without the prefix."""
    if job.key in UNPLACED.entries(view):
        return _NONE
    row = JOB_ROWS.get(view, job.key)
    if row is None or view.spec(row.spec).job_modify_index != job.job_modify_index:
        return None
    the = {"namespace": job.namespace, "job_id": job.id, "spec": row.spec}
    ((count, names, seqs, states, node_keys),) = view.link.rows(_JOINED, **the)
    if not count:
        return _NONE
    # A line break in a name would put the fields out of step.
    if names.count(_BREAK) >= count:
        return None
    if len(tails := f"{_BREAK}{names}".split(_BREAK + prefix)[1:]) < count:
        return None
    node_rows = _rows_of(view.fleet, _numbers(node_keys))
    return AllocColumns(_numbers(seqs), _numbers(states), tails, node_rows)


def _rows_of(fleet: Fleet, keys: Ints) -> Ints:
    known, rows = _by_key(fleet)
    at = np.searchsorted(known[:-1], keys)
    return np.where(known[at] == keys, rows[at], -1)


@per_fleet
def _by_key(fleet: Fleet) -> tuple[Ints, Ints]:
    """Sort the nodes' keys, with their rows. A last entry is for a key beyond them all."""
    keys = np.array(s.node_keys(fleet.rows), np.int64)
    rows = np.argsort(keys)
    return np.append(keys[rows], 0), np.append(rows, -1)


def _numbers(text: str) -> Ints:
    return np.fromstring(text, np.int64, sep=_BREAK)
