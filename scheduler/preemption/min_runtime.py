"""What a job outside any queue may not preempt."""

from datetime import datetime

from ...state.tables.rows import AllocRow
from ...structs.queue_tree import lineage
from ..reconcile.gangs import ruling_version, split_gang
from ..state import State


def protected_until(view: State, row: AllocRow) -> datetime | None:
    """The end of a queued allocation's minimum runtime. An elastic extra has none."""
    queues = view.queue_tree().queues
    line = lineage(queues, queues[row.job.queue]) if row.job.queue in queues else []
    span = next((q.preempt_min_runtime for q in line if q.preempt_min_runtime is not None), None)
    if not span:
        return None
    live = [r for r in view.job_rows(row.job.key) if not r.terminal] if row.job.gang else [row]
    if not ruling_version(live).gang:
        return row.create_time + span
    core, _ = split_gang(view, live)
    is_member = any(each.id == row.id for each in core)
    return max(each.create_time for each in core) + span if is_member else None
