"""Random histories of a cluster, as plain data.

An action is a name and keywords for `World`. It is drawn without a look at the cluster, so any part
of a history is a history too, which is what lets one be shrunk.
"""

import random

STEPS, _CALM = 100, 15
"""In a history, and at its end."""
NODES = ["a", "b", "c", "d", "e", "f"]
PARENTS = {"x": "", "y": "", "z": "", "x1": "x", "x2": "x"}
LEAVES = ["x1", "x2", "y", "z"]
TYPES = {"web": "service", "etl": "batch", "agent": "system", "patch": "sysbatch"}
FEATURES = [
    *("queues", "gangs", "topology", "volumes", "cards", "rules", "deployments", "drains"),
    *("capacity", "losses", "executors", "everywhere", "launches", "races", "namespaces"),
]
CARDS = [
    *({"count": 1}, {"count": 1}, {"count": 2}, {"count": 4}, {"millicores": 300}),
    *({"count": 2, "millicores": 600}, {"millicores": 1, "memory": 600}, {"tiles": 1}),
]
TENANTS, APPS = ["t1", "t1", "t2"], ["db", "cache", "web"]
CSI_VOLUMES = ["solo", "shared", "shard[0]", "shard[1]", "shard[2]"]
HOST_VOLUMES = ["scratch", "pg", "part[0]", "part[1]", "part[2]"]


class Author:
    """Each seed mixes its own choice of features, so that it goes deep into those."""

    def __init__(self, seed):
        self.dice = random.Random(seed)
        share = self.dice.choice([0.4, 0.6, 0.9])
        self.features = {each for each in FEATURES if self.dice.random() < share}
        if seed % 3 == 0:
            self.features.add("neighbours")
        if seed % 4 == 0:
            self.features.add("facts")
        if seed % 11 in (0, 2, 4):
            self.features.add("sweeps")
        if seed % 5 == 1:
            self.features.add("dependencies")
        if seed % 7 in (0, 6):
            self.features.add("maintenance")
        if seed % 5 in (1, 2):
            self.features.update(["models", "queues", "cards"])

    def has(self, feature, chance=1.0):
        return feature in self.features and self.dice.random() < chance

    def pick(self, *options):
        return self.dice.choice(options)

    def some(self, **options):
        """One of the values for each keyword, which is left out if that is None."""
        drawn = {name: self.dice.choice(values) for name, values in options.items()}
        return {name: value for name, value in drawn.items() if value is not None}

    def history(self, length):
        """A list of steps, each a list of the actions between two settles."""
        first = [self.node(name) for name in NODES[: self.pick(2, 4, 6)]]
        first += [self.queue(name) for name in PARENTS if self.has("queues")]
        first += [self.volume() for _ in range(8) if self.has("volumes")]
        first += [self.configure(), *[self.array()] * self.has("capacity")]
        makers, weights = zip(*self.makers(), strict=True)
        rest = [
            [make() for make in self.dice.choices(makers, weights, k=self.pick(1, 1, 2, 3))]
            for _ in range(length - 1)
        ]
        return [first, *rest]

    def makers(self):
        yield from [(self.submit, 10), (self.change, 4), (self.stop, 2), (self.wait, 6)]
        yield from [(self.end, 4), (self.housekeeping, 2), (self.node, 1), (self.configure, 0.5)]
        optional = {
            "queues": (self.queue, 1),
            "volumes": (self.volume, 3),
            "deployments": (self.steer, 3),
            "drains": (self.drain, 2),
            "capacity": (self.capacity, 5),
            "losses": (self.mishap, 4),
            "executors": (self.obey, 8),
            "launches": (self.launch, 2),
            "races": (self.race, 2),
            "facts": (self.fact, 8),
            "sweeps": (self.sweep, 10),
            "dependencies": (self.dependency, 14),
            "maintenance": (self.maintain, 4),
        }
        yield from (maker for feature, maker in optional.items() if self.has(feature))

    def node(self, name=None):
        fields = self.some(cpu=[None, None, 2000, 8000], max_allocs=[*[None] * 5, 3])
        if self.has("cards", 0.8):
            fields |= self.some(cards=[2, 4, 4], sick=[None, None, None, True], shares=[None, 3])
        if self.has("volumes", 0.8):
            fields |= self.some(attachments=[0, 0, 1, 2], unhealthy=[*[None] * 7, True])
        if self.has("executors", 0.7):
            fields |= self.some(real=[True], ttl=[None, 60])
        fields = {"name": name or self.pick(*NODES), **fields}
        is_newer = "models" in self.features and fields["name"] in NODES[::2]
        return "node", fields | ({"model": "H100"} if is_newer else {})

    def queue(self, name=None):
        fields = self.some(
            resource=["gpu" if self.has("cards", 0.8) else None],
            quota=[None, 2, 4, 8],
            limit=[None, None, 8, 10],
            weight=[None, None, 0, 2],
            priority=[None, None, 200],
            shield=[None, None, 120],
            reserve_after=[None, 60, 60],
        )
        if self.has("models", 0.6):
            fields["h100"] = self.some(quota=[None, 2, 4, 4], limit=[None, None, 4, 5])
        return "queue", {"name": name or self.pick(*PARENTS), **fields}

    def volume(self):
        fields = {"name": self.pick(*CSI_VOLUMES, *HOST_VOLUMES, "pg", "pg")} | self.namespace()
        fields |= self.some(node=NODES, zone=[None, None, "z0", "z1"])
        return self.pick("volume", "volume", "volume", "delete_volume"), fields

    def namespace(self):
        return {"namespace": "lab"} if self.has("namespaces", 0.3) else {}

    def configure(self):
        fields = self.some(preempt=[None, True], moves=[None, None, 0])
        return "configure", fields | self.some(algorithm=[None, None, "spread", "fragmentation"])

    def array(self):
        fields = self.some(most=[1, 2, 3], least=[None, None, 1], zone=["z0", "z1"])
        return "array", fields | self.some(cards=[4 if self.has("cards") else None])

    def capacity(self):
        return self.array() if self.dice.random() < 0.1 else ("scale", {})

    def submit(self):
        stem = self.pick("web", "etl", "etl", *["agent", "patch"] * self.has("everywhere", 0.7))
        kind = TYPES[stem]
        job = {"name": stem + self.pick(*"123456" if stem == "etl" else "12")} | self.namespace()
        job |= self.some(priority=[None, None, 20, 80])
        if kind in ("service", "batch"):
            job |= self.sharing()
        if kind in ("batch", "sysbatch") and self.has("launches", 0.25):
            launches = self.pick("periodic", "alone", "dispatch")
            job |= {"name": f"{stem}-{launches}", "launches": launches}
        job |= self.neighbours()
        if kind != "system" and self.has("facts", 0.3):
            job["run_once"] = True
        groups = [self.group(kind, "grace" in job) for _ in range(self.pick(1, 1, 1, 2, 2, 3))]
        return "submit", job | {"groups": groups}

    def dependency(self):
        causes = {
            str(self.dice.randrange(60)): self.pick("succeeded", "succeeded", "failed", "any")
        }
        causes |= self.some(**{str(self.dice.randrange(60)): [None, "succeeded", "any"]})
        return self.pick(
            *[("submit_after", self.submit()[1] | {"causes": causes})] * 4,
            ("put_after", self.any() | {"causes": self.pick(causes, causes, {})}),
            *[("end_cause", self.any() | {"how": self.pick("complete", "complete", "failed")})] * 3,
            *[("retry_cause", self.any())] * 2,
            ("estimate", {}),
        )

    def neighbours(self):
        if "neighbours" not in self.features:
            return {}
        fields = self.some(tenant=[None, *TENANTS], app=[None, *APPS, *APPS])
        if "tenant" in fields and self.has("neighbours", 0.4):
            fields["exclusive_by"] = "tenant"
        return fields | self.proximities(0.2) | self.some(masked=[None, True])

    def proximities(self, chance):
        drawn = (name for name in ("near", "apart", "apart") if self.has("neighbours", chance))
        terms = {"app": APPS, "within": [None, None, "rack", "zone"], "weight": [*[None] * 4, 50]}
        return {name: self.some(**terms) for name in drawn}

    def sharing(self):
        fields = {}
        if self.has("queues", 0.8):
            fields |= self.some(queue=LEAVES, preemptible=[None, True, True, False])
            fields |= self.some(max_runtime=[*[None] * 5, 600])
        if self.has("maintenance", 0.6):
            fields["max_runtime"] = self.pick(30, 100, 600, 5000)
        if self.has("gangs", 0.4):
            fields["grace"] = self.pick(0, 60, "all")
            if self.has("topology", 0.5):
                fields["topology"] = self.pick("rack", "zone", "near")
        return fields

    def group(self, kind, in_gang):
        is_spread = kind in ("system", "sysbatch")
        group = self.some(cpu=[None, 300, 1000, 1500, 2500], image=[None, None, 1])
        if not is_spread:
            group |= self.some(count=[None, 2, 2, 3, 5], retries=[None, None, None, 1])
        if kind in ("batch", "sysbatch") and self.has("sweeps", 0.3):
            group["max_run_duration"] = self.pick(30, 300)
        if kind == "batch" and not in_gang and self.has("sweeps", 0.7):
            group |= self.some(count=[3, 5, 30], max_concurrent=[1, 2, 3])
        if in_gang:
            group |= self.some(least=[None, None, 1])
        if in_gang and self.has("topology", 0.2):
            group["topology"] = "rack"
        if self.has("cards", 0.3 if is_spread else 0.7):
            group["cards"] = self.pick(*CARDS)
            if self.has("models", 0.5):
                group["cards"] = group["cards"] | {"model": self.pick("H100", "H100", "A100")}
        if self.has("rules", 0.4):
            apart = () if is_spread else ("hosts", "racks")
            group["rule"] = self.pick("port", "ports", "cores", "zone", "licence", *apart)
        if self.has("volumes", 0.4):
            own = () if is_spread else ("shard", "part", "pg", "pg")
            group["volume"] = self.pick("solo", "shared", "scratch", *own)
        if self.has("losses", 0.4):
            group["disconnect"] = self.pick(
                *("wait", "stop", "best_score", "keep_original", "keep_replacement")
            )
        group |= self.proximities(0.05)
        return group | self.life(kind, has_canaries=not in_gang and "volume" not in group)

    def life(self, kind, has_canaries):
        if kind in ("batch", "sysbatch"):
            return self.some(run_for=[None, 0, 20, 20, 200], exit_code=[None, None, None, 1])
        if not self.has("deployments", 0.8):
            return {}
        canaries = [None, 50 if kind == "system" else 1] if has_canaries else [None]
        update = self.some(max_parallel=[1, 2], canary=canaries, auto_revert=[None, True])
        update |= self.some(auto_promote=[None, "canary" in update or None])
        return {"update": update | self.some(progress_deadline=[None, 0])}

    def any(self):
        """Which of the things that exist then."""
        return {"pick": self.dice.randrange(60)}

    def change(self):
        what = self.pick({"count": self.pick(0, 1, 3, 4)}, {"image": self.pick(1, 2, 3)})
        if self.has("neighbours", 0.4):
            return "relabel", self.any() | self.some(
                tenant=[None, *TENANTS], app=APPS, toggle=[None, None, True]
            )
        return "change", self.any() | self.pick(what, what, {"priority": self.pick(20, 50, 80)})

    def stop(self):
        return self.pick("stop", "stop", "start"), self.any() | self.some(purge=[None, True])

    def wait(self):
        seconds = self.pick(None, None, 6, 40, 150, 1000, 20_000)
        return "wait", {"seconds": seconds} if seconds else {}

    def end(self):
        return "end", self.any() | {"how": self.pick("complete", "failed", "stop", "unhealthy")}

    def housekeeping(self):
        return self.pick("collect", "reopen", "take_turns"), {}

    def steer(self):
        action = self.pick("promote", "promote", "promote", "pause", "resume", "resume", "fail")
        return "steer", self.any() | {"action": action}

    def drain(self):
        if self.pick(True, False):
            return "open", self.any()
        return self.pick(
            ("close", self.any()), ("drain", self.any() | self.some(deadline=[0, 100]))
        )

    def maintain(self):
        terms = self.some(
            nodes=["[ab]", "[c-f]", "*", *NODES],
            after=[0, 50, 150, 1000, 1000, 30_000],
            seconds=[None, 40, 500, 500, 5000],
            deadline=[None, None, 100],
        )
        card = self.any() | {"card": f"g{self.dice.randrange(2)}"}
        marks = ("disable", card | self.some(evict=[None, True])), ("enable", card)
        return self.pick(
            *[("book", terms)] * 3, ("call_off", self.any()), *marks * self.has("cards")
        )

    def mishap(self):
        status = self.pick(*["ready"] * 4, "down", "down", "disconnected", "silent", "purged")
        return "mishap", self.any() | {"status": status}

    def obey(self):
        return "obey", self.some(every=[None, None, 2])

    def launch(self):
        return "launch", self.any()

    def fact(self):
        """Work that runs already, another size, or a card's memory in use."""
        where = {"node": self.dice.randrange(60), "card": self.dice.randrange(4)}
        used = "use_memory", where | {"amount": self.pick(0, 0, 1, 400, 700, 5000)}
        found = self.submit()[1]
        return self.pick(
            *[("adopt", found | where | {"name": f"{found['name']}-found"})] * 2,
            ("adopt_more", self.any() | where),
            *[("resize", self.any() | {"cpu": self.pick(100, 400, 1200, 2600)})] * 2,
            *[used] * (3 * self.has("cards")),
        )

    def sweep(self):
        return self.pick("hold", "release", "release", "retry", "cancel"), self.any()

    def race(self):
        return self.pick(("plan_early", self.any()), ("commit_late", {}))


def history_of(seed):
    """Mishaps, and then a calm in which the cluster can mend."""
    return [*Author(seed).history(STEPS - _CALM), *[[("calm", {})]] * (_CALM - 1), [("rest", {})]]
