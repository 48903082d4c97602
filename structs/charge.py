"""What a queue is charged for an allocation."""

from typing import NamedTuple

from .cards import WHOLE_DEVICE
from .footprint import Footprint
from .settings import is_for_gpus

UNITS = (1, 1, WHOLE_DEVICE)
"""How much of each part of a charge makes one unit of a quota."""


class Charge(NamedTuple):
    """In the order of `RESOURCES`: MHz, MB and millicores."""

    cpu: int = 0
    memory: int = 0
    gpu: int = 0

    def plus(self, other: "Charge", times: int = 1) -> "Charge":
        cpu, memory, gpu = other
        return _new(
            Charge, (self[0] + cpu * times, self[1] + memory * times, self[2] + gpu * times)
        )

    def covers(self, other: "Charge") -> bool:
        return self[0] >= other[0] and self[1] >= other[1] and self[2] >= other[2]

    @property
    def whole(self) -> tuple[int, int, int]:
        """In the units of a quota. Parts of GPUs are rounded up."""
        return self[0], self[1], -(-self[2] // WHOLE_DEVICE)

    @property
    def asked(self) -> list[int]:
        """The positions of its resources."""
        return [at for at in range(3) if self[at] > 0]

    @property
    def size(self) -> tuple[int, int, int]:
        """Orders charges from small to large."""
        return self[2], self[0], self[1]


_new = tuple.__new__  # quicker than the constructor
NO_CHARGE = Charge()


def charge_of(footprint: Footprint) -> Charge:
    items = footprint.items.items()
    gpu = sum([n for (kind, key, _), n in items if kind == "device" and is_for_gpus(key)])
    return Charge(footprint.cpu, footprint.memory, gpu)
