"""IDs for allocations and evaluations."""

from hashlib import blake2b

_RUN = 4096
_STRIDE = 0x9E377
"""Odd, so that no five digits come twice in a run, and golden, so that neighbours differ early."""


class Ids:
    """A stream of UUIDs that depends only on its seed.

    Those of one run differ only in their fourth to eighth digits. They so fall into few pages of
    the store's index, where wholly random ones would each have another written.
    """

    def __init__(self, *seed: object) -> None:
        self._last, self._left = "/".join(map(str, seed)).encode(), 0

    def __call__(self) -> str:
        if not self._left:
            self._begin_run()
        self._left -= 1
        self._middle = middle = (self._middle + _STRIDE) & 0xFFFFF
        return f"{self._head}{middle:05x}{self._tail}"

    def _begin_run(self) -> None:
        self._last, self._left = blake2b(self._last, digest_size=32).digest(), _RUN
        digits = self._last.hex()
        self._head, self._middle = digits[:3], int(digits[3:8], 16)
        self._tail = f"-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:32]}"
