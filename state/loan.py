"""Lending an open transaction to the host, as a SQLAlchemy connection that cannot end it."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import sqlalchemy as sa
from sqlalchemy.pool import NullPool

from ..structs import Conflict, StoreError
from .db.host_database import HostDatabase
from .db.link import NOTHING_STORED
from .loan_sessions import follow_sessions
from .transaction import Mark, Transaction
from .turns import Turns

_NOT_SQL = re.compile(
    r"""--[^\n]*|/\*.*?\*/|\b[eE]'(?:[^'\\]|\\.)*'|'[^']*'|(\$\w*\$).*?\1|"[^"]*\"""", re.DOTALL
)
"""Comments, and whatever is quoted."""
_SAVEPOINT = re.compile(
    r"\s*(savepoint|(?:release|rollback(?:\s+\w+)?\s+to)(?:\s+savepoint)?)\s+(\S+?)[\s;]*",
    re.IGNORECASE,
)
_ENDING = re.compile(
    r"\s*(begin|start|commit|end|abort|rollback|savepoint|release|prepare\s+transaction)\b",
    re.IGNORECASE,
)
_SETTING = re.compile(r"(^|;)\s*(set|reset)\b|\bset_config\b", re.IGNORECASE)
_LOCAL = re.compile(r"^\s*set\s+(local|constraints)\b[^;]*$|,\s*true\s*\)\s*$", re.IGNORECASE)
_OWNED = "the batch owns its transaction, and commits it when its block ends; nothing is stored"
_OF_A_TRANSACTION = ("isolation_level", "postgresql_readonly", "postgresql_deferrable")
_LOANS: "dict[Transaction, Loan]" = {}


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
        self._marks: list[tuple[str, Mark]] = []
        """The host's savepoints, oldest first."""
        self._has_failed, self._is_over, self.statements = False, False, 0
        self._connection: sa.Connection | None = None
        self._sessions: Iterable[Any] = ()
        self._cause: BaseException | None = None

    @contextmanager
    def block(self) -> Iterator[None]:
        """Lend it for a batch. An inner one shares the loan, and so its savepoints."""
        is_outermost, before = self._tx not in _LOANS, self.statements
        _LOANS[self._tx] = self
        try:
            yield
        except BaseException:
            if self.statements > before:  # an outer batch must not keep half of this one
                self._has_failed |= not self._tx.is_broken
                self._tx.is_broken = True
            raise
        finally:
            if is_outermost:
                del _LOANS[self._tx]
                self._is_over = True
                if self._connection is not None:
                    self._connection.close()

    def through(self, lender: Lender) -> sa.Connection:
        """Return its SQLAlchemy connection, which is made on first use."""
        self._require_open()
        if self._connection is None:
            self._connection = lender.connect(self)
            self._sessions = follow_sessions(self._connection)
        return self._connection

    def finish(self) -> None:
        """Flush the sessions. Raise StoreError, with the cause, if the host has spoilt it all."""
        if self._tx.is_broken and self._cause:
            raise StoreError(f"{NOTHING_STORED}: {self._cause}") from self._cause
        for session in [*self._sessions]:
            session.flush()

    @property
    def info(self) -> Any:
        return self._tx.link.cursor().connection.info

    def cursor(self) -> "_Cursor":
        self._require_open()
        return _Cursor(self._tx.link.cursor(), self._run)

    def commit(self) -> None:
        self._require_open()
        self._spoil(error := Conflict(_OWNED))
        raise error

    def rollback(self) -> None:
        if not self._is_over:
            self._spoil(Conflict("its connection was rolled back or closed"))

    close = rollback

    def _spoil(self, cause: Exception) -> None:
        self._cause = self._cause or cause
        self._tx.is_broken, self._has_failed = True, False

    def _require_open(self) -> None:
        if self._is_over:
            raise StoreError("a batch's connection can be used only until its block ends")
        if self._turns.own is not self._tx:
            raise StoreError("a batch's connection is for the thread or task that opened the batch")

    def _run(self, execute: Callable[..., object], statement: str, *arguments: Any) -> None:
        self._require_open()
        tx, verb, name = self._tx, "", ""
        if savepoint := _SAVEPOINT.fullmatch(statement):
            verb, name = savepoint[1].split()[0].lower(), savepoint[2].lower()
        places = [at for at, (own, _) in enumerate(self._marks) if own == name]
        is_anothers = verb in ("release", "rollback") and not places
        if is_anothers or (not verb and self._could_end(statement)):
            self.commit()
        mark = self._marks[places[-1]][1] if verb == "rollback" else None
        if tx.is_broken and not (mark and self._has_failed):
            raise StoreError(NOTHING_STORED)
        self.statements += 1
        try:
            with tx.link.lent():
                execute(statement, *arguments)
            if (is_setting := _SETTING.search(statement)) or mark:
                tx.link.note_settings(lasting=bool(is_setting and not _LOCAL.search(statement)))
        except BaseException as error:
            self._cause = error
            tx.is_broken, self._has_failed = True, not isinstance(error, StoreError)
            raise
        if mark:
            tx.return_to(mark)
            self._has_failed, self._cause = False, None
        if verb == "savepoint":
            self._marks.append((name, tx.mark()))
        elif verb:
            del self._marks[places[-1] + bool(mark) :]

    def _could_end(self, statement: str) -> bool:
        """SQLite takes one statement at a time, which for a trigger has an END of its own."""
        parts = _NOT_SQL.sub(" ", statement).lstrip("; \t\r\n").split(";")
        is_sqlite = self._tx.link.forms.dialect.name == "sqlite"
        return any(map(_ENDING.match, parts[:1] if is_sqlite else parts))


def loan_of(tx: Transaction, turns: Turns) -> Loan:
    """Return the loan that a transaction is under, or a new one."""
    return _LOANS.get(tx) or Loan(tx, turns)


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
