"""Keeping the ORM's sessions in step with a batch whose connection they are bound to.

A session begins on its connection only with its first statement. A call of Steppe's before that
would lie outside the session's savepoint, and outlast its rollback. No other session is touched.
"""

import sys
from functools import cache
from typing import TYPE_CHECKING

import sqlalchemy as sa
from sqlalchemy import event

if TYPE_CHECKING:
    from sqlalchemy.orm import Session, SessionTransaction

_OPTION = "steppe_sessions"


def follow_sessions(connection: sa.Connection) -> "dict[Session, None]":
    """Return the sessions that have begun on a connection, as a dict that grows."""
    connection.execution_options(**{_OPTION: (sessions := {})})
    if "sqlalchemy.orm" in sys.modules:  # it is slow to import, and else there is no session
        _listen()
    return sessions


@cache
def _listen() -> None:
    event.listen(sys.modules["sqlalchemy.orm"].Session, "after_transaction_create", _begin)


def _begin(session: "Session", transaction: "SessionTransaction") -> None:
    if not (isinstance(bind := session.bind, sa.Connection) and bind.in_transaction()):
        return
    sessions = bind.get_execution_options().get(_OPTION)
    if sessions is not None and (transaction.nested or transaction.parent is None):
        sessions[session] = None
        if session.join_transaction_mode == "conditional_savepoint":
            # Inside a savepoint it would make one of its own, and drop that when it is closed.
            session.join_transaction_mode = "rollback_only"
        session.connection()
