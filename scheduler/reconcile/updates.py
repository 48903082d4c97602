"""Which changes to a job its running tasks would notice, and so need new allocations."""

from ...structs import Job
from ...structs.codec.essence import is_destructive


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
