"""The part of `format_6.upgrade` that fills the ledger from the allocations that have ended."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgpack

from ..link import Link, Row

_WEEK, _EPOCH = 7 * 86_400_000_000, datetime(1970, 1, 1, tzinfo=UTC)
_COLUMNS = """spec, id, name, task_group, node_id, desired_status, client_status, create_time,
    modify_time, resources, body"""
Plain = dict[str, Any]


def ledger_rows(link: Link, version: Callable[[bytes], Plain]) -> Iterator[list[Row]]:
    """Yield each allocation's rows, from the first state in which it was not live.

    The change log's copies count too, so those that were collected in the last day are there.
    """
    seen = set[str]()
    for table in ("past_allocs", "allocs"):
        query = f"SELECT {_COLUMNS} FROM {table} WHERE phase > 0 ORDER BY modify_index"
        for spec, *row in link.sql(query):
            if row[0] not in seen:
                seen.add(row[0])
                yield [*_rows_of(version(spec), row)]


def _rows_of(job: Plain, row: Sequence[Any]) -> Iterator[Row]:
    alloc_id, name, group, node_id, desired, client, start, end, resources, body = row
    tasks, end = [*msgpack.unpackb(resources).get("tasks", {}).values()], max(start, end)
    gpus = [each for task in tasks for each in task.get("devices", ()) if each["type"] == "gpu"]
    models = Counter[str]()
    for each in gpus:
        models[each["name"]] += each.get("millicores", 1000) * len(each["ids"])
    cards = sum(len(each["ids"]) for each in gpus)
    ending = _ending(desired, client, msgpack.unpackb(body, strict_map_key=False))
    names = name, group, node_id, job["id"], job["create_index"]
    details = msgpack.packb([*names, cards, *_terms(job, group, start), *ending])
    pinned = sum(task.get("cpu", 0) for task in tasks if task.get("cores"))
    cpu = pinned + _peak([task for task in tasks if not task.get("cores")], "cpu")
    memory, is_first = _peak(tasks, "memory"), 1
    owner = job.get("queue", ""), job.get("namespace", "default"), ""
    for model, millicores in models.most_common() or [("", 0)]:
        key = end // _WEEK, *owner, model, end, start, alloc_id
        yield (*key, cpu, memory, millicores, is_first, details)
        cpu = memory = is_first = 0


def _peak(tasks: Sequence[Plain], amount: str) -> int:
    sums = Counter[str]()
    for task in tasks:
        sums[task.get("stage", "main")] += task.get(amount, 0)
    return max(sums["sidecar"] + max(sums["init"], sums["main"]), sums["cleanup"])


def _terms(job: Plain, group: str, start: int) -> tuple[Any, ...]:
    kind, submitted = job.get("type", "service"), job.get("submit_time")
    if submitted:
        start = (submitted.to_datetime() - _EPOCH) // timedelta(microseconds=1)
    evictable = job.get("preemptible", not job.get("queue") or kind in ("batch", "sysbatch"))
    tasks = (task for each in job["groups"] if each["name"] == group for task in each["tasks"])
    requests = (each for task in tasks for each in task.get("resources", {}).get("devices", ()))
    any_model = not any(each.get("constraints") or each["name"].count("/") > 1 for each in requests)
    place = job.get("node_pool", "default"), job.get("priority", 50), job.get("gang") is not None
    return start, kind, *place, evictable, job.get("max_runtime"), any_model


def _ending(desired: str, client: str, body: Plain) -> tuple[str, str]:
    """Return the outcome, and what cut it short."""
    is_own_end = not body.get("interrupted")
    if client == "lost":
        return "failed", "lost"
    if client == "complete" and is_own_end:
        return "succeeded", ""
    if body.get("overran") or (client == "failed" and is_own_end):
        return "failed", ""
    if desired == "stop":
        return "cancelled", "moved" if body.get("migrate") or body.get("drained") else "stopped"
    return "cancelled", "evicted" if desired == "evict" else ""
