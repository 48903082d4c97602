"""Saving and restoring. With `--postgres` the stores are there, and the snapshots still files."""

import threading

import pytest
import sqlalchemy as sa

from steppe.cli import main
from steppe.control import Cluster
from steppe.state.db import schema
from steppe.structs import Conflict, StoreError
from support.cluster import job, node, placed, run
from support.everything import build


def tables(cluster):
    with cluster._engine.snapshot() as snapshot:
        return {
            name: snapshot.link.rows(sa.select(table).order_by(*table.primary_key))
            for name, table in schema.metadata.tables.items()
        }


@pytest.fixture
def small():
    with Cluster.open(":memory:") as cluster:
        cluster.register_nodes([node("a", cpu=10**6, memory=10**6, disk=10**6)])
        run(cluster, job("web"))
        yield cluster


def test_every_row_of_every_table_comes_back_and_work_goes_on(tmp_path):
    with build(":memory:") as source, Cluster.open(":memory:") as target:
        source.register_nodes([node("wide", datacenter="far", cpu=10**5, memory=10**6, disk=10**6)])
        run(source, job("shares-its-metrics", 200, datacenters=["far"], cpu=10))
        rows = tables(source)
        assert [name for name, own in rows.items() if not own] == []
        assert source.save_snapshot(file := tmp_path / "backup.db") == source.index
        assert (list(tmp_path.iterdir()), file.stat().st_mode & 0o777) == ([file], 0o600)
        assert target.restore_snapshot(file) == source.index
        restored = tables(target)
        for each in (rows, restored):  # a copy has no server, and has heard no heartbeat
            each["steppe_settings"] = [
                row for row in each["steppe_settings"] if row[0] not in ("gaps", "server")
            ]
        assert restored == rows
        target.register_nodes([node("new", datacenter="new")])
        run(target, job("later", datacenters=["new"]))
        assert (placed(target, "later"), target.check()) == ({"new": 1}, [])
        assert [each.name for each in target.nodes()][:4] == ["host", "cards", "old", "worn"]


def test_a_snapshot_of_a_busy_store_is_of_one_moment(small, tmp_path):
    def write():
        for number in range(40):
            run(small, job(f"j{number}", 3, cpu=10))

    (writer := threading.Thread(target=write)).start()
    indexes = [small.save_snapshot(tmp_path / f"{number}.db") for number in range(4)]
    writer.join()
    for number, index in enumerate(indexes):
        with Cluster.open(":memory:") as copy:
            copy.restore_snapshot(tmp_path / f"{number}.db")
            assert (copy.index, copy.check()) == (index, [])


def test_nothing_is_overwritten(small, tmp_path):
    small.save_snapshot(file := tmp_path / "backup.db")
    saved = file.read_bytes()
    run(small, job("newer"))
    with pytest.raises(Conflict, match="overwrites nothing"):
        small.save_snapshot(file)
    with pytest.raises(Conflict, match="is not empty"):
        small.restore_snapshot(file)
    assert (file.read_bytes(), len(small.jobs())) == (saved, 2)
    with pytest.raises(StoreError, match="No such file or directory"):
        small.save_snapshot(tmp_path / "absent" / "backup.db")


def test_a_damaged_snapshot_restores_nothing(small, tmp_path):
    small.save_snapshot(file := tmp_path / "backup.db")
    whole = file.read_bytes()
    with Cluster.open(":memory:") as target:
        for damaged in (whole[:-5000], whole[:-8192] + bytes(8192)):
            file.write_bytes(damaged)
            with pytest.raises(StoreError, match="damaged"):
                target.restore_snapshot(file)
        assert target.index == 1


def test_from_the_command_line(small, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    small.save_snapshot("first.db")
    assert main(["--db", "new.db", "operator", "snapshot", "restore", "absent.db"]) == 1
    assert not (tmp_path / "new.db").exists()
    assert main(["--db", "new.db", "operator", "snapshot", "restore", "first.db"]) == 0
    assert main(["--db", "new.db", "operator", "snapshot", "save", "second.db"]) == 0
    assert f"Saved the store at index {small.index} to second.db." in capsys.readouterr().out
