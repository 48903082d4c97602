"""Asking for one thing that may be missing, or for a part of a long list."""

from collections.abc import Callable, Mapping
from typing import Generic, ParamSpec, TypeVar

import attrs

from ...structs import NotFound

P = ParamSpec("P")
T = TypeVar("T")


def maybe(read: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T | None:
    """Call a read of one thing, and return None where it raises NotFound."""
    try:
        return read(*arguments, **options)
    except NotFound:
        return None


@attrs.frozen(kw_only=True)
class Paging:
    """Which part of a long list is wanted. `prefix` is of IDs, and the namespace `*` means all."""

    namespace: str = "default"
    """The one to list, or `*` for all."""
    prefix: str = ""
    """What the IDs must start with."""
    reverse: bool = False
    """Whether to start from the end of the list."""
    next_token: str = ""
    """That of the page before, or empty for the first."""
    size: int | None = None
    """The most items in the page, or None for all."""


@attrs.frozen(kw_only=True)
class Page(Generic[T]):
    """A part of a long list. Each item is under the token with which a page would start at it."""

    items: Mapping[str, T]
    """In the order of the list, each under its token."""
    next_token: str
    """Empty on the last page."""
