"""Who survives when an allocation comes back to find a replacement."""

from datetime import UTC, datetime

from ...structs import Allocation, ClientStatus

_NEVER = datetime.max.replace(tzinfo=UTC)


def original_survives(original: Allocation, replacement: Allocation, rule: str) -> bool:
    """Decide between an allocation and its replacement, by the group's `reconcile` rule."""
    versions = [(each.job.create_index, each.job.version) for each in (original, replacement)]
    if versions[1] > versions[0] or rule == "keep_replacement":
        return False
    if rule == "keep_original":
        return True
    if rule == "longest_running" and _start(original) != _start(replacement):
        return _start(original) < _start(replacement)
    running = ClientStatus.RUNNING
    able = replacement.client_status is running or original.client_status is not running
    return not (able and _score(replacement) > _score(original))


def _score(alloc: Allocation) -> float:
    return alloc.scores.get("normalized-score", float("-inf"))


def _start(alloc: Allocation) -> datetime:
    """When its leader task started, or else its oldest."""
    tasks = alloc.task_group.tasks if alloc.task_group else ()
    names = [task.name for task in tasks if task.leader] or list(alloc.task_states)
    states = (alloc.task_states[name] for name in names if name in alloc.task_states)
    return min((each.started_at for each in states if each.started_at), default=_NEVER)
