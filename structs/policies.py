"""The blocks that say how a job behaves over time."""

from collections.abc import Sequence
from datetime import timedelta

import attrs

from . import limits
from .fields import field
from .fields.bounds import POSITIVE, at_least, one_of
from .frozen import tuple_field

NO_TIME = timedelta(0)
NOT_NEGATIVE = at_least(NO_TIME)
A_SECOND_OR_MORE = at_least(timedelta(seconds=1))


@attrs.frozen(kw_only=True)
class RestartPolicy:
    """How an executor restarts a task where it is."""

    attempts: int = field(2, at_least(0))
    interval: timedelta = field(timedelta(minutes=30), at_least(timedelta(seconds=5)))
    delay: timedelta = field(timedelta(seconds=15), NOT_NEGATIVE)
    mode: str = field("fail", one_of("fail", "delay"))
    render_templates: bool = False


@attrs.frozen(kw_only=True)
class ReschedulePolicy:
    """When a failed allocation is placed again. The defaults turn that off."""

    attempts: int = field(0, at_least(0))
    interval: timedelta = NO_TIME
    delay: timedelta = field(timedelta(seconds=5), A_SECOND_OR_MORE)
    delay_function: str = field("constant", one_of("constant", "exponential", "fibonacci"))
    max_delay: timedelta = NO_TIME
    unlimited: bool = False

    @property
    def enabled(self) -> bool:
        return self.unlimited or self.attempts > 0


@attrs.frozen(kw_only=True)
class UpdateStrategy:
    """How a deployment replaces a group's allocations."""

    stagger: timedelta = field(timedelta(seconds=30), POSITIVE)
    max_parallel: int = field(1, at_least(0))
    health_check: str = field("checks", one_of("checks", "task_states", "manual"))
    min_healthy_time: timedelta = field(timedelta(seconds=10), NOT_NEGATIVE)
    healthy_deadline: timedelta = timedelta(minutes=5)
    progress_deadline: timedelta = timedelta(minutes=10)
    canary: int = field(0, at_least(0))
    auto_revert: bool = False
    auto_promote: bool = False


@attrs.frozen(kw_only=True)
class MigrateStrategy:
    """How a drain moves a service's allocations."""

    max_parallel: int = field(1, at_least(0))
    health_check: str = field("checks", one_of("checks", "task_states"))
    min_healthy_time: timedelta = field(timedelta(seconds=10), NOT_NEGATIVE)
    healthy_deadline: timedelta = timedelta(minutes=5)


@attrs.frozen(kw_only=True)
class DisconnectStrategy:
    """What happens to an allocation whose node loses contact."""

    lost_after: timedelta = field(NO_TIME, NOT_NEGATIVE)
    replace: bool = True
    reconcile: str = field(
        "best_score", one_of("best_score", "keep_original", "keep_replacement", "longest_running")
    )
    stop_on_client_after: timedelta | None = field(None, NOT_NEGATIVE)


@attrs.frozen(kw_only=True)
class Periodic:
    """When a job launches its children."""

    crons: Sequence[str] = field((), most=limits.CRONS, json="Specs")
    enabled: bool = True
    prohibit_overlap: bool = False
    time_zone: str = "UTC"


@attrs.frozen(kw_only=True)
class Parameterized:
    """What a dispatch of a job may give, and what it must."""

    payload: str = field("optional", one_of("optional", "required", "forbidden"))
    meta_required: Sequence[str] = tuple_field()
    meta_optional: Sequence[str] = tuple_field()
