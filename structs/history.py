"""What is kept about a job beside its specification."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import attrs

from .fields import field
from .frozen import map_field


@attrs.frozen(kw_only=True)
class JobSource:
    """The file that a version was made from, as its submitter sent it. It is never parsed."""

    source: str = ""
    """The file's text."""
    format: str = "hcl2"
    """Its language, such as `hcl2` or `json`."""
    variable_flags: Mapping[str, str] = map_field()
    """The variables that were given one by one."""
    variables: str = ""
    """The text of the files of variables."""


@attrs.frozen(kw_only=True)
class ScalingEvent:
    """One scaling of a group. `count` is None for a mere note, such as an autoscaler's error."""

    group: str
    count: int | None
    previous_count: int
    message: str = ""
    error: bool = False
    meta: Mapping[str, Any] = map_field()
    eval_id: str = ""
    time: datetime | None = field(None, unix=True)
    create_index: int = 0


@attrs.frozen(kw_only=True)
class Children:
    """The jobs that a periodic or parameterized job has launched, until they are collected."""

    pending: int = 0
    running: int = 0
    dead: int = 0
