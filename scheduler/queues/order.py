"""The order of service: which waiting unit of a pool comes next."""

import math
from collections.abc import Mapping
from typing import Any

from ...structs.limits import WHOLE_DEVICE
from ...structs.resources import Charge
from .accounts import Account
from .backlog import Line, PendingUnit, Turn
from .usage import QueueUsage


def rank(account: Account, held: Charge, ask: Charge, capacity: Charge) -> tuple[Any, ...]:
    """Rank a queue that holds and asks for so much. Of siblings, the lowest is served first."""
    after, queue = held.plus(ask), account.queue
    share, quota, entitled = account.share, account.quota, account.entitlement
    return (
        held[0] > share[0] or held[1] > share[1] or held[2] > share[2],
        after[0] > quota[0] or after[1] > quota[1] or after[2] > quota[2],
        -queue.priority,
        any(amount > 0 and not most for amount, most in zip(after, entitled, strict=True)),
        _dominant_ratio(after, account, capacity),
        _dominant_ratio(held, account, capacity),
        queue.create_index,
        queue.name,
    )


def _dominant_ratio(held: Charge, account: Account, capacity: Charge) -> float:
    cpu, memory, gpus = held.whole
    ratio = 0.0
    for at, amount in enumerate((cpu, memory, gpus * WHOLE_DEVICE)):
        if amount:
            most = account.entitlement[at]
            most = capacity[at] if most == math.inf else most
            ratio = max(ratio, amount / most if most else math.inf)
    return ratio


class ServiceOrder:
    """Picks the next unit as the queues' usage changes. It stays until `advance`."""

    def __init__(self, queues: QueueUsage, lines: Mapping[str, Line]) -> None:
        self._queues, self._lines = queues, lines
        self._heads = {name: next(line, None) for name, line in lines.items()}
        self._known: dict[Account, tuple[Charge, Turn | None, Any]] = {}

    def head(self) -> Turn | None:
        return self._best(self._queues.tops)

    def _best(self, siblings: list[Account]) -> Turn | None:
        found = [(each, head) for each in siblings if (head := self._head_of(each))]
        if len(found) < 2:
            return found[0][1] if found else None
        return min(found, key=lambda pair: self._rank(*pair))[1]

    def _head_of(self, account: Account) -> Turn | None:
        known = self._known.get(account)
        if known is None or known[0] is not account.held:
            head = self._heads.get(account.name) or self._best(account.children)
            known = self._known[account] = account.held, head, None
        return known[1]

    def _rank(self, account: Account, head: Turn) -> Any:
        if (known := self._known[account][2]) is None:
            known = rank(account, account.held, head.charge, self._queues.capacity)
            self._known[account] = account.held, head, known
        return known

    def advance(self, head: PendingUnit, again: Turn | None = None) -> None:
        """Give the head's queue its next turn: the head's `again`, or else the next unit's."""
        name = head.entry.job.queue
        self._heads[name] = again or next(self._lines[name], None)
        for account in self._queues.accounts[name].path:
            self._known.pop(account, None)
