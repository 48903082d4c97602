"""A beacon is seen for as long as its process has it lit."""

import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

from steppe.control import Cluster
from steppe.state.db.beacon import Sign

SIGN = Sign(*(datetime(2030, 1, day, tzinfo=UTC) for day in (3, 1, 2)))


@pytest.fixture
def engine(tmp_path):
    with Cluster.open(tmp_path / "s[1].db") as store:
        yield store._engine


@pytest.fixture
def beacon(engine):
    (beacon := engine.database.beacon()).light(SIGN)
    yield beacon
    beacon.put_out()


def seen(engine):
    with engine.snapshot() as snapshot:
        return engine.gaps.beacon.others(snapshot.link)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_neither_keeps_it_lit_nor_puts_it_out(engine, beacon):
    descriptor = beacon._lit[0].fileno()
    if not (child := os.fork()):
        is_open = Path(f"/dev/fd/{descriptor}").exists()
        beacon.put_out()
        os._exit(is_open)
    assert os.waitpid(child, 0)[1] == 0
    beacon.renew(later := SIGN._replace(running_at=datetime(2031, 1, 1, tzinfo=UTC)))
    assert seen(engine) == [later]


@pytest.mark.sqlite
def test_the_file_of_a_killed_process_is_cleared_away_and_no_other(engine, beacon, tmp_path):
    (own,) = tmp_path.glob("*-listener-*")
    shutil.copy(own, tmp_path / "s[1].db-listener-1000000000")
    (notes := tmp_path / "s[1].db-listener-1000000001").write_text("my notes")
    assert seen(engine) == [SIGN]
    assert set(tmp_path.glob("*-listener-*")) == {own, notes}


@pytest.mark.sqlite
def test_one_whose_file_was_deleted_can_be_lit_again(engine, beacon, tmp_path):
    next(tmp_path.glob("*-listener-*")).unlink()
    beacon.renew(SIGN)
    beacon.light(SIGN)
    assert seen(engine) == [SIGN]
