"""Opening the store, to read it or to change it.

`control` is imported on first use, so that commands that need no store start quickly.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, TypeVar

import click

from ...structs import StoreError
from ...structs.clock import SystemClock
from . import outcome, terminal
from .outcome import Done, Outcome

if TYPE_CHECKING:
    from ...control import Cluster
    from ...state.reads import Reads
    from ...state.snapshot import Snapshot

    Act = Callable[[Cluster, Snapshot], Iterable[Done]]

T = TypeVar("T")
_OVERDUE = "some scheduling is overdue; `steppe eval process` does it"


@contextmanager
def snapshot_of(cluster: Reads) -> Iterator[Snapshot]:
    """One consistent view for many reads. Inside a batch it sees that batch's writes.

    Output waits for its end: while a snapshot is open, SQLite's log can only grow.
    """
    with terminal.held_back(), cluster._engine.snapshot() as snapshot:
        yield snapshot


@contextmanager
def opened(*, warn: bool = True) -> Iterator[Cluster]:
    """The cluster, for a command that reads. One that does overdue work itself needs no warning."""
    with open_cluster(create=False) as cluster:
        if warn and is_overdue(cluster):
            terminal.warn(_OVERDUE)
        yield cluster


def is_overdue(cluster: Cluster) -> bool:
    due = cluster.next_due()
    return due is not None and due <= SystemClock().now()


def catch_up(cluster: Cluster) -> None:
    """Do what is due, taking the write lock only for each commit."""
    if is_overdue(cluster):
        with crashes_as_warnings():
            cluster.settle()


@contextmanager
def reading() -> Iterator[Snapshot]:
    """It imports no scheduler, which would take longer than most reads."""
    from ...state import StateStore
    from ...state.due import next_due

    with _open(StateStore, create=False) as reads, snapshot_of(reads) as snapshot:
        if next_due(snapshot, now := SystemClock().now()) == now:
            terminal.warn(_OVERDUE)
        yield snapshot


def change(act: Act, *, detach: bool, create: bool = False, look_back: bool = False) -> Outcome:
    """Commit what `act` writes together with the scheduling that follows, and then tell of it.

    `create` is for a command that can succeed on an empty store. With `look_back`, it also looks
    for silent nodes, and `act` does what is overdue.
    """
    with terminal.busy("Working"), crashes_as_warnings():
        if create and _is_missing():
            _rehearse(act)
        with (
            open_cluster(create=create) as cluster,
            cluster._listener.looking_back() if look_back else nullcontext(),
            snapshot_of(cluster) as before,
            cluster.batch(),
            snapshot_of(cluster) as snapshot,
        ):
            since = snapshot.index
            if not (detach or look_back) and _has_missed_a_timer(snapshot):
                cluster.settle()
            done = list(act(cluster, snapshot))
            if not detach:
                cluster.settle()
            result = outcome.gather(cluster, before, snapshot, since, done, settled=not detach)
    try:
        outcome.show(result)
    except OSError as error:
        # Exit status 1 would say that nothing was changed.
        terminal.warn(f"the change is stored, but its report was not written: {error.strerror}")
    return result


def _has_missed_a_timer(snapshot: Snapshot) -> bool:
    """What fell due while no process ran happened first: a late verdict saves no deployment."""
    from ...state.tables.timers import first_overdue_deadline

    return first_overdue_deadline(snapshot, SystemClock().now()) is not None


def location() -> str:
    return click.get_current_context().find_root().params["db"]


def _is_missing() -> bool:
    path = location().removeprefix("sqlite:///")
    return path != ":memory:" and "://" not in path and not os.path.exists(path)  # noqa: PTH110


def open_cluster(*, create: bool) -> Cluster:
    """Open the store for a command, which takes no node for silent however long it runs."""
    from ...control import Cluster

    cluster = _open(Cluster.open, create=create)
    cluster._listener.looks = False
    return cluster


def _open(opener: Callable[..., T], *, create: bool) -> T:
    if not location():
        raise StoreError("the store's name is empty; give --db a path")
    try:
        return opener(location(), create=create)
    except StoreError as error:
        if create or not _is_missing():
            raise
        advice = "start one with `steppe node register FILE`, or name another with --db"
        raise StoreError(f"{error}; {advice}") from None


def _rehearse(act: Act) -> None:
    """A refusal must not leave an empty store, and deleting one could lose a rival's write."""
    from ...control import Cluster

    with Cluster.open(":memory:") as cluster, cluster.batch(), snapshot_of(cluster) as snapshot:
        list(act(cluster, snapshot))


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        cause = f" {record.exc_info[1]!r}" if record.exc_info else ""
        terminal.warn(record.getMessage() + cause)


@contextmanager
def crashes_as_warnings() -> Iterator[None]:
    """An evaluation that raises is logged and tried again later; the others go on."""
    log, handler = logging.getLogger("steppe"), _Warnings(logging.WARNING)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
