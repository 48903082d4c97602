"""The addresses of the pages. All are relative, as a proxy may add a prefix to the path."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, urlencode

from ..control.values import JobKey


class Links(NamedTuple):
    """Links from one page to the others."""

    home: str
    """The way to `/ui/`."""
    query: Mapping[str, str]
    """What chooses this page's rows."""

    @classmethod
    def seen_from(cls, raw_path: str, query: Mapping[str, str]) -> "Links":
        """Make those of a page, given its path as the browser sent it."""
        depth = raw_path.count("/") - 2
        return cls("ui/" if depth < 0 else "../" * depth or "./", query)

    def list(self, noun: str, **query: str) -> str:
        """Link to the list of `jobs`, `nodes` or `queues`."""
        return self.home + noun + (f"?{urlencode(query)}" if query else "")

    def job(self, key: JobKey) -> str:
        return self._one("jobs", f"{key[1]}@{key[0]}")

    def node(self, node_id: str) -> str:
        return self._one("nodes", node_id)

    def queue(self, name: str) -> str:
        return self._one("queues", name)

    def here(self, **changes: object) -> str:
        """Link to this page with other parameters. A list starts again at its first page."""
        query = {**self.query, "page": "", **changes}
        return "?" + urlencode({name: value for name, value in query.items() if value})

    def _one(self, noun: str, name: str) -> str:
        """Some proxies refuse an escaped slash, so only those are that a browser would act on."""
        is_plain = {"", ".", ".."}.isdisjoint(name.split("/"))
        return f"{self.home}{noun}/{quote(name, safe='@/' if is_plain else '@')}"
