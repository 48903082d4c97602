"""What goes on at once in a server."""

from threading import Event, Thread

import pytest

from steppe.api.writer import Writer
from steppe.control import Cluster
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


def written(cluster, *acts):
    """The futures of writes that all wait when the writer starts, and the size of each commit."""
    commits = []
    writer = Writer(cluster._engine, commits.append)
    futures = [writer.submit(act) for act in acts]
    writer.stop()
    (thread := Thread(target=writer.run)).start()
    thread.join()
    return futures, commits


@pytest.fixture
def unhurried(monkeypatch):
    monkeypatch.setattr("steppe.api.writer._LONGEST_COMMIT", PATIENCE)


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


def test_nothing_is_acknowledged_unless_it_commits(cluster, monkeypatch):
    def full(_):
        raise StoreError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr("steppe.state.transaction.Transaction.commit", full)
        futures, commits = written(cluster, submit(cluster, "a"), submit(cluster, "b"))
    assert [str(each.exception()) for each in futures] == ["the disk is full"] * 2
    assert (commits, cluster.jobs()) == ([], [])
