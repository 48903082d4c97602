"""What makes a gang whole, and which of its members are extras."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from ...state.tables.rows import REPLACED, AllocRow
from ...structs import Job
from ..state import State
from .roles import is_done

CORE = ""
"""Where a group's name is expected: the members that a gang needs to reach its minimum."""


def has_topology(job: Job) -> bool:
    """Say whether a job or any of its groups has a topology rule."""
    return bool(job.topology) or any(group.topology for group in job.groups)


def required_live(job: Job, rows: Iterable[AllocRow]) -> Counter[str]:
    """Count by group the members that must run. A completed batch member counts as one."""
    required = Counter({group.name: group.minimum for group in job.groups})
    if job.type.finishes:
        done = {(row.group, row.name) for row in rows if row.terminal and is_done(row, job)}
        required -= Counter(group for group, _ in done)
    return required


def restarts_whole(job: Job) -> bool:
    """Say whether a job is a gang of which all members are replaced when one is."""
    return job.gang is not None and job.gang.restart == "all"


def members(job: Job, rows: Iterable[AllocRow], gone: Collection[str]) -> list[AllocRow]:
    """List the members that run or have finished, but for these IDs and those with a stand-in."""
    staying = (row for row in rows if row.id not in gone)
    return [r for r in staying if (is_done(r, job) if r.terminal else not r.flags & REPLACED)]


def shortfall(job: Job, rows: Sequence[AllocRow], gone: Collection[str] = ()) -> Counter[str]:
    """Count by group how far below its minimum a gang is, once these IDs have gone."""
    staying = (row for row in rows if not (row.terminal or row.flags & REPLACED or row.id in gone))
    return required_live(job, rows) - Counter(row.group for row in staying)


def ruling_version(live: Iterable[AllocRow]) -> Job:
    """Find the newest version that runs, which says what may be evicted without the rest."""
    return max((row.job for row in live), key=lambda job: job.job_modify_index)


def split_gang(view: State, live: Sequence[AllocRow]) -> tuple[list[AllocRow], list[AllocRow]]:
    """Split a gang into its minimum, which has the lowest indexes, and its extras."""
    job = ruling_version(live)
    if all(group.minimum == group.count for group in job.groups):
        return [*live], []
    required, core, extras = required_live(job, view.job_rows(job.key)), [], []
    for row in sorted(live, key=lambda each: each.index):
        # One that is out of contact counts only until it has a stand-in.
        is_needed = required[row.group] > 0 and not row.flags & REPLACED
        required[row.group] -= is_needed
        (core if is_needed else extras).append(row)
    return core, extras


def left_behind(view: State, victims: Iterable[AllocRow], gone: Collection[str]) -> list[AllocRow]:
    """The members that must go too, as these victims would take their gangs below the minimum."""
    victims, others = [*victims], []
    going = {each.id for each in victims}
    for key in dict.fromkeys(each.job.key for each in victims if each.job.gang):
        rows = view.job_rows(key)
        if not (job := ruling_version(r for r in rows if r.id in going or not r.terminal)).gang:
            continue
        staying = [r for r in rows if not (r.terminal or r.id in gone or r.id in going)]
        short = shortfall(job, rows, {row.id for row in rows} - {row.id for row in staying})
        if any(each.group in short for each in victims if each.job.key == job.key):
            others += staying
    return others
