"""A whole cluster on a manual clock, and all that its users, executors and machines can do to it.

Two `Cluster`s share its file, as two processes would. Each public method is an action.
"""

import itertools
from contextlib import suppress

import attrs

from soak import invariants, values
from soak.history import CSI_VOLUMES
from soak.values import span
from steppe import mock
from steppe.control import Cluster, ManualClock, SimulatedProvider
from steppe.structs import (
    After,
    Allocation,
    Capability,
    Conflict,
    CSIVolume,
    HostVolume,
    Namespace,
    Report,
    Resources,
    SchedulerConfig,
)
from support.cluster import commit, propose


class Nothing(Exception):
    """There is nothing to do the action to."""


def _label(thing):
    if isinstance(thing, Allocation):
        return f"{thing.name} on {thing.node_name}" if thing.job.type.on_every_node else thing.name
    return getattr(thing, "job_id", None) or thing.name


class World:
    def __init__(self, file):
        self._file, self.clock, self._seeds = file, ManualClock(), itertools.count()
        self.cluster, self.other = self._open(), self._open()
        self.cluster.apply_namespace(Namespace(name="lab"))
        self.cluster.apply_queues(topologies=[values.FABRIC])
        self.silent = set()
        """The IDs of the nodes that send no heartbeats."""
        self.ordered = set()
        """Those whose status the latest action has set."""
        self.resized = set()
        """The IDs of the allocations that it has resized."""
        self.disabled = set()
        """The cards that are disabled, each with its node's `create_index` and ID."""
        self.picked = None
        """The label of what an action last picked."""
        self._plans = []

    def _open(self):
        return Cluster.open(self._file, clock=self.clock, seed=next(self._seeds))

    def _one(self, things, pick):
        """By its label, or by a number that is counted round and round."""
        listed = [each for each in things if isinstance(pick, int) or _label(each) == pick]
        if not listed:
            raise Nothing
        chosen = listed[pick % len(listed) if isinstance(pick, int) else 0]
        self.picked = _label(chosen)
        return chosen

    def shut(self):
        self.cluster.close()
        self.other.close()

    # The processes

    def reopen(self):
        self.cluster.close()
        self.cluster = self._open()

    def take_turns(self):
        self.cluster, self.other = self.other, self.cluster

    def collect(self):
        self.cluster.collect_garbage()

    def plan_early(self, pick):
        """As a process does that is paused between scheduling and taking the write lock."""
        waiting = self.cluster.evaluations(namespace="*", status="pending")
        waiting += self.cluster.evaluations(namespace="*", status="blocked")
        due = (each for each in waiting if not (each.wait_until or each.is_parked))
        self._plans.append(propose(self.other, self._one(due, pick)))

    def commit_late(self):
        while self._plans:
            commit(self.other, self._plans.pop())

    def wait(self, seconds=None):
        """For so long, or else until something is due. Nodes that are not silent beat meanwhile."""
        due = self.cluster.next_due()
        self.clock.advance(span(seconds) or (due or self.clock.now()) - self.clock.now())
        for node in self.cluster.nodes():
            if node.heartbeat_ttl and node.status == "ready" and node.id not in self.silent:
                self.cluster.set_node_status(node.id, "ready")

    # Operators

    def configure(self, preempt=False, moves=16, algorithm="binpack"):
        kinds = dict.fromkeys(("preempt_service", "preempt_batch", "preempt_sysbatch"), preempt)
        config = SchedulerConfig(max_moves=moves, algorithm=algorithm, **kinds)
        self.cluster.set_scheduler_config(config)

    def queue(self, **fields):
        self.cluster.apply_queues([values.queue(**fields)])

    def node(self, **fields):
        self.cluster.register_nodes([values.node(**fields)])

    def volume(self, name, node="a", zone=None, namespace="default"):
        if name in CSI_VOLUMES:
            modes = [Capability(values.SHARED if name == "shared" else "single-node-writer")]
            where = {"plugin_id": "ebs", "topologies": [{"zone": zone}] if zone else []}
            volume = CSIVolume(id=name, namespace=namespace, capabilities=modes, **where)
        else:
            modes = [Capability(values.SOLE), Capability()]
            volume = HostVolume(name=name, node_id=node, namespace=namespace, capabilities=modes)
        self.cluster.register_volume(volume)

    def delete_volume(self, name, node="a", zone=None, namespace="default"):
        if name not in CSI_VOLUMES:
            name = self._one(
                self.cluster.host_volumes(name=name, namespace=namespace), ord(node)
            ).id
        self.cluster.deregister_volume(name, namespace=namespace)

    def array(self, **fields):
        self.cluster.capacity.apply(values.array(**fields))

    def scale(self):
        self.cluster.capacity.scale(SimulatedProvider(self.cluster))

    def _node(self, pick):
        return self._one(self.cluster.nodes(), pick).id

    def drain(self, pick, deadline=0):
        self.cluster.drain_node(self._node(pick), deadline=span(deadline))

    def close(self, pick):
        self.cluster.set_node_eligibility(self._node(pick), False)

    def open(self, pick):
        self.cluster.cancel_drain(
            self._one((n for n in self.cluster.nodes() if not n.eligible), pick).id
        )

    def book(self, nodes, after, seconds=None, deadline=0):
        start = self.clock.now() + span(after)
        self.cluster.book_window(
            [nodes], start=start, duration=span(seconds), deadline=span(deadline)
        )

    def call_off(self, pick):
        booked = (each for each in self.cluster.nodes() if each.windows)
        self.cluster.cancel_windows([self._one(booked, pick).id])

    def disable(self, pick, card, evict=False):
        node = self.cluster.disable_device(self._node(pick), card, evict=evict)
        self.disabled.add((node.create_index, node.id, card))

    def enable(self, pick, card):
        node = self._one((each for each in self.cluster.nodes() if each.disabled), pick)
        self.cluster.enable_device(node.id, card)
        self.disabled.discard((node.create_index, node.id, card))

    def mishap(self, pick, status):
        nodes = self.cluster.nodes()
        away = (each for each in nodes if each.status != "ready" or each.id in self.silent)
        node_id = self._one(away if status == "ready" else nodes, pick).id
        if status == "silent":
            self.silent.add(node_id)
        elif status == "purged":
            self.cluster.purge_node(node_id)
        else:
            self.silent.discard(node_id)
            self.ordered.add(node_id)
            self.cluster.set_node_status(node_id, status)

    def steer(self, pick, action):
        active = (each for each in self.cluster.deployments(namespace="*") if each.active)
        getattr(self.cluster, f"{action}_deployment")(self._one(active, pick).id)

    # Users

    def _job(self, pick, is_wanted=lambda job: not (job.stop or job.parent_id)):
        return self._one(filter(is_wanted, self.cluster.jobs(namespace="*")), pick)

    def submit(self, **fields):
        self.cluster.submit(values.job(**fields))

    def change(self, pick, count=None, image=None, priority=None):
        job = self._job(pick)
        if count is not None:
            job = mock.with_group(job, count=min(count, 1) if job.type.on_every_node else count)
        if image:
            job = mock.with_task(job, config={**job.groups[0].tasks[0].config, "image": image})
        self.cluster.submit(attrs.evolve(job, priority=priority or job.priority))

    def _after(self, namespace, causes):
        jobs = [each for each in self.cluster.jobs(namespace=namespace) if each.type.finishes]
        wanted = {jobs[int(at) % len(jobs)].id: own for at, own in causes.items() if jobs}
        return [After(name, outcome=own) for name, own in wanted.items()]

    def submit_after(self, causes, **fields):
        job = values.job(**fields)
        self.cluster.submit(attrs.evolve(job, after=self._after(job.namespace, causes)))

    def put_after(self, pick, causes):
        job = self._job(pick)
        self.cluster.submit(attrs.evolve(job, after=self._after(job.namespace, causes)))

    def _cause(self, pick, state):
        """A job that keeps another's gate in a state."""
        jobs = (each for each in self.cluster.jobs(namespace="*") if each.after)
        gates = ((job, self.cluster.gate(job.id, namespace=job.namespace)) for job in jobs)
        keys = {(j.namespace, c.job) for j, own in gates if own.state == state for c in own.causes}
        return self._job(pick, lambda job: job.key in keys)

    def end_cause(self, pick, how):
        job = self._cause(pick, "shut")
        if own := [each for each in self._reachable() if each.job.key == job.key]:
            self.cluster.report(Report(each.id, how) for each in own)
        else:
            self.cluster.stop_job(job.id, namespace=job.namespace)

    def retry_cause(self, pick):
        job = self._cause(pick, "barred")
        self.cluster.retry_job(job.id, namespace=job.namespace)

    def estimate(self):
        keys = [each.key for each in self.cluster.jobs(namespace="*")]
        starts = self.cluster.expected_starts(keys, timeout=30).values()
        invariants.require(not any(each.gave_up for each in starts), "an estimate did not end")

    def relabel(self, pick, toggle=False, **meta):
        """Give a job other meta, and with `toggle`, make it exclusive or no longer so."""
        job = self._job(pick)
        key = "tenant" * (bool(job.exclusive_by) != toggle)
        self.cluster.submit(attrs.evolve(job, meta={**job.meta, **meta}, exclusive_by=key))

    def stop(self, pick, purge=False):
        job = self._job(pick, lambda job: not job.stop)
        self.cluster.stop_job(job.id, namespace=job.namespace, purge=purge and not job.parent_id)

    def start(self, pick, purge=False):
        job = self._job(pick, lambda job: job.stop)
        self.cluster.start_job(job.id, namespace=job.namespace)

    def launch(self, pick):
        job = self._job(pick, lambda job: job.is_parent)
        start = self.cluster.force_launch if job.periodic else self.cluster.dispatch
        start(job.id, namespace=job.namespace)

    def hold(self, pick):
        job = self._job(pick, lambda job: job.type == "batch" and job.status != "dead")
        self.cluster.hold_job(job.id, namespace=job.namespace)

    def release(self, pick):
        job = self._job(pick, lambda job: job.held)
        self.cluster.release_job(job.id, namespace=job.namespace)

    def retry(self, pick):
        job = self._job(pick, lambda job: job.type == "batch")
        self.cluster.retry_job(job.id, namespace=job.namespace)

    def cancel(self, pick):
        allocs = self.cluster.allocations(namespace="*")
        open_ = (a for a in allocs if a.job.type == "batch" and a.outcome != "succeeded")
        self.cluster.cancel_allocation(self._one(open_, pick).id)

    # Facts from outside

    def adopt(self, node, card, **fields):
        self._adopt(values.job(**fields), node, card)

    def adopt_more(self, pick, node, card):
        self._adopt(self._job(pick), node, card)

    def _adopt(self, job, node, card):
        group = job.groups[card % len(job.groups)]
        count = sum(each.count for each in group.tasks[0].resources.devices)
        cards = [f"g{(card + n) % 4}" for n in range(count)]
        nodes = self.cluster.nodes() or [values.node("a")]
        self.cluster.adopt(job, node=nodes[node % len(nodes)].id, devices=cards, group=group.name)

    def resize(self, pick, cpu):
        alloc = self._one(self.cluster.allocations(namespace="*", live=True), pick)
        self.resized.add(alloc.id)
        self.cluster.resize(alloc.id, {"app": Resources(cpu=cpu, memory=cpu)})

    def use_memory(self, node, card, amount):
        known = self._one((each for each in self.cluster.nodes() if each.devices), node)
        (cards,) = known.devices
        used = {**cards.used_memory, f"g{card % len(cards.instances)}": amount}
        self.ordered.add(known.id)
        devices = [attrs.evolve(cards, used_memory=used)]
        self.cluster.register_nodes([attrs.evolve(known, devices=devices)])

    # Executors

    def _reachable(self):
        """The allocations that an executor could report on."""
        nodes = (each for each in self.cluster.nodes() if each.id not in self.silent)
        up = [each.id for each in nodes if each.status in ("ready", "initializing")]
        with self.cluster._engine.snapshot() as snapshot:
            return [row.full for row in snapshot.holders(up)]

    def obey(self, every=1):
        """Start what is new, and confirm what was stopped."""
        self.cluster.report(
            Report(each.id, "complete") if each.terminal else Report(each.id, "running", True)
            for each in self._reachable()[::every]
            if each.terminal or each.healthy is None or each.client_status != "running"
        )

    def end(self, pick, how):
        alloc = self._one(self._reachable(), pick)
        if how == "stop":
            self.cluster.stop_allocation(alloc.id)
        elif how == "unhealthy":
            self.cluster.report([Report(alloc.id, "running", False)])
        else:
            self.cluster.report([Report(alloc.id, how)])

    def calm(self):
        """Every node is back, every executor obeys, and every deployment may go on."""
        self.silent.clear()
        for node in self.cluster.nodes():
            if node.status != "ready":
                self.cluster.set_node_status(node.id, "ready")
            if not node.eligible:
                self.cluster.cancel_drain(node.id)
        self.obey()
        for each in self.cluster.deployments(namespace="*"):
            for steer in (self.cluster.resume_deployment, self.cluster.promote_deployment):
                with suppress(Conflict):
                    steer(each.id)
        self.wait(40)

    def rest(self):
        """It follows a calm."""
        invariants.check_whole(self.cluster)
