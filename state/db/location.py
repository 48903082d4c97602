"""Where a store is: a path, `:memory:` or a URL. No message here repeats what may be a password."""

import os
import re

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from ...structs import StoreError
from .database import Database, unreadable_url
from .host_database import HostDatabase
from .migrated_copy import in_present_format
from .sqlite import SQLite

Location = str | os.PathLike[str]

_POSTGRES = ("postgresql", "postgres")
_SCHEME = re.compile(r"\s*(\w+)(?:\+\w+)?://")
_NO_PATH = re.compile(
    r"^\s*postgres(ql)?:|password\s*=|(^|\s)(host|hostaddr|dbname|service)\s*=\s*\S+\s+\w+\s*=",
    re.IGNORECASE,
)
"""A URL that has lost a slash, or libpq's other form: `host=db dbname=cluster`."""
_LOGIN = re.compile(r".*:[^/]*@[^/]*")


def parsed(location: Location) -> str | None:
    """Return the name of a SQLite file, or None for the URL of a PostgreSQL database."""
    text = os.fspath(location)
    if "://" not in text:
        login = _LOGIN.match(text)
        if _NO_PATH.search(text) or (login and not os.path.lexists(login[0])):
            raise unreadable_url()
        return text
    if not (scheme := _SCHEME.match(text)):
        raise unreadable_url()
    if (kind := scheme[1].lower()) in _POSTGRES:
        return None
    if kind != "sqlite":
        raise StoreError(f"a store must be SQLite or PostgreSQL, not {kind}")
    try:
        url = sa.make_url(text.strip())
    except (ArgumentError, ValueError):
        raise unreadable_url() from None
    if url.query:
        raise StoreError(f"the store's URL takes no options, got {', '.join(url.query)}")
    # With a slash too few, sqlite://steppe.db names a host, and must not pass for `:memory:`.
    if url.host and not url.database:
        raise unreadable_url()
    return url.database or ":memory:"


def _shared_file(host: HostDatabase) -> str | None:
    """Return the name of an engine's SQLite file, or None if it is PostgreSQL's."""
    url, kind = host.engine.url, host.engine.name
    if kind not in ("sqlite", "postgresql"):
        raise StoreError(f"a store must be SQLite or PostgreSQL, not {kind}")
    if kind == "postgresql":
        return None
    if host.schema is not None:
        raise StoreError("only a store in PostgreSQL has a schema")
    if url.database in (None, "", ":memory:") or "uri" in url.query:
        raise StoreError("to share a SQLite database, give the engine the plain path of a file")
    return url.database


def open_database(
    location: Location | HostDatabase, *, create: bool, migrate: bool = True
) -> Database:
    """Open a store. One of an older format is migrated, or without `migrate`, refused."""
    host = location if isinstance(location, HostDatabase) else None
    file = _shared_file(location) if isinstance(location, HostDatabase) else parsed(location)
    if file is not None:
        return in_present_format(SQLite(file, create=create, migrate=migrate, host=host))
    try:
        from .postgres import Postgres
        from .postgres_url import address_of, read_url
    except ModuleNotFoundError as error:
        if error.name != "psycopg":
            raise
        advice = "in Steppe's folder, run: pip install '.[postgres]'"
        raise StoreError(f"PostgreSQL needs psycopg; {advice}") from None
    if isinstance(location, HostDatabase):
        address = address_of(location.engine.url, location.schema)
    else:
        address = read_url(os.fspath(location).strip())
    return Postgres(address, create=create, migrate=migrate, host=host)
