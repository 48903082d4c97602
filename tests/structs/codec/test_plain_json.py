"""Every value of an operation goes to plain JSON, and comes back equal."""

import inspect
import json
import math
import random
from collections import abc
from datetime import UTC, datetime, timedelta, timezone
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

import attrs
import pytest

from steppe import structs
from steppe.control import Capacity, Cluster, JobPlan, Placement
from steppe.control.doors.operation import LOCAL_ONLY
from steppe.control.values import Effects, Page, Paging
from steppe.structs import (
    NEVER,
    Allocation,
    AllowList,
    Commit,
    CSIVolume,
    DeviceRequest,
    Event,
    Explanation,
    Gang,
    HostVolume,
    InvalidInput,
    Job,
    Namespace,
    Node,
    Plan,
    Queue,
    Report,
    TaskState,
    from_json,
    to_json,
)
from steppe.structs.events import KINDS
from steppe.structs.frozen import FrozenDict
from steppe.structs.resources import Usage
from support.cluster import gpus, job, node, planned, run


def is_record(kind):
    return isinstance(kind, type) and (attrs.has(kind) or hasattr(kind, "_fields"))


def records_in(kind, found):
    if is_record(record := get_origin(kind) or kind) and record not in found:
        found[record] = kind
        for each in get_type_hints(record).values():
            records_in(each, found)
    for each in getattr(kind, "__constraints__", get_args(kind)):
        records_in(each, found)


def public_records():
    found = {}
    for owner in (Cluster, Capacity):
        for name, member in inspect.getmembers(owner, inspect.isfunction):
            if name[0] != "_" and not LOCAL_ONLY.keys() & {name, f"capacity.{name}"}:
                for each in get_type_hints(inspect.unwrap(member)).values():
                    records_in(each, found)
    for each in (Effects, *(getattr(structs, name) for name in structs.__all__)):
        records_in(each, found)
    return found


SAMPLES = {
    str: ["", "web", "é\n"],
    int: [0, 1, 2**40],
    bool: [False, True],
    float: [0.0, -0.1, math.inf],
    bytes: [b"", b"\x00\xff"],
    NoneType: [None],
    Any: ["text", 7],
    timedelta: [timedelta(0), timedelta(days=3, microseconds=1), NEVER],
    datetime: [datetime(2030, 1, 31, 1, 2, 3, 4, timezone(timedelta(hours=h))) for h in (0, 2)],
}


def sample(kind, rng, held=None, depth=0):
    """Make a value of a type, with every field set."""
    origin, parts = get_origin(kind) or kind, get_args(kind)

    def inner(part, held=held):
        return sample(part, rng, held, depth + 1)

    count = range(rng.randint(1, 2) if depth < 2 else int(depth < 12))
    if kind in SAMPLES or origin is Literal:
        return rng.choice(parts or SAMPLES[kind])
    if isinstance(kind, TypeVar):
        return inner(held)
    if origin in (Union, UnionType):
        return inner(rng.choice(parts))
    if origin in (dict, abc.Mapping):
        return FrozenDict({inner(parts[0]): inner(parts[1]) for _ in count})
    if origin is tuple:
        return tuple(inner(parts[0]) for _ in count) if ... in parts else tuple(map(inner, parts))
    if origin in (list, abc.Sequence, abc.Collection):
        makers = {list: [list], abc.Sequence: [list, tuple], abc.Collection: [frozenset]}
        return rng.choice(makers[origin])(inner(parts[0]) for _ in count)
    if kind is Event:
        name = rng.choice([*KINDS])
        return Event(kind=name, key="key", value=inner(KINDS[name]), deleted=inner(bool))
    if issubclass(origin, Enum):
        return rng.choice([*origin])
    names, types = (
        getattr(origin, "_fields", 0) or attrs.fields_dict(origin),
        get_type_hints(origin),
    )
    return origin(**{name: inner(types[name], *parts) for name in names})


def back(kind, value):
    return from_json(kind, json.loads(json.dumps(to_json(value), allow_nan=False)))


RECORDS = public_records()


def test_the_walk_finds_the_values():
    assert RECORDS.keys() >= {Job, Commit, Event, Page, Paging, Usage, JobPlan, Placement}


@pytest.mark.parametrize("kind", RECORDS.values(), ids=[each.__name__ for each in RECORDS])
def test_every_value_comes_back_equal(kind):
    for seed in range(3):
        value = sample(kind, random.Random(seed))
        assert back(kind, value) == value


def test_what_a_cluster_gives_comes_back_equal(cluster):
    cluster.register_nodes([node("a", devices=gpus(1, attributes={"memory": "16 GiB"}))])
    cluster.apply_queues([Queue(name="team")])
    part = [DeviceRequest("gpu", memory=1024)]
    with cluster.tracking() as effects:
        placement = cluster.place(job("web", devices=part, config={"args": [1, {"a": None}]}))
        run(cluster, job("big", cpu=9000), job("gang", 9, queue="team", gang=Gang(grace=NEVER)))
        cluster.report([Report(placement.allocations[0].id, "running", healthy=True)])
        done = effects()
    for kind, value in [
        (Placement, placement),
        (Placement, cluster.place(job("huge", cpu=9000))),
        (Effects, done),
        (JobPlan, cluster.plan(job("web", 2))),
        (Plan, planned(cluster, job("db"))),
        (Explanation, cluster.explain("big", node="a")),
        (Explanation, cluster.explain("gang")),
        (list[Commit], cluster.commits()),
        (list[Node], cluster.nodes()),
        (Page[Allocation], cluster.allocation_page(Paging())),
        (dict[str, Usage], cluster.usage_by_node([cluster.node("a").id])),
        (Job | None, cluster.find_job("absent")),
    ]:
        assert back(kind, value) == value


def test_the_form_is_plain():
    state = TaskState(started_at=datetime(2030, 1, 31, 12, tzinfo=UTC))
    plain = to_json(Report("id", "running", task_states={"app": state}))
    assert (plain["status"], type(plain["status"])) == ("running", str)
    assert plain["task_states"]["app"]["started_at"] == "2030-01-31T12:00:00+00:00"
    assert to_json([timedelta(minutes=1), timedelta(milliseconds=5), b"hi"]) == [60, 0.005, "aGk="]


def test_a_job_that_names_no_pool_still_gets_its_namespaces(cluster):
    cluster.register_nodes([node("a", pool="gpu")])
    cluster.apply_namespace(Namespace(name="ml", node_pools=AllowList(default="gpu")))
    assert cluster.submit(back(Job, job("web", namespace="ml"))).job.node_pool == "gpu"


@pytest.mark.parametrize(
    ("kind", "plain", "fault"),
    [
        (Job, [], "must be an object, got a list"),
        (Job, {"priorty": 1}, 'priorty: unknown field; did you mean "priority"?'),
        (Job, {"groups": [{"count": "2"}]}, 'groups[0].count: must be a whole number, got "2"'),
        (Job, {"type": "servce"}, "type: must be one of service, batch, system, sysbatch"),
        (Job, {"meta": {"a": 1}}, 'meta["a"]: must be a string, got 1'),
        (Job, {"id": None}, "id: must be a string, got null"),
        (Job, {"max_runtime": "1h"}, 'max_runtime: must be a number of seconds, got "1h"'),
        (Job, {"max_runtime": 1e300}, "max_runtime: must be a number of seconds"),
        (Job, {"submit_time": "2030-01-31T12:00"}, "submit_time: must be a time with a zone"),
        (Job, {"payload": "!"}, "payload: must be text in base64"),
        (list[Report], [{"status": "running"}], "[0].alloc_id: is required"),
        (Event, {"kind": "jobs", "key": "", "value": {}}, "kind: must be one of namespace"),
        (Event, {"kind": "job", "key": "", "value": {"stop": 1}}, "value.stop: must be true or"),
        (CSIVolume | HostVolume, {"name": "a", "node_id": 1}, "node_id: must be a string"),
        (tuple[str, int], ["a"], "must have 2 items, got 1"),
    ],
)
def test_bad_json_is_refused_with_its_path(kind, plain, fault):
    with pytest.raises(InvalidInput, match="the JSON for") as refused:
        from_json(kind, plain)
    assert [str(each)[: len(fault)] for each in refused.value.faults] == [fault]


def test_every_fault_is_listed_up_to_a_bound():
    for count, listed in ((3, 3), (5000, 101)):
        with pytest.raises(InvalidInput, match=r"list\[Job\]") as refused:
            from_json(list[Job], [{"id": 1}] * count)
        assert len(refused.value.faults) == listed


def test_what_is_no_value_is_refused(cluster):
    with pytest.raises(TypeError, match="Cluster has no JSON form"):
        to_json([cluster])
    for kind in (Cluster, list, "Job", Page):
        with pytest.raises(TypeError, match=r"\[(Allocation|Job)\]"):
            from_json(kind, {})
