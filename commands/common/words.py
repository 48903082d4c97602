"""Values as short pieces of text."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta

from ...structs import NEVER, Node, Queue, Topology
from ...structs.clock import SystemClock
from ...structs.syntax.duration import format_duration

_UUID_LENGTH = 36


def short(full_id: str) -> str:
    """Cut a UUID to its start, which commands take in its place. A chosen ID stays whole."""
    return full_id[:8] if len(full_id) == _UUID_LENGTH and full_id.count("-") == 4 else full_id


def count(number: int, noun: str) -> str:
    """Write `1 node` or `1,200 nodes`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def amount(number: float) -> str:
    """Write `1,200` or `2.25`: cards are booked in thousandths."""
    return f"{number:,.3f}".rstrip("0").removesuffix(".")


def some(names: Iterable[str], most: int = 6) -> str:
    """Write `a (3), b and 12 more`."""
    listed = [name if n == 1 else f"{name} ({n:,})" for name, n in Counter(names).items()]
    rest = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + rest


def change(stored: Node | Queue | Topology, since: int, new: str = "created") -> str:
    """Say whether the writes after an index created a value, updated it or left it unchanged."""
    if stored.create_index > since:
        return new
    return "updated" if stored.modify_index > since else "unchanged"


def settings(values: Mapping[str, object]) -> str:
    """Write `a=1, b=2`."""
    return ", ".join(f"{key}={value}" for key, value in values.items())


def span(length: timedelta | None) -> str:
    """Write `1h30m` or `never`."""
    return "" if length is None else "never" if length == NEVER else format_duration(length)


def relative(moment: datetime | None) -> str:
    """Write `30s ago` or `in 2h5m`."""
    if moment is None:
        return ""
    seconds = (SystemClock().now() - moment).total_seconds()
    step = 1 if abs(seconds) < 600 else 60 if abs(seconds) < 86400 else 3600
    span = format_duration(timedelta(seconds=round(abs(seconds) / step) * step))
    return f"{span} ago" if seconds >= 0 else f"in {span}"


def when(moment: datetime | None) -> str:
    """Write a moment in local time, and relative to now."""
    if moment is None:
        return ""
    return f"{moment.astimezone().isoformat(timespec='seconds')} ({relative(moment)})"


def scoped(namespace: str, name: str) -> str:
    """Quote a name, with its namespace unless that is the default."""
    return f'"{name}"' + ("" if namespace == "default" else f' in namespace "{namespace}"')


def command(*arguments: str) -> str:
    """Write a command that can be pasted."""
    return f"`{shlex.join(['steppe', *arguments])}`"


def job_command(verb: str, namespace: str, job_id: str, *more: str) -> str:
    """Write a command on one job, with its namespace."""
    is_implied = namespace == "default" == (os.environ.get("STEPPE_NAMESPACE") or "default")
    scope = [] if is_implied else ["--namespace", namespace]
    return command("job", *verb.split(), *scope, job_id, *more)
