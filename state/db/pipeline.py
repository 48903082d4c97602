"""Sending several statements to PostgreSQL in one round trip.

psycopg's cursors take longer over a small statement than the server does, and write each to the
socket alone. So this drives the pipeline with `psycopg.pq`, and leaves psycopg the values.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import psycopg
from psycopg import generators
from psycopg.abc import PQGen
from psycopg.adapt import PyFormat, Transformer
from psycopg.errors import DivisionByZero, error_from_result
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import Int8BinaryDumper

from .link import Row

Call = tuple[str, Sequence[Any]]
"""A statement's text, and its values."""
_Step = tuple[str, bytes | None]
"""The text for which a result is awaited, and the name that it gets if that is a preparation."""
_PLANNED = ("SELECT", "INSERT", "UPDATE", "DELETE", "WITH")
_MOST_PREPARED = 512


class Pipeline:
    """A connection in pipeline mode, with the statements that it has prepared."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection, self._raw = connection, connection.pgconn
        self._values = Transformer(self._own_cursor())
        self._names, self._numbers = dict[str, bytes](), count()
        self._guard, self._is_rolling_back, self._is_in_step = threading.RLock(), False, True
        self.refused = ""
        """The statement that the server refused in the last exchange, if it refused any."""
        self.is_spent = False
        """Whether it must not be used for another transaction."""
        self.usual: Sequence[str] = ()
        """The session's settings before Steppe made its own, in the order that it names them."""
        self._raw.enter_pipeline_mode()

    def _own_cursor(self) -> psycopg.Cursor[Any]:
        """With one type for every number, as a statement is prepared for the first that it gets."""
        (cursor := psycopg.Cursor(self.connection)).adapters.register_dumper(int, Int8BinaryDumper)
        return cursor

    def fileno(self) -> int:
        return self.connection.fileno()

    def close(self) -> None:
        self.connection.close()

    def exchange(self, calls: Sequence[Call]) -> PGresult:
        """Execute statements in order, up to the first that fails. Return the last one's result."""
        with self._guard:
            if not self._is_in_step:
                raise psycopg.OperationalError("the connection was interrupted")
            self.refused, dumped = "", []
            try:
                dumped += map(self._dumped, calls)
            except Exception:
                # It fails as if the server had refused that value: after the earlier statements,
                # and so that the transaction cannot commit without the later ones.
                with suppress(DivisionByZero):
                    self.exchange([*calls[: len(dumped)], ("SELECT 1 / 0", ())])
                raise
            self._is_in_step = False  # until every result is read, which an interrupt may prevent
            steps = [step for each in dumped for step in self._send(*each)]
            self._raw.pipeline_sync()
            return self.connection.wait(self._receive(steps))

    def rows(self, result: PGresult) -> list[Row]:
        self._values.set_pgresult(result)
        rows = self._values.load_rows(0, result.ntuples, tuple)
        self._values.set_pgresult(None)
        return rows

    def _dumped(self, call: Call) -> tuple[str, Sequence[Any], Any, Any]:
        text, values = call
        dumped = self._values.dump_sequence(values, [PyFormat.AUTO] * len(values))
        return text, dumped, self._values.types, self._values.formats

    def _send(self, text: str, values: Sequence[Any], types: Any, formats: Any) -> Iterator[_Step]:
        if text not in self._names and text.lstrip().startswith(_PLANNED):
            if len(self._names) >= _MOST_PREPARED:
                self._names.clear()
                yield from self._send("DEALLOCATE ALL", (), (), ())
            self._names[text] = name = b"steppe_%d" % next(self._numbers)
            self._raw.send_prepare(name, text.encode(), types)
            yield text, name
        if name := self._names.get(text):
            self._raw.send_query_prepared(name, values, formats, Format.BINARY)
        else:
            self._raw.send_query_params(text.encode(), values, types, formats, Format.BINARY)
        yield text, None

    def _receive(self, steps: Sequence[_Step]) -> PQGen[PGresult]:
        yield from generators.send(self._raw)
        yield from self._finish_rollback()
        results, error = [], None
        for text, name in steps:
            if not (results := (yield from generators.fetch_many(self._raw))):
                raise error or psycopg.OperationalError("the connection is lost")
            if results[0].status == ExecStatus.FATAL_ERROR and not error:
                error = error_from_result(results[0])
                self.refused = text if error.sqlstate else ""
            if error and name:
                self._names.pop(text, None)
        yield from generators.fetch_many(self._raw)
        self._is_in_step = True
        if error:
            raise error
        return results[0]

    def _finish_rollback(self) -> PQGen[None]:
        if self._is_rolling_back:
            self._is_rolling_back = False
            for _ in ("its result", "the end of its exchange"):
                yield from generators.fetch_many(self._raw)

    def roll_back(self) -> bool:
        """Have any transaction ended, without waiting. Say whether it can be used again."""
        with self._guard, suppress(psycopg.Error):
            if not self._is_in_step or self.is_spent or self.connection.closed:
                return False
            status = self._raw.transaction_status
            if status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
                self._raw.send_query_params(b"ROLLBACK", None)
                self._raw.pipeline_sync()
                self._is_rolling_back = True
            return self._is_rolling_back or status == TransactionStatus.IDLE
        return False

    def beat(self) -> None:
        """Speak from another thread, if a transaction is open. A failure will show later."""
        with self._guard, suppress(psycopg.Error):
            if self._raw.transaction_status == TransactionStatus.INTRANS:
                self.exchange([("SELECT", ())])

    def copy(self, table: str, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        """Insert rows with COPY, for which it leaves pipeline mode."""
        names = ", ".join(f'"{name}"' for name in columns)
        text = f'COPY "{table}" ({names}) FROM STDIN (FORMAT BINARY)'
        with self.paused(), self._own_cursor() as cursor, cursor.copy(text.encode()) as copy:
            for row in rows:
                copy.write_row(row)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave pipeline mode for a block, in which psycopg's cursors work."""
        with self._guard:
            self._raw.exit_pipeline_mode()
            try:
                yield
            finally:
                with suppress(psycopg.Error):
                    self._raw.enter_pipeline_mode()
