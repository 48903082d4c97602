"""A cluster with arrays that lives through random events, and its checks of the forecast."""

from collections import defaultdict
from datetime import timedelta

from steppe.capacity.buckets import buckets_of
from steppe.control import Cluster, ManualClock, SimulatedProvider
from steppe.state.tables.capacity import read_inventory
from steppe.structs import HostVolume, Report, SteppeError, nodes_from_entries
from steppe.structs.capacity import node_entry
from support.forecast_draws import TOPOLOGIES, Draws

SECOND = timedelta(seconds=1)


class World:
    """It is its own provider."""

    def __init__(self, seed):
        self.dice, self.clock = dice, clock = Draws(seed), ManualClock()
        self.cluster = cluster = Cluster.open(":memory:", clock=clock, seed=seed)
        self.history, self.started, self.lost, self.jobs = [], [], [], {}
        self.do(cluster.capacity.apply, dice.capacity())
        self.do(cluster.register_nodes, dice.nodes())
        for volume in dice.volumes():
            self.do(cluster.register_volume, volume)
        self.do(cluster.set_scheduler_config, dice.scheduler_config())
        self.do(cluster.apply_queues, [*map(dice.queue, "xy")], topologies=TOPOLOGIES)

    def start(self, node, entry):
        self.started.append(node)
        if len(self.started) < 5 and self.dice.maybe("refusals", 0.2):
            raise RuntimeError("no machine")
        delay = SECOND * (self.dice.randint(1, 100) if self.dice.maybe("uneven boots", 1) else 30)
        SimulatedProvider(self.cluster, boot_delay=delay).start(node, entry)

    def stop(self, node):
        if "idle" in node.reason and node.name in self._in_use():
            self.lost.append(node.name)
        SimulatedProvider(self.cluster).stop(node)

    def _work(self):
        return [each for each in self.cluster.allocations() if each.job.type != "system"]

    def _in_use(self):
        homes = {each.node_id for each in self.cluster.host_volumes()}
        busy = {each.node_name for each in self._work() if not each.ended}
        return busy.union(node.name for node in self.cluster.nodes() if node.id in homes)

    def do(self, action, *arguments, **options):
        """Whether it was accepted. Some of what is drawn is not valid."""
        try:
            action(*arguments, **options)
        except SteppeError:
            return False
        self.history.append((action.__name__, arguments))
        self.cluster.settle()
        return True

    def step(self):
        dice, cluster, roll = self.dice, self.cluster, self.dice.random()
        if roll < 0.4 or not self.jobs:
            self._submit(dice.job(f"j{len(self.jobs)}"))
        elif roll < 0.65:
            self._submit(dice.next_version(dice.choice([*self.jobs.values()])))
        elif roll < 0.7:
            self.do(cluster.stop_job, dice.choice([*self.jobs]))
        elif roll < 0.75 and (live := [each for each in self._work() if not each.terminal]):
            self.do(cluster.report, [Report(dice.choice(live).id, "failed")])
        elif nodes := cluster.nodes()[1:]:
            self._disturb(dice.choice(nodes).name)

    def _submit(self, job):
        if self.do(self.cluster.submit, job):
            self.jobs[job.id] = job

    def _disturb(self, node):
        cluster = self.cluster
        events = [
            (cluster.drain_node, node),
            (cluster.set_node_eligibility, node, False),
            (cluster.set_node_status, node, "down"),
            (cluster.set_node_status, node, "disconnected"),
            (cluster.purge_node, node),
            (cluster.register_volume, HostVolume(name="pg", node_id=node)),
        ]
        self.do(*self.dice.choice(events))

    def run(self, minutes):
        """Make a pass whenever one could change something, and return the last one's plan."""
        end = self.clock.now() + timedelta(minutes=minutes)
        while True:
            plan, now = self.cluster.capacity.scale(self), self.clock.now()
            self.history += [f"{now:%X} start {n.name} {n.shape}" for n in plan.start]
            self.history += [f"{now:%X} stop {n.name}" for n in plan.stop]
            if now >= end:
                return plan
            times = [(plan.start or plan.stop) and now, plan.again_at, self.cluster.next_due(), end]
            self.clock.advance(max(min(filter(None, times)) - now, SECOND))
            self.cluster.settle()

    def faults(self):
        """Let it come to rest, and yield all in which the forecast then differs from the truth."""
        self.run(130)
        count, plan = len(self.started), self.run(40)
        if again := self.started[count:]:
            yield f"loop: {len(again)} more nodes were started"
        if self.lost:
            yield f"lost: {self.lost} were stopped with work or a volume"
        if idle := self.cluster.capacity.status().claims.keys() - self._in_use():
            yield f"claims: nothing is placed on {idle}"
        # Only one node is started to take a system job, where more might get round it.
        if not any("would land on a new node first" in each.detail for each in plan.unmet):
            yield from self._wrong_waits(plan.unmet)

    def _wrong_waits(self, unmet):
        jobs = (each for each in self.cluster.jobs() if not (each.stop or each.type.on_every_node))
        summaries = {job.id: self.cluster.job_summary(job.id).values() for job in jobs}
        waiting = {name for name, own in summaries.items() if any(g.queued for g in own)}
        if not waiting:
            return
        if placed := waiting & self._placed_on_more_nodes(within_limits=True):
            yield f"stuck: {placed} could run, with {unmet}"
        reasons = defaultdict(set)
        for each in unmet:
            reasons[each.job_id].add(each.reason)
        placed = waiting & self._placed_on_more_nodes(within_limits=False)
        limited = {name for name in waiting if "limit" in reasons[name]}
        if placed - limited or (limited and not placed):
            yield f"reason: only {placed} wait for a limit, with {unmet}"

    def _placed_on_more_nodes(self, *, within_limits):
        """The jobs that run on further nodes of the arrays, in a fork that is given them."""
        with self.cluster._engine.snapshot() as snapshot:
            buckets, entries = buckets_of(read_inventory(snapshot), self.clock.now())[0] * 12, []
        for bucket in self.dice.sample(buckets, len(buckets)):
            if bucket.room or not within_limits:
                bucket.charge(1)
                name = f"more-{len(entries)}"
                entries.append(node_entry(bucket.array, bucket.shape, bucket.group, name, name))
        with self.cluster.fork(clock=(clock := ManualClock(self.clock.now()))) as fork:
            fork.register_nodes(nodes_from_entries([e | {"simulated": True} for e in entries]))
            fork.settle()
            clock.advance(timedelta(minutes=30))  # sysbatch work may have to end first
            fork.settle()
            return {each.job_id for each in fork.allocations() if "more-" in each.node_name}
