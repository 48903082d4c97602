"""Whose batch is it? No other task may join one, read from it, or wait for it for ever."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from steppe.control import Cluster
from steppe.structs import StoreError
from support.cluster import job, node

ANOTHER_TASK = "another task has a batch open"


def names(cluster):
    return [each.id for each in cluster.jobs()]


def beside_a_batch(cluster, act):
    """Run `act` in a task of its own, while another task is in the middle of a batch."""

    async def batch():
        with cluster.batch():
            cluster.submit(job("first"))
            await asyncio.sleep(0)
            cluster.submit(job("second"))

    async def other():
        return act()

    async def both():
        return await asyncio.gather(batch(), other(), return_exceptions=True)

    failure, result = asyncio.run(both())
    assert (failure, names(cluster)) == (None, ["first", "second"])
    return result


@pytest.mark.parametrize(
    "write",
    [
        pytest.param(lambda cluster: cluster.submit(job("theirs")), id="submit"),
        pytest.param(lambda cluster: cluster.submit_all([job("theirs")]), id="submit_all"),
        pytest.param(lambda cluster: cluster.place(job("theirs")), id="place"),
        pytest.param(lambda cluster: cluster.batch().__enter__(), id="batch"),
        pytest.param(lambda cluster: cluster.collect_garbage(), id="collect_garbage"),
        pytest.param(lambda cluster: cluster.settle(), id="settle"),
    ],
)
def test_another_task_s_write_is_refused_and_the_batch_goes_on(cluster, write):
    cluster.register_nodes([node("a")])
    assert ANOTHER_TASK in str(beside_a_batch(cluster, lambda: write(cluster)))


def test_another_task_reads_only_what_is_committed(cluster):
    assert beside_a_batch(cluster, lambda: (cluster.jobs(), cluster.index)) == ([], 1)


def test_a_second_cluster_on_the_same_store_does_not_wait_for_its_own_thread(tmp_path):
    with Cluster.open(tmp_path / "s.db") as one, Cluster.open(tmp_path / "s.db") as two:
        assert "another Cluster" in str(beside_a_batch(one, lambda: two.submit(job("theirs"))))
        with one.batch(), pytest.raises(StoreError, match="another Cluster"):
            two.submit(job("theirs"))


def test_batches_on_two_stores_nest(cluster):
    with Cluster.open(":memory:") as other, cluster.batch(), other.batch():
        other.submit(cluster.submit(job("web")).job)
        assert names(cluster) == names(other) == ["web"]


async def in_a_task(act):
    async def child():
        act()

    await asyncio.create_task(child())


async def in_a_callback(act):
    def callback():
        try:
            done.set_result(act())
        except StoreError as error:
            done.set_exception(error)

    done = asyncio.get_running_loop().create_future()
    asyncio.get_running_loop().call_soon(callback)
    await done


@pytest.mark.parametrize("start", [in_a_task, in_a_callback, asyncio.to_thread])
def test_what_a_batch_starts_is_refused_while_it_is_open(cluster, start):
    async def main():
        with cluster.batch():
            cluster.submit(job("mine"))
            with pytest.raises(StoreError, match=ANOTHER_TASK):
                await start(lambda: cluster.submit(job("during")))
            later = asyncio.create_task(start(lambda: cluster.submit(job("after"))))
        await later

    asyncio.run(main())
    assert names(cluster) == ["after", "mine"]


def test_a_thread_that_the_batch_did_not_start_waits_its_turn(cluster):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with cluster.batch():
            waiting = pool.submit(cluster.submit, job("theirs"))
            cluster.submit(job("mine"))
        assert waiting.result(60).job.create_index > cluster.job("mine").create_index


def test_a_batch_around_a_whole_event_loop_holds_its_tasks(cluster):
    with suppress(KeyError), cluster.batch():
        asyncio.run(in_a_task(lambda: cluster.submit(job("inside"))))
        assert names(cluster) == ["inside"]
        raise KeyError
    assert names(cluster) == []


def batching(cluster):
    with cluster.batch():
        yield


def test_a_batch_may_end_on_another_thread(cluster):
    next(steps := batching(cluster))
    cluster.submit(job("inside"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(list, steps).result(60)
    cluster.submit(job("after"))
    assert names(cluster) == ["after", "inside"]


def test_a_generator_that_is_dropped_with_writes_in_its_batch_says_so(cluster):
    next(steps := batching(cluster))
    cluster.submit(job("inside"))
    with pytest.raises(StoreError, match="not stored: a generator was dropped"):
        steps.close()
    cluster.submit(job("after"))
    assert names(cluster) == ["after"]
