"""One request, as a handler sees it. Whatever its route does not take is refused."""

import asyncio
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

import orjson

from ..control import ActingCluster, Cluster
from ..control.hosting import Servers
from ..structs.caches import Newest
from ..structs.codec.nomad_json import lookup
from ..structs.codec.reader import read
from ..structs.errors import Fault, Notice, as_lines, brief, collecting_warnings, warn
from ..structs.faults import suggest
from ..structs.fields import JsonObject, unused
from ..structs.fields.scalars import describe
from ..structs.nomad.api_allocs import Json

T = TypeVar("T")
Written = Newest[Hashable, orjson.Fragment]
"""A server's cache of records as JSON. A key names all that its text depends on."""
NO_ROOM = "it has no room for another request that waits"
_FLAGS = dict.fromkeys(["", "1", "t", "true"], True) | dict.fromkeys(["0", "f", "false"], False)


class HttpError(Exception):
    """A reply in plain text that is not a 200."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


class Overloaded(HttpError):
    """A 503 for a request that changed nothing, and may be sent again."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"the server is overloaded: {cause}; try again in a few seconds", 503)


class NothingNewer(Exception):
    """A blocking query's data is no newer than what its caller has."""


class LongList(Exception):
    """A list is longer than its call allows."""


def found(value: T | None, kind: str) -> T:
    """Return a value, or else answer 404 in Nomad's own words, which some clients look for."""
    if value is None:
        raise HttpError(f"{kind} not found", 404)
    return value


def require_region(region: str) -> None:
    """Refuse any region but the only one."""
    if region not in ("", "global"):
        raise HttpError(f'there is no region "{brief(region)}"; the only one is global')


def agree(key: str, given: object, in_path: str) -> None:
    """Let a body repeat what the path names, but not contradict it."""
    if given not in (None, "", in_path):
        raise HttpError(f'{key} is {describe(given)}, but the path names "{brief(in_path)}"')


class Call:
    """A request's path, parameters and content, and what its handler adds to the reply."""

    def __init__(
        self,
        cluster: ActingCluster,
        method: str,
        names: Mapping[str, str],
        parameters: Sequence[tuple[str, str]],
        departure: asyncio.Future[None],
        server: tuple[str, int],
        written: Written,
        servers: Servers | None = None,
    ) -> None:
        self.cluster = cluster
        """As its caller may use it. Nothing that answers it may use another."""
        self.method, self.names, self.server, self.written = method, names, server, written
        self.parameters, self.query = parameters, dict(parameters)
        self.departure = departure
        """It is done once the connection has ended."""
        self.servers = servers
        """Those that share the store, if they take turns to schedule."""
        self.key = ""
        """What its route's `key` gives, if it has one."""
        self.content = b""
        self.raw_path = b""
        """The path as it was sent, with its escapes."""
        self.given_headers: Mapping[str, str] = {}
        """The request's, by their names in lower case."""
        self.headers: dict[str, str] = {}
        """For the reply."""
        self.index = 0
        """The reply's `X-Nomad-Index`."""
        self.waits = "index" in self.query
        """Whether it may wait for a change, so that its time says nothing of the server."""
        self.give_way: Callable[[], None] = lambda: None
        """Call it before waiting, or a large body would keep others from being read."""
        self.newer_than = 0
        """While a blocking query has time left, the index that its data must pass."""
        self.longest_list: int | None = None
        """Set while it runs beside other reads. Longer lists are built one at a time."""

    @property
    def abandoned(self) -> bool:
        """Whether nobody waits for the reply any longer, so that long work should stop."""
        return self.departure.done()

    @property
    def id(self) -> str:
        return self.names["id"]

    @property
    def namespace(self) -> str:
        return self.query.get("namespace") or "default"

    def namespace_of(self, subject: str, *others: str) -> str:
        """Choose the query's namespace, or else the first of `others`. Warn of one overruled."""
        named = [each for each in (self.text("namespace"), *others) if each]
        chosen = named[0] if named else "default"
        for other in dict.fromkeys(named):
            if other not in (chosen, "default"):
                text = f'"{brief(other)}" is ignored, as the request names "{brief(chosen)}"'
                warn(subject, [Fault("Namespace", text)])
        return chosen

    @cached_property
    def json(self) -> Json:
        """The body's JSON object, which is empty if the body is."""
        content = self.content.removeprefix(BOM_UTF8)
        try:
            plain = orjson.loads(content) if content.strip() else {}
        except orjson.JSONDecodeError as error:
            raise HttpError(f"the body is not JSON: {error}") from None
        if not isinstance(plain, dict):
            raise HttpError(f"the body must be an object, got {describe(plain)}")
        return plain

    def require_body(self) -> None:
        """Refuse an empty body, where one that says nothing has an effect: it ends a drain."""
        if not self.content.strip():
            raise HttpError("the request's body is empty")

    def named(self, plain: Json) -> Json:
        """Give a body its `Name`, which may be in the path, the body or both."""
        if "id" not in self.names:
            return plain
        agree("Name", lookup(plain, "Name"), self.id)
        return {k: value for k, value in plain.items() if k.lower() != "name"} | {"Name": self.id}

    def text(self, name: str) -> str:
        return self.query.get(name, "")

    def flag(self, name: str, default: bool = False) -> bool:
        if (text := self.query.get(name)) is None:
            return default
        if text.lower() not in _FLAGS:
            raise HttpError(f'the parameter {name} must be true or false, got "{brief(text)}"')
        return _FLAGS[text.lower()]

    def number(self, name: str) -> int | None:
        if not (text := self.text(name)):
            return None
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise HttpError(f'the parameter {name} must be a whole number, got "{brief(text)}"')
        return int(text)

    def at(self, index: int) -> None:
        """Say when the data last changed. A blocking query that has seen this goes back to wait."""
        self.index = max(index, 1)
        if self.index <= self.newer_than:
            raise NothingNewer


# Nomad's clients send the same options to every route. `_` keeps a browser from using its cache.
_ANYWHERE = ("namespace", "region", "pretty", "stale", "consistent", "index", "wait", "_")
IN_LISTS = ("prefix", "filter", "per_page", "next_token", "reverse")


class RequestBody(JsonObject, json_paths=True):
    """The base of requests' bodies, with what Nomad's clients add to every write."""

    region: str = ""
    namespace: str = ""
    secret_id: Any = None


class PolicedBody(RequestBody):
    """The body of a request that Nomad would check against its policies."""

    policy_override: Any = unused("has no effect: Steppe has no Sentinel policies")


B = TypeVar("B", bound=RequestBody)


def read_body(kind: type[B], plain: Json) -> B:
    """Read a request's JSON as one of these classes."""
    require_region((body := read(kind, plain, "the request")).region)
    return body


def check_query(call: Call, own: Collection[str]) -> None:
    """Refuse a parameter that the route would ignore, as most replies have no room for warnings."""
    for name, value in call.parameters:
        if name not in own and name not in _ANYWHERE:
            hint = "" if name in IN_LISTS else suggest(name.lower(), [*own, *_ANYWHERE])
            if hint or value.lower() not in ("", "0", "false"):
                raise HttpError(f'this route has no parameter "{brief(name)}"{hint}')
        elif name != "topic" and value != call.query[name]:
            raise HttpError(f"the parameter {name} is given twice")


Checked = Callable[[Call, Cluster], tuple[Any, list[Notice]]]


def checking(handler: Callable[..., Any], query: Collection[str]) -> Checked:
    """Check a request before its handler runs, and give the warnings of both with the result.

    A `body` that is annotated as `Json` is left for the handler to check.
    """
    kind = handler.__annotations__.get("body")

    def handle(call: Call, cluster: Cluster) -> tuple[Any, list[Notice]]:
        check_query(call, query)
        with collecting_warnings() as notices:
            if kind is not None:
                body = call.json if kind is Json else read_body(kind, call.json)
                return handler(call, cluster, body), notices
            if call.content:
                read_body(RequestBody, call.json)
            return handler(call, cluster), notices

    return handle


def with_warnings(reply: Any, notices: Sequence[Notice]) -> Any:
    """Add warnings to those that a reply has."""
    if not notices:
        return reply
    own = (reply or {}).get("Warnings")
    return (reply or {}) | {"Warnings": "\n".join(filter(None, [own, as_lines(notices)]))}
