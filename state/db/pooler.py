"""Telling whether connections to PostgreSQL are sessions of their own."""

from collections.abc import Callable
from typing import Any

import psycopg

SHARED = (
    "its connections share sessions, as behind a pooler in transaction mode; connect to "
    "PostgreSQL itself, or put the pooler in session mode"
)
_TRIES = 3


def _session(connection: psycopg.Connection[Any]) -> int:
    return connection.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0][0]


def shares_sessions(
    one: psycopg.Connection[Any], connect: Callable[[], psycopg.Connection[Any]]
) -> bool:
    """Whether a pooler lends a connection's session to others. It leaves no setting behind."""
    own = _session(one)
    if own == one.info.backend_pid:  # a pooler gives its clients numbers of its own
        return False
    with connect() as other:
        for _ in range(_TRIES):
            with other.transaction():
                if _session(other) == own or _session(one) != own:
                    return True
    return False
