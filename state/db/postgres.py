"""A store in PostgreSQL. As in a file, one writes at a time, and each reader has a snapshot."""

import threading
from typing import Any, cast

from psycopg.sql import Identifier

from ...structs import StoreError
from ...structs.errors import Fault, warn
from . import schema
from .database import Database
from .host_database import HostDatabase
from .lease import WRITING, AdvisoryLease, AdvisoryLocks, SessionBeacon, end_silent
from .link import Link, Row
from .pipeline import Pipeline
from .postgres_link import LockedOut, PostgresLink, Sessions
from .postgres_url import Address

BEAT = 1
"""The seconds between a writer's signs of life."""
_READ = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# Its snapshot must be taken after the lock, and while it has that, nobody else commits.
_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
_LOCK = "SELECT pg_advisory_xact_lock($1::int, $2::int)"
_LONGEST_NAME = 63

for _table in schema.metadata.tables.values():
    for _index in _table.indexes:
        _index.dialect_options["postgresql"]["where"] = _index.dialect_options["sqlite"]["where"]


class Postgres(Database):
    """An open store in one schema of a database."""

    dialect_name, most_idle = "postgresql", 16

    def __init__(
        self, address: Address, *, create: bool, migrate: bool, host: HostDatabase | None = None
    ) -> None:
        super().__init__(address.name, host)
        self._schema, self.sessions = address.schema, Sessions(address, self.refusal, host)
        self._writer: PostgresLink | None = None
        self._ended = threading.Event()
        try:
            self._open(create, migrate)
        except BaseException:
            self.close()
            raise

    def _open(self, create: bool, migrate: bool) -> None:
        if not (self._schema.isprintable() and 0 < len(self._schema.encode()) <= _LONGEST_NAME):
            raise self.refusal(f"a schema's name is 1 to {_LONGEST_NAME} printable bytes")
        self._start_speaking()
        with self._linked(write=False) as link:
            if link.sql("SHOW server_encoding") != [("UTF8",)]:
                raise self.refusal("the database's encoding must be UTF8")
            exists = self._is_ours(link, migrate)
        if not (exists or create):
            raise StoreError(f"there is no store at {self.name}")
        if not exists:
            with self._linked(write=True) as link:
                if not self._is_ours(link, migrate):
                    if not link.sql("SELECT FROM pg_namespace WHERE nspname = $1", [self._schema]):
                        link.sql(f"CREATE SCHEMA {Identifier(self._schema).as_string()}")
                    self._warn_of_search_path(link)
                    self._create(link)
        if self.is_outdated:
            self._migrate()

    def _warn_of_search_path(self, link: Link) -> None:
        is_unasked = self.host and self.host.schema is None
        if is_unasked and link.sql("SELECT current_user::text") == [(self._schema,)]:
            words = "it has your role's name, so your new tables go there; give another `schema`"
            warn(f'the schema "{self._schema}"', [Fault("", words)])

    def _format_rows(self, link: Link) -> list[Row] | None:
        query = """
            SELECT relname::text, attname::text FROM pg_class
            JOIN pg_namespace ON relnamespace = pg_namespace.oid
            JOIN pg_attribute ON attrelid = pg_class.oid WHERE nspname = $1
        """
        if not (columns := link.sql(query, [self._schema])):
            return None
        if ("steppe", "schema_version") not in columns:
            return None if self.host and "steppe" not in dict(columns) else []
        link.sql("SET LOCAL lock_timeout = 0")  # a rival may be migrating it
        return link.sql("SELECT schema_version FROM steppe")

    def _connect(self) -> Pipeline:
        self._connections.add(connection := self.sessions.connect())
        return connection

    def _resume(self) -> None:
        self._writer, self._ended = None, threading.Event()
        self._start_speaking()

    def _begin(self, connection: Pipeline, write: bool) -> Link:
        if not write:
            return PostgresLink(connection, self.sessions, [(_READ, ())])
        opening = [(_WRITE, ()), (_LOCK, (self.sessions.key, WRITING))]
        return PostgresLink(connection, self.sessions, opening)

    def _start(self, write: bool, first: Any) -> tuple[Any, Link, list[Row]]:
        try:
            started = super()._start(write, first)
        except LockedOut:
            with self._linked(write=False) as link:
                end_silent(link, self.sessions.key, WRITING)
            raise
        if write:
            self._writer = cast("PostgresLink", started[1])
        return started

    def _start_speaking(self) -> None:
        threading.Thread(None, self._keep_speaking, "steppe-beat", daemon=True).start()

    def _keep_speaking(self) -> None:
        while not self._ended.wait(BEAT):
            if writer := self._writer:
                writer.beat()

    def _roll_back(self, connection: Pipeline) -> bool:
        return connection.roll_back()

    def lease(self, address: str) -> AdvisoryLease:
        return AdvisoryLease(self.sessions, address)

    def server_locks(self) -> AdvisoryLocks:
        return AdvisoryLocks(self.sessions)

    def beacon(self) -> SessionBeacon:
        return SessionBeacon(self.sessions)

    def after_copy(self, link: Link) -> None:
        for name in (each.name for each in schema.metadata.tables.values() if "seq" in each.c):
            sequence = f"pg_get_serial_sequence('{name}', 'seq')"
            link.sql(f"SELECT setval({sequence}, max(seq)) FROM {name}")

    def close(self) -> None:
        super().close()
        self._ended.set()
