"""Opening sessions on PostgreSQL, running statements in them, and wording what goes wrong."""

import os
import socket
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq.abc import PGresult
from psycopg.sql import Identifier
from sqlalchemy.dialects import postgresql

from ...structs.errors import Damaged, InDoubt, StoreError
from .forms import Forms, Row
from .host_database import HostDatabase
from .link import NOTHING_STORED, Busy, ConstraintBroken, Link, Unwritable
from .pipeline import Call, Pipeline
from .pooler import SHARED, shares_sessions
from .postgres_url import Address
from .write_queue import Writes

_DEFAULTS = {
    "connect_timeout": "10",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "15000",
    "fallback_application_name": "steppe",
}
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": "keepalives_idle",
    "TCP_KEEPINTVL": "keepalives_interval",
    "TCP_USER_TIMEOUT": "tcp_user_timeout",
}
_SETTINGS = {
    "enable_seqscan": "off",  # a plan for a table that was empty must still do once it has grown
    "jit": "off",
    "work_mem": "64MB",
    "lock_timeout": "1s",
    "default_statistics_target": "10",
}
_NAMES = ("search_path", *_SETTINGS)
_USUAL = "SELECT " + ", ".join(f"current_setting('{name}')" for name in _NAMES)
_SET, _SET_LOCAL = (
    "SELECT " + ", ".join(f"set_config('{n}', ${at}, {local})" for at, n in enumerate(_NAMES, 1))
    for local in ("false", "true")
)
_DURABLE = """
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'
"""
_TITLE = "SELECT set_config('application_name', $1, false)"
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
_IN_DOUBT = "the connection was lost during a commit, which may or may not have been made"
_COPY_FROM = 128
"""Rows. COPY is quicker for each, but takes round trips of its own."""


def _notice_dead_peer(connection: psycopg.Connection[Any]) -> None:
    """Give a connection that the host has opened the timeouts that libpq was not told of."""
    with socket.socket(fileno=os.dup(connection.fileno())) as own:
        for name, key in _TCP_OPTIONS.items() if own.family != socket.AF_UNIX else ():
            if hasattr(socket, name):  # macOS lacks some
                own.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), int(_DEFAULTS[key]))


class LockedOut(Busy):
    """Another session has kept the advisory lock that a transaction begins with."""


class Sessions:
    """Opens connections to one store's schema, and words their errors."""

    def __init__(
        self, address: Address, refusal: Callable[..., StoreError], host: HostDatabase | None = None
    ) -> None:
        self._host = host if host and host.can_connect else None
        self.settings = Identifier(address.schema).as_string(), *_SETTINGS.values()
        self._schema, self.refusal, self._has_own_sessions = address.schema, refusal, False
        self._options: dict[str, Any] = {**_DEFAULTS, **address.options, "client_encoding": "UTF8"}
        self.key = zlib.crc32(self._schema.encode(errors="replace")) >> 1
        """The first half of the keys of the store's advisory locks."""
        self.rows_written = Counter[str]()
        """By table, since its size was last looked at. Only the writer touches it."""

    def connect(self, application_name: str = "") -> Pipeline:
        connection = self._bare_connection()
        try:
            if not self._has_own_sessions and shares_sessions(connection, self._bare_connection):
                raise self.refusal(SHARED)
            self._has_own_sessions, pipeline = True, Pipeline(connection)
            (pipeline.usual,) = pipeline.rows(pipeline.exchange([(_USUAL, ())]))
            title = [(_TITLE, [application_name])] * bool(application_name)
            pipeline.exchange([(_SET, self.settings), (_DURABLE, ()), *title])
        except BaseException as error:
            connection.close()
            raise (self.failure(error) if isinstance(error, psycopg.Error) else error) from None
        return pipeline

    def _bare_connection(self) -> psycopg.Connection[Any]:
        try:
            connection = self._host.connect() if self._host else psycopg.connect(**self._options)
        except psycopg.Error as error:
            raise self.refusal(self._words(error)) from None
        if self._host and "keepalives_idle" not in connection.info.get_parameters():
            _notice_dead_peer(connection)
        # If psycopg prepared statements, it would at times deallocate all, the pipeline's too.
        connection.autocommit, connection.prepare_threshold = True, None
        return connection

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

    def __init__(
        self, pipeline: Pipeline, sessions: Sessions, opening: Sequence[Call] = ()
    ) -> None:
        """`opening` begins a transaction, and goes with the first statement."""
        super().__init__()
        self.pipeline, self._sessions, self._opening = pipeline, sessions, opening
        self._cursor_names, self._is_open = count(), True
        self._hosts, self._is_lent = pipeline.usual, False
        """The host's settings, and whether the session has those, and not Steppe's."""

    def close(self) -> None:
        self._is_open = False

    def beat(self) -> None:
        """Speak from another thread, to keep the write lock."""
        if self._is_open:
            self.pipeline.beat()

    def sql(
        self, text: str, values: Sequence[Any] = (), tables: frozenset[str] | None = None
    ) -> list[Row]:
        # No stored name has a NUL, which PostgreSQL cannot take. Nor has any this in its place.
        values = [v.replace("\0", "\1") if isinstance(v, str) else v for v in values]
        return self.pipeline.rows(self._exchange([*self._take_waiting(tables), (text, values)]))

    def flush(self) -> None:
        if calls := self._take_waiting():
            self._exchange(calls)

    def cursor(self) -> psycopg.Cursor[Any]:
        return self.pipeline.connection.cursor()

    @contextmanager
    def lent(self) -> Iterator[None]:
        if (calls := self._take_waiting()) or not self._is_lent:
            self._exchange([*calls, (_SET_LOCAL, self._hosts)])
            self._is_lent = True
        with self.pipeline.paused():
            yield

    def note_settings(self, *, lasting: bool) -> None:
        self.pipeline.is_spent |= lasting
        (self._hosts,) = self.pipeline.rows(self.pipeline.exchange([(_USUAL, ())]))

    def _exchange(self, calls: Sequence[Call]) -> PGresult:
        if not self._is_open:
            raise self._sessions.refusal("its transaction is closed")
        opening, self._opening = self._opening, ()
        if self._is_lent:
            calls, self._is_lent = [(_SET_LOCAL, self._sessions.settings), *calls], False
        try:
            return self.pipeline.exchange([*opening, *calls])
        except psycopg.Error as error:
            is_lost, refused = self.pipeline.connection.broken, self.pipeline.refused
            if opening and is_lost:
                # It lay idle over a restart. If the server is still away, a new one will say so.
                raise Busy from None
            if isinstance(error, errors.LockNotAvailable) and refused in dict(opening):
                raise LockedOut from None
            if is_lost and calls[-1][0] == "COMMIT" and refused in ("", "COMMIT"):
                raise self._sessions.refusal(_IN_DOUBT, InDoubt) from None
            raise self._sessions.failure(error) from None

    def _take_waiting(self, tables: frozenset[str] | None = None) -> list[Call]:
        """Return the writes that wait, for the next exchange. What cannot share one goes now."""
        calls: list[Call] = []
        written = self._sessions.rows_written
        for writes in self._queue.take(tables):
            form, rows = writes.form, writes.rows
            if len(rows) >= _COPY_FROM and form.for_rows and not form.key_of:
                self._copy(calls, writes)
                calls = []
            else:
                calls += [(text, each) for text, values in writes.calls() for each in values]
            for table in form.tables if form.names else ():
                written[table] += len(rows)
                if written[table] >= _ROWS_BETWEEN_LOOKS:
                    del written[table]
                    calls = self._analyse_if_doubled(calls, table)
        return calls

    def _copy(self, earlier: Sequence[Call], writes: Writes) -> None:
        if earlier or self._is_lent:
            self._exchange(earlier)
        (table,) = writes.form.tables
        try:
            self.pipeline.copy(table, writes.form.names, writes.rows)
        except psycopg.Error as error:
            raise self._sessions.failure(error) from None

    def _analyse_if_doubled(self, earlier: Sequence[Call], table: str) -> list[Call]:
        """Execute some writes, and return the call that analyses their table if it has doubled.

        With no figures, PostgreSQL reads a whole namespace to find a few jobs. Autovacuum gathers
        them up to a minute late, and sees nothing of an open transaction.
        """
        has_doubled = self._exchange([*earlier, (_HAS_DOUBLED, [table])]).ntuples
        return [(f'ANALYZE (SKIP_LOCKED) "{table}"', ())] if has_doubled else []

    def _pieces(self, text: str, values: Sequence[Any], size: int) -> Iterator[list[Row]]:
        name = f"pieces_{next(self._cursor_names)}"  # if left open, it ends with the transaction
        self.sql(f"DECLARE {name} NO SCROLL CURSOR FOR {text}", values)
        while rows := self.sql(f"FETCH {size} FROM {name}"):
            yield rows
        self.sql(f"CLOSE {name}")

    def stored_bytes(self) -> int:
        return int(self.sql(_SIZE)[0][0])

    def commit(self) -> None:
        if self._exchange([*self._take_waiting(), ("COMMIT", ())]).command_status != b"COMMIT":
            raise StoreError(NOTHING_STORED)
