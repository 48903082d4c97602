"""Twin clusters run one sweep, and one also changes its name in place. They must stay alike."""

from datetime import timedelta
from random import Random

import attrs
import pytest

from steppe.control import Cluster, ManualClock
from steppe.structs import Queue, ReschedulePolicy
from support.cluster import job, live, node, report, run

HOUR = timedelta(hours=1)
EVENTS = [
    "fail",
    "fail",
    "succeed",
    "wait",
    "wait",
    "rename",
    "rename",
    "rename",
    "cancel",
    "stop",
    "collect",
    "lose",
    "scale",
    "retry",
]


def drawn_sweep(dice):
    policy = ReschedulePolicy(attempts=dice.choice([0, 1]), interval=24 * HOUR, delay=HOUR)
    group = {"reschedule": policy, "max_concurrent": dice.choice([None, 3])}
    group["max_run_duration"] = dice.choice([None, 2 * HOUR])
    terms = {"queue": dice.choice(["", "team"]), "run_once": dice.random() < 0.3}
    return job("work", dice.choice([7, 30]), type="batch", group=group, **terms)


def history(seed, *, renames):
    dice, clock = Random(seed), ManualClock()
    with Cluster.open(":memory:", clock=clock) as cluster:
        cluster.register_nodes([node("a")])
        cluster.apply_queues([Queue(name="team")])
        run(cluster, spec := drawn_sweep(dice))
        for step, event in enumerate(dice.choices(EVENTS, k=25)):
            running = sorted(live(cluster, "work"), key=lambda each: each.index)
            if cluster.job("work").status == "dead":
                return
            some = running[dice.randrange(4) :][:1]
            match event, some:
                case "fail" | "succeed", _:
                    report(cluster, some, "failed" if event == "fail" else "complete")
                case "wait", _:
                    clock.advance(HOUR)
                case "rename", _ if renames:
                    cluster.submit(spec := attrs.evolve(spec, name=f"name{step}"))
                case "scale", _:
                    group = attrs.evolve(spec.groups[0], count=dice.randint(2, 9))
                    cluster.submit(spec := attrs.evolve(spec, groups=[group]))
                case "cancel", [alloc]:
                    cluster.cancel_allocation(alloc.id)
                case "stop", [alloc]:
                    cluster.stop_allocation(alloc.id)
                case "collect", _:
                    cluster.collect_garbage()
                case "lose", _:
                    cluster.set_node_status("a", "down")
                    cluster.settle()
                    cluster.set_node_status("a", "ready")
                case "retry", _:
                    cluster.retry_job("work")
            cluster.settle()
            report(cluster, [a for a in cluster.allocations() if a.terminal], "complete")
            yield sorted(each.index for each in live(cluster, "work")), cluster.job_elements("work")
        assert cluster.check() == []


@pytest.mark.parametrize("seed", range(20))
def test_a_change_in_place_alters_nothing_that_runs_or_has_ended(seed):
    assert [*history(seed, renames=True)] == [*history(seed, renames=False)] != []
