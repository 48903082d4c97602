"""Whether this server schedules. On PostgreSQL one does at a time; on a file each does."""

import logging
import math
import threading
from collections.abc import Callable
from time import monotonic

from ...state.db.database import Database, Servers
from ...structs import StoreError

log = logging.getLogger("steppe")
_RENEWAL = 1


class Leadership:
    """Takes and keeps the lease, and calls `on_taking` before each spell of scheduling."""

    def __init__(self, database: Database, address: str, on_taking: Callable[[], object]) -> None:
        self._lease, self._on_taking, self._until = database.lease(address), on_taking, 0.0
        if self._lease:
            self._renew()
        else:
            on_taking()
            self._until = math.inf

    @property
    def is_ours(self) -> bool:
        return monotonic() < self._until

    @property
    def servers(self) -> Servers | None:
        return self._lease.servers if self._lease else None

    def keep(self, stopping: threading.Event) -> None:
        """Renew the lease until stopped. It waits for no writer, which could cost the lease."""
        if self._lease:
            while not stopping.wait(_RENEWAL):
                self._renew()
            self._lease.close()

    def _renew(self) -> None:
        assert self._lease is not None
        try:
            until = self._lease.renew()
        except StoreError as error:
            log.warning("%s%s", "this server has lost the lease: " * bool(self._until), error)
            until = 0.0
        if until and not self.is_ours:
            log.warning("this server has taken the lease, and now schedules")
            self._on_taking()
        self._until = until
