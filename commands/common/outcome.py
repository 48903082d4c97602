"""What a writing command did. It is read from the change log, and shown only once committed."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ...structs import EvalStatus, Evaluation, Explanation, Job, JobType, Outlook
from ..alloc import views as alloc_views
from ..node import device_views
from . import news, terminal, words

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.snapshot import Snapshot
    from ...state.tables.alloc_reads import JobKey
    from ...state.tables.rows import AllocRow

_ALLOC_ROWS = 10
_OTHER_JOBS = 20
_NODE_LINES = 20
_TOLD = ("allocation", "deployment", "node")
_RAN = ("complete", "failed")

Moves = dict[str, list["AllocRow"]]
"""A job's allocations, by what happened to them."""


class Done(NamedTuple):
    """One thing that a command wrote, and the evaluation that it asked for."""

    text: str
    evaluation: Evaluation | None = None
    node_id: str = ""
    """The node whose status the text gives."""


class Outcome(NamedTuple):
    done: Sequence[Done]
    moves: Mapping[JobKey, Moves]
    unplaced: Mapping[JobKey, str]
    """Why, for the jobs that the command is about."""
    waiting: Mapping[JobKey, int]
    """How many allocations wait for room, for every job that was touched."""
    later: Mapping[JobKey, Evaluation]
    """The next delayed evaluation, such as that of a retry."""
    deployments: Mapping[JobKey, Sequence[str]]
    """Lines on those that started, moved or ended."""
    nodes: Sequence[str]
    """Lines on drains, and on changes of status that the command did not ask for."""
    unreported: int
    settled: bool
    committed_at: int
    """The store's index."""


def falls_short(snapshot: Snapshot, job: Job, explanation: Explanation) -> bool:
    """A system job queues nothing when every node is filtered, and yet it runs nowhere."""
    if job.stop or job.is_parent:
        return False
    if any(told.unplaced for told in explanation.groups):
        return True
    nowhere = [
        group.name
        for group, told in zip(job.groups, explanation.groups, strict=True)
        if group.count and told.outlook is not Outlook.FITS and not (told.live or told.placeable)
    ]
    return job.type.on_every_node and any(not _has_run(snapshot, job, name) for name in nowhere)


def _has_run(snapshot: Snapshot, job: Job, group: str) -> bool:
    """A sysbatch group that has ended wherever it could run is nowhere too, but lacks nothing."""
    if job.type is not JobType.SYSBATCH:
        return False
    return any(
        each.group == group and each.desired_status == "run" and each.client_status in _RAN
        for each in snapshot.job_rows(job.key)
    )


def gather(
    cluster: Cluster,
    before: Snapshot,
    snapshot: Snapshot,
    since: int,
    done: Sequence[Done],
    *,
    settled: bool,
) -> Outcome:
    """`before` is the store as it was, and `snapshot` as the command leaves it."""
    written: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for change in (e for e in snapshot.changes(since) if e.kind in _TOLD and not e.deleted):
        written[change.kind].update(dict.fromkeys(change.keys))
    allocs = sorted(snapshot.rows_by_id(written["allocation"]).values(), key=lambda row: row.seq)
    moves = _moves(before, allocs, since)
    asked = {each.evaluation.job_key: each.evaluation for each in done if each.evaluation}
    jobs = [job for key in {**moves, **asked} if settled and (job := snapshot.find_job(key))]
    waiting = {job.key: _queued(snapshot, job) for job in jobs}
    reasons = {
        job.key: _why_unplaced(cluster, snapshot, job, asked[job.key], waiting[job.key])
        for job in jobs
        if job.key in asked
    }
    return Outcome(
        done=done,
        moves=moves,
        unplaced={key: why for key, why in reasons.items() if why},
        waiting=waiting,
        later={job.key: found for job in jobs if (found := _next_delayed(snapshot, job))},
        deployments=news.of_deployments(
            snapshot, since, written["deployment"], asked if settled else ()
        ),
        nodes=news.of_nodes(
            before,
            snapshot,
            written["node"],
            (each.node_id for each in allocs),
            {each.node_id for each in done},
        ),
        unreported=alloc_views.unreported(snapshot, allocs),
        settled=settled,
        committed_at=snapshot.index,
    )


def _moves(before: Snapshot, allocs: Sequence[AllocRow], since: int) -> dict[JobKey, Moves]:
    # Finding where the new ones begin spares decoding thousands of rows.
    first_new = bisect_right(allocs, since, key=lambda row: row.full.create_index)
    moves: dict[JobKey, Moves] = defaultdict(lambda: defaultdict(list))
    # One that had ended is written again when it gets a successor, which is no news of it.
    earlier = before.rows_by_id([each.id for each in allocs[:first_new] if each.terminal])
    known = {key: _what_happened(row, new=False) for key, row in earlier.items() if row.terminal}
    for number, alloc in enumerate(allocs):
        if (what := _what_happened(alloc, new=number >= first_new)) != known.get(alloc.id):
            moves[alloc.job.key][what].append(alloc)
    return dict(moves)


def _what_happened(alloc: AllocRow, *, new: bool) -> str:
    if alloc.desired_status == "evict":
        return "evicted"
    if new:
        return "placed"
    why = " at max_runtime" if alloc.job.max_runtime and alloc.full.overran else ""
    if alloc.client_status in ("failed", "lost"):
        return alloc.client_status + why
    if alloc.desired_status == "stop":
        return "stopped" + why
    return {"complete": "completed", "unknown": "out of contact"}.get(
        alloc.client_status, "updated"
    )


def _queued(snapshot: Snapshot, job: Job) -> int:
    summary = snapshot.job_summary(job.id, namespace=job.namespace)
    return sum(each.queued for each in summary.values())


def _next_delayed(snapshot: Snapshot, job: Job) -> Evaluation | None:
    delayed = {e.wait_until: e for e in snapshot.open_evaluations(job.key) if e.wait_until}
    return delayed[min(delayed)] if delayed else None


def _why_unplaced(
    cluster: Cluster, snapshot: Snapshot, job: Job, asked: Evaluation, queued: int
) -> str:
    evaluation = cluster.evaluation(asked.id)
    if evaluation.status in (EvalStatus.PENDING, EvalStatus.FAILED):
        return f"its evaluation is {evaluation.status}, and the scheduler will try again"
    if not (queued or job.type.on_every_node):
        return ""
    explanation = cluster.explain(job.id, namespace=job.namespace)
    short = evaluation.failed or evaluation.waiting or falls_short(snapshot, job, explanation)
    return str(explanation) if short else ""


def show(outcome: Outcome) -> None:
    told = set()
    for text, evaluation, _ in outcome.done:
        terminal.say(text + (f" (evaluation {words.short(evaluation.id)})." if evaluation else "."))
        if evaluation and outcome.settled and evaluation.job_key not in told:
            told.add(evaluation.job_key)
            _show_job(outcome, evaluation.job_key)
    others = [key for key in {**outcome.moves, **outcome.deployments} if key not in told]
    for key in others[:_OTHER_JOBS]:
        if key in outcome.moves:
            terminal.say(f"Job {words.scoped(*key)}: {_summary(outcome, key, name_nodes=True)}.")
        for line in outcome.deployments.get(key, ()):
            terminal.say(line)
    if len(others) > _OTHER_JOBS:
        terminal.say(f"... and {words.count(len(others) - _OTHER_JOBS, 'more job')} changed.")
    for line in outcome.nodes[:_NODE_LINES]:
        terminal.say(line)
    if len(outcome.nodes) > _NODE_LINES:
        terminal.say("... and more nodes changed; see `steppe node status`.")
    alloc_views.say_unreported(outcome.unreported)
    if not outcome.settled:
        terminal.note("Scheduling is left for `steppe eval process`, or the next change.")


def _show_job(outcome: Outcome, key: JobKey) -> None:
    moves = outcome.moves.get(key, {})
    if moves or key not in outcome.unplaced:
        terminal.say(f"  {_summary(outcome, key, name_nodes=False)}")
    rows = [(what, alloc) for what, allocs in moves.items() for alloc in allocs]
    rows.sort(key=lambda row: (row[0] != "placed", row[1].group, row[1].index))
    columns: terminal.Columns[tuple[str, AllocRow]] = {
        "ID": lambda row: words.short(row[1].id),
        "Name": lambda row: row[1].name,
        "Node": lambda row: row[1].full.node_name,
        "Devices": lambda row: device_views.held(row[1].full),
        "Change": lambda row: row[0] + (" (canary)" if row[1].full.canary else ""),
        "Status": lambda row: row[1].client_status,
    }
    more = f"see {words.job_command('allocs', *key)}"
    terminal.table(rows, columns, limit=_ALLOC_ROWS, more=more, indent="  ")
    if why := outcome.unplaced.get(key):
        terminal.say("\n".join(f"  {line}" for line in why.split("\n")), colour="yellow")
    for line in outcome.deployments.get(key, ()):
        terminal.say(f"  {line}")


def _summary(outcome: Outcome, key: JobKey, *, name_nodes: bool) -> str:
    parts = []
    for what, allocs in outcome.moves.get(key, {}).items():
        parts.append(f"{len(allocs):,} {what} on {_where(allocs, name_nodes=name_nodes)}")
    if (waiting := outcome.waiting.get(key)) and key not in outcome.unplaced:
        parts.append(f"{waiting:,} waiting, which {words.job_command('explain', *key)} explains")
    if later := outcome.later.get(key):
        parts.append(f"it is evaluated again {words.relative(later.wait_until)}")
    return "; ".join(parts) or "no allocation changed"


def _where(allocs: Sequence[AllocRow], *, name_nodes: bool) -> str:
    one_on = {each.node_id: each for each in allocs}
    if len(one_on) == 1:
        return allocs[0].full.node_name
    if name_nodes:
        return words.some(one_on[each.node_id].full.node_name for each in allocs)
    return words.count(len(one_on), "node")
