"""Whose a job is, and who may change it.

A job runs as its `user`, or as the account that a task names. So a user changes only a job that is
theirs and names no other account, or they could have their own code run as someone else.
"""

from collections.abc import Iterator

from ...state.snapshot import Snapshot
from ...structs import Fault, Job, PermissionDenied
from ...structs.access import Actor, current_actor
from ...structs.errors import brief, warn
from ...structs.frozen import amended


def require_owner(actor: Actor, job: Job) -> None:
    """Refuse a change to a stored version of a job, unless by its user or by an operator."""
    if actor.is_operator:
        return
    if job.user != actor.user:
        whose = f'was submitted by "{job.user}"' if job.user else "has no user"
        raise PermissionDenied(f'job "{job.id}" {whose}, so only an operator may change it')
    for account in _other_accounts(job):
        problem = f'job "{job.id}" names the account "{brief(account)}"'
        raise PermissionDenied(f"{problem}; only an operator's job may run as another")


def _other_accounts(job: Job) -> Iterator[str]:
    return (t.user for group in job.groups for t in group.tasks if t.user not in ("", job.user))


def with_its_user(view: Snapshot, job: Job) -> Job:
    """Give a job that was just sent its user, unless the caller may not replace the stored one.

    One that has a user keeps it, or an operator's edit would run that user's code as the operator.
    What anyone could have sent has none.
    """
    actor, current = current_actor(), view.find_job(job.key)
    if current:
        require_owner(actor, current)
    kept = current.user if current and not actor.is_anonymous else ""
    require_owner(actor, job := amended(job, user=kept or actor.user))
    if current and job.user != actor.user and current.spec() != job.spec():
        text = f'it still runs as its user, "{job.user}"; to make it your own, purge it first'
        warn(f'job "{job.id}"', [Fault("", text)])
    return job


def may_fall_back(job: Job, earlier: Job) -> bool:
    """Say whether a job may revert by itself, which its user can bring about."""
    gains_accounts = any(_other_accounts(earlier)) and not any(_other_accounts(job))
    return earlier.user in ("", job.user) and not gains_accounts


def copied_spec(job: Job) -> Job:
    """Return a version's specification, for a new version or a child of the same user."""
    return amended(job.spec(), user=job.user)
