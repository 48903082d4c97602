"""Counting a batch job's elements by how they stand."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from ...state.snapshot import Snapshot
from ...state.tables.outcomes import AttemptState, Element, ElementEnding, element_endings
from ...state.tables.versions import find_version
from ...structs import Conflict, Job, Outcome
from ...structs.alloc import name_index
from ...structs.job import JobStatus, JobType
from ..values import ElementCounts

_UNSUCCESSFUL = Outcome.FAILED, Outcome.CANCELLED


def require_elements(job: Job, verb: str) -> Job:
    """Return a batch job that runs itself. Refuse any other, of which nothing can be `verb`."""
    if job.type is not JobType.BATCH:
        problem = f"is a {job.type} job; only the elements of a batch job can be {verb}"
    elif job.is_parent:
        problem = f"only launches other jobs; the elements of one of those can be {verb}"
    else:
        return job
    raise Conflict(f'job "{job.id}" {problem}', "job", job.id, job.namespace)


def count_elements(view: Snapshot, job: Job, now: datetime) -> dict[str, ElementCounts]:
    """Count them by group. One that will be placed again waits, however its last attempt ended."""
    is_over = job.stop or job.status is JobStatus.DEAD
    stopped = job.stop and job.gang and find_version(view, job, job.version - 1)
    endings = element_endings(view, stopped or job)  # no version of a gang inherits part of it
    unsuccessful = {key: each for key, each in endings.items() if each[0].outcome in _UNSUCCESSFUL}
    for key in [] if is_over else [*_to_run_again(view, job, unsuccessful, now)]:
        del endings[key], unsuccessful[key]
    counts: defaultdict[str, Counter[Outcome | None]] = defaultdict(Counter)
    for state, number in Counter(map(itemgetter(0), endings.values())).items():
        counts[state.group][state.outcome] += number
    failed: defaultdict[str, list[int]] = defaultdict(list)
    for (group, name, _), (state, _) in unsuccessful.items():
        if state.outcome is Outcome.FAILED:
            failed[group].append(name_index(name))
    return {g.name: _counts(g.count, counts[g.name], failed[g.name], is_over) for g in job.groups}


def _to_run_again(
    view: Snapshot, job: Job, endings: Mapping[Element, ElementEnding], now: datetime
) -> Iterator[Element]:
    """Yield those that will get a successor. Mostly, one speaks for all that are in its state."""
    by_state: defaultdict[AttemptState, dict[int, Element]] = defaultdict(dict)
    for element, (state, seq) in endings.items():
        by_state[state][seq] = element
    for alike in by_state.values():
        from ...scheduler.reconcile import roles  # slow, and most reads do without it

        (first,) = view.rows_by_seq([min(alike)])
        if (verdict := roles.runs_again(first, job)) is None:
            rows = view.rows_by_seq(alike)
            yield from (alike[row.seq] for row in rows if roles.has_attempts_left(row, job, now))
        elif verdict:
            yield from alike.values()


def _counts(
    count: int, placed: Counter[Outcome | None], failed: list[int], is_over: bool
) -> ElementCounts:
    others = max(count - placed.total(), 0)
    return ElementCounts(
        waiting=0 if is_over else others,
        running=placed[None],
        succeeded=placed[Outcome.SUCCEEDED],
        failed=len(failed),
        cancelled=placed[Outcome.CANCELLED] + others * is_over,
        failed_indexes=_ranges(failed),
    )


def _ranges(numbers: Iterable[int]) -> str:
    """Write 3, 4, 5 and 9 as `3-5,9`."""
    runs = groupby(enumerate(sorted(numbers)), lambda each: each[1] - each[0])
    listed = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in listed)


def has_unsuccessful(counts: Mapping[str, ElementCounts]) -> bool:
    """Say whether any element has failed or was cancelled."""
    return any(each.failed or each.cancelled for each in counts.values())
