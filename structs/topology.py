"""A topology: how nodes are grouped, such as in blocks of racks."""

from collections.abc import Sequence

import attrs

from .frozen import tuple_field


@attrs.frozen
class Level:
    name: str
    meta: str
    """The key in a node's `meta` that says where the node is at this level."""


@attrs.frozen(kw_only=True)
class Topology:
    name: str
    levels: Sequence[Level] = tuple_field()
    """Widest first."""
    create_index: int = 0
    modify_index: int = 0

    def depth(self, level: str) -> int:
        """1 for the widest level. 0, which stands for the whole pool, for any other name."""
        return next((at for at, each in enumerate(self.levels, 1) if each.name == level), 0)


@attrs.frozen(kw_only=True)
class Domain:
    """The ready nodes that share a path. `rack1` in two blocks is two domains."""

    level: str
    path: Sequence[str] = tuple_field()
    """Its name at each level down to its own."""
    nodes: int
    gpus: int
    free_gpus: int
    """The whole cards that nothing holds."""
