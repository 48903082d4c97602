"""One `Cluster`, used by several threads at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

from steppe.structs import Parameterized
from support.cluster import job, live, node, run


def together(*works):
    start = threading.Barrier(len(works))

    def begin(work):
        start.wait(60)
        return work()

    with ThreadPoolExecutor(len(works)) as pool:
        return list(pool.map(begin, works))


def test_rivals_for_the_same_room_get_exactly_all_of_it(cluster):
    cluster.register_nodes([node("a"), node("b")])

    def rival(name):
        return lambda: sum(bool(cluster.place(job(f"{name}{number}"))) for number in range(4))

    assert sum(together(*map(rival, "wxyz"))) == len(cluster.jobs()) == 8


def test_one_token_gives_one_child(cluster):
    cluster.submit(job("task", type="batch", parameterized=Parameterized()))
    done = together(*[lambda: cluster.dispatch("task", idempotency_token="t")] * 4)
    assert len({each.job.id for each in done}) == len(cluster.evaluations()) == 1


def test_writers_settlers_readers_and_a_collector_share_it(cluster):
    cluster.register_nodes([node(name, simulated=True) for name in "abc"])
    following = cluster.subscribe()

    def writer(name):
        def write():
            for number in range(5):
                run(cluster, job(name, 3, cpu=100 + number))
                with cluster.batch():
                    run(cluster, job(f"{name}{number}", type="batch", config={"run_for": "0s"}))

        return write

    def operator():
        for name in "abab":
            cluster.drain_node(name)
            cluster.settle()
            cluster.cancel_drain(name)
            cluster.collect_garbage()

    def reader():
        for _ in range(5):
            with cluster.fork() as copy:
                assert cluster.check() == copy.check() == []

    def subscriber():
        return [next(following) for _ in range(20)]

    *_, seen = together(*map(writer, "xyz"), operator, reader, subscriber)
    cluster.settle()
    assert [len(live(cluster, name)) for name in "xyz"] == [3, 3, 3]
    assert {each.job.version for name in "xyz" for each in live(cluster, name)} == {4}
    assert (seen, cluster.next_due()) == (cluster.commits(2, limit=20), None)


def test_a_batch_is_its_own_threads_alone(cluster):
    with ThreadPoolExecutor(1) as pool, cluster.batch():
        cluster.submit(job("web"))
        assert pool.submit(cluster.jobs).result(60) == []
