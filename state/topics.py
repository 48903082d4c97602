"""What a change is about, so that only those are woken who wait for that."""

from collections.abc import Iterable
from typing import NamedTuple

from .db.changes import Keys, keys_after
from .view import LATEST_KEYS, NODE_ALLOCATIONS, View

Topic = tuple[str, str]
"""A kind of the change log, with a key or with "" for any."""


class CommitNews(NamedTuple):
    """What one of this process's commits has changed, in the operations after `since`."""

    since: int
    last_index: int
    topics: set[Topic]


def job_topic(key: tuple[str, str], kind: str = "job") -> Topic:
    """Name one job's changes of a kind. A `job` changes with its version, status or outcome."""
    return kind, "/".join(key)


def touched(view: View, since: int) -> set[Topic]:
    """Return the kinds changed after an index, each with "", and three of them by key too.

    Those are `node_allocations` by node, and `job` and `job_summary` as `job_topic` has them.
    """
    news = news_at_hand(view, since)
    return news.topics if news else _topics(keys_after(view.link, since).values())


def news_at_hand(view: View, since: int) -> CommitNews | None:
    """Say what was `touched`, unless that is too much to be known without the store."""
    latest = LATEST_KEYS.entries(view)
    if since < view.index and since + 1 not in latest:
        return None
    logged = (latest[index] for index in range(since + 1, view.index + 1))
    return CommitNews(since, view.index, _topics(logged))


def _topics(logged: Iterable[Keys]) -> set[Topic]:
    topics = set[Topic]()
    for name, keys in (pair for each in logged for pair in each.items()):
        topics.add((kind := name.removeprefix("-"), ""))
        if kind in ("job", "job_summary"):
            topics.update(job_topic(key, kind) for key in keys)
        elif kind == NODE_ALLOCATIONS:
            topics.update((kind, key) for key in keys)
    return topics
