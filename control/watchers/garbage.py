"""Garbage collection. Forcing it ignores the ages here, and never the conditions."""

import logging
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta

from ...scheduler.reconcile.changes import UNNEEDED, is_outdated
from ...scheduler.system import is_launch
from ...state.engine import Engine
from ...state.snapshot import Snapshot
from ...state.tables import garbage
from ...state.tables.alloc_reads import JobKey
from ...state.tables.allocs import delete_allocs, save_allocs
from ...state.tables.garbage import Ages, log_excess
from ...state.tables.gates.links import barred_by, may_be_revived
from ...state.tables.jobs import delete_job
from ...state.tables.ledger.past_jobs import save_past_job
from ...state.tables.ledger.writes import drop_expired, expiries
from ...state.tables.nodes import delete_nodes
from ...state.tables.rows import CANARY, REPLACED, AllocRow
from ...state.tables.versions import has_tag
from ...state.times import from_column, to_column
from ...state.transaction import Transaction
from ...structs import Deployment, Job, StoreError
from ...structs.agents import AGENT_ID
from ...structs.alloc import ClientStatus, Phase
from ...structs.frozen import amended
from ...structs.job import JobStatus, JobType
from ..values import Collected
from . import drains
from .clock_jumps import follow_clock_back

log = logging.getLogger("steppe")
EVERY = timedelta(minutes=5)
LOG_AGE = timedelta(hours=24)
"""Not shortened by forcing, which would strand subscribers that are a moment behind."""
_LONG_JUMP = timedelta(hours=3)
"""A clock that is set back by less is waited for, so that no periodic launch is repeated."""
_JOBS_IN_COMMIT = 200
_MAY_STILL_RUN = (ClientStatus.RUNNING, ClientStatus.UNKNOWN)
_WITH_AGENTS = Ages(batch=timedelta(days=3), succeeded=timedelta(days=3))
"""Agents keep output for so long, and it is read by way of its allocation."""
_FORCED = Ages(*[timedelta(days=-365_000)] * len(Ages._fields))
"""Below zero, as what ended before the clock was set back seems to end in the future."""


def is_due(snapshot: Snapshot, now: datetime) -> bool:
    """Whether a collection is due, as it also is after the clock was set back."""
    return abs(now - from_column(snapshot.head["collected_at"])) >= EVERY


def collect(engine: Engine, *, force: bool) -> Collected:
    """Delete what has ended, in several commits, so that other writers get their turn."""
    now, counts = engine.clock.now(), Counter[str]()
    with engine.transaction() as tx:
        # The last collection is the store's record of what the time was.
        if from_column(tx.head["collected_at"]) - now >= _LONG_JUMP:
            with tx.operation(now, "clock"):
                follow_clock_back(tx)
        tx.head["collected_at"] = to_column(now)
    with engine.snapshot() as snapshot:
        ages = _FORCED if force else _usual_ages(snapshot)
        keys = garbage.jobs_with_old_parts(snapshot, now, ages)
    for start in range(0, len(keys), _JOBS_IN_COMMIT):
        counts += _collect_jobs(engine, keys[start : start + _JOBS_IN_COMMIT], ages)
    with engine.operation("gc") as tx:
        delete_nodes(tx, nodes := garbage.abandoned_nodes(tx, tx.now - ages.node))
        counts["nodes"] = len(nodes)
    with engine.snapshot() as snapshot:
        excess = log_excess(snapshot, now - EVERY)
        cutoffs = expiries(snapshot, to_column(now), snapshot.scheduler_config().ledger_retention)
    with engine.transaction() as tx:
        garbage.trim_log(tx, now - LOG_AGE, excess)
    for before in cutoffs:
        with engine.transaction() as tx:
            drop_expired(tx, before)
    engine.caches.drop_unused()
    return Collected(**counts)


def _usual_ages(snapshot: Snapshot) -> Ages:
    has_agents = any(AGENT_ID in node.attributes for node in snapshot.fleet.nodes)
    return _WITH_AGENTS if has_agents else Ages()


def _collect_jobs(engine: Engine, keys: Sequence[JobKey], ages: Ages) -> Counter[str]:
    """Collect these jobs' garbage. One that raises is passed over."""
    try:
        with engine.attempt(), engine.operation("gc") as tx:
            tx.read_ahead(keys)
            return _collect_with_barred(tx, keys, ages)
    except StoreError:
        raise
    except Exception as error:
        if len(keys) > 1:
            return sum((_collect_jobs(engine, [key], ages) for key in keys), Counter[str]())
        log.error('collecting the garbage of job "%s" raised', keys[0][1], exc_info=error)
        return Counter()


def _collect_with_barred(tx: Transaction, keys: Sequence[JobKey], ages: Ages) -> Counter[str]:
    """A job that another has cancelled is kept as long as that one, and may then go with it."""
    counts = Counter[str]()
    while keys:
        barred: dict[JobKey, None] = {}
        for key in keys:
            counts += (own := Counter(_collect_job(tx, key, ages)))
            barred |= dict.fromkeys(barred_by(tx, key) if own["jobs"] else ())
        keys = [*barred]
    return counts


def _collect_job(tx: Transaction, key: JobKey, ages: Ages) -> dict[str, int]:
    job, rows = tx.find_job(key), tx.job_rows(key)
    waiting = bool(tx.open_evaluations(key))
    whole = job is not None and not waiting and _job_can_go(tx, job, rows, ages)
    if job and whole:
        save_past_job(tx, job, rows)
        delete_job(tx, job)
        job, ages = None, _FORCED
    unsettled = waiting or (job is not None and _is_mid_deployment(tx, job))
    going = [r for r in rows if _is_over(tx, r, ages) and not _is_needed(r, job, unsettled)]
    _delete(tx, going)
    deployments = garbage.old_deployments(tx, key, tx.now - ages.usual)
    ended = [each for each in deployments if not _still_matters(each, job, rows)]
    garbage.delete_deployments(tx, ended)
    return {
        "jobs": int(whole),
        "allocations": len(going),
        "evaluations": garbage.delete_old_evals(tx, key, tx.now - ages.usual, tx.now - ages.batch),
        "deployments": len(ended),
    }


def _job_can_go(tx: Transaction, job: Job, rows: Sequence[AllocRow], ages: Ages) -> bool:
    age = ages.of(job)
    return (
        job.status is JobStatus.DEAD
        and (job.stop or job.type.finishes or job.run_once)
        and all(_is_over(tx, row, Ages(age, age)) for row in rows)
        and garbage.is_idle_since(tx, job.key, tx.now - age)
        and not has_tag(tx, job)
        and not _supersedes(tx, job)
        and not (job.after and not job.stop and may_be_revived(tx, job.key))
    )


def _supersedes(tx: Transaction, job: Job) -> bool:
    """Whether it is the latest launch of a sysbatch job, which keeps older ones from more nodes."""
    is_latest = job.type.on_every_node and is_launch(job) and not tx.has_later_sibling(job)
    return is_latest and bool(tx.live_jobs(job.namespace, parent_id=job.parent_id))


def _is_over(tx: Transaction, row: AllocRow, ages: Ages) -> bool:
    age = ages.batch if row.job.type.finishes else ages.usual
    ended = row.terminal and row.client_status not in _MAY_STILL_RUN
    return ended and row.modify_time <= tx.now - age


def _is_mid_deployment(tx: Transaction, job: Job) -> bool:
    """Whether a job is, and so may replace only what it can be seen to have lost."""
    latest = None if job.type.finishes else tx.latest_deployment(job)
    return bool(latest and latest.job_version == job.version and latest.status != "successful")


def _is_needed(row: AllocRow, job: Job | None, unsettled: bool) -> bool:
    """Whether the job's next evaluation would decide otherwise without this ended allocation."""
    if job is None or row.job.create_index != job.create_index:
        return False
    state = row.group, row.client_status, row.flags
    if (job.type.finishes or job.run_once) and garbage.decides_element(job, row.job, *state):
        return True
    if job.stop or row.flags & REPLACED:
        return False
    # A sysbatch job stays done with a node across versions that change nothing for its tasks.
    if job.type is JobType.SYSBATCH:
        return True
    # Its successor has yet to be placed, and is to inherit its name and its record.
    if unsettled and row.full.desired_description != UNNEEDED:
        return True
    return job.type is JobType.SERVICE and _ended_by_itself(row, job)


def _ended_by_itself(row: AllocRow, job: Job) -> bool:
    """Whether it still stands for its slot.

    A failure with no attempt left does too: the slot would be filled, and get fresh attempts.
    """
    if row.desired_status != "run":
        return False
    failed = row.client_status is ClientStatus.FAILED and not row.flags & CANARY
    return failed or not is_outdated(row, job)


def _delete(tx: Transaction, rows: Sequence[AllocRow]) -> None:
    """Delete allocations. One that was stopped before it started gives up its room first."""
    if unconfirmed := {row.id: row for row in rows if row.phase != Phase.GONE}:
        lost = [amended(row.full, client_status=ClientStatus.LOST) for row in unconfirmed.values()]
        save_allocs(tx, lost, unconfirmed)
        drains.note_allocs(tx, lost)
        now_ended = tx.rows_by_id(unconfirmed)
        rows = [now_ended.get(row.id, row) for row in rows]
    delete_allocs(tx, rows)


def _still_matters(deployment: Deployment, job: Job | None, rows: Sequence[AllocRow]) -> bool:
    """Whether it has live allocations, or has failed and so keeps its version halted."""
    made_for = deployment.job_create_index, deployment.job_version
    if job and made_for == (job.create_index, job.version) and deployment.status == "failed":
        return True
    live = (r for r in rows if not r.terminal and (r.job.create_index, r.job.version) == made_for)
    return any(row.full.deployment_id == deployment.id for row in live)
