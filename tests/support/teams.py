"""Two teams and two agents on one cluster, with a secret planted in all that is Ann's."""

from datetime import timedelta
from hashlib import sha256

import attrs

from steppe.control import ActingCluster
from steppe.structs import (
    Constraint,
    CSIVolume,
    HostVolume,
    JobSource,
    Level,
    Namespace,
    Queue,
    Report,
    TaskState,
    Topology,
    UpdateStrategy,
)
from support.cluster import csi, job, node

SECRET = "hunter2"
INVALID = ("none", "wrong", "expired", "revoked")
MEMBERS = ("ann", "bob")
"""Of the namespace `vision`. Its jobs are Ann's."""
USERS = (*MEMBERS, "eve", "eve in two")
AGENTS = ("agent of a", "agent of b")
"""Ann's work is on b."""
CALLERS = (*INVALID, *USERS, *AGENTS, "operator")
STRANGERS = (*INVALID, "eve", "eve in two", "agent of a")


def on_node(name):
    return [Constraint("${node.unique.name}", "=", name)]


def secret_job(name, count=1, *, on="b", **fields):
    rules = [*on_node(on), Constraint("${meta.x}", "!=", SECRET)]
    own = {"namespace": "vision", "meta": {"tenant": SECRET}, "constraints": rules} | fields
    made = job(name, count, config={"command": SECRET}, cpu=100, **own)
    (group,) = made.groups
    task = attrs.evolve(group.tasks[0], env={"KEY": SECRET}, meta={"key": SECRET})
    return attrs.evolve(made, groups=[attrs.evolve(group, tasks=[task], meta={"key": SECRET})])


class Teams:
    def __init__(self, cluster, clock):
        self.cluster = cluster
        for name in ("vision", "speech", "spare"):
            cluster.apply_namespace(Namespace(name=name, meta={"k": SECRET * (name == "vision")}))
        racks = Topology(name="racks", levels=[Level(name="rack", meta="rack")])
        cluster.apply_queues([Queue(name="shared")], topologies=[racks])
        self.secrets = self._make_tokens(clock)
        for name in "ab":
            self[f"agent of {name}"].register_nodes([self.node(name)])
        self._add_volumes()
        self._add_work()

    def __getitem__(self, caller):
        return ActingCluster(self.cluster, self.cluster.authenticate(self.secrets[caller]))

    @staticmethod
    def node(name):
        return node(name, csi_plugins={"ebs": {}})

    def headers(self, caller):
        return {"X-Nomad-Token": secret} if (secret := self.secrets[caller]) else {}

    def leaks(self, caller, text):
        """List what a reply has that its caller must not see."""
        secrets = [*filter(None, self.secrets.values())]
        digests = [sha256(each.encode()).digest() for each in secrets]
        hidden = [*secrets, *(each.hex() for each in digests), *(repr(d)[2:-1] for d in digests)]
        return [each for each in hidden + [SECRET] * (caller in STRANGERS) if each in text]

    def _make_tokens(self, clock):
        def make(role, **terms):
            return self.cluster.create_token(role, **terms).secret

        made = {name: make("user", user=name, namespaces=["vision"]) for name in MEMBERS}
        made["eve"] = make("user", user="eve", namespaces=["speech"])
        made["eve in two"] = make("user", user="eve", namespaces=["speech", "spare"])
        made |= {name: make("agent") for name in AGENTS}
        made |= {name: make("operator", user="olga") for name in ("operator", "revoked")}
        made["expired"] = make("operator", ttl=timedelta(seconds=1))
        self.cluster.revoke_token(made["revoked"])
        clock.advance(timedelta(seconds=1))
        return made | {"none": None, "wrong": made["operator"][:-8] + "0" * 8}

    def _add_volumes(self):
        own = {"namespace": "vision", "extra": {"Parameters": {"key": SECRET}}}
        self.volume = self.cluster.register_volume(CSIVolume(id="data", plugin_id="ebs", **own))
        on_node = HostVolume(name="disk", node_id="b", path=f"/{SECRET}", **own)
        self.host_volume = self.cluster.register_volume(on_node)

    def _add_work(self):
        ann, at, cluster = self["ann"], {"namespace": "vision"}, self.cluster
        terms = {"update": UpdateStrategy(), "group": csi("data"), "exclusive_by": "tenant"}
        for priority in (40, 41):
            spec = secret_job("train", priority=priority, **terms)
            ann.submit(spec, source=JobSource(source=SECRET))
        self.update = job("train", **at)
        """What a caller sends for it, and may be told back."""
        ann.tag_version("train", "best", description=SECRET, **at)
        ann.note_scaling("train", "main", message=SECRET, **at)
        ann.submit(secret_job("queued", on=SECRET, queue="shared", type="batch"))
        ann.submit(secret_job("blocked", on=SECRET))
        cluster.settle()
        # Eve's job is kept from b by Ann's, which its explanation names.
        self["eve"].submit(job("train", namespace="speech", constraints=on_node("b")))
        cluster.settle()
        (self.alloc,) = cluster.allocations("train", **at)
        states = {"app": TaskState(state="running", message=SECRET)}
        self["agent of b"].report([Report(self.alloc.id, "running", task_states=states)])
        cluster.settle()
