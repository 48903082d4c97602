"""Seeded series of mishaps: the scheduler comes to rest after each, and the job ends whole."""

import random

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import DisconnectStrategy, Report, ReschedulePolicy
from support.lifecycle import patient, seconds

NODES = "abc"
ALWAYS = ReschedulePolicy(unlimited=True)
RULES = ["best_score", "keep_original", "keep_replacement", "longest_running"]
DISCONNECTS = [
    None,
    DisconnectStrategy(stop_on_client_after=seconds(10)),
    patient(30, replace=False),
    *(patient(30, reconcile=rule) for rule in RULES),
]


class Storm:
    def __init__(self, harness, kind, seed):
        self.harness, self.cluster, self.random = harness, harness.cluster, random.Random(seed)
        self.cluster.register_nodes(mock.node(name=name, cpu=1600) for name in NODES)
        job = mock.job(id="app", type=kind)
        disconnect = DISCONNECTS[seed % len(DISCONNECTS)]
        self.cluster.submit(
            mock.with_group(job, count=3, reschedule=ALWAYS, migrate=None, disconnect=disconnect)
        )

    def reachable(self):
        """The allocations that an executor could report on."""
        up = {node.id for node in self.cluster.nodes() if node.status in ("ready", "initializing")}
        allocs = self.cluster.allocations("app")
        unended = ("pending", "running", "unknown")
        return [each for each in allocs if each.node_id in up and each.client_status in unended]

    def move_a_node(self):
        status = self.random.choice(["ready"] * 3 + ["disconnected"] * 2 + ["down", "initializing"])
        self.cluster.set_node_status(self.random.choice(NODES), status)

    def obey(self):
        self.cluster.report(
            Report(each.id, "complete") if each.terminal else Report(each.id, "running", True)
            for each in self.reachable()
        )

    def fail_one(self):
        if allocs := self.reachable():
            self.cluster.report([Report(self.random.choice(allocs).id, "failed")])

    def stop_one(self):
        if allocs := self.harness.allocs("app"):
            self.cluster.stop_allocation(self.random.choice(allocs).id)

    def change_the_job(self):
        job, number = self.cluster.job("app"), self.random.randint(0, 4)
        versions = [
            mock.with_group(job, count=number),
            mock.with_task(job, env={"N": str(number)}),
            evolve(job, priority=50 + number),
        ]
        self.cluster.submit(self.random.choice(versions))

    def wait(self):
        self.harness.clock.advance(seconds(self.random.choice([3, 6, 20])))

    def strike(self):
        mishaps = [self.move_a_node, self.obey, self.wait] * 3
        mishaps += [self.fail_one, self.stop_one, self.change_the_job]
        for each in self.random.choices(mishaps, k=self.random.randint(1, 2)):
            each()

    def calm(self):
        for name in NODES:
            self.cluster.set_node_status(name, "ready")
        for _ in range(6):
            self.obey()
            self.harness.advance("1m")


def look_again(harness):
    """Return the plans that one more evaluation makes."""
    before = len(harness.plans)
    harness.cluster.evaluate("app")
    harness.cluster.settle()
    return harness.plans[before:]


@pytest.mark.parametrize("seed", range(len(DISCONNECTS)))
def test_a_job_weathers_a_storm(harness, seed):
    storm = Storm(harness, "batch" if seed % 2 else "service", seed)
    for _ in range(25):
        storm.strike()
        harness.cluster.settle()
        assert look_again(harness) == []
    storm.calm()
    job, allocs = harness.state.job("app"), harness.allocs("app")
    assert len({each.name for each in allocs}) == len(allocs) == job.groups[0].count
    assert all((a.job.version, a.client_status) == (job.version, "running") for a in allocs)
    assert harness.state.evaluations(status="failed") == []
    assert (harness.cluster.next_due(), harness.state.check()) == (None, [])
