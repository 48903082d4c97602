"""What a route takes. Whatever else a request holds is refused, or named in the reply."""

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any, TypeVar

from ..control import Cluster
from ..structs.codec.nomad.api_allocs import Json
from ..structs.codec.reader import read
from ..structs.errors import brief
from ..structs.fields import JsonObject, unused
from ..structs.validation.faults import suggest
from ..structs.warning import as_lines, collecting_warnings
from .calls import Call, HttpError, require_region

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
    for name, value in call.query.multi_items():
        if name not in own and name not in _ANYWHERE:
            hint = "" if name in IN_LISTS else suggest(name.lower(), [*own, *_ANYWHERE])
            if hint or value.lower() not in ("", "0", "false"):
                raise HttpError(f'this route has no parameter "{brief(name)}"{hint}')
        elif name != "topic" and value != call.query[name]:
            raise HttpError(f"the parameter {name} is given twice")


def checking(handler: Callable[..., Any], query: Collection[str]) -> Callable[[Call, Cluster], Any]:
    """Check a request before its handler runs, and add the warnings of both to the reply.

    A `body` that is annotated as `Json` is left for the handler to check.
    """
    kind = handler.__annotations__.get("body")

    @wraps(handler)
    def handle(call: Call, cluster: Cluster) -> Any:
        check_query(call, query)
        with collecting_warnings() as notices:
            if kind is None:
                if call.content:
                    read_body(RequestBody, call.json)
                reply = handler(call, cluster)
            else:
                body = call.json if kind is Json else read_body(kind, call.json)
                reply = handler(call, cluster, body)
        if not notices:
            return reply
        own = (reply or {}).get("Warnings")
        return (reply or {}) | {"Warnings": "\n".join(filter(None, [own, as_lines(notices)]))}

    return handle
