"""Declaring routes. A handler is a plain function that returns JSON; `app.py` finds it a thread."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from ..control import Cluster
from .calls import IN_LISTS, Call, checking, with_warnings

Handler = TypeVar("Handler", bound=Callable[..., Any])
Adder = Callable[[Handler], Handler]
Key = Callable[[Call, Cluster], str]
WriteAll = Callable[[Cluster, Sequence[Any]], Sequence[Any]]
PUT = ("PUT", "POST")


class Mode(Enum):
    """Where a handler runs, and what it is given after its `Call`."""

    READ = auto()
    """A view of the cluster. It is a blocking query if it names the kinds that it reads."""
    WRITE = auto()
    """The cluster, in a commit that it may share. After a rollback it is run again."""
    MERGED = auto()
    """As for WRITE, but it is given the cluster and the calls that arrived together."""
    WORK = auto()
    """The cluster, outside any commit, on threads that slow work cannot take from reads."""
    CONSTANT = auto()
    """Nothing more. It is answered at once, however busy the store is."""


class Route(NamedTuple):
    """One path under `/v1/`, and how it is answered."""

    path: str
    methods: Sequence[str]
    mode: Mode
    handler: Callable[..., Any]
    kinds: Sequence[str] = ()
    """Of the change log."""
    key: Key | None = None
    """The one key among the changes of those kinds that a blocking query is woken for."""


class Routes(list[Route]):
    """The routes of one subject, which are tried in order. `{id:path}` may hold slashes.

    `query` names a route's own parameters. A handler that has an argument `body` is given the
    request's, read as the class that annotates it.
    """

    def _adding(
        self, path: str, methods: Sequence[str], mode: Mode, query: Sequence[str], **more: Any
    ) -> Adder[Any]:
        def add(handler: Any) -> Any:
            def handle(call: Call, cluster: Cluster) -> Any:
                return with_warnings(*checked(call, cluster))

            checked = checking(handler, query)
            self.append(
                Route(path, methods, mode, handler if mode is Mode.CONSTANT else handle, **more)
            )
            return handler

        return add

    def read(
        self, path: str, *kinds: str, key: Key | None = None, query: Sequence[str] = ()
    ) -> Adder[Handler]:
        """Add a GET."""
        return self._adding(path, ["GET"], Mode.READ, query, kinds=kinds, key=key)

    def listing(
        self, path: str, *kinds: str, key: Key | None = None, query: Sequence[str] = ()
    ) -> Adder[Handler]:
        """Add a GET whose handler gives a `page`."""
        return self.read(path, *kinds, key=key, query=[*query, *IN_LISTS])

    def write(self, path: str, query: Sequence[str] = ()) -> Adder[Handler]:
        """Add a PUT."""
        return self._adding(path, PUT, Mode.WRITE, query)

    def merged(self, path: str, write_all: WriteAll) -> Adder[Handler]:
        """Add a PUT whose handler only reads its request.

        `write_all` takes what it made of several, and gives a reply for each or refuses them all.
        """

        def add(handler: Handler) -> Handler:
            def handle(cluster: Cluster, calls: Sequence[Call]) -> list[Any]:
                items, notices = zip(*[checked(call, cluster) for call in calls], strict=True)
                return [*map(with_warnings, write_all(cluster, items), notices)]

            checked = checking(handler, ())
            self.append(Route(path, PUT, Mode.MERGED, handle))
            return handler

        return add

    def delete(self, path: str, query: Sequence[str] = ()) -> Adder[Handler]:
        """Add a DELETE."""
        return self._adding(path, ["DELETE"], Mode.WRITE, query)

    def work(
        self, path: str, methods: Sequence[str] = PUT, query: Sequence[str] = ()
    ) -> Adder[Handler]:
        """Add a route that may be slow, such as one that runs the scheduler."""
        return self._adding(path, methods, Mode.WORK, query)

    def constant(self, path: str, methods: Sequence[str] = ("GET",)) -> Adder[Handler]:
        """Add a route that needs no store."""
        return self._adding(path, methods, Mode.CONSTANT, ())
