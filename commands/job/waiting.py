"""`steppe job wait`, and the same wait for `job run --wait`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from math import inf
from time import monotonic, sleep

import click

from ... import control
from ...control.values import JobKey
from ...structs import NotFound, Outcome, StoreError, TimedOut
from ..alloc.fate import job_failure
from ..common import options, remote, store, terminal, words
from . import past

_TURN_ON_FILE, _TURN_ON_SERVER, _RETRY_SECONDS = 0.25, 900.0, 0.5
"""On a file, whoever waits must fire the timers."""
_MOST_EXPLAINED = 20
"""Each explanation takes further reads, and a wait may be for thousands of jobs."""


@click.command()
@click.argument("typed", metavar="JOB...", nargs=-1, required=True)
@options.namespace
@click.option("--timeout", callback=options.duration, metavar="SPAN", help="Give up after this.")
def wait(typed: tuple[str, ...], namespace: str, timeout: timedelta | None) -> int:
    """Wait for batch jobs to end. The exit status is 0 only if all have succeeded."""
    with store.open_cluster(create=False) as cluster:
        keys = _keys(cluster, typed, namespace)
        for key in keys[:_MOST_EXPLAINED]:
            say_if_blocked(cluster, key)
        return 0 if wait_for(cluster, keys, timeout) else 1


def say_if_blocked(cluster: control.Reader, key: JobKey) -> None:
    """Say that a job waits to be placed, if it does. That may never end."""
    if any(each.status == "blocked" for each in cluster.open_evaluations(key[1], namespace=key[0])):
        explain = words.job_command("explain", *key)
        terminal.note(f"Job {words.scoped(*key)} waits to be placed; {explain} says why.")


def _keys(cluster: control.Cluster, typed: Iterable[str], namespace: str) -> list[JobKey]:
    """Find what the words name. If all are whole IDs, which is usual, that takes one call."""
    with suppress(NotFound):
        with suppress(TimedOut):
            cluster.wait(typed, namespace=namespace, timeout=0)
        return [(namespace, each) for each in typed]
    return [
        (past.find(cluster, each, namespace) or cluster.lookup_job(each, namespace=namespace)).key
        for each in typed
    ]


def wait_for(
    cluster: control.Cluster, keys: Iterable[JobKey], timeout: timedelta | None = None
) -> bool:
    """Wait for jobs, say how each has ended, and return whether all have succeeded."""
    deadline = inf if timeout is None else monotonic() + timeout.total_seconds()
    by_namespace = defaultdict[str, list[str]](list)
    for namespace, job_id in dict.fromkeys(keys):
        by_namespace[namespace].append(job_id)
    have_succeeded, failures = True, 0
    for namespace, ids in by_namespace.items():
        outcomes = _outcomes(cluster, namespace, ids, deadline)
        for job_id in ids:
            verb = "was cancelled" if outcomes[job_id] is Outcome.CANCELLED else outcomes[job_id]
            terminal.say(f"Job {words.scoped(namespace, job_id)} {verb}.")
            if outcomes[job_id] is Outcome.FAILED and (failures := failures + 1) <= _MOST_EXPLAINED:
                for line in job_failure(cluster, (namespace, job_id)):
                    terminal.say(f"  {line}")
        have_succeeded &= {*outcomes.values()} == {Outcome.SUCCEEDED}
    return have_succeeded


def _outcomes(
    cluster: control.Cluster, namespace: str, ids: list[str], deadline: float
) -> dict[str, Outcome]:
    is_served, is_away = remote.address() is not None, False
    while True:
        try:
            store.catch_up(cluster)
            turn = min(_TURN_ON_SERVER if is_served else _TURN_ON_FILE, deadline - monotonic())
            return cluster.wait(ids, namespace=namespace, timeout=max(turn, 0))
        except (TimedOut, StoreError) as error:
            if monotonic() >= deadline or not (is_served or isinstance(error, TimedOut)):
                raise
            was_away, is_away = is_away, isinstance(error, StoreError)
            if is_away and not was_away:
                terminal.warn(f"{error}; trying again")
            sleep(_RETRY_SECONDS * is_away)
