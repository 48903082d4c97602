"""What an allocation that has found no node waits for."""

from ...structs.evaluation import Wait
from ..resources.ask import shape_of
from .result import FilterResult
from .stack import Stack


def wait_of(filtered: FilterResult, *, frees_room: bool = False) -> Wait:
    """Say what the allocation waits for, now that it has found no node.

    `frees_room` says that it would take over the room of one that it stops.
    """
    stack, ask = filtered.stack, filtered.stack.ask
    shared = not (frees_room or stack.varies or stack.own or ask.job.type.on_every_node)
    shape = _shape(stack) if shared else ""
    if not filtered.large_enough().any():
        return Wait(needs_node=True, shape=shape)
    # Free room is not all there is to it: a victim or a claim elsewhere may decide.
    if frees_room or stack.looks_elsewhere or stack.may_preempt:
        return Wait(shape=shape)
    return Wait(cpu=ask.cpu, memory=ask.memory, disk=ask.disk, shape=shape)


def _shape(stack: Stack) -> str:
    """The group's shape, and for one that may preempt, what decides on its victims."""
    job, shape = stack.ask.job, shape_of(stack.ask.job, stack.ask.group)
    if not stack.may_preempt:
        return shape
    # A job cannot preempt itself, so it has a shape of its own if any of its allocations, from a
    # version of lower priority, could be another's victims.
    own_victims = any(row.job.priority < job.priority for row in stack.builder.allocs.rows)
    return f"{shape} {job.priority} {job.key if own_victims else ''}"
