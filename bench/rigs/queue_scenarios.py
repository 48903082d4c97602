"""The shapes of the KAI scheduler's public scale suite and two more, with their end conditions.

A scenario returns what it has to report besides its time.
"""

from collections import Counter
from collections.abc import Callable
from itertools import product
from time import monotonic

from steppe.structs import Allotment, Level, Queue, Report, Topology, TopologyRule

from .queue_stage import Stage, expect, job, singles

LEVELS = ("zone", "block", "rack")


def _fabric(stage: Stage, rule: TopologyRule | None) -> list[tuple[str, ...]]:
    """Run one gang that fills a zone, and return the path of each node that it uses."""
    side = 8 if stage.nodes >= 500 else 2
    places = list(product(range(4), range(side), range(side), range(2)))
    stage.add_nodes({key: f"{key}{n}" for key, n in zip(LEVELS, at, strict=False)} for at in places)
    levels = [Level(key, key) for key in LEVELS]
    stage.cluster.apply_queues(topologies=[Topology(name="fabric", levels=levels)])
    stage.resume_with([job("train", "main", len(places), 2, rule)])
    live, metas = stage.live("main"), {node.id: node.meta for node in stage.cluster.nodes()}
    expect("placed", len(live), len(places))
    expect("nodes", len(used := {each.node_id for each in live}), len(places) // 4)
    return [tuple(metas[each][key] for key in LEVELS) for each in used]


def b1(stage: Stage) -> None:
    """a gang of 512 x 2, rack preferred"""
    paths = _fabric(stage, TopologyRule("fabric", preferred="rack"))
    expect("racks", len(set(paths)), len(paths) // 2)
    expect("zones", len({path[0] for path in paths}), 1)


def b2(stage: Stage) -> None:
    """the same with no topology"""
    _fabric(stage, None)


def b3(stage: Stage) -> None:
    """singles fill the pool"""
    stage.add_nodes()
    stage.resume_with(singles("s", "main", stage.gpus))
    expect("placed", len(stage.live("main")), stage.gpus)


def b4(stage: Stage) -> None:
    """the same, each submitted in a commit of its own, with a settle every 0.1 s"""
    stage.add_nodes()
    jobs, cluster, settled = singles("s", "main", stage.gpus), stage.cluster, monotonic()
    with stage.timed():
        for each in jobs:
            cluster.submit(each)
            if monotonic() > settled + 0.1 or each is jobs[-1]:
                cluster.settle()
                settled = monotonic()
    expect("placed", len(stage.live("main")), stage.gpus)


def b4_each(stage: Stage) -> None:
    """the same, each submitted and placed in a commit of its own"""
    stage.add_nodes()
    jobs, cluster = singles("s", "main", stage.gpus), stage.cluster
    with stage.timed():
        for each in jobs:
            with cluster.batch():
                cluster.submit(each)
                cluster.settle()
    expect("placed", len(stage.live("main")), stage.gpus)


def b5(stage: Stage) -> None:
    """singles fill the pool, while others wait at a limit"""
    stage.add_nodes()
    stage.run(singles("held", "closed", stage.gpus // 10))
    stage.resume_with(singles("s", "main", stage.gpus))
    expect("placed", len(stage.live("main")), stage.gpus)
    expect("reasons", stage.reasons("closed"), {"over_limit": stage.gpus // 10})


def b6(stage: Stage) -> str:
    """ten verdicts on a gang that is one victim short"""
    stage.fill()
    gpu = Allotment(quota=stage.gpus - 79, weight=0)
    stage.cluster.apply_queues([Queue(name="low", parent="root", gpu=gpu)])
    for _ in range(10):
        with stage.timed():
            stage.run([job("train", "main", 10, 8)])
        expect("reasons", stage.reasons("main"), {"no_victims": 1})
        stage.cluster.stop_job("train", purge=True)
        stage.cluster.settle()
    expect("evicted", len(stage.evicted()), 0)
    return f"{100 * stage.seconds:.1f} ms for each"


def _expect_swap(stage: Stage, placed: int, evicted: int) -> None:
    expect("placed", len(stage.live("main")), placed)
    victims = stage.evicted()
    expect("evicted", len(victims), evicted)
    expect("jobs evicted", len({each.job_id for each in victims}), evicted)


def b7(stage: Stage) -> None:
    """a gang reclaims half the pool"""
    stage.fill()
    with stage.timed():
        stage.run([job("train", "main", stage.nodes // 2, 8)])
    _expect_swap(stage, stage.nodes // 2, stage.nodes // 2 * 8)


def b8(stage: Stage) -> str:
    """ten singles reclaim, one after another"""
    stage.fill()
    for each in singles("s", "main", 10):
        with stage.timed():
            stage.run([each])
    _expect_swap(stage, 10, 10)
    return f"{100 * stage.seconds:.1f} ms for each"


def b9(stage: Stage) -> None:
    """singles reclaim the whole pool"""
    stage.fill()
    stage.resume_with(singles("s", "main", stage.gpus))
    _expect_swap(stage, stage.gpus, stage.gpus)


def b9_late(stage: Stage) -> None:
    """the same, with no victim confirmed until all are placed"""
    stage.fill(simulated=False)
    stage.resume_with(singles("s", "main", stage.gpus))
    expect("waiting for a victim", sum(bool(a.waits_for) for a in stage.live("main")), stage.gpus)
    stage.cluster.report(Report(each.id, "complete") for each in stage.evicted())
    stage.cluster.settle()
    _expect_swap(stage, stage.gpus, stage.gpus)


def b10(stage: Stage) -> None:
    """gangs of 10 x 5 reclaim on every node"""
    stage.fill()
    gangs = [job(f"g{n:04}", "main", 10, 5) for n in range(stage.nodes // 10)]
    stage.resume_with(gangs)
    _expect_swap(stage, 10 * len(gangs), 50 * len(gangs))
    expect("most on a node", max(Counter(a.node_id for a in stage.live("main")).values()), 1)


def b11(stage: Stage) -> str:
    """gangs of 10 x 6 consolidate nodes with 5 free"""
    stage.fill()
    cluster, kept = stage.cluster, Counter[str]()
    with cluster.batch():
        for alloc in stage.live("low"):
            kept[alloc.node_id] += 1
            if kept[alloc.node_id] > 3:
                cluster.stop_job(alloc.job_id, purge=True)
    cluster.settle()
    gangs = [job(f"g{n:04}", "main", 10, 6) for n in range(5 * stage.nodes // 60)]
    stage.resume_with(gangs)
    expect("placed", len(stage.live("main")), 10 * len(gangs))
    expect("singles that run", len(stage.live("low")), 3 * stage.nodes)
    held = cluster.queue_status()[0].resources["gpu"].held
    expect("free GPUs", stage.gpus - held, 5 * stage.nodes % 60)
    expect("moves", moves := len(stage.evicted()), 10 * len(gangs))
    return f"{moves:,} moves"


def b12(stage: Stage) -> None:
    """a gang reclaims every node from jobs of 8 GPUs"""
    stage.fill(gpus=8)
    with stage.timed():
        stage.run([job("train", "main", stage.nodes, 8)])
    _expect_swap(stage, stage.nodes, stage.nodes)


def _each_size(stage: Stage) -> int:
    return min(90, stage.nodes // 2)


def b13(stage: Stage) -> str:
    """a burst of gangs of 1 to 256 nodes"""
    stage.add_nodes()
    simulated = stage.burst("low", _each_size(stage))
    expect("evicted", len(stage.evicted()), 0)
    return f"{simulated:,} s simulated"


def b14(stage: Stage) -> str:
    """the same, reclaiming from singles"""
    stage.fill()
    simulated = stage.burst("main", _each_size(stage))
    expect("singles that run", len(stage.live("low")), stage.gpus)
    evicted = stage.evicted()
    expect("queues evicted from", {each.job.queue for each in evicted}, {"low"})
    return f"{simulated:,} s simulated, {len(evicted):,} evictions"


def _crowd(stage: Stage) -> None:
    """Fill the pool from `main`, and have more singles wait there than it has GPUs."""
    stage.add_nodes(simulated=False)
    stage.run(singles("s", "main", stage.gpus + 10 * stage.nodes))


def arrive(stage: Stage) -> str:
    """fifty singles join a full queue, one after another"""
    _crowd(stage)
    for each in singles("late", "main", 50):
        with stage.timed():
            stage.run([each])
    expect("waiting", stage.reasons("main").total(), 10 * stage.nodes + 50)
    return f"{20 * stage.seconds:.1f} ms for each"


def free(stage: Stage) -> str:
    """fifty GPUs are freed in a full queue, one after another"""
    _crowd(stage)
    for each in stage.live("main")[:: stage.gpus // 50][:50]:
        with stage.timed():
            stage.cluster.report([Report(each.id, "complete")])
            stage.cluster.settle()
    expect("waiting", stage.reasons("main").total(), 10 * stage.nodes - 50)
    return f"{20 * stage.seconds:.1f} ms for each"


SCENARIOS: dict[str, Callable[[Stage], str | None]] = {
    each.__name__.capitalize().replace("_", "-"): each
    for each in (
        *(b1, b2, b3, b4, b4_each, b5, b6, b7, b8, b9, b9_late, b10, b11, b12, b13, b14),
        *(arrive, free),
    )
}
