"""A schema that is dropped or restored while it is open. These run only with `--postgres`."""

import psycopg
import pytest

from steppe.control import Cluster
from steppe.structs import StoreError
from support.cluster import job, node, run


@pytest.fixture
def url(postgres):
    return postgres.new_store()


def drop(url):
    server, _, name = url.partition("?schema=")
    with psycopg.connect(server, autocommit=True) as link:
        link.execute(f"DROP SCHEMA {name} CASCADE")


def assert_refuses_all(cluster, words):
    for call in (lambda: cluster.submit(job("late")), cluster.jobs, cluster._engine.require_usable):
        with pytest.raises(StoreError, match=words):
            call()


def test_a_dropped_schema_is_not_made_again(url):
    with Cluster.open(url) as cluster:
        run(cluster, job("web"))
        drop(url)
        assert_refuses_all(cluster, "its tables were dropped")
    with pytest.raises(StoreError, match="there is no store"):
        Cluster.open(url, create=False)


@pytest.mark.parametrize("writes", [0, 1, 2], ids=["behind", "level", "ahead"])
def test_an_earlier_copy_is_refused_however_far_it_has_gone_on(url, tmp_path, writes):
    with Cluster.open(url) as cluster:
        cluster.register_nodes([node("a")])
        cluster.save_snapshot(tmp_path / "backup.db")
        cluster.register_nodes([node("lost")])
        drop(url)
        with Cluster.open(url) as other:
            other.restore_snapshot(tmp_path / "backup.db")
            for number in range(writes):
                other.register_nodes([node(f"n{number}")])
            assert_refuses_all(cluster, "another store or an earlier copy")
            assert (len(other.nodes()), other.jobs()) == (1 + writes, [])


def test_a_copy_that_lacks_nothing_will_do(url, tmp_path):
    with Cluster.open(url) as cluster:
        cluster.register_nodes([node("a")])
        cluster.save_snapshot(tmp_path / "backup.db")
        drop(url)
        with Cluster.open(url) as other:
            other.restore_snapshot(tmp_path / "backup.db")
        run(cluster, job("web"))
        assert (len(cluster.allocations()), cluster.check()) == (1, [])
