"""What the tables' reads share: narrowing a query, decoding its rows, and finding nothing."""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import Any, TypeVar

import sqlalchemy as sa

from ...structs.caches import cached
from ...structs.codec.packing import unpack
from ...structs.errors import NotFound, brief
from ...structs.validation.typecheck import require_type
from ..db import schema as s
from ..db.link import Row
from ..view import View

T = TypeVar("T")


def found(value: T | None, kind: str, name: str, namespace: str = "default") -> T:
    """Return the value, or raise NotFound if it is None."""
    if value is None:
        where = "" if namespace == "default" else f' in namespace "{brief(namespace)}"'
        raise NotFound(f'there is no {kind} "{brief(name)}"{where}')
    return value


def text(value: object) -> str:
    """Check that a caller's ID or name is text which the database can take."""
    if not isinstance(value, str):
        raise TypeError(f"expected an ID or a name, got a value of type {type(value).__name__}")
    require_type(value, str, "the ID or name")  # SQLite cannot take a lone surrogate
    return str(value)


def narrowed(query: Any, table: sa.Table, namespace: str = "*", **equal: str | None) -> Any:
    """Keep the rows whose columns have these values. None, and the namespace `*`, match all."""
    equal["namespace"] = None if namespace == "*" else namespace
    if equal.get("parent_id"):
        query = query.where(s.IS_CHILD)
    if table is s.jobs and equal.get("type") in ("system", "sysbatch"):
        query = query.where(s.IS_ON_EVERY_NODE)
    if table is s.allocs and (node_id := equal.get("node_id")) is not None:
        query = query.where(table.c.node_key == s.node_key(text(node_id)))
    return query.where(*(table.c[k] == text(v) for k, v in equal.items() if v is not None))


_narrowed = cached(256)(narrowed)


def narrowed_once(query: Any, table: sa.Table, namespace: str, **equal: str | None) -> Any:
    """Narrow a query by values that recur, so that it is compiled only once for each."""
    checked = {name: each if each is None else text(each) for name, each in equal.items()}
    return _narrowed(query, table, text(namespace), **checked)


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
