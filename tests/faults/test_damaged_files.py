"""Files that were cut short, or written by a newer Steppe, through the command line."""

import random
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from steppe.control import Cluster
from support.cluster import job, node, run

pytestmark = pytest.mark.sqlite

STORE, PAGE = Path("steppe.db"), 4096


@pytest.fixture
def whole(site):
    with Cluster.open(STORE, seed=1) as cluster:
        cluster.register_nodes([node(name, memory=10**6) for name in "abc"])
        run(cluster, *[job(f"job-{number}", 20, cpu=10) for number in range(5)])
    return STORE.read_bytes()


@pytest.fixture
def commands(site):
    return [
        ("job", "status"),
        ("job", "run", site.job_file("new")),
        ("operator", "check"),
        ("operator", "snapshot", "save", "copy.db"),
        ("--db", "restored.db", "operator", "snapshot", "restore", STORE),
    ]


def assert_refused_untouched(site, content, words, *reasons):
    STORE.write_bytes(content)
    files = set(Path().iterdir())
    result = site.run(*words)
    case = f"{words} on {len(content)} bytes: {result}"
    assert (result.status, result.out) == (1, ""), case
    assert any(each in result.err for each in reasons), case
    assert (STORE.read_bytes() == content, set(Path().iterdir())) == (True, files), case


def assert_all_refused(site, whole, commands, lengths):
    for length in lengths:
        for words in commands:
            assert_refused_untouched(site, whole[:length], words, "cut short", "not a Steppe store")


def test_a_file_cut_at_any_page_is_refused(site, whole, commands):
    assert_all_refused(site, whole, commands, range(PAGE, len(whole), PAGE))


def test_a_file_cut_inside_a_page_is_refused(site, whole, commands):
    anywhere = random.Random(1).sample(range(2, len(whole) - PAGE), 20)
    assert_all_refused(site, whole, commands, [2, 15, 16, 99, 100, 101, PAGE - 1, *anywhere])


@pytest.mark.parametrize("missing", [1, 100, PAGE // 2, PAGE - 1])
def test_a_file_cut_inside_its_last_page_is_refused(site, whole, commands, missing):
    """SQLite itself reads the missing bytes as zeros."""
    assert_all_refused(site, whole, commands, [len(whole) - missing])


def test_a_file_of_one_byte_is_refused(site, whole, commands):
    """SQLite itself takes it for an empty one."""
    assert_all_refused(site, whole, commands, [1])


def test_an_empty_file_is_no_store_to_read(site):
    assert_refused_untouched(site, b"", ("job", "status"), "there is no store")


def test_a_newer_format_is_refused(site, whole, commands):
    with closing(sqlite3.connect(STORE)) as link, link:
        link.execute("UPDATE steppe SET schema_version = schema_version + 1")
    newer = STORE.read_bytes()
    for words in commands:
        assert_refused_untouched(site, newer, words, "upgrade Steppe")


def test_a_log_cut_short_gives_the_store_as_it_was_after_some_commit(site, whole):
    log = Path("steppe.db-wal")
    with Cluster.open(STORE) as cluster:
        for number in range(4):
            with cluster.batch():
                run(cluster, job(f"late-{number}", 5, cpu=10))
        written = log.read_bytes()
    found = []
    for length in [*range(0, len(written), len(written) // 12), len(written)]:
        STORE.write_bytes(whole)
        log.write_bytes(written[:length])
        site.assert_sound()
        with Cluster.open(STORE) as cluster:
            found.append(len(cluster.jobs()) - 5)
            assert len(cluster.allocations()) == 100 + 5 * found[-1]
    assert (found, set(found)) == (sorted(found), {0, 1, 2, 3, 4})
