"""What a blocked evaluation waits for, and the names of the changes that are no one node's."""

from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any

import attrs

from .frozen import tuple_field

EVERYTHING = "*"
"""It ends every wait, as another scheduler configuration does."""
NODE_CHANGED = "node"
"""Some node that was there has changed, or has left."""
TOPOLOGY_CHANGED, QUEUE_CHANGED = "topology", "queue"
CLOSED_BY_VOLUMES = "volumes "
"""It starts the shape of waits that fail together, whatever their sizes, while volumes are held."""
CLOSED_BY_NEIGHBOURS = "neighbours "
"""It starts the shape of waits that fail together, even if an event in their keys calls them."""
ALLOCATIONS_CHANGED = "allocations"
"""Some allocation has been written."""
CAME, LEFT, LIFTED = "came", "left", "lifted"
"""An allocation with some meta has been placed, has ended, or has ended and kept apart from it."""
_LONGEST_NAME, _AND = 256, "\n"


def meta_events(what: str, namespace: str, meta: Iterable[tuple[str, str]]) -> list[str]:
    """Name one of those three events, once for each entry of the meta."""
    return [f"{what} {namespace} {k}={v}"[:_LONGEST_NAME].replace(_AND, " ") for k, v in meta]


def all_of(events: Iterable[str]) -> str:
    """Make the key of a wait that only all of these events together can end."""
    return _AND.join(events)


def called(awaited: Collection[str], events: Collection[str]) -> list[str]:
    """List those of some waits' keys that these events answer."""
    found = [each for each in events if each in awaited]
    if any(each.startswith((CAME, LEFT, LIFTED)) for each in events):
        joined = (each for each in awaited if _AND in each)
        found += [each for each in joined if all(part in events for part in each.split(_AND))]
    return found


def job_changed(key: tuple[str, str]) -> str:
    """Name the event that one of a job's allocations has given up its room."""
    return f"job {key[0]} {key[1]}"


def volume_changed(source: str) -> str:
    """Name the event that a volume has come, changed, gone or lost a claim.

    The volumes of a `per_alloc` request share one name.
    """
    return f"volume {source.partition('[')[0]}"


@attrs.frozen(kw_only=True)
class Wait:
    """What one group of a blocked evaluation waits for. One with no `rules` waits for any change.

    A retry is pointless until an event in `keys`, or one on a node that then passes the rules and
    has the amounts free. A wait may ask too little, which costs a try, but never too much.
    """

    cpu: int = 0
    memory: int = 0
    disk: int = 0
    card_millicores: int = 0
    card_memory: int = 0
    """These two must be free on a single card."""
    gpus: int = 0
    """The millicores of all its GPUs, were none of them time-sliced."""
    members: int = 0
    """For a unit, how many such allocations the cluster must have room for."""
    outranks: int = 0
    """If it may preempt, the highest priority whose room counts as free."""
    rules: bytes = b""
    """As `scheduler/feasibility/wait_rules.py` packs them."""
    shape: str = ""
    """Groups with the same one, unless it is empty, succeed or fail together."""
    only_on: Sequence[str] | None = attrs.field(
        default=None, converter=attrs.converters.optional(tuple)
    )
    """The only nodes whose room is of use. One that joins or changes is judged as if empty."""
    keys: Sequence[str] = tuple_field()
    needs_node: bool = False
    """Whether no node would do, even if it were empty."""

    @property
    def fields(self) -> tuple[Any, ...]:
        """Its values in the order above, which is part of the store's format."""
        return _values(self)


_values = attrgetter(*attrs.fields_dict(Wait))
