"""Which time counts against a node, and which process may say that it is silent."""

from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta

import pytest

from steppe.control import Cluster, ManualClock
from steppe.state.transaction import Transaction
from steppe.structs import DisconnectStrategy, StoreError
from steppe.structs.clock import SystemClock
from support.cluster import job, live, node, report, run

SECOND, HOUR = timedelta(seconds=1), timedelta(hours=1)


def status(cluster):
    return cluster.node("a").status


@pytest.fixture
def cluster(connect):
    """It has just heard from a node whose TTL is 30 s."""
    (cluster := connect()).register_nodes([node("a", heartbeat_ttl="30s")])
    return cluster


@pytest.fixture
def lasts(clock):
    """For how many more seconds the node stays ready, while these clusters go on settling."""

    def lasts(*clusters, most=400):
        for seconds in range(most):
            for each in clusters:
                each.settle()
            if status(clusters[0]) != "ready":
                return seconds
            clock.advance(SECOND)
        return None

    return lasts


@contextmanager
def as_server(cluster, flush=lambda: True):
    """With no threads, so that it is as good as paused until it is asked to do something."""
    with cluster._listener.serving(flush):
        cluster._listener.answer_other_servers()
        yield cluster


def test_a_long_write_counts_against_nobody_in_any_process(cluster, connect, clock, lasts):
    other = connect()
    clock.advance(10 * SECOND)
    with other.batch():
        clock.advance(HOUR)
        other.settle()
    assert lasts(cluster) == 20


def test_nor_does_one_that_is_rolled_back(cluster, clock, lasts):
    with suppress(ZeroDivisionError), cluster.batch():
        clock.advance(HOUR)
        raise ZeroDivisionError
    assert lasts(cluster) == 30


def test_a_silent_node_goes_down_between_long_writes(cluster, clock):
    for _ in range(30):
        assert status(cluster) == "ready"
        with cluster.batch():
            clock.advance(9 * SECOND)
        clock.advance(SECOND)
        cluster.settle()
    assert status(cluster) == "down"


def test_time_in_which_the_store_refused_writes_does_not_count(cluster, clock, lasts, monkeypatch):
    def full(_):
        raise StoreError("the disk is full")

    clock.advance(10 * SECOND)
    with monkeypatch.context() as patch:
        patch.setattr(Transaction, "commit", full)
        for _ in range(3):
            with pytest.raises(StoreError):
                cluster.set_node_status("a", "ready")
            clock.advance(HOUR)
    assert lasts(cluster) == 20


def test_a_disconnected_node_is_not_given_up_for_time_that_does_not_count(connect, clock, advance):
    patient = {"disconnect": DisconnectStrategy(lost_after=60 * SECOND)}
    with connect() as cluster:
        cluster.register_nodes([node("a", heartbeat_ttl="30s")])
        run(cluster, job("web", group=patient))
        report(cluster, live(cluster, "web"), "running")
        advance(cluster, seconds=30)
    clock.advance(HOUR)
    advance(cluster := connect(), seconds=29)
    assert status(cluster) == "disconnected"
    advance(cluster, seconds=1)
    assert status(cluster) == "down"


def test_short_lived_clusters_excuse_nothing_and_one_may_look_back(cluster, connect, clock):
    for _ in range(3):
        clock.advance(10 * SECOND)
        with connect() as brief:
            run(brief, job("web"))
            assert status(brief) == "ready"
    with connect() as brief:
        brief.settle(look_back=True)
        assert status(brief) == "down"


@pytest.mark.parametrize("look_back", [False, True])
def test_a_restored_node_has_its_whole_ttl(cluster, clock, tmp_path, lasts, look_back):
    cluster.save_snapshot(file := tmp_path / "backup.db")
    with Cluster.open(":memory:", clock=clock) as restored:
        clock.advance(HOUR)
        restored.restore_snapshot(file)
        restored.settle(look_back=look_back)
        assert lasts(restored) == 30


@pytest.mark.sqlite
def test_so_has_one_in_a_snapshot_that_is_used_as_the_store(cluster, clock, tmp_path, lasts):
    cluster.save_snapshot(file := tmp_path / "backup.db")
    clock.advance(HOUR)
    with Cluster.open(file, clock=clock) as copy:
        copy.settle(look_back=True)
        assert lasts(copy) == 30


def test_a_fork_has_no_servers(cluster, clock):
    with as_server(cluster), cluster.fork(clock=(own := ManualClock(clock.now()))) as copy:
        own.advance(30 * SECOND)
        copy.settle()
        assert (status(copy), status(cluster)) == ("down", "ready")


def test_beside_a_server_nobody_else_looks_and_no_loop_spins(cluster, connect, clock):
    with as_server(connect()) as server:
        clock.advance(HOUR)
        cluster.settle()
        cluster.settle(look_back=True)
        assert status(cluster) == "ready"
        assert cluster.next_due() > clock.now()
        server.settle()
        assert status(cluster) == "down"


def test_a_server_first_stores_the_heartbeats_that_wait_in_it(cluster, clock):
    with as_server(cluster, lambda: bool(cluster.set_node_status("a", "ready"))):
        clock.advance(HOUR)
        with cluster.batch():
            cluster.settle()
            assert cluster.next_due() > clock.now()
        cluster.settle()
        assert (status(cluster), cluster.next_due()) == ("ready", clock.now() + 30 * SECOND)


def test_a_server_that_is_stopping_finds_nobody_silent(cluster, clock):
    with as_server(cluster, lambda: False):
        clock.advance(HOUR)
        cluster.settle()
        assert status(cluster) == "ready"


@pytest.mark.parametrize(("is_waiting", "after"), [(True, "ready"), (False, "down")])
def test_a_server_waits_for_the_others_word(cluster, connect, clock, is_waiting, after):
    def flush():
        return not is_waiting or bool(follower.set_node_status("a", "ready"))

    with as_server(cluster), as_server(follower := connect(), flush):
        clock.advance(60 * SECOND)
        cluster.settle()
        assert status(cluster) == "ready"
        assert cluster.next_due() > clock.now()
        follower._listener.answer_other_servers()
        cluster.settle()
        assert status(cluster) == after


def test_it_gives_up_on_one_that_stays_paused_and_that_one_comes_back(cluster, connect, lasts):
    with as_server(cluster), as_server(paused := connect()):
        assert lasts(cluster) == 30 + 300 + 30
        paused._listener.answer_other_servers()
        cluster.set_node_status("a", "ready")
        assert lasts(cluster, most=40) is None


@pytest.mark.parametrize("look_back", [False, True])
def test_a_stopped_servers_nodes_have_a_whole_ttl_from_the_first_look(
    cluster, connect, clock, lasts, look_back, tmp_path
):
    with as_server(connect()):
        clock.advance(10 * SECOND)
    clock.advance(HOUR)
    cluster.settle(look_back=look_back)
    assert (lasts(cluster), list(tmp_path.glob("*-server-*"))) == (30, [])


def test_or_from_when_another_process_takes_a_heartbeat(cluster, connect, clock):
    with as_server(cluster):
        pass
    connect().set_node_status("a", "ready")
    clock.advance(30 * SECOND)
    connect().settle(look_back=True)
    assert status(cluster) == "down"


@pytest.mark.sqlite
def test_a_server_whose_lock_was_deleted_takes_it_again(cluster, connect, clock, tmp_path):
    with as_server(connect()) as server:
        (lock,) = tmp_path.glob("*-server-*")
        assert lock.stat().st_mode & 0o077 == 0
        lock.unlink()
        cluster.settle(look_back=True)
        server._listener.answer_other_servers()
        clock.advance(HOUR)
        cluster.settle()
        assert status(cluster) == "ready"


class TestOnTheMachinesClock:
    @pytest.fixture
    def cluster(self, clock, monkeypatch, open_real):
        """The test moves the machine's clock, and a step of a second is a pause."""
        monkeypatch.setattr(SystemClock, "now", lambda _: clock.now())
        monkeypatch.setattr("steppe.control.watchers.listener._YIELD", 0)
        (cluster := open_real()).register_nodes([node("a", heartbeat_ttl="3s")])
        return cluster

    @pytest.fixture
    def open_real(self, tmp_path, monkeypatch):
        """Its pulse beats only when the test says so."""
        monkeypatch.setattr("steppe.state.pulse._BEAT", 3600)
        with ExitStack() as stack:
            yield lambda: stack.enter_context(Cluster.open(tmp_path / "real.db"))

    @staticmethod
    def run_for(cluster, clock, seconds, *beside):
        """Every cluster but these is paused meanwhile."""
        for _ in range(seconds * 4):
            clock.advance(SECOND / 4)
            for each in (cluster, *beside):
                each._engine.gaps._pulse.beat()
        cluster.settle()
        return status(cluster)

    @pytest.mark.parametrize("pause", [SECOND, 24 * HOUR], ids=str)
    def test_pauses_and_jumps_do_not_count_however_often(self, cluster, clock, pause):
        seen = []
        for _ in range(3):
            clock.advance(pause)
            cluster.settle()
            seen.append(self.run_for(cluster, clock, 1))
        assert seen == ["ready", "ready", "down"]

    def test_the_pause_of_a_process_that_takes_no_heartbeats_excuses_nobody(
        self, cluster, clock, open_real
    ):
        (side := open_real()).register_nodes([node("b")])
        assert self.run_for(cluster, clock, 2) == "ready"
        run(side, job("web"))
        assert self.run_for(cluster, clock, 1) == "down"

    def test_but_that_process_blames_nobody_for_it(self, cluster, clock, open_real):
        cluster.close()
        reopened = open_real()
        clock.advance(HOUR)
        run(reopened, job("web"))
        assert [self.run_for(reopened, clock, each) for each in (2, 1)] == ["ready", "down"]

    @pytest.mark.parametrize("writes", [False, True])
    def test_nobody_blames_a_node_for_the_pause_of_another_that_takes_heartbeats(
        self, cluster, clock, open_real, writes
    ):
        other = open_real()
        assert self.run_for(other, clock, 1, cluster) == "ready"
        assert self.run_for(other, clock, 400) == "ready"
        assert other.next_due() > clock.now() + SECOND
        open_real().settle(look_back=True)
        cluster._engine.gaps._pulse.beat()
        assert self.run_for(other, clock, 1) == "ready"  # a second pause
        if writes:
            run(cluster, job("web"))
        cluster._engine.gaps._pulse.beat()
        assert [self.run_for(other, clock, 1, cluster) for _ in "12"] == ["ready", "down"]

    def test_one_that_runs_and_never_writes_again_holds_nobody_up(self, cluster, clock, open_real):
        self.run_for(other := open_real(), clock, 2, cluster)
        assert self.run_for(other, clock, 1, cluster) == "down"

    def test_nor_does_one_that_has_closed(self, cluster, clock, open_real, tmp_path):
        cluster.close()
        clock.advance(3 * SECOND)
        (other := open_real()).settle(look_back=True)
        assert (status(other), list(tmp_path.glob("*-listener-*"))) == ("down", [])

    def test_one_that_takes_heartbeats_too_waits_five_minutes(self, cluster, clock, open_real):
        (other := open_real()).set_node_status("a", "ready")
        assert [self.run_for(other, clock, each) for each in (302, 1)] == ["ready", "down"]

    def test_a_jump_that_is_taken_back_excuses_nothing_later(self, cluster, clock):
        for span in (2 * HOUR, -2 * HOUR):
            clock.advance(span)
            cluster.set_node_status("a", "ready")
        self.run_for(cluster, clock, 3)
        assert self.run_for(cluster, clock, 3) == "down"

    def test_a_heartbeat_that_waited_for_the_lock_vouches_for_the_rest(
        self, cluster, clock, monkeypatch
    ):
        """As when the lock's holder was killed, and so told nobody."""

        def wait_and_begin(connection, write, begin=cluster._engine.database._begin):
            for _ in range(20 * write):
                clock.advance(SECOND / 4)
                cluster._engine.gaps.unstored(writing=False)
            return begin(connection, write)

        with monkeypatch.context() as patch:
            patch.setattr(cluster._engine.database, "_begin", wait_and_begin)
            cluster.register_nodes([node("b", heartbeat_ttl="1h")])
        assert [self.run_for(cluster, clock, each) for each in (2, 1)] == ["ready", "down"]
