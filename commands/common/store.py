"""Opening the cluster that `--db` or `--address` names, to read it or to change it."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial, wraps
from time import monotonic, sleep
from typing import TYPE_CHECKING, Any, TypeVar, cast

import click

from ... import control
from ...structs.errors import NEWS, SteppeError, StoreError
from . import options, remote, server_file, terminal

if TYPE_CHECKING:
    from ...client import Client
    from .outcome import Done, Told

T = TypeVar("T")
R = TypeVar("R", bound="control.Reader")
Act = Callable[["control.Cluster"], Iterable["Done"]]
_START_SECONDS = 5
_OVERDUE = "some scheduling is overdue; `steppe eval process` does it"


def reading(verb: Callable[..., T]) -> Callable[..., T]:
    """Give a verb, as its first argument, a view of the cluster. No scheduler is imported."""

    @wraps(verb)
    def run(**parameters: Any) -> T:
        with _served() or _open(control.Reader.open) as reader, viewing(reader) as view:
            if is_overdue(view):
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
        if warn and is_overdue(cluster):
            terminal.warn(_OVERDUE)
        yield cluster


def server() -> Client:
    """Return a client of the server at `--address`, or else of the one that runs on the store."""
    if client := remote.client():
        return client
    if found := server_file.read(location()):
        return remote.connect(found.address, found.token, cacert=found.cacert)
    advice = "start one with `steppe server --agent`, or name one with --address or STEPPE_ADDR"
    raise StoreError(
        f"this needs a server, and none with an agent is running on the store; {advice}"
    )


def awaited_server() -> Client:
    """Do as `server` does, but give one that was started a moment ago the time to answer."""
    deadline = monotonic() + _START_SECONDS
    while remote.address() is None and monotonic() < deadline:
        if client := _answering_server():
            return client
        sleep(0.05)
    return server()


def server_or_file() -> AbstractContextManager[control.Cluster]:
    """Open the cluster for one write: through its server, which is quicker, if it has one."""
    is_file = remote.address() is None and not _is_missing()
    client = _answering_server() if is_file else awaited_server()
    return nullcontext(cast("control.Cluster", client)) if client else open_file(create=False)


def _answering_server() -> Client | None:
    with suppress(StoreError):
        (client := server()).now()
        return client
    return None


def is_overdue(cluster: control.Reader) -> bool:
    """Whether work is due that nobody does. A server does it by itself."""
    return remote.address() is None and cluster.is_overdue()


def catch_up(cluster: control.Cluster) -> None:
    """Do what is due, taking the write lock only for each commit."""
    if is_overdue(cluster):
        with crashes_as_warnings():
            cluster.settle()


def change(act: Act, *, detach: bool, create: bool = False, look_back: bool = False) -> Told:
    """Commit what `act` writes together with the scheduling that follows, and then tell of it.

    `create` is for a command that can succeed on an empty store. With `look_back`, it also looks
    for silent nodes, and `act` does what is overdue.
    """
    with terminal.busy("Working"), crashes_as_warnings():
        if client := remote.client():
            told, report = _change_on_server(client, act, detach=detach)
        else:
            told, report = _change_in_store(act, detach=detach, create=create, look_back=look_back)
    try:
        terminal.replay(report)
    except OSError as error:
        # Exit status 1 would say that nothing was changed.
        terminal.warn(f"the change is stored, but its report was not written: {error.strerror}")
    return told


def _change_in_store(
    act: Act, *, detach: bool, create: bool, look_back: bool
) -> tuple[Told, terminal.Recorded]:
    from . import outcome

    if create and _is_missing():
        # A refusal must not leave an empty store, and deleting one could lose a rival's write.
        with control.Cluster.open(":memory:") as rehearsal, rehearsal.batch():
            list(act(rehearsal))
    with (
        open_file(create=create) as cluster,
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
            return outcome.tell(cluster, effects(), done, detached=detach), report


def _change_on_server(client: Client, act: Act, *, detach: bool) -> tuple[Told, terminal.Recorded]:
    from . import outcome
    from .remote_change import RemoteChange

    change = RemoteChange(client, settle=not detach)
    try:
        done, effects = list(act(cast("control.Cluster", change))), change.effects()
    except KeyboardInterrupt:
        terminal.warn("if the server has got the change, it still makes it")
        raise
    with terminal.recording() as report:
        try:
            told = outcome.tell(cast("control.Cluster", client), effects, done, detached=detach)
        except SteppeError as error:
            terminal.warn(f"the change is stored, but its report was cut short: {error}")
            told = outcome.Told(effects.index, set())
    return told, report


def together(writes: Sequence[partial[T]]) -> Sequence[T]:
    """Make the writes of an act that has more than one, and return their results."""
    if not writes or remote.address() is None:
        return [write() for write in writes]
    methods: list[Any] = [each.func for each in writes]
    steps = [own.step(*e.args, **e.keywords) for own, e in zip(methods, writes, strict=True)]
    return methods[0].change.send(steps)


def rehearsing(write: Callable[..., T]) -> Callable[..., T]:
    """Give an act's write for when the act will raise afterwards, and so must leave nothing."""
    return write if remote.address() is None else cast(Any, write).rehearse


def files() -> list[str]:
    """List the store's own files, if it is on this machine."""
    if remote.address() is not None:
        return []
    from ...control.store_files import files_of

    return files_of(location())


def location() -> str:
    """Return the store's path or URL, as `--db` gives it."""
    return click.get_current_context().find_root().params["db"]


def _is_missing() -> bool:
    path = location().removeprefix("sqlite:///")
    return path != ":memory:" and "://" not in path and not os.path.exists(path)  # noqa: PTH110


def _served() -> AbstractContextManager[control.Cluster] | None:
    """Give the server's client in a cluster's place. Commands use only what the two share."""
    return nullcontext(cast("control.Cluster", client)) if (client := remote.client()) else None


def open_cluster(*, create: bool, migrate: bool = True) -> AbstractContextManager[control.Cluster]:
    """Open the cluster for a command, on a server or else in its store."""
    return _served() or open_file(create=create, migrate=migrate)


def open_file(*, create: bool, migrate: bool = True) -> control.Cluster:
    """Open the store that `--db` names. It takes no node for silent however long it is open."""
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
        advice = "start one with `steppe server --agent` or `steppe node register FILE`"
        others = "Name another with --db, or a server with --address or STEPPE_ADDR."
        raise StoreError(f"{error}; {advice}.\n{others}") from None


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
