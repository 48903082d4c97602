"""Finding what answers a path."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import chain
from typing import Generic, NamedTuple, TypeVar

E = TypeVar("E")


class Path(NamedTuple, Generic[E]):
    """A path as it was declared, with its methods and what answers them."""

    template: str
    pattern: re.Pattern[str]
    methods: Collection[str]
    endpoint: E


class Router(Generic[E]):
    """Tries paths in the order of their adding. `{id}` is one segment, and `{id:path}` any text."""

    def __init__(self) -> None:
        self._by_noun: defaultdict[str, list[Path[E]]] = defaultdict(list)

    def __iter__(self) -> Iterator[Path[E]]:
        return chain.from_iterable(self._by_noun.values())

    def add(self, template: str, methods: Collection[str], endpoint: E) -> None:
        """Add a path. One that takes GET takes HEAD too."""
        pattern = re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", template)
        pattern = re.sub(r"\{(\w+):path\}", r"(?P<\1>.*)", pattern)
        methods = (*methods, "HEAD") if "GET" in methods else methods
        path = Path(template, re.compile(pattern), methods, endpoint)
        self._by_noun[_noun(template)].append(path)

    def find(self, method: str, path: str) -> tuple[Path[E] | None, dict[str, str]]:
        """Find a path and the names in it. One without this method is the last resort."""
        other = None
        for each in self._by_noun.get(_noun(path), ()):
            if match := each.pattern.fullmatch(path):
                if method in each.methods:
                    return each, match.groupdict()
                other = other or each
        return other, {}


def _noun(path: str) -> str:
    return path.removeprefix("/v1/").partition("/")[0]
