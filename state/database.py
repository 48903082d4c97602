"""What SQLite and PostgreSQL stores share: their format, their connections and taking turns."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from time import sleep
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.schema import CreateIndex, CreateTable

from ..structs import StoreError
from . import schema
from .link import Busy, Link

if TYPE_CHECKING:
    from .lease import Lease

T = TypeVar("T")
NOT_OURS = "it is not a Steppe store"
DAMAGED = "it is damaged or cut short; restore it from a backup"
EMPTY_INDEX = 1
"""To a blocking query the index 0 means "do not wait", so an empty store is at 1."""
_HEAD, _HEAD_NAMES = sa.select(schema.head), schema.head.c.keys()


class Servers(NamedTuple):
    """By address. The leader is empty while nobody has the lease."""

    leader: str
    peers: list[str]


class Database:
    name: str
    """Fit to show: it has no password."""
    most_idle = 5

    def __init__(self, name: str) -> None:
        self.name, self._closed = name, False
        self._idle: list[Any] = []
        """The driver's connections. Taking one from SQLAlchemy's pool costs more than a read."""

    def _connect(self) -> Any:
        raise NotImplementedError

    def _begin(self, connection: Any, write: bool) -> Link:
        """Raises `Busy` if it is worth trying again."""
        raise NotImplementedError

    def _roll_back(self, connection: Any) -> bool:
        """Whether the connection can be used again."""
        raise NotImplementedError

    def after_copy(self, link: Link) -> None:
        """The tables have been filled with rows that came with their own `seq`."""

    def lease(self, address: str) -> "Lease | None":
        """For a server at an address. None if the servers of this store need not take turns."""
        return None

    def refusal(self, cause: object, kind: type[StoreError] = StoreError) -> StoreError:
        return kind(f"cannot use the store {self.name}: {cause}")

    def _require_format(self, version: object) -> None:
        if not isinstance(version, int):
            raise self.refusal(NOT_OURS)
        if version > schema.VERSION:
            cause = f"its format ({version}) is newer than {schema.VERSION}; upgrade Steppe"
            raise self.refusal(cause)
        if version < schema.VERSION:
            cause = f"its format ({version}) is older than {schema.VERSION}; start a new store"
            raise self.refusal(cause)

    def _create(self, link: Link) -> None:
        dialect = link.forms.dialect
        for table in schema.metadata.tables.values():
            indexes = sorted(table.indexes, key=lambda each: str(each.name))
            for statement in (CreateTable(table), *map(CreateIndex, indexes)):
                link.sql(str(statement.compile(dialect=dialect)))
        row = dict.fromkeys(_HEAD_NAMES, 0)
        row |= {"schema_version": schema.VERSION, "last_index": EMPTY_INDEX}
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

    def _start(self, write: bool) -> tuple[Any, Link]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._connect()
        try:
            return connection, self._begin(connection, write)
        except BaseException:
            self._give_back(connection)
            raise

    @contextmanager
    def _linked(self, *, write: bool) -> Iterator[Link]:
        connection, link = self._patiently(self._start, write)
        try:
            yield link
        finally:
            link.close()
            self._give_back(connection)

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[tuple[Link, dict[str, int]]]:
        """A connection and the head row. Whatever the caller does not commit is rolled back."""
        with self._linked(write=write) as link:
            heads = self._patiently(link.rows, _HEAD)
            if len(heads) != 1:
                raise self.refusal(DAMAGED)
            self._require_format(heads[0][0])  # a later Steppe may have upgraded it meanwhile
            yield link, dict(zip(_HEAD_NAMES, heads[0], strict=True))

    def _give_back(self, connection: Any) -> None:
        if not self._roll_back(connection):
            return connection.close()
        self._idle.append(connection)
        return self._close_idle(0 if self._closed else self.most_idle)

    def _close_idle(self, keep: int) -> None:
        with suppress(IndexError):  # another thread took the last
            while len(self._idle) > keep:
                self._idle.pop(0).close()

    def close(self) -> None:
        self._closed = True
        self._close_idle(0)
