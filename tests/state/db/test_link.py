"""Statements that are compiled once."""

import gc
import random
import weakref
from contextlib import nullcontext, suppress

import pytest
import sqlalchemy as sa

from steppe.control import Cluster
from steppe.state.db import schema
from steppe.state.db.link import ConstraintBroken, among, matching
from steppe.state.db.named_rows import read_named, write_named
from steppe.state.transaction import Transaction
from steppe.structs import StoreError
from support.cluster import node

TIMERS = schema.timers
ADD, SET = sa.insert(TIMERS), schema.upsert(TIMERS)
DROP = sa.delete(TIMERS).where(among(TIMERS.c.key))


@pytest.fixture
def cluster(tmp_path):
    with Cluster.open(tmp_path / "s.db") as opened:
        yield opened


@pytest.fixture
def link(cluster):
    with cluster._engine.transaction() as tx:
        rows = [{"kind": "k", "key": str(n), "due_at": n} for n in range(1200)]
        tx.link.write(sa.insert(TIMERS), rows)
        yield tx.link


@pytest.mark.parametrize("count", [0, 1, 3, 512, 513, 1100])
def test_each_key_gives_its_row_once_whatever_stands_around_the_list(link, count):
    query = sa.select(TIMERS.c.due_at).where(
        matching(TIMERS, "kind"),
        TIMERS.c.due_at.not_in([1, 2]),
        among(TIMERS.c.key),
        TIMERS.c.due_at < sa.bindparam("the_end"),
    )
    rows = link.rows_among(query, map(str, range(count)), kind="k", end=1000)
    assert sorted(rows) == [(n,) for n in range(min(count, 1000)) if n not in (1, 2)]


def test_truth_is_a_bool(link):
    query = sa.select(TIMERS.c.due_at > 0).order_by(TIMERS.c.due_at)
    assert [*map(repr, link.column(query.limit(2)))] == ["False", "True"]


def add_timer(tx, key, due_at=0):
    tx.link.write(ADD, [{"kind": "k", "key": key, "due_at": due_at}])


def timers(cluster):
    with cluster._engine.snapshot() as snapshot:
        return dict(snapshot.link.rows(sa.select(*TIMERS.c["key", "due_at"])))


def test_a_write_that_is_refused_inside_a_savepoint_fails_alone(cluster):
    with cluster._engine.transaction() as tx:
        add_timer(tx, "a")
        with pytest.raises(ConstraintBroken), tx.savepoint():  # noqa: PT012
            add_timer(tx, "b")
            add_timer(tx, "a")
            tx.link.flush()
        add_timer(tx, "c")
    assert timers(cluster) == {"a": 0, "c": 0}


@pytest.mark.parametrize("guard", [nullcontext, Transaction.savepoint])
def test_no_later_step_can_swallow_the_failure_of_an_earlier_write(cluster, guard):
    with pytest.raises(StoreError), cluster._engine.transaction() as tx:  # noqa: PT012
        add_timer(tx, "a")
        add_timer(tx, "a")
        with suppress(Exception), guard(tx):
            tx.link.flush()
        add_timer(tx, "b")
    assert timers(cluster) == {}


def test_a_later_savepoint_cannot_take_back_an_earlier_one_that_has_ended(cluster):
    with pytest.raises(StoreError), cluster._engine.transaction() as tx:  # noqa: PT012
        with tx.savepoint():
            add_timer(tx, "a")
            tx.link.flush()
            add_timer(tx, "a")
        with suppress(Exception), tx.savepoint():
            tx.link.flush()
        add_timer(tx, "b")
    assert timers(cluster) == {}


@pytest.mark.parametrize("seed", range(8))
def test_writes_reads_and_savepoints_in_any_order_act_as_if_none_waited(cluster, seed):
    dice = random.Random(seed)

    def play(tx, model, depth):
        for _ in range(dice.randrange(12)):
            step, key = dice.randrange(7), str(dice.randrange(12))
            if step < 2:
                keys = [str(dice.randrange(90)) for _ in range(dice.choice([1, 9, 75]))]
                rows = [("k", each, dice.randrange(99)) for each in [key, *keys]]
                tx.link.write_tuples(SET, ("kind", "key", "due_at"), rows)
                model |= {each: due_at for _, each, due_at in rows}
            elif step == 2:
                tx.link.rows_among(DROP, [key])
                model.pop(key, None)
            elif step == 3:
                assert timers(cluster) == model
            elif step == 4:
                write_named(tx.link, "other", {key: b"body"})
                assert dice.random() < 0.5 or key in read_named(tx.link, "other")
            elif depth < 2:
                with tx.savepoint():
                    model = play(tx, model.copy(), depth + 1)
                with suppress(ZeroDivisionError), tx.savepoint():
                    play(tx, model.copy(), depth + 1)
                    raise ZeroDivisionError
        return model

    with cluster._engine.transaction() as tx:
        expected = play(tx, play(tx, {}, 0), 0)
    assert timers(cluster) == expected


def test_a_statement_that_is_used_once_is_not_kept(link):
    query = sa.select(TIMERS.c.key).where(TIMERS.c.due_at == 7)
    assert link.column(query) == ["7"]
    kept = weakref.ref(query)
    del query
    gc.collect()
    assert kept() is None


def test_a_snapshot_that_outlives_its_block_reads_nothing(cluster):
    with cluster._engine.snapshot() as snapshot:
        pass
    with pytest.raises(StoreError, match="closed"):
        snapshot.jobs()


def test_writes_to_one_table_keep_their_order(link):
    move = sa.update(TIMERS).where(matching(TIMERS, "key"))
    link.write(move, [{"the_key": "0", "due_at": -1}])
    link.write(sa.insert(TIMERS), [{"kind": "k", "key": "new", "due_at": 5000}])
    link.write(move, [{"the_key": "new", "due_at": -2}])
    early = sa.select(TIMERS.c.key).where(TIMERS.c.due_at < 0).order_by(TIMERS.c.due_at)
    assert link.column(early) == ["new", "0"]


def test_a_savepoint_takes_back_the_writes_that_wait(cluster):
    with cluster._engine.transaction() as tx:
        tx.link.write(sa.insert(TIMERS), [{"kind": "k", "key": "kept", "due_at": 0}])
        with suppress(ZeroDivisionError), tx.savepoint():
            tx.link.write(sa.insert(TIMERS), [{"kind": "k", "key": "kept", "due_at": 1}])
            raise ZeroDivisionError
        assert tx.link.rows(sa.select(TIMERS)) == [("k", "kept", 0)]


def test_keys_can_go_in_several_places(link):
    early = sa.select(TIMERS.c.due_at).where(among(TIMERS.c.key), TIMERS.c.due_at < 2)
    late = sa.select(-TIMERS.c.due_at).where(matching(TIMERS, "kind"), among(TIMERS.c.key))
    found = link.rows_among(sa.union(early, late), ["1", "5", "7"], kind="k")
    assert sorted(found) == [(-7,), (-5,), (-1,), (1,)]


def test_a_list_that_is_left_half_read_keeps_no_snapshot(tmp_path):
    with Cluster.open(tmp_path / "s.db") as one, Cluster.open(tmp_path / "s.db") as other:
        one.register_nodes(node(name) for name in "abc")
        with one._engine.snapshot() as snapshot:
            next(rest := snapshot.link.pieces(sa.select(schema.nodes), 1))
        other.purge_node("a")
        assert one.index == other.index
        rest.close()
