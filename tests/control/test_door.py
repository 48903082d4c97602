"""`Cluster` is the one door: its operations deal only in values, and a view's reads agree."""

import inspect
import subprocess
import sys
from collections import abc
from datetime import datetime, timedelta
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import attrs
import pytest

from steppe.control import Capacity, Cluster, Reader
from steppe.control.doors.operation import LOCAL_ONLY
from steppe.control.values import Paging
from steppe.state.snapshot import Snapshot
from steppe.structs import InvalidInput, Job, StoreError
from support.cluster import job, node, run

PLAIN = {str, int, float, bool, bytes, NoneType, datetime, timedelta}
CONTAINERS = {
    *(list, dict, tuple, set, frozenset, UnionType, Union),
    *(abc.Sequence, abc.Mapping, abc.Iterable, abc.Collection),
}


def members():
    for prefix, kind in (("", Cluster), ("capacity.", Capacity)):
        for name, member in inspect.getmembers(kind):
            if not name.startswith("_") and name != "capacity":
                yield prefix + name, getattr(member, "fget", member)


def strangers(kind, seen, inside=False):
    """The parts of an annotation that are no values. `Any` is free-form JSON, inside another."""
    if kind in PLAIN or get_origin(kind) is Literal or kind is ...:
        return []
    if kind in seen or (kind is Any and inside):
        return []
    origin = get_origin(kind) or kind
    if isinstance(kind, TypeVar):
        parts = kind.__constraints__
    elif origin in CONTAINERS and get_args(kind):
        parts = get_args(kind)
    elif attrs.has(origin) or hasattr(origin, "_fields"):
        seen, parts = {*seen, kind}, [*get_type_hints(origin).values(), *get_args(kind)]
    else:
        return [] if isinstance(kind, type) and issubclass(kind, Enum) else [kind]
    return [each for part in parts for each in strangers(part, seen, inside=True)]


def faults(method):
    """A read that is shared with the store has a snapshot in the place of `self`."""
    names = [*inspect.signature(method).parameters][not inspect.ismethod(method) :]
    hints = get_type_hints(inspect.unwrap(method))
    return [each for name in (*names, "return") for each in strangers(hints.get(name, Any), ())]


def test_exactly_the_local_members_deal_in_anything_but_values():
    found = {name: own for name, member in members() if (own := faults(member))}
    assert {name: found[name] for name in found.keys() - LOCAL_ONLY.keys()} == {}
    assert LOCAL_ONLY.keys() - found.keys() == {"close"}


@pytest.mark.parametrize(
    "kind", [Snapshot, list[Snapshot], abc.Callable[[], Job], Any, dict, object]
)
def test_the_walk_knows_what_is_no_value(kind):
    assert strangers(kind, ())


def test_every_member_says_what_it_does():
    assert [name for name, member in members() if not member.__doc__] == []


def test_a_view_sees_no_later_write_and_ends_with_its_block(connect):
    cluster = connect()
    cluster.register_nodes([node("a")])
    run(cluster, job("web", cpu=9000))
    with cluster.reading() as view:
        cluster.register_nodes([node("big", cpu=16000)])
        run(cluster, job("db"))
        assert ([each.id for each in view.jobs()], view.allocations()) == (["web"], [])
        assert view.explain("web").group("main").unplaced == 1
        assert view.index < cluster.index
    for read in (view.jobs, view.capacity.status):
        with pytest.raises(StoreError, match="only inside"):
            read()


def test_a_view_inside_a_batch_sees_its_writes(cluster):
    with cluster.batch(), cluster.reading() as view:
        cluster.submit(job("web"))
        assert view.job("web").version == 0


@pytest.mark.sqlite
def test_a_reader_loads_no_scheduler(tmp_path):
    Cluster.open(path := tmp_path / "s.db").close()
    with Reader.open(path) as reader:
        assert reader.jobs() == []
    script = "import sys; from steppe.control import Reader; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"steppe.state", "steppe.scheduler"} & {*loaded} == {"steppe.state"}


@pytest.mark.parametrize("reverse", [False, True])
def test_pages_cover_a_list_once(cluster, reverse):
    cluster.register_nodes([node("a")])
    run(cluster, job("web", 5, cpu=100))
    paging, pages = Paging(size=2, reverse=reverse), []
    while not pages or paging.next_token:
        page = cluster.allocation_page(paging, job_id="web")
        pages.append([*page.items.values()])
        paging = attrs.evolve(paging, next_token=page.next_token)
    whole = cluster.allocations("web")[:: -1 if reverse else 1]
    assert pages == [whole[:2], whole[2:4], whole[4:]]


@pytest.mark.parametrize("paging", [Paging(size=0), Paging(next_token="web")])
def test_a_page_that_cannot_be_is_refused(cluster, paging):
    with pytest.raises(InvalidInput, match="the page"):
        cluster.evaluation_page(paging)


def test_tracking_tells_what_a_batch_did(cluster):
    cluster.register_nodes([node("a", cpu=16000), node("b", cpu=16000)])
    cluster.set_node_eligibility("b", False)
    run(cluster, job("web", 12, type="batch"))
    with cluster.tracking() as effects:
        cluster.set_node_eligibility("b", True)
        cluster.set_node_status("a", "down")
        cluster.settle()
        done = effects()
    changes = done.allocations["default", "web"]
    assert [(each.what, each.node_names) for each in changes] == [
        ("lost", ["a"] * 12),
        ("placed", ["b"] * 12),
    ]
    assert [each.index for each in changes[1].first] == [*range(10)]
    assert [(each.before.ready, each.after.ready) for each in done.nodes] == [
        (True, False),
        (False, True),
    ]
    assert (done.unreported, done.index) == (12, cluster.index)
