"""Deployments, as text."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ...structs import Deployment, DeploymentStatus, GroupProgress
from ...structs.deployment import promotes_itself
from ..alloc import views as alloc_views
from ..common import terminal, words

if TYPE_CHECKING:
    from ...state.snapshot import Snapshot
    from ...state.tables.rows import AllocRow

_IDS_TO_PASTE = 4


def show_table(deployments: Sequence[Deployment], limit: int | None) -> None:
    mixed = any(each.namespace != "default" for each in deployments)
    columns: terminal.Columns[Deployment] = {
        "ID": lambda each: words.short(each.id),
        "Namespace": lambda each: each.namespace if mixed else "",
        "Job": lambda each: each.job_id,
        "Version": lambda each: each.job_version,
        "Status": lambda each: each.status,
        "Healthy": lambda each: "{}/{}".format(*_health(each)),
        "Created": lambda each: words.relative(each.create_time),
        "Description": lambda each: each.status_description,
    }
    terminal.table(deployments, columns, limit=limit, more="--all shows them")


def show_detail(snapshot: Snapshot, deployment: Deployment, limit: int | None) -> None:
    terminal.pairs(
        {
            "ID": deployment.id,
            "Job": f"{deployment.job_id}, version {deployment.job_version}",
            "Namespace": deployment.namespace,
            "Status": deployment.status,
            "Description": deployment.status_description,
            "Created": words.when(deployment.create_time),
            "Modified": words.when(deployment.modify_time),
        }
    )
    terminal.heading("Groups")
    show_groups(deployment)
    if rows := _members(snapshot, deployment):
        terminal.heading("Allocations")
        alloc_views.show_table(snapshot, rows, limit, "--all shows them")
    if advice := next_steps(snapshot, deployment):
        terminal.say("\n".join(["", *advice]))


def show_groups(deployment: Deployment) -> None:
    groups = deployment.groups
    running = deployment.status is DeploymentStatus.RUNNING
    columns: terminal.Columns[str] = {
        "Group": str,
        "Desired": lambda name: groups[name].desired_total,
        "Canaries": lambda name: groups[name].desired_canaries or None,
        "Promoted": lambda name: groups[name].promoted if groups[name].desired_canaries else None,
        "Placed": lambda name: groups[name].placed,
        "Healthy": lambda name: groups[name].healthy,
        "Unhealthy": lambda name: groups[name].unhealthy,
        "Auto revert": lambda name: groups[name].auto_revert or None,
        "Progress deadline": lambda name: _deadline(groups[name]) if running else None,
    }
    terminal.table(list(groups), columns)


def _deadline(progress: GroupProgress) -> str:
    """A group that has all it can have by now is not held to one."""
    wanted = progress.desired_canaries if progress.awaits_promotion else progress.desired_total
    met = progress.healthy >= wanted and not progress.unhealthy
    return "" if met else words.relative(progress.require_progress_by)


def _health(deployment: Deployment) -> tuple[int, int]:
    """The stored count includes allocations that have ended, so it can pass the total."""
    groups = deployment.groups.values()
    healthy = sum(min(each.healthy, each.desired_total) for each in groups)
    return healthy, sum(each.desired_total for each in groups)


def headline(deployment: Deployment, *, new: bool = False, name_job: bool = False) -> str:
    of = f"job {words.scoped(*deployment.job_key)}, " if name_job else ""
    subject = f"Deployment {words.short(deployment.id)} ({of}version {deployment.job_version})"
    # Each of Nomad's descriptions reads on from a subject: "Failed due to progress deadline".
    rest = deployment.status_description.removeprefix("Deployment ") or deployment.status
    rest = rest[0].lower() + rest[1:]
    rest = f"was {rest}" if rest.startswith(("cancelled", "marked")) else rest
    if not deployment.active:
        return f"{subject} {rest}."
    healthy, wanted = _health(deployment)
    unhealthy = sum(each.unhealthy for each in deployment.groups.values())
    state = "has started" if new else f"is {deployment.status}"
    harm = f", {unhealthy:,} unhealthy" if unhealthy else ""
    return f"{subject} {state}: {healthy:,} of {wanted:,} healthy{harm}."


def next_steps(snapshot: Snapshot, deployment: Deployment) -> list[str]:
    """What a deployment waits for, or how to recover from it, with the commands to type."""
    if deployment.status is DeploymentStatus.PAUSED:
        return [f"{_command('resume', deployment)} lets it go on."]
    if deployment.status is DeploymentStatus.RUNNING:
        return list(_waits(snapshot, deployment))
    return _way_back(snapshot, deployment) if deployment.status is DeploymentStatus.FAILED else []


def _members(snapshot: Snapshot, deployment: Deployment) -> list[AllocRow]:
    """A version has one deployment, so no row need be decoded."""
    from ...state.tables.rows import DEPLOYED

    version = deployment.job_create_index, deployment.job_version
    rows = snapshot.job_rows(deployment.job_key)
    return [
        r for r in rows if r.flags & DEPLOYED and (r.job.create_index, r.job.version) == version
    ]


def _waits(snapshot: Snapshot, deployment: Deployment) -> Iterator[str]:
    from ...state.tables.rows import CANARY, HEALTHY, UNHEALTHY

    live = [row for row in _members(snapshot, deployment) if not row.terminal]
    if undecided := [row for row in live if not row.flags & (HEALTHY | UNHEALTHY)]:
        yield _health_wait(undecided)
    canaries = [row.group for row in live if row.flags & CANARY and row.flags & HEALTHY]
    yield from _promotion_wait(deployment, canaries)
    if unhealthy := sum(bool(row.flags & UNHEALTHY) for row in live):
        yield (
            f"It is held up by {words.count(unhealthy, 'unhealthy allocation')}; "
            f"{_command('fail', deployment)} gives it up before its deadline."
        )
    summary = snapshot.job_summary(deployment.job_id, namespace=deployment.namespace)
    if queued := sum(each.queued for each in summary.values()):
        explain = words.job_command("explain", *deployment.job_key)
        yield f"It waits for room for {words.count(queued, 'allocation')}; {explain} says why."


def _health_wait(rows: Sequence[AllocRow]) -> str:
    ids = [words.short(row.id) for row in rows] if len(rows) <= _IDS_TO_PASTE else ["ID..."]
    return (
        f"It waits for an executor to report the health of {words.count(len(rows), 'allocation')}"
        f": {words.command('alloc', 'report', *ids, '--healthy')}."
    )


def _promotion_wait(deployment: Deployment, healthy: Sequence[str]) -> Iterator[str]:
    """`healthy` has the group of each healthy canary."""
    waiting = {name: each for name, each in deployment.groups.items() if each.awaits_promotion}
    ready = [name for name, each in waiting.items() if healthy.count(name) >= each.desired_canaries]
    if promotes_itself(deployment):
        yield "It promotes itself once its canaries are healthy."
    elif ready:
        only = [] if len(ready) == len(waiting) else [w for n in ready for w in ("--group", n)]
        yield f"It waits for promotion: {_command('promote', deployment, *only)}."
    elif waiting:
        yield f"Once its canaries are healthy, it needs {_command('promote', deployment)}."


def _way_back(snapshot: Snapshot, deployment: Deployment) -> list[str]:
    job = snapshot.find_job(deployment.job_key)
    version = deployment.job_create_index, deployment.job_version
    if job is None or (job.create_index, job.version) != version:
        return []
    kept = snapshot.job_versions(job.id, namespace=job.namespace)
    stable = next((each for each in kept if each.stable), None)
    if stable is None or stable.spec() == job.spec():
        return ["It places nothing more until a new version of the job is run."]
    revert = words.job_command("revert", *job.key, str(stable.version))
    return [f"{revert} goes back to the last stable version."]


def _command(verb: str, deployment: Deployment, *more: str) -> str:
    return words.command("deployment", verb, words.short(deployment.id), *more)
