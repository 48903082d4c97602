"""Seeded series of mishaps during deployments, of a service and of a system job."""

import random
from collections import Counter
from contextlib import suppress

import pytest
from attrs import evolve

from steppe import mock
from steppe.structs import Conflict, Report, ReschedulePolicy
from support.cluster import commit, propose
from support.lifecycle import UPDATING, patient, seconds
from support.rollout import agent, web, with_api

NODES = "abcd"
ALWAYS = ReschedulePolicy(unlimited=True)


class Storm:
    def __init__(self, harness, seed):
        self.harness, self.cluster, self.random = harness, harness.cluster, random.Random(seed)
        self.system, self.disconnect = seed % 3 == 2, patient(60) if seed % 2 else None
        self.image, self.prepared, self.seen = 0, [], set()
        self.restore_nodes()
        self.new_version()
        self.calm()

    def restore_nodes(self):
        known = {each.name for each in self.cluster.nodes()}
        self.cluster.register_nodes(mock.node(name=n, cpu=3100) for n in NODES if n not in known)

    def collect(self):
        if self.cluster.collect_garbage().nodes:
            self.restore_nodes()

    def group(self):
        choose, fields = self.random.choice, {"disconnect": self.disconnect}
        canary = choose([0, 30, 100] if self.system else [0, 1, 2])
        update = {"max_parallel": choose([1, 2]), "auto_revert": choose([False, True])}
        update |= {"canary": canary, "auto_promote": bool(canary) and self.image % 2 == 0}
        if self.system:
            return agent(self.image, group=fields, **update)
        return web(choose([1, 3, 4]), self.image, fields | {"reschedule": ALWAYS}, **update)

    def new_version(self):
        """Unless it keeps the image, the change is destructive."""
        self.image += self.random.random() < 0.8
        job = self.group() if self.random.random() < 0.7 else with_api(self.group(), self.group())
        self.cluster.submit(evolve(job, priority=self.random.randint(50, 55)))

    def reachable(self):
        up = {node.id for node in self.cluster.nodes() if node.status in ("ready", "initializing")}
        allocs = self.cluster.allocations("app")
        unended = ("pending", "running", "unknown")
        return [each for each in allocs if each.node_id in up and each.client_status in unended]

    def obey(self, share=0.7):
        self.cluster.report(
            Report(each.id, "complete") if each.terminal else Report(each.id, "running", True)
            for each in self.reachable()
            if self.random.random() < share
        )

    def hurt_one(self):
        if allocs := [each for each in self.reachable() if not each.terminal]:
            status = self.random.choice(["failed", "failed", "running", "stop"])
            alloc_id = self.random.choice(allocs).id
            if status == "stop":
                self.cluster.stop_allocation(alloc_id)
            else:
                self.cluster.report([Report(alloc_id, status, False)])

    def move_a_node(self):
        name = self.random.choice(NODES)
        status = self.random.choice(["ready", "ready", "disconnected", "down", "drain", "open"])
        if status == "drain":
            self.cluster.drain_node(name, deadline=seconds(100))
        elif status == "open":
            self.cluster.cancel_drain(name)
        else:
            self.cluster.set_node_status(name, status)

    def steer(self, *actions):
        for deployment in filter(lambda each: each.active, self.cluster.deployments()):
            chosen = actions or self.random.choices(
                ["promote", "pause", "resume", "fail"], [6, 2, 3, 1]
            )
            for action in chosen:
                with suppress(Conflict):
                    getattr(self.cluster, f"{action}_deployment")(deployment.id)

    def wait(self):
        self.harness.clock.advance(seconds(self.random.choice([6, 40, 300])))

    def plan_for_later(self):
        self.prepared.append(propose(self.cluster, self.cluster.evaluate("app")))

    def strike(self):
        mishaps = [self.obey, self.move_a_node, self.steer] * 3 + [self.wait, self.hurt_one] * 2
        mishaps += [self.new_version, self.plan_for_later, self.collect]
        for each in self.random.choices(mishaps, k=self.random.randint(1, 3)):
            each()
        while self.prepared:
            commit(self.cluster, self.prepared.pop())

    def settle(self):
        if self.system:
            # Nothing else has it look at what has failed, or been out of contact too long.
            self.cluster.evaluate("app")
        self.harness.settle()
        self.assert_paced()
        plans, deployments = len(self.harness.plans), self.cluster.deployments()
        self.cluster.evaluate("app")
        self.cluster.settle()
        assert self.harness.plans[plans:] == [], "a second look found more to do"
        assert [d.status for d in self.cluster.deployments()] == [d.status for d in deployments]

    def assert_paced(self):
        """No more updates of live allocations await a verdict than a group allows."""
        allocs, job = self.cluster.allocations("app"), self.cluster.job("app")
        updated = {
            each.id for each in allocs if each.desired_description == UPDATING and each.interrupted
        }
        self.seen |= {each.id for each in allocs if each.previous_allocation in updated}
        active = {each.id for each in self.cluster.deployments() if each.active}
        waiting = Counter(
            each.group
            for each in allocs
            if each.id in self.seen and each.deployment_id in active
            if each.healthy is None and each.client_status == "pending" and not each.terminal
            if each.create_index > job.job_modify_index
        )
        for group in job.groups:
            assert waiting[group.name] <= group.update.max_parallel

    def calm(self):
        """With every node back and every report good, no deployment is left hanging."""
        for name in NODES:
            self.cluster.set_node_status(name, "ready")
            self.cluster.cancel_drain(name)
        for _ in range(30):
            self.obey(share=1)
            self.steer("resume", "promote")
            self.harness.advance("1m")
            waiting = any(each.healthy is None for each in self.harness.allocs("app"))
            if not (waiting or self.cluster.next_due()):
                break
        assert not any(each.active for each in self.cluster.deployments())


def weather(harness, seed):
    storm = Storm(harness, seed)
    storm.new_version()
    for _ in range(20):
        storm.strike()
        storm.settle()
    storm.calm()
    if not harness.cluster.job("app").stable:
        storm.new_version()
        storm.calm()
    job, allocs = harness.cluster.job("app"), harness.allocs("app")
    copies = len(NODES) if storm.system else 1
    assert Counter(a.group for a in allocs) == {g.name: g.count * copies for g in job.groups}
    assert {(a.job.version, a.client_status, a.canary) for a in allocs} == {
        (job.version, "running", False)
    }
    assert (job.stable, harness.state.evaluations(status="failed")) == (True, [])


@pytest.mark.parametrize("seed", [*range(5), 102])
def test_deployments_weather_a_storm(harness, seed):
    weather(harness, seed)
