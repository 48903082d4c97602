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
    """Ask again for as long as the server is away."""
    while True:
        try:
            return ask()
        except StoreError as error:
            if tells:
                terminal.warn(f"{error}; trying again")
            tells = False
            sleep(RETRY_SECONDS)


def follow_job(
    client: Client, job: Job, since: int = 0, *, until: Callable[[], bool] = lambda: False
) -> Iterator[JobProgress]:
    """Yield what happens to a job after an index."""
    ask = partial(client.job_progress, job.id, namespace=job.namespace, timeout=_TURN_SECONDS)
    while not until():
        try:
            progress = patiently(partial(ask, since))
        except TimedOut:
            continue
        yield progress
        since = progress.index
