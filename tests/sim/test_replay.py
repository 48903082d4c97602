import json
import os
import random
import subprocess
import sys
from datetime import timedelta
from io import BytesIO
from itertools import pairwise
from pathlib import Path

import attrs
import pytest

from steppe.control import Cluster, ManualClock
from steppe.jobspec import load_capacity
from steppe.sim import Variant, replay, simulate
from steppe.structs import (
    Allotment,
    Arrival,
    InvalidInput,
    Job,
    Queue,
    Resources,
    SchedulerConfig,
    Task,
    TaskGroup,
    Waits,
    nodes_from_entries,
)

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
SIZE = {"cpu": 4000, "memory": 8000, "disk": 100_000}
ARRAY = """array "cloud" {
  max_count    = %d
  idle_timeout = "10m"
  shape "box" {
    cores  = 4
    cpu    = 4000
    memory = 8000
    disk   = 100000
    price  = 3
  }
}"""


def nodes(count=1, gpus=0, model="T4"):
    cards = [{"vendor": "nvidia", "type": "gpu", "name": model, "count": gpus}] if gpus else []
    return nodes_from_entries([{"name": model + "-{i}", "count": count, "devices": cards, **SIZE}])


def array(max_count):
    return load_capacity(BytesIO((ARRAY % max_count).encode()))


def job(name="job", at=0, minutes=60, **asks):
    """Unless it asks otherwise, it takes the CPU of a whole node."""
    return Arrival(name=name, submit=at * MINUTE, duration=minutes * MINUTE, **{"cpu": 4000} | asks)


def mixed_jobs(count, gap):
    dice = random.Random(1)
    return [
        job(
            at=dice.randrange(count // 3) * gap,
            minutes=dice.choice([0, 10, 25, 60]),
            count=dice.choice([1, 1, 2]),
            cpu=dice.choice([300, 1000]),
            memory=dice.choice([100, 2000]),
            gpus=dice.choice([0, 1, 1, 2]),
            millicores=dice.choice([300, 500, 1000]),
            models=dice.choice([(), (), ["A10"]]),
            priority=dice.choice([30, 50, 70]),
            gang=dice.random() < 0.3,
        )
        for _ in range(count)
    ]


def stored_job(name, cpu, **config):
    task = Task(name="t", driver="exec", resources=Resources(cpu=cpu), config=config)
    return Job(id=name, type="batch", groups=[TaskGroup(name="g", tasks=[task])])


@pytest.fixture
def cluster():
    with Cluster.open(":memory:", clock=ManualClock()) as opened:
        yield opened


@pytest.fixture
def run(cluster):
    return lambda *jobs, seed=0, **variant: simulate(cluster, jobs, Variant(**variant), seed=seed)


def test_waits_and_use_on_one_node(run):
    """They run in minutes 0-60, 60-90 and 120-180."""
    result = run(
        job("c", at=120, cpu=1000, memory=2000, queue="y"),
        job("a", memory=4000, queue="x"),
        job("b", at=20, minutes=30, cpu=2000, memory=8000, queue="x"),
        nodes=nodes(),
    )
    assert (result.jobs, result.finished, result.span, result.stuck) == (3, 3, 3 * HOUR, {})
    assert result.waits_by_queue == {
        "x": Waits(jobs=2, started=2, median=20 * MINUTE, p95=40 * MINUTE, worst=40 * MINUTE),
        "y": Waits(jobs=1, started=1, median=0 * MINUTE, p95=0 * MINUTE, worst=0 * MINUTE),
    }
    assert result.utilisation == pytest.approx({"cpu": 90 / 180, "memory": 75 / 180})
    assert result.peak_utilisation == {"cpu": 1, "memory": 1}
    assert (result.node_hours, result.cost, result.fragmentation) == (3, None, None)


def test_the_95th_percentile_is_by_nearest_rank(run):
    waits = run(*[job(minutes=1)] * 30, nodes=nodes()).waits
    assert (waits.median, waits.p95, waits.worst) == (14.5 * MINUTE, 28 * MINUTE, 29 * MINUTE)


def test_a_wait_lasts_until_the_last_allocation_starts(run):
    result = run(job(count=3), nodes=nodes(2))
    assert (result.waits.worst, result.span, result.finished) == (HOUR, 2 * HOUR, 1)


def test_freed_room_goes_to_the_highest_priority(run):
    low, high = job(at=1, queue="low", priority=10), job(at=2, queue="high", priority=90)
    waits = run(job(), low, high, nodes=nodes()).waits_by_queue
    assert (waits["high"].worst, waits["low"].worst) == (58 * MINUTE, 119 * MINUTE)


@pytest.mark.parametrize(
    ("compress", "wait", "span"), [(1, 0, 180), (4, 30, 120), (1e9, 60, 120), (0.5, 0, 300)]
)
def test_compressing_moves_arrivals_and_not_durations(run, compress, wait, span):
    result = run(job(), job(at=120), nodes=nodes(), compress=compress)
    assert (round(result.waits.worst / MINUTE), result.span) == (wait, span * MINUTE)


@pytest.mark.parametrize("jobs", [[], [job(minutes=0)] * 3], ids=["no jobs", "no time"])
def test_a_run_may_take_no_time(run, jobs):
    result = run(*jobs, nodes=nodes())
    assert (result.finished, result.span, result.timeline) == (len(jobs), 0 * HOUR, ())


def test_parts_of_cards_leave_fragments(run):
    """Each card has 0.4 left, which no task can use."""
    result = run(*[job(cpu=100, gpus=1, millicores=600)] * 4, nodes=nodes(gpus=2))
    assert result.span == 2 * HOUR
    assert (result.utilisation["gpu"], result.fragmentation) == pytest.approx((0.6, 0.4))


def test_a_job_waits_for_its_own_model(run):
    both = [*nodes(gpus=1), *nodes(gpus=1, model="A10")]
    assert run(*[job(gpus=1, models=["A10", "H100"])] * 2, nodes=both).span == 2 * HOUR


@pytest.mark.parametrize(("algorithm", "wait"), [("binpack", 0), ("spread", 50)])
def test_the_algorithm_decides_whether_a_node_is_left_empty(run, algorithm, wait):
    result = run(job(cpu=1000), job(cpu=1000), job(at=10), nodes=nodes(2), algorithm=algorithm)
    assert (result.algorithm, result.waits.worst) == (algorithm, wait * MINUTE)


@pytest.mark.parametrize(("gang", "busy"), [(True, [1, 2]), (False, [2, 1])])
def test_a_gang_holds_nothing_while_it_waits(run, gang, busy):
    result = run(job(), job(count=2, gang=gang), nodes=nodes(2))
    assert (result.waits.worst, result.span) == (HOUR, 2 * HOUR)
    assert [result.timeline[at].running for at in (0, -1)] == busy


def test_a_preempted_job_starts_again_from_nothing(cluster, run):
    """The first runs in minutes 0-20 and 50-110."""
    cluster.set_scheduler_config(SchedulerConfig(preempt_batch=True))
    result = run(job(priority=10), job(at=20, minutes=30, priority=90), nodes=nodes())
    assert (result.evictions, result.finished, result.span) == (1, 2, 110 * MINUTE)
    assert (result.waits.worst, result.utilisation["cpu"]) == (0 * HOUR, 1)


def test_a_queue_takes_back_its_quota(run):
    """One of x's runs in minutes 0-20 and 50-110."""
    queues = [Queue(name=name, gpu=Allotment(quota=1)) for name in "xy"]
    lent, owner = job(gpus=1, queue="x"), job(at=20, minutes=30, gpus=1, queue="y")
    result = run(lent, lent, owner, nodes=nodes(2, gpus=1), queues=queues)
    assert (result.evictions, result.span, result.waits.worst) == (1, 110 * MINUTE, 0 * HOUR)
    at_30 = next(each for each in result.timeline if each.start >= 30 * MINUTE)
    assert (result.timeline[0].gpus_by_queue["x"], at_30.gpus_by_queue) == (2, {"x": 1, "y": 1})


def test_an_array_is_paid_for_from_boot_until_it_stops(run):
    """Two nodes boot for 5 minutes, work for 60 and idle for 10, at 3 an hour."""
    result = run(job(count=2, gang=True), capacity=array(4), boot_delay=5 * MINUTE)
    assert (result.nodes_started, result.waits.worst, result.span) == (2, 5 * MINUTE, 75 * MINUTE)
    assert (result.cost, result.node_hours) == pytest.approx((7.5, 140 / 60))
    assert result.utilisation["cpu"] == pytest.approx(60 / 70)


@pytest.mark.parametrize(
    ("at", "most", "started", "paid_minutes"),
    [
        pytest.param(0, 1, 1, 2 + 120 + 10, id="a limit makes the second wait"),
        pytest.param(65, 4, 1, 65 + 60 + 10, id="an idle node is used again"),
        pytest.param(300, 4, 2, 2 * 72, id="a stopped node costs nothing"),
    ],
)
def test_two_jobs_on_an_array(run, at, most, started, paid_minutes):
    result = run(job(), job(at=at), capacity=array(most))
    assert (result.finished, result.nodes_started) == (2, started)
    assert result.cost == pytest.approx(paid_minutes / 60 * 3)


@pytest.fixture
def fails_once(monkeypatch):
    """The first node fails after 20 minutes, and then none does."""
    times = iter([20 * MINUTE // timedelta(microseconds=1) - 1])
    monkeypatch.setattr(random.Random, "expovariate", lambda *_: next(times, 1e18))


@pytest.mark.parametrize(
    ("count", "repair", "span", "node_minutes"),
    [
        pytest.param(1, 30, 110, 80, id="alone"),
        pytest.param(2, 30, 110, 190, id="a gang starts again whole"),
        pytest.param(1, 5000, 5080, 80, id="a repair of days is waited for"),
    ],
)
@pytest.mark.usefixtures("fails_once")
def test_lost_work_starts_again_after_the_repair(run, count, repair, span, node_minutes):
    failing = {"mean_time_to_failure": DAY, "repair_time": repair * MINUTE}
    result = run(job(count=count, gang=count > 1), nodes=nodes(count), **failing)
    assert (result.node_failures, result.lost, result.evictions, result.finished) == (1, 1, 0, 1)
    assert (result.span, result.node_hours) == (span * MINUTE, pytest.approx(node_minutes / 60))


@pytest.mark.parametrize("gang", [False, True])
@pytest.mark.parametrize("where", [{"nodes": nodes(2)}, {"capacity": array(2)}], ids=list("na"))
def test_a_job_that_outlasts_its_nodes_ends_once_the_failures_do(run, where, gang):
    failing = {"mean_time_to_failure": HOUR, "repair_time": 5 * MINUTE}
    result = run(job(minutes=600, count=2, gang=gang), **where, **failing)
    assert result.finished == 1
    assert result.node_failures >= result.lost > 3
    assert 10 * HOUR < result.span < 21 * HOUR


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ({"nodes": nodes()}, "could never fit"),
        ({"capacity": array(2)}, "no match: it needs 9,000 MHz"),
        ({"nodes": nodes(), "queues": [Queue(name="q")]}, "never"),
    ],
    ids=["nodes", "array", "queue"],
)
def test_a_job_that_never_fits_is_explained_and_holds_up_nobody(run, where, words):
    result = run(job("big", cpu=9000, queue="q"), job("small", queue="q"), **where)
    assert (result.finished, result.waits.started, [*result.stuck]) == (1, 1, ["big"])
    assert words in result.stuck["big"]
    assert result.span < 2 * HOUR


def test_only_the_first_stuck_jobs_are_explained(run):
    result = run(*(job(f"j{n}") for n in range(12)))
    assert (result.waits, len(result.stuck)) == (Waits(jobs=12, started=0), 10)


def test_a_live_store_keeps_its_work_running_and_stays_untouched(tmp_path):
    def contents():
        return [Path(tmp_path, name).read_bytes() for name in ("live.db", "live.db-wal")]

    with Cluster.open(tmp_path / "live.db", clock=ManualClock()) as live:
        live.register_nodes(nodes(2))
        live.submit(stored_job("old", 4000))
        live.settle()
        before = contents()
        variant = Variant(algorithm="spread", queues=[Queue(name="q")], capacity=array(0))
        result = simulate(live, [job(), job()], variant)
        assert (result.span, result.utilisation["cpu"]) == (2 * HOUR, 1)
        assert contents() == before


@pytest.mark.parametrize(("hours", "finished"), [(23, 1), (25, 0)])
def test_the_work_of_a_store_is_waited_for_up_to_a_day(cluster, run, hours, finished):
    cluster.register_nodes(attrs.evolve(each, simulated=True) for each in nodes())
    cluster.submit(stored_job("old", 4000, run_for=f"{hours}h"))
    cluster.settle()
    assert run(job()).finished == finished


def test_the_timeline_has_no_gaps_and_adds_up(run):
    """The run is 40 times as long as its ideal, so stretches have to merge."""
    result = run(*[job(memory=2000)] * 40, nodes=nodes())
    samples = result.timeline
    assert 128 <= len(samples) <= 256
    assert (samples[0].start, samples[-1].end) == (0 * HOUR, 40 * HOUR)
    assert all(one.end == other.start for one, other in pairwise(samples))
    assert {(each.running, each.nodes, each.utilisation["memory"]) for each in samples} == {
        (1, 1, 0.25)
    }
    waited = sum(each.waiting * ((each.end - each.start) / HOUR) for each in samples)
    assert waited == pytest.approx(sum(range(40)))


def test_progress_never_goes_back(cluster, monkeypatch):
    monkeypatch.setattr(replay, "_STEPS_TOGETHER", 2)
    jobs, told = [*(job(at=n, minutes=1) for n in range(10)), job(at=9, cpu=5000)], []
    simulate(cluster, jobs, Variant(nodes=nodes(5)), progress=lambda *both: told.append(both))
    assert told == sorted(told)
    assert (told[0], told[-1]) == ((0, 11), (10, 11))


def test_one_seed_gives_one_output_in_any_process(tmp_path):
    cards = [{"vendor": "nvidia", "type": "gpu", "name": "A10", "count": 2}]
    rows = [
        {"submit": each.submit.seconds, "duration": each.duration.seconds, "queue": "xy"[n % 2]}
        | {key: getattr(each, key) for key in ("count", "cpu", "gpus", "millicores", "gang")}
        for n, each in enumerate(mixed_jobs(24, 5))
    ]
    files = {
        "workload": "\n".join(map(json.dumps, rows)),
        "nodes": json.dumps([{"name": "n{i}", "count": 3, "devices": cards, **SIZE}]),
        "queues": "\n".join(f'queue "{name}" {{\ngpu {{ quota = 3 }}\n}}' for name in "xy"),
        "capacity": ARRAY % 2,
    }
    words = [sys.executable, "-c", "import steppe.cli; steppe.cli.main()", "simulate", "--json"]
    words += ["--node-mttf", "1h", "--repair-time", "10m", "--seed", "7"]
    for name, text in files.items():
        Path(tmp_path, name).write_text(text)
        words += [f"--{name}", name]
    first, second = (
        subprocess.check_output(words, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": salt})
        for salt in "12"
    )
    assert first == second
    (result,) = json.loads(first)
    assert all(result[key] for key in ("Evictions", "Lost", "NodesStarted"))


@pytest.mark.parametrize(
    ("arrival", "variant", "words"),
    [
        (job(at=-1), {}, "submit: must be at least 0"),
        (job(count=0), {}, "count"),
        (job("my job", priority=0), {}, "my_job"),
        (job(queue="visoin"), {"queues": [Queue(name="vision")]}, 'did you mean "vision"'),
        (job(), {"compress": 0}, "must be a number above 0"),
        (job(), {"boot_delay": timedelta.max}, "boot_delay: .* at most"),
        (job(), {"repair_time": timedelta.max}, "repair_time: .* at most"),
        (job(), {"capacity": array(1), "boot_delay": HOUR}, 'boot_timeout of array "cloud"'),
        (
            job(minutes=10**6),
            {"mean_time_to_failure": MINUTE, "repair_time": MINUTE},
            "the most is 100,000",
        ),
    ],
)
def test_what_cannot_be_replayed_is_refused(run, arrival, variant, words):
    with pytest.raises(InvalidInput, match=words):
        run(arrival, nodes=nodes(), **variant)
