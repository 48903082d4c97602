"""What `report`, `simulate --report` and `job init` do to the file that they are given."""

import errno
import json
import os
import stat
from pathlib import Path

import pytest

SIMULATE = ("simulate", "--workload", "jobs.csv", "--nodes", "one.json")


@pytest.fixture(autouse=True)
def files(steppe):
    steppe.nodes("a")
    Path("one.json").write_text(json.dumps([{"name": "n", "cpu": 900, "memory": 900, "disk": 900}]))
    Path("jobs.csv").write_text("duration\n1h\n")
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture(params=[("report",), (*SIMULATE, "--report")], ids=["report", "simulate"])
def command(request):
    return request.param


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def mode(name):
    return stat.S_IMODE(Path(name).stat().st_mode)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("steppe.db", "it is a database"),
        ("steppe.db-wal", "it is a database"),
        ("steppe.db-journal", "it is a database"),
        ("link.html", "it is a database"),
        ("hard.html", "it is a database"),
        ("other.db", "it is the store"),
        ("other.db-shm", "it is the store"),
        ("notes.txt", "is not one of Steppe's reports"),
        ("index.html", "is not one of Steppe's reports"),
        ("loop", "is not one of Steppe's reports"),
        ("", "name a file"),
        ("new/", "name a file"),
        ("absent/page.html", "its folder does not exist"),
    ],
)
def test_no_other_file_is_written_over(steppe, command, name, words):
    Path("link.html").symlink_to("steppe.db")
    Path("loop").symlink_to("loop")
    Path("hard.html").hardlink_to("steppe.db")
    Path("notes.txt").write_text("mine")
    Path("index.html").write_text("<!doctype html><title>Steppe cluster</title><p>Our wiki")
    before = contents()
    assert words in steppe.refused("--db", "other.db", *command, name)
    assert contents() == before


def test_a_report_replaces_either_kind_through_a_link_and_keeps_its_mode(steppe):
    Path("kept").touch(mode=0o640)
    Path("link").symlink_to("kept")
    for words, title in [(["report"], "cluster"), ([*SIMULATE, "--report"], "simulation")] * 2:
        assert steppe(*words, "link").status == 0
        assert f"<title>Steppe {title}" in Path("kept").read_text(encoding="utf-8")
    assert (Path("link").is_symlink(), mode("kept")) == (True, 0o640)


def test_a_new_report_of_a_store_is_its_owners_alone(steppe):
    steppe("report", "cluster")
    steppe(*SIMULATE, "--from-store", "--report", "copy")
    steppe(*SIMULATE, "--report", "files")
    assert [mode(name) for name in ("cluster", "copy", "files")] == [0o600, 0o600, 0o644]


def test_a_failed_write_leaves_the_earlier_report(steppe, command, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    steppe.ok("report", "page.html")
    steppe.nodes("b")
    before = contents()
    monkeypatch.setattr(os, "fsync", full)
    status, _, err = steppe(*command, "page.html")
    assert (status, contents()) == (1, before)
    assert 'cannot write the report to "page.html": No space left' in err


def test_a_file_that_appears_during_the_work_is_kept(steppe, monkeypatch):
    def draw(_):
        Path("page.html").write_text("mine")
        return "page"

    monkeypatch.setattr("steppe.report.cluster.cluster_page", draw)
    assert "is not one of Steppe's reports" in steppe.refused("report", "page.html")
    assert Path("page.html").read_text() == "mine"


def test_a_pipe_is_written_to_and_stays(steppe):
    os.mkfifo("pipe")
    with os.fdopen(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        steppe.ok("report", "pipe")
        assert reader.read().startswith(b"<!doctype html>")
    assert Path("pipe").is_fifo()


def test_job_init_takes_no_name_that_sqlite_would_delete(steppe):
    assert "SQLite keeps for its database" in steppe.refused("job", "init", "steppe.db-journal")
    assert not Path("steppe.db-journal").exists()
