"""The columnar scheduler does exactly what the per-node reference does, on random clusters."""

import random
from collections import Counter
from functools import cache
from unittest.mock import patch

import pytest
from attrs import evolve

from steppe import mock
from steppe.scheduler import GenericScheduler, SystemScheduler
from steppe.structs import (
    Affinity,
    Constraint,
    DeviceRequest,
    EphemeralDisk,
    Job,
    Lifecycle,
    MigrateStrategy,
    Network,
    Node,
    NodePool,
    Port,
    ReschedulePolicy,
    Resources,
    SchedulerConfig,
    Spread,
    SpreadTarget,
    Task,
    TaskGroup,
)
from steppe.structs.job import JobType
from steppe.structs.node import DeviceGroup, DeviceInstance, Driver, HostNetwork, Reserved
from support import reference

SEEDS = range(36)
STEPS = 18

RULES = [
    ("${meta.rack}", "!=", "r1"),
    ("${meta.rack}", "regexp", "^r[12]"),
    ("${meta.rack}", "not", "${meta.home}"),
    ("${meta.size}", ">=", "9.5"),
    ("${meta.size}", "<", "100"),
    ("${meta.flags}", "set_contains", "ssd"),
    ("${meta.flags}", "set_contains_any", "avx,hdd"),
    ("${attr.release}", "version", ">= 1.3, < 3"),
    ("${attr.release}", "semver", "> 1.2"),
    ("${node.class}", "=", "big"),
    ("${node.datacenter}", "is", "eu-1"),
    ("${node.unique.name}", ">", "n2"),
]
CONSTRAINTS = [*RULES, ("${meta.rack}", "is_set"), ("${meta.home}", "is_not_set")]
DISTINCT = [
    ("", "distinct_hosts"),
    ("", "distinct_hosts", "true"),
    ("", "distinct_hosts", "false"),
    ("${meta.rack}", "distinct_property"),
    ("${node.datacenter}", "distinct_property", "2"),
]
DEVICE_RULES = [
    ("${device.attr.memory}", ">=", "20 GiB"),
    ("${device.attr.memory}", "<", "50000 MiB"),
    ("${device.model}", "!=", "T4"),
    ("${device.vendor}", "=", "nvidia"),
    ("${device.ids}", "set_contains_any", "T4-1,A100-0,A100-2,MI300-0"),
]
SPREADS = [
    ("${node.datacenter}", {}),
    ("${meta.rack}", {}),
    ("${node.datacenter}", {"eu-1": 70, "eu-2": 30}),
    ("${node.datacenter}", {"eu-1": 10, "us-1": 0}),
    ("${meta.rack}", {"r1": 50}),
]
MODELS = [("nvidia", "T4", "16384 MiB"), ("nvidia", "A100", "80 GiB"), ("amd", "MI300", "24 GB")]
LIFECYCLES = [
    None,
    Lifecycle("prestart"),
    Lifecycle("prestart", sidecar=True),
    Lifecycle("poststart"),
    Lifecycle("poststop"),
]


class Dice(random.Random):
    def chance(self, odds):
        return self.random() < odds

    def some(self, odds, choices, most=1):
        return self.sample(choices, self.randint(1, most)) if self.chance(odds) else []

    def machine(self):
        """Nodes share a few of these, so that scores tie and alike nodes are judged together."""
        cores = self.choice([2, 4, 8])
        networks = [HostNetwork(address="192.0.2.1")]
        networks += self.some(0.2, [HostNetwork(address="192.0.2.2", device="eth1", mbits=500)])
        networks += self.some(0.6, [HostNetwork(name="wan", address="192.0.2.3")])
        return Node(
            name="",
            cpu=cores * 1000,
            cores=cores,
            memory=self.choice([4096, 8192]),
            disk=self.choice([4000, 50000]),
            max_allocs=self.choice([0, 0, 0, 4]),
            reserved=Reserved(cpu=self.choice([0, 100]), ports=self.choice(["", "80,20001"])),
            node_class=self.choice(["", "big", "small"]),
            networks=networks,
            network_modes=["host", *self.some(0.6, ["bridge"])],
            max_dynamic_port=self.choice([20003, 32000]),
            devices=[self.cards(*each) for each in self.some(0.7, MODELS, 3)],
        )

    def cards(self, vendor, name, memory):
        ids = [f"{name}-{n}" for n in range(self.randint(1, 4))]
        return DeviceGroup(
            vendor=vendor,
            type="gpu",
            name=name,
            instances=[DeviceInstance(each, self.chance(0.9)) for each in ids],
            attributes={"memory": memory} if self.chance(0.9) else {},
        )

    def node(self, name, machine):
        meta = {
            "rack": self.choice(["r1", "r2", "r3"]),
            "home": self.choice(["r1", "r2"]),
            "size": self.choice(["9", "10", "100", "big"]),
            "flags": self.choice(["ssd, avx", "ssd", "hdd"]),
            "net": self.choice(["wan", "default"]),
        }
        return evolve(
            machine,
            name=name,
            id=f"id-{self.getrandbits(32):08x}",
            datacenter=self.choice(["eu-1", "eu-2", "us-1"]),
            pool="fast" if self.chance(0.2) else "default",
            eligible=self.chance(0.95),
            status="ready" if self.chance(0.95) else "initializing",
            meta={key: value for key, value in meta.items() if self.chance(0.85)},
            attributes={"release": self.choice(["1.2.0", "1.10.3", "2.0", "edge"])}
            | dict(self.some(0.7, [("driver.java", "true")])),
            drivers={"exec": Driver(healthy=self.chance(0.95))},
        )

    def constraints(self, odds, distinct=0.0):
        rules = self.some(odds, CONSTRAINTS, 2) + self.some(distinct, DISTINCT)
        return [Constraint(*each) for each in rules]

    def affinities(self, odds, rules=RULES):
        weights = [-100, -30, 25, 50, 100]
        return [Affinity(*each, self.choice(weights)) for each in self.some(odds, rules, 2)]

    def spreads(self, odds):
        return [
            Spread(target, self.choice([20, 100]), [SpreadTarget(*e) for e in percents.items()])
            for target, percents in self.some(odds, SPREADS, 2)
        ]

    def port(self, label, static, host_network="default"):
        static = static if self.chance(0.45) else 0
        return Port(label, static, 0, host_network, bool(static) and self.chance(0.1))

    def device(self):
        return DeviceRequest(
            self.choice(["gpu", "gpu", "nvidia/gpu", "nvidia/gpu/A100"]),
            self.choice([1, 1, 2, 3]),
            [Constraint(*each) for each in self.some(0.3, DEVICE_RULES)],
            self.affinities(0.4, DEVICE_RULES),
        )

    def task(self, number, ranked):
        link = Network(mbits=self.choice([200, 400, 700]), ports=[self.port("old", 443 + number)])
        size = {"cores": self.randint(1, 2)} if self.chance(0.12) else {}
        resources = Resources(
            **(size or {"cpu": self.choice([100, 250, 500, 1000, 1500])}),
            memory=self.choice([128, 512, 1024, 2048]),
            networks=self.some(0.12, [link]),
            devices=self.some(0.22, [self.device(), self.device()], 2),
        )
        return Task(
            name=f"t{number}",
            driver="java" if self.chance(0.07) else "exec",
            resources=resources,
            lifecycle=self.choice(LIFECYCLES) if number else None,
            constraints=self.constraints(0.05),
            affinities=self.affinities(0.07 * ranked),
        )

    def group(self, number, ranked):
        names = ["default"] * 4 + ["wan", "${meta.net}"]
        ports = [self.port(f"p{n}", 80 + n, self.choice(names)) for n in range(self.randint(1, 2))]
        mode = "bridge" if self.chance(0.15) else "host"
        return TaskGroup(
            name=f"g{number}",
            count=self.randint(1, 8) if ranked else 1,
            tasks=[self.task(n, ranked) for n in range(self.choice([1, 1, 1, 2, 3]))],
            constraints=self.constraints(0.15, distinct=0.15),
            affinities=self.affinities(0.2 * ranked),
            spreads=self.spreads(0.3 * ranked),
            networks=self.some(0.35, [Network(mode=mode, ports=ports)]),
            disk=EphemeralDisk(size=self.choice([100, 300, 1500]), sticky=self.chance(0.2)),
            reschedule=ReschedulePolicy(unlimited=True) if ranked else None,
            migrate=MigrateStrategy(max_parallel=self.randint(0, 2)) if ranked else None,
        )

    def job(self, step):
        """Priorities rise as the cluster fills, so that there is someone to evict."""
        kind = JobType(self.choice(["service"] * 5 + ["batch"] * 2 + ["system", "sysbatch"]))
        ranked = not kind.on_every_node
        return Job(
            id=f"job-{step}",
            type=kind,
            priority=5 * (1 + step // 2 + self.randint(0, 6)),
            datacenters=self.choice([["*"]] * 5 + [["eu-*"], ["*-1"], ["eu-2", "us-1"]]),
            node_pool=self.choice(["default"] * 5 + ["all"] * 3 + ["fast"]),
            groups=[self.group(n, ranked) for n in range(self.choice([1, 1, 2, 3]))],
            constraints=self.constraints(0.12, distinct=0.1),
            affinities=self.affinities(0.12 * ranked),
            spreads=self.spreads(0.12 * ranked),
        )


def build_cluster(harness, dice):
    machines = [dice.machine() for _ in range(dice.randint(1, 3))]
    count = dice.randint(3, 12)
    harness.state.upsert_node_pool(NodePool(name="fast", algorithm=dice.choice([None, "spread"])))
    harness.state.upsert_nodes(dice.node(f"n{n}", dice.choice(machines)) for n in range(count))
    preempts = {f"preempt_{kind}": dice.chance(0.7) for kind in JobType}
    algorithm = dice.choice(["binpack", "binpack", "spread"])
    harness.state.set_scheduler_config(SchedulerConfig(algorithm=algorithm, **preempts))


def booked_ports(alloc):
    ports = alloc.resources.all_ports
    return [(each.address, each.value) for each in ports if not each.ignore_collision]


def as_placement(alloc):
    tasks = alloc.resources.tasks.values()
    return reference.Placement(
        alloc.group,
        alloc.index,
        alloc.node_name,
        pytest.approx(dict(alloc.scores), abs=1e-12),
        sorted(alloc.preempted_allocations),
        sorted(core for task in tasks for core in task.cores),
        sorted(each for task in tasks for device in task.devices for each in device.ids),
        sorted(address for address, _ in booked_ports(alloc)),
    )


def assert_same_counts(metrics, expected):
    assert {name: getattr(metrics, name) for name in expected} == expected


def compare(harness, job, step):
    """Evaluate a job, check it against the reference, and return what both did."""
    state = harness.state
    scheduler = SystemScheduler if job.type.on_every_node else GenericScheduler
    before = state.allocations()
    evaluation = harness.process(scheduler, mock.evaluation(job, id=f"eval-{step}"))
    known = {each.id for each in before}
    new = [each for each in state.allocations(job.id) if each.id not in known]
    expected = reference.schedule(
        sorted(state.nodes(), key=lambda node: int(node.name[1:])),
        before,
        job,
        state.scheduler_config(),
        state.node_pool(job.node_pool),
        {(each.group, each.index, each.node_name): booked_ports(each) for each in new},
    )

    def in_order(placements):
        return sorted(placements, key=lambda each: (each.group, each.index, each.node))

    assert in_order(map(as_placement, new)) == in_order(expected.placed)
    for alloc in new:
        assert_same_counts(alloc.metrics, expected.metrics[alloc.group])
    assert evaluation.failed.keys() == expected.failed.keys()
    for group, counts in expected.failed.items():
        assert_same_counts(evaluation.failed[group], counts)
    return expected


def disturb(harness, dice, job):
    """Fail some of a job's allocations, or stop some and leave their room releasing."""
    live = sorted(harness.allocs(job), key=lambda each: each.name)
    chosen = dice.sample(live, min(len(live), dice.randint(1, 3)))
    if dice.chance(0.6):
        harness.report(chosen, "failed")
    else:
        harness.state.upsert_allocs(evolve(each, desired_status="stop") for each in chosen)
    harness.cluster.evaluate(job.id, force_reschedule=True)


def features(job, outcome):
    kind = "system" if job.type.on_every_node else "ranked"
    yield from ["releasing room"] * outcome.on_releasing_room
    for each in outcome.placed:
        yield from each.scores
        yield from (
            f"{kind} {name}" for name in ("victims", "cores", "devices") if vars(each)[name]
        )
        if len({instance.split("-")[0] for instance in each.devices}) > 1:
            yield "several models"
    for counts in outcome.failed.values():
        yield f"{kind} failure"
        yield from counts["constraint_filtered"]
        yield from counts["dimension_exhausted"]


@cache
def play(seed):
    dice, seen, jobs = Dice(seed), Counter(), []
    # The harness seeds its IDs at random, and dynamic ports follow from the IDs.
    with patch("secrets.token_hex", return_value=str(seed)), mock.Harness() as harness:
        audit, harness.state.check = harness.state.check, list  # once, as it is half the time
        build_cluster(harness, dice)
        for step in range(STEPS):
            if jobs and dice.chance(0.25):
                disturb(harness, dice, job := dice.choice(jobs))
            else:
                job = harness.state.upsert_job(dice.job(step))
                jobs += [] if job.type.on_every_node else [job]
            seen.update(features(job, compare(harness, job, step)))
        assert not audit()
    return seen


@pytest.mark.parametrize("seed", SEEDS)
def test_scheduler_agrees_with_the_reference(seed):
    assert play(seed)["binpack"] > 0


@pytest.fixture(scope="module")
def seen():
    return sum(map(play, SEEDS), Counter())


@pytest.mark.parametrize(
    "feature",
    [
        *("devices", "job-anti-affinity", "preemption", "node-affinity", "allocation-spread"),
        *("node-reschedule-penalty", "releasing room", "several models"),
        *("ranked victims", "ranked cores", "ranked devices", "ranked failure"),
        *("system victims", "system cores", "system devices", "system failure"),
        *("missing drivers", "missing devices", "missing network", "missing host network"),
        *("invalid host network", "distinct_hosts", "distinct_property", "missing property"),
        *("cpu", "cores", "memory", "disk", "max allocation exceeded", "devices: no devices match"),
        *("network: reserved port", "network: dynamic port", "network: bandwidth"),
        *(" ".join(rule) for rule in CONSTRAINTS),
    ],
)
def test_the_random_cases_exercise(seen, feature):
    exact = seen[feature]
    assert (exact or sum(n for name, n in seen.items() if name.startswith(feature))) >= 3
