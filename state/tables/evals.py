"""Evaluations: reading and writing them, and finding those whose time has come."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from math import inf

import sqlalchemy as sa

from ...structs import Evaluation
from ...structs.codec.packing import pack, unpack
from ...structs.evaluation import EvalStatus
from ...structs.frozen import amended
from ...structs.names import EvalStatusName
from ..db import schema as s
from ..db.link import Row, among, matching
from ..times import from_column, to_column
from ..view import RowCache, View, WritableView
from .alloc_reads import JobKey
from .queries import first, found, narrowed, rows_of_jobs, text, values
from .queued import PENDING_JOBS, note_jobs
from .waiting import save_waits

_MOST_KEPT, _MOST_READY = 8, 128
IS_OPEN = sa.or_(s.evals.c.status == "pending", s.evals.c.status == "blocked")
_ALL = sa.select(s.evals.c.body).order_by(s.evals.c.seq)
_ONE = _ALL.where(matching(s.evals, "id"))
_OPEN = _ALL.where(matching(s.evals, "namespace", "job_id"), IS_OPEN)
_OPEN_AMONG = sa.select(s.evals.c.seq, s.evals.c.body).where(
    matching(s.evals, "namespace"), among(s.evals.c.job_id), IS_OPEN
)
_DUE = (
    sa.select(*s.evals.c["namespace", "job_id", "id", "body"])
    .where(s.evals.c.due_at <= sa.bindparam("the_now"))
    .order_by(s.evals.c.priority.desc(), s.evals.c.seq)
    .limit(sa.bindparam("the_limit"))
)
_ALL_DUE = (
    sa.select(*s.evals.c["id", "priority", "namespace", "job_id"])
    .where(s.evals.c.due_at <= sa.bindparam("the_now"))
    .order_by(s.evals.c.priority.desc(), s.evals.c.seq)
)
_JOBS_OF = sa.select(*s.evals.c["id", "namespace", "job_id"]).where(among(s.evals.c.id))
_FIRST_DELAYED = sa.select(sa.func.min(s.evals.c.due_at)).where(s.evals.c.due_at > 0)
_SAVE = s.upsert(s.evals), tuple(s.evals.c.keys()[1:])
_DUE_AT = _SAVE[1].index("due_at")


def _read_open(view: View, key: JobKey) -> tuple[Evaluation, ...]:
    return tuple(values(view, _OPEN, Evaluation, namespace=key[0], job_id=key[1]))


OPEN_EVALS = RowCache(_read_open, 8192)
WRITTEN_EVALS = RowCache[str, Evaluation | None](
    lambda view, eval_id: first(view, _ONE, Evaluation, id=eval_id), 8192
)
"""By ID, those that this process has just stored."""


def read_open_ahead(view: View, keys: Iterable[JobKey]) -> None:
    """Cache the open evaluations of these jobs, in a few queries."""
    known = OPEN_EVALS.entries(view)
    opened: dict[JobKey, tuple[Evaluation, ...]] = {key: () for key in keys if key not in known}
    for _, body in sorted(rows_of_jobs(view, _OPEN_AMONG, opened)):
        evaluation = unpack(body, Evaluation)
        opened[evaluation.job_key] += (evaluation,)
    OPEN_EVALS.put(view, opened)


def find_evaluation(view: View, eval_id: str) -> Evaluation | None:
    """Return the evaluation with this ID, or None."""
    return WRITTEN_EVALS.entries(view).get(eval_id) or WRITTEN_EVALS.read(view, eval_id)


def get_evaluation(view: View, eval_id: str) -> Evaluation:
    """Return the evaluation with this ID."""
    return found(find_evaluation(view, text(eval_id)), "evaluation", eval_id)


def list_evaluations(
    view: View,
    job_id: str | None = None,
    *,
    namespace: str = "default",
    status: EvalStatus | EvalStatusName | None = None,
) -> list[Evaluation]:
    """List evaluations, oldest first."""
    status = status and EvalStatus(status)
    query, the = narrowed(_ALL, s.evals, namespace, job_id=job_id, status=status)
    return values(view, query, Evaluation, **the)


def _read_due(view: View, now: int, limit: int) -> list[Evaluation]:
    due, cached = [], OPEN_EVALS.entries(view)
    for namespace, job_id, eval_id, body in view.link.rows(_DUE, now=now, limit=limit):
        known = [each for each in cached.get((namespace, job_id), ()) if each.id == eval_id]
        due.append(known[0] if known else unpack(body, Evaluation))
    return due


_READY = RowCache[None, list[Evaluation]](lambda view, _: _read_due(view, 0, _MOST_READY))
"""The first of those that are due at any time, in the order of `due_evals`."""
_DELAYED_UNTIL = RowCache[None, int | None](lambda view, _: view.link.value(_FIRST_DELAYED))


def due_evals(view: View, now: datetime, limit: int) -> list[Evaluation]:
    """List the evaluations whose time has come: highest priority first, then oldest."""
    time, delayed_until = to_column(now), _DELAYED_UNTIL.get(view, None)
    if limit <= _MOST_READY and 0 <= time < (delayed_until or inf):
        return _READY.get(view, None)[:limit]
    return _read_due(view, time, limit)


def all_due(view: View, now: datetime) -> list[tuple[str, int, JobKey]]:
    """List the ID, the priority and the job of every one of those, in the same order."""
    if len(few := due_evals(view, now, _MOST_READY)) < _MOST_READY:
        return [(each.id, each.priority, each.job_key) for each in few]
    rows = view.link.rows(_ALL_DUE, now=to_column(now))
    return [
        (eval_id, priority, (namespace, job_id)) for eval_id, priority, namespace, job_id in rows
    ]


def jobs_of(view: View, eval_ids: Collection[str]) -> dict[str, JobKey]:
    """Say which job each of these evaluations is for."""
    return {row[0]: (row[1], row[2]) for row in view.link.rows_among(_JOBS_OF, eval_ids)}


def next_eval_due(view: View) -> datetime | None:
    """Return when the first evaluation outside any queue is due."""
    time = 0 if _READY.get(view, None) else _DELAYED_UNTIL.get(view, None)
    return None if time is None else from_column(time)


def _update_due(
    tx: WritableView, saved: Sequence[Evaluation], due_at: Sequence[int | None]
) -> None:
    """Keep the caches of what is due true, where that takes no query. Else drop them."""
    delayed = _DELAYED_UNTIL.entries(tx)
    if any(due_at) or delayed.get(None):
        delayed.clear()
    if (known := _READY.entries(tx).pop(None, None)) is None or len(known) == _MOST_READY:
        return
    ready = {each.id: each for each in known}
    for each, time in zip(saved, due_at, strict=True):
        if time is None or time > 0:
            ready.pop(each.id, None)
        elif each.create_index == tx.index and each.id not in ready:
            ready[each.id] = each
        else:
            return  # only the table knows its place among the others
    _READY.put(tx, {None: sorted(ready.values(), key=lambda each: -each.priority)[:_MOST_READY]})


def save_evals(tx: WritableView, evaluations: Iterable[Evaluation]) -> list[Evaluation]:
    """Store evaluations and what the blocked ones wait for, and return them with their indexes."""
    index, now = tx.index, tx.now
    stored = [
        amended(
            _dated(tx, each) if each.status is EvalStatus.BLOCKED else each,
            create_index=each.create_index or index,
            create_time=each.create_time or now,
            modify_index=index,
            modify_time=now,
            waits=each.waits if each.status is EvalStatus.BLOCKED else (),
        )
        for each in evaluations
    ]
    if not stored:
        return []
    rows = [_row(each, tx.time) for each in stored]
    tx.log("evaluation", {row[0]: row[-1] for row in rows})
    WRITTEN_EVALS.put(tx, {each.id: each for each in stored})
    _update_due(tx, stored, [row[_DUE_AT] for row in rows])
    tx.link.write_tuples(*_SAVE, rows)
    if unqueued := [each for each in stored if not each.queue]:
        save_waits(tx, unqueued, [each.id for each in unqueued if _may_have_waited(tx, each)])
    note_jobs(tx, PENDING_JOBS, [each.job_key for each in stored if each.queue])
    for each in stored:
        tx.tallies[each.job_key].evaluated = True
        _update_open(tx, each)
    return stored


def _dated(tx: WritableView, blocked: Evaluation) -> Evaluation:
    """Let a blocked evaluation take over the wait of the open ones that it follows."""
    if blocked.waiting_since:
        return blocked
    earlier = (each.began for each in (blocked, *OPEN_EVALS.get(tx, blocked.job_key)))
    return amended(blocked, waiting_since=min([*filter(None, earlier), tx.now]))


def _may_have_waited(tx: WritableView, evaluation: Evaluation) -> bool:
    if evaluation.create_index == tx.index:
        return False
    known = OPEN_EVALS.entries(tx).get(evaluation.job_key)
    return known is None or any(each.status is EvalStatus.BLOCKED for each in known)


def _update_open(tx: WritableView, saved: Evaluation) -> None:
    """Keep the cache of a job's open evaluations true, where that is quick. Else drop it."""
    cached = OPEN_EVALS.entries(tx)
    known = cached.pop(key := saved.job_key, None)
    if known is not None and len(known) < _MOST_KEPT:
        others = tuple([each for each in known if each.id != saved.id])
        if saved.terminal:
            cached[key] = others
        elif len(others) < len(known):
            cached[key] = tuple([saved if each.id == saved.id else each for each in known])
        elif saved.create_index == tx.index:
            cached[key] = (*others, saved)


def _row(evaluation: Evaluation, time: int) -> Row:
    status = str(evaluation.status)
    due_at = 0 if status == "pending" else None
    if evaluation.wait_until and not evaluation.terminal:
        due_at = to_column(evaluation.wait_until)
    queued = bool(evaluation.queue) and not evaluation.terminal
    return (
        *(evaluation.id, evaluation.namespace, evaluation.job_id, status, evaluation.priority),
        *(None if queued else due_at, evaluation.type.finishes, queued, time, pack(evaluation)),
    )
