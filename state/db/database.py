"""What SQLite and PostgreSQL stores share: their format, their connections and taking turns."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from time import sleep
from typing import Any, NamedTuple, Protocol, TypeVar, cast
from weakref import WeakValueDictionary

import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex, CreateTable

from ...structs.errors import Damaged, Fault, StoreError, warn
from . import schema
from .beacon import Beacon
from .host_database import HostDatabase
from .link import Busy, Link, Replaced, Row, Unwritable, matching
from .servers import Locks

T = TypeVar("T")
NOT_OURS = "it is not a Steppe store"
DAMAGED = "it is damaged or cut short; restore it from a backup"
EMPTY_INDEX = 1
"""To a blocking query the index 0 means "do not wait", so an empty store is at 1."""
REOPEN = "restart this process, or open the store again"
_MIGRATE = "stop the older Steppe, keep a copy of the store, and run `steppe operator migrate`"
_OPENED: "WeakValueDictionary[int, Database]" = WeakValueDictionary()


_HEAD, _HEAD_NAMES = sa.select(schema.head), schema.head.c.keys()
_TIME = sa.select(schema.changes.c.time).where(matching(schema.changes, "op_index"))
_ANYTHING = sa.select(sa.true())
_NUDGE = sa.update(schema.head).values(last_index=schema.head.c.last_index + sa.bindparam("the_by"))


class Servers(NamedTuple):
    """A store's servers, by address. The leader is empty while nobody has the lease."""

    leader: str
    peers: list[str]


class Lease(Protocol):
    """The right to schedule, which one of a store's servers has at a time."""

    servers: Servers

    def renew(self, *, wanted: bool = True) -> float:
        """Keep it or try for it, if `wanted`. Say until which `monotonic` time it is ours, or 0."""
        ...

    def close(self) -> None: ...


class Database:
    """An open store's connections, with the checks that each transaction starts with."""

    name: str
    """Fit to show: it has no password."""
    identity: str
    """The same for each that is open on one store."""
    dialect_name: str
    most_idle = 5
    is_outdated = False
    """Whether it was found in an older format, and has not been migrated."""

    def __init__(self, name: str, host: HostDatabase | None = None) -> None:
        self.host = host
        self.name, self.identity, self._closed = name, name, False
        self._connections: set[Any] = set()
        self._idle: list[Any] = []
        """The driver's connections. Taking one from SQLAlchemy's pool costs more than a read."""
        self._pid, self._inherited = os.getpid(), False
        self._seen = 0, 0
        """The latest index that this process knows of, and the time of its operation."""
        self._unwritable = ""
        """Why the last write failed, if that was the disk's fault."""
        self._is_damaged = False
        disown_inherited()
        _OPENED[id(self)] = self

    def _connect(self) -> Any:
        """Open a connection, and add it to `_connections`."""
        raise NotImplementedError

    def _begin(self, connection: Any, write: bool) -> Link:
        """Begin a transaction. It, or the first query, raises `Busy` if it is worth another try."""
        raise NotImplementedError

    def _roll_back(self, connection: Any) -> bool:
        """End any transaction, and say whether the connection can be used again."""
        raise NotImplementedError

    def disown_if_inherited(self) -> None:
        if self._pid != os.getpid():
            self._pid, self._inherited = os.getpid(), True
            self._disown()

    def _disown(self) -> None:
        """Give up the parent's connections in a forked child, without disturbing the parent."""
        for connection in self._connections:
            keep_for_ever(connection)
        self._connections, self._idle = set(), []

    def _resume(self) -> None:
        """Get ready for connections of a forked child's own."""

    def after_copy(self, link: Link) -> None:
        """Catch up with rows that were copied in with their own `seq`."""

    def lease(self, address: str) -> Lease | None:
        """Return the lease for a server, or None if this store's servers need not take turns."""
        return None

    def server_locks(self) -> Locks:
        raise NotImplementedError

    def beacon(self) -> Beacon[Any]:
        raise NotImplementedError

    def refusal(self, cause: object, kind: type[StoreError] = StoreError) -> StoreError:
        if kind is Unwritable:
            self._unwritable = str(cause)
        return kind(f"cannot use the store {self.name}: {cause}")

    def _format_rows(self, link: Link) -> list[Row] | None:
        """Select the format: no row if only a stranger's tables are there, and None if none is."""
        raise NotImplementedError

    def _is_ours(self, link: Link, may_be_older: bool = True) -> bool:
        """Whether it holds a store, and is not empty. Anything else is refused untouched."""
        if (rows := self._format_rows(link)) is not None:
            self._require_format(version := rows[0][0] if rows else None, may_be_older)
            self.is_outdated = version != schema.VERSION
        return rows is not None

    def _require_format(self, version: object, may_be_older: bool = False) -> None:
        if not isinstance(version, int):
            raise self.refusal(NOT_OURS)
        if version > schema.VERSION:
            cause = f"newer than {schema.VERSION}; upgrade Steppe"
        elif version < schema.OLDEST_VERSION:
            cause = f"older than {schema.OLDEST_VERSION}; start a new store"
        elif version < schema.VERSION and not may_be_older:
            cause = f"older than {schema.VERSION}; {_MIGRATE}"
        else:
            return
        raise self.refusal(f"its format ({version}) is {cause}")

    def _migrate(self, *, tells: bool = True) -> None:
        """Bring it to the present format in one transaction, unless a rival has."""
        from .migrations import upgrade  # importing Alembic would slow every start

        with self._linked(write=True) as link:
            if self._is_ours(link) and self.is_outdated:
                upgrade(link, schema.VERSION)
                link.commit()
                done = Fault("", f"it is migrated to format {schema.VERSION}, for good")
                warn(f"the store {self.name}", [done] * tells)
        self.is_outdated = False

    def _create(self, link: Link) -> None:
        dialect = link.forms.dialect
        for table in schema.metadata.tables.values():
            indexes = sorted(table.indexes, key=lambda each: str(each.name))
            for statement in (CreateTable(table), *map(CreateIndex, indexes)):
                link.sql(str(statement.compile(dialect=dialect)))
        row = dict.fromkeys(_HEAD_NAMES, 0)
        row |= {"schema_version": schema.VERSION, "last_index": EMPTY_INDEX, "changed_at": b""}
        link.write(sa.insert(schema.head), [row])
        link.commit()

    def _patiently(self, step: Callable[..., T], *arguments: Any) -> T:
        """Wait for a lock until closed. The database's own wait is short, so Ctrl-C works."""
        while not self._closed:
            try:
                return step(*arguments)
            except Busy:
                sleep(0.002)
        raise StoreError(f"the store {self.name} is closed")

    def _take(self) -> Any:
        if self._pid != os.getpid():
            disown_inherited()
        if self._inherited:
            self._resume()
            self._inherited = False
        try:
            return self._idle.pop()
        except IndexError:
            return self._connect()

    def _start(self, write: bool, first: Any) -> tuple[Any, Link, list[Row]]:
        """Begin a transaction and run its first query, which may share a round trip."""
        connection = self._take()
        try:
            link = self._begin(connection, write)
            return connection, link, link.rows(first)
        except BaseException:
            self._give_back(connection)
            raise

    def _end(self, connection: Any, link: Link, pid: int) -> None:
        if pid == os.getpid():
            link.close()
            self._give_back(connection)
        else:
            disown_inherited()

    @contextmanager
    def _linked(self, *, write: bool, wait: bool = True) -> Iterator[Link]:
        start = partial(self._start, write, _ANYTHING)
        (connection, link, _), pid = self._patiently(start) if wait else start(), self._pid
        try:
            yield link
        finally:
            self._end(connection, link, pid)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[tuple[Link, schema.Head]]:
        """Give a connection and the head row. What the caller does not commit is rolled back."""
        seen = self._seen  # taken first, it cannot be newer than what the transaction sees
        (connection, link, heads), pid = self._patiently(self._start, write, _HEAD), self._pid
        try:
            if len(heads) != 1:
                raise self.refusal(DAMAGED, Damaged)
            self._require_format(heads[0][0])  # a later Steppe may have migrated it meanwhile
            head = cast("schema.Head", dict(zip(_HEAD_NAMES, heads[0], strict=True)))
            if (head["last_index"], head["last_time"]) != seen:
                self._require_history(link, head, *seen)
                self._note_seen(head)
            try:
                yield link, head
            except Damaged:
                self._is_damaged = True
                raise
        finally:
            self._end(connection, link, pid)

    def _require_history(self, link: Link, head: schema.Head, index: int, time: int) -> None:
        """Refuse a store that lacks an operation which this process saw, and may have in memory."""
        is_logged = index > max(head["trimmed_index"], EMPTY_INDEX)
        if head["last_index"] < index or (is_logged and link.value(_TIME, op_index=index) != time):
            cause = f"it was replaced by another store or an earlier copy; {REOPEN}"
            raise self.refusal(cause, Replaced)

    @property
    def seen_index(self) -> int:
        """The latest index that this process knows of."""
        return self._seen[0]

    def _note_seen(self, head: schema.Head) -> None:
        if head["last_index"] >= self._seen[0]:
            self._seen = head["last_index"], head["last_time"]

    def note_written(self, head: schema.Head) -> None:
        """Note that this process has committed up to a head row."""
        self._unwritable = ""
        self._note_seen(head)

    def require_usable(self) -> None:
        """Raise StoreError if it cannot be read, has shown damage, or still takes no write."""
        if self._is_damaged:
            raise self.refusal(DAMAGED, Damaged)
        with self.transaction(write=False):
            cause = self._unwritable
        if not cause:
            return
        try:
            with self._linked(write=True, wait=False) as link:
                for step in (1, -1):
                    link.run(_NUDGE, by=step)
                link.commit()
        except Busy:
            raise self.refusal(cause) from None
        self._unwritable = ""

    def _give_back(self, connection: Any) -> None:
        if self._roll_back(connection):
            self._idle.append(connection)
        else:
            self._discard(connection)
        self._tidy()

    def _discard(self, connection: Any) -> None:
        connection.close()
        self._connections.discard(connection)

    def _tidy(self) -> None:
        self._close_idle(0 if self._closed else self.most_idle)

    def _close_idle(self, keep: int) -> None:
        with suppress(IndexError):  # another thread took the last
            while len(self._idle) > keep:
                self._discard(self._idle.pop(0))

    def close(self) -> None:
        disown_inherited()
        self._closed = True
        self._tidy()


def opened() -> list[Database]:
    """List the databases that this process has open, or still refers to."""
    return [each for ref in _OPENED.valuerefs() if (each := ref())]


def disown_inherited() -> None:
    """In a forked child, give up the connections of every store that the parent had open.

    It is not done at the fork itself, which may be only the first half of starting a program.
    """
    for each in opened():
        each.disown_if_inherited()


def keep_for_ever(connection: object) -> None:
    """Keep a connection from being closed, even at exit, which would end the parent's work."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))


def unreadable_url(advice: str = "") -> StoreError:
    """Word the refusal of a URL, without repeating what may be a password."""
    forms = "write sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
    return StoreError(f"the store's URL cannot be read; {forms}{advice}")
