"""Scheduling in the background, and the store's memory of an embedder's rules."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from threading import Event

import pytest

from steppe.cli import main
from steppe.control import Cluster
from steppe.control.reads.waiting import wait_until
from steppe.state.topics import job_topic
from steppe.structs import Conflict, Report, TimedOut
from support.cluster import job, live, node, placed, run


def not_a(query):
    yield query.verdict("name", wanted="another", read=lambda n: n.name, test=lambda n: n != "a")


def anywhere(query, weight=0):
    yield from ()


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_it_schedules_what_any_process_submits_and_notices_silence(tmp_path):
    with Cluster.open(tmp_path / "s.db") as cluster, Cluster.open(tmp_path / "s.db") as other:
        with cluster.scheduling(), other.scheduling():
            cluster.register_nodes([node("a")])
            for name, through in (("x", cluster), ("y", other)):
                through.submit(job(name, config={"run_for": "1s"}))
            eventually(lambda: len(other.allocations()) == 2)
            cluster.register_nodes([node("b", heartbeat_ttl="1s")])
            eventually(lambda: other.node("b").status == "down")
        with cluster.batch(), pytest.raises(Conflict, match="inside a batch"), cluster.scheduling():
            pass


def test_a_server_that_lacks_the_rules_leaves_the_work_to_one_that_has_them(tmp_path):
    with Cluster.open(tmp_path / "s.db") as plain, plain.scheduling():
        plain.register_nodes([node("a"), node("b")])
        with Cluster.open(tmp_path / "s.db", checks=[not_a]) as own, own.scheduling():
            own.register_nodes([node("c")])
            plain.submit(job("x"))
            eventually(lambda: plain.allocations())
            assert placed(plain, "x") == {"b": 1}


@pytest.fixture
def full(cluster):
    """The end of an element of an array, whose other element waits for its room."""
    cluster.register_nodes([node("a")])
    run(cluster, job("array", 2, cpu=3000, type="batch"))
    return [Report(each.id, "complete") for each in live(cluster, "array")]


@pytest.mark.parametrize(
    ("refill", "others", "started"), [(True, [], 1), (False, [], 0), (True, [job("other")], 0)]
)
def test_a_report_refills_its_room_in_its_own_commit_unless_other_work_is_due(
    cluster, full, refill, others, started
):
    with cluster.scheduling():
        with cluster.batch():
            cluster.submit_all(others)
            cluster.report(full, refill=refill)
            assert len(live(cluster, "array")) == started
        eventually(lambda: live(cluster, "array"))


def test_a_cluster_that_no_longer_schedules_refills_nothing(cluster, full):
    with cluster.scheduling():
        pass
    cluster.report(full, refill=True)
    assert live(cluster, "array") == []


def test_a_refill_that_fails_halfway_costs_only_itself(cluster, full, monkeypatch):
    def fail_afterwards(*arguments):
        commit(*arguments)
        raise ZeroDivisionError

    commit = cluster._broker._commit
    with cluster.scheduling():
        with cluster.batch(), monkeypatch.context() as patch:
            patch.setattr(cluster._broker, "_commit", fail_afterwards)
            cluster.report(full, refill=True)
            assert [each.client_status for each in cluster.allocations("array")] == ["complete"]
        eventually(lambda: live(cluster, "array"))


def test_a_wait_looks_again_only_after_the_change_that_it_names(cluster, monkeypatch):
    def look():
        looks.append([each.id for each in cluster.jobs()])
        if "wanted" not in looks[-1]:
            raise TimedOut("not yet", [job_topic(("default", "wanted"))])

    def note_wait(event, seconds):
        asleep.append(seconds)
        return Event.wait(event, seconds)

    looks, asleep = [], []
    monkeypatch.setattr("steppe.control.reads.waiting.POLL", 20)
    monkeypatch.setattr(
        "steppe.control.reads.waiting.Event", type("E", (Event,), {"wait": note_wait})
    )
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(wait_until, cluster._engine, look, 60)
        eventually(lambda: asleep)
        for name in (*"abcdefgh", "wanted"):
            cluster.submit(job(name))
        waiting.result(10)
    assert [*map(len, looks)] == [0, 9]


@pytest.fixture
def own(connect):
    cluster = connect(checks=[not_a])
    cluster.register_nodes([node("a"), node("b")])
    return cluster


def test_a_process_that_lacks_them_stores_its_change_and_says_why_once(own, connect, caplog):
    run(plain := connect(), job("x"))
    assert (plain.settle(), plain.next_due(), plain.is_overdue()) == (0, None, False)
    assert (plain.allocations(), plain.missing_rules()) == ([], ["check not_a"])
    assert ["check not_a" in each.getMessage() for each in caplog.records] == [True]
    with pytest.raises(Conflict, match="check not_a"):
        plain.place(job("y"))
    own.settle()
    assert (placed(own, "x"), len(own.jobs())) == ({"b": 1}, 1)


@pytest.mark.parametrize("way", ["settle", "process"])
def test_a_plan_is_dropped_if_the_store_gains_rules_while_it_is_made(connect, way):
    def interrupted(query):
        own.register_nodes([node("b")])
        yield from ()

    plain, own = connect(), connect(checks=[not_a])
    plain.register_nodes([node("a")])
    evaluation = plain.submit(job("x")).evaluation
    plain._worker.rules = plain._worker.rules._replace(checks=[interrupted])
    plain.settle() if way == "settle" else plain._worker.process(evaluation.id)
    assert plain.allocations() == []


def test_its_timers_still_fire(own, connect, clock):
    own.register_nodes([node("c", heartbeat_ttl="1s")])
    plain = connect()
    clock.advance(timedelta(seconds=2))
    plain.settle()
    assert plain.node("c").status == "down"


def test_more_rules_are_remembered_with_the_first_write_and_not_by_a_dry_run(own, connect):
    more = connect(checks=[not_a], scorers=[partial(anywhere, weight=1)])
    more.plan(job("x"))
    assert own.missing_rules() == []
    assert more.place(job("x"))
    assert own.missing_rules() == ["scorer anywhere"]


def test_rules_that_share_a_name_are_counted(connect):
    connect(scorers=[partial(anywhere, weight=n) for n in (1, 2)]).register_nodes([node("a")])
    assert connect(scorers=[anywhere]).missing_rules() == ["scorer anywhere #2"]


def test_dry_runs_and_forks_warn_and_go_on(own, connect, caplog):
    assert connect().plan(job("x")).placed[0].node_name == "a"
    with connect().fork() as fork:
        assert fork.place(job("x"))
    assert ["may differ" in each.getMessage() for each in caplog.records] == [True, True]
    assert connect().missing_rules() == ["check not_a"]


def test_a_command_places_nothing_until_an_operator_lifts_them(own, tmp_path, capsys):
    def steppe(*words):
        assert main(["--db", str(tmp_path / "steppe.db"), *words]) == 0
        return " ".join("".join(capsys.readouterr()).split())

    (file := tmp_path / "x.hcl").write_text('job "x" {\n task "t" {\n driver = "exec"\n }\n}')
    assert "check not_a" in steppe("job", "run", str(file))
    assert (own.job("x").id, own.allocations()) == ("x", [])
    assert "Forgot: check not_a" in steppe("operator", "forget-rules")
    assert placed(own, "x") == {"a": 1}


def test_a_timer_that_another_process_sets_with_no_index_is_seen(connect, clock):
    first, second = connect(), connect()
    assert first.next_due() is None
    second.capacity.simulate_boot("n", timedelta(seconds=5))
    assert first.next_due() == clock.now() + timedelta(seconds=5)
