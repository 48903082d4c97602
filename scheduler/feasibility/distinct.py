"""The filters that keep a job's allocations apart."""

from collections.abc import Iterator

import numpy as np

from ...state.columns.fleet import Ints
from ...structs import Constraint, Job
from ..interface import Verdict
from ..resources.ask import OFF
from ..resources.targets import target_column
from .query import GroupQuery


def distinct_hosts(query: GroupQuery) -> Iterator[Verdict]:
    """Check that a node has no other allocation of the group, or of the job."""
    for rule, scope in query.ask.distinct:
        if rule.operator == "distinct_hosts":
            yield from _host_verdicts(query, scope)


def is_one_to_a_node(job: Job) -> bool:
    """Whether `distinct_hosts` keeps the members of all its groups apart."""
    return any(r.operator == "distinct_hosts" and r.value not in OFF for r in job.constraints)


def _host_verdicts(query: GroupQuery, scope: str | None) -> Iterator[Verdict]:
    live, proposed = query.builder.counts(scope, live=True), query.builder.counts(scope, live=False)
    wanted = f"no other allocation of this {'group' if scope else 'job'}"
    yield Verdict("distinct_hosts", live == 0, wanted, lambda row: f"{live[row]} there")
    if np.count_nonzero(proposed) > np.count_nonzero(live):
        yield Verdict(
            "distinct_hosts",
            (proposed == 0) | (live > 0),
            wanted,
            lambda row: f"{proposed[row] - live[row]} still stopping",
            False,
        )


def distinct_property(query: GroupQuery) -> Iterator[Verdict]:
    """Check that a node's value of some property is not used up."""
    for rule, scope in query.ask.distinct:
        if rule.operator == "distinct_property":
            yield from _property_verdicts(query, rule, scope)


def property_codes(query: GroupQuery) -> Iterator[tuple[Ints, int]]:
    """Yield for each `distinct_property` the code of each node's value, and the limit."""
    for rule, _ in query.ask.distinct:
        if rule.operator == "distinct_property":
            yield target_column(query.fleet, rule.attribute).codes, limit_of(rule)


def limit_of(rule: Constraint) -> int:
    """Read how many allocations a `distinct_property` allows for each value."""
    return int(rule.value) if rule.value.isdecimal() else int(not rule.value)


def _property_verdicts(query: GroupQuery, rule: Constraint, scope: str | None) -> Iterator[Verdict]:
    target, column = rule.attribute, target_column(query.fleet, rule.attribute)
    limit = limit_of(rule)
    is_set = ~column.marking(None)
    yield Verdict(
        f'missing property "{target}"',
        is_set,
        f"{target} to be set",
        lambda row: f"{target} set" if is_set[row] else f"no {target}",
    )
    used = np.bincount(column.codes, query.builder.counts(scope, live=True))[column.codes]

    def found(row: int) -> str:
        return f"{target}={column.at(row)} used by {int(used[row])} allocs"

    yield Verdict(
        "distinct_property",
        (used < limit) | ~is_set,
        f"at most {limit} for each value of {target}",
        found,
        rule_at=lambda row: f"distinct_property: {found(row)}",
    )
