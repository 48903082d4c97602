"""What every list shares: `prefix`, `filter`, `reverse` and pages."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import islice, takewhile
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import attrs

from ..control.values import Page, Paging
from ..structs.codec.nomad.api_allocs import Json
from .calls import Call, HttpError, LongList
from .filters import compile_filter

T = TypeVar("T")
_FIRST_READ, _LARGEST_READ = 500, 32_000
"""Of a stored list. Each further read is larger, as each runs its query again."""


def page(
    call: Call,
    entries: Iterable[tuple[Any, T]],
    shape: Callable[[T], Json],
    whole: Callable[[T], Mapping[str, Any]] | None = None,
    optional: Collection[str] = (),
) -> list[Json]:
    """Filter and cut a list. `entries` begin at the caller's token, and each comes with its own.

    A filter sees the `whole` record, if that is more than the list shows.
    """
    size, text = call.number("per_page") or None, call.text("filter")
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
        raise HttpError("the request was given up")
    return listed


def stored(
    call: Call,
    read: Callable[[Paging], Page[T]],
    keep: Callable[[T], bool] | None = None,
    namespace: str = "",
    *,
    newest_first: bool = False,
) -> Iterator[tuple[str, T]]:
    """Yield entries for `page` from one of the cluster's long lists, reading as they are wanted."""
    paging = Paging(
        namespace=namespace or call.namespace,
        prefix=call.text("prefix"),
        reverse=call.flag("reverse") != newest_first,
        next_token=unquote(call.text("next_token")),
    )
    size = min(call.number("per_page") or _FIRST_READ, _FIRST_READ) + 1
    while True:
        part = read(attrs.evolve(paging, size=min(size, _LARGEST_READ)))
        yield from (each for each in part.items.items() if keep is None or keep(each[1]))
        if not part.next_token:
            return
        paging, size = attrs.evolve(paging, next_token=part.next_token), 4 * size


def in_order(
    call: Call,
    values: Iterable[T],
    name: Callable[[T], str],
    scope: Callable[[T], str] = lambda _: "",
) -> Iterator[tuple[str, T]]:
    """Yield entries for `page` from a list that is short enough to hold."""
    prefix, reverse = call.text("prefix"), call.flag("reverse")
    start = unquote(call.text("next_token"))
    named = {f"{scope(e)}.{name(e)}": e for e in values if name(e).startswith(prefix)}
    for token in sorted(named, reverse=reverse):
        if not start or (token <= start if reverse else token >= start):
            yield token, named[token]
