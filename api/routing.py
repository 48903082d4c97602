"""Declaring routes. A handler is a plain function that returns JSON; `app.py` finds it a thread."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from ..control import Cluster
from ..state.snapshot import Snapshot
from ..structs.codec.key_check import Keys
from .calls import Call
from .intake import IN_LISTS, body, checking

Reader = TypeVar("Reader", bound=Callable[[Call, Snapshot], Any])
Actor = TypeVar("Actor", bound=Callable[[Call, Cluster], Any])
Key = Callable[[Call, Snapshot], str]
Teller = TypeVar("Teller", bound=Callable[[Call], Any])
PUT = ("PUT", "POST")
_NOTHING = body()


class Mode(Enum):
    READ = auto()
    """Given a snapshot. It is a blocking query if it names the kinds that it reads."""
    WRITE = auto()
    """Given the cluster, in a commit that it may share. After a rollback it is run again."""
    WORK = auto()
    """Given the cluster, outside any commit, on threads that slow work cannot take from reads."""
    CONSTANT = auto()
    """Given nothing more, and answered at once, however busy the store is."""


class Route(NamedTuple):
    path: str
    methods: Sequence[str]
    mode: Mode
    handler: Callable[..., Any]
    kinds: Sequence[str] = ()
    """Of the change log."""
    key: Key | None = None
    """The one key among the changes of those kinds that a blocking query is woken for."""


class Routes(list[Route]):
    """Paths are under `/v1/`, and are tried in order. `{id:path}` may hold slashes.

    `query` names a route's own parameters, and `body` its keys, unless its handler checks those.
    """

    def _adding(
        self,
        path: str,
        methods: Sequence[str],
        mode: Mode,
        query: Sequence[str] = (),
        body: Keys | None = None,
        **more: Any,
    ) -> Callable[[Any], Any]:
        def add(handler: Any) -> Any:
            checked = handler if mode is Mode.CONSTANT else checking(handler, query, body)
            self.append(Route(path, methods, mode, checked, **more))
            return handler

        return add

    def read(
        self, path: str, *kinds: str, key: Key | None = None, query: Sequence[str] = ()
    ) -> Callable[[Reader], Reader]:
        return self._adding(path, ["GET"], Mode.READ, query, kinds=kinds, key=key)

    def listing(
        self, path: str, *kinds: str, key: Key | None = None, query: Sequence[str] = ()
    ) -> Callable[[Reader], Reader]:
        """For a read whose handler gives a `page`."""
        return self.read(path, *kinds, key=key, query=[*query, *IN_LISTS])

    def write(
        self, path: str, body: Keys | None = None, query: Sequence[str] = ()
    ) -> Callable[[Actor], Actor]:
        return self._adding(path, PUT, Mode.WRITE, query, body)

    def delete(self, path: str, query: Sequence[str] = ()) -> Callable[[Actor], Actor]:
        return self._adding(path, ["DELETE"], Mode.WRITE, query, _NOTHING)

    def work(self, path: str, body: Keys) -> Callable[[Actor], Actor]:
        return self._adding(path, PUT, Mode.WORK, (), body)

    def work_out(self, path: str, query: Sequence[str] = ()) -> Callable[[Actor], Actor]:
        """For a read that runs the scheduler."""
        return self._adding(path, ["GET"], Mode.WORK, query)

    def constant(self, path: str, methods: Sequence[str] = ("GET",)) -> Callable[[Teller], Teller]:
        return self._adding(path, methods, Mode.CONSTANT)
