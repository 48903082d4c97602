"""Deployments, as text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from ... import control
from ...control.values import JobKey, maybe
from ...structs import Allocation
from ...structs.deployment import Deployment, DeploymentStatus, GroupProgress, promotes_itself
from ..alloc import fate
from ..alloc import views as alloc_views
from ..common import terminal, words

_IDS_TO_PASTE, _FAILURES_TO_READ = 4, 100


def show_table(deployments: Sequence[Deployment], limit: int | None) -> None:
    """Print a row for each deployment."""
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
    terminal.table(deployments, columns, limit)


def show_detail(cluster: control.Reader, deployment: Deployment, limit: int | None) -> None:
    """Print one deployment, with its groups, allocations and next steps."""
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
    allocs = cluster.allocation_overview(limit, deployment_id=deployment.id)
    alloc_views.show_table(allocs, "Allocations")
    if advice := next_steps(cluster, deployment):
        terminal.say("\n".join(["", *advice]))


def show_groups(deployment: Deployment) -> None:
    """Print how far each group is."""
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
    """Write a group's deadline, unless it has all that it can have by now."""
    wanted = progress.desired_canaries if progress.awaits_promotion else progress.desired_total
    met = progress.healthy >= wanted and not progress.unhealthy
    return "" if met else words.relative(progress.require_progress_by)


def _health(deployment: Deployment) -> tuple[int, int]:
    """Count the healthy and the wanted. The stored count includes those that have ended."""
    groups = deployment.groups.values()
    healthy = sum(min(each.healthy, each.desired_total) for each in groups)
    return healthy, sum(each.desired_total for each in groups)


def headline(deployment: Deployment, *, new: bool = False, name_job: bool = False) -> str:
    """Say in one sentence where a deployment stands."""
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


def next_steps(cluster: control.Reader, deployment: Deployment) -> list[str]:
    """Say what a deployment waits for, or how to recover from it, with the commands to type."""
    if deployment.status is DeploymentStatus.PAUSED:
        return [f"{_command('resume', deployment)} lets it go on."]
    if deployment.status is DeploymentStatus.RUNNING:
        return [*_waits(cluster, deployment), *_failure(cluster, deployment)]
    if deployment.status is DeploymentStatus.FAILED:
        return [*_failure(cluster, deployment), *_way_back(cluster, deployment)]
    return []


def state(
    cluster: control.Reader, deployment: Deployment, *, new: bool = False, name_job: bool = True
) -> str:
    """Give a deployment's headline, with its next steps under it."""
    first = headline(deployment, new=new, name_job=name_job)
    return "\n  ".join([first, *next_steps(cluster, deployment)])


def queued(cluster: control.Reader, key: JobKey) -> int:
    """Count the allocations of a job that wait for room."""
    return sum(each.queued for each in cluster.job_summary(key[1], namespace=key[0]).values())


def _waits(cluster: control.Reader, deployment: Deployment) -> Iterator[str]:
    health = cluster.deployment_health(deployment.id)
    if undecided := [key for each in health.values() for key in each.undecided]:
        yield _health_wait(cluster, undecided)
    canaries = Counter({name: each.healthy_canaries for name, each in health.items()})
    yield from _promotion_wait(deployment, canaries)
    if unhealthy := sum(each.unhealthy for each in health.values()):
        yield (
            f"It is held up by {words.count(unhealthy, 'unhealthy allocation')}; "
            f"{_command('fail', deployment)} gives it up before its deadline."
        )
    if waiting := queued(cluster, deployment.job_key):
        explain = words.job_command("explain", *deployment.job_key)
        yield f"{words.count(waiting, 'allocation')} cannot be placed; {explain} says why."


def _health_wait(cluster: control.Reader, undecided: Sequence[str]) -> str:
    which = words.count(len(undecided), "allocation")
    sample = (maybe(cluster.allocation, each) for each in undecided[:_IDS_TO_PASTE])
    if all(_is_judged_by_agent(cluster, each) for each in sample if each):
        return f"It waits for {which} to have run for the min_healthy_time."
    ids = map(words.short, undecided) if len(undecided) <= _IDS_TO_PASTE else ["ID..."]
    report = words.command("alloc", "report", *ids, "--healthy")
    return f"It waits for an executor to report the health of {which}: {report}."


def _is_judged_by_agent(cluster: control.Reader, alloc: Allocation) -> bool:
    update = alloc.task_group and alloc.task_group.update
    return fate.has_agent(cluster, alloc) and not (update and update.health_check == "manual")


def _failure(cluster: control.Reader, deployment: Deployment) -> list[str]:
    if not any(each.unhealthy for each in deployment.groups.values()):
        return []
    failed = cluster.allocation_overview(
        _FAILURES_TO_READ, namespace=deployment.namespace, job_id=deployment.job_id, status="failed"
    )
    return fate.first_failure(
        cluster, (a for a in failed.first if a.deployment_id == deployment.id)
    )


def _promotion_wait(deployment: Deployment, healthy: Counter[str]) -> Iterator[str]:
    """Say what promotion waits for. `healthy` counts the healthy canaries by group."""
    waiting = {name: each for name, each in deployment.groups.items() if each.awaits_promotion}
    ready = [name for name, each in waiting.items() if healthy[name] >= each.desired_canaries]
    if promotes_itself(deployment):
        yield "It promotes itself once its canaries are healthy."
    elif ready:
        only = [] if len(ready) == len(waiting) else [w for n in ready for w in ("--group", n)]
        yield f"It waits for promotion: {_command('promote', deployment, *only)}."
    elif waiting:
        yield f"Once its canaries are healthy, it needs {_command('promote', deployment)}."


def _way_back(cluster: control.Reader, deployment: Deployment) -> list[str]:
    job = cluster.find_job(deployment.job_id, namespace=deployment.namespace)
    version = deployment.job_create_index, deployment.job_version
    if job is None or (job.create_index, job.version) != version:
        return []
    kept = cluster.job_versions(job.id, namespace=job.namespace)
    stable = next((each for each in kept if each.stable), None)
    if stable is None or stable.spec() == job.spec():
        return ["It places nothing more until a new version of the job is run."]
    revert = words.job_command("revert", *job.key, str(stable.version))
    return [f"{revert} goes back to the last stable version."]


def _command(verb: str, deployment: Deployment, *more: str) -> str:
    return words.command("deployment", verb, words.short(deployment.id), *more)
