"""What a committed write changed."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import attrs


@attrs.frozen(kw_only=True)
class Event:
    """One value that was written or deleted.

    `kind` is `job`, `allocation`, `evaluation`, `deployment`, `node`, `node_pool`, `namespace`,
    `csi_volume`, `host_volume`, `queue`, `topology`, `reservation` or `scheduler_config`.
    """

    kind: str
    key: str
    """The value's ID, or else its name."""
    value: Any
    """As the write left it, or as it was when deleted."""
    deleted: bool = False


@attrs.frozen(kw_only=True)
class Commit:
    """The events of one write. They share an index, so a reader resumes between commits."""

    index: int
    time: datetime
    cause: str
    """A word for the write, such as `plan`, `report`, `drain` or `gc`."""
    events: Sequence[Event]
