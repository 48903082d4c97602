"""Where a store is: a path, `:memory:` or a URL. No message here repeats what may be a password."""

import os
import re

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError

from ..structs import StoreError
from .database import Database
from .sqlite import SQLite

Location = str | os.PathLike[str]

_POSTGRES = ("postgresql", "postgres")
_FORMS = "write sqlite:///PATH or postgresql://USER:PASSWORD@HOST:PORT/DATABASE"
_AMBIGUOUS = re.compile(r"://[^:/]*:(?:[^@]*@.*@|[^@]*\?\w+=[^@]*@)")
"""An @ that may or may not be the one that ends the password."""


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
        if _may_show_password(text, url):
            raise StoreError(f"the store's URL cannot be read; {_FORMS}, with %40 for any other @")
        return url
    if kind != "sqlite":
        raise StoreError(f"a store must be SQLite or PostgreSQL, not {kind}")
    if url.query:
        raise StoreError(f"the store's URL takes no options, got {', '.join(url.query)}")
    return url.database or ":memory:"


def _may_show_password(text: str, url: sa.URL) -> bool:
    """Whether part of it may have been taken for something that messages name."""
    options = url.normalized_query.items()
    values = [value for key, each in options if not key.endswith("password") for value in each]
    named = " ".join(filter(None, [url.username, url.host, url.database, *values]))
    return bool(
        "@" in f"{url.host}{url.database}"
        or ":" in (url.database or "")
        or "password=" in named.lower()
        or _AMBIGUOUS.search(text)
    )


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
