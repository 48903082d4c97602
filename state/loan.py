"""Lending an open transaction to the host, as a SQLAlchemy connection that cannot end it."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import sqlalchemy as sa
from sqlalchemy.pool import NullPool

from ..structs import Conflict, StoreError
from .db.host_database import HostDatabase
from .db.link import NOTHING_STORED
from .transaction import Mark, Transaction
from .turns import Turns

_NOT_SQL = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.)*'|'[^']*'|(\$\w*\$).*?\1|"[^"]*\"""", re.DOTALL
)
"""Comments, and whatever is quoted."""
_SAVEPOINT = re.compile(
    r"\s*(savepoint|rollback(?:\s+\w+)?\s+to(?:\s+savepoint)?)\s+(\S+?)[\s;]*", re.IGNORECASE
)
_ENDING = re.compile(
    r"\s*(begin|start|commit|end|abort|rollback|savepoint|prepare\s+transaction)\b", re.IGNORECASE
)
_OWNED = "the batch owns its transaction, and commits it when its block ends; nothing is stored"
_OF_A_TRANSACTION = ("isolation_level", "postgresql_readonly", "postgresql_deferrable")


class Lender:
    """Makes the connections for one store's loans. They speak as the host's engine does."""

    def __init__(self, dialect_name: str, host: HostDatabase | None) -> None:
        self._next: list[Loan] = []
        self._is_ready = bool(host and host.can_connect)
        if host and host.can_connect:
            model = host.engine
        elif dialect_name == "sqlite":
            model = sa.create_engine("sqlite://")
        else:
            model = sa.create_engine("postgresql+psycopg://", use_native_hstore=False)
        options = (host.engine if host else model).get_execution_options()
        self._engine = sa.Engine(
            NullPool(self._take, reset_on_return=None),
            model.dialect,
            model.url,
            echo=bool(model.echo),
            hide_parameters=(host.engine if host else model).hide_parameters,
            execution_options={k: v for k, v in options.items() if k not in _OF_A_TRANSACTION},
        )

    def _take(self) -> Any:
        if not self._next:
            raise Conflict("a batch lends one connection; use `batch.connection` itself")
        return self._next.pop()

    def connect(self, loan: "Loan") -> sa.Connection:
        """Wrap a loan. A `Session` that finds its transaction begun leaves the end to its owner."""
        self._next.append(loan)
        (connection := self._engine.connect()).begin()
        if not self._is_ready:
            self._engine.dialect.initialize(connection)
            self._is_ready = True
        return connection


class Loan:
    """Stands for the driver's connection, and keeps the transaction in step with what runs on it.

    A statement that fails spoils the transaction, on either database, until a savepoint from before
    it is rolled back to. That also takes back what Steppe has written since.
    """

    closed = broken = False
    """SQLAlchemy reads these, and `info`, of psycopg's connections."""

    def __init__(self, tx: Transaction, turns: Turns) -> None:
        self._tx, self._turns = tx, turns
        self._marks: dict[str, Mark] = {}
        self._has_failed = self._is_over = self._was_used = False
        self._connection: sa.Connection | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._is_over = True
        if error is not None and self._was_used:
            self._tx.is_broken = True  # an outer batch must not keep half of this one
        if self._connection is not None:
            self._connection.close()

    def through(self, lender: Lender) -> sa.Connection:
        """Return its SQLAlchemy connection, which is made on first use."""
        self._require_open()
        if self._connection is None:
            self._connection = lender.connect(self)
        return self._connection

    @property
    def info(self) -> Any:
        return self._tx.link.cursor().connection.info

    def cursor(self) -> "_Cursor":
        self._require_open()
        return _Cursor(self._tx.link.cursor(), self._run)

    def commit(self) -> None:
        self._require_open()
        self._spoil()
        raise Conflict(_OWNED)

    def rollback(self) -> None:
        if not self._is_over:
            self._spoil()

    close = rollback

    def _spoil(self) -> None:
        self._tx.is_broken, self._has_failed = True, False

    def _require_open(self) -> None:
        if self._is_over:
            raise StoreError("a batch's connection can be used only until its block ends")
        if self._turns.own is not self._tx:
            raise StoreError("a batch's connection is for the thread or task that opened the batch")

    def _run(self, execute: Callable[..., object], statement: str, *arguments: Any) -> None:
        self._require_open()
        tx, savepoint = self._tx, _SAVEPOINT.fullmatch(statement)
        goes_back = bool(savepoint and savepoint[1].lower() != "savepoint")
        mark = self._marks.get(savepoint[2].lower()) if savepoint and goes_back else None
        if (goes_back and not mark) or (not savepoint and self._could_end(statement)):
            self.commit()
        if tx.is_broken and not (mark and self._has_failed):
            raise StoreError(NOTHING_STORED)
        self._was_used = True
        try:
            with tx.link.lent():
                execute(statement, *arguments)
        except BaseException as error:
            tx.is_broken, self._has_failed = True, not isinstance(error, StoreError)
            raise
        if mark:
            tx.return_to(mark)
            self._has_failed = False
        elif savepoint:
            self._marks[savepoint[2].lower()] = tx.mark()

    def _could_end(self, statement: str) -> bool:
        """SQLite takes one statement at a time, which for a trigger has an END of its own."""
        parts = _NOT_SQL.sub(" ", statement).lstrip("; \t\r\n").split(";")
        is_sqlite = self._tx.link.forms.dialect.name == "sqlite"
        return any(map(_ENDING.match, parts[:1] if is_sqlite else parts))


class _Cursor:
    """The driver's cursor, without the ways round a loan that it has."""

    _SHOWN = frozenset({
        "arraysize", "close", "description", "fetchall", "fetchmany", "fetchone", "lastrowid",
        "nextset", "rowcount", "setinputsizes", "statusmessage",
    })  # fmt: skip

    def __init__(self, cursor: Any, run: Callable[..., None]) -> None:
        self._cursor = cursor
        self.execute = partial(run, cursor.execute)
        self.executemany = partial(run, cursor.executemany)

    def __getattr__(self, name: str) -> Any:
        if name not in self._SHOWN:
            raise AttributeError(f"a cursor of a batch has no {name!r}")
        return getattr(self._cursor, name)
