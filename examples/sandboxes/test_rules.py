"""The service's rules, against the real scheduler. Run them with `pytest examples/sandboxes`."""

from collections.abc import Iterator

import pytest

from steppe import mock
from steppe.structs import Job, nodes_from_entries

from .rules import Order, image_locality, job_for

SIZE = {"cpu": 4000, "memory": 8192, "disk": 50_000}
NODES = nodes_from_entries(
    [{"name": "cold", **SIZE}, {"name": "warm", "meta": {"images": "node:22 python:3"}, **SIZE}]
)


@pytest.fixture
def harness() -> Iterator[mock.Harness]:
    with mock.Harness(scorers=[image_locality]) as harness:
        harness.state.upsert_nodes(NODES)
        yield harness


def sandbox(name: str, tenant: str, image: str = "python:3") -> Job:
    return job_for(name, Order(tenant=tenant, image=image))


def nodes_of(harness: mock.Harness, job: Job) -> list[str]:
    job = harness.submit(job)
    harness.settle()
    return [each.node_name for each in harness.allocs(job)]


def test_only_a_node_with_the_image_scores() -> None:
    (score,) = image_locality(mock.query(sandbox("one", "a"), NODES))
    assert score.values == [0, 1]


def test_a_sandbox_goes_where_its_image_is(harness: mock.Harness) -> None:
    assert nodes_of(harness, sandbox("one", "a")) == ["warm"]


def test_tenants_share_no_node_even_for_an_image(harness: mock.Harness) -> None:
    orders = ("one", "a"), ("two", "b"), ("three", "a"), ("four", "c")
    found = [nodes_of(harness, sandbox(name, tenant)) for name, tenant in orders]
    assert found == [["warm"], ["cold"], ["warm"], []]
