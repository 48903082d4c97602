"""Keeping a process that lacks an embedder's rules from scheduling a store that has them."""

from collections import Counter
from collections.abc import Iterator

from ...state.tables.own_rules import require_rules, required_rules
from ...state.transaction import Transaction
from ...state.view import View
from ...structs import Conflict
from ...structs.clock import Clock
from ...structs.errors import Fault, warn
from .worker import SCHEDULERS, Rules

_ADVICE = "the program that has them will, or `steppe operator forget-rules` lifts that"


def _name_of(rule: object) -> str:
    """Without its module, which differs between a script and an import of the same file."""
    rule = getattr(rule, "func", rule)
    return getattr(rule, "__name__", type(rule).__name__)


def _names(rules: Rules) -> Iterator[str]:
    yield from (f"check {_name_of(each)}" for each in rules.checks)
    yield from (f"scorer {_name_of(each)}" for each in rules.scorers)
    if rules.order:
        yield f"order {_name_of(rules.order)}"
    for kind, own in rules.schedulers.items():
        if own is not SCHEDULERS[kind]:
            yield f"{kind} scheduler {_name_of(own)}"


def _numbered(rules: Rules) -> Iterator[str]:
    """Rules that share a name, as lambdas do, must all be there."""
    for name, times in Counter(_names(rules)).items():
        yield from (name, *(f"{name} #{n}" for n in range(2, times + 1)))


class RuleGuard:
    """Compares one cluster's rules with those that its store remembers, by name."""

    def __init__(self, rules: Rules, clock: Clock) -> None:
        self._clock = clock
        self.own, self._told = frozenset(_numbered(rules)), frozenset[str]()

    def missing(self, view: View) -> frozenset[str]:
        """Name the store's rules that this cluster lacks."""
        return required_rules(view) - self.own

    def remember(self, tx: Transaction) -> None:
        """Have the store require this cluster's rules, unless it requires others already."""
        if self.own and required_rules(tx) < self.own:
            with tx.operation(self._clock.now(), "rules"):
                require_rules(tx, self.own)

    def may_schedule(self, view: View) -> bool:
        """If not, warn of that, once for each set of rules."""
        if (missing := self.missing(view)) and missing != self._told:
            warn("this process places nothing", [Fault("", f"{_lacks(missing)}; {_ADVICE}")])
        self._told = missing
        return not missing

    def require(self, view: View) -> None:
        """Raise Conflict if it may not schedule."""
        if missing := self.missing(view):
            raise Conflict(f"this process cannot give a job room, as {_lacks(missing)}")

    def warn_of_forecast(self, view: View) -> None:
        """Warn if a dry run leaves out some of the store's rules."""
        if missing := self.missing(view):
            warn("the real placement may differ", [Fault("", _lacks(missing))])


def _lacks(missing: frozenset[str]) -> str:
    return f"it lacks rules that the store is scheduled with ({', '.join(sorted(missing))})"
