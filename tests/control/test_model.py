"""Random histories, on two clusters that share one file, never overbook or place twice.

The invariants are worked out here from the public values alone, and then `check` must agree.
"""

import itertools
import shutil
import tempfile
from collections import Counter, defaultdict
from datetime import timedelta
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from steppe import mock
from steppe.control import Cluster, ManualClock
from steppe.structs import (
    Capability,
    Constraint,
    CSIVolume,
    DeviceRequest,
    DisconnectStrategy,
    HostVolume,
    JobType,
    Network,
    Port,
    Report,
    ReschedulePolicy,
    SchedulerConfig,
    VolumeRequest,
)
from support.cluster import csi, gpus, job, node
from support.memo import assert_memo_is_true, assert_table_is_true

NODES = ["a", "b", "c", "sim"]
JOBS = {"web": "service", "db": "service", "etl": "batch", "agent": "system", "patch": "sysbatch"}
SOLE = "single-node-single-writer"
FEATURES = {
    "plain": {},
    "static port": {"networks": [Network(ports=[Port("http", static=80)])]},
    "dynamic ports": {"networks": [Network(ports=[Port("x"), Port("y")])]},
    "distinct hosts": {"constraints": [Constraint(operator="distinct_hosts")]},
    "csi": csi("solo"),
    "host volume": {"volumes": {"v": VolumeRequest(source="scratch", access_mode=SOLE)}},
}

either = st.integers(0, 1)
node_names = st.sampled_from(NODES)
job_names = st.sampled_from(sorted(JOBS))


ASKS = [
    *(None, None, {"count": 1}, {"count": 2}),
    *({"millicores": 300}, {"count": 2, "millicores": 600}, {"millicores": 1, "memory": 600}),
    *({"millicores": 50}, {"tiles": 1}, {"millicores": 100, "tiles": 2}),
]
LIMITS = {"cpu": 4000, "millicores": 1000, "card memory": 1024, "holders": 3, "licences": 3}


def make_node(name, trouble=None):
    size = {"attributes": {"memory": "1 GiB", "tiles": 2}, "shares": 3 if name == "b" else None}
    cards = gpus(2, ids=["g0", "g1"], unhealthy=["g0"] if trouble == "fail" else [], **size)
    return node(
        name,
        simulated=name == "sim",
        devices=[] if trouble == "unplug" else cards,
        named={"cad": 3},
        csi_plugins={"ebs": {}},
        min_dynamic_port=20000,
        max_dynamic_port=20004,
    )


specs = st.fixed_dictionaries(
    {
        "name": job_names,
        "count": st.integers(0, 6),
        "cpu": st.sampled_from([500, 1500, 2500]),
        "cards": st.sampled_from(ASKS),
        "licences": st.sampled_from([0, 0, 0, 2]),
        "priority": st.sampled_from([20, 50, 80]),
        "feature": st.sampled_from(sorted(FEATURES)),
        "variant": either,
        "reconnect": st.sampled_from(
            [None, None, "wait", "best_score", "keep_original", "keep_replacement"]
        ),
    }
)


def make_job(name, count, cpu, cards, licences, priority, feature, variant, reconnect):
    kind, group, lost_after = JobType(JOBS[name]), dict(FEATURES[feature]), timedelta(minutes=2)
    if reconnect:
        rule = {"replace": False} if reconnect == "wait" else {"reconcile": reconnect}
        group["disconnect"] = DisconnectStrategy(lost_after=lost_after, **rule)
    if not kind.on_every_node:
        group["reschedule"] = ReschedulePolicy(unlimited=True)
    made = job(
        name,
        1 if kind.on_every_node or feature == "csi" else count,
        cpu=cpu,
        devices=[DeviceRequest("gpu", **cards)] if cards else [],
        config={"run_for": "20s", "exit_code": variant} if kind.finishes else {"image": variant},
        group=group,
        type=kind,
        priority=priority,
    )
    return mock.with_resources(made, named={"cad": licences} if licences else {})


def things_held(alloc):
    """Its cpu, ports, cards and single-writer volumes, each with its amount."""
    held, where = Counter(), alloc.node_name
    for task in alloc.resources.tasks.values():
        held[where, "cpu"] += task.cpu
        held[where, "licences"] += task.named.get("cad", 0)
        for device in task.devices:
            for number, card in enumerate(device.ids):
                tiles = device.tiles[number] if device.tiles else ()
                held[where, "millicores", card] += device.millicores
                held[where, "card memory", card] += device.memory
                held[where, "holders", card] += where == "b"
                held[where, "tiled" if tiles else "untiled", card] = 1
                held.update((where, "tile", card, each) for each in tiles)
    held.update((where, "port", port.value) for port in alloc.resources.ports)
    for volume in alloc.task_group.volumes.values():
        held[where if volume.type == "host" else "", "volume", volume.source] += 1
    return held


def assert_within_limits(allocs):
    held = sum(map(things_held, allocs), Counter())
    for (where, kind, *which), amount in held.items():
        if kind == "tiled":
            assert not held[where, "untiled", *which], f"{where} {which} serves both kinds of ask"
        elif kind != "untiled":
            assert amount <= LIMITS.get(kind, 1), f"{where} {kind} {which} is overbooked"


class TwoClusters(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.clock = Path(tempfile.mkdtemp()), ManualClock()
        self.seeds = itertools.count()
        self.clusters = [self.open(), self.open()]
        self.prepared = []
        self.homes = {}
        self.healthy = {name: {"g0", "g1"} for name in NODES}

    def open(self):
        return Cluster.open(self.folder / "steppe.db", clock=self.clock, seed=next(self.seeds))

    def teardown(self):
        for each in self.clusters:
            each.close()
        shutil.rmtree(self.folder)

    def has_node(self, name):
        return any(each.name == name for each in self.clusters[0].nodes())

    def has_job(self, name):
        return any(each.id == name for each in self.clusters[0].jobs())

    @initialize(preempt=st.booleans(), first=st.lists(specs, min_size=2, max_size=4))
    def start(self, preempt, first):
        cluster = self.clusters[0]
        cluster.register_nodes(map(make_node, NODES))
        cluster.register_volume(CSIVolume(id="solo", plugin_id="ebs"))
        for name in NODES[:2]:
            volume = HostVolume(name="scratch", node_id=name, capabilities=[Capability(SOLE)])
            cluster.register_volume(volume)
        self.configure(0, preempt)
        for each in first:
            cluster.submit(make_job(**each))
        cluster.settle()
        self.start_everything(1)

    @rule(who=either, preempt=st.booleans())
    def configure(self, who, preempt):
        kinds = ("preempt_service", "preempt_batch", "preempt_sysbatch")
        self.clusters[who].set_scheduler_config(SchedulerConfig(**dict.fromkeys(kinds, preempt)))

    @rule(who=either, spec=specs, settle=st.booleans())
    def submit(self, who, spec, settle):
        self.clusters[who].submit(make_job(**spec))
        if settle:
            self.settle(1 - who)

    @rule(who=either, name=job_names, purge=st.booleans())
    def stop_job(self, who, name, purge):
        if self.has_job(name):
            self.clusters[who].stop_job(name, purge=purge)

    @rule(who=either, name=node_names, status=st.sampled_from(["ready", "down", "disconnected"]))
    def set_status(self, who, name, status):
        if self.has_node(name):
            self.clusters[who].set_node_status(name, status)

    @rule(
        who=either,
        name=node_names,
        action=st.sampled_from(["purge", "close", "fail", "unplug", "mend"]),
    )
    def change_node(self, who, name, action):
        cluster = self.clusters[who]
        if action in ("fail", "unplug", "mend") or not self.has_node(name):
            cluster.register_nodes([make_node(name, action)])
            cluster.set_node_status(name, "ready")
            cluster.set_node_eligibility(name, True)
        elif action == "close":
            cluster.set_node_eligibility(name, False)
        else:
            cluster.purge_node(name)

    @rule(who=either, trouble=st.sampled_from(["fail", "unplug", None]))
    def change_every_nodes_cards(self, who, trouble):
        self.clusters[who].register_nodes(make_node(n, trouble) for n in NODES if self.has_node(n))

    def reachable(self):
        cluster = self.clusters[0]
        nodes = {each.id for each in cluster.nodes() if each.status == "ready"}
        return [a for a in cluster.allocations() if a.node_id in nodes and a.phase < 2]

    @rule(who=either)
    def start_everything(self, who):
        self.clusters[who].report(
            Report(a.id, "running") for a in self.reachable() if not a.terminal
        )

    @rule(
        who=either, pick=st.integers(0, 99), action=st.sampled_from(["complete", "failed", "stop"])
    )
    def end_one(self, who, pick, action):
        if allocs := self.reachable():
            alloc = allocs[pick % len(allocs)]
            if action != "stop":
                self.clusters[who].report([Report(alloc.id, action)])
            elif not alloc.terminal:
                self.clusters[who].stop_allocation(alloc.id)

    @rule(who=either, every=st.integers(1, 2))
    def confirm_stops_late(self, who, every):
        stopped = [each for each in self.reachable() if each.terminal]
        self.clusters[who].report(Report(each.id, "complete") for each in stopped[::every])

    @rule(seconds=st.sampled_from([6, 30, 150]))
    def wait(self, seconds):
        self.clock.advance(timedelta(seconds=seconds))

    @rule(who=either)
    def reopen(self, who):
        self.clusters[who].close()
        self.clusters[who] = self.open()

    @rule(who=either, pick=st.integers(0, 9))
    def plan_now_and_commit_later(self, who, pick):
        """As a process does that is paused between scheduling and taking the write lock."""
        cluster = self.clusters[who]
        waiting = [e for e in cluster.evaluations() if not e.terminal and not e.wait_until]
        if waiting:
            worker = cluster._worker
            with worker.engine.snapshot() as snapshot:
                context = worker.context(snapshot, waiting[pick % len(waiting)], self.clock.now())
                self.prepared.append(worker.propose(context))

    @rule(who=either)
    def commit_old_plans(self, who):
        worker = self.clusters[who]._worker
        while self.prepared:
            with worker.engine.transaction() as tx:
                worker.apply(tx, self.prepared.pop())

    @rule(rivals=st.lists(specs, min_size=2, max_size=3))
    def race(self, rivals):
        """Both clusters plan for the same evaluations on the same state, and then commit."""
        self.settle(0)
        for each in rivals:
            self.clusters[0].submit(make_job(**each))
        for who in (0, 1):
            for pick in range(len(rivals)):
                self.plan_now_and_commit_later(who, -1 - pick)
        self.commit_old_plans(0)

    @rule(who=either)
    def settle(self, who):
        """Afterwards the cluster is quiet, and no work waits that could be placed."""
        cluster = self.clusters[who]
        cluster.settle()
        index = cluster.index
        assert self.clusters[1 - who].settle() == 0
        assert cluster.index == index
        for evaluation in cluster.evaluations():
            assert not evaluation.crashes
            assert evaluation.status != "failed", evaluation.status_description
        for blocked in cluster.evaluations(status="blocked"):
            explanation = cluster.explain(blocked.job_id)
            assert not explanation.group("main").placeable, f"{blocked.job_id}: {explanation}"

    @invariant()
    def nothing_is_overbooked_or_placed_twice(self):
        allocs = self.clusters[0].allocations()
        booked = [each for each in allocs if not each.terminal]
        assert_within_limits(booked)
        present = [
            each for each in allocs if each.client_status in ("pending", "running", "unknown")
        ]
        ids = {each.id for each in present}
        assert_within_limits(each for each in present if ids.isdisjoint(each.waits_for))
        copies = defaultdict(list)
        for each in booked:
            if not each.out_of_contact_since:
                per_node = each.job.type.on_every_node
                copies[each.name, each.node_id if per_node else ""].append(each.id)
        assert all(len(each) == 1 for each in copies.values()), copies
        for each in (a for a in allocs if a.id not in self.homes):
            cards = {card for d in each.resources.tasks["app"].devices for card in d.ids}
            assert cards <= self.healthy.get(each.node_name, set()), "a sick card was handed out"
        groups = ((n.name, g) for n in self.clusters[0].nodes() for g in n.devices)
        self.healthy = {name: {i.id for i in g.instances if i.healthy} for name, g in groups}
        for each in allocs:
            home = each.node_id, each.resources
            assert self.homes.setdefault(each.id, home) == home
        assert len(self.homes) == len(allocs), "an allocation has vanished"
        assert self.clusters[1].check() == []
        for cluster in self.clusters:
            with cluster._engine.snapshot() as snapshot:
                assert_memo_is_true(snapshot)
                assert_table_is_true(snapshot.table)


TestTwoClusters = TwoClusters.TestCase
TestTwoClusters.settings = settings(
    max_examples=25,
    stateful_step_count=40,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
