"""What must hold of a batch job's elements, worked out from the commits alone."""


def _work(job, group):
    """All that differs between two versions of a group whose elements must run again."""
    return group.tasks, {**job.meta, **group.meta}, group.networks, group.volumes, job.gang


class Elements:
    """An element is a name within a run: those versions of a group that ask for the same work."""

    def __init__(self, seen):
        self._jobs, self._runs, self._succeeded, self.seen = {}, {}, set(), seen

    def note_job(self, job):
        before, self._jobs[job.key] = self._jobs.get(job.key), job
        is_later = before and before.create_index == job.create_index and not job.gang
        for group in job.groups:
            was = is_later and before.group(group.name)
            is_same = was and _work(before, was) == _work(job, group)
            run = self._runs[before.job_modify_index, job.key, group.name] if is_same else object()
            self._runs.setdefault((job.job_modify_index, job.key, group.name), run)
        self.seen["held"] += job.held

    def _element(self, alloc):
        return self._runs[alloc.job.job_modify_index, alloc.job.key, alloc.group], alloc.name

    def faults(self, written, new, allocs):
        """Yield a kind and a name for each. `allocs` are all that are stored, by ID."""
        for alloc in (a for a in new if a.job.type == "batch" and not (a.job.gang or a.adopted)):
            yield from ((kind, alloc.name) for kind in self._faults_of(alloc, allocs))
        for alloc in (each for each in written if each.job.type == "batch"):
            self.seen.update(["timed out"] * alloc.timed_out + ["cancelled"] * alloc.cancelled)
            if alloc.outcome == "succeeded":
                self._succeeded.add(self._element(alloc))

    def _faults_of(self, alloc, allocs):
        element, previous = self._element(alloc), allocs.get(alloc.previous_allocation)
        # One that is out of contact may succeed while its stand-in is being planned.
        if element in self._succeeded and not (previous and previous.history):
            yield "an element that has succeeded runs again"
        own = [a for a in allocs.values() if (a.job.key, a.group) == (alloc.job.key, alloc.group)]
        cancelled = (each for each in own if each.cancelled and not each.next_allocation)
        if element in map(self._element, cancelled):
            yield "an element that was cancelled runs again"
        is_moved = previous and previous.eviction_cause == "consolidation"
        if self._jobs[alloc.job.key].held and not is_moved:
            yield "a held job was placed"
        if (most := alloc.task_group.max_concurrent) and not is_moved:
            present = {each.id for each in own if not each.ended}
            moving = {a.previous_allocation for a in own if a.previous_allocation in a.waits_for}
            at_once = present - moving
            self.seen["throttled"] += len(at_once) == most < alloc.task_group.count
            if len(at_once) > most:
                yield "a throttle was passed"
