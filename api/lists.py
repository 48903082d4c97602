"""Lists: `prefix`, `filter`, `reverse` and pages, and the lists that may be long."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cache, partial
from itertools import islice, takewhile
from typing import Any, TypeVar
from urllib.parse import quote, unquote

import attrs
import orjson

from ..control import Cluster
from ..control.api_json import listing_json
from ..control.values import JobListing, Page, Paging
from ..devices.handover import handover_json
from ..structs import ActorRole, Allocation, Node
from ..structs.codec.nomad_json import OPTIONAL_IN_JOB, write
from ..structs.nomad import api_allocs
from ..structs.nomad.api_allocs import Json, alloc_json, alloc_stub, eval_json
from ..structs.nomad.api_nodes import node_json, node_stub
from .calls import Call, HttpError, LongList
from .filters import compile_filter

T = TypeVar("T")
_FIRST_READ, _LARGEST_READ = 500, 32_000
"""Of a stored list. Each further read is larger, as each runs its query again."""


def page(
    call: Call,
    entries: Iterable[tuple[Any, T]],
    shape: Callable[[T], Any],
    whole: Callable[[T], Mapping[str, Any]] | None = None,
    optional: Collection[str] = (),
) -> list[Any]:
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


# The parameters that these lists take, beside those of every list.
JOB_OPTIONS = ("meta",)
ALLOC_OPTIONS = ("resources", "task_states")
NODE_OPTIONS = ("resources", "os")


def jobs(call: Call, cluster: Cluster, pool: str | None = None) -> list[Json]:
    """Give a page of the jobs, or of those in one node pool."""
    with_meta = call.flag("meta")

    def stub(each: JobListing) -> Json:
        return listing_json(each) | ({"Meta": each.job.meta or None} if with_meta else {})

    entries = stored(call, cluster.job_page, lambda each: pool in (None, each.job.node_pool))
    return page(call, entries, stub, lambda each: write(each.job), OPTIONAL_IN_JOB)


def whole_allocations(cluster: Cluster) -> Callable[[Allocation], Json]:
    """Make the writer for one reply. It writes each job version, and reads each node, only once."""
    find_node = cache(cluster.find_node)
    written: dict[tuple[Any, ...], Json] = {}

    def shape(alloc: Allocation) -> Json:
        if (key := (*alloc.job.key, alloc.job.job_modify_index)) not in written:
            written[key] = write(alloc.job)
        return alloc_json(alloc, written[key]) | handover_json(alloc, find_node(alloc.node_id))

    return shape


def allocations(
    call: Call,
    cluster: Cluster,
    namespace: str = "",
    keep: Callable[[Allocation], bool] | None = None,
    **equal: str,
) -> list[Json]:
    """Give a page of the allocations that match."""
    with_resources, with_states = call.flag("resources"), call.flag("task_states", True)

    def stub(alloc: Allocation) -> Json:
        plain = alloc_stub(alloc)
        if with_resources:
            plain["AllocatedResources"] = api_allocs.granted_json(alloc)
        if not with_states:
            plain["TaskStates"] = None
        return plain

    entries = stored(call, partial(cluster.allocation_page, **equal), keep, namespace)
    return page(call, entries, stub, whole_allocations(cluster), api_allocs.OPTIONAL_IN_ALLOC)


def node_allocations(call: Call, cluster: Cluster, node_id: str) -> list[Any]:
    """Give a page of a node's allocations, whole. Only those that have changed are written anew."""
    node, whole = cluster.find_node(node_id), whole_allocations(cluster)
    if call.cluster.actor.role is ActorRole.USER:  # who sees outlines, and so nothing that was kept
        shown = stored(call, partial(cluster.allocation_page, node_id=node_id), namespace="*")
        return page(call, shown, whole, optional=api_allocs.OPTIONAL_IN_ALLOC)
    options = orjson.OPT_INDENT_2 if call.flag("pretty") else 0
    terms = node and node.modify_index, options  # the hand-over depends on the node

    def record(entry: tuple[str, int]) -> Json:
        return whole(cluster.allocation(entry[0]))

    def text(entry: tuple[str, int]) -> orjson.Fragment:
        if known := call.written.get((entry, terms)):
            return known
        # The copy is only as large as its text, which orjson's own buffer is not.
        written = bytes(memoryview(orjson.dumps(record(entry), option=options)))
        return call.written.add((entry, terms), orjson.Fragment(written), len(written))

    entries = stored(call, partial(cluster.allocation_index_page, node_id=node_id))
    return page(call, entries, text, record, api_allocs.OPTIONAL_IN_ALLOC)


def evaluations(call: Call, cluster: Cluster, **equal: str | None) -> list[Json]:
    """Give a page of the evaluations that match."""
    entries = stored(call, partial(cluster.evaluation_page, **equal))
    return page(call, entries, eval_json, optional=api_allocs.OPTIONAL_IN_EVAL)


def nodes(call: Call, cluster: Cluster, pool: str | None = None) -> list[Json]:
    """Give a page of the nodes, or of those in one pool."""
    with_resources, with_os = call.flag("resources"), call.flag("os")

    def stub(node: Node) -> Json:
        plain = node_stub(node)
        if with_resources:
            whole = node_json(node)
            plain |= {name: whole[name] for name in ("NodeResources", "ReservedResources")}
        if with_os:
            plain["Attributes"] = {"os.name": node.attributes.get("os.name", "")}
        return plain

    return page(call, stored(call, partial(cluster.node_page, pool=pool)), stub, node_json)
