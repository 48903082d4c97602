"""What the tables' reads share: narrowing a query, decoding its rows, and finding nothing."""

from collections.abc import Iterable
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any, Self, TypeVar

import sqlalchemy as sa

from ...structs.codec.packing import unpack
from ...structs.errors import NotFound, brief
from ...structs.validation.typecheck import require_type
from ..db import schema as s
from ..db.link import Row, matching
from ..view import View

T = TypeVar("T")


class Within(str):
    """The namespace `*`, for a caller to whom that means only some."""

    names: tuple[str, ...]

    def __new__(cls, names: Iterable[str]) -> Self:
        self = super().__new__(cls, "*")
        self.names = tuple(names)
        return self


def of_the_job(table: sa.Table) -> sa.ColumnElement[bool]:
    """Select the rows of the job that the parameters `namespace` and `job_id` name."""
    return matching(table, "namespace", "job_id")


def found(value: T | None, kind: str, name: str, namespace: str = "") -> T:
    """Return the value, or raise NotFound if it is None."""
    if value is None:
        where = "" if namespace in ("", "default") else f' in namespace "{brief(namespace)}"'
        raise NotFound(f'there is no {kind} "{brief(name)}"{where}', kind, name, namespace)
    return value


def text(value: object) -> str:
    """Check that a caller's ID or name is text which the database can take."""
    if not isinstance(value, str):
        raise TypeError(f"expected an ID or a name, got a value of type {type(value).__name__}")
    require_type(value, str, "the ID or name")  # SQLite cannot take a lone surrogate
    return str(value)


def narrowed(
    query: Any, table: sa.Table, namespace: str = "*", **equal: str | None
) -> tuple[Any, dict[str, Any]]:
    """Keep the rows whose columns have these values. None, and the namespace `*`, match all.

    Returns a statement, which is compiled only once for each set of columns, and its parameters.
    The query must be a constant.
    """
    equal["namespace"] = None if namespace == "*" else namespace
    the: dict[str, Any] = {name: text(each) for name, each in equal.items() if each is not None}
    if table is s.allocs and "node_id" in the:
        the["node_key"] = s.node_key(the["node_id"])
    hints = [s.IS_CHILD] if the.get("parent_id") else []  # for the partial indexes
    if table is s.jobs and the.get("type") in ("system", "sysbatch"):
        hints.append(s.IS_ON_EVERY_NODE)
    if isinstance(namespace, Within):
        hints.append(_in_any_of(table, namespace.names))
    return _matching(query, table, tuple(the), *hints), the


@cache
def _in_any_of(table: sa.Table, namespaces: tuple[str, ...]) -> sa.ColumnElement[bool]:
    """The concatenation keeps the database to the index that it would use for all namespaces."""
    return sa.or_(sa.false(), *(table.c.namespace + "" == each for each in namespaces))


@cache
def _matching(query: Any, table: sa.Table, names: tuple[str, ...], *hints: Any) -> Any:
    conditions = [*hints, matching(table, *names)] if names else hints
    return query.where(*conditions) if conditions else query


def values(view: View, query: Any, kind: type[T], **the: Any) -> list[T]:
    """Decode the bodies that a query selects."""
    return [unpack(body, kind) for (body,) in view.link.rows(query, **the)]


def first(view: View, query: Any, kind: type[T], **the: Any) -> T | None:
    """Decode the first body that a query selects, if any."""
    body = view.link.value(query, **the)
    return None if body is None else unpack(body, kind)


def rows_of_jobs(view: View, query: Any, keys: Iterable[tuple[str, str]]) -> list[Row]:
    """Run a query that takes a namespace, and job IDs to be among, for jobs of any namespaces."""
    rows = []
    for namespace, own in groupby(sorted(keys), itemgetter(0)):
        rows += view.link.rows_among(query, [job_id for _, job_id in own], namespace=namespace)
    return rows
