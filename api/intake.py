"""What a route takes. Whatever else a request holds is refused, or named in the reply."""

from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

from ..structs.codec.key_check import Key, Keys, Others, check_keys, keys
from ..structs.validation.faults import brief, suggest
from ..structs.warning import as_lines, collecting_warnings
from .calls import Call, Refusal, require_region

# Nomad's clients send the same options to every route. `_` keeps a browser from using its cache.
_ANYWHERE = ("namespace", "region", "pretty", "stale", "consistent", "index", "wait", "_")
IN_LISTS = ("prefix", "filter", "per_page", "next_token", "reverse")
POLICY_OVERRIDE = Key("PolicyOverride", unused="has no effect: Steppe has no Sentinel policies")


def body(*known: Key | str, others: Others = Others.WARNED) -> Keys:
    """The keys of a request's body, with those that Nomad's clients add to every write."""
    return keys("Region", "Namespace", "SecretID", *known, others=others)


def check_query(call: Call, own: Collection[str]) -> None:
    """Refuse a parameter that the route would ignore, as most replies have no room for warnings."""
    for name, value in call.query.multi_items():
        if name not in own and name not in _ANYWHERE:
            hint = "" if name in IN_LISTS else suggest(name.lower(), [*own, *_ANYWHERE])
            if hint or value.lower() not in ("", "0", "false"):
                raise Refusal(f'this route has no parameter "{brief(name)}"{hint}')
        elif name != "topic" and value != call.query[name]:
            raise Refusal(f"the parameter {name} is given twice")


def checking(
    handler: Callable[[Call, Any], Any], query: Collection[str], expected: Keys | None
) -> Callable[[Call, Any], Any]:
    """Check a request before its handler runs, and add the warnings of both to the reply.

    With no keys `expected`, the body is left to the handler.
    """

    @wraps(handler)
    def handle(call: Call, subject: Any) -> Any:
        check_query(call, query)
        with collecting_warnings() as notices:
            if expected:
                check_keys(call.body.plain, expected, "the request")
                require_region(call.body.text("Region"))
            reply = handler(call, subject)
        if not notices:
            return reply
        own = (reply or {}).get("Warnings")
        return (reply or {}) | {"Warnings": "\n".join(filter(None, [own, as_lines(notices)]))}

    return handle
