"""Following a job on a server, which may be restarted meanwhile."""

from collections.abc import Callable, Iterator
from functools import partial
from time import sleep
from typing import TypeVar

from ...client import Client
from ...control.values import JobProgress
from ...structs import Job, StoreError, TimedOut
from ..common import terminal

T = TypeVar("T")
RETRY_SECONDS = 0.5
_TURN_SECONDS = 10
"""A change in why a job waits wakes nobody, and is seen within this time."""


def patiently(ask: Callable[[], T], *, tells: bool = True) -> T:
    """Ask again until the server answers. It waits out TimedOut, and a server that is away."""
    is_away = False
    while True:
        try:
            answer = ask()
        except TimedOut:
            is_away = False
        except StoreError as error:
            if tells and not is_away:
                terminal.warn(f"{error}; trying again")
            is_away = True
            sleep(RETRY_SECONDS)
        else:
            return answer


def follow_job(client: Client, job: Job, since: int = 0) -> Iterator[JobProgress]:
    """Yield what happens to a job after an index, for ever."""
    ask = partial(client.job_progress, job.id, namespace=job.namespace, timeout=_TURN_SECONDS)
    while True:
        yield (progress := patiently(partial(ask, since)))
        since = progress.index
