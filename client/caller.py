"""One call of an operation on a server: what may be sent again, and what a reply means."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from ..control.doors.operation import Effect, deadline_after
from ..structs.agents import LOG_TIMEOUT
from ..structs.errors import (
    Fault,
    InDoubt,
    InvalidInput,
    SteppeError,
    StoreError,
    TimedOut,
    TokenRefused,
    printable,
    warn,
)
from . import messages, wire
from .connections import Connections, HttpAnswer, Unanswered

USUAL_TIMEOUTS = {"read_log": LOG_TIMEOUT}
"""Of the operations that wait, those that by default do not do so for ever."""
_IN_DOUBT = "The change may or may not have been made, so it was not sent again"


class OperationCaller:
    """Calls operations by name. A write is sent once; if its reply is lost, that is asked for."""

    def __init__(self, connections: Connections, token: str | None, timeout: float) -> None:
        if token and not (token.isascii() and token.isprintable() and " " not in token):
            raise InvalidInput("the token", [Fault("", "must be printable ASCII, with no space")])
        self.connections, self._token, self._timeout = connections, token, timeout
        self._server = f"the server at {connections.address.url}"
        self._headers = {"content-type": messages.MEDIA_TYPE}
        self._headers |= {"authorization": f"Bearer {token}"} if token else {}
        self._has_heard = False

    def another(self) -> "OperationCaller":
        """Make one like it, with connections of its own."""
        return OperationCaller(self.connections.another(), self._token, self._timeout)

    def call(self, name: str, effect: Effect, given: Sequence[Any], named: dict[str, Any]) -> Any:
        """Return an operation's result, or raise its error."""
        if effect is Effect.WAITS:
            return self._wait(name, given, named)
        body = wire.encode([[*given], named])
        if effect is Effect.READS:
            return self._result(self._read(name, body))
        return self._result(self._write(name, body), is_write=True)

    def _wait(self, name: str, given: Sequence[Any], named: dict[str, Any]) -> Any:
        """Wait in turns, so that a server that has vanished is noticed."""
        deadline = deadline_after(named.get("timeout", USUAL_TIMEOUTS.get(name)))
        given, named = wire.decode(wire.encode([[*given], named]))  # an iterator is read only once
        while True:
            turn = min(max(deadline - monotonic(), 0), messages.LONGEST_WAIT)
            body = wire.encode([given, named | {"timeout": turn}])
            try:
                return self._result(self._read(name, body, turn))
            except TimedOut:
                if monotonic() >= deadline:
                    raise

    def _read(self, name: str, body: bytes, waiting: float = 0) -> HttpAnswer:
        request = messages.PATH + name, body, self._headers, waiting + self._timeout
        try:
            return self.connections.post(*request)
        except Unanswered as error:
            if isinstance(error.__cause__, TimeoutError):
                raise StoreError(self._explained(error)) from None
        try:
            return self.connections.post(*request)
        except Unanswered as error:
            raise StoreError(self._explained(error)) from None

    def _write(self, name: str, body: bytes) -> HttpAnswer:
        headers = self._headers | {messages.CALL_ID: os.urandom(16).hex()}
        failed = None
        try:
            answer = self.connections.post(messages.PATH + name, body, headers, self._timeout)
            if answer.status < 500 or _is_of_operation(answer):
                return answer
            failed = answer if messages.VERSION in answer.headers else None
            lost = str(self._refusal(answer))
        except Unanswered as error:
            lost = self._explained(error)
        with suppress(StoreError):
            answer = self.connections.post(messages.OUTCOME_PATH, b"", headers, self._timeout)
            if _is_of_operation(answer):
                return answer
            if failed and answer.status == 404:  # the server itself has refused it
                return failed
        raise InDoubt(f"{lost}. {_IN_DOUBT}")

    def _explained(self, error: Unanswered) -> str:
        """A server that hangs up from the first may want another kind of connection."""
        if (
            self._has_heard
            or self.connections.is_closed
            or isinstance(error.__cause__, TimeoutError)
        ):
            return str(error)
        if self.connections.address.is_secure:
            return f"{error}; it may want a certificate, which STEPPE_CLIENT_CERT names"
        return f"{error}; if it serves TLS, its address starts with https://"

    def _result(self, answer: HttpAnswer, *, is_write: bool = False) -> Any:
        self._has_heard = True
        if not _is_of_operation(answer):
            raise self._refusal(answer)
        try:
            reply: Mapping[str, Any] = wire.decode(answer.body)
            error = messages.to_error(reply["error"]) if "error" in reply else None
            notices, result = reply.get("warnings", ()), None if error else reply["result"]
        except (ValueError, KeyError, TypeError, AttributeError) as fault:
            cause = f"the reply of {self._server} cannot be read ({fault}){_versions(answer)}"
            raise (InDoubt(f"{cause}. {_IN_DOUBT}") if is_write else StoreError(cause)) from None
        for subject, fault in notices:
            warn(subject, [fault])
        if error:
            raise error
        return result

    def _refusal(self, answer: HttpAnswer) -> SteppeError:
        """Make the error for a reply that does not come from an operation."""
        text = answer.body.decode(errors="replace")
        text = printable(text.replace(self._token, "***") if self._token else text)[:400]
        if messages.VERSION in answer.headers:
            if answer.status in (401, 403):
                return TokenRefused(f"{text} (says {self._server})")
            versions = _versions(answer) if answer.status < 500 else ""
            return StoreError(f"{self._server} says: {text}{versions}")
        if "x-nomad-knownleader" in answer.headers:
            return StoreError(f"{self._server} is Nomad, or a Steppe too old for {_own_version()}")
        status = f"HTTP {answer.status}"
        if answer.status >= 500:
            return StoreError(f"cannot reach {self._server}: a proxy answered with {status}")
        return StoreError(f"{self.connections.address.url} is no Steppe server: it gave {status}")


def _is_of_operation(answer: HttpAnswer) -> bool:
    return answer.headers.get("content-type") == messages.MEDIA_TYPE


def _own_version() -> str:
    from importlib.metadata import version

    return f"this client, of Steppe {version('steppe')}"


def _versions(answer: HttpAnswer) -> str:
    theirs = f"Steppe {printable(answer.headers.get(messages.VERSION, '(unknown)'))}"
    own = _own_version()
    return "" if own.endswith(theirs) else f"; it runs {theirs}, which differs from {own}"
