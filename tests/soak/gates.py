"""Dependencies, worked out from the commits alone: nothing starts before its gate."""


class Gates:
    """Follows each job's causes, and what its gate must therefore be."""

    def __init__(self, require, seen):
        self._require = require
        self._seen, self._jobs, self._outcomes, self._passed = seen, {}, {}, set()

    def note(self, written, deleted, new_allocs):
        """Take one commit's jobs and new allocations."""
        for each in new_allocs:
            job = self._jobs.get(each.job.key, each.job)
            has_passed = job.key in self._passed or self._state(job) == "open"
            self._require(has_passed, "work started before its gate", each.name)
            self._seen["after"] += bool(job.after)
        for job in deleted:
            self._outcomes[job.key] = self._outcomes[job.key] or "cancelled"
            self._passed.discard(self._jobs.pop(job.key).key)
        for job in written:
            self._note_version(self._jobs.get(job.key), job)
            self._jobs[job.key], self._outcomes[job.key] = job, job.outcome
        for job in self._jobs.values():
            if not job.stop and self._state(job) == "open":
                self._passed.add(job.key)

    def _note_version(self, before, job):
        if before and before.version != job.version:
            runs_again = before.status == "dead" and not job.stop
            if runs_again or {*before.after} != {*job.after}:
                self._passed.discard(job.key)
        elif before and before.status == "dead" != job.status:
            self._seen["revived"] += job.key not in self._passed

    def _state(self, job):
        if job.key in self._passed or job.is_parent:
            return "open"
        pairs = [(each.outcome, self._outcomes[job.namespace, each.job]) for each in job.after]
        if any(outcome and wanted not in ("any", outcome) for wanted, outcome in pairs):
            return "barred"
        return "open" if all(outcome for _, outcome in pairs) else "shut"

    def check(self, cluster):
        """Each gate is as it must be, and a job behind one is pending or cancelled."""
        for job in (each for each in self._jobs.values() if each.after and not each.stop):
            state, gate = self._state(job), cluster.gate(job.id, namespace=job.namespace)
            self._require(gate.state == state, "a gate is wrong", job.id, gate.state, state)
            status = {"shut": "pending", "barred": "dead"}.get(state, job.status)
            self._require(job.status == status, f"a {state} job is {job.status}", job.id)
            self._seen[state] += state != "open"
