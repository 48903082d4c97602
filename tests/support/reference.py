"""Placement the slow and obvious way: one node at a time, from scratch for each allocation.

It shares no logic with the scheduler and reads only plain fields of the values, so that the two
can be compared. Volumes are left out, and versions have no prereleases.
"""

import math
import operator
import re
from collections import Counter
from dataclasses import dataclass, field

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
BYTES = {"MiB": 2**20, "GiB": 2**30, "GB": 10**9}


# Rules


def on_node(node, text):
    if not text.startswith("${"):
        return text
    if text.startswith(("${attr.", "${meta.")):
        return (node.attributes if text.startswith("${attr.") else node.meta).get(text[7:-1])
    return {
        "${node.unique.id}": node.id,
        "${node.unique.name}": node.name,
        "${node.datacenter}": node.datacenter,
        "${node.class}": node.node_class,
        "${node.pool}": node.pool,
    }.get(text)


def on_device(group, text):
    if not text.startswith("${"):
        return text
    return {
        "${device.vendor}": group.vendor,
        "${device.type}": group.type,
        "${device.model}": group.name,
        "${device.ids}": ",".join(each.id for each in group.instances),
        **{f"${{device.attr.{key}}}": value for key, value in group.attributes.items()},
    }.get(text)


def items_of(text):
    return {each.strip() for each in text.split(",")}


def holds(left, sign, right):
    if sign in ("is_set", "is_not_set"):
        return (left is None) == (sign == "is_not_set")
    if sign in ("!=", "not"):
        return (left or "") != (right or "")
    if left is None or right is None:
        return False
    if sign in ("=", "==", "is"):
        return left == right
    if sign in ORDERINGS:
        numeric = all(re.fullmatch(r"\d+(\.\d+)?", each) for each in (left, right))
        return ORDERINGS[sign](*((float(left), float(right)) if numeric else (left, right)))
    if sign == "regexp":
        return re.search(right, left) is not None
    if sign in ("version", "semver"):
        return all(version_holds(left, *clause.split()) for clause in right.split(","))
    if sign == "set_contains_any":
        return bool(items_of(right) & items_of(left))
    return items_of(right) <= items_of(left)


def version_holds(version, sign, bound):
    if not re.fullmatch(r"\d+(\.\d+)*", version):
        return False
    left, right = ([*map(int, each.split(".")), 0, 0][:3] for each in (version, bound))
    return ORDERINGS[sign](left, right)


def node_meets(node, rule):
    return holds(on_node(node, rule.attribute), rule.operator, on_node(node, rule.value))


def device_meets(group, rule):
    left, right = on_device(group, rule.attribute), on_device(group, rule.value)
    sizes = [re.fullmatch(r"(\d+) (MiB|GiB|GB)", each or "") for each in (left, right)]
    if all(sizes):
        left, right = (str(int(each[1]) * BYTES[each[2]]) for each in sizes)
    elif any(sizes) and left is not None:
        return False
    return holds(left, rule.operator, right)


def is_candidate(node, job):
    globs = [".*".join(map(re.escape, each.split("*"))) for each in job.datacenters]
    return (
        (node.status, node.eligible, node.drain) == ("ready", True, None)
        and job.node_pool in ("all", node.pool)
        and any(re.fullmatch(each, node.datacenter) for each in globs)
    )


def has_driver(node, name):
    if name in node.drivers:
        return node.drivers[name].detected and node.drivers[name].healthy
    return node.attributes.get(f"driver.{name}") in ("1", "t", "T", "true", "True", "TRUE")


def broken_constraints(node, rules):
    for rule in rules:
        if not rule.operator.startswith("distinct") and not node_meets(node, rule):
            yield f"{rule.attribute} {rule.operator} {rule.value}"


def lasting_refusals(node, job, group):
    """The filters that do not depend on other allocations, in their order."""
    yield from broken_constraints(node, job.constraints)
    if not all(has_driver(node, task.driver) for task in group.tasks):
        yield "missing drivers"
    for part in (group, *group.tasks):
        yield from broken_constraints(node, part.constraints)
    try:
        share = Share(node, [])
        for task in group.tasks:
            for request in task.resources.devices:
                share.take_devices(request)
    except Exhausted:
        yield "missing devices"
    for network in group.networks:
        if network.mode not in ("none", *node.network_modes):
            yield "missing network"
        for port in network.ports:
            name = on_node(node, port.host_network)
            if name is None:
                yield f'invalid host network "{port.host_network}" template for port "{port.label}"'
            elif all(each.name != name for each in node.networks):
                yield f'missing host network "{name}" for port "{port.label}"'


# What allocations hold


@dataclass(eq=False)
class Holder:
    """An allocation that takes up room."""

    job: object
    group: str
    id: str = ""
    live: bool = True
    amounts: tuple = (0, 0, 0)
    ports: list = field(default_factory=list)
    cores: list = field(default_factory=list)
    devices: list = field(default_factory=list)
    mbits: Counter = field(default_factory=Counter)


def peak(group, amount):
    def total(wanted):
        hooks = ((t, t.lifecycle and (t.lifecycle.hook, t.lifecycle.sidecar)) for t in group.tasks)
        return sum(amount(task) for task, hook in hooks if wanted(*(hook or ("main", False))))

    return max(
        total(lambda hook, _: hook == "prestart"),
        total(lambda hook, side: hook in ("main", "poststart") or (hook == "prestart" and side)),
        total(lambda hook, _: hook == "poststop"),
    )


def amounts_on(node, group):
    pinned = sum(task.resources.cores for task in group.tasks) * (node.cpu // node.cores)
    cpu = peak(group, lambda task: task.resources.cpu)
    return pinned + cpu, peak(group, lambda task: task.resources.memory), group.disk.size


def holder_of(alloc, node):
    holder = Holder(alloc.job, alloc.group, alloc.id, alloc.desired_status == "run")
    holder.amounts = amounts_on(node, next(g for g in alloc.job.groups if g.name == alloc.group))
    ports = list(alloc.resources.ports)
    for task in alloc.resources.tasks.values():
        holder.cores += task.cores
        holder.devices += [each for device in task.devices for each in device.ids]
        for network in task.networks:
            ports += network.ports
            holder.mbits[network.device] += network.mbits
    holder.ports = [(each.address, each.value) for each in ports if not each.ignore_collision]
    return holder


def usable(node):
    kept = node.reserved
    return node.cpu - kept.cpu, node.memory - kept.memory, node.disk - kept.disk


def summed(holders):
    return [sum(each.amounts[n] for each in holders) for n in range(3)]


# Fit


class Exhausted(Exception):
    """Its argument names the dimension."""


def device_sources(node, request):
    """Lists of (instance, affinity weight): each group alone, and then each vendor's together."""
    offers = []
    for group in node.devices:
        parts = (group.vendor, group.type, group.name)
        named = request.name in (group.type, "/".join(parts[:2]), "/".join(parts))
        if named and all(device_meets(group, rule) for rule in request.constraints):
            weight = sum(each.weight for each in request.affinities if device_meets(group, each))
            ids = [each.id for each in group.instances if each.healthy]
            for rule in request.constraints:
                if rule.attribute == "${device.ids}":
                    ids = [each for each in ids if each in items_of(rule.value)]
            offers.append((-weight, parts, [(each, weight) for each in ids]))
    offers.sort()
    vendors = {}
    for _, parts, instances in offers:
        vendors.setdefault(parts[0], []).extend(instances)
    return [instances for *_, instances in offers], list(vendors.values())


class Share:
    """Picks one allocation's ports, devices and cores, beside what `others` hold.

    Given `victims_among`, it evicts some of those where it would otherwise be exhausted.
    """

    def __init__(self, node, others, victims_among=(), penalty=None):
        self.node, self.others, self.penalty = node, list(others), penalty
        self.left, self.victims = list(victims_among), []
        self.own, self.weight = Holder(None, ""), 0.0

    def take_all(self, group):
        ports = [port for network in group.networks for port in network.ports]
        for port in sorted(ports, key=lambda each: not each.static):
            self.take_group_port(port)
        for task in group.tasks:
            for network in task.resources.networks:
                self.take_link(network)
            for request in task.resources.devices:
                self.take_devices(request)
            if not self.penalty:
                self.take_cores(task.resources.cores)

    def held(self, what):
        return [each for holder in (*self.others, self.own) for each in getattr(holder, what)]

    def evict(self, victims):
        self.victims += victims
        self.others = [each for each in self.others if each not in victims]
        self.left = [each for each in self.left if each not in victims]

    def first_that_works(self, places, take, victims_for):
        """Try the places as they are, and then again without the victims for each in turn."""
        failure = None
        for victims in [[], *map(victims_for, places if self.left else ())]:
            for place in places:
                before = self.others, self.left, list(self.victims), list(self.own.ports)
                self.evict(victims)
                try:
                    return take(place)
                except Exhausted as error:
                    failure = error
                    self.others, self.left, self.victims, self.own.ports = before
        raise failure

    def take_port(self, address, port):
        taken = {number for where, number in self.held("ports") if where == address}
        taken |= {int(each) for each in self.node.reserved.ports.split(",") if each}
        if port.ignore_collision:
            return
        if port.static in taken:
            raise Exhausted(f"network: reserved port collision {port.label}={port.static}")
        span = range(self.node.min_dynamic_port, self.node.max_dynamic_port + 1)
        number = port.static or next((each for each in span if each not in taken), None)
        if number is None:
            raise Exhausted("network: dynamic port selection failed")
        self.own.ports.append((address, number))

    def port_holders(self, network, ports):
        wanted = {(network.address, each.static) for each in ports if not each.ignore_collision}
        return [each for each in self.left if wanted & set(each.ports)]

    def take_group_port(self, port):
        if self.penalty and not port.static:
            return  # Nobody is evicted for a dynamic port. The last check picks it.
        name = on_node(self.node, port.host_network)
        self.first_that_works(
            [each for each in self.node.networks if each.name == name],
            lambda network: self.take_port(network.address, port),
            lambda network: self.port_holders(network, [port]),
        )

    def free_mbits(self, network):
        return network.mbits - sum(each.mbits[network.device] for each in (*self.others, self.own))

    def take_link(self, ask):
        def take(network):
            if ask.mbits > self.free_mbits(network):
                raise Exhausted("network: bandwidth exceeded")
            for port in sorted(ask.ports, key=lambda each: not each.static):
                self.take_port(network.address, port)
            self.own.mbits[network.device] += ask.mbits

        def victims_for(network):
            def held(holder):
                return holder.mbits[network.device]

            def distance(holder):
                return abs(ask.mbits - held(holder)) / ask.mbits

            certain = self.port_holders(network, ask.ports)
            missing = ask.mbits - self.free_mbits(network) - sum(map(held, certain))
            rest = [each for each in self.left if held(each) and each not in certain]
            rest.sort(key=lambda each: (each.job.priority, distance(each) + self.penalty(each)))
            chosen = shortest_prefix(rest, lambda some: sum(map(held, some)) >= missing)
            chosen.sort(key=distance, reverse=True)
            return certain + shortest_prefix(chosen, lambda some: sum(map(held, some)) >= missing)

        self.first_that_works(self.node.networks, take, victims_for)

    def take_devices(self, request):
        def free(source):
            return [each for each in source if each[0] not in self.held("devices")]

        def take(source):
            chosen = free(source)[: request.count]
            if len(chosen) < request.count:
                raise Exhausted("devices: no devices match request")
            self.own.devices += [instance for instance, _ in chosen]
            self.weight += sum(weight for _, weight in chosen) / len(chosen)

        def victims_for(source):
            def held(holder):
                return sum(instance in holder.devices for instance, _ in source)

            def enough(some):
                return len(free(source)) + sum(map(held, some)) >= request.count

            chosen = shortest_prefix([each for each in self.left if held(each)], enough)
            return shortest_prefix(sorted(chosen, key=held, reverse=True), enough)

        def cost(source):
            return sum({each.job.priority for each in victims_for(source)})

        alone, together = device_sources(self.node, request)
        if all(len(free(each)) < request.count for each in alone + together):
            alone, together = sorted(alone, key=cost), sorted(together, key=cost)
        self.first_that_works(alone + together or [[]], take, victims_for)

    def take_cores(self, count):
        free = [each for each in range(self.node.cores) if each not in self.held("cores")]
        if len(free) < count:
            raise Exhausted("cores")
        self.own.cores += free[:count]

    def evict_for_cores(self, count):
        def enough(some):
            freed = sum(len(each.cores) for each in some)
            return self.node.cores - len(self.held("cores")) + freed >= count

        chosen = shortest_prefix([each for each in self.left if each.cores], enough)
        self.evict(shortest_prefix(sorted(chosen, key=lambda e: -len(e.cores)), enough))

    def evict_for_amounts(self, asked):
        def enough(some):
            rest = summed([each for each in self.others if each not in some])
            return all(r + a <= u for r, a, u in zip(rest, asked, usable(self.node), strict=True))

        chosen = []
        while not enough(chosen) and (rest := [each for each in self.left if each not in chosen]):
            need = [wanted - freed for wanted, freed in zip(asked, summed(chosen), strict=True)]
            costs = [(e.job.priority, distance_from(need, e) + self.penalty(e)) for e in rest]
            chosen.append(rest[costs.index(min(costs))])
        chosen.sort(key=lambda each: distance_from(asked, each), reverse=True)
        self.evict(shortest_prefix(chosen, enough))


def shortest_prefix(holders, enough):
    return next((holders[:n] for n in range(len(holders)) if enough(holders[:n])), holders)


def distance_from(need, holder):
    pairs = zip(need, holder.amounts, strict=True)
    return math.sqrt(sum(((wanted - held) / wanted) ** 2 for wanted, held in pairs if wanted > 0))


@dataclass
class Fit:
    share: Share
    scored: list
    """The allocations that the bin-pack term counts."""
    victims: list = field(default_factory=list)


def fit(node, group, others):
    share = Share(node, others)
    share.take_all(group)
    if 0 < node.max_allocs <= len(others):
        raise Exhausted("max allocation exceeded")
    sizes = summed(others), amounts_on(node, group), usable(node)
    for name, used, asked, most in zip(("cpu", "memory", "disk"), *sizes, strict=True):
        if used + asked > most:
            raise Exhausted(name)
    return Fit(share, others)


def fit_by_evicting(node, group, booked, outranked, penalty):
    newest_first = outranked[::-1]
    ordered = sorted(newest_first, key=lambda each: each.job.priority)
    found = attempt(fit_need_by_need, node, group, booked, ordered, penalty)
    return found or fit_without_the_needed(node, group, booked, ordered)


def fit_need_by_need(node, group, booked, candidates, penalty):
    search = Share(node, booked, candidates, penalty)
    search.take_all(group)
    search.evict_for_cores(sum(task.resources.cores for task in group.tasks))
    scored = search.others
    search.evict_for_amounts(amounts_on(node, group))
    return Fit(fit(node, group, search.others).share, scored, search.victims)


def fit_without_the_needed(node, group, booked, victims):
    """All go, and then each comes back that can, the most important first."""
    for each in victims[::-1]:
        others = [other for other in victims if other is not each]
        if attempt(fit, node, group, [stays for stays in booked if stays not in others]):
            victims = others
    left = [each for each in booked if each not in victims]
    return Fit(fit(node, group, left).share, left, victims)


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except Exhausted:
        return None


# Scores


def mean(terms):
    total = 0.0
    for term in terms.values():  # in order and one by one, so that equal nodes tie exactly
        total += term
    return total / len(terms)


def binpack(algorithm, node, group, others):
    sizes = zip(summed(others), amounts_on(node, group), usable(node), strict=True)
    cpu, memory, _ = (10 ** (1 - (used + asked) / most) for used, asked, most in sizes)
    total = cpu + memory
    return min(max(20 - total if algorithm == "binpack" else total - 2, 0), 18) / 18


def even_spread(counts, value):
    if not counts:
        return 0
    low, high = min(counts.values()), max(counts.values())
    if counts[value] != low:
        return (low - counts[value]) / low
    return -1 if low == high else (high - low) / low


def targeted_spread(spread, counts, value, count, share, offered):
    percents = {target.value: target.percent for target in spread.targets}

    def score(value):
        percent, placed = percents.get(value), counts[value]
        if percent is None:
            percent = 100 - sum(percents.values())
            placed = sum(n for other, n in counts.items() if other not in percents)
        wanted = percent * count / 100
        return (wanted - (placed + 1)) / wanted * share if wanted else None

    if percents.get(value) == 0:
        return min([-1, *(score(each) for each in offered if score(each) is not None)])
    return -1 if score(value) is None else score(value)


# A whole job


@dataclass
class Placement:
    group: str
    index: int
    node: str
    scores: dict
    victims: list
    cores: list
    devices: list
    addresses: list


@dataclass
class Outcome:
    placed: list = field(default_factory=list)
    metrics: dict = field(default_factory=dict)
    """By group, the counts before its first placement."""
    failed: dict = field(default_factory=dict)
    on_releasing_room: int = 0


def schedule(nodes, allocs, job, config, pool, ports):
    """What one evaluation of a job must do. Nodes and allocations come oldest first.

    Every failed allocation is taken to be due for its replacement. As a dynamic port is any free
    one, `ports` gives the numbers that the scheduler chose, by group, index and node name.
    """
    run = Run(nodes, allocs, job, config, pool, ports)
    for group in job.groups:
        if run.everywhere:
            run.cover(group)
        else:
            run.fill(group, open_slots(allocs, job, group))
    return run.outcome


def open_slots(allocs, job, group):
    """Each index to place, with the allocation that it replaces. Failed ones come first."""
    own = [a for a in allocs if (a.job.id, a.group) == (job.id, group.name)]
    latest = {int(each.name.split("[")[1][:-1]): each for each in own}
    failed = [n for n in sorted(latest) if latest[n].client_status == "failed"]
    missing = [n for n in range(group.count) if n not in latest or latest[n].terminal]
    return [(n, latest.get(n)) for n in dict.fromkeys(failed + missing)]


class Run:
    def __init__(self, nodes, allocs, job, config, pool, ports):
        self.all_nodes, self.job, self.ports, self.outcome = nodes, job, ports, Outcome()
        self.nodes = [node for node in nodes if is_candidate(node, job)]
        self.everywhere = job.type in ("system", "sysbatch")
        self.algorithm = (pool and pool.algorithm) or config.algorithm
        self.may_preempt = getattr(config, f"preempt_{job.type}")
        self.preempted = Counter()
        self.evictions = {}
        """By node, as last worked out. See `best_eviction`."""
        held = [a for a in allocs if a.client_status not in ("complete", "failed", "lost")]
        self.on = {n.id: [holder_of(a, n) for a in held if a.node_id == n.id] for n in nodes}
        self.contested = {node.id for node in nodes if self.outranked(node)}
        self.may_evict = None
        """Settled for a group when one of its allocations first fits nowhere."""

    def own(self, node, group=None):
        mine = [each for each in self.on[node.id] if each.job.key == self.job.key]
        return [each for each in mine if group is None or each.group == group.name]

    def live_by_value(self, target, group):
        values = [(on_node(n, target), h) for n in self.all_nodes for h in self.own(n, group)]
        return Counter(value for value, holder in values if holder.live and value is not None)

    def refusals(self, node, group):
        yield from lasting_refusals(node, self.job, group)
        rules = [(r, None) for r in self.job.constraints] + [(r, group) for r in group.constraints]
        for rule, scope in rules:
            on = rule.operator == "distinct_hosts" and rule.value != "false"
            if on and not self.everywhere and self.own(node, scope):
                yield "distinct_hosts"
        for rule, scope in rules:
            if rule.operator == "distinct_property":
                value = on_node(node, rule.attribute)
                used = self.live_by_value(rule.attribute, scope)[value]
                if value is None:
                    yield f'missing property "{rule.attribute}"'
                elif used >= int(rule.value or 1):
                    yield f"distinct_property: {rule.attribute}={value} used by {used} allocs"

    def metrics(self, group, nodes):
        filtered, exhausted = [], []
        for node in nodes:
            try:
                if reason := next(self.refusals(node, group), None):
                    filtered.append((node, reason))
                else:
                    fit(node, group, self.on[node.id])
            except Exhausted as error:
                exhausted.append((node, error.args[0]))
        return {
            "nodes_in_pool": len(self.nodes),
            "nodes_available": Counter(node.datacenter for node in self.nodes),
            "nodes_evaluated": len(nodes),
            "nodes_filtered": len(filtered),
            "class_filtered": Counter(node.node_class for node, _ in filtered if node.node_class),
            "constraint_filtered": Counter(reason for _, reason in filtered),
            "nodes_exhausted": len(exhausted),
            "class_exhausted": Counter(node.node_class for node, _ in exhausted if node.node_class),
            "dimension_exhausted": Counter(reason for _, reason in exhausted),
        }

    def fail(self, group, metrics, count):
        self.outcome.failed[group.name] = metrics | {"coalesced_failures": max(0, count - 1)}

    def outranked(self, node):
        others = [each for each in self.on[node.id] if each.job.key != self.job.key]
        return [each for each in others if each.job.priority <= self.job.priority - 10]

    def could_win(self, node, group):
        """Whether it would fit if all that it outranks were gone. Only then may it evict."""
        rest = [each for each in self.on[node.id] if each not in self.outranked(node)]
        return node.id in self.contested and bool(attempt(fit, node, group, rest))

    def penalty(self, holder):
        migrate = next(g for g in holder.job.groups if g.name == holder.group).migrate
        lost, most = self.preempted[holder.job.key, holder.group], migrate and migrate.max_parallel
        return 50 * (lost + 1 - most) if most and lost >= most else 0

    def eviction(self, node, group):
        """Releasing room is free to a plan that may evict."""
        booked = [each for each in self.on[node.id] if each.live]
        outranked = [each for each in self.outranked(node) if each.live]
        return attempt(fit_by_evicting, node, group, booked, outranked, self.penalty)

    def terms(self, node, group, found, avoid=(), allowed=()):
        terms = {"binpack": binpack(self.algorithm, node, group, found.scored)}
        requests = [each for task in group.tasks for each in task.resources.devices]
        if weights := sum(abs(a.weight) for each in requests for a in each.affinities):
            terms["devices"] = found.share.weight / weights
        if self.everywhere:
            return terms
        if copies := len(self.own(node, group)):
            terms["job-anti-affinity"] = -(copies + 1) / group.count
        if priorities := [each.job.priority for each in found.victims]:
            burden = max(priorities) + sum(priorities) / max(priorities)
            terms["preemption"] = 1 / (1 + math.exp(0.0048 * (burden - 2048)))
        if affinities := [a for part in (self.job, group, *group.tasks) for a in part.affinities]:
            matched = sum(each.weight for each in affinities if node_meets(node, each))
            terms["node-affinity"] = matched / sum(abs(each.weight) for each in affinities)
        if node.id in avoid:
            terms["node-reschedule-penalty"] = -1
        if spread := self.spread(node, group, allowed):
            terms["allocation-spread"] = spread
        return terms

    def spread(self, node, group, allowed):
        blocks, total = [*self.job.spreads, *group.spreads], 0.0
        for block in blocks:
            value = on_node(node, block.attribute)
            counts = self.live_by_value(block.attribute, group)
            if value is None:
                total += -1
            elif block.targets:
                share = block.weight / sum(each.weight for each in blocks)
                offered = {on_node(each, block.attribute) for each in allowed} - {None}
                total += targeted_spread(block, counts, value, group.count, share, offered)
            else:
                total += even_spread(counts, value)
        return total

    def place(self, node, group, index, found, terms):
        holder = found.share.own
        holder.job, holder.group, holder.amounts = self.job, group.name, amounts_on(node, group)
        self.on[node.id] = [e for e in self.on[node.id] if e not in found.victims] + [holder]
        self.preempted.update((each.job.key, each.group) for each in found.victims)
        self.evictions.pop(node.id, None)
        self.outcome.placed.append(
            Placement(
                group.name,
                index,
                node.name,
                terms | {"normalized-score": mean(terms)},
                sorted(each.id for each in found.victims),
                sorted(holder.cores),
                sorted(holder.devices),
                sorted(address for address, _ in holder.ports),
            )
        )
        holder.ports = self.ports.get((group.name, index, node.name), holder.ports)

    def cover(self, group):
        """A system or sysbatch group tries each node on its own."""
        self.outcome.metrics[group.name], missed = self.metrics(group, self.nodes), []
        for node in self.nodes:
            found = None
            if not any(self.refusals(node, group)):
                found = attempt(fit, node, group, self.on[node.id])
                if not found and self.may_preempt and self.could_win(node, group):
                    found = self.eviction(node, group)
            if found:
                self.place(node, group, 0, found, self.terms(node, group, found))
            else:
                missed.append(node)
        metrics = self.metrics(group, missed)
        if metrics["nodes_exhausted"] or (missed and missed == self.nodes):
            self.fail(group, metrics, metrics["nodes_exhausted"])

    def fill(self, group, slots):
        self.outcome.metrics[group.name] = self.metrics(group, self.nodes)
        allowed = [n for n in self.nodes if not any(lasting_refusals(n, self.job, group))]
        self.evictions, self.may_evict = {}, None
        for done, (index, previous) in enumerate(slots):
            if not self.fill_slot(group, index, previous, allowed):
                self.fail(group, self.metrics(group, self.nodes), len(slots) - done)
                return

    def fill_slot(self, group, index, previous, allowed):
        avoid = {each.previous_node_id for each in previous.reschedule_events} if previous else ()
        if previous and previous.client_status == "failed":
            avoid.add(previous.node_id)

        def best(options):
            fitting = [(node, found) for node, found in options if found]
            ranked = [(n, f, self.terms(n, group, f, avoid, allowed)) for n, f in fitting]
            return max(ranked, key=lambda each: mean(each[2]), default=None)  # the first of equals

        def ordinary(nodes):
            return best((node, attempt(fit, node, group, self.on[node.id])) for node in nodes)

        feasible = [node for node in allowed if not any(self.refusals(node, group))]
        stays = previous and (group.disk.sticky or group.disk.migrate)
        choice = stays and ordinary(node for node in feasible if node.id == previous.node_id)
        choice = choice or ordinary(feasible)
        if not choice and self.may_evict is None:
            self.may_evict = self.may_preempt and any(self.could_win(n, group) for n in allowed)
        if not choice and self.may_evict:
            choice = self.best_eviction(group, allowed, feasible, best)
        if choice:
            self.place(choice[0], group, index, *choice[1:])
        return bool(choice)

    def best_eviction(self, group, allowed, feasible, best):
        """Releasing room, else victims. A new migrate penalty reaches only the winning node."""
        for node in allowed:
            if node.id not in self.evictions:
                self.evictions[node.id] = self.eviction(node, group)
        known = self.evictions
        if choice := best(
            (n, known[n.id]) for n in feasible if known[n.id] and not known[n.id].victims
        ):
            self.outcome.on_releasing_room += 1
            return choice
        while choice := best((node, known[node.id]) for node in feasible):
            node = choice[0]
            known[node.id] = self.eviction(node, group)
            again = best([(node, known[node.id])])
            if again and mean(again[2]) >= mean(choice[2]):
                return again
        return None
