"""Which of the servers that share a PostgreSQL store does the scheduling.

The lease is a lock of one session, so it ends with its process. It only spares wasted work: the
applier would refuse the stale plans of a second scheduler, or of one that has lost it.
"""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from time import monotonic

from .beacon import Beacon
from .database import Servers
from .link import Link
from .postgres import HOLDERS, SCHEDULING, SERVING, SILENCE, Connection, Postgres, PostgresLink

_TITLE = "steppe server "
_TRY = "SELECT pg_try_advisory_lock($1::int, $2::int)"
_JOIN = "SELECT pg_advisory_lock_shared($1::int, $2::int)"
_HELD = f"SELECT objid::int {HOLDERS}"
_NAMED = f"SELECT objid::int, application_name {HOLDERS}"
_RENAME = "SELECT set_config('application_name', $1, false)"
_SERVERS = f"{_NAMED} ORDER BY backend_start"


class Lease:
    def __init__(self, database: Postgres, address: str) -> None:
        self._database, self._address = database, address
        self._connection: Connection | None = None
        self._is_ours = False
        self.servers = Servers("", [])

    def renew(self) -> float:
        """Keep it or try for it. Returns the `monotonic` time until which it is ours, or 0."""
        started = monotonic()
        try:
            link, key = self._link(), self._database.key
            if not self._is_ours:
                self._database.end_silent(link, SCHEDULING)
                ((self._is_ours,),) = link.sql(_TRY, [key, SCHEDULING])
            named = [(lock, name.removeprefix(_TITLE)) for lock, name in link.sql(_SERVERS, [key])]
        except BaseException:
            self.close()
            raise
        leader = next((name for lock, name in named if lock == SCHEDULING), "")
        self.servers = Servers(leader, [name for lock, name in named if lock == SERVING])
        return started + SILENCE if self._is_ours else 0

    def _link(self) -> PostgresLink:
        if self._connection is None:
            self._connection = self._database.connect(application_name=_TITLE + self._address)
            PostgresLink(self._connection, self._database).sql(_JOIN, [self._database.key, SERVING])
        return PostgresLink(self._connection, self._database)

    def close(self) -> None:
        self._is_ours, self.servers = False, Servers("", [])
        if self._connection is not None:
            self._connection.close()
            self._connection = None


class AdvisoryLocks:
    """A lock for each live server, on a session that no other server ends for being silent."""

    def __init__(self, database: Postgres) -> None:
        self._database = database
        self._own: dict[int, Connection] = {}

    def hold(self, number: int) -> None:
        self.drop(number)
        self._own[number] = connection = self._database.connect()
        PostgresLink(connection, self._database).sql(_JOIN, [self._database.key, number])

    def held(self, link: Link, numbers: Collection[int]) -> set[int]:
        return {lock for (lock,) in link.sql(_HELD, [self._database.key])}.intersection(numbers)

    def drop(self, number: int) -> None:
        if connection := self._own.pop(number, None):
            connection.close()


class SessionBeacon(Beacon[Connection]):
    """The name of a session, which its lock ties to the store."""

    def __init__(self, database: Postgres) -> None:
        super().__init__()
        self._database = database

    def _open(self, ending: ExitStack) -> Connection:
        connection = ending.enter_context(closing(self._database.connect()))
        PostgresLink(connection, self._database).sql(_JOIN, [self._database.key, self._number])
        return connection

    def _write(self, handle: Connection, text: str) -> None:
        PostgresLink(handle, self._database).sql(_RENAME, [text])

    def _read(self, link: Link) -> Iterator[tuple[int, str]]:
        yield from link.sql(_NAMED, [self._database.key])
