"""The advisory locks of a PostgreSQL store: for writing, for scheduling, and to show life.

A lock ends with its session, but a process that is paused or cut off would keep it. So whoever
holds one speaks every second, and whoever waits for it ends a session that has fallen silent.
"""

import logging
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from time import monotonic

from .beacon import Beacon
from .database import Servers
from .link import Link
from .pipeline import Pipeline
from .postgres_link import PostgresLink, Sessions
from .schema import VERSION

log = logging.getLogger("steppe")

SILENCE = 8
"""In seconds."""
WRITING, _SCHEDULING, _SERVING = 1, 2 * VERSION, 2 * VERSION + 1
"""The second halves of the locks' keys. A server of an older format must not keep the lease."""
_HOLDERS = """
    FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
    AND classid = $1::bigint::oid AND objsubid = 2
"""
# Silence counts from the end of the last statement, which may itself have been long.
_END_SILENT = f"""
    SELECT pg_terminate_backend(pid) {_HOLDERS} AND objid = $2::bigint::oid
    AND wait_event_type = 'Client' AND state_change < clock_timestamp() - $3 * interval '1 second'
"""
_TITLE = "steppe server "
_TRY = "SELECT pg_try_advisory_lock($1::int, $2::int)"
_JOIN = "SELECT pg_advisory_lock_shared($1::int, $2::int)"
_NAMED = f"SELECT objid::int, application_name {_HOLDERS} ORDER BY backend_start"
_RENAME = "SELECT set_config('application_name', $1, false)"


def end_silent(link: Link, key: int, lock: int) -> None:
    """End the session that holds a lock, if it has fallen silent."""
    if link.sql(_END_SILENT, [key, lock, SILENCE]):
        log.warning("ended the session of a process that held a lock and had fallen silent")


class AdvisoryLease:
    """Which server schedules. It only spares work: the applier would refuse another's plans."""

    def __init__(self, sessions: Sessions, address: str) -> None:
        self._sessions, self._address = sessions, address
        self._link: PostgresLink | None = None
        self._is_ours, self.servers = False, Servers("", [])

    def renew(self, *, wanted: bool = True) -> float:
        if self._is_ours and not wanted:
            self.close()
        started, key = monotonic(), self._sessions.key
        try:
            if (link := self._link) is None:
                connection = self._sessions.connect(application_name=_TITLE + self._address)
                link = self._link = PostgresLink(connection, self._sessions)
                link.sql(_JOIN, [key, _SERVING])
            if wanted and not self._is_ours:
                end_silent(link, key, _SCHEDULING)
                ((self._is_ours,),) = link.sql(_TRY, [key, _SCHEDULING])
            named = [(lock, name.removeprefix(_TITLE)) for lock, name in link.sql(_NAMED, [key])]
        except BaseException:
            self.close()
            raise
        leader = next((name for lock, name in named if lock == _SCHEDULING), "")
        self.servers = Servers(leader, [name for lock, name in named if lock == _SERVING])
        return started + SILENCE if self._is_ours else 0

    def close(self) -> None:
        link, self._link, self._is_ours, self.servers = self._link, None, False, Servers("", [])
        if link:
            link.pipeline.close()


class AdvisoryLocks:
    """A lock for each live server, on a session that no other server ends for being silent."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._own: dict[int, Pipeline] = {}

    def hold(self, number: int) -> None:
        self.drop(number)
        self._own[number] = connection = self._sessions.connect()
        PostgresLink(connection, self._sessions).sql(_JOIN, [self._sessions.key, number])

    def held(self, link: Link, numbers: Collection[int]) -> set[int]:
        return {lock for lock, _ in link.sql(_NAMED, [self._sessions.key]) if lock in numbers}

    def drop(self, number: int) -> None:
        if connection := self._own.pop(number, None):
            connection.close()


class SessionBeacon(Beacon[Pipeline]):
    """A beacon in the name of a session, which its lock ties to the store."""

    def __init__(self, sessions: Sessions) -> None:
        super().__init__()
        self._sessions = sessions

    def _open(self, ending: ExitStack) -> Pipeline:
        connection = ending.enter_context(closing(self._sessions.connect()))
        PostgresLink(connection, self._sessions).sql(_JOIN, [self._sessions.key, self._number])
        return connection

    def _write(self, handle: Pipeline, text: str) -> None:
        PostgresLink(handle, self._sessions).sql(_RENAME, [text])

    def _read(self, link: Link) -> Iterator[tuple[int, str]]:
        yield from link.sql(_NAMED, [self._sessions.key])
