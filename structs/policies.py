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
    """How many times within `interval`."""
    interval: timedelta = field(timedelta(minutes=30), at_least(timedelta(seconds=5)))
    """The span in which attempts are counted."""
    delay: timedelta = field(timedelta(seconds=15), NOT_NEGATIVE)
    """The wait before each."""
    mode: str = field("fail", one_of("fail", "delay"))
    """With no attempt left, whether to `fail`, or to `delay` until the next interval."""
    render_templates: bool = False
    """Whether templates are rendered again for a restart."""


@attrs.frozen(kw_only=True)
class ReschedulePolicy:
    """When a failed allocation is placed again. The defaults turn that off."""

    attempts: int = field(0, at_least(0))
    """How many times within `interval`, unless it is `unlimited`."""
    interval: timedelta = NO_TIME
    """The span in which attempts are counted."""
    delay: timedelta = field(timedelta(seconds=5), A_SECOND_OR_MORE)
    """The wait before the first attempt."""
    delay_function: str = field("constant", one_of("constant", "exponential", "fibonacci"))
    """How the wait grows: `constant`, `exponential` or `fibonacci`."""
    max_delay: timedelta = NO_TIME
    """The longest that the wait grows to."""
    unlimited: bool = False
    """Whether it never gives up."""

    @property
    def enabled(self) -> bool:
        return self.unlimited or self.attempts > 0


@attrs.frozen(kw_only=True)
class UpdateStrategy:
    """How a deployment replaces a group's allocations."""

    stagger: timedelta = field(timedelta(seconds=30), POSITIVE)
    """As in Nomad's job files. It has no effect: `min_healthy_time` paces a deployment."""
    max_parallel: int = field(1, at_least(0))
    """How many are replaced at a time. With 0, all are, and there is no deployment."""
    health_check: str = field("checks", one_of("checks", "task_states", "manual"))
    """What health is judged by: `checks`, `task_states` or `manual`."""
    min_healthy_time: timedelta = field(timedelta(seconds=10), NOT_NEGATIVE)
    """How long an allocation must be well before an executor calls it healthy."""
    healthy_deadline: timedelta = timedelta(minutes=5)
    """How long an executor gives it to become so."""
    progress_deadline: timedelta = timedelta(minutes=10)
    """How long the deployment may go with none turning healthy before it fails."""
    canary: int = field(0, at_least(0))
    """How many of the new version are tried beside the old ones first."""
    auto_revert: bool = False
    """Whether a failure brings back the last stable version."""
    auto_promote: bool = False
    """Whether healthy canaries are promoted without an operator."""


@attrs.frozen(kw_only=True)
class MigrateStrategy:
    """How a drain moves a service's allocations."""

    max_parallel: int = field(1, at_least(0))
    """How many of the group may be out of service at once."""
    health_check: str = field("checks", one_of("checks", "task_states"))
    """What an executor judges health by: `checks` or `task_states`."""
    min_healthy_time: timedelta = field(timedelta(seconds=10), NOT_NEGATIVE)
    """How long a replacement must be well before an executor calls it healthy."""
    healthy_deadline: timedelta = timedelta(minutes=5)
    """How long an executor gives it to become so."""


@attrs.frozen(kw_only=True)
class DisconnectStrategy:
    """What happens to an allocation whose node loses contact."""

    lost_after: timedelta = field(NO_TIME, NOT_NEGATIVE)
    """How long it may be `unknown` before it is lost."""
    replace: bool = True
    """Whether another is placed meanwhile."""
    reconcile: str = field(
        "best_score", one_of("best_score", "keep_original", "keep_replacement", "longest_running")
    )
    """Which of the two stays if the node comes back."""
    stop_on_client_after: timedelta | None = field(None, NOT_NEGATIVE)
    """How long after losing contact its node stops it. A replacement waits for that."""


@attrs.frozen(kw_only=True)
class Periodic:
    """When a job launches its children."""

    crons: Sequence[str] = field((), most=limits.CRONS, json="Specs")
    """Cron expressions. It launches whenever any matches."""
    enabled: bool = True
    """Whether it launches at all."""
    prohibit_overlap: bool = False
    """Whether a launch is passed over while a child still runs."""
    time_zone: str = "UTC"
    """The zone in which the expressions are read."""


@attrs.frozen(kw_only=True)
class Parameterized:
    """What a dispatch of a job may give, and what it must."""

    payload: str = field("optional", one_of("optional", "required", "forbidden"))
    """Whether a payload is `optional`, `required` or `forbidden`."""
    meta_required: Sequence[str] = tuple_field()
    """The meta keys that a dispatch must give."""
    meta_optional: Sequence[str] = tuple_field()
    """Those that it may give too."""
