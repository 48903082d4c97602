"""IDs for allocations and evaluations."""

from hashlib import blake2b


class Ids:
    """A stream of UUIDs that depends only on its seed."""

    def __init__(self, *seed: object) -> None:
        self._last = "/".join(map(str, seed)).encode()

    def __call__(self) -> str:
        self._last = blake2b(self._last, digest_size=32).digest()
        digits = self._last.hex()
        return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:32]}"
