"""A job's allocations as columns, which each database joins into texts of its own."""

import pytest

from steppe import mock
from steppe.state.tables.alloc_columns import MARKED, TERMINAL, alloc_columns
from steppe.state.tables.rows import HEALTHY


@pytest.fixture
def store():
    with mock.Harness() as harness:
        yield harness.state


def columns_of(store, *each_fields):
    store.upsert_nodes([mock.node(id="n"), mock.node(id="größe")])
    job = store.upsert_job(mock.job(id="a.b,c"))
    usual = {"job": job, "name": "a.b,c.web[0]", "node_id": "n"}
    store.upsert_allocs([mock.alloc(**usual | fields) for fields in each_fields])
    with store._engine.snapshot() as snapshot:
        return alloc_columns(snapshot, job, "a.b,c.")


def test_its_fields_are_in_step(store):
    found = columns_of(
        store,
        {"client_status": "complete"},
        {"name": "a.b,c.web[1]", "node_id": "größe", "healthy": True},
        {"name": "a.b,c.web[12]", "migrate": True, "node_id": "gone"},
        {"client_status": "unknown"},
    )
    assert [each[1:] for each in sorted(zip(*found, strict=True))] == [
        (TERMINAL, "web[0]", 0),
        (HEALTHY, "web[1]", 1),
        (MARKED, "web[12]", -1),
        (MARKED, "web[0]", 0),
    ]


@pytest.mark.parametrize("odd", [{"name": "a.b,c.web[1]\na.b,c.web[2]"}, {"name": "other.web[1]"}])
def test_there_is_none_if_they_might_not_be(store, odd):
    assert columns_of(store, {}, odd) is None


def test_they_are_empty_for_a_job_without_allocations(store):
    assert [len(each) for each in columns_of(store)] == [0, 0, 0, 0]
