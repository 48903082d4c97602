"""What `exclusive_by`, `near` and `apart` mean for two allocations.

This is their scalar form. `state/columns/residents.py` has the one for every node at once.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .frozen import by_identity
from .job import Job, Proximity, TaskGroup


class JobSelector(NamedTuple):
    """The jobs that a `near` or an `apart` names, and how far it reaches."""

    namespace: str
    keys: tuple[str, ...]
    values: tuple[str, ...]
    within: str = ""

    @classmethod
    def of(cls, job: Job, rule: Proximity) -> "JobSelector":
        keys = tuple(sorted(rule.jobs))
        return cls(job.namespace, keys, tuple([rule.jobs[key] for key in keys]), rule.within)

    def names(self, other: "Neighbour") -> bool:
        """Say whether an allocation's job is among them."""
        return other.job[0] == self.namespace and self.values == (*map(other.meta.get, self.keys),)

    @property
    def meta(self) -> str:
        return ", ".join(f'{k} = "{v}"' for k, v in zip(self.keys, self.values, strict=True))

    @property
    def place(self) -> str:
        return f"within {self.within}" if self.within else "on the node"


class Neighbour(NamedTuple):
    """All of an allocation that required rules about other jobs read: its own rules, and theirs."""

    job: tuple[str, str]
    meta: Mapping[str, str]
    is_exempt: bool
    """From `exclusive_by`, as it runs on every node."""
    exclusive_by: str
    apart: tuple[JobSelector, ...] = ()
    near: tuple[JobSelector, ...] = ()

    @property
    def binds(self) -> bool:
        """Whether it keeps other jobs from any node."""
        return bool(self.exclusive_by or self.apart)

    def selector(self, keys: tuple[str, ...], within: str = "") -> JobSelector:
        """Make the selector that names it by some keys. It lacks the values that the meta lacks."""
        values = tuple([self.meta[key] for key in keys if key in self.meta])
        return JobSelector(self.job[0], keys, values, within)

    def excludes(self, other: "Neighbour") -> bool:
        """Say whether its `exclusive_by` keeps another from its node, even one of its own job."""
        key = self.exclusive_by
        return bool(key) and not other.is_exempt and self.meta.get(key) != other.meta.get(key)

    def shuns(self, other: "Neighbour") -> bool:
        """Say whether any `apart` of its own names another's job."""
        return self.job != other.job and any(each.names(other) for each in self.apart)

    def follows(self, other: "Neighbour") -> bool:
        """Say whether any `near` of its own names another's job."""
        return self.job != other.job and any(each.names(other) for each in self.near)

    def clashes(self, other: "Neighbour") -> bool:
        """Say whether a rule of either forbids the two to share a node."""
        if self.exclusive_by or other.exclusive_by:  # noqa: SIM102 - most pairs have no rule
            if self.excludes(other) or other.excludes(self):
                return True
        return bool(self.apart or other.apart) and (self.shuns(other) or other.shuns(self))


def neighbour_of(job: Job, group_name: str) -> Neighbour:
    """Describe the allocations of one group of a job's version."""
    known = _by_group(job)
    if (found := known.get(group_name)) is None:
        is_exempt, group = job.type.on_every_node, job.group(group_name) or TaskGroup()
        rules = (
            _required(job, (*job.apart, *group.apart)),
            _required(job, (*job.near, *group.near)),
        )
        key = "" if is_exempt else job.exclusive_by
        found = known[group_name] = Neighbour(job.key, job.meta, is_exempt, key, *rules)
    return found


@by_identity
def _by_group(_: Job) -> dict[str, Neighbour]:
    return {}


def _required(job: Job, rules: Iterable[Proximity]) -> tuple[JobSelector, ...]:
    return tuple({JobSelector.of(job, each): None for each in rules if each.weight is None})


def has_job_rules(job: Job) -> bool:
    """Say whether a job, or any of its groups, has a rule about other jobs."""
    if job.exclusive_by or job.near or job.apart:
        return True
    return bool([group for group in job.groups if group.near or group.apart])
