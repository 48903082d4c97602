"""`AsyncCluster`: every operation, shared commits, cancellation and closing."""

import asyncio
import gc
import inspect
import threading
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

import pytest

from steppe.control import AsyncCapacity, AsyncCluster, Capacity, Cluster
from steppe.control.doors.operation import LOCAL_ONLY
from steppe.state import engine
from steppe.structs import Conflict, InvalidJob, Job, NotFound, Queue, StoreError
from support.cluster import job, node
from support.neighbours import app, rule


def on_a_loop(test):
    """Give a coroutine an open cluster with one node, in the place of the fixture `tmp_path`."""

    async def run(path):
        async with asyncio.timeout(30), await AsyncCluster.open(path / "s.db") as cluster:
            cluster.path = path / "s.db"
            await cluster.register_nodes([node("a", cpu=100_000, memory=100_000)])
            await test(cluster)

    def synchronous(tmp_path):
        asyncio.run(run(tmp_path))

    return synchronous


@asynccontextmanager
async def locked(cluster):
    """Have another thread hold the write lock."""
    held, done = threading.Event(), threading.Event()
    batch = asyncio.ensure_future(cluster.run_batch(lambda *_: (held.set(), done.wait())))
    await asyncio.to_thread(held.wait)
    try:
        yield
    finally:
        done.set()
        await batch


@pytest.mark.parametrize(("sync", "bridged"), [(Cluster, AsyncCluster), (Capacity, AsyncCapacity)])
def test_it_has_every_operation(sync, bridged):
    names = (
        {name for name in dir(sync) if not name.startswith("_")} - LOCAL_ONLY.keys() - {"capacity"}
    )
    assert [n for n in names if not inspect.iscoroutinefunction(getattr(bridged, n, None))] == []


@on_a_loop
async def test_writes_that_arrive_together_share_a_commit_and_fail_alone(cluster):
    writer = cluster._bridge.writer
    async with locked(cluster):
        before, jobs = writer.commits, [job("a"), job("b", -1), job("a"), job("c", 500), job("d")]
        calls = [asyncio.ensure_future(cluster.place(each, check_index=0)) for each in jobs]
        assert await cluster.jobs() == []  # a read waits for no writer
    a, b, again, c, d = await asyncio.gather(*calls, return_exceptions=True)
    assert (bool(a), type(b), type(again), bool(c), bool(d)) == (
        *(True, InvalidJob, Conflict, False, True),
    )
    assert ([each.id for each in await cluster.jobs()], writer.commits - before) == (["a", "d"], 1)


@on_a_loop
async def test_jobs_that_are_placed_together_go_where_they_would_one_by_one(cluster):
    await cluster.register_nodes([node(name) for name in "bcd"])
    await cluster.apply_queues([Queue(name="q")])
    jobs = [job(f"t{n}", meta={"tenant": f"{n % 3}"}, exclusive_by="tenant") for n in range(6)]
    jobs += job("queued", queue="q"), job("web", 2), job("urgent", priority=90)
    with cluster.sync.fork() as fork:
        alone = [fork.place(each) for each in jobs]
    async with locked(cluster):
        calls = [asyncio.ensure_future(cluster.place(each, check_index=0)) for each in jobs]
        await asyncio.sleep(0.01)
    together = await asyncio.gather(*calls)
    nodes = [[[a.node_name for a in p.allocations] for p in own] for own in (alone, together)]
    assert (nodes[0], all(together), await cluster.check()) == (nodes[1], True, [])
    assert len({each.job.create_index for each in together}) <= 2


async def arriving_together(cluster, calls):
    async with locked(cluster):
        tasks = [asyncio.ensure_future(each) for each in calls]
        await asyncio.sleep(0.01)
    return await asyncio.gather(*tasks)


@on_a_loop
async def test_jobs_share_their_cycle_though_some_beside_them_are_refused(cluster):
    jobs = [job(f"j{n}", count, cpu=20_000) for n, count in enumerate([1, 9, 2, 3, 1, 2, 1, 1])]
    with cluster.sync.fork() as fork:
        alone = [bool(fork.place(each)) for each in jobs]
    together = await arriving_together(cluster, map(cluster.place, jobs))
    assert [*map(bool, together)] == alone == [True, False, True, False, True, False, True, False]
    assert all("cpu" in str(each.refusal) for each in together[1::2])
    assert [each.id for each in await cluster.jobs()] == ["j0", "j2", "j4", "j6"]
    assert len({each.job.create_index for each in together[::2]}) <= 2
    assert await cluster.check() == []


@on_a_loop
async def test_a_job_that_is_too_large_fits_only_after_the_one_that_frees_its_room(cluster):
    await cluster.register_nodes([node("a", cpu=100_000, memory=100_000, simulated=True)])
    await cluster.place(job("old", cpu=90_000))
    jobs = job("before", cpu=50_000), job("old", cpu=100), job("after", cpu=50_000)
    with cluster.sync.fork() as fork:
        alone = [bool(fork.place(each)) for each in jobs]
    together = await arriving_together(cluster, map(cluster.place, jobs))
    assert [*map(bool, together)] == alone == [False, True, True]
    jobs = job("huge", cpu=60_000), job("small")
    together = await arriving_together(cluster, map(cluster.place, jobs))
    assert ([*map(bool, together)], "cpu" in str(together[0].refusal)) == ([False, True], True)


@on_a_loop
async def test_a_job_that_arrives_just_before_its_partner_is_refused_for_that(cluster):
    jobs = job("first"), job("early", near=rule("db")), app("db"), job("late", near=rule("db"))
    together = await arriving_together(cluster, map(cluster.place, jobs))
    assert [*map(bool, together)] == [True, False, True, True]
    assert together[1].refusal.groups[0].unplaced == 1


@pytest.mark.parametrize("counts", [[1], [1, 1, 1], [1, 1, 500, 1]])
def test_a_check_sees_the_context_variables_of_the_task_that_places(tmp_path, counts):
    caller, seen = ContextVar("caller", default="nobody"), set()

    def notes(query):
        seen.add((query.job.id, caller.get()))
        return ()

    async def place(cluster, name, count):
        caller.set(name)
        return await cluster.place(job(name, count))

    async def run():
        async with await AsyncCluster.open(tmp_path / "s.db", checks=[notes]) as cluster:
            cluster.path = tmp_path / "s.db"
            await cluster.register_nodes([node("a")])
            calls = (place(cluster, f"j{n}", count) for n, count in enumerate(counts))
            await arriving_together(cluster, calls)

    asyncio.run(run())
    assert seen == {(f"j{n}", f"j{n}") for n in range(len(counts))}


def test_what_the_cycle_collector_visits_does_not_grow_with_the_jobs(tmp_path, monkeypatch):
    async def tracked_after(cluster, numbers):
        await asyncio.gather(*(cluster.place(job(f"j{n}", cpu=1 + n % 9)) for n in numbers))
        gc.collect()
        return sum(type(each) is Job for each in gc.get_objects())

    async def run():
        async with await AsyncCluster.open(tmp_path / "s.db") as cluster:
            await cluster.register_nodes([node("a", cpu=100_000, memory=1_000_000)])
            before = await tracked_after(cluster, range(300))
            assert await tracked_after(cluster, range(300, 900)) - before < 300

    monkeypatch.setattr(engine, "FEW_SPECS", 64)
    asyncio.run(run())


@on_a_loop
async def test_a_write_that_is_made_again_finds_its_generator_whole(cluster):
    def halfway():
        cluster.sync.submit(job("lost"))
        raise ZeroDivisionError

    async with locked(cluster):
        good = asyncio.ensure_future(cluster.submit_all(job(name) for name in "ab"))
        bad = asyncio.ensure_future(cluster._bridge.write(halfway))
        await asyncio.sleep(0.01)
    done = await asyncio.gather(good, bad, return_exceptions=True)
    assert (len(done[0]), type(done[1])) == (2, ZeroDivisionError)
    assert [each.id for each in await cluster.jobs()] == ["a", "b"]


@on_a_loop
async def test_a_write_that_is_cancelled_before_it_begins_is_not_made(cluster):
    async with locked(cluster):
        calls = [asyncio.ensure_future(cluster.submit(job(name))) for name in "abc"]
        await asyncio.sleep(0.01)
        calls[1].cancel()
    await asyncio.wait(calls)
    assert [each.id for each in await cluster.jobs()] == ["a", "c"]


@on_a_loop
async def test_cancelling_a_wait_loses_no_commit(cluster):
    subscription, names, seen = cluster.subscribe(kinds=["job"]), [f"j{n}" for n in range(60)], []

    async def write():
        for name in names:
            await cluster.submit(job(name))

    writing, turn = asyncio.ensure_future(write()), 0
    while len(seen) < len(names):
        with suppress(TimeoutError):
            async with asyncio.timeout((turn := turn + 1) % 4 * 0.0004):
                seen += [each.key for each in (await anext(subscription)).events]
    await writing
    assert (seen, await subscription.get(0)) == (names, None)
    assert subscription.index == await cluster.index()


@on_a_loop
async def test_a_subscription_sees_another_process_and_ends_with_its_cluster(cluster):
    async def follow():
        return [commit.events[0].key async for commit in subscription]

    async with cluster.subscribe(kinds=["job"]) as subscription:
        start, following = subscription.index, asyncio.ensure_future(follow())
        other = Cluster.open(cluster.path)
        other.submit(job("x"))
        while subscription.index == start:
            await asyncio.sleep(0.01)
        await cluster.close()
        other.close()
        assert await following == ["x"]


@on_a_loop
async def test_a_subscription_that_cannot_start_says_why(cluster):
    with pytest.raises(Conflict, match="never reached"):
        await anext(cluster.subscribe(10**6))


@on_a_loop
async def test_scheduling_settles_in_the_background(cluster):
    async with cluster.scheduling(), cluster.subscribe(kinds=["allocation"]) as subscription:
        with pytest.raises(Conflict, match="block the event loop"):
            cluster.sync.settle()
        await cluster.submit(job("web"))
        assert (await anext(subscription)).events[0].value.job_id == "web"
    await cluster.submit(job("late"))
    await asyncio.sleep(0.15)
    assert await cluster.allocations("late") == []


@on_a_loop
async def test_a_batch_runs_once_and_commits_whole(cluster):
    def work(sync, batch):
        batch.connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS mine (id INTEGER)")
        return sync.place(job("x")) and sync.job("nothing")

    async def waits(*_):
        pass

    with pytest.raises(NotFound):
        await cluster.run_batch(work)
    with pytest.raises(TypeError, match="cannot be async"):
        await cluster.run_batch(waits)
    with pytest.raises(RuntimeError, match="StopIteration"):
        await cluster.run_batch(lambda sync, _: next(iter(sync.jobs())))
    assert await cluster.jobs() == []
    (tenant := ContextVar("tenant")).set("x")
    assert await cluster.run_batch(lambda sync, _: sync.place(job(tenant.get())))


@on_a_loop
async def test_a_write_that_would_wait_for_its_own_task_is_refused(cluster):
    with cluster.sync.batch(), pytest.raises(StoreError, match="has a batch open"):
        await cluster.submit(job("x"))


@on_a_loop
async def test_closing_finishes_what_was_asked_for_and_refuses_the_rest(cluster):
    before = {*threading.enumerate()}
    async with cluster.scheduling():
        calls = [asyncio.ensure_future(cluster.submit(job(name))) for name in "ab"]
        await asyncio.sleep(0)
        await cluster.close()
        assert [(await each).job.id for each in calls] == ["a", "b"]
        left = {each.name for each in {*threading.enumerate()} - before}
        assert {name for name in left if name.startswith("steppe")} == set()
    for call in (cluster.jobs, lambda: cluster.submit(job("c")), cluster.settle):
        with pytest.raises(StoreError, match="is closed"):
            await call()


@pytest.mark.parametrize("together", [1, 3])
def test_a_check_that_exits_fails_its_place_and_the_writer_goes_on(tmp_path, together):
    def exits(query):
        if query.job.id.startswith("bad"):
            raise SystemExit
        return ()

    async def run():
        opening = AsyncCluster.open(tmp_path / "s.db", checks=[exits])
        async with asyncio.timeout(5), await opening as cluster:
            await cluster.register_nodes([node("a", cpu=100_000, memory=100_000)])
            placing = [cluster.place(job(f"bad{n}")) for n in range(together)]
            errors = await asyncio.gather(*placing, return_exceptions=True)
            assert [str(each) for each in errors] == ["the call raised SystemExit()"] * together
            await cluster.place(job("good"))
            assert [each.id for each in await cluster.jobs()] == ["good"]

    asyncio.run(run())


@on_a_loop
async def test_a_wait_has_its_operations_own_timeout_unless_given_one(cluster):
    timeouts = []

    async def wait(_, timeout):
        timeouts.append(timeout)

    cluster._bridge.wait = wait
    for options in ({}, {"timeout": None}, {"timeout": 3}):
        await cluster.read_log("id", "main", **options)
    assert timeouts == [10, None, 3]
