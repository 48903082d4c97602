"""The database of a program that embeds Steppe, which a store shares with that program's tables."""

from typing import Any, NamedTuple, Protocol

import sqlalchemy as sa

_OWN_DRIVERS = ("pysqlite", "psycopg")


class WrapsEngine(Protocol):
    """SQLAlchemy's `AsyncEngine`, which cannot be imported without greenlet."""

    sync_engine: sa.Engine


class HostDatabase(NamedTuple):
    """A host's engine, and on PostgreSQL the schema for the store, if it is not the usual one."""

    engine: sa.Engine
    schema: str | None = None

    @classmethod
    def of(cls, engine: sa.Engine | WrapsEngine, schema: str | None = None) -> "HostDatabase":
        """Take either kind of engine. Anything else is a TypeError."""
        if not isinstance(found := getattr(engine, "sync_engine", engine), sa.Engine):
            kind = type(engine).__name__
            raise TypeError(f"a store is at a path, a URL or a SQLAlchemy Engine, not a {kind}")
        return cls(found, schema)

    @property
    def can_connect(self) -> bool:
        """Whether its driver is the one that Steppe uses. If not, only its URL counts."""
        return self.engine.driver in _OWN_DRIVERS and not self.engine.dialect.is_async

    def connect(self) -> Any:
        """Open a connection with the engine's own arguments and hooks, outside its pool."""
        pooled = self.engine.pool.recreate().connect()
        pooled.detach()
        connection: Any = pooled.dbapi_connection
        connection.rollback()
        return connection
