"""The change log is bounded in bytes as well as in time. Here the bound is 1 MB."""

import random
from datetime import timedelta

import pytest
import sqlalchemy as sa

from steppe.state.db import schema
from steppe.state.tables import garbage
from steppe.structs import Conflict
from support.cluster import job, node, run

BOUND, EACH = 1_000_000, 50_000


@pytest.fixture(autouse=True)
def _bound(monkeypatch):
    monkeypatch.setattr(garbage, "MOST_BYTES", BOUND)


def a_node(cluster, text):
    cluster.register_nodes([node("a", meta={"note": text})])


def a_job(cluster, text):
    run(cluster, job("web", 0, config={"script": text}))


def write(cluster, clock, change, count, minutes):
    for number in range(count):
        change(cluster, random.Random(number).randbytes(EACH // 2).hex())
        clock.advance(timedelta(minutes=minutes))
        cluster.settle()


def stored(cluster):
    with cluster._engine.snapshot() as snapshot:
        columns = schema.changes.c.bodies, schema.specs.c.body
        return sum(len(body) for each in columns for body in snapshot.link.column(sa.select(each)))


@pytest.mark.parametrize("change", [a_node, a_job])
def test_the_oldest_changes_go_first(cluster, clock, change):
    write(cluster, clock, change, 60, minutes=5)
    assert BOUND * 0.8 < stored(cluster) < BOUND + 8 * EACH  # a job keeps some versions
    assert cluster.commits(limit=1000)[-1].index == cluster.index
    with pytest.raises(Conflict, match="no longer kept"):
        cluster.commits(2)


def test_a_subscriber_that_is_a_moment_behind_misses_nothing(cluster, clock):
    write(cluster, clock, a_node, 30, minutes=0)
    cluster.collect_garbage()
    assert len(cluster.commits(1)) == 30
    clock.advance(timedelta(minutes=5))
    cluster.settle()
    assert 15 < len(cluster.commits()) <= BOUND // EACH
