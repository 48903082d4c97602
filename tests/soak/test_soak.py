"""A quick run of the soak, the histories that once failed, and the proof that it finds faults."""

from collections import Counter

import pytest

from soak.replay import play, report, shrink
from steppe.control.operations import volumes
from steppe.scheduler.feasibility.result import FilterResult
from steppe.scheduler.queues.reserving import Reserving

REACHED = {
    *("service", "batch", "system", "sysbatch", "child", "gang", "part of a card", "canary"),
    *("update", "drained", "lost", "silent node", "started node", "collected", "solo", "pg"),
    *("preemption", "reclaim", "consolidation", "reservation"),
    *("exclusive", "apart", "near", "adopted", "resized", "run once", "beside used memory"),
    *("throttled", "held", "cancelled", "timed out", "shut"),
}


def test_a_few_histories_reach_every_feature_with_no_finding():
    seen = Counter()
    for seed in (5, 19, 23, 74, 3, 8, 13, 1):
        words, happened = report(seed)
        assert words is None, words
        seen += happened
    assert REACHED.difference(seen) == set()


def submit(name, *groups, **fields):
    return "submit", {"name": name, "groups": [*groups] or [{}], **fields}


def nodes(*names, **fields):
    return [("node", {"name": name, **fields}) for name in names]


def test_a_chain_is_cancelled_revived_and_run_in_order():
    def after(name, cause):
        return "submit_after", {"name": name, "groups": [{}], "causes": {cause: "succeeded"}}

    history = [
        [*nodes("a", real=True), submit("etl1", run_once=True)],
        [after("etl2", "0"), after("etl3", "1"), ("estimate", {})],
        [("end_cause", {"pick": "etl1", "how": "failed"})],
        [("retry_cause", {"pick": "etl1"})],
        *([("end_cause", {"pick": each, "how": "complete"})] for each in ("etl1", "etl2")),
    ]
    finding, seen = play(history)
    assert (finding, seen["revived"], seen["after"]) == (None, 2, 2)


QUEUES = [("queue", {"name": "y", "quota": 8, "reserve_after": 60}), ("queue", {"name": "z"})]
CANARY = {"update": {"canary": 1}}
H100S = {"cards": {"count": 2, "model": "H100"}}
HISTORIES = {
    "a queued job in the place of a purged one that still runs": [
        [*nodes("d", cpu=2000), *QUEUES, submit("etl5", {"cpu": 1500})],
        [("stop", {"pick": "etl5", "purge": True}), submit("etl5", {"cpu": 1000}, queue="y")],
    ],
    "a queued repair that outranks its job": [
        [*nodes("a", real=True), *QUEUES, ("queue", {"name": "y", "quota": 8, "shield": 120})],
        [submit("web2", {"cpu": 1500, "count": 2}, queue="y", preemptible=True)],
        [("obey", {})],
        [submit("web2", {"count": 2, "cpu": 4000, **CANARY}, queue="y", priority=20)],
        [("resize", {"pick": "web2.g0[1]", "cpu": 500})],
        [submit("etl5", {"cpu": 1500}, queue="y", priority=20)],
        [submit("etl1", {"cpu": 4000}, queue="z", priority=80)],
        [("end", {"pick": "web2.g0[1]", "how": "stop"})],
        [("obey", {})],
    ],
    "a repair of a version that was a gang, and releasing room": [
        [*nodes("a", real=True), *nodes("c", "d"), ("configure", {"preempt": True})],
        [submit("web1", {}, {})],
        [submit("web2", {"cpu": 2500, "count": 2}, {"cpu": 1500, "count": 5, "rule": "port"})],
        [("stop", {"pick": "web1"})],
        [submit("web1", {"cpu": 1000, "count": 2}, priority=20, grace=60)],
        [submit("etl4", {"cpu": 1500})],
        [submit("web1", {"count": 2, "update": {"canary": 1}})],
        [submit("agent1")],
        [submit("etl4")],
    ],
    "a canary beside an update that has no verdict": [
        [*nodes("a", real=True), *nodes("b", real=True), submit("agent2", {"rule": "ports"})],
        [submit("agent2", {"update": {"canary": 50}})],
        [("change", {"pick": "agent2", "priority": 80})],
    ],
    "a repair that outranks its job": [
        [*nodes("a"), *nodes("c", cpu=8000), ("configure", {"preempt": True})],
        [submit("web1", {"cpu": 1500, "count": 3}, priority=20)],
        [submit("web2", {"cpu": 1500})],
        [submit("etl5", {})],
        [submit("web2", {"cpu": 2500, "rule": "racks"} | CANARY, priority=20)],
        [submit("etl1", {"count": 3})],
        [
            submit(
                "etl5",
                {"cpu": 1500, "run_for": 0},
                {"cpu": 1500, "count": 2},
                {"cpu": 1500, "count": 3},
                priority=80,
            )
        ],
    ],
    "two waiting groups and a reservation": [
        [*nodes("a"), *QUEUES, submit("etl1", {"cpu": 2500}, queue="y")],
        [submit("etl2", {"volume": "pg"}, {"cpu": 2500}, queue="y")],
        [("wait", {"seconds": 150})],
    ],
    "a system job and its volume": [
        [*nodes("a", attachments=0), submit("agent1", {"volume": "solo"}, namespace="lab")],
        [("volume", {"name": "solo", "namespace": "lab"})],
    ],
    "a system job and the end of a writer": [
        [*nodes("a"), ("volume", {"name": "scratch"}), submit("etl1", {"volume": "scratch"})],
        [submit("agent1", {"volume": "scratch"})],
        [("stop", {"pick": "etl1"})],
    ],
    "a node joins a running sysbatch job": [[*nodes("a"), submit("patch1")], nodes("b")],
    "a second look at a disconnected node": [
        [*nodes("a"), submit("patch1"), submit("agent1")],
        [("mishap", {"pick": "a", "status": "disconnected"})],
    ],
    "a rollout waits for a node that then closes": [
        [*nodes("a", "b"), submit("agent1")],
        [submit("agent1", {"volume": "scratch"})],
        [("close", {"pick": "a"})],
    ],
    "a repair beside a canary that its queue refuses": [
        [*nodes("a"), *QUEUES, submit("web1", {"count": 2}, queue="y")],
        [submit("web1", {"count": 2, "image": 1, **CANARY}, queue="z")],
        [("mishap", {"pick": "a", "status": "down"})],
        nodes("b"),
    ],
    "a repair beside a canary that never fits": [
        [*nodes("a", "b"), *QUEUES, submit("web1", {"count": 2}, queue="y")],
        [submit("web1", {"count": 2, "rule": "zone", **CANARY}, queue="y")],
        [("mishap", {"pick": "a", "status": "down"})],
    ],
    "a gang whose update does not fit is paused": [
        [*nodes("a"), submit("web1")],
        [submit("web1", {"count": 5, "cpu": 1000}, grace=0)],
        [("steer", {"pick": "web1", "action": "pause"})],
    ],
    "a service uses up its attempts before its update reaches it": [
        [*nodes("a", real=True), submit("web1", {"count": 2, "retries": 1})],
        [("end", {"pick": "web1.g0[1]", "how": "failed"})],
        [("wait", {})],
        [("change", {"pick": "web1", "image": 2})],
        [("end", {"pick": "web1.g0[1]", "how": "failed"})],
    ],
    "a repair from before its job had a queue, on the node that the job has reserved": [
        [*nodes("b", cards=4), *nodes("c", cards=4, sick=True, model="H100")],
        [("queue", {"name": "y", "quota": 2, "reserve_after": 60})],
        [("configure", {"preempt": True})],
        [submit("web1", H100S)],
        [submit("web1", {"update": {"canary": 1}}, H100S, queue="y")],
        [("wait", {})],
        [submit("etl1", {**H100S, "run_for": 20}, priority=80)],
        [("wait", {})],
    ],
    "groups that wait for different reasons": [
        [*nodes("a"), *QUEUES, submit("etl1", {"run_for": 0}, {})],
        [submit("etl1", {"rule": "zone"}, {"volume": "part"}, queue="y")],
    ],
    "cores and cards by fragmentation, with no node left": [
        [*nodes("a", cards=2), ("configure", {"algorithm": "fragmentation"})],
        [submit("etl1", {"cards": {"count": 1}})],
        [("mishap", {"pick": "a", "status": "purged"})],
    ],
}


@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_has_no_finding(name):
    finding, _ = play(HISTORIES[name])
    assert finding is None, finding


QUALIFYING = Reserving._qualifying


@pytest.mark.parametrize(
    ("name", "fault", "kind"),
    [
        pytest.param(
            "two waiting groups and a reservation",
            (Reserving, "_qualifying", lambda *given: QUALIFYING(*given)[:1]),
            "it logged an error",
            id="the reservation loop",
        ),
        pytest.param(
            "a system job and its volume",
            (volumes, "evaluate_users", lambda *_: None),
            "a system job waits though it fits",
            id="a missed volume",
        ),
        pytest.param(
            "a system job and the end of a writer",
            (FilterResult, "is_held_up", False),
            "a system job waits though it fits",
            id="a missed claim",
        ),
    ],
)
def test_a_fault_that_is_put_back_is_found(monkeypatch, name, fault, kind):
    monkeypatch.setattr(*fault)
    assert play(HISTORIES[name])[0].kind == kind


def test_a_disconnected_node_may_be_missed_first_by_either_process():
    history = [
        [("node", {"name": "a", "real": True, "ttl": 60})],
        [("mishap", {"pick": "a", "status": "disconnected"})],
        [("wait", {"seconds": 40})],
        [("reopen", {})],
        [("wait", {})],
    ]
    assert play(history)[0] is None


def test_a_finding_is_shrunk_to_what_it_needs(monkeypatch):
    monkeypatch.setattr(volumes, "evaluate_users", lambda *_: None)
    noise = [*nodes("b", cpu=2000), submit("web1", {"count": 2})]
    first, last = HISTORIES["a system job and its volume"]
    finding, _ = play([noise, first, [("stop", {"pick": 0})], last, noise])
    assert shrink(finding).history == [first, last]


def test_a_history_with_a_window_a_disabled_card_and_a_models_quota():
    shares = {"resource": "gpu", "quota": 8}
    on_h100s = {"count": 4, "cpu": 300, "cards": {"model": "H100"}}
    history = [
        [*nodes("a", cards=4, model="H100"), *nodes("b", cards=4)],
        [
            ("queue", {"name": "y", "h100": {"quota": 2}} | shares),
            ("queue", {"name": "z"} | shares),
        ],
        [submit("etl1", on_h100s, queue="z")],
        [("book", {"nodes": "[ab]", "after": 1000, "seconds": 500})],
        [submit("etl2", on_h100s, queue="y", max_runtime=600), submit("web1", queue="y")],
        [("disable", {"pick": "a", "card": "g0", "evict": True})],
        nodes("a", cards=4, model="H100", cpu=8000),
        *[[("wait", {})]] * 8,
    ]
    finding, seen = play(history)
    assert finding is None
    assert all(seen[each] for each in ("before a window", "reopened", "model reclaimed"))
