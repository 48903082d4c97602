"""Values are frozen, and come back from msgpack as they went in."""

import copy
import pickle
from datetime import UTC, datetime, timedelta

import attrs
import pytest

from steppe import mock, structs
from steppe.structs import HostVolume, NodePlugin, NodePool, PlacementMetrics, SchedulerConfig
from steppe.structs.codec.packing import pack, unpack, unpack_plain
from steppe.structs.syntax.duration import format_duration, parse_duration

NOW = datetime(2030, 1, 2, 3, 4, 5, 678, tzinfo=UTC)
FAILED = {"web": PlacementMetrics(resources_exhausted={"web": {"cpu": 500}})}
VALUES = {
    "service": mock.with_task(mock.job(submit_time=NOW), config={"a": [1, {"b": None}, 2.5]}),
    "system": mock.system_job(),
    "node": mock.draining_node(
        devices=[mock.gpus(2)],
        csi_plugins={"ebs": NodePlugin(topology={"zone": "a"})},
        heartbeat_ttl=timedelta(seconds=1.5),
    ),
    "allocation": mock.alloc(create_time=NOW, waits_for=("other",)),
    "evaluation": mock.evaluation(mock.job(), wait_until=NOW, failed=FAILED),
    "csi": mock.csi_volume("ebs", topologies=[{"zone": "a"}]),
    "host": HostVolume(name="data", node_id="n"),
    "pool": NodePool(name="gpu", algorithm="spread", memory_oversubscription=False),
    "config": SchedulerConfig(preempt_system=False),
}
each_value = pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)


@each_value
def test_msgpack_round_trip(value):
    back = unpack(pack(value), type(value))
    assert (back, hash(back)) == (value, hash(value))


@each_value
def test_copy_and_pickle(value):
    assert copy.deepcopy(value) == pickle.loads(pickle.dumps(value)) == value


def test_msgpack_has_named_keys_and_no_defaults():
    assert unpack_plain(pack(NodePool(name="gpu"))) == {"name": "gpu"}


def test_every_public_value_is_frozen():
    kinds = [each for name in structs.__all__ if attrs.has(each := getattr(structs, name))]
    assert len(kinds) > 40
    for kind in kinds:
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            setattr(object.__new__(kind), attrs.fields(kind)[0].name, None)


@pytest.mark.parametrize(
    "change",
    [
        lambda job: job.meta.update(a="b"),
        lambda job: job.groups[0].tasks[0].config["a"].append(1),
        lambda job: job.groups[0].tasks[0].config["a"][1].clear(),
    ],
)
def test_containers_are_frozen_at_every_depth(change):
    for job in (VALUES["service"], unpack(pack(VALUES["service"]), structs.Job)):
        with pytest.raises(TypeError, match="frozen"):
            change(job)


def test_value_keeps_its_own_copy_of_what_it_is_given():
    meta, datacenters = {"a": "b"}, ["dc1"]
    job = mock.job(meta=meta, datacenters=datacenters)
    meta.clear()
    datacenters.clear()
    assert (job.meta, job.datacenters) == ({"a": "b"}, ("dc1",))


def test_string_is_no_sequence():
    with pytest.raises(TypeError, match="sequence"):
        mock.job(datacenters="dc1")


@pytest.mark.parametrize(
    ("fields", "same"),
    [
        ({"name": "other", "cpu": 1}, True),
        ({"meta": {"unique.serial": "7"}}, True),
        ({"meta": {"rack": "7"}}, False),
        ({"attributes": {}}, False),
        ({"datacenter": "dc2"}, False),
        ({"pool": "gpu"}, False),
        ({"node_class": ""}, False),
        ({"devices": [mock.gpus()]}, False),
    ],
)
def test_computed_class(fields, same):
    other = mock.node(**{"meta": {}} | fields)
    assert (other.computed_class == mock.node(meta={}).computed_class) is same


@pytest.mark.parametrize(
    ("text", "seconds", "written"),
    [
        ("0", 0, "0s"),
        ("90s", 90, "1m30s"),
        ("1.5h", 5400, "1h30m"),
        ("1h15m2s", 4502, "1h15m2s"),
        ("500ms", 0.5, "0.5s"),
        ("250us", 0.00025, "0.00025s"),
        ("-48h", -172800, "-48h"),
    ],
)
def test_duration(text, seconds, written):
    span = parse_duration(text)
    assert (span.total_seconds(), format_duration(span)) == (seconds, written)
    assert parse_duration(written) == span


@pytest.mark.parametrize("text", ["", "30", "1d", "1 s", "s", "1s-", "9" * 20 + "h"])
def test_bad_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)
