"""A topology: how nodes are grouped, such as in blocks of racks."""

from collections.abc import Sequence

import attrs

from .fields import SERVER, UnknownKeys, declare, field, json_form
from .fields.bounds import NAME, SHORT_NAME
from .frozen import tuple_field


@json_form(unknown=UnknownKeys.FORBIDDEN)
@attrs.frozen
class Level:
    """One level of a topology, such as the racks."""

    name: str = attrs.field(metadata=declare(SHORT_NAME, label=True))
    """What a job's rule calls it, such as `rack`."""
    meta: str = attrs.field(metadata=declare(NAME))
    """The key in a node's `meta` that says where the node is at this level."""


@json_form(unknown=UnknownKeys.FORBIDDEN, ignored=("Status",))
@attrs.frozen(kw_only=True)
class Topology:
    """The levels by which nodes are near one another."""

    name: str = attrs.field(metadata=declare(SHORT_NAME, label=True))
    """What a job's rule calls it."""
    levels: Sequence[Level] = tuple_field()
    """Widest first."""
    create_index: int = field(0, SERVER)
    """The index of the write that first stored it. The store sets it."""
    modify_index: int = field(0, SERVER)
    """The index of the write that last changed it. The store sets it."""

    def depth(self, level: str) -> int:
        """Count down to a level, from 1 for the widest. Any other name is 0: the whole pool."""
        return next((at for at, each in enumerate(self.levels, 1) if each.name == level), 0)


@attrs.frozen(kw_only=True)
class Domain:
    """The ready nodes that share a path. `rack1` in two blocks is two domains."""

    level: str
    path: Sequence[str] = tuple_field()
    """Its name at each level down to its own."""
    nodes: int
    gpus: int = attrs.field(metadata=declare(json="GPUs"))
    free_gpus: int = attrs.field(metadata=declare(json="FreeGPUs"))
    """The whole cards that nothing holds."""
