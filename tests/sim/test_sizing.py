"""What cores, loose models and wide jobs become on a given cluster."""

from datetime import timedelta

import pytest

from steppe.control import Cluster, ManualClock
from steppe.sim import Variant, simulate
from steppe.structs import (
    Arrival,
    CapacityConfig,
    InvalidInput,
    Level,
    NodeArray,
    Queue,
    Shape,
    SteppeError,
    Topology,
    nodes_from_entries,
)

HOUR = timedelta(hours=1)


def nodes(name="n", count=1, gpus=0, model="T4", **size):
    cards = [{"vendor": "nvidia", "type": "gpu", "name": model, "count": gpus}] if gpus else []
    usual = {"cpu": 20_000, "cores": 8, "memory": 8000, "disk": 9000, "devices": cards}
    return [*nodes_from_entries([{"name": name + "{i}", "count": count} | usual | size])]


def job(name="job", **asks):
    return Arrival(name=name, duration=HOUR, **asks)


@pytest.fixture
def run():
    with Cluster.open(":memory:", clock=ManualClock()) as cluster:
        yield lambda *jobs, **variant: simulate(cluster, jobs, Variant(**variant))


@pytest.mark.parametrize(
    ("cluster", "cores", "at_once"),
    [
        pytest.param(nodes(), 4, 2, id="alike"),
        pytest.param(nodes(), 0.5, 16, id="parts of cores"),
        pytest.param(nodes() + nodes("fast", cpu=40_000), 4, 4, id="two speeds"),
        pytest.param(nodes(count=3, cpu=2400, cores=1), 1, 3, id="single cores"),
    ],
)
def test_a_node_runs_as_many_cores_as_it_has(run, cluster, cores, at_once, caplog):
    full = run(*[job(cores=cores)] * at_once, nodes=cluster)
    assert (full.span, full.utilisation["cpu"]) == (HOUR, 1)
    assert run(*[job(cores=cores)] * (at_once + 1), nodes=cluster).span == 2 * HOUR
    assert caplog.messages == []


@pytest.mark.parametrize(("others", "mhz"), [([], 1000), (nodes("other"), 2500)])
def test_for_nodes_that_give_no_cores_the_worth_of_one_is_told(run, others, mhz, caplog):
    cluster = nodes(cores=1) + others
    result = run(job(cores=4), nodes=cluster)
    assert result.utilisation["cpu"] == 4 * mhz / sum(node.cpu for node in cluster)
    assert f'node "n1" gives none, so a core is taken as {mhz:,} MHz' in caplog.text


def test_among_several_speeds_every_node_must_give_its_cores(run):
    cluster = nodes(cores=1) + nodes("slow") + nodes("fast", cpu=40_000)
    with pytest.raises(SteppeError, match='give each node its "cores"'):
        run(job(cores=4), nodes=cluster)
    assert run(job(cpu=4000), nodes=cluster).finished == 1


@pytest.mark.parametrize(
    ("cluster", "asks", "allocations"),
    [
        pytest.param(nodes(count=4), {"cores": 6}, 1, id="it fits a node"),
        pytest.param(nodes(count=4), {"cores": 32}, 4, id="whole nodes"),
        pytest.param(nodes(count=4), {"cores": 30}, 15, id="pieces that fill the nodes"),
        pytest.param(nodes(count=4), {"cores": 8, "memory": 16_000}, 2, id="memory"),
        pytest.param(nodes() + nodes("s", cores=4, cpu=8000), {"cores": 12}, 3, id="two sizes"),
        pytest.param(nodes(count=2, gpus=8), {"gpus": 12}, 2, id="GPUs"),
        pytest.param(
            nodes(gpus=8) + nodes("a", 2, 4, "A10"), {"gpus": 8, "models": ["A10"]}, 2, id="model"
        ),
    ],
)
def test_a_wide_job_is_divided_over_the_nodes(run, cluster, asks, allocations):
    result = run(job(divisible=True, **asks), nodes=cluster)
    assert (result.finished, result.span) == (1, HOUR)
    assert result.timeline[0].running == allocations


def test_a_divided_job_starts_whole_or_not_at_all(run):
    result = run(job("big", cores=24, divisible=True), nodes=nodes(count=2))
    assert (result.waits.started, [*result.stuck]) == (0, ["big"])
    assert not any(each.running for each in result.timeline)


def test_a_wide_job_is_divided_over_nodes_that_can_be_started(run):
    shape = Shape(name="box", cores=8, cpu=20_000, memory=8000, disk=9000)
    capacity = CapacityConfig(arrays=[NodeArray(name="cloud", max_count=9, shapes=[shape])])
    result = run(job(cores=24, divisible=True), capacity=capacity)
    assert (result.finished, result.nodes_started) == (1, 3)


@pytest.mark.parametrize(
    ("label", "hours"),
    [("a100", 2), ("nvidia_a100_80gb", 2), ("rtx3090", 2), ("a10", 1), ("volta", 1)],
)
def test_a_loose_model_is_the_nodes_like_it_or_else_any(run, label, hours, caplog):
    cluster = nodes("a", 1, 1, "NVIDIA A100-SXM4-80GB") + nodes("b", 1, 1, "GeForce RTX 3090")
    result = run(*[job(gpus=1, models=[label], exact_models=False)] * 2, nodes=cluster)
    assert (result.finished, result.span) == (2, hours * HOUR)
    assert ("take any model" in caplog.text) == (hours == 1)


@pytest.mark.parametrize("cores", [-1, float("nan"), float("inf")])
def test_cores_must_be_a_number_that_can_be_met(run, cores):
    with pytest.raises(InvalidInput, match="cores"):
        run(job(cores=cores), nodes=nodes())


@pytest.mark.parametrize(
    ("variant", "asks", "words"),
    [
        ({"boot_delay": HOUR}, {}, "no node arrays"),
        ({"repair_time": 2 * HOUR}, {}, "no node fails"),
        ({"compress": 2}, {}, "every job arrives at the start"),
        ({"queues": [Queue(name="q")]}, {}, 'no job has a "queue"'),
        ({"topologies": [Topology(name="t", levels=[Level("rack", "rack")])]}, {}, "ask for none"),
        ({"nodes": nodes(count=2) + nodes("vm", drivers=["qemu"])}, {}, '"vm1" gets no job'),
        ({}, {"models": ["T4"]}, "asks for no GPUs"),
    ],
)
def test_what_can_have_no_effect_is_named(run, variant, asks, words, caplog):
    run(job(**asks), **{"nodes": nodes()} | variant)
    (warning,) = caplog.messages
    assert words in warning
