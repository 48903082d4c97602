"""Random arrays, volumes, queues and jobs. A seed turns on about half of the features."""

import random
from datetime import timedelta

from attrs import evolve

from steppe.structs import (
    Allotment,
    Capability,
    CapacityConfig,
    ClusterLimit,
    Constraint,
    CSIVolume,
    DisconnectStrategy,
    Gang,
    Level,
    Network,
    Port,
    Queue,
    ReschedulePolicy,
    SchedulerConfig,
    Topology,
    TopologyRule,
    UpdateStrategy,
    VolumeRequest,
    nodes_from_entries,
)

from .capacity import array, group, job, shape

ZONES, ONE, MANY = ["east", "west", "north"], "single-node-writer", "multi-node-multi-writer"
TOPOLOGIES = [
    Topology(name="zone", levels=[Level("zone", "zone")]),
    Topology(name="pg", levels=[Level("pg", "capacity.placement_group")]),
]
CSI = {"type": "csi", "attachment_mode": "file-system"}


class Draws(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self._on = {}

    def maybe(self, feature, odds=0.5):
        """Never true if the seed has the feature off."""
        return self._on.setdefault(feature, self.random() < 0.5) and self.random() < odds

    def capacity(self):
        limit = ClusterLimit(max_cores=self.randint(8, 30)) if self.maybe("core limit") else None
        return CapacityConfig(
            arrays=[*map(self._array, "abc"[: self.randint(1, 3)])], cluster=limit
        )

    def _array(self, name):
        more = {"max_count": self.randint(1, 4)} if self.maybe("node limits", 0.7) else {}
        more["min_count"] = int(self.maybe("minimum"))
        if self.maybe("placement groups", 0.7):
            more |= {"placement_groups": ["x", "y"], "max_placement_group_size": 3}
        shapes = map(self._shape, self.sample([2, 4, 6, 7, 8], self.randint(1, 2)))
        return array(name, *shapes, node=self._node_fields(), **more)

    def _shape(self, cores):
        price = None if self.maybe("no prices", 1) else round(cores * self.uniform(0.8, 1.2), 2)
        gpus, speed = self.randint(1, 2) * self.maybe("gpus", 0.7), 1 + self.maybe("whole cores")
        return shape(f"c{cores}", cores, price, gpus, cpu=1000 * cores * speed)

    def _node_fields(self):
        zone = {"zone": self.choice(ZONES)}
        disks = {"topology": zone, "max_volumes": self.randint(1, 2) * self.maybe("attachments")}
        names = ["local", *(f"local[{n}]" for n in range(3))]
        return {
            "meta": zone,
            "pool": "other" if self.maybe("pools", 0.3) else "default",
            "csi_plugins": {"disks": disks} if self.random() < 0.9 else {},
            "host_volumes": {name: {"path": "/srv"} for name in names if self.random() < 0.7},
        }

    def nodes(self):
        """Those of no array. The first only lets volumes and jobs name its plugin and pool."""
        entries = [{"name": "tiny", "cpu": 10, "pool": "other", "csi_plugins": {"disks": {}}}]
        for name in "uv"[: self.randint(0, 2)]:
            entries.append({"name": name, "cpu": self.choice([2000, 4000]), **self._node_fields()})
        size = {"memory": 8000, "disk": 10_000, "simulated": True}
        return nodes_from_entries([each | size for each in entries])

    def volumes(self):
        names = ["one", "many", *(f"{stem}[{n}]" for stem in "pq" for n in range(4))]
        for name in self.sample(names, len(names) - 1):
            zones = [{"zone": self.choice(ZONES)}] * (self.random() < 0.6)
            modes = [Capability(MANY if name == "many" else ONE)]
            yield CSIVolume(id=name, plugin_id="disks", capabilities=modes, topologies=zones)

    def queue(self, name):
        cpu = Allotment(quota=self.choice([4000, 9000]), limit=self.choice([9000, 12_000, -1]))
        gpu = Allotment(quota=1, limit=self.randint(1, 3)) if self.maybe("gpus") else None
        return Queue(name=name, cpu=cpu, gpu=gpu)

    def scheduler_config(self):
        others = ["spread", "fragmentation"]
        return SchedulerConfig(
            algorithm=self.choice(others) if self.maybe("algorithms", 1) else "binpack",
            preempt_service=self.maybe("preemption"),
            preempt_batch=self.maybe("preemption"),
        )

    def job(self, name, kind=None):
        daemons = [each for each in ("system", "sysbatch") if self.maybe(each, 1)]
        kind = kind or self.choice(["service", "batch", *daemons])
        more = {} if kind.startswith("sys") else self._terms()
        if not more.get("queue") and self.maybe("pools", 0.3):
            more["node_pool"] = "other"
        names = "ghi"[: self.randint(1, 3) if self.maybe("groups", 0.7) else 1]
        groups = [self._group(each, kind, more.get("gang")) for each in names]
        rules = self._rules(kind) if self.random() < 0.3 else []
        return job(name, *groups, type=kind, constraints=rules, **more)

    def _terms(self):
        gang = Gang() if self.maybe("gangs", 0.6) else None
        return {
            "gang": gang,
            "queue": self.choice("xy") if self.maybe("queues", 0.7) else "",
            "topology": self._domain() if gang and self.maybe("topology") else None,
            "priority": self.choice([30, 45, 70]) if self.maybe("priorities") else 50,
        }

    def _domain(self):
        level = "pg" if self.maybe("placement groups") else "zone"
        return TopologyRule(level, required=level)

    def _rules(self, kind):
        rules = []
        if not kind.startswith("sys") and self.maybe("distinct hosts", 0.3):
            rules.append(Constraint(operator="distinct_hosts"))
        if self.maybe("distinct property", 0.3):
            rules.append(Constraint("${meta.zone}", "distinct_property", self.choice("12")))
        if self.maybe("zones", 0.2):
            rules.append(Constraint("${meta.zone}", self.choice(["=", "!="]), self.choice(ZONES)))
        return rules

    def _volume(self, kind):
        stem, hosted = self.choice("pq"), self.choice(["local", "local", "pg"])
        requests = {
            "writer": VolumeRequest(source="one", access_mode=ONE, **CSI),
            "shared": VolumeRequest(source="many", access_mode=MANY, **CSI),
            "host": VolumeRequest(source=hosted),
            "sole": VolumeRequest(source="local", access_mode="single-node-single-writer"),
        }
        if not kind.startswith("sys"):
            requests["own"] = VolumeRequest(source=stem, per_alloc=True, access_mode=ONE, **CSI)
            requests["own host"] = VolumeRequest(source="local", per_alloc=True)
            requests["sticky"] = VolumeRequest(source=hosted, sticky=True)
        return self.choice([r for name, r in requests.items() if self.maybe(name, 0.15)] or [None])

    def _group(self, name, kind, gang):
        volume = self._volume(kind)
        more = {"constraints": self._rules(kind), "volumes": {"v": volume} if volume else {}}
        more["networks"] = [Network(ports=[Port("p", 80)])] * self.maybe("ports", 0.3)
        if kind == "sysbatch" or (kind == "batch" and self.maybe("ends", 0.3)):
            more["run_for"] = self.choice(["10s", "2m", "20m"])
        if kind.startswith("sys"):
            return group(name, cpu=self.choice([500, 1000, 2000]), **more)
        count = 1 if volume and volume.source == "one" else self.randint(1, 4)
        if gang and self.maybe("elastic"):
            more["min_count"] = self.randint(1, count)
        if kind == "service":
            more["update"] = self._update(canary=not (gang or volume) and self.maybe("canaries"))
        made = group(name, count, **more, **self._work())
        if not self.maybe("whole cores", 0.3):
            return made
        resources = evolve(made.tasks[0].resources, cpu=0, cores=self.randint(1, 3))
        return evolve(made, tasks=[evolve(made.tasks[0], resources=resources)])

    def _work(self):
        more = {"cpu": self.choice([1000, 2000, 2000, 3000, 3000, 4000, 6000])}
        more["reschedule"] = ReschedulePolicy(unlimited=True, delay=timedelta(seconds=5))
        if self.maybe("gpus", 0.25):
            more |= {"gpus": 1, "part": self.choice([None, 300, 600])}
        if self.maybe("group topology", 0.3):
            more["topology"] = self._domain()
        if self.maybe("disconnects"):
            more["disconnect"] = DisconnectStrategy(lost_after=timedelta(minutes=20))
        return more

    def _update(self, *, canary):
        return UpdateStrategy(
            max_parallel=self.choice([1, 3] if canary else [0, 1, 3]),
            canary=int(canary),
            auto_promote=canary and self.random() < 0.5,
            progress_deadline=timedelta(minutes=10 * self.maybe("deadlines")),
        )

    def next_version(self, old):
        """One that replaces the first group's allocations, or a wholly different one."""
        if self.random() < 0.3:
            return self.job(old.id, str(old.type))
        first, task = old.groups[0], old.groups[0].tasks[0]
        cpu = task.resources.cpu and max(500, task.resources.cpu + self.choice([-1000, 0, 1000]))
        task = evolve(
            task, env={"v": str(self.random())}, resources=evolve(task.resources, cpu=cpu)
        )
        count = first.count + (not old.type.on_every_node and self.random() < 0.5)
        return evolve(old, groups=[evolve(first, count=count, tasks=[task]), *old.groups[1:]])
