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


def as_the_callers(view: Snapshot, job: Job) -> Job:
    """Make a job that was just sent the caller's, unless they may not replace the stored one."""
    actor = current_actor()
    job, current = amended(job, user=actor.user), view.find_job(job.key)
    require_owner(actor, job)
    if current:
        require_owner(actor, current)
        if current.user not in ("", job.user) and job.user and current.spec() != job.spec():
            text = f'it was "{current.user}"\'s, and this version runs as "{job.user}"'
            warn(f'job "{job.id}"', [Fault("", text)])
    return job


def copied_spec(job: Job) -> Job:
    """Return a version's specification, for a new version or a child of the same user."""
    return amended(job.spec(), user=job.user)
