"""Whatever is large about jobs and nodes leaves memory, once they have left the store."""

import gc
import tracemalloc
from contextlib import suppress
from datetime import timedelta

import pytest

from steppe.control import Cluster
from steppe.state import engine
from steppe.state.caches import Caches
from steppe.structs import Constraint, DeviceRequest, NotFound, Queue
from support.cluster import gpus, job, node, run
from support.memory import traced_bytes

pytestmark = pytest.mark.sqlite
MIB, ROUNDS = 1 << 20, 20


def rule(text, operator="!="):
    return [Constraint("${meta.rack}", operator, text)]


def a_script(cluster, text):
    run(cluster, job("j", config={"script": text}))


def a_queued_job(cluster, text):
    run(cluster, job("j", queue="q", constraints=rule(text)))


def a_constraint_that_blocks(cluster, text):
    run(cluster, job("j", constraints=rule(text, "=")))


def a_dry_run(cluster, text):
    cluster.plan(job("j", constraints=rule(text)))


def a_device_s_constraint(cluster, text):
    wanted = DeviceRequest("gpu", constraints=[Constraint("${device.model}", "!=", text)])
    run(cluster, job("j", devices=[wanted]))


def a_name_that_is_looked_up(cluster, text):
    with suppress(NotFound):
        cluster.job(text)


@pytest.mark.parametrize(
    "large",
    [
        a_script,
        a_queued_job,
        a_constraint_that_blocks,
        a_dry_run,
        a_device_s_constraint,
        a_name_that_is_looked_up,
    ],
)
def test_it_is_not_kept(large, clock, monkeypatch):
    monkeypatch.setattr(engine, "SPEC_BYTES", MIB)
    with Cluster.open(":memory:", clock=clock) as cluster:
        cluster.register_nodes([node("a", simulated=True, devices=gpus(1))])
        cluster.apply_queues([Queue(name="q")])
        large(cluster, "warm")
        tracemalloc.start()
        try:
            for number in range(ROUNDS):
                large(cluster, f"{number}{'x' * MIB}")
                with suppress(NotFound):
                    cluster.stop_job("j", purge=True)
                clock.advance(timedelta(seconds=1))
                cluster.settle()
            gc.collect()
            kept = traced_bytes() // MIB
        finally:
            tracemalloc.stop()
    assert kept < ROUNDS * 3 // 4


def test_a_reader_that_meets_the_scheduler_keeps_a_spare_cache():
    caches, seen = Caches(), []
    for index in (1, 2):
        with caches.lend(Exception, index) as first, caches.lend(Exception, index) as second:
            seen.append({first, second})
    assert (len(seen[0]), seen[1]) == (2, seen[0])
    with caches.lend(Exception, 1) as earlier:
        assert earlier not in seen[0]


def test_a_cache_leaves_the_shelf_once_it_goes_unused():
    caches, seen = Caches(), []
    for idle_collections in (1, 2, 0):
        with caches.lend(Exception, 1) as cache:
            seen.append(cache)
        for _ in range(idle_collections):
            caches.drop_unused()
    assert seen[0] is seen[1] is not seen[2]
