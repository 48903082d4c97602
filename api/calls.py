"""One request, as a handler sees it. Its parameters and body are checked as they are read."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from datetime import timedelta
from functools import cached_property
from typing import Any, TypeVar

import orjson
from starlette.datastructures import QueryParams

from ..control import Cluster
from ..state.db.database import Servers
from ..structs.codec.nomad.nomad_json import fields_of
from ..structs.errors import Fault
from ..structs.syntax.duration import from_nanoseconds
from ..structs.validation.faults import brief, join_path
from ..structs.warning import warn

T = TypeVar("T")
_FLAGS = dict.fromkeys(["", "1", "t", "true"], True) | dict.fromkeys(["0", "f", "false"], False)
_TYPE_NAMES: dict[type, str] = {
    str: "a string",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


class Refusal(Exception):
    """A reply in plain text that is not a 200."""

    def __init__(self, text: str, status: int = 400) -> None:
        super().__init__(text)
        self.status = status


class Unchanged(Exception):
    """A blocking query's data is no newer than what its caller has."""


class LongList(Exception):
    """A list is longer than its call allows."""


def found(value: T | None, kind: str) -> T:
    """Nomad's own words, which some clients look for."""
    if value is None:
        raise Refusal(f"{kind} not found", 404)
    return value


def require_region(region: str) -> None:
    if region not in ("", "global"):
        raise Refusal(f'there is no region "{brief(region)}"; the only one is global')


def _typed(value: Any, kind: type[T], path: str) -> T:
    if type(value) is not kind or (isinstance(value, int) and abs(value) >= 2**63):
        shown = _TYPE_NAMES[type(value)] if isinstance(value, list | dict) else None
        got = shown or brief(orjson.dumps(value).decode())
        raise Refusal(f"{path or 'the body'} must be {_TYPE_NAMES[kind]}, got {got}")
    return value


class Fields:
    """A JSON object. Its keys match in any case, and null is as if absent."""

    def __init__(self, plain: Any, path: str = "") -> None:
        self.plain: dict[str, Any] = _typed(plain, dict, path)
        self._fields, self._path = fields_of(plain), path

    def path(self, name: str) -> str:
        return join_path(self._path, name)

    def get(self, name: str, kind: type[T]) -> T | None:
        value = self._fields.get(name.lower())
        return None if value is None else _typed(value, kind, self.path(name))

    def need(self, name: str, kind: type[T]) -> T:
        if (value := self.get(name, kind)) is None:
            raise Refusal(f"{self.path(name)} is required")
        return value

    def text(self, name: str) -> str:
        return self.get(name, str) or ""

    def flag(self, name: str) -> bool:
        return self.get(name, bool) or False

    def real(self, name: str) -> float | None:
        value = self._fields.get(name.lower())
        return float(value) if type(value) is int else self.get(name, float)

    def duration(self, name: str) -> timedelta | None:
        return None if (count := self.get(name, int)) is None else from_nanoseconds(count)

    def texts(self, name: str) -> list[str]:
        items = enumerate(self.get(name, list) or [])
        return [_typed(each, str, self.path(f"{name}[{number}]")) for number, each in items]

    def mapping(self, name: str) -> dict[str, Any]:
        return self.get(name, dict) or {}

    def object(self, name: str) -> "Fields":
        return Fields(self.mapping(name), self.path(name))

    def objects(self, name: str) -> list["Fields"]:
        items = enumerate(self.get(name, list) or [])
        return [Fields(each, self.path(f"{name}[{number}]")) for number, each in items]

    def agree(self, name: str, in_path: str) -> None:
        """A body may repeat what the path names, but not contradict it."""
        if (given := self.text(name)) and given != in_path:
            path = self.path(name)
            raise Refusal(f'{path} is "{brief(given)}", but the path names "{brief(in_path)}"')


class Call:
    def __init__(
        self,
        names: Mapping[str, str],
        query: QueryParams,
        server: tuple[str, int],
        cluster: Cluster,
    ) -> None:
        self.names, self.query, self.server = names, query, server
        self.cluster = cluster
        """For a read that needs the scheduler's rules beside its snapshot."""
        self.servers: Servers | None = None
        """Those that share the store, if they take turns to schedule."""
        self.content = b""
        self.headers: dict[str, str] = {}
        """For the reply."""
        self.index = 0
        """The reply's `X-Nomad-Index`."""
        self.newer_than = 0
        """While a blocking query has time left, the index that its data must pass."""
        self.longest_list: int | None = None
        """Set while it runs beside other reads. Longer lists are built one at a time."""
        self.abandoned = False
        """Nobody waits for the reply any longer, so long work should stop."""

    @property
    def id(self) -> str:
        return self.names["id"]

    @property
    def namespace(self) -> str:
        return self.query.get("namespace") or "default"

    def namespace_of(self, subject: str, *own: str) -> str:
        """The namespace that the query names, or else the body, or else the first of `own`.

        It warns of one that is overruled.
        """
        named = [
            each for each in (self.text("namespace"), self.body.text("Namespace"), *own) if each
        ]
        chosen = named[0] if named else "default"
        for other in dict.fromkeys(named):
            if other not in (chosen, "default"):
                text = f'"{brief(other)}" is ignored, as the request names "{brief(chosen)}"'
                warn(subject, [Fault("Namespace", text)])
        return chosen

    @cached_property
    def body(self) -> Fields:
        content = self.content.removeprefix(BOM_UTF8)
        try:
            return Fields(orjson.loads(content) if content.strip() else {})
        except orjson.JSONDecodeError as error:
            raise Refusal(f"the body is not JSON: {error}") from None

    @property
    def required_body(self) -> Fields:
        """For a route on which a body that says nothing has an effect, such as ending a drain."""
        if not self.content.strip():
            raise Refusal("the request's body is empty")
        return self.body

    def named(self, body: Fields) -> dict[str, Any]:
        """The name may be in the path, the body or both."""
        if "id" not in self.names:
            return body.plain
        body.agree("Name", self.id)
        others = {key: value for key, value in body.plain.items() if key.lower() != "name"}
        return others | {"Name": self.id}

    def text(self, name: str) -> str:
        return self.query.get(name, "")

    def flag(self, name: str, default: bool = False) -> bool:
        if (text := self.query.get(name)) is None:
            return default
        if text.lower() not in _FLAGS:
            raise Refusal(f'the parameter {name} must be true or false, got "{brief(text)}"')
        return _FLAGS[text.lower()]

    def number(self, name: str) -> int | None:
        if not (text := self.text(name)):
            return None
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise Refusal(f'the parameter {name} must be a whole number, got "{brief(text)}"')
        return int(text)

    def at(self, index: int) -> None:
        """Say when the data last changed. A blocking query that has seen this goes back to wait."""
        self.index = max(index, 1)
        if self.index <= self.newer_than:
            raise Unchanged
