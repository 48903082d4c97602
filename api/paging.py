"""What every list shares: `prefix`, `filter`, `reverse` and pages."""

from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from contextlib import closing
from itertools import islice, takewhile
from typing import Any, TypeVar
from urllib.parse import quote, unquote

from ..state.tables.listing import Window
from ..structs.codec.nomad.api_allocs import Json
from .calls import Call, LongList, Refusal
from .filters import compile_filter

T = TypeVar("T")


def window(call: Call, namespace: str | None = None) -> Window:
    return Window(namespace or call.namespace, call.text("prefix"), call.flag("reverse"))


def start_of(call: Call) -> str:
    return unquote(call.text("next_token"))


def page(
    call: Call,
    entries: Generator[tuple[Any, T], None, None],
    shape: Callable[[T], Json],
    whole: Callable[[T], Mapping[str, Any]] | None = None,
    optional: Collection[str] = (),
) -> list[Json]:
    """`entries` begin at the caller's token, and each comes with its own.

    A filter sees the `whole` record, if that is more than the list shows.
    """
    size, text = call.number("per_page") or None, call.text("filter")
    with closing(entries):
        wanted = takewhile(lambda _: not call.abandoned, entries)
        if text:
            test, record = compile_filter(text, optional=optional), whole or shape
            wanted = (entry for entry in wanted if test(record(entry[1])))
        shaped = (shape(value) for _, value in islice(wanted, size))
        listed = [*islice(shaped, call.longest_list)]
        if call.longest_list and next(shaped, None) is not None:
            raise LongList
        if following := next(wanted, None):
            call.headers["X-Nomad-NextToken"] = quote(str(following[0]), safe="")
    if call.abandoned:
        raise Refusal("the request was given up", 400)
    return listed


def in_order(
    call: Call,
    values: Iterable[T],
    name: Callable[[T], str],
    scope: Callable[[T], str] = lambda _: "",
) -> Generator[tuple[str, T], None, None]:
    """Entries for `page`, from a list that is short enough to hold."""
    prefix, start, reverse = call.text("prefix"), start_of(call), call.flag("reverse")
    named = {
        f"{scope(each)}.{name(each)}": each for each in values if name(each).startswith(prefix)
    }
    for token in sorted(named, reverse=reverse):
        if not start or (token <= start if reverse else token >= start):
            yield token, named[token]
