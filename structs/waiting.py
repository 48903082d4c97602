"""Why a gang, or a job in a queue, is not placed."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum

import attrs

from . import names
from .frozen import map_field, tuple_field
from .job import Outcome
from .names import MYPY

if MYPY:
    Reason = names.ReasonName


class Reason(StrEnum):
    """Why a job waits. One that only lacks room has none, unless it is placed unit by unit."""

    OVER_LIMIT = "over_limit"
    NON_PREEMPTIBLE_OVER_QUOTA = "non_preemptible_over_quota"
    OVER_SHARE = "over_share"
    OVER_QUOTA = "over_quota"
    NO_CAPACITY = "no_capacity"
    NO_VICTIMS = "no_victims"
    MIN_RUNTIME = "min_runtime"
    TOPOLOGY = "topology"
    RESERVED = "reserved"
    MAINTENANCE = "maintenance"
    BACKOFF = "backoff"
    NEVER_FITS = "never_fits"
    BOOTING = "booting"
    FILTERED = "filtered"
    SEARCH_BUDGET = "search_budget"
    SCHEDULER = "scheduler"
    DEPENDENCY = "dependency"
    HELD = "held"
    THROTTLED = "throttled"


_UNITS = {"cpu": "MHz", "memory": "MB", "gpu": "GPUs"}
_HOLDS = 'queue "{queue}" holds {held:,} {unit}'
_WORDS = {
    Reason.OVER_LIMIT: _HOLDS + ", and {ask:,} more would pass its limit of {bound:,}",
    Reason.NON_PREEMPTIBLE_OVER_QUOTA: _HOLDS
    + " in jobs that are not preemptible, and {ask:,} more would pass its quota of {bound:,};"
    " only a preemptible job may go beyond it",
    Reason.OVER_SHARE: "no free room fits it, and it may not reclaim: "
    + _HOLDS
    + ", and {ask:,} more would pass its share of {bound:,}",
    Reason.OVER_QUOTA: "the free room is scattered, and it may not move work that is within quota: "
    + _HOLDS
    + ", and {ask:,} more would pass its quota of {bound:,}",
    Reason.NO_CAPACITY: "no free room fits it",
    Reason.NO_VICTIMS: "no free room fits it, and what may be evicted would not make enough",
    Reason.MIN_RUNTIME: "the work that it could evict is within its minimum runtime",
    Reason.TOPOLOGY: "no single {detail} has room for it",
    Reason.RESERVED: 'the room that fits it is reserved for job "{detail}"',
    Reason.MAINTENANCE: "the nodes that could take it are in maintenance, "
    "or it has no time limit that ends before their window",
    Reason.BACKOFF: "{detail}",
    Reason.NEVER_FITS: "it would not fit even if the pool's ready and eligible nodes were empty",
    Reason.BOOTING: "{detail} starting",
    Reason.FILTERED: "a rule leaves it no node ({detail})",
    Reason.SEARCH_BUDGET: "the search for victims gave up; raise the scheduler's search_budget",
    Reason.SCHEDULER: "{detail}",
    Reason.DEPENDENCY: "{detail}",
    Reason.HELD: "no more of it is placed until it is released",
    Reason.THROTTLED: "{detail}",
}


@attrs.frozen(kw_only=True, slots=False)
class Waiting:
    """`str()` gives the words. An evaluation keeps the figures of its last change of reason."""

    reason: Reason = attrs.field(converter=Reason)
    """What is in the way, such as `over_limit` or `no_capacity`."""
    queue: str = ""
    """The one whose bound is in the way, which may be an ancestor of the job's."""
    resource: str = ""
    """The one that would pass the bound: `cpu`, `memory` or `gpu`."""
    model: str = ""
    """The model of GPU, if the bound is for one."""
    held: int = 0
    """What that queue holds of it."""
    ask: int = 0
    """What the job asks for beside that."""
    bound: int = 0
    """The limit, quota or share."""
    detail: str = ""
    """The required level, the job that holds the reservation, or else the cause in words."""
    until: datetime | None = None
    """When a minimum runtime or a back-off ends."""
    since: datetime | None = None
    """When the job began to wait, or last had something placed. Reservations go by this."""
    needed: Mapping[str, int] = map_field()
    """By group, the members of a gang that must be placed together."""

    @property
    def is_bound(self) -> bool:
        """Whether a limit or a quota stops it, whatever the nodes have free."""
        return self.reason in (Reason.OVER_LIMIT, Reason.NON_PREEMPTIBLE_OVER_QUOTA)

    @property
    def is_withheld(self) -> bool:
        """Whether the job itself asks for no room yet."""
        return self.reason in (Reason.HELD, Reason.THROTTLED)

    def __str__(self) -> str:
        fields = {name: getattr(self, name) for name in ("queue", "held", "ask", "bound", "detail")}
        unit = f"{self.model} {_UNITS.get(self.resource)}".lstrip()
        words = _WORDS[self.reason].format(unit=unit, **fields)
        if self.reason is Reason.NEVER_FITS and self.detail:
            words = self.detail
        until = f" (until {self.until:%Y-%m-%d %H:%M:%S %Z})" if self.until else ""
        return f"{self.reason}: {words}{until}"


@attrs.frozen(kw_only=True)
class Cause:
    """A job that another is `after`."""

    job: str
    """Its ID."""
    wanted: str
    """`succeeded`, `failed` or `any`."""
    outcome: Outcome | None = None
    """How it has ended, if it has."""

    @property
    def awaited(self) -> str:
        """What it has to do, as a verb."""
        return {"succeeded": "succeeds", "failed": "fails"}.get(self.wanted, "ends")

    def __str__(self) -> str:
        if self.outcome is None:
            return f'job "{self.job}" {self.awaited}'
        happened = "was cancelled" if self.outcome is Outcome.CANCELLED else self.outcome
        return f'job "{self.job}" {happened}' + " and did not fail" * (self.wanted == "failed")


@attrs.frozen(kw_only=True)
class JobGate:
    """What a job's dependencies allow. `str()` gives the words."""

    state: str = "open"
    """`open`; `shut` while it waits for them; or `barred` once one of them has cancelled it."""
    causes: Sequence[Cause] = tuple_field()
    """The first few that keep it shut or barred."""
    more: bool = False
    """Whether others do too."""

    @property
    def is_open(self) -> bool:
        return self.state == "open"

    @property
    def waiting(self) -> Waiting:
        """The same, as a reason why the job is not placed."""
        cancelled = "it is cancelled, as " * (self.state == "barred")
        return Waiting(reason=Reason.DEPENDENCY, detail=f"{cancelled}{self}")

    def __str__(self) -> str:
        *others, last = [*map(str, self.causes), *["more"] * self.more] or ["it waits for no job"]
        listed = f"{', '.join(others)} and {last}" if others else last
        return f"it waits until {listed}" if self.state == "shut" else listed


OPEN_GATE = JobGate()


@attrs.frozen(kw_only=True)
class ExpectedStart:
    """When a waiting job should next have something placed, or why that cannot be said.

    It supposes that all work takes its whole time limit and succeeds, and that nothing new arrives.
    """

    namespace: str
    job_id: str
    at: datetime | None = None
    """The time, if there is one. Otherwise `str()` says why not."""
    behind: Sequence[tuple[str, str]] = tuple_field()
    """The namespaces and IDs of up to three jobs that are in its way and have no time limit."""
    reason: str = ""
    """Why it would not start, if that is no other job's doing."""
    gave_up: bool = False
    """Whether the time for working it out ran out."""
    awaits_boot: bool = False
    """Whether it waits for nodes that are starting, and so for a time that nobody has told."""

    def __str__(self) -> str:
        if self.at:
            return f"{self.at:%Y-%m-%d %H:%M:%S %Z}"
        if self.awaits_boot:
            return "unknown: once the nodes that are starting are ready"
        if self.gave_up:
            return "unknown: working it out took too long"
        names = [f'"{job}"' + f" of {n}" * (n != self.namespace) for n, job in self.behind]
        if names[1:]:
            return f"unknown: behind jobs {', '.join(names)}, which have no time limit"
        if names:
            return f"unknown: behind job {names[0]}, which has no time limit"
        return f"not expected: {self.reason}"
