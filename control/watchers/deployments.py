"""The deployment watcher: health, promotion, pausing, deadlines and rolling back.

Schedulers start deployments and complete them. All else happens here, in the operation that
causes it, so nothing can be missed between a report and its consequences.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import attrs

from ...scheduler.interface import NewId
from ...scheduler.reconcile.recovery import failure_time, next_retry
from ...scheduler.reconcile.rollout import Standing, standings
from ...state.tables.allocs import save_allocs
from ...state.tables.deployments import save_deployment
from ...state.tables.evals import save_evals
from ...state.tables.rows import AllocRow
from ...state.tables.timers import Timer
from ...state.tables.versions import mark_stable
from ...state.transaction import Transaction
from ...structs import Allocation, Deployment, InvalidJob, Job
from ...structs.deployment import DeploymentStatus, GroupProgress, promotes_itself, with_progress
from ...structs.evaluation import Trigger, evaluation_for
from ...structs.frozen import EMPTY, FrozenDict, amended
from ..news import tell_of_failure
from ..registration import job_events
from ..registration.admission import admit, completed
from ..registration.ownership import may_fall_back
from ..values import DeploymentUpdate


def take_planned(
    tx: Transaction, planned: Deployment, job: Job | None, *, whole: bool
) -> Deployment:
    """Take from a plan only what schedulers decide: verdicts may have come since its snapshot.

    The result is for `note_allocs` to store.
    """
    latest = job and tx.latest_deployment(job)
    stored = latest if latest and latest.id == planned.id else planned
    subjects = {(d.job_key, d.job_create_index, d.job_version) for d in (planned, stored)}
    is_known = stored is latest or not (planned.create_index or (latest and latest.active))
    if not (
        job
        and is_known
        and stored.active
        and subjects == {(job.key, job.create_index, job.version)}
    ):
        raise ValueError("a plan's deployment must be an active one of the version that it places")
    tx.tallies[job.key].planned = True
    if stored is not planned:
        groups = {
            name: amended(
                stored.groups.get(name, each),
                desired_total=each.desired_total,
                desired_canaries=each.desired_canaries,
            )
            for name, each in planned.groups.items()
        }
        stored = amended(stored, groups=FrozenDict(groups))
    if whole and planned.status is DeploymentStatus.SUCCESSFUL:
        mark_stable(tx, planned.job_key, planned.job_version)
        return amended(stored, status=planned.status, status_description=planned.status_description)
    return stored


def active_deployment(tx: Transaction, alloc: Allocation) -> Deployment | None:
    """Return the deployment that an allocation is part of, unless that has ended."""
    job = tx.find_job(alloc.job.key) if alloc.deployment_id else None
    latest = job and tx.latest_deployment(job)
    return latest if latest and latest.id == alloc.deployment_id and latest.active else None


def save_and_void_plans(tx: Transaction, deployment: Deployment) -> Deployment:
    """Store a deployment, and make the plans that were made before this stale."""
    tx.tallies[deployment.job_key].planned = True
    return save_deployment(tx, deployment)


# What happens to allocations


@attrs.define
class _News:
    """What one operation did to one group of a deployment."""

    joined: list[Allocation] = attrs.Factory(list)
    healthy: list[Allocation] = attrs.Factory(list)
    unhealthy: list[Allocation] = attrs.Factory(list)
    retracted: list[bool] = attrs.Factory(list)
    """The earlier verdicts that those replace."""
    departed: int = 0
    """A loss is a setback too, and starts a deadline if none is running."""


def note_allocs(
    tx: Transaction,
    allocs: Iterable[Allocation],
    before: Mapping[str, AllocRow],
    new_id: NewId,
    planned: Mapping[str, Deployment] = EMPTY,
) -> list[DeploymentUpdate]:
    """Count allocations that have just been saved, and move their deployments on.

    Those that are `planned`, by ID, are stored with that, so each is written once.
    """
    found, news = {**planned}, {key: defaultdict(_News) for key in planned}
    for alloc in allocs:
        if (key := alloc.deployment_id) not in found:
            if not (key and (deployment := active_deployment(tx, alloc))):
                continue
            found[key], news[key] = deployment, defaultdict(_News)
        _note(alloc, before.get(alloc.id), news[key])
    return [_react(tx, each, news[key], new_id, key in planned) for key, each in found.items()]


def _note(alloc: Allocation, row: AllocRow | None, news: defaultdict[str, _News]) -> None:
    was = None
    if row and (old := row.full).deployment_id == alloc.deployment_id:
        was = old.healthy
        if alloc.terminal and not row.terminal:
            news[alloc.group].departed += 1
    else:
        news[alloc.group].joined.append(alloc)
    if alloc.healthy not in (None, was):
        own = news[alloc.group]
        (own.healthy if alloc.healthy else own.unhealthy).append(alloc)
        own.retracted += [] if was is None else [was]


def _react(
    tx: Transaction,
    deployment: Deployment,
    news: Mapping[str, _News],
    new_id: NewId,
    is_planned: bool,
) -> DeploymentUpdate:
    if not deployment.active:
        return DeploymentUpdate(deployment=save_deployment(tx, deployment))
    groups = {
        name: _counted(tx, each, news[name]) if name in news else each
        for name, each in deployment.groups.items()
    }
    gains = any(each.healthy for each in news.values())
    unhealthy = [alloc for each in news.values() for alloc in each.unhealthy]
    if not (is_planned or gains or unhealthy) and groups == deployment.groups:
        return DeploymentUpdate(deployment=deployment)
    deployment = amended(deployment, groups=FrozenDict(groups))
    if fatal := {a.group for a in unhealthy if _is_fatal(tx, a, groups.get(a.group))}:
        return fail(tx, deployment, "Failed due to unhealthy allocations", fatal, new_id)
    deployment = (save_and_void_plans if unhealthy else save_deployment)(tx, deployment)
    # After a plan that wants fewer canaries, no verdict may be left to come.
    if gains or (is_planned and _ripe_groups(tx, deployment)):
        return advance(tx, deployment, new_id)
    return DeploymentUpdate(deployment=deployment)


def _counted(tx: Transaction, progress: GroupProgress, news: _News) -> GroupProgress:
    by = progress.require_progress_by
    if progress.progress_deadline and (news.healthy or by is None):
        by = tx.now + progress.progress_deadline
    return amended(
        progress,
        placed=progress.placed + len(news.joined),
        placed_canaries=(*progress.placed_canaries, *[a.id for a in news.joined if a.canary]),
        healthy=progress.healthy + len(news.healthy) - news.retracted.count(True),
        unhealthy=progress.unhealthy + len(news.unhealthy) - news.retracted.count(False),
        require_progress_by=by,
    )


def _is_fatal(tx: Transaction, alloc: Allocation, progress: GroupProgress | None) -> bool:
    """Whether there is neither a deadline to wait for nor an attempt left to try."""
    policy = alloc.task_group.reschedule if alloc.task_group and not alloc.job.run_once else None
    retry = next_retry(alloc, policy, failure_time(alloc, tx.now))
    return progress is not None and not (progress.progress_deadline and retry)


def advance(tx: Transaction, deployment: Deployment, new_id: NewId) -> DeploymentUpdate:
    """Have the scheduler take the next step, after promoting what promotes itself."""
    if deployment.status is not DeploymentStatus.RUNNING:
        return DeploymentUpdate(deployment=deployment)
    if ripe := _ripe_groups(tx, deployment):
        deployment = promoted(tx, deployment, ripe)
    return with_evaluation(tx, deployment, new_id)


def _ripe_groups(tx: Transaction, deployment: Deployment) -> list[str]:
    """List the groups to promote automatically now, which is all that wait or none."""
    if not ((waiting := waiting_groups(deployment)) and promotes_itself(deployment)):
        return []
    # A group's count includes those that have ended, so it can only be too high.
    if any((own := deployment.groups[name]).healthy < own.desired_canaries for name in waiting):
        return []
    return [] if shortfalls(tx, deployment, waiting) else waiting


def _job(tx: Transaction, deployment: Deployment) -> Job:
    """Return an active deployment's job. A new version would have cancelled the deployment."""
    return tx.job(deployment.job_id, namespace=deployment.namespace)


def with_evaluation(tx: Transaction, deployment: Deployment, new_id: NewId) -> DeploymentUpdate:
    """Evaluate a deployment's job."""
    evaluation = evaluation_for(_job(tx, deployment), new_id(), Trigger.DEPLOYMENT_WATCHER)
    (stored,) = save_evals(tx, [amended(evaluation, deployment_id=deployment.id)])
    return DeploymentUpdate(deployment=deployment, evaluation=stored)


# Promotion


def waiting_groups(deployment: Deployment) -> list[str]:
    """List the groups whose canaries await promotion."""
    return [name for name, each in deployment.groups.items() if each.awaits_promotion]


def _canaries(tx: Transaction, deployment: Deployment, groups: Iterable[str]) -> list[AllocRow]:
    ids = [each for name in groups for each in deployment.groups[name].placed_canaries]
    return [row for row in tx.rows_by_id(ids).values() if not row.terminal]


def shortfalls(tx: Transaction, deployment: Deployment, groups: Sequence[str]) -> list[str]:
    """Say which of these groups lack healthy canaries."""
    found = standings(Counter(_canaries(tx, deployment, groups)), _job(tx, deployment))
    return [
        f'Task group "{name}" has {healthy}/{wanted} healthy allocations'
        for name in groups
        if (healthy := found[name].healthy_canaries)
        < (wanted := deployment.groups[name].desired_canaries)
    ]


def promoted(tx: Transaction, deployment: Deployment, groups: Sequence[str]) -> Deployment:
    """Promote the canaries of these groups, and store the deployment."""
    rows = {row.id: row for row in _canaries(tx, deployment, groups)}
    save_allocs(tx, [amended(row.full, canary=False) for row in rows.values()], rows)
    for name in groups:
        deployment = with_progress(deployment, name, promoted=True)
    return save_and_void_plans(tx, with_fresh_deadlines(tx, deployment, groups))


def with_fresh_deadlines(
    tx: Transaction, deployment: Deployment, groups: Iterable[str]
) -> Deployment:
    """Let the progress deadlines of these groups count from the present."""
    for name in groups:
        if (progress := deployment.groups[name]).placed and progress.progress_deadline:
            by = tx.now + progress.progress_deadline
            deployment = with_progress(deployment, name, require_progress_by=by)
    return deployment


# Failure


def check_deadlines(tx: Transaction, timers: Sequence[Timer], new_id: NewId) -> None:
    """Fail the deployments that have missed a progress deadline."""
    for deployment in filter(None, (tx.find_deployment(timer.key) for timer in timers)):
        if deployment.status is DeploymentStatus.RUNNING:
            _check_deadline(tx, deployment, new_id)


def restart_deadlines(tx: Transaction, timers: Sequence[Timer]) -> None:
    """Start the deadlines that are running again from the present."""
    for deployment in filter(None, (tx.find_deployment(timer.key) for timer in timers)):
        timed = [name for name, each in deployment.groups.items() if each.require_progress_by]
        save_deployment(tx, with_fresh_deadlines(tx, deployment, timed))


def _check_deadline(tx: Transaction, deployment: Deployment, new_id: NewId) -> None:
    groups = deployment.groups
    found = standings(Counter(tx.job_rows(deployment.job_key)), _job(tx, deployment))
    due = [n for n, each in groups.items() if (by := each.require_progress_by) and by <= tx.now]
    late = [name for name in due if not _lacks_nothing(found[name], groups[name])]
    if any(each.waiting for each in tx.open_evaluations(deployment.job_key)):
        # To wait in a queue, or for a gang's extras, is no failure of the version.
        late = [name for name in late if found[name].unhealthy or found[name].undecided]
    if late:
        fail(tx, deployment, "Failed due to progress deadline", late, new_id)
        return
    # A setback that comes later gets a whole deadline of its own.
    for name in due:
        deployment = with_progress(deployment, name, require_progress_by=None)
    save_deployment(tx, deployment)


def _lacks_nothing(standing: Standing, progress: GroupProgress) -> bool:
    if progress.awaits_promotion:
        return standing.healthy_canaries >= progress.desired_canaries
    return standing.completes(progress)


def fail(
    tx: Transaction, deployment: Deployment, reason: str, groups: Collection[str], new_id: NewId
) -> DeploymentUpdate:
    """Fail a deployment, and revert its job if any of these groups asks for that."""
    job, target = _job(tx, deployment), None
    if any(deployment.groups[name].auto_revert for name in groups):
        target, outcome = _rollback_target(tx, job)
        reason += f" - {outcome}"
    failed = amended(deployment, status=DeploymentStatus.FAILED, status_description=reason)
    deployment = save_and_void_plans(tx, failed)
    tell_of_failure(tx, deployment)
    if target is None:
        return with_evaluation(tx, deployment, new_id)
    evaluation = job_events.restore(tx, target, new_id, Trigger.DEPLOYMENT_WATCHER).evaluation
    return DeploymentUpdate(
        deployment=deployment, evaluation=evaluation, reverted_to=target.version
    )


def _rollback_target(tx: Transaction, job: Job) -> tuple[Job | None, str]:
    versions = tx.job_versions(job.id, namespace=job.namespace)
    stable = next((each for each in versions if each.stable), None)
    if stable is None:
        return None, "no stable job version to auto revert to"
    declined = f"not rolling back to stable job version {stable.version} as"
    if not may_fall_back(job, stable):
        return None, f"{declined} it runs as another account"
    if completed(tx, stable).spec() == job.spec():
        return None, f"{declined} current job has same specification"
    try:
        admit(tx, completed(tx, stable))
    except InvalidJob as error:
        return None, f"{declined} {error.faults[0].message}"
    return stable, f"rolling back to job version {stable.version}"
