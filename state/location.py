"""Where a store is: a path, `:memory:` or a URL. No message here repeats what may be a password."""

import os

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from ..structs import StoreError
from .database import Database
from .sqlite import SQLite

Location = str | os.PathLike[str]

_POSTGRES = ("postgresql", "postgres")
_FORMS = "write sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/DATABASE"


def parsed(location: Location) -> str | sa.URL:
    """The name of a SQLite file, or the URL of a PostgreSQL database."""
    text = os.fspath(location)
    if "://" not in text:
        if text.lower().startswith(("postgres:", "postgresql:")) or "password=" in text:
            raise StoreError(f"the store's URL cannot be read; {_FORMS}")
        return text
    try:
        url = sa.make_url(text.strip())
    except (ArgumentError, ValueError):
        raise StoreError(f"the store's URL cannot be read; {_FORMS}") from None
    kind = url.get_backend_name().lower()
    if kind in _POSTGRES:
        # Part of the password would be taken for the host or the database, and so be shown.
        if "@" in f"{url.host}{url.database}" or ":" in (url.database or ""):
            raise StoreError(f"the store's URL cannot be read; {_FORMS}, with %40 for any other @")
        return url
    if kind != "sqlite":
        raise StoreError(f"a store must be SQLite or PostgreSQL, not {kind}")
    if url.query:
        raise StoreError(f"the store's URL takes no options, got {', '.join(url.query)}")
    return url.database or ":memory:"


def open_database(location: Location, *, create: bool) -> Database:
    place = parsed(location)
    if isinstance(place, str):
        return SQLite(place, create=create)
    try:
        from .postgres import Postgres
    except ModuleNotFoundError as error:
        if error.name != "psycopg":
            raise
        advice = "in Steppe's folder, run: pip install '.[postgres]'"
        raise StoreError(f"PostgreSQL needs psycopg; {advice}") from None
    return Postgres(place, create=create)
