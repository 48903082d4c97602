"""What one process knows of the servers that share its store, and how it joins them."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from ...state.db import servers
from ...state.engine import Engine
from ...state.snapshot import Snapshot
from ...state.tables.gaps import EVER, SKEW, Gap, add_gaps
from ...state.transaction import Transaction
from ...structs import StoreError


class Peers:
    """Tells which other servers are alive, and keeps this one's row and lock."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._locks = engine, engine.database.server_locks()
        self._number = servers.new_number()
        """This process's own, for when it serves."""
        self.stopped: dict[int, datetime] = {}
        """When each server that still has a row was first seen to have stopped."""
        with suppress(StoreError), engine.snapshot() as snapshot:
            self.alive(snapshot)

    def alive(self, snapshot: Snapshot) -> dict[int, datetime]:
        """Say up to when each other live server has stored what it heard, and note the rest."""
        others, now = servers.heard_until(snapshot.link), self._engine.clock.now()
        others.pop(self._number, None)
        alive = self._locks.held(snapshot.link, others) if others else set()
        self.stopped = {each: self.stopped.get(each, now) for each in others.keys() - alive}
        return {each: others[each] if others[each] <= now + SKEW else EVER for each in alive}

    def has_joined(self, snapshot: Snapshot) -> bool:
        """Whether this server has a row, which it loses if the others take it for stopped."""
        return self._number in servers.heard_until(snapshot.link)

    def join(self, tx: Transaction) -> None:
        self._locks.hold(self._number)
        self.tell(tx, EVER)
        self.forget_stopped(tx)

    def tell(self, tx: Transaction, heard_until: datetime) -> None:
        servers.save_server(tx.link, self._number, heard_until)

    def leave(self) -> None:
        """Give up the lock. The row stays, and tells whoever looks that a server has stopped."""
        self._locks.drop(self._number)
        self.stopped = self.stopped | {self._number: self._engine.clock.now()}
        self._number = servers.new_number()

    def forget_stopped(self, tx: Transaction) -> None:
        self.alive(tx)
        self.forget(tx, self.stopped)

    def forget(self, tx: Transaction, stopped: Mapping[int, datetime]) -> None:
        """Replace servers' rows by a gap. Nobody knows since when their nodes have gone unheard."""
        if stopped:
            add_gaps(tx, [Gap(EVER, max(stopped.values()))], tx.now)
            servers.delete_servers(tx.link, stopped)
            for each in stopped:
                self._locks.drop(each)
