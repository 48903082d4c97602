"""Which changes to a job its running tasks would notice, and so need new allocations."""

from ...structs import Job
from ...structs.codec.essence import group_essence


def is_destructive(old: Job, new: Job, group_name: str) -> bool:
    """Say whether a group's allocations must be replaced to go from one version to the other."""
    before, after = old.group(group_name), new.group(group_name)
    if before is None or after is None or old.user not in ("", new.user or old.user):
        return True
    return group_essence(old, before) != group_essence(new, after)


class UpdateKinds:
    """`is_destructive` against one job, worked out once for each earlier version and group."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._known: dict[tuple[int, str], bool] = {}

    def destructive(self, old: Job, group_name: str) -> bool:
        key = id(old), group_name
        if key not in self._known:
            self._known[key] = is_destructive(old, self._job, group_name)
        return self._known[key]
