"""Explanations, as text. Where a queue or a gang is the obstacle, the nodes are left out."""

import attrs

from ..structs import Explanation, GroupExplanation, Outlook, Reason, Waiting

_BOUNDS = (Reason.OVER_LIMIT, Reason.NON_PREEMPTIBLE_OVER_QUOTA)


def is_held_back(waiting: Waiting | None) -> bool:
    """Its queue's bounds stop it, whatever the nodes have free."""
    return waiting is not None and waiting.reason in _BOUNDS


def text(explanation: Explanation) -> str:
    if (waiting := explanation.waiting) is None:
        return str(explanation)
    head = attrs.evolve(explanation, groups=(), victims=())
    tail = Explanation(namespace=head.namespace, job_id=head.job_id, victims=explanation.victims)
    groups = (_group(each, waiting) for each in explanation.groups)
    return "\n".join(filter(None, [str(head), *groups, str(tail)]))


def _group(group: GroupExplanation, waiting: Waiting) -> str:
    if not _nodes_mislead(group.outlook, waiting):
        return str(group)
    now = f"{group.placeable:,} more would be placed now, " if group.placeable else ""
    heading = f'group "{group.group}": {group.live:,} placed, {now}{group.unplaced:,} waiting'
    if group.node:  # it was asked about
        return heading + "\n" + str(group).partition("\n")[2]
    return "\n  ".join([heading, *group.notes])


def _nodes_mislead(outlook: Outlook, waiting: Waiting) -> bool:
    """The outlook is that of one allocation, and knows nothing of the rest of a gang."""
    hopeless = is_held_back(waiting) or waiting.reason is Reason.NEVER_FITS
    return outlook is Outlook.FITS or (outlook is Outlook.FULL and hopeless)
