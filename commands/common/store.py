"""Opening the cluster that `--db` names, to read it or to change it."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, TypeVar

import click

from ... import control
from ...structs import StoreError
from ...structs.errors import NEWS
from . import options, outcome, terminal
from .outcome import Done, Told

T = TypeVar("T")
R = TypeVar("R", bound="control.Reader")
Act = Callable[["control.Cluster"], Iterable[Done]]
_OVERDUE = "some scheduling is overdue; `steppe eval process` does it"


def reading(verb: Callable[..., T]) -> Callable[..., T]:
    """Give a verb, as its first argument, a view of the cluster. No scheduler is imported."""

    @wraps(verb)
    def run(**parameters: Any) -> T:
        with _open(control.Reader.open) as reader, viewing(reader) as view:
            if view.is_overdue():
                terminal.warn(_OVERDUE)
            return verb(view, **parameters)

    return run


def changing(verb: Callable[..., Iterable[Done]]) -> Callable[..., None]:
    """Make a verb the act of a `change`, with the cluster as its first argument. Adds --detach."""

    @options.detach
    @wraps(verb)
    def run(detach: bool, **parameters: Any) -> None:
        change(partial(verb, **parameters), detach=detach)

    return run


@contextmanager
def viewing(cluster: R) -> Iterator[R]:
    """Give one consistent view. Output waits for its end, as SQLite's log grows until then."""
    with terminal.held_back(), cluster.reading() as view:
        yield view


@contextmanager
def opened(*, warn: bool = True) -> Iterator[control.Cluster]:
    """Open the cluster for a read that needs the scheduler, and `warn` of overdue work."""
    with open_cluster(create=False, migrate=False) as cluster:
        if warn and cluster.is_overdue():
            terminal.warn(_OVERDUE)
        yield cluster


def catch_up(cluster: control.Cluster) -> None:
    """Do what is due, taking the write lock only for each commit."""
    if cluster.is_overdue():
        with crashes_as_warnings():
            cluster.settle()


def change(act: Act, *, detach: bool, create: bool = False, look_back: bool = False) -> Told:
    """Commit what `act` writes together with the scheduling that follows, and then tell of it.

    `create` is for a command that can succeed on an empty store. With `look_back`, it also looks
    for silent nodes, and `act` does what is overdue.
    """
    with terminal.busy("Working"), crashes_as_warnings():
        if create and _is_missing():
            # A refusal must not leave an empty store, and deleting one could lose a rival's write.
            with control.Cluster.open(":memory:") as rehearsal, rehearsal.batch():
                list(act(rehearsal))
        with (
            open_cluster(create=create) as cluster,
            terminal.held_back(),
            cluster.tracking(look_back=look_back) as effects,
        ):
            # What fell due while no process ran came first: a late verdict saves no deployment.
            if not (detach or look_back) and cluster.has_missed_deadline():
                cluster.settle()
            done = list(act(cluster))
            if not detach:
                cluster.settle()
            with terminal.recording() as report:
                settled = not (detach or cluster.missing_rules())
                told = outcome.tell(cluster, effects(), done, settled=settled)
    try:
        terminal.replay(report)
    except OSError as error:
        # Exit status 1 would say that nothing was changed.
        terminal.warn(f"the change is stored, but its report was not written: {error.strerror}")
    return told


def location() -> str:
    """Return the store's path or URL, as `--db` gives it."""
    return click.get_current_context().find_root().params["db"]


def _is_missing() -> bool:
    path = location().removeprefix("sqlite:///")
    return path != ":memory:" and "://" not in path and not os.path.exists(path)  # noqa: PTH110


def open_cluster(*, create: bool, migrate: bool = True) -> control.Cluster:
    """Open the cluster for a command, which takes no node for silent however long it runs."""
    opener = partial(control.Cluster.open, create=create, migrate=migrate, watch_heartbeats=False)
    return _open(opener, create)


def _open(opener: Callable[[str], T], create: bool = False) -> T:
    if not location():
        raise StoreError("the store's name is empty; give --db a path")
    try:
        return opener(location())
    except StoreError as error:
        if create or not _is_missing():
            raise
        advice = "start one with `steppe node register FILE`, or name another with --db"
        raise StoreError(f"{error}; {advice}") from None


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f" {record.exc_info[1]!r}" if record.exc_info else ""
        terminal.warn(record.getMessage() + cause)


@contextmanager
def crashes_as_warnings() -> Iterator[None]:
    """Print what the library logs, such as an evaluation that raised and will be tried again."""
    log, handler = logging.getLogger("steppe"), _Warnings(logging.WARNING)
    handler.addFilter(lambda record: record.name != NEWS.name)  # a command tells its own effects
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
