"""The pages under `/ui`: when each is drawn, and how long it waits for its slow parts."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import TypeVar

from ..report.cluster import front_page
from ..report.drafts import Draft, Starts, Visit, frame, served_policy
from ..report.jobs import job_page, jobs_page
from ..report.links import Links
from ..report.nodes import node_page, nodes_page
from ..report.output import LINES, last_lines
from ..report.queues import queue_page, queues_page
from ..structs import Conflict, NotFound, TimedOut
from .calls import Call, HttpError
from .long_polls import long_poll
from .replies import Reply
from .runtime import Runtime

T = TypeVar("T")
Drafter = Callable[[Visit], Draft]
PATHS: dict[str, Drafter] = {
    "/ui": front_page,
    "/ui/": front_page,
    "/ui/jobs": jobs_page,
    "/ui/jobs/{id:path}": job_page,
    "/ui/nodes": nodes_page,
    "/ui/nodes/{id:path}": node_page,
    "/ui/queues": queues_page,
    "/ui/queues/{id:path}": queue_page,
}
_LISTS: dict[Drafter, Drafter] = {
    job_page: jobs_page,
    node_page: nodes_page,
    queue_page: queues_page,
}
_CHOICES = ("q", "state", "page", "in", "period", "namespace", "alloc", "task")
_REDRAWN_AFTER = 60
"""Seconds after which a follower gets the page though nothing has changed, as its times have."""
_USUAL_PATIENCE, _MOST_PATIENCE, _GRACE = 0.25, 10, 2
"""Seconds from the start of drawing until a page goes without its slow parts."""


class Pages:
    """One server's pages. One is read at a time, so reloads cannot take all the threads."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._drawing, self._estimating = asyncio.Lock(), asyncio.Lock()
        self._slow_index = 0
        """The index at which the last estimate was too slow for the usual patience, if it was."""

    def endpoints(self) -> Iterator[tuple[str, Callable[[Call], Awaitable[Reply]]]]:
        return ((path, partial(self._reply, drafter)) for path, drafter in PATHS.items())

    async def _reply(self, drafter: Drafter, call: Call) -> Reply:
        asked = call.number("patience")
        if (seen := call.number("index")) is not None:
            await self._change_after(call, seen)
        started = monotonic()
        draft, status = await self._in_turn(call, partial(_draft, drafter, call))
        deadline = started + (_USUAL_PATIENCE if asked is None else min(asked, _MOST_PATIENCE))
        starts, output = await asyncio.gather(
            self._starts(call, draft, deadline, bool(asked)),
            self._output(call, draft, deadline),
        )
        html = await self._in_turn(call, partial(draft.html, starts, output))
        headers = {
            "Content-Security-Policy": served_policy(),
            "Cross-Origin-Opener-Policy": "same-origin",
            "Cache-Control": "no-store",
            "X-Steppe-Seconds": f"{monotonic() - started:.3f}",
        }
        return Reply(html.encode(), "text/html; charset=utf-8", status, headers)

    async def _change_after(self, call: Call, index: int) -> None:
        look = partial(call.cluster.wait_for_change, index, timeout=0)
        with suppress(TimedOut):
            await long_poll(self._runtime, call, look, monotonic() + _REDRAWN_AFTER)

    async def _in_turn(self, call: Call, work: Callable[[], T]) -> T:
        async with self._drawing:
            if call.abandoned:
                raise HttpError("the request was given up")
            return await self._runtime.work(work)

    async def _starts(self, call: Call, draft: Draft, deadline: float, is_patient: bool) -> Starts:
        """Get the expected starts that are known by a deadline.

        After a slow estimate, only a patient request begins another.
        """
        if not draft.waiting:
            return {}
        index, left = draft.values["index"], deadline - monotonic()
        is_slow = self._slow_index not in (0, index) or self._estimating.locked()
        if left <= 0 or (is_slow and not is_patient):
            return dict.fromkeys(draft.waiting)
        estimate = partial(call.cluster.expected_starts, draft.waiting, timeout=left)
        starts, started = dict.fromkeys(draft.waiting), monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(left + _GRACE * is_patient), self._estimating:
                starts = await self._runtime.work(estimate)
        if monotonic() - started >= min(left, _USUAL_PATIENCE):
            self._slow_index = index
        elif index != self._slow_index:  # else it was only remembered
            self._slow_index = 0
        return {k: None if e and e.gave_up and not is_patient else e for k, e in starts.items()}

    async def _output(self, call: Call, draft: Draft, deadline: float) -> dict[str, str] | None:
        """Get a task's last lines by a deadline, or else the `problem`."""
        if draft.source is None:
            return {}
        (alloc, task), output = draft.source, {}
        read = partial(call.cluster.read_log, alloc.id, task, tail=LINES, timeout=0)
        try:
            for stream in ("stdout", "stderr"):
                look = partial(read, stderr=stream == "stderr")
                chunk = await long_poll(self._runtime, call, look, deadline)
                output[stream] = last_lines(chunk.data)
        except TimedOut as silence:
            return {"problem": str(silence)} if call.number("patience") else None
        except (Conflict, NotFound) as error:
            return {"problem": str(error)}
        return output


def _draft(drafter: Drafter, call: Call) -> tuple[Draft, int]:
    """Read a page from one view of the store, and give it with its status."""
    query = {name: call.text(name) for name in _CHOICES if call.text(name)}
    links, name = Links.seen_from(call.raw_path.decode("latin-1"), query), call.names.get("id", "")
    drafter = drafter if name else _LISTS.get(drafter, drafter)
    with call.cluster.reading() as view:
        try:
            return drafter(Visit(view, links, name)), 200
        except NotFound as error:
            return Draft("missing.html", frame(view, links) | {"problem": str(error)}), 404
