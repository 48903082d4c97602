"""Opening sessions on PostgreSQL, running statements in them, and wording what goes wrong."""

import threading
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus
from psycopg.sql import Identifier
from psycopg.types.numeric import Int8BinaryDumper
from sqlalchemy.dialects import postgresql

from ...structs.errors import Damaged, StoreError
from .link import ConstraintBroken, Forms, InDoubt, Link, Row, Unwritable, Writes
from .pooler import SHARED, shares_sessions
from .postgres_url import Address

Connection = psycopg.Connection[Any]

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
_HAS_DOUBLED = """
    SELECT FROM pg_class WHERE oid = to_regclass($1)
    AND pg_relation_size(oid) > 2 * relpages * current_setting('block_size')::bigint
"""
_SIZE = """
    SELECT sum(pg_total_relation_size(pg_class.oid)) FROM pg_class
    JOIN pg_namespace ON relnamespace = pg_namespace.oid
    WHERE nspname = current_schema() AND relkind = 'r' AND starts_with(relname, 'steppe')
"""
_ROWS_BETWEEN_LOOKS = 200


class Sessions:
    """Opens connections to one store's schema, and words their errors."""

    def __init__(self, address: Address, refusal: Callable[..., StoreError]) -> None:
        self._schema, self.refusal, self._has_own_sessions = address.schema, refusal, False
        self._options: dict[str, Any] = {**_DEFAULTS, **address.options, "client_encoding": "UTF8"}
        self.key = zlib.crc32(self._schema.encode(errors="replace")) >> 1
        """The first half of the keys of the store's advisory locks."""
        self.rows_written = Counter[str]()
        """By table, since its size was last looked at. Only the writer touches it."""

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

    def failure(self, error: psycopg.Error) -> Exception:
        """Turn the driver's error into Steppe's. A refused value must not pass for an outage."""
        refused = psycopg.IntegrityError | psycopg.DataError | errors.ProgramLimitExceeded
        if isinstance(error, refused):
            is_duplicate = isinstance(error, errors.UniqueViolation)
            return ConstraintBroken.of(self._words(error), is_duplicate=is_duplicate)
        if isinstance(error, errors.DiskFull):
            return self.refusal("the disk is full; free some space and try again", Unwritable)
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return self.refusal(f"the database is read-only: {self._words(error)}", Unwritable)
        if isinstance(error, errors.DuplicatePreparedStatement | errors.InvalidSqlStatementName):
            return self.refusal(SHARED)
        if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted):
            return self.refusal(self._words(error), Damaged)
        if isinstance(error, errors.LockNotAvailable):
            return self.refusal("another session has kept a table locked; try again once it ends")
        if isinstance(error, errors.UndefinedTable):
            return self.refusal(f"its tables were dropped: {self._words(error)}")
        return self.refusal(self._words(error))

    def _words(self, error: psycopg.Error) -> str:
        """Quote the driver's error. It is never chained, as it holds the password."""
        return error.diag.message_primary or str(error).strip().partition("\n")[0]


class PostgresLink(Link):
    """A link to a PostgreSQL session."""

    forms = Forms(postgresql.base.PGDialect(paramstyle="numeric_dollar"))

    def __init__(self, connection: Connection, sessions: Sessions) -> None:
        super().__init__()
        self.connection, self._sessions = connection, sessions
        self._cursor = psycopg.RawCursor(connection)
        self._cursor_names = count()
        self._guard, self._open = threading.Lock(), True

    def close(self) -> None:
        with self._guard:
            self._open = False
            self._cursor.close()

    def beat(self) -> None:
        """Speak from another thread, to keep the write lock. A failure will show later."""
        with self._guard, suppress(psycopg.Error):
            if self._open and self.connection.info.transaction_status == TransactionStatus.INTRANS:
                self.connection.execute("SELECT", prepare=False)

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
            raise self._sessions.failure(error) from None

    def _many(self, text: str, rows: Sequence[Sequence[Any]]) -> None:
        try:
            if len(rows) == 1:
                self._cursor.execute(text.encode(), rows[0])
            else:
                self._cursor.executemany(text.encode(), rows)
        except psycopg.Error as error:
            raise self._sessions.failure(error) from None

    def _send(self, waiting: Sequence[Writes]) -> None:
        """Write rows, and analyse a table that has doubled.

        With no figures, PostgreSQL reads a whole namespace to find a few jobs. Autovacuum gathers
        them up to a minute late, and sees nothing of an open transaction.
        """
        super()._send(waiting)
        written = self._sessions.rows_written
        for form, rows in waiting:
            for table in form.tables:
                written[table] += len(rows)
                if written[table] >= _ROWS_BETWEEN_LOOKS:
                    del written[table]
                    if self._execute(_HAS_DOUBLED, [table]):
                        self._execute(f'ANALYZE (SKIP_LOCKED) "{table}"', [])

    def _pieces(self, text: str, values: Sequence[Any], size: int) -> Iterator[list[Row]]:
        name = f"pieces_{next(self._cursor_names)}"  # if left open, it ends with the transaction
        self.sql(f"DECLARE {name} NO SCROLL CURSOR FOR {text}", values)
        while rows := self.sql(f"FETCH {size} FROM {name}"):
            yield rows
        self.sql(f"CLOSE {name}")

    def stored_bytes(self) -> int:
        return int(self.sql(_SIZE)[0][0])

    def commit(self) -> None:
        self.flush()
        try:
            answer = self._cursor.execute(b"COMMIT", prepare=False).statusmessage
        except psycopg.Error as error:
            if not self.connection.broken:
                raise self._sessions.failure(error) from None
            cause = "the connection was lost during a commit, which may or may not have been made"
            raise self._sessions.refusal(cause, InDoubt) from None
        if answer != "COMMIT":
            raise StoreError("nothing was stored, because a step in the same batch failed")
