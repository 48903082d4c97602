"""The names of the embedder's rules that a store is scheduled with."""

from collections.abc import Collection

from ...structs.codec.packing import pack_plain, unpack_plain
from ..db.named_rows import read_named, write_named
from ..view import RowCache, View, WritableView

_KIND = "own_rules"


def _read(view: View, _: None) -> frozenset[str]:
    body = read_named(view.link, _KIND).get("")
    return frozenset(unpack_plain(body) if body else ())


_NAMES = RowCache(_read)


def required_rules(view: View) -> frozenset[str]:
    """Name the rules without which no process may schedule."""
    return _NAMES.get(view, None)


def require_rules(tx: WritableView, names: Collection[str]) -> None:
    """Replace those names."""
    tx.log(_KIND, {"": None})
    write_named(tx.link, _KIND, {"": pack_plain(sorted(names)) if names else None})
    _NAMES.put(tx, {None: frozenset(names)})
