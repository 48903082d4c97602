"""Plans and diffs, as text."""

from collections.abc import Iterator, Sequence

import attrs

from ...control.diff import IDENTITIES, DiffType, FieldDiff, JobDiff, ObjectDiff, duration_keys
from ...control.plans import JobPlan
from ...structs import Allocation
from ...structs.explanation import Victim
from ...structs.syntax.duration import ENDLESS, format_duration, from_nanoseconds
from ..common import terminal, words
from ..node import device_views
from .views import template_note

_MARKS = {
    DiffType.NONE: (" ", None),
    DiffType.ADDED: ("+", "green"),
    DiffType.DELETED: ("-", "red"),
    DiffType.EDITED: ("~", "yellow"),
}


def show_plan(plan: JobPlan, *, short: bool, limit: int | None) -> None:
    """Print a plan's diff, what it would place and stop, and why it falls `short`."""
    show_diff(plan.diff)
    _show_allocations("Would place", plan.placed, limit)
    _show_allocations("Would stop", plan.stopped, limit)
    _show_allocations("Would evict", plan.preempted, limit, plan.explanation.victims)
    if short:
        terminal.heading("Would not be placed")
        terminal.say(str(attrs.evolve(plan.explanation, victims=())), colour="yellow")
    if steps := list(_later_steps(plan)):
        terminal.say("\n".join(["", *steps]))
    if plan.job.is_parent:
        terminal.say(f"\n{template_note(plan.job)}.")
    index = plan.current.job_modify_index if plan.current else 0
    terminal.say(
        "\nNothing was written. To submit the job unless someone changes it first,\n"
        f"give `steppe job run --check-index {index}` the same file, variables and namespace."
    )


def _later_steps(plan: JobPlan) -> Iterator[str]:
    """Say how a deployment would go on. A plan holds only its first step."""
    if plan.current is None or plan.current.version == plan.job.version:
        return
    tried = (
        g.update for g in plan.job.groups if g.name in plan.changes and plan.changes[g.name].canary
    )
    how = "automatic promotion" if all(e and e.auto_promote for e in tried) else "promotion"
    for group in plan.job.groups:
        changes, update = plan.changes.get(group.name), group.update
        if not (changes and update and update.max_parallel) or plan.job.type.finishes:
            continue
        pace = f"the rest follow {update.max_parallel:,} at a time"
        if changes.canary:
            first = "1 canary" if changes.canary == 1 else f"{changes.canary:,} canaries"
            yield f'Group "{group.name}" would start with {first}; after {how}, {pace}.'
        elif changes.ignore:
            yield f'Group "{group.name}" would roll: this is its first step, and {pace}.'


def _show_allocations(
    title: str, allocs: Sequence[Allocation], limit: int | None, victims: Sequence[Victim] = ()
) -> None:
    number = words.count(len(allocs), "allocation")
    homes = {each.alloc_id: each.moved_to for each in victims}
    columns: terminal.Columns[Allocation] = {
        # One that is not stored yet will get another ID.
        "ID": lambda each: words.short(each.id) if each.create_index else "",
        "Name": lambda each: each.name,
        "Queue": lambda each: each.job.queue if victims else "",
        "Node": lambda each: each.node_name,
        "Devices": device_views.held,
        "Canary": lambda each: each.canary or None,
        # An eviction's reason names such an ID.
        "Reason": lambda each: "" if each.preempted_by else each.desired_description,
        # Outside a queue the cause is always preemption.
        "Cause": lambda each: each.eviction_cause if each.job.queue else "",
        "Moves to": lambda each: homes.get(each.id),
    }
    terminal.table(allocs, columns, limit, title=f"{title} {number}")


def show_diff(diff: JobDiff) -> None:
    """Print a diff, but not what is inside a job, group or task that is wholly new or gone."""
    unchanged = ["unchanged"] if diff.type is DiffType.NONE else []
    _line(0, diff.type, f'Job "{diff.id}"', unchanged)
    _show_edits(1, diff)
    for group in diff.task_groups:
        updates = [f"{count:,} {what}" for what, count in group.updates.items()]
        if group.type is not DiffType.NONE or updates:
            _line(1, group.type, f'Group "{group.name}"', updates)
        _show_edits(2, group)
        for task in (each for each in group.tasks if each.annotations):
            _line(2, task.type, f'Task "{task.name}"', task.annotations)
            _show_edits(3, task)


def _show_edits(depth: int, diff: JobDiff | ObjectDiff) -> None:
    if diff.type is DiffType.EDITED:
        _show_parts(depth, diff)


def _show_parts(depth: int, diff: JobDiff | ObjectDiff) -> None:
    free_form = isinstance(diff, ObjectDiff) and diff.name == "Config"
    for field in diff.fields:
        if field.type is not DiffType.NONE or field.name in IDENTITIES:
            _show_field(depth, field, duration=field.name in duration_keys() and not free_form)
    for block in diff.objects:
        _line(depth, block.type, block.name)
        _show_parts(depth + 1, block)


def _show_field(depth: int, field: FieldDiff, *, duration: bool) -> None:
    old, new = (_value(each, duration) for each in (field.old, field.new))
    value = {DiffType.EDITED: f"{old} => {new}", DiffType.DELETED: old}.get(field.type, new)
    if field.type is not DiffType.NONE or field.new:
        _line(depth, field.type, f"{field.name}: {value}", field.annotations)


def _value(text: str, duration: bool) -> str:
    if duration and text.isdecimal() and len(text) < 20:
        text = format_duration(from_nanoseconds(int(text)))
    elif duration and text == str(ENDLESS):
        text = "never"
    return '"' + text.replace("\n", "\\n") + '"'


def _line(depth: int, kind: DiffType, text: str, notes: Sequence[str] = ()) -> None:
    mark, colour = _MARKS[kind]
    suffix = f" ({', '.join(notes)})" if notes else ""
    terminal.say(f"{'  ' * depth}{mark} {text}{suffix}", colour=colour)
