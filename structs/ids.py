"""IDs for allocations and evaluations."""

from random import Random


class Ids:
    """A stream of UUIDs that depends only on its seed."""

    def __init__(self, *seed: object) -> None:
        self._bits = Random(repr(seed)).getrandbits

    def __call__(self) -> str:
        digits = self._bits(128).to_bytes(16).hex()
        return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"
