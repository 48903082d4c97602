"""Running a command's act on a server, where its writes must be one request."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...client import Client
from ...control.doors.catalog import remote_operations
from ...control.doors.operation import Effect
from ...control.values import Effects

_STEPS = {name for name, each in remote_operations().items() if each.effect is Effect.WRITES}
_STEPS.add("settle")


class RemoteChange:
    """Stands in for the cluster. Reads pass through, and a write goes with its scheduling."""

    def __init__(self, client: Client, *, settle: bool) -> None:
        self._client, self._settle = client, settle
        self._effects: Effects | None = None
        self.capacity = _Members(self, client.capacity, "capacity.")

    def __getattr__(self, name: str) -> Any:
        return getattr(_Members(self, self._client, ""), name)

    def effects(self) -> Effects:
        """Tell what the change did. An act that has written nothing still settles."""
        if self._effects is None:
            self.send([])
        assert self._effects is not None
        return self._effects

    def send(self, calls: Sequence[partial[Any]], *, dry_run: bool = False) -> Sequence[Any]:
        """Make these calls of the client's, all or none, and return their results."""
        assert self._effects is None, "an act with several writes must use `store.together`"
        changed = self._client.change(calls, settle=self._settle and not dry_run, dry_run=dry_run)
        self._effects = None if dry_run else changed.effects
        return changed.results


class _Members:
    def __init__(self, change: RemoteChange, door: object, prefix: str) -> None:
        self._change, self._door, self._prefix = change, door, prefix

    def __getattr__(self, name: str) -> Any:
        member = getattr(self._door, name)
        return RemoteWrite(self._change, member) if self._prefix + name in _STEPS else member


class RemoteWrite:
    """A method that writes, as an act on a server gets it."""

    def __init__(self, change: RemoteChange, method: Callable[..., Any]) -> None:
        self.change, self._method = change, method

    def step(self, *arguments: Any, **options: Any) -> partial[Any]:
        return partial(self._method, *arguments, **options)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self.change.send([self.step(*arguments, **options)])[0]

    def rehearse(self, *arguments: Any, **options: Any) -> Any:
        """Call it, and have the server take the write back."""
        return self.change.send([self.step(*arguments, **options)], dry_run=True)[0]
