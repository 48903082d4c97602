"""A store in PostgreSQL. As in a file, one writes at a time, and each reader has a snapshot.

A process that is paused or cut off would keep its locks. So whoever holds one speaks every
second, and whoever waits for it ends a holder's session that has fallen silent.
"""

import logging
import threading
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING, Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg.sql import Identifier
from psycopg.types.numeric import Int8BinaryDumper
from sqlalchemy.dialects import postgresql

from ...structs import StoreError
from ...structs.errors import Damaged
from . import schema
from .database import Database
from .forms import Forms, Row
from .link import Busy, ConstraintBroken, InDoubt, Link, Unwritable
from .pooler import SHARED, shares_sessions
from .postgres_url import Address

if TYPE_CHECKING:
    from .lease import AdvisoryLocks, Lease, SessionBeacon

log = logging.getLogger("steppe")
Connection = psycopg.Connection[Any]

BEAT, SILENCE = 1, 8
"""In seconds."""
WRITING, SCHEDULING, SERVING = 1, 2, 3
"""The second halves of the keys of advisory locks. The first stands for the store's schema."""
HOLDERS = """
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
    AND classid = $1::bigint::oid AND objsubid = 2
"""
# Silence counts from the end of the last statement, which may itself have been long.
_END_SILENT = f"""
    SELECT pg_terminate_backend(pid) {HOLDERS} AND objid = $2::bigint::oid
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - $3 * interval '1 second'
"""
_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
    "fallback_application_name": "steppe",
}
# A plan that was made while a table was empty must still do once it has grown.
_SETTINGS = """
    SET enable_seqscan = off; SET jit = off; SET work_mem = '64MB'; SET lock_timeout = '1s';
    SET default_statistics_target = 10;
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Its snapshot must be taken after the lock, and while it has that, nobody else commits.
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock({}, {})"
_LONGEST_NAME = 63
_HAS_DOUBLED = """
    SELECT FROM pg_class WHERE oid = to_regclass($1)
    AND pg_relation_size(oid) > 2 * relpages * current_setting('block_size')::bigint
"""
_SIZE = """
    SELECT sum(pg_total_relation_size(pg_class.oid)) FROM pg_class
    JOIN pg_namespace ON relnamespace = pg_namespace.oid
    WHERE nspname = current_schema() AND relkind = 'r'
"""
_ROWS_BETWEEN_LOOKS = 200

for _table in schema.metadata.tables.values():
    for _index in _table.indexes:
        _index.dialect_options["postgresql"]["where"] = _index.dialect_options["sqlite"]["where"]


class PostgresLink(Link):
    forms = Forms(postgresql.base.PGDialect(paramstyle="numeric_dollar"))

    def __init__(self, connection: Connection, database: "Postgres") -> None:
        super().__init__()
        self._connection, self._database = connection, database
        self._cursor = psycopg.RawCursor(connection)
        self._cursor_names = count()
        self._guard, self._open = threading.Lock(), True

    def close(self) -> None:
        with self._guard:
            self._open = False
            self._cursor.close()

    def beat(self) -> None:
        """From another thread. A failure will show at the next statement."""
        with self._guard, suppress(psycopg.Error):
            if self._open and self._connection.info.transaction_status == TransactionStatus.INTRANS:
                self._connection.execute("SELECT", prepare=False)

    def sql(self, text: str, values: Sequence[Any] = ()) -> list[Row]:
        if self._waiting:
            self.flush()
        # No stored name has a NUL, which PostgreSQL cannot take. Nor has any this in its place.
        values = [v.replace("\0", "\1") if isinstance(v, str) else v for v in values]
        return self._execute(text, values)

    def _execute(self, text: str, values: Sequence[Any]) -> list[Row]:
        try:
            cursor = self._cursor.execute(text.encode(), values or None, binary=bool(values))
            return [] if cursor.rownumber is None else cursor.fetchall()
        except psycopg.Error as error:
            raise self._database.failure(error) from None

    def _many(self, text: str, rows: Sequence[Sequence[Any]]) -> None:
        try:
            if len(rows) == 1:
                self._cursor.execute(text.encode(), rows[0])
            else:
                self._cursor.executemany(text.encode(), rows)
        except psycopg.Error as error:
            raise self._database.failure(error) from None

    def _send(self, table: str, text: str, rows: Sequence[Sequence[Any]]) -> None:
        """With no figures for a table, PostgreSQL reads a whole namespace to find a few jobs.

        Autovacuum gathers them up to a minute late, and sees nothing of an open transaction.
        """
        self._many(text, rows)
        written = self._database.rows_written
        written[table] += len(rows)
        if written[table] >= _ROWS_BETWEEN_LOOKS:
            del written[table]
            if self._execute(_HAS_DOUBLED, [table]):
                self._execute(f'ANALYZE (SKIP_LOCKED) "{table}"', [])

    def _pieces(self, text: str, values: Sequence[Any], size: int) -> Iterator[list[Row]]:
        name = f"pieces_{next(self._cursor_names)}"  # it ends with the transaction
        self.sql(f"DECLARE {name} NO SCROLL CURSOR FOR {text}", values)
        while rows := self.sql(f"FETCH {size} FROM {name}"):
            yield rows

    def stored_bytes(self) -> int:
        return int(self.sql(_SIZE)[0][0])

    def commit(self) -> None:
        self.flush()
        try:
            answer = self._cursor.execute(b"COMMIT", prepare=False).statusmessage
        except psycopg.Error as error:
            if not self._connection.broken:
                raise self._database.failure(error) from None
            cause = "the connection was lost during a commit, which may or may not have been made"
            raise self._database.refusal(cause, InDoubt) from None
        if answer != "COMMIT":
            raise StoreError("nothing was stored, because a step in the same batch failed")


class Postgres(Database):
    most_idle = 16

    def __init__(self, address: Address, *, create: bool) -> None:
        super().__init__(address.name)
        self._schema = address.schema
        self._options: dict[str, Any] = {**_DEFAULTS, **address.options, "client_encoding": "UTF8"}
        self._has_own_sessions = False
        self.key = zlib.crc32(self._schema.encode(errors="replace")) >> 1
        self._writer: PostgresLink | None = None
        self.rows_written = Counter[str]()
        """By table, since its size was last looked at. Only the writer touches it."""
        self._ended = threading.Event()
        try:
            self._open(create)
        except BaseException:
            self.close()
            raise

    def _open(self, create: bool) -> None:
        if not (self._schema.isprintable() and 0 < len(self._schema.encode()) <= _LONGEST_NAME):
            raise self.refusal(f"a schema's name is 1 to {_LONGEST_NAME} printable bytes")
        self._start_speaking()
        with self._linked(write=False) as link:
            if link.sql("SHOW server_encoding") != [("UTF8",)]:
                raise self.refusal("the database's encoding must be UTF8")
            if self._is_ours(link):
                return
        if not create:
            raise StoreError(f"there is no store at {self.name}")
        with self._linked(write=True) as link:
            if not self._is_ours(link):
                if not link.sql("SELECT FROM pg_namespace WHERE nspname = $1", [self._schema]):
                    link.sql(f"CREATE SCHEMA {Identifier(self._schema).as_string()}")
                self._create(link)

    def _is_ours(self, link: Link) -> bool:
        """False for a schema that is empty or absent. One with others' tables is refused."""
        query = """
            SELECT relname::text, attname::text FROM pg_class
            JOIN pg_namespace ON relnamespace = pg_namespace.oid
            JOIN pg_attribute ON attrelid = pg_class.oid WHERE nspname = $1
        """
        if not (columns := link.sql(query, [self._schema])):
            return False
        rows = []
        if ("steppe", "schema_version") in columns:
            table = Identifier(self._schema, "steppe").as_string()
            rows = link.sql(f"SELECT schema_version FROM {table}")
        self._require_format(rows[0][0] if rows else None)
        return True

    def connect(self, **options: str) -> Connection:
        connection = self._bare_connection(**options)
        # One type for every number, or each size of value would prepare a statement of its own.
        connection.adapters.register_dumper(int, Int8BinaryDumper)
        connection.prepared_max = 512
        path = f"SET search_path = {Identifier(self._schema).as_string()};"
        try:
            if not self._has_own_sessions and shares_sessions(connection, self._bare_connection):
                raise self.refusal(SHARED)
            self._has_own_sessions = True
            connection.execute((path + _SETTINGS).encode())
        except BaseException as error:
            connection.close()
            raise (self.failure(error) if isinstance(error, psycopg.Error) else error) from None
        return connection

    def _bare_connection(self, **options: Any) -> Connection:
        try:
            return psycopg.connect(**{**self._options, **options}, autocommit=True)
        except psycopg.Error as error:
            raise self.refusal(self._words(error)) from None

    def _connect(self) -> Connection:
        self._connections.add(connection := self.connect())
        return connection

    def _resume(self) -> None:
        self._writer, self._ended = None, threading.Event()
        self._start_speaking()

    def _begin(self, connection: Connection, write: bool) -> Link:
        try:
            begin = _WRITE.format(self.key, WRITING) if write else _READ
            connection.execute(begin.encode(), prepare=False)
        except errors.LockNotAvailable:
            self._roll_back(connection)
            self.end_silent(PostgresLink(connection, self), WRITING)
            raise Busy from None
        except psycopg.Error as error:
            # One that lay idle over a restart. If the server is still away, a new one will say so.
            raise (Busy() if connection.broken else self.failure(error)) from None
        link = PostgresLink(connection, self)
        if write:
            self._writer = link
        return link

    def end_silent(self, link: Link, lock: int) -> None:
        if link.sql(_END_SILENT, [self.key, lock, SILENCE]):
            log.warning("ended the session of a process that held a lock and had fallen silent")

    def _start_speaking(self) -> None:
        threading.Thread(None, self._keep_speaking, "steppe-beat", daemon=True).start()

    def _keep_speaking(self) -> None:
        while not self._ended.wait(BEAT):
            if writer := self._writer:
                writer.beat()

    def _roll_back(self, connection: Connection) -> bool:
        try:
            if connection.info.transaction_status != TransactionStatus.IDLE:
                # `rollback()` would also forget every prepared statement.
                connection.pgconn.exec_(b"ROLLBACK")
        except psycopg.Error:
            return False
        return connection.info.transaction_status == TransactionStatus.IDLE

    def lease(self, address: str) -> "Lease":
        from .lease import Lease

        return Lease(self, address)

    def server_locks(self) -> "AdvisoryLocks":
        from .lease import AdvisoryLocks

        return AdvisoryLocks(self)

    def beacon(self) -> "SessionBeacon":
        from .lease import SessionBeacon

        return SessionBeacon(self)

    def after_copy(self, link: Link) -> None:
        for name in (each.name for each in schema.metadata.tables.values() if "seq" in each.c):
            link.sql(
                f"SELECT setval(pg_get_serial_sequence('{name}', 'seq'), max(seq)) FROM {name}"
            )

    def failure(self, error: psycopg.Error) -> Exception:
        """A value that is refused must not pass for an outage, which is retried for ever."""
        refused = psycopg.IntegrityError | psycopg.DataError | errors.ProgramLimitExceeded
        if isinstance(error, refused):
            return ConstraintBroken(self._words(error))
        if isinstance(error, errors.DiskFull):
            return self.refusal("the disk is full; free some space and try again", Unwritable)
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return self.refusal(f"the database is read-only: {self._words(error)}", Unwritable)
        if isinstance(error, errors.DuplicatePreparedStatement | errors.InvalidSqlStatementName):
            return self.refusal(SHARED)
        if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted):
            return self.refusal(self._words(error), Damaged)
        if isinstance(error, errors.UndefinedTable):
            return self.refusal(f"its tables were dropped: {self._words(error)}")
        return self.refusal(self._words(error))

    def _words(self, error: psycopg.Error) -> str:
        """The driver's error is never chained, as it holds the connection and its password."""
        return error.diag.message_primary or str(error).strip().partition("\n")[0]

    def close(self) -> None:
        super().close()
        self._ended.set()
