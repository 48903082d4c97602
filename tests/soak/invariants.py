"""What must hold after every step. Most of it is worked out afresh from the public values."""

from collections import Counter, defaultdict
from functools import partial
from itertools import permutations

import attrs
import pytest

from soak.gates import Gates
from soak.history import PARENTS
from soak.meter import Meter, ledger_totals
from soak.sweeps import Elements
from steppe.scheduler.reconcile.changes import UPDATING
from steppe.state.tables.gates.linking import gate_of
from steppe.structs.evaluation import Trigger, evaluation_for
from support.caches import assert_caches_are_true, assert_table_is_true

MOST_ROUNDS = 400
_MAY_RUN = ("pending", "running", "unknown")


class Finding(Exception):
    """Its `kind` tells whether a shorter history shows the same."""

    def __init__(self, kind, detail=""):
        super().__init__(f"{kind}: {detail}" if detail else kind)
        self.kind = kind


def require(holds, kind, *details):
    if not holds:
        raise Finding(kind, ", ".join(map(str, details)))


def settle(world):
    """It ends within a bound, and leaves nothing to do for either process."""
    # One that has been open for longer may be the first to miss a node that does not beat.
    away = (n for n in world.cluster.nodes() if n.heartbeat_ttl and n.status != "ready")
    for each in (world.other, world.cluster) if world.silent or any(away) else (world.cluster,):
        rounds = iter(range(MOST_ROUNDS, 0, -1))
        each._broker.settle(partial(next, rounds, 0))
        require(next(rounds, 0), "settle did not end")
    due, index = world.cluster.next_due(), world.cluster.index
    require(due is None or due > world.clock.now(), "work is still due after settle")
    require(world.other.settle() == 0 and world.other.index == index, "another process found work")


def check_store(world):
    faults = world.other.check()
    require(not faults, "the audit", *faults)
    with world.cluster._engine.snapshot() as snapshot:
        assert_caches_are_true(snapshot)
        assert_table_is_true(snapshot.table)


def check_maintenance(world):
    """A node is closed and, past the deadline, empty in its window. A disabled card stays so."""
    now = world.clock.now()
    for node in world.cluster.nodes():
        for each in (own for own in node.windows if own.start <= now):
            require(each.end and now < each.end, "a window has outlasted its end", node.name)
            require(not node.ready, "a node is open in its window", node.name)
            left = [a for a in world.cluster.node_allocations(node.id) if not a.terminal]
            stay = [a.name for a in left if not (a.adopted or a.client_status == "unknown")]
            is_due = each.start + each.deadline <= now and not node.drain
            require(not (is_due and stay), "work runs on in a window", *stay)
        for card in (each for group in node.devices for each in group.instances):
            is_marked = (node.create_index, node.id, card.id) in world.disabled
            require(card.disabled == is_marked, "a card's mark is wrong", node.name, card.id)


def check_waiting(world):
    """A fresh evaluation of any job would change nothing, and gives the reason on record."""
    worker, now = world.other._worker, world.clock.now()
    with worker.engine.snapshot() as snapshot:
        for job in snapshot.jobs(namespace="*"):
            waiting = snapshot.open_evaluations(job.key)
            if (
                job.is_parent
                or _is_excused(job, waiting, now)
                or not gate_of(snapshot, job).is_open
            ):
                continue
            evaluation = evaluation_for(job, "fresh", Trigger.JOB_REGISTER)
            plan = worker.propose(worker.context(snapshot, evaluation, now))
            new = [each.name for each in plan.placed if not each.create_index]
            require(not new, f"a {job.type} job waits though it fits", *new)
            ended = [each.name for each in plan.stopped if each.desired_description != "lost"]
            require(plan.empty or not _alters(snapshot, plan), "a second look acts", job.id, *ended)
            _check_block(world, job, [each for each in waiting if each.status == "blocked"], plan)


def _is_excused(job, waiting, now):
    """A fresh evaluation may go beyond what the job waits for.

    It takes a retry up to a second early, spares the pause after an early exit, and takes a
    sysbatch job that has ended to further nodes.
    """
    delayed = [each for each in waiting if each.wait_until and each.status == "pending"]
    is_near = any((each.wait_until - now).total_seconds() <= 1 for each in delayed)
    pauses = any(each.triggered_by == "alloc-stop" for each in delayed)
    return is_near or pauses or (job.type == "sysbatch" and job.status == "dead" and not job.stop)


def _alters(snapshot, plan):
    """Whether it stops or updates anything that is live."""
    rows = snapshot.rows_by_id([each.id for each in (*plan.stopped, *plan.placed)])
    return any(not row.terminal for row in rows.values())


def _check_block(world, job, blocked, plan):
    require(len(blocked) <= 1, "a job has two blocked evaluations", job.id)
    lacks = any(plan.evaluation.queued.values())
    if lacks and not blocked and job.type == "system":
        # What no ready node could ever fit needs a change of nodes, which evaluates it in any case.
        groups = world.cluster.explain(job.id, namespace=job.namespace).groups
        lacks = any(each.unplaced and each.outlook in ("fits", "full") for each in groups)
    require(blocked or not lacks, f"a {job.type} job lacks something and does not wait", job.id)
    if plan.evaluation.waiting and plan.evaluation.waiting.is_withheld:
        require(blocked, "a job withholds something and does not wait", job.id)
    if job.queue and blocked and plan.evaluation.waiting:
        told, found = blocked[0].waiting, plan.evaluation.waiting
        require(told and told.reason == found.reason, "the reason is stale", job.id, told, found)


class Observer:
    """Follows the commits, and checks each against those before it."""

    def __init__(self):
        self._index, self.allocs, self._live, self._queues, self._nodes = 0, {}, {}, {}, {}
        self._jobs, self._sticky, self._updates = {}, {}, set()
        self._meter, self.seen = Meter(), Counter()
        """What has happened, to show that the histories reach it."""
        self._elements = Elements(self.seen)
        self._gates = Gates(require, self.seen)

    def follow(self, world):
        for commit in world.cluster.commits(self._index, limit=100_000):
            by_kind = defaultdict(list)
            for event in commit.events:
                by_kind[event.kind, event.deleted].append(event.value)
            new = [each for each in by_kind["allocation", False] if each.id not in self.allocs]
            self._gates.note(by_kind["job", False], by_kind["job", True], new)
            self._note(world, commit, by_kind)
            self._meter.note(commit)
            self._index = commit.index
        self._index = world.cluster.index
        self._gates.check(world.cluster)
        _check_room([a for a in self.allocs.values() if a.client_status in _MAY_RUN], self._nodes)

    def check_ledger(self, world):
        summed, saw = ledger_totals(world.cluster), self._meter.totals(world.clock.now())
        require(summed == pytest.approx(saw), "the ledger is not what was held", summed, saw)

    def _note(self, world, commit, by_kind):
        self._jobs |= {each.key: each for each in by_kind["job", False]}
        for each in by_kind["job", False]:
            self._elements.note_job(each)
        self._queues |= {each.name: each for each in by_kind["queue", False]}
        for each in by_kind["evaluation", False]:
            failed = each.status == "failed" and each.triggered_by != "max-runtime"
            require(not (failed or each.crashes), "an evaluation failed", each.status_description)
        for each in by_kind["node", False]:
            self._note_node(world, commit, each)
        for each in by_kind["node", True]:  # its allocations are in no rack any more
            self._nodes[each.id] = attrs.evolve(self._nodes[each.id], meta={})
        self._forget_sticky(by_kind)
        if written := by_kind["allocation", False]:
            self._note_allocs(written, world.resized)
        for each in by_kind["allocation", True]:
            require(self.allocs.pop(each.id).terminal, "a live allocation was collected", each.name)
            self.seen["collected"] += 1

    def _note_node(self, world, commit, node):
        before = self._nodes.get(node.id)
        if before and before.status == "ready" != node.status and node.id not in world.ordered:
            require(node.id in world.silent, "a node that beats went down", node.name)
            self.seen["silent node"] += 1
        self.seen["started node"] += not before and "capacity.array" in node.meta
        if before and before.window and not node.window and before.window.reopens:
            is_followed = node.drain and node.drain.started_at == commit.time  # by one with no end
            require(node.eligible or is_followed, "a node stays closed after its window", node.name)
            self.seen["reopened"] += 1
        self._nodes[node.id] = node

    def _forget_sticky(self, by_kind):
        gone = {v.node_id for v in by_kind["host_volume", True] if v.name == "pg"}
        gone |= {each.id for each in by_kind["node", True]}
        jobs = {each.key for each in by_kind["job", True]}
        kept = (each for each in self._sticky.items() if each[1] not in gone)
        self._sticky = {owner: node_id for owner, node_id in kept if owner[0] not in jobs}

    def _note_allocs(self, written, resized):
        before, new = [*self._live.values()], [a for a in written if a.id not in self.allocs]
        victims = [a for a in written if a.desired_status == "evict" and a.id in self._live]
        for each in written:
            known = self.allocs.get(each.id, each)
            stays = known.resources == each.resources or each.id in resized
            require(stays and known.node_id == each.node_id, "an allocation moved", each.name)
            self.seen["resized"] += known.resources != each.resources
            self.allocs[each.id] = each
        self._live = {key: each for key, each in self.allocs.items() if not each.terminal}
        self._check_queues(before, [*self._live.values()])
        self._check_neighbours()
        for each in new:
            self._check_near(each, before)
        for each in new:
            self._check_new(each)
            self._check_once(each)
        for kind, name in self._elements.faults(written, new, self.allocs):
            raise Finding(kind, name)
        self._check_used_memory(new)
        self._check_pace(new, before)
        for each in (*new, *victims):
            is_found = each.adopted and each in new
            if self._jobs[each.job.key].gang and not is_found:
                _check_gang(each, self.allocs.values())
        for each in new:
            _check_rendezvous(each, self._live.values())
        for each in victims:
            # Plans can share a commit, so an earlier one may have raised the victim's queue.
            self._check_victim(each, self.allocs[each.preempted_by], _held([*before, *new]))

    def _shares(self, rule, alloc, other):
        """Whether a rule of one allocation names another, which is within its reach."""
        named = other.namespace == alloc.namespace and rule.jobs.items() <= other.job.meta.items()
        if not named or rule.weight or other.job.key == alloc.job.key:
            return False
        level = rule.within.removeprefix("${meta.").removesuffix("}")
        first, second = (self._nodes[each.node_id].meta.get(level) for each in (alloc, other))
        return alloc.node_id == other.node_id or (first is not None and first == second)

    def _check_neighbours(self):
        """No tenants are mixed and no `apart` is broken, among all that may run at once."""
        present = [each for each in self.allocs.values() if each.client_status in _MAY_RUN]
        for own, other in permutations(present, 2):
            key, aparts = own.job.exclusive_by, (*own.job.apart, *own.task_group.apart)
            is_mixed = (
                key
                and own.node_id == other.node_id
                and not (own.job.type.on_every_node or other.job.type.on_every_node)
                and own.job.meta[key] != other.job.meta.get(key)
            )
            if is_mixed or any(self._shares(rule, own, other) for rule in aparts):
                follows = any(
                    b.terminal and b.id in a.waits_for for a, b in permutations((own, other))
                )
                kind = "tenants are mixed" if is_mixed else "an apart is broken"
                require(follows, kind, own.name, other.name)
                self.seen["waited for a rival"] += 1

    def _check_near(self, alloc, before):
        for rule in (r for r in (*alloc.job.near, *alloc.task_group.near) if not r.weight):
            partners = (self._shares(rule, alloc, each) for each in (*before, *self._live.values()))
            require(any(partners), "work was placed with no partner near", alloc.name)
            self.seen["near"] += 1

    def _check_queues(self, before, after):
        for non_preemptible, bound in ((False, "limit"), (True, "quota")):
            earlier = _held(before, non_preemptible)
            for (name, resource), held in _held(after, non_preemptible).items():
                most = self._bound(name, resource, bound)
                grew = held > earlier[name, resource]
                require(held <= most or not grew, f"a queue passed its {bound}", name, resource)

    def _bound(self, name, resource, field):
        queue = self._queues[name]
        allotment = queue.gpu_models.get("H100") if resource == "H100" else getattr(queue, resource)
        amount = getattr(allotment, field) if allotment else -1
        return float("inf") if amount < 0 else amount * (1 if resource == "cpu" else 1000)

    def _owed(self, name):
        """The H100s that are guaranteed to a queue."""
        if self._queues[name].gpu_models:
            return self._bound(name, "H100", "quota")
        return sum(self._owed(child) for child, parent in PARENTS.items() if parent == name)

    def _check_new(self, alloc):
        node, group = self._nodes[alloc.node_id], alloc.task_group
        is_ready = node.status == "ready" if alloc.adopted else node.ready
        require(is_ready, "work was placed on a node that is not ready", alloc.name)
        sound = {each.id for own in node.devices for each in own.instances if each.healthy}
        cards = {card for each in alloc.resources.tasks["app"].devices for card in each.ids}
        require(cards <= sound or alloc.adopted, "a sick card was handed out", alloc.name)
        if any(each.sticky for each in group.volumes.values()):
            owner = alloc.job.key, group.name, alloc.index
            home = self._sticky.setdefault(owner, node.id)
            sharing = (each for each, at in self._sticky.items() if at == home and each != owner)
            is_own = home == node.id and all(each[:2] != owner[:2] for each in sharing)
            require(is_own, "a sticky volume changed hands", alloc.name)
        if node.windows and not (alloc.adopted or alloc.job.type == "system"):
            limit = min(filter(None, (alloc.job.max_runtime, group.max_run_duration)), default=None)
            ends = limit and alloc.create_time + limit <= node.windows[0].start
            require(ends, "work was placed that runs into a window", alloc.name)
            self.seen["before a window"] += 1
        previous = self.allocs.get(alloc.previous_allocation)
        marks = {"gang": alloc.job.gang, "canary": alloc.canary, "backfill": alloc.backfill}
        marks |= {"update": previous and previous.desired_description == UPDATING}
        marks |= {"drained": previous and previous.migrate, "child": alloc.job.parent_id}
        marks |= {"lost": previous and previous.client_status == "lost"}
        marks |= {"exclusive": alloc.job.exclusive_by, "apart": alloc.job.apart}
        marks |= {"adopted": alloc.adopted, "run once": alloc.job.run_once}
        marks |= {"part of a card": alloc.charge.gpu % 1000 > 0}
        self.seen.update([alloc.job.type.value, *(each.source for each in group.volumes.values())])
        self.seen.update(name for name, holds in marks.items() if holds)

    def _check_once(self, alloc):
        """A version that runs once fills each place once."""

        def place(each):
            job = each.job
            return job.key, job.job_modify_index, each.name, job.type.on_every_node and each.node_id

        if alloc.job.run_once and self._jobs[alloc.job.key].version == alloc.job.version:
            own = [each for each in self.allocs.values() if place(each) == place(alloc)]
            require(len(own) == 1, "work that runs once was replaced", alloc.name)

    def _check_used_memory(self, new):
        """What is placed on a card fits beside all that it holds, and what something else uses."""
        for alloc in (each for each in new if not each.adopted):
            own = _card_memory(alloc)
            there = (each for each in self._live.values() if each.node_id == alloc.node_id)
            held = sum(map(_card_memory, there), Counter())
            for group in self._nodes[alloc.node_id].devices:
                for card in (each for each in own if group.used_memory.get(each)):
                    fits = held[card] + group.used_memory[card] <= 1024
                    require(fits, "memory that is used from outside was handed out", alloc.name)
                    self.seen["beside used memory"] += 1

    def _check_pace(self, new, before):
        """No more updates of live allocations await a verdict than a group allows."""
        stopped = (self.allocs[each.id] for each in before)
        updated = {each.id for each in stopped if each.desired_description == UPDATING}
        paced = [a for a in new if a.previous_allocation in updated and a.deployment_id]
        self._updates.update(each.id for each in paced if not each.job.gang)
        waiting = Counter(
            (each.deployment_id, each.group)
            for each in self._live.values()
            if each.id in self._updates and each.client_status == "pending"
        )
        for each in paced:
            most = each.task_group.update.max_parallel
            require(waiting[each.deployment_id, each.group] <= most, "too many update at once")

    def _check_victim(self, victim, claimant, held):
        cause, own = victim.eviction_cause, claimant.job.queue
        self.seen[cause] += 1
        require(victim.job.evictable, "a victim is not preemptible", victim.name)
        if cause == "reclaim":
            rival = [name for name in _path(victim.job.queue) if name not in _path(own)][-1]
            over = any(held[rival, r] > self._bound(rival, r, "quota") for r in ("cpu", "gpu"))
            borrowed = _h100s(victim) and held[rival, "H100"] > self._owed(rival)
            taker = [name for name in _path(own) if name not in _path(victim.job.queue)][-1]
            is_owed = (borrowed or victim.job.gang) and self._owed(taker)
            require(over or is_owed, "work within its quota was reclaimed", victim.name)
            self.seen["model reclaimed"] += not over
        elif cause == "preemption":
            # A gang goes whole, with any member that has yet to take its job's lower priority.
            latest = self._jobs[victim.job.key] if victim.job.gang else victim.job
            priority = min(victim.job.priority, latest.priority)
            lawful = priority < claimant.job.priority and own in ("", victim.job.queue)
            require(lawful, "work was preempted unlawfully", victim.name)
        elif cause == "consolidation":
            require(victim.next_allocation, "work was moved to nowhere", victim.name)
            is_fixed = victim.resized or victim.job.run_once
            require(not is_fixed, "work that must stay was moved", victim.name)


def _card_memory(alloc):
    held = _things_held(alloc).items()
    return Counter({key[2]: amount for key, amount in held if key[1] == "card memory"})


def _path(name):
    return [name, *_path(PARENTS[name])] if name else []


def _held(allocs, non_preemptible=False):
    held = Counter()
    for each in (a for a in allocs if a.job.queue and not (non_preemptible and a.job.evictable)):
        for name in _path(each.job.queue):
            held[name, "cpu"] += each.charge.cpu
            held[name, "gpu"] += each.charge.gpu
            held[name, "H100"] += _h100s(each)
    return held


def _h100s(alloc):
    devices = alloc.resources.tasks["app"].devices
    return sum(len(each.ids) * each.millicores for each in devices if each.name == "H100")


def _check_gang(member, allocs):
    """What places or evicts a member leaves its gang whole, or with nothing."""
    job = member.job
    if not job.gang:
        return
    own = [a for a in allocs if (a.job.key, a.job.create_index) == (job.key, job.create_index)]
    live = [each for each in own if not each.terminal]
    ended = (a for a in own if a.client_status == "complete" and not a.interrupted)
    counted = Counter(a.group for a in (*live, *(ended if job.type.finishes else ())))
    if live and all(each.job.version == job.version for each in live):
        short = [each for each in job.groups if counted[each.name] < each.minimum]
        harmed = member.task_group in short or (short and member.desired_status == "run")
        require(not harmed, "part of a gang runs", member.name)


def _check_rendezvous(member, live):
    """With `restart = "all"`, a member is placed with all the others, and each has its rank."""
    job, own = member.job, member.rendezvous
    if job.gang and job.gang.restart == "all" and not (member.terminal or member.adopted):
        mates = [each for each in live if each.job.key == job.key and not each.next_allocation]
        together = all(each.create_index == member.create_index for each in mates)
        require(together, "part of a gang restarted", member.name)
        ranks = sorted(each.rendezvous.rank for each in mates)
        require(ranks == [*range(own.world_size)], "a gang's ranks are wrong", member.name)


def _check_room(present, nodes):
    """Neither what is booked, nor what may run at once, is more than there is."""
    ids = {each.id for each in present}
    booked = [each for each in present if not each.terminal]
    for allocs in (booked, [each for each in present if ids.isdisjoint(each.waits_for)]):
        held = Counter()
        for each in allocs:
            held.update(_things_held(each))
        for (node_id, kind, *which), amount in held.items():
            if kind == "tiled":
                require(not held[node_id, "untiled", *which], "a card serves both kinds of ask")
            elif kind != "untiled":
                most = _limits(nodes[node_id]).get(kind, 1) if node_id else 1
                require(amount <= most, "something is overbooked", kind, *which)
    per_node = (
        (
            a.job.key,
            a.job.create_index,
            a.name,
            a.job.type.on_every_node and a.node_id,
            a.canary,
            a.job.version,
        )
        for a in booked
        if not a.out_of_contact_since
    )
    twice = [key[2] for key, count in Counter(per_node).items() if count > 1]
    require(not twice, "an allocation is placed twice", *twice)


def _limits(node):
    shares = next((each.shares for each in node.devices), None)
    sizes = {"cpu": node.cpu, "allocs": node.max_allocs or 1000, "holders": shares or 1000}
    return sizes | {"millicores": 1000, "card memory": 1024, "licences": 3}


def _things_held(alloc):
    """Its cpu, cores, ports, cards and single-writer volumes, each with its amount."""
    task, where = alloc.resources.tasks["app"], alloc.node_id
    held = Counter({(where, "cpu"): task.cpu, (where, "licences"): task.named.get("cad", 0)})
    held.update([(where, "allocs"), *((where, "core", each) for each in task.cores)])
    for device in task.devices:
        for number, card in enumerate(device.ids):
            tiles = device.tiles[number] if device.tiles else ()
            held[where, "millicores", card] += device.millicores
            held[where, "card memory", card] += device.memory
            held.update([(where, "holders", card), (where, "tiled" if tiles else "untiled", card)])
            held.update((where, "tile", card, each) for each in tiles)
    held.update((where, "port", port.value) for port in alloc.resources.ports)
    for volume in alloc.task_group.volumes.values():
        if volume.source in ("solo", "shard"):
            held["", "volume", alloc.namespace, volume.source_for(alloc.index)] += 1
        elif volume.source == "scratch":
            held[where, "volume"] += 1
    return held


def check_whole(cluster):
    """After a calm, a service is whole and of one version, unless something says why not."""
    for job in cluster.jobs(namespace="*", type="service"):
        of_job = {"job_id": job.id, "namespace": job.namespace}
        held_up = any(not each.terminal for each in cluster.evaluations(**of_job))
        held_up = held_up or not cluster.gate(**of_job).is_open
        own = [
            d for d in cluster.deployments(**of_job) if d.job_modify_index == job.job_modify_index
        ]
        allocs = [a for a in cluster.allocations(**of_job) if a.desired_status == "run"]
        spent = any(a.client_status == "failed" and not a.next_allocation for a in allocs)
        unproved = any(a.canary or not a.healthy for a in allocs if not a.terminal)
        spent = spent or job.run_once
        if job.stop or held_up or spent or unproved or any(each.status == "failed" for each in own):
            continue
        live = Counter((a.group, a.job.version, a.canary) for a in allocs if not a.terminal)
        wanted = Counter({(each.name, job.version, False): each.count for each in job.groups})
        require(live == wanted, "a service is not whole", job.id, dict(live))
        require(not any(each.active for each in own), "a deployment hangs", job.id)
