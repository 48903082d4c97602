"""Writing evaluations, and finding those whose time has come."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from ...structs import EvalStatus, Evaluation
from ...structs.codec.packing import pack, unpack
from ...structs.frozen import amended
from ..db import schema as s
from ..snapshot import Snapshot
from ..transaction import Transaction
from .queued import PENDING_JOBS, note_jobs
from .waiting import save_waits

_MOST_KEPT = 8
_SAVE = s.upsert(s.evals), tuple(s.evals.c.keys()[1:])
_DUE = (
    sa.select(*(s.evals.c[name] for name in ("namespace", "job_id", "id", "body")))
    .where(s.evals.c.due_at <= sa.bindparam("the_now"))
    .order_by(s.evals.c.priority.desc(), s.evals.c.seq)
    .limit(sa.bindparam("the_limit"))
)
_NEXT_DUE = sa.select(sa.func.min(s.evals.c.due_at)).where(s.evals.c.due_at.is_not(None))


def save_evals(tx: Transaction, evaluations: Iterable[Evaluation]) -> list[Evaluation]:
    stored = [
        amended(
            each,
            create_index=each.create_index or tx.index,
            create_time=each.create_time or tx.now,
            modify_index=tx.index,
            modify_time=tx.now,
            waits=each.waits if each.status is EvalStatus.BLOCKED else (),
        )
        for each in evaluations
    ]
    rows = [_row(each, tx.time) for each in stored]
    tx.log("evaluation", {row[0]: row[-1] for row in rows})
    tx.link.write_tuples(*_SAVE, rows)
    if unqueued := [each for each in stored if not each.queue]:
        save_waits(tx, unqueued, [each.id for each in unqueued if _may_have_waited(tx, each)])
    note_jobs(tx, PENDING_JOBS, [each.job_key for each in stored if each.queue])
    for each in stored:
        tx.tallies[each.job_key].evaluated = True
        _update_open(tx, each)
    return stored


def _may_have_waited(tx: Transaction, evaluation: Evaluation) -> bool:
    if evaluation.create_index == tx.index:
        return False
    known = tx.memo.get((Evaluation, evaluation.job_key))
    return known is None or any(each.status is EvalStatus.BLOCKED for each in known)


def _update_open(tx: Transaction, saved: Evaluation) -> None:
    """Keep the memo of a job's open evaluations, where that is quick. Else it is read again."""
    known = tx.memo.pop(key := (Evaluation, saved.job_key), None)
    if known is not None and len(known) < _MOST_KEPT:
        others = tuple([each for each in known if each.id != saved.id])
        if saved.terminal:
            tx.memo[key] = others
        elif len(others) < len(known):
            tx.memo[key] = tuple([saved if each.id == saved.id else each for each in known])
        elif saved.create_index == tx.index:
            tx.memo[key] = (*others, saved)


def _row(evaluation: Evaluation, time: int) -> tuple[Any, ...]:
    status = str(evaluation.status)
    due_at = 0 if status == "pending" else None
    if evaluation.wait_until and not evaluation.terminal:
        due_at = s.to_column(evaluation.wait_until)
    in_line = bool(evaluation.queue) and not evaluation.terminal
    return (
        *(evaluation.id, evaluation.namespace, evaluation.job_id, status, evaluation.priority),
        *(None if in_line else due_at, evaluation.type.finishes, in_line, time, pack(evaluation)),
    )


def due_evals(snapshot: Snapshot, now: datetime, limit: int) -> list[Evaluation]:
    """Highest priority first, then oldest."""
    due = []
    for namespace, job_id, eval_id, body in snapshot.link.rows(
        _DUE, now=s.to_column(now), limit=limit
    ):
        known = [
            e for e in snapshot.memo.get((Evaluation, (namespace, job_id)), ()) if e.id == eval_id
        ]
        due.append(known[0] if known else unpack(body, Evaluation))
    return due


def next_eval_due(snapshot: Snapshot) -> datetime | None:
    due_at = snapshot.link.value(_NEXT_DUE)
    return None if due_at is None else s.from_column(due_at)
