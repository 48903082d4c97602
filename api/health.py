"""Whether a server can do its work. Anyone may ask, so only the log names the store or a cause."""

import asyncio
import logging
import threading
from concurrent.futures import Future
from time import monotonic

from ..control.hosting import ClusterHost
from ..structs import StoreError

log = logging.getLogger("steppe")

_PATIENCE = 5
"""Seconds in which the store must answer."""
_LONGEST_WRITE = 60
_LONGEST_FAILURE = 3
"""Seconds for which a thread may fail at every try."""
_UNUSABLE = "the store cannot be used; the server's log says why"


class Health:
    """Finds out whether the store answers and the host's threads work."""

    def __init__(self, host: ClusterHost) -> None:
        self._host = host
        self._probe: Future[str] | None = None

    async def fault(self) -> str:
        """Say what is wrong, if anything."""
        if dead := [each.name for each in self._host.threads if not each.is_alive()]:
            return f"the thread {dead[0]} has ended; restart the server"
        if fault := await self._fault_of_store():
            return fault
        if self._host.writer.seconds_on_commit > _LONGEST_WRITE:
            return f"a write has waited for the store for more than {_LONGEST_WRITE} s"
        for name, since in self._host.failing.copy().items():
            if monotonic() > since + _LONGEST_FAILURE:
                return f"the thread {name} keeps failing; the server's log says why"
        return ""

    async def _fault_of_store(self) -> str:
        """Probe the store, one probe at a time, on a thread that nothing else can hold up."""
        if self._probe is None or self._probe.done():
            self._probe = Future()
            threading.Thread(None, self._ask, "steppe-health", [self._probe], daemon=True).start()
        done, _ = await asyncio.wait([asyncio.wrap_future(self._probe)], timeout=_PATIENCE)
        return done.pop().result() if done else "the store does not answer"

    def _ask(self, probe: Future[str]) -> None:
        fault = _UNUSABLE
        try:
            self._host.require_usable()
            fault = ""
        except StoreError as error:
            log.error("the server is unhealthy: %s", error)
        finally:
            probe.set_result(fault)
