"""A job's rules about nodes and about other jobs."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

import attrs

from ..fields import field
from ..fields.bounds import NAME, between, name_without, one_of, other_than
from ..frozen import EMPTY
from ..policies import NOT_NEGATIVE

_NOT_EMPTY = other_than("", "is required")


@attrs.frozen
class Constraint:
    """A rule that a node, or a device, must meet."""

    attribute: str = field("", json="LTarget")
    """What is tested, such as `${meta.rack}`."""
    operator: str = field("=", json="Operand")
    """How it is compared, such as `=`, `regexp` or `distinct_hosts`."""
    value: str = field("", json="RTarget")
    """What it is compared with."""

    def __str__(self) -> str:
        return f"{self.attribute} {self.operator} {self.value}"


@attrs.frozen
class Affinity:
    """A preference for nodes or devices that meet a rule; a negative weight repels."""

    attribute: str = field("", _NOT_EMPTY, json="LTarget")
    """What is tested, such as `${meta.rack}`."""
    operator: str = field("=", json="Operand")
    """How it is compared, such as `=` or `regexp`."""
    value: str = field("", json="RTarget")
    """What it is compared with."""
    weight: int = field(50, between(-100, 100), other_than(0, "must not be 0"))
    """From -100 to 100, and not 0."""


@attrs.frozen
class SpreadTarget:
    """The part of a group's allocations that should have one value of an attribute."""

    value: str = field("", label=True)
    """One value of the attribute."""
    percent: int = field(0, between(0, 100))
    """The part that it should have."""


@attrs.frozen
class Spread:
    """A preference for dividing allocations among an attribute's values; evenly by default."""

    attribute: str = field("", _NOT_EMPTY)
    """What tells nodes apart, such as `${node.datacenter}`."""
    weight: int = field(50, between(1, 100))
    """From 1 to 100, relative to the other spreads."""
    targets: Sequence[SpreadTarget] = field((), json="SpreadTarget")
    """The parts that some values should have."""


@attrs.frozen(kw_only=True)
class Gang:
    """The minimum of every group is placed, and evicted, together or not at all."""

    grace: timedelta = field(timedelta(seconds=60), NOT_NEGATIVE, endless="never")
    """How long it may stay below that minimum before its survivors are stopped."""
    restart: str = field("member", one_of("member", "all"))
    """Whether a `member` is replaced alone, or `all` are replaced when one is."""


@attrs.frozen
class TopologyRule:
    """Keeps allocations together, by the levels of the topology of this name."""

    name: str = field("", NAME)
    """The topology's name."""
    required: str = attrs.field(default="", kw_only=True)
    """The level of which all must be in one domain."""
    preferred: str = attrs.field(default="", kw_only=True)
    """A narrower level, of which they should use few domains."""


@attrs.frozen(kw_only=True)
class Proximity:
    """A `near` or an `apart` block: a rule about the other jobs of the same namespace."""

    jobs: Mapping[str, str] = field(EMPTY)
    """The meta that those jobs have."""
    within: str = ""
    """A property of nodes, such as `${meta.rack}`. By default it is about the node itself."""
    weight: int | None = field(None, between(1, 100))
    """With one it is a preference, and with none a requirement."""

    def __str__(self) -> str:
        meta = ", ".join(f"{key}={value}" for key, value in self.jobs.items())
        within = f" within {self.within}" if self.within else ""
        return meta + within + (f" (weight {self.weight})" if self.weight else "")


AWAITED_OUTCOMES = "succeeded", "failed", "any"


@attrs.frozen
class After:
    """A batch job of the same namespace that must have ended before this one starts."""

    job: str = field("", name_without(" "), label=True)
    """Its ID."""
    outcome: str = field("succeeded", one_of(*AWAITED_OUTCOMES), kw_only=True)
    """How it must have ended: `succeeded`, `failed`, or in `any` way."""

    def __str__(self) -> str:
        return self.job if self.outcome == "succeeded" else f"{self.job} ({self.outcome})"
