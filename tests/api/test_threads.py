"""What goes on at once in a server."""

import asyncio
from concurrent.futures import Future
from datetime import timedelta
from threading import Event, Semaphore, Thread

import pytest

from steppe.api.calls import Call, HttpError
from steppe.api.lists import page
from steppe.api.waiters import Waiters
from steppe.control import Cluster
from steppe.control.hosting.precedence import _GATHERED, Precedence
from steppe.control.hosting.writer import Writer
from steppe.control.watchers import heartbeats
from steppe.scheduler.plan.overlay import MOST_JOBS
from steppe.structs import NotFound, StoreError
from support import cluster as build
from support.http import PATIENCE, column, job


def test_reads_and_writes_are_answered_while_an_evaluation_runs(serve, clock):
    started, go_on = Event(), Event()

    def slow(_):
        started.set()
        assert go_on.wait(PATIENCE)
        return ()

    with Cluster.open(":memory:", clock=clock, checks=[slow]) as cluster:
        api = serve(cluster)
        api.nodes("a")
        api.send("PUT", "jobs", {"Job": job("web")})
        assert started.wait(PATIENCE)
        assert api.send("PUT", "jobs", {"Job": job("db")}).status == 200
        assert column(api.get("evaluations"), "Status") == ["pending", "pending"]
        go_on.set()
        cluster.settle()
        assert len(api.get("allocations")) == 2
        api.server.stop()


def test_the_server_outlasts_an_evaluation_that_raises(serve, clock, caplog):
    def picky(query):
        if query.job.id == "bad":
            raise RuntimeError("no thanks")
        return ()

    with Cluster.open(":memory:", clock=clock, checks=[picky]) as cluster:
        api = serve(cluster)
        api.nodes("a")
        api.run("bad")
        api.run("good")
        assert column(api.get("allocations"), "JobID") == ["good"]
        assert api.send("PUT", "job/bad/plan", {"Job": job("bad")}).status == 500
        assert "no thanks" in caplog.text
        api.server.stop()


def test_a_heartbeat_that_queued_behind_another_writer_still_counts(
    serve, cluster, clock, monkeypatch
):
    cluster.settle()  # or the scheduler's first look for garbage might wait for the batch below
    api = serve()
    monkeypatch.setattr("steppe.control.hosting.writer._LONGEST_COMMIT", 0)
    names = list(api.nodes(*(f"n{number}" for number in range(20)), heartbeat_ttl="30s"))
    queued, submit = Semaphore(0), Writer.submit
    monkeypatch.setattr(Writer, "submit", lambda *given: (submit(*given), queued.release())[0])
    seen = cluster.index
    with cluster.batch():
        links = [api.begin("PUT", f"node/{name}/status", {"Status": "ready"}) for name in names]
        assert all(queued.acquire(timeout=PATIENCE) for _ in names)
        clock.advance(timedelta(minutes=1))
        assert queued.acquire(timeout=PATIENCE), "the scheduler has seen that the timers are due"
    assert [api.finish(link).json["Status"] for link in links] == ["ready"] * 20
    assert api.put("namespace/last", {}) is None
    assert cluster.commits(seen, kinds=["node"]) == []


def test_a_server_starts_and_answers_while_another_writer_holds_the_store(serve, tmp_path, clock):
    with Cluster.open(tmp_path / "steppe.db", clock=clock) as other, other.batch():
        assert serve().get("jobs") == []


def until_placed(api, job_id):
    """By the server's own scheduler."""
    reply = api.send("GET", f"job/{job_id}/allocations")
    while not reply.json:
        reply = api.send("GET", f"job/{job_id}/allocations", index=reply.index)
    return reply.json


def test_no_node_goes_down_because_its_grace_could_not_be_written_at_first(
    serve, cluster, clock, monkeypatch
):
    def grant(tx, proceed=heartbeats.grant_grace):
        if next(failures, False):
            raise StoreError("the disk is full")
        proceed(tx)

    failures = iter([True, True])  # the writer itself tries twice
    monkeypatch.setattr(heartbeats, "grant_grace", grant)
    monkeypatch.setattr("steppe.control.hosting.host._AFTER_FAILURE", 0)
    cluster.register_nodes([build.node("a", heartbeat_ttl="30s")])
    clock.advance(timedelta(minutes=1))
    cluster.submit(build.job("web"))
    assert column(until_placed(serve(), "web"), "NodeName") == ["a"]


def test_scheduling_and_blocking_queries_go_on_during_an_endless_burst(serve, cluster, monkeypatch):
    def burst(writer, run=Writer.run):
        def write():
            cluster.set_node_status(node.id, "ready")
            if not over.is_set():
                writer.submit(write, Future())

        writer.submit(write, Future())
        run(writer)

    (node,), over = cluster.register_nodes([build.node("a", heartbeat_ttl="30s")]), Event()
    monkeypatch.setattr(Writer, "run", burst)
    api = serve()
    try:
        waiting = api.begin("GET", "allocations", index=api.send("GET", "allocations").index)
        api.until_waiting(1)
        api.send("PUT", "jobs", {"Job": job("web")})
        assert column(api.finish(waiting).json, "JobID") == ["web"]
    finally:
        over.set()


def test_a_list_stops_being_read_once_its_caller_has_gone():
    call, read = (
        Call(None, "GET", {}, [("filter", "ID==none")], Future(), ("127.0.0.1", 0), None),
        [],
    )

    def entries():
        for number in range(100):
            read.append(number)
            if number == 3:
                call.departure.set_result(None)
            yield number, {"ID": str(number)}

    with pytest.raises(HttpError, match="given up"):
        page(call, entries(), dict)
    assert read == [0, 1, 2, 3]


def written(cluster, *acts):
    """The futures of writes that all wait when the writer starts, and the size of each commit."""
    commits, writer = [], Writer(cluster._engine)
    writer._on_commit = commits.append
    futures = [writer.submit(act, Future()) for act in acts]
    writer.stop()
    (thread := Thread(target=writer.run)).start()
    thread.join()
    return futures, commits


@pytest.fixture
def unhurried(monkeypatch):
    monkeypatch.setattr("steppe.control.hosting.writer._LONGEST_COMMIT", PATIENCE)


def submit(cluster, name):
    return lambda: cluster.submit(build.job(name)).job.id


@pytest.mark.usefixtures("unhurried")
def test_writes_that_arrive_together_share_a_commit_and_a_refusal_harms_none(cluster):
    acts = submit(cluster, "a"), lambda: cluster.stop_job("absent"), submit(cluster, "b")
    (first, refused, last), commits = written(cluster, *acts)
    assert (first.result(), last.result(), commits) == (("a", 2), ("b", 3), [3])
    assert isinstance(refused.exception(), NotFound)


@pytest.mark.usefixtures("unhurried")
def test_a_write_that_fails_halfway_is_taken_back_alone(cluster):
    def half():
        cluster.submit(build.job("half"))
        cluster.stop_job("absent")

    (first, failed, last), _ = written(cluster, submit(cluster, "a"), half, submit(cluster, "b"))
    assert isinstance(failed.exception(), NotFound)
    assert [first.result()[0], last.result()[0]] == [job.id for job in cluster.jobs()] == ["a", "b"]


def together(api, monkeypatch, path, bodies):
    """Send writes that all wait before the first is made. Give the replies and the indexes used."""
    queued, submit = Semaphore(0), Writer.submit
    monkeypatch.setattr(Writer, "submit", lambda *given: (submit(*given), queued.release())[0])
    with api._cluster.batch():
        links = []
        for body in bodies:
            links.append(api.begin("PUT", path, body))
            assert queued.acquire(timeout=PATIENCE)
    replies = [*map(api.finish, links)]
    return replies, {each.index for each in replies if each.status == 200}


@pytest.mark.usefixtures("unhurried")
def test_registrations_share_an_operation_and_each_gets_its_own_warnings(api, monkeypatch):
    idle = {"Multiregion": {"Regions": [{"Name": "eu"}]}}
    jobs = [job("a"), job("b", Owner="ann"), job("c", **idle), job("d")]
    replies, indexes = together(api, monkeypatch, "jobs", [{"Job": each} for each in jobs])
    said = [each.json["Warnings"].split(": ")[:2] for each in replies]
    assert said == [[""], ['job "b"', "Owner"], ['job "c"', "multiregion"], [""]]
    assert [api.get(f"evaluation/{r.json['EvalID']}")["JobID"] for r in replies] == [*"abcd"]
    assert len(indexes) == 1


@pytest.mark.usefixtures("unhurried")
@pytest.mark.parametrize(
    ("odd", "status"),
    [
        pytest.param({"Job": job("b", Priority="high")}, 400, id="unreadable"),
        pytest.param({"Job": job("b", Namespace="absent")}, 400, id="not admitted"),
        pytest.param({"Job": job("b"), "EnforceIndex": True, "JobModifyIndex": 9}, 400, id="stale"),
        pytest.param({"Job": job("a", 2)}, 200, id="the same job again"),
    ],
)
def test_registrations_that_cannot_be_merged_are_made_in_turn(api, monkeypatch, odd, status):
    replies, _ = together(api, monkeypatch, "jobs", [{"Job": job("a")}, odd, {"Job": job("c")}])
    assert [each.status for each in replies] == [200, status, 200]
    assert column(api.get("jobs")) == ["a", "c"]
    assert api.get("job/a")["Version"] == (status == 200)


@pytest.mark.usefixtures("unhurried")
def test_reports_share_an_operation_and_each_names_its_own_evaluations(api, monkeypatch):
    api.nodes("n")
    ends = {"a": "failed", "b": "complete", "c": "failed"}
    for name in ends:
        api.run(name, Type="batch")
    bodies = [
        {"Allocs": [{"ID": api.live(k)[0]["ID"], "ClientStatus": v}]} for k, v in ends.items()
    ]
    replies, indexes = together(api, monkeypatch, "allocations/status", bodies)
    named = [
        [api.get(f"evaluation/{e}")["JobID"] for e in r.json["EvalIDs"] or ()] for r in replies
    ]
    assert (named, len(indexes)) == ([["a"], [], ["c"]], 1)


@pytest.mark.parametrize(("planned_before", "seen"), [(1, 4), (MOST_JOBS, 0)])
def test_a_cycle_waits_for_the_writes_unless_scheduling_is_behind(
    cluster, monkeypatch, planned_before, seen
):
    def cycle():
        writer.precedence.before_cycle()
        found.append(len(cluster.jobs()))

    def begin_cycle():
        scheduler.start()
        scheduler.join(0.05 if seen else PATIENCE)

    monkeypatch.setattr("steppe.control.hosting.writer._LONGEST_COMMIT", 0)
    monkeypatch.setattr("steppe.control.hosting.precedence._PATIENCE", 2 * PATIENCE)
    writer, scheduler, found = Writer(cluster._engine), Thread(target=cycle), []
    for _ in range(planned_before):
        writer.precedence.before_plan()
    for act in (begin_cycle, *(submit(cluster, name) for name in "abcd")):
        writer.submit(act, Future())
    writer.stop()
    writer.run()
    scheduler.join()
    assert found == [seen]


@pytest.mark.parametrize(("ran_into", "awaited"), [(0, 0), (1, _GATHERED - 1)])
def test_only_a_cycle_that_a_write_ran_into_has_the_next_gather_more(
    monkeypatch, ran_into, awaited
):
    def write(_=None):
        with precedence.writing():
            writes.append(None)
        precedence.note_idle()

    monkeypatch.setattr("steppe.control.hosting.precedence.monotonic", lambda: 1.0)
    precedence, writes = Precedence(), []
    monkeypatch.setattr(precedence._gathered, "wait", write)
    precedence.before_cycle()
    for _ in range(ran_into):
        write()
    precedence.after_cycle()
    precedence.before_cycle()
    assert len(writes) - ran_into == awaited


@pytest.mark.parametrize("key", ["mine", "another's"])
def test_a_change_during_the_first_look_of_a_wait_is_not_missed(key):
    async def is_stirred():
        with waiters.overhearing() as heard:
            assert awaited.is_set()
            waiters.announce({("job", key)})
            with waiters.waiting([("job", "mine")], asyncio.Future(), heard) as waiter:
                return await waiter.wait(0)

    waiters = Waiters(awaited := Event())
    assert (asyncio.run(is_stirred()), awaited.is_set()) == (key == "mine", False)


def test_nothing_is_acknowledged_unless_it_commits(cluster, monkeypatch):
    def full(_):
        raise StoreError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr("steppe.state.transaction.Transaction.commit", full)
        futures, commits = written(cluster, submit(cluster, "a"), submit(cluster, "b"))
    assert [str(each.exception()) for each in futures] == ["the disk is full"] * 2
    assert (commits, cluster.jobs()) == ([], [])
