"""The table `settings`, which holds small values of any kind by name."""

from collections.abc import Collection, Mapping

import sqlalchemy as sa

from . import schema as s
from .link import Link, among, matching

_OF_KIND, _NAMED = matching(s.settings, "kind"), among(s.settings.c.name)
_ALL = sa.select(s.settings.c.name, s.settings.c.body).where(_OF_KIND)
_SOME, _DELETE = _ALL.where(_NAMED), sa.delete(s.settings).where(_OF_KIND, _NAMED)
_SAVE = s.upsert(s.settings), ("kind", "name", "body")


def read_named(link: Link, kind: str, names: Collection[str] | None = None) -> dict[str, bytes]:
    """Return the bodies of one kind by name: all, or those of these names."""
    if names is None:
        return dict(link.rows(_ALL, kind=kind))
    return dict(link.rows_among(_SOME, names, kind=kind))


def write_named(link: Link, kind: str, bodies: Mapping[str, bytes | None]) -> None:
    """Store bodies of one kind by name. None deletes."""
    link.write_tuples(*_SAVE, [(kind, name, body) for name, body in bodies.items() if body])
    link.rows_among(_DELETE, [name for name, body in bodies.items() if not body], kind=kind)
