from datetime import timedelta

import pytest

from steppe.structs import (
    CapacityConfig,
    CapacityRequest,
    Constraint,
    InvalidInput,
    Resources,
    SteppeError,
)
from support.capacity import array, shape


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, "exactly one of slot_count and node_count"),
        ({"slot_count": 1, "node_count": 1}, "exactly one of slot_count and node_count"),
        ({"slot_count": 0}, "slot_count"),
        ({"node_count": -1}, "node_count"),
        ({"slot_count": 10**9}, "100,000"),
        ({"slot_count": "3"}, "slot_count"),
        ({"slot_count": 1, "id": ""}, "id"),
        ({"slot_count": 1, "slot": Resources(cpu=-1)}, "slot.cpu"),
        ({"slot_count": 1, "constraints": [Constraint("", "distinct_hosts", "")]}, "node_count"),
        ({"slot_count": 1, "alternatives": [[Constraint("${meta.a}", "~", "")]]}, "alternatives"),
    ],
)
def test_a_bad_request_is_refused_and_changes_nothing(f, fields, words):
    index = f.cluster.index
    with pytest.raises(SteppeError, match=words):
        f.capacity.allocate(CapacityRequest(**{"id": "r", **fields}))
    assert f.cluster.index == index


def test_bad_arrays_are_refused_whole_with_every_fault(cloud):
    arrays = [
        array("good"),
        array("a", shape("s", 4, float("nan")), min_count=3, max_count=2),
        array("a", boot_timeout=timedelta(0), node={"meta": {"capacity.array": "b"}}),
    ]
    with pytest.raises(InvalidInput) as caught:
        cloud.has(*arrays)
    assert sorted(path for path, _ in caught.value.faults) == [
        "arrays[1].min_count",
        "arrays[1].shapes[0].price",
        "arrays[2]",
        "arrays[2].boot_timeout",
        "arrays[2].node.meta",
    ]
    assert cloud.capacity.config() == CapacityConfig()
