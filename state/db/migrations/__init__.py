"""Bringing a store to the present format, with Alembic's operations.

`format_N.upgrade(op, link)` turns format N - 1 into N. Once released it is frozen, so it spells out
every name and imports nothing that knows the present tables or values.

Alembic only writes the statements, and the link runs them inside Steppe's own transaction. The
format is marked in `steppe.schema_version` alone, and `op` is an argument and not Alembic's global
one, so that a host's own migrations meet none of this, in the database or in the process.
"""

from importlib import import_module
from io import StringIO

from alembic.migration import MigrationContext
from alembic.operations import Operations

from ..link import Link


class _Executing(StringIO):
    """Alembic's output, which gets one statement at a time."""

    def __init__(self, link: Link) -> None:
        super().__init__()
        self._link = link

    def write(self, statement: str, /) -> int:
        self._link.sql(statement)
        return len(statement)


def upgrade(link: Link, new: int) -> None:
    """Run the migrations up to a format, in the link's write transaction."""
    dialect, options = link.forms.dialect, {"as_sql": True, "output_buffer": _Executing(link)}
    op = Operations(MigrationContext.configure(dialect=dialect, opts=options))
    if dialect.name == "postgresql":
        # Every reader takes this table first, so none can hold another and wait for it.
        link.sql("SET LOCAL lock_timeout = '30s'")
        link.sql("LOCK TABLE steppe")
    ((old,),) = link.sql("SELECT schema_version FROM steppe")
    for version in range(old + 1, new + 1):
        import_module(f".format_{version}", __name__).upgrade(op, link)
    link.sql(f"UPDATE steppe SET schema_version = {new}")
