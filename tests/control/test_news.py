"""What the `steppe` logger tells of, and what errors say that they are about."""

import logging
import pickle
import subprocess
import sys
from contextlib import suppress

import pytest

from steppe.jobspec import ParseError
from steppe.structs import (
    Conflict,
    Fault,
    InvalidJob,
    NotFound,
    Report,
    SchedulerConfig,
    StoreError,
)
from support.cluster import job, node, run


@pytest.fixture
def told(caplog, cluster):
    caplog.set_level(logging.INFO, "steppe")
    cluster.set_scheduler_config(SchedulerConfig(preempt_service=True))
    cluster.register_nodes([node("a", heartbeat_ttl="30s")])
    run(cluster, job("web", cpu=4000))
    return lambda: [(each.levelname, each.getMessage()) for each in caplog.records]


URGENT = job("urgent", priority=90)


def test_a_silent_node_is_told_of_once(cluster, told, advance):
    advance(cluster, minutes=5)
    cluster.set_node_status("a", "down")
    cluster.evaluate_node("a")
    assert told() == [("WARNING", f'node "a" ({cluster.node("a").id}) is down')]


def test_an_eviction_is_told_of_once(cluster, told):
    (victim,) = cluster.place(URGENT).preempted
    cluster.report([Report(victim.id, "complete")])
    cluster.settle()
    words = f'allocation "web.main[0]" ({victim.id}) is evicted from node "a" by preemption'
    assert told() == [("INFO", words)]


def test_a_failed_deployment_is_told_of_after_the_commit(cluster, told):
    (deployment,) = cluster.deployments("web")
    with cluster.batch():
        cluster.fail_deployment(deployment.id)
        cluster.settle()
        assert told() == []
    words = f'deployment {deployment.id} of job "web", version 0, has failed: '
    assert told() == [("WARNING", words + cluster.deployment(deployment.id).status_description)]


def test_what_did_not_happen_is_not_told_of(cluster, told):
    assert cluster.plan(URGENT).preempted
    with cluster.fork() as trial:
        assert trial.place(URGENT).preempted
        trial.set_node_status("a", "down")
    with suppress(ZeroDivisionError), cluster.batch():
        assert cluster.place(URGENT).preempted
        raise ZeroDivisionError
    with cluster.batch():
        assert not cluster.place(job("partly", 2, cpu=4000, priority=90))
        cluster.submit(job("other"))
    assert told() == []


def test_it_is_silent_until_logging_is_set_up():
    script = """if True:
        import logging
        from steppe.control import Cluster
        from steppe.structs import nodes_from_entries
        with Cluster.open(":memory:") as cluster:
            for name in "ab":
                size = {"cpu": 1, "memory": 1, "disk": 1}
                cluster.register_nodes(nodes_from_entries([{"name": name, **size}]))
                cluster.set_node_status(name, "down")
                logging.basicConfig()
    """
    said = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert [line.split(" (")[0] for line in said.splitlines()] == ['WARNING:steppe.news:node "b"']


@pytest.mark.parametrize(
    ("call", "error", "about"),
    [
        (lambda c: c.job("db"), NotFound, ("job", "db", "default")),
        (lambda c: c.stop_job("db", namespace="ml"), NotFound, ("job", "db", "ml")),
        (lambda c: c.node_usage("b"), NotFound, ("node", "b", "")),
        (lambda c: c.report([Report("x", "running")]), NotFound, ("allocation", "x", "")),
        (lambda c: c.node_pool("gpu"), NotFound, ("node_pool", "gpu", "")),
        (lambda c: c.scale_job("web", "side", 1), NotFound, ("group", "side", "default")),
        (lambda c: c.revert_job("web", 7), NotFound, ("version", "7", "default")),
        (lambda c: c.start_job("web"), Conflict, ("job", "web", "default")),
        (lambda c: c.delete_namespace("default"), Conflict, ("namespace", "default", "")),
    ],
)
def test_an_error_says_what_it_is_about(cluster, told, call, error, about):
    with pytest.raises(error) as raised:
        call(cluster)
    assert (raised.value.kind, raised.value.key, raised.value.namespace) == about


def test_a_failed_check_of_an_index_gives_the_stored_one(cluster, told):
    with pytest.raises(Conflict) as raised:
        cluster.submit(job("web"), check_index=0)
    assert (raised.value.key, raised.value.index) == ("web", cluster.job("web").job_modify_index)


@pytest.mark.parametrize(
    "error",
    [
        NotFound("words", "job", "web", "default"),
        Conflict("words", "job", "web", "default", index=3),
        InvalidJob('job "web"', [Fault("id", "words")]),
        ParseError("web.hcl", 1, 2, "words"),
        StoreError("words"),
    ],
)
def test_errors_pickle_whole(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))
    assert str(copy).endswith("words")
