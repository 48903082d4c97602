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
    def __init__(self, database: Database, address: str, on_taking: Callable[[], object]) -> None:
        """`on_taking` is called before this server schedules, and again after each lapse."""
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
        """The body of a thread. It waits for no writer, or a busy store would cost the lease."""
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
