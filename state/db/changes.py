"""The rows of the change log, one for each operation, and the keys that they name."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any

import sqlalchemy as sa

from ...structs.access import current_actor
from ...structs.codec.packing import pack_plain, unpack_plain
from . import schema as s
from .link import Link, matching

Changes = dict[str, dict[Any, Any]]
"""What one operation wrote: for each `label`, the bodies by key."""
Keys = Mapping[str, Sequence[Any]]
"""The same without the bodies."""

_ADD = sa.insert(s.changes), tuple(s.changes.c.keys())
_KEYS_AT = sa.select(s.changes.c["keys"]).where(matching(s.changes, "op_index"))
_KEYS_AFTER = (
    sa.select(*s.changes.c["op_index", "keys"])
    .where(s.changes.c.op_index > sa.bindparam("the_since"))
    .where(s.changes.c.kinds.like(sa.bindparam("the_pattern")))
    .order_by(s.changes.c.op_index)
)


def label(kind: str, deleted: bool) -> str:
    """Return the name under which the log has a kind's writes, or its deletions."""
    return f"-{kind}" if deleted else kind


def has_any_of(kinds: Collection[str]) -> sa.ColumnElement[bool]:
    """Make the condition that an operation wrote or deleted something of these kinds."""
    labels = (label(kind, deleted) for kind in sorted(kinds) for deleted in (False, True))
    return sa.or_(sa.false(), *(s.changes.c.kinds.like(f"% {each} %") for each in labels))


def add_changes(link: Link, head: s.Head, changes: Changes, cause: str) -> tuple[Keys, int]:
    """Log the head's last operation as the caller's. Return its keys, and their size in bytes."""
    index, keys = head["last_index"], {name: tuple(bodies) for name, bodies in changes.items()}
    packed = pack_plain(keys), pack_plain({k: [*bodies.values()] for k, bodies in changes.items()})
    kinds, actor = f" {' '.join(keys)} ", str(current_actor())
    link.write_tuples(*_ADD, [(index, head["last_time"], cause, kinds, *packed, actor)])
    head["changed_at"] = pack_plain(_indexes(head["changed_at"]) | dict.fromkeys(keys, index))
    return keys, len(packed[0])


@lru_cache(maxsize=4)
def _indexes(packed: bytes) -> dict[str, int]:
    return unpack_plain(packed) if packed else {}


def changed_at(head: s.Head, name: str) -> int:
    """Return the index of the last operation that logged anything under a label, or 0."""
    return _indexes(head["changed_at"]).get(name, 0)


def keys_at(link: Link, index: int) -> Keys:
    """Read one operation's keys."""
    return unpack_plain(link.value(_KEYS_AT, op_index=index), lists=False)


def keys_after(link: Link, since: int, name: str = "%") -> dict[int, Keys]:
    """Read the keys of each operation after an index, or of each that has a label, in order."""
    rows = link.rows(_KEYS_AFTER, since=since, pattern=f"% {name} %")
    return {index: unpack_plain(keys, lists=False) for index, keys in rows}
