"""What the simulation saw held, from the commits alone, for the ledger to be compared with."""

from collections import Counter, defaultdict
from datetime import timedelta

HOUR = timedelta(hours=1)
KEYS = ("queue", "user", "namespace", "model")


class Meter:
    def __init__(self):
        self._live, self._held = {}, defaultdict(Counter)

    def note(self, commit):
        for event in commit.events:
            if event.kind == "allocation" and not event.deleted:
                alloc = event.value
                if alloc.id in self._live:
                    _add(self._held, *self._live.pop(alloc.id), commit.time)
                if not alloc.terminal:
                    self._live[alloc.id] = alloc, commit.time

    def totals(self, now):
        held = defaultdict(Counter, {key: Counter(own) for key, own in self._held.items()})
        for alloc, since in self._live.values():
            _add(held, alloc, since, now)
        return _flat(held)


def _add(held, alloc, start, end):
    hours, job, charge = (end - start) / HOUR, alloc.job, alloc.charge
    models = {each.name for task in alloc.resources.tasks.values() for each in task.devices}
    (model,) = models or {""}
    held[job.queue, job.user, job.namespace, model].update(
        gpu_hours=hours * charge.gpu / 1000,
        cpu_ghz_hours=hours * charge.cpu / 1000,
        memory_gb_hours=hours * charge.memory / 1024,
    )


def ledger_totals(cluster):
    amounts = ("gpu_hours", "cpu_ghz_hours", "memory_gb_hours")
    return _flat(
        {
            tuple(getattr(each, key) for key in KEYS): {own: getattr(each, own) for own in amounts}
            for each in cluster.usage(by=KEYS)
        }
    )


def _flat(held):
    return {(*key, name): n for key, own in held.items() for name, n in own.items() if n}
