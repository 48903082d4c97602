"""The order of service: which waiting unit of a pool comes next."""

import math
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heapreplace
from typing import Any

from ...structs.resources import WHOLE_DEVICE, Charge
from .equivalence import Line, Want
from .usage import Account, Books

_Head = tuple[Any, Want, Line, Iterator[Want]]


def rank(account: Account, held: Charge, ask: Charge, capacity: Charge) -> tuple[Any, ...]:
    """Of siblings, the lowest is served first."""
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


class Order:
    """It follows the books. A head stays one until `advance` or `drop` is called."""

    def __init__(
        self, books: Books, lines: Iterable[Line], admits: Callable[[Want], bool] = bool
    ) -> None:
        self._books = books
        self._heads: dict[str, list[_Head]] = {}
        self._known: dict[Account, tuple[Charge, _Head | None, Any]] = {}
        for line in lines:
            if want := next(wants := filter(admits, line.wants), None):
                self._heads.setdefault(line.queue, []).append((want.order, want, line, wants))
        for heads in self._heads.values():
            heapify(heads)

    def head(self) -> tuple[Want, Line] | None:
        best = self._best(self._books.tops) if self._heads else None
        return best and best[1:3]

    def _best(self, siblings: list[Account]) -> _Head | None:
        found = [(each, head) for each in siblings if (head := self._head_of(each))]
        if len(found) < 2:
            return found[0][1] if found else None
        return min(found, key=lambda pair: self._rank(*pair))[1]

    def _head_of(self, account: Account) -> _Head | None:
        known = self._known.get(account)
        if known is None or known[0] is not account.held:
            heads = self._heads.get(account.name)
            head = heads[0] if heads else self._best(account.children)
            known = self._known[account] = account.held, head, None
        return known[1]

    def _rank(self, account: Account, head: _Head) -> Any:
        if (known := self._known[account][2]) is None:
            known = rank(account, account.held, head[2].charge, self._books.capacity)
            self._known[account] = account.held, head, known
        return known

    def advance(self, line: Line) -> None:
        """The head wants no more; the next in its line follows."""
        heads = self._heads[line.queue]
        wants = heads[0][3]
        if want := next(wants, None):
            heapreplace(heads, (want.order, want, line, wants))
            self._forget(line)
        else:
            self.drop(line)

    def drop(self, line: Line) -> None:
        """The head has failed, as would all in its line."""
        heappop(heads := self._heads[line.queue])
        if not heads:
            del self._heads[line.queue]
        self._forget(line)

    def _forget(self, line: Line) -> None:
        for account in self._books.accounts[line.queue].path:
            self._known.pop(account, None)
